"""Recognizes the reductions that are contractions."""

from __future__ import annotations

from eqsat.ir.attributes import Einsum, pick, unit_axes
from eqsat.ir.compute import Contract, Reduce, elementwise
from eqsat.ir.movement import Broadcast, Reshape, Transpose, place
from eqsat.ir.scalar import Scalar
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def as_contraction(x: Tensor) -> Tensor | None:
    """`x` as a `Contract`, where it sums products of two operands."""
    assert isinstance(x, Reduce)
    op, term = x.body.combiner or ("", None)
    if term is None or (op, term.op) not in (("addf", "mulf"), ("addi", "muli")):
        return None
    factors = [_factor(x, side) for side in term.args]
    if factors[0] is None or factors[1] is None or term.args[0] is term.args[1]:
        return None
    (lhs, lhs_axes), (rhs, rhs_axes) = factors[0], factors[1]
    shape = x.xs[0].shape
    needed = [a for a in range(len(shape)) if a in x.axes or a not in lhs_axes + rhs_axes]

    def completed(y: Tensor, axes: list[int], wanted: list[int]) -> tuple[Tensor, list[int]]:
        labels = axes + [a for a in wanted if a not in axes]
        if set(labels) - set(axes) <= set(unit_axes(shape)):
            return Reshape(y, pick(shape, labels)), labels
        return place(y, range(y.rank), pick(shape, labels)), labels

    lhs, lhs_axes = completed(lhs, lhs_axes, needed)
    rhs, rhs_axes = completed(rhs, rhs_axes, list(x.axes))
    return Contract(lhs, rhs, x.inits[0], Einsum(lhs_axes, rhs_axes, x.kept_axes))


def _factor(x: Reduce, value: Scalar) -> tuple[Tensor, list[int]] | None:
    """An operand, widened as the body widens it, and the loop of each of its axes."""
    leaf = value.args[0] if value.op in ("extf", "extsi", "extui") else value
    if leaf.op != "arg" or value.dtype is DType.i1:
        return None
    y = x.xs[leaf.detail]
    axes = list(range(y.rank))
    if isinstance(y, Broadcast):
        axes, y = list(y.spread.source_axes), y.x
    if isinstance(y, Transpose):
        axes, y = [axes[y.order.index(k)] for k in range(y.rank)], y.x
    return (y if leaf is value else elementwise(value.op, y, to=value.dtype)), axes
