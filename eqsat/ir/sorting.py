"""Stable sorts along one axis, and the parts of them that need no whole sort."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from eqsat.ir import routines, scalar, sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.compute import element, generic
from eqsat.ir.host import HostOp
from eqsat.ir.movement import Gather
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sizes import Size
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.ir.work import Work

_COMPARISON, _MOVED_POSITION, _INTERPRETED = 4, 3, 64
"""The weighted flops of one comparison of numpy's sort, and the factors for slower kinds."""
_SELECTION_PASSES = 3
"""A partition compares each element about this often."""


class SortOrder(NamedTuple):
    """How a key is ranked. NaN is above every number, -0.0 equals 0.0, and true is above false."""

    descending: bool = False
    unsigned: bool = False

    def __repr__(self) -> str:
        return "unsigned " * self.unsigned + ("descending" if self.descending else "ascending")


class Sort(HostOp, core=True):
    """The elements of each line along `axis`, in order. Equal ones keep theirs."""

    x: Tensor
    axis: int
    order: SortOrder

    def infer(self) -> TensorType:
        _require_lines(self, self.axis)
        return self.x.type

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return routines.ranked_values, (self.axis, tuple(self.order), 0, self.shape[self.axis])

    def work(self) -> Work:
        return _work(_comparisons(self, self.axis))


class Argsort(HostOp, core=True):
    """The positions along `axis` in the order of the first key, then the next, then their own."""

    keys: tuple[Tensor, ...]
    axis: int
    orders: tuple[SortOrder, ...]

    def infer(self) -> TensorType:
        _require_lines(self, self.axis)
        self.require(len(self.orders) == len(self.keys), "each key needs an order")
        return TensorType(self.keys[0].shape, DType.index)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return routines.sorted_positions, (self.axis, tuple(map(tuple, self.orders)))

    def work(self) -> Work:
        return _work(_comparisons(self, self.axis) * _MOVED_POSITION * len(self.keys))


class TopK(HostOp, core=True):
    """`count` places from `start` of the `Sort` of `x`, or with `positions` of its `Argsort`."""

    x: Tensor
    axis: int
    order: SortOrder
    count: Size
    start: Size = 0
    positions: bool = False

    def infer(self) -> TensorType:
        _require_lines(self, self.axis)
        spare = self.x.shape[self.axis] - self.start - self.count
        is_outside = any(sizes.at_most(n, -1) for n in (self.start, self.count, spare))
        self.require(not is_outside, "the places are outside the axis")
        dtype = DType.index if self.positions else self.x.dtype
        return TensorType(replaced(self.x.shape, self.axis, self.count), dtype)

    def mentioned_sizes(self) -> Iterable[Size]:
        return (self.start,)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        function = routines.ranked_positions if self.positions else routines.ranked_values
        return function, (self.axis, tuple(self.order), self.start, self.count)

    def work(self) -> Work:
        count = _SELECTION_PASSES * self.x.steps + _comparisons(self, self.axis)
        return _work(count * (_MOVED_POSITION if self.positions else 1))


class ArgsortBy(HostOp, core=True):
    """An `Argsort` by `less`, which takes two elements of the first of `xs`, two of the next…"""

    less: Body
    xs: tuple[Tensor, ...]
    axis: int

    def infer(self) -> TensorType:
        _require_lines(self, self.axis)
        pairs = tuple(x.dtype for x in self.xs for _ in "ab")
        gives_truth = [result.dtype for result in self.less.results] == [DType.i1]
        self.require(self.less.inputs == pairs and gives_truth, "wrong comparator")
        return TensorType(self.xs[0].shape, DType.index)

    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return routines.merged_positions, (self.less.evaluate, self.axis)

    def work(self) -> Work:
        return _work(_comparisons(self, self.axis) * _INTERPRETED * (1 + self.less.work))


def take_along(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """The elements of each line of `x` at the positions of that line."""
    own = [iota(positions.shape, k) for k in range(x.rank)]
    return Gather(x, replaced(own, axis, positions))


def sort_by(less: Body, xs: Sequence[Tensor], axis: int) -> list[Tensor]:
    """`xs` sorted together by a comparator, which is as that of `ArgsortBy`."""
    if (found := _keys(less.results[0])) is None:
        positions: Tensor = ArgsortBy(less, tuple(xs), axis)
        return [take_along(x, positions, axis) for x in xs]
    values = scalar.replace_leaves([key for key, _ in found], lambda a: element(xs[a.detail // 2]))
    keys, orders = tuple(generic(v, xs[0].shape) for v in values), tuple(o for _, o in found)
    positions = Argsort(keys, axis, orders)
    if keys == tuple(xs) and len(xs) == 1:
        return [Sort(xs[0], axis, orders[0])]
    return [take_along(x, positions, axis) for x in xs]


_STRICT = {
    f"{op}{sense}": SortOrder(sense == "gt", op == "cmpi.u")
    for op in ("cmpf.o", "cmpi.s", "cmpi.u")
    for sense in ("lt", "gt")
}


def _keys(less: Scalar) -> list[tuple[Scalar, SortOrder]] | None:
    """The keys of a lexicographic comparator, in terms of the first element of each pair."""
    if less.op in _STRICT:
        order = _STRICT[less.op]
        for key, other in (less.args, less.args[::-1]):
            if _of_the_second(key) is other:
                return [(key, order)]
            order = order._replace(descending=not order.descending)
    if less.op == "ori":
        for first, tie in (less.args, less.args[::-1]):
            for equal, rest in (tie.args, tie.args[::-1]) if tie.op == "andi" else ():
                is_tie = equal.op in ("cmpi.eq", "cmpf.oeq") and {*equal.args} == {*first.args}
                if is_tie and (head := _keys(first)) and (tail := _keys(rest)):
                    return head + tail
    return None


def _of_the_second(key: Scalar) -> Scalar | None:
    if any(s.op == "arg" and s.detail % 2 for s in scalar.walk([key])):
        return None
    return scalar.replace_leaves([key], lambda a: scalar.arg(a.detail + 1, a.dtype))[0]


def _require_lines(op: Tensor, axis: int) -> None:
    first, *others = op.operands
    op.require(all(x.shape == first.shape for x in others), "the operands must have one shape")
    op.require(0 <= axis < first.rank, "there is no such axis")


def _comparisons(op: Tensor, axis: int) -> int:
    return op.steps * sizes.estimate(op.shape[axis]).bit_length()


def _work(comparisons: int) -> Work:
    return Work(flops=comparisons, weighted_flops=comparisons * _COMPARISON)
