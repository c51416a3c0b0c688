"""Follows an element that is wanted of an op to those that are wanted of its operands."""

from __future__ import annotations

from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, estimate
from eqsat.ir.tensor import Tensor
from eqsat.loops.values import undecided


class Use(NamedTuple):
    """One place where a tensor's elements are wanted."""

    root: Tensor
    """The stored tensor whose nest wants them."""
    at: Shape
    guards: Shape
    times: float
    in_fold: bool = False
    in_table: bool = False


def whole(x: Tensor) -> Use:
    return Use(x, sizes.positions(x.shape), (), estimate(x.type.size))


def with_steps(x: Tensor, use: Use) -> Shape:
    """The position of the element, and then the step of its fold."""
    return use.at + sizes.positions(x.fold_shape, "r") if x.fold_shape else use.at


def operand_uses(x: Tensor, use: Use) -> list[Use | None]:
    """None stands for an operand that this use never reaches."""
    found: list[Use | None] = []
    for y, (at, where, each_step) in zip(x.operands, x.reads(with_steps(x, use)), strict=True):
        root, _, guards, times, in_fold, in_table = use
        if at is None:
            at, in_table = sizes.positions(y.shape, "g"), True
        if each_step:
            times, in_fold = times * estimate(sizes.product(x.fold_shape or ())), True
        if where:
            if (undecided_guards := undecided([*guards, *where])) is None:
                found.append(None)
                continue
            guards = undecided_guards
            times = int(times * (estimate(y.type.size) / max(1, estimate(x.type.size))))
        found.append(Use(root, tuple(at), guards, times, in_fold, in_table))
    return found
