"""Loop nests: one store of a value at each point of some loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops import values
from eqsat.loops.buffers import Access, Buffer
from eqsat.loops.values import Dot, Fold, Holds, Load


class Tile(NamedTuple):
    """The points of a nest that are computed together: `height` rows of `width` vectors."""

    lanes: int = 1
    width: int = 1
    height: int = 1
    rows: tuple[Symbol, ...] = ()
    dot: Dot | None = None
    """In a product or a stencil, the fold that the rows run together."""
    packed: Scalar | None = None
    """Its factor that is read from panels, in which each step of the fold is one tile wide."""
    widens_once: bool = False
    """A weight that is stored narrow is widened into a panel, and not again by each tile."""

    @property
    def span(self) -> int:
        return self.lanes * self.width

    @property
    def group(self) -> int:
        """The steps of the dot that it takes at once."""
        return self.dot.group if self.dot and self.packed else 1

    @property
    def held(self) -> Scalar | None:
        """What the panels hold of the factor. A group of steps is not widened."""
        return self.packed.args[0] if self.packed and self.group > 1 else self.packed

    @property
    def packs_ahead(self) -> bool:
        """Whether its loads have panels that are made once, before any size is known."""
        return bool(self.packed and is_weight(self.packed) and isinstance(self.panel_bytes, int))

    @property
    def packs_in_call(self) -> bool:
        """Whether each thread fills a panel as it goes."""
        if not self.packs_ahead:
            return bool(self.packed)
        return not isinstance(self.held, Load) and (self.widens_once or self.group > 1)

    @property
    def panel_bytes(self) -> Size:
        assert self.dot and self.held
        return words(self.dot.loops, self.group) * self.group * self.span * self.held.dtype.bytes


class Traffic(NamedTuple):
    """Hints to the caches, which change no result."""

    ahead: int = 0
    """Each vector that it loads or stores of a `far` buffer fetches this many bytes further on."""
    far: tuple[Buffer, ...] = ()
    streams: bool = False
    """Its stores go straight to memory, which spares reading the lines that they replace."""


@dataclass(frozen=True, eq=False)
class Nest:
    loops: tuple[Symbol, ...]
    store: Access
    value: Scalar
    vector: str | None = None
    """The name of the loop that runs across vector lanes. Without one, folds do."""
    tile: Tile = field(default_factory=Tile)
    traffic: Traffic = field(default_factory=Traffic)

    @property
    def name(self) -> str:
        return self.store.buffer.name

    @cached_property
    def vector_loop(self) -> Symbol | None:
        return next((loop for loop in self.loops if loop.name == self.vector), None)

    @cached_property
    def scalars(self) -> list[Scalar]:
        return scalar.walk([self.value])

    @cached_property
    def loads(self) -> list[Access]:
        return [s.access for s in self.scalars if isinstance(s, Load)]

    @cached_property
    def folds(self) -> list[Fold]:
        return [s for s in self.scalars if isinstance(s, Fold)]

    @property
    def all_loops(self) -> list[Symbol]:
        return [*self.loops, *(loop for fold in self.folds for loop in fold.loops)]

    @cached_property
    def expressions(self) -> list[Size]:
        return [self.store.address, *values.expressions(self.scalars)]

    @cached_property
    def points(self) -> int:
        return points(self.loops)

    @cached_property
    def main_dot(self) -> Dot | None:
        dots = (fold for fold in self.folds if isinstance(fold, Dot))
        return max(dots, key=lambda dot: points(dot.loops), default=None)

    @cached_property
    def factor_loops(self) -> dict[Scalar, frozenset[Symbol]]:
        """What each factor of the main dot will vary with, once the regions are cut."""
        factors = self.main_dot.terms if self.main_dot else ()
        return {x: values.loops_of(x, guards=False) for x in factors}

    def substitute(self, new: Mapping[Symbol, Size], loops: Iterable[Symbol]) -> Nest:
        store = self.store._replace(address=values.moved(self.store.address, new))
        return Nest(tuple(loops), store, values.substitute(self.value, new), self.vector)

    def numbered(self, prefix: str = "i") -> Nest:
        """Name the loops by position, so that nests with the same outer loops share them."""
        new = {v: sizes.loop(f"{prefix}{k}", v.extent) for k, v in enumerate(self.loops)}
        renamed = self.substitute({old: loop.expr for old, loop in new.items()}, new.values())
        return replace(renamed, vector=new[self.vector_loop].name if self.vector_loop else None)

    def with_value(self, change: Callable[[Scalar, tuple[Scalar, ...]], Scalar | None]) -> Nest:
        """The nest with its value rebuilt. The tile follows its dot and factor."""
        value, tile = values.rebuild(self.value, change, self.scalars), self.tile
        if tile.dot:
            dot = values.rebuild(tile.dot, change)
            assert isinstance(dot, Dot)
            packed = tile.packed and dot.terms[tile.dot.terms.index(tile.packed)]
            tile = tile._replace(dot=dot, packed=packed)
        return replace(self, value=value, tile=tile)

    def with_folds(self, change: Callable[[Fold], Scalar]) -> Nest:
        def visit(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
            return change(s.with_args(args)) if isinstance(s, Fold) else None

        return self.with_value(visit) if self.folds else self

    def with_accesses(self, moved: Callable[[Access], Access]) -> Nest:
        def change(s: Scalar, args: tuple[Scalar, ...]) -> Scalar | None:
            return values.load(moved(s.access), args) if isinstance(s, Load) else None

        return replace(self.with_value(change), store=moved(self.store))

    def with_buffers(self, new: Mapping[Buffer, Buffer]) -> Nest:
        nest = self.with_accesses(lambda a: a._replace(buffer=new.get(a.buffer, a.buffer)))
        far = tuple(new.get(buffer, buffer) for buffer in self.traffic.far)
        return replace(nest, traffic=self.traffic._replace(far=far))


def is_weight(factor: Scalar) -> bool:
    """Whether a factor comes of constants alone, which can be packed once, before any call."""
    parts = scalar.walk([factor]) if factor.args else [factor]
    loads = [s for s in parts if isinstance(s, Load)]
    if any(isinstance(s, Fold | Holds) for s in parts):
        return False
    return bool(loads) and all(map(_is_packable, loads))


def _is_packable(load: Load) -> bool:
    if load.is_gather or load.buffer.role != "constant":
        return False
    used = sizes.symbols(load.address)
    is_static = all(v.stop is not None and isinstance(v.extent, int) for v in used)
    return is_static and sizes.is_affine(load.address)


def words(loops: Sequence[Symbol], group: int) -> Size:
    """How many groups of steps cover some loops, where a group stays in one run of the last."""
    extents = [v.extent for v in loops]
    return sizes.product([*extents[:-1], *(sizes.ceildiv(n, group) for n in extents[-1:])])


def points(loops: Iterable[Symbol]) -> int:
    count = 1
    for loop in loops:
        count *= extent(loop)
    return count


def is_bounded(loop: Symbol) -> bool:
    """Whether its usual number of steps is near the most, whatever the arguments' sizes."""
    used = sizes.symbols(loop.extent)
    return all(symbol.most is not None for symbol in used)


def names(loops: Iterable[Symbol]) -> set[str]:
    return {loop.name for loop in loops}


@lru_cache(4096)
def extent(loop: Symbol) -> int:
    """A loop's usual number of steps."""
    most = sizes.interval(loop.extent)[1] if sizes.loops(loop.extent) else None
    return sizes.estimate(loop.extent) if most is None or most > 1 << 40 else int(most)
