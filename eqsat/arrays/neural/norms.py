"""Layers that scale values by a reduction of their neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.neural.scalars import applied, in_f32, widened
from eqsat.arrays.ufuncs import where


@in_f32
def softmax(x: Any, axis: Any = -1, *, safe: bool = False) -> Any:
    """With `safe`, a row that is all -inf gives zeros, and not NaN."""
    peak = x.max(axis, keepdims=True, initial=-np.inf)
    terms = np.exp(x - (where(peak == -np.inf, 0, peak) if safe else peak))
    total = terms.sum(axis, keepdims=True)
    return terms / (where(peak == -np.inf, 1, total) if safe else total)


@in_f32
def log_softmax(x: Any, axis: Any = -1) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def standardized(x: Any, axes: Sequence[int], epsilon: float) -> tuple[Any, Any, Any]:
    """`(x - mean) * scale`, with that mean and scale, which keep their axes. None is narrowed."""
    x = widened(x)
    mean = x.mean(tuple(axes), keepdims=True)
    centred = x - mean
    scale = applied("rsqrt", (centred * centred).mean(tuple(axes), keepdims=True) + epsilon)
    return centred * scale, mean, scale


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def per_channel(values: Any, x: Any) -> Any:
    """A vector, shaped to broadcast along the channels of `x`. None stays."""
    return None if values is None else values.reshape(*values.shape, *[1] * (x.ndim - 2))


@in_f32
def layer_norm(
    x: Any, axes: Sequence[int], weight: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Any:
    return _affine(standardized(x, axes, epsilon)[0], weight, bias)


@in_f32
def rms_norm(x: Any, axes: Sequence[int], weight: Any = None, epsilon: float = 1e-5) -> Any:
    scale = applied("rsqrt", (x * x).mean(tuple(axes), keepdims=True) + epsilon)
    return _affine(x * scale, weight, None)


@in_f32
def group_norm(
    x: Any, groups: int, weight: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Any:
    batch, channels, *image = x.shape
    grouped = x.reshape(batch, groups, channels // groups, *image)
    y = standardized(grouped, range(2, grouped.ndim), epsilon)[0].reshape(x.shape)
    return _affine(y, per_channel(weight, x), per_channel(bias, x))


@in_f32
def batch_norm(
    x: Any, mean: Any, variance: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-5
) -> Any:
    """With the given statistics of each channel."""
    scale = _affine(1 / np.sqrt(variance + epsilon), weight, None)
    return _affine(x - per_channel(mean, x), per_channel(scale, x), per_channel(bias, x))
