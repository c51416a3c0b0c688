"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.neural import Sliding, widened
from eqsat.arrays.operands import position
from eqsat.arrays.scatter import scattered
from eqsat.frontends.pytorch.ops.table import Like, reads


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
    if transposed:
        return NotImplemented
    grad, x, weight = map(widened, (grad, x, weight))
    rank, kernel = x.ndim - 2, weight.shape[2:]
    sliding = _sliding(rank, stride, padding, dilation)
    reached = zip(grad.shape[2:], sliding.strides, sliding.spans(kernel), sliding.low, x.shape[2:])
    cut = sliding._replace(high=[(m - 1) * s + span - low - n for m, s, span, low, n in reached])
    of_x = outs[0] and neural.transposed_convolution(grad, weight, None, cut, groups)
    places, taps = "pqr"[:rank], "tuv"[:rank]
    by_group = (
        y.reshape(y.shape[0], groups, y.shape[1] // groups, *y.shape[2:])
        for y in (grad, neural.patches(x, kernel, sliding))
    )
    of_weight = np.einsum(f"ngf{places},ngc{places}{taps}->gfc{taps}", *by_group)
    return of_x, of_weight.reshape(weight.shape), grad.sum((0, *range(2, x.ndim)))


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
    images = np.prod(x.shape[:-rank], dtype=object)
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
    if widened(x).dtype.kind != "f":
        return NotImplemented
    kernel = _each(kernel_size, rank)
    sliding = _sliding(rank, stride or kernel, padding, 1, ceil_mode)
    if divisor_override:
        return neural.sum_pool(widened(x), kernel, sliding) / divisor_override
    return neural.average_pool(x, kernel, sliding, count_include_pad)


def _adaptive_average_pool(_: Like, x: Any, output_size: Sequence[int]) -> Any:
    """One axis at a time."""
    x = widened(x)
    for axis, count in enumerate(output_size, x.ndim - len(output_size)):
        n, lines = x.shape[axis], np.moveaxis(x, axis, -1)
        if count == 1 or (type(n) is int and n % count == 0):
            means = lines.reshape(*lines.shape[:-1], count, n // count).mean(-1)
        else:
            ends = ((k * n // count, ((k + 1) * n + count - 1) // count) for k in range(count))
            means = np.stack([lines[..., start:stop].mean(-1) for start, stop in ends], -1)
        x = np.moveaxis(means, -1, axis)
    return x


for _rank in (2, 3):
    reads(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    reads(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    reads(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    reads(f"_adaptive_avg_pool{_rank}d")(_adaptive_average_pool)
