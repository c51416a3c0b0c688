"""Recognizes the rows of one tensor, so that a long list of them stays one tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from eqsat.ir.attributes import Box, Span, replaced
from eqsat.ir.movement import Reshape, Slice, Transpose
from eqsat.ir.tensor import Tensor

_MANY = 8

Place = tuple[int, int | None]
"""The position of a result, and which row of it is meant, if not all."""


def _origin(x: Tensor) -> tuple[Tensor, int] | None:
    while isinstance(x, Reshape):
        x = x.x
    if not isinstance(x, Slice) or not isinstance(k := x.box[0].start, int):
        return None
    return (x.x, k) if x.shape == (1, *x.x.shape[1:]) else None


def rejoined(pieces: Sequence[Tensor], axis: int | None) -> Iterator[Tensor]:
    """The pieces of a join, with each long run of successive rows as one. None is a new axis."""

    def run_of(position: int) -> object:
        found = _origin(pieces[position])
        return found and (found[0], found[1] - position, pieces[position].shape)

    for key, positions in groupby(range(len(pieces)), run_of):
        run = [pieces[k] for k in positions]
        if not key or len(run) < _MANY or not (found := _origin(run[0])):
            yield from run
            continue
        (whole, first), shape = found, run[0].shape
        rows = Slice(whole, Box.whole(whole.shape).replace(0, Span(first, len(run))))
        if axis is None:
            yield Reshape(rows, (len(run), *shape))
            continue
        order = (*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1))
        moved = Transpose(Reshape(rows, (len(run), *shape)), order)
        yield Reshape(moved, replaced(shape, axis, len(run) * shape[axis]))


def gathered(
    results: Sequence[Tensor], kinds: Sequence[object]
) -> tuple[list[tuple[Tensor, int]], list[Place]]:
    """Fewer results: a tensor stands for its rows, where most of them are results of one kind.

    Gives each with the position of one that it stands for, and where each old result now is.
    """
    rows: dict[tuple[Tensor, object, int], int] = {}
    for position, (x, kind) in enumerate(zip(results, kinds)):
        if (found := _origin(x)) and x.shape == found[0].shape[1:]:
            rows.setdefault((found[0], kind, found[1]), position)
    counts = Counter(row[:2] for row in rows)
    merged = {
        position: row
        for row, position in rows.items()
        if isinstance(n := row[0].shape[0], int) and counts[row[:2]] >= max(_MANY, n // 2)
    }
    fewer: dict[object, tuple[int, Tensor, int]] = {}
    places: list[Place] = []
    for position, x in enumerate(results):
        whole, kind, k = merged.get(position, (x, (position,), None))
        places.append((fewer.setdefault((whole, kind), (len(fewer), whole, position))[0], k))
    return [(x, position) for _, x, position in fewer.values()], places
