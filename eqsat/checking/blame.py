"""Finds the rule behind a wrong result, by replaying each use of a rule on the program's values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eqsat.checking.compare import as_tuple, compare
from eqsat.checking.equality import Equation, Inconclusive
from eqsat.checking.lowerings import Lowerings
from eqsat.ir.arguments import argument_sizes, as_argument
from eqsat.ir.calling import close, reference
from eqsat.ir.interpreter import compute
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sources import Global
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array
from eqsat.optimizer.result import Result
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.rewrite.patterns import Hole
from eqsat.rewrite.provenance import source_lines
from eqsat.support.errors import Error


def blame(result: Result, args: Sequence[Any], tolerance: float | None = None) -> str:
    """Say what is at fault, given that the compiled result is wrong on these arguments."""
    egraph = result.egraph
    if _agrees_in_the_reference(result, args, tolerance):
        lowerings = Lowerings(result.program.entry.roots, egraph.numerics)
        if lowerings.equations and (wrong := lowerings.difference(*_argument_values(egraph, args))):
            return f"An op is to blame: {wrong}."
        return (
            "No rule is to blame: the optimized program agrees in the reference interpreter. "
            "So the back end differs, or rounding does by more than the tolerance."
        )
    # A wrong union that the derivation does not show can still have steered extraction.
    suspects = dict.fromkeys([*result.derivation, *egraph.firings])
    for firing, problem in _wrong_firings(egraph, list(suspects), args):
        lines = ", ".join(map(str, source_lines(egraph)[firing]))
        where = f" at {egraph.program.source}:{lines}" if lines else ""
        return (
            f"The rule to blame is {firing.rule}{where}: {problem}.\n"
            f"`eqsat rules check` looks for a small counterexample; --skip-rules {firing.rule} "
            "avoids the rule."
        )
    raw = [name for name, statistics in egraph.statistics.items() if statistics.is_raw]
    if raw:
        return f"The rule to blame may be a raw one, whose uses are not recorded: {', '.join(raw)}"
    return "No one use of a rule is wrong on these values, so their rounding errors add up."


def _agrees_in_the_reference(result: Result, args: Sequence[Any], tolerance: float | None) -> bool:
    expected = as_tuple(reference(result.egraph.program)(*args))
    try:
        actual = as_tuple(reference(result.program)(*args))
    except Error:
        return False
    return all(compare(a, b, tolerance).agrees for a, b in zip(actual, expected))


def _wrong_firings(
    egraph: EGraph, firings: Sequence[Firing], args: Sequence[Any]
) -> Iterator[tuple[Firing, str]]:
    values, sizes = _argument_values(egraph, args)
    tensors = egraph.representatives()
    for firing in firings:
        leaves = [x for x in walk(firing.before) if isinstance(x, Hole) or x in values]
        wanted = [tensors[firing.holes[x.number]] if isinstance(x, Hole) else x for x in leaves]
        equation = Equation(firing.before, firing.after, egraph.numerics)
        try:
            values |= zip(wanted, compute(wanted, values, sizes))
            problem = equation.difference(dict(zip(leaves, map(values.__getitem__, wanted))), sizes)
        except (Inconclusive, ProgramError, NotImplementedError, KeyError):
            continue  # It is in another function, or its operands cannot be had.
        if problem:
            yield firing, problem


def _argument_values(
    egraph: EGraph, args: Sequence[Any]
) -> tuple[dict[Tensor, Array], dict[str, int]]:
    """The values of the entry function's parameters and of the globals, and its dynamic sizes."""
    program = egraph.program
    entry = program.entry
    values: dict[Tensor, Array] = {}
    sizes: dict[str, int] = {}
    for port, parameter, argument in zip(entry.inputs, entry.parameters, args):
        values[parameter] = as_argument(argument, port, "an argument")
        sizes |= argument_sizes(port, parameter, values[parameter])
    heads = [node.head for members in egraph.classes for node in members]
    held = tuple(x for x in heads if isinstance(x, Global))
    loads = replace(entry, results=held, stores=(), effects=())
    closed = close(replace(program, functions=(*program.functions, loads), entry_index=-1))
    state = dict(zip(closed.parameters[len(args) :], closed.initial_state().values()))
    return values | dict(zip(held, compute(closed.results, state))), sizes
