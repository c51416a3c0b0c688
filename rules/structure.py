"""Do no work on what a mask blanks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eqsat.dsl import *

from .bands import GOOD_ROWS, band_of, blanks, position, through, two_values
from .broadcast import slice_of_broadcast, view_of  # noqa: F401
from .causal import triangle_before_scores  # noqa: F401
from .lookups import sum_over_one_hot  # noqa: F401
from .orders import in_order
from .products import SUMS, is_reduction, of_fold, started
from .scalars import step_of
from .slice import (  # noqa: F401
    slice_of_contraction,
    slice_of_generic,
    slice_of_reduction,
    slice_of_reshape,
    slice_of_slice,
    slice_of_transpose,
)
from .symmetry import (  # noqa: F401
    half_of_symmetric,
    masked_product,
    symmetric_product,
    symmetric_sum_of_products,
    transpose_of_symmetric,
)
from .variables import spread, x, y

_BLOCKS = 8
"""A triangle in this many blocks of rows is 56% of its square. Each block is code of its own."""
_LEAST_ROWS = 4
_MOST_KEPT = 0.8
"""Blocks that keep more of the work than this would be cut again and again."""
_SHORT_SUM = 4096
"""A matrix product adds this many terms in f32 too."""


@identity(step_of("cmpi", operands=some(having(position))))
def comparison_as_mask(it: Generic) -> Tensor:
    """To compare the positions along two axes gives a diagonal or a triangle."""
    band = band_of(it.expression, it.shape)
    require(band, "it is no band")
    assert band
    mask = Mask(it.shape, band)
    return elementwise("xori", mask, 1) if it.expression.op == "cmpi.ne" else mask


@rule(having(blanks, any_of(Constant)))
def constant_as_mask(it: Constant) -> Tensor:
    """A constant with one value in a band and another outside is a mask, and takes no memory."""
    bits = it.array.view(f"u{it.dtype.bytes}")
    for band, outside, _ in sorted(blanks(it), key=lambda blank: bool(blank.value.value)):
        within = Mask(it.shape, band).evaluate({})
        first = np.unravel_index(within.argmax(), within.shape)
        if ((bits == bits[first]) | ~within).all():
            inside, mask = scalar.const(it.array[first], it.dtype), Mask(it.shape, band)
            is_plain = it.dtype is DType.i1 and inside.value and not outside.value
            return mask if is_plain else elementwise("select", mask, inside, outside)
    require(False, "it is not two values parted by a band")
    return it


@rule(view_of(var("mask", Mask)), tidies=True)
def view_of_mask(it: View, mask: Mask) -> Tensor:
    """A slice, transpose or broadcast of a mask is a mask, or a fill."""
    conditions = mask.band.conditions(it.index_map.index)
    if all(sizes.at_most(0, c) for c in conditions):
        return fill(1, DType.i1, it.shape)
    if any(sizes.at_most(c, -1) for c in conditions):
        return fill(0, DType.i1, it.shape)
    band = through(it, mask.band)
    require(band, "the band is no longer one")
    assert band
    return Mask(it.shape, band)


@rule(elementwise("andi", var("a", Mask), var("b", Mask)))
def mask_and_mask(a: Mask, b: Mask) -> Tensor:
    """Two bands along the same axes meet in a band."""
    require(a.band[:2] == b.band[:2], "their axes differ")
    lows, highs = ([n for n in ends if n is not None] for ends in zip(a.band[2:], b.band[2:]))
    return Mask(
        a.shape, a.band._replace(low=max(lows, default=None), high=min(highs, default=None))
    )


class Sparse(NamedTuple):
    """A factor of a fold that adds nothing outside a band. `summed - other` is what that limits."""

    product: Product
    factor: Factor
    band: Band
    summed: int
    other: int
    low: int | None
    high: int | None
    is_exact: bool

    def reach(self, start: int, stop: int) -> Span:
        """The steps of `summed` that these steps of `other` need."""
        extent = sizes.estimate(self.product.extents[self.summed])
        first = 0 if self.low is None else min(max(start + self.low, 0), extent)
        last = extent if self.high is None else min(max(stop + self.high, first), extent)
        return Span(first, last - first)

    @property
    def rows(self) -> int:
        return sizes.estimate(self.product.extents[self.other])


def is_ones(s: Sparse) -> bool:
    """Whether it is a triangle of ones, beside one factor that is the same for every row."""
    within = {inside.value for b, inside in two_values(s.factor.tensor) if b.band == s.band}
    rest = [f.labels for f in s.product.factors if f is not s.factor]
    return within == {1} and len(rest) == 1 and s.other in set(s.product.out) - set(rest[0])


def is_nothing(value: Scalar, plus: str) -> bool:
    return bool(value.value == (0 if plus in SUMS else neutral(plus, value.dtype)))


def sparse_factors(op: Contract | Reduce) -> Iterator[Sparse]:
    product = of_fold(op)
    for factor in product.factors:
        for band, value, is_exact in blanks(factor.tensor):
            row, column = pick(factor.labels, band[:2])
            is_static = all(isinstance(n, int) for n in product.shape_of([row, column]))
            if is_static and is_nothing(value, product.plus):
                if column in product.summed:
                    yield Sparse(product, factor, band, column, row, *band[2:], is_exact)
                elif row in product.summed:
                    yield Sparse(
                        product, factor, band, row, column, *band.turned(0, 1)[2:], is_exact
                    )


def skips_exactly(it: Contract | Reduce) -> bool:
    """Whether every term that a mask blanks is a zero, whose sign cannot reach the result."""
    found, start = list(sparse_factors(it)), value_range(it.operands[-1])
    others = (f.tensor for s in found for f in s.product.factors if f is not s.factor)
    is_narrow = it.dtype.is_float and it.dtype.bits < 32 and start[:2] != (0, 0)
    is_plain = all(s.is_exact for s in found) and not (start.may_be_minus_zero or is_narrow)
    return is_plain and all(value_range(other).is_finite for other in others)


def first_of(found: Iterator[Sparse], reason: str) -> Sparse:
    sparse = next(found, None)
    require(sparse, reason)
    assert sparse
    return sparse


masked: Tensor = having(blanks)
fold = any_of(
    Contract(masked, ANY, ANY, ANY),
    Contract(ANY, masked, ANY, ANY),
    where(Reduce(ANY, ANY, some(masked), ANY, ANY), is_reduction),
)
MASKED = Options(numerics="fast", strict_if=skips_exactly, facts=[blanks, value_range, is_constant])
MASKED_ONCE = MASKED | Options(budget=1)


@rule(fold, **MASKED)
def sum_over_diagonal(it: Contract | Reduce) -> Tensor:
    """A sum with a diagonal factor has one term, so a diagonal matrix is indexing."""
    diagonals = (s for s in sparse_factors(it) if s.low is not None and s.low == s.high)
    s = first_of(diagonals, "no factor is diagonal")
    assert s.low is not None
    steps = s.reach(0, s.rows)
    require(steps.size != 0, "the diagonal is empty")
    rows = Span(steps.start - s.low, steps.size)
    part = s.product.within({s.summed: steps, s.other: rows})
    factors = (
        Factor(t, tuple(s.other if k == s.summed else k for k in ks)) for t, ks in part.factors
    )
    extents = {k: n for k, n in part.extents.items() if k != s.summed}
    total = in_order(replace(part.with_factors(factors), extents=extents))
    where = Box(rows if k == s.other else Span(0, n) for k, n in zip(part.out, it.shape))
    nothing = fill(0 if part.plus in SUMS else neutral(part.plus, it.dtype), it.dtype)
    return started(it, Pad(total, nothing, Padding.around(where, it.shape)), exactly=True)


@rule(fold, **MASKED_ONCE)
def sum_within_band(it: Contract | Reduce) -> Tensor:
    """A sum skips the steps at which a mask blanks every term."""
    shorter = (
        s for s in sparse_factors(it) if s.reach(0, s.rows).size != s.product.extents[s.summed]
    )
    s = first_of(shorter, "every step has a term")
    return trimmed(it, s.product.within({s.summed: s.reach(0, s.rows)}))


def trimmed(op: Contract | Reduce, part: Product) -> Tensor:
    xs = [factor.tensor for factor in part.factors]
    if isinstance(op, Contract):
        return op.with_operands([*xs, op.init])
    return reduce(part.plus, xs[0], op.axes, op.inits[0])


def blocks(rows: int) -> list[tuple[int, int]]:
    """Runs of rows, as many as are each tall enough to run well, and at least two."""
    require(rows >= 2 * _LEAST_ROWS, "it has too few rows")
    hunch(rows >= 2 * GOOD_ROWS, "its blocks would be too low to run well")
    count = max(2, min(_BLOCKS, rows // GOOD_ROWS))
    multiple = 16 if rows >= 32 * count else 1
    return list(pairwise([*(rows * k // count // multiple * multiple for k in range(count)), rows]))


@rule(fold, **MASKED_ONCE)
def band_in_blocks(it: Contract | Reduce) -> Tensor:
    """Each block of rows of a triangular sum takes only its own steps, as in causal attention."""
    banded = (s for s in sparse_factors(it) if s.other in s.product.out and s.low != s.high)
    s = first_of(banded, "no factor is triangular")
    hunch(not is_ones(s), "a scan would take less")
    axis, whole = s.product.out.index(s.other), Box.whole(it.shape)
    spans = [(Span(a, b - a), s.reach(a, b)) for a, b in blocks(s.rows)]
    kept = sum(sizes.estimate(rows.size * steps.size) for rows, steps in spans)
    whole_size = s.rows * sizes.estimate(s.product.extents[s.summed])
    require(kept <= _MOST_KEPT * whole_size, "too little is blank")

    def block(rows: Span, steps: Span) -> Tensor:
        part = s.product.within({s.other: rows, s.summed: steps})
        xs, init = (
            [f.tensor for f in part.factors],
            Slice(it.operands[-1], whole.replace(axis, rows)),
        )
        if isinstance(it, Contract):
            return it.with_operands([*xs, init])
        return reduce(part.plus, xs[0], it.axes, init)

    return Concat(tuple(block(*pair) for pair in spans), axis)


def widely_summed(x: Tensor, axis: int) -> Tensor:
    """Running sums that add in f64, since one long chain would lose what a sum keeps."""
    types = x.dtype, DType.f64, x.dtype
    total = scalar.arg(1, DType.f64) + scalar.convert(scalar.arg(0, x.dtype), DType.f64)
    inits = tuple(fill(-0.0, dtype, omit(x.shape, [axis])) for dtype in types[1:])
    return Scan(Body(types, (total, scalar.convert(total, x.dtype))), axis, (x,), inits, 1)


def running(op: str, x: Tensor, axis: int, blank: Band, count: Size) -> Tensor:
    """For each of `count` rows, `x` combined over the steps of `axis` that the triangle keeps."""
    length, (*_, low, high) = x.shape[axis], blank
    require(
        not x.dtype.is_float or x.dtype.bits >= 32, "partial sums would round to a narrow float"
    )

    def along(source: Tensor, size: Size, index: Callable[[Size], Size]) -> Tensor:
        at = sizes.positions(shape := replaced(source.shape, axis, size))
        return Window(source, IndexMap(shape, replaced(at, axis, index(at[axis]))))

    terms = along(x, length, lambda k: length - 1 - k) if high is None else x
    is_long = op == "addf" and x.dtype is DType.f32 and not sizes.at_most(length, _SHORT_SUM)
    totals = widely_summed(terms, axis) if is_long else scan(op, terms, axis)

    def last(row: Size) -> Size:
        return row + high if high is not None else length - 1 - row - (low or 0)

    if sizes.within(last(sizes.positions((count,))[0]), length):
        return along(totals, count, last)
    border = Padding(replaced((0,) * x.rank, axis, 1), (0,) * x.rank)
    padded = Pad(totals, fill(neutral(op, x.dtype), x.dtype), border)
    return along(padded, count, lambda row: sizes.clamp(last(row) + 1, 0, length))


@rule(fold, **MASKED)
def triangle_as_scan(it: Contract | Reduce) -> Tensor:
    """A product with a triangle of ones is a running sum."""
    s = first_of(filter(is_ones, sparse_factors(it)), "no factor is a triangle of ones")
    [rest] = (f for f in s.product.factors if f is not s.factor)
    repeated = set(s.factor.labels) - {s.summed, s.other}
    require(repeated <= set(s.product.out), "the triangle is summed along another axis")
    axis = rest.labels.index(s.summed)
    totals = running(s.product.plus, rest.tensor, axis, Band(0, 1, s.low, s.high), s.rows)
    labels = [s.product.out.index(k) for k in replaced(rest.labels, axis, s.other)]
    return started(it, place(totals, labels, it.shape), exactly=True)


@rule(
    where(
        Reduce(
            ANY, ANY, (elementwise("select", y, Broadcast(x, spread), var("k", Scalar)),), ANY, ANY
        ),
        lambda op: bool(op.body.combiner) and len(op.body.steps) == len(op.axes) == 1,
    ),
    facts=[blanks, value_range],
)
def prefixes_as_scan(it: Reduce, y: Tensor, x: Tensor, spread: Spread, k: Scalar) -> Tensor:
    """To reduce each row of a triangle of one repeated row is a scan, by any combiner."""
    assert it.body.combiner
    op, [summed] = it.body.combiner[0], it.axes
    bands = [b.band for b, inside in two_values(y) if inside.value and summed in b.band[:2]]
    require(bands and summed in spread.source_axes, "it is no triangle along the reduced axis")
    band = bands[0] if bands[0].column == summed else bands[0].turned(bands[0].column, summed)
    require(band.row in spread.new_axes, "the terms vary along the rows")
    is_sign_lost = op == "addf" and k.value == 0 and not value_range(it.inits[0]).may_be_minus_zero
    require(
        is_sign_lost or k is scalar.const(neutral(op, k.dtype), k.dtype), "the rest is not blank"
    )
    axis = spread.source_axes.index(summed)
    totals = running(op, x, axis, band, spread.shape[band.row])
    axes = renumbered(replaced(spread.source_axes, axis, band.row), [summed])
    return elementwise(op, it.inits[0], place(totals, axes, it.shape))
