"""Scalar ops as LLVM instructions, on scalars or vectors. None of them can trap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from eqsat.backends.native.builder import FALSE, Builder, Value, number, register_type
from eqsat.facts.intervals import range_of_arithmetic
from eqsat.ir.scalar import Scalar
from eqsat.ir.types import DType

_INSTRUCTIONS = {"addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv"}
_INSTRUCTIONS |= {
    "addi": "add",
    "subi": "sub",
    "muli": "mul",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
}
_SHIFTS = {"shli": "shl", "shrsi": "ashr", "shrui": "lshr"}
_INTRINSICS = {"maximumf": "maximum", "minimumf": "minimum", "absf": "fabs"}
_INTRINSICS |= {"maxsi": "smax", "minsi": "smin", "maxui": "umax", "minui": "umin"}
_INTRINSICS |= {
    n: n
    for n in ("ceil", "floor", "trunc", "round", "roundeven", "sqrt", "copysign", "fma", "ctpop")
}
_FLAGGED = {"absi": "abs", "ctlz": "ctlz", "cttz": "cttz"}
_LIBM = {"powf": "pow", "remf": "fmod"}
_DIVISIONS = ("divsi", "remsi", "floordivsi", "ceildivsi", "divui", "remui", "ceildivui")


def emit(b: Builder, op: str, args: Sequence[Value], source: DType, result: DType) -> Value:
    """`op` on operands, the first of which has type `source`."""
    to = register_type(result)
    if op == "select":
        return b.select(*args)
    if op == "bitcast":
        return b.cast("bitcast", args[0], to)
    if source.is_float:
        return _float_op(b, op, [_widen(b, x, source) for x in args], result)
    x = args[0]
    if op in ("sitofp", "uitofp"):
        return _to_float(b, op, x, source, result)
    if op.startswith(("ext", "trunc", "index_cast")):
        return b.cast(
            "trunc" if result.bits < source.bits else "zext" if op.endswith("ui") else "sext", x, to
        )
    if op.startswith("cmpi"):
        return b.binary(op.replace("cmpi.", "icmp "), *args)
    if op in _SHIFTS:
        return b.binary(_SHIFTS[op], x, b.binary("and", args[1], number(source.bits - 1, to)))
    if op in _FLAGGED:
        return b.intrinsic(_FLAGGED[op], x, flags=[FALSE])
    if op in _DIVISIONS:
        return _divide(b, op, *args)
    return (
        b.binary(_INSTRUCTIONS[op], *args)
        if op in _INSTRUCTIONS
        else b.intrinsic(_INTRINSICS[op], *args)
    )


def _float_op(b: Builder, op: str, xs: list[Value], result: DType) -> Value:
    if op.startswith("cmpf"):
        return b.binary(op.replace("cmpf.", "fcmp "), *xs)
    if op in ("fptosi", "fptoui"):
        whole = Value("", "i8" if result is DType.i1 else register_type(result), xs[0].lanes)
        return b.cast("trunc", _to_integer(b, op, xs[0], whole), register_type(result))
    if op in ("extf", "truncf"):
        value = xs[0]
    elif op == "negf":
        value = b.pure(f"fneg {xs[0]}", xs[0].element, xs[0].lanes)
    elif op in ("maxnumf", "minnumf"):
        x, y = xs
        value = b.intrinsic(
            op[:3] + "imum",
            b.select(b.binary("fcmp uno", x, x), y, x),
            b.select(b.binary("fcmp uno", y, y), x, y),
        )
    elif op in _INSTRUCTIONS:
        value = b.binary(_INSTRUCTIONS[op], *xs)
    elif op in _INTRINSICS:
        value = b.intrinsic(_INTRINSICS[op], *xs)
    else:
        value = _library_call(b, _LIBM.get(op, op), xs)
    return _round(b, value, result)


def _to_float(b: Builder, op: str, x: Value, source: DType, result: DType) -> Value:
    if result.bits > 16:
        return b.cast(op, x, register_type(result))
    if source.bits == 64:  # Keep a trace of the bits that a double drops, so as to round once.
        low = number(2047, "i64")
        sticky = b.binary("or", x, b.binary("add", b.binary("and", x, low), low))
        size = b.intrinsic("abs", x, flags=[FALSE]) if op == "sitofp" else x
        fits = b.binary("icmp ult", size, number(1 << 53, "i64"))
        x = b.select(fits, x, b.binary("and", sticky, number(-2048, "i64")))
    return _round(b, b.cast(op, x, "double" if source.bits > 16 else "float"), result)


def _to_integer(b: Builder, op: str, x: Value, whole: Value) -> Value:
    """It saturates, which LLVM's own form does lane by lane."""
    bits, is_signed = int(whole.element[1:]), op == "fptosi"
    if bits > 32:
        return b.call(f"llvm.{op}.sat.{whole.suffix}.{x.suffix}", whole, [x])
    low, end = -is_signed << (bits - 1), 1 << (bits - is_signed)
    inside = b.select(b.binary("fcmp ogt", x, number(low, x.element)), x, number(low, x.element))
    value = b.cast("trunc", b.cast(op if bits == 32 else "fptosi", inside, "i32"), whole.element)
    is_above = b.binary("fcmp oge", x, number(end, x.element))
    value = b.select(is_above, number(end - 1 if is_signed else -1, whole.element), value)
    return b.select(b.binary("fcmp uno", x, x), number(0, whole.element), value) if low else value


@lru_cache(256)
def is_plain_conversion(s: Scalar) -> bool:
    """Whether it takes an f32 to an i32 that surely holds it, as after a quantizer's clamp."""
    if (s.op, s.dtype, s.args[0].dtype) != ("fptosi", DType.i32, DType.f32):
        return False
    found = range_of_arithmetic(s.args[0])
    return found.is_finite and max(-found.low, found.high) < 1 << 31


def _library_call(b: Builder, name: str, xs: list[Value]) -> Value:
    """libm's f64 function, one lane at a time."""
    xs = b.alike(*(b.cast("fpext", x, "double") for x in xs))
    value = Value("poison", "double", xs[0].lanes)
    for k in range(value.lanes):
        one = b.call(name, Value("", "double"), [b.lane(x, k) for x in xs])
        value = (
            one
            if value.lanes == 1
            else b.fresh(f"insertelement {value}, {one}, i32 {k}", "double", value.lanes)
        )
    return value


def _widen(b: Builder, x: Value, dtype: DType) -> Value:
    if dtype is DType.bf16:
        return b.cast(
            "bitcast", b.binary("shl", b.cast("zext", x, "i32"), number(16, "i32")), "float"
        )
    return b.cast("fpext", x, "float") if dtype is DType.f16 else x


def _round(b: Builder, x: Value, dtype: DType) -> Value:
    """A float or double as `dtype`, rounded once."""
    if dtype.bits > 16:
        return b.cast("fpext" if dtype is DType.f64 else "fptrunc", x, register_type(dtype))
    one = number(1, "i32")
    if x.element == "double":  # Round to odd first, which a second rounding cannot spoil.
        near = b.cast("fptrunc", x, "float")
        back, bits = b.cast("fpext", near, "double"), b.cast("bitcast", near, "i32")
        above = b.binary("fcmp ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", x))
        odd = b.binary("or", b.binary("add", bits, b.cast("sext", above, "i32")), one)
        x = b.cast("bitcast", b.select(b.binary("fcmp ueq", back, x), bits, odd), "float")
    if dtype is DType.f16:
        return b.cast("fptrunc", x, "half")
    bits, sixteen = b.cast("bitcast", x, "i32"), number(16, "i32")
    to_even = b.binary(
        "add", b.binary("and", b.binary("lshr", bits, sixteen), one), number(0x7FFF, "i32")
    )
    quiet = b.binary("or", bits, number(0x400000, "i32"))
    rounded = b.select(b.binary("fcmp uno", x, x), quiet, b.binary("add", bits, to_even))
    return b.cast("trunc", b.binary("lshr", rounded, sixteen), "i16")


def _divide(b: Builder, op: str, x: Value, y: Value) -> Value:
    """An assert has dealt with zero. Dividing by it, or the lowest value by -1, must not trap."""
    zero, one = number(0, x.element), number(1, x.element)
    sign = op[-2]
    negates = b.binary("icmp eq", y, number(-1, x.element)) if sign == "s" else FALSE
    safe = b.select(b.binary("or", negates, b.binary("icmp eq", y, zero)), one, y)
    remainder = b.binary(f"{sign}rem", x, safe)
    if op.startswith("rem"):
        return remainder
    quotient = b.select(negates, b.binary("sub", zero, x), b.binary(f"{sign}div", x, safe))
    if op.startswith("div"):
        return quotient
    adjust = b.binary("icmp ne", remainder, zero)
    if sign == "s":
        test = "icmp slt" if op == "floordivsi" else "icmp sge"
        adjust = b.binary("and", adjust, b.binary(test, b.binary("xor", x, y), zero))
    return b.binary(
        "add", quotient, b.cast("sext" if op == "floordivsi" else "zext", adjust, x.element)
    )
