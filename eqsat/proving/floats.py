"""Float ops as `strict` has them: IEEE's, in which any NaN is any other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import z3

from eqsat.ir.scalar import Scalar
from eqsat.ir.types import DType


class Floats(Protocol):
    def sort(self, dtype: DType) -> Any: ...
    def constant(self, s: Scalar) -> Any: ...
    def unknown(self, s: Scalar) -> Any: ...
    def from_integer(self, x: Any, is_signed: bool, dtype: DType) -> Any: ...
    def apply(self, s: Scalar, args: Sequence[Any]) -> Any:
        """None for an op of which nothing is known."""

    def is_defined(self, s: Scalar, args: Sequence[Any]) -> Any: ...
    def axioms(self) -> list[Any]:
        """Facts about the steps so far."""

    def number(self, value: Any) -> float: ...


def compared(predicate: str, is_less: Any, is_equal: Any, is_greater: Any, has_nan: Any) -> Any:
    """One of `cmpf`'s predicates."""
    if predicate in ("true", "false", "ord", "uno"):
        return {"ord": z3.Not(has_nan), "uno": has_nan}.get(
            predicate, z3.BoolVal(predicate == "true")
        )
    cases = {"lt": [is_less], "le": [is_less, is_equal], "eq": [is_equal]}
    cases |= {"gt": [is_greater], "ge": [is_greater, is_equal], "ne": [is_less, is_greater]}
    return z3.Or(*cases[predicate[1:]], *[has_nan] * (predicate[0] == "u"))


def _maximum(a: Any, b: Any) -> Any:
    is_first = z3.Or(a > b, z3.fpIsNaN(a), z3.And(z3.fpEQ(a, b), z3.fpIsNegative(b)))
    return z3.If(is_first, a, b)


def _minimum(a: Any, b: Any) -> Any:
    return -_maximum(-a, -b)


def _skipping_nan(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: z3.If(z3.fpIsNaN(a), b, z3.If(z3.fpIsNaN(b), a, choose(a, b)))


def _rounding(mode: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda a: z3.fpRoundToIntegral(mode(), a)


_OPS: dict[str, Callable[..., Any]] = {
    "addf": lambda a, b: z3.fpAdd(z3.RNE(), a, b), "subf": lambda a, b: z3.fpSub(z3.RNE(), a, b),
    "mulf": lambda a, b: z3.fpMul(z3.RNE(), a, b), "divf": lambda a, b: z3.fpDiv(z3.RNE(), a, b),
    "sqrt": lambda a: z3.fpSqrt(z3.RNE(), a), "fma": lambda *args: z3.fpFMA(z3.RNE(), *args),
    "negf": z3.fpNeg, "absf": z3.fpAbs,
    "maximumf": _maximum, "maxnumf": _skipping_nan(_maximum),
    "minimumf": _minimum, "minnumf": _skipping_nan(_minimum),
    "clampf": lambda x, low, high: _maximum(_minimum(x, high), low),
    "floor": _rounding(z3.RTN), "ceil": _rounding(z3.RTP), "trunc": _rounding(z3.RTZ),
    "roundeven": _rounding(z3.RNE), "round": _rounding(z3.RNA),
    "isnan": z3.fpIsNaN, "isinf": z3.fpIsInf, "isnormal": z3.fpIsNormal,
    "isfinite": lambda a: z3.Not(z3.Or(z3.fpIsNaN(a), z3.fpIsInf(a))),
}  # fmt: skip


def _is_power_of_two(x: Any) -> Any:
    bits = z3.Extract(x.sbits() - 2, 0, z3.fpToIEEEBV(x))
    is_one_bit = z3.And(z3.fpIsSubnormal(x), bits & (bits - 1) == 0)
    return z3.Or(z3.And(z3.fpIsNormal(x), bits == 0), is_one_bit)


def _any_quotient(a: Any, b: Any) -> Any:
    return z3.Function("divf", a.sort(), a.sort(), a.sort())(a, b)


class Ieee:
    """Z3 is slow to divide. Unless it `divides`, it is told only what `axioms` says of that."""

    def __init__(self, divides: bool) -> None:
        self._facts: list[Any] = []
        self._divides = divides
        self._quotients: list[Sequence[Any]] = []

    def sort(self, dtype: DType) -> Any:
        return z3.FPSort(dtype.finfo.nexp, dtype.finfo.nmant + 1)

    def constant(self, s: Scalar) -> Any:
        return z3.simplify(z3.fpBVToFP(z3.BitVecVal(s.detail, s.dtype.bits), self.sort(s.dtype)))

    def unknown(self, s: Scalar) -> Any:
        return z3.FP(s.detail, self.sort(s.dtype))

    def from_integer(self, x: Any, is_signed: bool, dtype: DType) -> Any:
        convert = z3.fpSignedToFP if is_signed else z3.fpUnsignedToFP
        return convert(z3.RNE(), x, self.sort(dtype))

    def apply(self, s: Scalar, args: Sequence[Any]) -> Any:
        if s.op == "divf" and not self._divides:
            self._quotients.append(args)
            return _any_quotient(*args)
        if s.op in _OPS:
            return _OPS[s.op](*args)
        if s.op == "mantissa":
            found = z3.Function("mantissa", args[0].sort(), z3.Float64())(args[0])
            self._facts.append(
                z3.fpEQ(z3.fpAbs(found), z3.FPVal(0.5, z3.Float64())) == _is_power_of_two(args[0])
            )
            return found
        if s.op in ("extf", "truncf", "convert"):
            return z3.fpFPToFP(z3.RNE(), args[0], self.sort(s.dtype))
        if s.op.startswith("cmpf."):
            a, b = args
            has_nan = z3.Or(z3.fpIsNaN(a), z3.fpIsNaN(b))
            return compared(s.op[5:], a < b, z3.fpEQ(a, b), a > b, has_nan)
        if s.op in ("powf", "fpowi"):
            return self._power(s.op, *args)
        if s.op in ("fptosi", "fptoui") and s.dtype is not DType.i1:
            return _saturated(args[0], s.dtype.bits, s.op == "fptosi")
        return None

    def _power(self, op: str, x: Any, n: Any) -> Any:
        power = z3.Function(op, x.sort(), n.sort(), x.sort())(x, n)
        for exponent, value in enumerate([z3.FPVal(1, x.sort()), x, _OPS["mulf"](x, x)]):
            is_it = z3.fpEQ(n, z3.FPVal(exponent, n.sort())) if op == "powf" else n == exponent
            power = z3.If(is_it, value, power) if z3.is_fp(n) or n.size() > 1 else power
        return power

    def is_defined(self, s: Scalar, args: Sequence[Any]) -> Any:
        return True

    def axioms(self) -> list[Any]:
        """The reciprocal of a power of two is exact, so to multiply by it is to divide."""
        found = list(self._facts)
        for x, k in self._quotients:
            inverse = _any_quotient(z3.FPVal(1, k.sort()), k)
            is_exact = z3.And(_is_power_of_two(k), z3.fpIsNormal(inverse))
            found.append(z3.Implies(is_exact, _any_quotient(x, k) == _OPS["mulf"](x, inverse)))
        return found

    def number(self, value: Any) -> float:
        if value.isNaN():
            return math.nan
        size = math.inf if value.isInf() else z3.simplify(z3.fpToReal(value)).as_fraction()
        return math.copysign(size, -1 if value.isNegative() else 1)


def _saturated(x: Any, bits: int, is_signed: bool) -> Any:
    low, wide = -(is_signed << bits - 1), z3.fpFPToFP(z3.RNE(), x, z3.Float64())
    high = low + (1 << bits) - 1
    inside = (z3.fpToSBV if is_signed else z3.fpToUBV)(z3.RTZ(), x, z3.BitVecSort(bits))
    for is_beyond, end in (
        (wide >= float(high), high),
        (wide <= float(low), low),
        (z3.fpIsNaN(x), 0),
    ):
        inside = z3.If(is_beyond, z3.BitVecVal(end, bits), inside)
    return inside
