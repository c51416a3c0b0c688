"""Cuts a kernel's loops into blocks for threads to take, and blocks into cells."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from eqsat.ir import scalar, sizes
from eqsat.ir.sizes import Symbol
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Cut
from eqsat.loops.nest import Nest, extent, is_bounded, is_weight, points
from eqsat.loops.patterns import Product, crosswise_loads, product_along, stencil_row
from eqsat.loops.values import Load
from eqsat.schedule.decisions import Decider, Fault
from eqsat.schedule.target import Target

Grid = tuple[tuple[Symbol, int], ...]
"""Loops, each with the steps of one block."""
_Named = tuple[tuple[str, int], ...]

VECTOR_BLOCK = 64
"""A vector loop is dealt out in multiples of this, so that only its end needs a mask."""
_COLUMN_BLOCK = 32
"""The fewest columns of a product in a block."""
_BLOCKS = 16
"""Enough to keep a few threads level. More threads than that take cells."""
_BLOCK_LAUNCHES = 4
"""A block should hold the work of this many launches, to hide the cost of claiming it."""
_CELL_SHARE, _MOST_CELLS = 8, 1024
"""A cell may be this many times less work than a launch, since only many threads take cells."""
_ENOUGH_CELLS = 64
"""Only to reach this many may a cell be less than a tile."""
_ROW_MULTIPLE = 6
"""Tiles of 6 and of 12 rows waste the least in a multiple of this."""
_LEAST_ROWS, _LEAST_SHARED_ROWS = 48, 24
"""Fewer rows do not repay bringing a panel into the cache."""
_WEIGHT_ROWS, _PACKING_ROWS, _SHARED_PACKING_ROWS = 144, 512, 128
"""The rows that repay reading a weight from memory, or packing a factor at run time."""
_PACKING_AS_ROWS = 12
"""What each block spends on its panels, however few rows are left for it."""
_BLOCK_READS = 256 << 10
"""A product's block that reads more saves no more, and its results would evict what it reads."""
_STENCIL_STEPS = 24
"""A few tiles of a stencil, whose rows share their taps."""
_SQUARE_BLOCK = 128
"""With `VECTOR_BLOCK`, a patch of a transpose that stays in the first cache."""
_FIRST_CACHE_SHARE = 32
"""Rows that pass through several nests should fit in this part of the core's cache."""
_REREAD_SHARE = 16
"""Rows of an operand that several nests read should fit in this part of it."""
_SHORT_ROWS = 8
"""A nest with one value for each row runs across rows, so short rows go this many at a time."""


def choose_grid(nest: Nest, default: Callable[[], Grid], decide: Decider) -> Grid:
    """For a nest that is alone in its kernel, any of whose loops may be cut."""
    loops = {loop.name: loop for loop in nest.loops}

    def fault(grid: _Named) -> Fault:
        names = [name for name, _ in grid]
        fits = len(set(names)) == len(names) and loops.keys() >= set(names)
        return None if fits else f"may cut each of {list(loops)} once, not {names}"

    def others(grid: _Named) -> Iterator[_Named]:
        for k, (name, block) in enumerate(grid):
            if block > 1 or k == len(grid) - 1:
                for other in _other_blocks(loops[name], block, _multiple([nest], name)):
                    yield (*grid[:k], (name, other), *grid[k + 1 :])
        if len(grid) > 1 and nest.tile.dot and grid[-1][0] == nest.vector:
            yield (*grid[:-2], grid[-1], grid[-2])  # Then a thread keeps its columns, not its rows.
        if not grid and loops:
            yield ((nest.loops[0].name, -(-extent(nest.loops[0]) // _BLOCK_LAUNCHES)),)

    chosen = decide("grid", lambda: _named(default()), fault, others)
    return tuple((loops[name], block) for name, block in chosen)


def choose_blocks(
    loops: Sequence[Symbol], count: int, block: int, decide: Decider, least: int | None = None
) -> Grid:
    """Where scratch holds a block: the first `count` loops, or as few as `least`, all but the last
    by single steps."""
    names, least = [loop.name for loop in loops], count if least is None else least

    def fault(grid: _Named) -> Fault:
        fits = len(grid) >= least and [name for name, _ in grid] == names[: len(grid)]
        if fits and all(block == 1 for _, block in grid[:-1]):
            return None
        which = f"{names}" if least == len(names) else f"{names} or the first few of them"
        return f"must cut {which}, with a block of 1 for all but the last"

    def others(grid: _Named) -> Iterator[_Named]:
        (name, block), last = grid[-1], loops[len(grid) - 1]
        multiple = math.gcd(block, 2 * _ROW_MULTIPLE if block % _ROW_MULTIPLE == 0 else 16)
        yield from ((*grid[:-1], (name, n)) for n in _other_blocks(last, block, multiple))

    default = (*((name, 1) for name in names[: count - 1]), (names[count - 1], block))
    return tuple(zip(loops, (block for _, block in decide("grid", lambda: default, fault, others))))


def _named(grid: Grid) -> _Named:
    return tuple((loop.name, block) for loop, block in grid)


def _other_blocks(loop: Symbol, block: int, multiple: int) -> Iterator[int]:
    for wanted in (block // 2, 2 * block, block // 4, 4 * block, 16 * block):
        if wanted < 2 * extent(loop) and wanted >= min(multiple, block) / 2:
            yield even_block(loop, wanted, multiple if wanted >= multiple else 1)


def _multiple(nests: Sequence[Nest], name: str) -> int:
    """The steps of a loop that fill the tiles of the largest nest that has it."""
    for nest in sorted(nests, key=lambda nest: -nest.points * steps(nest)):
        if name == nest.vector:
            return nest.tile.span
        if name in (loop.name for loop in nest.tile.rows[-1:]):
            return nest.tile.height
        if (along := crosswise_loads(nest)[0]) and name == along.name:
            return nest.tile.lanes
    return 1


def in_cells(
    grid: Grid, nests: Sequence[Nest], local: Sequence[Nest], target: Target
) -> tuple[Cut, ...]:
    """Divide the blocks until the cells are as many as the work allows."""
    work = sum(nest.points * steps(nest) for nest in (*local, *nests))
    # A block that may start at any cell needs a wider band of a local value.
    wanted = min(_ENOUGH_CELLS if local else _MOST_CELLS, work * _CELL_SHARE // target.launch_ops)
    cells, vectors = dict(grid), {nest.vector for nest in nests if nest.tile.dot}
    # Whole tiles come first. Rows may then go singly, but a panel's columns stay together.
    for is_whole in (True, False):
        for loop, block in grid:
            is_kept = is_whole or loop.name in vectors
            least = math.gcd(block, _multiple(nests, loop.name)) if is_kept else 1
            while _count(tuple(cells.items())) < (
                wanted if is_whole else min(wanted, _ENOUGH_CELLS)
            ):
                if (factor := _least_factor(cells[loop] // least)) == 1:
                    break
                cells[loop] //= factor
    return tuple(Cut(loop, block, cells[loop]) for loop, block in grid)


def _least_factor(n: int) -> int:
    return next((k for k in range(2, math.isqrt(n) + 1) if n % k == 0), n)


def steps(nest: Nest) -> int:
    """Roughly how many scalar ops one point takes."""
    return len(nest.scalars) + sum(2 * points(fold.loops) for fold in nest.folds)


def even_block(loop: Symbol, wanted: int, multiple: int = 1) -> int:
    """A block near `wanted` that divides the loop into nearly equal parts."""
    parts = max(1, round(extent(loop) / max(1, wanted)))
    block = -(-extent(loop) // parts) if isinstance(loop.extent, int) else wanted
    return max(1, -(-block // multiple)) * multiple


def _count(grid: Grid) -> int:
    return math.prod(-(-extent(loop) // block) for loop, block in grid)


def own_grid(nest: Nest, target: Target) -> Grid:
    """The default for a nest that is alone in its kernel."""
    work, enough = nest.points * steps(nest), _BLOCK_LAUNCHES * target.launch_ops
    if not nest.loops or (work <= enough and all(map(is_bounded, nest.loops))):
        return ()
    if product := product_along(nest, nest.vector):
        grid = _product_grid(nest, product, target)
        # Thin products, such as a transform by a small matrix, need fewer and larger blocks.
        while _count(grid[:-1]) >= _BLOCKS and work < enough * _count(grid):
            grid = grid[:-1]
        return grid
    if along := crosswise_loads(nest)[0]:
        blocks = {along.name: _SQUARE_BLOCK, nest.vector: VECTOR_BLOCK}
        return tuple((loop, blocks.get(loop.name, 1)) for loop in nest.loops)
    wanted = min(enough, work // _BLOCKS + 1) // steps(nest)
    for k, loop in enumerate(nest.loops):
        inner = points(nest.loops[k + 1 :])
        # Going deeper than needed would cut short runs out of long rows.
        height = nest.tile.height if loop in nest.tile.rows and not nest.tile.dot else 1
        if inner <= max(1, wanted) or points(nest.loops[: k + 1]) >= _BLOCKS**2 or height > 1:
            multiple = VECTOR_BLOCK if loop.name == nest.vector else height
            least = _STENCIL_STEPS if loop is stencil_row(nest) else 1
            block = even_block(loop, max(least, wanted // max(1, inner)), multiple)
            return (*((outer, 1) for outer in nest.loops[:k]), (loop, block))
    return ()


def _product_grid(nest: Nest, product: Product, target: Target) -> Grid:
    """Blocks of rows that stay in the cache while panels of columns go by."""
    column, columns = nest.vector_loop, max(_COLUMN_BLOCK, nest.tile.span)
    assert column
    batch = tuple((v, 1) for v in nest.loops if v not in product.rows and v is not column)
    if not product.rows:
        return (*batch, (column, max(VECTOR_BLOCK, columns)))
    buffers = {s.buffer for s in scalar.walk([product.scalars]) if isinstance(s, Load)}
    read = sum(b.tensor.type.estimated_bytes for b in buffers)
    fewest = _WEIGHT_ROWS if is_weight(product.vectors) else _PACKING_ROWS
    first, *inner = product.rows
    while points(inner) >= 2 * fewest:  # One image of a batch is more than a block.
        batch, read = (*batch, (first, 1)), read // max(1, extent(first))
        first, *inner = inner
    per_step = max(1, points(inner))
    room = min(target.cache_bytes // 2, _BLOCK_READS)
    wanted = max(-(-fewest // per_step), room * extent(first) // max(1, read))
    others = _count((*batch, (column, columns)))
    wanted = min(wanted, max(-(-_LEAST_ROWS // per_step), extent(first) * others // _BLOCKS))
    block = even_block(first, wanted, 1 if inner else _ROW_MULTIPLE)
    return (*batch, (first, block), (column, columns))


def shared_block(members: Sequence[Nest], shared: tuple[Symbol, ...], target: Target) -> int:
    """The default block of the last loop that nests share."""
    last = shared[-1]
    row_bytes = sum(points(n.loops[len(shared) :]) * n.store.buffer.dtype.bytes for n in members)
    products = [p for n in members if (p := product_along(n, n.vector)) and last in p.rows]
    most, fitting = points(shared) // (_BLOCKS // 2), target.cache_bytes // max(1, row_bytes)
    if products:
        per_step = max(1, min(points(v for v in p.rows if v not in shared) for p in products))
        packs = not all(is_weight(p.vectors) for p in products)
        rows = _SHARED_PACKING_ROWS if packs else _LEAST_SHARED_ROWS
        wanted = min(max(rows // per_step, fitting // 2), max(most, _LEAST_SHARED_ROWS // per_step))
        return _balanced_block(shared, wanted, _ROW_MULTIPLE if per_step == 1 else 1)
    wanted = min(max(_SHORT_ROWS, most), fitting // _FIRST_CACHE_SHARE)
    if reread := _reread_bytes(members, shared):
        wanted = min(wanted, max(1, target.cache_bytes // _REREAD_SHARE // reread))
    if any(stencil_row(n) is last for n in members):
        wanted = max(wanted, _STENCIL_STEPS)
    if any(crosswise_loads(n)[0] is last for n in members):
        return even_block(last, max(wanted, target.lanes), target.lanes)  # Whole squares.
    return even_block(last, wanted, _SHORT_ROWS if wanted >= _SHORT_ROWS // 2 else 1)


def _reread_bytes(members: Sequence[Nest], shared: tuple[Symbol, ...]) -> int:
    """What one point of the shared loops reads from outside in more than one nest."""
    own, readers = {nest.store.buffer for nest in members}, Counter[Buffer]()
    size: dict[Buffer, int] = {}
    for nest in members:
        rows = [
            a for a in nest.loads if a.buffer not in own and shared[-1] in sizes.loops(a.address)
        ]
        readers.update({access.buffer for access in rows})
        size |= {a.buffer: points(sizes.loops(a.address) - set(shared)) for a in rows}
    return sum(size[buffer] * buffer.dtype.bytes for buffer, count in readers.items() if count > 1)


def _balanced_block(loops: tuple[Symbol, ...], wanted: int, multiple: int) -> int:
    """A block of the last loop, near `wanted`, that four threads share out well though few."""
    length, others = extent(loops[-1]), points(loops[:-1])

    def longest_share(block: int) -> int:
        shares = [0] * 4
        for start in [*range(0, length, block)] * others:
            shares[shares.index(min(shares))] += min(block, length - start) + _PACKING_AS_ROWS
        return max(shares)

    even = even_block(loops[-1], wanted, multiple)
    options = [even, *(max(1, wanted * k // 4 // multiple) * multiple for k in (4, 5, 6))]
    return min(options, key=longest_share) if others * length < 2 * _BLOCKS * wanted else even
