"""Ops on each element, with PyTorch's promotion of types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.composite import checked
from eqsat.arrays.operands import BOOL
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.table import Like, cast, promoted, reads

_SAME_NAME = "abs ceil copysign cos cosh exp exp2 expm1 floor fmax fmin hypot log log10 log1p log2"
_SAME_NAME += " logaddexp maximum minimum reciprocal sin sinh sqrt tan tanh trunc cbrt"
_SAME_NAME += " acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor"
_SAME_NAME += " bitwise_not bitwise_left_shift bitwise_right_shift"
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: partial(neural.applied, name) for name in ("erf", "erfc", "rsqrt")},
    **dict.fromkeys(["__lshift__", "shift_left"], np.left_shift),
    **dict.fromkeys(["__rshift__", "shift_right_arithmetic"], np.right_shift),
    "neg": np.negative,
    "mul": np.multiply,
    "true_divide": np.divide,
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "relu": neural.relu,
    "sigmoid": neural.sigmoid,
    "silu": neural.silu,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
}
_TESTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("isnan", "isinf", "isfinite", "signbit")},
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _arithmetic(function: Callable[..., Any], out: Like, *xs: Any) -> Any:
    return function(*_operands(out, *xs))


def _operands(out: Like, *xs: Any) -> list[Any]:
    """An array is rounded to the result's type first, but a Python number is not."""
    return [cast(cast(x, out.dtype) if isinstance(x, Traced) else x, out.working) for x in xs]


def _test(function: Callable[..., Any], _: Like, *xs: Any) -> Any:
    return function(*promoted(*xs))


def _logical(function: Callable[..., Any], _: Like, *xs: Any) -> Any:
    return function(*(cast(x, BOOL) for x in xs))


for _name, _function in _ARITHMETIC.items():
    reads(_name)(partial(_arithmetic, _function))
for _name, _function in _TESTS.items():
    reads(_name)(partial(_test, _function))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    reads(_name)(partial(_logical, getattr(np, _name)))


def scaled(x: Any, factor: Any) -> Any:
    return x if type(factor) in (int, float) and factor == 1 else x * cast(factor, x.dtype)


@reads("add")
def _add(out: Like, a: Any, b: Any, alpha: Any = 1) -> Any:
    a, b = _operands(out, a, b)
    return a + scaled(b, alpha)


@reads("sub")
def _sub(out: Like, a: Any, b: Any, alpha: Any = 1) -> Any:
    a, b = _operands(out, a, b)
    return a - scaled(b, alpha)


@reads("rsub")
def _rsub(out: Like, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _sub(out, b, a, alpha)


def _divided(out: Like, a: Any, b: Any) -> list[Any]:
    a, b = _operands(out, a, b)
    return [a, b if b.dtype.kind == "f" else checked(b != 0, b, "integer division by zero")]


@reads("aten.div")
def _div(out: Like, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    a, b = _divided(out, a, b)
    if rounding_mode != "trunc":
        return a // b if rounding_mode else a / b
    return (
        np.trunc(cast(a / b, out.dtype).astype(a.dtype))
        if a.dtype.kind == "f"
        else (a - np.fmod(a, b)) // b
    )


reads("floor_divide")(partial(_div, rounding_mode="floor"))
reads("remainder")(lambda out, a, b: np.remainder(*_divided(out, a, b)))
reads("fmod")(lambda out, a, b: np.fmod(*_divided(out, a, b)))


@reads("prims.div")
def _primitive_div(out: Like, a: Any, b: Any) -> Any:
    return _div(out, a, b, None if out.working.kind == "f" else "trunc")


@reads("pow")
def _pow(out: Like, base: Any, exponent: Any) -> Any:
    if out.dtype == BOOL:
        return cast(base, BOOL) | ~cast(exponent, BOOL)
    x, n = _operands(out, base, exponent)
    if type(exponent) in (int, float) and x.dtype.kind == "f" and exponent in (-0.5, -2):
        return neural.applied("rsqrt", x) if exponent == -0.5 else 1 / (x * x)
    if x.dtype.kind != "i" or type(exponent) is int:
        return np.power(x, n)
    return where(n >= 0, np.power(x, np.maximum(n, 0)), where(abs(x) == 1, np.power(x, n & 1), 0))


@reads("sign", "sgn")
def _sign(out: Like, x: Any) -> Any:
    """That of NaN is 0."""
    [x] = _operands(out, x)
    return x if x.dtype == BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@reads("round")
def _round(out: Like, x: Any, decimals: int = 0) -> Any:
    return np.round(cast(x, out.working), decimals)


@reads("clamp")
def _clamp(out: Like, x: Any, min: Any = None, max: Any = None) -> Any:
    x = cast(x, out.working)
    x = x if min is None else np.maximum(x, cast(min, x.dtype))
    return x if max is None else np.minimum(x, cast(max, x.dtype))


@reads("where")
def _where(out: Like, condition: Any, a: Any, b: Any) -> Any:
    return where(condition, cast(a, out.dtype), cast(b, out.dtype))


@reads("masked_fill")
def _masked_fill(out: Like, x: Any, mask: Any, value: Any) -> Any:
    return _where(out, mask, value, x)


@reads("gelu")
def _gelu(_: Like, x: Any, approximate: str = "none") -> Any:
    return neural.gelu(x, approximate == "tanh")


@reads("gelu_backward")
def _gelu_backward(out: Like, grad: Any, x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return NotImplemented
    grad, x = _operands(out, grad, x)
    below = 0.5 * (1 + neural.erf(x * math.sqrt(0.5)))
    return grad * (below + x * np.exp(x * x * -0.5) * math.sqrt(0.5 / math.pi))


@reads("_assert_async")
def _assert(_: None, condition: Any, assert_msg: str = "an assertion failed") -> Any:
    holds = cast(condition, BOOL)
    return checked(holds, holds, assert_msg)


@reads("_assert_tensor_metadata")
def _checked_in_tracing(*_: Any, **__: Any) -> None:
    pass
