"""Panels: a product's vector factor, copied so that a tile reads it in one straight run."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from eqsat.backends.native.builder import Builder, Value, i64, memory_type
from eqsat.backends.native.points import Point, PointEmitter
from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol, estimate
from eqsat.ir.types import Array
from eqsat.loops.kernel import ALIGNMENT
from eqsat.loops.nest import Tile, points
from eqsat.loops.values import Load, plain_load


def aligned_array(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


class Panels:
    """The panels of one nest: one for each step of the `outer` loops and each tile of columns."""

    def __init__(self, tile: Tile, column: Symbol, outer: Sequence[Symbol]) -> None:
        assert tile.dot and tile.packed
        self.tile, self.factor, self.column = tile, tile.packed, column
        self.depth, self.outer = tile.dot.loops, outer
        self.element = memory_type(self.factor.dtype)

    @property
    def weight(self) -> Load:
        """The factor, where it is packed ahead of time."""
        assert isinstance(self.factor, Load)
        return self.factor

    @property
    def layout(self) -> tuple[object, ...]:
        """All that decides where `pack_constant` puts an element."""
        return self.weight.address, self.tile.span, *self.outer, self.column, self.depth

    @property
    def constant_bytes(self) -> Size:
        """The size of what `pack_constant` gives."""
        count = sizes.ceildiv(self.column.extent, self.tile.span) * self.tile.panel_size
        return count * sizes.product(v.extent for v in self.outer) * self.factor.dtype.bytes

    def pack_constant(self, source: Array) -> Array:
        """Every panel at once, from the buffer that the factor loads."""
        address, span, axis = self.weight.address, self.tile.span, len(self.outer)
        loops = [*self.outer, self.column, *self.depth]
        shape = [estimate(v.extent) for v in loops]
        start = estimate(sizes.substitute(address, {v: v.range[0] for v in loops}))
        steps = [estimate(sizes.stride(address, v) or 0) * source.itemsize for v in loops]
        count = -(-shape[axis] // span)
        packed = aligned_array([*shape[:axis], count, *shape[axis + 1 :], span], source.dtype)
        if packed.size:
            memory = np.ascontiguousarray(source).reshape(-1).view(np.uint8)
            view = np.ndarray(shape, source.dtype, memory, start * source.itemsize, steps)
            for k, panel in enumerate(np.moveaxis(packed, axis, 0)):
                columns = np.moveaxis(view, axis, -1)[..., k * span : (k + 1) * span]
                panel[..., : columns.shape[-1]] = columns
        return packed

    def find_constant(self, b: Builder, packed: Value, p: Point) -> Value:
        """The panel at `p`, within what `pack_constant` gave."""
        count = sizes.ceildiv(self.column.extent, self.tile.span)
        index = (
            _flat(self.outer) * count + (self.column.expr - self.column.range[0]) // self.tile.span
        )
        return b.offset(packed, self.element, b.size(index * self.tile.panel_size, p.names))

    def pack(self, emitter: PointEmitter, panel: Value, columns: Sequence[Point]) -> None:
        """Fill one panel at run time."""
        b, lanes = emitter.b, self.tile.lanes
        *outer, last = self.depth or [sizes.loop("r0", 1)]
        with emitter.loops(outer, columns[0]) as names:
            columns = [p.at(names) for p in columns]
            start, stop = (b.size(n, columns[0].names) for n in last.range)
            load = plain_load(self.factor)
            if load and sizes.stride(load.address, last) == 1 and not columns[-1].mask:
                # The factor runs the other way, so load squares along it and turn them.
                end = b.binary(
                    "add", start, b.binary("and", b.binary("sub", stop, start), i64(-lanes))
                )
                with b.loop(start, end, lanes) as step:
                    for p in columns:
                        for row in emitter.square(p.at({last.name: step}), last, [self.factor]):
                            self._store(emitter, panel, row, row.given[self.factor])
                start = end
            with b.loop(start, stop) as step:
                at = [p.at({last.name: step}) for p in columns]
                for p, value in zip(at, emitter.values(self.factor, at)):
                    self._store(emitter, panel, p, b.splat(value, lanes))

    def read(self, emitter: PointEmitter, base: Value, panel: Value, p: Point) -> Point:
        """`p` with the factor's value given, from a panel within the buffer at `base`."""
        address = self._address(emitter.b, panel, p)
        value = emitter.read(base, address, self.factor.dtype, self.tile.lanes)
        return replace(p, given={self.factor: value})

    def prefetch_next(
        self, b: Builder, panel: Value, names: Mapping[str, Value], top: Value, rows: int
    ) -> None:
        """Weights come from memory, so each tile of `rows` fetches its share of the next panel."""
        line, depth = self.tile.span * self.factor.dtype.bytes, points(self.depth)
        tiles = -(-rows // self.tile.height)
        share = 1 << (-(-line // tiles) - 1).bit_length()
        done = b.binary("mul", b.binary("udiv", top, i64(self.tile.height)), i64(depth * share))
        done = b.intrinsic("smin", done, i64(depth * line))
        start = b.offset(panel, "i8", b.binary("add", done, i64(depth * line)))
        b.prefetch(b.offset(start, "i8", b.size(_flat(self.depth) * share, names)))

    def _store(self, emitter: PointEmitter, panel: Value, p: Point, value: Value) -> None:
        emitter.write(panel, self._address(emitter.b, panel, p), self.factor.dtype, value)

    def _address(self, b: Builder, panel: Value, p: Point) -> Value:
        step = b.size(_flat(self.depth) * self.tile.span, p.names)
        return b.offset(b.offset(panel, self.element, step), self.element, i64(p.shift))


def _flat(loops: Sequence[Symbol]) -> Size:
    return sizes.linearize([v.expr - v.range[0] for v in loops], [v.extent for v in loops])
