"""Evaluates terms on random arguments of small sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.discovery.terms import FUNCTIONS, REDUCTIONS, Formula, Labels, Term
from eqsat.ir.types import Array

SIDE = 3
"""Every dim's size while terms are compared. What holds only there fails the later tests."""
_NEAR = 3


class Samples:
    """A value has an axis for the samples, and then one for every label, of length 1 if unused."""

    def __init__(
        self,
        formula: Formula,
        count: int,
        sides: Sequence[int] = (),
        *,
        is_positive: bool = False,
        scale: Array | float = 1.0,
        decades: float = 0,
    ) -> None:
        """`scale` is the size of the numbers, in all samples or in each, give or take `decades`."""
        self.formula, self.count, self.is_positive = formula, count, is_positive
        self.sides = tuple(sides) or (SIDE,) * len(formula.extents)
        self._lengths = [self.sides[dim] for dim in formula.dims]
        self._values: dict[Term, Array] = {}
        rng, self._arguments = np.random.default_rng([count, *self.sides]), list[Array]()
        for argument in formula.arguments:
            shape = (count, *(self.sides[dim] for group in argument.dims for dim in group))
            signs = rng.choice([-1, 1], shape)
            numbers = rng.uniform(0.3, 1.7, shape) * (1 if is_positive else signs)
            numbers *= 10 ** rng.uniform(-decades, decades, shape)
            drawn = {
                "number": (numbers.T * scale).T,
                "index": rng.integers(-1, max(self.sides, default=0) + 1, shape) * 1.0,
                "truth": signs > 0,
            }
            self._arguments.append(drawn[argument.kind])

    def of(self, term: Term) -> Array:
        if term not in self._values:
            self._values[term] = self.step(term, [self.of(arg) for arg in term.args])
        return self._values[term]

    def column(self, term: Term) -> Array:
        """Its value at each element of the formula's result, in each sample."""
        return np.broadcast_to(self.of(term), self._shape(self.formula.out_labels)).ravel()

    def step(self, term: Term, operands: Sequence[Array]) -> Any:
        """The value of a term, from those of its operands."""
        op, detail = term.op, term.detail
        if op in FUNCTIONS:
            return FUNCTIONS[op].compute(*operands)
        if op == "dot":
            return np.sum(operands[0] * operands[1], _axes(detail), keepdims=True)
        if op in REDUCTIONS:
            return REDUCTIONS[op](operands[0], _axes(detail), keepdims=True)
        if op == "cumsum":
            [axis], flipped = _axes(detail[:1]), _axes(detail[:1] * detail[1])
            return np.flip(np.cumsum(np.flip(operands[0], flipped), axis), flipped)
        if op == "take":
            rows = (np.take(operands[0], [k], 1 + detail) for k in range(self._lengths[detail]))
            return np.sum([row * (operands[1] == k) for k, row in enumerate(rows)], 0)
        return np.broadcast_to(self._leaf(term), self._shape(term.labels))

    def _leaf(self, term: Term) -> Any:
        at = [self._along(1 + label, self._lengths[label]) for label in term.labels]
        match term.op:
            case "argument":
                return self._arguments[term.detail][self._along(0, self.count), *at]
            case "size":
                return float(self._lengths[term.detail])
            case "range":
                start, step = map(self._number, term.detail)
                return start + step * at[0]
            case "band":
                (low, high), offset = term.detail, at[1] - at[0]
                edges = (-np.inf if low is None else low), (np.inf if high is None else high)
                return (offset.clip(*edges) == offset) * 1.0
        return self._number(term.detail)

    def _number(self, written: float) -> float:
        return float(written)

    def _along(self, axis: int, length: int) -> Array:
        return np.arange(length).reshape(
            [-1 if k == axis else 1 for k in range(1 + len(self._lengths))]
        )

    def _shape(self, labels: Labels) -> tuple[int, ...]:
        return (self.count, *(n if k in labels else 1 for k, n in enumerate(self._lengths)))


class Coarse(Samples):
    """Halves up to 3, among which there are zeros and ties. Each literal becomes one of them."""

    def __init__(self, formula: Formula, count: int, seed: int, *, is_positive: bool) -> None:
        super().__init__(formula, count, is_positive=is_positive)
        self._rng, self._stand_ins = np.random.default_rng(seed), dict[float, float]()
        for k, argument in enumerate(formula.arguments):
            if argument.kind == "number":
                halves = self._rng.integers(-2 * _NEAR, 2 * _NEAR + 1, self._arguments[k].shape)
                self._arguments[k] = np.asarray(abs(halves) if is_positive else halves) / 2

    def _number(self, written: float) -> float:
        size = abs(float(written))
        if not math.isfinite(size) or (size <= _NEAR and (2 * size).is_integer()):
            return float(written)
        drawn = self._stand_ins.setdefault(size, float(self._rng.integers(1, _NEAR + 1)))
        return math.copysign(drawn, written)


def _axes(labels: Labels) -> Labels:
    return tuple(1 + label for label in labels)
