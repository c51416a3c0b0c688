"""Proves one inequality between sizes from others, by Fourier-Motzkin elimination."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from eqsat.ir import sizes
from eqsat.ir.sizes import Atom, Call, Interval, Monomial, Size

LARGEST = 1 << 32
"""Every symbol of a trace is at least `-LARGEST` and less than `LARGEST`."""
_MOST_CASES, _MOST_ROWS = 4, 200

_Row = dict[Monomial, int]
"""The terms of a sum that is at least 0. Each product of atoms counts as one unknown."""


def interval(size: Size) -> Interval:
    return sizes.interval_of_sum(sizes.terms(size), _interval_of_atom)


def _interval_of_atom(atom: Atom) -> Interval:
    if isinstance(atom, Call):
        return sizes.interval_of_call(atom.kind, interval(atom.left), interval(atom.right))
    return max(atom.interval[0], -LARGEST), min(atom.interval[1], LARGEST - 1)


@lru_cache(1 << 12)
def follows(gap: Size, facts: tuple[Size, ...]) -> bool:
    """Whether `gap >= 0` is sure, where each of `facts` is at least 0."""
    if isinstance(gap, int) or interval(gap)[0] >= 0:
        return interval(gap)[0] >= 0
    system = _connected(-gap - 1, facts)
    calls = list(dict.fromkeys(call for size in system for call in sizes.calls(size)))
    system += [fact for call in calls for fact in _definition(call)]
    choices = [call for call in calls if call.kind in ("min", "max")][:_MOST_CASES]
    cases = itertools.product(*map(_sides, choices))
    return all(_is_impossible([*system, *case]) for case in cases)


def _connected(goal: Size, facts: Iterable[Size]) -> list[Size]:
    found, used, rest = [goal], sizes.symbols(goal), list(facts)
    while near := [fact for fact in rest if used & sizes.symbols(fact)]:
        found, used = found + near, used.union(*map(sizes.symbols, near))
        rest = [fact for fact in rest if fact not in near]
    return found


def _definition(call: Call) -> Iterator[Size]:
    if call.kind in ("min", "max"):
        sign = 1 if call.kind == "max" else -1
        yield from (sign * (call.expr - side) for side in (call.left, call.right))
    else:
        quotient = call.expr if call.kind == "floordiv" else call.left // call.right
        rest = call.left - call.right * quotient
        yield from (rest, call.right - 1 - rest)
        if call.kind == "mod":
            yield from (rest - call.expr, call.expr - rest)


def _sides(call: Call) -> list[Size]:
    """With its definition, each makes the call equal to one of its operands."""
    sign = 1 if call.kind == "min" else -1
    return [sign * (call.expr - side) for side in (call.left, call.right)]


def _is_impossible(system: Iterable[Size]) -> bool:
    rows = [dict(sizes.terms(size)) for size in system]
    unknowns = list(dict.fromkeys(atoms for row in rows for atoms in row if atoms))
    for atoms in unknowns:
        low, high = sizes.interval_of_sum([(atoms, 1)], _interval_of_atom)
        rows += [{atoms: 1, (): -int(low)}, {atoms: -1, (): int(high)}]
    for atoms in unknowns:
        below, above = ([r for r in rows if sign * r.get(atoms, 0) > 0] for sign in (1, -1))
        if len(below) * len(above) > _MOST_ROWS:
            return False
        rows = [row for row in rows if atoms not in row]
        rows = _tightest([*rows, *(_without(atoms, a, b) for a in below for b in above)])
    return any(row.get((), 0) < 0 for row in rows)


def _without(atoms: Monomial, a: _Row, b: _Row) -> _Row:
    return {k: -b[atoms] * a.get(k, 0) + a[atoms] * b.get(k, 0) for k in a | b}


def _tightest(rows: Iterable[_Row]) -> list[_Row]:
    """Of rows that differ only in their constant, the one that says most of whole numbers."""
    least: dict[frozenset[tuple[Monomial, int]], int] = {}
    for row in rows:
        factor = math.gcd(*(c for atoms, c in row.items() if atoms)) or 1
        key = frozenset((atoms, c // factor) for atoms, c in row.items() if atoms and c)
        constant = row.get((), 0) // factor
        least[key] = min(constant, least.get(key, constant))
    return [{**dict(key), (): constant} for key, constant in least.items()]
