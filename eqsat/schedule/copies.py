"""Copies an operand that a fold reads often, and against its grain, into the order wanted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import IndexMap
from eqsat.ir.movement import Reshape, Window
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Symbol
from eqsat.loops import nest as nests
from eqsat.loops.nest import Buffer, Nest, fold_terms
from eqsat.schedule.layout import is_worth_copying, numbered, product_along, walks_far


def with_copies(nest: Nest) -> list[Nest]:
    """The nests to run in place of `nest`, which comes last. Constants are copied ahead of time."""
    copies: list[Nest] = []
    swaps: dict[Scalar, Scalar] = {}
    for load, fold, inner in _against_the_grain(nest):
        if load in swaps or not is_worth_copying(load, fold, nest):
            continue
        source, address, _ = load.detail
        used = sizes.loops(address)
        loops = (*(v for v in (*nest.loops, *fold.detail.loops) if v in used - {inner}), inner)
        copy = nests.temporary(loops, load.dtype)
        if source.role == "constant":
            shape = copy.buffer.tensor.shape
            index = sizes.substitute(address, dict(zip(loops, sizes.positions(shape))))
            turned = Window(Reshape(source.tensor, (source.size,)), IndexMap(shape, (index,)))
            copy = copy._replace(buffer=Buffer("constant", turned))
        else:
            copies.append(numbered(Nest(loops, copy, load, inner.name)))
        swaps[load] = nests.load(copy)
    if swaps:
        nest = replace(nest, value=nests.rebuild(nest.value, lambda s, _: swaps.get(s)))
    return [*copies, nest]


def _against_the_grain(nest: Nest) -> Iterator[tuple[Scalar, Scalar, Symbol]]:
    """Loads, each with its fold and the loop that it should run along."""
    column, product = nest.vector_loop, product_along(nest, nest.vector)
    for fold in nest.folds if column else ():
        assert column
        if product and fold is product.fold:
            # As in `x.T @ y`. The other factor is packed into panels.
            depth = fold.detail.loops[-1:]
            if product.rows and depth and walks_far(product.scalars, depth[0]):
                yield product.scalars, fold, depth[0]
            continue
        for s in scalar.walk(fold_terms(fold)):  # As for the taps of a depthwise convolution.
            if s.op == "load" and sizes.stride(s.detail.address, column) not in (0, 1):
                yield s, fold, column
