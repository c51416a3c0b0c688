"""Merge reductions, and find the contractions among them."""

import math

from eqsat.dsl import *

from .broadcast import contraction_of_broadcast  # noqa: F401
from .variables import order, x, y

split_reduction = retired(
    "split_reduction", "The schedule splits long reductions: see its `splits`."
)


def combiner_of(op: Reduce) -> str:
    require(op.body.combiner, "its body must run in order")
    assert op.body.combiner
    return op.body.combiner[0]


def require_wide(op: Reduce) -> None:
    narrow = op.dtype.is_float and op.dtype.bits < 32
    require(not narrow, "partial results would round to a narrow float")


@rule(where(any_of(Reduce), lambda op: 0 in op.fold_shape), tidies=True)
def reduction_of_nothing(it: Reduce) -> Tensor:
    """A reduction over no elements is its initial value."""
    return it.inits[it.result]


def is_plain(op: Reduce, *combiners: str) -> bool:
    """Whether it only combines its operand's elements: by one of these, if any are given."""
    found = op.body.combiner
    is_named = found and (found[0] in combiners or not combiners)
    return bool(found and is_named and found[1] is scalar.arg(0, op.dtype))


def plain(operand: Tensor, *combiners: str) -> Tensor:
    return where(Reduce(ANY, ANY, (operand,), ANY, ANY), lambda op: is_plain(op, *combiners))


@rule(plain(named("inner", Reduce(ANY, ANY, ANY, (var("start", Fill),), ANY))))
def reduction_of_reduction(it: Reduce, inner: Reduce, start: Fill) -> Tensor:
    """Two reductions by one combiner are one, where the first starts from its neutral value."""
    op = combiner_of(inner)
    require_wide(it)
    require(combiner_of(it) == op, "the second is not the same combiner")
    require(start.value is scalar.const(neutral(op, it.dtype), it.dtype), "the first has a start")
    axes = tuple(sorted(inner.axes + pick(inner.kept_axes, it.axes)))
    return Reduce(inner.body, axes, inner.xs, it.inits)


@rule(Reduce(ANY, ANY, each(Transpose(x, order)), ANY, ANY))
def reduction_of_transposes(it: Reduce, x: tuple[Tensor, ...], order: tuple[Axes, ...]) -> Tensor:
    """Reduce the sources, then transpose the smaller result."""
    require(len(set(order)) == 1, "the operands' orders differ")
    axes = pick(order[0], it.axes)
    if list(axes) != sorted(axes):
        require(it.body.combiner, "its body must run in order")
    back = inverse(pick(order[0], it.kept_axes))
    inits = tuple(Transpose(init, back) for init in it.inits)
    return Transpose(Reduce(it.body, tuple(sorted(axes)), x, inits, it.result), inverse(back))


@rule(plain(elementwise("cmpf.oeq", x, -math.inf), "andi"))
def all_at_minus_infinity(it: Reduce, x: Tensor) -> Tensor:
    """A row is all -inf where its maximum is, and a softmax has found that already."""
    peak = reduce("maximumf", x, it.axes, fill(-math.inf, x.dtype, it.shape))
    lowest = scalar.apply("cmpf.oeq", element(peak), scalar.const(-math.inf, x.dtype))
    return generic(scalar.apply("andi", lowest, element(it.inits[0])), it.shape)


@rule(plain(Broadcast(x, ANY) * Broadcast(y, ANY), "addf", "addi"))
def sum_of_products(it: Reduce) -> Tensor:
    """A sum over a product of broadcasts is a contraction, spelled another way."""
    [product] = it.xs
    left, right = product.operands
    spreads = [t.spread for t in (left, right) if isinstance(t, Broadcast)]
    require(all(set(it.axes) <= set(s.source_axes) for s in spreads), "a summed dim is repeated")
    loops = range(product.rank)
    return Contract(left, right, it.inits[0], Einsum(loops, loops, it.kept_axes))
