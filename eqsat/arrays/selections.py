"""The functions that give an array whose length depends on data, and those that take one."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays import indexing
from eqsat.arrays.composite import checked
from eqsat.arrays.dispatch import call_tracer, leaves, traces
from eqsat.arrays.operands import BOOL, INT64, lift, position
from eqsat.arrays.ragged import RAGGED, Ragged, aligned
from eqsat.arrays.refusals import Refused
from eqsat.arrays.slicing import is_array, is_basic, is_mask, items_of, spelled_out
from eqsat.ir.attributes import replaced

_UNKNOWN = "cannot be traced, since the array's length depends on data"


@traces(np.nonzero)
def _nonzero(a: Any) -> tuple[Any, ...]:
    if not a.ndim:
        raise Refused("np.nonzero takes an array with at least one axis")
    mask = a.astype(BOOL)
    return tuple(position(mask.dims, axis)[mask] for axis in range(a.ndim))


@RAGGED.traces(np.nonzero)
def _nonzero_kept(a: Any) -> tuple[Any, ...]:
    return (Ragged(_vector(a).ranks, a.mask & a.values.astype(BOOL)),)


@traces(np.flatnonzero)
@RAGGED.traces(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@traces(np.argwhere)
@RAGGED.traces(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1)


@traces(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(np.ravel(condition), arr)


@traces(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    mask: Any = lift(condition).astype(BOOL)
    a = lift(a).reshape(-1) if axis is None else lift(a)
    before = (slice(None),) * normalize_axis_index(axis or 0, a.ndim)
    return a[(*before, slice(mask.shape[0]))][(*before, mask)]


def _vector(a: Ragged) -> Ragged:
    if a.ndim != 1:
        raise Refused("this is traced only for a vector, where a length depends on data")
    return a


def _first_ragged(values: Any) -> Ragged:
    return next(x for x in leaves(values) if type(x) is Ragged)


def _elementwise(function: Any, *args: Any, **named: Any) -> Any:
    like = _first_ragged([args, list(named.values())])

    def inner(x: Any) -> Any:
        return aligned(like, x) if is_array(x) or type(x) in (list, tuple) else x

    found = call_tracer(
        function, "", list(map(inner, args)), {k: inner(x) for k, x in named.items()}
    )
    return tuple(map(like.like, found)) if type(found) is tuple else like.like(found)


for _function in [
    *(np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.sinc, np.astype, np.copy),
    *(np.real, np.imag, np.angle, np.divmod, np.broadcast_arrays),
]:
    RAGGED.tracers[_function] = partial(_elementwise, _function)


@RAGGED.traces(np.ufunc.__call__)
def _call(ufunc: np.ufunc, *inputs: Any, **named: Any) -> Any:
    if ufunc is np.power and type(n := inputs[1]) is Ragged and n.dtype.kind in "iu":
        inputs = inputs[0], n.like(n.filled(1))  # Another may fail.
    return _elementwise(np.ufunc.__call__, ufunc, *inputs, **named)


@RAGGED.traces(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return _elementwise(np.where, condition, *choices) if choices else np.nonzero(condition)


def _made_like(function: Any, a: Any, *args: Any, dtype: Any = None) -> Any:
    return _elementwise(function, a, *args, **({} if dtype is None else {"dtype": dtype}))


def _of_each(function: Any, x: Any, *table: Any, **named: Any) -> Any:
    if type(x) is not Ragged or any(type(y) is Ragged for y in leaves(table)):
        raise Refused(f"np.{function.__name__} {_UNKNOWN}")
    return x.like(function(x.values, *table, **named))


for _function in (np.zeros_like, np.ones_like, np.empty_like, np.full_like):
    RAGGED.tracers[_function] = partial(_made_like, _function)
RAGGED.tracers.update({f: partial(_of_each, f) for f in (np.interp, np.digitize)})
RAGGED.tracers.update({np.ndim: lambda a: a.ndim, np.iscomplexobj: lambda x: False})
RAGGED.tracers[np.ravel] = _vector


@RAGGED.traces(np.stack)
def _stack(arrays: Any, axis: int = 0) -> Ragged:
    like = _first_ragged(arrays)
    if any(type(x) is not Ragged for x in arrays):
        raise Refused(f"np.stack {_UNKNOWN}")
    axis = normalize_axis_index(axis, like.ndim + 1)
    stacked = np.stack([aligned(like, x) for x in arrays], axis)
    return like.like(stacked, like.axis + (axis <= like.axis))


@RAGGED.traces(np.concatenate)
def _concatenate(arrays: Any, axis: int = 0) -> Ragged:
    like = _first_ragged(arrays)
    along = normalize_axis_index(axis, like.ndim)
    if any(x.axis != along for x in arrays if type(x) is Ragged):
        raise Refused(f"np.concatenate along another axis {_UNKNOWN}")
    xs = [x if type(x) is Ragged else whole(x, along) for x in arrays]
    values, mask = np.concatenate([x.values for x in xs], along), [x.mask for x in xs]
    return Ragged(values, np.concatenate(mask), along)


def whole(x: Any, axis: int = 0) -> Ragged:
    values = lift(x)
    return Ragged(values, np.ones_like(values, BOOL, shape=values.shape[axis]), axis)


@RAGGED.traces(np.transpose)
def _transpose(a: Ragged, axes: Any = None) -> Ragged:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    return a.like(a.values.transpose(order), order.index(a.axis))


def _reduced(function: Any, a: Any, axis: Any = None, *args: Any, **named: Any) -> Any:
    if type(a) is not Ragged or "where" in named:
        raise Refused(f"np.{function.__name__} with where= {_UNKNOWN}")
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    if a.axis not in axes:
        kept = a.axis if named.get("keepdims") else a.axis - sum(k < a.axis for k in axes)
        return a.like(function(a.values, axis, *args, **named), kept)
    if function not in (np.max, np.amax, np.min, np.amin) or "initial" in named:
        return function(a.values, axis, *args, where=a.is_kept, **named)
    lowest, highest = extremes(a.dtype)
    filled = a.filled(lowest if function in (np.max, np.amax) else highest)
    message = f"np.{function.__name__} of no elements"
    return checked(a.count > 0, function(filled, axis, *args, **named), message)


def extremes(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


for _function in [
    *(np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.amax, np.min, np.amin),
    *(np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd),
]:
    RAGGED.tracers[_function] = partial(_reduced, _function)


@RAGGED.traces(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(BOOL).sum(axis, keepdims=keepdims)


def _first_extreme(best: Any, a: Any) -> Any:
    is_best = (_vector(a).values == best(a)) | np.isnan(a.values)
    return a.ranks[np.argmax(is_best & a.mask)]


RAGGED.tracers[np.argmax] = partial(_first_extreme, np.max)
RAGGED.tracers[np.argmin] = partial(_first_extreme, np.min)


def _running(function: Any, nothing: float, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    along = _vector(a).axis if axis is None else normalize_axis_index(axis, a.ndim)
    return a.like(function(a.filled(nothing), along, dtype))


RAGGED.tracers[np.cumsum] = partial(_running, np.cumsum, -0.0)
RAGGED.tracers[np.cumprod] = partial(_running, np.cumprod, 1)


@RAGGED.traces(np.matmul, np.dot)
def _product(a: Any, b: Any) -> Any:
    if np.ndim(a) not in (1, 2) or np.ndim(b) not in (1, 2):
        raise Refused(f"a product of other than vectors and matrices {_UNKNOWN}")
    if type(a) is type(b) is Ragged and (a.axis + 1, b.axis) == (a.ndim, 0):
        if a.shares_mask(b.mask):
            return a.filled(0) @ b.filled(0)
    elif type(b) is not Ragged and a.axis + 1 < a.ndim:
        return a.like(a.values @ b, 0)
    elif type(a) is not Ragged and b.axis:
        return b.like(a @ b.values)
    raise Refused(f"a product of these shapes {_UNKNOWN}")


@RAGGED.traces(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(dst) is not Ragged:
        raise Refused(f"a write to an array of known shape {_UNKNOWN}")
    # A view of part of it shares its values, so the others must stay.
    np.copyto(dst.values, aligned(dst, src), casting, dst.is_kept & aligned(dst, where))


@RAGGED.traces(operator.getitem)
def _getitem(x: Any, key: Any) -> Any:
    if type(x) is not Ragged:
        return indexing.getitem(lift(x), key)
    items = spelled_out(items_of(key), x.ndim)
    taken = [k for k, item in enumerate(items) if item is not None]
    if any(is_array(items[k]) for k in taken if k != taken[x.axis]):
        raise Refused(f"an index array for another axis {_UNKNOWN}")
    at, item = taken[x.axis], items[taken[x.axis]]
    axis = sum(i is None or type(i) is slice for i in items[:at])
    x = x.like(x.values[replaced(items, at, slice(None))], axis)
    if type(item) is slice:
        return x if item == slice(None) else _sliced(x, item)
    if is_array(item) and not all(i is None or type(i) is slice for i in replaced(items, at)):
        raise Refused(f"an index array beside an integer {_UNKNOWN}")
    if is_mask(item):
        if type(item) is not Ragged or not _vector(item).shares_mask(x.mask):
            raise Refused("whether this mask fits the array depends on data")
        return Ragged(x.values.copy(), x.mask & item.values, axis)
    index = item.filled(0) if type(item) is Ragged else lift(item)
    if index.dtype.kind not in "iu":
        raise Refused(f"an index must be an integer, not {index.dtype}")
    index = index.astype(INT64) + np.where(index < 0, x.count, 0)
    is_inside = (index >= 0) & (index < x.count)
    if type(item) is Ragged:
        index = item.like(checked(is_inside | ~item.is_kept, index, "index out of bounds"))
        return x.packed()[(slice(None),) * axis + (index,)]
    if x.ndim > 1 and is_basic(item):
        raise Refused(f"a view of one row {_UNKNOWN}. Index by a list, which copies")
    return np.take(x.packed(), checked(is_inside, index, "index out of bounds"), axis)


def _sliced(x: Ragged, part: slice) -> Ragged:
    step = 1 if part.step is None else operator.index(part.step)
    if not step:
        raise Refused("slice step cannot be zero")
    if step < 0:
        start, stop = (None if n is None else -1 - n for n in (part.start, part.stop))
        backward = Ragged(np.flip(x.values, x.axis), x.mask[::-1].copy(), x.axis)
        return _sliced(backward, slice(start, stop, -step))
    start, stop = (
        end if n is None else np.where(n < 0, np.maximum(n + x.count, 0), n)
        for n, end in [(part.start, 0), (part.stop, x.count)]
    )
    is_taken = (x.ranks >= start) & (x.ranks < stop) & ((x.ranks - start) % step == 0)
    return Ragged(x.values, x.mask & is_taken, x.axis)


@RAGGED.traces(operator.setitem)
def _setitem(x: Any, key: Any, value: Any) -> None:
    if type(x) is not Ragged:
        return indexing.setitem(x, key, value)
    if type(key) is Ragged and is_mask(key) and not x.axis and _vector(key).shares_mask(x.mask):
        return _copyto(Ragged(x.values, x.mask & key.values), value, "unsafe")
    if any(map(is_array, items_of(key))) or type(part := x[key]) is not Ragged:
        raise Refused(f"a write through these indices {_UNKNOWN}")
    return _copyto(part, value, "unsafe")
