"""Reductions, scans and sorts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import BOOL, INT64, position
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.table import Like, along, cast, reads
from eqsat.ir import compute, sizes
from eqsat.ir.attributes import pick
from eqsat.ir.sorting import Argsort, Sort, SortOrder
from eqsat.ir.types import DType

Dims = int | Sequence[int] | None


def _axes(x: Any, dim: Dims) -> tuple[int, ...]:
    """To most ops, no axis means all."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(k % x.ndim for k in dims) if x.ndim else ()


def _count(x: Any, axes: Sequence[int]) -> Any:
    return number(sizes.product(pick(x.dims, axes)))


def _total(ufunc: np.ufunc, out: Like, x: Any, dim: Dims = None, *_: Any, **__: Any) -> Any:
    return ufunc.reduce(cast(cast(x, out.dtype), out.working), _axes(x, dim), out.working)


for _name, _ufunc in (
    ("sum", np.add),
    ("prod", np.multiply),
    ("amax", np.maximum),
    ("amin", np.minimum),
):
    reads(_name)(partial(_total, _ufunc))
reads("max.default")(partial(_total, np.maximum))
reads("min.default")(partial(_total, np.minimum))


@reads("aminmax")
def _aminmax(outs: list[Like], x: Any, dim: Dims = None, keepdim: bool = False) -> Any:
    return [_total(ufunc, outs[0], x, dim) for ufunc in (np.minimum, np.maximum)]


@reads("nansum")
def _nansum(out: Like, x: Any, *args: Any, **_: Any) -> Any:
    return _total(np.add, out, where(x != x, cast(0, x.dtype), x), *args)


def _truth(ufunc: np.ufunc, _: Like, x: Any, dim: Dims = None, keepdim: bool = False) -> Any:
    return ufunc.reduce(cast(x, BOOL), () if dim in ([], ()) else _axes(x, dim))


reads("any")(partial(_truth, np.logical_or))
reads("all")(partial(_truth, np.logical_and))
reads("count_nonzero")(lambda _, x, dim=None: cast(x, BOOL).sum(_axes(x, dim)))


@reads("mean")
def _mean(out: Like, x: Any, dim: Dims = None, *_: Any, **__: Any) -> Any:
    return _total(np.add, out, x, dim) / _count(x, _axes(x, dim))


def _moments(x: Any, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Any:
    x, axes = neural.widened(x), _axes(x, dim)
    mean = x.sum(axes, keepdims=True) / _count(x, axes)
    freedom = cast(_count(x, axes), x.dtype) - (1 if correction is None else correction)
    return np.square(x - mean).sum(axes) / np.maximum(freedom, 0), mean


reads("var.correction", "prims.var")(lambda _, *args, **named: _moments(*args, **named)[0])
reads("var_mean.correction")(lambda _, *args, **named: _moments(*args, **named))


@reads("linalg_vector_norm")
def _norm(out: Like, x: Any, ord: Any = 2, dim: Dims = None, *_: Any, **__: Any) -> Any:
    x, axes = abs(cast(x, out.working)), _axes(x, dim)
    if ord == 0:
        return (x != 0).sum(axes)
    if math.isinf(ord):
        return x.max(axes, initial=0) if ord > 0 else x.min(axes, initial=np.inf)
    return (x**ord).sum(axes) ** (1 / ord)


def _place(find: Any, _: Like, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    x, axis = along(neural.widened(x), dim or 0)
    return find(x, None if dim is None else axis)


def _with_place(ufunc: np.ufunc, find: Any, outs: list[Like], x: Any, dim: int, *_: Any) -> Any:
    return _total(ufunc, outs[0], x, dim), _place(find, outs[1], x, dim)


reads("argmax")(partial(_place, np.argmax))
reads("argmin")(partial(_place, np.argmin))
reads("max.dim")(partial(_with_place, np.maximum, np.argmax))
reads("min.dim")(partial(_with_place, np.minimum, np.argmin))


def _running(ufunc: np.ufunc, out: Like, x: Any, dim: int, dtype: Any = None) -> Any:
    """PyTorch keeps the total of f32 in f64."""
    wide = np.dtype(np.float64) if out.dtype == np.float32 else out.working
    return ufunc.accumulate(*along(cast(cast(x, out.dtype), wide), dim), wide)


reads("cumsum")(partial(_running, np.add))
reads("cumprod")(partial(_running, np.multiply))


def _running_extreme(ufunc: np.ufunc, _: list[Like], x: Any, dim: int) -> Any:
    """The index is of the last element that equals the extreme."""
    x, axis = along(neural.widened(x), dim)
    best = ufunc.accumulate(x, axis)
    places = where((x == best) | (x != x), position(x.dims, axis), 0)
    return best, np.maximum.accumulate(places, axis)


reads("cummax")(partial(_running_extreme, np.maximum))
reads("cummin")(partial(_running_extreme, np.minimum))


@reads("logcumsumexp")
def _logcumsumexp(out: Like, x: Any, dim: int) -> Any:
    """A scan in doubling steps. No one shift keeps every prefix from overflow and underflow."""
    x, axis = along(cast(x, out.working), dim)
    total = np.moveaxis(x, axis, -1)
    for step in (1 << k for k in range((int(x.shape[axis]) - 1).bit_length())):
        total = np.logaddexp(total, neural.padded(total, [step], [-step], value=-np.inf))
    return np.moveaxis(total, -1, axis)


@reads("sort")
def _sort(_: Any, x: Any, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    x, axis = along(neural.widened(x), dim)
    order = SortOrder(descending, x.dtype.kind == "u")
    places = compute.cast(Argsort((x.tensor,), axis, (order,)), DType.i64)
    return Traced(Sort(x.tensor, axis, order), x.dtype), Traced(places, INT64)


def _ranks(outs: list[Like], x: Any, dim: int, descending: bool, which: slice) -> list[Any]:
    if outs[1].is_used:
        raise Refused("which of equal elements it picks depends on PyTorch's algorithm")
    axis = along(x, dim)[1]
    return [y[(slice(None),) * axis + (which,)] for y in _sort(None, x, dim, descending)]


@reads("topk")
def _topk(
    outs: Any, x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return _ranks(outs, x, dim, largest, slice(k)) if sorted else NotImplemented


@reads("kthvalue")
def _kthvalue(outs: Any, x: Any, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranks(outs, x, dim, False, slice(k - 1, k))


def _median(skips_nan: bool, out: Any, x: Any, dim: int | None = None, *_: Any) -> Any:
    """The lower of the middle two, or else the first NaN."""
    x, axis = (x.reshape(-1), 0) if dim is None else along(x, dim)
    count = (x == x).sum(axis, keepdims=True)
    middle = np.maximum(count - 1, 0) // 2
    rank: Any = middle if skips_nan else where(count < x.shape[axis], count, middle)
    found = [np.take_along_axis(y, rank, axis) for y in _sort(out, x, axis)]
    return found[0] if dim is None else found


reads("median")(partial(_median, False))
reads("nanmedian")(partial(_median, True))
