"""Faster forms of `primitives`, for numpy source. A standalone module carries those it calls."""

import functools
import math
from typing import Any

import numpy as np

from eqsat.ir.primitives import checked, contract, maximum, minimum, reduce_pairwise, wide


def strided(x: Any, shape: tuple[int, ...], *indices: tuple[int, tuple[int, ...]]) -> Any:
    """A view that reads each axis of `x` from a start, with a step for each axis of the view."""
    if 0 in shape:
        return np.empty(shape, x.dtype)
    for (start, steps), extent in zip(indices, x.shape):
        reach = [step * (n - 1) for step, n in zip(steps, shape)]
        low, high = (start + sum(end(0, r) for r in reach) for end in (min, max))
        checked(low >= 0 and high < extent, x, "index out of bounds")
    corner = x[(*(slice(start, None) for start, _ in indices), ...)].view(f"u{x.itemsize}")
    strides = [
        sum(steps[k] * stride for (_, steps), stride in zip(indices, corner.strides))
        for k in range(len(shape))
    ]
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=False).view(x.dtype)


def matrix_product(spec: str, a: Any, b: Any) -> Any:
    """`np.einsum` of two operands, as one batch of matrix products, which BLAS does."""
    left, right, out = spec.replace("->", ",").split(",")
    extent = dict(zip(left + right, a.shape + b.shape))
    batch = [k for k in out if k in left and k in right]
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]
    larger = left if a.size > b.size else right  # It is the one to spare a copy.
    summed = [k for k in larger if k not in out]

    def matrices(x: Any, labels: str, first: list[str], second: list[str]) -> Any:
        if first and second and labels.index(first[-1]) > labels.index(second[-1]):
            return matrices(x, labels, second, first).swapaxes(-1, -2)
        x = x.transpose([labels.index(k) for k in batch + first + second])
        merged = (math.prod(extent[k] for k in group) for group in (first, second))
        return x.reshape((*x.shape[: len(batch)], *merged))

    order = batch + rows + columns
    product = matrices(a, left, rows, summed) @ matrices(b, right, summed, columns)
    return product.reshape([extent[k] for k in order]).transpose([order.index(k) for k in out])


def add_product(spec: str, a: Any, b: Any, init: Any) -> Any:
    """BLAS starts from 0.0, which loses the sign of a sum of nothing but -0.0."""
    left, _, out = spec.replace("->", ",").split(",")
    if a.itemsize < 8 and math.prod(n for k, n in zip(left, a.shape) if k not in out) > 1 << 14:
        # numpy may add the terms one by one, which in f32 loses too much of a long sum.
        return add_product(spec, wide(a), wide(b), wide(init)).astype(init.dtype)
    if np.any((init == 0) & np.signbit(init)):
        return contract(spec, a, b, init)
    return init + matrix_product(spec, a, b)


def float_max(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    """np.max does not put 0.0 above -0.0."""
    quick = np.max(x, axes, initial=-np.inf)
    return maximum(init, quick) if np.all(quick != 0) else reduce_pairwise(maximum, x, axes, init)


def float_min(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    quick = np.min(x, axes, initial=np.inf)
    return minimum(init, quick) if np.all(quick != 0) else reduce_pairwise(minimum, x, axes, init)


@functools.cache
def erf_ratios() -> tuple[Any, Any]:
    """erf(x) / x at steps of 1/4096, and how much it changes over each step."""
    points = [max(k / 4096, 1e-30) for k in range(4 * 4096 + 2)]
    ratios = np.array([math.erf(x) / x for x in points])
    return ratios, np.diff(ratios)


def erf_by_table(x: Any) -> Any:
    """Within an ulp for f32, in which erf is 1 from 4 on."""
    (ratios, changes), x = erf_ratios(), np.clip(x, -4, 4)
    at = np.fmin(abs(x), 4) * np.float32(4096)
    cell = at.astype(np.int32)
    return (x * (ratios[cell] + changes[cell] * (at - cell))).astype(np.float32)


def take_each(x: Any, shape: tuple[int, ...], *indices: tuple[Any, tuple[int, ...]]) -> Any:
    """Read each axis of `x` at an index that varies along its own axes of the result."""
    if 0 in shape:
        return np.zeros(shape, x.dtype)
    for axis, (index, along) in reversed(list(enumerate(indices))):
        index = index.reshape([shape[k] for k in along]) if along else index
        checked((index >= 0) & (index < x.shape[axis]), index, "index out of bounds")
        x = x[(slice(None),) * axis + (index,)]
    order = [k for _, along in indices for k in along]
    x = x.transpose(sorted(range(len(order)), key=order.__getitem__))
    return np.broadcast_to(x.reshape([n if k in order else 1 for k, n in enumerate(shape)]), shape)
