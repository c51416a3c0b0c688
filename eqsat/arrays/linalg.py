"""`np.fft` and `np.linalg`, whose work stays numpy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.complexes import COMPLEX, packed, part_type, type_of, unpacked
from eqsat.arrays.composite import checked
from eqsat.arrays.dispatch import F, traces
from eqsat.arrays.numbers import size_of
from eqsat.arrays.operands import broadcast, tensor_of
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import common_shape
from eqsat.arrays.traced import Traced
from eqsat.ir.linalg import Fourier, Inverse, Solve, SolveTriangular, factorize
from eqsat.ir.tensor import Tensor


def _traces_both(*functions: Any) -> Callable[[F], F]:
    return lambda tracer: traces(*functions)(COMPLEX.traces(*functions)(tracer))


def _tensor(x: Any, dtype: Any) -> Tensor:
    return packed(x, part_type(dtype)).tensor if dtype.kind == "c" else tensor_of(x, dtype)


def _value(x: Tensor, dtype: Any) -> Any:
    if dtype.kind != "c":
        return Traced(x, dtype)
    return unpacked(Traced(x, part_type(dtype))).copy("K")[()]


def _fourier(kind: str, a: Any, n: Any = None, axis: int = -1, norm: Any = None) -> Any:
    dtype = getattr(np.fft, kind)(np.zeros(2, a.dtype), norm=norm).dtype
    wide = np.result_type(dtype, np.complex64)
    axis = normalize_axis_index(axis, a.ndim)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if kind == "irfft" else a.shape[axis]
    if n < 1:
        raise Refused(f"invalid number of FFT data points ({n})")
    x = _tensor(a, part_type(wide) if kind == "rfft" else wide)
    found = Fourier(x, kind, axis, size_of(n), norm or "backward")
    return _value(found, part_type(wide) if kind == "irfft" else wide).astype(dtype, copy=False)


def _fourier_of_axes(
    kind: str, default: Any, a: Any, s: Any = None, axes: Any = ..., norm: Any = None
) -> Any:
    """One axis at a time, in numpy's order. The last axis is the real one."""
    axes = default if axes is ... else axes
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise Refused("s and axes have different lengths")
    lengths = [None] * len(axes) if s is None else s
    steps = [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes)]
    kinds = [kind.replace("r", "")] * (len(steps) - 1) + [kind]
    for step, (n, axis) in list(zip(kinds, steps))[:: 1 if kind == "irfft" else -1]:
        a = _fourier(step, a, n, axis, norm)
    return a


for _kind in ("fft", "ifft", "rfft", "irfft"):
    _traces_both(getattr(np.fft, _kind))(partial(_fourier, _kind))
    _traces_both(getattr(np.fft, _kind + "2"))(partial(_fourier_of_axes, _kind, (-2, -1)))
    _traces_both(getattr(np.fft, _kind + "n"))(partial(_fourier_of_axes, _kind, None))


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    axes = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], tuple(axes))


traces(np.fft.fftshift)(partial(_shifted, 1))
traces(np.fft.ifftshift)(partial(_shifted, -1))


def _working_type(*xs: Any, square: bool = True) -> Any:
    shape = np.shape(xs[0])
    if len(shape) < 2 or (square and shape[-2] != shape[-1]):
        raise Refused(f"expected {'square ' * square}matrices, not an array of shape {shape}")
    types = [type_of(x) for x in xs]
    if np.float16 in types:
        raise Refused("float16 is unsupported in np.linalg")
    return np.result_type(*(t if t.kind in "fc" else np.float64 for t in types))


@_traces_both(np.linalg.inv)
def _inv(a: Any) -> Any:
    dtype = _working_type(a)
    return _value(Inverse(_tensor(a, dtype), dtype.kind == "c"), dtype)


@_traces_both(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    return _solved(Solve, a, b)


def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """SciPy's, which numpy's dispatch does not reach."""
    if overwrite_b or trans not in (0, 1, 2, "N", "T", "C") or type_of(a, b).kind not in "fc":
        raise Refused("solve_triangular is traced for floats, and without overwrite_b")
    if check_finite:
        is_finite = np.isfinite(a).all() & np.isfinite(b).all()
        b = np.where(checked(is_finite, is_finite, "array must not contain infs or NaNs"), b, 0)
    if trans not in (0, "N"):
        a, lower = np.swapaxes(a if trans in (1, "T") else np.conjugate(a), -1, -2), not lower
    op = partial(SolveTriangular, lower=bool(lower), unit_diagonal=bool(unit_diagonal))
    return _solved(op, a, b)


def _solved(op: Callable[..., Tensor], a: Any, b: Any) -> Any:
    dtype = _working_type(a, b)
    if np.ndim(b) == 1:
        return _solved(op, a, np.reshape(b, (-1, 1)))[..., 0]
    if np.shape(b)[-2:-1] != np.shape(a)[-1:]:
        raise Refused(f"cannot solve for shapes {np.shape(a)} and {np.shape(b)}")
    sides, own = [_tensor(x, dtype) for x in (a, b)], 2 + (dtype.kind == "c")
    batch = common_shape(*(x.shape[:-own] for x in sides))
    left, right = (broadcast(x, batch + x.shape[-own:]) for x in sides)
    return _value(op(left, right, is_complex=dtype.kind == "c"), dtype)


def _factors(kind: str, real: tuple[int, ...], a: Any, **options: Any) -> Any:
    """`real` has the results that are real for a complex matrix."""
    dtype = _working_type(a, square=kind not in ("qr", "svd"))
    sample = getattr(np.linalg, kind)(np.eye(1), **options)  # numpy checks the options.
    found = factorize(kind, _tensor(a, dtype), is_complex=dtype.kind == "c", **options)
    values = [_value(x, part_type(dtype) if k in real else dtype) for k, x in enumerate(found)]
    return type(sample)(*values) if isinstance(sample, tuple) else values[0]


@_traces_both(np.linalg.cholesky)
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    return _factors("cholesky", (), a, upper=bool(upper))


@_traces_both(np.linalg.det)
def _det(a: Any) -> Any:
    return _factors("det", (), a)


@_traces_both(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    return _factors("slogdet", (1,), a)


@_traces_both(np.linalg.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Refused(f"np.linalg.qr is traced in the modes reduced, complete and r, not {mode!r}")
    return _factors("qr", (), a, mode=mode)


@_traces_both(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    return _factors("eigh", (0,), a, UPLO=UPLO)


@_traces_both(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _factors("eigvalsh", (0,), a, UPLO=UPLO)


@_traces_both(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    options = {"full_matrices": bool(full_matrices), "compute_uv": bool(compute_uv)}
    return _factors("svd", (int(bool(compute_uv)),), a, **options)


@_traces_both(np.linalg.svdvals)
def _svdvals(x: Any) -> Any:
    return _svd(x, compute_uv=False)
