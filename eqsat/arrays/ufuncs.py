"""Ufuncs, with numpy's own choice of loop types, and the other elementwise functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays.dispatch import traces
from eqsat.arrays.formulas import COMPARISONS, FORMULAS, Formula
from eqsat.arrays.operands import (
    BOOL,
    NumpyType,
    common_type,
    is_weak,
    lift,
    mutable,
    operand,
    pointwise,
    position,
    tensor_of,
    weak_type,
)
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.ir.scalar import apply
from eqsat.ir.types import DType


def formula_for(ufunc: np.ufunc, dtype: NumpyType) -> str | Formula:
    found = FORMULAS["f" if DType.of(dtype).is_float else dtype.kind].get(ufunc.__name__)
    if found is None:
        raise Refused(
            f"np.{ufunc.__name__} of {dtype} cannot be traced. Call it outside the jit function"
        )
    return found


@traces(np.ufunc.__call__)
def call(ufunc: np.ufunc, *inputs: Any, dtype: Any = None, casting: Any = "same_kind") -> Any:
    xs = [operand(x) for x in inputs]
    given = tuple(weak_type(x) if is_weak(x) else x.dtype for x in xs)
    fixed: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)}
    loop = ufunc.resolve_dtypes(given + (None,) * ufunc.nout, casting=casting, **fixed)
    if ufunc.__name__ in COMPARISONS and loop[0].kind in "iu":
        limits = np.iinfo(loop[0])
        if any(is_weak(x) and not limits.min <= x <= limits.max for x in xs):
            always = ufunc(*(x if is_weak(x) else 0 for x in xs))
            return np.full_like(xs[is_weak(xs[0])], always, BOOL)[()]
        if loop[0] != loop[1]:  # int64 against uint64.
            negative = (xs[0] < 0) | (xs[1] < 0)
            by_sign = ufunc(*(x >= 0 for x in xs))
            return where(negative, by_sign, ufunc(*(x.astype(np.uint64) for x in xs)))
    formula = formula_for(ufunc, loop[0])
    if loop[0] == np.float16 and not isinstance(formula, str):  # numpy rounds only at the end.
        wide = call(ufunc, *(Traced(tensor_of(x, loop[0]), loop[0]).astype("f4") for x in xs))
        return wide.astype(loop[-1])
    return pointwise(
        partial(apply, formula) if isinstance(formula, str) else formula, xs, loop, loop[-1]
    )


@traces(np.ufunc.outer)
def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


@traces(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    return np.floor_divide(a, b), np.remainder(a, b)


@traces(np.where)
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise Refused("np.where takes both of x and y, or neither")
    return mutable(where(condition, x, y))


def where(condition: Any, x: Any, y: Any) -> Traced:
    x, y = operand(x), operand(y)
    dtype = common_type(x, y)
    return pointwise(partial(apply, "select"), [condition, x, y], [BOOL, dtype, dtype], dtype)


@traces(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    result = operand(default)
    dtype = common_type(*map(operand, choicelist), result)
    result = Traced(tensor_of(result, dtype), dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if lift(condition).dtype != BOOL:
            raise Refused(f"np.select takes conditions of bools, not {lift(condition).dtype}")
        result = where(condition, choice, result)
    return mutable(result)


@traces(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a = lift(a).copy("K")
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    if a.dtype.kind in "iu":  # A Python int beyond the type's range clips nothing.
        low = (
            None if is_weak(low) and isinstance(low, int) and low <= np.iinfo(a.dtype).min else low
        )
        high = (
            None
            if is_weak(high) and isinstance(high, int) and high >= np.iinfo(a.dtype).max
            else high
        )
    a = a.astype(common_type(a, *(operand(x) for x in (low, high) if x is not None)))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@traces(np.round, np.around)
def _round(a: Any, decimals: int = 0, *, into: Any = None) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        sample = np.zeros(1, a.dtype)  # Older versions of numpy give the array itself.
        return (a if sample.round() is sample else a.copy("K"))[()]
    if not decimals:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    scaled = a * scale if decimals > 0 else a / scale
    if into is not None and into.kind == "f":
        scaled = scaled.astype(into)
    rounded = np.rint(scaled) / scale if decimals > 0 else np.rint(scaled) * scale
    return rounded.astype(a.dtype if into is None or into.kind != "f" else into)


@traces(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return x.copy("K")[()]
    largest, number = np.finfo(x.dtype).max, x.dtype.type
    finite = where(x == np.inf, largest if posinf is None else number(posinf), x)
    finite = where(x == -np.inf, -largest if neginf is None else number(neginf), finite)
    return where(np.isnan(x), number(nan), finite)


@traces(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    b = float(b) if is_weak(b) else lift(b).astype(common_type(lift(b), 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@traces(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


@traces(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * x
    return where(angle == 0, 1, np.sin(angle) / angle)


def _diagonal_number(m: Traced) -> Any:
    """Which diagonal each element of the last two axes is on."""
    shape = (m.dims * 2)[-2:]
    return position(shape, 1) - position(shape, 0)


@traces(np.tril)
def _tril(m: Traced, k: int = 0) -> Traced:
    return where(_diagonal_number(m) <= k, m, m.dtype.type(0))


@traces(np.triu)
def _triu(m: Traced, k: int = 0) -> Traced:
    return where(_diagonal_number(m) >= k, m, m.dtype.type(0))


@traces(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise Refused(f"np.diag takes one or two axes, not {v.ndim}")
    if v.ndim == 2:
        return np.diagonal(v, k)
    row: Any = np.pad(v, (max(k, 0), max(-k, 0)))
    return where(_diagonal_number(row) == k, row, v.dtype.type(0))


@traces(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2 or np.ndim(val):
        raise Refused("np.fill_diagonal is traced only for a matrix and a scalar. Use np.where")
    a[_diagonal_number(a) == 0] = val
