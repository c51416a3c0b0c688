"""Random ops. Each number is a hash of its op, its place, and how many calls have gone before."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.neural import applied, widened
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import BOOL, lift, position
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.movement import reshaped
from eqsat.formats.onnx.registry import Node, op
from eqsat.formats.onnx.sizing import known, reading
from eqsat.formats.onnx.tensors import dtype_of
from eqsat.ir import sizes
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Global
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

_NAME = "random_calls"
CALLS = Global(_NAME, TensorType((), DType.i64), True, True)


def stores() -> tuple[tuple[str, Tensor], ...]:
    return ((_NAME, CALLS + 1),)


def _mixed(key: Any, count: Any) -> Any:
    """Number `count` of the SplitMix64 stream that starts at `key`."""
    x = key + (count.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        x = (x ^ applied("shrui", x, shift)) * factor
    return x


def _uniform(shape: Shape, seed: float | None, stream: int = 0) -> Any:
    """Multiples of 2**-24 from 0, and under 1."""
    now = reading()
    now.draws += 1
    key = lift(np.uint64(now.draws) if seed is None else np.float64(seed).view(np.uint64))
    for count in lift(stream), Traced(CALLS, np.int64), *(lift(number(n)) for n in now.counters):
        key = _mixed(key, count)
    bits = applied("shrui", _mixed(key, position((sizes.product(shape),), 0)), 40)
    return reshaped(bits.astype(np.int32).astype(np.float32) * 2.0**-24, shape)


def _draws(shape: Shape, dtype: Any, low: float, high: float, seed: float | None) -> Any:
    return (_uniform(shape, seed) * (high - low) + low).astype(dtype)


def _normal(shape: Shape, dtype: Any, mean: float, scale: float, seed: float | None) -> Any:
    radius = np.sqrt(-2 * np.log(1 - _uniform(shape, seed)))
    return (radius * np.cos(2 * math.pi * _uniform(shape, seed, 1)) * scale + mean).astype(dtype)


@op("RandomUniform")
def _random_uniform(
    *, shape: Sequence[int], dtype: int = 1, low: float = 0, high: float = 1, seed: Any = None
) -> Any:
    return _draws(tuple(shape), dtype_of(dtype), low, high, seed)


@op("RandomUniformLike")
def _uniform_like(
    x: Any, *, dtype: int = 0, low: float = 0, high: float = 1, seed: Any = None
) -> Any:
    return _draws(x.dims, dtype_of(dtype) if dtype else x.dtype, low, high, seed)


@op("RandomNormal")
def _random_normal(
    *, shape: Sequence[int], dtype: int = 1, mean: float = 0, scale: float = 1, seed: Any = None
) -> Any:
    return _normal(tuple(shape), dtype_of(dtype), mean, scale, seed)


@op("RandomNormalLike")
def _normal_like(
    x: Any, *, dtype: int = 0, mean: float = 0, scale: float = 1, seed: Any = None
) -> Any:
    return _normal(x.dims, dtype_of(dtype) if dtype else x.dtype, mean, scale, seed)


@op("Bernoulli")
def _bernoulli(p: Any, *, dtype: int = 0, seed: Any = None) -> Any:
    return (_uniform(p.dims, seed) < widened(p)).astype(dtype_of(dtype) if dtype else p.dtype)


@op("Multinomial")
def _multinomial(logits: Any, *, dtype: int = 6, sample_size: int = 1, seed: Any = None) -> Any:
    logits = widened(logits)
    running = np.cumsum(np.exp(logits - logits.max(1, keepdims=True)), 1)
    marks = _uniform((logits.dims[0], sample_size), seed) * running[:, -1:]
    return (running[:, None] <= marks[..., None]).sum(2).astype(dtype_of(dtype))


@op("Dropout")
def _dropout(
    x: Any, ratio: Any = None, training: Any = None, *, seed: Any = None, node: Node
) -> Any:
    share = lift(0.5 if ratio is None else ratio).astype(np.float32)
    if training is None or known(training) == 0 or known(share) == 0:
        return x, np.ones_like(x, BOOL if node.version >= 10 else x.dtype)
    share = where(training, share, 0)
    is_kept = _uniform(x.dims, seed) >= share
    return (widened(x) * is_kept / (1 - share)).astype(x.dtype), is_kept
