"""What the algebra must know of how a program uses its values."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from enum import Flag, auto

from eqsat.dsl import *

from .products import is_reduction, multiplies, only

_REMEMBERED = 16
"""How many of a long product's factors are compared with the next."""


def _used_twice(order: Sequence[Tensor]) -> dict[Tensor, bool]:
    """Slices count as one use, since each may take a part of its own."""
    uses = Counter(y for x in order if not isinstance(x, Slice) for y in set(x.operands))
    uses.update({x.x for x in order if isinstance(x, Slice)})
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
        differences = [y for y in own if isinstance(y, Generic) and y.body.results[0].op == "subf"]
        twice = [y for y, count in Counter(own).items() if count > 1]
        found |= dict.fromkeys(twice + differences * (len(differences) > 1), True)
        factors[x] = own if own and isinstance(x, View) else [*dict.fromkeys(own), x]
    return found


def _multiplied(x: Tensor) -> list[Tensor]:
    match x:
        case Generic():
            return [x.xs[k] for k in _factors_in(x.body.results[0])]
        case Contract():
            return [x.lhs, x.rhs]
        case Reduce() if is_reduction(x) and x.body.combiner:
            return [x.operands[k] for k in _factors_in(x.body.combiner[1])]
    return [x.x] if isinstance(x, View) and not isinstance(x, Slice) else []


def _factors_in(root: Scalar) -> list[int]:
    """The positions of the arguments that it multiplies."""
    found: dict[Scalar, list[int]] = {}
    for s in scalar.walk([root]):
        parts = {"mulf": s.args, "negf": s.args, "divf": s.args[:1]}.get(s.op, ())
        parts = s.args[:1] * 2 if s.op in ("powf", "fpowi") else parts
        own = [s.detail] if s.op == "arg" else [y for a in parts for y in found[a]]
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
    """A contraction or an outer product, of which a thin product needs less."""
    WEIGHTED = auto()
    """A contraction with a constant, which other constants can be multiplied into."""
    REPEATED = auto()
    """Broadcasts, and nothing else."""


@analysis(meet=Addends.__or__, facts=[is_shared, is_constant])
def addends(x: Tensor) -> Addends:
    """The kinds of term that it is a sum of.

    A term with another use counts for nothing: it is computed anyway, and may be what `x` centres.
    """
    kinds = [addends(y) & (Addends.REPEATED if is_shared(y) else ~Addends(0)) for y in x.operands]
    repeated = Addends.REPEATED if all(Addends.REPEATED in kind for kind in kinds) else Addends(0)
    match x:
        case Contract() if is_constant(x.lhs) or is_constant(x.rhs):
            return Addends.ROUNDED | Addends.COSTLY | Addends.WEIGHTED
        case Contract():
            return Addends.ROUNDED | Addends.COSTLY
        case Broadcast():
            return Addends.REPEATED
        case Reshape() | Transpose() | Slice():
            return kinds[0]
        case Generic() if multiplies(x) and len(x.xs) > 1:
            return Addends.ROUNDED | (Addends.COSTLY | repeated if repeated else repeated)
        case Generic() if multiplies(x) or only(x, "addf", "subf", "addi", "subi"):
            return functools.reduce(Addends.__or__, kinds) & ~Addends.REPEATED | repeated
    return Addends(0)
