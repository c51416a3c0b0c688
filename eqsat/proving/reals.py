"""Float ops as `fast` and `real` have them: on the real numbers, where they are defined."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import combinations, combinations_with_replacement
from typing import Any

import z3

from eqsat.ir.scalar import Scalar, const
from eqsat.ir.types import DType
from eqsat.proving.floats import compared

_WHOLE_POWERS = range(-2, 9)
_MIRRORED = {
    "tanh": -1,
    "sin": -1,
    "tan": -1,
    "sinh": -1,
    "erf": -1,
    "cbrt": -1,
    "cos": 1,
    "cosh": 1,
}
_MIRRORED |= {"asin": -1, "atan": -1, "asinh": -1, "atanh": -1}
"""`f(-x)` is `f(x)` times this."""


def meant(s: Scalar) -> Fraction:
    """A finite literal as the short fraction that rounds to it, if there is one: 1/3, say."""
    exact = Fraction(float(s.value))
    short = exact.limit_denominator(1 << s.dtype.finfo.nmant // 2)
    return short if const(float(short), s.dtype) is s else exact


def _larger(a: Any, b: Any) -> Any:
    return z3.If(a > b, a, b)


def _smaller(a: Any, b: Any) -> Any:
    return z3.If(a < b, a, b)


def _size(a: Any) -> Any:
    return _larger(a, -a)


def _floor(a: Any) -> Any:
    return z3.ToReal(z3.ToInt(a))


_OPS: dict[str, Callable[..., Any]] = {
    "addf": lambda a, b: a + b, "subf": lambda a, b: a - b, "mulf": lambda a, b: a * b,
    "negf": lambda a: -a, "absf": _size, "fma": lambda a, b, c: a * b + c,
    "maximumf": _larger, "maxnumf": _larger, "minimumf": _smaller, "minnumf": _smaller,
    "clampf": lambda x, low, high: _larger(_smaller(x, high), low),
    "floor": _floor, "ceil": lambda a: -_floor(-a),
    "trunc": lambda a: z3.If(a < 0, -_floor(-a), _floor(a)),
    **dict.fromkeys(["extf", "truncf", "convert"], lambda a: a),
}  # fmt: skip
_DOMAINS: dict[str, Callable[..., Any]] = {
    "divf": lambda a, b: b != 0, "remf": lambda a, b: b != 0,
    **dict.fromkeys(["log", "log2", "log10", "rsqrt"], lambda a: a > 0),
    **dict.fromkeys(["asin", "acos"], lambda a: _size(a) <= 1),
    "sqrt": lambda a: a >= 0, "log1p": lambda a: a > -1,
    "acosh": lambda a: a >= 1, "atanh": lambda a: _size(a) < 1,
}  # fmt: skip
PARTIAL = {*_DOMAINS, "powf", "fpowi"}


_ORDERING = ("max", "min", "clampf", "select")


def _not_finite(s: Scalar) -> set[str]:
    """Which literals that are no real numbers it may be."""
    if s.op == "const" and s.dtype.is_float and isinstance(s.detail, int):
        return {str(abs(float(s.value)))} & {"nan", "inf"}
    return set().union(*map(_not_finite, s.args)) if s.op.startswith(_ORDERING) else set()


def _infinite(s: Scalar) -> list[int]:
    return [k for k, a in enumerate(s.args) if _not_finite(a)]


class Reals:
    """A function's value at each argument is an unknown, and axioms tie these together.

    That keeps a question within the reals' arithmetic, which Z3 can decide.
    """

    def __init__(self) -> None:
        self._facts: list[Any] = []
        self._points: dict[str, dict[Any, Any]] = {}
        self._rounds = False
        self._infinity = z3.Real("infinity")
        self._facts.append(self._infinity > z3.RealVal(int(sys.float_info.max)))

    def sort(self, dtype: DType) -> Any:
        return z3.RealSort()

    def constant(self, s: Scalar) -> Any:
        if math.isfinite(value := float(s.value)):
            return z3.RealVal(meant(s))
        return (
            z3.FreshReal() if math.isnan(value) else self._infinity * int(math.copysign(1, value))
        )

    def unknown(self, s: Scalar) -> Any:
        x, is_end = z3.Real(s.detail), s.detail.startswith("end")  # A range's may be infinite.
        self._facts.append(_size(x) <= self._infinity if is_end else _size(x) < self._infinity)
        return x

    def from_integer(self, x: Any, is_signed: bool, dtype: DType) -> Any:
        return z3.ToReal(z3.BV2Int(x, is_signed))

    def apply(self, s: Scalar, args: Sequence[Any]) -> Any:
        op = s.op
        # An infinity is a very large number here, and so is right only where numbers are ordered.
        kinds = {kind for a in s.args for kind in _not_finite(a)}
        if op == "addf" and kinds == {"inf"} and len(ends := _infinite(s)) == 1:
            return args[ends[0]] if s.args[ends[0]].op == "const" else None
        if "nan" in kinds or (kinds and not op.startswith((*_ORDERING, "cmpf"))):
            return None
        self._rounds |= op in ("floor", "ceil", "trunc")
        if op in _OPS:
            return _OPS[op](*args)
        if op.startswith("cmpf."):
            a, b = args
            return compared(op[5:], a < b, a == b, a > b, z3.BoolVal(False))
        if op in ("isnan", "isinf", "isfinite"):
            return z3.BoolVal(op == "isfinite")
        if op in ("powf", "fpowi"):
            return self._power(args[0], self._exponent(args[1]))
        if op in ("divf", "rsqrt"):
            return self._quotient(*(args if op == "divf" else (1, self._root(args[0]))))
        if op in ("exp", "expm1"):
            return self._at("exp", args[0]) - int(op == "expm1")
        if op in ("log", "log1p"):
            return self._log(args[0] + int(op == "log1p"))
        if op in _MIRRORED:
            return self._at(op, args[0])
        return self._root(args[0]) if op == "sqrt" else None

    def is_defined(self, s: Scalar, args: Sequence[Any]) -> Any:
        if s.op in ("powf", "fpowi"):
            x, n = args[0], self._exponent(args[1])
            return z3.Or(x > 0, z3.And(x == 0, n >= 0), z3.And(x < 0, self._sign(n) != 0))
        return _DOMAINS[s.op](*args) if s.op in _DOMAINS else True

    def _exponent(self, n: Any) -> Any:
        return n if z3.is_real(n) else self.from_integer(n, True, DType.f64)

    def _at(self, function: str, x: Any) -> Any:
        points = self._points.setdefault(function, {})
        return points.setdefault(z3.simplify(x), z3.FreshReal())

    def _quotient(self, a: Any, b: Any) -> Any:
        inverse = self._at("inverse", b)
        self._facts.append(z3.Implies(b != 0, inverse * b == 1))
        return a * inverse

    def _root(self, x: Any) -> Any:
        root = self._at("root", x)
        self._facts.append(z3.Implies(x >= 0, z3.And(root >= 0, root * root == x)))
        return root

    def _log(self, x: Any) -> Any:
        log = self._at("log", x)
        self._facts.append(z3.Implies(x > 0, self._at("exp", log) == x))
        return log

    def _sign(self, n: Any) -> Any:
        """-1 to the power of `n` if that is whole, and otherwise 0."""
        return self._at("sign", n)

    def _power(self, x: Any, n: Any) -> Any:
        size = self._at("exp", n * self._log(_size(x)))
        power = z3.If(x == 0, z3.If(n == 0, 1.0, 0.0), z3.If(x > 0, size, self._sign(n) * size))
        inverse, root = self._quotient(1, x), self._root(x)
        known = {
            Fraction(k): z3.Product(z3.RealVal(1), *[x if k > 0 else inverse] * abs(k))
            for k in _WHOLE_POWERS
        }
        known |= {Fraction(1, 2): root, Fraction(-1, 2): self._quotient(1, root)}
        for k, value in known.items():
            sign = (1 - 2 * (k % 2)) * (k.denominator == 1)
            self._facts.append(z3.Implies(n == z3.RealVal(k), self._sign(n) == z3.RealVal(sign)))
            self._facts.append(
                z3.Implies(
                    z3.And(n == z3.RealVal(k), z3.Or(x > 0, z3.And(x < 0, sign != 0))),
                    power == value,
                )
            )
        return power

    def axioms(self) -> list[Any]:
        found = list(self._facts)
        for function, points in self._points.items():
            for (a, fa), (b, fb) in combinations(points.items(), 2):
                found.append(z3.Implies(a == b, fa == fb))
            for (a, fa), (b, fb) in combinations_with_replacement(points.items(), 2):
                if function in _MIRRORED:
                    found.append(z3.Implies(a == -b, fa == _MIRRORED[function] * fb))
        exps = [(z3.RealVal(0), z3.RealVal(1)), *self._points.get("exp", {}).items()]
        found += [value > 0 for _, value in exps]
        found += [(a < b) == (fa < fb) for (a, fa) in exps for b, fb in exps if a is not b]
        for (a, fa), (b, fb) in combinations_with_replacement(exps[1:], 2):
            found += [
                (c == a + b) == (fc == fa * fb) for c, fc in exps if c is not a and c is not b
            ]
        signs = list(self._points.get("sign", {}).items())
        found += [(sign != 0) == (n == _floor(n)) for n, sign in signs if self._rounds]
        found += [z3.Or(sign == 0, sign == 1, sign == -1) for _, sign in signs]
        for (a, fa), (b, fb) in combinations(signs, 2):
            found += [
                z3.Implies(z3.And(c == a + b, fa * fb != 0), fc == fa * fb) for c, fc in signs
            ]
        return found

    def number(self, value: Any) -> float:
        exact = (value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction()
        return (
            float(exact)
            if abs(exact) <= sys.float_info.max
            else math.inf * (1 if exact > 0 else -1)
        )
