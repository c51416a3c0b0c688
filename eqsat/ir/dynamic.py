"""Slices whose offsets come from data, and other checked lookups."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Padding
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Gather, Insert, Pad, Reshape, place
from eqsat.ir.scalar import Scalar, apply, const
from eqsat.ir.scatter import Scatter, overwriting
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Fill, fill, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def slice_at(x: Tensor, offsets: Sequence[Tensor], box: Box) -> Tensor:
    """The `box` of `x`, moved by rank-0 index tensors."""
    indices = []
    for axis, (offset, span) in enumerate(zip(offsets, box)):
        line = (span.size,)
        along = size_element(span.at(sizes.positions(line)[0]), line)
        index = generic(apply("addi", element(place(offset, (), line)), along), line)
        indices.append(place(index, [axis], box.shape))
    return Gather(x, tuple(indices))


def insert_at(x: Tensor, dest: Tensor, offsets: Sequence[Tensor], box: Box) -> Tensor:
    """`dest` with `x` written at `box`, moved by rank-0 index tensors."""
    if x.type.size == 0:
        return dest
    offsets = [
        generic(apply("addi", element(offset), size_element(span.start, ())), ())
        if span.start != 0
        else offset
        for offset, span in zip(offsets, box)
    ]
    box = Box(span._replace(start=0) for span in box)
    window = tuple(span.end for span in box)
    fits = const(1, DType.i1)
    for offset, n, extent in zip(offsets, window, dest.shape):
        places = size_element(sizes.maximum(extent - n + 1, 0), ())
        fits = apply("andi", fits, apply("cmpi.ult", element(offset), places))
    fits = apply("select", is_nonzero(x.type.size, ()), fits, const(1, DType.i1))
    first = apply("assert", fits, element(offsets[0]), detail="the slice is out of bounds")
    offsets = [generic(first, ()), *offsets[1:]]
    if box != Box.whole(window):  # What lies between the elements is written back as it was.
        is_used = sizes.minimum(x.type.size, 1)
        old = slice_at(dest, offsets, Box.whole(n * is_used for n in window))
        spare = Padding((0,) * x.rank, tuple(n - n * is_used for n in window))
        x = Insert(x, Pad(old, fill(0, x.dtype), spare), box)
        offsets[0] = generic(
            apply("select", is_nonzero(is_used, ()), first, const(-1, first.dtype)), ()
        )
    rows = tuple(Reshape(offset, (1,)) for offset in offsets)
    return Scatter(overwriting(x.dtype), tuple(range(x.rank)), dest, rows, Reshape(x, (1, *window)))


def never_empty(table: Tensor) -> Tensor:
    """`table`, with a first element for a lookup whose result is thrown away."""
    spare = tuple(1 - sizes.minimum(n, 1) for n in table.shape)
    return Pad(table, fill(0, table.dtype), Padding((0,) * table.rank, spare))


def is_nonzero(size: Size, shape: Shape) -> Scalar:
    if sizes.at_most(1, size):
        return const(1, DType.i1)
    return apply("cmpi.ne", size_element(size, shape), size_element(0, shape))


def size_element(size: Size, shape: Shape) -> Scalar:
    x = size_tensor(size, shape)
    return x.value if isinstance(x, Fill) else element(x)
