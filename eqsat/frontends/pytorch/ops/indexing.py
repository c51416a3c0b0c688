"""Reads and writes through tensors of indices. An index that is out of range is an error."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.composite import checked
from eqsat.arrays.operands import BOOL, INT64, broadcast, position
from eqsat.arrays.scatter import scattered
from eqsat.arrays.shapes import common_shape
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.pointwise import scaled
from eqsat.frontends.pytorch.ops.table import Like, along, cast, promoted, reads
from eqsat.ir import compute
from eqsat.ir.attributes import Box, omit, replaced
from eqsat.ir.movement import Gather, Slice
from eqsat.ir.sources import iota
from eqsat.ir.types import DType

_COMBINERS: dict[str | None, Any] = {
    None: None,
    **dict.fromkeys(["add", "sum", "mean"], np.add),
    **dict.fromkeys(["multiply", "prod"], np.multiply),
    "amax": np.maximum,
    "amin": np.minimum,
}

reads("embedding")(lambda _, weight, indices, *__, **___: neural.taken(weight, 0, indices))
reads("index_select")(lambda _, x, dim, index: neural.taken(*along(x, dim), index))
reads("take")(lambda _, x, index: x.reshape(-1)[index])


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (BOOL, np.uint8)


@reads("index", "_unsafe_index")
def _index(_: Like, x: Any, indices: Sequence[Any]) -> Any:
    if any(map(_is_mask, indices)):
        return NotImplemented
    return x[tuple(slice(None) if index is None else index for index in indices)]


@reads("gather")
def _gather(_: Like, x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    (x, axis), (index, _axis) = along(x, dim), along(index, dim)
    own = [iota(index.dims, k) for k in range(x.ndim)]
    at = compute.cast(cast(index, INT64).tensor, DType.index)
    return Traced(Gather(x.tensor, replaced(own, axis, at)), x.dtype)


def _within(index: Any, extent: Any, name: str, wraps: bool = False) -> Any:
    """All are checked before any is used, so that a failure writes nothing."""
    index = cast(index, INT64)
    index = where(index < 0, index + extent, index) if wraps else index
    fits = ((index >= 0) & (index < extent)).all()
    return checked(fits, index, f"an index is out of bounds in {name}")


def _spread(x: Any, dims: Any) -> Any:
    return Traced(broadcast(x.tensor, tuple(dims)), x.dtype)


@reads("index_put", "_unsafe_index_put")
def _index_put(
    out: Like, x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False
) -> Any:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    first, values = min(given), cast(values, x.dtype)
    if any(map(_is_mask, indices)):
        if len(given) > 1 or any(n != 1 for n in values.dims):
            return NotImplemented
        mask, value = given[first], values.reshape(())
        mask = mask.reshape(*mask.shape, *[1] * (x.ndim - first - mask.ndim))
        return where(mask, x + value if accumulate else value, x)
    common, rest = common_shape(*(index.dims for index in given.values())), omit(x.dims, given)
    if 0 in common:
        return x
    first = first if max(given) - first < len(given) else 0
    shape = (*rest[:first], *common, *rest[first:])
    values = values.reshape(values.shape[max(values.ndim - len(shape), 0) :])
    rows = np.moveaxis(
        _spread(values, shape), range(first, first + len(common)), range(len(common))
    )
    name = "index_put, as in x[index] = value"
    at = {k: _spread(_within(i, x.shape[k], name, True), common) for k, i in given.items()}
    return scattered(x, at, rows, np.add if accumulate else None)


def _combined(x: Any, at: Any, rows: Any, reduce: str | None, include_self: bool) -> Any:
    """`x`, with `rows` reduced into it at the indices."""
    if 0 in rows.dims:
        return x
    ufunc = _COMBINERS[reduce]
    x, rows = (neural.widened(y) if ufunc else y for y in (x, cast(rows, x.dtype)))
    if not include_self:
        # A row that is there already changes no maximum or minimum.
        start = rows if ufunc.identity is None else np.full_like(rows, ufunc.identity)
        x = scattered(x, at, start)
    total = scattered(x, at, rows, ufunc)
    if reduce != "mean":
        return total
    counts = scattered(np.full_like(x, int(include_self)), at, np.ones_like(rows), ufunc)
    counts = where(counts == 0, 1, counts)
    return total / counts if x.dtype.kind == "f" else total // counts


@reads("scatter", "scatter_reduce")
def _scatter(
    _: Like,
    x: Any,
    dim: int,
    index: Any,
    src: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    if 0 in index.dims:
        return x
    (x, axis), index, src = along(x, dim), np.atleast_1d(index), cast(src, x.dtype)
    part = Traced(Slice(src.tensor, Box.whole(index.dims)), src.dtype) if src.ndim else src
    at = {k: position(index.dims, k) for k in range(x.ndim)}
    at[axis] = _within(index, x.shape[axis], "scatter")
    return _combined(x, at, _spread(part, index.dims), reduce, include_self)


reads("scatter_add")(partial(_scatter, reduce="add"))


def _rows(
    name: str,
    _: Like,
    x: Any,
    dim: int,
    index: Any,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Any:
    (x, axis), index = along(x, dim), np.atleast_1d(index)
    rows = _spread(cast(source, x.dtype), replaced(x.dims, axis, index.dims[0]))
    at = {axis: _within(index, x.shape[axis], name, name == "index_fill")}
    return _combined(x, at, np.moveaxis(rows, axis, 0), reduce, include_self)


for _name in ("index_copy", "index_fill", "index_reduce"):
    reads(_name)(partial(_rows, _name))


@reads("index_add")
def _index_add(out: Like, x: Any, dim: int, index: Any, source: Any, alpha: Any = 1) -> Any:
    return _rows("index_add", out, x, dim, index, scaled(source, alpha), "add")


@reads("put")
def _put(out: Like, x: Any, index: Any, source: Any, accumulate: bool = False) -> Any:
    if 0 in index.dims:
        return x
    flat = _index_put(out, x.reshape(-1), [index.reshape(-1)], source.reshape(-1), accumulate)
    return flat.reshape(x.shape)


@reads("masked_scatter")
def _masked_scatter(out: Like, x: Any, mask: Any, source: Any) -> Any:
    if 0 in source.dims:
        return NotImplemented
    mask = _spread(mask, out.dims)
    at = where(mask, np.cumsum(mask).reshape(mask.shape) - 1, 0)
    return where(mask, neural.taken(source.reshape(-1), 0, at), x)


@reads("nonzero_static")
def _nonzero_static(out: Like, x: Any, size: Any, fill_value: int = -1) -> Any:
    if 0 in x.dims:
        return out.filled(fill_value)
    kept = cast(x, BOOL).reshape(-1)
    places = np.stack([position(x.dims, axis).reshape(-1) for axis in range(x.ndim)], -1)
    return scattered(out.filled(fill_value), {0: where(kept, kept.cumsum() - 1, -1)}, places)


@reads("searchsorted")
def _searchsorted(
    out: Like,
    ranked: Any,
    x: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
) -> Any:
    (ranked, x), right = promoted(ranked, x), right or side == "right"
    if 0 in ranked.dims:
        return out.filled(0)
    ranked = ranked if sorter is None else _gather(out, ranked, -1, sorter)
    if ranked.ndim == 1:
        return np.searchsorted(ranked, x, "right" if right else "left")
    length, found = int(ranked.shape[-1]), out.filled(0).astype(INT64)
    for step in (1 << k for k in reversed(range(length.bit_length()))):
        probe = _gather(out, ranked, -1, np.minimum(found + step, length) - 1)
        is_before = ~(probe > x if right else probe >= x)
        found = where(is_before & (found + step <= length), found + step, found)
    return found


reads("bucketize")(lambda out, x, boundaries, **named: _searchsorted(out, boundaries, x, **named))
