"""Asks Z3 whether conditions on integers can hold together.

Z3 is slow and erratic on products of unknowns, such as `position * stride`. So it is first told
only that a product grows with each factor, which is linear and nearly always enough.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Any

import z3

from eqsat.proving import terms
from eqsat.proving.terms import Atom, Condition, Monomial, Term

_EFFORT = 1_000_000
"""A limit in Z3's own steps, so that a verdict does not depend on the machine."""
_PATIENCE_MS = 20_000
"""Some of Z3's procedures count no steps."""
_NAME = re.compile(r"[vp]\d+")
_PRODUCT = re.compile(r"\(assert \(= (\w+) \(\* ([vp]\d+) ([vp]\d+)\)\)\)")


@cache
def is_refuted(conditions: frozenset[Condition], by_all_means: bool) -> bool:
    # Each axis asks the same questions under other names, so they are named afresh.
    lines = {line for c in conditions for line in _lines(c)}
    used = sorted({name for line in lines for name in _names_in(line)}, key=_orders.__getitem__)
    names = {name: f"{name[0]}{k}" for k, name in enumerate(used)}
    text = "\n".join(sorted(_NAME.sub(lambda m: names[m[0]], line) for line in lines))
    return _is_refuted(text, True) or (by_all_means and "p" in text and _is_refuted(text, False))


@cache
def _is_refuted(assertions: str, as_linear: bool) -> bool:
    lemmas = "".join(f"(assert {lemma})" for lemma in _lemmas(assertions))
    if as_linear:  # One solver serves them all, since to start one takes longer than to ask it.
        script = _declarations(assertions) + lemmas + _PRODUCT.sub("", assertions)
        return _tell(f"(push){script}(check-sat)(pop)") == "unsat"
    solver = _solver()
    solver.from_string(_declarations(assertions) + lemmas + assertions)
    return bool(solver.check() == z3.unsat)


def _tell(script: str) -> str:
    return str(z3.Z3_eval_smtlib2_string(_linear_solver().ref(), script)).strip()


@cache
def _linear_solver() -> z3.Context:
    return z3.Context()


def _solver() -> z3.Solver:
    solver = z3.SimpleSolver()
    solver.set(rlimit=_EFFORT, timeout=_PATIENCE_MS)
    return solver


def _lemmas(assertions: str) -> Iterator[str]:
    multiples: dict[str, list[tuple[str, str]]] = defaultdict(lambda: [("0", "0")])
    for product, a, b in _PRODUCT.findall(assertions):
        for factor, other in ((a, b), (b, a)):
            multiples[factor].append((other, product))
            yield f"(=> (= {factor} 0) (= {product} 0))"
            yield f"(=> (= {factor} 1) (= {product} {other}))"
    for factor, found in multiples.items():
        for (a, p), (b, q) in combinations(found, 2):
            for sign in ("<=", ">="):
                for k, part in (("(- 1)", f"(- {factor})"), ("0", "0"), ("1", factor)):
                    given = f"(and (>= {factor} 0) ({sign} (- {a} {b}) {k}))"
                    yield f"(=> {given} ({sign} (- {p} {q}) {part}))"


def small_solution(conditions: Sequence[Condition], wanted: Sequence[Atom]) -> dict[Atom, int]:
    """Values for `wanted`, each as near 0 as those before it allow. Empty where none is found."""
    text = "\n".join({line: None for part in (*conditions, *wanted) for line in _lines(part)})
    assertions = list(z3.parse_smt2_string(_declarations(text) + text))
    unknowns = {atom: z3.Int(_text(atom)) for atom in wanted}

    def solved(*more: z3.BoolRef) -> dict[Atom, int]:
        solver = _solver()
        solver.add(*assertions, *more)
        model = solver.model() if solver.check() == z3.sat else None
        return (
            {} if model is None else {a: model.eval(x, True).as_long() for a, x in unknowns.items()}
        )

    best = solved(*(z3.Abs(x) <= 6 for x in unknowns.values())) or solved()
    for atom, x in unknowns.items() if best else ():
        low = 0
        while low < (size := abs(best[atom])):
            bound = min(2 * low + 2, (low + size) // 2)
            better = solved(z3.Abs(x) <= bound)
            best, low = (better, low) if better else (best, bound + 1)
        assertions.append(x == best[atom])
    return best


def _declarations(assertions: str) -> str:
    names = dict.fromkeys(_NAME.findall(assertions))
    return "".join(f"(declare-const {name} Int)" for name in names)


@cache
def _names_in(line: str) -> list[str]:
    return _NAME.findall(line)


@cache
def _lines(part: Condition | Atom) -> tuple[str, ...]:
    """The assertion of a condition, and those that define the names in it."""
    text = _text(part)
    found = dict.fromkeys([f"(assert {text})"] * isinstance(part, Condition))
    pending = _NAME.findall(text)
    for name in pending:
        if (line := _definitions.get(name)) and line not in found:
            found[line] = None
            pending += _NAME.findall(line)
    return tuple(found)


_definitions: dict[str, str] = {}
_orders: dict[str, tuple[int, list[Any]]] = {}


@cache
def _name(atoms: Monomial) -> str:
    name = f"{'vp'[len(atoms) > 1]}{len(_orders)}"
    _orders[name] = len(atoms), [atom.order for atom in atoms]
    return name


def _defined(name: str, definition: str | None) -> str:
    if definition:
        _definitions[name] = f"(assert {definition})"
    return name


def _definition(atom: Atom, own: str) -> str | None:
    match atom.kind, *atom.args:
        case "loop", _, stop:
            return f"(and (<= 0 {own}) (< {own} {_text(stop)}))"
        case "quotient", a, b:
            rest = _text(terms.subtract(a, terms.multiply(atom.term, b)))
            return f"(=> (> {_text(b)} 0) (and (<= 0 {rest}) (< {rest} {_text(b)})))"
        case "data", _:
            low, high = terms.limits(atom.args[0].dtype)
            return f"(<= {_text(low)} {own} {high})"
        case "choice", *args:
            return f"(= {own} (ite {' '.join(map(_text, args))}))"
    return None


_named: set[Atom] = set()


def _atom(atom: Atom) -> str:
    own = _name((atom,))
    if atom not in _named:
        _named.add(atom)
        _defined(own, _definition(atom, own))
    return own


@cache
def _monomial(atoms: Monomial) -> str:
    if len(atoms) == 1:
        return _atom(atoms[0])
    for k, atom in enumerate(atoms):
        if (
            atom.kind == "choice"
        ):  # Its options are multiplied, so that products have plain factors.
            test, *options = atom.args
            rest = terms.collect([(atoms[:k] + atoms[k + 1 :], 1)])
            return _text(terms.choice(test, *(terms.multiply(x, rest) for x in options)))
    own = _name(atoms)
    return _defined(own, f"(= {own} (* {_atom(atoms[0])} {_monomial(atoms[1:])}))")


@cache
def _text(part: Term | Atom | Condition) -> str:
    if isinstance(part, int):
        return str(part) if part >= 0 else f"(- {-part})"
    if isinstance(part, Atom):
        return _atom(part)
    if isinstance(part, Condition):
        subject = f"{_text(part.term)} 0" if part.is_literal else " ".join(map(_text, part.parts))
        return f"({part.kind} {subject})"
    addends = (
        f"(* {_text(c)} {_monomial(atoms)})" if atoms else _text(c) for atoms, c in part.terms
    )
    return f"(+ 0 {' '.join(addends)})"
