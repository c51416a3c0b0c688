"""Ops that make tensors, copy them, or move their elements by fixed rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from eqsat.arrays import deciding, neural
from eqsat.arrays.numbers import size_of
from eqsat.arrays.operands import INT64, broadcast, position, window
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import respelled
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.table import Like, cast, reads
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span, replaced
from eqsat.ir.movement import Insert, Reshape, Slice
from eqsat.ir.sizes import Shape, Size

_MISFIT = "the shapes of its operands do not agree"


def _filled(value: Any, out: Like, *_: Any, **__: Any) -> Any:
    return out.filled(value)


for _name, _value in ("empty", 0), ("zeros", 0), ("ones", 1):
    reads(_name, f"{_name}_like", f"new_{_name}")(partial(_filled, _value))
reads("empty_permuted", "zero")(partial(_filled, 0))
reads("scalar_tensor")(lambda out, value, **_: out.filled(value))
reads("full", "full_like", "fill", "copy")(lambda out, _, value, *__, **___: out.filled(value))
reads("new_full")(lambda out, _, __, value, **___: out.filled(value))


@reads("empty_strided", "new_empty_strided")
def _empty_strided(out: Like, *args: Any, **_: Any) -> Any:
    if not all(n == 1 or deciding.proves(size_of(step) - 1) for n, step in zip(out.dims, args[-1])):
        raise Refused("its elements may overlap")
    return out.filled(0)


@reads("arange")
def _arange(out: Like, *bounds: Any, step: Any = 1, **_: Any) -> Any:
    start, _end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, step)[:3]
    wide = INT64 if out.dtype.kind in "iu" else np.result_type(start.__class__, step.__class__)
    return cast(position(out.dims, 0), wide) * cast(step, wide) + cast(start, wide)


def _spaced(out: Like, start: Any, end: Any, steps: Any, wide: Any) -> Any:
    """Each half counts from its own end. The ends are first cut to the result's type."""
    start, end = (cast(cast(x, out.dtype), wide) for x in (start, end))
    if out.dims == (1,):
        return start
    k, step = position(out.dims, 0), (end - start) / (steps - 1)
    from_end = end - step * cast(steps - 1 - k, wide)
    return where(k < steps // 2, start + step * cast(k, wide), from_end)


@reads("linspace")
def _linspace(out: Like, start: Any, end: Any, steps: Any, **_: Any) -> Any:
    return _spaced(out, start, end, steps, out.working if out.working.kind == "f" else np.float64)


@reads("logspace")
def _logspace(out: Like, start: Any, end: Any, steps: Any, base: float = 10, **_: Any) -> Any:
    wide = np.float64
    exponent = cast(start, wide) if out.dims == (1,) else _spaced(out, start, end, steps, wide)
    return neural.applied("powf", cast(base, wide), exponent)


reads("prims.iota")(lambda out, n, start, step, **_: _arange(out, start, None, step))


@reads("clone", "alias", "detach", "_to_copy", "lift_fresh", "lift_fresh_copy", "alias_copy")
@reads("prims.convert_element_type", "prims.view_of", "prims.copy_strided", "prims.device_put")
@reads("squeeze", "unsqueeze", "squeeze_copy", "unsqueeze_copy", "detach_copy")
def _same(_: Like, x: Any, *__: Any, **___: Any) -> Any:
    return x


@reads("view.default", "view_copy.default", "_unsafe_view", "_reshape_alias")
@reads("prims.reshape", "prims.collapse", "prims.collapse_view", "prims.split_dim")
def _reshape(out: Like, x: Any, *_: Any) -> Any:
    return Traced(Reshape(x.tensor, out.dims), x.dtype)


reads("expand", "expand_copy")(lambda out, x, *_, **__: out.filled(x))
reads("permute", "permute_copy", "prims.transpose")(lambda _, x, dims: x.transpose(list(dims)))
reads("t", "t_copy")(lambda _, x: x.T)
reads("aten.transpose", "transpose_copy")(lambda _, x, a, b: x.swapaxes(a, b) if x.ndim else x)
reads("flip", "prims.rev")(lambda _, x, dims: np.flip(x, tuple(dims)) if x.ndim else x)
reads("tril")(lambda _, x, diagonal=0: np.tril(x, diagonal))
reads("triu")(lambda _, x, diagonal=0: np.triu(x, diagonal))


@reads("repeat")
def _repeat(out: Like, x: Any, repeats: Sequence[Any]) -> Any:
    own = (1,) * (len(repeats) - x.ndim) + x.dims
    spaced = Reshape(x.tensor, tuple(chain(*((1, n) for n in own))))
    tiles = broadcast(spaced, tuple(chain(*zip(map(size_of, repeats), own))))
    return Traced(Reshape(tiles, out.dims), x.dtype)


@reads("prims.broadcast_in_dim")
def _broadcast_in_dim(out: Like, x: Any, _: Any, dims: Sequence[int]) -> Any:
    placed = tuple(x.dims[dims.index(k)] if k in dims else 1 for k in range(len(out.dims)))
    return Traced(broadcast(Reshape(x.tensor, placed), out.dims), x.dtype)


def _start(index: Any, extent: Size) -> Size:
    """Where a slice begins."""
    at = size_of(0 if index is None else index)
    if deciding.proves(at):
        return deciding.least(at, extent)
    if deciding.proves(-1 - at):
        return deciding.greatest(at + extent, 0)
    return sizes.clamp(at + extent * sizes.truth_at_most(at, -1), 0, extent)


def _box(dims: Shape, dim: int, start: Size, count: Size, step: Any = 1) -> Box:
    return Box(replaced([*Box.whole(dims)], dim % len(dims), Span(start, count, size_of(step))))


@reads("aten.slice", "slice_copy")
def _slice(out: Like, x: Any, dim: int = 0, start: Any = None, _: Any = None, step: Any = 1) -> Any:
    box = _box(x.dims, dim, _start(start, x.dims[dim]), out.dims[dim], step)
    return Traced(Slice(x.tensor, box), x.dtype)


@reads("select", "select_copy")
def _select(_: Like, x: Any, dim: int, index: Any) -> Any:
    return Traced(Slice(x.tensor, _box(x.dims, dim, _start(index, x.dims[dim]), 1)), x.dtype)


@reads("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def _split(outs: list[Like], x: Any, _: Any, dim: int = 0) -> Any:
    counts = [out.dims[dim] for out in outs]
    boxes = (_box(x.dims, dim, *span) for span in zip(accumulate(counts, initial=0), counts))
    return [Traced(Slice(x.tensor, box), x.dtype) for box in boxes]


@reads("unbind")
def _unbind(outs: list[Like], x: Any, dim: int = 0) -> Any:
    return [_select(out, x, dim, k) for k, out in enumerate(outs)]


@reads("slice_scatter")
def _slice_scatter(
    _: Like, x: Any, src: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    box = _box(x.dims, dim, _start(start, x.dims[dim]), src.dims[dim], step)
    part = respelled(cast(src, x.dtype).tensor, box.shape, _MISFIT)
    return Traced(Insert(part, x.tensor, box), x.dtype)


@reads("select_scatter")
def _select_scatter(out: Like, x: Any, src: Any, dim: int, index: Any) -> Any:
    return _slice_scatter(out, x, np.expand_dims(src, dim), dim, index)


@reads("cat")
def _cat(out: Like, xs: Sequence[Any], dim: int = 0) -> Any:
    """An empty vector may stand beside tensors of any rank."""
    return np.concatenate([cast(x, out.dtype) for x in xs if 0 not in x.dims], dim)


reads("stack")(lambda out, xs, dim=0: np.stack([cast(x, out.dtype) for x in xs], dim))


@reads("diagonal", "diagonal_copy")
def _diagonal(_: Like, x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return np.diagonal(x, offset, dim1, dim2)


@reads("diagonal_scatter")
def _diagonal_scatter(
    _: Like, x: Any, src: Any, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Any:
    if 0 in src.dims:
        return x
    last = np.moveaxis(x, (dim1, dim2), (-2, -1))
    rows = neural.padded(src, [max(-offset, 0)], [last.shape[-2] - src.shape[-1] - max(-offset, 0)])
    is_on = position(last.dims[-2:], 1) - position(last.dims[-2:], 0) == offset
    written: Any = where(is_on, cast(rows, x.dtype)[..., None], last)
    return np.moveaxis(written, (-2, -1), (dim1, dim2))


@reads("unfold", "unfold_copy")
def _unfold(out: Like, x: Any, dimension: int, _: Any, step: Any) -> Any:
    if not x.ndim:
        return x
    axis, step = dimension % x.ndim, size_of(step)

    def index(at: Shape) -> Shape:
        return replaced(at[:-1], axis, at[axis] * step + at[-1])

    return Traced(window(x.tensor, out.dims, index), x.dtype)


@reads("roll")
def _roll(out: Like, x: Any, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    if not dims:
        return _reshape(out, _roll(out, x.reshape(math.prod(x.shape)), shifts, [0]))
    for shift, dim in zip(shifts, dims):
        n, axis = x.dims[dim], dim % x.ndim
        cut = -size_of(shift) % n
        boxes = _box(x.dims, axis, cut, n - cut), _box(x.dims, axis, 0, cut)
        halves: list[Any] = [Traced(Slice(x.tensor, box), x.dtype) for box in boxes]
        x = np.concatenate(halves, axis)
    return x


def _padded(mode: str, out: Like, x: Any, pad: Sequence[Any], value: Any = 0) -> Any:
    if sizes.product(x.dims) == 0:
        return out.filled(value)
    return neural.padded(x, pad[::2][::-1], pad[1::2][::-1], mode, cast(value, x.dtype))


reads("constant_pad_nd")(partial(_padded, "constant"))
reads(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(partial(_padded, "reflect"))
reads(*(f"replication_pad{n}d" for n in (1, 2, 3)))(partial(_padded, "edge"))
