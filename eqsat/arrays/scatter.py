"""Assignment through indices that are known, in space that follows their number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.memory import Patches
from eqsat.arrays.operands import lift
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import pick
from eqsat.ir.types import Array

Points = dict[int, Array]
"""For each of some axes, the index of each point."""
FEW = 8
"""Up to this many points are written one by one. More are looked up in one pass."""


def scatter(x: Traced, points: Points, new: Any) -> None:
    """Write `new[k]` at the k-th point. The last write wins."""
    axes = tuple(points)
    flat, from_end = np.unique(_flat(x, points)[::-1], return_index=True)
    rows, at = len(new) - 1 - from_end, np.unravel_index(flat, pick(x.shape, axes))
    steps = set(np.diff(flat).tolist())
    if len(axes) == len(steps) == 1 and len(flat) > 2:
        in_order = np.array_equal(rows, np.arange(len(new)))
        block = np.moveaxis(new if in_order else new[rows], 0, axes[0])
        x[_key(x, axes, [slice(flat[0], flat[-1] + 1, steps.pop())])] = block
    elif len(flat) <= FEW:
        patches = _patches(x, axes) or Patches(x.tensor, x.tensor, axes, {})
        for place, row, *point in zip(flat.tolist(), rows, *at):
            x[_key(x, axes, point)] = value = new[row]
            patches.values[place] = value.tensor
        x.memory.patches = patches._replace(result=x.tensor)
    else:
        box: Any = x[_key(x, axes, [slice(i.min(), i.max() + 1) for i in at])]
        box = np.moveaxis(box, axes, range(len(axes)))
        shape = box.shape[: len(axes)]
        row = _row_at_each_position(shape, tuple(i - i.min() for i in at), rows)
        is_hit = (row >= 0).reshape(shape + (1,) * (x.ndim - len(axes)))
        box[...] = np.where(is_hit, new[np.maximum(row, 0).astype(np.uint64)], box)


def for_reading(x: Traced, points: Points) -> tuple[Traced, Any]:
    """`x` before its latest writes by known indices, and the points' rows if those hit any.

    So a run of `u[indices] += v` needs no array between its writes.
    """
    axes = tuple(points)
    if not (patches := _patches(x, axes)):
        return x, None
    base, flat = Traced(patches.base, x.dtype), _flat(x, points).tolist()
    if patches.values.keys().isdisjoint(flat):
        return base, None
    if len(flat) > FEW:
        return x, None
    rows = [
        Traced(patches.values[place], x.dtype)
        if place in patches.values
        else base[_key(x, axes, at)]
        for place, *at in zip(flat, *points.values())
    ]
    return base, np.stack(rows)


def _patches(x: Traced, axes: tuple[int, ...]) -> Patches | None:
    found = x.memory.patches
    return found if found and found.result is x.tensor and found.axes == axes else None


def _flat(x: Traced, points: Points) -> Array:
    return np.ravel_multi_index(tuple(points.values()), pick(x.shape, points), mode="wrap")


def _key(x: Traced, axes: tuple[int, ...], parts: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(dict(zip(axes, parts)).get(axis, slice(None)) for axis in range(x.ndim))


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
