"""The attributes of movement ops and contractions, and the shape arithmetic on them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from string import ascii_letters
from typing import NamedTuple, TypeVar

from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size

T = TypeVar("T")
Axes = tuple[int, ...]


def pick(items: Sequence[T], axes: Iterable[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in axes)


def omit(items: Iterable[T], axes: Iterable[int]) -> tuple[T, ...]:
    dropped = set(axes)
    return tuple(item for axis, item in enumerate(items) if axis not in dropped)


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def inverse(order: Sequence[int]) -> Axes:
    """The positions that sort `order`: for a permutation, its inverse."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def unit_axes(shape: Shape) -> Axes:
    return tuple(axis for axis, n in enumerate(shape) if n == 1)


def renumbered(axes: Iterable[int], dropped: Sequence[int]) -> Axes:
    """What `axes` are called once the `dropped` ones are gone."""
    return tuple(a - sum(d < a for d in dropped) for a in axes if a not in dropped)


class Span(NamedTuple):
    """`size` positions along one axis, from `start`, `step` apart.

    They lie inside the axis even where another axis is empty. An empty span may start at the very
    end of the axis, and if it is strided, beyond it.
    """

    start: Size
    size: Size
    step: Size = 1

    def __repr__(self) -> str:
        return f"{self.start}:+{self.size}" + ("" if self.step == 1 else f":{self.step}")

    @staticmethod
    def reached(index: Size, extent: Size) -> Span:
        """A dense part of an axis that holds each value of `index` that the axis does."""
        low, high = sizes.extreme(index, False), sizes.extreme(index, True)
        if low is None or high is None:
            return Span(0, extent)
        is_inside = sizes.within(low, extent) and sizes.within(high, extent)
        return (
            Span(low, high - low + 1) if is_inside and sizes.at_most(low, high) else Span(0, extent)
        )

    def at(self, position: Size) -> Size:
        return self.start + position * self.step

    @property
    def end(self) -> Size:
        """Just past the last position. An empty span ends where it starts."""
        return sizes.maximum(self.start, self.at(self.size - 1) + 1)

    def then(self, inner: Span) -> Span:
        return Span(self.at(inner.start), inner.size, self.step * inner.step)

    def overlap(self, start: Size, size: Size) -> tuple[Size, Span]:
        """How many positions lie before `[start, start + size)`, and those in it, from `start`."""
        first, stop = (
            sizes.clamp(sizes.ceildiv(edge - self.start, self.step), 0, self.size)
            for edge in (start, start + size)
        )
        return first, Span(sizes.clamp(self.at(first) - start, 0, size), stop - first, self.step)


@dataclass(frozen=True, init=False)
class Box:
    """A strided block of a tensor: a `Span` for each axis."""

    spans: tuple[Span, ...]

    def __init__(self, spans: Iterable[Span]) -> None:
        # One spelling for each set of positions.
        tidy = (
            Span(0, 0) if s.size == 0 else Span(s.start, 1) if s.size == 1 else s for s in spans
        )
        object.__setattr__(self, "spans", tuple(tidy))

    def __repr__(self) -> str:
        return f"[{', '.join(map(repr, self.spans))}]"

    def __iter__(self) -> Iterator[Span]:
        return iter(self.spans)

    def __getitem__(self, axis: int) -> Span:
        return self.spans[axis]

    @staticmethod
    def whole(shape: Iterable[Size]) -> Box:
        return Box(Span(0, n) for n in shape)

    @property
    def shape(self) -> Shape:
        return tuple(span.size for span in self.spans)

    @property
    def starts(self) -> Shape:
        return tuple(span.start for span in self.spans)

    @property
    def is_dense(self) -> bool:
        return all(span.step == 1 for span in self.spans)

    def along(self, axes: Iterable[int]) -> Box:
        return Box(pick(self.spans, axes))

    def without(self, axes: Iterable[int]) -> Box:
        return Box(omit(self.spans, axes))

    def replace(self, axis: int, span: Span) -> Box:
        return Box(replaced(self.spans, axis, span))

    def then(self, inner: Box) -> Box:
        """The box that slicing by this one and then by `inner` selects."""
        return Box(map(Span.then, self.spans, inner.spans))

    def overlap(self, starts: Shape, shape: Shape) -> tuple[Box, Box]:
        """The part that lies in a dense block: its place in this box, and in the block."""
        parts = [span.overlap(start, n) for span, start, n in zip(self.spans, starts, shape)]
        return Box(Span(first, s.size) for first, s in parts), Box(s for _, s in parts)

    def could_fit(self, shape: Shape) -> bool:
        """False where the box is provably outside a tensor of this shape."""
        return len(shape) == len(self.spans) and not any(
            sizes.at_most(span.size, -1)
            or sizes.at_most(span.step, 0)
            or (
                (sizes.at_most(span.start, -1) or sizes.at_most(n, span.at(span.size - 1)))
                and sizes.at_most(1, span.size)
            )
            for span, n in zip(self.spans, shape)
        )


@dataclass(frozen=True)
class Spread:
    """A broadcast to `shape`, in which the source's axes become `source_axes`, in order."""

    shape: Shape
    source_axes: Axes

    def __repr__(self) -> str:
        return f"{list(self.source_axes)} of {list(self.shape)}"

    @property
    def new_axes(self) -> Axes:
        return omit(range(len(self.shape)), self.source_axes)

    def resized(self, shape: Shape) -> Spread:
        return Spread(shape, self.source_axes)

    def then(self, outer: Spread) -> Spread:
        return Spread(outer.shape, pick(outer.source_axes, self.source_axes))

    def without(self, axes: Sequence[int]) -> Spread:
        return Spread(omit(self.shape, axes), renumbered(self.source_axes, axes))


@dataclass(frozen=True)
class Padding:
    """How many elements come before and after each axis."""

    low: Shape
    high: Shape

    def __repr__(self) -> str:
        return f"low {list(self.low)} high {list(self.high)}"

    def __add__(self, other: Padding) -> Padding:
        return Padding(
            tuple(a + b for a, b in zip(self.low, other.low)),
            tuple(a + b for a, b in zip(self.high, other.high)),
        )

    @staticmethod
    def around(box: Box, shape: Shape) -> Padding:
        """The padding that puts a tensor at a dense `box` within `shape`."""
        return Padding(box.starts, tuple(n - s.start - s.size for s, n in zip(box, shape)))

    @property
    def axes(self) -> Axes:
        """The axes that may be padded."""
        return tuple(k for k, (a, b) in enumerate(zip(self.low, self.high)) if a + b != 0)

    def along(self, axes: Sequence[int]) -> Padding:
        return Padding(pick(self.low, axes), pick(self.high, axes))

    def without(self, axes: Sequence[int]) -> Padding:
        return Padding(omit(self.low, axes), omit(self.high, axes))

    def grow(self, shape: Shape) -> Shape:
        return tuple(a + n + b for a, n, b in zip(self.low, shape, self.high))


@dataclass(frozen=True, init=False)
class Einsum:
    """The loops of a contraction: a label for each axis of its operands and its result.

    Labels are renumbered so that the result's are 0, 1, 2… and the summed ones follow.
    """

    lhs: Axes
    rhs: Axes
    rank: int

    def __init__(self, lhs: Iterable[object], rhs: Iterable[object], out: Iterable[object]) -> None:
        lhs, rhs, out = list(lhs), list(rhs), list(out)
        number = {label: k for k, label in enumerate(dict.fromkeys(out + lhs + rhs))}
        object.__setattr__(self, "lhs", tuple(number[label] for label in lhs))
        object.__setattr__(self, "rhs", tuple(number[label] for label in rhs))
        object.__setattr__(self, "rank", len(out))

    def __repr__(self) -> str:
        lhs, rhs, out = ("".join(pick(ascii_letters, x)) for x in (self.lhs, self.rhs, self.out))
        return f"{lhs},{rhs}->{out}"

    @property
    def out(self) -> Axes:
        return tuple(range(self.rank))

    @property
    def summed(self) -> Axes:
        return tuple(label for label in self.lhs if label >= self.rank)

    @property
    def swapped(self) -> Einsum:
        return Einsum(self.rhs, self.lhs, self.out)

    def extents(self, lhs: Shape, rhs: Shape) -> Shape:
        """The extent of each loop, by label."""
        found = dict(zip(self.lhs + self.rhs, lhs + rhs))
        return tuple(found[label] for label in range(len(found)))

    def without(self, labels: Sequence[int]) -> Einsum:
        return Einsum(*([a for a in x if a not in labels] for x in (self.lhs, self.rhs, self.out)))


@dataclass(frozen=True)
class IndexMap:
    """For each position of `shape`, the `index` to read, in terms of `sizes.positions(shape)`."""

    shape: Shape
    index: Shape

    def __repr__(self) -> str:
        return f"{list(self.shape)} -> {list(self.index)}"

    def at(self, position: Sequence[Size]) -> Shape:
        variables = (sizes.loop(f"d{k}", n) for k, n in enumerate(self.shape))
        values = dict(zip(variables, position))
        return tuple(sizes.substitute(expression, values) for expression in self.index)
