"""Convolutions and pools, with their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.neural import Sliding, widened
from eqsat.arrays.numbers import numbers, shape_of, size_of
from eqsat.arrays.operands import position
from eqsat.arrays.scatter import scattered
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.table import Like, reads
from eqsat.ir.attributes import omit


def _each(values: int | Sequence[int], rank: int) -> list[int]:
    """One value stands for every axis."""
    given = [values] if isinstance(values, int) else list(values)
    return given * rank if len(given) == 1 else given


def _sliding(rank: int, stride: Any, padding: Any, dilation: Any, ceil: bool = False) -> Sliding:
    pads = _each(padding, rank)
    return Sliding(_each(stride, rank), _each(dilation, rank), pads, pads, ceil)


@reads("convolution")
def _convolution(
    _: Any,
    x: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
) -> Any:
    sliding = _sliding(x.ndim - 2, stride, padding, dilation)
    if not transposed:
        return neural.convolution(x, weight, bias, sliding, groups)
    high = [a - b for a, b in zip(sliding.high, _each(output_padding, x.ndim - 2))]
    return neural.transposed_convolution(x, weight, bias, sliding._replace(high=high), groups)


@reads("convolution_backward")
def _convolution_backward(
    outs: list[Like | None],
    grad: Any,
    x: Any,
    weight: Any,
    _: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    output_mask: Any,
) -> Any:
    grad, x, weight = map(widened, (grad, x, weight))
    rank, kernel = x.ndim - 2, weight.shape[2:]
    sliding = _sliding(rank, stride, padding, dilation)
    small, large = (x, grad) if transposed else (grad, x)
    sliding = _reaching(sliding, kernel, small.shape[2:], large.shape[2:])
    back = neural.convolution if transposed else neural.transposed_convolution
    places, taps = "pqr"[:rank], "tuv"[:rank]
    by_group = (
        y.reshape(y.shape[0], groups, y.shape[1] // groups, *y.shape[2:])
        for y in (small, neural.patches(large, kernel, sliding))
    )
    of_weight = np.einsum(f"ngf{places},ngc{places}{taps}->gfc{taps}", *by_group)
    of_x = outs[0] and back(grad, weight, None, sliding, groups)
    return of_x, of_weight.reshape(weight.shape), grad.sum((0, *range(2, x.ndim)))


def _reaching(sliding: Sliding, kernel: Any, counts: Any, image: Any) -> Sliding:
    """With the high pads at which the last of these many windows just ends."""
    axes = zip(
        counts, sliding.strides, numbers(sliding.spans(shape_of(kernel))), sliding.low, image
    )
    high = [(count - 1) * stride + span - low - n for count, stride, span, low, n in axes]
    return sliding._replace(high=high, ceil_mode=False)


def _max_pool(
    rank: int,
    _: Any,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Any:
    x, kernel = widened(x), _each(kernel_size, rank)
    sliding = _sliding(rank, stride or kernel, padding, dilation, ceil_mode)
    return neural.max_pool(x, kernel, sliding), neural.max_pool_indices(x, kernel, sliding)


def _max_pool_backward(rank: int, out: Like, grad: Any, x: Any, *args: Any) -> Any:
    images = math.prod(x.shape[:-rank])
    places, grad = (y.reshape(images, -1) for y in (args[-1], widened(grad)))
    zeros = np.zeros_like(grad, shape=x.reshape(images, -1).shape)
    total = scattered(zeros, {0: position(places.dims, 0), 1: places}, grad, np.add)
    return total.reshape(out.shape)


def _average_pool(
    rank: int,
    _: Like,
    x: Any,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    kernel = _each(kernel_size, rank)
    sliding = _sliding(rank, stride or kernel, padding, 1, ceil_mode)
    if x.dtype.kind == "i":
        total = neural.sum_pool(x, kernel, sliding)
        count = divisor_override or neural.pool_counts(x, kernel, sliding, count_include_pad)
        return (total - np.fmod(total, count)) // count
    if divisor_override:
        return neural.sum_pool(widened(x), kernel, sliding) / divisor_override
    return neural.average_pool(x, kernel, sliding, count_include_pad)


def _average_pool_backward(
    rank: int,
    out: Like,
    grad: Any,
    x: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Any:
    x, kernel = widened(x), _each(kernel_size, rank)
    sliding = _sliding(rank, stride or kernel, padding, 1, ceil_mode)
    counts = divisor_override or neural.pool_counts(x, kernel, sliding, count_include_pad)
    shares = (widened(grad) / counts).reshape(math.prod(x.shape[:-rank]), 1, *grad.shape[-rank:])
    sliding = _reaching(sliding, kernel, grad.shape[-rank:], x.shape[-rank:])
    ones = np.ones_like(x, shape=(1, 1, *kernel))
    return neural.transposed_convolution(shares, ones, None, sliding).reshape(out.shape)


def _bins(length: Any, count: Any) -> tuple[Any, Any]:
    """The places of each adaptive window, and which count. A short one repeats its last."""
    widest = length // count + (0 if size_of(length % count) == 0 else 2)
    k, tap = (position(shape_of([count, widest]), axis) for axis in (0, 1))
    start, stop = k * length // count, ((k + 1) * length + count - 1) // count
    places = start + tap
    return np.minimum(places, stop - 1), places < stop


def _adaptive_max_pool(_: Any, x: Any, output_size: Sequence[int]) -> Any:
    """The index is of the first maximum, or the last NaN."""
    rank, image = len(output_size), x.shape[-len(output_size) :]
    bins = [_bins(n, count)[0] for n, count in zip(image, output_size)]
    apart = [np.expand_dims(b, omit(range(2 * rank), (k, rank + k))) for k, b in enumerate(bins)]
    places: Any = sum(at * math.prod(image[k + 1 :]) for k, at in enumerate(apart))
    taps = tuple(range(-rank, 0))
    values = neural.taken(widened(x).reshape(*x.shape[:-rank], math.prod(image)), -1, places)
    peak, last_nan = values.max(taps, keepdims=True), where(values != values, places, -1).max(taps)
    first = where(values == peak, places, math.prod(image)).min(taps)
    return peak, where(last_nan < 0, first, last_nan)


def _adaptive_average_pool(_: Like, x: Any, output_size: Sequence[int]) -> Any:
    """One axis at a time."""
    x = widened(x)
    for axis, count in enumerate(output_size, x.ndim - len(output_size)):
        n, lines = x.shape[axis], np.moveaxis(x, axis, -1)
        if size_of(n % count) == 0:
            means = lines.reshape(*lines.shape[:-1], count, n // count).mean(-1)
        else:
            places, is_inside = _bins(n, count)
            total = where(is_inside, neural.taken(lines, -1, places), 0).sum(-1)
            means = total / is_inside.sum(-1).astype(x.dtype)
        x = np.moveaxis(means, -1, axis)
    return x


for _rank in (2, 3):
    reads(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    reads(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    reads(f"adaptive_max_pool{_rank}d")(_adaptive_max_pool)
    reads(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    reads(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    reads(f"_adaptive_avg_pool{_rank}d")(_adaptive_average_pool)
