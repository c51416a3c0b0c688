"""Runs a function some of whose sizes come from data, and have no bound.

Memory is planned before a call, so such a function is cut into stages, each an ordinary program.
A stage finds some sizes, and hands the later ones all that they need of what it has computed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.calling import Executable, close, require_runnable
from eqsat.ir.control import Control, free_names, substituted
from eqsat.ir.function import Check, Function, Measure, Port
from eqsat.ir.graph import postorder
from eqsat.ir.program import Program
from eqsat.ir.regions import first_needed, is_free
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Sizes, Tensor, walk
from eqsat.ir.types import Array, DType, TensorType
from eqsat.support.errors import Error

Compiler = Callable[[Program], Callable[..., Any]]


class _Stage(NamedTuple):
    run: Callable[..., Any]
    symbols: list[str]
    takes: list[Tensor]
    gives: list[Tensor]
    measures: list[Measure]


def staged(program: Program, compile_: Compiler) -> Executable:
    whole, function = close(program), program.entry
    require_runnable(whole)
    end = len(whole.results) - len(function.effects)
    values = whole.results[end - len(function.measures) : end]
    measures = [m._replace(value=x) for m, x in zip(function.measures, values)]
    groups = [list(group) for _, group in groupby(measures, lambda measure: measure.stage)]
    wanted = [*([m.value for m in group] for group in groups), list(whole.results)]
    takes = _handed_on(whole.parameters, wanted)
    pending, stages = {m.symbol.name for m in measures}, list[_Stage]()
    checks = [check for check in function.checks if not pending.isdisjoint(_names(check))]
    early = tuple(check for check in function.checks if check not in checks)
    given = set(whole.parameters)
    for k, (roots, group) in enumerate(zip(wanted, [*groups, []])):
        own = set(postorder(roots, lambda x: () if x in given else first_needed(x))) - given
        passed = [x for later in takes[k + 1 :] for x in later if x in own]
        gives = [x for x in dict.fromkeys([*roots, *passed]) if x not in given]
        used = sorted(frozenset().union(*map(free_names, gives)))
        if not pending.isdisjoint(used):
            raise Error(f"@{function.name}: a size is needed before it is known. Try fewer rules")
        due = [check for check in checks if pending.isdisjoint(_names(check))]
        checks = [check for check in checks if check not in due]
        used = sorted({*used, *(name for check in due for name in _names(check))})
        part = _part(function.name, used, takes[k], gives, due)
        stages.append(
            _Stage(compile_(Program((part,), source=program.source)), used, takes[k], gives, group)
        )
        given.update(gives)
        pending -= {m.symbol.name for m in group}

    def body(first: Sizes, arrays: Sequence[Array]) -> list[Array]:
        known, held = dict(first), dict(zip(whole.parameters, arrays))
        for stage in stages:
            made = stage.run(
                *map(known.__getitem__, stage.symbols), *map(held.__getitem__, stage.takes)
            )
            held.update(zip(stage.gives, map(np.asarray, made if type(made) is tuple else [made])))
            for symbol, value, _, place in stage.measures:
                known[symbol.name] = size = int(held[value])
                if size < 0 and symbol.start == 0:
                    raise Error(f"{program.source}: {place}: a size cannot be {size}")
        return [np.array(held[x]) if is_shared else held[x] for x, is_shared in results]

    results = [
        (x, x in whole.parameters or x in whole.results[:k]) for k, x in enumerate(whole.results)
    ]
    return Executable(replace(whole, function=replace(function, checks=early)), body)


def _names(check: Check) -> list[str]:
    return [symbol.name for symbol in sizes.symbols(check.condition)]


def _handed_on(
    parameters: Sequence[Tensor], wanted: Sequence[Sequence[Tensor]]
) -> list[list[Tensor]]:
    """What each stage takes. A constant or a view is not worth storing, so it is made again."""
    fixed: set[Tensor] = set()
    for x in walk(root for roots in wanted for root in roots):
        if x.is_fixed and not x.symbols and fixed.issuperset(x.operands):
            fixed.add(x)
    held, takes = set(parameters), []
    for roots in wanted:
        reached = postorder(roots, lambda x: () if x in held else x.operands)
        takes.append([x for x in reached if x in held])
        computed = postorder(roots, lambda x: () if x in held else first_needed(x))
        held.update(
            roots, (x for x in computed if not (x in fixed or is_free(x) or isinstance(x, Control)))
        )
    return takes


def _part(
    name: str,
    symbols: Sequence[str],
    takes: Sequence[Tensor],
    gives: Sequence[Tensor],
    checks: Sequence[Check],
) -> Function:
    """It takes each size as an integer, and then the tensors."""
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
