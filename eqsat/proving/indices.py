"""The size simplifier as the prover has it: by what each function promises, and no more.

A function that may fail to prove something forks into a yes, which is true, and a no, which says
nothing. `lemmas` proves the real functions' steps against these promises.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span
from eqsat.proving import terms
from eqsat.proving.integers import Integer, Unknown, integer, term_of
from eqsat.proving.paths import Unsupported, now
from eqsat.proving.terms import Atom, Substitution, Term

_LOOKS_INSIDE = "it looks into an index map"


@dataclass(frozen=True, eq=False)
class Loop:
    """In place of a `Symbol`."""

    name: str
    stop: Any
    start = 0

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and self.name == other.name and self.stop == other.stop

    @property
    def expr(self) -> Any:
        return integer(terms.loop(self.name, term_of(self.stop)))

    @property
    def extent(self) -> Any:
        return self.stop


def loop(name: str, stop: Any, start: Any = 0) -> Loop:
    if start != 0:
        raise Unsupported(_LOOKS_INSIDE)
    return Loop(name, stop)


def positions(shape: Iterable[Any], prefix: str = "d") -> tuple[Any, ...]:
    """An axis that turns out to be a unit has a loop too, whose one step is 0."""
    return tuple(Loop(f"{prefix}{k}", n).expr for k, n in enumerate(shape))


def _simple(size: Any) -> Term:
    return now.path.context.simplify(term_of(size))  # type: ignore[no-any-return]


def _loop_of(atom: Atom) -> Loop:
    return Loop(atom.args[0], integer(atom.args[1]))


def at_most(a: Any, b: Any) -> bool:
    return now.path.provable(terms.at_most(term_of(a), term_of(b)))


def within(index: Any, extent: Any) -> bool:
    return now.path.provable(terms.within(term_of(index), term_of(extent)))


def minimum(a: Any, b: Any) -> Any:
    truth = terms.at_most(a := _simple(a), b := _simple(b))
    known = now.path.context.evident(truth)
    return integer(terms.choice(truth if known is None else known, a, b))


def maximum(a: Any, b: Any) -> Any:
    return a + b - minimum(a, b)


def total(parts: Iterable[Any]) -> Any:
    return sum(parts)


def substitute(size: Any, values: Mapping[Loop, Any]) -> Any:
    term = term_of(size)
    loops = sorted(terms.loops_in(term), key=lambda atom: atom.number)
    found = {v: term_of(values[_loop_of(v)]) for v in loops if _loop_of(v) in values}
    return integer(Substitution(found)(term))


def extreme(size: Any, highest: bool) -> Any:
    path, term = now.path, _simple(size)
    if not terms.loops_in(term):
        return size
    if path.either():
        return None
    bound = path.unknown("bound", None)
    path.assume_everywhere(terms.at_most(*((term, bound) if highest else (bound, term))))
    return Integer(bound)


def estimate(size: Any) -> Any:
    """A product gets a name, so that a guess at profit ties no axes together."""
    term = _simple(size)
    if isinstance(term, int) or term.degree == 1:
        return size
    name = now.path.unknown("estimate")
    now.path.context = now.path.context.reserving(terms.equal(name, term))
    return Integer(name)


def calls(size: Any) -> Any:
    return Unknown(_LOOKS_INSIDE) if terms.loops_in(_simple(size)) else ()


def interval(size: Any) -> tuple[Any, Any]:
    if terms.loops_in(_simple(size)):
        raise Unsupported(_LOOKS_INSIDE)
    return size, size


def _slopes(size: Any) -> dict[Atom, Any]:
    """How far it moves for a step of each loop that moves it."""
    term, found = _simple(size), {}
    for v in sorted(terms.loops_in(term), key=lambda atom: atom.number):
        slope, rest = terms.multiples(term, (v,))
        if terms.loops_in(slope) or v in terms.loops_in(rest):
            raise Unsupported(_LOOKS_INSIDE)
        if integer(slope) != 0 and integer(v.args[1]) != 1:
            found[v] = integer(slope)
    return found


def loops(size: Any) -> Any:
    atom = terms.as_atom(_simple(size))
    if atom is None or atom.kind != "function":
        return frozenset(map(_loop_of, _slopes(size)))
    # It is now neither fixed nor a line: it follows several loops, or one in uneven steps.
    path, key = now.path, ("loops", atom.args[0])
    path.wake(atom.args[0])
    if not all(v and v.kind == "loop" for v in map(terms.as_atom, filter(None, atom.args[1:]))):
        raise Unsupported(_LOOKS_INSIDE)
    if key not in path.settled:
        only = path.choose([None, *sorted(atom.loops, key=lambda v: v.order)])
        several = None if only else Unknown(_LOOKS_INSIDE, Integer(path.unknown("length", 2)))
        path.settled[key] = frozenset([_loop_of(only)]) if only else several
    return path.settled[key]


def stride(size: Any, variable: Loop) -> Any:
    atom = terms.as_atom(_simple(size))
    if atom and atom.kind == "function" and loops(size) == {variable}:
        return None
    return next((slope for v, slope in _slopes(size).items() if _loop_of(v) == variable), 0)


def linearize(index: Sequence[Any], shape: Sequence[Any]) -> Any:
    return sum(map(operator.mul, index, sizes.row_major_strides(shape)))


def reshaped(before: Sequence[Any], after: Sequence[Any], index: Sequence[Any]) -> tuple[Any, ...]:
    """The position in `before` that is as far along as `index` is in `after`. It never forks.

    Where the path knows that two runs of axes hold the same elements, they are taken alone.
    """
    context = now.path.context
    old, new = ([(k, n) for k, n in enumerate(map(_simple, s)) if n != 1] for s in (before, after))
    found: list[Term] = [0] * len(before)
    while old:
        olds, news = (_running_products(side) for side in (old, new))
        cuts = ((i, news.index(p) + 1) for i, p in enumerate(olds, 1) if p in news and p != 0)
        i, j = next(cuts, (len(old), len(new)))
        flat: Term = 0
        for axis, n in new[:j]:
            flat = terms.add(terms.multiply(flat, n), term_of(index[axis]))
        outer: Term = 0
        for k, (axis, n) in enumerate(old[:i], 1):
            steps = context.divide(flat, terms.product(m for _, m in old[k:i]))
            found[axis], outer = terms.subtract(steps, terms.multiply(outer, n)), steps
        old, new = old[i:], new[j:]
    return tuple(map(integer, found))


def _running_products(axes: Sequence[tuple[int, Term]]) -> list[Term]:
    simplify = now.path.context.simplify
    return [simplify(terms.product(n for _, n in axes[:k])) for k in range(1, len(axes) + 1)]


def reached(index: Any, extent: Any) -> Span:
    path, term = now.path, term_of(index)
    start, size = path.unknown("start"), path.unknown("size")
    path.assume(terms.at_most(terms.add(start, size), term_of(extent)))
    is_outside = terms.negated(terms.within(term, term_of(extent)))
    path.assume_everywhere(
        terms.some([is_outside, terms.within(terms.subtract(term, start), size)])
    )
    return Span(integer(start), integer(size))


def any_parts(before: Sequence[Any], after: Sequence[Any], box: Box) -> tuple[Box, Any, Box]:
    """In place of a guess that its user checks."""
    middle = any_shape(len(after))
    now.path.assume(
        terms.equal(
            term_of(sizes.product(middle)), term_of(sizes.product(kept := any_shape(len(before))))
        )
    )
    return any_box(kept, before), middle, any_box(box.shape, middle)


def any_shape(rank: int) -> tuple[Any, ...]:
    return tuple(Integer(now.path.unknown("n")) for _ in range(rank))


def any_box(shape: Sequence[Any], whole: Sequence[Any]) -> Box:
    """Any within `whole`, spelled as `Box` spells it."""
    path = now.path
    spans = [Span(integer(path.unknown("n")), n, integer(path.unknown("n", 1))) for n in shape]
    for span, extent in zip(spans, whole):
        start, size, step = map(term_of, span)
        path.assume(terms.at_most(term_of(span.at(span.size - 1) + 1), term_of(extent)))
        path.assume(terms.some([terms.at_most(2, size), terms.equal(step, 1)]))
        path.assume(terms.some([terms.at_most(1, size), terms.equal(start, 0)]))
        path.assume(terms.some([terms.at_most(size, 0), terms.at_most(1, term_of(extent))]))
        path.settled[start, size, step] = "tidy"
    return Box(spans)


def tidy_box(box: Box, spans: Iterable[Span]) -> None:
    """`Box.__init__`, with choices in the terms where that forks three ways for each axis."""
    object.__setattr__(box, "spans", tuple(map(_tidy, spans)))


def _tidy(span: Span) -> Span:
    start, size, step = key = tuple(map(term_of, span))
    if (start, step) == (0, 1) or key in now.path.settled:
        return span
    context = now.path.context
    is_empty, is_one = (context.simplify(terms.equal(size, n)) for n in (0, 1))
    is_empty, is_one = (t if (k := context.evident(t)) is None else k for t in (is_empty, is_one))
    start, step = (
        terms.choice(is_empty, 0, start),
        terms.choice(terms.some([is_empty, is_one]), 1, step),
    )
    now.path.settled[start, size, step] = "tidy"
    return Span(integer(start), span.size, integer(step))
