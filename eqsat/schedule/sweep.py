"""Reorders a fold that would walk down the columns of a large matrix, one cache line to a page."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.sizes import Symbol
from eqsat.ir.types import DType
from eqsat.loops import nest as nests
from eqsat.loops.nest import Access, Buffer, Nest, cell_start, extent, points
from eqsat.schedule.layout import is_weight, product_along, walks_far
from eqsat.schedule.split import combining_op, in_parts

_FEW_ROWS = 24
_RUN_BYTES = 4096
_EXACT_PARTS = 512


class Sweep(NamedTuple):
    """A kernel's parts: start the running totals, add a few rows at a time, and finish."""

    grid: tuple[tuple[Symbol, int], ...]
    nests: list[Nest]
    totals: Buffer


def swept_by_rows(nest: Nest) -> Sweep | None:
    """For `x.sum(0)` or `v @ x`: go along a few rows of `x` at once, with the totals in memory."""
    column = nest.vector_loop
    folds = (f for f in nest.folds if f.detail.combiner and len(f.detail.loops) == 1)
    fold = max(folds, key=lambda f: points(f.detail.loops), default=None)
    if column is None or fold is None:
        return None
    [depth], terms = fold.detail.loops, scalar.walk(nests.fold_terms(fold))
    product = product_along(nest, nest.vector)
    matrices = [
        s
        for s in terms
        if walks_far(s, depth)
        and sizes.stride(s.detail.address, column) == 1
        and not (product and is_weight(s))
    ]
    is_static = all(isinstance(v.extent, int) for v in (*nest.loops, depth))
    if not matrices or not is_static or any(s.op == "holds" for s in terms):
        return None
    used = sizes.loops(matrices[0].detail.address)
    batch = [v for v in nest.loops if v in used and v is not column]
    rows = [v for v in nest.loops if v not in used]
    run = _RUN_BYTES // matrices[0].dtype.bytes
    if points(rows) > _FEW_ROWS or extent(column) < run // 2:
        return None
    # Long runs prefetch best, but there must be cells to share.
    cells = max(-(-extent(column) // run), -(-4 // points(batch)))
    block = -(-extent(column) // cells // 64) * 64
    part, partial = in_parts(fold, "stripe", 16 if rows else 8)
    is_long = extent(part) > _EXACT_PARTS and fold.dtype is DType.f32
    op = combining_op(fold)
    dtype = DType.f64 if is_long and op == "addf" else fold.dtype
    within = sizes.loop("within", block)
    totals, address, _ = nests.temporary((*rows, within), dtype)
    total = Access(totals, address - within.expr + column.expr - cell_start(column).expr)
    so_far, loops = nests.load(total), (*batch, *rows, column)
    finished = scalar.convert(so_far, fold.dtype)
    added = scalar.apply(op, so_far, scalar.convert(partial, dtype))
    rest = nests.rebuild(nest.value, lambda s, _: finished if s is fold else None)
    steps = [
        Nest(loops, total, scalar.convert(fold.args[0], dtype), nest.vector),
        Nest((*batch, part, *rows, column), total, added, nest.vector),
        replace(nest, value=rest),
    ]
    return Sweep((*((v, 1) for v in batch), (column, block)), steps, totals)
