"""Chooses each nest's loop order and vector loop, and with them its buffer's layout."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.buffers import Access, Buffer, buffer
from eqsat.loops.nest import Nest, points
from eqsat.loops.patterns import product_along
from eqsat.loops.transforms import find_split, reach, split_fold, tidy_folds
from eqsat.schedule.cycles import point_cycles
from eqsat.schedule.decisions import Decider, Fault

_RIVAL = 3
"""A vector loop whose estimate is within this factor of the best one's is worth a try."""


def arrange(
    own: Buffer, value: Scalar, decide: Decider, box: Box | None = None, is_free: bool = False
) -> Nest:
    """The nest that fills a buffer, or `box` of it. A free one is laid out in the order written."""
    at = sizes.positions(box.shape if box else own.tensor.shape)
    loops = tuple(loop for i in at for loop in sizes.loops(i))
    nest = Nest(loops, own.at(tuple(map(Span.at, box, at)) if box else at), value)
    digits: dict[Symbol, Size] = {loop: loop.expr for loop in loops}
    while change := find_split(nest.expressions, nest.loops):
        [old], (high, low) = change[0], (loop for loop in change[1] if loop not in nest.loops)
        digits |= {high: digits[old] // low.extent, low: digits[old] % low.extent}
        nest = nest.substitute(*change)
    nest = nest.with_folds(split_fold)
    vector = _vector(nest, decide, is_free)
    order = _order(nest, vector, decide, is_free)
    if is_free and order != nest.loops:
        extents = [loop.extent for loop in order]
        layout = sizes.linearize([digits[loop] for loop in order], extents)
        address = sizes.linearize([loop.expr for loop in order], extents)
        nest = replace(nest, store=Access(buffer(own.name, own.role, own.tensor, layout), address))
    return tidy_folds(replace(nest, loops=order, vector=vector)).numbered()


def _vector(nest: Nest, decide: Decider, is_free: bool) -> str | None:
    loops: dict[str, Symbol | None] = {loop.name: loop for loop in reversed(nest.loops)}
    if nest.folds or not loops:
        loops[""] = None

    def cycles() -> dict[str, float]:
        return {name: point_cycles(nest, v, is_free) for name, v in loops.items()}

    def default() -> str:
        estimates = cycles() if len(loops) > 1 else dict.fromkeys(loops, 0.0)
        return min(estimates, key=estimates.__getitem__)

    def fault(name: str) -> Fault:
        return f"must be one of {sorted(loops)}, not {name!r}" if name not in loops else None

    def rivals(_: str) -> list[str]:
        estimates = cycles()
        return [name for name in loops if estimates[name] <= _RIVAL * min(estimates.values())]

    return decide("vector", default, fault, rivals) or None


def _order(nest: Nest, vector: str | None, decide: Decider, is_free: bool) -> tuple[Symbol, ...]:
    """The vector loop is innermost, wherever a schedule lists it."""
    loops = {loop.name: loop for loop in nest.loops}

    def vector_last(names: list[str]) -> tuple[str, ...]:
        return tuple(sorted(names, key=lambda name: name == vector))

    def default() -> tuple[str, ...]:
        order = list(loops)
        largest = max(nest.loads, key=lambda a: points(sizes.loops(a.address)), default=None)
        follows_input = is_free and largest and sizes.loops(largest.address) >= set(nest.loops)
        if largest and follows_input and not product_along(nest, vector):
            order.sort(key=lambda name: -reach([largest.address], loops[name]))
        return vector_last(order)

    def fault(order: tuple[str, ...]) -> Fault:
        is_whole = sorted(order) == sorted(loops)
        return None if is_whole else f"must list each of {list(loops)} once, not {list(order)}"

    def others(_: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        yield from (default(), vector_last(list(loops)))

    return tuple(loops[name] for name in vector_last(list(decide("order", default, fault, others))))
