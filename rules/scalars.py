"""Identities on scalar expressions, for the rules that rewrite a body."""

import math
from collections.abc import Callable

from eqsat.dsl import DType, Scalar, scalar

Identity = Callable[[Scalar], Scalar]

_RIGHT_NEUTRAL = {
    **dict.fromkeys(["mulf", "divf", "muli", "divsi", "divui", "floordivsi", "ceildivsi"], 1),
    **dict.fromkeys(["subf", "addi", "subi", "ori", "xori", "shli", "shrsi", "shrui"], 0),
    "addf": -0.0,
    "andi": -1,
}
_COMMUTING = {"addf", "mulf", "addi", "muli", "andi", "ori", "xori", "cmpi.eq", "cmpi.ne"}
_COMMUTING |= {"maximumf", "minimumf", "maxsi", "minsi", "maxui", "minui"}


def rewritten(root: Scalar, identity: Identity) -> Scalar:
    """`root` with `identity` applied to each op, from the leaves up."""
    new: dict[Scalar, Scalar] = {}
    for old in scalar.walk([root]):
        new[old] = old
        if old.args:
            args = (new[a] for a in old.args)
            new[old] = identity(scalar.apply(old.op, *args, to=old.dtype, detail=old.detail))
    return new[root]


def exact(s: Scalar) -> Scalar:
    """A cheaper spelling of one op that gives the same value for NaN, infinity and -0.0 too."""
    match s.op, _literal_last(s):
        case op, (x, k) if op in _RIGHT_NEUTRAL and k is scalar.const(_RIGHT_NEUTRAL[op], s.dtype):
            return x
        case "negf", (x,) if x.op == "negf":
            return x.args[0]
        case "truncf", (x,) if x.op == "extf" and x.args[0].dtype is s.dtype:
            return x.args[0]
        case "trunci", (x,) if x.op in ("extsi", "extui") and x.args[0].dtype is s.dtype:
            return x.args[0]
        case "divf", (x, k) if k.op == "const" and abs(math.frexp(k.value)[0]) == 0.5:
            return _times_reciprocal(x, k) or s
        case op, (x, k) if op.startswith("cmpf.") and x.op == "extf" and k.op == "const":
            narrow = scalar.convert(k, x.args[0].dtype)
            if scalar.convert(narrow, k.dtype) is k:
                return scalar.apply(op, x.args[0], narrow)
        case "powf" | "fpowi", (x, k) if k.op == "const" and k.value == 2:
            return scalar.apply("mulf", x, x)
    return s


def real(s: Scalar) -> Scalar:
    """A cheaper spelling of one op that holds for finite real numbers."""
    match s.op, _literal_last(s):
        case "addf" | "subf", (x, k) if k.op == "const" and k.value == 0:
            return x
        case "divf", (x, k) if k.op == "const" and s.dtype.bits >= 32:
            return _times_reciprocal(x, k) or s
        case "powf" | "fpowi", (x, k) if k.op == "const" and k.value == 3:
            return scalar.apply("mulf", scalar.apply("mulf", x, x), x)
    return s


def commuted(s: Scalar) -> Scalar:
    """One order for the operands of each op that commutes."""
    return scalar.apply(s.op, *sorted(s.args, key=repr)) if s.op in _COMMUTING else s


def is_normal(value: float, dtype: DType) -> bool:
    """Whether `value` neither overflows nor underflows in `dtype`."""
    return bool(dtype.finfo.smallest_normal <= abs(scalar.const(value, dtype).value) < math.inf)


def _literal_last(s: Scalar) -> tuple[Scalar, ...]:
    return s.args[::-1] if s.op in _COMMUTING and s.args[0].op == "const" else s.args


def _times_reciprocal(x: Scalar, k: Scalar) -> Scalar | None:
    if k.value == 0 or not is_normal(1 / float(k.value), k.dtype):
        return None
    return scalar.apply("mulf", x, scalar.const(1 / float(k.value), k.dtype))
