"""What each ufunc computes, on scalars that already have the types of numpy's loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from eqsat.arrays.refusals import Refused
from eqsat.ir.scalar import Scalar, apply, const, convert
from eqsat.ir.types import DType

Formula = Callable[..., Scalar]


def _like(value: float, x: Scalar) -> Scalar:
    return const(value, x.dtype)


def _test(predicate: str, a: Scalar, b: Scalar | float) -> Scalar:
    op = f"cmp{'f' if a.dtype.is_float else 'i'}.{predicate}"
    return apply(op, a, b if isinstance(b, Scalar) else _like(b, a))


def _is_zero(x: Scalar) -> Scalar:
    return _test("oeq" if x.dtype.is_float else "eq", x, 0)


def _truth(x: Scalar) -> Scalar:
    return x if x.dtype is DType.i1 else _test("une" if x.dtype.is_float else "ne", x, 0)


def _logical(op: str) -> Formula:
    return lambda a, b: apply(op, _truth(a), _truth(b))


def _same(x: Scalar) -> Scalar:
    return x


def _always(value: bool) -> Formula:
    return lambda x: const(value, DType.i1)


def _scaled(factor: float) -> Formula:
    return lambda x: apply("mulf", x, _like(factor, x))


_select = partial(apply, "select")


def _float_sign(x: Scalar) -> Scalar:
    nonzero = _select(_test("one", x, 0), apply("copysign", _like(1, x), x), x)
    return _select(_is_zero(x), _like(0, x), nonzero)


def _float_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """numpy's algorithm, which rounds the quotient so that it matches the remainder."""
    zero, one, rest = _like(0, a), _like(1, a), apply("remf", a, b)
    signs_differ = apply("xori", _test("olt", b, 0), _test("olt", rest, 0))
    adjust = apply("andi", _test("une", rest, 0), signs_differ)
    exact = apply("divf", apply("subf", a, rest), b)
    exact = _select(adjust, apply("subf", exact, one), exact)
    whole = apply("floor", exact)
    whole = _select(
        _test("ogt", apply("subf", exact, whole), 0.5), apply("addf", whole, one), whole
    )
    whole = _select(_is_zero(exact), apply("copysign", zero, apply("divf", a, b)), whole)
    rest = _select(_is_zero(rest), apply("copysign", zero, b), rest)
    return (
        _select(_is_zero(b), apply("divf", a, b), whole),
        _select(adjust, apply("addf", rest, b), rest),
    )


def _float_power(x: Scalar, exponent: Scalar) -> Scalar:
    known = float(exponent.value) if exponent.op == "const" else None
    if known in (0, 1, 2, 3, 4):  # Within 2 ulp.
        return reduce(partial(apply, "mulf"), [x] * int(known)) if known else _like(1, x)
    if known in (0.5, -1):
        return apply("sqrt", x) if known == 0.5 else apply("divf", _like(1, x), x)
    return apply("powf", x, exponent)


def _hypot(a: Scalar, b: Scalar) -> Scalar:
    """Scaled by the larger, so that no square overflows."""
    a, b = apply("absf", a), apply("absf", b)
    large, small = apply("maximumf", a, b), apply("minimumf", a, b)
    ratio = _select(_is_zero(large), large, apply("divf", small, large))
    root = apply("sqrt", apply("addf", _like(1, a), apply("mulf", ratio, ratio)))
    infinite = apply("ori", apply("isinf", a), apply("isinf", b))
    return _select(infinite, _like(math.inf, a), apply("mulf", large, root))


def _logaddexp(a: Scalar, b: Scalar) -> Scalar:
    gap = _select(_test("oeq", a, b), _like(0, a), apply("absf", apply("subf", a, b)))
    return apply("addf", apply("maximumf", a, b), apply("log1p", apply("exp", apply("negf", gap))))


def _logistic(x: Scalar) -> Scalar:
    return apply("divf", _like(1, x), apply("addf", _like(1, x), apply("exp", apply("negf", x))))


def _heaviside(x: Scalar, at_zero: Scalar) -> Scalar:
    return _select(_is_zero(x), at_zero, apply("maximumf", _float_sign(x), _like(0, x)))


def _divisor(b: Scalar, unsigned: bool) -> Scalar:
    """`b`, with 1 in the place of those that can trap."""
    traps = _is_zero(b) if unsigned else apply("ori", _is_zero(b), _test("eq", b, -1))
    return _select(traps, _like(1, b), b)


def _quotient(unsigned: bool, a: Scalar, b: Scalar) -> Scalar:
    quotient = apply("divui" if unsigned else "floordivsi", a, divisor := _divisor(b, unsigned))
    # Dividing by 0 gives 0 in numpy, so for 0 and -1 alike the quotient is the product.
    return _select(_test("eq", b, divisor), quotient, apply("muli", a, b))


def _truncated_remainder(unsigned: bool, a: Scalar, b: Scalar) -> Scalar:
    return apply("remui" if unsigned else "remsi", a, _divisor(b, unsigned))


def _signed_remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = _truncated_remainder(False, a, b)
    adjust = apply("andi", _truth(rest), _test("slt", apply("xori", rest, b), 0))
    return _select(adjust, apply("addi", rest, b), rest)


def _integer_power(unsigned: bool, x: Scalar, exponent: Scalar) -> Scalar:
    message = "integers to negative integer powers are not allowed"
    exponent = convert(exponent, DType.i64, unsigned=unsigned)
    if exponent.op == "const" and exponent.value < 0:
        raise Refused(message)
    if exponent.op == "const" and exponent.value <= 8:
        return (
            reduce(partial(apply, "muli"), [x] * exponent.value) if exponent.value else _like(1, x)
        )
    exponent = apply("assert", _test("sge", exponent, 0), exponent, detail=message)
    return convert(apply("ipowi", convert(x, DType.i64), exponent), x.dtype)


def _shift(op: str, x: Scalar, count: Scalar) -> Scalar:
    """numpy shifts every bit out where the count is too large."""
    last = _like(x.dtype.bits - 1, x)
    shifted = apply(op, x, apply("minui", count, last))
    return shifted if op == "shrsi" else _select(_test("ule", count, last), shifted, _like(0, x))


_ORDERS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
COMPARISONS = {*_ORDERS, "equal", "not_equal"}
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_NAME = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "floor", "ceil"),
    *("trunc", "copysign", "isnan", "isinf", "isfinite", "erf", "erfc", *_TRIGONOMETRY),
)
_ANY: dict[str, str | Formula] = {
    "positive": _same,
    "conjugate": _same,
    "logical_and": _logical("andi"),
    "logical_or": _logical("ori"),
    "logical_xor": _logical("xori"),
    "logical_not": _is_zero,
}
_FLOAT: dict[str, str | Formula] = {
    **{name: name for name in _SAME_NAME},
    **{f"arc{name}": f"a{name}" for name in _TRIGONOMETRY},
    **{name: f"cmpf.o{order}" for name, order in _ORDERS.items()},
    **dict.fromkeys(["absolute", "fabs"], "absf"),
    **dict.fromkeys(["deg2rad", "radians"], _scaled(math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], _scaled(180 / math.pi)),
    "equal": "cmpf.oeq",
    "not_equal": "cmpf.une",
    "add": "addf",
    "subtract": "subf",
    "multiply": "mulf",
    "divide": "divf",
    "negative": "negf",
    "maximum": "maximumf",
    "minimum": "minimumf",
    "fmax": "maxnumf",
    "fmin": "minnumf",
    "fmod": "remf",
    "rint": "roundeven",
    "arctan2": "atan2",
    "float_power": "powf",
    "power": _float_power,
    "sign": _float_sign,
    "expit": _logistic,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "heaviside": _heaviside,
    "square": lambda x: apply("mulf", x, x),
    "reciprocal": lambda x: apply("divf", _like(1, x), x),
    "signbit": lambda x: _test("olt", apply("copysign", _like(1, x), x), 0),
    "floor_divide": lambda a, b: _float_divmod(a, b)[0],
    "remainder": lambda a, b: _float_divmod(a, b)[1],
}


def _integer_formulas(unsigned: bool) -> dict[str, str | Formula]:
    sign = "u" if unsigned else "s"
    remainder = partial(_truncated_remainder, unsigned)

    def signum(x: Scalar) -> Scalar:
        at_most_one = apply(f"min{sign}i", x, _like(1, x))
        return at_most_one if unsigned else apply("maxsi", at_most_one, _like(-1, x))

    return {
        **{name: f"cmpi.{sign}{order}" for name, order in _ORDERS.items()},
        **dict.fromkeys(["floor", "ceil", "trunc"], _same),
        **dict.fromkeys(["isnan", "isinf"], _always(False)),
        **dict.fromkeys(["maximum", "fmax"], f"max{sign}i"),
        **dict.fromkeys(["minimum", "fmin"], f"min{sign}i"),
        "isfinite": _always(True),
        "equal": "cmpi.eq",
        "not_equal": "cmpi.ne",
        "add": "addi",
        "subtract": "subi",
        "multiply": "muli",
        "bitwise_and": "andi",
        "bitwise_or": "ori",
        "bitwise_xor": "xori",
        "absolute": _same if unsigned else "absi",
        "sign": signum,
        "fmod": remainder,
        "remainder": remainder if unsigned else _signed_remainder,
        "floor_divide": partial(_quotient, unsigned),
        "power": partial(_integer_power, unsigned),
        "left_shift": partial(_shift, "shli"),
        "right_shift": partial(_shift, f"shr{sign}i"),
        "square": lambda x: apply("muli", x, x),
        "negative": lambda x: apply("subi", _like(0, x), x),
        "invert": lambda x: apply("xori", x, _like(-1, x)),
    }


FORMULAS = {
    "f": _ANY | _FLOAT,
    "i": _ANY | _integer_formulas(unsigned=False),
    "u": _ANY | _integer_formulas(unsigned=True),
    "b": _ANY
    | _integer_formulas(unsigned=True)
    | dict.fromkeys(["add", "maximum", "fmax", "logical_or"], "ori")
    | dict.fromkeys(["multiply", "minimum", "fmin", "logical_and"], "andi")
    | {"logical_xor": "xori"},
}
"""By kind of dtype and then by ufunc: a formula, or the name of the one scalar op that it is."""
