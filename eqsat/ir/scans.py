"""Running totals, from reductions alone."""

from __future__ import annotations

from eqsat.ir.attributes import Box, IndexMap, Padding, Span, omit, replaced
from eqsat.ir.compute import element, elementwise, generic, reduce
from eqsat.ir.movement import Pad, Reshape, Slice, place
from eqsat.ir.scalar import apply, const
from eqsat.ir.scalar_ops import REORDERED, neutral
from eqsat.ir.sizes import Shape, positions
from eqsat.ir.sources import Fill, Iota, iota
from eqsat.ir.tensor import Tensor

_BLOCK = 8


def scan(op: str, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it, by an associative op.

    The work is linear; n log n where the order must be kept; and n² where n is dynamic.
    """
    length = x.shape[axis]
    if not isinstance(length, int) or length <= _BLOCK:
        return _prefixes(op, x, axis, _nothing(op, x, x.shape), 1, 1)
    return (_by_blocks if op in REORDERED else _in_order)(op, x, axis, length)


def _by_blocks(op: str, x: Tensor, axis: int, length: int) -> Tensor:
    """Scan within blocks, and then across their totals."""
    count = -(-length // _BLOCK)
    padded = _padded(op, x, axis, 0, count * _BLOCK - length)
    blocks = Reshape(padded, replaced(x.shape, axis, count, _BLOCK))
    totals = reduce(op, blocks, (axis + 1,), _nothing(op, x, replaced(x.shape, axis, count)))
    before = _padded(op, scan(op, _first(totals, axis, count - 1), axis), axis, 1, 0)
    running = elementwise(op, _repeated(before, axis + 1), scan(op, blocks, axis + 1))
    return _first(Reshape(running, padded.shape), axis, length)


def _in_order(op: str, x: Tensor, axis: int, length: int) -> Tensor:
    """Find the value at the start of ever shorter runs, going on from that of the longer run."""
    run = _BLOCK
    while run * _BLOCK < length:
        run *= _BLOCK
    count = -(-length // run)
    padded = _padded(op, x, axis, 0, count * run - length)
    starts = _prefixes(op, padded, axis, _nothing(op, x, replaced(x.shape, axis, count)), run, 0)
    while run > 1:
        runs = Reshape(padded, replaced(x.shape, axis, count, run))
        count, run = count * _BLOCK, run // _BLOCK
        within = _prefixes(op, runs, axis + 1, _repeated(starts, axis + 1), run, int(run == 1))
        starts = Reshape(within, replaced(x.shape, axis, count))
    return _first(starts, axis, length)


def _prefixes(op: str, x: Tensor, axis: int, init: Tensor, step: int, extra: int) -> Tensor:
    """At position k of the axis, `init` combined with the first `k * step + extra` of `x`."""
    shape = (*init.shape, x.shape[axis])
    terms = place(x, replaced(range(x.rank), axis, x.rank), shape)
    stop = Iota(IndexMap(shape, (positions(shape)[axis] * step + extra,)))
    counts = apply("cmpi.slt", element(iota(shape, x.rank)), element(stop))
    masked = apply("select", counts, element(terms), const(neutral(op, x.dtype), x.dtype))
    return reduce(op, generic(masked, shape), (x.rank,), init)


def _nothing(op: str, like: Tensor, shape: Shape) -> Tensor:
    return Fill(const(neutral(op, like.dtype), like.dtype), shape)


def _repeated(x: Tensor, axis: int) -> Tensor:
    """`x` for each position of a block, along a new axis."""
    return place(x, omit(range(x.rank + 1), [axis]), (*x.shape[:axis], _BLOCK, *x.shape[axis:]))


def _padded(op: str, x: Tensor, axis: int, low: int, high: int) -> Tensor:
    padding = Padding(*(replaced((0,) * x.rank, axis, n) for n in (low, high)))
    return Pad(x, _nothing(op, x, ()), padding)


def _first(x: Tensor, axis: int, count: int) -> Tensor:
    return Slice(x, Box.whole(x.shape).replace(axis, Span(0, count)))
