"""Counts the work of a kernel's nests."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.work import OpSummary, Work
from eqsat.loops.buffers import Buffer
from eqsat.loops.nest import Nest, extent, is_weight, points
from eqsat.loops.patterns import Product, product_along
from eqsat.loops.values import Combine, Dot, Fold, Load, loops_of

_SHARED_BY = 8
"""About how many lanes use each element of a product's scalar factor."""


class Blocks(NamedTuple):
    """How a kernel's grid runs its nests."""

    steps: Mapping[str, int]
    """For each loop that is cut or banded, how many steps a block takes."""
    cells: int
    repeats: Mapping[Buffer, float]
    """For each local buffer, how often an element is computed."""


def kernel_work(
    nests: Sequence[Nest],
    scratch: Collection[Buffer],
    blocks: Blocks,
    lanes: int,
    ops: tuple[OpSummary, ...],
) -> Work:
    """The work of nests that run as one kernel, on vectors of `lanes`."""
    total: Counter[str] = Counter(launches=1, cells=blocks.cells)
    read: Counter[Buffer] = Counter()
    for nest in nests:
        buffer = nest.store.buffer
        for key, count in _NestCount(nest, blocks, lanes, read).total.items():
            total[key] += round(count * blocks.repeats.get(buffer, 1))
        if buffer not in scratch:
            total["bytes_written"] += nest.points * buffer.dtype.bytes
            total["result_bytes"] += nest.points * buffer.dtype.bytes * (buffer.role == "result")
    for buffer, count in read.items():
        if buffer not in scratch:
            size = min(count, sizes.estimate(buffer.size)) * buffer.dtype.bytes
            total["bytes_read"] += size
            total["constant_bytes"] += size * (buffer.role == "constant")
    return Work(**total, tensor_ops=ops)


class _NestCount:
    def __init__(self, nest: Nest, blocks: Blocks, lanes: int, read: Counter[Buffer]) -> None:
        self.nest, self.lanes = nest, lanes
        self.total: Counter[str] = Counter()
        product = product_along(nest, nest.vector)
        times = dict.fromkeys(nest.scalars, nest.points)
        fold_of: dict[Scalar, Fold] = {}
        for fold in nest.folds:
            steps = nest.points * points(fold.loops)
            times.update(dict.fromkeys(fold.inside, steps))
            fold_of.update(dict.fromkeys(fold.inside, fold))
            if isinstance(fold, Dot):
                self.total["contraction_flops"] += 2 * steps
                self.total["contraction_outputs"] += nest.points
                self.total["idle_contraction_flops"] += int(2 * steps * self.waste(fold))
            elif isinstance(fold, Combine):
                self.count_op(fold.combiner, steps, fold)
        if product:
            # The factor across the lanes is computed once into a panel, the other once a vector.
            rows = max(1, points(product.rows))
            times.update({s: times[s] // _SHARED_BY for s in scalar.walk([product.scalars])})
            times.update({s: times[s] // rows for s in scalar.walk([product.vectors])})
            self.count_blocks(product, blocks)
        self.count_access(nest.store.address, nest.points, self.vector_loops(None), None)
        for s, count in times.items():
            inside = fold_of.get(s)
            if s.op in OPS:
                self.count_op(s.op, count, inside)
            elif isinstance(s, Load):
                read[s.buffer] += count if s.is_gather else points(sizes.loops(s.address))
                from_data = {v for index in s.args for v in loops_of(index)}
                along = [v for v in self.vector_loops(inside) if v not in from_data]
                in_product = product and inside is product.dot
                if not (product and in_product and (s is product.scalars or is_weight(s))):
                    self.count_access(s.address, count, along, inside)

    def vector_loops(self, inside: Fold | None) -> Sequence[Symbol]:
        if self.nest.vector_loop:
            return [self.nest.vector_loop]
        return inside.loops if isinstance(inside, Combine) else ()

    def waste(self, inside: Fold | None) -> float:
        """The idle lanes for each busy one."""
        length = max(1, math.prod(map(extent, self.vector_loops(inside)[-1:])))
        slots, tile = -(-length // self.lanes) * self.lanes / length, self.nest.tile
        if inside and inside is tile.dot and (rows := points(tile.rows)):
            slots *= -(-rows // tile.height) * tile.height / rows
        return slots - 1

    def count_op(self, op: str, count: int, inside: Fold | None) -> None:
        self.total["flops"] += count
        self.total["weighted_flops"] += count * OPS[op].work
        self.total["idle_lanes"] += int(count * OPS[op].work * self.waste(inside))

    def count_access(
        self, address: Size, count: int, along: Sequence[Symbol], inside: Fold | None
    ) -> None:
        self.total["accesses"] += count
        if any(sizes.stride(address, loop) in (0, 1) for loop in along):
            self.total["idle_lanes"] += int(count * self.waste(inside))
        else:
            self.total["scattered"] += count

    def count_blocks(self, product: Product, blocks: Blocks) -> None:
        """Each block of rows goes through the whole of the other factor."""
        nest, rows = self.nest, max(1, points(product.rows))
        at_once = math.prod(min(extent(v), blocks.steps.get(v.name, rows)) for v in product.rows)
        passes, factor = rows / max(1, at_once), nest.points * points(product.dot.loops) // rows
        self.total["reread_bytes"] += int((passes - 1) * factor * product.dot.dtype.bytes)
        if nest.tile.packed and not nest.tile.packs_ahead:
            self.total["packed"] += int(passes * factor)
