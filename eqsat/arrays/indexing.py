"""Reading and assigning by index: slices, integer arrays and masks."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.dispatch import traces
from eqsat.arrays.operands import (
    BOOL,
    INT64,
    broadcast,
    holds_traced,
    lift,
    mutable,
    pointwise,
    position,
    tensor_of,
)
from eqsat.arrays.refusals import DATA_SHAPE, Refused
from eqsat.arrays.scatter import FEW, Points, for_reading, scatter
from eqsat.arrays.slicing import (
    basic_view,
    check_indices,
    from_the_start,
    is_array,
    is_basic,
    is_mask,
    item_of,
    items_of,
    sliced,
    spelled_out,
)
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.ir.attributes import omit, pick, replaced
from eqsat.ir.movement import Gather, Reshape, place
from eqsat.ir.scalar import apply
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor


@traces(operator.getitem)
def _getitem(x: Traced, key: Any) -> Traced:
    items = items_of(key)
    if any(is_mask(item) and isinstance(item, Traced) for item in items):
        raise Refused(f"x[mask]: {DATA_SHAPE}")
    if not all(map(is_basic, items)):
        return _gathered(x, items)
    view = basic_view(x, items)
    is_element = not view.shape and not any(item is ... for item in items)
    return Traced(view.tensor, x.dtype) if is_element else mutable(view)


@traces(operator.setitem)
def _setitem(x: Traced, key: Any, value: Any) -> None:
    items = items_of(key)
    arrays = [item for item in items if is_array(item)]
    if all(is_basic(item) or not (item.ndim or is_mask(item)) for item in items):
        view = basic_view(x, items)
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
    indices = item_of(indices)
    return a[(slice(None),) * axis + (indices * 1 if is_mask(indices) else indices,)].copy()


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


def _is_wide_mask(item: Any) -> bool:
    """Whether a pass over the whole mask is the way to apply it."""
    return is_mask(item) and (isinstance(item, Traced) or not item.ndim or item.sum() > FEW)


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
    if any(is_mask(item) and not item.ndim for item in items):
        raise Refused("indexing by a lone bool cannot be traced. Index by None to add an axis")
    check_indices(x, items)
    advanced = [k for k, i in enumerate(items) if not (i is None or i is ... or type(i) is slice)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    spelled = [
        part
        for item in spelled_out(items, x.ndim)
        for part in (np.nonzero(item) if is_mask(item) else [item])
    ]
    arrays = {k: i for k, i in enumerate(spelled) if i is not None and type(i) is not slice}
    x = sliced(x, tuple(slice(None) if k in arrays else i for k, i in enumerate(spelled)))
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
        place(broadcast(from_the_start(lift(arrays[axis]), n), common), common_axes, shape)
        if axis in arrays
        else iota(shape, next(kept_axes))
        for axis, n in enumerate(x.shape)
    )
    return Traced(Gather(x.tensor, indices), x.dtype)


def _points(arrays: dict[int, Any], common: tuple[int, ...]) -> Points:
    return {axis: np.broadcast_to(i, common).astype(INT64).ravel() for axis, i in arrays.items()}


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
    check_indices(x, items)
    spelled = spelled_out(items, x.ndim)
    at = next(k for k, item in enumerate(spelled) if is_mask(item))
    mask, after = lift(spelled[at]), spelled[at + 1 :]
    view = sliced(x, replaced(spelled, at, *[slice(None)] * mask.ndim))
    mask = mask.reshape(mask.shape + (1,) * sum(i is None or type(i) is slice for i in after))
    view.assign(where(mask, Traced(value, x.dtype), view).tensor)


def _scatter(x: Traced, items: tuple[Any, ...], value: Any) -> None:
    view, arrays, shape, common_axes = _selection(x, items)
    new: Any = Traced(_assigned(value, x, shape), x.dtype)
    if new.size:
        common = pick(shape, common_axes)
        new = np.moveaxis(new, common_axes, range(len(common)))
        scatter(view, _points(arrays, common), new.reshape(-1, *omit(shape, common_axes)))
