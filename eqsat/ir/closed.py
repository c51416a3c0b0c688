"""A loop, a branch or a `Let` whose bodies are programs of their own, and what it means."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.ir.function import Check
from eqsat.ir.graph import postorder
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sizes import NOMINAL_SIZE, Size, Symbol, estimate, evaluate
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import STAND_IN, Array, TensorType

_UNKNOWN_TRIPS = NOMINAL_SIZE


@dataclass(frozen=True)
class Form:
    """All of an op with bodies but its operands."""

    kind: str
    """`Loop`, `Branch` or `Let`."""
    bodies: tuple[tuple[Tensor, ...], ...]
    """As in `Control.bodies`, but over the two kinds of parameter here, and enclosed in turn."""
    captured: tuple[Tensor, ...]
    carried: tuple[Tensor, ...] = ()
    counter: str = ""
    count: Size | None = None
    parallel: bool = False
    names: tuple[Symbol, ...] = ()
    checks: tuple[Check, ...] = ()

    def __repr__(self) -> str:
        return self.kind

    @property
    def has_test(self) -> bool:
        return self.kind == "Loop" and len(self.bodies) > 1

    @property
    def trips(self) -> int:
        """How often a body usually runs."""
        return usual_trips(self.count, self.has_test) if self.kind == "Loop" else 1


def usual_trips(count: Size | None, has_test: bool) -> int:
    most = _UNKNOWN_TRIPS if count is None else max(0, estimate(count))
    return min(most, _UNKNOWN_TRIPS) if has_test else most


class Closed(Tensor, core=True):
    """`heads` are those of the `Control`, and `captured` has a value for each of the form's."""

    form: Form
    heads: tuple[Tensor, ...]
    captured: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        return STAND_IN

    @property
    def caption(self) -> str:
        return self.form.kind

    def evaluate(self, sizes: Sizes, *operands: Array) -> Any:
        """The results, which `Yielded` picks from."""
        form = self.form
        heads: Sequence[Array] = operands[: len(self.heads)]
        captured = dict(zip(form.captured, operands[len(heads) :]))
        if form.kind == "Branch":
            return run(form.bodies[not heads[0]], captured, sizes)
        if form.kind == "Let":
            sizes = {**sizes, **{s.name: int(value) for s, value in zip(form.names, heads)}}
            for check in form.checks:
                if not evaluate(check.condition, sizes):
                    raise ProgramError(check.message)
            return run(form.bodies[0], captured, sizes)
        for trip in itertools.count() if form.count is None else range(evaluate(form.count, sizes)):
            known = captured | dict(zip(form.carried, heads)), {**sizes, form.counter: trip}
            if not all(run(test, *known)[0] for test in form.bodies[1:]):
                break
            heads = run(form.bodies[0], *known)
        return heads

    def evaluated(self, values: Sizes, *operands: Array) -> Any:
        return self.evaluate(values, *operands)


def run(roots: Sequence[Tensor], given: Mapping[Tensor, Array], sizes: Sizes) -> list[Array]:
    """Evaluate enclosed tensors op by op, and drop each value after its last use."""
    values = dict(given)
    order = postorder(roots, lambda x: () if x in values else x.operands)
    order = [x for x in order if x not in values]
    uses = Counter([*roots, *(operand for x in order for operand in x.operands)])
    with np.errstate(all="ignore"):
        for x in order:
            values[x] = x.evaluated(sizes, *(values[y] for y in x.operands))
            for operand in x.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[root] for root in roots]
