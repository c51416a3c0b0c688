"""For each op, every choice of its fields that gives a wanted type."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache
from itertools import combinations, permutations, product
from typing import Any

from eqsat.ir.attributes import (
    Axes,
    Einsum,
    IndexMap,
    Padding,
    Spread,
    inverse,
    omit,
    pick,
    replaced,
)
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.masks import Band, Mask
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape
from eqsat.ir.sorting import Argsort, Sort, SortOrder, TopK
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.proving import bodies, indices, literals, terms
from eqsat.proving.context import Impossible
from eqsat.proving.integers import Integer, Unknown, integer, term_of
from eqsat.proving.paths import Path, Unsupported, now
from eqsat.rewrite.patterns import (
    SingleOp,
    Variable,
)

_MOST_OPERANDS, _MOST_REDUCED = 3, 2
Fields = tuple[Any, ...]
"""An op's fields, with a type in place of each operand."""


class Elements:
    """Those of a constant."""

    def __init__(self, of: TensorType) -> None:
        self.dtype, self.name = of.dtype, now.path.name("constant")
        self.flat = Unknown("it reads the elements of a constant")
        self.flat.size = of.size  # type: ignore[attr-defined]


class Choices:
    """`most` bounds each tensor's axes and each op's loops. `rank` is the most so far."""

    def __init__(self, most: int, limits: dict[str, None]) -> None:
        self.most, self.rank, self.limits = most, 0, limits
        self.path: Path = now.path

    def any_type(self, like: DType | None = None) -> TensorType:
        return TensorType(self.any_shape(), bodies.any_type(like))

    def any_shape(self, least: int = 0) -> Shape:
        return tuple(self.size() for _ in range(self.loops(0, least)))

    def loops(self, taken: int, least: int = 0) -> int:
        """How many more an op has."""
        more = self.path.choose(range(least, self.most - taken + 1))
        self.rank = max(self.rank, taken + more)
        return more

    def size(self, least: Any = 0) -> Any:
        return Integer(self.path.unknown("n", None if least is None else term_of(least)))

    def count(
        self, given: Any, least: int = 1, most: int = _MOST_OPERANDS, of: str = "operands"
    ) -> int:
        if type(given) is tuple:
            return len(given)
        self.limits[f"up to {most} {of}"] = None
        return self.path.choose(range(least, most + 1))

    def require_type(self, a: DType, b: DType) -> None:
        if a is not b:
            self.path.wake(a)
            self.path.wake(b)
            raise Impossible

    def index_map(self, shape: Shape, count: int) -> IndexMap:
        at = [terms.loop(f"d{k}", term_of(n)) for k, n in enumerate(shape)]
        return IndexMap(shape, tuple(integer(self._index(at)) for _ in range(count)))

    def _index(self, at: Sequence[terms.Term]) -> terms.Term:
        """Any function. Once a rule asks which loops it follows, the plainest are taken apart."""
        path = self.path
        name = path.name("map")
        form: Any = path.choose(["any", "fixed", *filter(None, at)], asleep_until=name)
        if form == "any":
            return terms.function(name, *at)
        start = path.unknown("n", None)
        if form == "fixed":
            return start
        slope = path.unknown("n", None)
        is_flat = terms.some([terms.equal(slope, 0), terms.equal(form.atoms[0].args[1], 1)])
        path.assume(terms.negated(is_flat))
        return terms.add(start, terms.multiply(slope, form))


def _like(of: TensorType, shape: Sequence[Any]) -> TensorType:
    return TensorType(tuple(shape), of.dtype)


def _slice(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    source = tuple(i.size() for _ in of.shape)
    return _like(of, source), indices.any_box(of.shape, source)


def _reshape(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    source = _like(of, i.any_shape())
    i.path.assume(terms.equal(term_of(source.size), term_of(of.size)))
    return source, of.shape


def _transpose(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    order = i.path.choose(_orders(len(of.shape))[1:])
    return _like(of, pick(of.shape, inverse(order))), order


def _broadcast(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    axes = i.path.choose(_subsets(len(of.shape))[:-1])
    return _like(of, pick(of.shape, axes)), Spread(of.shape, axes)


def _window(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    source = i.any_shape()
    return _like(of, source), i.index_map(of.shape, len(source))


def _pad(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    inner, low, high = (tuple(i.size() for _ in of.shape) for _ in range(3))
    for a, n, b, whole in zip(low, inner, high, of.shape):
        i.path.assume(terms.equal(term_of(a + n + b), term_of(whole)))
    # The op's shape must be spelled as its users have it.
    inner = tuple(whole - a - b for whole, a, b in zip(of.shape, low, high))
    return _like(of, inner), _like(of, ()), Padding(low, high)


def _concat(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    axis = i.path.choose(range(len(of.shape)))
    lengths = [i.size() for _ in range(i.count(given["xs"], 2))]
    i.path.assume(terms.equal(term_of(sum(lengths)), term_of(of.shape[axis])))
    return [_like(of, replaced(of.shape, axis, n)) for n in lengths], axis


def _insert(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    source = tuple(i.size() for _ in of.shape)
    return _like(of, source), of, indices.any_box(source, of.shape)


def _gather(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    table = i.any_shape(1)
    return _like(of, table), [TensorType(of.shape, DType.index)] * len(table)


def _generic(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    if isinstance(body := given["body"], SingleOp):
        body = bodies.single_op(body, of.dtype)
    elif not isinstance(body, Body):
        body = bodies.elementwise(of.dtype, i.count(given["xs"]))
    i.require_type(body.results[0].dtype, of.dtype)
    return body, [TensorType(of.shape, dtype) for dtype in body.inputs]


def _reduce(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    count, shape = i.loops(len(of.shape), 1), list(of.shape)
    axes = i.path.choose(list(combinations(range(len(shape) + count), count)))
    for axis in axes:
        shape.insert(axis, i.size())
    body, held, result = _accumulating(i, of, given)
    xs = [TensorType(tuple(shape), dtype) for dtype in body.inputs[:-held]]
    return body, axes, xs, [TensorType(of.shape, dtype) for dtype in body.inputs[-held:]], result


def _accumulating(i: Choices, of: TensorType, given: dict[str, Any]) -> tuple[Body, int, int]:
    """A body, how many accumulators it has, and which of them is the result."""
    body = given["body"]
    is_given = isinstance(body, Body)
    held = (
        len(body.results) if is_given else i.count(given["inits"], 1, _MOST_REDUCED, "accumulators")
    )
    result = given["result"] if isinstance(given["result"], int) else i.path.choose(range(held))
    if not is_given:
        body = bodies.reduction(
            of.dtype, i.count(given["xs"], 1, _MOST_REDUCED, "reduced operands"), held, result
        )
    i.require_type(body.results[result].dtype, of.dtype)
    return body, held, result


def _scan(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    axis = i.path.choose(range(len(of.shape)))
    body, held, result = _accumulating(i, of, given)
    xs = [TensorType(of.shape, dtype) for dtype in body.inputs[:-held]]
    inits = [TensorType(omit(of.shape, [axis]), dtype) for dtype in body.inputs[-held:]]
    return body, axis, xs, inits, result


def _scatter(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    axes = i.path.choose(_subsets(len(of.shape)))
    body = given["body"] if isinstance(given["body"], Body) else bodies.reduction(of.dtype, 1, 1, 0)
    rows, *window = (i.size() for _ in range(len(of.shape) + 1))
    for n, extent in zip(omit(window, axes), omit(of.shape, axes)):
        i.path.assume(terms.at_most(term_of(n), term_of(extent)))
    columns = [TensorType((rows,), DType.index)] * len(axes)
    return body, axes, of, columns, TensorType((rows, *window), body.inputs[0])


def _order(i: Choices) -> SortOrder:
    return SortOrder(i.path.either(), i.path.either())


def _sort(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    return of, i.path.choose(range(len(of.shape))), _order(i)


def _argsort(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    i.require_type(of.dtype, DType.index)
    count = i.count(given["keys"], 1, _MOST_REDUCED, "keys")
    keys = [TensorType(of.shape, bodies.any_type()) for _ in range(count)]
    return keys, i.path.choose(range(len(of.shape))), tuple(_order(i) for _ in keys)


def _top_k(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    axis, start, positions = i.path.choose(range(len(of.shape))), i.size(), i.path.either()
    if positions:
        i.require_type(of.dtype, DType.index)
    shape = replaced(of.shape, axis, i.size(start + of.shape[axis]))
    x = TensorType(shape, bodies.any_type() if positions else of.dtype)
    return x, axis, _order(i), of.shape[axis], start, positions


def _contract(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    summed = i.loops(len(of.shape))
    einsum = i.path.choose(_einsums(len(of.shape), summed))
    extents = (*of.shape, *(i.size() for _ in range(summed)))
    return _like(of, pick(extents, einsum.lhs)), _like(of, pick(extents, einsum.rhs)), of, einsum


def _fill(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    value = given["value"] if isinstance(given["value"], Scalar) else bodies.any_literal(of.dtype)
    i.require_type(value.dtype, of.dtype)
    return literals.literal(literals.plain(value)), of.shape


def _iota(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    i.require_type(of.dtype, DType.index)
    return (i.index_map(of.shape, 1),)


def _mask(i: Choices, of: TensorType, given: dict[str, Any]) -> Fields:
    i.require_type(of.dtype, DType.i1)
    axes = i.path.choose(list(combinations(range(len(of.shape)), 2)))
    return of.shape, Band(*axes, *(i.size(None) if i.path.either() else None for _ in "lh"))


DRAFTS: dict[type[Tensor], Callable[[Choices, TensorType, dict[str, Any]], Fields]] = {
    Slice: _slice, Reshape: _reshape, Transpose: _transpose, Broadcast: _broadcast,
    Window: _window, Pad: _pad, Concat: _concat, Insert: _insert, Gather: _gather,
    Generic: _generic, Reduce: _reduce, Contract: _contract, Fill: _fill, Iota: _iota, Mask: _mask,
    Scan: _scan, Scatter: _scatter, Sort: _sort, Argsort: _argsort, TopK: _top_k,
    Empty: lambda i, of, given: (of,),
    Constant: lambda i, of, given: (Elements(of), of.shape),
    Parameter: lambda i, of, given: (i.path.name("p"), of, None),
    Global: lambda i, of, given: (i.path.name("g"), of, i.path.either(), i.path.either()),
}  # fmt: skip


def any_op(i: Choices, op: type[Tensor], of: TensorType, given: dict[str, Any]) -> Fields:
    """Any fields of the sorts that are declared. The op's type rule sifts them."""

    def attribute(name: str) -> Any:
        sort, annotation = op.field_sorts[name], op.field_annotations[name]
        if sort is DType:
            return bodies.any_type(of.dtype)
        if annotation.startswith("Literal["):
            options = ast.literal_eval(annotation.removeprefix("Literal"))
            return i.path.choose(options)
        if sort is bool or issubclass(sort, Enum):
            return i.path.choose(list(sort) if sort is not bool else [False, True])
        if sort is float:
            return literals.Float(literals.unknown_scalar("literal", DType.f64), is_python=True)
        if annotation in ("int", "Size", "int | Expr"):
            return i.size(None)
        if annotation in ("Shape", "tuple[Size, ...]"):
            return i.any_shape()
        raise Unsupported(f"there is no symbolic {op.__name__}.{name}, of type {annotation}")

    def field(name: str, kind: str) -> Any:
        if kind == "many":
            return [i.any_type(of.dtype) for _ in range(i.count(given[name]))]
        if kind == "one":
            return i.any_type(of.dtype)
        return attribute(name) if isinstance(given[name], Variable | tuple) else given[name]

    return tuple(map(field, op.field_names, op.field_kinds))


@cache
def _orders(rank: int) -> list[Axes]:
    return list(permutations(range(rank)))


@cache
def _subsets(rank: int) -> list[Axes]:
    return [axes for n in range(rank + 1) for axes in combinations(range(rank), n)]


@cache
def _einsums(rank: int, summed: int) -> list[Einsum]:
    out, inner = range(rank), range(rank, rank + summed)
    found = (
        Einsum(lhs, rhs, out)
        for sides in product(["l", "r", "lr"], repeat=rank)
        for lhs in permutations([*(k for k in out if "l" in sides[k]), *inner])
        for rhs in permutations([*(k for k in out if "r" in sides[k]), *inner])
    )
    return list(dict.fromkeys(found))
