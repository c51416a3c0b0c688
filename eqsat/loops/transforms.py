"""Changes to a nest's loops that keep its meaning: splitting, merging and cutting into regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.loops.nest import Nest, change_folds, expressions, fold_terms, names, refold

_MAX_REGIONS = 24

Change = tuple[dict[Symbol, Size], tuple[Symbol, ...]]
"""The old loops in terms of the new ones, and the new ones."""


def find_split(found: Iterable[Size], loops: Sequence[Symbol]) -> Change | None:
    """Split a loop in two where that removes a division or remainder."""
    for call in (call for size in found for call in sizes.calls(size)):
        for k, loop in enumerate(loops):
            step = sizes.stride(call.left, loop)
            if call.kind not in ("floordiv", "mod") or not step or call.right % step != 0:
                continue
            inner = call.right // step
            if inner in (1, loop.extent) or not sizes.at_most(0, inner) or loop.extent % inner != 0:
                continue
            high, low = (
                sizes.loop(loop.name + "h", loop.extent // inner),
                sizes.loop(loop.name + "l", inner),
            )
            values: dict[Symbol, Size] = {loop: high.expr * inner + low.expr}
            if len(sizes.calls(sizes.substitute(call.expr, values))) < len(sizes.calls(call.expr)):
                return values, replaced(loops, k, high, low)
    return None


def splits_to_affine(index: Shape) -> bool:
    loops: Sequence[Symbol] = sorted({v for i in index for v in sizes.loops(i)}, key=str)
    while change := find_split(index, loops):
        values, loops = change
        index = tuple(sizes.substitute(i, values) for i in index)
    return all(map(sizes.is_affine, index))


def find_merge(found: Sequence[Size], loops: Sequence[Symbol], first: int = 0) -> Change | None:
    """Merge two neighbouring loops that every expression steps through as one."""
    for k, (outer, inner) in list(enumerate(pairwise(loops)))[first:]:
        if outer.start != 0 or inner.start != 0 or sizes.loops(outer.extent * inner.extent):
            continue
        steps = ((sizes.stride(size, outer), sizes.stride(size, inner)) for size in found)
        if all(b is not None and a == b * inner.extent for a, b in steps):
            merged = sizes.loop(inner.name, outer.extent * inner.extent)
            return {outer: 0, inner: merged.expr}, (*loops[:k], merged, *loops[k + 2 :])
    return None


def tidy_folds(nest: Nest) -> Nest:
    """Give each fold affine loops, as few as possible, with the smallest steps innermost."""

    def tidy(fold: Scalar) -> Scalar:
        while change := find_split(_term_expressions(fold), fold.detail.loops):
            fold = refold(fold, *change)
        if fold.detail.combiner and len(fold.detail.loops) > 1:
            loads = [s.detail for s in scalar.walk(fold_terms(fold)) if s.op == "load"]
            # A factor that spans the vector lanes gets packed, so the other one sets the order.
            scalars = [a for a in loads if nest.vector not in names(sizes.loops(a.address))]
            addresses = [a.address for a in scalars or loads]
            fold = refold(fold, {}, sorted(fold.detail.loops, key=lambda v: -reach(addresses, v)))
        while change := find_merge(_term_expressions(fold), fold.detail.loops):
            fold = refold(fold, *change)
        return fold

    return change_folds(nest, tidy)


def reach(addresses: Iterable[Size], loop: Symbol) -> int:
    """How far one step of a loop moves through memory."""
    steps = (sizes.stride(address, loop) for address in addresses)
    return sum(1 << 10 if step is None else abs(sizes.estimate(step)) for step in steps)


def merge_loops(nest: Nest, first: int) -> Nest:
    """Merge what can be merged among the loops from position `first` on."""
    bounds = [v.extent for fold in nest.folds for v in fold.detail.loops]
    while change := find_merge(nest.expressions + bounds, nest.loops, first):
        if nest.vector and nest.vector not in names(change[1]):
            break
        nest = nest.substitute(*change)
    return nest


def regions(nest: Nest) -> list[Nest]:
    """Cut a nest where a pad, concat or insert changes source, so that no point needs a test."""
    done: list[Nest] = []
    pending = [nest]
    while pending:
        nest = pending.pop()
        cut = _find_cut(nest.scalars, nest.loops)
        if cut is None or len(done) + len(pending) >= _MAX_REGIONS:
            done.append(change_folds(nest, _fold_regions))
        else:
            k, parts = cut
            pending += [
                nest.substitute({nest.loops[k]: p.expr}, replaced(nest.loops, k, p))
                for p in parts[::-1]
            ]
    return done


def _fold_regions(fold: Scalar, budget: int = 3) -> Scalar:
    """One fold over each region in turn, each starting from the one before."""
    loops = fold.detail.loops
    cut = _find_cut(scalar.walk(fold_terms(fold)), loops) if fold.detail.combiner else None
    if cut is None or not budget:
        return _once(fold)
    value, (k, parts) = fold.args[0], cut
    for part in parts:
        started = scalar.node("fold", (value, *fold.args[1:]), fold.dtype, fold.detail)
        value = _fold_regions(
            refold(started, {loops[k]: part.expr}, replaced(loops, k, part)), budget - 1
        )
    return value


def _once(fold: Scalar) -> Scalar:
    """A fold over padding, whose literal changes nothing after the first step, as that step."""
    loops, combiner, _ = fold.detail
    term = fold.args[-1]
    if combiner in (None, "dot") or term.op != "const":
        return fold
    is_idempotent = combiner.startswith(("max", "min", "and", "or")) or term.value == 0
    runs = all(sizes.at_most(1, loop.extent) for loop in loops)
    return scalar.apply(combiner, *fold.args) if is_idempotent and runs else fold


def _find_cut(
    scalars: Sequence[Scalar], loops: Sequence[Symbol]
) -> tuple[int, list[Symbol]] | None:
    conditions = [c for s in scalars if s.op == "holds" for c in s.detail]
    for k, loop in enumerate(loops):
        start, stop = loop.range
        for condition in conditions:
            step = sizes.stride(condition, loop)
            if sizes.loops(condition) != {loop} or not isinstance(step, int):
                continue
            offset = condition - step * loop.expr
            edge = sizes.ceildiv(-offset, step) if step > 0 else offset // -step + 1
            if (
                edge not in (start, stop)
                and sizes.at_most(start, edge)
                and sizes.at_most(edge, stop)
            ):
                return k, [sizes.loop(loop.name, edge, start), sizes.loop(loop.name, stop, edge)]
    return None


def _term_expressions(fold: Scalar) -> list[Size]:
    return expressions(scalar.walk(fold_terms(fold)))
