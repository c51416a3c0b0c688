"""Reads the ops that sum and multiply as a `Product`."""

from __future__ import annotations

from dataclasses import replace

from eqsat.dsl import *

SUMS = ("addf", "addi")
PLUSES = (*SUMS, "maximumf", "minimumf")


def plus_of(dtype: DType) -> str:
    return "addf" if dtype.is_float else "addi"


def is_reduction(op: Reduce) -> bool:
    """Whether it is a sum in some semiring."""
    return op.body.combiner is not None and op.body.combiner[0] in PLUSES


def only(op: Generic, *steps: str) -> bool:
    """Whether a generic's body is made of these ops, with no value used twice."""
    used = [a for step in op.body.steps for a in step.args if a.args]
    is_tree = len(set(used)) == len(used) and op.dtype is not DType.i1
    return is_tree and {step.op for step in op.body.steps} <= {*steps} and bool(op.body.steps)


def multiplies(op: Generic) -> bool:
    return only(op, "mulf", "muli", "negf")


def alone(x: Tensor, plus: str) -> Product:
    axes = tuple(range(x.rank))
    return Product.of([Factor(x, axes)], axes, x.shape, plus, x.dtype)


def of_fold(op: Contract | Reduce) -> Product:
    """All of it but its initial value."""
    if isinstance(op, Contract):
        factors = Factor(op.lhs, op.einsum.lhs), Factor(op.rhs, op.einsum.rhs)
        return Product.of(factors, op.einsum.out, op.extents, plus_of(op.dtype), op.dtype)
    assert op.body.combiner
    plus, term = op.body.combiner
    [value] = Body(op.body.inputs, (term,))(*map(element, op.operands))
    return replace(alone(generic(value, op.xs[0].shape), plus), out=op.kept_axes)


def of_generic(op: Generic, plus: str) -> Product:
    """For a body that only multiplies, in the sense of the semiring."""
    product, pending = alone(op, plus).with_factors(()), [op.expression]
    for s in pending:
        if s.op == "element":
            product = product.with_factors([*product.factors, Factor(s.detail, product.out)])
        elif s.op in ("const", "negf"):
            product = product.scaled(s if s.op == "const" else scalar.const(-1, s.dtype))
        pending += s.args
    return product


def started(op: Contract | Reduce, total: Tensor, *, exactly: bool = False) -> Tensor:
    """`total` combined with the op's initial value. Unless `exactly`, a zero's sign may change."""
    init, plus = op.operands[-1], of_fold(op).plus
    nothing = 0 if plus in SUMS else neutral(plus, op.dtype)
    is_nothing = value_range(init)[:3] == (nothing, nothing, False)
    is_needed = not is_nothing or (exactly and plus == "addf")
    return elementwise(plus, total, init) if is_needed else total
