"""What a running frame is about to do, and which of its variables it will read again."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

_ENDS = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_APPENDS = {"LIST_APPEND", "SET_ADD", "MAP_ADD"}
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class LoopStatement(NamedTuple):
    site: tuple[CodeType, int]
    live: frozenset[str]
    """The variables that may be read after a trip, before they are assigned."""
    read_first: frozenset[str]
    """Those of them whose value before a trip matters."""
    used: frozenset[str]
    """The variables that a trip mentions."""
    appended: frozenset[str]
    """Those of them whose `append` is all that it uses."""
    globals: frozenset[str]
    """Those that a trip names, outside the loops that are nested in it."""


class Listing:
    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.ops = [op for op in dis.get_instructions(code) if op.opname != "EXTENDED_ARG"]
        self._offsets = [op.offset for op in self.ops]
        self._cells = frozenset([*code.co_cellvars, *code.co_freevars])

    def position(self, frame: FrameType) -> int:
        return bisect.bisect_right(self._offsets, frame.f_lasti) - 1

    def leads_to_attribute(self, k: int) -> bool:
        return self.ops[k + 1].opname in _ATTRIBUTES

    def is_called(self, k: int) -> bool:
        """Whether the name or the attribute that is loaded at `k` is at once called."""
        if self.leads_to_attribute(k):
            return False
        if self.ops[k].opname == "LOAD_METHOD" or "NULL" in self.ops[k].argrepr:
            return True
        if sys.version_info >= (3, 13):
            return self.ops[k + 1].opname == "PUSH_NULL"
        while self.ops[k].opname in _ATTRIBUTES:
            k -= 1
        return "NULL" in self.ops[k].argrepr or self.ops[k - 1].opname == "PUSH_NULL"

    @functools.lru_cache(1024)  # noqa: B019  Listings are kept anyway.
    def for_statement(self, k: int) -> LoopStatement | None:
        """The one that takes its iterator at `k`, unless its trips also yield or build a value."""
        if [op.opname for op in self.ops[k : k + 2]] != ["GET_ITER", "FOR_ITER"]:
            return None
        if self.code.co_flags & _SUSPENDS or not self.code.co_flags & inspect.CO_OPTIMIZED:
            return None
        body, site = range(k + 1, self._target(k + 1)), (self.code, k + 2)
        for at in (at for at in body if self.ops[at].opname in _APPENDS):
            if sum(j > k for _, j in self.sites_around(at)) < (self.ops[at].arg or 0):
                return None
        uses = [(name, self._is_append(at)) for at in body for _, name in self._accesses(at)]
        used = self._cells.union(name for name, _ in uses)
        appended = used - self._cells - {name for name, is_append in uses if not is_append}
        loads = (at for at in body if self.ops[at].opname == "LOAD_GLOBAL")
        named = frozenset(self.ops[at].argval for at in loads if self.sites_around(at)[-1] == site)
        return LoopStatement(site, self._live[k + 1], self._live[k + 2], used, appended, named)

    def sites_around(self, k: int) -> list[tuple[CodeType, int]]:
        """Those of the `for` loops that `k` is in, outermost first."""
        return [(self.code, j + 1) for j in self._loops if j < k < self._target(j)]

    @functools.cached_property
    def _loops(self) -> list[int]:
        return [k for k, op in enumerate(self.ops) if op.opname == "FOR_ITER"]

    def _is_append(self, k: int) -> bool:
        is_alone = isinstance(self.ops[k].argval, str) and "LOAD_FAST" in self.ops[k].opname
        is_method = self.leads_to_attribute(k) and self.ops[k + 1].argval == "append"
        return is_alone and is_method and self.is_called(k + 1)

    def _target(self, k: int) -> int:
        return bisect.bisect_left(self._offsets, self.ops[k].argval)

    def _accesses(self, k: int) -> Iterator[tuple[bool, str]]:
        """In order, whether it reads or assigns each variable."""
        op = self.ops[k]
        if op.opcode in dis.haslocal or op.opcode in dis.hasfree:
            names = op.argval if isinstance(op.argval, tuple) else [op.argval]
            verbs = [word for word in op.opname.split("_") if word in ("LOAD", "STORE")]
            if op.opname != "LOAD_FAST_AND_CLEAR":  # A comprehension puts the value back.
                yield from ((verb != "STORE", x) for verb, x in zip(verbs or ["LOAD"], names))
        elif op.opname.startswith(("CALL", "RETURN")):  # A closure may read its cells.
            yield from ((True, name) for name in self._cells)

    def _successors(self, k: int) -> list[int]:
        op = self.ops[k]
        falls = op.opname not in _ENDS and not (
            op.opname.startswith("JUMP") and "_IF_" not in op.opname
        )
        return [k + 1] * falls + ([self._target(k)] if op.opcode in dis.hasjrel else [])

    @functools.cached_property
    def _live(self) -> list[frozenset[str]]:
        """Before each instruction."""
        after = [self._successors(k) for k in range(len(self.ops))]
        for entry in dis.Bytecode(self.code).exception_entries:  # type: ignore[attr-defined]
            first, stop, handler = (bisect.bisect_left(self._offsets, at) for at in entry[:3])
            for k in range(first, stop):
                after[k].append(handler)
        live, before = [frozenset[str]()] * (len(self.ops) + 1), None
        while live != before:
            before = list(live)
            for k in reversed(range(len(self.ops))):
                names = frozenset().union(*(live[j] for j in after[k]))
                for reads, name in reversed(list(self._accesses(k))):
                    names = names | {name} if reads else names - {name}
                live[k] = names
        return live


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from codes_in(inner) if isinstance(inner, CodeType) else ()


listing_of = functools.lru_cache(1024)(Listing)


def standing(frame: FrameType) -> tuple[Listing, int]:
    listing = listing_of(frame.f_code)
    return listing, listing.position(frame)
