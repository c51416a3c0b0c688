"""When nests can share their outer loops, and when the default proposer expects that to pay."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Nest, is_weight, names, points
from eqsat.loops.patterns import Product, product_along
from eqsat.schedule.cycles import packs_quickly
from eqsat.schedule.target import Target

MAX_NESTS = 32
"""It bounds the time to test each newcomer against the rest."""
_MANY_ROWS = 8
"""The fewest points of the shared loops that keep a few threads busy."""
_ROW_CACHES = 4
"""The nests may write this many times the core's cache for one point of their shared loops."""
_REREAD_SHARE = 8
"""A factor that each block of rows reads again may take this part of the shared cache."""
_TALL, _TALL_FOR_WEIGHTS = 192, 256
"""The fewest rows that a product can be cut into blocks of. Weights come from further away."""
_SERIAL_LAUNCHES = 64
"""The most work, in launches, that a dynamic loop of one step may leave to one thread."""
_DEEP = 16
"""A shallower product is bound by its stores, and fuses as an elementwise op does."""


def work(nest: Nest) -> int:
    return nest.points * max((points(fold.loops) for fold in nest.folds), default=1)


def row_offset(address: Size, producer: Nest, shared: Sequence[Symbol]) -> Size | None:
    """Where an address falls in what `producer` writes at one point of the shared loops."""
    return _row_offset(address, producer.loops[len(shared) :], tuple(shared))


@lru_cache(4096)
def _row_offset(address: Size, rest: tuple[Symbol, ...], shared: tuple[Symbol, ...]) -> Size | None:
    row = sizes.product(loop.extent for loop in rest)
    offset = address - row * sizes.linearize([v.expr for v in shared], [v.extent for v in shared])
    return offset if sizes.loops(offset).isdisjoint(shared) and sizes.within(offset, row) else None


def matrix_product(nest: Nest, target: Target) -> Product | None:
    """The nest's product, if it is large and deep enough to be bound by arithmetic."""
    product = product_along(nest, nest.vector)
    depth = points(product.dot.loops) if product else 0
    return product if depth >= _DEEP and nest.points * depth > target.launch_ops else None


def aligned(nest: Nest, loops: tuple[Symbol, ...]) -> Nest:
    """`nest` with its outer loops regrouped as `loops` are, as for heads that share their keys."""
    for own, theirs in ((2, 1), (1, 2), (1, 3)):
        old = nest.loops[:own]
        before, after = ([v.extent for v in side] for side in (old, loops[:theirs]))
        fits = (len(before), len(after)) == (own, theirs) and nest.vector not in names(old)
        if fits and sizes.product(before) == sizes.product(after):
            new = [sizes.loop(f"j{k}", n) for k, n in enumerate(after)]
            digits = sizes.delinearize(sizes.linearize([v.expr for v in new], after), before)
            return nest.substitute(dict(zip(old, digits)), [*new, *nest.loops[own:]]).numbered()
    return nest


def shared_loops(
    group: Sequence[Nest], so_far: int, nest: Nest, target: Target, must_pay: bool
) -> int:
    """How many outer loops `nest` could share with nests that share `so_far`. 0 if none."""
    if len(group) >= MAX_NESTS:
        return 0
    members = [*group, nest]
    for count in range(min(so_far, len(nest.loops)), 0, -1):
        shared = nest.loops[:count]
        if shared != group[0].loops[:count] or any(_cuts_panels(m, shared) for m in members):
            continue
        if must_pay and not all(_runs_well_in_blocks(m, shared, target) for m in members):
            continue
        # With dynamic sizes, what was proved of some loops need not be provable of fewer.
        if reads_own_rows(members if count < so_far else [nest], group, shared):
            return count if not must_pay or _pays(members, shared, target) else 0
    return 0


def reads_own_rows(
    readers: Sequence[Nest], group: Sequence[Nest], shared: Sequence[Symbol]
) -> bool:
    """Whether each point of the shared loops reads only what the group writes at that point."""
    producers = {member.store.buffer: member for member in group}
    loads = (access for reader in readers for access in reader.loads)
    inner = [(a.address, producers[a.buffer]) for a in loads if a.buffer in producers]
    accesses = inner + [(producer.store.address, producer) for _, producer in inner]
    return all(row_offset(*access, shared) is not None for access in accesses)


def _cuts_panels(nest: Nest, shared: Sequence[Symbol]) -> bool:
    """A tile's columns go by whole panels, so a block does not decide which it writes."""
    if nest.vector not in names(shared):
        return False
    return bool(product_along(nest, nest.vector) or (nest.main_dot and len(nest.loops) > 1))


def _runs_well_in_blocks(nest: Nest, loops: Sequence[Symbol], target: Target) -> bool:
    if not (product := matrix_product(nest, target)):
        return True
    shared = set(loops)
    scalars, vectors = (nest.factor_loops[x] for x in (product.scalars, product.vectors))
    if not shared <= scalars:
        return False
    if shared.isdisjoint(product.rows):
        return True
    reread = points(vectors - shared) * product.dot.dtype.bytes
    rows = {*product.rows, *shared}
    if len(rows) > 1 and not isinstance(nest.loops[0].extent, int):
        rows.discard(nest.loops[0])  # It is a batch, and may well be 1.
    fewest = _TALL_FOR_WEIGHTS if is_weight(product.vectors) else _TALL
    if reread > target.shared_cache_bytes // _REREAD_SHARE or points(rows) < fewest:
        return False
    # Each block packs the factor again, unless it is a weight.
    return is_weight(product.vectors) or packs_quickly(product, nest.vector_loop)


def _pays(members: Sequence[Nest], shared: Sequence[Symbol], target: Target) -> bool:
    each, rows = [work(member) for member in members], points(shared)
    row_bytes = sum(points(m.loops[len(shared) :]) * m.store.buffer.dtype.bytes for m in members)
    is_parallel = points(v for v in shared if isinstance(v.extent, int)) >= _MANY_ROWS or (
        rows >= _MANY_ROWS and sum(each) <= _SERIAL_LAUNCHES * target.launch_ops * rows
    )
    is_small = max(each) <= target.launch_ops
    return is_small or (is_parallel and row_bytes <= _ROW_CACHES * target.cache_bytes)
