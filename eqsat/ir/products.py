"""Sums of products in one canonical form, however they were spelled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import count
from typing import NamedTuple

import numpy as np

from eqsat.ir import primitives, scalar
from eqsat.ir.attributes import Axes, Box, Span, pick
from eqsat.ir.movement import Reshape, Slice
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array, DType, TensorType

TIMES = {"addf": "mulf", "addi": "muli", "maximumf": "addf", "minimumf": "addf"}
"""The semirings: for each op that sums, the one that distributes over it."""
_MOST_TIES = 24
"""How many numberings are followed where factors look alike. Past that, equal sums may differ."""


class Factor(NamedTuple):
    """A tensor, and the label of the index that each of its axes follows."""

    tensor: Tensor
    labels: Axes


@dataclass(frozen=True)
class Product:
    """`scale` times the factors, summed by `plus` over each label that is not in `out`.

    This is the form to calculate with. Labels are any numbers, and may repeat within a factor.
    """

    factors: tuple[Factor, ...]
    out: Axes
    extents: Mapping[int, Size]
    plus: str
    scale: Scalar

    @staticmethod
    def of(
        factors: Iterable[Factor], out: Iterable[int], shape: Shape, plus: str, dtype: DType
    ) -> Product:
        """With no scale. `shape` has the extent of each label, from 0 up."""
        one = scalar.const(neutral(TIMES[plus], dtype) + 0, dtype)
        return Product(tuple(factors), tuple(out), dict(enumerate(shape)), plus, one)

    @property
    def times(self) -> str:
        return TIMES[self.plus]

    @property
    def summed(self) -> Axes:
        return tuple(label for label in self.extents if label not in self.out)

    @property
    def is_scaled(self) -> bool:
        return bool(self.scale.value != neutral(self.times, self.scale.dtype))

    def shape_of(self, labels: Iterable[int]) -> Shape:
        return tuple(self.extents[label] for label in labels)

    def labels_of(self, x: Tensor) -> list[Axes]:
        """Those of each place where `x` is a factor."""
        return [labels for tensor, labels in self.factors if tensor is x]

    def with_factors(self, factors: Iterable[Factor]) -> Product:
        return replace(self, factors=tuple(factors))

    def scaled(self, by: Scalar) -> Product:
        return replace(self, scale=scalar.apply(self.times, self.scale, by))

    def substituted(self, x: Tensor, inner: Product) -> Product:
        """With `inner`, which equals `x`, in each place where that is a factor."""
        found, extents, fresh = self, dict(self.extents), count(max(self.extents, default=0) + 1)
        factors = []
        for factor in self.factors:
            if factor.tensor is not x:
                factors.append(factor)
                continue
            own = dict(zip(inner.summed, fresh))
            extents |= {new: inner.extents[old] for old, new in own.items()}
            names = own | dict(zip(inner.out, factor.labels))
            factors += [Factor(y, tuple(names[k] for k in labels)) for y, labels in inner.factors]
            found = found.scaled(inner.scale) if inner.is_scaled else found
        return replace(found, factors=tuple(factors), extents=extents)

    def split(self, parts: Mapping[int, Shape]) -> tuple[Product, dict[int, Axes]]:
        """With each of these labels as several, in row-major order; and what each has become."""
        fresh = count(max(self.extents, default=0) + 1)
        new = {
            k: tuple(next(fresh) for _ in parts[k]) if k in parts else (k,) for k in self.extents
        }
        extents = {j: n for k in new for j, n in zip(new[k], parts.get(k, (self.extents[k],)))}

        def moved(x: Tensor, labels: Axes) -> Factor:
            finer = tuple(j for k in labels for j in new[k])
            return Factor(Reshape(x, tuple(extents[j] for j in finer)), finer)

        factors = tuple(moved(*factor) for factor in self.factors)
        out = tuple(j for k in self.out for j in new[k])
        return replace(self, factors=factors, out=out, extents=extents), new

    def within(self, spans: Mapping[int, Span]) -> Product:
        """With these labels running over only these spans."""
        whole = {k: spans.get(k, Span(0, n)) for k, n in self.extents.items()}
        factors = (Factor(Slice(x, Box(whole[k] for k in ks)), ks) for x, ks in self.factors)
        return replace(self, factors=tuple(factors), extents={k: s.size for k, s in whole.items()})

    def node(self) -> Tensor:
        """The canonical form: factors sorted, and labels numbered in the order that they come."""
        factors, number = _canonical(self)
        xs = tuple(dict.fromkeys(factor.tensor for factor in factors))
        uses = tuple((xs.index(x), tuple(number[k] for k in labels)) for x, labels in factors)
        extents = self.shape_of(number)
        return SumOfProducts(xs, Indexing(uses, extents, len(self.out)), self.plus, self.scale)


@dataclass(frozen=True)
class Indexing:
    """For each factor, its operand's position and its labels. The first labels are the result's."""

    factors: tuple[tuple[int, Axes], ...]
    extents: Shape
    rank: int

    def __repr__(self) -> str:
        factors = " ".join(f"x{k}{list(labels)}" for k, labels in self.factors)
        return f"{factors} -> {list(range(self.rank))} of {list(self.extents)}"


class SumOfProducts(Tensor):
    """A `Product` as an op. It has no lowering: a rule gives it an order, in ops that have."""

    xs: tuple[Tensor, ...]
    indexing: Indexing
    plus: str
    scale: Scalar

    def infer(self) -> TensorType:
        extents, dtype = self.indexing.extents, self.scale.dtype
        self.require(self.plus in TIMES and dtype is not DType.i1, "there is no such semiring")
        self.require(dtype.is_float == self.plus.endswith("f"), "the sum is of another type")
        for k, labels in self.indexing.factors:
            self.require(
                self.xs[k].type == TensorType(pick(extents, labels), dtype), "wrong factor"
            )
        return TensorType(extents[: self.indexing.rank], dtype)

    def changes_nothing(self) -> bool:
        plain = ((0, tuple(range(len(self.indexing.extents)))),)
        is_bare = self.indexing.factors == plain and self.rank == len(self.indexing.extents)
        return is_bare and not self.product.is_scaled

    @cached_property
    def product(self) -> Product:
        factors = tuple(Factor(self.xs[k], labels) for k, labels in self.indexing.factors)
        extents = dict(enumerate(self.indexing.extents))
        return Product(factors, tuple(range(self.rank)), extents, self.plus, self.scale)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        widened = primitives.wide if self.dtype.is_float else np.asarray
        extents, scale = concrete(self.indexing.extents, sizes), widened(self.scale.value)
        terms = [(widened(operands[k]), list(labels)) for k, labels in self.indexing.factors]
        one = neutral(TIMES[self.plus], self.dtype)
        terms += [(np.full(n, one, scale.dtype), [k]) for k, n in enumerate(extents)]
        terms.append((np.asarray(scale), []))
        if self.plus.startswith("add"):
            parts = [part for term in terms for part in term]
            total = np.einsum(*parts, list(range(self.rank)), optimize="greedy")
        else:
            total = _best_of_sums(terms, len(extents), self.rank, self.plus)
        return np.asarray(total).astype(self.dtype.numpy)


def _best_of_sums(
    terms: Sequence[tuple[Array, list[int]]], labels: int, rank: int, plus: str
) -> Array:
    def spread(x: Array, own: list[int]) -> Array:
        absent = [k for k in range(labels) if k not in own]
        return np.expand_dims(np.einsum(x, own, sorted(set(own))), absent)

    pending = [(spread(x, own), set(own)) for x, own in terms]
    best = np.max if plus == "maximumf" else np.min
    for label in range(rank, labels):
        taken = [(x, own) for x, own in pending if label in own]
        total = reduce(np.add, (x for x, _ in taken))
        total = best(total, label, keepdims=True, initial=neutral(plus, DType.f64))
        pending = [(x, own) for x, own in pending if label not in own]
        pending.append((total, set().union(*(own for _, own in taken))))
    return np.squeeze(reduce(np.add, (x for x, _ in pending)), tuple(range(rank, labels)))


def _canonical(product: Product) -> tuple[list[Factor], dict[int, int]]:
    """Take the least factor again and again, following every tie."""

    def key(factor: Factor, number: dict[int, int]) -> list[tuple[int, str]]:
        return [(number[k], str(product.extents[k])) for k in factor.labels]

    def naming(labels: Iterable[int], number: dict[int, int]) -> dict[int, int]:
        return {label: k for k, label in enumerate(dict.fromkeys([*number, *labels]))}

    ways = [(list[int](), naming(product.out, {}))]
    for _ in product.factors:
        steps = []
        for taken, number in ways:
            left = {
                f.labels: k for k, f in reversed(list(enumerate(product.factors))) if k not in taken
            }
            for k in sorted(left.values()):
                more = naming(product.factors[k].labels, number)
                steps.append((key(product.factors[k], more), [*taken, k], more))
        least = min(step[0] for step in steps)
        ways = [(taken, number) for found, taken, number in steps if found == least][:_MOST_TIES]
    taken, number = ways[0]
    unused = sorted(product.extents, key=lambda label: str(product.extents[label]))
    return list(pick(product.factors, taken)), naming(unused, number)
