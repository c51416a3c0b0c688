"""Reading and assigning by index: slices, integer arrays and masks."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.frontends.tracing.memory import Lens
from eqsat.frontends.tracing.operands import (
    BOOL,
    INT64,
    broadcast,
    each,
    holds_traced,
    lift,
    position,
    stand_in,
    tensor_of,
    window,
)
from eqsat.frontends.tracing.refusals import DATA_SHAPE, Refused
from eqsat.frontends.tracing.traced import Traced, traces
from eqsat.frontends.tracing.ufuncs import where
from eqsat.frontends.tracing.views import reshaped_view
from eqsat.ir.attributes import Box, Span, replaced
from eqsat.ir.compute import generic
from eqsat.ir.movement import Gather, Insert, Reshape, Slice, place
from eqsat.ir.scalar import apply, const, convert
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


@traces(operator.getitem)
def _getitem(x: Traced, key: Any) -> Traced:
    items = _items(key)
    if any(_is_mask(item) and isinstance(item, Traced) for item in items):
        raise Refused(f"x[mask]: {DATA_SHAPE}")
    if any(map(_is_array, items)):
        return _gathered(x, items)
    view = _sliced(x, items)
    is_element = not view.shape and not any(item is ... for item in items)
    return Traced(view.tensor, x.dtype) if is_element else view


@traces(operator.setitem)
def _setitem(x: Traced, key: Any, value: Any) -> None:
    items = _items(key)
    arrays = [item for item in items if _is_array(item)]
    if not arrays:
        view = _sliced(x, items)
        view.assign(_assigned(value, x, view.shape))
    elif len(arrays) == 1 and _is_mask(arrays[0]) and np.size(value) == 1:
        _fill_masked(x, items, _assigned(value, x, ()))
    elif not holds_traced(arrays):
        _scatter(x, items, value)
    else:
        raise Refused(
            "only a scalar can be assigned through a traced mask, and nothing through traced "
            "indices. Write np.where(mask, new, x), or np.where(np.arange(n) == index, new, x)"
        )


@traces(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = lift(a).reshape(-1) if axis is None else lift(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    if mode not in ("raise", "wrap", "clip"):
        raise Refused(f"np.take's mode is raise, wrap or clip, not {mode!r}")
    if mode != "raise":
        wide, n = lift(indices).astype(INT64), a.shape[axis]
        indices = wide % n if mode == "wrap" else wide.clip(0, n - 1)
    indices = _item(indices)
    return a[(slice(None),) * axis + (indices * 1 if _is_mask(indices) else indices,)].copy()


@traces(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = lift(arr).reshape(-1) if axis is None else lift(arr)
    axis = normalize_axis_index(axis or 0, arr.ndim)
    if np.ndim(indices) != arr.ndim:
        raise Refused("np.take_along_axis needs as many axes in the indices as in the array")
    lines = [
        position((n,), 0).reshape(replaced((1,) * arr.ndim, k, n)) for k, n in enumerate(arr.shape)
    ]
    return arr[replaced(lines, axis, indices)]


def _items(key: Any) -> tuple[Any, ...]:
    return tuple(map(_item, key if isinstance(key, tuple) else (key,)))


def _item(item: Any) -> Any:
    if isinstance(item, slice) and holds_traced([item.start, item.stop, item.step]):
        raise Refused("a slice cannot have traced bounds. Write x[start + np.arange(length)]")
    if holds_traced(item):
        return lift(item)
    if isinstance(item, list | tuple | range | bool | np.bool_):
        return np.asarray(item, None if np.size(item) else INT64)
    return item


def _is_array(item: Any) -> bool:
    return isinstance(item, Traced | np.ndarray)


def _is_mask(item: Any) -> bool:
    return _is_array(item) and item.dtype == BOOL


def _spelled_out(items: Sequence[Any], rank: int) -> list[Any]:
    """`items` with a slice for every axis that they leave out."""
    used = sum(i.ndim if _is_mask(i) else i is not None and i is not ... for i in items)
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def _sliced(x: Traced, items: tuple[Any, ...]) -> Traced:
    shape = np.shape(stand_in(x)[items])
    taken = (item for item in _spelled_out(items, x.ndim) if item is not None)
    picked = [range(n)[item] for n, item in zip(x.shape, taken)]
    ranges = [r if isinstance(r, range) else range(r, r + 1) for r in picked]
    box = Box(Span(min(r[0], r[-1]) if r else 0, len(r), abs(r.step)) for r in ranges)

    def in_order(block: Tensor) -> Tensor:
        return window(
            block,
            block.shape,
            lambda at: tuple(len(r) - 1 - i if r.step < 0 else i for r, i in zip(ranges, at)),
        )

    lens = Lens(
        lambda base: in_order(Slice(base, box)), lambda new, base: Insert(in_order(new), base, box)
    )
    return reshaped_view(x.view_through(lens), shape)


def _gathered(x: Traced, items: tuple[Any, ...]) -> Traced:
    """Advanced indexing. Where any index is an array, the integers count as arrays too."""
    if any(_is_mask(item) and not item.ndim for item in items):
        raise Refused("indexing by a lone bool cannot be traced. Index by None to add an axis")
    _check_indices(x, items)
    advanced = [k for k, i in enumerate(items) if not (i is None or i is ... or type(i) is slice)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    spelled = [
        part
        for item in _spelled_out(items, x.ndim)
        for part in (np.nonzero(item) if _is_mask(item) else [item])
    ]
    arrays = {k: lift(i) for k, i in enumerate(spelled) if i is not None and type(i) is not slice}
    x = _sliced(x, tuple(slice(None) if k in arrays else i for k, i in enumerate(spelled)))
    common = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    first = min(arrays) if adjacent else 0
    kept = [n for axis, n in enumerate(x.shape) if axis not in arrays]
    shape = (*kept[:first], *common, *kept[first:])
    common_axes = range(first, first + len(common))
    kept_axes = (axis for axis in range(len(shape)) if axis not in common_axes)
    indices = tuple(
        place(broadcast(_from_the_start(arrays[axis], n), common), common_axes, shape)
        if axis in arrays
        else iota(shape, next(kept_axes))
        for axis, n in enumerate(x.shape)
    )
    return Traced(Gather(x.tensor, indices), x.dtype)


def _check_indices(x: Traced, items: tuple[Any, ...]) -> None:
    """Let numpy object to the indices, on an array of elements that take no space."""
    np.empty(x.shape, "V0")[tuple(stand_in(i) if isinstance(i, Traced) else i for i in items)]


def _from_the_start(index: Traced, extent: int) -> Tensor:
    at = each(tensor_of(index, INT64))
    if index.dtype.kind == "i":
        from_end = apply("cmpi.slt", at, const(0, DType.i64))
        at = apply("select", from_end, apply("addi", at, const(extent, DType.i64)), at)
    return generic(convert(at, DType.index), index.shape)


def _assigned(value: Any, x: Traced, shape: Shape) -> Tensor:
    """What assignment makes of `value`: cast freely, less spare leading unit axes, broadcast."""
    tensor = tensor_of(value, x.dtype)
    spare = max(0, tensor.rank - len(shape))
    if tensor.shape[:spare] == (1,) * spare:
        tensor = Reshape(tensor, tensor.shape[spare:])
    return broadcast(tensor, shape)


def _fill_masked(x: Traced, items: tuple[Any, ...], value: Tensor) -> None:
    _check_indices(x, items)
    spelled = _spelled_out(items, x.ndim)
    at = next(k for k, item in enumerate(spelled) if _is_mask(item))
    mask, after = lift(spelled[at]), spelled[at + 1 :]
    view = _sliced(x, replaced(spelled, at, *[slice(None)] * mask.ndim))
    mask = mask.reshape(mask.shape + (1,) * sum(i is None or type(i) is slice for i in after))
    view.assign(where(mask, Traced(value, x.dtype), view).tensor)


def _scatter(x: Traced, items: tuple[Any, ...], value: Any) -> None:
    """The indices are known, so numpy can say which new element lands at each position."""
    source = np.full(x.shape, -1)
    shape = source[items].shape
    new = Traced(_assigned(value, x, shape), x.dtype).reshape(-1)
    source[items] = np.arange(math.prod(shape)).reshape(shape)
    if new.size:
        x.assign(where(source >= 0, new[np.maximum(source, 0)], x).tensor)
