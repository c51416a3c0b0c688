"""Local values: each block of a kernel computes the band of them that it reads, into scratch.

Bands of neighbouring blocks may overlap, as under a convolution. What they share is computed twice.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.buffers import Access, Buffer
from eqsat.loops.kernel import Band, Cut, block_start, block_stop
from eqsat.loops.nest import Nest, extent, points
from eqsat.loops.transforms import merge_loops, regions
from eqsat.schedule.grids import Grid, even_block, steps
from eqsat.schedule.target import Target

_OVERLAP = 1.25
"""The default block is the smallest that multiplies the local values' work by no more."""
_PRODUCT_ROWS = 128
"""It also gives each product this many rows, since each block reads the other factor again."""
_FEWEST_BLOCKS = 8
_MOST_BLOCKS = 1 << 20
"""The bounds are evaluated for every block. Past this a value has no band, and is made whole."""


class Banded(NamedTuple):
    """One local value in one kernel."""

    nests: list[Nest]
    """Its regions."""
    bands: list[Band]
    first: Size
    """The address at which the block's part begins."""
    size: int
    repeats: float
    """How often the kernel computes each element."""

    @property
    def buffer(self) -> Buffer:
        return self.nests[0].store.buffer


def find_bands(local: Sequence[Nest], readers: Sequence[Nest], cuts: Sequence[Cut]) -> list[Banded]:
    """The part of each local value that a block needs, producers first."""
    bounds = _Bounds(cuts)
    found: list[Banded] = []
    for k, nest in reversed(list(enumerate(local))):
        every = [*readers, *(region for other in found for region in other.nests)]
        found.append(bounds.banded(nest.numbered(f"b{k}_"), every))
    return found[::-1]


def within_bands(nest: Nest, found: Sequence[Banded]) -> Nest:
    """Address the local buffers from the start of the block's part."""
    first = {banded.buffer: banded.first for banded in found}

    def moved(access: Access) -> Access:
        return access._replace(address=access.address - first.get(access.buffer, 0))

    return nest.with_accesses(moved) if found else nest


def banded_grid(
    local: Sequence[Nest], readers: Sequence[Nest], usual: Grid, target: Target
) -> Grid:
    """The default grid of a kernel with local values: the first loops of its usual grid."""
    work = sum(nest.points * steps(nest) for nest in local)
    products = [n for n in (*local, *readers) if n.main_dot and n.vector_loop]
    rows = min((n.points // max(1, points(n.loops[-1:])) for n in products), default=None)
    most = rows // _PRODUCT_ROWS if rows else work // target.launch_ops
    options: list[tuple[float, Grid]] = []
    for count in range(len(usual), 0, -1):
        outer, (last, _) = tuple((loop, 1) for loop, _ in usual[: count - 1]), usual[count - 1]
        for power in range(extent(last).bit_length() + 1):
            grid = (*outer, (last, even_block(last, 1 << power)))
            blocks = points(loop for loop, _ in outer) * -(-extent(last) // grid[-1][1])
            if blocks > max(_FEWEST_BLOCKS, most) or (count > 1 and grid[-1][1] >= extent(last)):
                continue
            found = find_bands(local, readers, [Cut(loop, n, n) for loop, n in grid])
            done = sum(b.repeats * n.points * steps(n) for b, n in zip(found, local))
            if done <= _OVERLAP * work:
                return grid
            options.append((done, grid))
    return min(options, key=lambda option: option[0])[1] if options else ()


class _Bounds:
    """The bounds of the cut and banded loops: as symbols, and as numbers for every block."""

    def __init__(self, cuts: Sequence[Cut]) -> None:
        self.blocks = math.prod(-(-extent(cut.loop) // cut.block) for cut in cuts)
        cells = math.prod(-(-extent(cut.loop) // cut.cell) for cut in cuts)
        static = [cut for cut in cuts if isinstance(cut.loop.extent, int) and cells <= _MOST_BLOCKS]
        self.ranges: dict[str, Size] = {}
        self.numbers: dict[str, Any] = {}
        self.at_blocks = np.ix_(*(np.arange(0, extent(c.loop), c.block) // c.cell for c in static))
        """Picks, of all the cells, those at which a block usually starts."""
        self.shape = [-(-extent(cut.loop) // cut.cell) for cut in static]
        # With many threads a block may start at any cell.
        starts = np.ix_(*(np.arange(0, extent(cut.loop), cut.cell) for cut in static))
        for cut, start in zip(static, starts):
            self._add(cut.loop, start, start + cut.block)

    def _add(self, loop: Symbol, start: Any, stop: Any) -> None:
        first, last = block_start(loop), block_stop(loop)
        self.ranges[loop.name] = sizes.loop(loop.name, last.expr, first.expr).expr
        self.numbers |= {first.name: start, last.name: stop}

    def banded(self, nest: Nest, readers: Sequence[Nest]) -> Banded:
        low, high = self._addresses(nest.store.buffer, readers)
        bands: list[Band] = []
        first: Size = 0
        size, share = nest.points, 1.0
        for loop in nest.loops:
            if loop is nest.vector_loop and nest.main_dot:
                break  # A tile's columns go by whole panels.
            length = extent(loop)
            row = size // length
            start = sizes.clamp((low - first) // row, 0, length)
            stop = sizes.clamp((high - first) // row + 1, 0, length)
            starts, stops = (sizes.evaluate(n, self.numbers) for n in (start, stop))
            spans = np.maximum(0, stops - starts)
            if (most := max(1, int(np.max(spans)))) >= length:
                break
            bands.append(Band(loop, start, stop, most))
            self._add(loop, starts, stops)
            first += block_start(loop).expr * row
            usual = np.broadcast_to(spans, self.shape)[self.at_blocks]
            size, share = most * row, share * float(np.mean(usual)) / length
            if most > 1:
                break
        return Banded(
            regions(merge_loops(nest, len(bands))), bands, first, size, share * self.blocks
        )

    def _addresses(self, buffer: Buffer, readers: Sequence[Nest]) -> tuple[Size, Size]:
        """Bounds on what a block reads of a buffer."""
        whole = 0, buffer.size - 1
        found: dict[tuple[Size, Size], None] = {}
        for reader in readers:
            # A product's block takes whole panels, and so columns beyond its own.
            cut = (v for v in reader.loops if v is not reader.vector_loop or not reader.main_dot)
            ranges = {v: self.ranges[v.name] for v in cut if v.name in self.ranges}
            for address in {a.address for a in reader.loads if a.buffer is buffer}:
                low, high = (
                    sizes.extreme(sizes.substitute(address, ranges), h) for h in (False, True)
                )
                if low is None or high is None:
                    return whole
                if any(s.name not in self.numbers for n in (low, high) for s in sizes.symbols(n)):
                    return whole
                found[low, high] = None
        lows, highs = (sorted(set(side), key=str) for side in zip(*found or [whole]))
        return reduce(sizes.minimum, lows), reduce(sizes.maximum, highs)
