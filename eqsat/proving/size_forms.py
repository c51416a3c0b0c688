"""The sizes that each step of the simplifier is given, and the answers that its calls get.

They are made of unknowns for a proof, and drawn at random for a counterexample.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, combinations_with_replacement, count
from random import Random
from typing import Any, TypeVar

from eqsat.ir import sizes
from eqsat.ir.sizes import Atom, Call, Monomial, Shape, Size, Symbol
from eqsat.proving.context import Impossible
from eqsat.proving.integers import Integer
from eqsat.proving.paths import now
from eqsat.proving.promises import varies

T = TypeVar("T")
_KINDS = ("floordiv", "mod", "min", "max")


class Infinity(float):
    """One that can meet an unknown integer. What would be NaN is an error."""

    def __neg__(self) -> Infinity:
        return Infinity(-float(self))

    def __add__(self, other: Any) -> Infinity:
        assert other != -self
        return self

    def __sub__(self, other: Any) -> Infinity:
        return self.__add__(-other)

    def __mul__(self, other: Any) -> Infinity:
        assert other != 0
        return self if other > 0 else -self

    __radd__, __rmul__ = __add__, __mul__


INFINITY = Infinity(math.inf)


class Forms(ABC):
    def __init__(self, most_terms: int, rank: int) -> None:
        self.most_terms, self.rank = most_terms, rank

    @abstractmethod
    def choose(self, options: Sequence[T]) -> T: ...

    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def number(self, least: int | None = None) -> int: ...

    @abstractmethod
    def part(self, is_varying: bool = False) -> Size:
        """A size that the step only passes on, or computes with."""

    @abstractmethod
    def call(self, kind: str, left: Size, right: Size) -> Call: ...

    def either(self) -> bool:
        return self.choose((False, True))

    def symbol(self) -> Symbol:
        return sizes.symbol(self.name(), signed=True)

    def loop(self) -> Symbol:
        return sizes.loop(self.name(), self.part(), self.part())

    def fixed(self) -> Size:
        return self.number() if self.either() else self.part()

    def operand(self) -> Size:
        return self.part(True) if self.either() else self.fixed()

    def of_parts(self, kind: str) -> Call:
        return self.call(kind, self.part(), self.part())

    def sum(self, *atoms: Atom, products: int = 1) -> Size:
        """A constant and up to `most_terms` multiples of `atoms`, or of `products` of two."""
        monomials = [m for k in (1, 2) for m in combinations_with_replacement(atoms, k)]
        sums = [s for k in range(self.most_terms + 1) for s in combinations(monomials, k)]
        sums = [s for s in sums if sum(map(len, s)) <= len(s) + products]
        return _size([*((m, self.coefficient()) for m in self.choose(sums)), ((), self.number())])

    def coefficient(self) -> int:
        if not (found := self.number()):
            raise Impossible
        return found

    def shape(self, *, is_static: bool = False) -> Shape:
        axes = range(self.choose(range(self.rank + 1)))
        return tuple(self.number(0) if is_static or self.either() else self.part() for _ in axes)

    def index(self, shape: Shape) -> Shape:
        return tuple(self.part() for _ in shape)


class Unknowns(Forms):
    """Each choice forks the path, each number is any integer, and a symbol stands for any part."""

    def choose(self, options: Sequence[T]) -> T:
        return now.path.choose(options)

    def name(self) -> str:
        return now.path.name("x")

    def number(self, least: int | None = None) -> Any:
        return Integer(now.path.unknown("c", least))

    def part(self, is_varying: bool = False) -> Size:
        return (self.loop() if is_varying else self.symbol()).expr

    def call(self, kind: str, left: Size, right: Size) -> Call:
        return sizes._call(kind, left, right)


class Samples(Forms):
    """Small sizes, built as a program builds them. Some of their numbers are among `hints`."""

    def __init__(self, most_terms: int, rank: int, hints: Sequence[int]) -> None:
        super().__init__(most_terms, rank)
        self._random, self._hints, self._serials = Random(0), hints, count()

    def choose(self, options: Sequence[T]) -> T:
        return self._random.choice(options)

    def name(self) -> str:
        return f"x{next(self._serials)}"

    def number(self, least: int | None = None) -> int:
        options = self.choose([self._hints, range(-4, 9), range(-1, 3), range(1, 5)])
        return self.choose([n for n in options if least is None or n >= least] or [1])

    def symbol(self) -> Symbol:
        return self.choose([sizes.symbol("m"), sizes.symbol("n"), sizes.symbol("k", signed=True)])

    def part(self, is_varying: bool = False) -> Size:
        kinds = ["number", "symbol"] * 3 + ["loop", "sum", "call"]
        match "loop" if is_varying else self.choose(kinds):
            case "number":
                return self.number()
            case "loop":
                loop = sizes.loop(self.name(), self.number(2))
                return loop.expr * self.coefficient() + self.number()
            case "sum":
                return self.part() * self.number() + self.part()
            case "call":
                return sizes._SYMBOLIC[self.choose(_KINDS)](self.part(), self.number(1))
        return self.symbol().expr

    def call(self, kind: str, left: Size, right: Size) -> Call:
        if kind in ("floordiv", "mod") and sizes.at_most(right, 0):
            raise Impossible
        if not isinstance(atom := sizes.as_atom(sizes._SYMBOLIC[kind](left, right)), Call):
            raise Impossible
        return atom


def _size(terms: list[tuple[Monomial, int]]) -> Size:
    """Unlike `*`, it does not fork to see whether a coefficient is 1."""
    return sizes._collect((tuple(sorted(m, key=lambda atom: atom.key)), c) for m, c in terms)


def _ends(f: Forms, *_: Any) -> tuple[float, float]:
    return f.choose((f.number(), -INFINITY)), f.choose((f.number(), INFINITY))


def _yes_or_no(f: Forms, *_: Any) -> bool:
    return f.either()


def _a_part(f: Forms, *args: Any) -> Size:
    return f.part(varies(args))


def _a_bound(f: Forms, *_: Any) -> Size | None:
    return None if f.either() else f.part()


def _quotient_and_rest(f: Forms, a: Size, b: Size) -> tuple[Size, Size]:
    """These have the only values that the promise allows."""
    return f.call("floordiv", a, b).expr, f.call("mod", a, b).expr


def _parts_or_calls(f: Forms, a: Size, b: Size) -> tuple[Size, Size]:
    """For a step that counts the calls in its answer."""
    return (_a_part(f, a, b), _a_part(f, a, b)) if f.either() else _quotient_and_rest(f, a, b)


def _digits(f: Forms, _: Size, shape: Shape) -> Shape:
    return f.index(shape)


def _a_split(f: Forms, *_: Any) -> tuple[Size, Size]:
    """`_divmod` looks into the remainder of its first split. Of others, it asks if they are 0."""
    if now.path.name("split") != "split1":
        return f.part(), 0 if f.either() else f.part()
    if kind := f.choose((*_KINDS, None)):
        return f.part(), f.call(kind, f.part(), f.fixed()).expr
    return f.part(), f.sum(f.symbol(), f.symbol(), products=0)


@dataclass(frozen=True)
class Step:
    name: str
    scope: str
    arguments: Callable[[Forms], tuple[Any, ...]]
    calls: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """The functions that are answered by their promises, with the forms of their answers."""


def _two_sums(f: Forms, products: int = 0) -> tuple[Size, Size]:
    atoms = f.symbol(), f.symbol()
    return f.sum(*atoms), f.sum(*atoms, products=products)


def _a_symbol(f: Forms) -> tuple[Symbol]:
    if f.either():
        return (sizes.loop(f.name(), f.fixed(), f.fixed()),)
    return (sizes.symbol(f.name(), signed=f.either()),)


def _a_varying_atom(f: Forms) -> tuple[Symbol | Call, bool]:
    kind = f.choose(("loop", *_KINDS))
    a, b = f.operand(), f.operand()
    atom = sizes.loop(f.name(), a, b) if kind == "loop" else f.call(kind, a, b)
    if not varies(atom):
        raise Impossible
    return atom, f.either()


def _a_sum_to_enclose(f: Forms) -> tuple[Size, ...]:
    atoms = tuple(f.symbol() for _ in range(f.most_terms))
    size = f.sum(*atoms, products=0) if f.either() else _size([(atoms, f.coefficient())])
    return _expr_first((size,))


def _a_sum_of_calls(f: Forms) -> tuple[Size, ...]:
    nested = f.call("mod", f.of_parts("min").expr, f.of_parts("max").expr)
    other = f.loop() if f.either() else nested
    return _expr_first((f.sum(f.of_parts("min"), f.of_parts("max"), other),))


def _a_sum_of_digits(f: Forms) -> tuple[Size]:
    mod = f.call("mod", f.part(f.either()), f.fixed())
    if f.either():
        return (f.sum(mod, f.call("floordiv", mod.left, mod.right), products=0),)
    return (f.sum(mod, f.symbol()),)


def _a_sum_and_a_loop(f: Forms) -> tuple[Size, Symbol]:
    loop = f.loop()
    return f.sum(loop, f.call("min", loop.expr, f.part()), f.loop(), f.symbol()), loop


def _a_substitution(f: Forms) -> tuple[Size, dict[Symbol, Size]]:
    old, other, kept = f.symbol(), f.symbol(), f.symbol()
    call = f.call(f.choose(_KINDS), old.expr, other.expr)
    return f.sum(old, kept, call), {old: f.part(), other: f.part()}


def _an_index(f: Forms) -> tuple[Shape, Shape]:
    shape = f.shape()
    return f.index(shape), shape


def _a_reshape(f: Forms) -> tuple[Any, ...]:
    before, after = f.shape(is_static=True), f.shape(is_static=True)
    return before, after, tuple(f.number(0) for _ in after)


def _expr_first(arguments: tuple[Size, ...]) -> tuple[Size, ...]:
    if isinstance(arguments[0], int):
        raise Impossible
    return arguments


_SUM = "a constant plus up to {terms} terms with any coefficients, each"
_PRODUCTS = f"{_SUM} an atom or (in one term) a product of two, the atoms being"
_TWO_SUMS = f"two sums of {_SUM} one of two atoms or (in one term of the first) a product of two"
_RESHAPE = "any position, between any static shapes up to rank {rank}"
_AT_MOST, _EXTREME = {"sizes.at_most": _yes_or_no}, {"sizes.extreme": _a_bound}
_INTERVAL, _DIVMOD = {"sizes.Expr.interval": _ends}, {"sizes._divmod": _quotient_and_rest}
STEPS = (
    Step("sizes.Expr.__add__", _TWO_SUMS, lambda f: _expr_first(_two_sums(f))),
    Step("sizes.Expr.__mul__", _TWO_SUMS, lambda f: _expr_first(_two_sums(f))),
    Step("sizes.Symbol.interval", "any symbol or loop", _a_symbol, _INTERVAL),
    Step(
        "sizes.Call.interval",
        "any floordiv, mod, min or max",
        lambda f: (f.call(f.choose(_KINDS), f.fixed(), f.fixed()),),
        _INTERVAL,
    ),
    Step(
        "sizes.Expr.interval",
        f"{_SUM} one of {{terms}} atoms; or any multiple of their product",
        _a_sum_to_enclose,
        {"sizes.Symbol.interval": _ends},
    ),
    Step("sizes.at_most", _TWO_SUMS, _two_sums, {"sizes._is_nonnegative": _yes_or_no}),
    Step(
        "sizes._is_nonnegative",
        f"{_PRODUCTS} a min, a max, and a loop or a mod of a min by a max",
        _a_sum_of_calls,
        _INTERVAL | _AT_MOST | _EXTREME,
    ),
    Step("sizes.minimum", "any two sizes", lambda f: (f.operand(), f.operand()), _AT_MOST),
    Step("sizes.maximum", "any two sizes", lambda f: (f.operand(), f.operand()), _AT_MOST),
    Step(
        "sizes.extreme",
        f"{_PRODUCTS} one that is fixed and two that vary",
        lambda f: (f.sum(f.symbol(), f.loop(), f.loop()), f.either()),
        _INTERVAL | {"sizes._extreme_atom": _a_bound},
    ),
    Step(
        "sizes._extreme_atom",
        "any loop, floordiv, mod, min or max",
        _a_varying_atom,
        _AT_MOST | _EXTREME | _DIVMOD,
    ),
    Step("sizes._split_multiples", f"two sums of {_PRODUCTS} any two", lambda f: _two_sums(f, 1)),
    Step(
        "sizes._divmod",
        "any positive divisor, and any size that after its multiples leaves a lone call, or "
        f"{_SUM} one of two atoms",
        lambda f: (f.part(), f.fixed()),
        _AT_MOST | _DIVMOD | {"sizes._split_multiples": _a_split, "sizes.Call.interval": _ends},
    ),
    Step(
        "sizes.recombine",
        f"{_PRODUCTS} a mod and another, or outside products its floordiv",
        _a_sum_of_digits,
        {"sizes._divmod": _parts_or_calls, "sizes.recombine": _a_part},
    ),
    Step(
        "sizes.stride",
        f"{_PRODUCTS} the loop, a min of it, another loop and one that is fixed",
        _a_sum_and_a_loop,
    ),
    Step(
        "sizes.substitute",
        f"{_PRODUCTS} a symbol that goes, one that stays, and any call of two that go",
        _a_substitution,
        _AT_MOST | _DIVMOD | {"sizes.substitute": _a_part},
    ),
    Step(
        "sizes.linearize",
        "any index and shape up to rank {rank}",
        _an_index,
        {"sizes.recombine": _a_part},
    ),
    Step(
        "sizes.delinearize",
        "any position in any shape up to rank {rank}",
        lambda f: (f.part(), f.shape()),
        _DIVMOD,
    ),
    Step(
        "reshapes.source_index",
        _RESHAPE,
        _a_reshape,
        {"sizes.linearize": _a_part, "sizes.delinearize": _digits},
    ),
    Step("indices.reshaped", _RESHAPE, _a_reshape),
    Step("attributes.Box", "any span", lambda f: ((f.fixed(), f.fixed(), f.fixed()),)),
    Step(
        "attributes.Span.reached",
        "any index and extent",
        lambda f: (f.operand(), f.fixed()),
        _AT_MOST | _EXTREME,
    ),
)
