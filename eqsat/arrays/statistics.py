"""Counts in bins, and covariances."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from eqsat.arrays.composite import checked, expect
from eqsat.arrays.dispatch import traces
from eqsat.arrays.operands import BOOL, INT64, holds_traced, is_weak, lift, position
from eqsat.arrays.ragged import RAGGED, Ragged, aligned
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scatter import scattered
from eqsat.arrays.selections import extremes

_SPARE_BINS = 1 << 12
"""Without `minlength`, bincount has room for this many bins, and one more for each element."""


def _samples(a: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The values and their weights as vectors, and which of them count."""
    if weights is not None and (
        (type(a) is Ragged) != (type(weights) is Ragged)
        or (type(a) is not Ragged and np.shape(a) != np.shape(weights))
    ):
        raise Refused("the weights must have the shape of the values")
    if type(a) is Ragged:
        a = np.ravel(a)
        return a.values, None if weights is None else aligned(a, weights), a.mask
    flat: Any = lift(a).reshape(-1)
    return flat, None if weights is None else lift(weights).reshape(-1), np.ones_like(flat, BOOL)


def _totals(bins: Any, weights: Any, count: int) -> Any:
    """A bin that is outside is skipped. Integers add exactly, and floats in f64."""
    rows = np.ones_like(bins, INT64) if weights is None else weights
    rows = rows.astype(np.float64 if rows.dtype.kind == "f" else INT64)
    return scattered(np.zeros_like(rows, shape=count), {0: bins}, rows, np.add)


@traces(np.bincount)
@RAGGED.traces(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    values, weights, counts = _samples(x, weights)
    if np.ndim(x) != 1 or values.dtype.kind == "f" or minlength < 0:
        raise Refused("np.bincount takes a vector of integers, and a minlength from 0 up")
    weights = None if weights is None or not values.size else weights.astype(np.float64)
    if weights is not None and type(x) is Ragged:
        expect(counts.any(), "np.bincount of no elements gives integers")
    if not holds_traced(x) and type(x) is not Ragged:
        return _totals(values, weights, len(np.bincount(x, minlength=minlength)))
    bins = checked(
        ~counts | (values.astype(INT64) >= 0),
        values.astype(INT64),
        "np.bincount of a negative number",
    )
    bins = np.where(counts, bins, -1)
    length = bins.max(initial=-1) + 1
    most = 2 if values.dtype == BOOL else np.iinfo(values.dtype).max + 1
    room = minlength or (most if most <= _SPARE_BINS else _SPARE_BINS + values.size)
    if minlength or most > _SPARE_BINS:
        expect(length <= room, "np.bincount meets a value past its bins. Raise its minlength")
    totals = _totals(bins, weights, room)
    return totals if minlength else Ragged.first(length, totals)


@traces(np.histogram)
@RAGGED.traces(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    values, weights, counts = _samples(a, weights)
    values = values.astype(np.uint8) if values.dtype == BOOL else values
    if isinstance(bins, str) or np.ndim(bins) > 1:
        raise Refused("np.histogram is traced with a number of bins, or a vector of edges")
    if np.ndim(bins):
        edges: Any = lift(bins)
        edges = checked(
            ~(edges[1:] < edges[:-1]).any(), edges, "`bins` must increase monotonically"
        )
        low, high, count = edges[0], edges[-1], edges.size - 1
        at = np.searchsorted(edges[1:-1], values, "right")
    else:
        if (count := operator.index(bins)) < 1:
            raise Refused("`bins` must be positive, when an integer")
        low, high, edges = _equal_bins(a, values, count, range)
        at = _equal_bin_of(values.astype(edges.dtype), edges)
    at = np.where(counts & (values >= low) & (values <= high), at, -1)
    totals = _totals(at, weights, count)
    totals = totals if weights is None else totals.astype(weights.dtype)
    return totals / np.diff(edges).astype(np.float64) / totals.sum() if density else totals, edges


def _equal_bins(a: Any, values: Any, count: int, ends: Any) -> tuple[Any, Any, Any]:
    """The lowest and highest value that count, and numpy's edges."""
    if (ends is not None and not holds_traced(ends)) or not values.size:
        edges = np.histogram_bin_edges(np.zeros(0, values.dtype), count, ends)
        is_wide = ends is not None and ends[0] != ends[1]
        first, last = ends if is_wide else (edges[0], edges[-1])
        return first, last, lift(edges)
    if ends is None:
        ends = values.min(), values.max()
        if type(a) is Ragged:
            (lowest, highest), kept = extremes(values.dtype), a.like(values)
            found = kept.min(initial=highest), kept.max(initial=lowest)
            ends = [np.where(a.count > 0, x, default) for default, x in enumerate(found)]
    dtype = np.result_type(*(x if is_weak(x) else x.dtype for x in ends), values.dtype)
    dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    working = np.result_type(*(x if is_weak(x) else x.dtype for x in ends), 1.0)
    low, high = (lift(x).astype(working) for x in ends)
    is_range = np.isfinite(low) & np.isfinite(high) & (low <= high)
    margin = np.where(checked(is_range, low == high, "the histogram's range is not finite"), 0.5, 0)
    low, high = low - margin.astype(working), high + margin.astype(working)
    steps = position((count,), 0).astype(working) * ((high - low) / count) + low
    edges = np.append(steps, high).astype(dtype)
    is_rising = (edges[:-1] < edges[1:]).all()
    return low, high, checked(is_rising, edges, "too many bins for the range of the data")


def _equal_bin_of(values: Any, edges: Any) -> Any:
    """The bin that scaling gives may be off by one, which the edges settle."""
    last, wide = len(edges) - 2, edges.astype(np.float64)
    scaled = (values.astype(np.float64) - wide[0]) / (wide[-1] - wide[0]) * (last + 1)
    at = np.where(scaled >= 0, np.minimum(scaled, last), 0).astype(np.int32).astype(np.uint32)
    return at.astype(INT64) - (values < edges[at]) + ((values >= edges[at + 1]) & (at != last))


@traces(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [x if hasattr(x, "dtype") else lift(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given) or (ddof is not None and ddof != int(ddof)):
        raise Refused("np.cov takes vectors or matrices, and a whole ddof")
    dtype = np.result_type(*(x.dtype for x in given), np.float64) if dtype is None else dtype
    rows = [np.atleast_2d(x).astype(dtype) for x in given]
    is_turned = [given[0].ndim != 1, rows[-1].shape[0] != 1]
    x: Any = np.concatenate([r.T if t and not rowvar else r for r, t in zip(rows, is_turned)])
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        x = x - x.mean(1, keepdims=True)
        weighted, freedom = x, np.maximum(lift(x.shape[1] - ddof), 0)
    else:
        f, a = (_weights(w, x.shape[1]) for w in (fweights, aweights))
        w = checked(f == np.rint(f), f, "fweights must be integer") * a
        x = (x - (x * w).sum(1, keepdims=True) / w.sum()).astype(dtype)
        weighted, freedom = x * w, np.maximum(w.sum() - ddof * (w * a).sum() / w.sum(), 0)
    products = x @ weighted.T.conj()
    return (products * (1 / lift(freedom))).astype(products.dtype).squeeze()


def _weights(given: Any, count: int) -> Any:
    w = lift(np.ones(count) if given is None else given).astype(np.float64)
    if w.shape != (count,):
        raise Refused(f"np.cov needs a weight for each of {count} samples, not {w.shape}")
    return checked(~(w < 0), w, "weights cannot be negative")


@traces(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = _cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviation = np.sqrt(c.diagonal())
    return np.clip(c / deviation[:, None] / deviation, -1, 1)
