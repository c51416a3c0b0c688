"""Carries `jit(assume=...)` from a function's parameters to its program's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from eqsat.frontends.nesting import flatten, rebuild
from eqsat.frontends.signature import is_array
from eqsat.ir.program import Program
from eqsat.support.errors import Error


class Assumed:
    """A fact about a parameter holds for every array in it."""

    def __init__(self, function: Callable[..., Any], facts: object) -> None:
        if not isinstance(facts, Mapping):
            raise Error(f"assume takes a dict from parameters to facts, not {type(facts).__name__}")
        self._signature = inspect.signature(function) if facts else inspect.Signature()
        names = list(self._signature.parameters)
        for key in facts:
            if key not in names and key not in range(len(names)):
                raise Error(
                    f"cannot assume anything of {key!r}. The parameters: {', '.join(names)}"
                )
        self._facts = [(key if key in names else names[key], facts[key]) for key in facts]

    def __call__(self, program: Program, args: Sequence[Any], named: dict[str, Any]) -> Program:
        if not self._facts:
            return program
        numbers = count()
        outline = flatten((tuple(args), named), lambda x: next(numbers) if is_array(x) else None)
        args, named = rebuild(outline, lambda position: position)
        given = self._signature.bind(*args, **named).arguments
        for name, fact in self._facts:
            positions: list[int | None] = []
            flatten(given.get(name), positions.append)
            try:
                program = program.assume({k: fact for k in positions if k is not None})
            except Error as error:
                raise Error(f"{program.source}: the parameter {name}: {error}") from None
        return program
