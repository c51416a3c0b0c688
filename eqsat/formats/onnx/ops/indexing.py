"""Ops that read or write at places that come from another tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import deciding, neural
from eqsat.arrays.composite import checked
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import INT64, lift, position, tensor_of
from eqsat.arrays.scatter import scattered
from eqsat.arrays.shapes import common_shape, respelled
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.movement import part, reshaped
from eqsat.formats.onnx.registry import ML, op
from eqsat.formats.onnx.sizing import known, one_size, reading, sizes_of, traced_size
from eqsat.formats.onnx.tensors import is_float
from eqsat.ir import sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.compute import cast
from eqsat.ir.movement import Gather
from eqsat.ir.sizes import Size
from eqsat.ir.types import DType
from eqsat.support.errors import Error

_COMBINERS: dict[str, Any] = {
    "none": None,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def from_start(indices: Any, extent: Size) -> Any:
    """Indices that may count from the end. One that is outside fails, and names the node."""
    if isinstance(extent, int) and (array := known(indices)) is not None:
        wide = array.astype(INT64)
        if ((wide >= -extent) & (wide < extent)).all():
            return lift(wide + extent * (wide < 0))
    wide, n = indices.astype(INT64), number(extent)
    at = where(wide < 0, wide + n, wide)
    is_inside = neural.applied("cmpi.ult", at, n)
    return checked(is_inside, at, f"{reading().place}: an index is out of bounds")


def looked_up(x: Any, indices: Sequence[Any]) -> Any:
    """`x` at an index for each axis. They broadcast together, and count from the start."""
    shape = common_shape(*(lift(index).dims for index in indices))
    columns = (cast(tensor_of(index, INT64, shape), DType.index) for index in indices)
    return Traced(Gather(x.tensor, tuple(columns)), x.dtype)


@op("Gather")
def gather(x: Any, indices: Any, *, axis: int = 0) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    n, is_single = x.dims[axis], sizes.product(indices.dims) == 1
    if is_single and (at := traced_size(indices, (0,) * indices.ndim)) is not None:
        at = at + n if deciding.proves(-1 - at) else at
        if deciding.proves(at) and deciding.proves(n - 1 - at):
            return reshaped(part(x, axis, at, 1), replaced(x.dims, axis, *indices.dims))
    return neural.taken(x, axis, from_start(indices, n))


def _along(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise Error(f"indices of shape {indices.dims} need the rank of shape {x.dims}")
    axis = normalize_axis_index(axis, x.ndim)
    for k, (n, m) in enumerate(zip(x.dims, indices.dims)):
        problem = f"indices of shape {indices.dims} reach outside shape {x.dims}"
        deciding.require(0 if k == axis else n - m, problem)
    own = [position(indices.dims, k) for k in range(x.ndim)]
    return replaced(own, axis, from_start(indices, x.dims[axis]))


@op("GatherElements")
def _gather_elements(x: Any, indices: Any, *, axis: int = 0) -> Any:
    return looked_up(x, _along(x, indices, axis))


def _columns(x: Any, indices: Any, first: int = 0) -> list[Any]:
    depth = indices.dims[-1]
    if not isinstance(depth, int) or first + depth > x.ndim:
        raise Error(f"indices of shape {indices.dims} do not fit shape {x.dims}")
    return [from_start(indices[..., k], x.dims[first + k]) for k in range(depth)]


@op("GatherND")
def _gather_nd(x: Any, indices: Any, *, batch_dims: int = 0) -> Any:
    columns = _columns(x, indices, batch_dims)
    shape = (*indices.dims[:-1], *x.dims[batch_dims + len(columns) :])
    inner = range(indices.ndim - 1, len(shape))
    picked = [np.expand_dims(column, tuple(inner)) for column in columns]
    before, after = ([position(shape, k) for k in axes] for axes in (range(batch_dims), inner))
    return looked_up(x, [*before, *picked, *after])


def _written(x: Any, at: Sequence[Any], updates: Any, reduction: str) -> Any:
    shape = (*at[0].dims, *x.dims[len(at) :])
    problem = f"the updates must have shape {shape}, not {updates.dims}"
    if updates.ndim != len(shape):
        raise Error(problem)
    rows = Traced(respelled(updates.tensor, shape, problem), updates.dtype)
    if reduction != "mean":
        return scattered(x, dict(enumerate(at)), rows, _COMBINERS[reduction])
    wide = np.float64 if is_float(x) else INT64
    totals, counts = (
        _written(f(x.astype(wide)), at, f(rows.astype(wide)), "add") for f in (lift, np.ones_like)
    )
    return (totals / counts if is_float(x) else totals // counts).astype(x.dtype)


@op("ScatterElements", "Scatter")
def _scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int = 0, reduction: str = "none"
) -> Any:
    return _written(x, _along(x, indices, axis), updates, reduction)


@op("ScatterND")
def _scatter_nd(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    return _written(x, _columns(x, indices), updates, reduction)


@op("TensorScatter")
def _tensor_scatter(
    cache: Any, update: Any, starts: Any = None, *, axis: int = -2, mode: str = "linear"
) -> Any:
    axis = normalize_axis_index(axis, cache.ndim)
    shape, length = (update.dims[0], update.dims[axis]), cache.dims[axis]
    at = position(shape, 1) + (0 if starts is None else starts[:, None])
    at = from_start(at % number(length) if mode == "circular" else at, length)
    return scattered(cache, {0: position(shape, 0), axis: at}, np.moveaxis(update, axis, 1))


@op("MaxUnpool")
def _max_unpool(
    x: Any,
    indices: Any,
    output_shape: Any = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Any:
    rank = len(kernel_shape)
    pads, strides = pads or [0] * 2 * rank, strides or [1] * rank
    each = zip(x.dims[2:], kernel_shape, strides, pads, pads[rank:])
    shape = (*x.dims[:2], *((n - 1) * s + k - a - b for n, k, s, a, b in each))
    shape = shape if output_shape is None else sizes_of(output_shape)
    count = sizes.product(shape)
    blank = np.zeros_like(x, shape=[number(count)])
    return reshaped(_written(blank, [from_start(indices, count)], x, "none"), shape)


@op("Col2Im")
def _col2im(
    x: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Any:
    image, block = sizes_of(image_shape), sizes_of(block_shape)
    ones, pads = [1] * len(image), pads or [0] * 2 * len(image)
    sliding = neural.Sliding(
        strides or ones, dilations or ones, pads[: len(ones)], pads[len(ones) :]
    )
    flat = reshaped(position((count := sizes.product(image),), 0), image)
    places = reshaped(neural.patches(flat, block, sliding, -1), (-1, sizes.product(block))).T
    rows = reshaped(x, (x.dims[0], -1, *places.dims))
    blank = np.zeros_like(x, shape=(*rows.shape[:2], number(count)))
    sums = scattered(blank, {2: places}, rows.transpose(2, 3, 0, 1), np.add)
    return reshaped(sums, (*rows.dims[:2], *image))


@op("OneHot")
def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int = -1) -> Any:
    count, axis = one_size(depth.astype(INT64)), normalize_axis_index(axis, indices.ndim + 1)
    at: Any = np.expand_dims(indices.astype(INT64), axis)
    classes = position(replaced(at.dims, axis, count), axis)
    return where(where(at < 0, at + number(count), at) == classes, values[1], values[0])


@op("ReverseSequence")
def _reverse_sequence(x: Any, lengths: Any, *, batch_axis: int = 1, time_axis: int = 0) -> Any:
    own = [position(x.dims, k) for k in range(x.ndim)]
    length = np.expand_dims(lengths, [k for k in range(x.ndim) if k != batch_axis])
    time = where(own[time_axis] < length, length - 1 - own[time_axis], own[time_axis])
    return looked_up(x, replaced(own, time_axis, from_start(time, x.dims[time_axis])))


@op("ArrayFeatureExtractor", domain=ML)
def _array_feature_extractor(x: Any, indices: Any) -> Any:
    return gather(np.atleast_2d(x), indices.reshape(-1), axis=-1)
