"""Fits nests to the target's vector registers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Symbol
from eqsat.loops.nest import Nest, Tile, extent, is_weight, points
from eqsat.loops.patterns import Product, product_along, sharing_row, stencil_row
from eqsat.loops.values import Load, plain_load
from eqsat.schedule.decisions import Decider, Fault
from eqsat.schedule.target import Target

_LANES, _WIDTHS, _TALLEST = (4, 8, 16), (1, 2, 4, 8), 32
"""What a schedule may ask for. Code grows with the size of a tile."""
_ADDRESSED_ROWS = 12
"""Each row of a tile takes a general register for its address."""
_SHORT_BODY, _LONG_BODY = 16, 64
"""Scalar ops. Several vectors of a short body hide its latency, and a long one would spill."""
_MANY_VECTORS = 32
"""With so many columns, a last panel that is not full is no great loss."""
_PACKING_TILES = 4
"""A factor that is dense already repays its panel only if more tiles than this read it."""

Shape = tuple[int, int, int]


def tiled(regions: Sequence[Nest], decide: Decider) -> list[Nest]:
    """The regions of a nest, with tiles. The choices are for the largest, and those like it."""
    tiles = [_default(nest, decide.target) for nest in regions]
    main, usual = max(zip(regions, tiles), key=lambda pair: pair[0].points)
    if usual.lanes == 1:
        return list(regions)

    def fault(shape: Shape) -> Fault:
        lanes, width, height = shape
        if lanes not in _LANES or width not in _WIDTHS:
            return f"needs lanes from {_LANES} and a width from {_WIDTHS}, not {list(shape)}"
        most = min(_TALLEST, 2 * _TALLEST // width) if _rows(main, usual) else 1
        return None if 1 <= height <= most else f"needs a height from 1 to {most}, not {height}"

    shape = decide("tile", lambda: usual[:3], fault, lambda _: _shapes(main, usual, decide.target))
    obstacle = None if _packable(main, usual) else "it has no factor that panels can hold"
    packs = decide.flag("packs", bool(usual.packed), obstacle)

    def chosen(nest: Nest, tile: Tile) -> Tile:
        if (tile[:3], bool(tile.rows)) != (usual[:3], bool(usual.rows)):
            return tile
        is_changed = packs != bool(usual.packed)
        packed = (_packable(nest, tile) if packs else None) if is_changed else tile.packed
        rows = _rows(nest, tile) if shape[2] > 1 else tile.rows
        return Tile(*shape[:2], shape[2] if rows else 1, rows, tile.dot, packed, tile.widens_once)

    return [replace(nest, tile=chosen(nest, tile)) for nest, tile in zip(regions, tiles)]


def _default(nest: Nest, target: Target) -> Tile:
    vector = nest.vector_loop
    if vector is None or vector.extent == 1:
        return Tile()
    product = _product(nest)
    lanes = target.vector_bits // max(32, product.dot.dtype.bits if product else 0)
    while lanes > _LANES[0] and isinstance(vector.extent, int) and vector.extent <= lanes // 2:
        lanes //= 2
    vectors = -(-extent(vector) // lanes)
    if not (product and product.rows) and (row := stencil_row(nest)):
        width = _power_of_two(min(vectors, 2))
        return Tile(lanes, width, _height(extent(row), width, target), (row,), nest.main_dot)
    if not product:
        body = len(nest.scalars)
        wanted = 4 if nest.folds and body < _SHORT_BODY else 2 if body < _LONG_BODY else 1
        return Tile(lanes, _power_of_two(min(wanted, extent(vector) // lanes)))
    rows, factor = points(product.rows), product.vectors
    # 6 rows of 4 take fewer loads than 12 of 2, and cannot overfill a set of the first cache.
    is_wide = _most_rows(4, target) >= 6 and (vectors % 4 == 0 or vectors >= _MANY_VECTORS)
    # A large weight has the same panels for any rows, so that programs can share them.
    is_large = (
        is_weight(factor) and extent(vector) * points(product.dot.loops) > target.cache_bytes // 4
    )
    width = _power_of_two(min(vectors, 4 if is_wide or (rows <= 2 and not is_large) else 2))
    if product.dot.group > 1 and not target.dot_products:  # Each word is taken apart in registers.
        target = replace(target, registers=max(8, target.registers - width - 1))
    tile = Tile(lanes, width, _height(rows, width, target), product.rows, product.dot)
    is_dense = (load := plain_load(factor)) and sizes.stride(load.address, vector) == 1
    packs = is_weight(factor) or rows > (_PACKING_TILES * tile.height if is_dense else 1)
    widens_once = rows > 2 * tile.height and len(scalar.walk([factor])) > 2
    return tile._replace(packed=_packable(nest, tile) if packs else None, widens_once=widens_once)


def _rows(nest: Nest, usual: Tile) -> tuple[Symbol, ...]:
    """Outside products and stencils, several rows halve some folds' time and slow others."""
    row = None if usual.dot else sharing_row(nest)
    return (row,) if row else usual.rows


def _product(nest: Nest) -> Product | None:
    product = product_along(nest, nest.vector, guards=True)
    bounds = {v for fold in nest.folds for r in fold.loops for v in sizes.loops(r.extent)}
    # The rows of a tile share the loops of its folds.
    return product if product and bounds.isdisjoint(product.rows) else None


def _packable(nest: Nest, tile: Tile) -> Scalar | None:
    if not tile.dot or not (product := _product(nest)) or product.rows != tile.rows:
        return None
    is_ragged = any(sizes.loops(v.extent) for v in product.dot.loops)
    loads = [s for s in scalar.walk([product.vectors]) if isinstance(s, Load) and s.guards]
    is_guarded = loads and (loads == [product.vectors] or is_weight(product.vectors))
    return None if is_ragged or is_guarded else product.vectors


def _shapes(nest: Nest, usual: Tile, target: Target) -> Iterator[Shape]:
    assert nest.vector_loop
    row_loops = _rows(nest, usual)
    lanes, rows = usual.lanes, points(row_loops)
    for width in _WIDTHS[::-1]:
        if (width - 1) * lanes >= extent(nest.vector_loop):
            continue
        if not usual.rows:
            yield lanes, width, 1
        if row_loops and (most := _most_rows(width, target)) >= min(rows, width):
            yield lanes, width, _height(rows, width, target)
            yield lanes, width, max(1, min(rows, _power_of_two(most)))
    if lanes > _LANES[1] and not usual.dot:
        yield lanes // 2, usual.width, 1


def _most_rows(width: int, target: Target) -> int:
    """Besides the accumulators, a step holds a row of one factor and an element of the other."""
    return max(1, min(_ADDRESSED_ROWS, (target.registers - width - 2) // width))


def _height(rows: int, width: int, target: Target) -> int:
    """As many rows as there are registers for, or a few less where that divides better."""
    most = _most_rows(width, target)
    least = -(-rows // 2) if most < rows < 2 * most else max(1, most - 2)
    best = min(range(most, least - 1, -1), key=lambda h: -(-rows // h) * (h + 1))
    return max(1, min(best, rows))


def _power_of_two(at_most: int) -> int:
    return 1 << (max(1, at_most).bit_length() - 1)
