"""Keeps a long sum accurate where its accumulators cannot be wider: in f64, or in a tile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from eqsat.backends.native.builder import Builder, Value, i64, number

LONGEST_CHAIN = 4096
"""A longer sum moves its accumulators into f64 totals after each block of steps."""
_BLOCK, _SHORT_BLOCK = 1024, 256
_VERY_LONG = 1 << 14
"""Past this many steps a product waits for memory, so short blocks cost it nothing."""


class BlockedSum:
    """The totals of `cells`, for a sum of `steps` steps. A sum that proves short skips them."""

    def __init__(self, b: Builder, cells: Sequence[Value], steps: Value) -> None:
        self.b, self.cells = b, cells
        self.is_long = b.binary("icmp sgt", steps, i64(LONGEST_CHAIN))
        is_very_long = b.binary("icmp sgt", steps, i64(_VERY_LONG))
        block = b.select(is_very_long, i64(_SHORT_BLOCK), i64(_BLOCK))
        self.block = b.select(self.is_long, block, i64(LONGEST_CHAIN + 1))
        self.taken = b.variable(i64(0))
        self.totals = [b.stack_space(cell._replace(element="double")) for cell in cells]
        with b.when(self.is_long):
            for total in self.totals:
                self._set(total, number(-0.0, "double"))

    @contextmanager
    def loop(self, start: Value, stop: Value) -> Iterator[Value]:
        """The sum's innermost loop."""
        b = self.b
        with b.loop(start, stop, self.block) as first:
            end = b.intrinsic("smin", b.binary("add", first, self.block), stop)
            with b.loop(first, end) as index:
                yield index
            taken = b.binary("add", b.read(self.taken), b.binary("sub", end, first))
            b.write(self.taken, taken)
            with b.when(b.binary("icmp sge", taken, self.block)):
                b.write(self.taken, i64(0))
                for cell, total in zip(self.cells, self.totals):
                    self._set(total, self._sum(cell, total))
                    b.write(cell, number(-0.0, cell.element))

    def finish(self) -> None:
        """Leave the whole sums in the cells."""
        b = self.b
        with b.when(self.is_long):
            for cell, total in zip(self.cells, self.totals):
                b.write(cell, b.cast("fptrunc", self._sum(cell, total), cell.element))

    # The totals are volatile so that they stay in memory, and leave the registers to the tile.
    def _sum(self, cell: Value, total: Value) -> Value:
        b = self.b
        so_far = b.fresh(f"load volatile {total.type}, ptr {total.name}", "double", total.lanes)
        return b.binary("fadd", so_far, b.cast("fpext", b.read(cell), "double"))

    def _set(self, total: Value, x: Value) -> None:
        self.b.do(f"store volatile {self.b.splat(x, total.lanes)}, ptr {total.name}")
