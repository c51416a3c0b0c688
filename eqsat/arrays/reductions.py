"""Reductions, and their running forms such as `cumsum`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays import deciding
from eqsat.arrays.dispatch import TRACERS, traces
from eqsat.arrays.memory import is_tracing_rule
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import BOOL, NumpyType, lift, position, tensor_of
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import formula_for
from eqsat.arrays.ufuncs import where as select
from eqsat.ir import sizes
from eqsat.ir.attributes import Axes, inverse, omit, pick
from eqsat.ir.compute import cast, reduce
from eqsat.ir.movement import Transpose
from eqsat.ir.scalar_ops import ASSOCIATIVE, neutral
from eqsat.ir.scans import scan
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def _axes(axis: Any, a: Traced) -> Axes:
    return tuple(sorted(normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)))


def _shaped(result: Any, a: Traced, axes: Axes, keepdims: bool) -> Any:
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(a.shape))
    return result.reshape(kept) if keepdims else result


def _combiner(ufunc: np.ufunc, a: Traced, dtype: Any, into: Any) -> tuple[str, NumpyType]:
    """The scalar op that a ufunc reduces with, and the type that it works in."""
    if dtype is None and into is not None:
        dtype = ufunc.resolve_dtypes((into, a.dtype, None), reduction=True, casting="unsafe")[0]
    elif dtype is None and is_tracing_rule.get() and ufunc in (np.add, np.multiply):
        dtype = None if a.dtype == BOOL else a.dtype
    dtype = ufunc.reduce(np.zeros(1, a.dtype), dtype=dtype).dtype
    op = formula_for(ufunc, dtype)
    if not isinstance(op, str) or op not in ASSOCIATIVE:
        raise Refused(
            f"np.{ufunc.__name__} cannot be traced along an axis, since the order matters. "
            "Write a Python loop over the axis"
        )
    wraps = into is not None and into.kind in "iu" and not np.can_cast(dtype, into)
    if wraps and op.startswith(("max", "min")):
        raise Refused(f"out= of {into} cannot hold each {dtype} on the way. Use astype afterwards")
    return op, dtype


def _stored(total: Any, into: Any) -> Any:
    """`total` as `out=` holds it. Integers wrap alike whenever they are cast, but floats do not."""
    if into is None:
        return total
    if not np.can_cast(total.dtype, into, "same_kind") and total.dtype.kind + into.kind != "iu":
        raise Refused(
            f"cannot keep a total of {total.dtype} in out= of {into}. Use astype afterwards"
        )
    return total.astype(into)


@traces(np.ufunc.reduce)
def _reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
    into: Any = None,
) -> Any:
    a = lift(a)
    axes, (op, dtype) = _axes(axis, a), _combiner(ufunc, a, dtype, into)
    element_type, shape = DType.of(dtype), omit(a.dims, axes)
    nothing = Traced(fill(0 if op == "addf" else neutral(op, element_type), element_type), dtype)
    if initial is None and ufunc.identity is None:
        problem = f"np.{ufunc.__name__} of what may be no elements needs initial="
        for n in pick(a.dims, axes) if where is True else [0]:
            deciding.require(n - 1, problem)
    terms = a.astype(dtype) if where is True else select(where, a.astype(dtype), nothing)
    init = tensor_of(nothing if initial is None else initial, dtype, shape)
    if not axes:
        return _stored(ufunc(Traced(init, dtype), terms), into)
    x = tensor_of(terms, dtype, a.dims)
    total = _float_product(x, axes, init) if op == "mulf" else reduce(op, x, axes, init)
    return _shaped(_stored(Traced(total, dtype), into), a, axes, keepdims)


def _float_product(x: Tensor, axes: Axes, init: Tensor) -> Tensor:
    """numpy multiplies in the order of memory, and along a run of it keeps an f16 in f32."""
    if isinstance(x, Transpose):
        back = inverse(omit(x.order, axes))
        total = _float_product(x.x, tuple(sorted(pick(x.order, axes))), Transpose(init, back))
        return Transpose(total, inverse(back))
    innermost = max((axis for axis, n in enumerate(x.shape) if n != 1), default=None)
    wide = DType.f32 if x.dtype is DType.f16 and innermost in axes else x.dtype
    return cast(reduce("mulf", cast(x, wide), axes, cast(init, wide)), x.dtype)


def _total(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, a, axis, dtype, **options)


def _extreme(ufunc: np.ufunc, a: Any, axis: Any = None, **options: Any) -> Any:
    return _reduce(ufunc, a, axis, **options)


TRACERS.update({np.sum: partial(_total, np.add), np.prod: partial(_total, np.multiply)})
for _functions, _ufunc in [
    ((np.max, np.amax), np.maximum),
    ((np.min, np.amin), np.minimum),
    ((np.nanmax,), np.fmax),
    ((np.nanmin,), np.fmin),
    ((np.any,), np.logical_or),
    ((np.all,), np.logical_and),
]:
    traces(*_functions)(partial(_extreme, _ufunc))


@traces(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False, into: Any = None) -> Any:
    return _extreme(np.maximum, a, axis, keepdims=keepdims, into=into) - a.min(
        axis, keepdims=keepdims
    )


@traces(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(BOOL).sum(axis, keepdims=keepdims)


@traces(np.trace)
def _trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, *, into: Any = None
) -> Any:
    return _total(np.add, a.diagonal(offset, axis1, axis2), -1, dtype, into=into)


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return number(sizes.product(pick(a.dims, _axes(axis, a))))
    return np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)


def _average(
    a: Any, axis: Any, dtype: Any, keepdims: bool, where: Any, ddof: float = 0, into: Any = None
) -> Any:
    result = np.zeros(1, a.dtype).mean(dtype=dtype).dtype
    if into is not None and dtype is None:
        result = np.promote_types(result, into)
    working = np.float32 if result == np.float16 else result
    total = _total(np.add, a, axis, working, keepdims=keepdims, where=where, into=into)
    count = _count(a, axis, keepdims, where) - ddof
    if ddof:
        count = max(count, 0) if where is True else np.maximum(count, 0)
    if total.dtype == np.float16:  # It may not hold the count.
        total = total.astype(np.float32)
    return (total / count).astype(result if into is None else into)


@traces(np.mean)
def _mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: Any = True,
    into: Any = None,
) -> Any:
    return _average(lift(a), axis, dtype, keepdims, where, into=into)


@traces(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    into: Any = None,
) -> Any:
    deviation = a - _average(lift(a), axis, dtype, True, where)
    return _average(deviation * deviation, axis, dtype, keepdims, where, ddof, into)


@traces(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _root(_var(a, axis, dtype, **options))


def _root(variance: Any) -> Any:
    return np.sqrt(variance).astype(variance.dtype)


def _skipping_nan(
    function: Any, a: Any, axis: Any = None, dtype: Any = None, **options: Any
) -> Any:
    where = options.pop("where", True) & ~np.isnan(a)
    return TRACERS[function](a, axis, dtype, where=where, **options)


for _name in ("sum", "prod", "mean"):
    TRACERS[getattr(np, f"nan{_name}")] = partial(_skipping_nan, getattr(np, _name))


@traces(np.nanvar)
def _nanvar(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    """With no degrees of freedom left it is NaN, where `var` divides by zero."""
    variance = _skipping_nan(np.var, a, axis, dtype, **options)
    if a.dtype.kind != "f":
        return variance
    where = options.get("where", True) & ~np.isnan(a)
    count = _count(a, axis, options.get("keepdims", False), where)
    return select(count > options.get("ddof", 0), variance, np.nan)[()]


@traces(np.nanstd)
def _nanstd(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return _root(_nanvar(a, axis, dtype, **options))


@traces(np.average)
def _weighted_mean(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    dtype = np.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
    if weights.shape != a.shape:
        if not isinstance(axis, int | np.integer) or weights.shape != (a.shape[axis],):
            raise Refused(f"weights of shape {weights.shape} do not fit axis {axis} of {a.shape}")
        weights = weights.reshape(-1, *[1] * (a.ndim - 1 - int(axis) % a.ndim))
    weights = np.broadcast_to(weights.astype(dtype), a.shape)
    return (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)


@traces(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x.astype(np.float64) if x.dtype.kind in "biu" else x
    count = len(_axes(axis, x))
    if ord is None or (ord, count) in ((2, 1), ("fro", 2)):
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    if count != 1 or isinstance(ord, str):
        raise Refused(f"np.linalg.norm over {count} axes cannot be traced with ord={ord!r}")
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, x.dtype, keepdims=keepdims)
    return (abs(x) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


def _first_extreme(best: Any, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The least index that holds the extreme: two reductions, which both vectorize."""
    line = a.reshape(-1) if axis is None else a
    k = normalize_axis_index(axis or 0, line.ndim)
    found = (line == best(line, k, keepdims=True)) | np.isnan(line)
    length = line.shape[k]
    places = position(line.dims, k).astype(
        np.int32 if sizes.interval(line.dims[k])[1] < 1 << 31 else np.int64
    )  # More lanes.
    first = select(found, places, length).min(k).astype(np.int64)
    return _shaped(first, a, _axes(axis, a), keepdims)


TRACERS[np.argmax] = partial(_first_extreme, np.max)
TRACERS[np.argmin] = partial(_first_extreme, np.min)


@traces(np.ufunc.accumulate)
def _accumulate(
    ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None, *, into: Any = None
) -> Any:
    a = lift(a)
    op, dtype = _combiner(ufunc, a, dtype, into)
    running = scan(op, tensor_of(a, dtype), normalize_axis_index(axis, a.ndim))
    return _stored(Traced(running, dtype), into)


def _running(
    ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None, *, into: Any = None
) -> Any:
    return _accumulate(ufunc, np.ravel(a) if axis is None else a, axis or 0, dtype, into=into)


TRACERS.update({np.cumsum: partial(_running, np.add), np.cumprod: partial(_running, np.multiply)})
