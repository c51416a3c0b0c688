"""Chooses each nest's loop order and vector loop, and with them its buffer's layout."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Access, Buffer, Nest, extent, fold_terms, loops_of, points
from eqsat.loops.transforms import find_split, reach, tidy_folds

_LANES = 8
"""Plans do not depend on the host, so these choices assume a typical vector."""
_FAR = 1024
"""A step of this many bytes defeats the prefetcher, and crowds a few sets of the cache."""
_BEYOND_CACHE = 1 << 19
_MANY_READS = 48
_MOST_TAPS = 256


class Product(NamedTuple):
    """A nest's main contraction, as a matrix product whose columns run across the lanes."""

    fold: Scalar
    scalars: Scalar
    """The factor that is the same in every lane."""
    vectors: Scalar
    rows: tuple[Symbol, ...]


def product_along(nest: Nest, name: str | None, *, guards: bool = False) -> Product | None:
    column = next((loop for loop in nest.loops if loop.name == name), None)
    if (fold := nest.main_dot) is None or column is None:
        return None
    for a, b in (fold.args[1:], fold.args[:0:-1]):
        in_a, in_b = (loops_of(x) if guards else nest.factor_loops[x] for x in (a, b))
        if column in in_b and column not in in_a:
            return Product(fold, a, b, tuple(v for v in nest.loops if v in in_a and v not in in_b))
    return None


def stencil_row(nest: Nest) -> Symbol | None:
    """In a short dot such as a depthwise convolution, a loop whose steps share their taps."""
    dot = nest.main_dot
    if dot is None or nest.vector is None or len(nest.folds) > 1 or dot.dtype.bits > 32:
        return None
    taps = sizes.product(v.extent for v in dot.detail.loops)
    if not isinstance(taps, int) or taps > _MOST_TAPS:
        return None
    a, b = nest.factor_loops[dot.args[1]], nest.factor_loops[dot.args[2]]
    rows = ((a ^ b) & sizes.loops(nest.store.address)) - {nest.vector_loop}
    return next((loop for loop in reversed(nest.loops) if loop in rows), None)


def is_weight(factor: Scalar) -> bool:
    """Whether a factor can be packed once, before any call."""
    if factor.op != "load" or factor.args:
        return False
    address, used = factor.detail.address, sizes.symbols(factor.detail.address)
    static = all(v.stop is not None and isinstance(v.extent, int) for v in used)
    return factor.detail.buffer.role == "constant" and static and sizes.is_affine(address)


def walks_far(s: Scalar, loop: Symbol) -> bool:
    """Whether `s` is a plain load that `loop` takes across a lot of memory in long steps."""
    if s.op != "load" or s.args or s.detail.guards:
        return False
    step = sizes.stride(s.detail.address, loop)
    size = 0 if step is None else abs(sizes.estimate(step)) * s.dtype.bytes
    return size >= _FAR and size * extent(loop) >= _BEYOND_CACHE


def is_worth_copying(s: Scalar, fold: Scalar, nest: Nest) -> bool:
    """Whether a term of a fold is a load that a copy in another order would repay."""
    if s.op != "load" or s.args or s.detail.guards:
        return False
    buffer, address, _ = s.detail
    used = sizes.loops(address)
    if any(sizes.loops(v.extent) for v in used) or points(used) > sizes.estimate(buffer.size):
        return False  # It reads a ragged part, or a window that repeats elements.
    if buffer.role == "constant":
        return is_weight(s)
    return nest.points * points(fold.detail.loops) >= _MANY_READS * points(used)


def crosswise_loads(nest: Nest) -> tuple[Symbol | None, list[Scalar]]:
    """In a nest that transposes, the loop along which its loads run, and those loads."""
    vector = nest.vector_loop
    if vector is None or nest.folds or len(nest.scalars) > 32 or extent(vector) < _LANES:
        return None, []
    strided = [
        s
        for s in nest.scalars
        if s.op == "load" and not s.args and sizes.stride(s.detail.address, vector) not in (0, 1)
    ]
    for loop in nest.loops:
        loads = [s for s in strided if sizes.stride(s.detail.address, loop) == 1]
        if loads and extent(loop) >= _LANES:
            return loop, loads
    return None, []


def arrange(buffer: Buffer, value: Scalar, box: Box | None = None) -> Nest:
    """The nest that fills `buffer`, or `box` of it.

    A temporary that one nest fills is laid out in the order that it is written.
    """
    at = sizes.positions(box.shape if box else buffer.tensor.shape)
    loops = tuple(loop for i in at for loop in sizes.loops(i))
    at = tuple(map(Span.at, box, at)) if box else at
    nest = Nest(loops, Access(buffer, buffer.address(at)), value)
    digits: dict[Symbol, Size] = {loop: loop.expr for loop in loops}
    while change := find_split(nest.expressions, nest.loops):
        [old], (high, low) = change[0], (loop for loop in change[1] if loop not in nest.loops)
        digits |= {high: digits[old] // low.extent, low: digits[old] % low.extent}
        nest = nest.substitute(*change)
    is_free = buffer.role == "temporary" and not box
    vector = min(reversed(nest.loops), key=lambda v: _cycles(nest, v, is_free), default=None)
    if nest.folds and _cycles(nest, None, is_free) < _cycles(nest, vector, is_free):
        vector = None
    order = list(nest.loops)
    name = vector.name if vector else None
    addresses = [max(nest.loads, key=_footprint).address] if nest.loads else []
    follows_input = is_free and addresses and sizes.loops(addresses[0]).issuperset(order)
    if follows_input and not product_along(nest, name):
        order.sort(key=lambda loop: -reach(addresses, loop))
    order.sort(key=lambda loop: loop is vector)
    if is_free and order != list(nest.loops):
        extents = [loop.extent for loop in order]
        buffer.layout = sizes.linearize([digits[loop] for loop in order], extents)
        nest = replace(
            nest, store=Access(buffer, sizes.linearize([v.expr for v in order], extents))
        )
    return numbered(tidy_folds(replace(nest, loops=tuple(order), vector=name)))


def numbered(nest: Nest) -> Nest:
    """Name the loops by position, so that nests with the same outer loops share them."""
    new = {old: sizes.loop(f"i{k}", old.extent) for k, old in enumerate(nest.loops)}
    vector = next((new[old].name for old in new if old.name == nest.vector), None)
    renamed = nest.substitute({old: loop.expr for old, loop in new.items()}, new.values())
    return replace(renamed, vector=vector)


def _footprint(access: Access) -> int:
    return points(sizes.loops(access.address))


def _access_cycles(address: Size, loop: Symbol) -> float:
    return {0: 0.5, 1: 1.0}.get(sizes.stride(address, loop), 1.5 * _LANES)  # type: ignore[arg-type]


def _vectors(loop: Symbol, run: int | None = None) -> float:
    """Vector steps for each element of a loop."""
    run = run or extent(loop)
    return -(-run // _LANES) / max(1, run)


def _contiguous_run(nest: Nest, loop: Symbol) -> int:
    """How long a loop would be after merging with those that continue it."""
    addresses, run = [a.address for a in nest.loads], extent(loop)
    for other in reversed(nest.loops):
        steps = ((sizes.stride(a, loop), sizes.stride(a, other)) for a in addresses)
        if other is not loop and all(a is not None and b == a * run for a, b in steps):
            run *= extent(other)
    return run


def _cycles(nest: Nest, loop: Symbol | None, is_free: bool) -> float:
    """A rough time for each point of the nest, with `loop` across the lanes."""
    inside = {s: fold for fold in nest.folds for s in scalar.walk(fold_terms(fold))}
    outside = [s for s in nest.scalars if s not in inside]
    if loop is None:
        cycles = float(len(outside))
        for fold in nest.folds:
            terms = scalar.walk(fold_terms(fold))
            options = [
                _vectors(v) * _step_cycles(terms, v)
                for v in (fold.detail.loops if fold.detail.combiner else ())
            ]
            cycles += points(fold.detail.loops) * min(options, default=len(terms)) + 8
        return cycles
    # A strided store is worse than a strided load, which can go by squares.
    store = 2 if is_free else 2 * _access_cycles(nest.store.address, loop)
    step = _step_cycles(outside, loop) + store
    product = product_along(nest, loop.name)
    for fold in nest.folds:
        each = sum(
            min(1.0, cycles) if is_worth_copying(s, fold, nest) else cycles
            for s in scalar.walk(fold_terms(fold))
            for cycles in [_step_cycles([s], loop)]
        )
        if product and fold is product.fold:
            rows = points(product.rows)
            each = 0.5 if extent(loop) > _LANES else 0.6
            if not is_weight(product.vectors):
                each += _packing_cycles(product, loop) / max(1, rows)
                # A near tie keeps the rows whole, which lets the norms after it fuse by rows.
                each *= 1 if loop is nest.loops[-1] else 1.05
                if loop in loops_of(product.scalars):
                    each *= 1.15  # Only a pad's guard varies so, and its border wastes lanes.
        step += points(fold.detail.loops) * each
    return step * _vectors(loop, _contiguous_run(nest, loop))


def _packing_cycles(product: Product, loop: Symbol) -> float:
    factor, depth = product.vectors, product.fold.detail.loops
    cycles = _step_cycles(scalar.walk([factor]), loop) - 0.5
    by_squares = (
        factor.op == "load" and depth and sizes.stride(factor.detail.address, depth[-1]) == 1
    )
    return min(cycles, 2.5) if by_squares else cycles


def packs_quickly(product: Product, column: Symbol | None) -> bool:
    """Whether the factor across the lanes can be read a vector at a time."""
    return column is not None and _packing_cycles(product, column) < _LANES


def _step_cycles(scalars: list[Scalar], loop: Symbol) -> float:
    return sum(_access_cycles(s.detail.address, loop) if s.op == "load" else 0.3 for s in scalars)
