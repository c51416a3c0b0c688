"""Runs a function some of whose sizes come from data, and have no bound.

Memory is planned before a call, so such a function is cut into stages, each an ordinary program.
A stage finds some sizes, and hands the later ones all that they need of what it has computed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.calling import Computation, Executable, close, require_runnable
from eqsat.ir.control import Control, free_names, substituted
from eqsat.ir.function import Check, Function, Measure, Port
from eqsat.ir.graph import postorder
from eqsat.ir.program import Program
from eqsat.ir.regions import first_needed, is_free
from eqsat.ir.sizes import Symbol
from eqsat.ir.sources import Parameter
from eqsat.ir.specializing import specialized
from eqsat.ir.tensor import Sizes, Tensor, walk
from eqsat.ir.types import Array, DType, TensorType
from eqsat.support.errors import Error

Compiler = Callable[[Program], Callable[..., Any]]

_MOST_CHOICES = 2
"""Each doubles the versions of a stage. Further ones stay branches in its code."""


class _Part(NamedTuple):
    function: Function
    """It takes each of `symbols` as an integer, and then the tensors."""
    symbols: list[str]
    takes: list[Tensor]
    gives: list[Tensor]
    measures: list[Measure]
    choices: list[Symbol]
    """Sizes that are 0 or 1, for each value of which the stage is compiled."""


class Found(NamedTuple):
    """A size that a stage gives."""

    symbol: Symbol
    value: int
    place: str


class Stage(NamedTuple):
    """Values go by number, and the arguments come first. Saved programs hold these records."""

    versions: tuple[Callable[..., Any], ...]
    """In the order of the `choices`, read as a binary number."""
    choices: tuple[str, ...]
    symbols: tuple[str, ...]
    takes: tuple[int, ...]
    gives: tuple[int, ...]
    sizes: tuple[Found, ...]


@dataclass(frozen=True)
class Stages:
    stages: tuple[Stage, ...]
    results: tuple[int, ...]

    def __call__(self, first: Sizes, arrays: Sequence[Array]) -> list[Array]:
        known, held = dict(first), dict(enumerate(arrays))
        for stage in self.stages:
            run = stage.versions[sum(known[c] << k for k, c in enumerate(stage.choices[::-1]))]
            made = run(*map(known.__getitem__, stage.symbols), *map(held.__getitem__, stage.takes))
            held.update(zip(stage.gives, map(np.asarray, made if type(made) is tuple else [made])))
            for symbol, value, place in stage.sizes:
                known[symbol.name] = size = int(held[value])
                if size < 0 and symbol.start == 0:
                    raise Error(f"{place}: a size cannot be {size}")
        results, seen = [], set(range(len(arrays)))
        for value in self.results:
            results.append(held[value].copy() if value in seen else held[value])
            seen.add(value)
        return results


def staged(program: Program, compile_: Compiler) -> Executable:
    whole = close(program)
    require_runnable(whole)
    late = {measure.symbol.name for measure in whole.function.measures}
    early = tuple(check for check in whole.function.checks if late.isdisjoint(_names([check])))
    parts = list(_stages(whole, [c for c in whole.function.checks if c not in early]))
    values = [*whole.parameters, *(x for part in parts for x in part.gives)]
    number = {x: k for k, x in enumerate(values)}.__getitem__

    def version(part: _Part, chosen: Sequence[int]) -> Callable[..., Any]:
        function = specialized(part.function, dict(zip(part.choices, chosen)))
        return compile_(Program((function,), source=program.source))

    def compiled(part: _Part) -> Stage:
        found = (
            Found(m.symbol, number(m.value), f"{program.source}: {m.place}") for m in part.measures
        )
        return Stage(
            tuple(version(part, chosen) for chosen in product((0, 1), repeat=len(part.choices))),
            tuple(symbol.name for symbol in part.choices),
            tuple(part.symbols),
            tuple(map(number, part.takes)),
            tuple(map(number, part.gives)),
            tuple(found),
        )

    body = Stages(tuple(map(compiled, parts)), tuple(map(number, whole.results)))
    return Executable(replace(whole, function=replace(whole.function, checks=early)), body)


def _stages(whole: Computation, checks: Sequence[Check]) -> Iterator[_Part]:
    function = whole.function
    end = len(whole.results) - len(function.effects)
    values = whole.results[end - len(function.measures) : end]
    measures = [m._replace(value=x) for m, x in zip(function.measures, values)]
    groups = [list(group) for _, group in groupby(measures, lambda measure: measure.stage)]
    wanted = [*([m.value for m in group] for group in groups), list(whole.results)]
    takes, given = _handed_on(whole.parameters, wanted), set(whole.parameters)
    pending = {m.symbol.name for m in measures}
    for k, (roots, group) in enumerate(zip(wanted, [*groups, []])):
        own = set(postorder(roots, lambda x: () if x in given else first_needed(x))) - given
        passed = [x for later in takes[k + 1 :] for x in later if x in own]
        gives = [x for x in dict.fromkeys([*roots, *passed]) if x not in given]
        due = [check for check in checks if pending.isdisjoint(_names([check]))]
        used = sorted(_names(due).union(*map(free_names, gives)))
        if not pending.isdisjoint(used):
            raise Error(f"@{function.name}: a size is needed before it is known. Try fewer rules")
        part = _part(function.name, used, takes[k], gives, due)
        inner = frozenset().union(*map(free_names, part.results))
        choices = [m.symbol for m in measures if m.symbol.most == 1 and m.symbol.name in inner]
        yield _Part(part, used, takes[k], gives, group, choices[:_MOST_CHOICES])
        checks = [check for check in checks if check not in due]
        given.update(gives)
        pending -= {m.symbol.name for m in group}


def _names(checks: Iterable[Check]) -> set[str]:
    return {symbol.name for check in checks for symbol in sizes.symbols(check.condition)}


def _handed_on(
    parameters: Sequence[Tensor], wanted: Sequence[Sequence[Tensor]]
) -> list[list[Tensor]]:
    """What each stage takes. A constant, a size or a view is not worth storing, so is made anew."""
    fixed: set[Tensor] = set()
    for x in walk(root for roots in wanted for root in roots):
        if x.is_fixed and not (x.symbols and x.shape) and fixed.issuperset(x.operands):
            fixed.add(x)
    held, takes = set(parameters), []
    for roots in wanted:
        reached = postorder(roots, lambda x: () if x in held else x.operands)
        takes.append([x for x in reached if x in held])
        computed = postorder(roots, lambda x: () if x in held else first_needed(x))
        kept = (x for x in computed if not (x in fixed or is_free(x) or isinstance(x, Control)))
        held.update(roots, kept)
    return takes


def _part(
    name: str,
    symbols: Sequence[str],
    takes: Sequence[Tensor],
    gives: Sequence[Tensor],
    checks: Sequence[Check],
) -> Function:
    index = TensorType((), DType.index)
    new: dict[Tensor, Tensor] = {x: Parameter(f"taken{k}", x.type) for k, x in enumerate(takes)}
    ports = [Port(index, scalar=True)] * len(symbols)
    for k, x in enumerate(takes):
        own = (
            n if type(n) is int else sizes.symbol(f"taken{k}.{a}").expr
            for a, n in enumerate(x.shape)
        )
        ports.append(Port(TensorType(tuple(own), x.dtype)))
    parameters = (*(Parameter(symbol, index) for symbol in symbols), *new.values())
    results = tuple(substituted(gives, new, lambda _: False))
    outputs = tuple(Port(x.type) for x in gives)
    return Function(name, tuple(ports), outputs, parameters, results, tuple(checks))
