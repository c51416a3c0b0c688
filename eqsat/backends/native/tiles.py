"""Fits a nest to the host's vector registers."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.loops.arena import aligned
from eqsat.loops.nest import Nest, extent, points
from eqsat.schedule.layout import is_weight, product_along, stencil_row
from eqsat.schedule.plan import Plan


class Host(NamedTuple):
    cpu: str
    features: str
    vector_bits: int
    registers: int


@cache
def host() -> Host:
    from llvmlite import binding

    features = binding.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    registers = 32 if bits == 512 or not features.get("sse2") else 16
    return Host(binding.get_host_cpu_name(), features.flatten(), bits, registers)


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Tile(NamedTuple):
    """The points of a nest that are computed together: `height` rows of `width` vectors."""

    vector: Symbol | None
    lanes: int
    width: int = 1
    rows: tuple[Symbol, ...] = ()
    height: int = 1
    packed: Scalar | None = None
    """The factor that is read from a panel, in which each step of its fold is one tile wide."""
    fold: Scalar | None = None

    @property
    def span(self) -> int:
        return self.lanes * self.width

    @property
    def packs_ahead(self) -> bool:
        """Whether the panels are made once, before any call and so before any size is known."""
        return bool(self.packed and is_weight(self.packed) and isinstance(self.panel_size, int))

    @property
    def panel_size(self) -> Size:
        assert self.fold is not None
        return sizes.product(loop.extent for loop in self.fold.detail.loops) * self.span


def choose_tile(nest: Nest) -> Tile:
    vector = nest.vector_loop
    lanes = host().vector_bits // 32
    if vector is None or vector.extent == 1:
        return Tile(None, 1)
    product = product_along(nest, vector.name, guards=True)
    bounds = {v for fold in nest.folds for r in fold.detail.loops for v in sizes.loops(r.extent)}
    if product and not bounds.isdisjoint(product.rows):
        product = None  # The rows of a tile share the loops of its folds.
    if product:
        lanes = host().vector_bits // max(32, product.fold.dtype.bits)
    while lanes > 4 and isinstance(vector.extent, int) and vector.extent <= lanes // 2:
        lanes //= 2
    vectors = -(-extent(vector) // lanes)
    if not (product and product.rows) and (row := stencil_row(nest)):
        width = _power_of_two(min(vectors, 2))
        return Tile(vector, lanes, width, (row,), _height(extent(row), width), None, nest.main_dot)
    if not product:
        # Several vectors at once hide the latency of a fold, or of a long chain of ops.
        wanted = 4 if nest.folds and len(nest.scalars) < 16 else 2 if len(nest.scalars) < 64 else 1
        return Tile(vector, lanes, _power_of_two(min(wanted, extent(vector) // lanes)))
    rows, factor = points(product.rows), product.vectors
    width = _power_of_two(min(vectors, 2 if rows > 2 else 4))
    height = _height(rows, width)
    is_load = factor.op == "load" and not factor.args
    is_dense = is_load and sizes.stride(factor.detail.address, vector) == 1
    is_simple = not any(sizes.loops(v.extent) for v in product.fold.detail.loops)
    is_guarded = is_load and factor.detail.guards
    packs = (
        is_simple
        and not is_guarded
        and (is_weight(factor) or rows > (4 * height if is_dense else 1))
    )
    return Tile(
        vector,
        lanes,
        width,
        product.rows,
        height,
        factor if packs else None,
        product.fold,
    )


def _height(rows: int, width: int) -> int:
    """As many rows as there are registers for, or a few less where that divides better."""
    most = min(12, (host().registers - width - 2) // width)
    best = min(range(most, max(0, most - 3), -1), key=lambda h: -(-rows // h) * (h + 0.5))
    return max(1, min(best, rows))


def _power_of_two(at_most: int) -> int:
    return 1 << (max(1, at_most).bit_length() - 1)


def panel_sizes(nests: tuple[Nest, ...]) -> Shape:
    """The bytes of each panel that a thread packs while it runs these nests."""
    tiles = (choose_tile(nest) for nest in nests)
    return tuple(
        t.panel_size * t.packed.dtype.bytes for t in tiles if t.packed and not t.packs_ahead
    )


def panel_bytes(plan: Plan) -> int:
    return aligned(
        max((sizes.estimate(n) for k in plan.kernels for n in panel_sizes(k.nests)), default=0)
    )
