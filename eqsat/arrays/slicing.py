"""Basic indexing, which gives views: slices, integers, `None` and `...`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.memory import Lens, read_box
from eqsat.arrays.operands import (
    BOOL,
    INT64,
    broadcast,
    each,
    holds_traced,
    lift,
    stand_in,
    tensor_of,
    window,
)
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.arrays.views import reshaped_view
from eqsat.ir.attributes import Box, Span, omit
from eqsat.ir.compute import elementwise, generic
from eqsat.ir.movement import Gather, Insert, place
from eqsat.ir.scalar import apply, const, convert
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def items_of(key: Any) -> tuple[Any, ...]:
    return tuple(map(item_of, key if isinstance(key, tuple) else (key,)))


def item_of(item: Any) -> Any:
    if isinstance(item, slice) and holds_traced([item.start, item.stop, item.step]):
        raise Refused("a slice cannot have traced bounds. Write x[start + np.arange(length)]")
    if holds_traced(item):
        return lift(item)
    if isinstance(item, list | tuple | range | bool | np.bool_):
        return np.asarray(item, None if np.size(item) else INT64)
    return item


def is_array(item: Any) -> bool:
    return isinstance(item, Traced | np.ndarray)


def is_mask(item: Any) -> bool:
    return is_array(item) and item.dtype == BOOL


def is_basic(item: Any) -> bool:
    """Whether indexing by it gives a view. An integer does, and a 0-d array does not."""
    return not is_array(item) or (isinstance(item, np.integer) and isinstance(item, Traced))


def spelled_out(items: Sequence[Any], rank: int) -> list[Any]:
    """`items` with a slice for every axis that they leave out."""
    used = sum(i.ndim if is_mask(i) else i is not None and i is not ... for i in items)
    at = next((k for k, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def basic_view(x: Traced, items: tuple[Any, ...]) -> Traced:
    """Basic indexing, in which the integers may be traced."""
    if not holds_traced(items):
        return sliced(x, tuple(item[()] if is_array(item) else item for item in items))
    check_indices(x, items)
    kept = [
        i for i in spelled_out(items, x.ndim) if i is None or type(i) is slice or holds_traced(i)
    ]
    view = basic_view(x, tuple(slice(None) if holds_traced(item) else item for item in items))
    for axis, item in reversed(list(enumerate(kept))):
        if holds_traced(item):
            view = view.view_through(_row(view.shape, axis, item))
    return view


def _row(shape: tuple[int, ...], axis: int, index: Traced) -> Lens:
    at, row = from_the_start(index, shape[axis]), omit(shape, [axis])
    indices = [iota(row, k) for k in range(len(row))]
    indices.insert(axis, broadcast(at, row))

    def write(new: Tensor, base: Tensor) -> Tensor:
        checked = Gather(iota((shape[axis],), 0), (at,))
        is_hit = elementwise("cmpi.eq", iota(shape, axis), broadcast(checked, shape))
        spread = place(new, omit(range(len(shape)), [axis]), shape)
        return elementwise("select", is_hit, spread, base)

    return Lens(lambda base: Gather(base, tuple(indices)), write)


def sliced(x: Traced, items: tuple[Any, ...]) -> Traced:
    shape = np.shape(stand_in(x)[items])
    taken = (item for item in spelled_out(items, x.ndim) if item is not None)
    picked = [range(n)[item] for n, item in zip(x.shape, taken)]
    ranges = [r if isinstance(r, range) else range(r, r + 1) for r in picked]
    box = Box(Span(min(r[0], r[-1]) if r else 0, len(r), abs(r.step)) for r in ranges)

    def in_order(block: Tensor) -> Tensor:
        return window(
            block,
            block.shape,
            lambda at: tuple(len(r) - 1 - i if r.step < 0 else i for r, i in zip(ranges, at)),
        )

    lens = Lens(
        lambda base: in_order(read_box(base, box)),
        lambda new, base: Insert(in_order(new), base, box),
    )
    return reshaped_view(x.view_through(lens), shape)


def check_indices(x: Traced, items: tuple[Any, ...]) -> None:
    """Let numpy object to the indices, on an array of elements that take no space."""
    np.empty(x.shape, "V0")[tuple(stand_in(i) if isinstance(i, Traced) else i for i in items)]


def from_the_start(index: Traced, extent: int) -> Tensor:
    at = each(tensor_of(index, INT64))
    if index.dtype.kind == "i":
        from_end = apply("cmpi.slt", at, const(0, DType.i64))
        at = apply("select", from_end, apply("addi", at, const(extent, DType.i64)), at)
    return generic(convert(at, DType.index), index.shape)
