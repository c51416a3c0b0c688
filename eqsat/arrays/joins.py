"""Functions that build an array out of pieces or repeats of others."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from eqsat.arrays.dispatch import traces
from eqsat.arrays.operands import BOOL, common_type, holds_traced, lift, tensor_of
from eqsat.arrays.refusals import DATA_SHAPE, Refused
from eqsat.arrays.rows import rejoined
from eqsat.arrays.shapes import respelled
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import Padding, replaced
from eqsat.ir.movement import Pad, concatenated


def along(x: Any, axis: int, index: Any) -> Any:
    return x[(slice(None),) * axis + (index,)]


@traces(np.concatenate)
def _concatenate(
    arrays: Any, axis: int | None = 0, *, dtype: Any = None, into: Any = None
) -> Traced:
    xs = [lift(x).reshape(-1) if axis is None else lift(x) for x in arrays]
    axis = normalize_axis_index(axis or 0, xs[0].ndim)
    problem = f"cannot join shapes {[x.dims for x in xs]} along axis {axis}"
    if any(x.ndim != xs[0].ndim for x in xs):
        raise Refused(problem)
    if dtype is None:
        dtype = common_type(*xs) if into is None else into
    for x in xs:
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise Refused(f"cannot cast {x.dtype} to {np.dtype(dtype)} in a join. Use astype")
    shapes = [replaced(xs[0].dims, axis, x.dims[axis]) for x in xs]
    tensors = [respelled(tensor_of(x, dtype), shape, problem) for x, shape in zip(xs, shapes)]
    pieces = [x for x in tensors if x.shape[axis] != 0] or tensors[:1]
    return Traced(concatenated(list(rejoined(pieces, axis)), axis), dtype)


@traces(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None, into: Any = None) -> Traced:
    xs: list[Any] = [lift(x) for x in arrays]
    if dtype is into is None and len({(x.dtype, x.dims) for x in xs}) == 1:
        whole, *others = rejoined([x.tensor for x in xs], None)
        if not others and whole.rank > xs[0].ndim:
            rows: Any = Traced(whole, xs[0].dtype)
            return lift(np.moveaxis(rows, 0, axis)).copy("K")
    return _concatenate([np.expand_dims(x, axis) for x in xs], axis, dtype=dtype, into=into)


@traces(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Traced:
    xs = [np.atleast_1d(x) for x in tup]
    return _concatenate(xs, 0 if xs[0].ndim == 1 else 1, dtype=dtype)


@traces(np.vstack)
def _vstack(tup: Any, *, dtype: Any = None) -> Traced:
    return _concatenate([np.atleast_2d(x) for x in tup], 0, dtype=dtype)


@traces(np.dstack)
def _dstack(tup: Any) -> Traced:
    return _concatenate([np.atleast_3d(x) for x in tup], 2)


@traces(np.column_stack)
def _column_stack(tup: Any) -> Traced:
    return _concatenate([x.reshape(-1, 1) if x.ndim < 2 else x for x in map(lift, tup)], 1)


@traces(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Traced:
    return _concatenate([arr, values], axis)


@traces(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.reshape(-1), shift, 0).reshape(a.shape).copy("K")
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    for distance, k in np.broadcast(shift, axes):
        cut = -int(distance)
        if not abs(cut) <= a.shape[k]:
            cut %= max(a.shape[k], 1)
        a = _concatenate([along(a, k, slice(cut, None)), along(a, k, slice(cut))], k)
    return a.copy("K")


def _repeated(a: Any, axis: int, outer: int, inner: int) -> Any:
    """The axis `outer` times over, with each element `inner` times."""
    n = a.shape[axis]
    spread = a.reshape(replaced(a.shape, axis, 1, n, 1))
    spread = np.broadcast_to(spread, replaced(a.shape, axis, outer, n, inner))
    return spread.copy().reshape(replaced(a.shape, axis, outer * n * inner))


@traces(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    counts = np.broadcast_shapes(reps)
    A = A.reshape((1,) * (len(counts) - A.ndim) + A.shape).copy()
    for axis, count in enumerate(counts, A.ndim - len(counts)):
        A = A if count == 1 else _repeated(A, axis, count, 1)
    return A


@traces(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    if isinstance(repeats, Traced):
        raise Refused(f"np.repeat by traced counts: {DATA_SHAPE}")
    a = a.reshape(-1) if axis is None else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    if np.ndim(repeats):
        return along(a, axis, np.repeat(np.arange(a.shape[axis]), repeats))
    return _repeated(a, axis, 1, int(repeats))


@traces(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise Refused(f"pad widths are whole numbers from 0 up, not {pad_width}")
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Refused(
            f"np.pad cannot be traced with mode {mode!r}. Use constant, edge, reflect, symmetric "
            "or wrap, or build the border with np.concatenate"
        )
    if not array.ndim:
        return np.copy(array)
    if not holds_traced(constant_values) and mode == "constant":  # numpy casts them its own way.
        ends = np.broadcast_to(constant_values, widths.shape)
        cast = np.array([np.pad(np.zeros(0, array.dtype), 1, constant_values=x) for x in ends])
        constant_values = cast if np.ndim(constant_values) else cast[0, 0]
    values: Any = lift(constant_values)
    if mode == "constant" and not values.ndim:
        padding = Padding(*map(tuple, widths.T.tolist()))
        border = tensor_of(values, array.dtype)
        return Traced(Pad(array.tensor, border, padding), array.dtype)
    before: Any
    after: Any
    for axis, (low, high) in enumerate(widths.tolist()):
        if mode == "constant":
            ends = np.broadcast_to(values, widths.shape)[axis]
            before, after = (
                np.full_like(array, value, shape=replaced(array.shape, axis, width))
                for value, width in zip(ends, (low, high))
            )
        else:
            source = np.pad(np.arange(array.shape[axis]), (low, high), mode)
            before = _picked(array, axis, source[:low])
            after = _picked(array, axis, source[len(source) - high :])
        array = _concatenate([before, array, after], axis)
    return array


def _picked(x: Traced, axis: int, source: Any) -> Any:
    """`x` at the positions `source`, as a view where they are evenly spaced."""
    steps = set(np.diff(source).tolist())
    if not len(source) or len(steps) > 1:
        return along(x, axis, source)
    step = steps.pop() if steps else 0
    run = along(
        along(x, axis, slice(source[0], None, step or 1)), axis, slice(len(source) if step else 1)
    )
    return np.broadcast_to(run, replaced(x.shape, axis, len(source)))


@traces(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise Refused(f"the order of np.diff cannot be {n}")
    axis = normalize_axis_index(axis, a.ndim)
    if n:
        parts: list[Any] = [lift(x) for x in (prepend, a, append) if x is not None]
        edge = replaced(a.shape, axis, 1)
        a = _concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == BOOL else later - earlier
    return a


@traces(np.gradient)
def _gradient(f: Any, *spacing: Any, axis: Any = None) -> Any:
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    steps = spacing if len(spacing) > 1 else (spacing or (1.0,)) * len(axes)
    if len(steps) != len(axes) or any(map(np.ndim, steps)) or any(f.shape[k] < 2 for k in axes):
        raise Refused("np.gradient is traced with a scalar spacing, along axes of 2 or more")
    f = f.astype(np.float64) if f.dtype.kind in "iu" else f

    def slope(k: int, later: slice, earlier: slice, distance: Any) -> Any:
        return ((along(f, k, later) - along(f, k, earlier)) / distance).astype(f.dtype)

    s = np.s_
    slopes = tuple(
        _concatenate(
            [
                slope(k, s[1:2], s[:1], h),
                slope(k, s[2:], s[:-2], 2.0 * h),
                slope(k, s[-1:], s[-2:-1], h),
            ],
            k,
        )
        for k, h in zip(axes, steps)
    )
    return slopes[0] if len(slopes) == 1 else slopes
