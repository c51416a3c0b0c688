"""What is known of the integers on one path.

Most questions are settled by substitution or by the bounds of single unknowns. The rest go to Z3
with only the facts that bear on them, which are mostly those of one axis, so answers are shared.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from typing import Any

from eqsat.ir.scalar import Scalar
from eqsat.proving import arithmetic, terms
from eqsat.proving.terms import Atom, Condition, Poly, Substitution, Term, Truth, negated

Interval = tuple[float, float]
_ANY: Interval = (-math.inf, math.inf)


class Impossible(BaseException):
    """No sizes lead down this path. No `except Exception` in a rule can catch it."""


class Context:
    """Immutable. It remembers its answers, since each path replays the start of the one before."""

    def __init__(self) -> None:
        self.simplify = Substitution({})
        self.bounds: dict[Atom, Interval] = {}
        self.facts: tuple[Condition, ...] = ()
        self.reserve: tuple[Condition, ...] = ()
        """Facts that tie many axes together. Z3 is told them only to finish a proof."""
        self.aside: tuple[Truth, ...] = ()
        self.everywhere: tuple[Condition, ...] = ()
        """Facts that hold at each step of their loops."""
        self.tests: tuple[Scalar, ...] = ()
        """Truths about floats."""
        self._memo: dict[Any, Any] = {}

    def changed(self, **fields: Any) -> Context:
        new = copy(self)
        vars(new).update(fields, _memo={})
        return new

    def forget(self) -> None:
        """Free the contexts that followed from it."""
        self._memo.clear()

    def assuming(self, truth: Truth, *, in_reserve: bool = False) -> Context:
        """Raises `Impossible`, though only where that is plain to see."""
        key = "assuming", truth, in_reserve
        if key not in self._memo:
            new = self.changed(bounds=dict(self.bounds))
            try:
                new._add(truth, in_reserve)
                self._memo[key] = new
            except Impossible:
                self._memo[key] = None
        if self._memo[key] is None:
            raise Impossible
        return self._memo[key]  # type: ignore[no-any-return]

    def testing(self, test: Scalar) -> Context:
        if test not in self._memo:
            self._memo[test] = self.changed(tests=(*self.tests, test))
        return self._memo[test]  # type: ignore[no-any-return]

    def reserving(self, truth: Truth) -> Context:
        """With a fact that is never used to simplify."""
        if ("reserving", truth) not in self._memo:
            self._memo["reserving", truth] = self.changed(aside=(*self.aside, truth))
        return self._memo["reserving", truth]  # type: ignore[no-any-return]

    def branches(self, truth: Truth) -> list[tuple[bool, Context]]:
        """The answers that may be possible, each with what is known after it."""
        if (found := self._memo.get(truth)) is None:
            found = self._memo[truth] = []
            simple = self.simplify(truth)
            known = self.decide(simple)
            if known is not None and (self.evident(simple) is not None or not _is_bound(simple)):
                found.append((known, self))
                return found
            for answer, fact in ((False, negated(simple)), (True, simple)):
                with suppress(Impossible):  # What Z3 has decided may still tighten a bound.
                    if known in (None, answer):
                        found.append((answer, self.assuming(fact, in_reserve=_ties_axes(fact))))
        return found

    def decide(self, truth: Truth) -> bool | None:
        """Whether a simplified condition holds, if that follows without the reserve."""
        if (known := self.evident(truth)) is not None or isinstance(truth, bool):
            return known
        parts = [part for part in terms.conjuncts(truth) if not self.evident(part)]
        if any(self.evident(part) is False for part in parts):
            return False
        # Without other facts, the bounds of plain unknowns have said all that there is to say.
        open_ = [p for p in parts if not _is_plain(p) or any(f.ties & p.ties for f in self.facts)]
        if open_ == parts and all(self._refutes(negated(part), self.facts) for part in parts):
            return True
        return False if any(self._refutes(part, self.facts) for part in open_) else None

    def evident(self, truth: Truth) -> bool | None:
        """The same, where that needs no solver."""
        if isinstance(truth, bool):
            return truth
        if truth.is_literal:
            low, high = self.interval(truth.term)
            if truth.kind == ">=" and (low >= 0 or high < 0):
                return low >= 0
            if truth.kind != ">=" and (low > 0 or high < 0):
                return truth.kind != "="
        for known, answer in ((truth, True), (negated(truth), False)):
            if known in self.facts or known in self.reserve:
                return answer
        return None

    def implies(self, truth: Truth) -> bool:
        if isinstance(truth := self.simplify(truth), bool):
            return truth
        if (found := self._memo.get(("implies", truth))) is None:
            found = self._memo["implies", truth] = all(map(self._implies, terms.conjuncts(truth)))
        return found

    def _implies(self, truth: Condition) -> bool:
        if self.evident(truth) or self._refutes(negated(truth), self.facts):
            return True
        return self._refutes(negated(truth), self.facts + self._reserve_and_equations(), True)

    def is_impossible(self) -> bool:
        facts = self.facts + self._reserve_and_equations()
        return any(self._refutes(fact, facts, by_all_means=True) for fact in facts)

    def everything(self) -> list[Condition]:
        """All that is known of the unknowns that are left."""
        found = [*self.facts, *self._reserve_and_equations()]
        return found + [c for atom in self.bounds for c in self._bound_conditions(atom)]

    def interval(self, term: Term) -> Interval:
        low: float = 0
        high: float = 0
        for atoms, coefficient in terms.monomials(term):
            a: float = coefficient
            b: float = coefficient
            for atom in atoms:
                ends = [x * y if x and y else 0 for x in (a, b) for y in self._range(atom)]
                a, b = min(ends), max(ends)
            low, high = low + a, high + b
        return low, high

    def divide(self, a: Term, b: Term) -> Term:
        """`a // b`, given that `b` is positive."""
        a, b = self.simplify(a), self.simplify(b)
        if len(terms.monomials(b)) != 1:
            return terms.quotient(a, b)
        whole, rest = terms.multiples(a, *terms.monomials(b)[0])
        return whole if self._is_below(rest, b) else terms.add(whole, terms.quotient(rest, b))

    def _is_below(self, rest: Term, limit: Term) -> bool:
        """Whether it is a sum of products of what is not negative, whose greatest is in range."""
        if not isinstance(rest, Poly):
            return rest >= 0 and self.interval(limit)[0] > rest
        kinds = all(a.kind in ("loop", "unknown") and self._range(a)[0] >= 0 for a in rest.atoms)
        if not kinds or any(c < 0 for _, c in rest.terms):
            return False
        last = Substitution({v: terms.subtract(v.args[1], 1) for v in rest.loops})(rest)
        return self.interval(self.simplify(terms.subtract(limit, last)))[0] >= 1

    def _range(self, atom: Atom) -> Interval:
        if atom in self.bounds:
            return self.bounds[atom]
        if atom.kind == "data":
            return terms.limits(atom.args[0].dtype)
        return (0, math.inf) if atom.kind == "loop" else _ANY

    def _related(self, truth: Condition, facts: Iterable[Condition]) -> list[Condition]:
        """The facts that bear on it, with the bounds of their unknowns."""
        ties, rest, found = truth.ties, list(facts), list[Condition]()
        while near := [fact for fact in rest if fact.ties & ties]:
            rest = [fact for fact in rest if not fact.ties & ties]
            found += near
            for fact in near:
                ties |= fact.ties
        return found + [c for a in self.bounds if a.ties & ties for c in self._bound_conditions(a)]

    def _refutes(
        self, truth: Truth, facts: Iterable[Condition], by_all_means: bool = False
    ) -> bool:
        assert isinstance(truth, Condition)
        return arithmetic.is_refuted(frozenset([truth, *self._related(truth, facts)]), by_all_means)

    def _bound_conditions(self, atom: Atom) -> list[Any]:
        low, high = self.bounds[atom]
        above = [] if low == -math.inf else [terms.at_most(low, atom.term)]
        return above + ([] if high == math.inf else [terms.at_most(atom.term, high)])

    def _reserve_and_equations(self) -> tuple[Any, ...]:
        aside = (c for c in map(self.simplify, self.aside) if c is not True)
        equations = (terms.equal(p, 0) for p in self.simplify.equations)
        return (*self.reserve, *(c for c in aside if c), *equations)

    # The rest changes a context, and so is only for one that is being made.

    def _add(self, truth: Truth, in_reserve: bool = False) -> None:
        truth = self.simplify(truth)
        if (known := self.evident(truth)) is not None:
            if not known:
                raise Impossible
        elif truth.kind == "and":
            for part in truth.parts:
                self._add(part, in_reserve)
        elif truth.kind == "or":
            answers = [self.evident(part) for part in truth.parts]
            left = terms.some(p if a is None else a for p, a in zip(truth.parts, answers))
            if isinstance(left, Condition) and left is truth:
                self._keep(left, in_reserve)
            else:
                self._add(left, in_reserve)
        elif not (truth.term.is_plain and self._absorb(truth)):
            self._keep(truth, in_reserve)

    def _keep(self, fact: Condition, in_reserve: bool) -> None:
        if in_reserve:
            self.reserve += (fact,)
        else:
            self.facts += (fact,)

    def _absorb(self, fact: Condition) -> bool:
        """Take in a fact about unknowns alone as a bound or a substitution, if it can be one."""
        term = fact.term
        low, high = self.interval(term)
        (atoms, sign), *rest = term.terms
        constant = rest[0][1] if len(rest) == 1 and not rest[0][0] else None if rest else 0
        if fact.kind == "=" or (fact.kind == ">=" and high == 0):
            return self._equate(terms.equal(term, 0).term)  # type: ignore[union-attr]
        if fact.kind == "distinct":
            if 0 in (low, high):
                self._add(terms.at_most(1, term) if low == 0 else terms.at_most(term, -1))
            return 0 in (low, high)
        if len(atoms) == 1 and constant is not None:
            low, high = self._range(atoms[0])
            self.bounds[atoms[0]] = (-constant, high) if sign > 0 else (low, constant)
            if any(p.mask & term.mask for p in self.simplify.equations):
                self._start_again(dict(self.simplify.values), [])
            elif stale := [f for f in self.facts if f.mask & term.mask and f.kind != ">="]:
                self.facts = tuple(f for f in self.facts if f not in stale)
                self._add(terms.every(stale))
            return True
        if (sign, constant) == (1, -1) and all(self._range(atom)[0] >= 0 for atom in atoms):
            self._add(terms.every(terms.at_most(1, atom.term) for atom in atoms))
            return True
        return False

    def _equate(self, term: Poly) -> bool:
        for atom in term.atoms:
            smaller, rest = terms.multiples(term, (atom,))
            if not rest and self._range(atom)[0] >= 1:
                self._add(terms.equal(smaller, 0))
                return True
        tied = {atom for p in self.simplify.equations for atom in p.atoms}
        least_first = term.atoms[::-1]
        for atom in sorted(least_first, key=tied.__contains__):
            sign, rest = terms.multiples(term, (atom,))
            if sign in (1, -1):
                value = terms.multiply(rest, -sign)
                change = Substitution({atom: value})
                values = {old: change(new) for old, new in self.simplify.values.items()}
                limits = self._bound_conditions(atom) if atom in self.bounds else []
                self.bounds.pop(atom, None)
                self._start_again(values | {atom: value}, limits)
                return True
        if term.degree == 1 or term.terms[0][1] != 1:
            return False
        self.simplify = Substitution(self.simplify.values, [*self.simplify.equations, term])
        self._start_again(None, self._consequences(term))
        return True

    def _consequences(self, term: Poly) -> list[Truth]:
        """Where two products are equal and one is positive, so is each factor of the other.

        Where one is 1, so is each factor.
        """
        sides = [terms.collect([(atoms, abs(c))]) for atoms, c in term.terms]
        is_pair = len(sides) == 2 and term.terms[1][1] < 0
        if is_pair and sides[1] == 1 and all(self._range(a)[0] >= 0 for a in term.atoms):
            return [terms.equal(atom.term, 1) for atom in term.atoms]
        if is_pair and any(self.interval(side)[0] >= 1 for side in sides):
            return [terms.at_most(1, a.term) for a in term.atoms if self._range(a)[0] == 0]
        return []

    def _start_again(self, values: dict[Atom, Term] | None, more: list[Truth]) -> None:
        """Take in the facts anew. With new `values`, the equations too."""
        equations = () if values is None else self.simplify.equations
        if values is not None:
            self.simplify = Substitution(values)
        facts, reserve, self.facts, self.reserve = self.facts, self.reserve, (), ()
        for fact in (*more, *(terms.equal(p, 0) for p in reversed(equations)), *facts):
            self._add(fact)
        for fact in reserve:
            self._add(fact, in_reserve=True)


def _ties_axes(fact: Truth) -> bool:
    """Whether it says only that two boxes differ somewhere, or that two products do."""
    if isinstance(fact, bool) or fact.is_literal:
        return fact is not True and fact.kind == "distinct" and _is_of_products(fact.term)  # type: ignore[union-attr]
    return fact.kind == "or"


def _is_plain(fact: Condition) -> bool:
    return fact.is_literal and fact.term.is_plain


def _is_bound(fact: Condition) -> bool:
    return _is_plain(fact) and len(fact.term.atoms) == fact.term.degree == 1


def _is_of_products(term: Poly) -> bool:
    return term.is_plain and term.degree > 1
