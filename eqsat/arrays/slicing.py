"""Basic indexing, which gives views: slices, integers, `None` and `...`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.attempts import attempt
from eqsat.arrays.memory import Lens, read_box
from eqsat.arrays.numbers import number, size_of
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
from eqsat.arrays.shapes import is_static, require_same
from eqsat.arrays.tables import is_unknown
from eqsat.arrays.traced import Traced
from eqsat.arrays.views import reshaped_view
from eqsat.ir import control, sizes
from eqsat.ir.attributes import Box, Span, omit
from eqsat.ir.compute import generic
from eqsat.ir.movement import Gather, Insert, Reshape
from eqsat.ir.scalar import apply, const, convert
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import iota, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def items_of(key: Any) -> tuple[Any, ...]:
    return tuple(map(item_of, key if isinstance(key, tuple) else (key,)))


def item_of(item: Any) -> Any:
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
            view = view.view_through(_row(view.dims, axis, item))
    return view


def _row(shape: Shape, axis: int, index: Traced) -> Lens:
    at, row = from_the_start(index, number(shape[axis])), omit(shape, [axis])
    indices = [iota(row, k) for k in range(len(row))]
    indices.insert(axis, broadcast(at, row))

    def write(new: Tensor, base: Tensor) -> Tensor:
        most = sizes.interval(shape[axis])[1] - 1
        name = attempt().scope.new_name()
        row = sizes.symbol(name, most=max(int(most), 0) if most < math.inf else None)
        box = Box.whole(shape).replace(axis, Span(row.expr, 1))
        checked = Gather(iota((shape[axis],), 0), (at,))
        return control.let([row], [checked], [Insert(Reshape(new, box.shape), base, box)])[0]

    return Lens(lambda base: Gather(base, tuple(indices)), write)


def sliced(x: Traced, items: tuple[Any, ...]) -> Traced:
    _check_form(x, items)
    extents, spans, flipped, shape = iter(x.dims), list[Span](), list[bool](), list[Size]()
    for item in spelled_out(items, x.ndim):
        if item is None:
            shape.append(1)
        elif type(item) is slice:
            spans.append(_span(item, next(extents)))
            flipped.append(item.step is not None and item.step < 0)
            shape.append(spans[-1].size)
        else:
            spans.append(Span(_place(size_of(item), next(extents)), 1))
            flipped.append(False)
    box = Box(spans)

    def in_order(block: Tensor) -> Tensor:
        def index(at: Shape) -> Shape:
            return tuple(n - 1 - i if back else i for n, back, i in zip(box.shape, flipped, at))

        return window(block, block.shape, index) if any(flipped) or 0 in box.shape else block

    lens = Lens(
        lambda base: in_order(read_box(base, box)),
        lambda new, base: Insert(in_order(new), base, box),
    )
    return reshaped_view(x.view_through(lens), tuple(shape))


def _check_form(x: Traced, items: tuple[Any, ...]) -> None:
    """Let numpy object to the indices, as far as it can without their values."""
    if is_static(x.dims) and not is_unknown(items):
        np.empty(x.shape, "V0")[items]
        return

    def sample(item: Any) -> Any:
        if type(item) is slice:
            return slice(None, None, item.step)
        if isinstance(item, Traced | np.ndarray) and is_mask(item):
            return np.ones((1,) * item.ndim, bool)
        if isinstance(item, Traced | np.ndarray):
            return np.zeros((1,) * item.ndim, item.dtype)
        return 0 if isinstance(item, int | np.integer) else item

    np.empty((1,) * x.ndim, "V0")[tuple(map(sample, items))]


def _place(index: Size, extent: Size) -> Size:
    problem = f"an index is out of bounds for an axis of size {extent}"
    deciding.require(extent - 1 - index, problem)
    if deciding.assumes(index):
        return index
    deciding.require(index + extent, problem)
    return index + extent if deciding.proves(-1 - index) else index % extent


def _span(item: slice, n: Size) -> Span:
    step = 1 if item.step is None else operator.index(item.step)
    low, high = (0, n) if step > 0 else (-1, n - 1)
    ends = zip((item.start, item.stop), (low, high)[:: 1 if step > 0 else -1])
    start, stop = (end if x is None else _bound(size_of(x), n, low, high) for x, end in ends)
    reach = stop - start if step > 0 else start - stop
    if _is_from_data(reach):
        deciding.require(reach, _CLIPPED)
        reach = sizes.clamp(reach, 0, n)  # Which says how much room it may need.
    elif not deciding.assumes(reach):
        reach = deciding.greatest(reach, 0)
    count = sizes.ceildiv(reach, abs(step))
    return Span(start if step > 0 else start + (count - 1) * step, count, abs(step))


def _bound(at: Size, n: Size, low: Size, high: Size) -> Size:
    """As `slice.indices`."""
    if _is_from_data(at):
        ones, zeros = (dict.fromkeys(sizes.symbols(at), k) for k in (1, 0))
        slope = sizes.substitute(at, ones) - (base := sizes.substitute(at, zeros))
        if deciding.proves(-1 - slope) and deciding.proves(-base):  # As in `x[:-k]`.
            deciding.require(-1 - at, _CLIPPED)
        at = at + n if deciding.proves(-1 - at) else at
        deciding.require(at - deciding.greatest(low, 0), _CLIPPED)
        deciding.require(high - at, _CLIPPED)
        return at
    if not deciding.assumes(at) and not deciding.holds(at):
        return at + n if deciding.assumes(at + n - low) else deciding.greatest(at + n, low)
    return at if deciding.assumes(high - at) else deciding.least(at, high)


def _is_from_data(size: Size) -> bool:
    return not isinstance(size, int) and not size.symbols.isdisjoint(deciding.from_data())


_CLIPPED = "a slice with traced bounds runs backwards or past an end of its axis"


def check_indices(x: Traced, items: tuple[Any, ...]) -> None:
    """Let numpy object to the indices, on an array of elements that take no space."""
    traced = [item for item in items if isinstance(item, Traced)]
    others = [item for item in items if not isinstance(item, Traced)]
    if is_static([*x.dims, *(n for i in traced for n in i.dims)]) and not is_unknown(others):
        np.empty(x.shape, "V0")[tuple(stand_in(i) if isinstance(i, Traced) else i for i in items)]
        return
    _check_form(x, items)
    extents = iter(x.dims)
    for item in spelled_out(items, x.ndim):
        if is_mask(item):
            for n in lift(item).dims:
                require_same(n, next(extents), "a mask does not match the array's shape")
        elif item is not None:
            next(extents)


def from_the_start(index: Traced, extent: int) -> Tensor:
    at = each(tensor_of(index, INT64))
    if index.dtype.kind == "i":
        from_end = apply("cmpi.slt", at, const(0, DType.i64))
        length = convert(each(size_tensor(size_of(extent), index.dims)), DType.i64)
        at = apply("select", from_end, apply("addi", at, length), at)
    return generic(convert(at, DType.index), index.dims)
