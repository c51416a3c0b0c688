"""Reading and assigning by index: slices, integer arrays and masks."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.composite import checked
from eqsat.arrays.dispatch import StandIn, traces
from eqsat.arrays.numbers import Number, number
from eqsat.arrays.operands import BOOL, INT64, broadcast, lift, mutable, position, tensor_of
from eqsat.arrays.ragged import RAGGED, Ragged, aligned
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scatter import scattered
from eqsat.arrays.shapes import common_shape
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
from eqsat.arrays.tables import refuse_write
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.ir.attributes import omit, pick, replaced
from eqsat.ir.compute import cast
from eqsat.ir.movement import Gather, Reshape, place
from eqsat.ir.sizes import Shape, Size, product
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_SPARSE = 16
"""A known mask that keeps under one element in this many is applied by its indices."""


@traces(operator.getitem)
def getitem(x: Traced, key: Any) -> Any:
    items = items_of(key)
    if _has_one_mask(items) and any(isinstance(item, Traced) and is_mask(item) for item in items):
        view, mask, axis, shape = _under_mask(x, items)
        return Ragged(Traced(Reshape(view.tensor, shape), x.dtype), mask, axis)
    if not all(map(is_basic, items)):
        return _gathered(x, items)
    view = basic_view(x, items)
    is_element = not view.shape and not any(item is ... for item in items)
    return Traced(view.tensor, x.dtype) if is_element else mutable(view)


@traces(operator.setitem)
def setitem(x: Traced, key: Any, value: Any) -> None:
    items = items_of(key)
    if all(is_basic(item) or not (item.ndim or is_mask(item)) for item in items):
        view = basic_view(x, items)
        view.assign(_assigned(_fitted(value, x.dtype), x.dtype, view.dims))
    elif _has_one_mask(items) and _suits_a_pass(next(filter(is_mask, items)), value):
        _write_masked(x, items, value)
    else:
        _write(x, items, value)


@traces(np.ufunc.at)
@RAGGED.traces(np.ufunc.at)
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    if not isinstance(a, StandIn):
        refuse_write(a)
    if not isinstance(a, Traced) or ufunc.nout != 1 or (b is None) != (ufunc.nin == 1):
        raise Refused(f"np.{ufunc.__name__}.at takes a traced array, indices, and its operand")
    items, value = items_of(indices), b if type(b) is Ragged else lift(False if b is None else b)
    if any(map(is_array, items)) and not all(map(is_basic, items)):
        _write(a, items, value, ufunc)
    else:
        view = basic_view(a, items)
        view[...] = ufunc(*(view, value)[: ufunc.nin]).astype(a.dtype)


@traces(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a = lift(a).reshape(-1) if axis is None else lift(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    return a[(slice(None),) * axis + (_by_mode(indices, a.shape[axis], mode),)].copy()


@traces(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    if not isinstance(a, StandIn):
        refuse_write(a)
    flat, values = a.flatten(), Traced(tensor_of(v, a.dtype), a.dtype).reshape(-1)
    at = lift(_by_mode(ind, a.size, mode)).reshape(-1)
    if values.size:
        flat[at] = np.tile(values, -(-at.size // values.size))[: at.size]
        a[...] = flat.reshape(a.shape)


def _by_mode(indices: Any, extent: int, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise Refused(f"the mode is raise, wrap or clip, not {mode!r}")
    if mode != "raise":
        wide = lift(indices).astype(INT64)
        indices = wide % extent if mode == "wrap" else wide.clip(0, extent - 1)
    indices = item_of(indices)
    return indices * 1 if is_mask(indices) else indices


@traces(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = lift(arr).reshape(-1) if axis is None else lift(arr)
    return arr[_along_axis(arr, indices, axis or 0)]


@traces(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    if axis is None:
        raise Refused("np.put_along_axis is traced only with an axis. Use np.put")
    arr[_along_axis(arr, indices, axis)] = values


def _along_axis(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if np.ndim(indices) != arr.ndim:
        raise Refused("the indices need as many axes as the array")
    lines = [
        position((n,), 0).reshape(replaced((1,) * arr.ndim, k, -1)) for k, n in enumerate(arr.dims)
    ]
    return replaced(lines, normalize_axis_index(axis, arr.ndim), indices)


class _Selection(NamedTuple):
    """Advanced indexing, in which the integers count as arrays too."""

    view: Traced
    """The array under the slices alone."""
    arrays: dict[int, Any]
    """The index for each other axis."""
    shape: Shape
    common_axes: range
    """The axes of `shape` that the indices broadcast to."""
    ragged: Ragged | None
    """An index whose length depends on data. Where it has no element, each of `arrays` has 0."""

    def like_result(self, values: Any) -> Any:
        if self.ragged is None:
            return values
        return self.ragged.like(values, self.common_axes.stop - self.ragged.ndim + self.ragged.axis)


def _selection(x: Traced, items: tuple[Any, ...]) -> _Selection:
    if any(is_mask(item) and not item.ndim for item in items):
        raise Refused("indexing by a lone bool cannot be traced. Index by None to add an axis")
    if any(type(item) is Ragged and is_mask(item) for item in items):
        raise Refused("whether this mask fits the array depends on data")
    check_indices(x, _without_lengths(items))
    advanced = [k for k, i in enumerate(items) if not (i is None or i is ... or type(i) is slice)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    spelled = [
        part
        for item in spelled_out(items, x.ndim)
        for part in (np.nonzero(item) if is_mask(item) else [item])
    ]
    arrays = {k: i for k, i in enumerate(spelled) if i is not None and type(i) is not slice}
    x = sliced(x, tuple(slice(None) if k in arrays else i for k, i in enumerate(spelled)))
    ragged = next((i for i in arrays.values() if type(i) is Ragged), None)
    if ragged is not None:
        if 0 in pick(x.dims, arrays):
            raise Refused("whether an empty array can be indexed so depends on data")
        arrays = {k: np.where(ragged.is_kept, aligned(ragged, i), 0) for k, i in arrays.items()}
    common = common_shape(*(lift(index).dims for index in arrays.values()))
    first = min(arrays) if adjacent else 0
    kept = omit(x.dims, arrays)
    shape = (*kept[:first], *common, *kept[first:])
    return _Selection(x, arrays, shape, range(first, first + len(common)), ragged)


def _without_lengths(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """The indices for numpy to check, which cannot tell whether lengths from data agree."""
    if not any(type(i) is Ragged or (is_mask(i) and isinstance(i, Traced)) for i in items):
        return items
    return tuple(
        lift(np.zeros((), i.dtype)) if is_array(i) and not is_mask(i) else i for i in items
    )


def _gathered(x: Traced, items: tuple[Any, ...]) -> Any:
    x, arrays, shape, common_axes, _ = selection = _selection(x, items)
    common = pick(shape, common_axes)
    kept_axes = (axis for axis in range(len(shape)) if axis not in common_axes)
    indices = tuple(
        place(broadcast(from_the_start(lift(arrays[axis]), number(n)), common), common_axes, shape)
        if axis in arrays
        else iota(shape, next(kept_axes))
        for axis, n in enumerate(x.dims)
    )
    return selection.like_result(Traced(Gather(x.tensor, indices), x.dtype))


def _write(x: Traced, items: tuple[Any, ...], value: Any, ufunc: np.ufunc | None = None) -> None:
    view, arrays, shape, common_axes, ragged = selection = _selection(x, items)
    dtype = x.dtype if ufunc is None else value.dtype
    if ragged is not None:
        value = aligned(selection.like_result(Traced(_assigned(0, dtype, shape), dtype)), value)
    new: Any = Traced(_assigned(value, dtype, shape), dtype)
    indices = {}
    for axis, index in arrays.items():
        at, extent = _inside(index, view.dims[axis]), pick(shape, common_axes)
        at = at if ragged is None else np.where(ragged.is_kept, at, -1)
        indices[axis] = Traced(tensor_of(at, INT64, extent), INT64)
    rows = np.moveaxis(new, common_axes, range(len(common_axes)))
    view.assign(scattered(view, indices, rows, ufunc).tensor)


def _inside(index: Any, extent: Size) -> Any:
    """An index from the start, which fails where it is outside."""
    if not isinstance(index, Traced | Number) and isinstance(extent, int):
        known = np.asarray(index, INT64)
        if ((known >= -extent) & (known < extent)).all():
            return known + extent * (known < 0)
    at: Any = Traced(cast(from_the_start(lift(index), number(extent)), DType.i64), INT64)
    # All are checked before any is used, so that a failure writes nothing.
    return checked(((at >= 0) & (at < number(extent))).all(), at, "index out of bounds")


def _has_one_mask(items: tuple[Any, ...]) -> bool:
    """Whether there is one mask of known shape, and no other index but slices."""
    others = [i for i in items if not (i is None or i is ... or type(i) is slice)]
    return len(others) == 1 and is_mask(others[0]) and type(others[0]) is not Ragged


def _suits_a_pass(mask: Any, value: Any) -> bool:
    if isinstance(mask, Traced) or not mask.ndim:
        return True
    return lift(value).size == 1 and mask.sum() * _SPARSE >= mask.size


def _under_mask(x: Traced, items: tuple[Any, ...]) -> tuple[Traced, Any, int, Shape]:
    """The view under the slices; the mask as a vector; its axis and the shape, when it is one."""
    check_indices(x, items)
    spelled = spelled_out(items, x.ndim)
    axis = next(k for k, item in enumerate(spelled) if is_mask(item))
    mask = lift(spelled[axis]).tensor
    view = sliced(x, replaced(spelled, axis, *[slice(None)] * mask.rank))
    whole, length = view.dims, product(mask.shape)
    shape = (*whole[:axis], length, *whole[axis + mask.rank :])
    return view, Traced(Reshape(mask, (length,)), BOOL), axis, shape


def _write_masked(x: Traced, items: tuple[Any, ...], value: Any) -> None:
    view, mask, axis, shape = _under_mask(x, items)
    old = Ragged(Traced(Reshape(view.tensor, shape), x.dtype), mask, axis)
    new = _assigned(aligned(old, value), x.dtype, shape)
    kept = broadcast(old.is_kept.tensor, shape)
    whole = view.dims
    chosen = where(Traced(Reshape(kept, whole), BOOL), Traced(Reshape(new, whole), x.dtype), view)
    view.assign(chosen.tensor)


def _fitted(value: Any, dtype: Any) -> Any:
    """numpy wraps an array that it assigns, but a scalar must fit a signed integer."""
    if dtype.kind != "i" or not isinstance(value, np.generic) or np.can_cast(value.dtype, dtype):
        return value
    if not isinstance(value, Traced):
        return np.array([value], dtype)[0]
    limits = np.iinfo(dtype)
    whole: Any = np.trunc(value.astype(np.float64)) if value.dtype.kind == "f" else value
    fits = (whole >= limits.min) & (whole < limits.max + 1)
    return checked(fits, value.astype(dtype), f"a scalar is out of bounds for {dtype}")


def _assigned(value: Any, dtype: Any, shape: Shape) -> Tensor:
    """What assignment makes of `value`: cast freely, less spare leading unit axes, broadcast."""
    tensor = tensor_of(value, dtype)
    spare = max(0, tensor.rank - len(shape))
    if tensor.shape[:spare] == (1,) * spare:
        tensor = Reshape(tensor, tensor.shape[spare:])
    return broadcast(tensor, shape)
