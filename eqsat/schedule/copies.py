"""Copies an operand that a fold reads often, and against its grain, into the order wanted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eqsat.ir import sizes
from eqsat.ir.attributes import IndexMap
from eqsat.ir.movement import Reshape, Window
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Symbol
from eqsat.loops.buffers import Access, buffer, temporary
from eqsat.loops.nest import Nest, extent
from eqsat.loops.patterns import narrow, product_along
from eqsat.loops.values import Dot, Fold, Load, load, plain_load, substitute
from eqsat.schedule.cycles import is_worth_copying
from eqsat.schedule.decisions import Decider
from eqsat.schedule.target import Target

_LINE = 16
"""The 32-bit elements of a cache line."""
_FAR = 1024
"""A step of this many bytes defeats the prefetcher, and crowds a few sets of the cache."""


def with_copies(nest: Nest, decide: Decider) -> list[Nest]:
    """The nests to run in place of `nest`, which comes last. Constants are copied ahead of time."""
    found: dict[Load, tuple[Fold, Symbol]] = {}
    for s, fold, inner in _against_the_grain(nest, decide.target):
        if is_worth_copying(s, fold, nest):
            found.setdefault(s, (fold, inner))
    if not decide.flag("copies", True, None if found else "no load would repay a copy"):
        return [nest]
    copies: list[Nest] = []
    swaps: dict[Scalar, Scalar] = {}
    for s, (fold, inner) in found.items():
        used = sizes.loops(s.address) - {inner}
        loops = (*(v for v in (*nest.loops, *fold.loops) if v in used), inner)
        copy = temporary(name := f"{decide.name}.copy{len(swaps)}", loops, s.dtype)
        is_by_words = isinstance(fold, Dot) and fold.group > 1
        if s.buffer.role != "constant" and not is_by_words and (row := _dense_row(s, inner, fold)):
            line, copy = _by_lines(s, loops, row, name)
            copies.append(line)
        elif s.buffer.role == "constant":
            shape = copy.buffer.tensor.shape
            index = sizes.substitute(s.address, dict(zip(loops, sizes.positions(shape))))
            turned = Window(Reshape(s.buffer.tensor, (s.buffer.size,)), IndexMap(shape, (index,)))
            copy = copy._replace(buffer=buffer(copy.buffer.name, "constant", turned))
        else:
            copies.append(Nest(loops, copy, s, inner.name).numbered())
        swaps[s] = load(copy)
    return [*copies, nest.with_value(lambda s, _: swaps.get(s))]


def _dense_row(s: Load, inner: Symbol, fold: Fold) -> Symbol | None:
    """The loop over a product's rows, if they lie side by side in whole cache lines."""
    rows = (v for v in sizes.loops(s.address) if sizes.stride(s.address, v) == 1)
    row = next((v for v in rows if v not in fold.loops), None) if inner in fold.loops else None
    return row if row and isinstance(row.extent, int) and row.extent % _LINE == 0 else None


def _by_lines(s: Load, loops: Sequence[Symbol], row: Symbol, name: str) -> tuple[Nest, Access]:
    """A copy that turns nothing: each line of rows takes all its steps in one run."""
    line, within = sizes.loop("line", row.extent // _LINE), sizes.loop("within", _LINE)
    order = (*(line if v is row else v for v in loops), within)
    copy = temporary(name, order, s.dtype)
    value = substitute(s, {row: line.expr * _LINE + within.expr})
    address = sizes.substitute(copy.address, {line: row.expr // _LINE, within: row.expr % _LINE})
    return Nest(order, copy, value, within.name).numbered(), copy._replace(address=address)


def walks_far(s: Load, loop: Symbol, target: Target) -> bool:
    """Whether `loop` takes a load across more than the cache holds, in long steps."""
    step = None if s.is_gather or s.guards else sizes.stride(s.address, loop)
    size = 0 if step is None else abs(sizes.estimate(step)) * s.dtype.bytes
    return size >= _FAR and size * extent(loop) >= target.cache_bytes


def _against_the_grain(nest: Nest, target: Target) -> Iterator[tuple[Load, Fold, Symbol]]:
    """Loads, each with its fold and the loop that it should run along."""
    column, product = nest.vector_loop, product_along(nest, nest.vector)
    for fold in nest.folds if column else ():
        assert column
        if product and fold is product.dot:
            # As in `x.T @ y`. The other factor is packed into panels.
            rows = plain_load(narrow(product.scalars, product.dot))
            if rows and product.rows and fold.loops:
                is_apart = product.dot.group > 1 and sizes.stride(rows.address, fold.loops[-1]) != 1
                if is_apart or walks_far(rows, fold.loops[-1], target):
                    yield rows, fold, fold.loops[-1]
            continue
        for s in fold.inside:  # As for the taps of a depthwise convolution.
            if isinstance(s, Load) and sizes.stride(s.address, column) not in (0, 1):
                yield s, fold, column
