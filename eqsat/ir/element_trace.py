"""Records what an op's `element` builds, so that it can be checked, counted and spelled in ops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from eqsat.ir import scalar, sizes
from eqsat.ir.elements import Read
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS, REORDERED
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.types import DType, TensorType
from eqsat.ir.work import Work
from eqsat.support.errors import Error

_FOLDS = ("fold", "dot", "fold_in_order")
_RECORDED = ("const", "read", "table", "index", "call", "look_up", *_FOLDS)


class ElementTrace:
    """A `Loops` whose methods each give a node of their own name. A fold's starts come first."""

    value: Scalar
    """The element, over `read` and `table` leaves whose details are the operands' positions."""

    def __init__(
        self, of: TensorType, fold_shape: Shape | None, operands: Sequence[TensorType]
    ) -> None:
        self.type, self.fold_shape, self.operands = of, fold_shape, operands
        self.extents = (*of.shape, *(fold_shape or ()))
        self.at = sizes.positions(self.extents)
        self.reads: Sequence[Read] = ()

    def leaves(self, reads: Sequence[Read]) -> list[Scalar]:
        """What `element` is given for these reads."""
        self.reads = reads = list(reads)
        _require(
            len(reads) == len(self.operands) and all(isinstance(r, Read) for r in reads),
            f"it must give a Read for each of the {len(self.operands)} operands",
        )
        for k, (read, of) in enumerate(zip(reads, self.operands)):
            self._check_read(read, of, f"the Read of operand {k}")
        return [
            scalar.node("table" if read.at is None else "read", (), of.dtype, k)
            for k, (read, of) in enumerate(zip(reads, self.operands))
        ]

    def finish(self, value: Scalar) -> None:
        given = value.dtype if isinstance(value, Scalar) else type(value).__name__
        _require(given is self.type.dtype, f"it must give a {self.type.dtype} Scalar, not {given}")
        self.value = value
        for s, in_fold in self.placed():
            self._check_node(s, in_fold)

    def placed(self) -> list[tuple[Scalar, bool]]:
        """Each node after its arguments, and whether it is computed at each step of a fold."""
        return postorder([(self.value, False)], lambda pair: arguments(*pair))

    def scalar_ops(self) -> tuple[str, ...]:
        return tuple(op for s, _ in self.placed() for op in _scalar_ops(s))

    def work(self) -> Work:
        size, steps = (sizes.estimate(sizes.product(s)) for s in (self.type.shape, self.extents))
        total = Work()
        for s, in_fold in self.placed():
            times, ops = steps if in_fold or s.op in _FOLDS else size, _scalar_ops(s)
            weight = sum(OPS[op].work for op in ops)
            total += Work(flops=times * len(ops), weighted_flops=times * weight)
            if s.op == "dot":
                total += Work(contraction_flops=2 * steps, contraction_outputs=size)
        return total

    def index(self, size: Size) -> Scalar:
        if isinstance(size, int):
            return scalar.const(size, DType.index)
        _require(isinstance(size, sizes.Expr), f"index takes a size, not {size!r}")
        return scalar.node("index", (), DType.index, size)

    def holds(self, conditions: Iterable[Size]) -> Scalar:
        every = scalar.const(1, DType.i1)
        for condition in conditions:
            one = scalar.apply("cmpi.sge", self.index(condition), self.index(0))
            every = scalar.apply("andi", every, one)
        return every

    def call(self, body: Body, *args: Scalar) -> list[Scalar]:
        given = {scalar.arg(k, a.dtype) for k, a in enumerate(args)}
        used = {s for s in scalar.walk(body.results) if not s.args and s.op != "const"}
        _require(used <= given, f"the body takes {body.inputs}")
        return [scalar.node("call", args, r.dtype, Body(body.inputs, (r,))) for r in body.results]

    def look_up(self, table: Scalar, shape: Shape, indices: Sequence[Scalar]) -> Scalar:
        _require(table.op == "table", "look_up takes an operand that is read by Read(None)")
        _require(tuple(shape) == self.operands[table.detail].shape, "the table has another shape")
        types = [i.dtype for i in indices]
        _require(types == [DType.index] * len(shape) != [], "look_up takes an index for each axis")
        return scalar.node("look_up", tuple(indices), table.dtype, table.detail)

    def fold(self, combiner: str, start: Scalar, term: Scalar) -> Scalar:
        _require(combiner in REORDERED, f"fold combines by one of {', '.join(sorted(REORDERED))}")
        dtype = scalar.apply(combiner, start, term).dtype
        return scalar.node("fold", (start, term), dtype, combiner)

    def dot(self, start: Scalar, left: Scalar, right: Scalar) -> Scalar:
        is_alike = start.dtype is left.dtype is right.dtype is not DType.i1
        _require(is_alike, "dot takes numbers of one type")
        return scalar.node("dot", (start, left, right), start.dtype)

    def fold_in_order(
        self, body: Body, terms: Sequence[Scalar], starts: Sequence[Scalar], result: int = 0
    ) -> Scalar:
        held = tuple(start.dtype for start in starts)
        fits = body.inputs == (*(term.dtype for term in terms), *held)
        _require(
            bool(terms) and fits and tuple(r.dtype for r in body.results) == held,
            "the body must take some terms and then the accumulators, and give the accumulators",
        )
        return scalar.node("fold_in_order", (*starts, *terms), held[result], (body, result))

    def _check_read(self, read: Read, of: TensorType, name: str) -> None:
        used = (*(read.at or ()), *read.where)
        _require(all(isinstance(n, int | sizes.Expr) for n in used), f"{name} must hold sizes")
        _require(read.each_step or not any(map(self._steps, used)), f"{name} needs each_step=True")
        if read.at is None:
            return
        _require(len(read.at) == len(of.shape), f"{name} needs {len(of.shape)} indices")
        for index, extent in zip(read.at, of.shape):
            if sizes.is_affine(index) and not read.where and 0 not in self.extents:
                low, high = sizes.extreme(index, False), sizes.extreme(index, True)
                is_below = low is not None and sizes.at_most(low, -1)
                is_above = high is not None and sizes.at_most(extent, high)
                _require(not is_below and not is_above, f"{name} leaves its {of}, at {index}")

    def _check_node(self, s: Scalar, in_fold: bool) -> None:
        _require(s.op in OPS or s.op in _RECORDED, f"{s.op} is no part of an element")
        _require(s.op != "table", "an operand that is read by Read(None) is only for look_up")
        _require(s.op not in OPS or not OPS[s.op].may_fail, f"{s.op} may fail: use loops.call")
        if s.op in _FOLDS:
            _require(self.fold_shape is not None, "a fold needs the property fold_shape")
            _require(not in_fold, "a fold cannot be part of another's term")
        elif s.op in ("read", "look_up"):
            _require(
                self.reads[s.detail].each_step == in_fold,
                f"operand {s.detail} is used {'in' if in_fold else 'outside'} a fold's term, "
                f"so its Read needs each_step={in_fold}",
            )
        elif s.op == "index":
            _require(in_fold or not self._steps(s.detail), "the step is used outside a fold's term")

    def _steps(self, size: Size) -> bool:
        """Whether it changes with the step of the fold."""
        return any(sizes.loops(size) & sizes.loops(r) for r in self.at[len(self.type.shape) :])


def arguments(s: Scalar, in_fold: bool) -> list[tuple[Scalar, bool]]:
    """A node's arguments, and whether each is computed at each step of a fold."""
    if s.op not in _FOLDS:
        return [(a, in_fold) for a in s.args]
    starts = len(s.detail[0].results) if s.op == "fold_in_order" else 1
    return [(a, k >= starts) for k, a in enumerate(s.args)]


def _scalar_ops(s: Scalar) -> list[str]:
    if s.op in ("call", "fold_in_order"):
        return [step.op for step in (s.detail if s.op == "call" else s.detail[0]).steps]
    return [s.detail] if s.op == "fold" else [s.op] * (s.op in OPS)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Error(problem)
