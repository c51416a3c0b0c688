"""Ops that work on each position by itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from eqsat.arrays import deciding, neural
from eqsat.arrays.neural import applied, in_f32, widened
from eqsat.arrays.shapes import respelled
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.registry import ML, microsoft, op
from eqsat.formats.onnx.sizing import tidied
from eqsat.formats.onnx.tensors import bits_of, dtype_of, is_float
from eqsat.ir.attributes import replaced

_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name.lower()) for name in ["Abs", "Ceil", "Floor", "Sign", "Sqrt"]},
    **{name: getattr(np, name.lower()) for name in ["Exp", "Expm1", "Log", "Log1p", "IsNaN"]},
    **{name: getattr(np, name.lower()) for name in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan"]},
    **{f"A{name}h": getattr(np, f"arc{name}h") for name in ["sin", "cos", "tan"]},
    "BitwiseNot": np.invert,
    "Erf": neural.erf,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Relu": neural.relu,
    "Round": np.rint,
    "Sigmoid": neural.sigmoid,
    "Softplus": neural.softplus,
    "Softsign": in_f32(lambda x: x / (1 + abs(x))),
    "Mish": in_f32(lambda x: x * np.tanh(neural.softplus(x))),
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, f"logical_{name.lower()}") for name in ["And", "Or", "Xor"]},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ["And", "Or", "Xor"]},
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
_VARIADIC: dict[str, Callable[..., Any]] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def _aligned(*xs: Any) -> list[Any]:
    """Dynamic axes must be equal to those that they meet, but for one that is at most 1.

    That is what `x[-1:]` or `x[i : i + 1]` has, and it spreads.
    """
    found = list(xs)
    for k, x in enumerate(xs):
        for axis in (a for a in range(-x.ndim, 0) if not isinstance(x.dims[a], int)):
            met = {y.dims[axis] for y in xs if y.ndim >= -axis} - {1, x.dims[axis]}
            if met and deciding.proves(1 - x.dims[axis]):
                dims = replaced(found[k].dims, x.ndim + axis, 1)
                problem = f"an empty axis of shape {x.dims} cannot be broadcast"
                found[k] = Traced(respelled(found[k].tensor, dims, problem), x.dtype)
    return found


for _name, _function in _UNARY.items():
    op(_name)(partial(lambda function, x: function(x), _function))
for _name, _function in _BINARY.items():
    op(_name)(partial(lambda function, a, b: function(*_aligned(a, b)), _function))
for _name, _function in _VARIADIC.items():
    op(_name)(partial(lambda function, *xs: reduce(function, _aligned(*xs)), _function))


@op("Mean")
@in_f32
def _mean(*xs: Any) -> Any:
    return reduce(np.add, xs) / len(xs)


@op("Div")
def _divide(a: Any, b: Any) -> Any:
    a, b = _aligned(a, b)
    return a / b if is_float(a) else applied("divui" if a.dtype.kind == "u" else "divsi", a, b)


@op("Mod")
def _mod(a: Any, b: Any, *, fmod: int = 0) -> Any:
    if is_float(a):
        return (np.fmod if fmod else np.remainder)(widened(a), widened(b)).astype(a.dtype)
    if a.dtype.kind == "u" or fmod:
        return applied("remui" if a.dtype.kind == "u" else "remsi", a, b)
    return a - applied("floordivsi", a, b) * b


@op("Pow")
def _power(x: Any, exponent: Any) -> Any:
    if is_float(x):
        wide = widened(x).astype(np.float64 if exponent.dtype == np.float64 else widened(x).dtype)
        return np.power(wide, exponent.astype(wide.dtype)).astype(x.dtype)
    if is_float(exponent):
        return np.power(x.astype(np.float64), exponent.astype(np.float64)).astype(x.dtype)
    return applied("ipowi", x, exponent.astype(x.dtype))


@op("BitShift")
def _shift(x: Any, count: Any, *, direction: str) -> Any:
    return {"LEFT": np.left_shift, "RIGHT": np.right_shift}[direction](x, count)


@op("IsInf")
def _is_inf(x: Any, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & where(widened(x) < 0, bool(detect_negative), bool(detect_positive))


@op("Where")
def _where(condition: Any, a: Any, b: Any) -> Any:
    return where(*_aligned(condition, a, b))


@op("Clip")
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """NaN stays. Where the bounds cross, the upper one holds."""
    for is_beyond, bound in (np.less, min), (np.greater, max):
        if bound is not None:
            limit = bound.reshape(()) if isinstance(bound, Traced) else np.asarray(bound, x.dtype)
            x = where(is_beyond(x, limit), limit, x)
    return x


def cast(x: Any, dtype: np.dtype[Any]) -> Any:
    if (x.dtype, bits_of(x.dtype)) == (dtype, bits_of(dtype)):
        return x
    y = (tidied(x) if is_float(dtype.type(0)) else x).astype(dtype)
    if (spare := 8 - bits_of(dtype)) > 0:
        y = applied("shrsi" if dtype.kind == "i" else "shrui", applied("shli", y, spare), spare)
    return Traced(y.tensor, dtype)


@op("Cast")
def _cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    """The other attributes concern only floats of 8 bits."""
    return cast(x, dtype_of(to))


@op("CastLike")
def _cast_like(x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return cast(x, like.dtype)


@op("BitCast")
def _bit_cast(x: Any, *, to: int) -> Any:
    dtype = dtype_of(to)
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    return applied("bitcast", x, to=dtype) if is_float(x) or dtype.kind in "fV" else x.astype(dtype)


@op("LeakyRelu")
@in_f32
def _leaky_relu(x: Any, *, alpha: float = 0.01) -> Any:
    return where(x < 0, x * alpha, x)


@op("PRelu")
def _prelu(x: Any, slope: Any) -> Any:
    return where(x < np.zeros((), x.dtype), x * slope, x)


@op("ThresholdedRelu")
@in_f32
def _thresholded_relu(x: Any, *, alpha: float = 1.0) -> Any:
    return where(x > alpha, x, 0)


@op("Elu")
@in_f32
def _elu(x: Any, *, alpha: float = 1.0) -> Any:
    return where(x < 0, alpha * np.expm1(x), x)


@op("Selu")
@in_f32
def _selu(x: Any, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Any:
    return gamma * _elu(x, alpha=alpha)


@op("HardSigmoid")
@in_f32
def _hard_sigmoid(x: Any, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return clip(alpha * x + beta, 0, 1)


@op("HardSwish")
@in_f32
def _hard_swish(x: Any) -> Any:
    return x * _hard_sigmoid(x, alpha=1 / 6)


@op("Gelu")
def _gelu(x: Any, *, approximate: str = "none") -> Any:
    return neural.gelu(x, {"none": False, "tanh": True}[approximate])


@microsoft("Gelu", "BiasGelu")
@in_f32
def _bias_gelu(x: Any, bias: Any = None) -> Any:
    return neural.gelu(x if bias is None else x + bias)


@microsoft("FastGelu")
@in_f32
def _fast_gelu(x: Any, bias: Any = None) -> Any:
    return neural.gelu(x if bias is None else x + bias, approximate=True)


@microsoft("QuickGelu")
@in_f32
def _quick_gelu(x: Any, *, alpha: float = 1.702) -> Any:
    return x * neural.sigmoid(alpha * x)


@microsoft("BiasSplitGelu")
@in_f32
def _bias_split_gelu(x: Any, bias: Any) -> Any:
    value, gate = np.split(x + bias, 2, -1)
    return value * neural.gelu(gate)


@microsoft("BiasAdd")
def _bias_add(x: Any, bias: Any, skip: Any) -> Any:
    return x + bias + skip


@op("Binarizer", domain=ML)
def _binarizer(x: Any, *, threshold: float = 0.0) -> Any:
    return (x > threshold).astype(x.dtype)
