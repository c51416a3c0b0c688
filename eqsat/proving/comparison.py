"""Whether two elements are equal: by their form, by the laws of sums, or by asking Z3."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from eqsat.ir import scalar
from eqsat.ir.scalar import Scalar, const, node
from eqsat.ir.scalar_ops import ASSOCIATIVE, neutral
from eqsat.ir.types import DType
from eqsat.proving import literals, scalars, terms
from eqsat.proving.context import Context, Impossible
from eqsat.proving.elements import FALSE, TRUE
from eqsat.proving.paths import now
from eqsat.proving.sums import Sums, renamings
from eqsat.proving.terms import Condition, Term, Truth

_FOLDS = ("fold", "run")
_COMMUTING = ASSOCIATIVE | {"cmpi.eq", "cmpi.ne"}


class Piece(NamedTuple):
    """Some of the terms of a fold: one for each combination of the steps."""

    term: Scalar
    steps: tuple[Term, ...] = ()
    checks: Truth = True


class Comparison:
    def __init__(self, ranges: Sequence[tuple[Scalar, Any]] = ()) -> None:
        self._ranges = ranges
        self.suspects: list[Context] = []
        """Where the sides may differ."""
        self.values: dict[Scalar, float] = {}
        """Elements and literals for which Z3 found that they do."""

    def implies(self, context: Context, truth: Truth) -> bool:
        if context.implies(truth):
            return True
        with suppress(Impossible):
            self.suspects.append(context.assuming(terms.negated(truth)))
        return False

    def equal(self, context: Context, left: Scalar, right: Scalar) -> bool:
        """And that `right` fails only where `left` does."""
        left, right = context.simplify((left, right))
        if self.alike(context, left, right):
            return True
        if test := next((s for s in _outer_steps(left, right) if s.op == "holds"), None):
            return all(
                self.equal(case, _given(left, test, answer), _given(right, test, answer))
                for case, answer in _cases(context, test.detail)
            )
        for s in scalar.walk([left, right]):
            now.path.wake(s.dtype)  # From here on, the types matter.
        combiners = sorted({s.detail.how for s in scalar.walk([left, right]) if s.op == "fold"})
        moved = [_into_folds(s, combiners) for s in (left, right)]
        for pair in (moved, [_as_computed(left), right]):
            if pair != [left, right] and self.alike(context, *pair):
                return True
        spellings = dict.fromkeys([right, _as_computed(right)])
        return any(self._are_equal_sums(context, left, s) for s in spellings) or self._ask_z3(
            context, left, right
        )

    def alike(self, context: Context, a: Scalar, b: Scalar) -> bool:
        """Whether they are the same ops on the same elements."""
        a, b = literals.plain(a), literals.plain(b)
        if a is b or a.dtype is not b.dtype:
            return a is b
        if "fold" in (a.op, b.op):
            return self._folds_alike(context, a, b)
        if "index" in (a.op, b.op) and {a.op, b.op} <= {"index", "const"}:
            return self.implies(context, terms.equal(*map(literals.as_integer, (a, b))))
        if a.op != b.op or len(a.args) != len(b.args):
            return False
        if a.op == "read":
            return a.detail.source == b.detail.source and self._same_place(
                context, a.detail, b.detail
            )
        if a.op == "holds":
            both, neither = (
                terms.every(map(f, (a.detail, b.detail))) for f in (lambda c: c, terms.negated)
            )
            return context.implies(terms.some([both, neither]))
        if a.op == "run":
            return self._runs_alike(context, a, b)
        orders = [b.args, b.args[::-1]] if a.op in _COMMUTING else [b.args]
        return a.detail == b.detail and any(
            all(self.alike(context, x, y) for x, y in zip(a.args, args)) for args in orders
        )

    def _same_place(self, context: Context, a: Any, b: Any) -> bool:
        each = context.simplify(terms.every(map(terms.equal, a.at, b.at)))
        is_as_far = context.simplify(terms.equal(a.flat, b.flat))
        return (
            context.evident(is_as_far) or self.implies(context, each) or context.implies(is_as_far)
        )

    def _runs_alike(self, context: Context, a: Scalar, b: Scalar) -> bool:
        count = len(a.args) // 2
        if a.detail.how != b.detail.how or not all(
            self.alike(context, *pair) for pair in zip(a.args[:count], b.args)
        ):
            return False
        pairs = zip(*([Piece(t, *s.detail[1:]) for t in s.args[count:]] for s in (a, b)))
        return all(self._pieces_equal(context, x, y, in_order=True) for x, y in pairs)

    def _folds_alike(self, context: Context, a: Scalar, b: Scalar) -> bool:
        """The order of a fold's terms does not matter, nor how they are grouped."""
        op = str((a if a.op == "fold" else b).detail.how)
        left, right = (list(_pieces(Piece(s), op, is_top=True)) for s in (a, b))
        if len(left) != len(right):
            left, right = ([p for p in side if not _is_neutral(p, op)] for side in (left, right))
        if len(left) != len(right) or [left[0].term, right[0].term] == [a, b]:
            return False
        for piece in left:
            match = next((p for p in right if self._pieces_equal(context, piece, p)), None)
            if match is None:
                return False
            right.remove(match)
        return True

    def _pieces_equal(self, context: Context, a: Piece, b: Piece, in_order: bool = False) -> bool:
        if not any(a.steps) and not any(b.steps):
            return context.implies(b.checks) and self.alike(context, a.term, b.term)
        for inside, renamed in renamings(context, a.steps, b.steps, in_order):
            if inside is None:
                return True
            try:
                inside = inside.assuming(a.checks)
            except Impossible:
                return True
            if self.implies(inside, renamed(b.checks)) and self.equal(
                inside, a.term, renamed(b.term)
            ):
                return True
        return False

    def _are_equal_sums(self, context: Context, left: Scalar, right: Scalar) -> bool:
        if (left.dtype.is_float and now.path.is_exact) or scalars.may_fail(right):
            return False
        return Sums(context, self._factors_equal).are_equal(left, right)

    def _factors_equal(self, context: Context, a: Scalar, b: Scalar) -> bool:
        if self.alike(context, a, b):
            return True
        is_same_op = (a.op, a.dtype, a.detail) == (b.op, b.dtype, b.detail) and bool(a.args)
        return is_same_op and all(
            x.dtype is y.dtype
            and (self.alike(context, x, y) or self._are_equal_sums(context, x, y))
            for x, y in zip(a.args, b.args)
        )

    def _ask_z3(self, context: Context, left: Scalar, right: Scalar) -> bool:
        names: dict[Scalar, Scalar] = {}

        def abstract(s: Scalar) -> Scalar:
            if s.op not in scalars.WHOLES:
                return node(s.op, tuple(map(abstract, s.args)), s.dtype, s.detail)
            if (
                same := next((old for old in names if self._factors_equal(context, old, s)), None)
            ) is None:
                names[same := s] = node("unknown", (), s.dtype, f"element{len(names)}")
            return names[same]

        before = abstract(left)
        known = len(names)
        after = abstract(right)
        if any(s.op in _FOLDS for s in list(names)[known:]):
            return False
        ranges = [literals.within_range(abstract(context.simplify(s)), r) for s, r in self._ranges]
        tests = (*context.tests, *dict.fromkeys(ranges))
        tests += integer_tests(context, (tests, before, after))
        # Guards on literals seldom matter to reals, and without them many paths ask one question.
        fewer = tuple(t for t in tests if now.path.is_exact or not _is_about_literals(t))
        answer = scalars.are_equal(fewer, before, after, now.path.is_exact)
        if not answer.is_proved:
            answer = scalars.are_equal(tests, before, after, now.path.is_exact)
        if answer.values:
            elements = {name: s for s, name in names.items()}
            self.values = {elements.get(s, s): value for s, value in answer.values.items()}
            self.suspects.append(context)
        return answer.is_proved


def integer_tests(context: Context, about: Any) -> tuple[Scalar, ...]:
    """The linear facts about the integer literals, and about the sizes that these mention."""
    mask = 0
    for part in (*terms.compounds_in(about), *(c for c in context.facts if _has_data(c))):
        mask |= part.mask
    facts = (
        c for c in context.everything() if c.mask & mask and c.is_literal and c.term.degree == 1
    )
    return tuple(node("holds", (), DType.i1, fact) for fact in facts)


def _is_about_literals(test: Scalar) -> bool:
    names = [s.detail for s in scalar.walk([test]) if s.op == "unknown"]
    return bool(names) and all(name.startswith("literal") for name in names)


def _has_data(fact: Condition) -> bool:
    return fact.is_literal and any(atom.kind == "data" for atom in fact.term.atoms)


def _outer_steps(*roots: Scalar) -> Iterator[Scalar]:
    for s in roots:
        yield s
        yield from () if s.op in _FOLDS else _outer_steps(*s.args)


def _cases(context: Context, test: Condition) -> Iterator[tuple[Context, Scalar]]:
    for part in terms.conjuncts(test):
        branches = dict(context.branches(part))
        if False in branches:
            yield branches[False], FALSE
        if True not in branches:
            return
        context = branches[True]
    yield context, TRUE


@cache
def _given(s: Scalar, test: Scalar, answer: Scalar) -> Scalar:
    args = tuple(_given(a, test, answer) for a in s.args)
    if s.op == "select" and args[0] in (TRUE, FALSE) and not any(map(scalars.may_fail, args)):
        return args[1 if args[0] is TRUE else 2]
    return answer if s is test else node(s.op, args, s.dtype, s.detail)


def _pieces(piece: Piece, op: str, is_top: bool = False) -> Iterator[Piece]:
    s = piece.term
    is_fold = s.op == "fold" and s.detail.how == op
    # A sum of floats may be regrouped only where it is one of a reduction's.
    is_sum = s.op == op and any(a.op == "fold" for a in s.args)
    if (is_fold or is_sum) and not (is_top and is_fold):
        now.path.wake(s.dtype)
        if op == "addf" and s.dtype.bits < 32 and now.path.is_exact:
            is_fold = is_sum = False
    if is_fold:
        start, term = s.args
        checks = terms.every([piece.checks, s.detail.checks])
        yield from _pieces(piece._replace(term=start), op)
        yield from _pieces(Piece(term, piece.steps + s.detail.steps, checks), op)
    elif is_sum:
        yield from (p for a in s.args for p in _pieces(piece._replace(term=a), op))
    else:
        yield piece


def _as_computed(s: Scalar) -> Scalar:
    """With each literal that turned out to be an earlier one as the rule had computed it."""
    s = literals.plain(s)
    args = tuple(map(_as_computed, s.args))
    if s.op.startswith("cmpf") and all(a.op == "extf" for a in args):  # To widen keeps the order.
        narrow = tuple(a.args[0] for a in args)
        args = narrow if narrow[0].dtype is narrow[1].dtype else args
    rebuilt = node(s.op, args, s.dtype, s.detail)
    return now.path.settled.get(("also", s), rebuilt)  # type: ignore[no-any-return]


def _into_folds(s: Scalar, combiners: Sequence[str]) -> Scalar:
    """`f(max(x))` is `all(f(x))` if `f(max(a, b))` is `f(a) and f(b)`, and likewise for others."""
    if s.op in scalars.WHOLES or not s.args:
        return s
    s = node(s.op, tuple(_into_folds(a, combiners) for a in s.args), s.dtype, s.detail)
    fold, *others = sorted(s.args, key=lambda a: a.op != "fold")
    if fold.op != "fold" or fold in others or s.op == fold.detail.how or scalars.may_fail(s):
        return s

    def applied(x: Scalar) -> Scalar:
        return node(s.op, tuple(x if a is fold else a for a in s.args), s.dtype, s.detail)

    pair = tuple(node("unknown", (), fold.dtype, name) for name in "ab")
    for op in (op for op in combiners if op.endswith("f") == s.dtype.is_float):
        apart = node(op, tuple(map(applied, pair)), s.dtype)
        if _are_same(applied(node(fold.detail.how, pair, fold.dtype)), apart):
            start, term = (_into_folds(applied(a), combiners) for a in fold.args)
            if _are_same(start, nothing := const(neutral(op, s.dtype), s.dtype)):
                start = nothing
            return node("fold", (start, term), s.dtype, fold.detail._replace(how=op))
    return s


def _is_neutral(piece: Piece, op: str) -> bool:
    s = literals.plain(piece.term)
    is_literal = piece.checks is True and not any(a.op in scalars.WHOLES for a in scalar.walk([s]))
    return is_literal and _are_same(s, const(neutral(op, s.dtype), s.dtype))


def _are_same(a: Scalar, b: Scalar) -> bool:
    tests = now.path.context.tests + integer_tests(now.path.context, ())
    return a is b or scalars.are_equal(tests, a, b, now.path.is_exact).is_proved
