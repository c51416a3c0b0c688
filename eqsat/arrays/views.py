"""Functions that give a view of an array, through which writes reach the array."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from eqsat.arrays import deciding
from eqsat.arrays.borrowed import borrow
from eqsat.arrays.dispatch import TRACERS, traces
from eqsat.arrays.memory import Lens
from eqsat.arrays.numbers import numbers, shape_of
from eqsat.arrays.operands import broadcast, lift, stand_in, window
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import common_shape, filled_in
from eqsat.arrays.traced import Traced
from eqsat.ir import reshapes, sizes
from eqsat.ir.attributes import inverse, omit, pick
from eqsat.ir.movement import Reshape, Transpose
from eqsat.ir.sizes import Shape


def reshaped_view(a: Traced, shape: Shape) -> Traced:
    lens = Lens(lambda x: Reshape(x, shape), lambda new, base: Reshape(new, base.shape))
    return a.view_through(lens, contiguous=a.contiguous)


def _maybe_view(a: Traced, shape: Shape) -> Traced:
    """numpy reshapes in place where the strides allow it, and otherwise copies."""
    if a.contiguous:
        return reshaped_view(a, shape)
    result = Traced(Reshape(a.tensor, shape), a.dtype)
    result.contiguous = False
    result.memory.may_alias(a.memory)
    return result


@traces(np.reshape)
def _reshape(a: Traced, shape: Any, order: str = "C") -> Any:
    dims = filled_in(shape_of(shape), sizes.product(a.dims))
    if order == "F":
        return _reshape(a.T, numbers(dims[::-1])).T
    if order != "C":
        raise Refused(f"order={order!r} depends on the layout in memory. Use 'C' or 'F'")
    groups = reshapes.groups(a.dims, dims)
    merges = any(sum(a.dims[axis] != 1 for axis in source) > 1 for source, _ in groups)
    return _maybe_view(a, dims) if merges else reshaped_view(a, dims)


@traces(np.ravel)
def _ravel(a: Traced, order: str = "C") -> Any:
    if order not in ("C", "F"):
        return _reshape(a, -1, order)
    return _maybe_view(a.T if order == "F" else a, (sizes.product(a.dims),))


@traces(np.squeeze)
def _squeeze(a: Traced, axis: Any = None) -> Traced:
    if axis is None:
        axis = [k for k, n in enumerate(a.shape) if n == 1]
    axes = normalize_axis_tuple(axis, a.ndim or 1)
    if any(a.shape[k] != 1 for k in axes if a.ndim):
        raise Refused(f"cannot squeeze the axes {axes} out of shape {a.shape}")
    return reshaped_view(a, omit(a.dims, axes))


@traces(np.expand_dims)
def _expand_dims(a: Traced, axis: Any) -> Traced:
    return _with_unit_axes(a, lambda sample: np.expand_dims(sample, axis))


def _with_unit_axes(a: Traced, function: Callable[[Any], Any]) -> Traced:
    """numpy shows where they go, on an array of no elements."""
    dims = iter(a.dims)
    shape = function(np.empty((0,) * a.ndim)).shape
    return reshaped_view(a, tuple(1 if n else next(dims) for n in shape))


def _at_least(function: Any, *arys: Any) -> Any:
    views = tuple(_with_unit_axes(x, function) for x in map(borrow, arys))
    return views[0] if len(views) == 1 else views


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    TRACERS[_function] = partial(_at_least, _function)


@traces(np.transpose)
def _transpose(a: Traced, axes: Any = None) -> Traced:
    order = normalize_axis_tuple(range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    if len(order) != a.ndim:
        raise Refused(f"the axes {order} do not match an array of shape {a.shape}")
    lens = Lens(lambda x: Transpose(x, order), lambda new, _: Transpose(new, inverse(order)))
    return a.view_through(lens)


@traces(np.swapaxes)
def _swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    return _transpose(a, [{i: j, j: i}.get(axis, axis) for axis in range(a.ndim)])


TRACERS[np.matrix_transpose] = lambda x: x.mT
TRACERS[np.fliplr] = lambda m: m[:, ::-1]
TRACERS[np.flipud] = lambda m: m[::-1]
# numpy's own code for these only transposes and slices.
TRACERS.update(
    (f, vars(f)["__wrapped__"])
    for f in (np.moveaxis, np.flip, np.split, np.array_split, np.hsplit, np.vsplit, np.unstack)
)


@traces(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Traced:
    dims = shape_of(shape)
    for n in dims:
        deciding.require(n, "negative dimensions are not allowed")
    return borrow(array).view_through(Lens(lambda x: broadcast(x, dims)))


@traces(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Traced, ...]:
    shape = numbers(common_shape(*(shape_of(np.shape(x)) for x in args)))
    return tuple(_broadcast_to(x, shape) for x in args)


@traces(np.meshgrid)
def _meshgrid(*xi: Any, indexing: Any = "xy", sparse: bool = False) -> tuple[Traced, ...]:
    lines = [lift(x).flatten() for x in xi]
    grids = np.meshgrid(*map(stand_in, lines), indexing=indexing, sparse=True)
    shaped = tuple(line.reshape(grid.shape) for line, grid in zip(lines, grids))
    return shaped if sparse else tuple(x.copy() for x in _broadcast_arrays(*shaped))


@traces(np.diagonal)
def _diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    pair, offset = normalize_axis_tuple((axis1, axis2), a.ndim), operator.index(offset)
    rows, columns = pick(a.dims, pair)
    length = deciding.least(rows - max(-offset, 0), columns - max(offset, 0))
    shape = (*omit(a.dims, pair), deciding.greatest(length, 0))

    def index(at: Shape) -> Shape:
        return (*at[:-1], at[-1] + max(-offset, 0), at[-1] + max(offset, 0))

    last = _transpose(a, (*omit(range(a.ndim), pair), *pair))
    return last.view_through(Lens(lambda x: window(x, shape, index)))


@traces(sliding_window_view)
def _sliding_window_view(x: Traced, window_shape: Any, axis: Any = None) -> Traced:
    shape = sliding_window_view(stand_in(x), window_shape, axis).shape
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim, None, True)

    def index(at: Shape) -> Shape:
        moved = list(at[: x.ndim])
        for along, step in zip(axes, at[x.ndim :]):
            moved[along] += step
        return tuple(moved)

    return x.view_through(Lens(lambda tensor: window(tensor, shape, index)))
