"""Sorts, and the functions that rest on sorted data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays.composite import checked
from eqsat.arrays.dispatch import TRACERS, traces
from eqsat.arrays.operands import BOOL, INT64, lift, position
from eqsat.arrays.ragged import RAGGED, Ragged
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scatter import scattered
from eqsat.arrays.selections import extremes, whole
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import omit, pick
from eqsat.ir.compute import cast
from eqsat.ir.sorting import Argsort, Sort, SortOrder
from eqsat.ir.types import DType


def _order(x: Any, descending: Any = False) -> SortOrder:
    if descending and x.dtype.kind == "f":  # numpy keeps NaN last then, too.
        raise Refused("descending= cannot be traced for floats. Reverse the result")
    return SortOrder(bool(descending), x.dtype.kind == "u")


def _lines(a: Any, axis: int | None) -> tuple[Any, int]:
    a = a.reshape(-1) if axis is None else a
    return a, normalize_axis_index(axis or 0, a.ndim)


@traces(np.sort)
def _sort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    np.sort([0], kind=kind, stable=stable)  # numpy checks them. Each kind may be stable.
    a, axis = _lines(a, axis)
    return Traced(Sort(a.tensor, axis, _order(a, descending)), a.dtype)


@traces(np.argsort)
def _argsort(
    a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = None
) -> Any:
    np.sort([0], kind=kind, stable=stable)
    a, axis = _lines(np.atleast_1d(a), axis)
    return Traced(cast(Argsort((a.tensor,), axis, (_order(a, descending),)), DType.i64), INT64)


@traces(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    xs = [lift(key) for key in keys][::-1]
    if not xs or any(x.shape != xs[0].shape for x in xs):
        raise Refused("np.lexsort takes keys of one shape")
    axis, orders = normalize_axis_index(axis, xs[0].ndim), tuple(map(_order, xs))
    return Traced(cast(Argsort(tuple(x.tensor for x in xs), axis, orders), DType.i64), INT64)


def _partition(sort: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    """A sort is a partition at every place, and the rules cut it down to what is used."""
    a, axis = _lines(lift(a), axis)
    length, places = a.shape[axis], np.asarray(kth)
    if places.dtype.kind not in "iu" or not all(
        -length <= k < length for k in places.ravel().tolist()
    ):
        raise Refused(f"kth={kth} is no place in an axis of {length}")
    return sort(a, axis)


TRACERS[np.partition] = partial(_partition, _sort)
TRACERS[np.argpartition] = partial(_partition, _argsort)


@RAGGED.traces(np.sort)
def _sort_kept(a: Ragged, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Ragged:
    if axis is None and a.ndim > 1:
        raise Refused("np.sort with axis=None cannot be traced where a length depends on data")
    if normalize_axis_index(axis or 0, a.ndim) != a.axis:
        return a.like(_sort(a.values, axis))
    last = np.nan if a.dtype.kind == "f" else extremes(a.dtype)[1]
    return Ragged.first(a.count, _sort(a.filled(last), a.axis), a.axis)


@traces(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    shape = omit(a.shape, axes)
    length = math.prod(pick(a.shape, axes))
    lines = a.transpose(omit(range(a.ndim), axes) + axes).reshape(*shape, length)
    middle = _sort(lines)[..., (length - 1) // 2 : length // 2 + 1].mean(-1)
    middle = np.where(np.isnan(lines).any(-1), np.nan, middle)[()]
    return np.expand_dims(middle, axes) if keepdims else middle


@RAGGED.traces(np.median)
def _median_kept(a: Ragged) -> Any:
    ranked, count = _sort_kept(np.ravel(a)).values, a.count  # type: ignore[arg-type]
    if not ranked.size:
        return ranked.mean()
    low, high = ranked[np.maximum(count - 1, 0) // 2], ranked[count // 2]
    mean = np.stack([low, high]).mean()
    middle = np.where(count % 2 == 1, low.astype(mean.dtype), mean)
    return np.where(np.isnan(a).any() | (count == 0), np.nan, middle)[()]


@traces(np.unique)
@RAGGED.traces(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    flat: Any = np.ravel(ar)
    if type(ar) is Ragged and (return_index or return_inverse):
        raise Refused("np.unique cannot give indices where a length depends on data")
    order: Any = _argsort(flat) if return_index or return_inverse else None
    ranked: Any = np.sort(flat) if order is None else flat[order]
    ranked = ranked if type(ranked) is Ragged else whole(ranked)
    values, before = ranked.values, np.roll(ranked.values, 1)
    repeats = (values == before) | (np.isnan(values) & np.isnan(before) & equal_nan)
    is_first = ranked.mask & (~repeats | (position(values.dims, 0) == 0))
    group = np.cumsum(is_first) - 1
    found = [Ragged(values, is_first)]
    if return_index:
        found.append(Ragged(order.copy(), is_first))
    if return_inverse:
        found.append(scattered(np.zeros_like(group), {0: order}, group).reshape(ar.shape))
    if return_counts:
        counts = scattered(np.zeros_like(group), {0: group}, ranked.mask, np.add)
        found.append(Ragged(counts[np.maximum(group, 0)], is_first))
    return tuple(found) if found[1:] else found[0]


def _precedes(a: Any, b: Any) -> Any:
    """The order of a sort, in which NaN is last."""
    return (a < b) | (np.isnan(b) & ~np.isnan(a)) if a.dtype.kind == "f" else a < b


@traces(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    """A binary search without branches, of all the values at once."""
    table, values = lift(a), lift(v)
    np.searchsorted(np.zeros((1,) * table.ndim), 0, side)  # numpy checks the rank and the side.
    dtype = np.result_type(table.dtype, values.dtype)
    table, values = (table if sorter is None else table[sorter]).astype(dtype), values.astype(dtype)
    start: Any = np.zeros_like(values, np.uint64)  # An unsigned index is never from the end.
    span = 1
    while span <= table.size:
        half, span = (table.size // span + 1) // 2, 2 * span
        probe = table[start + (half - 1)]
        is_past = _precedes(probe, values) if side == "left" else ~_precedes(values, probe)
        start = np.where(is_past, start + half, start)
    return start.astype(INT64)[()]


@traces(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges: Any = lift(bins)
    side = "left" if right else "right"
    if not isinstance(bins, Traced):
        np.digitize(0, bins)
        rises = len(bins) < 2 or not bins[0] > bins[-1]
        found = _searchsorted(edges if rises else edges[::-1], x, side)
        return found if rises else edges.size - found
    rises, falls = ~(edges[1:] < edges[:-1]).any(), ~(edges[1:] > edges[:-1]).any()
    rises = checked(rises | falls, rises, "bins must be monotonically increasing or decreasing")
    found = _searchsorted(np.where(rises, edges, edges[::-1]), x, side)
    return np.where(rises, found, edges.size - found)[()]


@traces(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = (lift(y).astype(np.float64) for y in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size or period == 0:
        raise Refused("np.interp takes xp and fp of one length from 1 up, and no period of 0")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, _argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    y = fp[0]
    if xp.size > 1:
        k = _searchsorted(xp[1:-1], x, "right").astype(np.uint64)
        slope = (np.diff(fp) / np.diff(xp))[k]
        x0, x1, y0, y1 = xp[k], xp[k + 1], fp[k], fp[k + 1]
        y = slope * (x - x0) + y0
        # An infinite end gives NaN from one side only.
        y = np.where(np.isnan(y), slope * (x - x1) + y1, y)
        y = np.where((np.isnan(y) & (y0 == y1)) | (x == x0), y0, y)
        y = np.where(np.isnan(x), x, np.where(x == xp[-1], fp[-1], y))
    y = np.where(x > xp[-1], fp[-1] if right is None else right, y)
    return np.where(x < xp[0], fp[0] if left is None else left, y)[()]


@traces(np.isin)
def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    table, values = _sort(lift(test_elements), None), lift(element)
    if not table.size:
        return np.full_like(values, invert, BOOL)
    nearest = table.take(_searchsorted(table, values), mode="clip")
    return np.copy(nearest != values if invert else nearest == values)
