"""What is known of a tensor's elements: their range, and whether they are constant or symmetric."""

from __future__ import annotations

import math
from collections.abc import Callable

from eqsat.facts.intervals import Range, either, range_of
from eqsat.ir import scalar, sizes
from eqsat.ir.assumptions import Assumption
from eqsat.ir.compute import Contract, Generic, Reduce, single_op_body, typed_op
from eqsat.ir.movement import Concat, Gather, Insert, Pad, View
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Constant, Fill, Iota, Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.rewrite.analysis import analysis

_LONGEST_BODY = 64
_WEIGHTS, _COARSE = 64, 16.0


@analysis(meet=Range.meet)
def value_range(x: Tensor) -> Range:
    """The least and greatest value that an element may have, and whether it may be NaN."""
    match x:
        case Parameter(assumed=Assumption() as assumed):
            return _assumed(assumed, x.dtype)
        case Fill():
            return Range.of_values(x.value.value, x.dtype)
        case Constant():
            return _of_constant(x)
        case Iota() if sizes.fits_in_64_bits(x.mapping.index[0]):
            return Range.of_type(x.dtype).meet(Range(*sizes.interval(x.mapping.index[0])))
        case View() if x.is_core:
            return value_range(x.x)
        case Gather():
            return value_range(x.table)
        case Pad() | Concat() | Insert():
            return either(map(value_range, x.operands))
        case Generic() if len(x.body.steps) <= _LONGEST_BODY:
            return range_of(x.body.results[0], tuple(map(value_range, x.xs)))
        case Reduce() if x.body.combiner and len(x.body.steps) <= _LONGEST_BODY:
            op, term = x.body.combiner
            return _folded(op, range_of(term, tuple(map(value_range, x.xs))), x)
        case Contract():
            [term] = single_op_body("mul", [x.dtype] * 2).results
            terms = range_of(term, (value_range(x.lhs), value_range(x.rhs)))
            return _folded(typed_op("add", x.dtype), terms, x)
    return Range.of_type(x.dtype)


@analysis()
def is_constant(x: Tensor) -> bool:
    """Whether it is the same in every call, and so can be computed ahead of them."""
    is_step = x.lacks_lowering() and bool(x.operands)
    return (x.is_fixed or is_step) and not x.symbols and all(map(is_constant, x.operands))


@analysis()
def is_symmetric(x: Tensor) -> bool:
    """Whether exchanging its last two axes changes nothing."""
    if x.rank < 2 or x.shape[-1] != x.shape[-2]:
        return False
    match x:
        case Parameter(assumed=Assumption() as assumed):
            return "symmetric" in assumed.words
        case Fill():
            return True
        case Constant():
            bits = x.array.view(f"u{x.dtype.bytes}")
            starts_so = (bits[..., :1, :] == bits[..., :, :1].swapaxes(-1, -2)).all()
            return bool(starts_so and (bits == bits.swapaxes(-1, -2)).all())
        case Generic():
            return all(map(is_symmetric, x.xs))
        case View() if x.is_core:
            *outer, i, j = at = sizes.positions(x.shape)
            here, there = x.source_index(at), x.source_index((*outer, j, i))
            mirrored = (*here[:-2], *here[:-3:-1])
            return here == there or (there == mirrored and is_symmetric(x.x))
    return False


def _of_constant(x: Constant) -> Range:
    """The ends of weights are rounded outward, so that layers have the same facts to share."""
    found = Range.of_values(x.data.flat, x.dtype)
    if not x.dtype.is_float or x.data.flat.size < _WEIGHTS or not found.is_finite:
        return found

    def rounded(end: float, step: Callable[[float], int]) -> float:
        # The last step is a product, since a power raises where it overflows.
        size = _COARSE ** (step(math.log(abs(end), _COARSE)) - 1) * _COARSE if end else 0
        return _rounded(math.copysign(size, end), x.dtype)

    low = rounded(found.low, math.floor if found.low > 0 else math.ceil)
    high = rounded(found.high, math.ceil if found.high > 0 else math.floor)
    coarse = found._replace(low=low, high=high)
    return coarse if coarse.is_finite and coarse.meet(found) == found else found


def _assumed(assumed: Assumption, dtype: DType) -> Range:
    whole, (low, high) = Range.of_type(dtype), assumed.limits(dtype)
    if not assumed.is_about_values or high > whole.high:  # Large unsigned values read as negative.
        return whole
    return Range(low, high, False, dtype.is_float and low <= 0 <= high)


def _folded(op: str, term: Range, x: Reduce | Contract) -> Range:
    start, whole = value_range(x.operands[-1]), Range.of_type(x.dtype)
    if op[:3] in ("max", "min") and not op.endswith("ui"):
        return either([start, term])
    if op not in ("addf", "addi"):
        return whole
    low, high = _total(start, term, sizes.product(x.fold_shape))
    if op == "addi":
        return Range(low, high) if whole.low <= low and high <= whole.high else whole
    # Twice the exact total covers the rounding of any order, and any partial sum.
    low, high = (_rounded(2 * n, x.dtype) for n in (min(low, 0), max(high, 0)))
    nan = start.may_be_nan or term.may_be_nan or (low, high) == (-math.inf, math.inf)
    return Range(low, high, nan, start.may_be_minus_zero or low < 0)


def _total(start: Range, term: Range, count: Size) -> tuple[float, float]:
    most = sizes.interval(count)[1]
    low = min(start.low, 0) + (most * term.low if term.low < 0 and most else 0)
    return low, max(start.high, 0) + (most * term.high if term.high > 0 and most else 0)


def _rounded(value: float, dtype: DType) -> float:
    return float(scalar.const(float(value), dtype).value)
