"""What each function of the size simplifier promises, in terms of the values of sizes.

One statement serves three times: it is proved of the function, assumed of the calls to it, and
evaluated on a counterexample.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from inspect import unwrap
from typing import Any

from eqsat.ir import attributes, reshapes, sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.sizes import Atom, Call, Expr, Shape, Size, Symbol
from eqsat.proving import indices, terms
from eqsat.proving.integers import term_of
from eqsat.proving.paths import now
from eqsat.proving.terms import Term, Truth, add, at_most, equal, every, multiply, within

_HOMES = {"sizes": sizes, "reshapes": reshapes, "attributes": attributes, "indices": indices}


class Point:
    """Values for symbols, by name. Any other symbol is an unknown."""

    def __init__(self, values: Mapping[str, Term]) -> None:
        self.values = values

    def __call__(self, size: Size | Atom) -> Term:
        if isinstance(size, Symbol):
            return self.values.get(size.name, terms.unknown(size.name))
        if isinstance(size, Expr):
            parts = (terms.product(map(self, (c, *atoms))) for atoms, c in size.terms)
            return reduce(add, parts)
        if not isinstance(size, Call):
            return term_of(size)
        a, b = self(size.left), self(size.right)
        if size.kind in ("min", "max"):
            return terms.choice(at_most(a, b), *((a, b) if size.kind == "min" else (b, a)))
        whole = _quotient(a, b)
        return whole if size.kind == "floordiv" else terms.subtract(a, multiply(whole, b))

    def moved(self, values: Mapping[Symbol, Size]) -> Point:
        return Point({**self.values, **{s.name: self(size) for s, size in values.items()}})

    def admits(self, *things: Any) -> Truth:
        """That each symbol in them is in its range, and each divisor is positive."""
        found: list[Truth] = []
        for atom in atoms_in(*things):
            if isinstance(atom, Symbol):
                found.append(atom.start is None or at_most(self(atom.start), self(atom)))
                found.append(atom.stop is None or at_most(add(self(atom), 1), self(atom.stop)))
            elif atom.kind in ("floordiv", "mod"):
                found.append(at_most(1, self(atom.right)))
        return every(found)


def _quotient(a: Term, b: Term) -> Term:
    """Two divisions in a row become one. Z3 can prove that law alone, but not amid other facts."""
    if isinstance(a, int):
        return terms.quotient(a, b)
    if (inner := terms.as_atom(a)) and inner.kind == "quotient":
        return _quotient(inner.args[0], multiply(inner.args[1], b))
    return now.path.context.divide(a, b)


def atoms_in(*things: Any) -> Iterator[Atom]:
    """Innermost first, with those in the ends of loops."""
    for thing in things:
        if type(thing) is Expr:
            for atom in dict.fromkeys(atom for atoms, _ in thing.terms for atom in atoms):
                yield from atoms_in(
                    *(atom.left, atom.right) if isinstance(atom, Call) else (atom.start, atom.stop)
                )
                yield atom
        elif isinstance(thing, Symbol | Call):
            yield from atoms_in(thing.expr)
        elif isinstance(thing, tuple | dict):
            yield from atoms_in(*thing.items() if isinstance(thing, dict) else thing)


def varies(*things: Any) -> bool:
    return any(isinstance(atom, Symbol) and atom.stop is not None for atom in atoms_in(*things))


def implies(reason: Truth, result: Truth) -> Truth:
    return terms.some([terms.negated(reason), result])


@dataclass(frozen=True)
class Promise:
    """At each point where it has what it `needs`, its answer is as `gives` says."""

    name: str
    gives: Callable[..., Truth]
    needs: Callable[..., Truth] = Point.admits

    @property
    def place(self) -> tuple[Any, str]:
        home, *owners, attribute = self.name.split(".")
        return reduce(getattr, owners, _HOMES[home]), attribute

    @property
    def function(self) -> Callable[..., Any]:
        """The code that runs, without its cache."""
        found: Any = getattr(*self.place)
        if isinstance(found, cached_property):
            return found.func
        if found is Box:
            return lambda *spans: Box(Span(*span) for span in spans).spans
        return unwrap(found)  # type: ignore[no-any-return]

    def is_kept(self, at: Point, answer: Any, *args: Any) -> Truth:
        stays_fixed = varies(args) or not varies(answer)
        return every([stays_fixed, at.admits(answer), self.gives(at, answer, *args)])


def _is_value(work: Callable[..., Term]) -> Callable[..., Truth]:
    return lambda at, answer, *args: equal(at(answer), work(*map(at, args)))


def _encloses(at: Point, ends: tuple[Any, Any], size: Size | Atom) -> Truth:
    low, high = ends
    above = low < 0 if isinstance(low, float) else at_most(at(low), at(size))
    return every([above, high > 0 if isinstance(high, float) else at_most(at(size), at(high))])


def _splits(at: Point, answer: tuple[Size, Size], size: Size, divisor: Size) -> Truth:
    return equal(at(size), add(multiply(at(answer[0]), at(divisor)), at(answer[1])))


def _divides(at: Point, answer: tuple[Size, Size], size: Size, divisor: Size) -> Truth:
    return every([_splits(at, answer, size, divisor), within(at(answer[1]), at(divisor))])


def _bounds(at: Point, bound: Size | None, size: Size | Atom, highest: bool) -> Truth:
    if not varies(size):
        return bound is not None and equal(at(bound), at(size))
    if bound is None or varies(bound):
        return bound is None
    return at_most(at(size), at(bound)) if highest else at_most(at(bound), at(size))


def _is_stride(at: Point, step: Size | None, size: Size, variable: Symbol) -> Truth:
    if step is None or varies(step):
        return step is None
    return equal(at.moved({variable: variable.expr + 1})(size), add(at(size), at(step)))


def _can_substitute(at: Point, size: Size, values: Mapping[Symbol, Size]) -> Truth:
    kept = (s for s in sizes.symbols(size) if s not in values)
    return every([at.admits(*kept, *values.values()), at.moved(values).admits(size)])


def _offset(at: Point, index: Shape, shape: Shape) -> Term:
    """How far along `index` is, in row-major order."""
    flat: Term = 0
    for i, n in zip(index, shape, strict=True):
        flat = add(multiply(flat, at(n)), at(i))
    return flat


def _is_inside(at: Point, index: Shape, shape: Shape) -> Truth:
    return every(within(at(i), at(n)) for i, n in zip(index, shape, strict=True))


def _is_position(at: Point, index: Shape, flat: Term, shape: Shape) -> Truth:
    return every([_is_inside(at, index, shape), equal(_offset(at, index, shape), flat)])


def _can_delinearize(at: Point, flat: Size, shape: Shape) -> Truth:
    is_inside = within(at(flat), terms.product(map(at, shape)))
    return every([at.admits(flat, shape), is_inside, *(at_most(1, at(n)) for n in shape)])


def _can_reshape(at: Point, before: Shape, after: Shape, index: Shape) -> Truth:
    is_as_large = equal(*(terms.product(map(at, shape)) for shape in (before, after)))
    return every([at.admits(index), is_as_large, _is_inside(at, index, after)])


def _is_source(at: Point, source: Shape, before: Shape, after: Shape, index: Shape) -> Truth:
    return _is_position(at, source, _offset(at, index, after), before)


def _same_positions(at: Point, tidy: Sequence[Span], *spans: Shape) -> Truth:
    found = []
    for new, (start, size, step) in zip(tidy, spans, strict=True):
        found.append(equal(at(new.size), at(size)))
        found.append(implies(at_most(1, at(size)), equal(at(new.start), at(start))))
        found.append(implies(at_most(2, at(size)), equal(at(new.step), at(step))))
    return every(found)


def _holds_index(at: Point, span: Span, index: Size, extent: Size) -> Truth:
    """It lies in the axis even if a loop of `index` is empty."""
    start, size, step = map(at, span)
    is_read = every([at.admits(index), within(at(index), at(extent))])
    is_held = implies(is_read, within(terms.subtract(at(index), start), size))
    is_in_axis = at_most(0, start), at_most(0, size), at_most(add(start, size), at(extent))
    return every([not varies(span), equal(step, 1), *is_in_axis, is_held])


_ALL = (
    Promise("sizes.Expr.__add__", _is_value(add)),
    Promise("sizes.Expr.__mul__", _is_value(multiply)),
    *(Promise(f"sizes.{kind}.interval", _encloses) for kind in ("Symbol", "Call", "Expr")),
    Promise("sizes.at_most", lambda at, yes, a, b: implies(yes, at_most(at(a), at(b)))),
    Promise("sizes._is_nonnegative", lambda at, yes, size: implies(yes, at_most(0, at(size)))),
    Promise("sizes.minimum", _is_value(lambda a, b: terms.choice(at_most(a, b), a, b))),
    Promise("sizes.maximum", _is_value(lambda a, b: terms.choice(at_most(a, b), b, a))),
    Promise("sizes.extreme", _bounds),
    Promise("sizes._extreme_atom", _bounds),
    Promise("sizes._split_multiples", _splits),
    Promise(
        "sizes._divmod", _divides, lambda at, a, b: every([at.admits(a, b), at_most(1, at(b))])
    ),
    Promise("sizes.recombine", _is_value(lambda size: size)),
    Promise("sizes.stride", _is_stride),
    Promise(
        "sizes.substitute",
        lambda at, new, size, values: equal(at(new), at.moved(values)(size)),
        _can_substitute,
    ),
    Promise("sizes.linearize", lambda at, flat, *args: equal(at(flat), _offset(at, *args))),
    Promise(
        "sizes.delinearize",
        lambda at, index, flat, shape: _is_position(at, index, at(flat), shape),
        _can_delinearize,
    ),
    Promise("reshapes.source_index", _is_source, _can_reshape),
    Promise("indices.reshaped", _is_source, _can_reshape),
    Promise("attributes.Box", _same_positions),
    Promise(
        "attributes.Span.reached",
        _holds_index,
        lambda at, index, extent: every([at.admits(extent), at_most(0, at(extent))]),
    ),
)
PROMISES = {promise.name: promise for promise in _ALL}
