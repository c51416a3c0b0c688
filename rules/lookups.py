"""Look up what a one-hot mask would pick, and check no index that cannot be wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from eqsat.dsl import *

from .bands import position
from .orders import in_order
from .products import SUMS, is_reduction, of_fold, started


def clamped(index: Scalar, extent: Size) -> Scalar:
    return scalar.apply("minui", index, scalar.const(extent - 1, DType.index))


class ClampedGather(Tensor):
    """A gather that cannot fail: an index out of bounds stands for the last."""

    table: Tensor
    indices: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        self.require(self.table.type.is_static and 0 not in self.table.shape, "it may be empty")
        return Gather(self.table, self.indices).type

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        table, *indices = operands
        at = (i.view("u8").clip(max=n - 1).view("i8") for i, n in zip(indices, table.shape))
        return np.asarray(table[tuple(at)])

    def reads(self, at: Shape) -> Sequence[Read]:
        return [Read(None), *[Read(at)] * len(self.indices)]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        indices = list(map(clamped, operands[1:], self.table.shape))
        return loops.look_up(operands[0], self.table.shape, indices)

    def work(self) -> Work:
        return Work(flops=self.steps, weighted_flops=2 * self.steps)

    def scalar_ops(self) -> tuple[str, ...]:
        return ()


@rule(where(any_of(Gather), lambda op: op.table.type.is_static), facts=[value_range])
def gather_within_bounds(it: Gather) -> Tensor:
    """Indices whose ranges are in bounds need no check. They are clamped, lest a fact be false."""
    ranges = zip(map(value_range, it.indices), it.table.shape)
    are_inside = (r.low >= 0 and sizes.at_most(int(r.high) + 1, n) for r, n in ranges)
    require(all(are_inside), "an index may be out of bounds")
    return ClampedGather(it.table, it.indices)


def is_equality(op: Generic) -> bool:
    return any(step.op == "cmpi.eq" for step in op.body.steps)


def hot_term(term: Generic, test: Scalar, zero: Scalar) -> Tensor:
    """What `term` is where `test` holds, given that it is `zero` elsewhere."""

    def given(truth: bool) -> Scalar:
        new = {test: scalar.const(truth, DType.i1)}
        for s in scalar.walk([term.expression]):
            args = [new[a] for a in s.args]
            new.setdefault(s, scalar.apply(s.op, *args, to=s.dtype, detail=s.detail) if args else s)
        return new[term.expression]

    elsewhere = given(False)
    require(elsewhere.op == "const" and elsewhere.value == zero.value, "the rest is not blank")
    return generic(given(True), term.shape)


def looked_up(op: Contract | Reduce, term: Generic, compares: Generic, hot: Broadcast) -> Tensor:
    """`op`, a factor of which is `term`. That is or has `compares`, which has the operand `hot`."""
    product, tests = of_fold(op), scalar.walk([compares.expression])
    test = next((s for s in tests if s.op == "cmpi.eq" and element(hot) in s.args), None)
    require(test and not term.body.may_fail, "the indices are not what is compared")
    require(compares is term or test is compares.expression, "the mask is more than a comparison")
    assert test
    counts = position(generic(test.args[test.args[0] is element(hot)], term.shape))
    labels, at = next(iter(product.labels_of(term)), ()), sizes.positions(term.shape)
    axes = [k for k in hot.spread.new_axes if counts and isinstance(counts.index[0] - at[k], int)]
    require(labels and axes and labels[axes[0]] in product.summed, "it picks no step of the sum")
    assert counts
    label, first = labels[axes[0]], sizes.estimate(counts.index[0] - at[axes[0]])
    require(all(f.tensor.type.is_static for f in product.factors), "a size is dynamic")
    require(0 not in product.extents.values() and hot.dtype is not DType.i1, "it picks nothing")

    nothing = 0 if product.plus in SUMS else neutral(product.plus, op.dtype)
    zero = scalar.const(nothing, op.dtype)
    within = hot_term(term, test if compares is term else element(compares), zero)
    own = pick(labels, hot.spread.source_axes)
    index = cast(hot.x, DType.index) - first if first else cast(hot.x, DType.index)
    is_inside = elementwise("cmpi.ult", index, product.extents[label])

    def picked(t: Tensor, ks: Axes) -> Factor:
        if label not in ks:
            return Factor(t, ks)
        loops = tuple(dict.fromkeys(j for k in ks for j in (own if k == label else [k])))
        shape = product.shape_of(loops)

        def spread_over(values: Tensor) -> Tensor:
            return place(values, [loops.index(k) for k in own], shape)

        if isinstance(t, Fill):
            return Factor(elementwise("select", spread_over(is_inside), t.value, zero), loops)
        indices = (spread_over(index) if k == label else iota(shape, loops.index(k)) for k in ks)
        found = ClampedGather(t, tuple(indices))
        return Factor(elementwise("select", spread_over(is_inside), found, zero), loops)

    factors = [picked(within if t is term else t, ks) for t, ks in product.factors]
    is_one = isinstance(within, Fill) and within.value.value == 1 and len(factors) > 1
    if is_one and not all(t is term for t, _ in product.factors):
        factors = [new for new, old in zip(factors, product.factors) if old.tensor is not term]
    extents = {k: n for k, n in product.extents.items() if k != label}
    total = in_order(replace(product.with_factors(factors), extents=extents))
    return started(op, total, exactly=True)


def picks_exactly(it: Contract | Reduce, term: Generic) -> bool:
    start = value_range(it.operands[-1])
    is_narrow = it.dtype.is_float and it.dtype.bits < 32 and start[:2] != (0, 0)
    others = (f.tensor for f in of_fold(it).factors if f.tensor is not term)
    return not (start.may_be_minus_zero or is_narrow) and all(
        value_range(t).is_finite for t in others
    )


compares = named("compares", where(Generic(ANY, some(var("hot", Broadcast))), is_equality))
term = named("term", any_of(compares, Generic(ANY, some(compares))))


@rule(
    any_of(
        Contract(term, ANY, ANY, ANY),
        Contract(ANY, term, ANY, ANY),
        where(Reduce(ANY, ANY, (term,), ANY, ANY), is_reduction),
    ),
    numerics="fast",
    strict_if=picks_exactly,
    facts=[position, value_range, is_constant],
)
def sum_over_one_hot(
    it: Contract | Reduce, term: Generic, compares: Generic, hot: Broadcast
) -> Tensor:
    """A sum with a one-hot factor has one term, which is looked up."""
    return looked_up(it, term, compares, hot)
