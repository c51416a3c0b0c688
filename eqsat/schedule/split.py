"""Splits a reduction that has too little parallelism into partial results and their combination."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat.ir import scalar, sizes
from eqsat.ir.compute import typed_op
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Symbol
from eqsat.loops import nest as nests
from eqsat.loops.nest import Fold, Nest, extent, points
from eqsat.loops.transforms import reach
from eqsat.schedule.layout import numbered, product_along

_ENOUGH_POINTS = 64
_LONG_FOLD = 1 << 13
_WORTH_THREADS = 1 << 16
_PARTS = 64
_SHORT_RUN = 64
_DOT_PART = 512
"""Each lane of a product sums a part in one chain, which must be short to be accurate."""


def split_reductions(nest: Nest) -> list[Nest]:
    """The nests to run in place of `nest`, which comes last."""
    partials: list[Nest] = []

    def split(fold: Scalar) -> Scalar:
        loops, combiner = fold.detail.loops, fold.detail.combiner
        if not combiner or not loops or not _needs_split(nest, loops):
            return fold
        kept = [v for v in nest.loops if any(v in nests.loops_of(t) for t in fold.args[1:])]
        outer, *inner = loops
        # A short innermost run stays parallel too, so that it joins its neighbours in one vector.
        lanes = [inner.pop()] if inner and extent(inner[-1]) < _SHORT_RUN else []
        if extent(outer) < 2 and isinstance(outer.extent, int):
            return fold
        length = -(-extent(outer) // _PARTS)
        if not isinstance(outer.extent, int):
            length = max(1, _LONG_FOLD // max(1, points(inner + lanes)))
        vector = (
            lanes[0].name if lanes else nest.vector if nest.vector in nests.names(kept) else None
        )
        if vector and combiner == "dot":
            length = min(length, max(1, _DOT_PART // max(1, points(inner))))
        part, value = in_parts(fold, "part", length, inner)
        order = (part, *kept, *lanes)
        access = nests.temporary(order, fold.dtype)
        partials.append(numbered(Nest(order, access, value, vector)))
        rest = Fold((part, *lanes), combining_op(fold))
        return scalar.node("fold", (fold.args[0], nests.load(access)), fold.dtype, rest)

    last = nests.change_folds(nest, split)
    return [*partials, replace(last, vector=None) if partials and nest.points < 8 else last]


def combining_op(fold: Scalar) -> str:
    combiner: str = fold.detail.combiner
    return typed_op("add", fold.dtype) if combiner == "dot" else combiner


def in_parts(
    fold: Scalar, name: str, length: int, inner: Sequence[Symbol] = ()
) -> tuple[Symbol, Scalar]:
    """A loop over runs of the fold's first loop, and the fold over one run and `inner`."""
    outer = fold.detail.loops[0]
    part = sizes.loop(name, sizes.ceildiv(outer.extent, length))
    within = sizes.loop(outer.name, sizes.minimum(length, outer.extent - part.expr * length))
    start = scalar.const(neutral(combining_op(fold), fold.dtype), fold.dtype)
    started = scalar.node("fold", (start, *fold.args[1:]), fold.dtype, fold.detail)
    return part, nests.refold(started, {outer: part.expr * length + within.expr}, [within, *inner])


def _needs_split(nest: Nest, loops: tuple[Symbol, ...]) -> bool:
    product = product_along(nest, nest.vector)
    if product and product.rows:
        return False
    is_dynamic = not all(isinstance(loop.extent, int) for loop in loops)
    if nest.points < 8 and is_dynamic:
        return True
    addresses = [access.address for access in nest.loads]
    strided = any(reach(addresses, v) < reach(addresses, loops[0]) for v in nest.loops)
    few = nest.points < (_ENOUGH_POINTS if strided else 8)
    return (
        few
        and points(loops) >= _LONG_FOLD // 8**strided
        and nest.points * points(loops) >= _WORTH_THREADS
    )
