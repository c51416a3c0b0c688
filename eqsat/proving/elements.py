"""One element of a tensor as a term, from what each op says that it reads and computes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from eqsat.facts.values import is_symmetric, value_range
from eqsat.ir import scalar
from eqsat.ir.attributes import pick
from eqsat.ir.elements import Read
from eqsat.ir.movement import Reshape, View
from eqsat.ir.products import TIMES, SumOfProducts
from eqsat.ir.scalar import Body, Scalar, const, node
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Constant, Global
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.proving import indices, literals, terms
from eqsat.proving.bodies import UNKNOWN
from eqsat.proving.integers import integer, term_of
from eqsat.proving.paths import Unsupported, now
from eqsat.proving.scalars import FAILING, may_fail
from eqsat.proving.sequences import ACCOUNTS
from eqsat.proving.terms import Poly, Substitution, Term, Truth
from eqsat.proving.watching import watching
from eqsat.rewrite.analysis import Stated

Index = tuple[Term, ...]
_STEP = "step"
_SMALL = 1 << 16
"""Positions are taken not to wrap in 64 bits, when scaled or moved by no more than this."""
_ON_POSITIONS = {"addi": terms.add, "subi": terms.subtract, "muli": terms.multiply}
ORDERS: dict[str, Callable[[Term, Term], Truth]] = {
    "eq": terms.equal,
    "ne": lambda a, b: terms.negated(terms.equal(a, b)),
    "sle": terms.at_most,
    "sge": lambda a, b: terms.at_most(b, a),
    "slt": lambda a, b: terms.negated(terms.at_most(b, a)),
    "sgt": lambda a, b: terms.negated(terms.at_most(a, b)),
}
TRUE, FALSE = const(1, DType.i1), const(0, DType.i1)


class Place(NamedTuple):
    """The detail of a `read`: an element of a tensor of which nothing is known."""

    source: Any
    at: Index
    shape: Index

    @property
    def flat(self) -> Term:
        found: Term = 0
        for step, extent in zip(self.at, self.shape):
            found = terms.add(terms.multiply(found, extent), step)
        return found


class Fold(NamedTuple):
    """The detail of a `fold` of a start and a term; or of a `run` of starts and next values."""

    how: str | int
    """The combiner, or for a run, which accumulator is wanted."""
    steps: Index
    checks: Truth
    """What must hold at each step, or it fails."""


def positions(shape: Iterable[Any], name: str = "d") -> Index:
    return tuple(
        terms.loop(f"{name}{k}", now.path.context.simplify(term_of(n))) for k, n in enumerate(shape)
    )


def is_bound(thing: Any) -> bool:
    """Whether it changes with the step of a fold."""
    return any(v.args[0].startswith(_STEP) for v in terms.loops_in(thing))


def _use_facts_at(index: Index, shape: Shape) -> None:
    """Those that hold at every position of this shape hold at this one, if it is one."""
    path = now.path
    if not path.context.everywhere or is_bound(index):
        return
    steps = {v.atoms[0]: i for v, i in zip(positions(shape), index) if isinstance(v, Poly)}
    for fact in map(path.context.simplify, path.context.everywhere):
        loops = terms.loops_in(fact)
        is_inside = terms.every(terms.within(steps.get(v, -1), v.args[1]) for v in loops)
        if loops <= steps.keys() and path.context.decide(path.context.simplify(is_inside)):
            path.assume(Substitution(steps)(fact))


class Elements:
    """Forks wherever a position decides which operand is read, but for the steps of a fold."""

    def __init__(self) -> None:
        self.checks: list[Truth] = []
        """What must hold, or an element fails."""
        self.ranges: list[tuple[Scalar, Any]] = []
        """The elements of which the rule was told a range."""
        self.guard: Truth = True

    def at(self, x: Tensor, index: Index) -> Scalar:
        settled = now.path.settled
        if settled.get((is_symmetric, x)):
            low = term_of(self._lesser(*index[-2:]))
            index = (*index[:-2], low, terms.subtract(terms.add(*index[-2:]), low))
        _use_facts_at(index, x.shape)
        value = literals.plain(self._made(x, index))
        if (value_range, x) in settled and self.guard is True:
            self.ranges.append((value, settled[value_range, x]))
        return value

    def _lesser(self, a: Term, b: Term) -> Any:
        if is_bound((a, b)):
            return indices.minimum(*map(integer, sorted((a, b), key=str)))
        return integer(a if now.path.holds(terms.at_most(a, b)) else b)

    def _made(self, x: Tensor, index: Index) -> Scalar:
        if account := ACCOUNTS.get(type(x)):
            return account(x, tuple(map(integer, index)), lambda n: _Element(self, x, index, (n,)))
        if "loops" in x.lowerings:
            return _Element(self, x, index, x.fold_shape).value()
        if "ops" in x.lowerings:
            with watching():
                spelled = x.expand()
            return self.at(spelled, index)
        if isinstance(x, SumOfProducts):
            return _Element(self, x, index, x.indexing.extents[x.rank :]).sum_of_products(x)
        if isinstance(x, Stated) and (x.analysis, x.fact) == (is_symmetric.name, True):
            return self.at(x.x, (*index[:-2], *index[:-3:-1]))
        if x.operands or not x.is_core:
            raise Unsupported(f"the op {type(x).__name__} does not say what its elements are")
        place = Place(x, index, tuple(map(term_of, x.shape)))
        if isinstance(x, Constant | Global):  # The same elements may come in several shapes.
            source = x.data if isinstance(x, Constant) else x.name
            place = Place(source, (place.flat,), (term_of(x.type.size),))
        return node("read", (), x.dtype, now.path.context.simplify(place))

    def holds(self, truth: Truth) -> Scalar:
        truth = now.path.context.simplify(truth)
        if isinstance(truth, bool):
            return TRUE if truth else FALSE
        parts = terms.conjuncts(truth)
        if not all(now.path.holds(part) for part in parts if not is_bound(part)):
            return FALSE
        left = terms.every(p for p in parts if is_bound(p) and not now.path.context.decide(p))
        return TRUE if left is True else node("holds", (), DType.i1, left)

    def check(self, index: Iterable[Term], shape: Shape) -> None:
        inside = terms.every(terms.within(i, term_of(n)) for i, n in zip(index, shape))
        self.checks.append(terms.some([terms.negated(self.guard), inside]))

    def step(self, s: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        """An op of a body. What is plain arithmetic on positions stays a term."""
        op = s.op
        if op == "select" and args[0] in (TRUE, FALSE) and not any(map(may_fail, args)):
            return args[1 if args[0] is TRUE else 2]
        if op.startswith(UNKNOWN) and now.path.settled.get(("may fail", op), True):
            op = FAILING + op
        elif any(a.op == "index" for a in args) and all(map(_is_position, args)):
            values = list(map(literals.as_integer, args))
            if op in _ON_POSITIONS:
                return position(_ON_POSITIONS[op](*values), s.dtype)
            if op.startswith("cmpi.") and op[5:] in ORDERS:
                return self.holds(ORDERS[op[5:]](*values))
            if op == "index_cast" and s.dtype.bits == 64:
                return position(values[0], s.dtype)
        return node(op, args, s.dtype)


def _is_position(s: Scalar) -> bool:
    return s.op == "index" or (
        s.op == "const" and not s.dtype.is_float and abs(int(s.value)) <= _SMALL
    )


def _has_quotient(term: Term) -> bool:
    return isinstance(term, Poly) and any(atom.kind == "quotient" for atom in term.atoms)


def position(term: Term, dtype: DType = DType.index) -> Scalar:
    return const(term, dtype) if isinstance(term, int) else node("index", (), dtype, term)


class _Element:
    """The `Loops` that an op is given."""

    def __init__(self, elements: Elements, x: Tensor, index: Index, shape: Shape | None) -> None:
        """`shape` counts the steps of its fold."""
        self._elements, self._x = elements, x
        self._steps = positions(shape, now.path.name(_STEP) + ".") if shape else ()
        self._is_empty = any(v and v.atoms[0].args[1] == 0 for v in self._steps)  # type: ignore[union-attr]
        self._index = (*index, *self._steps)
        self.at = tuple(map(integer, self._index))
        self._checks: list[Truth] = []

    def value(self) -> Scalar:
        x = self._x
        if x.is_core:
            return x.element(self, *map(self.operand, x.operands, x.reads(self.at)))
        with watching():
            reads = x.reads(self.at)
        operands = list(map(self.operand, x.operands, reads))
        with watching():
            return x.element(self, *operands)

    def sum_of_products(self, x: SumOfProducts) -> Scalar:
        reads = (
            (x.xs[k], Read(pick(self.at, labels), (), True)) for k, labels in x.indexing.factors
        )
        factors = [literals.plain(x.scale), *(self.operand(*pair) for pair in reads)]
        term = reduce(lambda a, b: node(TIMES[x.plus], (a, b), x.dtype), factors)
        return self.fold(x.plus, const(neutral(x.plus, x.dtype), x.dtype), term)

    def operand(self, y: Tensor, read: Read) -> Scalar:
        x = self._x
        if read.at is None:
            return node("table", (), y.dtype, (y, read.each_step))
        is_read = self.holds(read.where)
        if is_read is FALSE or (read.each_step and self._is_empty):
            return node("unknown", (), y.dtype, "unread")
        is_checked = not x.is_core or type(x).evaluate is View.evaluate
        guard = True if is_read is TRUE else is_read.detail
        return self._read(y, tuple(map(term_of, read.at)), read.each_step, guard, is_checked)

    def _read(
        self, y: Tensor, index: Index, each_step: bool, guard: Truth, is_checked: bool
    ) -> Scalar:
        elements = self._elements
        before = elements.checks, elements.guard
        if each_step and any(self._steps):
            elements.checks = self._checks
        elements.guard = terms.every([elements.guard, guard])
        if is_checked:
            elements.check(index, y.shape)
        elif isinstance(self._x, Reshape):
            self._stays_inside(index, y.shape)
        value = elements.at(y, index)
        elements.checks, elements.guard = before
        return value

    def _stays_inside(self, index: Index, shape: Shape) -> None:
        """A position in a reshape is one in its source. Z3 is too slow to see that for itself."""
        context = now.path.context
        first = next((k for k, i in enumerate(index) if _has_quotient(i)), None)
        if first is not None and not is_bound(index):
            is_inside = terms.every(map(terms.within, self._index, map(term_of, self._x.shape)))
            if context.decide(context.simplify(is_inside)):
                now.path.assume(terms.within(index[first], term_of(shape[first])))

    def index(self, size: Any) -> Scalar:
        return position(now.path.context.simplify(term_of(size)))

    def holds(self, conditions: Iterable[Any]) -> Scalar:
        return self._elements.holds(terms.every(terms.at_most(0, term_of(c)) for c in conditions))

    def call(self, body: Body, *args: Scalar) -> list[Scalar]:
        was_watching, now.is_watching = now.is_watching, False
        new: dict[Scalar, Scalar] = {}
        for s in scalar.walk(body.results):
            if s.args:
                new[s] = self._elements.step(s, tuple(new[a] for a in s.args))
            else:
                new[s] = args[s.detail] if s.op == "arg" else literals.plain(s)
        now.is_watching = was_watching
        return [new[result] for result in body.results]

    def look_up(self, table: Scalar, shape: Shape, indices: Sequence[Scalar]) -> Scalar:
        y, each_step = table.detail
        return self._read(y, tuple(map(literals.as_integer, indices)), each_step, True, True)

    def _fold(self, how: str | int) -> Fold:
        return Fold(how, tuple(filter(None, self._steps)), terms.every(self._checks))

    def fold(self, combiner: str, start: Scalar, term: Scalar) -> Scalar:
        if self._is_empty or not any(self._steps):
            return start if self._is_empty else node(combiner, (start, term), start.dtype)
        return node("fold", (start, term), start.dtype, self._fold(combiner))

    def dot(self, start: Scalar, left: Scalar, right: Scalar) -> Scalar:
        kind = "if"[start.dtype.is_float]
        return self.fold("add" + kind, start, node("mul" + kind, (left, right), start.dtype))

    def fold_in_order(
        self, body: Body, terms: Sequence[Scalar], starts: Sequence[Scalar], result: int = 0
    ) -> Scalar:
        return self.run(lambda *held: self.call(body, *terms, *held), starts, result)

    def run(
        self, step: Callable[..., Sequence[Scalar]], starts: Sequence[Scalar], result: int = 0
    ) -> Scalar:
        if self._is_empty or not any(self._steps):
            return (starts if self._is_empty else step(*starts))[result]
        nexts = step(*(node("accumulator", (), start.dtype, k) for k, start in enumerate(starts)))
        return node("run", (*starts, *nexts), starts[result].dtype, self._fold(result))
