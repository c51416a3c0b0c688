"""The symbolic literals that a rule is given, and the ranges that it may ask for."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from eqsat.facts.intervals import Range
from eqsat.ir.scalar import Scalar, const, node
from eqsat.ir.types import DType
from eqsat.proving import scalars, terms
from eqsat.proving.context import Impossible
from eqsat.proving.integers import Integer, integer
from eqsat.proving.paths import Path, Unsupported, now
from eqsat.proving.terms import Term
from eqsat.proving.watching import is_looking

_FEW = (*range(-1, 9), 0.5, -0.5)
_VALUE = vars(Scalar)["value"].fget


class Literal(NamedTuple):
    """What a symbolic constant has in place of its bits."""

    term: Scalar

    def __bool__(self) -> bool:
        return bool(number(self.term) != 0)


def plain(s: Scalar) -> Scalar:
    """A symbolic constant as its term."""
    return s.detail.term if isinstance(s.detail, Literal) else s


def unknown_scalar(prefix: str, dtype: DType) -> Scalar:
    return node("unknown", (), dtype, now.path.name(prefix))


def literal(term: Scalar) -> Scalar:
    """The constant with this value. Equal constants are one object, so it may be an earlier one."""
    path = now.path
    new = term if term.op == "const" else node("const", (), term.dtype, Literal(term))
    if any(old is new for old in path.made):
        return new
    for old in path.made:
        is_rival = isinstance(old, Scalar) and old.dtype is term.dtype
        if is_rival and not plain(old).op == term.op == "const" and _are_same(plain(old), term):
            path.settled["also", plain(old)] = term
            return old  # type: ignore[no-any-return]
    path.made += (new,)
    return new


def _are_same(a: Scalar, b: Scalar) -> bool:
    if not a.dtype.is_float:
        return now.path.holds(terms.equal(as_integer(a), as_integer(b)))
    test = node("same", (a, b), DType.i1)
    if now.path.is_exact:
        return passes(test)
    if is_same := now.path.either():  # As reals, -0.0 is 0.0, so to differ says nothing.
        assume(test)
    return is_same


def as_integer(s: Scalar) -> Term:
    s = plain(s)
    if s.op == "const":
        return int(_VALUE(s))
    if s.op == "index" or (s.op == "from_integer" and s.dtype.bits == 64 and s.detail.is_plain):
        return s.detail  # type: ignore[no-any-return]
    if s.op in ("minsi", "maxsi", "minui"):
        a, b = map(as_integer, s.args)
        low, high = (terms.choice(terms.at_most(a, b), *pair) for pair in ((a, b), (b, a)))
        signs_differ = terms.every([terms.at_most(low, -1), terms.at_most(0, high)])
        return {"minsi": low, "maxsi": high}.get(s.op, terms.choice(signs_differ, high, low))
    return terms.data(s)


def number(s: Scalar) -> Any:
    """A constant's value, as a numpy scalar would have it."""
    if (s := plain(s)).op == "const":
        return _VALUE(s)
    return Float(s) if s.dtype.is_float else integer(as_integer(s), s.dtype)


def scalar_of(value: Any, dtype: DType) -> Scalar:
    """The term for `const(value, dtype)`."""
    if type(value) is Float:
        return _converted(value.term, dtype) if dtype.is_float else const(int(value), dtype)
    if type(value) is not Integer:
        return const(value, dtype)
    atom = terms.as_atom(value.term)
    if atom and atom.kind == "data" and atom.args[0].dtype is dtype:
        return atom.args[0]  # type: ignore[no-any-return]
    return node("from_integer", (), dtype, value.term)


def _converted(s: Scalar, dtype: DType) -> Scalar:
    if s.op == "const":
        return const(_VALUE(s), dtype)
    if s.op == "convert" and s.args[0].dtype is dtype and s.dtype is DType.f64:
        return s.args[0]
    return s if s.dtype is dtype else node("convert", (s,), dtype)


def assume(test: Scalar) -> None:
    path = now.path
    tests = (*path.context.tests, test)
    if not scalars.is_possible(tests, path.is_exact):
        raise Impossible
    path.context = path.context.testing(test)


def passes(test: Scalar) -> bool:
    path, failing = now.path, node("xori", (test, const(1, DType.i1)), DType.i1)
    options = [
        t for t in (failing, test) if scalars.is_possible((*path.context.tests, t), path.is_exact)
    ]
    chosen = path.choose(options)
    if options[1:]:
        path.context = path.context.testing(chosen)
    return chosen is test


def _operands(a: Any, b: Any) -> tuple[Scalar, Scalar]:
    """In the type that numpy would give them, in which Python's numbers have no say."""
    types = [x.term.dtype for x in (a, b) if type(x) is Float and not x.is_python]
    types += [DType.of(x.dtype) for x in (a, b) if issubclass(type(x), np.floating)]
    dtype = max(types, key=lambda found: found.bits, default=DType.f64)
    return scalar_of(a, dtype), scalar_of(b, dtype)


def _is_number(x: object) -> bool:
    return type(x) is Float or isinstance(x, Real | np.generic)


def _operator(op: str) -> tuple[Any, Any]:
    def forward(a: Any, b: Any) -> Any:
        if not (_is_number(a) and _is_number(b)):
            return NotImplemented
        is_python = all(
            x.is_python if type(x) is Float else type(x) in (int, float) for x in (a, b)
        )
        if op == "divf" and is_python and b == 0:
            raise ZeroDivisionError("float division by zero")
        x, y = _operands(a, b)
        return Float(node(op, (x, y), x.dtype), is_python)

    return forward, lambda b, a: forward(a, b)


def _comparison(predicate: str) -> Callable[[Any, Any], Any]:
    def compare(a: Any, b: Any) -> Any:
        if not _is_number(b):
            return NotImplemented
        return passes(node(f"cmpf.{predicate}", _narrowed(_operands(a, b)), DType.i1))

    return compare


def _narrowed(pair: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
    """As they were before they were widened, if both can be. Z3 is slow on conversions."""
    for dtype in (s.args[0].dtype for s in pair if s.op == "convert" and s.dtype is DType.f64):
        narrow = tuple(_converted(s, dtype) for s in pair)
        if tuple(_converted(s, DType.f64) for s in narrow) == pair:
            return narrow
    return pair


class Float:
    __slots__ = ("is_python", "term")
    __array_ufunc__ = None

    def __init__(self, term: Scalar, is_python: bool = False) -> None:
        self.term, self.is_python = term, is_python

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if self.is_python else self.term.dtype.numpy.type

    __add__, __radd__ = _operator("addf")
    __sub__, __rsub__ = _operator("subf")
    __mul__, __rmul__ = _operator("mulf")
    __truediv__, __rtruediv__ = _operator("divf")
    __eq__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ["oeq", "olt", "ole", "ogt", "oge"])

    def _unary(self, op: str) -> Float:
        return Float(node(op, (self.term,), self.term.dtype), self.is_python)

    def __neg__(self) -> Float:
        return self._unary("negf")

    def __abs__(self) -> Float:
        return self._unary("absf")

    def __bool__(self) -> bool:
        return bool(self != 0)

    def widened(self) -> Float:
        return Float(_converted(self.term, DType.f64), is_python=True)

    def is_integer(self) -> bool:
        if self.term.op == "from_integer" and self.term.dtype is DType.f64:
            return True
        [x] = map(Float, _narrowed((self.term,)))
        return bool(abs(x) < math.inf and x == x._unary("floor"))

    def __float__(self) -> float:
        for value in (*now.path.numbers, *_FEW):
            held = const(value, self.term.dtype)
            if passes(node("same", (self.term, held), DType.i1)):
                return float(_VALUE(held))
        raise Unsupported("it needs the very value of a literal")

    def __int__(self) -> int:
        return int(float(self))

    def __hash__(self) -> int:
        return hash(float(self))

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if is_looking() else "a literal"

    def __repr__(self) -> str:
        return repr(float(self))


def mantissa(x: Any) -> Float:
    [value] = _narrowed((scalar_of(x, DType.f64),))
    return Float(node("mantissa", (value,), DType.f64), is_python=True)


class Flag:
    """A bool that forks only when it is asked."""

    def __bool__(self) -> bool:
        if id(self) not in now.path.settled:
            now.path.settled[id(self)] = now.path.either(), self
        return now.path.settled[id(self)][0]  # type: ignore[no-any-return]

    def __eq__(self, other: object) -> bool:
        return bool(self) == other

    def __hash__(self) -> int:
        return hash(bool(self))


def may_be(flag: object, path: Path) -> bool:
    return path.settled.get(id(flag), [flag is not False])[0]  # type: ignore[no-any-return]


def any_range(dtype: DType) -> Range:
    """Any that `value_range` may give for this type."""
    low, high = (number(unknown_scalar("end", dtype)) for _ in "lh")
    if not dtype.is_float:
        now.path.assume(terms.at_most(low.term, high.term))
        return Range(integer(low.term), integer(high.term))
    assume(node("cmpf.ole", (low.term, high.term), DType.i1))
    return Range(low.widened(), high.widened(), Flag(), Flag())  # type: ignore[arg-type]


def within_range(value: Scalar, limits: Range) -> Scalar:
    """What it means that an element has this range."""

    def test(op: str, *args: Scalar) -> Scalar:
        return node(op, args, DType.i1)

    low, high = (scalar_of(end, value.dtype) for end in limits[:2])
    at_most = "cmpf.ole" if value.dtype.is_float else f"cmpi.{'su'[value.dtype is DType.i1]}le"
    inside = test("andi", test(at_most, low, value), test(at_most, value, high))
    if (
        value.dtype.is_float
        and now.path.is_exact
        and not may_be(limits.may_be_minus_zero, now.path)
    ):
        is_minus_zero = test("same", value, const(-0.0, value.dtype))
        inside = test("andi", inside, test("xori", is_minus_zero, const(1, DType.i1)))
    return (
        test("ori", inside, test("isnan", value)) if may_be(limits.may_be_nan, now.path) else inside
    )
