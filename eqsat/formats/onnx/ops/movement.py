"""Ops that make arrays, give their shapes, or move their elements by position alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays import deciding, neural
from eqsat.arrays.composite import checked
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import broadcast, lift, position, window
from eqsat.arrays.shapes import require_same, respelled
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.registry import Node, microsoft, op
from eqsat.formats.onnx.sizing import (
    as_array,
    from_data,
    integers,
    known,
    one_size,
    reading,
    sizes_of,
    tidied,
    traced_sizes,
)
from eqsat.formats.onnx.tensors import dtype_of, is_float
from eqsat.formats.size_tracer import chosen
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span, omit, replaced
from eqsat.ir.function import Check
from eqsat.ir.movement import Reshape, Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Tensor
from eqsat.support.errors import Error

_ENDLESS = (1 << 31) - 1
"""Exporters end a slice this far out, or further, to reach the end of any axis."""


@op("Identity")
def _identity(x: Any = None) -> Any:
    return x


@op("Constant")
def _constant(**attributes: Any) -> Any:
    [(name, value)] = attributes.items()
    if name.startswith("value_string"):
        raise Error("the type string is not supported")
    dtype = np.float32 if name.startswith("value_float") else np.int64
    return value if isinstance(value, Traced) else lift(np.array(value, dtype))


@op("ConstantOfShape")
def _constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    value = lift(np.float32(0)) if value is None else value.reshape(())
    return Traced(broadcast(lift(known(value)).tensor, sizes_of(shape)), value.dtype)


@op("EyeLike")
def _eye_like(x: Any, *, dtype: int = 0, k: int = 0) -> Any:
    rows, columns = (position(x.dims, axis) for axis in range(x.ndim))
    return (rows + k == columns).astype(dtype_of(dtype) if dtype else x.dtype)


@op("Range")
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    dtype = start.dtype
    start, limit, delta = (neural.widened(x.reshape(())) for x in (start, limit, delta))
    first, last, step = (
        [None] * 3 if is_float(start) else traced_sizes(np.stack([start, limit, delta]))
    )
    if first is not None and last is not None and isinstance(step, int) and step:
        count = deciding.greatest(sizes.ceildiv((last - first) * (step // abs(step)), abs(step)), 0)
    elif is_float(start):
        count = one_size(np.ceil((limit - start) / delta).astype(np.int64).clip(0))
    else:
        count = one_size(neural.applied("ceildivsi", limit - start, delta).clip(0))
    steps = position((count,), 0).astype(start.dtype)
    steps = steps if known(delta) == 1 else steps * delta
    return (steps if known(start) == 0 else steps + start).astype(dtype)


@op("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return as_array(x.dims[start:end])


@op("Size")
def _size(x: Any) -> Any:
    return lift(number(sizes.product(x.dims)))


def reshaped(x: Any, shape: Sequence[Size]) -> Any:
    """One size may be -1."""
    problem, dims = f"cannot reshape {x.dims} into {tuple(shape)}", tuple(shape)
    if dims.count(-1) == 1:
        axis = dims.index(-1)
        have, others = Counter(x.dims), Counter(omit(dims, [axis]))
        rest = sizes.product((others - have).elements())  # Equal factors cancel, sums too.
        deciding.require(rest - 1, problem)
        dims = replaced(dims, axis, sizes.product((have - others).elements()) // rest)
    for n in dims:
        deciding.require(n, problem)
    require_same(sizes.product(dims), sizes.product(x.dims), problem)
    return Traced(Reshape(x.tensor, dims), x.dtype)


@op("Reshape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    given, dims = traced_sizes(shape), list[Size]()
    if None in given:
        copied = as_array((*x.dims, *[0] * len(given))[: len(given)])
        shape = shape if allowzero else where(shape == 0, copied, shape)
        shape = where(shape == -1, _size(x) // abs(shape.prod()), shape)
    for axis, n in enumerate(given):
        if n is None:
            n = from_data(shape[axis])
        elif not allowzero and axis < x.ndim and n != x.dims[axis]:
            n = x.dims[axis] if n == 0 else n
            if not isinstance(n, int) and n != x.dims[axis]:
                _require_no_copy(n, x.dims[axis])
        dims.append(n)
    return reshaped(x, dims)


def _require_no_copy(size: Size, own: Size) -> None:
    """A 0 in a shape stands for the operand's own size, which is the same only if that is 0 too."""
    if not deciding.proves(size - 1):
        holds = sizes.maximum(sizes.truth_at_most(1, size), sizes.truth_at_most(own, 0))
        reading().scope.events.append(Check(holds, "a dynamic size in the new shape is 0"))


@op("Flatten")
def _flatten(x: Any, *, axis: int = 1) -> Any:
    if abs(axis) > x.ndim:
        raise Error(f"there is no axis {axis} in shape {x.dims}")
    return reshaped(x, [sizes.product(x.dims[:axis]), sizes.product(x.dims[axis:])])


def come_from_data(axes: Any) -> bool:
    return isinstance(axes, Traced) and axes.size != 0 and known(tidied(axes)) is None


def marked(axes: Any, rank: int) -> Any:
    """For each axis, whether it is among those that come from data."""
    axes, own = axes.reshape(-1, 1), np.arange(rank)
    marks = ((axes == own) | (axes == own - rank)).any(0)
    problem = f"{reading().place}: its axes repeat, or lie outside a rank of {rank}"
    return checked(marks.sum() == axes.size, marks, problem)


@op("Squeeze")
def squeeze(x: Any, axes: Any = None) -> Any:
    if come_from_data(axes):
        kept = np.argsort(marked(axes, x.ndim))[: x.ndim - axes.size]
        return reshaped(x, sizes_of(as_array(x.dims)[kept]))
    dropped = normalize_axis_tuple(integers(axes), x.ndim)
    if not dropped:
        dropped = tuple(axis for axis, n in enumerate(x.dims) if n == 1)
        for n in (n for n in x.dims if not isinstance(n, int)):
            problem = "it has no axes, so a dynamic size of 1 would change its rank"
            reading().scope.events.append(Check(1 - sizes.truth_equal(n, 1), problem))
    ones = tuple(1 if axis in dropped else n for axis, n in enumerate(x.dims))
    tensor = respelled(x.tensor, ones, f"cannot squeeze the axes {dropped} out of shape {x.dims}")
    return Traced(Reshape(tensor, omit(ones, dropped)), x.dtype)


@op("Unsqueeze")
def _unsqueeze(x: Any, axes: Any) -> Any:
    if not come_from_data(axes):
        return np.expand_dims(x, integers(axes))
    is_old = ~marked(axes, x.ndim + axes.size)
    return reshaped(x, sizes_of(as_array((1, *x.dims))[np.cumsum(is_old) * is_old]))


@op("Transpose")
def _transpose(x: Any, *, perm: Sequence[int] | None = None) -> Any:
    return np.transpose(x, perm)


@op("Concat")
def _concat(*xs: Any, axis: int) -> Any:
    return np.concatenate([x for x in xs if x.dims != (0,)] or xs, axis)


def part(x: Any, axis: int, start: Size, count: Size, step: int = 1) -> Any:
    """`count` elements along an axis, which must lie inside it."""
    first = start if step > 0 else start + (count - 1) * step
    tensor: Tensor = Slice(x.tensor, Box.whole(x.dims).replace(axis, Span(first, count, abs(step))))
    if step < 0:
        tensor = window(tensor, tensor.shape, lambda at: replaced(at, axis, count - 1 - at[axis]))
    return Traced(tensor, x.dtype)


@op("Slice")
def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    bounds = list(zip(sizes_of(starts, signed=True), sizes_of(ends, signed=True), strict=True))
    along = normalize_axis_tuple(integers(axes) or range(len(bounds)), x.ndim)
    strides = integers(steps, "steps") or [1] * len(bounds)
    for axis, (start, end), step in zip(along, bounds, strides, strict=True):
        n = x.dims[axis]
        if not step:
            raise Error("a step cannot be 0")
        if step > 0:
            start, end = _bound(start, n, 0, n), _bound(end, n, 0, n)
        else:
            start, end = _bound(start, n, 0, n - 1), _bound(end, n, -1, n - 1)
        reach = deciding.greatest(end - start if step > 0 else start - end, 0)
        step = max(-_ENDLESS, min(step, _ENDLESS))
        x = part(x, axis, start, sizes.ceildiv(reach, abs(step)), step)
    return x


def _bound(at: Size, n: Size, low: Size, high: Size) -> Size:
    if isinstance(at, int) and abs(at) >= _ENDLESS and not (isinstance(n, int) and n > abs(at)):
        return high if at > 0 else deciding.least(low, high)
    if not deciding.proves(at):
        at = at + n if deciding.proves(-1 - at) else chosen(sizes.truth_at_most(0, at), at, at + n)
    return deciding.least(deciding.greatest(at, low), high)


def pieces(x: Any, axis: int, lengths: Shape) -> list[Any]:
    problem = f"the lengths {lengths} do not add up to axis {axis} of shape {x.dims}"
    require_same(sizes.total(lengths), x.dims[axis], problem)
    for n in lengths:
        deciding.require(n, problem)
    return [part(x, axis, sizes.total(lengths[:k]), n) for k, n in enumerate(lengths)]


@op("Split")
def _split(x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0, node: Node) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    if split is None or not (lengths := sizes_of(split)):
        each = sizes.ceildiv(x.dims[axis], node.outputs)
        lengths = (*[each] * (node.outputs - 1), x.dims[axis] - each * (node.outputs - 1))
    return tuple(pieces(x, axis, lengths))


@op("Expand")
def _expand(x: Any, shape: Any) -> Any:
    wanted = sizes_of(shape)
    rank = max(x.ndim, len(wanted))
    have, wanted = ((1,) * (rank - len(dims)) + dims for dims in (x.dims, wanted))
    tensor, dims = Reshape(x.tensor, have), list[Size]()
    for axis, (n, m) in enumerate(zip(have, wanted)):
        if 1 not in (n, m) and not (deciding.proves(n - m) and deciding.proves(m - n)):
            tensor = _stretched(tensor, axis, m)
        dims.append(m if n == 1 else tensor.shape[axis])
    return Traced(broadcast(tensor, tuple(dims)), x.dtype)


def _stretched(x: Any, axis: int, m: Size) -> Any:
    """An axis that meets the size `m`, where only the call will tell if one of them is 1."""
    n, problem = x.shape[axis], f"cannot expand axis {axis} of shape {x.shape} to {m}"
    fits = sizes.maximum(sizes.truth_equal(m if type(n) is int else n, 1), sizes.truth_equal(n, m))
    if fits == 0:
        raise Error(problem)
    reading().scope.events.append(Check(fits, problem))
    if type(n) is int:
        return x
    shape = replaced(x.shape, axis, m)
    return window(x, shape, lambda at: replaced(at, axis, sizes.minimum(at[axis], n - 1)))


@op("Tile")
def _tile(x: Any, repeats: Any) -> Any:
    pairs = list(zip(sizes_of(repeats), x.dims, strict=True))
    spread = Reshape(x.tensor, tuple(k for _, n in pairs for k in (1, n)))
    tiled = broadcast(spread, tuple(k for pair in pairs for k in pair))
    return Traced(Reshape(tiled, tuple(times * n for times, n in pairs)), x.dtype)


@op("Pad")
@microsoft("Pad")
def _pad(x: Any, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Any:
    widths, along = sizes_of(pads, signed=True), integers(axes) or range(x.ndim)
    if len(widths) != 2 * len(along):
        raise Error(f"{len(along)} axes need {2 * len(along)} pads, not {len(widths)}")
    along = normalize_axis_tuple(along, x.ndim)
    sides = (dict(zip(along, side)) for side in (widths, widths[len(along) :]))
    low, high = ([side.get(axis, 0) for axis in range(x.ndim)] for side in sides)
    if mode != "constant":  # A negative pad cuts first.
        before, after = ([deciding.least(n, 0) for n in side] for side in (low, high))
        x = neural.padded(x, before, after)
        low, high = ([deciding.greatest(n, 0) for n in side] for side in (low, high))
    border = value.reshape(()) if isinstance(value, Traced) else value
    return neural.padded(x, low, high, mode, 0 if border is None else border)


@op("Trilu")
@microsoft("Trilu")
def _trilu(x: Any, k: Any = None, *, upper: int = 1) -> Any:
    offset = 0 if k is None else k.reshape(())
    triangle: Any = np.triu if upper else np.tril
    return triangle(x, offset)


@op("DepthToSpace")
def _depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    n, c, h, w = x.dims
    b, c = blocksize, c // blocksize**2
    split, order = {
        "DCR": ((n, b, b, c, h, w), (0, 3, 4, 1, 5, 2)),
        "CRD": ((n, c, b, b, h, w), (0, 1, 4, 2, 5, 3)),
    }[mode]
    return reshaped(reshaped(x, split).transpose(order), (n, c, h * b, w * b))


@op("SpaceToDepth")
def _space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    n, c, h, w = x.dims
    b, order = blocksize, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    blocks = reshaped(x, (n, c, h // b, b, w // b, b)).transpose(order)
    return reshaped(blocks, (n, c * b * b, h // b, w // b))
