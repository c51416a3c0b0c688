"""Integer terms and conditions on them. Equal ones are the same object.

These are apart from `sizes.Expr` so that no proof rests on the size simplifier's own algebra.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from itertools import count
from typing import Any, TypeAlias, cast

from eqsat.ir.scalar import Scalar, node
from eqsat.ir.types import DType

Term: TypeAlias = "int | Poly"
Truth: TypeAlias = "bool | Condition"
Monomial: TypeAlias = "tuple[Atom, ...]"

_numbers, _bits = count(), count()


class Compound:
    mask: int
    """A bit for each unknown in it."""
    ties: int
    """The same, but for those within a function or a scalar, of which Z3 is told nothing."""
    loops: frozenset[Atom]

    def made_of(self, parts: Iterable[Compound]) -> None:
        self.mask, self.ties, self.loops = 0, 0, frozenset()
        for part in parts:
            self.mask, self.ties = self.mask | part.mask, self.ties | part.ties
            self.loops |= part.loops


class Atom(Compound):
    """What a polynomial cannot spell.

    | `kind` | `args` | Value |
    |---|---|---|
    | `unknown` | name | Any integer |
    | `loop` | name, stop | Any from 0 up to `stop`. To mention it supposes that there is one |
    | `function` | name, *terms | Any function's |
    | `data` | scalar | An integer scalar's |
    | `quotient` | a, b | `a // b`, for `b > 0` |
    | `choice` | condition, a, b | `a if condition else b` |
    """

    def __init__(self, kind: str, args: tuple[Any, ...]) -> None:
        self.kind, self.args, self.number = kind, args, next(_numbers)
        self.made_of(compounds_in(args))
        if kind not in ("quotient", "choice"):
            self.mask |= _bit(args[0])
            self.ties = _bit(args[0]) | (self.ties if kind == "loop" else 0)
        if kind == "loop":
            self.loops |= {self}
        self.order = (list(_BUILDERS).index(kind), _form(args), _unknowns(args), self.number)
        """Apart from names as far as can be, so that each axis spells its terms alike."""
        self.term: Poly = _poly((((self,), 1),))

    def __repr__(self) -> str:
        return self.args[0] if self.kind in ("unknown", "loop") else f"{self.kind}{self.args}"


class Poly(Compound):
    """Monomials with their coefficients, the greatest first. Never a plain constant."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self.atoms = tuple(dict.fromkeys(atom for atoms, _ in terms for atom in atoms))
        self.degree = len(terms[0][0])
        self.is_plain = all(atom.kind == "unknown" for atom in self.atoms)
        self.made_of(self.atoms)

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, (c, *m)[c == 1 and m != () :])) for m, c in self.terms)


class Condition(Compound):
    """`term` compared with 0 by `=`, `distinct` or `>=`; or the `and` or `or` of `parts`."""

    def __init__(self, kind: str, subject: Any) -> None:
        self.kind, self.is_literal = kind, isinstance(subject, Poly)
        self.term: Poly = subject
        self.parts: tuple[Condition, ...] = () if self.is_literal else subject
        self.made_of(self.parts or [subject])

    def __repr__(self) -> str:
        if self.is_literal:
            return f"{self.term} {self.kind} 0"
        return "(" + f" {self.kind} ".join(map(repr, self.parts)) + ")"


_poly, _condition, _atom = cache(Poly), cache(Condition), cache(Atom)


def _form(thing: Any) -> int:
    """A number that depends on all of it but the names."""
    match thing:
        case Atom():
            return hash(thing.order[:2])
        case Poly():
            return _form(thing.terms)
        case Condition():
            return _form((len(thing.kind), thing.parts or thing.term))
        case tuple():
            return hash(tuple(map(_form, thing)))
    return 2 * thing if isinstance(thing, int) else 1


def _unknowns(args: tuple[Any, ...]) -> tuple[int, ...]:
    parts = (p for c in compounds_in(args) for p in getattr(c, "parts", ()) or [c])
    atoms = (a for p in parts for a in getattr(getattr(p, "term", p), "atoms", ()))
    return tuple(dict.fromkeys(n for atom in atoms for n in atom.order[2] or [atom.number]))


@cache
def _bit(name: object) -> int:
    return 1 << next(_bits)


def compounds_in(thing: Any) -> Iterator[Compound]:
    if isinstance(thing, Compound):
        yield thing
    elif isinstance(thing, Scalar):
        yield from _compounds_in_scalar(thing)
    elif isinstance(thing, tuple):
        for part in thing:
            yield from compounds_in(part)


@cache
def _compounds_in_scalar(s: Scalar) -> frozenset[Compound]:
    return frozenset(compounds_in((s.args, s.detail)))


def loops_in(thing: Any) -> frozenset[Atom]:
    return frozenset().union(*(part.loops for part in compounds_in(thing)))


def unknown(name: str) -> Poly:
    return _atom("unknown", (name,)).term


def loop(name: str, stop: Term) -> Term:
    return 0 if stop == 1 else _atom("loop", (name, stop)).term


def function(name: str, *args: Term) -> Poly:
    return _atom("function", (name, *args)).term


def data(value: Scalar) -> Poly:
    return _atom("data", (value,)).term


def limits(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype is DType.i1 else (-1 << dtype.bits - 1, ~(-1 << dtype.bits - 1))


def quotient(a: Term, b: Term) -> Term:
    if isinstance(b, int) and (isinstance(a, int) or b <= 1):
        return a if b == 1 else a // b if b > 0 else 0  # type: ignore[operator]
    return _atom("quotient", (a, b)).term if a else 0


def choice(condition: Truth, a: Term, b: Term) -> Term:
    if isinstance(condition, bool) or a == b:
        return a if condition else b
    return _atom("choice", (condition, a, b)).term


def monomials(term: Term) -> tuple[tuple[Monomial, int], ...]:
    return term.terms if isinstance(term, Poly) else (((), term),) if term else ()


def as_atom(term: Term) -> Atom | None:
    return term.atoms[0] if isinstance(term, Poly) and term is term.atoms[0].term else None


def collect(parts: Iterable[tuple[Monomial, int]]) -> Term:
    sums: dict[Monomial, int] = {}
    for atoms, coefficient in parts:
        sums[atoms] = sums.get(atoms, 0) + coefficient
    kept = sorted((part for part in sums.items() if part[1]), key=_rank, reverse=True)
    return _poly(tuple(kept)) if kept and kept[0][0] else sums.get((), 0)


def _rank(part: tuple[Monomial, int]) -> tuple[int, list[Any]]:
    return len(part[0]), [atom.order for atom in part[0]]


@cache
def add(a: Term, b: Term) -> Term:
    return collect(monomials(a) + monomials(b))


@cache
def subtract(a: Term, b: Term) -> Term:
    return add(a, multiply(b, -1))


@cache
def multiply(a: Term, b: Term) -> Term:
    return collect(
        (tuple(sorted(x + y, key=lambda atom: atom.order, reverse=True)), c * d)
        for x, c in monomials(a)
        for y, d in monomials(b)
    )


def product(terms: Iterable[Term]) -> Term:
    return reduce(multiply, terms, cast(Term, 1))


@cache
def multiples(term: Term, factors: Monomial, scale: int = 1) -> tuple[Term, Term]:
    """`q` and `r` with `term == q * scale * factors + r`, where `q` takes the parts that divide."""
    whole, rest = [], []
    for atoms, coefficient in monomials(term):
        if coefficient % scale or any(atoms.count(f) < factors.count(f) for f in factors):
            rest.append((atoms, coefficient))
            continue
        left = list(atoms)
        for factor in factors:
            left.remove(factor)
        whole.append((tuple(left), coefficient // scale))
    return collect(whole), collect(rest)


@cache
def at_most(a: Term, b: Term) -> Truth:
    if isinstance(gap := subtract(b, a), int):
        return gap >= 0
    common = math.gcd(*(c for atoms, c in gap.terms if atoms))
    return _condition(">=", collect((atoms, c // common) for atoms, c in gap.terms))


@cache
def equal(a: Term, b: Term) -> Truth:
    if isinstance(gap := subtract(a, b), int):
        return gap == 0
    common = math.gcd(*(c for atoms, c in gap.terms if atoms)) * (1 if gap.terms[0][1] > 0 else -1)
    if any(c % common for _, c in gap.terms):
        return False
    return _condition("=", collect((atoms, c // common) for atoms, c in gap.terms))


def within(index: Term, extent: Term) -> Truth:
    return every([at_most(0, index), at_most(add(index, 1), extent)])


@cache
def negated(truth: Truth) -> Truth:
    if isinstance(truth, bool):
        return not truth
    if truth.kind == ">=":
        return at_most(truth.term, -1)
    if truth.is_literal:
        return _condition("=" if truth.kind == "distinct" else "distinct", truth.term)
    return (some if truth.kind == "and" else every)(map(negated, truth.parts))


def every(truths: Iterable[Truth]) -> Truth:
    return _joined("and", tuple(truths))


def some(truths: Iterable[Truth]) -> Truth:
    return _joined("or", tuple(truths))


@cache
def _joined(kind: str, truths: tuple[Truth, ...]) -> Truth:
    if (kind == "or") in truths:
        return kind == "or"
    left = (truth for truth in truths if isinstance(truth, Condition))
    parts = tuple(dict.fromkeys(p for c in left for p in (c.parts if c.kind == kind else [c])))
    return _condition(kind, parts) if parts[1:] else parts[0] if parts else kind == "and"


def conjuncts(truth: Condition) -> tuple[Condition, ...]:
    return truth.parts if truth.kind == "and" else (truth,)


class Substitution:
    """Puts terms for atoms in terms, conditions, scalars and tuples of them.

    Each of `equations` is 0, so the rest of it is put for its greatest monomial.
    """

    def __init__(self, values: Mapping[Atom, Term], equations: Iterable[Poly] = ()) -> None:
        self.values, self.equations = values, tuple(equations)
        self._mask = 0
        for atom in (*values, *(atom for p in self.equations for atom in p.terms[0][0])):
            self._mask |= atom.mask
        self._done: dict[Any, Any] = {}

    def __call__(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Poly or kind is Condition or kind is Atom:
            if not thing.mask & self._mask:
                return thing.term if kind is Atom else thing
        elif kind is int or not self._mask:
            return thing
        elif isinstance(thing, tuple):
            return tuple(map(self, thing)) if kind is tuple else kind(*map(self, thing))
        elif not isinstance(thing, Scalar):
            return thing
        if (found := self._done.get(thing)) is None:
            found = self._done[thing] = self._rebuilt(thing)
        return found

    def _rebuilt(self, thing: Any) -> Any:
        match thing:
            case Atom():
                return self.values[thing] if thing in self.values else self.atom(thing)
            case Poly():
                parts = (multiply(c, product(map(self, atoms))) for atoms, c in thing.terms)
                return self._reduced(collect(part for p in parts for part in monomials(p)))
            case Scalar():
                return node(thing.op, self(thing.args), thing.dtype, self(thing.detail))
        if not thing.is_literal:
            return _joined(thing.kind, self(thing.parts))
        if thing.kind == ">=":
            return at_most(0, self(thing.term))
        is_zero = equal(self(thing.term), 0)
        return is_zero if thing.kind == "=" else negated(is_zero)

    def atom(self, atom: Atom) -> Term:
        build: Any = _BUILDERS[atom.kind]
        return build(*self(atom.args))  # type: ignore[no-any-return]

    def _reduced(self, term: Term) -> Term:
        for equation in self.equations:
            if times := multiples(term, *equation.terms[0])[0]:
                return self._reduced(subtract(term, multiply(times, equation)))
        return term


_BUILDERS = {build.__name__: build for build in (unknown, loop, function, data, quotient, choice)}
