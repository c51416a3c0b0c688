"""Emits one nest as an LLVM function."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial, reduce

from eqsat.backends.native.bounds import size_of
from eqsat.backends.native.builder import TRUE, Builder, Value, i64
from eqsat.backends.native.dots import dot_by_words
from eqsat.backends.native.panels import Panels
from eqsat.backends.native.points import Point, PointEmitter, Shared
from eqsat.backends.native.tables import tabulate
from eqsat.ir import scalar, sizes
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Symbol
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Cut, block_start
from eqsat.loops.nest import Nest, Tile, extent
from eqsat.loops.patterns import crosswise_loads
from eqsat.loops.values import Fold, Load, conditional_folds, loops_of

PANEL = "panel"
"""The argument that points at a thread's space for packing."""
_FEW_ROWS = 2
"""Tiles of one row, which reuse nothing, are quicker for this many than one tall tile is."""
_LONG_ENDING = 8
"""Vector instructions for each result of a product."""


class NestFunction:
    """A function of its `arguments`, and then the start and stop of each cut loop.

    In the checked mode, the size in bytes of each argument that is a pointer comes last.
    It returns 0, or the code of the first assert that failed.
    """

    def __init__(self, nest: Nest, cuts: Sequence[Cut], shared: Shared) -> None:
        self.b = b = Builder(shared.declarations)
        self.nest = nest = tabulate(nest)
        self.tile = nest.tile
        self.weights: list[Panels] = []
        """The panels that are made ahead of time."""
        self.arguments: dict[Buffer | Panels | Symbol | str, Value] = {}
        self.emitter = PointEmitter(b, self.argument, shared, nest.traffic)
        self.emitter.conditions = conditional_folds(nest.scalars)
        self.emitter.written.add(self.argument(nest.store.buffer))
        self.grid = {cut.loop.name: cut for cut in cuts}
        starts = {block_start(v).name: Value(f"%{v.name}.start", "i64") for v, *_ in cuts}
        bounds = [n for loop in nest.all_loops for n in loop.range]
        used = {
            s for size in nest.expressions + bounds for s in sizes.symbols(size) if s.stop is None
        }
        dynamic = sorted((s for s in used if s.name not in starts), key=str)
        self.origin = Point(starts | {s.name: self.argument(s) for s in dynamic})
        if self.tile.dot:
            self.product()
        else:
            self.plain()
        if nest.traffic.streams:
            b.do("fence seq_cst")  # Or such stores may land after the block is reported done.
        b.do(f"ret {b.read(self.emitter.failure)}")
        parameters = [
            f"{v.type}{' noalias' * (v.element == 'ptr')} {v.name}" for v in self.arguments.values()
        ]
        parameters += [f"i64 %{name}.{end}" for name in self.grid for end in ("start", "stop")]
        pointers = [
            v for v in self.arguments.values() if v.element == "ptr" and shared.check_bounds
        ]
        parameters += [str(size_of(pointer)) for pointer in pointers]
        self.text = f"({', '.join(parameters)}) #0 {{\n{b.body}\n}}"

    def argument(self, key: Buffer | Panels | Symbol | str) -> Value:
        element = "i64" if isinstance(key, Symbol) else "ptr"
        return self.arguments.setdefault(key, Value(f"%a{len(self.arguments)}", element))

    def bounds(self, loop: Symbol) -> tuple[Value, Value]:
        """A loop's range, cut to the block."""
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
        b, (lanes, width, _, rows) = self.b, self.tile[:4]
        vector = self.nest.vector_loop if lanes > 1 else None
        along, loads = crosswise_loads(self.nest) if vector else (None, [])
        with ExitStack() as stack:
            p = self.enter(stack, [v for v in self.nest.loops if v not in (vector, along, *rows)])
            if vector is None:
                return self.write([p])
            if along:
                start, stop = self.bounds(along)
                end = b.binary("add", start, b.binary("and", b.length(start, stop), i64(-lanes)))
                with b.loop(start, end, lanes) as step:
                    for [q] in self.across(p.at({along.name: step}), vector, 1):
                        self.write(self.emitter.square(q, along, [] if q.mask else loads))
                p = p.at({along.name: stack.enter_context(b.loop(end, stop))})
            places = stack.enter_context(self.tiles_of_rows(self.tile))[1] if rows else [{}]
            for at in self.across(p, vector, width):
                self.write([q.at(row) for row in places for q in at])

    def across(self, p: Point, vector: Symbol, width: int) -> Iterator[list[Point]]:
        cut = self.grid.get(vector.name)
        cells_are_whole = not cut or (vector.start == 0 and cut.cell % self.tile.span == 0)
        known = vector.extent if cells_are_whole else None
        return self.emitter.across(p, vector, self.bounds(vector), self.tile.lanes, width, known)

    def product(self) -> None:
        """For each panel of columns: pack it, and then run tiles down the rows."""
        b, tile = self.b, self.tile
        vector, span = self.nest.vector_loop, tile.span
        assert vector
        outer = [v for v in self.nest.loops if v is not vector and v not in tile.rows]
        if tile.packed and tile.packs_ahead:
            loads = (s for s in scalar.walk([tile.packed]) if isinstance(s, Load))
            self.weights = [Panels(tile, s, vector, outer) for s in loads if vector in loops_of(s)]
        base, end = (b.size(n, self.origin.names) for n in vector.range)
        # A panel belongs to the block that holds its first column.
        first, last = (self.round_up(edge, base, span) for edge in self.bounds(vector))
        whole = b.binary("sub", end, i64(span - 1))
        rest = vector.extent % span if isinstance(vector.extent, int) else None
        with ExitStack() as stack:
            p = self.enter(stack, outer)
            column = stack.enter_context(b.loop(first, last, span))
            p = replace(p.at({vector.name: column}), vector=vector, lanes=tile.lanes)
            columns = [replace(p, shift=k) for k in range(0, span, tile.lanes)]
            if not sizes.at_most(vector.extent, span - 1):
                with b.when(b.binary("icmp slt", column, whole)):
                    self.down_rows(columns)
            if rest != 0:
                with b.when(b.binary("icmp sge", column, whole)):
                    left = b.binary("sub", end, column) if rest is None else i64(rest)
                    self.down_rows(
                        [
                            p if p.shift + p.lanes <= (rest or 0) else self.cut(p, left)
                            for p in columns
                            if p.shift < (rest or span)
                        ]
                    )

    def cut(self, p: Point, left: Value) -> Point:
        count = self.b.binary("sub", left, i64(p.shift))
        return replace(p, mask=self.emitter.first_lanes(count, p.lanes))

    def round_up(self, edge: Value, base: Value, span: int) -> Value:
        b = self.b
        ahead = b.binary("add", b.length(base, edge), i64(span - 1))
        return b.binary("add", base, b.binary("and", ahead, i64(-span)))

    def down_rows(self, columns: list[Point]) -> None:
        b, tile = self.b, self.tile
        if tile.height == 1 or all(isinstance(v.extent, int) for v in tile.rows):
            return self.run_tiles(tile, columns)
        # One program takes a prompt and then single tokens, for which a tall tile is all waste.
        is_few = b.binary("icmp sle", self.row_count(), i64(_FEW_ROWS))
        with b.when(is_few):
            self.run_tiles(tile._replace(height=1, widens_once=False), columns)
        with b.when(b.binary("xor", is_few, TRUE)):
            self.run_tiles(tile, columns)

    def run_tiles(self, tile: Tile, columns: list[Point]) -> None:
        b, emitter, vector = self.b, self.emitter, self.nest.vector_loop
        assert tile.dot and vector
        sources = [
            (w, self.argument(w), w.find_constant(b, self.argument(w), columns[0]))
            for w in self.weights
        ]

        def read(at: Sequence[Point]) -> list[Point]:
            for panels, base, panel in sources:
                at = [panels.read(emitter, base, panel, p) for p in at]
            return list(at)

        weights = sorted(sources, key=lambda source: -sizes.estimate(source[0].constant_bytes))
        if tile.held and tile.packs_in_call:
            own, memory = Panels(tile, tile.held, vector, ()), self.argument(PANEL)
            emitter.written.add(memory)
            own.pack(emitter, memory, columns, read)
            sources, weights = [(own, memory, memory)], []
        blocks = (self.grid[v.name].block if v.name in self.grid else extent(v) for v in tile.rows)
        usual_rows = math.prod(min(block, extent(v)) for block, v in zip(blocks, tile.rows))

        def preload(at: Sequence[Point]) -> list[Point]:
            for panels, _, panel in weights[:1]:
                if usual_rows > tile.height > 1:
                    panels.prefetch_next(b, panel, at[0].names, top, usual_rows)
                else:
                    panels.prefetch_ahead(b, panel, at[0])
            return read(at)

        emitter.preloads[tile.dot] = preload
        if tile.group > 1:
            emitter.by_words[tile.dot] = partial(dot_by_words, emitter, tile, preload)
        with self.tiles_of_rows(tile) as (top, rows):
            at = [p.at(row) for row in rows for p in columns]
            if tile.height > 2 and self.has_long_ending:
                self.write_row_by_row(tile, top, at, columns)
            else:
                self.write(at)

    @cached_property
    def ending(self) -> list[Scalar]:
        """What follows the folds, and those that it reads."""
        return postorder([self.nest.value], lambda s: () if isinstance(s, Fold) else s.args)

    @property
    def has_long_ending(self) -> bool:
        return sum(OPS[s.op].work for s in self.ending if s.op in OPS) >= _LONG_ENDING

    def write_row_by_row(
        self, tile: Tile, top: Value, at: Sequence[Point], columns: Sequence[Point]
    ) -> None:
        """The sums wait on the stack. That frees their registers, and the code is far shorter."""
        b, waiting = self.b, dict[Scalar, Value]()
        for fold in (s for s in self.ending if isinstance(s, Fold)):
            sums = [b.splat(x, tile.lanes) for x in self.emitter.values(fold, at)]
            waiting[fold] = first = b.stack_space(sums[0], len(sums))
            for k, value in enumerate(sums):
                b.write(b.cell_after(first, i64(k)), value)
        left = b.intrinsic("smin", b.binary("sub", self.row_count(), top), i64(tile.height))
        with b.loop(i64(0), left) as row:
            names = self.place_of_row(tile, b.binary("add", top, row))
            start, points = b.binary("mul", row, i64(len(columns))), []
            for j, p in enumerate(columns):
                place = b.binary("add", start, i64(j))
                given = {s: b.read(b.cell_after(first, place)) for s, first in waiting.items()}
                points.append(replace(p.at(names), given={**p.given, **given}))
            self.write(points)

    def row_count(self) -> Value:
        lengths = (self.b.length(*self.bounds(v)) for v in self.tile.rows)
        return reduce(partial(self.b.binary, "mul"), lengths, i64(1))

    @contextmanager
    def tiles_of_rows(self, tile: Tile) -> Iterator[tuple[Value, list[dict[str, Value]]]]:
        """A loop down a block's rows: the number of a tile's first, and the place of each."""
        b, count = self.b, self.row_count()
        last = b.binary("sub", count, i64(1))
        with b.loop(i64(0), count, tile.height) as top:
            # Rows past the end repeat the last one, so that one tile shape serves every count.
            rows = (b.binary("add", top, i64(k)) for k in range(tile.height))
            yield top, [self.place_of_row(tile, b.intrinsic("smin", row, last)) for row in rows]

    def place_of_row(self, tile: Tile, row: Value) -> dict[str, Value]:
        b, names = self.b, {}
        for v in reversed(tile.rows):
            start, stop = self.bounds(v)
            digit = row if v is tile.rows[0] else b.binary("urem", row, b.length(start, stop))
            names[v.name] = b.binary("add", start, digit)
            row = row if v is tile.rows[0] else b.binary("udiv", row, b.length(start, stop))
        return names
