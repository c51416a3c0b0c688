"""Sums of products, of reals or of integers, multiplied out until equal ones look alike.

These are the lemmas:

- a sum is linear, and sums exchange;
- a sum over a step that nothing depends on is a product with its extent;
- a sum in which a condition fixes the step has one term, or none;
- a sum over `m * n` steps is a sum over `m` of sums over `n`;
- `exp` of a sum is the product of the `exp`s.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

from eqsat.ir import scalar
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar, node
from eqsat.ir.types import DType
from eqsat.proving import literals, reals, terms
from eqsat.proving.context import Context, Impossible
from eqsat.proving.elements import ORDERS
from eqsat.proving.paths import now
from eqsat.proving.terms import Atom, Condition, Poly, Substitution, Term, Truth

_MOST_ADDENDS, _POWERS = 256, range(33)


class Addend(NamedTuple):
    """`scale` times the factors to their powers, summed over the steps at which `where` holds."""

    scale: Fraction
    factors: tuple[tuple[Scalar, Fraction], ...] = ()
    steps: tuple[Term, ...] = ()
    where: Truth = True

    def times(self, other: Addend) -> Addend:
        # A sum that is used twice has steps of its own each time.
        fresh = {v: terms.loop(now.path.name("step"), v.args[1]) for v in _atoms(other.steps)}
        other = Substitution(fresh)(other) if fresh else other
        where = terms.every([self.where, other.where])
        return Addend(
            self.scale * other.scale, self.factors + other.factors, self.steps + other.steps, where
        )


class _TooLong(Exception):
    pass


def _atoms(steps: Sequence[Term]) -> list[Atom]:
    return [step.atoms[0] for step in steps if isinstance(step, Poly)]


def _inside(context: Context, steps: Sequence[Atom]) -> Context | None:
    """What is known at a step, or None if there is none."""
    try:
        return context.assuming(terms.every(terms.at_most(1, v.args[1]) for v in steps))
    except Impossible:
        return None


def renamings(
    context: Context, steps: Sequence[Term], others: Sequence[Term], in_order: bool = False
) -> Iterator[tuple[Context | None, Substitution]]:
    """Each way to take the other steps for these, with what is known at a step."""
    own, theirs = _atoms(steps), _atoms(others)
    for order in () if len(own) != len(theirs) else [theirs] if in_order else permutations(theirs):
        same = context.simplify(
            terms.every(terms.equal(a.args[1], b.args[1]) for a, b in zip(own, order))
        )
        if same is True or (len(own) == 1 and context.implies(same)):
            yield _inside(context, own), Substitution({b: a.term for a, b in zip(own, order)})


class Sums:
    def __init__(self, context: Context, equal: Callable[[Context, Scalar, Scalar], bool]) -> None:
        self._context, self._equal = context, equal

    def are_equal(self, left: Scalar, right: Scalar) -> bool:
        if not _partial_ops(right) <= _partial_ops(left, only_needed=True):
            return False
        try:
            before, after = self._expanded(left), self._expanded(right)
            # What cancels within the result would hide a division that the pattern does not make.
            if any(map(_cancels_a_divisor, after)):
                return False
            before, after = ([t for a in side for t in self._tidied(a)] for side in (before, after))
        except _TooLong:
            return False
        if any(not a.scale and _is_partial(a) for a in self._collected(after)):
            return False
        difference = self._collected(before + [a._replace(scale=-a.scale) for a in after])
        return not any(a.scale for a in difference)

    def _expanded(self, s: Scalar) -> list[Addend]:
        s = literals.plain(s)
        op = s.op[:-1] if s.op[:-1] in ("add", "sub", "mul", "neg") else s.op
        one = Addend(Fraction(1))
        match "whole" if s.dtype is DType.i1 else op, s.args:
            case "const", _ if not s.dtype.is_float or abs(s.value) < math.inf:
                return [Addend(reals.meant(s) if s.dtype.is_float else Fraction(int(s.value)))]
            case "index" | "from_integer", _:
                return _polynomial(s.detail)
            case "sitofp" | "index_cast", [Scalar(op="index") as a]:
                return _polynomial(a.detail)
            case "uitofp" | "extui", [a] if a.dtype is DType.i1:
                return [one._replace(where=_truth(a))]
            case "extf" | "truncf" | "convert", [a]:
                return self._expanded(a)
            case "add" | "sub", [a, b]:
                return self._expanded(a) + _scaled(self._expanded(b), 1 if op == "add" else -1)
            case "neg", [a]:
                return _scaled(self._expanded(a), -1)
            case "mul", [a, b]:
                return _product(self._expanded(a), self._expanded(b))
            case "divf", [a, b]:
                return _product(self._expanded(a), [self._inverse(b)])
            case "powf" | "fpowi" | "ipowi", [a, Scalar(op="const") as n] if n.value in _POWERS:
                return reduce(_product, [self._expanded(a)] * int(n.value), [one])
            case "select", [test, a, b]:
                inside, outside = [one._replace(where=_truth(test))], self._expanded(b)
                return _product(inside, self._expanded(a) + _scaled(outside, -1)) + outside
            case "fold", [start, term] if self._is_sum(s):
                summed = [a._replace(steps=s.detail.steps + a.steps) for a in self._expanded(term)]
                return [a for a in self._expanded(start) if a.scale or a.factors] + summed
            case "exp", [a] if not any(p.steps or p.where is not True for p in self._expanded(a)):
                factors = tuple((_exponential(p, s.dtype), p.scale) for p in self._expanded(a))
                return [one._replace(factors=factors)]
        return [one._replace(factors=((s, one.scale),))]

    def _is_sum(self, fold: Scalar) -> bool:
        return fold.detail.how.startswith("add") and self._context.implies(fold.detail.checks)

    def _inverse(self, s: Scalar) -> Addend:
        match self._expanded(s):
            case [Addend(scale, factors, (), True)] if scale:
                return Addend(1 / scale, tuple((factor, -power) for factor, power in factors))
        return Addend(Fraction(1), ((node("divisor", (s,), s.dtype), Fraction(-1)),))

    def _tidied(self, addend: Addend) -> Iterator[Addend]:
        addend = self._context.simplify(addend)
        steps = _atoms(addend.steps)
        if addend.where is False or (inside := _inside(self._context, steps)) is None:
            return
        parts = () if addend.where is True else terms.conjuncts(addend.where)
        if any(inside.decide(part) is False for part in parts):
            return
        used = terms.loops_in((addend.factors, addend.where))
        for step in steps:
            rest, extent = tuple(v.term for v in steps if v is not step), step.args[1]
            if step not in used:
                for found in _product([addend._replace(steps=rest)], _polynomial(extent)):
                    yield from self._tidied(found)
                return
            if (value := _fixed(step, parts)) is not None:
                where = terms.every([addend.where, terms.within(value, extent)])
                yield from self._tidied(
                    Substitution({step: value})(addend._replace(steps=rest, where=where))
                )
                return
            if (minor := _divisor_of(step, addend)) is not None:
                major = terms.multiples(extent, *terms.monomials(minor)[0])[0]
                halves = [terms.loop(now.path.name("step"), n) for n in (major, minor)]
                split = _Dividing(
                    {step: terms.add(terms.multiply(halves[0], minor), halves[1])}, inside
                )
                yield from self._tidied(split(addend._replace(steps=(*rest, *halves))))
                return
        powers: Counter[Scalar] = Counter()
        for factor, power in addend.factors:
            powers[factor] += power
        factors = tuple((f, Fraction(p)) for f, p in powers.items() if p)
        where = terms.every(part for part in parts if not inside.decide(part))
        yield Addend(addend.scale, factors, tuple(v.term for v in steps), where)

    def _collected(self, addends: Sequence[Addend]) -> list[Addend]:
        found: list[Addend] = []
        for addend in addends:
            k = next((k for k, other in enumerate(found) if self._alike(other, addend)), len(found))
            found[k : k + 1] = [
                addend._replace(scale=addend.scale + sum(a.scale for a in found[k : k + 1]))
            ]
        return found

    def _alike(self, a: Addend, b: Addend) -> bool:
        if sorted(power for _, power in a.factors) != sorted(power for _, power in b.factors):
            return False
        for inside, renamed in renamings(self._context, a.steps, b.steps):
            if inside is None:
                return True
            where, left = renamed(b.where), list(renamed(b.factors))
            if not all(
                inside.implies(terms.some([terms.negated(p), q]))
                for p, q in permutations([a.where, where])
            ):
                continue
            try:
                inside = inside.assuming(a.where)
            except Impossible:
                return True
            for factor, power in a.factors:
                same = (p for p in left if p[1] == power and self._equal(inside, factor, p[0]))
                if (match := next(same, None)) is None:
                    break
                left.remove(match)
            else:
                return True
        return False


class _Dividing(Substitution):
    """It also divides out what the new terms allow."""

    def __init__(self, values: dict[Atom, Term], context: Context) -> None:
        super().__init__(values)
        self._context = context

    def atom(self, atom: Atom) -> Term:
        return (
            self._context.divide(*self(atom.args))
            if atom.kind == "quotient"
            else super().atom(atom)
        )


def _scaled(addends: Sequence[Addend], by: int) -> list[Addend]:
    return [a._replace(scale=a.scale * by) for a in addends]


def _product(left: Sequence[Addend], right: Sequence[Addend]) -> list[Addend]:
    if len(left) * len(right) > _MOST_ADDENDS:
        raise _TooLong
    return [a.times(b) for a in left for b in right]


def _polynomial(term: Term) -> list[Addend]:
    def factor(atom: Atom) -> tuple[Scalar, Fraction]:
        return node("index", (), DType.index, atom.term), Fraction(1)

    return [Addend(Fraction(c), tuple(map(factor, atoms))) for atoms, c in terms.monomials(term)]


def _exponential(exponent: Addend, dtype: DType) -> Scalar:
    """`exp` of an addend with no scale."""
    factors = sorted(
        exponent.factors, key=lambda pair: repr(getattr(pair[0].detail, "source", pair[0].op))
    )
    return node("exponential", tuple(f for f, _ in factors), dtype, tuple(p for _, p in factors))


def _truth(test: Scalar) -> Truth:
    """A test as a condition on integers."""
    test = literals.plain(test)
    if test.op in ("holds", "const"):
        return test.detail if test.op == "holds" else bool(test.detail)
    if test.op.startswith("cmpi.") and test.op[5:] in ORDERS and test.args[0].dtype is not DType.i1:
        return ORDERS[test.op[5:]](*map(literals.as_integer, test.args))
    if test.op not in ("andi", "ori", "xori", "select"):
        return terms.equal(terms.data(test), 1)
    a, b, *otherwise = map(_truth, test.args)
    both, either = terms.every([a, b]), terms.some([a, b])
    if otherwise:
        return terms.some([both, terms.every([terms.negated(a), *otherwise])])
    only_one = terms.every([either, terms.negated(both)])
    return {"andi": both, "ori": either, "xori": only_one}[test.op]


def _fixed(step: Atom, conditions: Sequence[Condition]) -> Term | None:
    for c in conditions:
        is_pinched = c.kind == ">=" and terms.at_most(c.term, 0) in conditions
        if c.kind == "=" or is_pinched:
            sign, rest = terms.multiples(c.term, (step,))
            if sign in (1, -1) and step not in terms.loops_in(rest):
                return terms.multiply(rest, -sign)
    return None


def _divisor_of(step: Atom, addend: Addend) -> Any:
    """A factor of the step's extent by which some index divides it."""
    polynomials = (p for p in terms.compounds_in(addend) if isinstance(p, Poly))
    for atom in (atom for p in polynomials for atom in p.atoms if atom.kind == "quotient"):
        a, b = atom.args
        is_single = a is step.term and len(terms.monomials(b)) == 1
        if is_single and not terms.multiples(step.args[1], *terms.monomials(b)[0])[1]:
            return b
    return None


def _cancels_a_divisor(addend: Addend) -> bool:
    divisors = {f for f, power in addend.factors if power < 0 and f.op != "exponential"}
    return any(f in divisors and power > 0 for f, power in addend.factors)


def _is_partial(addend: Addend) -> bool:
    return any(
        (power < 0 and f.op != "exponential") or _partial_ops(f) for f, power in addend.factors
    )


def _partial_ops(root: Scalar, only_needed: bool = False) -> set[tuple[str, frozenset[Any]]]:
    """Each step that may have no value, with the tensors that it depends on."""
    found = set()
    for s in postorder([root], lambda s: s.args[: 1 if only_needed and s.op == "select" else None]):
        is_whole = (
            s.op in ("powf", "fpowi") and s.args[1].op == "const" and s.args[1].value in range(99)
        )
        is_positive = s.op == "divf" and s.args[1].op == "exp"
        if s.op in reals.PARTIAL and not is_whole and not is_positive:
            below = scalar.walk(s.args[s.op == "divf" :])
            sources = frozenset(
                a.detail.source if a.op == "read" else a for a in below if not a.args
            )
            if any(getattr(a, "op", "") != "const" or a.value == 0 for a in sources):
                found.add((s.op, sources))
    return found
