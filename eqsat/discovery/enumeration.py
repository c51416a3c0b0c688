"""Enumerates terms from the smallest up, and keeps the cheapest of those that evaluate alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from eqsat.discovery.samples import SIDE, Samples
from eqsat.discovery.subgraphs import ACCESS
from eqsat.discovery.terms import (
    FOLDS,
    FUNCTIONS,
    PRODUCTS,
    REDUCTIONS,
    Labels,
    Term,
    applied,
)
from eqsat.ir.types import Array

GAIN = 0.85
"""A term must take at most this share of the steps of one that it replaces."""
_MOST_LABELS = 5
_START = 64
"""The steps that any op takes, however small, so that the plainer of two terms wins."""
_SCAN = 24
_FIELD = 8
"""The bits of each counter in `Entry.uses`."""
_ARITHMETIC = {"add", "sub", "mul", "square", "neg"}


class Entry(NamedTuple):
    term: Term
    value: Array
    steps: int
    uses: int
    """How often each argument and function occurs, as counters side by side in one number."""
    degrees: tuple[int, ...]
    """How often each argument is multiplied in."""
    is_known: bool


class Enumerator:
    """No term uses an argument more than the formula does. Sums of terms are found later."""

    def __init__(self, samples: Samples, most_steps: float) -> None:
        self._samples, self.most_steps = samples, most_steps
        self._formula = formula = samples.formula
        self._out = set(formula.out_labels)
        self._functions = sorted(formula.ops & FUNCTIONS.keys() - _ARITHMETIC - {"where", "number"})
        numbers = {t.op for t in formula.term.parts() if t.kind == "number"}
        self._unary = [f for f in self._functions if "{1}" not in FUNCTIONS[f].source]
        self._binary = [f for f in self._functions if f not in self._unary and f in numbers]
        self._binary += ["div"] * ("exp" in numbers and "div" not in numbers)
        steps = [*self._unary, *self._binary, "literal", "scan"]
        self._counted = [*range(len(formula.arguments)), *steps]
        whole = self.entry(formula.term)
        self._degrees = whole.degrees
        self._signs = sum(map(self._one, self._counted)) << _FIELD - 1
        # A function may come to stand at each of its operands, as in exp(x) * exp(y).
        spare = sum(map(self._one, steps))
        self._room = whole.uses + spare + self._signs
        self._indices = [
            self.entry(t)
            for t in formula.term.parts()
            if t.kind == "index" and t.labels and t.op != "range"
        ]
        self._weights = np.random.default_rng(0).uniform(1, 2, samples.count * SIDE**_MOST_LABELS)
        self._seen: dict[tuple[Labels, str], int] = {}
        self._levels: list[dict[int, list[Entry]]] = []
        self._fresh: dict[tuple[Labels, str], Entry] = {}
        self.results: dict[tuple[Labels, str], Entry] = {}
        """Those with only the result's labels, which may be terms of a sum that equals it."""
        self.tried = 0

    def entry(self, term: Term) -> Entry:
        operands = [self.entry(arg) for arg in term.args]
        return self._entry(term, operands, self._steps(term, operands))

    def grow(self, *, is_last_op: bool) -> Iterator[None]:
        """Add the next size's terms that may be results, or else the others. It pauses often."""
        for term, operands in self._candidates(len(self._levels), is_last_op):
            self.tried += 1
            if not self.tried % 256:
                yield
            if (
                len(term.labels) <= _MOST_LABELS
                and (steps := self._steps(term, operands)) <= self.most_steps
            ):
                self._offer(self._entry(term, operands, steps))
        if not is_last_op:
            self._levels.append(defaultdict(list))
            for entry in self._fresh.values():
                self._levels[-1][entry.uses].append(entry)
            self._fresh = {}

    @property
    def is_exhausted(self) -> bool:
        """Whether no larger term can be made of those that there are."""
        largest = max((k for k, level in enumerate(self._levels) if level), default=0)
        return len(self._levels) > 2 * largest + 1

    def _offer(self, entry: Entry) -> None:
        flat = entry.value.ravel()
        mark = float(flat @ self._weights[: flat.size])
        if not 1e-9 < abs(mark) < 1e12:
            return
        key = tuple(sorted({*entry.term.labels})), f"{mark:.9e}"
        if entry.steps < self._seen.get(key, np.inf) * (1 if key in self._fresh else GAIN):
            self._seen[key], self._fresh[key] = entry.steps, entry
            if self._out.issuperset(key[0]) and entry.term.op not in ("add", "sub"):
                self.results[key] = entry

    def _one(self, counted: object) -> int:
        return 1 << _FIELD * self._counted.index(counted) if counted in self._counted else 0

    def _has_room(self, uses: int) -> bool:
        return (self._room - uses) & self._signs == self._signs

    def _entry(self, term: Term, operands: Sequence[Entry], steps: int) -> Entry:
        value = self._samples.step(term, [operand.value for operand in operands])
        arguments = self._formula.arguments
        if not operands:
            is_argument = term.op == "argument"
            degrees = tuple(int(is_argument and k == term.detail) for k in range(len(arguments)))
            uses = self._one(term.detail if is_argument else "literal")
            return Entry(
                term,
                value,
                steps,
                uses,
                degrees,
                not is_argument or arguments[term.detail].is_known,
            )
        operands = [*operands] * (2 if term.op == "square" else 1)
        uses = sum(operand.uses for operand in operands) + self._one(
            "scan" if term.op == "cumsum" else term.op
        )
        degrees = tuple(
            map(sum if term.op in PRODUCTS else max, zip(*(x.degrees for x in operands)))
        )
        return Entry(term, value, steps, uses, degrees, all(x.is_known for x in operands))

    def _steps(self, term: Term, operands: Sequence[Entry]) -> int:
        elements, op = self._formula.elements(term.labels), term.op
        if not operands:
            return ACCESS * elements if op == "argument" else elements
        if all(operand.is_known for operand in operands):
            return _START + ACCESS * elements
        before = _START + sum(operand.steps for operand in operands)
        if op in FOLDS:
            return before + ACCESS * elements + elements * self._formula.elements(term.detail)
        if op == "take" and not term.args[0].args:
            before -= operands[0].steps
        return before + elements * (
            FUNCTIONS[op].work if op in FUNCTIONS else _SCAN if op == "cumsum" else 2 * ACCESS
        )

    def _candidates(self, size: int, is_last_op: bool) -> Iterator[tuple[Term, Sequence[Entry]]]:
        def is_wanted(term: Term) -> bool:
            return self._out.issuperset(term.labels) == is_last_op

        if size < 2:
            terms = self._leaves() if size == 0 else self._seeds()
            yield from ((t, list(map(self.entry, t.args))) for t in terms if is_wanted(t))
        for entries in self._levels[size - 1].values() if size else ():
            for a in entries:
                yield from (found for found in self._of_one(a) if is_wanted(found[0]))
        for small in range((size + 1) // 2):
            for a, b in self._pairs(small, size - 1 - small):
                yield from self._of_two(a, b, is_last_op)

    def _leaves(self) -> Iterator[Term]:
        """Each argument along any labels of its dims, and the formula's other leaves."""
        dims = self._formula.dims
        for leaf in self._formula.term.parts():
            if leaf.kind == "number" and not leaf.args:
                options = (
                    [k for k in range(len(dims)) if dims[k] == dims[own]] for own in leaf.labels
                )
                may_repeat = "band" in self._formula.ops or len({*leaf.labels}) < len(leaf.labels)
                for labels in product(*options):
                    if may_repeat or len({*labels}) == len(labels):
                        yield Term(leaf.op, (), labels, leaf.detail)

    def _seeds(self) -> Iterator[Term]:
        """A part of the formula counts as one op, so that a large one can be built on."""
        return (t for t in self._formula.term.parts() if t.args and t.kind == "number")

    def _pairs(self, small: int, large: int) -> Iterator[tuple[Entry, Entry]]:
        for (i, firsts), (j, seconds) in product(
            self._levels[small].items(), self._levels[large].items()
        ):
            if self._has_room(i + j) and (small < large or i <= j):
                is_same = firsts is seconds
                for a, b in combinations(firsts, 2) if is_same else product(firsts, seconds):
                    if a.steps + b.steps <= self.most_steps or (a.is_known and b.is_known):
                        yield a, b

    def _fits_product(self, a: Entry, b: Entry) -> bool:
        return all(i + j <= most for i, j, most in zip(a.degrees, b.degrees, self._degrees))

    def _of_one(self, a: Entry) -> Iterator[tuple[Term, Sequence[Entry]]]:
        t, ops = a.term, self._formula.ops
        if not any(a.degrees) and not t.labels:
            return
        own = sorted({*t.labels})
        terms = [applied(f, t) for f in self._unary if self._has_room(a.uses + self._one(f))]
        if self._has_room(2 * a.uses) and self._fits_product(a, a):
            terms.append(applied("square", t))
        for op in (op for op in REDUCTIONS if op == "sum" or op in ops):
            terms += [
                applied(op, t, detail=labels)
                for labels in _subsets([k for k in own if k not in self._out])
            ]
        if "band" in ops and self._has_room(a.uses + self._one("scan")):
            along = {
                self._formula.dims[k]
                for b in self._formula.term.parts()
                if b.op == "band"
                for k in b.labels
            }
            scans = (
                (k, back) for k in own if self._formula.dims[k] in along for back in (False, True)
            )
            terms += [applied("cumsum", t, detail=scan) for scan in scans]
        yield from ((term, [a]) for term in terms)
        for index in self._indices:
            if {*own}.isdisjoint(index.term.labels) and self._has_room(a.uses + index.uses):
                for label in (k for k in own if k not in self._out):
                    yield applied("take", t, index.term, detail=label), [a, index]

    def _of_two(
        self, a: Entry, b: Entry, is_last_op: bool
    ) -> Iterator[tuple[Term, Sequence[Entry]]]:
        left, right = {*a.term.labels}, {*b.term.labels}
        inner, is_product = (left | right) - self._out, self._fits_product(a, b)
        for labels in _subsets(sorted(inner & left & right)) if is_product else ():
            if (len(labels) == len(inner)) == is_last_op:
                yield applied("dot", a.term, b.term, detail=labels), (a, b)
        if bool(inner) == is_last_op:
            return
        is_scaling = "size" in (a.term.op, b.term.op)
        for op in ("mul", "div") if is_scaling else ("mul", "add", "sub", *self._binary):
            if (is_product or op not in PRODUCTS) and self._has_room(
                a.uses + b.uses + self._one(op)
            ):
                yield applied(op, a.term, b.term), (a, b)
                # Outside a function, a sign is only a coefficient.
                if op == "div" or (op == "sub" and self._functions):
                    yield applied(op, b.term, a.term), (b, a)


def _subsets(labels: Sequence[int]) -> Iterator[Labels]:
    return (some for size in range(1, len(labels) + 1) for some in combinations(labels, size))
