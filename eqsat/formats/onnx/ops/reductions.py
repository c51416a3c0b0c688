"""Reductions, running totals and products of matrices."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays import neural
from eqsat.arrays.neural import in_f32, widened
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import position
from eqsat.arrays.selections import extremes
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.movement import come_from_data, marked, part, reshaped, squeeze
from eqsat.formats.onnx.registry import microsoft, op
from eqsat.formats.onnx.sizing import as_array, integers, sizes_of
from eqsat.formats.onnx.tensors import is_float
from eqsat.ir import sizes
from eqsat.ir.attributes import Axes, omit, pick
from eqsat.support.errors import Error


def _sum(x: Any, axes: Axes) -> Any:
    return x.sum(axes, x.dtype)


def _mean(x: Any, axes: Axes) -> Any:
    total, count = _sum(x, axes), number(sizes.product(pick(x.dims, axes)))
    if is_float(x):
        return total / count
    return neural.applied("divui" if x.dtype.kind == "u" else "divsi", total, count)


def _max(x: Any, axes: Axes) -> Any:
    return x.max(axes, initial=extremes(x.dtype)[0])


def _floating(x: Any) -> Any:
    return x if is_float(x) else x.astype(np.float64)


def _log_sum_exp(x: Any, axes: Axes) -> Any:
    peak = _max(x := _floating(x), axes)
    shift = where(np.isfinite(peak), peak, 0)
    return np.log(_sum(np.exp(x - np.expand_dims(shift, axes)), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Any, Axes], Any]] = {
    "Sum": _sum,
    "Mean": _mean,
    "Max": _max,
    "Min": lambda x, axes: x.min(axes, initial=extremes(x.dtype)[1]),
    "Prod": lambda x, axes: x.prod(axes, x.dtype),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(np.square(_floating(x)), axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: np.log(_floating(_sum(x, axes))),
    "LogSumExp": _log_sum_exp,
}


def _reduce(
    name: str, x: Any, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    if come_from_data(axes):  # Each axis becomes two, of which one is 1 and the second is reduced.
        dims, marks = as_array(x.dims), marked(axes, x.ndim)
        pairs: Any = np.stack([where(marks, 1, dims), where(marks, dims, 1)], 1)
        y = _reduce(name, reshaped(x, sizes_of(pairs)), range(1, 2 * x.ndim, 2), keepdims=0)
        return y if keepdims else squeeze(y, axes)
    given = integers(axes) or (() if noop_with_empty_axes else range(x.ndim))
    along = tuple(sorted(set(normalize_axis_tuple(given, x.ndim, allow_duplicate=True))))
    y = _REDUCTIONS[name](widened(x), along).astype(x.dtype)
    return np.expand_dims(y, along) if keepdims else y


def _place_of(
    best: Any, x: Any, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Any:
    axis, x = normalize_axis_index(axis, x.ndim), widened(x)
    if not select_last_index:
        return best(x, axis, keepdims=bool(keepdims))
    n = x.dims[axis]
    return number(n - 1) - best(part(x, axis, n - 1, n, -1), axis, keepdims=bool(keepdims))


def _running(ufunc: Any, x: Any, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Any:
    [along] = normalize_axis_tuple(integers(axis, "axis"), x.ndim)
    n, y = x.dims[along], widened(x)
    y = part(y, along, n - 1, n, -1) if reverse else y
    if exclusive:
        low = [int(k == along) for k in range(x.ndim)]
        y = neural.padded(y, low, [-k for k in low], value=ufunc.identity)
    y = ufunc.accumulate(y, along, y.dtype).astype(x.dtype)
    return part(y, along, n - 1, n, -1) if reverse else y


for _name in _REDUCTIONS:
    op(f"Reduce{_name}")(partial(_reduce, _name))
op("ArgMax")(partial(_place_of, np.argmax))
op("ArgMin")(partial(_place_of, np.argmin))
op("CumSum")(partial(_running, np.add))
op("CumProd")(partial(_running, np.multiply))


def hardmax(x: Any, axis: int) -> Any:
    axis = normalize_axis_index(axis, x.ndim)
    return (position(x.dims, axis) == _place_of(np.argmax, x, axis=axis)).astype(x.dtype)


@op("MatMul")
def _matmul(a: Any, b: Any) -> Any:
    return (widened(a) @ widened(b)).astype(a.dtype)


@op("Gemm")
@in_f32
def gemm(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if b.ndim != 2:
        raise Error(f"its second input must be a matrix, and not of shape {b.dims}")
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or not beta:
        return y
    return y + np.broadcast_to(c if beta == 1 else c * beta, y.shape)


@microsoft("FusedMatMul", "TransposeMatMul")
@in_f32
def _fused_matmul(
    a: Any,
    b: Any,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    def turned(x: Any, turns_matrix: int, turns_batch: int) -> Any:
        x = x.transpose(*omit(range(x.ndim - 1), [0]), 0, -1) if turns_batch else x
        return x.mT if turns_matrix and x.ndim > 1 else x

    y = turned(a, transA, transBatchA) @ turned(b, transB, transBatchB)
    return y if alpha == 1 else y * alpha


@op("Einsum")
@in_f32
def _einsum(*xs: Any, equation: str) -> Any:
    return np.einsum(equation, *xs)


@op("Det")
@in_f32
def _det(x: Any) -> Any:
    return np.linalg.det(x)
