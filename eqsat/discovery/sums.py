"""Solves for the last ops: a formula as a sum of a few terms, each with a coefficient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from itertools import product

import numpy as np

from eqsat.discovery.samples import SIDE, Coarse, Samples
from eqsat.discovery.terms import Formula, Term, applied, literal
from eqsat.ir.attributes import replaced
from eqsat.ir.types import Array

_MOST_PICKS, _MOST_TERMS = 14, 6
_EXACT = 1e-9
_OTHER_SIDE = 5
_LARGEST_RATIO = 64
_COARSE_DRAWS = 32


def spanning(columns: Array, target: Array) -> list[int] | None:
    """A few rows of which `target` is a combination, by orthogonal least squares.

    Of rows that serve alike, the earlier are taken.
    """
    rest = columns / np.linalg.norm(columns, axis=1, keepdims=True)
    residual, picked = target / np.linalg.norm(target), []
    for _ in range(_MOST_PICKS):
        lengths = np.sqrt(np.einsum("ij,ij->i", rest, rest))
        scores = np.where(lengths > 1e-6, abs(rest @ residual) / np.maximum(lengths, 1e-6), 0)
        if not scores.any():
            return None
        picked.append(best := int(np.argmax(scores >= scores.max() * (1 - 1e-7))))
        direction = rest[best] / lengths[best]
        residual = residual - direction * (direction @ residual)
        if np.linalg.norm(residual) < _EXACT:
            weights = _weights(columns[picked], target)
            if weights is None:
                return None
            shares = abs(weights) * np.linalg.norm(columns[picked], axis=1) / np.linalg.norm(target)
            needed = sorted(k for k, share in zip(picked, shares) if share > 1e-7)
            return needed if len(needed) <= _MOST_TERMS else None
        rest -= np.outer(rest @ direction, direction)
    return None


def as_sum(terms: Sequence[Term], samples: Samples) -> Term | None:
    """The sum of multiples of the terms that is the formula at every size, if there is one.

    A coefficient is a small ratio, times powers of the sizes and of the formula's literals.
    """
    formula, fits = samples.formula, []
    for dim in (None, *range(len(samples.sides))):
        sides = samples.sides if dim is None else replaced(samples.sides, dim, _OTHER_SIDE)
        other = Samples(formula, 4 * _MOST_TERMS, sides, is_positive=samples.is_positive)
        weights = _weights(np.array([other.column(t) for t in terms]), other.column(formula.term))
        if weights is None:
            return None
        fits.append(weights)
    signed = []
    for term, (weight, *others) in zip(terms, zip(*fits)):
        powers = [round(math.log(abs(w / weight) or 1, _OTHER_SIDE / SIDE)) for w in others]
        if not np.allclose(others, [weight * (_OTHER_SIDE / SIDE) ** p for p in powers], 1e-6, 0):
            return None
        if not (factors := _factors(abs(weight) / SIDE ** sum(powers), formula)):
            return None
        sizes = (
            Term("size", (), (), formula.dims.index(dim)) if p else term
            for dim, p in enumerate(powers)
        )
        signed.append((weight < 0, _scaled(term, [*factors, *zip(sizes, powers)])))
    (is_negative, total), *rest = sorted(signed, key=lambda pair: pair[0])
    total = applied("neg", total) if is_negative else total
    for is_negative, term in rest:
        total = applied("sub" if is_negative else "add", total, term)
    is_true = _holds_at_every_scale(total, terms, samples) and _holds_at_literals(terms, samples)
    return total if is_true else None


def _holds_at_literals(terms: Sequence[Term], samples: Samples) -> bool:
    """No random number is 12345, or near it. So the terms must serve with small literals too."""
    for seed in range(_COARSE_DRAWS):
        coarse = Coarse(samples.formula, 4 * _MOST_TERMS, seed, is_positive=samples.is_positive)
        rows = np.array([coarse.column(term) for term in (samples.formula.term, *terms)], float)
        target, *columns = rows[:, np.isfinite(rows).all(0)]
        if target.any() and _weights(np.array(columns), target) is None:
            return False
    return True


def _holds_at_every_scale(total: Term, terms: Sequence[Term], samples: Samples) -> bool:
    """Numbers near 1 miss a clip at 1,000, and an epsilon in a divisor."""
    scales = np.repeat(10.0 ** np.arange(-40, 41), 4)
    scaled = Samples(samples.formula, len(scales), is_positive=samples.is_positive, scale=scales)
    old, new = scaled.column(samples.formula.term), scaled.column(total)
    largest = np.max([abs(scaled.column(term)) for term in (total, *terms)], 0)
    return not (np.isfinite(old) & np.isfinite(new) & (abs(old - new) > 1e-6 * largest)).any()


def _weights(columns: Array, target: Array) -> Array | None:
    if not (np.isfinite(columns).all() and np.isfinite(target).all()):
        return None
    weights: Array = np.linalg.lstsq(columns.T, target)[0]
    is_exact = np.linalg.norm(weights @ columns - target) <= 100 * _EXACT * np.linalg.norm(target)
    return weights if is_exact and weights.any() else None


def _factors(weight: float, formula: Formula) -> list[tuple[Term, int]] | None:
    """Literals with their powers."""
    numbers = {t.detail for t in formula.term.parts() if t.op == "literal" and t.kind == "number"}
    values = sorted({abs(n) for n in numbers if math.isfinite(n)} - {0, 1})[:3]
    options = sorted(product(range(-2, 3), repeat=len(values)), key=lambda ps: sum(map(abs, ps)))
    for powers in options:
        rest = weight / math.prod(float(n) ** p for n, p in zip(values, powers))
        ratio = Fraction(rest).limit_denominator(_LARGEST_RATIO)
        if ratio.numerator <= _LARGEST_RATIO and math.isclose(ratio, rest, rel_tol=1e-9):
            found = [(ratio.numerator, 1), (ratio.denominator, -1), *zip(values, powers)]
            return [(literal(n), power * (n != 1)) for n, power in found]
    return None


def _scaled(term: Term, factors: Sequence[tuple[Term, int]]) -> Term:
    above = [factor for factor, power in factors for _ in range(power)]
    below = [factor for factor, power in factors for _ in range(-power)]
    # A multiple of 1 is its coefficient.
    above += [term] * (not above or (term.op, term.detail) != ("literal", 1))
    scaled = reduce(lambda a, b: applied("mul", a, b), above)
    return reduce(lambda a, b: applied("div", a, b), below, scaled)
