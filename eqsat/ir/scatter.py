"""Writes at places that come from data, in time that follows their number."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from eqsat.ir import control, routines, scalar, sizes
from eqsat.ir.attributes import Axes, Box, Span
from eqsat.ir.compute import Generic, element, generic
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Broadcast, Insert, Slice
from eqsat.ir.scalar import Body, apply
from eqsat.ir.scans import name_for, part_at, ufunc_of
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import size_tensor
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import Work

_FREE_STEPS = 8
"""A row waits for memory at least as long as this many integer ops take."""


class Scatter(Tensor, core=True):
    """`dest`, after each row of `updates` in turn has been combined into a window of it.

    A row's window starts at its `indices` along `axes`, and at 0 along the others. A row whose
    window is not wholly inside is skipped. The body takes an update and the old element.
    """

    body: Body
    axes: Axes
    dest: Tensor
    indices: tuple[Tensor, ...]
    updates: Tensor

    def infer(self) -> TensorType:
        dest, axes = self.dest, self.axes
        self.require(self.updates.rank == dest.rank + 1, "each row needs the destination's rank")
        self.require(len(set(axes) & set(range(dest.rank))) == len(axes), "there are no such axes")
        wanted = [TensorType(self.updates.shape[:1], DType.index)] * len(axes)
        self.require([x.type for x in self.indices] == wanted, f"the indices must be {wanted}")
        spare = (dest.shape[k] - n for k, n in enumerate(self.window) if k not in axes)
        self.require(not any(sizes.at_most(n, -1) for n in spare), "the window is too large")
        gives = [result.dtype for result in self.body.results]
        takes = self.updates.dtype, dest.dtype
        self.require(self.body.inputs == takes and gives == [dest.dtype], "wrong body")
        return dest.type

    @property
    def window(self) -> Shape:
        return self.updates.shape[1:]

    @property
    def overwrites(self) -> bool:
        return self.body == overwriting(self.dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        dest, *indices, updates = operands
        step = None if self.overwrites else ufunc_of(self.body) or self.body.evaluate
        return np.asarray(routines.scatter_rows(step, self.axes, dest, indices, updates))

    def expand(self) -> Tensor:
        name, rows = name_for(self), self.updates.shape[0]
        if 0 in self.updates.shape or any(sizes.at_most(n, 0) for n in self._starts):
            return self.dest
        if rows == 1:
            return self._with_row(self.dest, 0)
        [so_far] = control.carried(name, [self.dest])
        sources = postorder(self.indices, lambda x: x.operands if _is_light(x) else ())
        step = self._with_row(so_far, control.counter(name, rows).expr)
        return control.loop(name, rows, [self.dest], [step], given=[*sources, self.updates])[0]

    @property
    def _starts(self) -> Shape:
        """For each of `axes`, at how many places a window can start."""
        return tuple(self.shape[axis] - self.window[axis] + 1 for axis in self.axes)

    def _with_row(self, dest: Tensor, row: Size) -> Tensor:
        values, box = [_index_at(x, row) for x in self.indices], Box.whole(self.window)
        symbols, tests = [], []
        for axis, value, count in zip(self.axes, values, self._starts):
            symbols.append(control.counter(f"{name_for(self)}.at{axis}", count))
            box = box.replace(axis, Span(symbols[-1].expr, self.window[axis]))
            limit = size_tensor(sizes.maximum(count, 0), ())
            tests.append(apply("cmpi.ult", element(value), element(limit)))
        [new] = self.body(element(part_at(self.updates, (row,))), element(Slice(dest, box)))
        written = control.let(symbols, values, [Insert(generic(new, self.window), dest, box)])
        if not tests:
            return written[0]
        is_inside = generic(reduce(partial(apply, "andi"), tests), ())
        return control.branch(is_inside, written, [dest])[0]

    def work(self) -> Work:
        count = self.updates.steps
        steps, weight = len(self.body.steps) + 1, self.body.work + 4
        return Work(flops=count * steps, weighted_flops=count * weight)

    def scalar_ops(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.body.steps)


def _index_at(column: Tensor, row: Size) -> Tensor:
    """An index that takes few steps is computed for each row, which spares storing them all."""
    order = postorder([column], lambda x: x.operands if _is_light(x) else ())
    if sum(x.body.work for x in order if isinstance(x, Generic) and _is_light(x)) > _FREE_STEPS:
        return part_at(column, (row,))
    parts: dict[Tensor, Tensor] = {}
    for x in order:
        if _is_light(x):
            parts[x] = x.with_operands(map(parts.__getitem__, x.operands))
        elif isinstance(x, Broadcast):
            parts[x] = x.x
        else:
            parts[x] = part_at(x, (row,))
    return parts[column]


def _is_light(x: Tensor) -> bool:
    return isinstance(x, Generic) and not any(y.dtype.is_float for y in x.operands)


def overwriting(dtype: DType) -> Body:
    """The body of a scatter that keeps the last update."""
    return Body((dtype, dtype), (scalar.arg(0, dtype),))
