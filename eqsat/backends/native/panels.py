"""Panels: a product's vector factor, copied so that a tile reads it in one straight run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from eqsat.backends.native.builder import Builder, Value, i64, memory_type, number
from eqsat.backends.native.points import Point, PointEmitter, Preload
from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size, Symbol, estimate
from eqsat.ir.types import Array, DType
from eqsat.loops.kernel import ALIGNMENT
from eqsat.loops.nest import Tile, words
from eqsat.loops.values import Load, loops_of, plain_load
from eqsat.runtime.workspace import aligned_array

_AHEAD = 2048
"""Bytes. A lone tile that fetches this far ahead keeps the memory busy."""


class Panels:
    """Those of one value: a panel for each step of the `outer` loops and each tile of columns.

    A panel has a row for each step of the dot. Where the dot takes a group of steps at once, each
    lane of a row is a word that holds them all, with zeros after the last step.
    """

    def __init__(self, tile: Tile, value: Scalar, column: Symbol, outer: Sequence[Symbol]) -> None:
        assert tile.dot
        self.tile, self.value, self.column = tile, value, column
        used, is_whole = loops_of(value), value is tile.held
        self.outer = [v for v in outer if v in used]
        self.depth = [v for v in tile.dot.loops if is_whole or v in used]
        self.group = tile.group if is_whole else 1
        self.dtype = DType.i32 if self.group > 1 else value.dtype
        self.element = memory_type(self.dtype)
        self.rows = words(self.depth, self.group)

    @property
    def weight(self) -> Load:
        """The value, where it is packed ahead of time."""
        assert isinstance(self.value, Load)
        return self.value

    @property
    def layout(self) -> tuple[object, ...]:
        """All that decides where `pack_constant` puts an element."""
        loops = *self.outer, self.column, tuple(self.depth)
        return self.weight.address, self.tile.span, self.group, *loops

    @property
    def constant_bytes(self) -> Size:
        """The size of what `pack_constant` gives."""
        count = sizes.ceildiv(self.column.extent, self.tile.span) * self.tile.span * self.rows
        return count * sizes.product(v.extent for v in self.outer) * self.dtype.bytes

    def pack_constant(self, source: Array) -> Array:
        """Every panel at once, from the buffer that the value loads."""
        address, span, group = self.weight.address, self.tile.span, self.group
        loops = [self.column, *self.outer, *(self.depth or [sizes.loop("r0", 1)])]
        columns, *between, last = shape = [estimate(v.extent) for v in loops]
        start = estimate(sizes.substitute(address, {v: v.range[0] for v in loops}))
        steps = [estimate(sizes.stride(address, v) or 0) * source.itemsize for v in loops]
        between.insert(len(self.outer), -(-columns // span))
        packed = aligned_array([*between, -(-last // group), span, group], source.dtype)
        if packed.size:
            memory = np.ascontiguousarray(source).reshape(-1).view(np.uint8)
            view = np.ndarray(shape, source.dtype, memory, start * source.itemsize, steps)
            for k, panel in enumerate(np.moveaxis(packed, len(self.outer), 0)):
                own = np.moveaxis(view[k * span : (k + 1) * span], 0, -1)
                for place in range(group):
                    part = own[..., place::group, :]
                    panel[..., : part.shape[-2], : part.shape[-1], place] = part
        return packed

    def find_constant(self, b: Builder, packed: Value, p: Point) -> Value:
        """The panel at `p`, within what `pack_constant` gave."""
        count, span = sizes.ceildiv(self.column.extent, self.tile.span), self.tile.span
        index = _flat(self.outer) * count + (self.column.expr - self.column.range[0]) // span
        return b.offset(packed, self.element, b.size(index * self.rows * span, p.names))

    def pack(
        self, emitter: PointEmitter, panel: Value, columns: Sequence[Point], given: Preload
    ) -> None:
        """Fill one panel at run time. `given` has the loads that come from other panels."""
        b, lanes, group = emitter.b, self.tile.lanes, self.group
        *outer, last = self.depth or [sizes.loop("r0", 1)]
        with emitter.loops(outer, columns[0]) as names:
            columns = [p.at(names) for p in columns]
            start, stop = (b.size(n, columns[0].names) for n in last.range)
            if self._runs_along(last) and not columns[-1].mask:
                # The value runs the other way, so load squares along it and turn them.
                whole = b.binary("and", b.length(start, stop), i64(-lanes * group))
                with (
                    b.loop(start, end := b.binary("add", start, whole), lanes * group) as step,
                    b.loop(i64(0), i64(len(columns) * lanes), lanes) as shift,
                ):
                    self._pack_square(emitter, panel, columns[0].at({last.name: step}), last, shift)
                start = end

            def values(step: Value) -> list[Value]:
                at = given([p.at({last.name: step}) for p in columns])
                return [b.splat(x, lanes) for x in emitter.values(self.value, at)]

            for step in emitter.steps(start, stop, last, group):
                for p, value in zip(columns, self._words(b, values, step, stop)):
                    self._store(emitter, panel, p.at({last.name: step}), value)

    def _runs_along(self, loop: Symbol) -> bool:
        narrowed = self.value.args[0] if self.value.op == "truncf" else self.value
        load = plain_load(narrowed)
        is_own = bool(load) and not self.tile.packs_ahead
        return bool(load and is_own and sizes.stride(load.address, loop) == 1)

    def _pack_square(
        self, emitter: PointEmitter, panel: Value, p: Point, along: Symbol, shift: Value
    ) -> None:
        b, lanes, group, name = emitter.b, p.lanes, self.group, self.column.name
        first = p.at({name: b.binary("add", p.names[name], shift)})
        runs = [
            Point(emitter.ahead(first, self.column, k).names, along, lanes * group)
            for k in range(lanes)
        ]
        rows = [b.regrouped(x, self.element, lanes) for x in emitter.values(self.value, runs)]
        corner = b.offset(self._address(b, panel, p), self.element, shift)
        for k, row in enumerate(b.transposed(rows)):
            emitter.write(
                panel, b.offset(corner, self.element, i64(k * self.tile.span)), self.dtype, row
            )

    def _words(
        self, b: Builder, values: Callable[[Value], list[Value]], step: Value, stop: Value
    ) -> list[Value]:
        """A row of the panel. The steps after the last read that again, and are then blanked."""
        found = values(step)
        if self.group == 1:
            return found
        found = [b.cast("zext", x, "i32") for x in found]
        for k in range(1, self.group):
            later = b.binary("add", step, i64(k))
            parts = values(b.intrinsic("smin", later, b.binary("sub", stop, i64(1))))
            for j, part in enumerate(parts):
                moved = b.binary(
                    "shl", b.cast("zext", part, "i32"), number(32 * k // self.group, "i32")
                )
                found[j] = b.select(
                    b.binary("icmp slt", later, stop), b.binary("or", found[j], moved), found[j]
                )
        return found

    def read(self, emitter: PointEmitter, base: Value, panel: Value, p: Point) -> Point:
        """`p` with the value given, or its words, from a panel within the buffer at `base`."""
        address = self._address(emitter.b, panel, p)
        value = emitter.read(base, address, self.dtype, self.tile.lanes)
        return replace(p, given={**p.given, self.value: value})

    def prefetch_next(
        self, b: Builder, panel: Value, names: Mapping[str, Value], top: Value, rows: int
    ) -> None:
        """Weights come from memory, so each tile of `rows` fetches its share of the next panel."""
        line, depth = self.tile.span * self.dtype.bytes, estimate(self.rows)
        tiles = -(-rows // self.tile.height)
        share = max(self.group, 1 << (-(-line // tiles) - 1).bit_length())
        done = b.binary("mul", b.binary("udiv", top, i64(self.tile.height)), i64(depth * share))
        done = b.intrinsic("smin", done, i64(depth * line))
        start = b.offset(panel, "i8", b.binary("add", done, i64(depth * line)))
        b.prefetch(b.offset(start, "i8", b.size(self._step * (share // self.group), names)))

    def prefetch_ahead(self, b: Builder, panel: Value, p: Point) -> None:
        """For the only tile that reads a panel."""
        row = self._address(b, panel, replace(p, shift=0))
        for line in range(0, self.tile.span * self.dtype.bytes, ALIGNMENT):
            b.prefetch(b.offset(row, "i8", i64(_AHEAD + line)))

    @property
    def _step(self) -> Size:
        """The number of the dot's step, where each run of its last loop is whole groups."""
        if not self.depth:
            return 0
        *outer, last = self.depth
        return _flat(outer) * words([last], self.group) * self.group + _flat([last])

    def _store(self, emitter: PointEmitter, panel: Value, p: Point, value: Value) -> None:
        emitter.write(panel, self._address(emitter.b, panel, p), self.dtype, value)

    def _address(self, b: Builder, panel: Value, p: Point) -> Value:
        row = b.size(self._step * (self.tile.span // self.group), p.names)
        return b.offset(b.offset(panel, self.element, row), self.element, i64(p.shift))


def _flat(loops: Sequence[Symbol]) -> Size:
    return sizes.linearize([v.expr - v.range[0] for v in loops], [v.extent for v in loops])
