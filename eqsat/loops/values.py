"""The values that a nest computes: the IR's scalar ops, over the kinds of leaf and fold here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar, interned
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.types import DType
from eqsat.loops.buffers import Access, Buffer


class Index(Scalar):
    """The value of a size, which may depend on the loops."""

    detail: Size

    @property
    def size(self) -> Size:
        return self.detail


class Holds(Scalar):
    """Whether every condition is at least 0."""

    detail: Shape

    @property
    def conditions(self) -> Shape:
        return self.detail


class Load(Scalar):
    """An element of a buffer.

    A gather has args: whether it is in bounds, and then the indices from data, which the address
    calls `g0`, `g1`…
    """

    detail: Access

    @property
    def access(self) -> Access:
        return self.detail

    @property
    def buffer(self) -> Buffer:
        return self.detail.buffer

    @property
    def address(self) -> Size:
        return self.detail.address

    @property
    def guards(self) -> Shape:
        return self.detail.guards

    @property
    def is_gather(self) -> bool:
        return bool(self.args)


class Carried(Scalar):
    """An accumulator of a `Recurrence`, as a step begins."""

    detail: int

    @property
    def number(self) -> int:
        return self.detail


class _Steps(NamedTuple):
    loops: tuple[Symbol, ...]
    starts: int
    """How many of the args are initial values. The rest are terms."""
    combiner: str = ""
    result: int = 0
    may_flush: bool = False


class Fold(Scalar):
    """A value that is built up over loops of its own."""

    detail: _Steps

    @property
    def loops(self) -> tuple[Symbol, ...]:
        return self.detail.loops

    @property
    def starts(self) -> tuple[Scalar, ...]:
        return self.args[: self.detail.starts]

    @property
    def terms(self) -> tuple[Scalar, ...]:
        """What is computed at each step."""
        return self.args[self.detail.starts :]

    @cached_property
    def inside(self) -> list[Scalar]:
        """The terms and all that they need."""
        return scalar.walk(self.terms)

    def over(self, loops: Iterable[Symbol], values: Mapping[Symbol, Size]) -> Self:
        """The same fold over other loops, which `values` relates to the old ones."""
        terms = (substitute(term, values) for term in self.terms) if values else self.terms
        detail = self.detail._replace(loops=tuple(loops))
        return interned(type(self), self.op, (*self.starts, *terms), self.dtype, detail)


class Combine(Fold):
    """A start and each step's term, combined by one scalar op in any order."""

    @property
    def combiner(self) -> str:
        return self.detail.combiner

    def starting_from(self, start: Scalar) -> Self:
        return self.with_args((start, *self.terms))


class Dot(Combine):
    """A sum whose term is the product of its two `terms`."""

    @property
    def group(self) -> int:
        """How many steps one instruction can take: a word of bytes, or of bf16 that may flush."""
        forms = {(s.op[:3], s.args[0].dtype if s.args else None) for s in self.terms}
        if not self.loops or self.dtype.bits != 32:
            return 1
        if forms == {("ext", DType.bf16)} and self.detail.may_flush:
            return 2
        return 4 if forms == {("ext", DType.i8)} else 1


class Recurrence(Fold):
    """Accumulators that go through the steps in order. Each term is one's next value."""

    @property
    def result(self) -> int:
        return self.detail.result


def index(size: Size) -> Scalar:
    if isinstance(size, int):
        return scalar.const(size, DType.index)
    return interned(Index, "index", (), DType.index, size)


def holds(conditions: Iterable[Size]) -> Scalar:
    kept = undecided(conditions)
    if not kept:
        return scalar.const(kept == (), DType.i1)
    return interned(Holds, "holds", (), DType.i1, kept)


def load(access: Access, args: tuple[Scalar, ...] = ()) -> Scalar:
    buffer, address, guards = access
    kept = undecided(guards) if guards else ()
    if kept is None or (buffer.size == 0 and not args):
        return scalar.const(0, buffer.dtype)
    return interned(Load, "load", args, buffer.dtype, Access(buffer, address, kept))


def carried(number: int, dtype: DType) -> Carried:
    return interned(Carried, "carried", (), dtype, number)


def combine(op: str, loops: Iterable[Symbol], start: Scalar, term: Scalar) -> Combine:
    return interned(Combine, "fold", (start, term), start.dtype, _Steps(tuple(loops), 1, op))


def dot(
    loops: Iterable[Symbol], start: Scalar, left: Scalar, right: Scalar, may_flush: bool = False
) -> Dot:
    """With `may_flush`, subnormal floats may count as 0."""
    steps = _Steps(tuple(loops), 1, "addf" if start.dtype.is_float else "addi", 0, may_flush)
    return interned(Dot, "dot", (start, left, right), start.dtype, steps)


def recurrence(
    loops: Iterable[Symbol], starts: Sequence[Scalar], terms: Sequence[Scalar], result: int
) -> Recurrence:
    steps = _Steps(tuple(loops), len(starts), result=result)
    return interned(Recurrence, "recurrence", (*starts, *terms), starts[result].dtype, steps)


def undecided(conditions: Iterable[Size]) -> Shape | None:
    """The conditions that may go either way, or None if one never holds."""
    kept = tuple(dict.fromkeys(c for c in conditions if not sizes.at_most(0, c)))
    return None if any(sizes.at_most(c, -1) for c in kept) else kept


def plain_load(s: Scalar) -> Load | None:
    """`s`, if it is a load whose address does not come from data."""
    return s if isinstance(s, Load) and not s.is_gather else None


def conditional_folds(scalars: Sequence[Scalar]) -> dict[Fold, Holds]:
    """The folds that are used only where some conditions hold."""
    chosen = [s.args for s in scalars if s.op == "select" and isinstance(s.args[1], Combine)]
    uses = Counter(a for s in scalars for a in s.args) if chosen else {}
    return {
        fold: test
        for test, fold, _ in chosen
        if isinstance(test, Holds) and isinstance(fold, Fold) and uses[fold] == 1
    }


def expressions(scalars: Iterable[Scalar]) -> list[Size]:
    found: list[Size] = []
    for s in scalars:
        if isinstance(s, Load):
            found += [s.address, *s.guards]
        elif isinstance(s, Index):
            found.append(s.size)
        elif isinstance(s, Holds):
            found += s.conditions
    return found


def loops_of(value: Scalar, *, guards: bool = True) -> frozenset[Symbol]:
    """The loops that a value varies with, or without `guards` would once its regions are cut."""
    scalars = scalar.walk([value])
    found = expressions(s for s in scalars if guards or not isinstance(s, Load))
    found += [s.address for s in scalars if isinstance(s, Load)]
    return frozenset().union(*map(sizes.loops, found))


def rebuild(
    value: Scalar,
    change: Callable[[Scalar, tuple[Scalar, ...]], Scalar | None],
    order: Sequence[Scalar] | None = None,
) -> Scalar:
    """Rebuild from the leaves up. `change` sees each node with its new args, and may replace it."""
    new: dict[Scalar, Scalar] = {}
    for s in order or scalar.walk([value]):
        args = tuple([new[a] for a in s.args])
        if (changed := change(s, args)) is not None:
            new[s] = changed
        elif args == s.args:
            new[s] = s
        elif s.op in ("select", "assert"):
            new[s] = scalar.apply(s.op, *args, detail=s.detail)
        else:
            new[s] = s.with_args(args)
    return new[value]


def substitute(value: Scalar, values: Mapping[Symbol, Size]) -> Scalar:
    """Replace loop variables, in the bounds of folds too."""
    order = scalar.walk([value])
    for loop in (loop for s in order if isinstance(s, Fold) for loop in s.loops):
        if not sizes.symbols(loop.extent).isdisjoint(values):
            start, stop = (sizes.substitute(n, values) for n in loop.range)
            values = {**values, loop: sizes.loop(loop.name, stop, start).expr}

    def change(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
        if isinstance(s, Load):
            guards = tuple([moved(g, values) for g in s.guards])
            return load(Access(s.buffer, moved(s.address, values), guards), args)
        if isinstance(s, Holds):
            return holds(moved(c, values) for c in s.conditions)
        if isinstance(s, Fold):
            loops = (sizes.as_atom(values[v]) if v in values else v for v in s.loops)
            return s.with_args(args).over([v for v in loops if isinstance(v, Symbol)], {})
        return index(moved(s.size, values)) if isinstance(s, Index) else None

    return rebuild(value, change, order)


def moved(size: Size, values: Mapping[Symbol, Size]) -> Size:
    return sizes.recombine(sizes.substitute(size, values))
