"""Compute only the part of a product that a mask keeps, or that its other half mirrors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from eqsat.dsl import *

from .bands import blanks
from .products import of_fold
from .variables import order, x

_LEAST_SIDE = 64
"""In a smaller square, most tiles meet the diagonal."""


class BandedContract(Tensor):
    """A contraction within a band of its result, and 0 outside, where its loops take no steps."""

    lhs: Tensor
    rhs: Tensor
    init: Tensor
    einsum: Einsum
    band: Band

    @property
    def whole(self) -> Contract:
        return Contract(self.lhs, self.rhs, self.init, self.einsum)

    def infer(self) -> TensorType:
        return TensorType(Mask(self.whole.shape, self.band).shape, self.whole.dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        values = np.array(self.whole.evaluate(sizes, *operands))
        values[~Mask(self.shape, self.band).evaluate(sizes)] = 0
        return values

    @property
    def fold_shape(self) -> Shape:
        return self.whole.fold_shape

    def reads(self, at: Shape) -> Sequence[Read]:
        return self.whole.reads(at)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        is_inside, zero = loops.holds(self.band.conditions(loops.at)), scalar.const(0, self.dtype)
        return scalar.apply("select", is_inside, self.whole.element(loops, *operands), zero)

    def work(self) -> Work:
        work, share = (
            self.whole.work(),
            sizes.share(self.band.conditions(sizes.positions(self.shape))),
        )
        return replace(work, contraction_flops=int(work.contraction_flops * share))

    def scalar_ops(self) -> tuple[str, ...]:
        return ()


def within(op: Contract, band: Band) -> Tensor:
    sides = map(sizes.estimate, pick(op.shape, band[:2]))
    hunch(min(sides) >= _LEAST_SIDE, "it is too small to skip whole tiles")
    return BandedContract(op.lhs, op.rhs, op.init, op.einsum, band)


def stays_finite_at_zero(body: Generic, operand: Tensor) -> bool:
    """Whether the operand is only added, scaled and chosen, and never divides or is an exponent."""
    reached = {element(operand)}
    for s in scalar.walk([body.expression]):
        if reached.intersection(s.args):
            is_scaled = s.op == "divf" and s.args[1] not in reached
            if not (is_scaled or s.op in ("addf", "subf", "mulf", "negf", "select")):
                return False
            reached.add(s)
    return True


@rule(
    having(blanks, Generic(ANY, some(var("op", Contract)))),
    numerics="fast",
    strict_if=lambda it: all(blank.is_exact for blank in blanks.of_op(it)),
    budget=1,
)
def masked_product(it: Generic, op: Contract) -> Tensor:
    """A product that a mask blanks is needed only within the mask's band."""
    bands = [blank.band for blank in blanks.of_op(it)]
    require(bands and not blanks(op), "the mask does not hide the product")
    is_exact = all(blank.is_exact for blank in blanks.of_op(it))
    require(is_exact or stays_finite_at_zero(it, op), "0 in its place might make a NaN")
    return it.with_operands(within(op, bands[0]) if y is op else y for y in it.xs)


def mirrors(product: Product) -> bool:
    """Whether exchanging the result's last two labels gives the same factors."""
    *_, i, j = product.out
    names = {i: j, j: i}

    def spelled(names: dict[int, int]) -> list[tuple[int, Axes]]:
        found = []
        for t, labels in product.factors:
            own = tuple(names.get(k, k) for k in labels)
            found.append((id(t), (*own[:-2], *sorted(own[-2:])) if is_symmetric(t) else own))
        return sorted(found)

    exchanges = [{}, *({a: b, b: a} for a, b in combinations(product.summed, 2))]
    return any(spelled(names | more) == spelled({}) for more in exchanges)


def is_square(op: Tensor) -> bool:
    return op.rank > 1 and op.shape[-1] == op.shape[-2]


def is_gram(op: Contract) -> bool:
    return mirrors(of_fold(op)) and is_symmetric(op.init)


gram = where(Contract(x, x, ANY, ANY), is_square)


@rule(gram, facts=[is_symmetric])
def symmetric_product(it: Contract) -> Tensor:
    """`x.T @ x` is symmetric, and so is `x + x.T`."""
    require(is_gram(it), "it is no Gram matrix")
    return is_symmetric.stated(it, True)


@symmetric_product.also(any_of(x + Transpose(x, order), x * Transpose(x, order)))
def _(it: Generic, order: Axes) -> Tensor:
    require(order == exchanged(it), "the transpose is of other axes")
    return is_symmetric.stated(it, True)


def may_mirror(op: SumOfProducts) -> bool:
    return is_square(op) and bool(op.product.summed) and len(op.xs) < len(op.indexing.factors)


@rule(where(any_of(SumOfProducts), may_mirror), numerics="fast", facts=[is_symmetric])
def symmetric_sum_of_products(it: SumOfProducts) -> Tensor:
    """A sum of products that reads alike with rows for columns is symmetric, as `x.T @ (w * x)`."""
    require(mirrors(it.product), "its factors do not mirror each other")
    return is_symmetric.stated(it, True)


def exchanged(x: Tensor) -> Axes:
    return (*range(x.rank - 2), x.rank - 1, x.rank - 2)


@rule(Transpose(having(is_symmetric), order))
def transpose_of_symmetric(it: Transpose, order: Axes) -> Tensor:
    """A symmetric matrix is its own transpose."""
    require(order == exchanged(it), "the transpose is of other axes")
    return it.x


@rule(any_of(gram, having(is_symmetric, any_of(Contract))), budget=1)
def half_of_symmetric(it: Contract) -> Tensor:
    """A symmetric product is its upper triangle, and the mirror image of that."""
    require(is_gram(it) or is_symmetric(it), "it is not known to be symmetric")
    band = Band(it.rank - 2, it.rank - 1, 0, None)
    upper = within(it, band)
    return elementwise("select", Mask(it.shape, band), upper, Transpose(upper, exchanged(it)))
