"""The laws of sums of products, for (+, x), (max, +) and (min, +).

Every spelling becomes one `SumOfProducts`, which takes in the sums of products among its factors.
The laws work on that, and `order_factors` gives it back as ops that can run. On integers the laws
are exact, so they hold under `strict`.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations

from eqsat.dsl import *

from .broadcast import contraction_of_broadcast  # noqa: F401
from .hints import Addends, addends, is_shared, is_squared
from .orders import in_order, least_steps, orders
from .products import (
    SUMS,
    alone,
    is_reduction,
    multiplies,
    of_fold,
    of_generic,
    only,
    plus_of,
    started,
)
from .scalars import is_normal
from .variables import x, y

_MOST_FACTORS, _MOST_LABELS = 7, 20
"""The search for an order is exponential. A longer product is ordered a part at a time."""
_TRIFLE = 1 << 16
"""So many steps take about as long as starting a kernel."""
_RIVAL = 1.5
"""The estimates are rough, so an order within this factor of the best is proposed too."""


def is_exact(it: Tensor) -> bool:
    return not it.dtype.is_float


def is_wide(it: Tensor) -> bool:
    """In f16, the partial sums of another order overflow on ordinary data."""
    return it.dtype is not DType.f16


def node(product: Product) -> Tensor:
    return checked(product).node() if product.factors else in_order(product)


def checked(product: Product) -> Product:
    require(len(product.factors) <= _MOST_FACTORS, "it would have too many factors")
    require(len(product.extents) <= _MOST_LABELS, "it would have too many indices")
    scale = product.scale
    is_usual = product.plus != "addf" or is_normal(scale.value, scale.dtype)
    require(is_usual, "the product of its literals is out of range")
    return product


def is_plain(product: Product) -> bool:
    """Whether one op spells it, so that it has no order to choose."""
    factors, summed = [set(f.labels) for f in product.factors], set(product.summed)
    is_simple = all(len(set(f.labels)) == len(f.labels) for f in product.factors)
    if not is_simple or set().union(*factors) != product.extents.keys():
        return False
    if len(factors) == 2 and product.plus in SUMS:
        return not product.is_scaled and summed <= factors[0] & factors[1]
    return len(factors) == 1 and not (summed and product.is_scaled)


def spelled(product: Product) -> Tensor:
    """As its one op, if it is plain. `canonical_product` takes that up again."""
    return in_order(checked(product)) if is_plain(product) else node(product)


def with_factor(pattern: Tensor) -> Tensor:
    """A sum of products. The factor that matches is bound to `factor`."""
    return SumOfProducts(some(named("factor", pattern)), ANY, ANY, ANY)


def expect_work(it: Tensor) -> None:
    hunch(not is_constant(it), "it is computed ahead of time")


def is_diagonal(op: Window) -> bool:
    """Whether each axis of the source follows one of the result's, and some follow the same."""
    follows = [sizes.loops(i) for i in op.mapping.index]
    steps = (sizes.stride(i, v) for i in op.mapping.index for v in sizes.loops(i))
    is_plain = all(len(loops) == 1 for loops in follows) and all(step == 1 for step in steps)
    return is_plain and len(set(follows)) < len(follows)


@rule(
    any_of(Contract, where(any_of(Reduce), is_reduction)),
    numerics="real",
    fast_if=is_wide,
    strict_if=is_exact,
    facts=[value_range, is_constant],
)
def canonical_product(it: Contract | Reduce) -> Tensor:
    """A contraction, a reduction, a product or a diagonal is a sum of products."""
    expect_work(it)
    return started(it, node(of_fold(it)))


@canonical_product.also(where(any_of(Generic), multiplies))
def _(it: Generic) -> Tensor:
    expect_work(it)
    return node(of_generic(it, plus_of(it.dtype)))


@canonical_product.also(where(Window(x, ANY), is_diagonal))
def _(it: Window, x: Tensor) -> Tensor:
    require(it.dtype is not DType.i1, "it has no arithmetic")
    at, spans, labels = sizes.positions(it.shape), [], []
    for index, extent in zip(it.mapping.index, x.shape):
        [loop] = sizes.loops(index)
        require(sizes.within(index, extent), "an index may be out of bounds")
        spans.append(Span(index - loop.expr, loop.extent))
        labels.append(at.index(loop.expr))
    factor = Factor(Slice(x, Box(spans)), tuple(labels))
    return node(alone(it, plus_of(it.dtype)).with_factors([factor]))


def replacing(it: SumOfProducts, factor: Tensor, x: Tensor, axes: Axes) -> Product:
    """With `x`, which has only these axes of a factor, in its place."""
    return it.product.substituted(factor, alone(factor, it.plus).with_factors([Factor(x, axes)]))


@rule(
    with_factor(any_of(Broadcast)),
    numerics="fast",
    strict_if=is_exact,
    facts=[is_constant],
    tidies=True,
)
def factor_of_view(it: SumOfProducts, factor: Broadcast) -> Tensor:
    """A factor follows only the indices that it depends on, and a literal follows none."""
    dropped = [k for ks in it.product.labels_of(factor) for k in pick(ks, factor.spread.new_axes)]
    has_terms = all(sizes.at_most(1, it.product.extents[k]) for k in dropped if k >= it.rank)
    # With no term to sum, `sum(x / s)` is 0 for any `s`.
    require(has_terms or is_exact(it), "there may be nothing to sum")
    narrow = replacing(it, factor, factor.x, factor.spread.source_axes)
    return spelled(narrow) if narrow.summed else node(narrow)


@factor_of_view.also(with_factor(any_of(Fill)))
def _(it: SumOfProducts, factor: Fill) -> Tensor:
    if it.plus in SUMS and factor.value.value == 0:
        return fill(0, it.dtype, it.shape)
    literal = alone(factor, it.plus).with_factors(()).scaled(factor.value)
    return spelled(it.product.substituted(factor, literal))


def _with_twins(count: int, twins: tuple[int, ...]) -> Tensor:
    return SumOfProducts(tuple(x if k in twins else ANY for k in range(count)), ANY, ANY, ANY)


@factor_of_view.also(
    any_of(*(_with_twins(n, pair) for n in (2, 3, 4) for pair in combinations(range(n), 2)))
)
def _(it: SumOfProducts) -> Tensor:
    return node(it.product)


# It does not tidy: where two classes are each other's transposes, that would hide both forms.
@rule(with_factor(any_of(Transpose)), numerics="fast", strict_if=is_exact, budget=2)
def factor_of_transpose(it: SumOfProducts, factor: Transpose) -> Tensor:
    """A factor follows its indices in any order."""
    return node(replacing(it, factor, factor.x, inverse(factor.order)))


def may_open(it: SumOfProducts, factor: Tensor) -> bool:
    """Whether to multiply a factor out adds no cancellation by squaring one."""
    is_square = is_squared(factor) or len(it.product.labels_of(factor)) > 1
    return is_wide(it) and (not is_square or it.plus not in SUMS)


def through_reshape(outer: Product, factor: Tensor, inner: Product, shape: Shape) -> Product:
    """`outer` with `inner`, which has this shape, for a factor that is a reshape of it."""
    parts = reshapes.common_split(factor.shape, shape)
    require(parts, "the reshape cuts across the indices")
    assert parts
    labels = outer.labels_of(factor)
    wanted = {k: part for ks in labels for k, part in zip(ks, parts[0])}
    is_one_way = all(tuple(wanted[k] for k in ks) == tuple(parts[0]) for ks in labels)
    require(is_one_way and all(parts[0] + parts[1]), "an index would be split in two ways")
    finer, _ = inner.split(dict(zip(inner.out, parts[1])))
    return outer.split(wanted)[0].substituted(Reshape(factor, finer.shape_of(finer.out)), finer)


inner = var("inner", SumOfProducts)


@rule(
    with_factor(
        any_of(inner, where(Reshape(inner, ANY), lambda op: 1 not in op.shape + op.x.shape))
    ),
    numerics="real",
    fast_if=may_open,
    strict_if=is_exact,
    facts=[is_constant, is_shared, is_squared],
    tidies=True,
    budget=4,
)
def flatten_products(it: SumOfProducts, factor: Tensor, inner: SumOfProducts) -> Tensor:
    """A sum of products of sums of products is one, through a reshape too."""
    own = inner.product
    is_view = not own.summed and len(own.factors) == 1 and not own.is_scaled
    require(is_view or inner.plus == it.plus, "their semirings differ")
    require(factor is inner or 1 not in factor.shape + inner.shape, "it has unit dims")
    merged = checked(through_reshape(it.product, factor, own, inner.shape))
    apart = least_steps(it.product) + least_steps(own) * (not is_shared(factor))
    hunch(
        is_view or least_steps(merged) + _TRIFLE < apart,
        "no order of all the factors seems to save work",
    )
    return Reshape(spelled(merged), it.shape)


@rule(
    where(
        with_factor(where(any_of(Generic), lambda op: only(op, "addf"))),
        lambda op: op.plus not in SUMS,
    ),
    numerics="fast",
    facts=[is_shared],
    tidies=True,
)
def addends_as_factors(it: SumOfProducts, factor: Generic) -> Tensor:
    """Under a maximum or a minimum, to add is to multiply."""
    hunch(not is_shared(factor), "the sum is needed anyway")
    return node(it.product.substituted(factor, of_generic(factor, it.plus)))


@rule(
    where(any_of(SumOfProducts), lambda op: not is_plain(op.product)),
    numerics="real",
    fast_if=is_wide,
    strict_if=is_exact,
    facts=[is_constant],
    budget=4,
)
def order_factors(it: SumOfProducts) -> Tensor:
    """The factors of a sum of products go in any order, and each sum as early as it can."""
    return in_order(it.product)


@order_factors.also(where(any_of(SumOfProducts), lambda op: len(op.indexing.factors) > 2))
def _(it: SumOfProducts) -> Tensor:
    best, second, *_ = orders(it.product)
    hunch(second.steps <= _RIVAL * best.steps, "the second best order seems much worse")
    return in_order(it.product, second.tree)


def is_sum(op: Generic) -> bool:
    pluses = "addf", "subf", "addi", "subi", "maximumf", "minimumf"
    return len(op.body.steps) == 1 and only(op, *pluses)


def terms_of(op: Generic, plus: str) -> tuple[str, list[Tensor]]:
    step = op.expression
    require(step.op.replace("sub", "add") == plus, "it is not the sum of this semiring")
    return step.op, [generic(term, op.shape) for term in step.args]


def cannot_cancel(it: SumOfProducts, factor: Tensor, terms: Generic) -> bool:
    """Whether the sum can lose no more digits after the product than the input loses."""
    signs = [value_range(t) for t in terms_of(terms, it.plus)[1]]
    is_positive = terms.expression.op == "addf" and all(sign.is_nonnegative for sign in signs)
    if it.plus not in SUMS or is_positive:
        return is_wide(it)
    return may_open(it, factor) and Addends.ROUNDED in addends(terms)


def pays_to_distribute(product: Product, factor: Tensor) -> bool:
    """Where the other factors are thin, or are constants that can join a term's weights."""
    kinds, own = addends(factor), product.labels_of(factor)[0]
    others = [f for f in product.factors if f.tensor is not factor]
    if not product.summed and len(set(own)) == len(own):
        return (
            Addends.WEIGHTED in kinds
            and bool(others)
            and all(is_constant(f.tensor) for f in others)
        )

    def size(labels: set[int]) -> int:
        return sizes.estimate(sizes.product(product.shape_of(labels)))

    followed = {k for f in others for k in f.labels}
    beside, summed = size(followed - set(own)), size(set(own) - set(product.out))
    is_thin = beside == 1 or 2 * beside <= min(summed, size(set(own) - followed))
    return bool(kinds & (Addends.COSTLY | Addends.REPEATED)) and is_thin and factor.rank > 1


terms = named("terms", where(any_of(Generic), is_sum))


@rule(
    with_factor(
        any_of(terms, where(Reshape(terms, ANY), lambda op: 1 not in op.shape + op.x.shape))
    ),
    numerics="real",
    fast_if=cannot_cancel,
    strict_if=is_exact,
    facts=[addends, is_squared, value_range],
    budget=1,
)
def distribute(it: SumOfProducts, factor: Tensor, terms: Generic) -> Tensor:
    """A product with a sum is the sum of the products."""
    op, parts = terms_of(terms, it.plus)
    hunch(not is_shared(factor), "the sum is needed anyway")
    hunch(pays_to_distribute(it.product, factor), "no term seems to get cheaper")
    factors = list(it.product.factors)
    at = [f.tensor for f in factors].index(factor)

    def product(term: Tensor) -> Tensor:
        own = Factor(Reshape(term, factor.shape), factors[at].labels)
        return spelled(it.product.with_factors(replaced(factors, at, own)))

    return elementwise(op, *map(product, parts))


def factored(left: SumOfProducts, op: str, right: SumOfProducts, x: Tensor) -> Tensor:
    """`left op right`, where both have the factor `x`, and one other."""
    require(op.replace("sub", "add") == left.plus == right.plus, "it is not their semiring's sum")
    first, second = left.product, right.product
    [own], [theirs] = first.labels_of(x), second.labels_of(x)
    names = dict(zip(theirs, own)) | dict(zip(first.out, first.out))
    is_alike = tuple(names[k] for k in theirs) == own and len(set(names.values())) == len(names)
    require(is_alike, "the common factor follows other indices in each")
    rests = [[f for f in p.factors if f.tensor is not x] for p in (first, second)]
    followed = {k for f in rests[0] for k in f.labels}
    followed |= {names[k] for f in rests[1] for k in f.labels if k in names}
    labels = tuple(dict.fromkeys(k for k in (*rests[0][0].labels, *first.extents) if k in followed))
    labels = tuple(k for k in labels if k in names.values())
    back = {new: old for old, new in names.items()}

    def rest(p: Product, factors: list[Factor], out: Axes, shared: Axes) -> Tensor:
        extents = {k: n for k, n in p.extents.items() if k in out or k not in (*p.out, *shared)}
        return in_order(replace(p, factors=tuple(factors), out=out, extents=extents))

    both = elementwise(
        op,
        rest(first, rests[0], labels, own),
        rest(second, rests[1], tuple(back[k] for k in labels), theirs),
    )
    extents = {k: n for k, n in first.extents.items() if k in names.values()}
    factors = Factor(x, own), Factor(both, labels)
    return spelled(replace(alone(left, left.plus), factors=factors, extents=extents))


def pair_with_x(name: str) -> Tensor:
    def is_pair(op: SumOfProducts) -> bool:
        return len(op.indexing.factors) == len(op.xs) == 2 and bool(op.product.summed)

    return named(name, where(SumOfProducts(some(x), ANY, ANY, ANY), is_pair))


def sum_of(*operands: Tensor) -> Tensor:
    def is_plain(op: Generic) -> bool:
        return is_sum(op) and op.body.results[0].args == tuple(
            scalar.arg(k, op.dtype) for k in (0, 1)
        )

    return where(Generic(ANY, operands), is_plain)


left, right = pair_with_x("left"), pair_with_x("right")


@rule(sum_of(left, right), numerics="fast", strict_if=is_exact, facts=[is_constant], budget=1)
def factor_out(it: Generic, left: SumOfProducts, right: SumOfProducts, x: Tensor) -> Tensor:
    """A sum of products with a common factor is that factor times a sum."""
    require(len({*left.xs}) == len({*right.xs}) == 2, "a factor is repeated")
    return factored(left, it.expression.op, right, x)


@factor_out.also(sum_of(named("first", any_of(sum_of(left, y), sum_of(y, left))), right))
def _(
    it: Generic, first: Generic, left: SumOfProducts, right: SumOfProducts, x: Tensor, y: Tensor
) -> Tensor:
    inner, outer = first.expression.op, it.expression.op
    require(inner.replace("sub", "add") == left.plus, "it is not their semiring's sum")
    require(len({*left.xs}) == len({*right.xs}) == 2 and y is not left, "a factor is repeated")
    if first.xs[0] is left:
        return elementwise(inner, factored(left, outer, right, x), y)
    if inner.startswith("sub"):  # y - left + right is y - (left - right).
        outer = ("add" if outer.startswith("sub") else outer[:-1].replace("add", "sub")) + outer[-1]
    return elementwise(inner, y, factored(left, outer, right, x))


LAWS = (canonical_product, factor_of_view, factor_of_transpose, flatten_products, order_factors)
"""Those that it takes to put any product in its best order."""
