"""Slices whose offsets come from data, and other checked lookups, spelled as gathers."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Padding
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Gather, Pad, place
from eqsat.ir.scalar import Scalar, apply, const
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
    inside, indices = is_nonzero(x.type.size, dest.shape), []
    for axis, (offset, span, extent) in enumerate(zip(offsets, box, dest.shape)):
        line = (extent,)
        start, step = element(place(offset, (), line)), size_element(span.step, line)
        if span.start != 0:
            start = apply("addi", start, size_element(span.start, line))
        fits = apply(
            "andi",
            apply("cmpi.sge", start, size_element(0, line)),
            apply("cmpi.slt", start, size_element(extent - (span.size - 1) * span.step, line)),
        )
        start = apply("assert", fits, start, detail="the slice is out of bounds")
        distance = apply("subi", size_element(sizes.positions(line)[0], line), start)
        index = distance if span.step == 1 else apply("floordivsi", distance, step)
        last = size_element(sizes.maximum(span.size - 1, 0), line)
        index = apply("minsi", apply("maxsi", index, size_element(0, line)), last)
        hit = generic(apply("cmpi.eq", apply("muli", index, step), distance), line)
        inside = apply("andi", inside, element(place(hit, [axis], dest.shape)))
        indices.append(place(generic(index, line), [axis], dest.shape))
    moved = element(Gather(never_empty(x), tuple(indices)))
    return generic(apply("select", inside, moved, element(dest)), dest.shape)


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
