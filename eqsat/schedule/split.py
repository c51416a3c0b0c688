"""Splits a reduction that has too little parallelism into partial results and their combination."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Symbol
from eqsat.loops.buffers import temporary
from eqsat.loops.counting import PAGE_BYTES
from eqsat.loops.nest import Nest, extent, is_bounded, is_weight, names, points
from eqsat.loops.patterns import product_along
from eqsat.loops.transforms import reach
from eqsat.loops.values import Combine, Dot, Fold, Holds, combine, load, loops_of
from eqsat.schedule.decisions import Decider, Fault

_FEW = 8
"""Fewer results than this neither fill a vector nor keep the cores busy."""
_FEW_STRIDED = 64
"""Where the fold strides across the results, fewer than this are all in one cell."""
_LONG_FOLD = 1 << 13
"""A shorter fold is over before its parts could be dealt out."""
_TALL = 512
"""Rows shorter than a page are read slowly unless they are read whole, once there are this many."""
_PARTS = 64
_SHORT_RUN = 64
"""An innermost run below this stays parallel too, and so joins its neighbours in one vector."""
_DOT_PART = 512
"""Each lane of a product sums a part in one chain, which must be short to be accurate."""


def split_reductions(nest: Nest, decide: Decider) -> list[Nest]:
    """The nests to run in place of `nest`, which comes last."""
    folds = [fold for fold in nest.folds if isinstance(fold, Combine)]
    if not folds and not decide.given("splits"):
        return [nest]
    launch_ops = decide.target.launch_ops

    def default() -> tuple[int, ...]:
        return tuple(_default_length(nest, fold, launch_ops) for fold in folds)

    def fault(lengths: tuple[int, ...]) -> Fault:
        if len(lengths) != len(folds):
            return f"needs a number for each of its {len(folds)} folds, not {len(lengths)}"
        is_possible = all(_part_length(nest, fold) or not n for fold, n in zip(folds, lengths))
        return None if is_possible else "splits a fold of one step"

    def others(lengths: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        yield (0,) * len(folds)
        if any(lengths):
            yield from (tuple(-(-n * k // 4) for n in lengths) for k in (1, 16))
        elif not _has_rows(nest):
            yield tuple(_part_length(nest, f) * (points(f.loops) > nest.points) for f in folds)

    # The folds come in this order again, though one's start may have changed by then.
    lengths, partials = iter(decide("splits", default, fault, others)), list[Nest]()

    def split(fold: Fold) -> Scalar:
        if not isinstance(fold, Combine) or not (length := next(lengths)):
            return fold
        inner, lanes, vector = _shape_of_parts(nest, fold)
        part, value = in_parts(fold, "part", length, inner)
        order = (part, *_kept(nest, fold), *lanes)
        access = temporary(f"{decide.name}.parts{len(partials)}", order, fold.dtype)
        partials.append(Nest(order, access, value, vector).numbered())
        return combine(fold.combiner, (part, *lanes), fold.starts[0], load(access))

    last = nest.with_folds(split)
    if not partials:
        return [nest]
    return [*partials, replace(last, vector=None) if nest.points < _FEW else last]


def in_parts(
    fold: Combine, name: str, length: int, inner: Sequence[Symbol] = ()
) -> tuple[Symbol, Combine]:
    """A loop over runs of the fold's first loop, and the fold over one run and `inner`."""
    outer = fold.loops[0]
    part = sizes.loop(name, sizes.ceildiv(outer.extent, length))
    within = sizes.loop(outer.name, sizes.minimum(length, outer.extent - part.expr * length))
    started = fold.starting_from(scalar.const(neutral(fold.combiner, fold.dtype), fold.dtype))
    return part, started.over([within, *inner], {outer: part.expr * length + within.expr})


def _kept(nest: Nest, fold: Combine) -> list[Symbol]:
    used = {v for term in fold.terms for v in loops_of(term)}
    return [v for v in nest.loops if v in used]


def _shape_of_parts(nest: Nest, fold: Combine) -> tuple[list[Symbol], list[Symbol], str | None]:
    """The fold's inner loops that stay in it, those that become parallel, and the vector loop."""
    inner = list(fold.loops[1:])
    if inner and extent(inner[-1]) < _SHORT_RUN:
        return inner[:-1], inner[-1:], inner[-1].name
    return inner, [], nest.vector if nest.vector in names(_kept(nest, fold)) else None


def _part_length(nest: Nest, fold: Combine) -> int:
    """The usual steps of the first loop in each part, or 0 where it has nothing to split."""
    if not fold.loops:
        return 0
    outer, (inner, lanes, vector) = fold.loops[0], _shape_of_parts(nest, fold)
    if isinstance(outer.extent, int):
        length = -(-outer.extent // _PARTS) * (outer.extent > 1)
    else:
        length = max(1, _LONG_FOLD // max(1, points(inner + lanes)))
    if vector and isinstance(fold, Dot):
        length = min(length, max(1, _DOT_PART // max(1, points(inner))))
    return length


def _has_rows(nest: Nest) -> bool:
    product = product_along(nest, nest.vector)
    return bool(product and product.rows)


def _default_length(nest: Nest, fold: Combine, launch_ops: int) -> int:
    if not fold.loops or _has_rows(nest):
        return 0
    usual, steps = _part_length(nest, fold), points(fold.loops)
    if nest.points < _FEW and not all(map(is_bounded, fold.loops)):
        return usual
    if nest.points * steps < 2 * launch_ops:
        return 0
    addresses = [access.address for access in nest.loads]
    is_strided = any(reach(addresses, v) < reach(addresses, fold.loops[0]) for v in nest.loops)
    if nest.points < _FEW_STRIDED:
        is_long = steps >= _LONG_FOLD // _FEW**is_strided
        return usual * (is_long and (is_strided or nest.points < _FEW))
    is_narrow = nest.points * fold.dtype.bytes < PAGE_BYTES and steps >= max(_TALL, nest.points)
    # A weight is packed in the order wanted, and only a whole fold skips its padding.
    if not (is_strided and is_narrow) or any(
        is_weight(s) or isinstance(s, Holds) for s in fold.inside
    ):
        return 0
    # A part is at most one block's work, so that a block takes whole rows.
    return min(usual, max(1, 2 * launch_ops // (nest.points * points(fold.loops[1:]))))
