"""Decides which tensors reach memory, and computes the others inside their consumers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, pick, replaced
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.graph import postorder
from eqsat.ir.index_limits import is_tangled
from eqsat.ir.movement import Broadcast, Concat, Gather, Insert, Pad, Reshape, Slice, View, Window
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Shape, Size, Symbol, estimate
from eqsat.ir.sources import Empty, Fill, Iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.loops import nest as nests
from eqsat.loops.nest import Access, Buffer, Fold
from eqsat.loops.transforms import splits_to_affine
from eqsat.schedule.pieces import Piece, many_pieces

LAUNCH_WORK = 1 << 15
"""About as many scalar ops as run in the time that one more kernel takes."""
_MAX_DEPTH = 200
_MAX_COPIES = 16
_MAX_BRANCHES = 16
"""How many pads, concats and inserts an element may pass through, each of which tests it."""


class Use(NamedTuple):
    """One place where a tensor's elements are wanted."""

    root: Tensor
    """The stored tensor whose nest wants them."""
    at: Shape
    guards: Shape
    times: float
    in_fold: bool = False
    in_table: bool = False


class Fusion:
    """`buffers` holds the arguments, constants and results, and gains the temporaries."""

    def __init__(
        self, roots: Sequence[Tensor], buffers: dict[Tensor, Buffer], also_store: Collection[Tensor]
    ) -> None:
        self.buffers = buffers
        self.order = postorder(roots, lambda x: () if self.is_given(x) else x.operands)
        self.fanout = Counter(y for x in self.order for y in set(x.operands))
        self.uses: dict[Tensor, dict[Use, list[Use | None]]] = defaultdict(dict)
        self.with_matrix: set[Tensor] = set()
        self.after_contraction: set[Tensor] = set()
        for x in self.order:
            follows = any(y in self.after_contraction and self.fanout[y] == 1 for y in x.operands)
            if isinstance(x, Contract) or (
                follows and not isinstance(x, Broadcast | Window | Reduce)
            ):
                self.after_contraction.add(x)
        self.own: dict[Tensor, list[Use | None]] = {}
        self.pieces: dict[Tensor, list[Piece]] = {}
        depth: dict[Tensor, int] = Counter()
        branches: dict[Tensor, int] = Counter()
        for x in reversed(self.order):
            if self.is_given(x) or not (self.uses[x] or x in buffers):
                continue
            if pieces := many_pieces(x, lambda y: self.is_private(y) and y not in also_store):
                self.pieces[x] = pieces
                buffers.setdefault(x, Buffer("temporary", x))
                for piece in pieces:
                    self.uses[piece.x].setdefault(self.whole(piece.x), [])
                continue
            branches[x] += isinstance(x, Pad | Concat | Insert)
            too_deep = depth[x] > _MAX_DEPTH and not isinstance(x, View) and bool(x.operands)
            too_deep |= branches[x] > _MAX_BRANCHES
            if x not in buffers and (too_deep or x in also_store or not self.inlines(x)):
                buffers[x] = Buffer("temporary", x)
            if x in buffers:
                depth[x] = branches[x] = 0
                self.own[x] = self.request_operands(x, self.whole(x))
            else:
                for use in self.uses[x]:
                    self.uses[x][use] = self.request_operands(x, use)
            for y in x.operands:
                depth[y] = max(depth[y], depth[x] + 1)
                branches[y] = max(branches[y], branches[x])
        self.values: dict[tuple[Tensor, Use], Scalar] = {}

    def stored(self) -> Iterator[tuple[Buffer, Scalar, Box | None]]:
        """Each buffer to fill, in order, or a box of it, with its value at `sizes.positions`.

        The caller may set a buffer's layout before it asks for the next.
        """
        for x in self.order:
            if x in self.own:
                yield self.buffers[x], self.compute(x, self.whole(x), self.own[x]), None
            for y, box in self.pieces.get(x, ()):
                yield self.buffers[x], self.values[y, self.whole(y)], box
            for use, wanted in self.uses[x].items():
                if x in self.buffers:
                    buffer = self.buffers[x]
                    self.values[x, use] = nests.load(
                        Access(buffer, buffer.address(use.at), use.guards)
                    )
                else:
                    self.values[x, use] = self.compute(x, use, wanted)

    def is_given(self, x: Tensor) -> bool:
        return x in self.buffers and self.buffers[x].role in ("argument", "constant")

    def is_private(self, x: Tensor) -> bool:
        return self.fanout[x] == 1 and x not in self.buffers

    @staticmethod
    def whole(x: Tensor) -> Use:
        return Use(x, sizes.positions(x.shape), (), estimate(x.type.size))

    def inlines(self, x: Tensor) -> bool:
        uses, size = self.uses[x], estimate(x.type.size)
        if _tangles(x, uses):
            return False
        if isinstance(x, View):
            return True
        if any(use.in_table for use in uses) or (len(uses) > _MAX_COPIES and x.operands):
            return False
        times = sum(use.times for use in uses)
        if isinstance(x, Reduce | Contract):
            return self.inlines_fold(x, times <= size)
        work = x.body.work if isinstance(x, Generic) else 2
        if times <= size or not x.operands:
            return True
        if len(uses) == 1:
            [use] = uses
            in_epilogue = use.root in self.after_contraction and not use.in_fold
            if times * work <= LAUNCH_WORK or (in_epilogue and size * 16 <= times):
                return True
        # Doing it again is free if it is trivial, and reads one tensor that is stored anyway.
        large = [y for y in set(x.operands) if y.operands == () or not isinstance(y, Broadcast)]
        shared = all(self.fanout[y] > 1 or self.is_given(y) for y in large)
        repeated = any(use.times > size for use in uses)
        return work <= 2 and len(large) <= 1 and shared and not repeated and isinstance(x, Generic)

    def inlines_fold(self, x: Reduce | Contract, computed_once: bool) -> bool:
        uses = self.uses[x]
        if not computed_once or any(use.in_fold or not splits_to_affine(use.at) for use in uses):
            return False
        work = estimate(sizes.product(x.extents if isinstance(x, Contract) else x.xs[0].shape))
        if work <= LAUNCH_WORK:
            return True
        # A large fold decides how its nest is tiled, so a nest takes only one.
        root = next(iter(uses)).root
        if len(uses) > 1 or root in self.with_matrix:
            return False
        self.with_matrix.add(root)
        return True

    def request_operands(self, x: Tensor, use: Use) -> list[Use | None]:
        """Ask for what `x` needs at `use`. None stands for an operand that it never reaches."""
        wanted = list(_operand_uses(x, use))
        if use.root is x and isinstance(x, Reduce | Contract):
            self.with_matrix.add(x)
        for y, request in zip(x.operands, wanted):
            if request is not None:
                self.uses[y].setdefault(request, [])
        return wanted

    def compute(self, x: Tensor, use: Use, wanted: Sequence[Use | None]) -> Scalar:
        args = [
            scalar.const(0, y.dtype) if request is None else self.values[y, request]
            for y, request in zip(x.operands, wanted)
        ]
        match x:
            case Fill():
                return x.value
            case Empty():
                return scalar.const(0, x.dtype)
            case Iota():
                return nests.index(x.mapping.at(use.at)[0])
            case View():
                return args[0]
            case Generic():
                return _call(x.body, args, use.guards)[0]
            case Pad() | Insert():
                return scalar.apply("select", nests.holds(_inside(x, use.at)[1]), *args)
            case Concat():
                value = args[-1]
                for start, earlier in reversed(list(zip(x.starts[1:], args))):
                    value = scalar.apply(
                        "select", nests.holds([start - 1 - use.at[x.axis]]), earlier, value
                    )
                return value
            case Gather():
                return _gather(x, args, use.guards)
            case Contract():
                return _sum(args[0:2], args[2], _fold_loops(x.extents[x.rank :]), "dot")
        assert isinstance(x, Reduce)
        return _reduce(x, args, use.guards)


def _fold_loops(extents: Shape) -> tuple[Symbol, ...]:
    return tuple(sizes.loop(f"r{k}", n) for k, n in enumerate(extents) if n != 1)


def _inside(x: Pad | Insert, at: Shape) -> tuple[Shape, list[Size]]:
    """Where a position of `x` falls in its source, and the conditions for falling in it at all."""
    spans = x.box if isinstance(x, Insert) else [(low, 0, 1) for low in x.padding.low]
    index, conditions = [], []
    for i, (start, _, step), n in zip(at, spans, x.x.shape):
        index.append((i - start) // step)
        conditions += [i - start, start + (n - 1) * step - i, -((i - start) % step)]
    return tuple(index), conditions


def _operand_uses(x: Tensor, use: Use) -> Iterator[Use | None]:
    def part(y: Tensor, at: Shape, conditions: Sequence[Size]) -> Use | None:
        guards = nests.undecided([*use.guards, *conditions])
        share = estimate(y.type.size) / max(1, estimate(x.type.size))
        return (
            None
            if guards is None
            else use._replace(at=at, guards=guards, times=int(use.times * share))
        )

    match x:
        case View():
            yield use._replace(at=x.source_index(use.at))
        case Generic():
            yield from [use] * len(x.xs)
        case Pad() | Insert():
            yield part(x.x, *_inside(x, use.at))
            yield use if isinstance(x, Insert) else use._replace(at=())
        case Concat():
            for y, start in zip(x.xs, x.starts):
                i = use.at[x.axis] - start
                yield part(y, replaced(use.at, x.axis, i), [i, y.shape[x.axis] - 1 - i])
        case Gather():
            yield use._replace(at=sizes.positions(x.table.shape, "g"), in_table=True)
            yield from [use] * len(x.indices)
        case Contract():
            summed = x.extents[x.rank :]
            at = use.at + sizes.positions(summed, "r")
            inner = use._replace(times=use.times * estimate(sizes.product(summed)), in_fold=True)
            yield from (
                inner._replace(at=pick(at, labels)) for labels in (x.einsum.lhs, x.einsum.rhs)
            )
            yield use
        case Reduce():
            summed = pick(x.xs[0].shape, x.axes)
            by_axis = dict(zip(x.kept_axes + x.axes, use.at + sizes.positions(summed, "r")))
            at = tuple(by_axis[axis] for axis in range(len(by_axis)))
            times = use.times * estimate(sizes.product(summed))
            yield from [use._replace(at=at, times=times, in_fold=True)] * len(x.xs)
            yield from [use] * len(x.inits)


def _tangles(x: Tensor, uses: Collection[Use]) -> bool:
    """Whether computing `x` in place would make its operands' indices grow out of bounds."""
    if not isinstance(x, Slice | Reshape | Window | Pad | Insert | Concat):
        return False  # The others pass an index on as it is.
    return any(is_tangled(wanted.at) for use in uses for wanted in _operand_uses(x, use) if wanted)


def _checked(ok: Scalar, value: Scalar, message: str, guards: Shape) -> Scalar:
    if guards:
        ok = scalar.apply("select", nests.holds(guards), ok, scalar.const(1, DType.i1))
    return scalar.apply("assert", ok, value, detail=message)


def _call(body: Body, args: Sequence[Scalar], guards: Shape) -> list[Scalar]:
    """The body on `args`, with every way to fail made an assert that respects the guards."""
    new = {scalar.arg(k, a.dtype): a for k, a in enumerate(args)}
    for step in body.steps:
        xs = [new.get(a, a) for a in step.args]
        if step.op == "assert":
            new[step] = _checked(xs[0], xs[1], step.detail, guards)
            continue
        if OPS[step.op].may_fail:
            zero = scalar.const(0, step.dtype)
            ok = scalar.apply("cmpi.ne", xs[step.op != "ipowi"], zero)
            if step.op == "ipowi":
                ok = scalar.apply("ori", ok, scalar.apply("cmpi.sge", xs[1], zero))
            xs[1] = _checked(ok, xs[1], "integer division by zero", guards)
        new[step] = scalar.node(step.op, tuple(xs), step.dtype)
    return [new.get(result, result) for result in body.results]


def _gather(x: Gather, args: Sequence[Scalar], guards: Shape) -> Scalar:
    table, *indices = args
    ok = scalar.const(1, DType.i1)
    for i, n in zip(indices, x.table.shape):
        ok = scalar.apply("andi", ok, scalar.apply("cmpi.ult", i, nests.index(n)))
    value = nests.load(table.detail, (ok, *indices)) if table.op == "load" else table
    return _checked(ok, value, "index out of bounds", guards)


def _sum(terms: Sequence[Scalar], init: Scalar, loops: tuple[Symbol, ...], combiner: str) -> Scalar:
    """A fold with a combiner. Sums of 16-bit floats run in f32 and round once."""
    narrow = init.dtype.is_float and init.dtype.bits == 16 and combiner in ("dot", "addf")
    dtype = DType.f32 if narrow else init.dtype
    args = tuple(scalar.convert(a, dtype) for a in (init, *terms))
    return scalar.convert(scalar.node("fold", args, dtype, Fold(loops, combiner)), init.dtype)


def _reduce(x: Reduce, args: Sequence[Scalar], guards: Shape) -> Scalar:
    xs, inits = args[: len(x.xs)], args[len(x.xs) :]
    loops = _fold_loops(pick(x.xs[0].shape, x.axes))
    if x.body.combiner:
        op, term = x.body.combiner
        return _sum(_call(Body(x.body.inputs, (term,)), xs, guards), inits[0], loops, op)
    carried = [scalar.node("carried", (), init.dtype, k) for k, init in enumerate(inits)]
    steps = _call(x.body, [*xs, *carried], guards)
    return scalar.node("fold", (*inits, *steps), x.dtype, Fold(loops, None, x.result))
