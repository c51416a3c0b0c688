"""The `arith` and `math` ops that are spelled in simpler ones, most having two results."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.ir.scalar import Scalar, apply, const, convert
from eqsat.ir.types import DType


def _add_with_carry(dtype: DType, a: Scalar, b: Scalar) -> list[Scalar]:
    total = apply("addi", a, b)
    return [total, apply("cmpi.ult", total, a)]


def _subtract_with_borrow(dtype: DType, a: Scalar, b: Scalar) -> list[Scalar]:
    return [apply("subi", a, b), apply("cmpi.ult", a, b)]


def _multiply_unsigned(dtype: DType, a: Scalar, b: Scalar) -> list[Scalar]:
    """The low and high words of a product, from half words, since no type holds 128 bits."""
    if dtype is DType.i1:
        return [apply("muli", a, b), const(0, dtype)]
    half = dtype.bits // 2

    def low(x: Scalar) -> Scalar:
        return apply("andi", x, const((1 << half) - 1, dtype))

    def high(x: Scalar) -> Scalar:
        return apply("shrui", x, const(half, dtype))

    first = apply("addi", apply("muli", high(a), low(b)), high(apply("muli", low(a), low(b))))
    second = apply("addi", apply("muli", low(a), high(b)), low(first))
    carries = apply("addi", high(first), high(second))
    return [apply("muli", a, b), apply("addi", apply("muli", high(a), high(b)), carries)]


def _multiply_signed(dtype: DType, a: Scalar, b: Scalar) -> list[Scalar]:
    low, high = _multiply_unsigned(dtype, a, b)
    for x, other in ((a, b), (b, a)):
        is_negative = apply("cmpi.slt", x, const(0, dtype))
        high = apply("select", is_negative, apply("subi", high, other), high)
    return [low, high]


def _flush_denormals(dtype: DType, x: Scalar) -> list[Scalar]:
    is_tiny = apply("xori", apply("isfinite", x), apply("isnormal", x))
    return [apply("select", is_tiny, apply("copysign", const(0, dtype), x), x)]


COMPOUND_OPS: dict[str, Callable[..., list[Scalar]]] = {
    "addui_extended": _add_with_carry,
    "subui_extended": _subtract_with_borrow,
    "mului_extended": _multiply_unsigned,
    "mulsi_extended": _multiply_signed,
    "convertf": lambda dtype, x: [convert(x, dtype)],
    "flush_denormals": _flush_denormals,
    # Our maxnumf and minnumf already order the zeros, and make no case of a signalling NaN.
    "maximumnumf": lambda dtype, a, b: [apply("maxnumf", a, b)],
    "minimumnumf": lambda dtype, a, b: [apply("minnumf", a, b)],
    "sincos": lambda dtype, x: [apply("sin", x), apply("cos", x)],
}
"""Each takes the type of the op's first result, and then its operands."""
