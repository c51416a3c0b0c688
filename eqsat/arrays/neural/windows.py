"""Borders, and the windows that slide over an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eqsat.arrays import deciding
from eqsat.arrays.numbers import shape_of
from eqsat.arrays.operands import tensor_of, window
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Padding, Span, replaced
from eqsat.ir.movement import Pad, Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Tensor


class Sliding(NamedTuple):
    """How a window moves along the last axes of an array. Each field has an entry for each."""

    strides: Sequence[int]
    dilations: Sequence[int]
    low: Sequence[Any]
    high: Sequence[Any]
    ceil_mode: bool = False
    """A last window may hang over the high padding, if it starts before that."""

    def spans(self, kernel: Shape) -> Shape:
        counts = {len(x) for x in (kernel, self.strides, self.dilations, self.low, self.high)}
        if len(counts) > 1 or min([*self.strides, *self.dilations], default=1) < 1:
            raise Refused(f"a window of shape {kernel} cannot move by {self}")
        return tuple((k - 1) * d + 1 for k, d in zip(kernel, self.dilations))

    def counts(self, image: Shape, kernel: Shape) -> Shape:
        """At how many places the window stands."""
        found, spans = [], self.spans(kernel)
        for n, span, step, low, high in zip(image, spans, self.strides, *self.pads):
            room = n + low + high - span
            count = room // step + 1
            if self.ceil_mode:
                count = deciding.least(sizes.ceildiv(room, step) + 1, sizes.ceildiv(n + low, step))
            problem = f"a window of shape {kernel} does not fit an image of shape {image}"
            deciding.require(count - 1, problem)
            found.append(count)
        return tuple(found)

    @property
    def pads(self) -> tuple[Shape, Shape]:
        return shape_of(self.low), shape_of(self.high)


def patches(x: Any, kernel: Sequence[Any], sliding: Sliding, border: Any = 0) -> Any:
    """The window at each place. Its own axes come last."""
    taps = shape_of(kernel)
    if (first := x.ndim - len(taps)) < 0:
        raise Refused(f"a window of shape {taps} has more axes than an array of shape {x.dims}")
    image, (low, high) = x.dims[first:], sliding.pads
    counts = sliding.counts(image, taps)
    if sliding.ceil_mode:
        ends = zip(counts, sliding.strides, sliding.spans(taps), image, low, high)
        high = tuple(deciding.greatest(b, (c - 1) * s + k - n - a) for c, s, k, n, a, b in ends)

    def index(at: Shape) -> Shape:
        moves = zip(at[first:], sliding.strides, at[x.ndim :], sliding.dilations)
        return (*at[:first], *(place * s + tap * d for place, s, tap, d in moves))

    source = padded(x, low, high, value=border).tensor
    return Traced(window(source, (*x.dims[:first], *counts, *taps), index), x.dtype)


def padded(
    x: Any, low: Sequence[Any], high: Sequence[Any], mode: str = "constant", value: Any = 0
) -> Any:
    """`x` with borders on its last axes, of which a negative one cuts.

    The modes are numpy's `constant`, `edge`, `reflect` and `wrap`.
    """
    before, after = ((0,) * (x.ndim - len(side)) + shape_of(side) for side in (low, high))
    if not len(before) == len(after) == x.ndim:
        raise Refused(f"the pads {before} and {after} do not fit shape {x.dims}")
    shape = Padding(before, after).grow(x.dims)
    for n in shape:
        deciding.require(n, f"the pads {before} and {after} cut more than shape {x.dims} has")
    tensor = x.tensor
    if mode == "constant":
        grown = (tuple(deciding.greatest(n, 0) for n in side) for side in (before, after))
        tensor = Pad(tensor, tensor_of(value, x.dtype, ()), Padding(*grown))
        box = Box(Span(deciding.greatest(-cut, 0), n) for cut, n in zip(before, shape))
        return Traced(Slice(tensor, box), x.dtype)
    for axis, (start, end) in enumerate(zip(before, after)):
        if (start, end) != (0, 0):
            tensor = _continued(tensor, axis, start, shape[axis], mode)
    return Traced(tensor, x.dtype)


def _continued(x: Tensor, axis: int, low: Size, length: Size, mode: str) -> Tensor:
    n = x.shape[axis]
    deciding.require(n - 1, f"an empty axis cannot be padded in {mode} mode")

    def source(i: Size) -> Size:
        if mode == "edge":
            return sizes.clamp(i, 0, n - 1)
        if mode == "wrap":
            return i % n
        if mode != "reflect":
            raise Refused(f"there is no mode of padding called {mode!r}")
        is_once = deciding.proves(n - 1 - low) and deciding.proves(2 * n - 1 + low - length)
        i = sizes.maximum(i, -i) if is_once else i % deciding.greatest(2 * n - 2, 1)
        return sizes.minimum(i, 2 * n - 2 - i)

    shape = replaced(x.shape, axis, length)
    return window(x, shape, lambda at: replaced(at, axis, source(at[axis] - low)))
