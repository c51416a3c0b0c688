"""StableHLO's `reduce_window` and `select_and_scatter`, in the IR's terms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.formats.mlir import bindings, bodies
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.complex_parts import part_type
from eqsat.formats.mlir.read_scalars import read_through
from eqsat.formats.mlir.read_tensor import reversed_along
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Padding, Span, omit
from eqsat.ir.compute import element, reduction
from eqsat.ir.movement import Insert, Pad, Reshape, place
from eqsat.ir.scalar import Body, apply, const
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Fill, fill, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


class Axis(NamedTuple):
    """How the windows lie along one axis."""

    size: int
    stride: int = 1
    spread: int = 1
    """How far apart the operand's elements are."""
    dilation: int = 1
    low: int = 0
    high: int = 0


def windows_of(op: Any) -> list[Axis] | None:
    """None where a size is dynamic, or the region is wider than the elements."""
    types = [bindings.port(part_type(x.type)).type for x in (*op.operands, *op.results)]
    if not all(of.is_static for of in types) or types[0].dtype is not types[-len(op.results)].dtype:
        return None
    rank, stated = len(types[0].shape), op.attributes
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations"
    columns = [list(stated[name]) if name in stated else [1] * rank for name in names]
    padding = np.array(stated["padding"]).tolist() if "padding" in stated else [[0, 0]] * rank
    return [Axis(*row, *edges) for *row, edges in zip(*columns, padding)]


def reduce_window(
    axes: list[Axis], scope: Scope, operands: list[Tensor], regions: list[Body]
) -> list[Tensor]:
    body, count = bodies.swapped(regions[0]), len(operands) // 2
    xs, inits = operands[:count], operands[count:]
    if [x.dtype for x in operands] != list(body.inputs):
        raise Unsupported("its body is wider than its elements")
    if scans := _as_scans(axes, body, xs, inits):
        return scans
    views = [_windows(axes, x, init) for x, init in zip(xs, inits)]
    shape, rank = views[0].shape, len(axes)
    totals = [scalar.node("accumulator", (), x.dtype, k) for k, x in enumerate(inits)]
    steps, starts = body(*map(element, views), *totals), [_filled(x, shape[:rank]) for x in inits]
    folded = tuple(range(rank, len(shape)))
    return [reduction(steps, totals, starts, shape, folded, k) for k in range(count)]


def _filled(x: Tensor, shape: Shape) -> Tensor:
    return Fill(x.value, shape) if isinstance(x, Fill) else place(x, (), shape)


def _as_scans(axes: list[Axis], body: Body, xs: list[Tensor], inits: list[Tensor]) -> list[Tensor]:
    """Where each window is all that lies before its element, or all that lies after."""
    moving = [k for k, axis in enumerate(axes) if axis != Axis(1)]
    values = [x.value for x in inits if isinstance(x, Fill)]
    # The padding holds the inits, so it must not matter how often they are taken.
    if len(moving) != 1 or len(values) < len(inits) or body(*values, *values) != values:
        return []
    [k], shape = moving, xs[0].shape
    n = axes[k].size
    if shape[k] != n or axes[k] not in (Axis(n, low=n - 1), Axis(n, high=n - 1)):
        return []
    backward = [k] * bool(axes[k].high)
    terms = tuple(reversed_along(x, backward) for x in xs)
    starts = tuple(Fill(value, omit(shape, [k])) for value in values)
    return [reversed_along(Scan(body, k, terms, starts, r), backward) for r in range(len(xs))]


def _windows(axes: list[Axis], x: Tensor, border: Tensor) -> Tensor:
    """The position of a window, and then that within it, along the axes where it has several."""
    box = Box(Span(0, n, axis.spread) for axis, n in zip(axes, x.shape))
    if not box.is_dense:
        x = Insert(x, _filled(border, tuple(span.end for span in box)), box)
    x = Pad(x, border, Padding(*(tuple(max(a[side], 0) for a in axes) for side in (4, 5))))
    counts = []
    for axis, n in zip(axes, x.shape):
        spare = n + min(axis.low, 0) + min(axis.high, 0) - (axis.size - 1) * axis.dilation - 1
        counts.append(sizes.maximum(spare // axis.stride + 1, 0))
    wide = [k for k, axis in enumerate(axes) if axis.size != 1]
    shape = (*counts, *([axes[k].size for k in wide] or [1]))
    position = sizes.positions(shape)
    within = dict(zip(wide, position[len(axes) :]))
    index = tuple(
        position[k] * axis.stride + within.get(k, 0) * axis.dilation - min(axis.low, 0)
        for k, axis in enumerate(axes)
    )
    return read_through(x, index, shape)


def select_and_scatter(
    axes: list[Axis], scope: Scope, operands: list[Tensor], regions: list[Body]
) -> Sequence[Tensor]:
    keeps, combine = regions
    if combine.inputs != (operands[0].dtype,) * 2:
        raise Unsupported("it is complex, or its body is wider than its elements")
    x, source, init = operands
    values = _windows(axes, x, fill(0, x.dtype))
    flat = size_tensor(sizes.linearize(sizes.positions(x.shape), x.shape), x.shape)
    nowhere, shape = const(-1, DType.index), values.shape
    value, at = element(values), element(_windows(axes, flat, Fill(nowhere, ())))
    best, where = (scalar.node("accumulator", (), s.dtype, k) for k, s in enumerate((value, at)))
    stays = apply("andi", apply("cmpi.ne", where, nowhere), keeps(best, value)[0])
    stays = apply("ori", stays, apply("cmpi.eq", at, nowhere))
    steps = [apply("select", stays, best, value), apply("select", stays, where, at)]
    inits = [fill(0, x.dtype, source.shape), Fill(nowhere, source.shape)]
    chosen = reduction(steps, [best, where], inits, shape, tuple(range(x.rank, len(shape))), 1)
    rows, dest = source.type.size, _filled(init, (x.type.size,))
    updates = Reshape(source, (rows, 1))
    written = Scatter(bodies.swapped(combine), (0,), dest, (Reshape(chosen, (rows,)),), updates)
    return [Reshape(written, x.shape)]
