"""Symbolic integers, for dynamic sizes and for index arithmetic.

A `Size` is an int or a polynomial over atoms. Each has one canonical spelling, so `==` means
"provably equal". Division rounds down, as in affine maps, and divisors are positive.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from eqsat.ir.interning import Interned

Size: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Size, ...]"
Atom: TypeAlias = "Symbol | Call"
Monomial: TypeAlias = "tuple[Atom, ...]"
Interval: TypeAlias = tuple[float, float]

NOMINAL_SIZE = 128
"""What a dynamic size counts as when a cost must be a number."""

_SAMPLED_LOOPS, _SAMPLES = 3, 32
_MEMO = 1 << 11
_LONG = 400
"""A size may use an earlier one twice, so spelled out it can double with each op. Past this many
characters or calls, it is treated as the DAG that it is."""
_LARGEST_DIVISOR = 1 << 40
"""Nested divisions merge up to this, which keeps a long chain of them within 64 bits."""


@dataclass(frozen=True, eq=False)
class Symbol:
    """An unknown with `start <= value < stop`. Only loop variables have a `stop`."""

    name: str
    start: Size | None
    stop: Size | None
    most: int | None = None
    """The greatest value of a size that changes during a call, where that is known."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _symbol, (self.name, self.start, self.stop, self.most)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def key(self) -> str:
        return f"{self.name} {self.start} {self.stop}"

    @cached_property
    def expr(self) -> Expr:
        return Expr((((self,), 1),))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    @cached_property
    def interval(self) -> Interval:
        low = -math.inf if self.start is None else interval(self.start)[0]
        if self.stop is None:
            return low, math.inf if self.most is None else self.most
        return low, max(low, interval(self.stop)[1] - 1)

    @property
    def usual(self) -> int:
        return NOMINAL_SIZE if self.most is None else (self.most + 1) // 2

    @property
    def range(self) -> tuple[Size, Size]:
        assert self.start is not None and self.stop is not None
        return self.start, self.stop

    @cached_property
    def extent(self) -> Size:
        start, stop = self.range
        return stop - start


@dataclass(frozen=True, eq=False)
class Call:
    """`floordiv`, `mod`, `min` or `max` of two sizes, where it does not simplify."""

    kind: str
    left: Size
    right: Size

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self.kind, self.left, self.right)

    def __repr__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        if self.kind in ("min", "max"):
            text = f"{self.kind}({self.left}, {self.right})"
        else:
            left, right = (x if _is_simple(x) else f"({x})" for x in (self.left, self.right))
            text = f"({left} {'//' if self.kind == 'floordiv' else '%'} {right})"
        if len(text) > _LONG:
            return f"{self.kind}#{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        return text

    @cached_property
    def key(self) -> str:
        return repr(self) + " ".join(sorted(s.key for s in self.symbols))

    @cached_property
    def expr(self) -> Expr:
        return Expr((((self,), 1),))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return symbols(self.left) | symbols(self.right)

    @cached_property
    def interval(self) -> Interval:
        return interval_of_call(self.kind, interval(self.left), interval(self.right))


_symbols, _calls = Interned[Symbol](), Interned[Call]()


def _symbol(name: str, start: Size | None, stop: Size | None, most: int | None = None) -> Symbol:
    key = name, start, stop, most
    return _symbols.get(key) or _symbols.add(key, Symbol(*key))


def _call(kind: str, left: Size, right: Size) -> Call:
    key = kind, left, right
    return _calls.get(key) or _calls.add(key, Call(*key))


class Expr:
    """A sum of integer multiples of products of atoms. Never a plain constant."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __repr__(self) -> str:
        parts = [
            "*".join([str(c)] * (c != 1 or not atoms) + [repr(a) for a in atoms])
            for atoms, c in sorted(self.terms, key=lambda term: not term[0])
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(a.symbols for atoms, _ in self.terms for a in atoms))

    @cached_property
    def loops(self) -> frozenset[Symbol]:
        return frozenset(s for s in self.symbols if s.stop is not None)

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        own = (atom for atoms, _ in self.terms for atom in atoms if isinstance(atom, Call))
        found = tuple(c for atom in own for c in (*calls(atom.left), *calls(atom.right), atom))
        return found if len(found) <= _LONG else tuple(dict.fromkeys(found))

    @cached_property
    def interval(self) -> Interval:
        return interval_of_sum(self.terms, lambda atom: atom.interval)

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        return self if other == 1 else _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Size) -> Size:
        return _divmod(other, self)[0]

    def __mod__(self, other: Size) -> Size:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Size) -> Size:
        return _divmod(other, self)[1]


def symbol(name: str, *, signed: bool = False, most: int | None = None) -> Symbol:
    """A dynamic size, or with `signed` any run-time integer."""
    return _symbol(name, None if signed else 0, None, most)


def loop(name: str, stop: Size, start: Size = 0) -> Symbol:
    """A variable that runs over `range(start, stop)`."""
    return _symbol(name, start, stop)


def positions(shape: Iterable[Size], prefix: str = "d") -> Shape:
    """One loop variable for each axis, and 0 for a unit axis."""
    return _positions(tuple(shape), prefix)


@lru_cache(_MEMO)
def _positions(shape: Shape, prefix: str) -> Shape:
    return tuple(0 if n == 1 else loop(f"{prefix}{k}", n).expr for k, n in enumerate(shape))


def terms(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def symbols(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Expr) else frozenset()


def loops(size: Size) -> frozenset[Symbol]:
    return size.loops if isinstance(size, Expr) else frozenset()


def interval(size: Size) -> Interval:
    return size.interval if isinstance(size, Expr) else (size, size)


def interval_of_sum(
    parts: Iterable[tuple[Monomial, int]], of_atom: Callable[[Atom], Interval]
) -> Interval:
    low: float = 0
    high: float = 0
    for atoms, coefficient in parts:
        ends: Sequence[float] = [coefficient]
        for atom in atoms:
            ends = [x * y if x and y else 0 for x in (min(ends), max(ends)) for y in of_atom(atom)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def interval_of_call(kind: str, left: Interval, right: Interval) -> Interval:
    (a, b), (c, d) = left, right
    if kind == "min":
        return min(a, c), min(b, d)
    if kind == "max":
        return max(a, c), max(b, d)
    if kind == "mod":
        return 0, max(d - 1, 0)
    c, d = max(c, 1), max(d, 1)
    return _floor(a, c if a < 0 else d), _floor(b, d if b < 0 else c)


def fits_in_64_bits(size: Size) -> bool:
    """Whether `size` cannot wrap, given that a product of dynamic sizes is below 2**31."""
    largest = 0.0
    for atoms, coefficient in terms(size):
        bounds = [max(map(abs, atom.interval)) for atom in atoms]
        dynamic = 1 << 31 if math.inf in bounds else 1
        largest += abs(coefficient) * dynamic * math.prod(n for n in bounds if n != math.inf)
    return largest < 2.0**63


def as_atom(size: Size) -> Atom | None:
    match terms(size):
        case [((atom,), 1)]:
            return atom
    return None


def calls(size: Size) -> tuple[Call, ...]:
    """Every call inside `size`, innermost first."""
    return size.calls if isinstance(size, Expr) else ()


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms(size))


def ceildiv(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _call("min", *sorted((a, b), key=str)).expr


def maximum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _call("max", *sorted((a, b), key=str)).expr


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def truth_at_most(a: Size, b: Size) -> Size:
    """1 where `a <= b` and 0 elsewhere."""
    return clamp(b - a + 1, 0, 1)


def truth_equal(a: Size, b: Size) -> Size:
    return truth_at_most(a, b) * truth_at_most(b, a)


@lru_cache(_MEMO)
def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` is provable."""
    gap = b - a
    return gap >= 0 if isinstance(gap, int) else _is_nonnegative(gap)


def within(index: Size, extent: Size) -> bool:
    """Whether `0 <= index < extent` is provable."""
    return at_most(0, index) and at_most(index + 1, extent)


@lru_cache(_MEMO)
def extreme(size: Size, highest: bool) -> Size | None:
    """A bound on `size` over all its loop variables, if one can be found."""
    parts = []
    for atoms, coefficient in terms(size):
        varying = [a for a in atoms if loops(a.expr)]
        part = coefficient * product(a.expr for a in atoms if a not in varying)
        if varying:
            low, high = interval(part)
            if len(varying) > 1 or low < 0 < high:
                return None
            bound = _extreme_atom(varying[0], highest == (low >= 0))
            if bound is None:
                return None
            part = part * bound
        parts.append(part)
    return total(parts)


@lru_cache(_MEMO)
def stride(size: Size, variable: Symbol) -> Size | None:
    """How far `size` moves for each step of `variable`, or None where that is not uniform."""
    if variable not in symbols(size):
        return 0
    parts = []
    for atoms, coefficient in terms(size):
        if any(variable in a.symbols for a in atoms):
            rest = [a for a in atoms if a is not variable]
            if len(rest) != len(atoms) - 1 or any(loops(a.expr) for a in rest):
                return None
            parts.append((tuple(rest), coefficient))
    return _collect(parts)


def is_affine(size: Size) -> bool:
    return all(stride(size, variable) is not None for variable in loops(size))


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size
    return _substitute(size, frozenset((s, values[s]) for s in size.symbols if s in values))


@lru_cache(_MEMO)
def _substitute(size: Expr, pairs: frozenset[tuple[Symbol, Size]]) -> Size:
    values = dict(pairs)

    def replace(atom: Atom) -> Size:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.expr)
        return _SYMBOLIC[atom.kind](substitute(atom.left, values), substitute(atom.right, values))

    return total(c * product(map(replace, atoms)) for atoms, c in size.terms)


def evaluate(size: Size, values: Mapping[str, Any]) -> Any:
    """The value of `size`, given ints or integer arrays for its symbols by name."""
    if isinstance(size, int):
        return size
    known: dict[Atom, Any] = {symbol: values[symbol.name] for symbol in size.symbols}

    def value(part: Size) -> Any:
        result: Any = 0
        for atoms, term in terms(part):  # Each call at new sizes comes here, many times.
            for atom in atoms:
                term = term * known[atom]
            result = result + term
        return result

    for call in size.calls:
        if call not in known:
            known[call] = _NUMERIC[call.kind](value(call.left), value(call.right))
    return value(size)


@lru_cache(_MEMO)
def estimate(size: Size) -> int:
    """A number that stands for `size` in costs and tuning choices."""
    if isinstance(size, int):
        return size
    usual = int(evaluate(size, {s.name: s.usual for s in size.symbols}))
    if (
        usual <= 1
        and all(s.most is not None for s in size.symbols)
        and interval(size)[1] < math.inf
    ):
        usual = int(interval(size)[1]) // 3  # It is the likes of the gap between two counters.
    return max(1, usual)


def share(conditions: Sequence[Size]) -> float:
    """Roughly in what part of their loops' steps every condition is at least 0."""
    used = sorted({symbol for condition in conditions for symbol in symbols(condition)}, key=str)
    values: dict[str, Any] = {symbol.name: symbol.usual for symbol in used}
    varying = [symbol for symbol in used if symbol.stop is not None]
    if len(varying) > _SAMPLED_LOOPS:
        return 1.0
    steps = (np.linspace(estimate(v.range[0]), estimate(v.range[1]) - 1, _SAMPLES) for v in varying)
    values |= zip((v.name for v in varying), np.ix_(*(x.round().astype(np.int64) for x in steps)))
    return float(np.mean(math.prod(evaluate(condition, values) >= 0 for condition in conditions)))


def row_major_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[k + 1 :]) for k in range(len(shape)))


def linearize(index: Sequence[Size], shape: Sequence[Size]) -> Size:
    return _linearize(tuple(index), tuple(shape))


@lru_cache(_MEMO)
def _linearize(index: Shape, shape: Shape) -> Size:
    return recombine(total(i * step for i, step in zip(index, row_major_strides(shape))))


def delinearize(flat: Size, shape: Sequence[Size]) -> Shape:
    if 0 in shape:
        return (0,) * len(shape)
    digits = [flat // step for step in row_major_strides(shape)]
    return tuple(digit % n if k else digit for k, (digit, n) in enumerate(zip(digits, shape)))


@lru_cache(_MEMO)
def recombine(size: Size) -> Size:
    """Turn `n * (x // n) + x % n` back into `x`."""
    for atoms, _ in terms(size):
        for atom in atoms:
            if isinstance(atom, Call) and atom.kind == "mod":
                quotient = atom.left // atom.right
                other = _replace_atom(size, atom, atom.left - atom.right * quotient)
                # A quotient that stayed would leave a small difference of ever larger terms.
                stays = (_atoms(quotient) - _atoms(atom.left)) & _atoms(other)
                is_shorter = len(calls(other)) < len(calls(size))
                if is_shorter and not any(isinstance(a, Call) and loops(a.expr) for a in stays):
                    return recombine(other)
    return size


def _atoms(size: Size) -> set[Atom]:
    return {atom for atoms, _ in terms(size) for atom in atoms}


def _collect(parts: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for atoms, coefficient in parts:
        sums[atoms] = sums.get(atoms, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return sums.get((), 0)
    return Expr(tuple(sorted(kept, key=lambda term: [a.key for a in term[0]])))


@lru_cache(_MEMO)
def _sum(a: Size, b: Size) -> Size:
    return _collect(terms(a) + terms(b))


@lru_cache(_MEMO)
def _product(a: Size, b: Size) -> Size:
    return _collect(
        (tuple(sorted(x + y, key=lambda atom: atom.key)), c * d)
        for x, c in terms(a)
        for y, d in terms(b)
    )


def _split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`q` and `r` with `size == q * divisor + r`, where `q` takes the terms that divide."""
    if len(terms(divisor)) != 1:
        return (1, 0) if size == divisor else (0, size)
    [(factors, scale)] = terms(divisor)
    quotient = []
    for atoms, coefficient in terms(size):
        divides = coefficient % scale == 0 or not atoms
        if divides and all(atoms.count(f) >= factors.count(f) for f in factors):
            rest = list(atoms)
            for factor in factors:
                rest.remove(factor)
            quotient.append((tuple(rest), coefficient // scale))
    whole = _collect(quotient)
    return whole, size - whole * divisor


@lru_cache(_MEMO)
def _divmod(size: Size, divisor: Size) -> tuple[Size, Size]:
    if divisor == 0:
        return 0, 0  # Only the index of an empty tensor is divided by zero.
    whole, rest = _split_multiples(size, divisor)
    if within(rest, divisor):
        return whole, rest
    low, high = _call("floordiv", rest, divisor).interval
    if low == high:
        return whole + math.floor(low), rest - math.floor(low) * divisor
    if isinstance(divisor, int):
        factors = {math.gcd(c, divisor) for atoms, c in terms(rest) if atoms}
        for factor in sorted(factors - {1}, reverse=True):
            coarse, fine = _split_multiples(rest, factor)
            if within(fine, factor):
                quotient, remainder = _divmod(coarse, divisor // factor)
                return whole + quotient, remainder * factor + fine
    quotient, remainder = (_call(kind, rest, divisor).expr for kind in ("floordiv", "mod"))
    inner = as_atom(rest)
    if isinstance(inner, Call) and inner.kind == "floordiv":
        if all(abs(c) < _LARGEST_DIVISOR for _, c in terms(inner.right * divisor)):
            quotient = inner.left // (inner.right * divisor)
    elif isinstance(inner, Call) and inner.kind == "mod":
        times, spare = _split_multiples(inner.right, divisor)
        if spare == 0:
            quotient, remainder = inner.left // divisor % times, inner.left % divisor
    return whole + quotient, remainder


def _replace_atom(size: Size, old: Atom, new: Size) -> Size:
    return total(
        c * product(new if a is old else a.expr for a in atoms) for atoms, c in terms(size)
    )


@lru_cache(_MEMO)
def _is_nonnegative(size: Expr) -> bool:
    low, high = size.interval
    if low >= 0 or high < 0:
        return low >= 0
    if loops(size):
        bound = extreme(size, False)
        return bound is not None and at_most(0, bound)
    # Case splits are exponential, so only short expressions get them.
    if len(calls(size)) > 6:
        return False
    for atoms, coefficient in size.terms:
        match atoms:
            case [Call("min" | "max" as kind, left, right) as atom]:
                if (kind == "max") == (coefficient > 0):
                    # Either side bounds this term, but not a product in which the atom stands too.
                    rest = size - coefficient * atom.expr
                    holds = any(at_most(0, rest + coefficient * side) for side in (left, right))
                else:
                    holds = all(at_most(0, _replace_atom(size, atom, s)) for s in (left, right))
                if holds:
                    return True
    return False


def _extreme_atom(atom: Atom, highest: bool) -> Size | None:
    if isinstance(atom, Symbol):
        start, stop = atom.range
        return extreme(stop - 1 if highest else start, highest)
    if atom.kind in ("floordiv", "mod") and loops(atom.right):
        return None
    if atom.kind == "mod":
        most = extreme(atom.left, True) if highest and at_most(0, atom.left) else None
        if most is not None and isinstance(atom.right, int):
            return minimum(most, atom.right - 1)
        return atom.right - 1 if highest else 0
    left, right = extreme(atom.left, highest), extreme(atom.right, highest)
    return None if left is None or right is None else _SYMBOLIC[atom.kind](left, right)


def _floor(a: float, b: float) -> float:
    return a if math.isinf(a) else -(a < 0) if math.isinf(b) else a // b


def _is_simple(size: Size) -> bool:
    return isinstance(size, int) or as_atom(size) is not None


_SYMBOLIC: dict[str, Callable[[Size, Size], Size]] = {
    "floordiv": lambda a, b: _divmod(a, b)[0],
    "mod": lambda a, b: _divmod(a, b)[1],
    "min": minimum,
    "max": maximum,
}
_NUMERIC: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": lambda a, b: a // (b + (b == 0)),
    "mod": lambda a, b: a % (b + (b == 0)),
    "min": lambda a, b: min(a, b) if type(a) is type(b) is int else np.minimum(a, b),
    "max": lambda a, b: max(a, b) if type(a) is type(b) is int else np.maximum(a, b),
}
