"""Runs a function some of whose sizes come from data, and have no bound.

Memory is planned before a call, so such a function is cut into stages, each an ordinary program.
A stage finds some sizes, and hands the later ones all that they need of what it has computed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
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


class _Stage(NamedTuple):
    function: Function
    """It takes each of `symbols` as an integer, and then the tensors."""
    symbols: list[str]
    takes: list[Tensor]
    gives: list[Tensor]
    measures: list[Measure]
    choices: list[Symbol]
    """Sizes that are 0 or 1, for each value of which the stage is compiled."""


def staged(program: Program, compile_: Compiler) -> Executable:
    whole = close(program)
    require_runnable(whole)
    late = {measure.symbol.name for measure in whole.function.measures}
    early = tuple(check for check in whole.function.checks if late.isdisjoint(_names([check])))
    stages = list(_stages(whole, [c for c in whole.function.checks if c not in early]))

    def version(stage: _Stage, values: Sequence[int]) -> Callable[..., Any]:
        function = specialized(stage.function, dict(zip(stage.choices, values)))
        return compile_(Program((function,), source=program.source))

    versions = [
        {values: version(stage, values) for values in product((0, 1), repeat=len(stage.choices))}
        for stage in stages
    ]
    is_shared = [x in (*whole.parameters, *whole.results[:k]) for k, x in enumerate(whole.results)]

    def body(first: Sizes, arrays: Sequence[Array]) -> list[Array]:
        known, held = dict(first), dict(zip(whole.parameters, arrays))
        for stage, runs in zip(stages, versions):
            run = runs[tuple(known[symbol.name] for symbol in stage.choices)]
            made = run(*map(known.__getitem__, stage.symbols), *map(held.__getitem__, stage.takes))
            held.update(zip(stage.gives, map(np.asarray, made if type(made) is tuple else [made])))
            for symbol, value, _, place in stage.measures:
                known[symbol.name] = size = int(held[value])
                if size < 0 and symbol.start == 0:
                    raise Error(f"{program.source}: {place}: a size cannot be {size}")
        results = map(held.__getitem__, whole.results)
        return [x.copy() if copies else x for x, copies in zip(results, is_shared)]

    return Executable(replace(whole, function=replace(whole.function, checks=early)), body)


def _stages(whole: Computation, checks: Sequence[Check]) -> Iterator[_Stage]:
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
        yield _Stage(part, used, takes[k], gives, group, choices[:_MOST_CHOICES])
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
