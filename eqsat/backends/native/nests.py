"""Emits one nest as an LLVM function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from eqsat.backends.native.builder import Builder, Value, i64, memory_type, number
from eqsat.backends.native.points import Point, PointEmitter
from eqsat.backends.native.tables import tabulate
from eqsat.backends.native.tiles import Tile, choose_tile
from eqsat.ir import sizes
from eqsat.ir.sizes import Symbol
from eqsat.ir.types import Array
from eqsat.planner.kernel import Grid, cell_start
from eqsat.planner.layout import is_weight
from eqsat.planner.nest import Access, Buffer, Nest, points

PANEL = "panel"
"""The argument that points at a thread's space for packing."""


class Weights:
    """A constant factor, laid out as the panels that a tile reads."""

    def __init__(self, access: Access, outer: Sequence[Symbol], tile: Tile) -> None:
        assert tile.vector and tile.fold
        self.access, self.tile = access, tile
        self.loops = [*outer, tile.vector, *tile.fold.detail.loops]
        self.outer = len(outer)

    def pack(self, source: Array) -> Array:
        address, span = self.access.address, self.tile.span
        start = sizes.substitute(address, {v: v.range[0] for v in self.loops})
        shape = [sizes.estimate(v.extent) for v in self.loops]
        steps = [
            sizes.estimate(sizes.stride(address, v) or 0) * source.itemsize for v in self.loops
        ]
        flat = np.ascontiguousarray(source).reshape(-1)
        view = (
            np.ndarray(
                shape, flat.dtype, flat.view("u1"), sizes.estimate(start) * flat.itemsize, steps
            )
            if all(shape)
            else np.empty(shape, flat.dtype)
        )
        view = np.moveaxis(view, self.outer, -1)
        panels = -(-shape[self.outer] // span)
        packed = aligned_array(
            [*shape[: self.outer], panels, *shape[self.outer + 1 :], span], flat.dtype
        )
        for k, panel in enumerate(np.moveaxis(packed, self.outer, 0)):
            columns = view[..., k * span : (k + 1) * span]
            panel[..., : columns.shape[-1]] = columns
        return packed


def aligned_array(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """Zeros that start on a cache line."""
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class NestFunction:
    """A function of its `arguments`, and then the start and stop of each grid loop.

    It returns 0, or the code of the first assert that failed.
    """

    def __init__(
        self, nest: Nest, grid: Grid, declarations: dict[str, None], codes: dict[str, int]
    ) -> None:
        self.b = b = Builder(declarations)
        self.nest = nest = replace(nest, value=tabulate(nest.value))
        self.tile = choose_tile(nest)
        self.arguments: dict[Buffer | Weights | Symbol | str, Value] = {}
        self.emitter = PointEmitter(b, self.argument, codes)
        self.grid = {loop.name: (loop, block) for loop, block in grid}
        starts = {cell_start(loop).name: Value(f"%{loop.name}.start", "i64") for loop, _ in grid}
        bounds = [
            n
            for v in (*nest.loops, *(v for f in nest.folds for v in f.detail.loops))
            for n in v.range
        ]
        used = {
            s for size in nest.expressions + bounds for s in sizes.symbols(size) if s.stop is None
        }
        dynamic = sorted((s for s in used if s.name not in starts), key=str)
        self.origin = Point(starts | {s.name: self.argument(s) for s in dynamic})
        if self.tile.fold:
            self.product()
        else:
            self.plain()
        b.do(f"ret {b.read(self.emitter.failure)}")
        parameters = [
            f"{v.type}{' noalias' * (v.element == 'ptr')} {v.name}" for v in self.arguments.values()
        ]
        parameters += [f"i64 %{name}.{end}" for name in self.grid for end in ("start", "stop")]
        self.text = f"({', '.join(parameters)}) #0 {{\n{b.body}\n}}"

    def argument(self, key: Buffer | Weights | Symbol | str) -> Value:
        element = "i64" if isinstance(key, Symbol) else "ptr"
        return self.arguments.setdefault(key, Value(f"%a{len(self.arguments)}", element))

    def bounds(self, loop: Symbol) -> tuple[Value, Value]:
        """A loop's range, cut to the cell."""
        b = self.b
        start, stop = (b.size(n, self.origin.names) for n in loop.range)
        if loop.name not in self.grid:
            return start, stop
        first, last = (Value(f"%{loop.name}.{end}", "i64") for end in ("start", "stop"))
        return b.intrinsic("smax", start, first), b.intrinsic("smin", stop, last)

    def enter(self, stack: ExitStack, loops: Sequence[Symbol]) -> Point:
        return self.origin.at(
            {v.name: stack.enter_context(self.b.loop(*self.bounds(v))) for v in loops}
        )

    def write(self, at: Sequence[Point]) -> None:
        for p, value in zip(at, self.emitter.values(self.nest.value, at)):
            self.emitter.store(self.nest.store, value, p)

    def plain(self) -> None:
        vector, lanes, width = self.tile[:3]
        with ExitStack() as stack:
            p = self.enter(stack, [v for v in self.nest.loops if v is not vector])
            if vector is None:
                return self.write([p])
            _, block = self.grid.get(vector.name, (vector, 0))
            known = (
                vector.extent
                if not block or (vector.start == 0 and block % self.tile.span == 0)
                else None
            )
            for at in self.emitter.across(p, vector, self.bounds(vector), lanes, width, known):
                self.write(at)

    def product(self) -> None:
        """For each panel of columns: pack it, and then run tiles down the rows."""
        b, tile = self.b, self.tile
        vector, span = tile.vector, tile.span
        assert vector and tile.fold
        outer = [v for v in self.nest.loops if v is not vector and v not in tile.rows]
        base, end = (b.size(n, self.origin.names) for n in vector.range)
        # A panel belongs to the cell that holds its first column.
        first, last = (self.round_up(edge, base, span) for edge in self.bounds(vector))
        whole = b.binary("sub", end, i64(span - 1))
        rest = vector.extent % span if isinstance(vector.extent, int) else None
        with ExitStack() as stack:
            p = self.enter(stack, outer)
            column = stack.enter_context(b.loop(first, last, span))
            p = replace(p.at({vector.name: column}), vector=vector, lanes=tile.lanes)
            shifts = range(0, span, tile.lanes)
            if rest is None or not sizes.at_most(vector.extent, span - 1):
                with b.when(b.binary("icmp slt", column, whole)):
                    self.panel([replace(p, shift=k) for k in shifts], outer, base)
            if rest != 0:
                with b.when(b.binary("icmp sge", column, whole)):
                    left = b.binary("sub", end, column) if rest is None else i64(rest)
                    masks = {
                        k: self.emitter.first_lanes(b.binary("sub", left, i64(k)), tile.lanes)
                        for k in shifts
                        if rest is None or k < rest
                    }
                    self.panel(
                        [replace(p, shift=k, mask=mask) for k, mask in masks.items()], outer, base
                    )

    def round_up(self, edge: Value, base: Value, span: int) -> Value:
        b = self.b
        ahead = b.intrinsic("smax", b.binary("sub", edge, base), i64(0))
        return b.binary(
            "add", base, b.binary("and", b.binary("add", ahead, i64(span - 1)), i64(-span))
        )

    def panel(self, columns: list[Point], outer: Sequence[Symbol], base: Value) -> None:
        b, tile = self.b, self.tile
        assert tile.fold
        panel = self.packed_panel(columns, outer, base) if tile.packed else None
        ranges = [self.bounds(v) for v in tile.rows]
        lengths = [
            b.intrinsic("smax", b.binary("sub", stop, start), i64(0)) for start, stop in ranges
        ]
        count = i64(1)
        for length in lengths:
            count = b.binary("mul", count, length)
        with b.loop(i64(0), count, tile.height) as top:
            at = []
            for k in range(tile.height):
                # Rows past the end repeat the last one, so that one tile shape serves every count.
                row = b.intrinsic(
                    "smin", b.binary("add", top, i64(k)), b.binary("sub", count, i64(1))
                )
                names = {}
                for v, (start, _), length in reversed(list(zip(tile.rows, ranges, lengths))):
                    digit = row if v is tile.rows[0] else b.binary("urem", row, length)
                    names[v.name] = b.binary("add", start, digit)
                    row = row if v is tile.rows[0] else b.binary("udiv", row, length)
                at += [p.at(names) for p in columns]
            self.emitter.preloads[tile.fold] = lambda inner: self.from_panel(inner, panel, top)
            self.write(at)

    def packed_panel(self, columns: list[Point], outer: Sequence[Symbol], base: Value) -> Value:
        b, tile, p = self.b, self.tile, columns[0]
        assert tile.packed and tile.fold and tile.vector
        element = memory_type(tile.packed.dtype)
        if is_weight(tile.packed):
            used = [v for v in outer if v in sizes.loops(tile.packed.detail.address)]
            weights = next((a for a in self.arguments if isinstance(a, Weights)), None) or Weights(
                tile.packed.detail, used, tile
            )
            panels = sizes.ceildiv(tile.vector.extent, tile.span)
            before = b.binary(
                "udiv", b.binary("sub", p.names[tile.vector.name], base), i64(tile.span)
            )
            index = b.binary("add", b.size(_flat(used) * panels, p.names), before)
            return b.offset(
                self.argument(weights),
                element,
                b.binary("mul", index, b.size(tile.panel_size, p.names)),
            )
        panel = self.argument(PANEL)
        with self.emitter.loops(tile.fold.detail.loops, p) as names:
            at = [column.at(names) for column in columns]
            for column, value in zip(at, self.emitter.values(tile.packed, at)):
                b.do(f"store {b.splat(value, tile.lanes)}, {self.in_panel(panel, column)}, align 1")
        return panel

    def in_panel(self, panel: Value, p: Point) -> Value:
        assert self.tile.fold and self.tile.packed
        element = memory_type(self.tile.packed.dtype)
        step = self.b.size(_flat(self.tile.fold.detail.loops) * self.tile.span, p.names)
        return self.b.offset(self.b.offset(panel, element, step), element, i64(p.shift))

    def from_panel(self, at: Sequence[Point], panel: Value | None, top: Value) -> list[Point]:
        b, tile = self.b, self.tile
        if panel is None:
            return list(at)
        assert tile.packed and tile.fold
        vector = Value("", memory_type(tile.packed.dtype), tile.lanes)
        if is_weight(tile.packed) and points(tile.rows) > tile.height:
            self.prefetch_next_panel(panel, at[0].names, top)
        loaded = (
            b.pure(
                f"load {vector.type}, {self.in_panel(panel, p)}, align 1",
                vector.element,
                tile.lanes,
            )
            for p in at
        )
        return [replace(p, given={tile.packed: value}) for p, value in zip(at, loaded)]

    def prefetch_next_panel(self, panel: Value, names: Mapping[str, Value], top: Value) -> None:
        """Weights come from memory, so each row of tiles fetches its share of the next panel."""
        b, tile = self.b, self.tile
        assert tile.packed and tile.fold
        loops, line = tile.fold.detail.loops, tile.span * tile.packed.dtype.bytes
        _, block = self.grid.get(tile.rows[0].name, (None, points(tile.rows[:1])))
        tiles = -(-min(block, points(tile.rows[:1])) * points(tile.rows[1:]) // tile.height)
        share = 1 << (-(-line // tiles) - 1).bit_length()
        done = b.binary("mul", b.binary("udiv", top, i64(tile.height)), i64(points(loops) * share))
        start = b.offset(
            panel,
            "i8",
            b.binary(
                "add",
                b.intrinsic("smin", done, i64(points(loops) * line)),
                i64(points(loops) * line),
            ),
        )
        ahead = b.offset(start, "i8", b.size(_flat(loops) * share, names))
        b.call("llvm.prefetch.p0", None, [ahead, *(number(n, "i32") for n in (0, 2, 1))])


def _flat(loops: Sequence[Symbol]) -> sizes.Size:
    return sizes.linearize([v.expr - v.range[0] for v in loops], [v.extent for v in loops])
