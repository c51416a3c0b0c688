"""Changes to a nest's loops that keep its meaning: splitting, merging and cutting into regions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.loops.nest import Nest, names
from eqsat.loops.values import Combine, Dot, Fold, Holds, Load, expressions

_MAX_REGIONS = 24
_MAX_FOLD_CUTS = 3
"""Each region is code of its own, so past these the points are tested."""
_UNEVEN_REACH = 1 << 10
"""A step that is not uniform is taken to leave the page."""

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


def split_fold(fold: Fold) -> Fold:
    """With loops in which its addresses are affine, as far as that can be."""
    while change := find_split(expressions(fold.inside), fold.loops):
        fold = fold.over(change[1], change[0])
    return fold


def tidy_folds(nest: Nest) -> Nest:
    """Give each fold affine loops, as few as possible, with the smallest steps innermost."""

    def tidy(fold: Fold) -> Scalar:
        fold = split_fold(fold)
        if isinstance(fold, Combine) and len(fold.loops) > 1:
            loads = [s.address for s in fold.inside if isinstance(s, Load)]
            # A factor that spans the vector lanes gets packed, so the other one sets the order.
            addresses = [a for a in loads if nest.vector not in names(sizes.loops(a))] or loads
            fold = fold.over(sorted(fold.loops, key=lambda v: -reach(addresses, v)), {})
        while change := find_merge(expressions(fold.inside), fold.loops):
            fold = fold.over(change[1], change[0])
        return fold

    return nest.with_folds(tidy)


def reach(addresses: Iterable[Size], loop: Symbol) -> int:
    """How far one step of a loop moves through memory."""
    steps = (sizes.stride(address, loop) for address in addresses)
    return sum(_UNEVEN_REACH if step is None else abs(sizes.estimate(step)) for step in steps)


def merge_loops(nest: Nest, first: int) -> Nest:
    """Merge what can be merged among the loops from position `first` on."""
    bounds = [v.extent for fold in nest.folds for v in fold.loops]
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
            done.append(nest.with_folds(_fold_regions))
        else:
            k, parts = cut
            pending += [
                nest.substitute({nest.loops[k]: p.expr}, replaced(nest.loops, k, p))
                for p in parts[::-1]
            ]
    return done


def _fold_regions(fold: Fold, budget: int = _MAX_FOLD_CUTS) -> Scalar:
    """One fold over each region in turn, each starting from the one before."""
    if not isinstance(fold, Combine):
        return fold
    if not budget or (cut := _find_cut(fold.inside, fold.loops)) is None:
        return _once(fold)
    value, (k, parts) = fold.starts[0], cut
    for part in parts:
        loops, new = replaced(fold.loops, k, part), {fold.loops[k]: part.expr}
        value = _fold_regions(fold.starting_from(value).over(loops, new), budget - 1)
    return value


def _once(fold: Combine) -> Scalar:
    """A fold over padding, whose literal changes nothing after the first step, as that step."""
    term = fold.terms[0]
    if isinstance(fold, Dot) or term.op != "const":
        return fold
    is_idempotent = fold.combiner.startswith(("max", "min", "and", "or")) or term.value == 0
    runs = all(sizes.at_most(1, loop.extent) for loop in fold.loops)
    return scalar.apply(fold.combiner, *fold.args) if is_idempotent and runs else fold


def _find_cut(
    scalars: Sequence[Scalar], loops: Sequence[Symbol]
) -> tuple[int, list[Symbol]] | None:
    conditions = [c for s in scalars if isinstance(s, Holds) for c in s.conditions]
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
