"""Rough times for the ways to run a nest, by which the default proposer picks its vector loop."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Nest, extent, is_weight, points
from eqsat.loops.patterns import Product, narrow, product_along
from eqsat.loops.values import Combine, Fold, Load, loops_of, plain_load

_LANES = 8
"""The figures below were fitted at this width. Wider vectors rank the loops alike."""
# The cycles for each vector of:
_OP, _SPLAT, _LOAD, _GATHER = 0.3, 0.5, 1.0, 1.5 * _LANES
_TURNED = 2.5
"""A strided load that goes by squares."""
_STORE = 2
"""A store, over a load. A strided one cannot go by squares."""
_TILE_STEP, _NARROW_TILE_STEP = 0.5, 0.6
_ACROSS_LANES = 8
"""Combining the lanes at the end of a fold."""
_ROWS_CUT = 1.05
"""A near tie keeps the rows whole, which lets the norms after a product fuse by rows."""
_DOWN_COLUMNS = 1.25
"""A few columns do not hide the wait for a factor that is read a cache line at a time."""
_BORDER = 1.15
"""A pad's guard that varies along the lanes wastes some of them."""
_MANY_READS = 48
"""How often each element must be read to repay a copy."""


def point_cycles(nest: Nest, loop: Symbol | None, is_free: bool) -> float:
    """For each point of the nest, with `loop` across the lanes."""
    inside = {s for fold in nest.folds for s in fold.inside}
    outside = [s for s in nest.scalars if s not in inside]
    if loop is None:
        return sum(map(_cycles_across_lanes, nest.folds), float(len(outside)))
    store = _STORE * (_LOAD if is_free else _access_cycles(nest.store.address, loop))
    step = _step_cycles(outside, loop) + store
    product = product_along(nest, loop.name)
    for fold in nest.folds:
        if product and fold is product.dot:
            each = _product_step(nest, product, loop)
        else:
            each = sum(
                min(_LOAD, cycles) if is_worth_copying(s, fold, nest) else cycles
                for s in fold.inside
                for cycles in [_step_cycles([s], loop)]
            )
        step += points(fold.loops) * each
    return step * _vectors(_contiguous_run(nest, loop))


def is_worth_copying(s: Scalar, fold: Fold, nest: Nest) -> bool:
    """Whether a term of a fold is a load that a copy in another order would repay."""
    if not (load := plain_load(s)) or load.guards:
        return False
    used = sizes.loops(load.address)
    if any(sizes.loops(v.extent) for v in used) or points(used) > sizes.estimate(load.buffer.size):
        return False  # It reads a ragged part, or a window that repeats elements.
    if load.buffer.role == "constant":
        return is_weight(s)
    return nest.points * points(fold.loops) >= _MANY_READS * points(used)


def packs_quickly(product: Product, column: Symbol | None) -> bool:
    """Whether the factor across the lanes can be read a vector at a time."""
    return column is not None and _packing_cycles(product, column) < _LANES


def _cycles_across_lanes(fold: Fold) -> float:
    loops = fold.loops if isinstance(fold, Combine) else ()
    options = [_vectors(extent(v)) * _step_cycles(fold.inside, v) for v in loops]
    return points(fold.loops) * min(options, default=len(fold.inside)) + _ACROSS_LANES


def _product_step(nest: Nest, product: Product, loop: Symbol) -> float:
    each = _TILE_STEP if extent(loop) > _LANES else _NARROW_TILE_STEP
    if is_weight(product.scalars):  # It would be widened one element at a time.
        each += _OP * (len(scalar.walk([narrow(product.scalars, product.dot)])) - 1)
    if not is_weight(product.vectors):
        each += _packing_cycles(product, loop) / max(1, points(product.rows))
        each *= 1 if loop is nest.loops[-1] else _ROWS_CUT
        each *= _DOWN_COLUMNS if extent(loop) <= 4 * _LANES and _walks_down(product) else 1
        each *= _BORDER if loop in loops_of(product.scalars) else 1
    return each


def _walks_down(product: Product) -> bool:
    load, depth = plain_load(narrow(product.scalars, product.dot)), product.dot.loops
    return bool(load and depth and sizes.stride(load.address, depth[-1]) != 1)


def _packing_cycles(product: Product, loop: Symbol) -> float:
    factor, depth = narrow(product.vectors, product.dot), product.dot.loops
    cycles = _step_cycles(scalar.walk([factor]), loop) - _TILE_STEP
    by_squares = isinstance(factor, Load) and depth and sizes.stride(factor.address, depth[-1]) == 1
    return min(cycles, _TURNED) if by_squares else cycles


def _step_cycles(scalars: Sequence[Scalar], loop: Symbol) -> float:
    return sum(_access_cycles(s.address, loop) if isinstance(s, Load) else _OP for s in scalars)


def _access_cycles(address: Size, loop: Symbol) -> float:
    step = sizes.stride(address, loop)
    return _SPLAT if step == 0 else _LOAD if step == 1 else _GATHER


def _vectors(run: int) -> float:
    """Vector steps for each element of a run."""
    return -(-run // _LANES) / max(1, run)


def _contiguous_run(nest: Nest, loop: Symbol) -> int:
    """How long a loop would be after merging with those that continue it."""
    addresses, run = [a.address for a in nest.loads], extent(loop)
    for other in reversed(nest.loops):
        steps = ((sizes.stride(a, loop), sizes.stride(a, other)) for a in addresses)
        if other is not loop and all(a is not None and b == a * run for a, b in steps):
            run *= extent(other)
    return run or extent(loop)
