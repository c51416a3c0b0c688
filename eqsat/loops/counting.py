"""Counts the work of a kernel's nests."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.work import OpSummary, Work
from eqsat.loops.buffers import Access, Buffer
from eqsat.loops.kernel import ALIGNMENT
from eqsat.loops.nest import Nest, extent, is_weight, points
from eqsat.loops.patterns import Product, crosswise_loads, narrow, product_along
from eqsat.loops.values import Combine, Dot, Fold, Load, conditional_folds, loops_of

_SHARED_BY = 8
"""About how many lanes use each element of a product's scalar factor."""
_LATENCY = 4
"""The cycles of an add. A fold with fewer accumulators than this waits for them."""
_PLAIN_WORK = 4
"""An op of more instructions than this is a division or a math function."""
_STREAMS, _LONG_RUN_BYTES = 16, 2048
"""The prefetcher follows this many runs at once, and is up to speed after this much of each."""
_FIRST_CACHE_BYTES = 32 << 10
"""A buffer that fits needs no prefetcher."""
PAGE_BYTES = 4096
"""The prefetcher follows a page to its end. Shorter rows are one stream, if read whole."""
_REVISITED_BYTES = 512 << 10
"""This much of such rows stays in a core's cache."""


class Blocks(NamedTuple):
    """How a kernel's grid runs its nests."""

    steps: Mapping[str, int]
    """For each loop that is cut or banded, how many steps a block takes."""
    cells: int
    repeats: Mapping[Buffer, float]
    """For each local buffer, how often an element is computed."""


def kernel_work(
    nests: Sequence[Nest],
    scratch: Mapping[Buffer, Size],
    blocks: Blocks,
    lanes: int,
    ops: tuple[OpSummary, ...],
) -> Work:
    """The work of nests that run as one kernel, on vectors of `lanes`."""
    total: Counter[str] = Counter(launches=1, cells=blocks.cells)
    total["block_bytes"] = sum(sizes.estimate(n) * b.dtype.bytes for b, n in scratch.items())
    read: Counter[Buffer] = Counter()
    for nest in nests:
        buffer, counted = nest.store.buffer, _NestCount(nest, blocks.steps, lanes, scratch)
        read.update(counted.read)
        for key, count in counted.total.items():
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
    def __init__(
        self, nest: Nest, steps: Mapping[str, int], lanes: int, scratch: Mapping[Buffer, Size]
    ) -> None:
        self.nest, self.lanes, self.scratch = nest, lanes, scratch
        self.block = {v: max(1, min(extent(v), steps.get(v.name, extent(v)))) for v in nest.loops}
        self.total: Counter[str] = Counter()
        self.read: Counter[Buffer] = Counter()
        self.product = product_along(nest, nest.vector)
        self.times = dict.fromkeys(nest.scalars, nest.points)
        self.repeats: dict[Scalar, float] = {}
        """For the parts of a product's factors, how many lanes are spent on each of those times."""
        self.waste = {fold: self.idle_share(fold) for fold in (None, *nest.folds)}
        fold_of = {s: fold for fold in nest.folds for s in fold.inside}
        for fold in nest.folds:
            self.count_fold(fold)
        if self.product:
            self.count_factors(self.product)
        if nest.vector_loop and not nest.tile.dot:
            self.total["runs"] += nest.points // self.block[nest.vector_loop]
        self.total["gathered"] += self.count_access(nest.store, nest.points, None, ())
        self.count_bytes(nest.store, nest.points, None)
        along, crosswise = crosswise_loads(nest)
        self.turned = dict.fromkeys(crosswise, self.share_in_squares(along) if along else 0.0)
        for s, count in self.times.items():
            if s.op in OPS:
                slots = self.repeats.get(s, 1) * (1 + self.waste[fold_of.get(s)])
                self.count_op(s.op, count, slots)
            elif isinstance(s, Load):
                self.count_load(s, count, fold_of.get(s))

    def vector_loops(self, inside: Fold | None) -> Sequence[Symbol]:
        if self.nest.vector_loop:
            return [self.nest.vector_loop]
        return inside.loops if isinstance(inside, Combine) else ()

    def tiles_along(self, loops: Sequence[Symbol], size: int) -> int:
        """How many tiles of `size` steps cover the loops, when each block starts a new one."""
        at_once = math.prod(self.block[v] for v in loops)
        whole, rest = divmod(points(loops), at_once)
        return whole * -(-at_once // size) + -(-rest // size)

    def share_in_squares(self, along: Symbol) -> float:
        """The rows of a block that are too few for one more square are gathered."""
        return 1 - self.block[along] % self.nest.tile.lanes / self.block[along]

    def idle_share(self, inside: Fold | None) -> float:
        """The idle lanes for each busy one."""
        tile, along = self.nest.tile, self.vector_loops(inside)[-1:]
        used, length = tile.lanes if tile.lanes > 1 else self.lanes, max(1, points(along))
        is_cut = self.nest.vector_loop and not tile.dot  # A product's blocks take whole panels.
        vectors = self.tiles_along(along, used) if is_cut else -(-length // used)
        slots = max(1, vectors) * max(used, self.lanes) / length
        if rows := points(tile.rows):
            slots *= self.tiles_along(tile.rows, tile.height) * tile.height / rows
        return slots - 1

    def count_fold(self, fold: Fold) -> None:
        nest, tile = self.nest, self.nest.tile
        steps, slots = nest.points * points(fold.loops), 1 + self.waste[fold]
        if test := conditional_folds(nest.scalars).get(fold):
            steps = int(steps * sizes.share(test.conditions))
        self.times.update(dict.fromkeys(fold.inside, steps))
        group = tile.group if fold is tile.dot else 1
        if not nest.vector_loop:
            self.total["runs"] += nest.points * points(fold.loops[:-1])
        elif tile.lanes > 1:
            width = max(1, min(tile.width, -(-extent(nest.vector_loop) // tile.lanes)))
            if fold is tile.dot:
                self.total["contraction_loads"] += int(
                    steps / group * slots * (1 / width + 1 / tile.height)
                )
            if points(fold.loops) > _LATENCY**2:  # Shorter folds overlap their neighbours.
                slots *= max(1, _LATENCY / (width * tile.height))
        if isinstance(fold, Dot):
            self.total["contraction_flops"] += 2 * steps
            self.total["spared_flops"] += 2 * (steps - steps // group)
            self.total["contraction_outputs"] += nest.points
            self.total["idle_contraction_flops"] += int(2 * steps / group * (slots - 1))
        elif isinstance(fold, Combine):
            self.count_op(fold.combiner, steps, slots)

    def count_factors(self, product: Product) -> None:
        """Each block of rows goes through the whole of the factor across the lanes."""
        tile, rows = self.nest.tile, max(1, points(product.rows))
        passes = max(1, -(-rows // math.prod(self.block[v] for v in product.rows)))
        factor = self.nest.points * points(product.dot.loops) // rows
        self.total["reread_bytes"] += (passes - 1) * factor * product.dot.dtype.bytes // tile.group
        if tile.packs_in_call:
            self.total["packed"] += passes * factor
        scalars, vectors = scalar.walk([product.scalars]), scalar.walk([product.vectors])
        self.times.update({s: self.times[s] // _SHARED_BY for s in scalars})
        self.times.update({s: self.times[s] // rows for s in vectors})
        if tile.group > 1:  # The instruction widens both.
            self.times.update(dict.fromkeys(product.dot.terms, 0))
        if tile.dot is product.dot:
            # One is computed in a single lane for each tile. So is the other, unless it is packed.
            again = passes if tile.packs_in_call else self.tiles_along(product.rows, tile.height)
            self.repeats = dict.fromkeys(scalars, _SHARED_BY / tile.width)
            self.repeats |= dict.fromkeys(vectors, again)

    def count_op(self, op: str, count: int, slots: float) -> None:
        work = count * OPS[op].work
        self.total["flops"] += count
        self.total["weighted_flops"] += work
        self.total["math_flops"] += work * (OPS[op].work > _PLAIN_WORK)
        self.total["idle_lanes"] += int(work * (slots - 1))

    def count_load(self, load: Load, count: int, inside: Fold | None) -> None:
        tile, product = self.nest.tile, self.product
        elements = count if load.is_gather else points(sizes.loops(load.address))
        self.read[load.buffer] += elements
        in_product = product and inside is product.dot
        if product and in_product and load is narrow(product.scalars, product.dot):
            self.total["local_bytes"] += elements * load.dtype.bytes * (load.buffer in self.scratch)
            return
        if not in_product and not load.is_gather and load.buffer not in self.scratch:
            self.count_passes(load, elements * load.dtype.bytes)
        is_packed, repeats = load is tile.held, self.repeats.get(load, 1)
        if in_product and is_weight(load):
            if is_packed or tile.packs_ahead or load not in self.repeats:
                return
            scattered = 0 if self.is_dense(load.access, inside, ()) else count
        else:
            scattered = self.count_access(load.access, count, inside, load.args)
        vector = None if inside or load.is_gather else self.nest.vector_loop
        if vector and sizes.stride(load.address, vector) == 0:
            self.total["hoisted"] += count - count // self.block[vector]
        depth = tile.dot.loops[-1:] if tile.dot and is_packed else ()
        if not any(sizes.stride(load.address, v) == 1 for v in depth):
            self.total["gathered"] += int(scattered * repeats * (1 - self.turned.get(load, 0)))
        self.count_bytes(load.access, int(elements * repeats), inside)

    def count_passes(self, load: Load, size: int) -> None:
        """A loop that it does not follow, outside one that it does, goes through it again."""
        used = sizes.loops(load.address)
        inside_out = dropwhile(lambda loop: loop not in used, reversed(self.nest.loops))
        if size > _FIRST_CACHE_BYTES:
            self.total["reread_bytes"] += max(0, points(set(inside_out) - used) - 1) * size

    def is_dense(self, access: Access, inside: Fold | None, indices: Sequence[Scalar]) -> bool:
        from_data = {v for index in indices for v in loops_of(index)}
        along = (v for v in self.vector_loops(inside) if v not in from_data)
        return any(sizes.stride(access.address, loop) in (0, 1) for loop in along)

    def count_access(
        self, access: Access, count: int, inside: Fold | None, indices: Sequence[Scalar]
    ) -> int:
        """Returns how many are scattered."""
        scattered = 0 if self.is_dense(access, inside, indices) else count
        self.total["accesses"] += count
        self.total["scattered"] += scattered
        self.total["idle_lanes"] += int((count - scattered) * self.waste[inside])
        return scattered

    def count_bytes(self, access: Access, elements: int, inside: Fold | None) -> None:
        size = elements * access.buffer.dtype.bytes
        if access.buffer in self.scratch:
            self.total["local_bytes"] += size
        elif size > _FIRST_CACHE_BYTES:
            run = self.run_bytes(access, inside)
            self.total["strided_bytes"] += int(size * max(0, 1 - run / _LONG_RUN_BYTES))

    def run_bytes(self, access: Access, inside: Fold | None) -> float:
        """How far an access goes through memory before it leaves for more places than a few."""
        size = run = access.buffer.dtype.bytes
        streams, vector = 1, self.nest.vector_loop
        row = self.block[vector] * size if vector else 0
        for loop, count, step in self.inside_out(inside):
            stride = sizes.stride(access.address, loop)
            if stride is None:
                continue  # It comes of a reshape, which mostly keeps neighbours together.
            if (jump := abs(sizes.estimate(stride)) * step * size) < run + ALIGNMENT:
                run += jump * (count - 1)
            elif jump < min(PAGE_BYTES, row + ALIGNMENT) and jump * count <= _REVISITED_BYTES:
                return jump * count  # The block's other tiles find their columns in the cache.
            elif (streams := streams * count) > _STREAMS:
                return run
        return math.inf

    def inside_out(self, inside: Fold | None) -> Iterator[tuple[Symbol, int, int]]:
        """The loops of a block as they run: each with its count, and the steps that one takes."""
        nest, tile, vector = self.nest, self.nest.tile, self.nest.vector_loop
        length = self.block[vector] if vector else 1
        span = min(length, tile.span) if tile.lanes > 1 else length
        if vector:
            yield vector, span, 1
        yield from ((v, extent(v), 1) for v in reversed(inside.loops if inside else ()))
        yield from ((v, self.block[v], 1) for v in reversed(tile.rows))
        if vector:
            yield vector, -(-length // span), span
        outer = (v for v in reversed(nest.loops) if v is not vector and v not in tile.rows)
        yield from ((v, self.block[v], 1) for v in outer)
