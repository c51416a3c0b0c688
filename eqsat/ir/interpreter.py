"""Runs tensors op by op, with no optimization."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from eqsat.ir.control import Control, substituted
from eqsat.ir.graph import postorder
from eqsat.ir.primitives import ProgramError
from eqsat.ir.regions import Closed, enclosed
from eqsat.ir.sizes import evaluate
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array


def compute(
    roots: Sequence[Tensor], given: Mapping[Tensor, Array] | None = None, sizes: Sizes | None = None
) -> list[Array]:
    """The values of `roots`. They may be views of one another, or of what was `given`."""
    values: dict[Tensor, Any] = dict(given or {})
    order = postorder(roots, lambda x: () if x in values else x.operands)
    order = [x for x in order if x not in values]
    if any(isinstance(x, Control) for x in order):
        new: dict[Tensor, Tensor] = {
            x: Parameter(f"given{k}", x.type) for k, x in enumerate(values)
        }
        closed = enclosed(substituted(roots, new, lambda _: False))
        return compute(closed, {new[x]: value for x, value in values.items()}, sizes)
    uses = Counter([*roots, *(operand for x in order for operand in x.operands)])
    with np.errstate(all="ignore"):
        for x in order:
            operands = [values[y] for y in x.operands]
            if isinstance(x, Closed):
                values[x] = _run(x, sizes or {}, operands)
            else:
                values[x] = x.evaluated(sizes or {}, *operands)
            del operands
            for operand in x.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[root] for root in roots]


def _run(x: Closed, sizes: Sizes, operands: Sequence[Array]) -> Sequence[Array]:
    form, heads = x.form, operands[: len(x.heads)]
    captured = dict(zip(form.captured, operands[len(heads) :]))
    if form.kind == "Branch":
        return compute(form.bodies[not heads[0]], captured, sizes)
    if form.kind == "Let":
        sizes = {**sizes, **{s.name: int(value) for s, value in zip(form.names, heads)}}
        for check in form.checks:
            if not evaluate(check.condition, sizes):
                raise ProgramError(check.message)
        return compute(form.bodies[0], captured, sizes)
    for trip in count() if form.count is None else range(evaluate(form.count, sizes)):
        known = captured | dict(zip(form.carried, heads)), {**sizes, form.counter: trip}
        if not all(compute(test, *known)[0] for test in form.bodies[1:]):
            break
        heads = compute(form.bodies[0], *known)
    return heads
