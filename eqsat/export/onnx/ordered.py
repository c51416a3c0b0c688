"""Sorts and Fourier transforms, which work along one axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from eqsat.export.onnx.layouts import Layouts
from eqsat.export.onnx.nodes import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Node,
    cast,
    is_float,
    literal,
    node,
    pointwise,
    result,
)
from eqsat.export.onnx.shapes import gathered, joined
from eqsat.ir import sizes
from eqsat.ir.attributes import Span, replaced
from eqsat.ir.linalg import Fourier
from eqsat.ir.sizes import Size
from eqsat.ir.sorting import SortOrder


def ranked(
    graph: Layouts, keys: Sequence[Node], orders: Sequence[SortOrder], axis: int, count: Size
) -> Node:
    """The first positions in order. TopK is stable, so the keys are sorted from the last."""
    passes = [(x, order) for key, order in zip(keys, orders) for x in _comparable(key, order)]
    positions = None
    for k, (x, order) in reversed(list(enumerate(passes))):
        dims = replaced(x.dims, axis, x.dims[axis] if k else count)
        inputs = along(x, positions, axis) if positions else x, graph.vector([dims[axis]])
        best = node(
            "TopK", inputs, x.dtype, dims, axis=axis, largest=int(order.descending), outputs=2
        )
        own = result(best, 1, I64, dims)
        positions = along(positions, own, axis) if positions else own
    assert positions
    return positions


def along(x: Node, positions: Node, axis: int) -> Node:
    return node("GatherElements", [x, positions], x.dtype, positions.dims, axis=axis)


def _comparable(x: Node, order: SortOrder) -> list[Node]:
    """Keys in the same order, with no NaN and no unsigned integers."""
    if x.dtype == BOOL:
        return [cast(x, I32)]
    if not is_float(x.dtype):
        return [pointwise("BitwiseXor", x, np.iinfo(x.dtype).min) if order.unsigned else x]
    is_nan = pointwise("IsNaN", x)
    if x.dtype == F64:
        return [cast(is_nan, I32), pointwise("Where", is_nan, 0, x)]
    return [pointwise("Where", is_nan, math.inf, pointwise("Min", cast(x, F64), 1e300))]


def fourier(graph: Layouts, x: Fourier, signal: Node) -> Node:
    dtype = F64 if signal.dtype == F64 else F32
    axis, length, signal = x.axis, x.length, cast(signal, dtype)
    if x.kind == "rfft":
        signal = graph.reshaped(signal, (*signal.dims, 1))
    signal = _resized(graph, signal, axis, length // 2 + 1 if x.kind == "irfft" else length)
    if x.kind == "irfft":  # The upper half mirrors the lower, conjugated.
        back = pointwise("Sub", graph.size((length - 1) // 2), graph.positions((length - 1) // 2))
        upper = pointwise("Mul", gathered(signal, back, axis), literal([1, -1], dtype))
        signal = joined([signal, upper], axis)
    # Older versions of DFT take the first axis for a batch.
    signal = graph.reshaped(signal, (1, *signal.dims))
    dims = (*replaced(signal.dims, axis + 1, length)[:-1], 2)
    is_inverse = x.kind.startswith("i")
    inputs = signal, graph.size(length), literal(axis + 1)
    total = node("DFT", inputs, dtype, dims, inverse=int(is_inverse))
    power = {"backward": 0, "ortho": 0.5, "forward": 1}[x.norm] * (1 if is_inverse else -1)
    if power:
        total = pointwise("Mul", total, pointwise("Pow", cast(graph.size(length), dtype), power))
    kept = (1, *x.shape, 1)[: len(dims)]
    total = graph.sliced(total, dict(enumerate(Span(0, n) for n in kept)))
    return cast(graph.reshaped(total, x.shape), x.dtype.numpy)


def _resized(graph: Layouts, x: Node, axis: int, length: Size) -> Node:
    x = graph.sliced(x, {axis: Span(0, sizes.minimum(length, x.dims[axis]))})
    none = (0,) * x.rank
    high = replaced(none, axis, length - x.dims[axis])
    return x if high == none else graph.padded(x, none, high, literal(0, x.dtype))
