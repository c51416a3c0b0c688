"""Reading and assigning by index: slices, integer arrays and masks."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.memory import Lens, read_box
from eqsat.arrays.operands import (
    BOOL,
    INT64,
    broadcast,
    each,
    holds_traced,
    lift,
    mutable,
    pointwise,
    position,
    stand_in,
    tensor_of,
    window,
)
from eqsat.arrays.refusals import DATA_SHAPE, Refused
from eqsat.arrays.scatter import FEW, Points, for_reading, scatter
from eqsat.arrays.traced import Traced, traces
from eqsat.arrays.ufuncs import where
from eqsat.arrays.views import reshaped_view
from eqsat.ir.attributes import Box, Span, omit, pick, replaced
from eqsat.ir.compute import elementwise, generic
from eqsat.ir.movement import Gather, Insert, Reshape, place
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
    if not all(map(_is_basic, items)):
        return _gathered(x, items)
    view = _view(x, items)
    is_element = not view.shape and not any(item is ... for item in items)
    return Traced(view.tensor, x.dtype) if is_element else mutable(view)


@traces(operator.setitem)
def _setitem(x: Traced, key: Any, value: Any) -> None:
    items = _items(key)
    arrays = [item for item in items if _is_array(item)]
    if all(_is_basic(item) or not (item.ndim or _is_mask(item)) for item in items):
        view = _view(x, items)
        view.assign(_assigned(_fitted(value, x.dtype), x, view.shape))
    elif len(arrays) == 1 and _is_wide_mask(arrays[0]) and math.prod(lift(value).shape) == 1:
        _fill_masked(x, items, _assigned(value, x, ()))
    elif not holds_traced(arrays):
        _scatter(x, items, value)
    else:
        raise Refused(
            "only a scalar can be assigned through a traced mask, and nothing through an array of "
            "traced indices. Write np.where(mask, new, x), or assign by one index at a time"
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


def _is_wide_mask(item: Any) -> bool:
    """Whether a pass over the whole mask is the way to apply it."""
    return _is_mask(item) and (isinstance(item, Traced) or not item.ndim or item.sum() > FEW)


def _is_basic(item: Any) -> bool:
    """Whether indexing by it gives a view. An integer does, and a 0-d array does not."""
    return not _is_array(item) or (isinstance(item, np.integer) and isinstance(item, Traced))


def _spelled_out(items: Sequence[Any], rank: int) -> list[Any]:
    """`items` with a slice for every axis that they leave out."""
    used = sum(i.ndim if _is_mask(i) else i is not None and i is not ... for i in items)
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def _view(x: Traced, items: tuple[Any, ...]) -> Traced:
    """Basic indexing, in which the integers may be traced."""
    if not holds_traced(items):
        return _sliced(x, tuple(item[()] if _is_array(item) else item for item in items))
    _check_indices(x, items)
    kept = [
        i for i in _spelled_out(items, x.ndim) if i is None or type(i) is slice or holds_traced(i)
    ]
    view = _view(x, tuple(slice(None) if holds_traced(item) else item for item in items))
    for axis, item in reversed(list(enumerate(kept))):
        if holds_traced(item):
            view = view.view_through(_row(view.shape, axis, item))
    return view


def _row(shape: tuple[int, ...], axis: int, index: Traced) -> Lens:
    at, row = _from_the_start(index, shape[axis]), omit(shape, [axis])
    indices = [iota(row, k) for k in range(len(row))]
    indices.insert(axis, broadcast(at, row))

    def write(new: Tensor, base: Tensor) -> Tensor:
        checked = Gather(iota((shape[axis],), 0), (at,))
        is_hit = elementwise("cmpi.eq", iota(shape, axis), broadcast(checked, shape))
        spread = place(new, omit(range(len(shape)), [axis]), shape)
        return elementwise("select", is_hit, spread, base)

    return Lens(lambda base: Gather(base, tuple(indices)), write)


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
        lambda base: in_order(read_box(base, box)),
        lambda new, base: Insert(in_order(new), base, box),
    )
    return reshaped_view(x.view_through(lens), shape)


class _Selection(NamedTuple):
    """Advanced indexing, in which the integers count as arrays too."""

    view: Traced
    """The array under the slices alone."""
    arrays: dict[int, Any]
    """The index for each other axis."""
    shape: tuple[int, ...]
    common_axes: range
    """The axes of `shape` that the indices broadcast to."""


def _selection(x: Traced, items: tuple[Any, ...]) -> _Selection:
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
    arrays = {k: i for k, i in enumerate(spelled) if i is not None and type(i) is not slice}
    x = _sliced(x, tuple(slice(None) if k in arrays else i for k, i in enumerate(spelled)))
    common = np.broadcast_shapes(*map(np.shape, arrays.values()))
    first = min(arrays) if adjacent else 0
    kept = [n for axis, n in enumerate(x.shape) if axis not in arrays]
    shape = (*kept[:first], *common, *kept[first:])
    return _Selection(x, arrays, shape, range(first, first + len(common)))


def _gathered(x: Traced, items: tuple[Any, ...]) -> Traced:
    x, arrays, shape, common_axes = _selection(x, items)
    common = pick(shape, common_axes)
    if x.memory.patches and 0 not in shape and not holds_traced(list(arrays.values())):
        x, rows = for_reading(x, _points(arrays, common))
        if rows is not None:
            rows = rows.reshape(common + omit(shape, common_axes))
            rows = np.moveaxis(rows, range(len(common)), common_axes)
            return Traced(rows.tensor, x.dtype)
    kept_axes = (axis for axis in range(len(shape)) if axis not in common_axes)
    indices = tuple(
        place(broadcast(_from_the_start(lift(arrays[axis]), n), common), common_axes, shape)
        if axis in arrays
        else iota(shape, next(kept_axes))
        for axis, n in enumerate(x.shape)
    )
    return Traced(Gather(x.tensor, indices), x.dtype)


def _points(arrays: dict[int, Any], common: tuple[int, ...]) -> Points:
    return {axis: np.broadcast_to(i, common).astype(INT64).ravel() for axis, i in arrays.items()}


def _check_indices(x: Traced, items: tuple[Any, ...]) -> None:
    """Let numpy object to the indices, on an array of elements that take no space."""
    np.empty(x.shape, "V0")[tuple(stand_in(i) if isinstance(i, Traced) else i for i in items)]


def _from_the_start(index: Traced, extent: int) -> Tensor:
    at = each(tensor_of(index, INT64))
    if index.dtype.kind == "i":
        from_end = apply("cmpi.slt", at, const(0, DType.i64))
        at = apply("select", from_end, apply("addi", at, const(extent, DType.i64)), at)
    return generic(convert(at, DType.index), index.shape)


def _fitted(value: Any, dtype: Any) -> Any:
    """numpy wraps an array that it assigns, but a scalar must fit a signed integer."""
    if dtype.kind != "i" or not isinstance(value, np.generic) or np.can_cast(value.dtype, dtype):
        return value
    if not isinstance(value, Traced):
        return np.array([value], dtype)[0]
    limits = np.iinfo(dtype)
    whole: Any = np.trunc(value.astype(np.float64)) if value.dtype.kind == "f" else value
    fits = (whole >= limits.min) & (whole < limits.max + 1)
    check = partial(apply, "assert", detail=f"a scalar is out of bounds for {dtype}")
    return pointwise(check, [fits, value], [BOOL, dtype], dtype)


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
    view, arrays, shape, common_axes = _selection(x, items)
    new: Any = Traced(_assigned(value, x, shape), x.dtype)
    if new.size:
        common = pick(shape, common_axes)
        new = np.moveaxis(new, common_axes, range(len(common)))
        scatter(view, _points(arrays, common), new.reshape(-1, *omit(shape, common_axes)))
