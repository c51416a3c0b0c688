"""Reorders a fold that would walk down the columns of a large matrix, one cache line to a page."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.sizes import Symbol
from eqsat.ir.types import DType
from eqsat.loops.buffers import Access, Buffer, temporary
from eqsat.loops.kernel import block_start
from eqsat.loops.nest import Nest, Traffic, extent, is_weight, points
from eqsat.loops.patterns import product_along
from eqsat.loops.values import Combine, Holds, Load, load
from eqsat.schedule.copies import walks_far
from eqsat.schedule.decisions import Decider, Fault
from eqsat.schedule.grids import VECTOR_BLOCK, Grid, choose_blocks
from eqsat.schedule.schedule import Misfit
from eqsat.schedule.split import in_parts
from eqsat.schedule.traffic import too_far

_FEW_ROWS = 24
"""A product with more rows than two tiles have repays the packing of panels instead."""
_RUN_BYTES = 4096
"""A page, which the prefetcher follows to its end."""
_STREAMS, _PRODUCT_STREAMS = 8, 16
"""How many runs the prefetcher follows at once. A product's totals are dearer to load and store."""
_FEWEST_BLOCKS = 4
_EXACT_PARTS = 512
"""An f32 total of more parts than this is kept in f64."""


class Sweep(NamedTuple):
    """A kernel's parts: start the running totals, add a few rows at a time, and finish."""

    grid: Grid
    nests: list[Nest]
    totals: Buffer


def swept_by_rows(nest: Nest, decide: Decider) -> Sweep | None:
    """For `x.sum(0)` or `v @ x`: go along a few rows of `x` at once, with the totals in memory."""
    if (found := _fold_down_columns(nest, decide)) is None:
        if decide.given("sweep"):
            raise Misfit(decide.name, "sweep", "must be 0: it has no fold down long columns")
        return None
    (fold, matrix), column = found, nest.vector_loop
    assert column
    used, run = sizes.loops(matrix.address), _RUN_BYTES // matrix.dtype.bytes
    batch = [v for v in nest.loops if v in used and v is not column]
    rows = [v for v in nest.loops if v not in used]
    usual = _PRODUCT_STREAMS if rows else _STREAMS

    def fault(steps: int) -> Fault:
        return f"must be at most {_EXACT_PARTS}" if steps > _EXACT_PARTS else None

    is_long = extent(column) >= run // 2
    steps = decide("sweep", lambda: usual * is_long, fault, lambda _: [0, usual // 2, usual])
    if not steps:
        return None
    # Long runs prefetch best, but there must be blocks to share.
    count = max(-(-extent(column) // run), -(-_FEWEST_BLOCKS // points(batch)))
    block = -(-extent(column) // count // VECTOR_BLOCK) * VECTOR_BLOCK
    grid = choose_blocks((*batch, column), len(batch) + 1, max(1, block), decide)
    sweep = _sweep(nest, fold, steps, grid, rows)
    stripe = (sizes.stride(matrix.address, fold.loops[0]) or 0) * steps * matrix.dtype.bytes
    if isinstance(stripe, int) and stripe > 0 and not too_far(stripe):
        # A product loads too seldom for the machine's own prefetcher to get ahead in a short run.
        ahead = decide("prefetch", lambda: stripe * bool(rows), too_far, lambda _: [0, stripe])
        if ahead:
            sweep.nests[1] = replace(sweep.nests[1], traffic=Traffic(ahead, (matrix.buffer,)))
    return sweep


def _fold_down_columns(nest: Nest, decide: Decider) -> tuple[Combine, Load] | None:
    folds = (f for f in nest.folds if isinstance(f, Combine) and len(f.loops) == 1)
    fold, column = max(folds, key=lambda f: points(f.loops), default=None), nest.vector_loop
    if column is None or fold is None or any(isinstance(s, Holds) for s in fold.inside):
        return None
    if not all(isinstance(v.extent, int) for v in (*nest.loops, *fold.loops)) or not nest.points:
        return None
    for s in fold.inside:
        if (
            isinstance(s, Load)
            and walks_far(s, fold.loops[0], decide.target)
            and sizes.stride(s.address, column) == 1
            and not (product_along(nest, nest.vector) and is_weight(s))
        ):
            rows = points(v for v in nest.loops if v not in sizes.loops(s.address))
            return (fold, s) if rows <= _FEW_ROWS else None
    return None


def _sweep(nest: Nest, fold: Combine, steps: int, grid: Grid, rows: list[Symbol]) -> Sweep:
    batch, (column, block) = [loop for loop, _ in grid[:-1]], grid[-1]
    part, partial = in_parts(fold, "stripe", steps)
    is_long = extent(part) > _EXACT_PARTS and fold.dtype is DType.f32
    dtype = DType.f64 if is_long and fold.combiner == "addf" else fold.dtype
    within = sizes.loop("within", min(block, extent(column)))
    totals, address, _ = temporary(f"{nest.name}.totals", (*rows, within), dtype)
    total = Access(totals, address - within.expr + column.expr - block_start(column).expr)
    so_far, loops = load(total), (*batch, *rows, column)
    finished = scalar.convert(so_far, fold.dtype)
    added = scalar.apply(fold.combiner, so_far, scalar.convert(partial, dtype))
    nests = [
        Nest(loops, total, scalar.convert(fold.starts[0], dtype), nest.vector),
        Nest((*batch, part, *rows, column), total, added, nest.vector),
        nest.with_value(lambda s, _: finished if s is fold else None),
    ]
    return Sweep(grid, nests, totals)
