"""Ops that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate

import numpy as np

from eqsat.ir import primitives, reshapes, sizes
from eqsat.ir.attributes import (
    Axes,
    Box,
    IndexMap,
    Padding,
    Span,
    Spread,
    inverse,
    omit,
    pick,
    replaced,
)
from eqsat.ir.elements import Loops, Read
from eqsat.ir.scalar import Scalar, apply
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import index_arrays
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import Work

_WIDEST, _BRANCHING = 64, 32
"""egglog's time and memory for an op grow with the square of its operand count."""


class View(Tensor):
    """An op each of whose elements is the element of `x` at `source_index`."""

    x: Tensor
    is_view = True
    computes = False

    def source_index(self, index: Shape) -> Shape:
        raise self.missing("lowering")

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        picked = primitives.gather(operands[0], *index_arrays(self.index_map, sizes))
        return np.broadcast_to(picked, concrete(self.shape, sizes))

    def reads(self, at: Shape) -> Sequence[Read]:
        return [Read(self.source_index(at))]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return operands[0]

    @property
    def index_map(self) -> IndexMap:
        return IndexMap(self.shape, self.source_index(sizes.positions(self.shape)))


class Slice(View, core=True):
    """A strided block of `x`, of the same rank."""

    box: Box

    def infer(self) -> TensorType:
        self.require(self.box.could_fit(self.x.shape), "the box is out of bounds")
        return TensorType(self.box.shape, self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.box == Box.whole(self.x.shape)

    def mentioned_sizes(self) -> Iterable[Size]:
        return (n for span in self.box for n in span)

    def source_index(self, index: Shape) -> Shape:
        return tuple(span.at(i) for span, i in zip(self.box, index))

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.asarray(operands[0][_python_slices(self.box, sizes)])


class Reshape(View, core=True):
    """The same elements in row-major order: any expand, collapse, or pair of them."""

    dims: Shape
    keeps_order = True

    def infer(self) -> TensorType:
        gap = sizes.product(self.dims) - self.x.type.size
        self.require(gap == 0 or not isinstance(gap, int), "the element count changes")
        return TensorType(self.dims, self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.type == self.x.type

    @property
    def groups(self) -> tuple[reshapes.Group, ...]:
        return reshapes.groups(self.x.shape, self.dims)

    def source_index(self, index: Shape) -> Shape:
        return reshapes.source_index(self.x.shape, self.dims, index)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return operands[0].reshape(concrete(self.dims, sizes))


class Transpose(View, core=True):
    """Axis `k` of the result is axis `order[k]` of `x`."""

    order: Axes

    def infer(self) -> TensorType:
        self.require(sorted(self.order) == list(range(self.x.rank)), "not a permutation")
        return TensorType(pick(self.x.shape, self.order), self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.order == tuple(range(self.rank))

    def source_index(self, index: Shape) -> Shape:
        return pick(index, inverse(self.order))

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return operands[0].transpose(self.order)


class Broadcast(View, core=True):
    """`x` repeated along new axes."""

    spread: Spread
    repeats = True

    def infer(self) -> TensorType:
        shape, axes = self.spread.shape, self.spread.source_axes
        in_order = list(axes) == [axis for axis in range(len(shape)) if axis in axes]
        self.require(in_order and pick(shape, axes) == self.x.shape, "the source axes do not match")
        return TensorType(shape, self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.rank == self.x.rank

    def source_index(self, index: Shape) -> Shape:
        return pick(index, self.spread.source_axes)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        expanded = np.expand_dims(operands[0], self.spread.new_axes)
        return np.broadcast_to(expanded, concrete(self.shape, sizes))


class Window(View, core=True):
    """`x` read through any index map, such as a convolution's `d1 + d4`."""

    mapping: IndexMap
    repeats = True

    def infer(self) -> TensorType:
        self.require(len(self.mapping.index) == self.x.rank, "the map has the wrong rank")
        return TensorType(self.mapping.shape, self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.mapping == IndexMap(self.x.shape, sizes.positions(self.x.shape))

    def mentioned_sizes(self) -> Iterable[Size]:
        return self.mapping.index

    def source_index(self, index: Shape) -> Shape:
        return self.mapping.at(index)


class Pad(Tensor, core=True):
    """`x` with a border of the rank-0 `value`."""

    x: Tensor
    value: Tensor
    padding: Padding
    computes = False

    def infer(self) -> TensorType:
        low, high = self.padding.low, self.padding.high
        self.require(
            self.value.type == TensorType((), self.x.dtype), "the value has the wrong type"
        )
        self.require(len(low) == len(high) == self.x.rank, "the padding has the wrong rank")
        self.require(not any(sizes.at_most(n, -1) for n in low + high), "the padding is negative")
        return TensorType(self.padding.grow(self.x.shape), self.x.dtype)

    def changes_nothing(self) -> bool:
        return self.padding == Padding((0,) * self.rank, (0,) * self.rank)

    def mentioned_sizes(self) -> Iterable[Size]:
        return self.padding.low + self.padding.high

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        x, value = operands
        where = tuple(slice(a, a + n) for a, n in zip(concrete(self.padding.low, sizes), x.shape))
        border = np.broadcast_to(value, concrete(self.shape, sizes))
        return np.asarray(primitives.inserted(border, where, x))

    def reads(self, at: Shape) -> Sequence[Read]:
        box = Box(Span(low, n) for low, n in zip(self.padding.low, self.x.shape))
        return [_read_inside(box, at), Read(())]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return apply("select", loops.holds(self.reads(loops.at)[0].where), *operands)


class Concat(Tensor, core=True):
    xs: tuple[Tensor, ...]
    axis: int
    computes = False

    def infer(self) -> TensorType:
        self.require(bool(self.xs) and 0 <= self.axis < self.xs[0].rank, "there is no such axis")
        first, *rest = ((x.rank, omit(x.shape, [self.axis]), x.dtype) for x in self.xs)
        self.require(all(other == first for other in rest), "the operands differ off the axis")
        length = sizes.total(x.shape[self.axis] for x in self.xs)
        return TensorType(replaced(self.xs[0].shape, self.axis, length), self.xs[0].dtype)

    def changes_nothing(self) -> bool:
        return len(self.xs) == 1

    @property
    def starts(self) -> Shape:
        """Where each operand begins along the axis."""
        return tuple(accumulate((x.shape[self.axis] for x in self.xs[:-1]), initial=0))

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)

    @property
    def parts(self) -> Sequence[tuple[Tensor, Box]]:
        whole, axis = Box.whole(self.shape), self.axis
        spans = (Span(start, x.shape[axis]) for x, start in zip(self.xs, self.starts))
        return [(x, whole.replace(axis, span)) for x, span in zip(self.xs, spans)]

    def reads(self, at: Shape) -> Sequence[Read]:
        along = (at[self.axis] - start for start in self.starts)
        return [
            Read(replaced(at, self.axis, i), [i, x.shape[self.axis] - 1 - i])
            for x, i in zip(self.xs, along)
        ]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        value = operands[-1]
        for start, earlier in reversed(list(zip(self.starts[1:], operands))):
            value = apply("select", loops.holds([start - 1 - loops.at[self.axis]]), earlier, value)
        return value


class Insert(Tensor, core=True):
    """A copy of `dest` with `x` written at `box`."""

    x: Tensor
    dest: Tensor
    box: Box
    computes = False

    def infer(self) -> TensorType:
        self.require(
            self.x.type == TensorType(self.box.shape, self.dest.dtype), "wrong source type"
        )
        self.require(self.box.could_fit(self.dest.shape), "the box is out of bounds")
        return self.dest.type

    def changes_nothing(self) -> bool:
        return self.box == Box.whole(self.dest.shape)

    def mentioned_sizes(self) -> Iterable[Size]:
        return (n for span in self.box for n in span)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        x, dest = operands
        return np.asarray(primitives.inserted(dest, _python_slices(self.box, sizes), x))

    @property
    def parts(self) -> Sequence[tuple[Tensor, Box]]:
        return [(self.dest, Box.whole(self.shape)), (self.x, self.box)]

    def reads(self, at: Shape) -> Sequence[Read]:
        return [_read_inside(self.box, at), Read(at)]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return apply("select", loops.holds(self.reads(loops.at)[0].where), *operands)


class Gather(Tensor, core=True):
    """`table[indices[0][p], indices[1][p], …]` at each position `p`. The indices are checked."""

    table: Tensor
    indices: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        self.require(len(self.indices) == self.table.rank > 0, "it takes one index for each axis")
        wanted = TensorType(self.indices[0].shape, DType.index)
        self.require(all(i.type == wanted for i in self.indices), f"each index must be {wanted}")
        return TensorType(wanted.shape, self.table.dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.asarray(primitives.gather(*operands))

    def reads(self, at: Shape) -> Sequence[Read]:
        return [Read(None), *[Read(at)] * len(self.indices)]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return loops.look_up(operands[0], self.table.shape, operands[1:])

    def work(self) -> Work:
        return Work(flops=self.steps, weighted_flops=4 * self.steps)

    def scalar_ops(self) -> tuple[str, ...]:
        return ()


def squeeze(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Drop unit axes."""
    return Reshape(x, omit(x.shape, axes))


def place(x: Tensor, axes: Sequence[int], shape: Shape) -> Tensor:
    """Broadcast `x` to `shape`, with its axes becoming `axes`, which may be in any order."""
    return Broadcast(Transpose(x, inverse(axes)), Spread(shape, tuple(sorted(axes))))


def concatenated(xs: Sequence[Tensor], axis: int) -> Tensor:
    """A concat of any number of tensors, as a tree where they are many."""
    while len(xs) > _WIDEST:
        xs = [Concat(tuple(xs[k : k + _BRANCHING]), axis) for k in range(0, len(xs), _BRANCHING)]
    return Concat(tuple(xs), axis)


def _read_inside(box: Box, at: Shape) -> Read:
    """Where a position falls in a box, if it does."""
    index, conditions = [], []
    for i, (start, n, step) in zip(at, box):
        index.append((i - start) // step)
        conditions += [i - start, start + (n - 1) * step - i, -((i - start) % step)]
    return Read(tuple(index), conditions)


def _python_slices(box: Box, values: Sizes) -> tuple[slice, ...]:
    spans = (concrete(span, values) for span in box)
    return tuple(slice(start, start + size * step, step) for start, size, step in spans)
