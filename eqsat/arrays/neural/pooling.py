"""Reductions over a window that slides along the last axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.neural.scalars import in_f32
from eqsat.arrays.neural.windows import Sliding, padded, patches
from eqsat.arrays.numbers import number, numbers, shape_of
from eqsat.arrays.operands import position
from eqsat.arrays.selections import extremes
from eqsat.arrays.ufuncs import where
from eqsat.ir import sizes


def _taps(kernel: Sequence[Any]) -> tuple[int, ...]:
    return tuple(range(-len(kernel), 0))


def max_pool(x: Any, kernel: Sequence[Any], sliding: Sliding) -> Any:
    lowest = np.asarray(extremes(x.dtype)[0], x.dtype)
    return patches(x, kernel, sliding, lowest).max(_taps(kernel), initial=lowest)


def max_pool_indices(x: Any, kernel: Sequence[Any], sliding: Sliding) -> Any:
    """Where in its flattened image each maximum is: the first such place, or the last NaN."""
    image, taps = x.dims[x.ndim - len(kernel) :], _taps(kernel)
    flat = position((sizes.product(image),), 0).reshape(numbers(image))
    places, values = patches(flat, kernel, sliding, -1), patches(x, kernel, sliding)
    is_peak = values == np.expand_dims(max_pool(x, kernel, sliding), taps)
    nowhere = np.iinfo(np.int64).max
    first: Any = where(is_peak & (places >= 0), places, nowhere).min(taps, initial=nowhere)
    last_nan = where(np.isnan(values), places, -1).max(taps, initial=-1)
    return where(first == nowhere, last_nan, first)


@in_f32
def sum_pool(x: Any, kernel: Sequence[Any], sliding: Sliding) -> Any:
    return patches(x, kernel, sliding).sum(_taps(kernel), x.dtype)


@in_f32
def average_pool(x: Any, kernel: Sequence[Any], sliding: Sliding, counts_pads: bool = True) -> Any:
    return sum_pool(x, kernel, sliding) / pool_counts(x, kernel, sliding, counts_pads)


def pool_counts(x: Any, kernel: Sequence[Any], sliding: Sliding, counts_pads: bool) -> Any:
    """The elements in each window. What hangs over the padding in ceil mode never counts."""
    zeros = [0] * len(kernel)
    if not sliding.ceil_mode and (counts_pads or sliding.pads == (tuple(zeros),) * 2):
        return number(sizes.product(shape_of(kernel)))
    ones = np.ones_like(x, shape=x.shape[x.ndim - len(kernel) :])
    inside = padded(ones, sliding.low, sliding.high, value=int(counts_pads))
    counts = sum_pool(inside, kernel, sliding._replace(low=zeros, high=zeros))
    return counts[tuple(map(slice, numbers(sliding.counts(ones.dims, shape_of(kernel)))))]
