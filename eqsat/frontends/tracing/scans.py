"""Running totals in linear work, from reductions alone."""

from __future__ import annotations

from eqsat.ir.attributes import Box, Padding, Span, omit, replaced
from eqsat.ir.compute import element, elementwise, generic, reduce
from eqsat.ir.movement import Pad, Reshape, Slice, place
from eqsat.ir.scalar import apply, const
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sources import Fill, iota
from eqsat.ir.tensor import Tensor, concrete

_BLOCK = 8


def scan(op: str, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it: within blocks, and then across their totals."""
    length = concrete(x.shape, {})[axis]
    if length <= _BLOCK:
        return _triangular(op, x, axis)
    count = -(-length // _BLOCK)
    padded = _padded(op, x, axis, 0, count * _BLOCK - length)
    blocks = Reshape(padded, replaced(x.shape, axis, count, _BLOCK))
    nothing = Fill(const(neutral(op, x.dtype), x.dtype), replaced(x.shape, axis, count))
    totals = _first(reduce(op, blocks, (axis + 1,), nothing), axis, count - 1)
    before = _padded(op, scan(op, totals, axis), axis, 1, 0)
    carried = place(before, omit(range(blocks.rank), [axis + 1]), blocks.shape)
    running = elementwise(op, carried, _triangular(op, blocks, axis + 1))
    return _first(Reshape(running, padded.shape), axis, length)


def _triangular(op: str, x: Tensor, axis: int) -> Tensor:
    nothing = const(neutral(op, x.dtype), x.dtype)
    shape = (*x.shape, x.shape[axis])
    terms = place(x, replaced(range(x.rank), axis, x.rank), shape)
    earlier = apply("cmpi.sle", element(iota(shape, x.rank)), element(iota(shape, axis)))
    masked = generic(apply("select", earlier, element(terms), nothing), shape)
    return reduce(op, masked, (x.rank,), Fill(nothing, x.shape))


def _padded(op: str, x: Tensor, axis: int, low: int, high: int) -> Tensor:
    padding = Padding(*(replaced((0,) * x.rank, axis, n) for n in (low, high)))
    return Pad(x, Fill(const(neutral(op, x.dtype), x.dtype), ()), padding)


def _first(x: Tensor, axis: int, count: int) -> Tensor:
    return Slice(x, Box.whole(x.shape).replace(axis, Span(0, count)))
