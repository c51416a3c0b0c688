"""Emits a nest's expression at several points at once, sharing what they have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce

from eqsat.backends.native import arithmetic
from eqsat.backends.native.bounds import OUT_OF_BOUNDS, contained
from eqsat.backends.native.builder import (
    TRUE,
    Builder,
    Value,
    counting_numbers,
    i64,
    literal,
    memory_type,
    number,
    register_type,
)
from eqsat.backends.native.functions import expand
from eqsat.backends.native.long_sums import LONGEST_CHAIN, BlockedSum
from eqsat.ir import scalar, sizes
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.types import DType
from eqsat.loops.buffers import Access, Buffer
from eqsat.loops.kernel import ALIGNMENT
from eqsat.loops.nest import Traffic, extent
from eqsat.loops.values import (
    Combine,
    Dot,
    Fold,
    Holds,
    Index,
    Load,
    Recurrence,
    carried,
    expressions,
)

_EXACT_STEPS = 512
"""An f32 accumulator that would take more steps than this is kept in f64."""
_SHORT_STEP = 4
_STREAMED_BYTES = 16
"""A store that goes past the caches must be aligned, and numpy aligns no further than this."""


@dataclass(frozen=True)
class Point:
    """Where in the loops we are. With a `vector` loop it is `lanes` neighbouring points."""

    names: Mapping[str, Value]
    vector: Symbol | None = None
    lanes: int = 1
    shift: int = 0
    """How far along the vector loop the first lane is from that loop's value in `names`."""
    mask: Value | None = None
    given: Mapping[Scalar, Value] = field(default_factory=dict)

    def at(self, names: Mapping[str, Value]) -> Point:
        names = {**self.names, **names}
        return Point(names, self.vector, self.lanes, self.shift, self.mask, self.given)


Preload = Callable[[Sequence[Point]], list[Point]]


@dataclass(frozen=True)
class Shared:
    """What the functions of a module have in common."""

    lanes: int
    """How many 32-bit elements a vector holds."""
    check_bounds: bool
    instructions: frozenset[str] = frozenset()
    """The dot products that both the target and this machine have."""
    declarations: dict[str, None] = field(default_factory=dict)
    codes: dict[str, int] = field(default_factory=dict)
    """The number of each assert's message."""


@lru_cache(256)
def _terms(address: Size, vector: Symbol | None) -> tuple[Size | None, Size, Size, Size]:
    """The step between lanes; what a fold's loops leave alone, what they move, and the constant."""
    parts: list[list[Size]] = [[], [], []]
    for atoms, coefficient in sizes.terms(address):
        term = coefficient * sizes.product(a.expr for a in atoms)
        parts[any(v.name[0] in "rp" for v in sizes.loops(term)) if atoms else 2].append(term)
    outer, inner, fixed = map(sizes.total, parts)
    return sizes.stride(address, vector) if vector else 0, outer, inner, fixed


class PointEmitter:
    def __init__(
        self, b: Builder, pointer: Callable[[Buffer], Value], shared: Shared, traffic: Traffic
    ) -> None:
        self.b, self.pointer, self.lanes, self.traffic = b, pointer, shared.lanes, traffic
        self.codes, self.check_bounds = shared.codes, shared.check_bounds
        self.instructions = shared.instructions
        self.failure, self.may_fail = b.variable(i64(0)), False
        self.nowhere = b.variable(Value("zeroinitializer", "i64", 16))._replace(
            element="ptr", lanes=1
        )
        self.written: set[Value] = set()
        """The buffers that change as the function runs, whose loads must stay where they are."""
        self.preloads: dict[Scalar, Preload] = {}
        """For a fold, what gives some of its terms' values at each step."""
        self.by_words: dict[Scalar, Callable[[list[Value], Sequence[Point]], list[Value]]] = {}
        """For a dot that takes a group of steps at once, what gives its sums from their starts."""
        self.conditions: Mapping[Fold, Holds] = {}
        """A fold takes no steps at points of which none meets its condition."""
        self._depends: dict[Scalar, tuple[str, ...]] = {}

    def values(self, root: Scalar, at: Sequence[Point]) -> list[Value]:
        def needs(s: Scalar) -> Sequence[Scalar]:
            if s in at[0].given:
                return ()
            return s.starts if isinstance(s, Fold) else s.args

        found: dict[Scalar, list[Value]] = {}
        order = postorder([root], needs)
        # Folds carry all the points together. The rest goes two at a time, to spare registers.
        for fold in (s for s in order if isinstance(s, Fold) and s not in at[0].given):
            if any(self.key(fold, p) not in self.b.known for p in at):
                starts = [self.values(a, at) for a in needs(fold)]
                for p, value in zip(at, self.fold(fold, starts, at)):
                    self.b.keep(self.key(fold, p), value)
        order = postorder([root], lambda s: () if isinstance(s, Fold) else needs(s))
        results = []
        for start in range(0, len(at), 2):
            pair = at[start : start + 2]
            for s in order:
                found[s] = [
                    self.one(s, [found[a][k] for a in needs(s) if not isinstance(s, Fold)], p)
                    for k, p in enumerate(pair)
                ]
            results += found[root]
        return results

    def key(self, s: Scalar, p: Point) -> tuple[object, ...]:
        if s not in self._depends:
            parts = [s, self.conditions[s]] if isinstance(s, Fold) and s in self.conditions else [s]
            used = {v.name for size in expressions(scalar.walk(parts)) for v in sizes.symbols(size)}
            self._depends[s] = tuple(sorted(used))
        return (s, p.shift, p.lanes, p.mask, *(p.names.get(name) for name in self._depends[s]))

    def one(self, s: Scalar, args: list[Value], p: Point) -> Value:
        b = self.b
        if s in p.given:
            return p.given[s]
        match s:
            case Index():
                return b.size(s.size, self.lane_names(p, s.size))
            case Holds():
                return self.holds(s.conditions, p) or TRUE
            case Load():
                return self.load(s.access, args, p)
            case Fold():
                return b.known[self.key(s, p)]
            case Scalar(op="const"):
                return literal(s)
            case Scalar(op="assert"):
                self.fail_unless(args[0], s.detail, p.mask)
                return args[1]
        if arithmetic.is_plain_conversion(s):
            return b.cast("fptosi", args[0], "i32")
        generic = tuple(
            a if a.op == "const" else scalar.arg(k, a.dtype) for k, a in enumerate(s.args)
        )
        if (simpler := expand(s.op, generic)) is not None:
            return self.values(simpler, [replace(p, given=dict(zip(generic, args)))])[0]
        return arithmetic.emit(b, s.op, args, s.args[0].dtype, s.dtype)

    def lane_names(self, p: Point, size: Size) -> Mapping[str, Value]:
        if p.vector not in sizes.symbols(size) or p.vector is None:
            return p.names
        first = self.b.binary("add", p.names[p.vector.name], i64(p.shift))
        return {**p.names, p.vector.name: self.b.counting(first, p.lanes)}

    def holds(self, conditions: Sequence[Size], p: Point) -> Value | None:
        found = None
        for c in conditions:
            found = self.b.both(found, self.is_nonnegative(c, p))
        return found

    def is_nonnegative(self, size: Size, p: Point) -> Value:
        b, step = self.b, sizes.stride(size, p.vector) if p.vector else 0
        if step not in (1, -1) or not self.is_uniform(size, p):
            return b.binary("icmp sge", b.size(size, self.lane_names(p, size)), i64(0))
        # Only the lane at which it turns matters, and that fits in 32 bits.
        first = b.size(size + p.shift * step, p.names)
        near = b.intrinsic("smax", b.intrinsic("smin", first, i64(p.lanes)), i64(-p.lanes))
        turn = b.cast("trunc", near if step == -1 else b.binary("sub", i64(0), near), "i32")
        return b.binary(
            f"icmp s{'le' if step == -1 else 'ge'}", counting_numbers(p.lanes, "i32"), turn
        )

    def fail_unless(self, ok: Value, message: str, mask: Value | None) -> None:
        b, self.may_fail = self.b, True
        bad = b.both(b.binary("xor", ok, TRUE), mask)
        assert bad
        if bad.lanes > 1:
            bad = b.call(f"llvm.vector.reduce.or.{bad.suffix}", Value("", "i1"), [bad])
        code, so_far = self.codes.setdefault(message, len(self.codes) + 1), b.read(self.failure)
        first = b.binary("and", bad, b.binary("icmp eq", so_far, i64(0)))
        b.write(self.failure, b.select(first, i64(code), so_far))

    def allowed(
        self, base: Value, pointer: Value, dtype: DType, lanes: int, mask: Value | None = None
    ) -> Value | None:
        """The mask for an access. In the checked mode, a lane outside the buffer fails instead."""
        if not self.check_bounds:
            return mask
        inside = contained(self.b, base, pointer, dtype.bytes, lanes)
        self.fail_unless(inside, OUT_OF_BOUNDS, mask)
        return self.b.both(inside, mask)

    def address(self, access: Access, p: Point) -> tuple[Value, bool]:
        """A pointer, or a vector of them; and whether the lanes are at consecutive elements."""
        b, element = self.b, memory_type(access.buffer.dtype)
        step, outer, inner, fixed = _terms(access.address, p.vector)
        is_run = step == 1 and self.is_uniform(access.address, p)
        names = p.names if step is not None else self.lane_names(p, access.address)
        start = b.size(outer, names)
        if outer != 0 and len(sizes.terms(inner)) > 1:
            # LLVM's strength reduction would take long over so many terms.
            start = b.pure(f"freeze {start}", "i64", start.lanes)
        pointer = self.pointer(access.buffer)
        for index in start, b.size(inner, names), b.size(fixed + p.shift * (step or 0), names):
            pointer = b.offset(pointer, element, index)
        if step is not None and step != 0 and not is_run:
            apart = b.binary("mul", b.counting(i64(0), p.lanes), b.size(step, names))
            pointer = b.offset(pointer, element, apart)
        return pointer, is_run

    @staticmethod
    def is_uniform(size: Size, p: Point) -> bool:
        """Whether no index from data makes the lanes differ."""
        return all(p.names[v.name].lanes == 1 for v in sizes.symbols(size))

    def load(self, access: Access, args: list[Value], p: Point) -> Value:
        b, dtype = self.b, access.buffer.dtype
        p = p.at({f"g{k}": index for k, index in enumerate(args[1:])}) if args else p
        pointer, is_run = self.address(access, p)
        lanes = p.lanes if is_run else pointer.lanes
        self.fetch_ahead(access, pointer, p)
        mask = b.both(
            self.holds(access.guards, p), args[0] if args and args[0].name != "1" else None
        )
        # A guard may hold only in lanes beyond the loop's end, even where all share one address.
        mask = b.both(mask, p.mask) if lanes > 1 or (mask and mask.lanes > 1) else mask
        if mask and mask.lanes > lanes:
            pointer, lanes = b.splat(pointer, mask.lanes), mask.lanes
        base = self.pointer(access.buffer)
        if mask is None and pointer.lanes > 1 and (step := self.short_step(access, p)):
            value = self.from_runs(base, b.lane(pointer, 0), dtype, lanes, step)
        else:
            value = self.read(base, pointer, dtype, lanes, mask)
        return b.binary("icmp ne", value, number(0, "i8")) if dtype is DType.i1 else value

    def short_step(self, access: Access, p: Point) -> int | None:
        """How far apart the lanes are, if that is a few elements."""
        step = _terms(access.address, p.vector)[0] if self.is_uniform(access.address, p) else None
        return step if isinstance(step, int) and 2 <= step <= min(_SHORT_STEP, p.lanes) else None

    def from_runs(self, base: Value, first: Value, dtype: DType, lanes: int, step: int) -> Value:
        """A few runs are far quicker than a gather. The last overlaps, to end where that would."""
        b, found, last = self.b, None, (lanes - 1) * step
        for start in [*range(0, last + 1 - lanes, lanes), last + 1 - lanes]:
            run = self.read(base, b.offset(first, memory_type(dtype), i64(start)), dtype, lanes)
            places = (k * step - start for k in range(lanes))
            picks = [lanes + at if 0 <= at < lanes else k for k, at in enumerate(places)]
            found = b.shuffle(found or run, run, picks)
        assert found
        return found

    def read(
        self, base: Value, pointer: Value, dtype: DType, lanes: int, mask: Value | None = None
    ) -> Value:
        """Every load comes here. `base` is the buffer that `pointer` is meant to be in."""
        b, mask = self.b, self.allowed(base, pointer, dtype, lanes, mask)
        if mask and mask.lanes == pointer.lanes == 1:
            pointer, mask = b.select(mask, pointer, self.nowhere), None
        value = Value("zeroinitializer", memory_type(dtype), lanes)
        if mask is None and pointer.lanes == 1:
            text = f"load {value.type}, {pointer}, align 1"
        else:
            kind = "load" if pointer.lanes == 1 else "gather"
            active = b.splat(mask or TRUE, lanes)
            name = f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}"
            text = b.calling(name, value.type, [pointer, number(1, "i32"), active, value])
        if base in self.written:
            return b.known.get(text) or b.keep(text, b.fresh(text, value.element, lanes))
        return b.guarded(text, value.element, lanes)

    def store(self, access: Access, value: Value, p: Point) -> None:
        b, dtype = self.b, access.buffer.dtype
        pointer, is_run = self.address(access, p)
        value = b.splat(b.cast("zext", value, memory_type(dtype)), p.lanes)
        base, size = self.pointer(access.buffer), p.lanes * dtype.bytes
        if not self.traffic.streams:
            self.fetch_ahead(access, pointer, p)
        elif is_run and not p.mask and not self.check_bounds and size % _STREAMED_BYTES == 0:
            odd = b.binary("and", b.cast("ptrtoint", pointer, "i64"), i64(_STREAMED_BYTES - 1))
            with b.when(b.binary("icmp eq", odd, i64(0))):
                b.do(f"store {value}, {pointer}, align {_STREAMED_BYTES}, !nontemporal !{{i32 1}}")
            with b.when(b.binary("icmp ne", odd, i64(0))):
                self.write(base, pointer, dtype, value)
            return
        self.write(base, pointer, dtype, value, p.mask)

    def fetch_ahead(self, access: Access, pointer: Value, p: Point) -> None:
        """Once for each cache line that a tile covers. A prefetch never faults."""
        b, (ahead, far, _) = self.b, self.traffic
        step = _terms(access.address, p.vector)[0]
        if not ahead or access.buffer not in far or not isinstance(step, int) or step < 1:
            return
        size = step * access.buffer.dtype.bytes
        for line in range(-p.shift * size % ALIGNMENT, p.lanes * size, max(ALIGNMENT, size)):
            b.prefetch(b.offset(b.lane(pointer, 0), "i8", i64(ahead + line)))

    def write(
        self, base: Value, pointer: Value, dtype: DType, value: Value, mask: Value | None = None
    ) -> None:
        """Every store comes here."""
        b, mask = self.b, self.allowed(base, pointer, dtype, value.lanes, mask)
        if mask and value.lanes == 1:
            pointer, mask = b.select(mask, pointer, self.nowhere), None
        if mask is None and pointer.lanes == 1:
            b.do(f"store {value}, {pointer}, align 1")
        else:
            kind = "store" if pointer.lanes == 1 else "scatter"
            name = f"llvm.masked.{kind}.{value.suffix}.{pointer.suffix}"
            active = b.splat(mask or TRUE, value.lanes)
            b.do(b.calling(name, "void", [value, pointer, number(dtype.bytes, "i32"), active]))

    @contextmanager
    def loops(
        self,
        loops: Sequence[Symbol],
        p: Point,
        blocked: BlockedSum | None = None,
        is_needed: Value | None = None,
    ) -> Iterator[dict[str, Value]]:
        names: dict[str, Value] = {}
        with ExitStack() as stack:
            for loop in loops:
                start, stop = (self.b.size(n, self.lane_names(p, n)) for n in loop.range)
                if is_needed and loop is loops[0]:
                    stop = self.b.select(is_needed, stop, start)
                maker = blocked if blocked and loop is loops[-1] else self.b
                names[loop.name] = stack.enter_context(maker.loop(start, stop))
            yield names

    def across(
        self,
        p: Point,
        loop: Symbol,
        bounds: tuple[Value, Value],
        lanes: int,
        width: int,
        known: Size | None = None,
    ) -> Iterator[list[Point]]:
        """Step along a loop by tiles of `width` vectors, then by vectors, then by a masked rest.

        `known` is the number of steps, or anything equal to it modulo a tile.
        """
        b, (start, stop) = self.b, bounds
        rest = known % (lanes * width) if isinstance(known, int) else None
        for count in dict.fromkeys([width, 1]):
            if count == width or rest is None or rest >= lanes:
                step = lanes * count
                whole = b.binary("and", b.length(start, stop), i64(-step))
                end = b.binary("add", start, whole)
                with b.loop(start, end, step) as index:
                    here = replace(p.at({loop.name: index}), vector=loop, lanes=lanes)
                    yield [replace(here, shift=k * lanes) for k in range(count)]
                start = end
        if rest is None or rest % lanes:
            with b.when(b.binary("icmp slt", start, stop)):
                left = b.binary("sub", stop, start) if rest is None else i64(rest % lanes)
                mask = self.first_lanes(left, lanes)
                yield [replace(p.at({loop.name: start}), vector=loop, lanes=lanes, mask=mask)]

    def steps(self, start: Value, stop: Value, loop: Symbol, step: int = 1) -> Iterator[Value]:
        """A pair of steps is written out, so that each knows which half of a byte it takes."""
        if (loop.extent, step) == (2, 1):
            with self.b.when(self.b.binary("icmp slt", start, stop)):
                yield from (self.b.binary("add", start, i64(k)) for k in range(2))
        else:
            with self.b.loop(start, stop, step) as index:
                yield index

    def ahead(self, p: Point, loop: Symbol, steps: int) -> Point:
        return p.at({loop.name: self.b.binary("add", p.names[loop.name], i64(steps))})

    def square(self, p: Point, along: Symbol, loads: Sequence[Scalar]) -> list[Point]:
        """`p` at each of `p.lanes` steps of `along`, given these loads, which run along it."""
        assert p.vector
        lanes = range(p.lanes)
        runs = [Point(self.ahead(p, p.vector, p.shift + k).names, along, p.lanes) for k in lanes]
        turned = {load: self.b.transposed(self.values(load, runs)) for load in loads}
        return [
            replace(self.ahead(p, along, k), given={load: turned[load][k] for load in loads})
            for k in lanes
        ]

    def first_lanes(self, count: Value, lanes: int) -> Value:
        # Where LLVM 22 splits a masked load for x86 and sees that no lane of a half is wanted, it
        # may load that half whole. So the count is hidden from it.
        b = self.b
        hidden = b.hidden(b.cast("trunc", count, "i32"))
        return b.binary("icmp slt", counting_numbers(lanes, "i32"), hidden)

    def fold(self, fold: Fold, starts: list[list[Value]], at: Sequence[Point]) -> list[Value]:
        if isinstance(fold, Recurrence):
            return self.fold_in_order(fold, starts, at)
        if fold in self.by_words:
            return self.by_words[fold](starts[0], at)
        assert isinstance(fold, Combine)
        b, loops = self.b, fold.loops
        if at[0].vector is None and loops and extent(loops[-1]) >= 4:
            return [self.fold_across_lanes(fold, start, p) for start, p in zip(starts[0], at)]
        # A product's tile has no registers to spare for wider accumulators.
        dtype = fold.dtype if fold in self.preloads else self.accumulator_type(fold, 1)
        cells = [
            b.variable(b.splat(self.widened(x, dtype), p.lanes)) for x, p in zip(starts[0], at)
        ]
        steps, blocked = sizes.product(v.extent for v in loops), None
        is_unwidened_sum = fold.combiner == "addf" and dtype is fold.dtype
        if is_unwidened_sum and not sizes.at_most(steps, LONGEST_CHAIN):
            blocked = BlockedSum(b, cells, b.size(steps, at[0].names))
        pair = loops[-1] if fold in self.preloads and loops[1:] and loops[-1].extent == 2 else None
        outer = [loop for loop in loops if loop is not pair]
        with self.loops(outer, at[0], blocked, self.is_needed(fold, at)) as names:
            for half in self._halves(pair, at[0]):
                inner = [p.at(names | half) for p in at]
                self.accumulate(fold, cells, dtype, self.preloads.get(fold, list)(inner))
        if blocked:
            blocked.finish()
        return [b.cast("fptrunc", b.read(cell), register_type(fold.dtype)) for cell in cells]

    def _halves(self, pair: Symbol | None, p: Point) -> Iterator[dict[str, Value]]:
        if pair is None:
            yield {}
        else:
            start, stop = (self.b.size(n, p.names) for n in pair.range)
            yield from ({pair.name: step} for step in self.steps(start, stop, pair))

    def is_needed(self, fold: Fold, at: Sequence[Point]) -> Value | None:
        if fold not in self.conditions:
            return None
        tests = (self.may_hold(self.conditions[fold].conditions, p) for p in at)
        return reduce(partial(self.b.binary, "or"), tests)

    def may_hold(self, conditions: Sequence[Size], p: Point) -> Value:
        """False only if a condition fails in every lane."""
        found = TRUE
        for c in conditions:
            step = sizes.stride(c, p.vector) if p.vector else 0
            if isinstance(step, int):
                best = self.b.size(c + step * (p.shift + (p.lanes - 1) * (step > 0)), p.names)
                found = self.b.binary("and", found, self.b.binary("icmp sge", best, i64(0)))
        return found

    def fold_in_order(
        self, fold: Recurrence, starts: list[list[Value]], at: Sequence[Point]
    ) -> list[Value]:
        b, loops = self.b, fold.loops
        cells = [[b.variable(b.splat(x, p.lanes)) for x, p in zip(column, at)] for column in starts]
        before = [carried(k, s.dtype) for k, s in enumerate(fold.terms)]
        with self.loops(loops, at[0]) as names:
            inner = [
                replace(
                    p.at(names),
                    given={c: b.read(column[k]) for c, column in zip(before, cells)},
                )
                for k, p in enumerate(at)
            ]
            for column, values in [(c, self.values(s, inner)) for c, s in zip(cells, fold.terms)]:
                for cell, value in zip(column, values):
                    b.write(cell, value)
        return [b.read(cell) for cell in cells[fold.result]]

    def fold_across_lanes(self, fold: Combine, start: Value, p: Point) -> Value:
        b, (*outer, last) = self.b, fold.loops
        lanes = min(self.lanes, 1 << (extent(last) - 1).bit_length())
        width = 4 if extent(last) >= 8 * lanes and len(fold.inside) < 32 else 1
        dtype = self.accumulator_type(fold, lanes * width)
        op = fold.combiner
        identity = b.splat(literal(scalar.const(neutral(op, dtype), dtype)), lanes)
        cells = [b.variable(identity) for _ in range(width)]
        with self.loops(outer, p) as names:
            first, stop = (b.size(n, p.names) for n in last.range)
            for inner in self.across(p.at(names), last, (first, stop), lanes, width, last.extent):
                self.accumulate(fold, cells, dtype, inner, masked=True)
        total, *others = (b.read(cell) for cell in cells)
        for other in others:
            total = arithmetic.emit(b, op, [total, other], dtype, dtype)
        while total.lanes > 2:
            half = total.lanes // 2
            halves = [b.shuffle(total, total, range(k, k + half)) for k in (0, half)]
            total = arithmetic.emit(b, op, halves, dtype, dtype)
        total = arithmetic.emit(b, op, [b.lane(total, 0), b.lane(total, 1)], dtype, dtype)
        total = arithmetic.emit(b, op, [self.widened(start, dtype), total], dtype, dtype)
        return b.cast("fptrunc", total, register_type(fold.dtype))

    def accumulate(
        self,
        fold: Combine,
        cells: Sequence[Value],
        dtype: DType,
        at: Sequence[Point],
        masked: bool = False,
    ) -> None:
        b, op = self.b, fold.combiner
        for cell, p in zip(cells, at):
            terms = [self.widened(self.values(term, [p])[0], dtype) for term in fold.terms]
            before = b.read(cell)
            if not isinstance(fold, Dot):
                after = arithmetic.emit(b, op, [before, *terms], dtype, dtype)
            elif dtype.is_float:
                after = b.intrinsic("fmuladd", *terms, before)
            else:
                after = b.binary("add", before, b.binary("mul", *terms))
            b.write(cell, b.select(p.mask, after, before) if masked and p.mask else after)

    def widened(self, x: Value, dtype: DType) -> Value:
        return self.b.cast("fpext", x, register_type(dtype))

    @staticmethod
    def accumulator_type(fold: Combine, parallel: int) -> DType:
        most_steps = sizes.interval(sizes.product(v.extent for v in fold.loops))[1]
        is_long = most_steps > _EXACT_STEPS * parallel
        is_sum = fold.combiner == "addf" and fold.dtype is DType.f32
        return DType.f64 if is_sum and is_long else fold.dtype
