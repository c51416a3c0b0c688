"""Kernels: nests that run together over a grid of independent cells."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from eqsat.ir import scalar, sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.nest import Access, Buffer, Nest, cell_start, extent, points
from eqsat.loops.transforms import merge_loops, regions
from eqsat.loops.work import Work, kernel_work
from eqsat.schedule.fusion import LAUNCH_WORK
from eqsat.schedule.grouping import Group, row_offset
from eqsat.schedule.layout import Product, crosswise_loads, is_weight, product_along, stencil_row
from eqsat.schedule.sweep import swept_by_rows

COLUMN_BLOCK = 32
"""A product's columns are dealt out in multiples of this, which every panel width divides."""
_CELLS = 16
_STENCIL_STEPS = 24
_CACHE_BYTES = 256 << 10

Grid = tuple[tuple[Symbol, int], ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """One launch. Each cell of the grid runs every nest in turn, over its part of their loops."""

    grid: Grid
    """Loops, each with how many of its steps one cell takes."""
    nests: tuple[Nest, ...]
    scratch: Mapping[Buffer, Size]
    """The buffers that exist only for a cell, and their sizes."""
    work: Work

    def __repr__(self) -> str:
        return f"<Kernel {self.summary}>"

    @property
    def cells(self) -> Size:
        return sizes.product(sizes.ceildiv(loop.extent, block) for loop, block in self.grid)

    @cached_property
    def writes(self) -> list[Buffer]:
        stored = dict.fromkeys(nest.store.buffer for nest in self.nests)
        return [buffer for buffer in stored if buffer not in self.scratch]

    @cached_property
    def reads(self) -> list[Buffer]:
        loaded = dict.fromkeys(access.buffer for nest in self.nests for access in nest.loads)
        return [b for b in loaded if b not in self.scratch and b not in self.writes]

    @property
    def kind(self) -> str:
        if self.work.contraction_flops:
            return "contraction"
        if any(nest.folds for nest in self.nests):
            return "reduction"
        return "elementwise" if self.work.flops else "copy" if self.reads else "fill"

    @property
    def summary(self) -> str:
        return f"{self.kind} -> {', '.join(str(b.tensor.type) for b in self.writes)}"


def build_kernel(group: Group, needed_outside: Collection[Buffer]) -> Kernel:
    scratch: dict[Buffer, Size] = {}
    if len(group.nests) == 1:
        members = [merge_loops(group.nests[0], 0)]
        if sweep := swept_by_rows(members[0]):
            pieces = tuple(piece for nest in sweep.nests for piece in regions(nest))
            work = kernel_work(regions(members[0]), scratch)
            return Kernel(sweep.grid, pieces, {sweep.totals: sweep.totals.size}, work)
        grid = _own_grid(members[0])
    elif not group.shared:
        members, grid = [merge_loops(nest, 0) for nest in group.nests], ()
    else:
        shared = group.nests[0].loops[: group.shared]
        grid = _shared_grid(group.nests, shared)
        local = {n.store.buffer: n for n in group.nests if n.store.buffer not in needed_outside}
        rows = sizes.minimum(grid[-1][1], shared[-1].extent)
        scratch = {b: rows * _row_size(n, group.shared) for b, n in local.items()}
        members = [merge_loops(_localized(n, local, shared), group.shared) for n in group.nests]
        _overwrite_dead_scratch(members, scratch)
    pieces = tuple(piece for nest in members for piece in regions(nest))
    return Kernel(grid, pieces, scratch, kernel_work(pieces, scratch))


def _overwrite_dead_scratch(members: list[Nest], scratch: dict[Buffer, Size]) -> None:
    """Let an elementwise nest write over what it is the last to read, which saves scratch."""
    for k, nest in enumerate(members):
        new, address, _ = nest.store
        if new not in scratch or nest.folds:
            continue
        busy = {a.buffer for later in members[k + 1 :] for a in later.loads}
        busy |= {a.buffer for a in nest.loads if a.address != address}
        for old, *_ in nest.loads:
            if old not in busy and (scratch.get(old), old.dtype) == (scratch[new], new.dtype):
                del scratch[new]
                members[k:] = [later.with_buffers({new: old}) for later in members[k:]]
                break


def _row_size(nest: Nest, shared: int) -> Size:
    return sizes.product(loop.extent for loop in nest.loops[shared:])


def _localized(nest: Nest, local: Mapping[Buffer, Nest], shared: tuple[Symbol, ...]) -> Nest:
    """Address the local buffers from the cell's first row."""

    def moved(access: Access) -> Access:
        if access.buffer not in local:
            return access
        producer = local[access.buffer]
        offset = row_offset(access.address, producer, shared)
        assert offset is not None
        row = shared[-1].expr - cell_start(shared[-1]).expr
        return access._replace(address=row * _row_size(producer, len(shared)) + offset)

    return nest.with_accesses(moved)


def _steps(nest: Nest) -> int:
    """Roughly how many scalar ops one point takes."""
    return len(nest.scalars) + sum(2 * points(fold.detail.loops) for fold in nest.folds)


def _even_block(loop: Symbol, wanted: int, multiple: int = 1) -> int:
    """A block near `wanted` that divides the loop into nearly equal parts."""
    parts = max(1, round(extent(loop) / max(1, wanted)))
    block = -(-extent(loop) // parts) if isinstance(loop.extent, int) else wanted
    return max(1, -(-block // multiple)) * multiple


def _balanced_block(loops: tuple[Symbol, ...], wanted: int, multiple: int) -> int:
    """A block of the last loop, near `wanted`, that shares out well though the cells are few."""
    length, others = extent(loops[-1]), points(loops[:-1])

    def longest_share(block: int) -> int:
        shares = [0] * 4
        for start in [*range(0, length, block)] * others:
            shares[shares.index(min(shares))] += min(block, length - start)
        return max(shares)

    even = _even_block(loops[-1], wanted, multiple)
    options = [even, *(max(1, wanted * k // 4 // multiple) * multiple for k in (4, 5, 6))]
    return min(options, key=longest_share) if others * length < 2 * _CELLS * wanted else even


def _cell_count(grid: Grid) -> int:
    return math.prod(-(-extent(loop) // block) for loop, block in grid)


def _product_grid(nest: Nest, product: Product) -> Grid:
    """Blocks of rows that stay in the cache while panels of columns go by."""
    column = nest.vector_loop
    assert column
    batch = tuple((v, 1) for v in nest.loops if v not in product.rows and v is not column)
    if not product.rows:
        return (*batch, (column, 2 * COLUMN_BLOCK))
    buffers = {s.detail.buffer for s in scalar.walk([product.scalars]) if s.op == "load"}
    read = sum(b.tensor.type.estimated_bytes for b in buffers)
    fewest = 144 if is_weight(product.vectors) else 512
    first, *inner = product.rows
    while points(inner) >= 2 * fewest:  # One image of a batch is more than a block.
        batch, read = (*batch, (first, 1)), read // max(1, extent(first))
        first, *inner = inner
    per_step = max(1, points(inner))
    wanted = max(-(-fewest // per_step), _CACHE_BYTES * extent(first) // max(1, read))
    others = _cell_count((*batch, (column, COLUMN_BLOCK)))
    wanted = min(wanted, max(-(-48 // per_step), extent(first) * others // _CELLS))
    block = _even_block(first, wanted, 1 if inner else 6)
    return (*batch, (first, block), (column, COLUMN_BLOCK))


def _own_grid(nest: Nest) -> Grid:
    is_static = all(isinstance(loop.extent, int) for loop in nest.loops)
    if not nest.loops or (is_static and nest.points * _steps(nest) <= 4 * LAUNCH_WORK):
        return ()
    if product := product_along(nest, nest.vector):
        grid = _product_grid(nest, product)
        # Thin products, such as a transform by a small matrix, need fewer and larger cells.
        while _cell_count(grid[:-1]) >= _CELLS and (
            nest.points * _steps(nest) < 4 * LAUNCH_WORK * _cell_count(grid)
        ):
            grid = grid[:-1]
        return grid
    if along := crosswise_loads(nest)[0]:
        blocks = {along.name: 128, nest.vector: 64}
        return tuple((loop, blocks.get(loop.name, 1)) for loop in nest.loops)
    wanted = min(4 * LAUNCH_WORK, nest.points * _steps(nest) // _CELLS + 1) // _steps(nest)
    for k, loop in enumerate(nest.loops):
        inner = points(nest.loops[k + 1 :])
        # Going deeper than needed would cut short runs out of long rows.
        if inner <= max(1, wanted) or points(nest.loops[: k + 1]) >= 16 * _CELLS:
            multiple = 64 if loop.name == nest.vector else 1
            least = _STENCIL_STEPS if loop is stencil_row(nest) else 1
            block = _even_block(loop, max(least, wanted // max(1, inner)), multiple)
            return (*((outer, 1) for outer in nest.loops[:k]), (loop, block))
    return ()


def _shared_grid(members: list[Nest], shared: tuple[Symbol, ...]) -> Grid:
    last = shared[-1]
    row_bytes = sum(points(n.loops[len(shared) :]) * n.store.buffer.dtype.bytes for n in members)
    products = [p for n in members if (p := product_along(n, n.vector)) and last in p.rows]
    most = points(shared) // (_CELLS // 2)
    if products:
        per_step = max(1, min(points(v for v in p.rows if v not in shared) for p in products))
        packs = not all(is_weight(p.vectors) for p in products)
        wanted = max((128 if packs else 24) // per_step, _CACHE_BYTES // max(1, row_bytes))
        wanted = min(wanted, max(most, 24 // per_step))
        block = _balanced_block(shared, wanted, 6 if per_step == 1 else 1)
    else:
        # A nest with one value for each row runs across rows, so short rows go eight at a time.
        wanted = min(max(8, most), _CACHE_BYTES // 16 // max(1, row_bytes))
        if any(stencil_row(n) is last for n in members):
            wanted = max(wanted, _STENCIL_STEPS)
        block = _even_block(last, wanted, 8 if wanted >= 4 else 1)
    return (*((loop, 1) for loop in shared[:-1]), (last, block))
