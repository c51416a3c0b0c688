"""Interval arithmetic on scalar ops, as they round, wrap and make NaN."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from eqsat.ir import scalar
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import FLOAT_PREDICATES, OPS
from eqsat.ir.types import DType

_LIBRARY_ULPS = 8
"""A math function is within 4 ulp on any back end, and so is the value at an end of a range."""
_EXACT = {"addf", "subf", "mulf", "negf", "extf", "truncf", "sitofp", "floor", "ceil", "trunc"}
_EXACT |= {"round", "roundeven", "maximumf", "minimumf", "divf", "sqrt", "fptosi"}
_LIBRARY = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "rsqrt"}
"""Like those above, these are monotone in each argument, wherever they have no pole."""
_ON_INTEGERS: dict[str, Callable[..., float]] = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "maxsi": max,
    "minsi": min,
    **dict.fromkeys(["extsi", "trunci", "index_cast"], lambda a: a),
}
_ON_NATURALS: dict[str, Callable[..., float]] = {
    "maxui": max,
    "minui": min,
    **dict.fromkeys(["extui", "index_castui"], lambda a: a),
}


class Range(NamedTuple):
    """Every element is from `low` to `high`, or NaN. Integers are signed, and `i1` is 0 or 1."""

    low: float
    high: float
    may_be_nan: bool = False
    may_be_minus_zero: bool = False

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and -math.inf < self.low and self.high < math.inf

    @property
    def is_nonnegative(self) -> bool:
        """As in `x >= 0`, which -0.0 is."""
        return not self.may_be_nan and self.low >= 0

    @property
    def is_positive(self) -> bool:
        return not self.may_be_nan and self.low > 0

    @property
    def is_one_value(self) -> bool:
        return self.low == self.high and not self.may_be_nan and not self.may_be_minus_zero

    @staticmethod
    @cache
    def of_type(dtype: DType) -> Range:
        if dtype.is_float:
            return Range(-math.inf, math.inf, True, True)
        half = 1 << dtype.bits - 1
        return Range(0, 1) if dtype is DType.i1 else Range(-half, half - 1)

    @staticmethod
    def of_values(values: np.ndarray | np.generic, dtype: DType) -> Range:
        if not values.size:
            return Range.of_type(dtype)
        if not dtype.is_float:
            return Range(int(values.min()), int(values.max()))
        low, high = float(values.min()), float(values.max())
        if math.isnan(low):
            return Range.of_type(dtype)
        return Range(
            low, high, False, low <= 0 <= high and (low < 0 or bool(np.signbit(values).any()))
        )

    def meet(self, other: Range) -> Range:
        """What both say. Facts that contradict each other are of no element, so either will do."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        flags = (a and b for a, b in zip(self[2:], other[2:]))
        return Range(low, high, *map(bool, flags)) if low <= high else self


def either(ranges: Iterable[Range]) -> Range:
    low, high, nan, minus_zero = zip(*ranges)
    return Range(min(low), max(high), any(nan), any(minus_zero))


@lru_cache(1024)
def range_of(root: Scalar, args: tuple[Range, ...]) -> Range:
    """Where a choice depends on one of its branches' own values, each sign of that is a case."""
    order = scalar.walk([root])
    leaves = {s: args[s.detail] for s in order if s.op == "arg"}
    found = _ranges(order, leaves)
    if (pivot := _pivot(order)) is None or not found[pivot].low <= 0 <= found[pivot].high:
        return found[root]
    low, high, nan, _ = whole = found[pivot]
    least = float(pivot.dtype.finfo.smallest_subnormal) if pivot.dtype.is_float else 1
    cases = [Range(low, -least, nan), whole._replace(low=0, high=0), Range(least, high, nan)]
    parts = (_ranges(order, leaves | {pivot: case}) for case in cases if case.low <= case.high)
    return either(part[root] for part in parts)


def _pivot(order: Sequence[Scalar]) -> Scalar | None:
    for step in (s for s in order if s.op == "select"):
        tested = set(scalar.walk(step.args[:1]))
        shared = [s for s in scalar.walk(step.args[1:]) if s in tested and s.op != "const"]
        if shared:
            return shared[-1]
    return None


def _ranges(order: Sequence[Scalar], given: dict[Scalar, Range]) -> dict[Scalar, Range]:
    found = dict(given)
    for s in order:
        if s.op == "const":
            found[s] = Range.of_values(s.value, s.dtype)
        elif s not in found:
            args = [found[a] for a in s.args]
            if s.op == "select":
                args[1] = _having_passed(s.args[0], s.args[1], found)
            found[s] = _step(s, args) or Range.of_type(s.dtype)
    return found


def _having_passed(test: Scalar, x: Scalar, found: Mapping[Scalar, Range]) -> Range:
    """The range of `x` where the test holds, which may compare it with a limit."""
    if test.op[:7] not in ("cmpf.og", "cmpf.ol") or test.args[0] is not x:
        return found[x]
    low, high = found[test.args[1]][:2]
    side = (low, math.inf) if test.op[6] == "g" else (-math.inf, high)
    return found[x].meet(Range(*side, False, True))


def range_of_arithmetic(root: Scalar) -> Range:
    """Of an expression whose leaves, such as loads, may have any value."""
    order = postorder([root], lambda s: s.args if s.op in OPS else ())
    leaves = {s: Range.of_type(s.dtype) for s in order if s.op not in OPS}
    return _ranges(order, leaves)[root]


def _step(s: Scalar, args: Sequence[Range]) -> Range | None:
    if s.op == "select":
        test, *branches = args
        return branches[not test.low] if test.is_one_value else either(branches)
    if s.op == "assert":
        return args[1]
    if s.op.startswith("cmp"):
        return _comparison(s.op, *args)
    if s.op in ("isnan", "isinf", "isfinite"):
        is_sure = args[0].is_finite or (s.op == "isnan" and not args[0].may_be_nan)
        answer = int(s.op == "isfinite")
        return Range(answer, answer) if is_sure else None
    if s.dtype.is_float or s.args[0].dtype.is_float:
        return _float_step(s, args)
    found, limits = _integer_step(s, args), Range.of_type(s.dtype)
    return found if found and limits.low <= found.low and found.high <= limits.high else None


def _comparison(op: str, a: Range, b: Range) -> Range | None:
    predicate = op.partition(".")[2]
    if predicate[0] == "u" and op.startswith("cmpi") and min(a.low, b.low) < 0:
        return None
    if predicate in ("true", "false", "ord", "uno"):
        return None
    order = predicate[-2:]
    cases = {"lt": a.low < b.high, "gt": a.high > b.low, "eq": a.low <= b.high and b.low <= a.high}
    holds = {"le": ("lt", "eq"), "ge": ("gt", "eq"), "ne": ("lt", "gt")}.get(order, (order,))
    outcomes = {case in holds for case, is_possible in cases.items() if is_possible}
    if a.may_be_nan or b.may_be_nan:
        outcomes.add(predicate in FLOAT_PREDICATES and predicate[0] == "u")
    return Range(int(min(outcomes)), int(max(outcomes)))


def _integer_step(s: Scalar, args: Sequence[Range]) -> Range | None:
    a, b = args[0], args[-1]
    if s.args[0].dtype is DType.i1 and s.op in ("extsi", "index_cast"):
        return Range(-a.high, -a.low)
    are_natural = min(a.low, b.low) >= 0
    if function := _ON_INTEGERS.get(s.op) or (are_natural and _ON_NATURALS.get(s.op)):
        ends = [function(*corner) for corner in product(*(x[:2] for x in args))]
        return Range(min(ends), max(ends))
    match s.op:
        case "extui" | "index_castui":
            return Range(0, (1 << s.args[0].dtype.bits) - 1)
        case "remsi" if b.low > 0:
            return Range(max(min(a.low, 0), 1 - b.high), min(max(a.high, 0), b.high - 1))
        case "remui" if b.low > 0:
            return Range(0, b.high - 1)
        case "floordivsi" | "divsi" | "divui" if b.low > 0 and (are_natural or s.op[0] == "f"):
            ends = [x // y for x in a[:2] for y in b[:2]]
            return Range(min(ends), max(ends))
        case "absi":
            return Range(max(0, a.low, -a.high), max(-a.low, a.high))
        case "andi" | "ori" | "xori" if a.is_one_value and b.is_one_value:
            value = scalar.apply(s.op, *(scalar.const(x.low, s.dtype) for x in args))
            return Range.of_values(value.value, s.dtype)
        case "andi" | "minui" if max(a.low, b.low) >= 0:
            return Range(0, min(x.high for x in args if x.low >= 0))
        case "ori" | "xori" if are_natural:
            most = (1 << int(max(a.high, b.high)).bit_length()) - 1
            return Range(max(a.low, b.low) if s.op == "ori" else 0, most)
        case "xori" if max(a.low, b.low) >= 0 > min(a.high, b.high):
            return Range(Range.of_type(s.dtype).low, -1)
    return None


def _float_step(s: Scalar, args: Sequence[Range]) -> Range | None:
    a, b, op = args[0], args[-1], s.op
    nan = any(x.may_be_nan for x in args)
    magnitude = Range(max(0, a.low, -a.high), max(-a.low, a.high), nan)
    if op == "absf":
        return magnitude
    if op in ("sin", "cos"):
        return _widened(Range(-1, 1, not a.is_finite, True), s.dtype)
    if is_square := op == "mulf" and s.args[0] is s.args[1]:
        a, b = args = [magnitude, magnitude]
    is_natural_cast = op == "uitofp" and a.low >= 0
    if op == "uitofp" and not is_natural_cast:
        return Range(0, math.inf if s.dtype is DType.f16 else 2.0 ** s.args[0].dtype.bits)
    if op not in _EXACT and op not in _LIBRARY and not is_natural_cast:
        return None
    if DType.i1 in (s.dtype, s.args[0].dtype) and not is_natural_cast:
        return None
    if op in ("divf", "rsqrt") and b.low <= 0 <= b.high:
        is_above = all(x.low >= 0 and not x.may_be_minus_zero for x in args)
        return Range(0, math.inf, True) if is_above else None
    if op == "sqrt" and a.low < 0:
        nan, args = True, [a._replace(low=0, high=max(0, a.high))]
    if op == "mulf" and any(
        x.low <= 0 <= x.high and not y.is_finite for x, y in (args, args[::-1])
    ):
        nan = nan or not is_square
    corners = [(n, n) for n in a[:2]] if is_square else product(*({*x[:2]} for x in args))
    ends = [_value(s, corner) for corner in corners]
    if any(map(math.isnan, ends)):
        return None
    if not s.dtype.is_float:
        return Range(min(ends + [0] * nan), max(ends + [0] * nan))
    low, high = min(ends), max(ends)
    found = Range(low, high, nan, low <= 0 <= high and _may_give_minus_zero(op, args))
    return _widened(found, s.dtype) if op in _LIBRARY else found


def _may_give_minus_zero(op: str, args: Sequence[Range]) -> bool:
    if op in ("exp", "exp2", "sitofp", "uitofp"):
        return False
    if op in ("addf", "subf"):
        return all(x.may_be_minus_zero for x in args[: 1 + (op == "addf")])
    are_clear = [x.low >= 0 and not x.may_be_minus_zero for x in args]
    return op == "negf" or not (any(are_clear) if op == "maximumf" else all(are_clear))


def _value(s: Scalar, corner: Sequence[float]) -> float:
    args = (scalar.const(n, a.dtype) for n, a in zip(corner, s.args))
    value = scalar.apply(s.op, *args, to=s.dtype).value
    return float(value) if s.dtype.is_float else int(value)


def _widened(found: Range, dtype: DType) -> Range:
    """By the error of a math function, which never crosses zero."""
    unit, least = _LIBRARY_ULPS * float(dtype.finfo.eps), float(dtype.finfo.smallest_normal)

    def away(n: float) -> float:
        return float(scalar.const(n * (1 + unit) + math.copysign(least, n), dtype).value)

    def toward(n: float) -> float:
        nearer = min(abs(n), float(dtype.finfo.max)) * (1 - unit)
        return math.copysign(float(scalar.const(nearer * (nearer > least), dtype).value), n)

    low = toward(found.low) if found.low >= 0 else away(found.low)
    high = away(abs(found.high)) if found.high >= 0 else toward(found.high)
    return Range(low, high, found.may_be_nan, found.may_be_minus_zero or (found.high < 0 <= high))
