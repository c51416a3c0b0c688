"""The symbolic ints that a rule is given. To compare one forks the path."""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Integral
from typing import Any, NoReturn

from eqsat.ir.sizes import Expr
from eqsat.ir.types import DType
from eqsat.proving import terms
from eqsat.proving.paths import Unsupported, now
from eqsat.proving.terms import Poly, Term, Truth
from eqsat.proving.watching import is_looking

_FEW = range(-1, 9)
"""A size whose very value is needed is tried as each of these. Any other leaves a doubt."""


def integer(term: Term, dtype: DType | None = None) -> Any:
    if isinstance(term, Poly):
        return Integer(term, dtype)
    return term if dtype is None else dtype.numpy.type(term)


def term_of(value: Any) -> Term:
    return value.term if type(value) is Integer else operator.index(value)


def _operator(work: Callable[[Term, Term], Term]) -> tuple[Any, Any]:
    def forward(a: Any, b: Any) -> Any:
        if type(b) not in (int, Integer) and not isinstance(b, Integral):
            return NotImplemented
        result = work(term_of(a), term_of(b))
        dtype = getattr(a, "wraps_as", None) or getattr(b, "wraps_as", None)
        return integer(result if dtype is None else wrapped(result, dtype), dtype)

    def backward(b: Any, a: Any) -> Any:
        return forward(a, b) if isinstance(a, Integral) else NotImplemented

    return forward, backward


def wrapped(term: Term, dtype: DType) -> Term:
    low, high = terms.limits(dtype)
    above = terms.subtract(term, low)
    if now.path.holds(terms.within(above, high - low + 1)):
        return term
    return terms.add(_remainder(above, high - low + 1), low)


def _quotient(a: Term, b: Term) -> Term:
    path = now.path
    if path.holds(terms.at_most(1, b)):
        return path.context.divide(a, b)
    if not path.holds(terms.equal(b, 0)):
        return path.context.divide(terms.multiply(a, -1), terms.multiply(b, -1))
    if not terms.loops_in(a):
        raise ZeroDivisionError("integer division or modulo by zero")
    return 0


def _remainder(a: Term, b: Term) -> Term:
    return terms.subtract(a, terms.multiply(b, _quotient(a, b)))


def _comparison(test: Callable[[Term, Term], Truth], plain: Callable[[Any, Any], bool]) -> Any:
    def compare(a: Integer, b: Any) -> Any:
        if type(b) in (int, Integer) or isinstance(b, Integral):
            return now.path.provable(test(a.term, term_of(b)))
        if not isinstance(b, float):
            return NotImplemented
        if not abs(b) < float("inf"):
            return plain(0, b)
        numerator, denominator = b.as_integer_ratio()
        return now.path.provable(test(terms.multiply(a.term, denominator), numerator))

    return compare


def _pinning(work: Callable[..., Any]) -> tuple[Any, Any]:
    return (lambda a, b: work(operator.index(a), b)), (lambda b, a: work(a, operator.index(b)))


class Integer:
    """It is no subclass of int, so that nothing can read a value from it unseen."""

    __slots__ = ("term", "wraps_as")
    __array_ufunc__ = None

    def __init__(self, term: Poly, wraps_as: DType | None = None) -> None:
        self.term, self.wraps_as = term, wraps_as

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self.wraps_as:
            return self.wraps_as.numpy.type
        if not self.term.loops:
            return int
        if is_looking():
            now.path.doubt("it looks into an index map")
        return Expr

    __add__, __radd__ = _operator(terms.add)
    __sub__, __rsub__ = _operator(terms.subtract)
    __mul__, __rmul__ = _operator(terms.multiply)
    __floordiv__, __rfloordiv__ = _operator(_quotient)
    __mod__, __rmod__ = _operator(_remainder)
    __truediv__, __rtruediv__ = _pinning(operator.truediv)
    __and__, __rand__ = _pinning(operator.and_)
    __or__, __ror__ = _pinning(operator.or_)
    __xor__, __rxor__ = _pinning(operator.xor)
    __eq__ = _comparison(terms.equal, operator.eq)
    __le__ = _comparison(terms.at_most, operator.le)
    __ge__ = _comparison(lambda a, b: terms.at_most(b, a), operator.ge)
    __lt__ = _comparison(lambda a, b: terms.at_most(terms.add(a, 1), b), operator.lt)
    __gt__ = _comparison(lambda a, b: terms.at_most(terms.add(b, 1), a), operator.gt)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pow__(self, exponent: int) -> Any:
        return self * self ** (exponent - 1) if exponent > 0 else operator.index(self) ** exponent

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << operator.index(bits))

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << operator.index(bits))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        path = now.path
        if isinstance(known := path.context.simplify(self.term), int):
            return known
        for value in () if known.loops else (*path.numbers, *_FEW):
            if path.holds(terms.equal(known, value)):
                return value
        raise Unsupported("it needs the very value of a size, as a set, a range or an array does")

    def __hash__(self) -> int:
        return hash(operator.index(self))

    def __format__(self, spec: str) -> str:
        return format(operator.index(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        if is_looking():
            now.path.doubt("it spells a size as text")
        return repr(self.term)


class Unknown:
    """Something of which a rule may ask only whether it is empty, holds an item, or how long."""

    def __init__(self, reason: str, length: Any = None) -> None:
        self._reason, self._length = reason, length

    def length(self) -> Any:
        if self._length is None:
            self._length = Integer(now.path.unknown("length"))
        return self._length

    def __bool__(self) -> bool:
        return bool(self.length())

    def __contains__(self, item: object) -> bool:
        return now.path.either()

    def refuse(self, *_: Any) -> NoReturn:
        raise Unsupported(self._reason)

    __getattr__ = __iter__ = __len__ = __getitem__ = __eq__ = __hash__ = __and__ = refuse
