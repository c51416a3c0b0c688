"""What scatters, scans and sorts mean, in numpy.

As with `primitives`, generated numpy source carries copies of those that it uses.
"""

import math
from typing import Any

import numpy as np

from eqsat.ir.primitives import unsigned


def scatter_rows(step: Any, axes: tuple[int, ...], dest: Any, indices: Any, updates: Any) -> Any:
    """`step` is a ufunc, None to overwrite, or a function from an update and the old to [new]."""
    result, window = np.array(dest, order="C"), updates.shape[1:]
    strides = [math.prod(result.shape[axis + 1 :]) for axis in range(result.ndim)]
    inside, starts = np.ones(len(updates), bool), np.zeros(len(updates), np.int64)
    for axis, at in zip(axes, indices):
        inside &= (at >= 0) & (at <= result.shape[axis] - window[axis])
        starts += at * strides[axis]
    offsets = sum(i * stride for i, stride in zip(np.indices(window, sparse=True), strides))
    places, flat = np.add.outer(starts[inside], offsets).ravel(), result.reshape(-1)
    values = updates[inside].ravel()
    if step is None:
        flat[places] = values
    elif isinstance(step, np.ufunc):
        step.at(flat, places, values)
    elif places.size:  # Each round takes the next update of every element that has one left.
        order = np.argsort(places, kind="stable")
        places, values = places[order], values[order]
        is_last = np.append(places[1:] != places[:-1], True)
        turn = np.flatnonzero(np.roll(is_last, 1))
        while turn.size:
            flat[places[turn]] = step(values[turn], flat[places[turn]])[0]
            turn = turn[~is_last[turn]] + 1
    return result


def scan_in_order(step: Any, xs: Any, axis: int, accumulators: Any, result: int) -> Any:
    """`step` is a ufunc, or a function from elements and accumulators to the new accumulators."""
    xs, dtype = [np.moveaxis(x, axis, 0) for x in xs], accumulators[result].dtype
    if not xs[0].size:  # Nothing can fail then, not even a division by a literal zero.
        totals = np.empty(xs[0].shape, dtype)
    elif isinstance(step, np.ufunc):
        totals = step.accumulate(np.concatenate([accumulators[0][None], xs[0]]), dtype=dtype)[1:]
    else:
        totals = np.empty(xs[0].shape, dtype)
        for k in range(len(totals)):
            accumulators = step(*(x[k] for x in xs), *accumulators)
            totals[k] = accumulators[result]
    return np.moveaxis(totals, 0, axis)


def sort_key(x: Any, descending: bool, is_unsigned: bool) -> Any:
    """Numbers with no NaN, whose ascending order is the one wanted. NaN is the largest float."""
    if x.dtype.kind in "bi":
        x = unsigned(x) if is_unsigned else x
        return ~x if descending else x
    x = x.astype("float32") if x.itemsize < 4 else x
    if not np.isnan(x).any():
        return -x if descending else x
    size = abs(x).view(f"i{x.itemsize}")
    key = np.where(np.isnan(x), np.iinfo(size.dtype).max, np.where(x < 0, -size, size))
    return ~key if descending else key


def stable_order(key: Any) -> Any:
    """A stable argsort of the last axis, by numpy's unstable sorts, which are far faster."""
    length = key.shape[-1]
    if key.itemsize <= 2 or not 64 < length < 1 << 31:
        return np.argsort(key, kind="stable")
    order = np.argsort(key)
    ranked = np.take_along_axis(key, order, -1)
    rises = ranked[..., 1:] != ranked[..., :-1]
    if rises.all():
        return order
    order[..., 1:] |= np.cumsum(rises, -1) << 32
    return np.sort(order) & 0xFFFFFFFF


def sorted_positions(axis: int, orders: Any, *keys: Any) -> Any:
    """By the first key, and among equals by the next. An order is the options of `sort_key`."""
    lines = [np.moveaxis(sort_key(x, *order), axis, -1) for x, order in zip(keys, orders)]
    found = stable_order(lines[0]) if len(lines) == 1 else np.lexsort(lines[::-1])
    return np.moveaxis(found, -1, axis)


def ranked_keys(key: Any, start: int, count: int) -> Any:
    """The elements that a sort of the last axis would put from `start`, in any order."""
    length = key.shape[-1]
    if start + count < length:
        key = np.partition(key, start + count - 1)[..., : start + count]
    return np.partition(key, start)[..., start:] if start else key


def ranked_positions(axis: int, order: Any, start: int, count: int, x: Any) -> Any:
    """`count` of the `sorted_positions` from `start`, with no sort of the others."""
    key = np.moveaxis(sort_key(x, *order), axis, -1)
    shape = (*key.shape[:-1], count)
    if 0 in shape:
        return np.moveaxis(np.zeros(shape, np.int64), -1, axis)
    wanted = ranked_keys(key, start, count)
    low, high = wanted.min(-1, keepdims=True), wanted.max(-1, keepdims=True)
    is_kept = (key >= low) & (key <= high)
    if np.count_nonzero(is_kept) > math.prod(shape):  # Equals at either end go by position.
        for edge in (low, high):
            rank = (key < edge).sum(-1, keepdims=True) + np.cumsum(key == edge, -1)
            is_kept &= (key != edge) | ((rank > start) & (rank <= start + count))
    found = np.flatnonzero(is_kept).reshape(shape) % key.shape[-1]
    ranks = stable_order(np.take_along_axis(key, found, -1))
    return np.moveaxis(np.take_along_axis(found, ranks, -1), -1, axis)


def ranked_values(axis: int, order: Any, start: int, count: int, x: Any) -> Any:
    """`count` elements of a stable sort, from `start`. Only two zeros can be equal and differ."""
    is_float, (descending, is_unsigned) = x.dtype.kind not in "bi", order
    line = unsigned(x) if is_unsigned and not is_float else x
    line = np.moveaxis(line.astype("float32") if is_float and x.itemsize < 4 else line, axis, -1)
    first = line.shape[-1] - start - count if descending else start
    found = np.sort(ranked_keys(line, first, count) if count else line[..., :0])
    if is_float and not found.all() and np.signbit(line[line == 0]).any():
        return np.take_along_axis(x, ranked_positions(axis, order, start, count, x), axis)
    found = found[..., ::-1] if descending else found
    return np.moveaxis(found.astype(x.dtype, copy=False), -1, axis)


def merged_positions(less: Any, axis: int, *xs: Any) -> Any:
    """A stable merge sort. `less` takes a pair of elements of each of `xs`, and gives [truth]."""
    lines = [np.moveaxis(x, axis, -1) for x in xs]
    shape, flat = lines[0].shape, [line.ravel() for line in lines]
    order, length, run = np.arange(flat[0].size), max(shape[-1], 1), 1
    place, line_start = order % length, order - order % length
    while run < length and order.size:
        # Each place of a merged pair searches for how many before it come from the left run.
        within = place % (2 * run)
        left = place - within
        right, end = np.minimum(left + run, length), np.minimum(left + 2 * run, length)
        low, high = np.maximum(0, within - (end - right)), np.minimum(within, right - left)
        for is_search in [True] * run.bit_length() + [False]:
            middle = (low + high) // 2
            a, b = left + middle, right + within - middle - is_search
            from_a, from_b = (order[line_start + np.clip(i, 0, length - 1)] for i in (a, b))
            b_first = less(*(x[i] for x in flat for i in (from_b, from_a)))[0]
            is_open = low < high
            low = np.where(is_open & ~b_first, middle + 1, low)
            high = np.where(is_open & b_first, middle, high)
        merged = np.where((a >= right) | ((b < end) & b_first), from_b, from_a)
        # A comparator that is no order must still give a permutation.
        order, run = (merged if np.bincount(merged).max() == 1 else order), 2 * run
    return np.moveaxis((order - line_start).reshape(shape), -1, axis)
