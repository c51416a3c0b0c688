"""Joins nests that can share their outer loops, so that softmax or attention is one kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from eqsat.ir import sizes
from eqsat.ir.graph import postorder
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Buffer, Nest, names, points
from eqsat.schedule.fusion import LAUNCH_WORK
from eqsat.schedule.layout import Product, is_weight, numbered, packs_quickly, product_along

_MANY_ROWS = 8
_ROW_BYTES = 2 << 20
"""The most that the nests of a kernel may write for one point of their shared loops."""
_REREAD_BYTES = 4 << 20
"""The largest factor that is worth reading again for each block of rows."""
_TALL = 192
"""The fewest rows that a product can be cut into blocks of."""
_SERIAL_WORK = 1 << 21
_DEEP = 16
_MAX_NESTS = 32


@dataclass(eq=False)
class Group:
    nests: list[Nest]
    shared: int
    """How many outer loops the nests have in common."""
    needs: dict[Group, None] = field(default_factory=dict)


def group(nests: Sequence[Nest]) -> list[Group]:
    """The groups, in an order that they can run in."""
    groups: dict[Group, int] = {}
    writes = Counter(nest.store.buffer for nest in nests)
    writer: dict[Buffer, Group] = {}
    readers: dict[Buffer, list[Group]] = defaultdict(list)
    for nest in nests:
        needs = dict.fromkeys(writer[a.buffer] for a in nest.loads if a.buffer in writer)
        if writes[buffer := nest.store.buffer] > 1:
            writer[buffer] = _with_piece(writer.get(buffer), nest, needs)
            groups.setdefault(writer[buffer], len(groups))
            continue
        large = [a.buffer for a in nest.loads if sizes.loops(a.address) >= set(nest.loops)]
        siblings = [] if _matrix_product(nest) else [g for b in large for g in readers[b][-2:]]
        for candidate in sorted({*needs, *siblings}, key=groups.__getitem__, reverse=True):
            member = _aligned(nest, candidate.nests[0].loops[: candidate.shared])
            shared = _shared_loops(candidate, member)
            others = [g for g in needs if g is not candidate]
            if shared and candidate not in postorder(others, lambda g: g.needs):
                candidate.nests.append(member)
                candidate.shared = shared
                candidate.needs |= dict.fromkeys(others)
                break
        else:
            candidate = Group([nest], len(nest.loops), needs)
            groups[candidate] = len(groups)
        writer[nest.store.buffer] = candidate
        for buffer in large if not _matrix_product(nest) else ():
            readers[buffer].append(candidate)
    return postorder(groups, lambda g: g.needs)


def _with_piece(last: Group | None, nest: Nest, needs: dict[Group, None]) -> Group:
    """The group for one of a buffer's many writes. Small ones run in turn, in one launch."""
    if (
        last
        and len(last.nests) < _MAX_NESTS
        and sum(map(_work, [*last.nests, nest])) <= LAUNCH_WORK
    ):
        last.nests.append(nest)
        last.needs |= needs
        return last
    return Group([nest], 0, needs | ({last: None} if last else {}))


def _work(nest: Nest) -> int:
    return nest.points * max((points(fold.detail.loops) for fold in nest.folds), default=1)


def row_offset(address: Size, producer: Nest, shared: Sequence[Symbol]) -> Size | None:
    """Where an address falls in what `producer` writes at one point of the shared loops."""
    row = sizes.product(loop.extent for loop in producer.loops[len(shared) :])
    offset = address - row * sizes.linearize([v.expr for v in shared], [v.extent for v in shared])
    return offset if sizes.loops(offset).isdisjoint(shared) and sizes.within(offset, row) else None


def _matrix_product(nest: Nest) -> Product | None:
    """The nest's product, if it is large and deep enough to be bound by arithmetic."""
    product = product_along(nest, nest.vector)
    depth = points(product.fold.detail.loops) if product else 0
    return product if depth >= _DEEP and nest.points * depth > LAUNCH_WORK else None


def _can_share(nest: Nest, count: int) -> bool:
    """Whether a nest still runs well one block of its first `count` loops at a time."""
    shared = set(nest.loops[:count])
    is_tiled = product_along(nest, nest.vector) or (nest.main_dot and len(nest.loops) > 1)
    if is_tiled and nest.vector in names(shared):
        return False  # A tile's columns go by whole panels.
    if not (product := _matrix_product(nest)):
        return True
    scalars, vectors = (nest.factor_loops[x] for x in (product.scalars, product.vectors))
    if not shared <= scalars:
        return False
    if shared.isdisjoint(product.rows):
        return True
    reread = points(vectors - shared) * product.fold.dtype.bytes
    rows = {*product.rows, *shared}
    if len(rows) > 1 and not isinstance(nest.loops[0].extent, int):
        rows.discard(nest.loops[0])  # It is a batch, and may well be 1.
    if reread > _REREAD_BYTES or points(rows) < _TALL:
        return False
    # Each cell packs the factor again, unless it is a weight.
    return is_weight(product.vectors) or packs_quickly(product, nest.vector_loop)


def _aligned(nest: Nest, loops: Sequence[Symbol]) -> Nest:
    """`nest` with its outer loops regrouped as `loops` are, as for heads that share their keys."""
    for own, theirs in ((2, 1), (1, 2), (1, 3)):
        old, new = (
            nest.loops[:own],
            [sizes.loop(f"j{k}", v.extent) for k, v in enumerate(loops[:theirs])],
        )
        before, after = ([v.extent for v in side] for side in (old, new))
        fits = (len(old), len(new)) == (own, theirs) and nest.vector not in names(old)
        if fits and sizes.product(before) == sizes.product(after):
            digits = sizes.delinearize(sizes.linearize([v.expr for v in new], after), before)
            return numbered(nest.substitute(dict(zip(old, digits)), [*new, *nest.loops[own:]]))
    return nest


def _shared_loops(group: Group, nest: Nest) -> int:
    """How many outer loops `nest` could share with the group. 0 if it should not join."""
    if len(group.nests) >= _MAX_NESTS:
        return 0
    members = [*group.nests, nest]
    producers = {member.store.buffer: member for member in group.nests}
    work = [_work(member) for member in members]
    for count in range(min(group.shared, len(nest.loops)), 0, -1):
        shared = nest.loops[:count]
        if shared != group.nests[0].loops[:count] or not all(_can_share(m, count) for m in members):
            continue
        # With dynamic sizes, what was proved of some loops need not be provable of fewer.
        loads = (a for m in (members if count < group.shared else [nest]) for a in m.loads)
        inner = [(a.address, producers[a.buffer]) for a in loads if a.buffer in producers]
        accesses = inner + [(p.store.address, p) for _, p in inner]
        if any(row_offset(address, producer, shared) is None for address, producer in accesses):
            continue
        row_bytes = sum(points(m.loops[count:]) * m.store.buffer.dtype.bytes for m in members)
        # A dynamic loop may have one step, which must not leave much work to one thread.
        sure = points(loop for loop in shared if isinstance(loop.extent, int))
        is_parallel = sure >= _MANY_ROWS or (
            points(shared) >= _MANY_ROWS and sum(work) <= _SERIAL_WORK * points(shared)
        )
        is_small = max(work) <= LAUNCH_WORK
        return count if is_small or (is_parallel and row_bytes <= _ROW_BYTES) else 0
    return 0
