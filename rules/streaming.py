"""A reduction that depends on another of the same values, in one pass over them.

Each block of the values is reduced with its own first result, while it is in the cache. The
blocks' results are then corrected to the whole's.
"""

from __future__ import annotations

import math

from eqsat.dsl import *

from .variables import spread, x, y

_BLOCK = 4096
"""It fits in the first cache."""
_LONG = 1 << 17
"""A shorter row is still in a core's cache for the second pass."""


def in_blocks(x: Tensor, axis: int) -> Shape:
    """The shape of `x` with an axis split into blocks."""
    length = x.shape[axis]
    require(isinstance(length, int), "its size is dynamic")
    assert isinstance(length, int)
    hunch(length >= _LONG, "the second pass finds its values in the cache")
    size = next((n for n in range(min(_BLOCK, length // 2), 1, -1) if length % n == 0), 0)
    require(size, "its length has no divisor for a block")
    return replaced(x.shape, axis, length // size, size)


def is_plain(op: Reduce, combiner: str) -> bool:
    is_wide = op.dtype.bits >= 32
    return op.body.combiner == (combiner, scalar.arg(0, op.dtype)) and len(op.axes) == 1 and is_wide


def reduced(combiner: str, x: Tensor, start: Tensor = ANY) -> Tensor:
    return where(Reduce(ANY, ANY, (x,), (start,), ANY), lambda op: is_plain(op, combiner))


def along(op: str, x: Tensor, axis: int, start: float) -> Tensor:
    return reduce(op, x, (axis,), fill(start, x.dtype, omit(x.shape, [axis])))


def over(row: Tensor, axis: int, shape: Shape) -> Tensor:
    return place(row, omit(range(len(shape)), [axis]), shape)


def shifted_blocks(x: Tensor, peak: Reduce, spread: Spread) -> tuple[Tensor, Tensor, Tensor]:
    """The peak; the exponentials of each block less its own; and what corrects each block."""
    [axis] = peak.axes
    require(spread.new_axes == peak.axes, "the maximum is spread along other axes")
    blocks = Reshape(x, in_blocks(x, axis))
    peaks = along("maximumf", blocks, axis + 1, -math.inf)
    # A block that a mask blanks has no finite maximum to subtract.
    shifts = elementwise("select", elementwise("cmpf.oeq", peaks, -math.inf), 0, peaks)
    highest = reduce("maximumf", peaks, peak.axes, peak.inits[0])
    terms = elementwise("exp", blocks - over(shifts, axis + 1, blocks.shape))
    return highest, terms, elementwise("exp", peaks - over(highest, axis, peaks.shape))


peak = named("peak", reduced("maximumf", x))
shifted = named("shifted", elementwise("exp", x - Broadcast(peak, spread)))


@rule(reduced("addf", shifted), peak, numerics="fast", budget=1)
def online_softmax(it: Reduce, x: Tensor, peak: Reduce, spread: Spread) -> tuple[Tensor, Tensor]:
    """A sum of `exp(x - max(x))`, weighted or not, needs no pass of its own for the maximum."""
    require(it.axes == peak.axes, "the sum is along another axis")
    highest, terms, corrections = shifted_blocks(x, peak, spread)
    sums = along("addf", terms, it.axes[0] + 1, 0)
    return reduce("addf", sums * corrections, it.axes, it.inits[0]), highest


@online_softmax.also(Contract(shifted, y, ANY, ANY), peak)
def _(it: Contract, x: Tensor, y: Tensor, peak: Reduce, spread: Spread) -> tuple[Tensor, Tensor]:
    e, [axis] = it.einsum, peak.axes
    require(e.summed == (e.lhs[axis],), "the sum is along another axis")
    highest, terms, corrections = shifted_blocks(x, peak, spread)
    step, within, place_in_y = e.lhs[axis], -1, e.rhs.index(e.lhs[axis])
    values = Reshape(y, replaced(y.shape, place_in_y, *terms.shape[axis : axis + 2]))
    lhs, rhs = replaced(e.lhs, axis, step, within), replaced(e.rhs, place_in_y, step, within)
    loops = tuple(dict.fromkeys([*e.lhs, *e.out]))
    start = fill(0, it.dtype, pick((*it.shape, terms.shape[axis]), loops))
    parts = Contract(terms, values, start, Einsum(lhs, rhs, loops))
    return Contract(corrections, parts, it.init, Einsum(e.lhs, loops, e.out)), highest


total = named("total", reduced("addf", x, any_of(Fill)))
centred = named("centred", x - Broadcast(total * var("k", Scalar), spread))


@rule(reduced("addf", centred * centred), total, numerics="fast", budget=1)
def online_variance(
    it: Reduce, x: Tensor, total: Reduce, k: Scalar, spread: Spread
) -> tuple[Tensor, Tensor]:
    """A sum of squares about the mean is those about each block's mean, and the means' own."""
    require(it.axes == total.axes == spread.new_axes, "the sums are along different axes")
    [axis] = it.axes
    blocks = Reshape(x, in_blocks(x, axis))
    size, sums = sizes.estimate(blocks.shape[axis + 1]), along("addf", blocks, axis + 1, 0)
    whole, means = reduce("addf", sums, it.axes, total.inits[0]), sums * (1 / size)
    within = squared(blocks - over(means, axis + 1, blocks.shape))
    between = squared(means - over(whole * k, axis, means.shape)) * size
    return reduce("addf", along("addf", within, axis + 1, 0) + between, it.axes, it.inits[0]), whole


def squared(x: Tensor) -> Tensor:
    return generic(scalar.apply("mulf", element(x), element(x)), x.shape)
