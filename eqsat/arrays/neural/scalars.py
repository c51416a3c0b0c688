"""Activations, and the scalar ops that numpy has no name for."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from eqsat.arrays.formulas import FORMULAS
from eqsat.arrays.operands import BOOL, pointwise
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.ir.scalar import Scalar, apply
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.types import DType


def applied(op: str | Callable[..., Scalar], *xs: Any, to: Any = None) -> Any:
    """A scalar op of the IR, or a function that builds on them, at each position of `xs`.

    They broadcast, and a number takes the type of the first array. `to` is the result's dtype,
    where the op is a cast or the function gives another.
    """
    first = next(x.dtype for x in xs if isinstance(x, Traced))
    types = [x.dtype if isinstance(x, Traced) else first for x in xs]
    if to is None:
        to = BOOL if isinstance(op, str) and OPS[op].result == "bool" else first
    formula = partial(apply, op, to=DType.of(np.dtype(to))) if isinstance(op, str) else op
    return pointwise(formula, xs, types, to)


def widened(x: Any) -> Any:
    """An array of 16-bit floats as f32. Anything else stays."""
    is_half = isinstance(x, Traced) and DType.of(x.dtype) in (DType.f16, DType.bf16)
    return x.astype(np.float32) if is_half else x


def in_f32(layer: Callable[..., Any]) -> Callable[..., Any]:
    """Widen a layer's arguments, and round its result to the type of the first."""

    @wraps(layer)
    def wide(x: Any, *args: Any, **options: Any) -> Any:
        named = {name: widened(value) for name, value in options.items()}
        return layer(widened(x), *map(widened, args), **named).astype(x.dtype)

    return wide


def erf(x: Any) -> Any:
    return applied("erf", x)


def relu(x: Any) -> Any:
    """NaN stays. A comparison and a choice are fewer instructions than `maximumf`."""
    zero = np.zeros((), x.dtype)
    return where(x <= zero, zero, x)


@in_f32
def sigmoid(x: Any) -> Any:
    return applied(FORMULAS["f"]["expit"], x)


@in_f32
def silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


@in_f32
def softplus(x: Any) -> Any:
    return relu(x) + np.log1p(np.exp(-abs(x)))


@in_f32
def gelu(x: Any, approximate: bool = False) -> Any:
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
