"""Finds the arguments and sizes for which the left side of a rule is a given tensor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Axes, inverse, pick, unit_axes
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import Reshape, Transpose, squeeze
from eqsat.ir.primitives import ProgramError
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array
from eqsat.numpy_rules.resizing import instance
from eqsat.numpy_rules.terms import Term, is_fixed
from eqsat.support.errors import IllTyped

_MOST_WAYS = 64
_MOST_COMPARED = 1 << 26
"""Fixed values that are spelled differently are computed, up to this many elements."""
_ROUNDINGS = 2
"""How many units in the last place two spellings of a literal may differ by, as 1/3 and 1/6*2."""


class Match(NamedTuple):
    arguments: dict[Tensor, Tensor]
    sizes: dict[Symbol, Size]
    order: Axes
    """The tensor's axes, as those of the left side. Unit axes are left out of both."""


@dataclass(frozen=True)
class _Way:
    """How far a left side has been laid over a tensor. Each pair has the left side's part first."""

    loops: Mapping[Size, Size] = field(default_factory=dict)
    arguments: Mapping[Tensor, tuple[Tensor, Axes]] = field(default_factory=dict)
    fixed: tuple[tuple[Scalar, Scalar], ...] = ()
    ops: tuple[tuple[Tensor, Tensor], ...] = ()

    def along(self, own: Sequence[Size], theirs: Sequence[Size]) -> Iterator[_Way]:
        loops = dict(self.loops)
        fits = all(loops.setdefault(i, j) == j for i, j in zip(own, theirs))
        if fits and len(own) == len(theirs) and len(set(loops.values())) == len(loops):
            yield replace(self, loops=loops)

    def over(self, own: Sequence[Size], theirs: Sequence[Size]) -> Iterator[_Way]:
        """The loops correspond in some order."""
        taken = [self.loops[i] for i in own if i in self.loops]
        if set(taken) <= set(theirs):
            for order in permutations([j for j in theirs if j not in taken]):
                yield from self.along([i for i in own if i not in self.loops], order)


def matches(left: Term, found: Term, *, is_exact: bool) -> Iterator[Match]:
    """Those that transpose least come first."""
    own, theirs = _long(left.index), _long(found.index)

    def order(way: _Way) -> Axes:
        return inverse([theirs.index(way.loops[i]) for i in own])

    def transposes(way: _Way) -> int:
        orders = [order(way), *(axes for _, axes in way.arguments.values())]
        return sum(list(axes) != sorted(axes) for axes in orders)

    ways = (done for w in _laid(left.value, found.value, _Way()) for done in w.over(own, theirs))
    for way in sorted(islice(ways, _MOST_WAYS), key=transposes):
        values = _solved([(_extent(i), _extent(j)) for i, j in way.loops.items()])
        if values is not None and _agrees(way, values, is_exact):
            arguments: dict[Tensor, Tensor] = {
                x: Reshape(
                    Transpose(squeeze(y, unit_axes(y.shape)), axes), instance(x, values).shape
                )
                for x, (y, axes) in way.arguments.items()
            }
            yield Match(arguments, values, order(way))


def _long(index: Shape) -> Shape:
    return tuple(i for i in index if i != 0)


def _extent(index: Size) -> Size:
    [loop] = sizes.loops(index)
    return loop.extent


def _laid(own: Scalar, theirs: Scalar, way: _Way) -> Iterator[_Way]:
    if own.dtype is not theirs.dtype:
        return
    if is_fixed(own) and is_fixed(theirs):
        yield replace(way, fixed=(*way.fixed, (own, theirs)))
    elif own.op != theirs.op or len(own.args) != len(theirs.args):
        return
    elif own.op == "read":
        (x, index), (y, other) = own.detail, theirs.detail
        for axes in permutations(range(len(_long(other)))):
            if way.arguments.get(x, (y, axes)) == (y, axes):
                bound = replace(way, arguments={**way.arguments, x: (y, axes)})
                yield from bound.along(_long(index), pick(_long(other), axes))
    elif own.op == "sum":
        if own.detail[0] == theirs.detail[0]:
            for started in _laid(own.args[0], theirs.args[0], way):
                for done in _in_any_order(own.args[1:], theirs.args[1:], started):
                    yield from done.over(own.detail[1], theirs.detail[1])
    elif own.op == "op":
        (x, index, inner), (y, other, others) = own.detail, theirs.detail
        mine, given = index + sum(inner, ()), other + sum(others, ())
        if type(x) is type(y) and [i == 0 for i in mine] == [j == 0 for j in given]:
            for aligned in replace(way, ops=(*way.ops, (x, y))).along(_long(mine), _long(given)):
                yield from _in_order(own.args, theirs.args, aligned)
    elif own.detail == theirs.detail:
        yield from (_in_any_order if OPS[own.op].commutes else _in_order)(
            own.args, theirs.args, way
        )


def _in_order(own: Sequence[Scalar], theirs: Sequence[Scalar], way: _Way) -> Iterator[_Way]:
    if not own:
        yield way
        return
    for further in _laid(own[0], theirs[0], way):
        yield from _in_order(own[1:], theirs[1:], further)


def _in_any_order(own: Sequence[Scalar], theirs: Sequence[Scalar], way: _Way) -> Iterator[_Way]:
    if not own:
        yield way
    for k, first in enumerate(theirs):
        for further in _laid(own[0], first, way) if first not in theirs[:k] else ():
            yield from _in_any_order(own[1:], [*theirs[:k], *theirs[k + 1 :]], further)


def _solved(pairs: Sequence[tuple[Size, Size]]) -> dict[Symbol, Size] | None:
    """The values of the symbols that make the first of each pair the second."""
    values: dict[Symbol, Size] = {}
    for _ in pairs:
        for own, theirs in pairs:
            if len(unknown := sizes.symbols(own) - values.keys()) == 1:
                [symbol] = unknown
                base, next_ = (sizes.substitute(own, values | {symbol: n}) for n in (0, 1))
                value = (theirs - base) // (next_ - base)
                if sizes.substitute(own, values | {symbol: value}) == theirs:
                    values[symbol] = value
    is_solved = all(
        sizes.symbols(own) <= values.keys() and sizes.substitute(own, values) == theirs
        for own, theirs in pairs
    )
    return values if is_solved and all(sizes.at_most(0, n) for n in values.values()) else None


def _agrees(way: _Way, values: Mapping[Symbol, Size], is_exact: bool) -> bool:
    try:
        return all(instance(x, values).attributes == y.attributes for x, y in way.ops) and all(
            _are_equal(own, theirs, way.loops, values, is_exact) for own, theirs in way.fixed
        )
    except (IllTyped, ProgramError):
        return False


def _are_equal(
    own: Scalar,
    theirs: Scalar,
    loops: Mapping[Size, Size],
    values: Mapping[Symbol, Size],
    is_exact: bool,
) -> bool:
    def moved(leaf: Scalar) -> Scalar:
        x, index = leaf.detail
        at = tuple(loops.get(i, 0) for i in index)
        return scalar.node("fixed", (), leaf.dtype, (instance(x, values), at))

    [own] = scalar.replace_leaves([own], moved)
    if own is theirs:
        return True
    leaves = [s.detail for s in scalar.walk([own, theirs]) if s.op == "fixed"]
    axes = list(dict.fromkeys(i for _, index in leaves for i in _long(index)))
    count = sizes.product(map(_extent, axes))
    if not sizes.at_most(count, _MOST_COMPARED) or any(x.symbols for x, _ in leaves):
        return False
    a, b = np.broadcast_arrays(_computed(own, axes), _computed(theirs, axes))
    if a.tobytes() == b.tobytes() or is_exact or not own.dtype.is_float:
        return a.tobytes() == b.tobytes()
    tolerance = _ROUNDINGS * float(own.dtype.finfo.eps)
    return np.allclose(a.astype(float), b.astype(float), tolerance, 0)


def _computed(value: Scalar, axes: list[Size]) -> Array:
    """A fixed term, with an axis for each of these loops."""
    leaves = [s for s in scalar.walk([value]) if s.op == "fixed"]
    shape, arrays = tuple(map(_extent, axes)), []
    for x, index in (leaf.detail for leaf in leaves):
        [array] = compute([squeeze(x, unit_axes(x.shape))])
        own = [axes.index(i) for i in _long(index)]
        array = np.einsum(array, own, sorted(set(own)))
        arrays.append(array.reshape([n if k in own else 1 for k, n in enumerate(shape)]))
    args = {leaf: scalar.arg(k, leaf.dtype) for k, leaf in enumerate(leaves)}
    body = Body(
        tuple(s.dtype for s in leaves), tuple(scalar.replace_leaves([value], args.__getitem__))
    )
    return np.asarray(body.evaluate(*arrays)[0])
