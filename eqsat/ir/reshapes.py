"""How the axes on the two sides of a reshape correspond."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.attributes import Axes, Box, Span, pick
from eqsat.ir.sizes import Shape, Size


class Group(NamedTuple):
    """Axes before and after a reshape that hold the same elements."""

    before: Axes
    after: Axes


@lru_cache(4096)
def groups(before: Shape, after: Shape) -> tuple[Group, ...]:
    """The finest grouping of the axes. Unit axes are in no group."""
    old, new = ([axis for axis, n in enumerate(shape) if n != 1] for shape in (before, after))
    if 0 in before:
        return (Group(tuple(old), tuple(new)),)
    found = []
    while old or new:
        cuts = (
            (i, j)
            for i in range(1, len(old) + 1)
            for j in range(1, len(new) + 1)
            if sizes.product(pick(before, old[:i])) == sizes.product(pick(after, new[:j]))
        )
        i, j = next(cuts, (len(old), len(new)))
        found.append(Group(tuple(old[:i]), tuple(new[:j])))
        old, new = old[i:], new[j:]
    return tuple(found)


def untouched_axes(before: Shape, after: Shape) -> dict[int, int]:
    """Where each axis goes that is neither split nor merged, and keeps its spelling of its size."""
    pairs = (g.before + g.after for g in groups(before, after) if len(g[0]) == len(g[1]) == 1)
    return {old: new for old, new in pairs if before[old] == after[new]}


@lru_cache(4096)
def source_index(before: Shape, after: Shape, index: Shape) -> Shape:
    result: list[Size] = [0] * len(before)
    for group in groups(before, after):
        flat = sizes.linearize(pick(index, group.after), pick(after, group.after))
        for axis, digit in zip(group.before, sizes.delinearize(flat, pick(before, group.before))):
            result[axis] = digit
    return tuple(result)


def box_before(before: Shape, after: Shape, box: Box) -> tuple[Box, Shape, Box]:
    """Move as much of a slice as possible ahead of a reshape.

    Gives the slice to take first, the shape to give it, and the slice that is left to take. They
    fit together, but no proof covers the search for them: check that they pick the same elements.
    """
    early, shape, late = list(Box.whole(before)), list(after), list(box)
    for group in groups(before, after):
        spans = _spans_before(pick(before, group.before), pick(after, group.after), box, group)
        if spans is not None:
            for axis, span in zip(group.before, spans):
                early[axis] = span
            for axis in group.after:
                shape[axis], late[axis] = box[axis].size, Span(0, box[axis].size)
    return Box(early), tuple(shape), Box(late)


def _spans_before(before: Shape, after: Shape, box: Box, group: Group) -> list[Span] | None:
    """The spans that select the same elements of one group in the same order, if there are any."""
    if 0 in before:  # The shape after is empty too, though it may be spelled with a dynamic size.
        return None
    spans = pick(box.spans, group.after)
    runs: list[tuple[Size, Size]] = []  # (count, step) in the flat order, innermost first
    for span, stride in reversed(list(zip(spans, sizes.row_major_strides(after)))):
        if runs and runs[-1][0] * runs[-1][1] == span.step * stride:
            runs[-1] = (runs[-1][0] * span.size, runs[-1][1])
        elif span.size != 1:
            runs.append((span.size, span.step * stride))
    starts = sizes.delinearize(sizes.linearize([span.start for span in spans], after), before)
    result = [Span(start, 1) for start in starts]
    strides = sizes.row_major_strides(before)
    for axis in reversed(range(len(before))):
        if not runs or runs[0][1] % strides[axis] != 0:
            continue
        count, step = runs[0][0], runs[0][1] // strides[axis]
        start, extent = starts[axis], before[axis]
        if axis == 0 or sizes.at_most(start + (count - 1) * step + 1, extent):
            result[axis] = Span(start, count, step)
            del runs[0]
        elif extent % step == 0 and sizes.within(start, step) and count % (extent // step) == 0:
            result[axis] = Span(start, extent // step, step)
            runs[0] = (count // (extent // step), strides[axis] * extent)
    same_count = sizes.product(s.size for s in result) == sizes.product(s.size for s in spans)
    return result if same_count and not runs and _stay_inside(result, before, spans) else None


def _stay_inside(spans: Sequence[Span], shape: Shape, given: Sequence[Span]) -> bool:
    """Whether spans that select the same elements as `given` are in bounds if there are none."""
    may_be_empty = [axis for axis, span in enumerate(spans) if not sizes.at_most(1, span.size)]

    def stays(axis: int, span: Span, extent: Size) -> bool:
        if may_be_empty == [axis]:  # Only its start can be outside.
            is_free = span.step != 1 or all(s.step == 1 for s in given)
            return is_free or (sizes.at_most(0, span.start) and sizes.at_most(span.start, extent))
        if axis and span.size == 1:  # Its start is a remainder, and no step is 0.
            return sizes.at_most(1, extent) or any(s.step % extent == 0 for s in given)
        return sizes.at_most(0, span.start) and sizes.at_most(span.end, extent)

    return not may_be_empty or all(map(stays, range(len(spans)), spans, shape))


def common_split(a: Shape, b: Shape) -> tuple[list[Shape], list[Shape]] | None:
    """For each axis on the two sides of a reshape, the extents that make the sides one shape."""
    if 0 in a + b or sizes.product(a) != sizes.product(b):
        return None
    parts: tuple[list[list[Size]], ...] = tuple([[] for _ in shape] for shape in (a, b))
    for group in groups(a, b):
        left = [[(axis, shape[axis]) for axis in axes] for shape, axes in zip((a, b), group)]
        while all(left):
            (i, m), (j, n) = left[0].pop(0), left[1].pop(0)
            step = m if n % m == 0 else n
            if m % step != 0 or n // step * step != n or m // step * step != m:
                return None
            for side, axis, extent in ((0, i, m), (1, j, n)):
                parts[side][axis].append(step)
                left[side][:0] = [(axis, extent // step)] * (extent != step)
        if any(left):
            return None
    return [tuple(found) for found in parts[0]], [tuple(found) for found in parts[1]]
