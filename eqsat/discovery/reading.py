"""Reads a subgraph as a formula at any sizes, and as the numpy that spells it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from eqsat.arrays.formulas import FORMULAS
from eqsat.discovery import spelling
from eqsat.discovery.labels import numbered
from eqsat.discovery.samples import SIDE
from eqsat.discovery.subgraphs import Subgraph
from eqsat.discovery.terms import (
    FUNCTIONS,
    Argument,
    Formula,
    Groups,
    Kind,
    Labels,
    Term,
    applied,
    folded,
    literal,
)
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import inverse, pick
from eqsat.ir.compute import Contract, Generic, Reduce, element, generic
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import Broadcast, Reshape, Transpose, Window
from eqsat.ir.primitives import ProgramError
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sources import Constant, Data, Fill
from eqsat.ir.tensor import Tensor, concrete
from eqsat.ir.types import Array, DType
from eqsat.numpy_rules.fixed import band_of, counting_steps, fixed_value

_MOST_TERMS, _LARGEST_FIXED = 60, 1 << 25
_NAMES = {"maxsi": "maximum", "minsi": "minimum", "select": "where"}
_NAMES |= {f"{name}{kind}": name for name in FUNCTIONS for kind in ("f", "i")}
_NAMES |= {f"cmpf.{'u' if name == 'ne' else 'o'}{name}": name for name in FUNCTIONS}
_NAMES |= {f"cmpi.{'s' * (name not in ('eq', 'ne'))}{name}": name for name in FUNCTIONS}
_NAMES |= {name: name for name in FUNCTIONS}
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


class _Unreadable(Exception):
    """It has an op that formulas lack."""


class _Split(Exception):
    """A reshape cuts a loop in two, so the reading must start again."""


class _Read(NamedTuple):
    term: Term
    source: str
    """With the tensor's axes, less those of length 1. It may broadcast along the `thin` ones."""
    thin: frozenset[Labels] = frozenset()


def read(subgraph: Subgraph) -> Formula | None:
    splits: dict[int, tuple[int, ...]] = {}
    while True:
        try:
            return _Reader(subgraph, splits).formula()
        except _Split:
            continue
        except _Unreadable:
            return None


def _require(condition: object) -> None:
    if not condition:
        raise _Unreadable


class _Reader:
    """Each loop gets labels of its own. Those along one axis of an argument are one dim."""

    def __init__(self, subgraph: Subgraph, splits: dict[int, tuple[int, ...]]) -> None:
        self._subgraph, self._splits, self._dtype = subgraph, splits, subgraph.root.dtype
        self._loops: list[Labels] = []
        self._extents: list[int] = []
        self._alike: list[tuple[int, int]] = []
        self._axes: dict[int, Groups] = {}
        self._count = 0

    def formula(self) -> Formula:
        _require(self._kind(self._dtype) == "number")
        index = self._new(self._subgraph.root.shape)
        found = self._read(self._subgraph.root, index)
        _require(len(self._axes) == len(self._subgraph.arguments))
        term, out, dims, dim_of = numbered(
            found.term, _long(index), self._alike, len(self._extents)
        )
        arguments = tuple(
            Argument(
                tuple(pick(dim_of, g) for g in self._axes[k]), x.dtype, self._kind(x.dtype), known
            )
            for k, (x, known) in enumerate(zip(self._subgraph.arguments, self._subgraph.are_known))
        )
        _require(any(argument.kind == "number" for argument in arguments))
        # numpy can tell a size only from an axis that it has to itself.
        _require({(dim,) for dim in dim_of} <= {group for a in arguments for group in a.dims})
        extents = dict(sorted(zip(dim_of, self._extents)))
        source = spelling.in_dims(_whole(found, index), dim_of)
        return Formula(term, out, arguments, dims, tuple(extents.values()), self._dtype, source)

    def _kind(self, dtype: DType) -> Kind:
        _require(dtype is not DType.index and (dtype is self._dtype or not dtype.is_float))
        return "truth" if dtype is DType.i1 else "number" if dtype is self._dtype else "index"

    def _new(self, shape: sizes.Shape) -> Groups:
        _require(0 not in shape)
        first = len(self._loops)
        for n in concrete(shape, {}):
            parts = self._splits.get(len(self._loops), (n,) * (n != 1))
            self._loops.append(tuple(range(len(self._extents), len(self._extents) + len(parts))))
            self._extents += parts
        return tuple(self._loops[first:])

    def _read(self, x: Tensor, index: Groups) -> _Read:
        self._count += 1
        _require(self._count <= _MOST_TERMS)
        if x in self._subgraph.arguments:
            return self._argument(x, _long(index))
        if fixed_value(x):
            return self._fixed(x, index)
        match x:
            case Generic():
                return self._scalar(x.expression, x, index)
            case Contract():
                return self._contraction(x, index)
            case Reduce():
                return self._reduction(x, index)
            case Broadcast():
                inner = self._read(x.x, own := pick(index, x.spread.source_axes))
                source = spelling.spread(inner.source, _long(own), _long(index))
                return _Read(inner.term, source, inner.thin | {*_long(index)} - {*own})
            case Transpose() | Window() | Reshape():
                inner = self._read(x.x, own := self._source_index(x, index))
                source = self._square(x.x, own) if isinstance(x, Window) else _whole(inner, own)
                if isinstance(x, Reshape):
                    return _Read(inner.term, spelling.reshaped(source, _long(own), _long(index)))
                return _Read(inner.term, spelling.arranged(source, _long(own), _long(index)))
        raise _Unreadable

    def _square(self, x: Tensor, diagonal: Groups) -> str:
        """The source of all of a tensor, of which a term needs only the diagonal."""
        index = self._new(x.shape)
        _require(list(map(len, index)) == list(map(len, diagonal)))
        self._alike += zip(sum(index, ()), sum(diagonal, ()))
        return _whole(self._read(x, index), index)

    def _argument(self, x: Tensor, index: Groups) -> _Read:
        position = self._subgraph.arguments.index(x)
        first = self._axes.setdefault(position, index)
        _require([pick(self._extents, g) for g in first] == [pick(self._extents, g) for g in index])
        self._alike += zip(sum(first, ()), sum(index, ()))
        term = Term("argument", (), sum(index, ()), position, self._kind(x.dtype))
        return _Read(term, f"{{a{position}}}")

    def _source_index(self, x: Transpose | Window | Reshape, index: Groups) -> Groups:
        if isinstance(x, Transpose):
            return pick(index, inverse(x.order))
        if isinstance(x, Window):
            at = sizes.positions(x.shape)
            _require({*x.mapping.index} | {0} == {*at} | {0})
            axes = [at.index(i) if i in at else None for i in x.mapping.index]
            _require(x.x.shape == tuple(1 if k is None else x.shape[k] for k in axes))
            return tuple(() if k is None else index[k] for k in axes)
        labels, groups = list(sum(index, ())), []
        for n in concrete(x.x.shape, {}):
            group: list[int] = []
            while (rest := n // math.prod(pick(self._extents, group))) > 1:
                if rest % self._extents[labels[0]]:
                    self._split(labels[0], rest)
                group.append(labels.pop(0))
            groups.append(tuple(group))
        return tuple(groups)

    def _split(self, label: int, outer: int) -> None:
        _require(self._extents[label] % outer == 0)
        number, loop = next((k, loop) for k, loop in enumerate(self._loops) if label in loop)
        parts = (
            (outer, self._extents[k] // outer) if k == label else (self._extents[k],) for k in loop
        )
        self._splits[number] = sum(parts, ())
        raise _Split

    def _contraction(self, x: Contract, index: Groups) -> _Read:
        loops = index + (steps := self._new(x.fold_shape))
        axes = [pick(loops, labels) for labels in (x.einsum.lhs, x.einsum.rhs)]
        a, b = (self._read(y, own) for y, own in zip(x.operands, axes))
        left, right = ((_whole(y, own), _long(own)) for y, own in zip((a, b), axes))
        source, have = spelling.product(left, right, sum(steps, ()))
        term = self._folded("sum", applied("mul", a.term, b.term), sum(steps, ()))
        source = spelling.arranged(source, have, _long(index))
        if _is_all(x.init, 0):
            return _Read(term, source)
        start = self._read(x.init, index)
        return _Read(
            applied("add", term, start.term), spelling.function("add", [source, start.source])
        )

    def _reduction(self, x: Reduce, index: Groups) -> _Read:
        _require(x.body.combiner and _NAMES.get(x.body.combiner[0]) in _REDUCTIONS)
        assert x.body.combiner
        combiner, value = x.body.combiner
        _require(_is_all(x.inits[0], scalar.const(neutral(combiner, x.dtype), x.dtype).value))
        steps, op = self._new(x.fold_shape), _REDUCTIONS[_NAMES[combiner]]
        own = pick(index + steps, inverse(x.kept_axes + x.axes))
        [value] = Body(x.body.inputs, (value,))(*map(element, x.operands))
        terms = self._scalar(value, x.xs[0], own)
        source = spelling.reduced(_whole(terms, own), op, _long(own), sum(steps, ()))
        return _Read(self._folded(op, terms.term, sum(steps, ())), source)

    @staticmethod
    def _folded(op: str, term: Term, labels: Labels) -> Term:
        _require(term.kind == "number")
        if own := tuple(k for k in labels if k in term.labels):
            if (op, term.op) in ((op, op), ("sum", "dot")):
                own += term.detail
                term = applied("mul", *term.args) if term.op == "dot" else term.args[0]
            term = folded(op, term, own)
        for label in labels:
            if label not in own and op == "sum":
                term = applied("mul", Term("size", (), (), label), term)
        return term

    def _scalar(self, s: Scalar, like: Tensor, index: Groups) -> _Read:
        if s.op == "element":
            return self._read(s.detail, index)
        if all(fixed_value(leaf.detail) for leaf in scalar.walk([s]) if leaf.op == "element"):
            return self._fixed(generic(s, like.shape), index)
        name, args = _as_function(s)
        newest = len(self._extents)
        parts = [self._scalar(arg, like, index) for arg in args]
        if name in ("mul", "div", "mod") and parts[1].term.op == "literal":
            every = range(len(self._extents))
            labels = every[::-1] if name == "mod" else every[newest:]
            name, parts[1] = self._as_size(name, parts[1], labels)
        term = applied(name, *(part.term for part in parts), kind=self._kind(s.dtype))
        source = spelling.function(name, [part.source for part in parts])
        return _Read(term, source, frozenset.intersection(*(part.thin for part in parts)))

    def _as_size(self, name: str, number: _Read, labels: range) -> tuple[str, _Read]:
        """A mean's count and an index's modulus go with the nearest size that they equal."""
        value = number.term.detail
        for label in labels:
            is_inverse = name == "mul" and math.isclose(
                value * self._extents[label], 1, rel_tol=1e-7
            )
            if is_inverse or value == self._extents[label]:
                size = Term("size", (), (), label, number.term.kind)
                return "div" if is_inverse else name, _Read(size, f"{{n{label}}}", number.thin)
        return name, number

    def _fixed(self, x: Tensor, index: Groups) -> _Read:
        kind, array = self._kind(x.dtype), _fixed_array(x)
        _require(array is not None)
        assert array is not None
        groups = [group for group, n in zip(index, array.shape) if n != 1]
        _require(all(len(group) == 1 for group in groups))
        labels, values = (
            sum(groups, ()),
            Constant(Data(array, x.dtype, "fixed"), array.squeeze().shape),
        )
        if not labels:
            term = literal(_number(array.flat[0]), kind)
        elif counting := counting_steps(values):
            term = Term("range", (), labels, counting[1:], kind)
            _require(kind == "number" or x.dtype is DType.i64)
        else:
            term = self._band(values, labels, kind)
        source = spelling.spread(spelling.fixed(term), tuple(groups), _long(index))
        return _Read(term, source, frozenset(_long(index)) - {*groups})

    def _band(self, values: Constant, labels: Labels, kind: Kind) -> Term:
        found = band_of(values)
        _require(found and kind != "index")
        assert found
        band, inside, outside = found
        # An edge that lies further out than the samples reach would look like no edge.
        _require(all(abs(edge or 0) < SIDE - 1 for edge in band[2:]))
        if values.shape[0] == values.shape[1]:
            self._alike.append((labels[0], labels[1]))
        mask = Term("band", (), labels, band[2:], "truth")
        if (inside.value, outside.value) == (1, 0):
            return mask if kind == "truth" else replace(mask, kind=kind)
        ends = (literal(_number(end.value), kind) for end in (inside, outside))
        return applied("where", mask, *ends, kind=kind)


def _long(index: Groups) -> Groups:
    return tuple(filter(None, index))


def _is_all(x: Tensor, value: float) -> bool:
    array = _fixed_array(x) if fixed_value(x) else None
    return array is not None and array.size == 1 and array.item() == value


def _whole(found: _Read, index: Groups) -> str:
    if not found.thin:
        return found.source
    if found.term.op == "literal":  # A Python number has no type of its own to broadcast.
        return f"np.full({spelling.shape(_long(index))}, {found.source}, {{dtype}})"
    return f"np.broadcast_to({found.source}, {spelling.shape(_long(index))})"


def _number(value: np.generic) -> float:
    """With all its digits, so that it is the same number at a wider type."""
    if value.dtype.kind in "biu":
        return cast(int, value.item())
    number = float(cast(float, value))
    return int(number) if 0 < abs(number) < 1 << 53 and number.is_integer() else number


def _as_function(s: Scalar) -> tuple[str, Sequence[Scalar]]:
    """numpy's `%` is several of our ops."""
    remainder = FORMULAS["i"]["remainder"]
    for part in scalar.walk([s]) if s.op == "select" and callable(remainder) else ():
        if part.op == "remsi" and remainder(*part.args) is s:  # type: ignore[operator]
            return "mod", part.args
    is_count = s.op in ("uitofp", "extui") and s.args[0].dtype is DType.i1
    _require(is_count or s.op in _NAMES)
    if _NAMES.get(s.op) == "mul" and s.args[0] is s.args[1]:
        return "square", s.args[:1]
    is_turned = _NAMES.get(s.op) == "mul" and s.args[0].op == "const"
    return "number" if is_count else _NAMES[s.op], s.args[::-1] if is_turned else s.args


@lru_cache(16)
def _fixed_array(x: Tensor) -> Array | None:
    """Its value, cut to length 1 along each axis that it does not depend on."""
    if isinstance(x, Fill):
        return np.full((1,) * x.rank, x.value.value)
    if x.steps > _LARGEST_FIXED:
        return None
    try:
        [array] = compute([x])
    except ProgramError:
        return None
    for axis in range(array.ndim):
        if (array == (first := array.take([0], axis))).all():
            array = first
    return np.ascontiguousarray(array).reshape(array.shape)
