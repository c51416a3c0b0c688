"""What a rule's code can reach by name, outside eqsat itself."""

from __future__ import annotations

import dis
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from eqsat.ir.graph import postorder
from eqsat.rewrite import patterns
from eqsat.rewrite.rule import Case, Rule

_LIBRARIES = ("eqsat", "numpy", "ml_dtypes", "builtins")


class Reach:
    def __init__(self, rule: Rule, case: Case) -> None:
        tests = [getattr(part, "test", None) for part in patterns.parts(case.patterns)]
        self._held: dict[int, Any] = {}
        starts = self._keys([case.function, *rule.exceptions.values(), *tests])
        self.things = [self._held[k] for k in postorder(starts, self._next)]
        self.functions = [f for f in self.things if isinstance(f, FunctionType) and _is_own(f)]

    def _keys(self, things: Iterable[Any]) -> list[int]:
        found = {id(thing): thing for thing in things}
        self._held |= found
        return list(found)

    def _next(self, key: int) -> list[int]:
        return self._keys(_parts(self._held[key]))

    @property
    def called(self) -> set[str]:
        """The global names that it loads."""
        codes = (code for code in self.things if isinstance(code, CodeType))
        return {
            i.argval
            for code in codes
            for i in dis.get_instructions(code)
            if i.opname == "LOAD_GLOBAL"
        }

    @property
    def numbers(self) -> list[int]:
        return sorted({n for n in self.things if type(n) is int and abs(n) > 8})


def _is_own(thing: Any) -> bool:
    module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    place = getattr(getattr(thing, "__code__", None), "co_filename", getattr(thing, "__file__", ""))
    is_standard = str(place).startswith(sysconfig.get_path("stdlib")) and "-packages" not in place
    return str(module).partition(".")[0] not in _LIBRARIES and not is_standard


def _names(code: CodeType) -> set[str]:
    inner = (_names(c) for c in code.co_consts if isinstance(c, CodeType))
    return set(code.co_names).union(*inner)


def _parts(thing: Any) -> Iterator[Any]:
    match thing:
        case FunctionType() if _is_own(thing):
            names = sorted(_names(thing.__code__))
            named = [thing.__globals__.get(name) for name in names]
            modules = [m for m in named if isinstance(m, ModuleType) and _is_own(m)]
            yield from (*named, *(vars(m).get(name) for m in modules for name in names))
            yield from (thing.__code__, thing.__defaults__, thing.__kwdefaults__)
            for cell in thing.__closure__ or ():
                with suppress(ValueError):
                    yield cell.cell_contents
        case CodeType():
            yield from thing.co_consts
        case tuple() | list() | set() | frozenset():
            yield from thing
        case dict():
            yield from (*thing, *thing.values())
        case partial():
            yield from (thing.func, thing.args, thing.keywords)
        case property():
            yield thing.fget
        case EnumType() if _is_own(thing):  # The rest of a `Flag` grows as it is used.
            yield from (part for part in vars(thing).values() if callable(part))
        case type() if _is_own(thing):
            yield from vars(thing).values()
        case _ if callable(thing) and not isinstance(thing, type | FunctionType):
            yield from (type(thing), *getattr(thing, "__dict__", {}).values())
