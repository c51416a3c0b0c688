"""Assignment through indices that are known, in space that follows their number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from eqsat.frontends.tracing.operands import lift
from eqsat.frontends.tracing.traced import Traced
from eqsat.ir.attributes import pick
from eqsat.ir.types import Array

FEW = 8
"""Up to this many points are written one by one. More are looked up in one pass."""


def scatter(x: Traced, points: dict[int, Array], new: Any) -> None:
    """Write `new[k]` where each axis in `points` is at its k-th index. The last write wins."""
    axes, extents = tuple(points), pick(x.shape, points)
    flat = np.ravel_multi_index(tuple(points.values()), extents, mode="wrap")
    flat, from_end = np.unique(flat[::-1], return_index=True)
    rows, at = len(new) - 1 - from_end, np.unravel_index(flat, extents)

    def key(parts: Any) -> tuple[Any, ...]:
        return tuple(dict(zip(axes, parts)).get(axis, slice(None)) for axis in range(x.ndim))

    steps = set(np.diff(flat).tolist())
    if len(axes) == len(steps) == 1:
        in_order = np.array_equal(rows, np.arange(len(new)))
        block = np.moveaxis(new if in_order else new[rows], 0, axes[0])
        x[key([slice(flat[0], flat[-1] + 1, steps.pop())])] = block
    elif len(flat) <= FEW:
        for row, *point in zip(rows, *at):
            x[key(point)] = new[row]
    else:
        box: Any = x[key([slice(i.min(), i.max() + 1) for i in at])]
        box = np.moveaxis(box, axes, range(len(axes)))
        shape = box.shape[: len(axes)]
        row = _row_at_each_position(shape, tuple(i - i.min() for i in at), rows)
        is_hit = (row >= 0).reshape(shape + (1,) * (x.ndim - len(axes)))
        box[...] = np.where(is_hit, new[np.maximum(row, 0).astype(np.uint64)], box)


def _row_at_each_position(shape: tuple[int, ...], at: tuple[Array, ...], rows: Array) -> Any:
    """-1 where there is none. Sparse points get a table of pages, which share an empty one."""
    size, flat = math.prod(shape), np.ravel_multi_index(at, shape)
    bits = math.isqrt(size // len(flat) // 4).bit_length()
    used, page = np.unique(flat >> bits, return_inverse=True)
    dtype = np.min_scalar_type(-int(rows.max()) - 2)
    if not bits:
        table = np.full(size, -1, dtype)
        table[flat] = rows
        return lift(table.reshape(shape))
    pages = np.full((len(used) + 1, 1 << bits), -1, dtype)
    pages[page + 1, flat % (1 << bits)] = rows
    directory = np.zeros(((size - 1) >> bits) + 1, np.min_scalar_type(len(used)))
    directory[used] = np.arange(1, len(used) + 1)
    return lift(pages)[lift(directory)].reshape(-1)[:size].reshape(shape)
