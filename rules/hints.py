"""What the algebra must know of how a program uses its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from enum import Flag, auto

from eqsat.dsl import *

from .products import is_reduction, multiplies, only

_REMEMBERED = 16
"""How many of a long product's factors are compared with the next."""


def _used_twice(order: Sequence[Tensor]) -> dict[Tensor, bool]:
    uses = Counter(y for x in order for y in set(x.operands))
    return {x: True for x in order if uses[x] > 1}


@analysis(given=_used_twice)
def is_shared(x: Tensor) -> bool:
    """Whether the input uses it twice, so that doing without it once saves nothing."""
    return isinstance(x, View) and is_shared(x.x)


def _squared(order: Sequence[Tensor]) -> dict[Tensor, bool]:
    factors: dict[Tensor, list[Tensor]] = {}
    found: dict[Tensor, bool] = {}
    for x in order:
        own = [y for operand in _multiplied(x) for y in factors[operand]][-_REMEMBERED:]
        differences = [y for y in own if isinstance(y, Generic) and y.expression.op == "subf"]
        twice = [y for y, count in Counter(own).items() if count > 1]
        found |= dict.fromkeys(twice + differences * (len(differences) > 1), True)
        is_same = isinstance(x, View) and not isinstance(x, Slice)
        factors[x] = own if is_same else [*dict.fromkeys(own), x]
    return found


def _multiplied(x: Tensor) -> list[Tensor]:
    match x:
        case Generic():
            return _factors_in(x.expression)
        case Contract():
            return [x.lhs, x.rhs]
        case Reduce() if is_reduction(x) and x.body.combiner:
            term = Body(x.body.inputs, (x.body.combiner[1],))
            return _factors_in(term(*map(element, x.operands))[0])
    return [x.x] if isinstance(x, View) else []


def _factors_in(root: Scalar) -> list[Tensor]:
    found: dict[Scalar, list[Tensor]] = {}
    for s in scalar.walk([root]):
        parts = {"mulf": s.args, "negf": s.args, "divf": s.args[:1]}.get(s.op, ())
        parts = s.args[:1] * 2 if s.op in ("powf", "fpowi") else parts
        own = [s.detail] if s.op == "element" else [y for a in parts for y in found[a]]
        found[s] = own[-_REMEMBERED:]
    return found[root]


@analysis(given=_squared)
def is_squared(x: Tensor) -> bool:
    """Whether the input multiplies it by itself, or it is one of two differences in a product.

    To multiply both out would square their cancellation, and so only `real` may start on one.
    """
    return isinstance(x, View) and is_squared(x.x)


class Addends(Flag):
    """What a value is a sum of. One that is no sum is its own addend."""

    ROUNDED = auto()
    """A product, whose rounding is as large as what the sum could lose by being multiplied out."""
    COSTLY = auto()
    """A contraction or a broadcast that nothing else uses, of which a thin product needs less."""
    WEIGHTED = auto()
    """A contraction with a constant, which other constants can be multiplied into."""


@analysis(meet=Addends.__or__, facts=[is_shared, is_constant])
def addends(x: Tensor) -> Addends:
    """The kinds of term that it is a sum of."""

    def of_operand(y: Tensor) -> Addends:
        return addends(y) & Addends.ROUNDED if is_shared(y) else addends(y)

    match x:
        case Contract():
            is_weighted = is_constant(x.lhs) or is_constant(x.rhs)
            return Addends.ROUNDED | Addends.COSTLY | Addends(is_weighted * Addends.WEIGHTED.value)
        case Broadcast():
            return Addends.COSTLY
        case Reshape() | Transpose() | Slice():
            return of_operand(x.x)
        case Generic() if multiplies(x) and len(x.xs) > 1:
            are_costly = all(Addends.COSTLY in of_operand(y) for y in x.xs)
            return Addends.ROUNDED | Addends(are_costly * Addends.COSTLY.value)
        case Generic() if multiplies(x) or only(x, "addf", "subf", "addi", "subi"):
            found = Addends(0)
            for y in x.xs:
                found |= of_operand(y)
            return found
    return Addends(0)
