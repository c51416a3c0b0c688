"""Loop nests: one store of a scalar expression at each point of some loops.

Besides the IR's scalar ops, a nest's expression has these:

- `index`: the `Size` in its detail.
- `holds`: whether every `Size` in its detail is at least 0.
- `load`: an `Access`. A gather has args: whether it is in bounds, and then the indices from data,
  which the address calls `g0`, `g1`…
- `fold`: a reduction, as its `Fold` describes.
- `carried`: the accumulator of an in-order fold whose number is its detail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.sources import Empty
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType

Role = Literal["argument", "constant", "result", "temporary"]


@dataclass(eq=False)
class Buffer:
    role: Role
    tensor: Tensor
    layout: Size | None = field(default=None, repr=False)
    """An element's address, in terms of `sizes.positions` of the tensor. None is row-major."""

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def size(self) -> Size:
        return self.tensor.type.size

    def address(self, index: Shape) -> Size:
        if self.layout is None:
            return sizes.linearize(index, self.tensor.shape)
        variables = (sizes.loop(f"d{k}", n) for k, n in enumerate(self.tensor.shape))
        return sizes.recombine(sizes.substitute(self.layout, dict(zip(variables, index))))


class Access(NamedTuple):
    buffer: Buffer
    address: Size
    guards: Shape = ()
    """The load happens only where each of these is at least 0."""


class Fold(NamedTuple):
    """With a `combiner` the args are the initial value and a term, or for `dot` two factors.

    Without one they are each accumulator's initial value, and then each one's next value.
    """

    loops: tuple[Symbol, ...]
    combiner: str | None
    result: int = 0


@dataclass(frozen=True, eq=False)
class Nest:
    loops: tuple[Symbol, ...]
    store: Access
    value: Scalar
    vector: str | None = None
    """The name of the loop that runs across vector lanes. Without one, folds do."""

    @cached_property
    def vector_loop(self) -> Symbol | None:
        return next((loop for loop in self.loops if loop.name == self.vector), None)

    @cached_property
    def scalars(self) -> list[Scalar]:
        return scalar.walk([self.value])

    @cached_property
    def loads(self) -> list[Access]:
        return [s.detail for s in self.scalars if s.op == "load"]

    @cached_property
    def folds(self) -> list[Scalar]:
        return [s for s in self.scalars if s.op == "fold"]

    @property
    def all_loops(self) -> list[Symbol]:
        return [*self.loops, *(loop for fold in self.folds for loop in fold.detail.loops)]

    @cached_property
    def expressions(self) -> list[Size]:
        return [self.store.address, *expressions(self.scalars)]

    @cached_property
    def points(self) -> int:
        return points(self.loops)

    @cached_property
    def main_dot(self) -> Scalar | None:
        dots = (fold for fold in self.folds if fold.detail.combiner == "dot")
        return max(dots, key=lambda dot: points(dot.detail.loops), default=None)

    @cached_property
    def factor_loops(self) -> dict[Scalar, frozenset[Symbol]]:
        """What each factor of the main dot will vary with, once the regions are cut."""
        return {
            x: loops_of(x, guards=False) for x in (self.main_dot.args[1:] if self.main_dot else ())
        }

    def substitute(self, values: Mapping[Symbol, Size], loops: Iterable[Symbol]) -> Nest:
        store = self.store._replace(address=_moved(self.store.address, values))
        return replace(self, loops=tuple(loops), store=store, value=substitute(self.value, values))

    def with_buffers(self, new: Mapping[Buffer, Buffer]) -> Nest:
        return self.with_accesses(lambda a: a._replace(buffer=new.get(a.buffer, a.buffer)))

    def with_accesses(self, moved: Callable[[Access], Access]) -> Nest:
        def change(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
            return load(moved(s.detail), args) if s.op == "load" else None

        return replace(self, store=moved(self.store), value=rebuild(self.value, change))


def temporary(loops: Sequence[Symbol], dtype: DType) -> Access:
    """A new buffer, with an element for each point of these loops."""
    buffer = Buffer("temporary", Empty(TensorType(tuple(v.extent for v in loops), dtype)))
    return Access(buffer, buffer.address(tuple(v.expr for v in loops)))


def cell_start(loop: Symbol) -> Symbol:
    """The first step of a grid loop in the current cell."""
    return sizes.symbol(f"{loop.name}.start")


def points(loops: Iterable[Symbol]) -> int:
    count = 1
    for loop in loops:
        count *= extent(loop)
    return count


def names(loops: Iterable[Symbol]) -> set[str]:
    return {loop.name for loop in loops}


def extent(loop: Symbol) -> int:
    """A loop's usual number of steps."""
    most = sizes.interval(loop.extent)[1] if sizes.loops(loop.extent) else None
    return sizes.estimate(loop.extent) if most is None or most > 1 << 40 else int(most)


def expressions(scalars: Iterable[Scalar]) -> list[Size]:
    found: list[Size] = []
    for s in scalars:
        if s.op == "load":
            found += [s.detail.address, *s.detail.guards]
        elif s.op in ("index", "holds"):
            found += s.detail if s.op == "holds" else [s.detail]
    return found


def loops_of(value: Scalar, *, guards: bool = True) -> frozenset[Symbol]:
    """The loops that a value varies with, or without `guards` would once its regions are cut."""
    scalars = scalar.walk([value])
    found = expressions(s for s in scalars if guards or s.op != "load")
    found += [s.detail.address for s in scalars if s.op == "load"]
    return frozenset().union(*map(sizes.loops, found))


def fold_terms(fold: Scalar) -> Sequence[Scalar]:
    """The args of a fold that are computed inside its loops."""
    return fold.args[1:] if fold.detail.combiner else fold.args[len(fold.args) // 2 :]


def index(value: Size) -> Scalar:
    if isinstance(value, int):
        return scalar.const(value, DType.index)
    return scalar.node("index", (), DType.index, value)


def undecided(conditions: Iterable[Size]) -> Shape | None:
    """The conditions that may go either way, or None if one never holds."""
    kept = tuple(dict.fromkeys(c for c in conditions if not sizes.at_most(0, c)))
    return None if any(sizes.at_most(c, -1) for c in kept) else kept


def holds(conditions: Iterable[Size]) -> Scalar:
    kept = undecided(conditions)
    return scalar.node("holds", (), DType.i1, kept) if kept else scalar.const(kept == (), DType.i1)


def load(access: Access, args: tuple[Scalar, ...] = ()) -> Scalar:
    guards = undecided(access.guards)
    if guards is None or (access.buffer.size == 0 and not args):
        return scalar.const(0, access.buffer.dtype)
    return scalar.node("load", args, access.buffer.dtype, access._replace(guards=guards))


def rebuild(value: Scalar, change: Callable[[Scalar, tuple[Scalar, ...]], Scalar | None]) -> Scalar:
    """Rebuild from the leaves up. `change` sees each node with its new args, and may replace it."""
    new: dict[Scalar, Scalar] = {}
    for s in scalar.walk([value]):
        args = tuple(new[a] for a in s.args)
        if (changed := change(s, args)) is not None:
            new[s] = changed
        elif args == s.args:
            new[s] = s
        elif s.op in ("select", "assert"):
            new[s] = scalar.apply(s.op, *args, detail=s.detail)
        else:
            new[s] = scalar.node(s.op, args, s.dtype, s.detail)
    return new[value]


def substitute(value: Scalar, values: Mapping[Symbol, Size]) -> Scalar:
    """Replace loop variables. A fold whose own loops are replaced keeps its `Fold`."""
    for fold in scalar.walk([value]):
        for loop in fold.detail.loops if fold.op == "fold" else ():
            if not sizes.symbols(loop.extent).isdisjoint(values):
                start, stop = (sizes.substitute(n, values) for n in loop.range)
                values = {**values, loop: sizes.loop(loop.name, stop, start).expr}

    def change(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
        if s.op == "load":
            guards = tuple(_moved(g, values) for g in s.detail.guards)
            return load(Access(s.detail.buffer, _moved(s.detail.address, values), guards), args)
        if s.op == "holds":
            return holds(_moved(c, values) for c in s.detail)
        if s.op == "fold":
            loops = tuple(sizes.as_atom(values[v]) if v in values else v for v in s.detail.loops)
            return scalar.node("fold", args, s.dtype, s.detail._replace(loops=loops))
        return index(_moved(s.detail, values)) if s.op == "index" else None

    return rebuild(value, change)


def refold(fold: Scalar, values: Mapping[Symbol, Size], loops: Iterable[Symbol]) -> Scalar:
    """The same fold over other loops, which `values` relates to the old ones."""
    terms = fold_terms(fold)
    args = (*fold.args[: -len(terms)], *(substitute(term, values) for term in terms))
    return scalar.node("fold", args, fold.dtype, fold.detail._replace(loops=tuple(loops)))


def change_folds(nest: Nest, change: Callable[[Scalar], Scalar]) -> Nest:
    if not nest.folds:
        return nest

    def visit(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
        return change(scalar.node("fold", args, s.dtype, s.detail)) if s.op == "fold" else None

    return replace(nest, value=rebuild(nest.value, visit))


def _moved(size: Size, values: Mapping[Symbol, Size]) -> Size:
    return sizes.recombine(sizes.substitute(size, values))
