"""The ufuncs of complex numbers, and the other functions that mix their parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays.complexes import COMPLEX, joined, part_type, split, type_of
from eqsat.arrays.dispatch import TRACERS, StandIn, traces
from eqsat.arrays.operands import is_weak, lift
from eqsat.arrays.refusals import Refused

Pair = tuple[Any, Any]
_MULTIPLIED_POWERS = 100
"""numpy multiplies for a whole exponent below this."""


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Pair:
    return a * c - b * d, a * d + b * c


def _divide(a: Any, b: Any, c: Any, d: Any) -> Pair:
    """Smith's method, as in numpy, which squares nothing."""
    is_wide, is_zero = abs(c) >= abs(d), (c == 0) & (d == 0)
    large, small = np.where(is_wide, c, d), np.where(is_wide, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = np.where(is_wide, a + b * ratio, a * ratio + b) * scale
    imag = np.where(is_wide, b - a * ratio, b * ratio - a) * scale
    return np.where(is_zero, a / abs(c), real), np.where(is_zero, b / abs(c), imag)


def _exp(a: Any, b: Any) -> Pair:
    """Where the magnitude would overflow, a part may not, so it is applied in two halves."""
    is_large = a > math.log(np.finfo(a.dtype).max) - 1
    size = np.exp(np.where(is_large, a / 2, a))
    rest = np.where(is_large, size, 1)
    b = np.where((a == -np.inf) & ~np.isfinite(b), 0, b)
    real = np.where((a == np.inf) & ~np.isfinite(b), a, size * np.cos(b) * rest)
    return real, np.where(b == 0, b, size * np.sin(b) * rest)


def _log(a: Any, b: Any) -> Pair:
    return np.log(np.hypot(a, b)), np.arctan2(b, a)


def _sqrt(a: Any, b: Any) -> Pair:
    scale = np.where(np.maximum(abs(a), abs(b)) > 1, a.dtype.type(0.25), 4)  # Against overflow.
    large = np.sqrt((abs(a * scale) + np.hypot(a * scale, b * scale)) / 2) / np.sqrt(scale)
    small = np.where(large == 0, 0, abs(b) / large / 2)
    real, imag = np.where(a < 0, small, large), np.where(a < 0, large, small)
    return np.where(np.isinf(b), np.inf, real), np.where(np.isinf(b), b, np.copysign(imag, b))


def _power(a: Any, b: Any, c: Any, d: Any) -> Pair:
    real, imag = _exp(*_multiply(*_log(a, b), c, d))
    is_zero, is_one = (a == 0) & (b == 0), (c == 0) & (d == 0)
    at_zero = np.where(c > 0, a.dtype.type(0), np.nan)
    real, imag = np.where(is_zero, at_zero, real), np.where(is_zero, at_zero, imag)
    return np.where(is_one, 1, real), np.where(is_one, 0, imag)


def _whole_power(z: Pair, n: int) -> Pair:
    if n <= 0:
        one = np.ones_like(z[0]), np.zeros_like(z[0])
        found = _divide(*one, *_whole_power(z, -n)) if n else one
        return found[0] if not n else np.where(np.isnan(found[1]), np.nan, found[0]), found[1]
    if n == 1:
        return z
    even = _whole_power(_multiply(*z, *z), n // 2)
    return _multiply(*z, *even) if n % 2 else even


def _scaled(factor: Any, zero: Any) -> Any:
    """A product that is 0 where its second factor is, even if the first has overflowed."""
    return np.where(zero == 0, zero * np.copysign(1, factor), factor * zero)


def _sinh(a: Any, b: Any) -> Pair:
    return np.sinh(a) * np.cos(b), _scaled(np.cosh(a), np.sin(b))


def _cosh(a: Any, b: Any) -> Pair:
    return np.cosh(a) * np.cos(b), _scaled(np.sinh(a), np.sin(b))


def _tanh(a: Any, b: Any) -> Pair:
    t, u = np.tanh(a), np.tan(b)
    below = 1 + (t * u) ** 2
    return t * (1 + u * u) / below, u / np.cosh(a) ** 2 / below


def _turned(function: Callable[..., Pair], a: Any, b: Any) -> Pair:
    """`-i * function(i * z)`."""
    real, imag = function(-b, a)
    return imag, -real


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "subtract": lambda a, b, c, d: (a - c, b - d),
    "multiply": _multiply,
    "divide": _divide,
    "power": _power,
    "negative": lambda a, b: (-a, -b),
    "positive": lambda a, b: (a, b),
    "conjugate": lambda a, b: (a, -b),
    "square": lambda a, b: _multiply(a, b, a, b),
    "reciprocal": lambda a, b: _whole_power((a, b), -1),
    "rint": lambda a, b: (np.rint(a), np.rint(b)),
    "absolute": np.hypot,
    "exp": _exp,
    "log": _log,
    "log2": lambda a, b: tuple(x * math.log2(math.e) for x in _log(a, b)),
    "log10": lambda a, b: tuple(x * math.log10(math.e) for x in _log(a, b)),
    "sqrt": _sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": partial(_turned, _sinh),
    "cos": lambda a, b: _cosh(-b, a),
    "tan": partial(_turned, _tanh),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda a, b: np.isnan(a) | np.isnan(b),
    "isinf": lambda a, b: np.isinf(a) | np.isinf(b),
    "isfinite": lambda a, b: np.isfinite(a) & np.isfinite(b),
}


@COMPLEX.traces(np.ufunc.__call__)
def _call(ufunc: np.ufunc, *inputs: Any, dtype: Any = None) -> Any:
    if ufunc.__name__ not in FORMULAS:
        raise Refused(f"np.{ufunc.__name__} of complex numbers cannot be traced")
    given = [complex if type(x) is complex else float if is_weak(x) else type_of(x) for x in inputs]
    fixed: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),)}
    working = part_type(ufunc.resolve_dtypes((*given, None), **fixed)[0])
    pairs, last = [split(x, working) for x in inputs], inputs[-1]
    is_known = not isinstance(last, StandIn) and not np.ndim(last)
    if ufunc is np.power and is_known and last in range(1 - _MULTIPLIED_POWERS, _MULTIPLIED_POWERS):
        found = _whole_power(pairs[0], int(last.real))
    else:
        found = FORMULAS[ufunc.__name__](*(part for pair in pairs for part in pair))
    return joined(*found) if type(found) is tuple else found


COMPLEX.tracers[np.ufunc.outer] = lambda ufunc, a, b: ufunc(
    np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b
)


@traces(np.imag)
def _imag(val: Any) -> Any:
    zeros: Any = np.broadcast_to(lift(val.dtype.type(0)), val.shape)
    return zeros[()] if val.is_scalar else zeros


@traces(np.angle)
@COMPLEX.traces(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


@COMPLEX.traces(np.var)
def _var(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return a.real.var(axis, ddof=ddof, keepdims=keepdims) + a.imag.var(
        axis, ddof=ddof, keepdims=keepdims
    )


@COMPLEX.traces(np.std)
def _std(a: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_var(a, axis, ddof=ddof, keepdims=keepdims))


@COMPLEX.traces(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return np.linalg.norm(abs(x), ord, axis, keepdims)


@COMPLEX.traces(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@COMPLEX.traces(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    return _isclose(a, b, rtol, atol).all()


COMPLEX.tracers[np.cov] = lambda *args, **named: TRACERS[np.cov](*args, **named)
