"""Proposes orders in which to multiply and sum the factors of a product, and builds them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from eqsat.dsl import *

_ACCESS = 8
"""Reading or writing an element takes about as long as this many steps of a matrix product."""
_NEVER = 1 << 100

Tree = int | tuple["Tree", "Tree"]


class Order(NamedTuple):
    steps: float
    """An estimate, which only ranks proposals. Work on constants alone is free."""
    tree: Tree
    """Pairs of the factors' positions."""


def orders(product: Product) -> tuple[Order, ...]:
    """The best order for each last step, best first."""
    bit = {label: 1 << k for k, label in enumerate(product.extents)}
    factors = tuple(
        (sum({bit[k] for k in labels}), is_constant(x)) for x, labels in product.factors
    )
    extents = tuple(map(sizes.estimate, product.extents.values()))
    return _search(factors, sum(bit[k] for k in product.out), extents, product.is_scaled)


def least_steps(product: Product) -> float:
    return orders(product)[0].steps if product.factors else 0


@lru_cache(1024)
def _search(
    factors: tuple[tuple[int, bool], ...], out: int, extents: tuple[int, ...], is_scaled: bool
) -> tuple[Order, ...]:
    """Over all subsets of the factors. Sets of factors and of labels are bits."""
    every, labels, constants = (1 << len(factors)) - 1, [0], 0
    for k, (own, is_known) in enumerate(factors):
        labels += [others | own for others in labels]
        constants |= is_known << k
    kept = [own & (out | labels[every ^ part]) for part, own in enumerate(labels)]

    @cache
    def size(of: int) -> int:
        return math.prod(n for k, n in enumerate(extents) if of >> k & 1)

    @cache
    def ranked(part: int) -> list[Order]:
        is_free = not part & ~constants
        if part.bit_count() == 1:
            is_summed = kept[part] != labels[part] and not is_free
            return [Order(_ACCESS * size(labels[part]) * is_summed, part.bit_length() - 1)]
        found = []
        for left, right in _halves(part):
            (a, first), (b, second) = ranked(left)[0], ranked(right)[0]
            moved = size(kept[left]) + size(kept[right]) + size(kept[part])
            own = size(kept[left] | kept[right]) + _ACCESS * moved
            if is_free:  # An outer product of weights would only make more of them to read.
                own = 0 if kept[left] & kept[right] or not kept[left] * kept[right] else _NEVER
            found.append(Order(a + b + own, (first, second)))
        return sorted(found, key=lambda order: order.steps)

    smallest = min(size(kept[part]) for part in (every, *(1 << k for k in range(len(factors)))))
    scaling = 2 * _ACCESS * smallest * (is_scaled and not constants)
    return tuple(Order(steps + scaling, tree) for steps, tree in ranked(every))


def _halves(part: int) -> Iterator[tuple[int, int]]:
    lowest = part & -part
    right = rest = part ^ lowest
    while right:
        yield part ^ right, right
        right = (right - 1) & rest


def in_order(product: Product, tree: Tree | None = None) -> Tensor:
    """The product in ops that have a lowering. Without a tree, in the best order."""
    shape = product.shape_of(product.out)
    product = _without_idle_labels(product)
    if not product.factors:
        return Fill(product.scale, shape)
    tree = orders(product)[0].tree if tree is None or len(product.factors) > _count(tree) else tree
    result, labels = _Builder(product, tree).build(tree)
    return place(result, [product.out.index(k) for k in labels], shape)


def _count(tree: Tree) -> int:
    return len(_leaves(tree))


def _leaves(tree: Tree) -> list[int]:
    return [tree] if isinstance(tree, int) else _leaves(tree[0]) + _leaves(tree[1])


def _without_idle_labels(product: Product) -> Product:
    """To sum over a label that no factor has is to multiply by its extent."""
    used = {k for factor in product.factors for k in factor.labels}
    dtype = product.scale.dtype
    for label in (k for k in product.summed if k not in used):
        extent = product.extents[label]
        if not isinstance(extent, int) or extent == 0:
            ones = fill(neutral(product.times, dtype), dtype, (extent,))
            product = product.with_factors([*product.factors, Factor(ones, (label,))])
        elif product.plus.startswith("add"):
            product = product.scaled(scalar.const(extent, dtype))
    return product


class _Builder:
    def __init__(self, product: Product, tree: Tree) -> None:
        self.product, self.root, self.dtype = product, tree, product.scale.dtype
        self.scaled = min(self._subtrees(tree), key=self._scaling) if product.is_scaled else None
        """The part that takes the scale: a constant, or else the smallest."""

    def _subtrees(self, tree: Tree) -> list[Tree]:
        below = [] if isinstance(tree, int) else [t for half in tree for t in self._subtrees(half)]
        return [tree, *below]

    def _scaling(self, tree: Tree) -> tuple[bool, int]:
        is_known = all(is_constant(self.product.factors[k].tensor) for k in _leaves(tree))
        return not is_known, sizes.estimate(sizes.product(self.product.shape_of(self._kept(tree))))

    def _kept(self, tree: Tree) -> set[int]:
        inside, factors = _leaves(tree), self.product.factors
        needed = {*self.product.out, *(k for f in omit(factors, inside) for k in f.labels)}
        return needed & {k for f in pick(factors, inside) for k in f.labels}

    def build(self, tree: Tree) -> Factor:
        kept = self._kept(tree)
        if isinstance(tree, int):
            x, labels = self._summed(_diagonal(self.product.factors[tree]), kept)
        else:
            x, labels = self._pair([self.build(half) for half in tree], kept, tree is self.root)
        if tree == self.scaled:
            x = elementwise(self.product.times, x, self.product.scale)
        return Factor(x, labels)

    def _start(self, labels: Sequence[int]) -> Tensor:
        plus = self.product.plus
        value = 0 if plus.startswith("add") else neutral(plus, self.dtype)
        return fill(value, self.dtype, self.product.shape_of(labels))

    def _summed(self, factor: Factor, kept: set[int]) -> Factor:
        x, labels = factor
        if not (axes := tuple(axis for axis, k in enumerate(labels) if k not in kept)):
            return factor
        left = omit(labels, axes)
        return Factor(reduce(self.product.plus, x, axes, self._start(left)), left)

    def _pair(self, pair: list[Factor], kept: set[int], is_last: bool) -> Factor:
        shared = [k for k in pair[0].labels if k in pair[1].labels]
        is_dot = self.product.plus.startswith("add") and not kept.issuperset(shared)

        def position(factor: Factor) -> tuple[float, ...]:
            """As people write it: weights and scales second, and rows before columns."""
            own = min(set(factor.labels) - set(shared), default=math.inf)
            return (is_constant(factor.tensor), own) if is_dot else (-factor.tensor.rank, own)

        (x, left), (y, right) = pair = sorted(pair, key=position)
        loops = tuple(dict.fromkeys([*shared * is_dot, *left, *right]))
        out = tuple(k for k in (self.product.out if is_last else loops) if k in kept)
        if is_dot:
            return Factor(Contract(x, y, self._start(out), Einsum(left, right, out)), out)
        loops = (*out, *(k for k in loops if k not in kept))
        shape = self.product.shape_of(loops)
        spread = (place(t, [loops.index(k) for k in labels], shape) for t, labels in pair)
        return self._summed(Factor(elementwise(self.product.times, *spread), loops), kept)


def _diagonal(factor: Factor) -> Factor:
    """With each label once."""
    x, labels = factor
    extents = dict(zip(labels, x.shape))
    at = dict(zip(extents, sizes.positions(shape := tuple(extents.values()))))
    return Factor(Window(x, IndexMap(shape, tuple(at[k] for k in labels))), tuple(extents))
