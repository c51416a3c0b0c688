"""Looks for cheaper terms that equal a formula."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from eqsat.discovery.enumeration import GAIN, Enumerator
from eqsat.discovery.samples import SIDE, Samples
from eqsat.discovery.stability import level_needed
from eqsat.discovery.subgraphs import Subgraph
from eqsat.discovery.sums import as_sum, spanning
from eqsat.discovery.terms import Formula, Term, literal
from eqsat.ir.types import Array
from eqsat.rewrite.numerics import LEVELS, Numerics, allows

_MOST_LABELS, _LARGEST = 9, 6
_EQUATIONS, _MOST_COLUMNS = 256, 4000
_WIDER = 3
"""Sums are solved for with the cheapest terms first, and then with those this much dearer."""
_NEAR_BEST = 1.3


class Form(NamedTuple):
    term: Term
    steps: int
    numerics: Numerics
    reason: str
    """Why it needs `real`, if it does."""


class Search:
    def __init__(self, subgraph: Subgraph, formula: Formula, numerics: Numerics) -> None:
        self._subgraph, self._formula = subgraph, formula
        self._numerics = max(numerics, "fast", key=LEVELS.index)
        self._forms: dict[Numerics, Form] = {}
        self._solved: set[tuple[Term, ...]] = set()
        self.is_complete = True
        """Whether it tried every term that it would, however much effort it was allowed."""

    def forms(self, effort: int, is_late: Callable[[], bool]) -> list[Form]:
        """The best at each level, lowest first. `effort` is how many terms it may try."""
        with np.errstate(all="ignore"):
            if len(self._formula.dims) <= _MOST_LABELS and (samples := self._samples()):
                self._run(samples, effort, is_late)
        forms = [self._forms[level] for level in LEVELS if level in self._forms]
        return [f for k, f in enumerate(forms) if all(f.steps < GAIN * g.steps for g in forms[:k])]

    def _samples(self) -> Samples | None:
        """Of either sign, unless the formula is then undefined."""
        count = max(8, _EQUATIONS // SIDE ** len(self._formula.out_labels))
        for is_positive in (False, True):
            samples = Samples(self._formula, count, is_positive=is_positive)
            if np.isfinite(target := samples.column(self._formula.term)).all() and target.any():
                return samples
        return None

    def _run(self, samples: Samples, effort: int, is_late: Callable[[], bool]) -> None:
        few = Samples(self._formula, 2, is_positive=samples.is_positive)
        terms = Enumerator(few, GAIN * self._subgraph.steps)
        if not self._subgraph.has_diagonal:  # Its term would skip work that the program does.
            terms.most_steps = GAIN * terms.entry(self._formula.term).steps
        for _ in range(_LARGEST + 1):
            for is_last_op in (True, False):
                is_cut = any(
                    terms.tried > effort or is_late() for _ in terms.grow(is_last_op=is_last_op)
                )
                if is_last_op and not is_late():
                    self._solve(terms, samples)
                if terms.most_steps <= _NEAR_BEST * GAIN * self._subgraph.least_steps:
                    return
                if is_cut:
                    self.is_complete = False
                    return
            if terms.is_exhausted:
                return

    def _solve(self, terms: Enumerator, samples: Samples) -> None:
        for parts in _sums(terms, samples):
            if parts not in self._solved:
                self._solved.add(parts)
                if total := as_sum(parts, samples):
                    self._offer(
                        Form(total, terms.entry(total).steps, *level_needed(total, samples)), terms
                    )

    def _offer(self, form: Form, terms: Enumerator) -> None:
        if form.steps <= terms.most_steps:
            if form.steps < GAIN * self._forms.setdefault(form.numerics, form).steps:
                self._forms[form.numerics] = form
            if allows(self._numerics, form.numerics):
                terms.most_steps = GAIN * form.steps


def _sums(terms: Enumerator, samples: Samples) -> Iterator[tuple[Term, ...]]:
    entries = sorted(terms.results.values(), key=lambda entry: entry.steps)[:_MOST_COLUMNS]
    found = [(0, literal(1)), *((e.steps, e.term) for e in entries if e.steps <= terms.most_steps)]
    columns: Array = np.array([samples.column(term) for _, term in found], float)
    usable = np.flatnonzero(np.isfinite(columns).all(1) & columns.any(1))
    found, columns = [found[k] for k in usable], columns[usable]
    target, steps, count = samples.column(samples.formula.term), [n for n, _ in found], 1
    while count < len(found) and steps[count] <= terms.most_steps:
        count = bisect_right(steps, _WIDER * steps[count])
        if rows := spanning(columns[:count], target):
            yield tuple(found[k][1] for k in rows)
