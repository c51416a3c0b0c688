"""Upper bounds on integers that come from data, from the arithmetic that made them."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.ir import scalar, sizes
from eqsat.ir.compute import Generic, Reduce, element, generic
from eqsat.ir.movement import View
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

Bounds = tuple[bool, "Size | None"]
"""Whether a value is never negative, and the most that it can be."""

_UNKNOWN: Bounds = False, None
_DEEPEST = 8
"""How many ops back a bound is looked for."""


def upper_bound(x: Tensor, exact: Callable[[Tensor], Size | None]) -> Size | None:
    """`exact` gives the rank-0 tensors that are sizes already."""

    def of_tensor(x: Tensor, depth: int) -> Bounds:
        if x.dtype.is_float or depth > _DEEPEST:
            return _UNKNOWN
        if x.dtype is DType.i1:
            return True, 1
        if not x.rank and (size := exact(x)) is not None:
            return sizes.at_most(0, size), size
        if isinstance(x, View):
            return of_tensor(x.x, depth + 1)
        if isinstance(x, Generic):
            return of_scalar(x.expression, depth)
        if isinstance(x, Reduce) and (found := x.body.combiner) and found[0] == "addi":
            [term] = Body(x.body.inputs, (found[1],))(*map(element, x.operands))
            is_count = of_tensor(generic(term, x.xs[0].shape), depth + 1) == (True, 1)
            if is_count and isinstance(x.inits[0], Fill) and not x.inits[0].value.detail:
                return _fitting(True, sizes.product(x.fold_shape), x.dtype)
        return _UNKNOWN

    def of_scalar(root: Scalar, depth: int) -> Bounds:
        found: dict[Scalar, Bounds] = {}
        for s in scalar.walk([root]):
            if s.op == "element":
                found[s] = of_tensor(s.detail, depth + 1)
            elif s.dtype.is_float or s.dtype is DType.i1:
                found[s] = _UNKNOWN if s.dtype.is_float else (True, 1)
            elif s.op == "const":
                found[s] = int(s.value) >= 0, int(s.value)
            else:
                found[s] = _step(s, [found[a] for a in s.args])
        return found[root]

    return of_tensor(x, 0)[1]


def _step(s: Scalar, args: list[Bounds]) -> Bounds:
    (is_natural, most), (_, other) = args[0], args[-1]
    known = [n for _, n in args if n is not None]
    natural = [n for is_so, n in args if is_so and n is not None]
    match s.op:
        case "extui" | "index_castui" | "trunci" if is_natural:
            return _fitting(True, most, s.dtype)
        case "extsi" | "index_cast" if s.args[0].dtype is not DType.i1:
            is_kept = is_natural or s.dtype.bits >= s.args[0].dtype.bits
            return _fitting(is_natural, most, s.dtype) if is_kept else _UNKNOWN
        case "minsi" if known:
            return all(is_so for is_so, _ in args), sizes.minimum(known[0], known[-1])
        case "minui" | "andi" if natural:
            return True, sizes.minimum(natural[0], natural[-1])
        case "maxsi":
            both = sizes.maximum(*known) if len(known) == 2 else None
            return any(is_so for is_so, _ in args), both
        case "remui" | "remsi" if args[1][0] and other is not None:
            return s.op == "remui" or is_natural, other - 1
        case "subi" if len(natural) == 2:
            return False, most
        case "addi" if len(natural) == 2:
            return _fitting(True, natural[0] + natural[1], s.dtype)
    return _UNKNOWN


def _fitting(is_natural: bool, most: Size | None, dtype: DType) -> Bounds:
    """The bounds of a result that has this type, unless it may have wrapped."""
    highest = math.inf if most is None else sizes.interval(most)[1]
    fits = highest < 1 << dtype.bits - 1 or (dtype.bits == 64 and highest == math.inf)
    return (is_natural, most) if fits else _UNKNOWN
