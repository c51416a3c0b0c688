"""Recognizes the nests that have their own way to run: products, stencils and transposes."""

from __future__ import annotations

from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Symbol
from eqsat.loops.nest import Nest, extent
from eqsat.loops.values import Dot, Load, loops_of, plain_load

_MOST_TAPS = 256
"""A longer dot does not keep its shared factor in the first cache."""
_LEAST_SQUARE = 8
"""Shorter runs do not fill the vectors that are turned."""
_MOST_SQUARE_OPS = 32
"""A square repeats the nest's code for each of its rows."""


class Product(NamedTuple):
    """A nest's main dot, as a matrix product whose columns run across the lanes."""

    dot: Dot
    scalars: Scalar
    """The factor that is the same in every lane."""
    vectors: Scalar
    rows: tuple[Symbol, ...]


def product_along(nest: Nest, name: str | None, *, guards: bool = False) -> Product | None:
    if (dot := nest.main_dot) is None:
        return None
    column = next((loop for loop in nest.loops if loop.name == name), None)
    for a, b in (dot.terms, dot.terms[::-1]):
        in_a, in_b = (loops_of(x) if guards else nest.factor_loops[x] for x in (a, b))
        if column in in_b and column not in in_a:
            return Product(dot, a, b, tuple(v for v in nest.loops if v in in_a and v not in in_b))
    return None


def narrow(factor: Scalar, dot: Dot) -> Scalar:
    """A factor as a tile reads it. An instruction that takes a group of steps does the widening."""
    return factor.args[0] if dot.group > 1 else factor


def stencil_row(nest: Nest) -> Symbol | None:
    """In a short dot such as a depthwise convolution, a loop whose steps share their taps."""
    dot = nest.main_dot
    if dot is None or nest.vector is None or len(nest.folds) > 1 or dot.dtype.bits > 32:
        return None
    taps = sizes.product(v.extent for v in dot.loops)
    if not isinstance(taps, int) or taps > _MOST_TAPS:
        return None
    a, b = (nest.factor_loops[x] for x in dot.terms)
    rows = ((a ^ b) & sizes.loops(nest.store.address)) - {nest.vector_loop}
    return next((loop for loop in reversed(nest.loops) if loop in rows), None)


def sharing_row(nest: Nest) -> Symbol | None:
    """In a fold such as a table of distances, a loop whose steps read the same vectors."""
    vector, bounds = nest.vector_loop, [r.extent for fold in nest.folds for r in fold.loops]
    loads = (s for fold in nest.folds for s in fold.inside if isinstance(s, Load))
    across = [used for s in loads if vector in (used := loops_of(s))]
    rows = sizes.loops(nest.store.address).difference([vector], *map(sizes.loops, bounds))
    return next(
        (v for v in reversed(nest.loops) if v in rows and any(v not in used for used in across)),
        None,
    )


def crosswise_loads(nest: Nest) -> tuple[Symbol | None, list[Load]]:
    """In a nest that transposes, the loop along which its loads run, and those loads."""
    vector = nest.vector_loop
    if vector is None or nest.folds or len(nest.scalars) > _MOST_SQUARE_OPS:
        return None, []
    loads = filter(None, map(plain_load, nest.scalars))
    strided = [s for s in loads if sizes.stride(s.address, vector) not in (0, 1)]
    for loop in nest.loops:
        along = [s for s in strided if sizes.stride(s.address, loop) == 1]
        if along and min(extent(loop), extent(vector)) >= _LEAST_SQUARE:
            return loop, along
    return None, []
