"""Each scalar op in ONNX's elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from eqsat.export.onnx import idioms
from eqsat.export.onnx.nodes import (
    BOOL,
    F32,
    F64,
    I32,
    Node,
    Type,
    cast,
    is_float,
    literal,
    node,
    pointwise,
)
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS


def op(name: str, *xs: Node | float, **attributes: object) -> Node:
    return idioms.recognized(pointwise(name, *xs, **attributes))


def evaluated(body: Body, operands: Sequence[Node]) -> list[Node]:
    """The results, each with the dims of the operands that it depends on."""
    values: dict[Scalar, Node] = {}

    def value(s: Scalar) -> Node:
        if s.args:
            return values[s]
        return literal(s.value, s.dtype.numpy) if s.op == "const" else operands[s.detail]

    for step in body.steps:
        values[step] = spelled(step.op, [value(a) for a in step.args], step.dtype.numpy)
    return list(map(value, body.results))


def spelled(name: str, xs: Sequence[Node], dtype: Type) -> Node:
    kind, _, predicate = name.partition(".")
    if predicate:
        return _compared(kind == "cmpf", predicate, *xs)
    if len(OPS[name].result) == 1:
        return _converted(name, xs[0], dtype)
    if dtype == BOOL and name in _LOGIC:
        return op(_LOGIC[name], *xs)
    if name in _SAME:
        return op(_SAME[name], *xs)
    if name in _UNSIGNED:
        return cast(spelled(_UNSIGNED[name], list(map(unsigned, xs)), dtype), dtype)
    if name in _ROUNDED_ONCE and dtype.itemsize == 2:
        xs = [cast(x, F32) if is_float(x.dtype) else x for x in xs]
    return cast(_COMPOSED[name](*xs), dtype)


def unsigned(x: Node) -> Node:
    return x if x.dtype == BOOL else cast(x, np.dtype(f"u{x.dtype.itemsize}"))


def _signed(x: Node) -> Node:
    """A true i1 is -1 to a signed op."""
    return op("Neg", cast(x, I32)) if x.dtype == BOOL else x


def _converted(name: str, x: Node, to: Type) -> Node:
    if name == "bitcast":
        return x if x.dtype == to else node("BitCast", [x], to, x.dims, to=to)
    if name in ("extui", "index_castui", "uitofp"):
        x = unsigned(x)
    elif name == "fptoui" and to != BOOL:
        x = cast(x, np.dtype(f"u{to.itemsize}"))
    elif name != "trunci":
        x = _signed(x)
    if to == BOOL:
        x = op("BitwiseAnd", cast(x, I32), 1)
    return cast(x, to)


def _compared(are_floats: bool, predicate: str, a: Node, b: Node) -> Node:
    if predicate in ("true", "false"):
        return literal(predicate == "true", BOOL)
    if predicate in ("ord", "uno"):
        either = op("Or", op("IsNaN", a), op("IsNaN", b))
        return either if predicate == "uno" else op("Not", either)
    if predicate in ("ne", "une") or (are_floats and predicate[0] == "u"):
        return op("Not", _compared(are_floats, "o" + _OPPOSITES[predicate[-2:]], a, b))
    if predicate[0] == "u":
        a, b = unsigned(a), unsigned(b)
    match predicate[-2:]:
        case "eq":
            return op("Equal", a, b)
        case "ne":
            return op("Or", op("Less", a, b), op("Less", b, a))
        case "gt" | "ge":
            a, b = b, a
    return op("Less" if predicate[-1] == "t" else "LessOrEqual", a, b)


def _is_negative(x: Node) -> Node:
    """-0.0 is."""
    return op("Or", op("Less", x, 0), op("Less", op("Reciprocal", x), 0))


def _with_sign(x: Node, is_negative: Node) -> Node:
    return op("Mul", op("Abs", x), op("Where", is_negative, -1, literal(1, x.dtype)))


def _truncated(x: Node) -> Node:
    return _with_sign(op("Floor", op("Abs", x)), _is_negative(x))


def _rounded_away(x: Node) -> Node:
    whole = op("Floor", size := op("Abs", x))
    up = cast(op("LessOrEqual", 0.5, op("Sub", size, whole)), x.dtype)
    return _with_sign(op("Add", whole, up), _is_negative(x))


def _ignoring_nan(name: str, a: Node, b: Node) -> Node:
    return op("Where", op("IsNaN", a), b, op("Where", op("IsNaN", b), a, op(name, a, b)))


def _is_finite(x: Node) -> Node:
    return op("Less", op("Abs", x), math.inf)


def _is_normal(x: Node) -> Node:
    least = 2.0 ** {"float16": -14, "float64": -1022}.get(x.dtype.name, -126)
    return op("And", _is_finite(x), op("LessOrEqual", least, op("Abs", x)))


def _expm1(x: Node) -> Node:
    """Near 0 it is 2t / (1 - t), where t is tanh(x / 2), and that does not cancel."""
    t = op("Tanh", op("Mul", x := cast(x, F64), 0.5))
    near = op("Div", op("Add", t, t), op("Sub", 1, t))
    return op("Where", op("Less", op("Abs", x), 0.5), near, op("Sub", op("Exp", x), 1))


def _log1p(x: Node) -> Node:
    """The quotient undoes the rounding of 1 + x."""
    kept = op("Sub", total := op("Add", x, 1), 1)
    repaired = op("Mul", op("Log", total), op("Div", x, kept))
    return op("Where", op("Or", op("Equal", kept, 0), op("Equal", x, math.inf)), x, repaired)


def _erfc(x: Node) -> Node:
    """1 - erf(x) has no digits left in the tail, where Laplace's continued fraction takes over."""
    fraction = far = op("Max", cast(x, F64), 1.5)
    for k in range(_ERFC_TERMS[x.dtype == F64], 0, -1):
        fraction = op("Add", far, op("Div", k / 2, fraction))
    bell = op("Exp", op("Neg", op("Mul", far, far)))
    tail = cast(op("Div", bell, op("Mul", fraction, math.sqrt(math.pi))), x.dtype)
    return op("Where", op("Less", 1.5, x), tail, op("Sub", 1, op("Erf", x)))


def _atan2(y: Node, x: Node) -> Node:
    height, width = op("Abs", y), op("Abs", x)
    is_level = op("Equal", height, width)  # As for two zeros or infinities, which have no quotient.
    slope = op("Where", is_level, op("Sign", height), op("Div", height, width))
    angle = op("Where", _is_negative(x), op("Sub", math.pi, op("Atan", slope)), op("Atan", slope))
    return _with_sign(angle, _is_negative(y))


def _whole_power(base: Node, exponent: Node) -> Node:
    exponent = _signed(exponent)
    if exponent.number is not None and abs(exponent.number) < 1 << 11:
        return op("Pow", base, exponent.number)
    size = op("Pow", op("Abs", base), cast(exponent, base.dtype))
    is_odd = cast(op("BitwiseAnd", exponent, 1), BOOL)
    return _with_sign(size, op("And", is_odd, _is_negative(base)))


def _integer_power(base: Node, exponent: Node) -> Node:
    """By squaring, since Pow goes through floats."""
    vanishes = op("And", op("Less", exponent, 0), op("Not", op("Equal", op("Abs", base), 1)))
    power = cast(op("Not", vanishes), base.dtype)
    for bit in range(8 * base.dtype.itemsize - 1):
        if exponent.number is None or exponent.number >> bit & 1:
            is_set = cast(op("BitwiseAnd", exponent, 1 << bit), BOOL)
            power = op("Where", is_set, op("Mul", power, base), power)
        base = op("Mul", base, base)
    return power


def _floor_quotient(a: Node, b: Node) -> Node:
    rest = _remainder(a, b)
    is_below = op(
        "And", op("Not", op("Equal", rest, 0)), op("Xor", *(op("Less", x, 0) for x in (rest, b)))
    )
    return op("Sub", op("Div", a, b), cast(is_below, a.dtype))


def _ceiling_quotient(a: Node, b: Node) -> Node:
    return op("Add", _floor_quotient(a, b), cast(cast(_remainder(a, b), BOOL), a.dtype))


def _remainder(a: Node, b: Node) -> Node:
    """Mod with `fmod` goes through floats."""
    return op("Sub", a, op("Mul", op("Div", a, b), b))


def _shifted(direction: str, x: Node, count: Node | int) -> Node:
    last = 8 * x.dtype.itemsize - 1
    known = count if isinstance(count, int) else count.number
    wrapped = op("BitwiseAnd", unsigned(count), last) if known is None else known & last  # type: ignore[arg-type]
    return cast(op("BitShift", unsigned(x), wrapped, direction=direction), x.dtype)


def _shifted_with_sign(x: Node, count: Node) -> Node:
    sign = op("Neg", cast(op("Less", x, 0), x.dtype))
    return op("BitwiseXor", _shifted("RIGHT", op("BitwiseXor", x, sign), count), sign)


def _ones(x: Node) -> Node:
    """Neighbouring fields are added, at widths 1, 2, 4…"""
    x, bits = unsigned(x), 8 * x.dtype.itemsize
    for width in (1 << k for k in range(bits.bit_length() - 1)):
        mask = ((1 << bits) - 1) // ((1 << width) + 1)
        x = op("Add", *(op("BitwiseAnd", y, mask) for y in (x, _shifted("RIGHT", x, width))))
    return x


def _leading_zeros(x: Node) -> Node:
    for k in range((8 * x.dtype.itemsize).bit_length() - 1):
        x = op("BitwiseOr", x, _shifted("RIGHT", x, 1 << k))
    return _ones(op("BitwiseNot", x))


def _fused(a: Node, b: Node, c: Node) -> Node:
    return op("Add", op("Mul", cast(a, F64), cast(b, F64)), cast(c, F64))


_ERFC_TERMS = 24, 120
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_LOGIC = {"andi": "And", "ori": "Or", "xori": "Xor"}
_TRIGONOMETRY = [a + f + h for a in ("", "a") for f in ("sin", "cos", "tan") for h in ("", "h")]
_SAME = {
    **{name: name.title() for name in ("ceil", "floor", "sqrt", "exp", "log", "erf")},
    **{name: name.title() for name in _TRIGONOMETRY},
    **{name + kind: name.title() for name in ("add", "sub", "mul", "abs") for kind in "fi"},
    **{name: "Bitwise" + spelling for name, spelling in _LOGIC.items()},
    "divf": "Div",
    "divsi": "Div",
    "negf": "Neg",
    "powf": "Pow",
    "roundeven": "Round",
    "maximumf": "Max",
    "minimumf": "Min",
    "maxsi": "Max",
    "minsi": "Min",
    "select": "Where",
    "isnan": "IsNaN",
    "isinf": "IsInf",
}
_UNSIGNED = {f"{name}ui": f"{name}si" for name in ("div", "rem", "ceildiv", "max", "min")}
_ROUNDED_ONCE = {"exp2", "log2", "log10", "log1p", "cbrt", "erfc", "rsqrt", "atan2", "fpowi"}
_COMPOSED: dict[str, Callable[..., Node]] = {
    "assert": lambda holds, x: x,
    "remf": partial(op, "Mod", fmod=1),
    "maxnumf": partial(_ignoring_nan, "Max"),
    "minnumf": partial(_ignoring_nan, "Min"),
    "trunc": _truncated,
    "round": _rounded_away,
    "copysign": lambda x, sign: _with_sign(x, _is_negative(sign)),
    "fma": _fused,
    "clampf": lambda x, low, high: op("Max", op("Min", x, high), low),
    "isfinite": _is_finite,
    "isnormal": _is_normal,
    "exp2": partial(op, "Pow", 2),
    "expm1": _expm1,
    "log2": lambda x: op("Div", op("Log", cast(x, F64)), math.log(2)),
    "log10": lambda x: op("Div", op("Log", cast(x, F64)), math.log(10)),
    "log1p": _log1p,
    "cbrt": lambda x: _with_sign(op("Pow", op("Abs", cast(x, F64)), 1 / 3), _is_negative(x)),
    "erfc": _erfc,
    "rsqrt": lambda x: op("Reciprocal", op("Sqrt", x)),
    "atan2": _atan2,
    "fpowi": _whole_power,
    "remsi": _remainder,
    "floordivsi": _floor_quotient,
    "ceildivsi": _ceiling_quotient,
    "shli": partial(_shifted, "LEFT"),
    "shrui": partial(_shifted, "RIGHT"),
    "shrsi": _shifted_with_sign,
    "ipowi": _integer_power,
    "ctpop": _ones,
    "ctlz": _leading_zeros,
    "cttz": lambda x: _ones(op("BitwiseAnd", op("BitwiseNot", x), op("Sub", x, 1))),
}
