"""Math functions spelled in plain arithmetic, so that they run across vector lanes.

Each polynomial interpolates its function at Chebyshev points, which is close to the best fit.
A function that is not here goes to libm one lane at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, reduce

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from eqsat.ir.scalar import Scalar, apply, const, convert
from eqsat.ir.types import DType


class Number:
    """A float expression with Python's operators."""

    def __init__(self, value: Scalar) -> None:
        self.value, self.dtype = value, value.dtype
        self.integer = DType.i64 if self.dtype is DType.f64 else DType.i32
        self.info = self.dtype.finfo

    def like(self, other: Number | float) -> Scalar:
        return other.value if isinstance(other, Number) else const(other, self.dtype)

    def op(self, name: str, *others: Number | float) -> Number:
        return Number(apply(name, self.value, *map(self.like, others)))

    def test(self, predicate: str, other: Number | float) -> Scalar:
        return apply(f"cmpf.{predicate}", self.value, self.like(other))

    def unless(self, condition: Scalar, other: Number | float) -> Number:
        return Number(apply("select", condition, self.like(other), self.value))

    def to(self, dtype: DType) -> Number:
        return Number(convert(self.value, dtype))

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


def _expm1(x: Number) -> Number:
    small, n = _reduced_exp(x.clamped(-40, (x.info.maxexp + 0.25) * math.log(2)))
    # The largest results need an exponent that does not fit, so compute half.
    scale = x.power_of_two(x.on_bits("subi", n, 1))
    result = small.op("fma", scale, scale - 0.5) * 2
    return result.unless(x.op("absf").test("olt", float(x.info.eps) / 2), x)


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


def _log1p(x: Number) -> Number:
    whole = x + 1
    lost = (x - (whole - 1)) / whole
    result = _log(whole) + lost.unless(lost.test("uno", 0), 0)
    return result.unless(whole.test("oeq", 1), x)


_TWO_OVER_PI = Fraction(0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBB, 1 << 240)


def _quarter_turns(size: Number) -> tuple[Number, Scalar]:
    """`r` and the low bits of `n`, where the f32 `size` is `n pi/2 + r`."""
    x = size.to(DType.f64)

    def in_two_parts(factor: Fraction) -> tuple[float, float]:
        return float(factor), float(factor - Fraction(float(factor)))

    high, low = (Number(x.like(part)) for part in in_two_parts(_TWO_OVER_PI))
    for exponent in range(48, 128, 22):
        # From here up, the leading bits of 2/pi add only whole turns.
        parts = in_two_parts(_TWO_OVER_PI % Fraction(1, 1 << (exponent - 25)))
        is_large = x.test("oge", 2.0**exponent)
        high, low = high.unless(is_large, parts[0]), low.unless(is_large, parts[1])
    magic = 1.5 * 2.0**52
    shifted = x.op("fma", high, magic)
    rest = x.op("fma", low, x.op("fma", high, (shifted - magic).op("negf")))
    return (rest * (math.pi / 2)).to(DType.f32), convert(shifted.bits, DType.i32)


def _sine(x: Number, quarters: int) -> Number:
    """The sine of `abs(x)` plus some quarter turns."""
    r, n = _quarter_turns(x.op("absf"))
    n, square = x.on_bits("addi", n, quarters), r * r
    odd = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(3, 11, 2))
    even = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(0, 12, 2))
    sine = (square.polynomial(odd) * square).op("fma", r, r)
    value = sine.unless(convert(n, DType.i1), square.polynomial(even))
    return value.unless(convert(x.on_bits("shrui", n, 1), DType.i1), value.op("negf"))


def _narrow_power(x: Number, y: Number) -> Number:
    """For f64 operands, to the accuracy that an f32 result needs."""
    size = x.op("absf")
    result = _exp(y * _log(size)).unless(size.test("oeq", 1), 1)
    is_whole = y.test("oeq", y.op("floor"))
    is_odd = apply("andi", is_whole, (y * 0.5).test("one", (y * 0.5).op("floor")))
    is_negative = apply("andi", x.test("olt", 0), x.test("ogt", -math.inf))
    result = result.unless(is_odd, result.op("copysign", x))
    result = result.unless(is_negative, Number(x.like(math.nan)).unless(is_whole, result))
    return result.unless(y.test("oeq", 0), 1)


def _narrow_fma(a: Number, b: Number, c: Number) -> Number:
    """For f64 operands whose product is exact. It rounds to odd, to be rounded again."""
    product = a * b
    total = product + c
    lost = (product - (total - (total - product))) + (c - (total - product))
    down = apply("extsi", (lost * total).test("olt", 0), to=DType.i64)
    odd = a.from_bits(a.on_bits("ori", a.on_bits("addi", total.bits, down), 1))
    return total.unless(lost.test("one", 0), odd)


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
        return reduce(Number.__mul__, [x] * int(exponent.value)).value
    y = Number(convert(exponent, DType.f64))
    if x.dtype is not DType.f64:
        result = _narrow_power(x.to(DType.f64), y).to(x.dtype)
    elif op == "fpowi":
        result = x.op("powf", y)
    else:
        return None
    if op == "fpowi":  # An f64 may not hold the exponent's last bit.
        size = result.op("absf")
        result = size.unless(convert(exponent, DType.i1), size.op("copysign", x))
    return result.value


_FUNCTIONS: dict[str, Callable[[Number], Number]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "rsqrt": lambda x: 1 / x.op("sqrt"),
    "tanh": _tanh,
}
_F32_FUNCTIONS: dict[str, Callable[[Number], Number]] = {
    "cos": lambda x: _sine(x, 1),
    "erf": _erf,
    "sin": lambda x: _sine(x, 0) * Number(x.like(1)).op("copysign", x),
}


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
    if op == "fma" and x.dtype.bits == 16:
        return _narrow_fma(*(Number(a).to(DType.f64) for a in args)).to(x.dtype).value
    if op in ("powf", "fpowi"):
        return _power(op, x, args[1])
    if op in _F32_FUNCTIONS and x.dtype is DType.f32:
        return _F32_FUNCTIONS[op](x).value
    return _FUNCTIONS[op](x).value if op in _FUNCTIONS and x.dtype.bits > 16 else None
