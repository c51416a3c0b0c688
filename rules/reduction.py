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


@rule(
    Reduce(ANY, ANY, (named("inner", Reduce(ANY, ANY, ANY, (var("start", Fill),), ANY)),), ANY, ANY)
)
def reduction_of_reduction(it: Reduce, inner: Reduce, start: Fill) -> Tensor:
    """Two reductions by one combiner are one, where the first starts from its neutral value."""
    op = combiner_of(inner)
    require_wide(it)
    require(
        it.body.combiner == (op, scalar.arg(0, it.dtype)), "the second is not the same combiner"
    )
    require(start.value is scalar.const(neutral(op, it.dtype), it.dtype), "the first has a start")
    axes = tuple(sorted(inner.axes + pick(inner.kept_axes, it.axes)))
    return Reduce(inner.body, axes, inner.xs, it.inits)


@rule(Reduce(ANY, ANY, each(Transpose(x, order)), ANY, ANY))
def reduction_of_transposes(it: Reduce, x: tuple[Tensor, ...], order: tuple[Axes, ...]) -> Tensor:
    """Reduce the sources, then transpose the smaller result."""
    require(len(set(order)) == 1, "the operands' orders differ")
    axes = pick(order[0], it.axes)
    if list(axes) != sorted(axes):
        combiner_of(it)
    back = inverse(pick(order[0], it.kept_axes))
    inits = tuple(Transpose(init, back) for init in it.inits)
    return Transpose(Reduce(it.body, tuple(sorted(axes)), x, inits, it.result), inverse(back))


@rule(Reduce(ANY, ANY, (elementwise("cmpf.oeq", x, -math.inf),), ANY, ANY))
def all_at_minus_infinity(it: Reduce, x: Tensor) -> Tensor:
    """A row is all -inf where its maximum is, and a softmax has found that already."""
    require(it.body.combiner == ("andi", scalar.arg(0, DType.i1)), "it is not a plain `all`")
    peak = reduce("maximumf", x, it.axes, fill(-math.inf, x.dtype, it.shape))
    lowest = scalar.apply("cmpf.oeq", element(peak), scalar.const(-math.inf, x.dtype))
    return generic(scalar.apply("andi", lowest, element(it.inits[0])), it.shape)


@rule(Reduce(ANY, ANY, (Broadcast(x, ANY) * Broadcast(y, ANY),), ANY, ANY))
def sum_of_products(it: Reduce) -> Tensor:
    """A sum over a product of broadcasts is a contraction, spelled another way."""
    [product] = it.xs
    is_sum = it.body.combiner in [(op, scalar.arg(0, it.dtype)) for op in ("addf", "addi")]
    require(is_sum, "it is not a plain sum")
    left, right = product.operands
    spreads = [t.spread for t in (left, right) if isinstance(t, Broadcast)]
    require(all(set(it.axes) <= set(s.source_axes) for s in spreads), "a summed dim is repeated")
    loops = range(product.rank)
    return Contract(left, right, it.inits[0], Einsum(loops, loops, it.kept_axes))
