"""Which of the input's tensors are needed whole, whatever is sliced after them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from eqsat.dsl import *

from .bands import GOOD_ROWS, blanks

Full = frozenset[int]
"""The axes along which one use needs every element."""


def _needed_whole(order: Sequence[Tensor]) -> dict[Tensor, bool]:
    uses: dict[Tensor, set[Full]] = defaultdict(set)
    operands, found = {y for x in order for y in x.operands}, {}
    for x in reversed(order):
        whole = frozenset(range(x.rank))
        if x not in operands or any(full | {*unit_axes(x.shape)} == whole for full in uses[x]):
            found[x], uses[x] = True, {whole}
        for full in uses.pop(x):
            for y, needed in _of_operands(x, full):
                uses[y].add(needed)
    return dict.fromkeys(found.keys() - _masked(order), True)


def _masked(order: Sequence[Tensor]) -> set[Tensor]:
    """What is computed only for a large mask to blank in part, back to the products."""
    found: set[Tensor] = set()
    for x in reversed(order):
        if any(sizes.estimate(x.shape[blank.band.row]) >= 2 * GOOD_ROWS for blank in blanks(x)):
            found.add(x)
        if x in found and not isinstance(x, Contract):
            found.update(x.operands)
    return found


def _of_operands(x: Tensor, full: Full) -> Iterator[tuple[Tensor, Full]]:
    def following(labels: Sequence[int]) -> Full:
        return frozenset(axis for axis, k in enumerate(labels) if k in full or k >= x.rank)

    match x:
        case Generic():
            yield from ((y, full) for y in x.xs)
        case Contract():
            yield from zip(x.operands, (following(x.einsum.lhs), following(x.einsum.rhs), full))
        case Reduce():
            yield from ((y, following(inverse(x.kept_axes + x.axes))) for y in x.xs)
        case Transpose():
            yield x.x, following(inverse(x.order))
        case Broadcast():
            yield x.x, following(x.spread.source_axes)
        case Slice():
            yield x.x, frozenset(k for k in full if x.shape[k] == x.x.shape[k])
        case Reshape():
            yield x.x, frozenset(k for g in x.groups if full >= {*g.after} for k in g.before)
        case _:
            yield from ((y, frozenset()) for y in x.operands)


@analysis(given=_needed_whole)
def is_needed_whole(x: Tensor) -> bool:
    """Whether a result of the input needs all of it, so that to compute a part saves nothing."""
    return isinstance(x, Reshape | Transpose) and is_needed_whole(x.x)
