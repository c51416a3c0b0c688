"""Math functions spelled in plain arithmetic, so that they run across vector lanes.

Each polynomial interpolates its function at Chebyshev points, which is close to the best fit.
A function that is not here goes to libm one lane at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache

import ml_dtypes
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from eqsat.ir.scalar import Scalar, apply, const, convert
from eqsat.ir.types import DType


class Number:
    """A float expression with Python's operators."""

    def __init__(self, value: Scalar) -> None:
        self.value, self.dtype = value, value.dtype
        self.integer = DType.i64 if self.dtype is DType.f64 else DType.i32
        self.info = ml_dtypes.finfo(self.dtype.numpy)

    def like(self, other: Number | float) -> Scalar:
        return other.value if isinstance(other, Number) else const(other, self.dtype)

    def op(self, name: str, *others: Number | float) -> Number:
        return Number(apply(name, self.value, *map(self.like, others)))

    def test(self, predicate: str, other: Number | float) -> Scalar:
        return apply(f"cmpf.{predicate}", self.value, self.like(other))

    def unless(self, condition: Scalar, other: Number | float) -> Number:
        return Number(apply("select", condition, self.like(other), self.value))

    def clamped(self, low: float, high: float) -> Number:
        """NaN stays NaN."""
        x = self.unless(self.test("olt", low), low)
        return x.unless(x.test("ogt", high), high)

    def polynomial(self, coefficients: tuple[float, ...]) -> Number:
        total = Number(self.like(coefficients[-1]))
        for coefficient in coefficients[-2::-1]:
            total = total.op("fma", self, coefficient)
        return total

    @property
    def bits(self) -> Scalar:
        return apply("bitcast", self.value, to=self.integer)

    def on_bits(self, name: str, a: Scalar, b: Scalar | int) -> Scalar:
        return apply(name, a, const(b, self.integer) if isinstance(b, int) else b)

    def from_bits(self, bits: Scalar) -> Number:
        return Number(apply("bitcast", bits, to=self.dtype))

    def power_of_two(self, exponent: Scalar) -> Number:
        biased = self.on_bits("addi", exponent, self.info.maxexp - 1)
        return self.from_bits(self.on_bits("shli", biased, self.info.nmant))

    def __add__(self, other: Number | float) -> Number:
        return self.op("addf", other)

    def __sub__(self, other: Number | float) -> Number:
        return self.op("subf", other)

    def __mul__(self, other: Number | float) -> Number:
        return self.op("mulf", other)

    def __truediv__(self, other: Number | float) -> Number:
        return self.op("divf", other)

    def __rtruediv__(self, other: float) -> Number:
        return Number(self.like(other)) / self


@cache
def _fit(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> tuple[float, ...]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    return tuple(map(float, series.convert(kind=Polynomial).coef))


_LN2_HIGH = 0.693145751953125  # Few bits, so that its multiples are exact.
_LN2_LOW = 1.4286068203094173e-06


def _exp_tail(r: float) -> float:
    return sum(r**k / math.factorial(k + 2) for k in range(20))


def _reduced_exp(x: Number) -> tuple[Number, Scalar]:
    """`expm1(r)` and `n`, where `x = n ln 2 + r`."""
    magic = 1.5 * 2.0**x.info.nmant  # Adding it rounds to a whole number, left in the low bits.
    shifted = x.op("fma", 1 / math.log(2), magic)
    n = shifted - magic
    r = n.op("fma", -_LN2_LOW, n.op("fma", -_LN2_HIGH, x))
    taylor = tuple(1 / math.factorial(k + 2) for k in range(12))
    tail = r.polynomial(taylor if x.dtype is DType.f64 else _fit(_exp_tail, -0.35, 0.35, 4))
    return (r * r).op("fma", tail, r), x.on_bits("subi", shifted.bits, Number(x.like(magic)).bits)


def _exp(x: Number) -> Number:
    low, high = (x.info.minexp - x.info.nmant - 2) * math.log(2), (x.info.maxexp + 1) * math.log(2)
    small, n = _reduced_exp(x.clamped(low, high))
    # Two scalings reach the subnormals and infinity, where one exponent would not fit.
    half = x.on_bits("shrui", x.on_bits("addi", n, 4096), 1)
    half = x.on_bits("subi", half, 2048)
    scale = x.power_of_two(half)
    return small.op("fma", scale, scale) * x.power_of_two(x.on_bits("subi", n, half))


def _tanh(x: Number) -> Number:
    size = x.op("absf")
    small, n = _reduced_exp(size.unless(size.test("ogt", 20), 20) * 2)
    scale = x.power_of_two(n)
    grown = small.op("fma", scale, scale - 1)
    return (grown / (grown + 2)).op("copysign", x)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _log_erfc(offset: float) -> float:
    return math.log(math.erfc(offset + 1))


def _erf(x: Number) -> Number:
    near = (x * x).polynomial(_fit(_erf_ratio, 0, 1, 6)).op("fma", x, x)
    size = x.op("absf")
    exponent = (size.unless(size.test("ogt", 4), 4) - 1).polynomial(_fit(_log_erfc, 0, 3, 8))
    small, n = _reduced_exp(exponent)
    far = (small + 1).op("negf").op("fma", x.power_of_two(n), 1).op("copysign", x)
    return near.unless(size.test("oge", 1), far)


def _log(x: Number) -> Number:
    digits = x.info.nmant
    tiny = x.test("olt", float(x.info.smallest_normal))
    scaled = x.unless(tiny, x * 2.0 ** (digits + 1))
    # Take the exponent so that the mantissa lies between the roots of 1/2 and 2.
    from_root = x.on_bits("subi", scaled.bits, Number(x.like(math.sqrt(0.5))).bits)
    exponent = x.on_bits("shrsi", from_root, digits)
    f = x.from_bits(x.on_bits("subi", scaled.bits, x.on_bits("shli", exponent, digits))) - 1
    n = Number(convert(convert(exponent, DType.i32), x.dtype))
    n = n.unless(tiny, n - (digits + 1))
    s = f / (f + 2)
    series = tuple(2 / (2 * k + 3) for k in range(10 if x.dtype is DType.f64 else 4))
    correction = s * (s * s).op("fma", (s * s).polynomial(series), f.op("negf"))
    result = n.op("fma", _LN2_HIGH, n.op("fma", _LN2_LOW, correction) + f)
    result = result.unless(x.test("ult", 0), math.nan).unless(x.test("oeq", 0), -math.inf)
    return result.unless(x.test("oeq", math.inf), math.inf)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    zero, one = const(0, base.dtype), const(1, base.dtype)
    vanishes = apply(
        "andi", apply("cmpi.slt", exponent, zero), apply("cmpi.ne", apply("absi", base), one)
    )
    result = apply("select", vanishes, zero, one)
    for bit in range(base.dtype.bits - 1):
        is_set = apply("cmpi.ne", apply("andi", exponent, const(1 << bit, base.dtype)), zero)
        result, base = (
            apply("select", is_set, apply("muli", result, base), result),
            apply("muli", base, base),
        )
    return result


def _power(op: str, x: Number, exponent: Scalar) -> Scalar | None:
    if exponent.op == "const" and float(exponent.value) in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent.value) - 1), start=x).value  # type: ignore[call-overload,no-any-return]
    if op == "powf":
        return None
    return convert(
        apply("powf", convert(x.value, DType.f64), convert(exponent, DType.f64)), x.dtype
    )


_FUNCTIONS: dict[str, Callable[[Number], Number]] = {"exp": _exp, "tanh": _tanh, "log": _log}
_FUNCTIONS["rsqrt"] = lambda x: 1 / x.op("sqrt")


@lru_cache(4096)
def expand(op: str, args: tuple[Scalar, ...]) -> Scalar | None:
    """`op` in simpler ops, or None where it has an instruction or goes to libm."""
    if op == "ipowi":
        return _integer_power(*args)
    if not args[0].dtype.is_float:
        return None
    x = Number(args[0])
    if op == "clampf":
        return apply("maximumf", apply("minimumf", args[0], args[2]), args[1])
    if op in ("isnan", "isinf", "isfinite"):
        return x.op("absf").test({"isnan": "uno", "isinf": "oeq", "isfinite": "olt"}[op], math.inf)
    if op == "isnormal":
        size = x.op("absf")
        return apply(
            "andi", size.test("olt", math.inf), size.test("oge", float(x.info.smallest_normal))
        )
    if x.dtype.bits == 16 and op in ("powf", "fpowi", "fma"):
        wide = (convert(a, DType.f64) for a in args)
        return convert(apply("fma" if op == "fma" else "powf", *wide), x.dtype)
    if op in ("powf", "fpowi"):
        return _power(op, x, args[1])
    if op == "erf" and x.dtype is DType.f32:
        return _erf(x).value
    return _FUNCTIONS[op](x).value if op in _FUNCTIONS and x.dtype.bits > 16 else None
