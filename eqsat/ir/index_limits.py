"""How long an index expression may grow, and whether 64 bits hold its values.

Sums and products may wrap on the way to a value that fits. A division, a remainder, a minimum, a
maximum and a comparison need the true values of their operands.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, lru_cache

from eqsat.ir import sizes
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sizes import Atom, Call, Interval, Shape, Size, Symbol

_MOST_CALLS = 12
"""Each reshape of a transposed tensor doubles the divisions. Whole models need four."""
_MOST_CALLS_OF_ANY_KIND = 48
"""Those of dynamic sizes alone cost little at run time, but they double in the same way."""
_ROOMY = 1 << 48
"""A value below this at nominal sizes leaves room for far larger ones."""


def exact_operands(found: Iterable[Size]) -> set[Size]:
    """The parts of these expressions that must not wrap."""
    return {
        side for size in found for call in sizes.calls(size) for side in (call.left, call.right)
    }


def _intervals(dynamic: Callable[[Symbol], Interval]) -> Callable[[Size], Interval]:
    def of(size: Size) -> Interval:
        return sizes.interval_of_sum(sizes.terms(size), of_atom)

    @cache
    def of_atom(atom: Atom) -> Interval:
        if isinstance(atom, Call):
            return sizes.interval_of_call(atom.kind, of(atom.left), of(atom.right))
        if atom.stop is None:
            return dynamic(atom)
        (low, _), (_, stop) = map(of, atom.range)
        return low, max(low, stop - 1)

    return of


def interval_given(size: Size, dynamic: Callable[[Symbol], Interval]) -> Interval:
    """The range of a size over all its loops, given that of each dynamic size."""
    return _intervals(dynamic)(size)


def magnitude(found: Iterable[Size], dynamic: Callable[[Symbol], Interval]) -> float:
    """A bound on the distance of these sizes from 0."""
    return max((max(high, -1 - low) for low, high in map(_intervals(dynamic), found)), default=0)


def up_to(limit: int) -> Callable[[Symbol], Interval]:
    return lambda symbol: (-limit if symbol.start is None else 0, limit)


class OverflowCheck:
    """Shows, before each call at new sizes, that some expressions fit in 64 bits."""

    def __init__(self, found: Collection[Size]) -> None:
        self.found = found
        self.safe_up_to = -1
        """Nothing overflows while no dynamic size is above this."""

    def check(self, values: Mapping[str, int]) -> None:
        largest = max(map(abs, values.values()), default=0)
        if largest <= self.safe_up_to:
            return
        if magnitude(self.found, up_to(2 * largest)) < 1 << 63:
            self.safe_up_to = 2 * largest
        elif magnitude(self.found, lambda s: (values.get(s.name, 0),) * 2) >= 1 << 63:
            raise ProgramError("at these sizes an index does not fit in 64 bits")


@lru_cache(4096)
def is_tangled(index: Shape) -> bool:
    """Whether an index is too long, or its values too large, to build any further on."""
    calls = [call for i in index for call in sizes.calls(i)]
    if sum(bool(sizes.loops(call.expr)) for call in calls) > _MOST_CALLS:
        return True
    if len(calls) > _MOST_CALLS_OF_ANY_KIND:
        return True
    return magnitude({*index, *exact_operands(index)}, up_to(sizes.NOMINAL_SIZE)) >= _ROOMY
