"""Ops that pick elements by their values. Most give a length that depends on data."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import deciding, neural
from eqsat.arrays.operands import BOOL, INT64, lift, position
from eqsat.arrays.ragged import Ragged
from eqsat.arrays.scatter import scattered
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.flow import looped
from eqsat.formats.onnx.ops.movement import part, reshaped
from eqsat.formats.onnx.registry import op
from eqsat.formats.onnx.sizing import from_data, known, one_size, reading
from eqsat.ir import sizes
from eqsat.ir.compute import cast
from eqsat.ir.sizes import Size
from eqsat.ir.sorting import SortOrder, TopK, take_along
from eqsat.ir.types import DType


def _kept(mask: Any) -> Any:
    """The positions at which a vector is true."""
    if (array := known(mask)) is not None:
        return lift(np.flatnonzero(array))
    places = Ragged(position(mask.dims, 0), mask)
    count = from_data(places.count)
    if reading().counters:  # A loop needs a bound.
        count = sizes.clamp(count, 0, mask.dims[0])
    reading().scope.facts += (mask.dims[0] - count,)
    return part(places.packed(), 0, 0, count)


@op("NonZero")
def _non_zero(x: Any) -> Any:
    mask = np.atleast_1d(x).astype(BOOL)
    flat, digits = _kept(reshaped(mask, [-1])), list[Any]()
    for n in reversed(mask.shape[1:]):
        digits.insert(0, neural.applied("remui", flat, n))
        flat = neural.applied("divui", flat, n)
    return np.stack([flat, *digits])[: x.ndim or 1]


@op("Compress")
def _compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    x, axis = (reshaped(x, [-1]), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    mask = part(condition, 0, 0, deciding.least(condition.dims[0], x.dims[axis]))
    return neural.taken(x, axis, _kept(mask))


@op("TopK")
def _top_k(x: Any, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    axis, count = normalize_axis_index(axis, x.ndim), one_size(k)
    deciding.require(x.dims[axis] - count, f"k is more than axis {axis} of shape {x.dims} has")
    order = SortOrder(descending=bool(largest), unsigned=x.dtype.kind == "u")
    places = TopK(x.tensor, axis, order, count, 0, True)
    values = take_along(x.tensor, places, axis)
    return Traced(values, x.dtype), Traced(cast(places, DType.i64), INT64)


@op("Unique")
def _unique(x: Any, *, axis: int | None = None, sorted: int = 1) -> Any:
    x, axis = (reshaped(x, [-1]), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    rows = reshaped(np.moveaxis(x, axis, 0), [x.dims[axis], sizes.product(x.dims) // x.dims[axis]])
    order: Any = np.lexsort(tuple(rows[:, k] for k in reversed(range(rows.shape[1]))))
    ranked, places = neural.taken(rows, 0, order), position(order.dims, 0)
    is_first = (ranked != neural.padded(ranked, [1, 0], [-1, 0])).any(1) | (places == 0)
    groups, firsts = np.cumsum(is_first) - 1, neural.taken(order, 0, _kept(is_first))
    inverse = scattered(np.zeros_like(order), {0: order}, groups)
    if not sorted:
        arrival: Any = np.argsort(firsts)
        ranks = scattered(np.zeros_like(arrival), {0: arrival}, position(arrival.dims, 0))
        firsts, inverse = neural.taken(firsts, 0, arrival), neural.taken(ranks, 0, inverse)
    counts = scattered(np.zeros_like(firsts), {0: inverse}, np.ones_like(inverse), np.add)
    return neural.taken(x, axis, firsts), firsts, inverse, counts


@op("NonMaxSuppression")
def _non_max_suppression(
    boxes: Any,
    scores: Any,
    most: Any = None,
    overlap: Any = None,
    least_score: Any = None,
    *,
    center_point_box: int = 0,
) -> Any:
    """Each trip picks the best box that is left, in every image and class at once."""
    a, b = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (np.minimum(a, b), np.maximum(a, b))
    most, overlap = (lift(0) if x is None else x.reshape(()) for x in (most, overlap))
    places, never = position(scores.dims, 2), np.iinfo(INT64).max

    def step(_: Size, carried: list[Any]) -> list[Any]:
        done, is_left, turns = carried[1:]
        top = where(is_left, scores, -np.inf).max(2, keepdims=True, initial=-np.inf)
        best = where(is_left & ~(scores < top), places, never).min(2, keepdims=True, initial=never)
        is_best = places == best
        own_low, own_high = (
            where(is_best[..., None], x, 0).sum(2, keepdims=True) for x in (low, high)
        )
        shared = np.maximum(np.minimum(high, own_high) - np.maximum(low, own_low), 0).prod(3)
        union = (high - low).prod(3) + (own_high - own_low).prod(3) - shared
        is_left = is_left & ~is_best & ~(shared / union > overlap.astype(scores.dtype))
        return [is_left.any() & (done + 1 < most), done + 1, is_left, where(is_best, done, turns)]

    is_left = (
        np.ones_like(scores, BOOL) if least_score is None else scores > least_score.reshape(())
    )
    starts = [most > 0, lift(0), is_left, np.full_like(places, never)]
    turns = looped(None, starts, step, tests=True, ahead=[low, high])[3]
    image, kind, box = _non_zero(turns < never)
    picks = np.stack([image, kind, box], 1)
    return neural.taken(picks, 0, np.lexsort((turns[image, kind, box], kind, image)))
