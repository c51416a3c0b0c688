"""Builds every instance of a pattern up to a rank, from the root down, with symbolic sizes."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from itertools import combinations, permutations, product
from typing import Any, NoReturn, cast

from eqsat.ir.attributes import (
    Axes,
    Einsum,
    IndexMap,
    Padding,
    Spread,
    inverse,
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
from eqsat.ir.sizes import Call, Expr, Shape, Symbol
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType, TensorType
from eqsat.proving import bodies, indices, literals, terms
from eqsat.proving.context import Impossible
from eqsat.proving.integers import Integer, Unknown, integer, term_of
from eqsat.proving.paths import Unsupported, now
from eqsat.proving.watching import is_looking, watching
from eqsat.rewrite import patterns
from eqsat.rewrite.patterns import (
    ANY,
    Each,
    Either,
    HeadTest,
    Hole,
    Named,
    OpPattern,
    SingleOp,
    Some,
    Variable,
)
from eqsat.support.errors import IllTyped

MOST_OPERANDS, MOST_REDUCED = 3, 2
UNSEEN = "unseen"
Fields = tuple[Any, ...]
"""An op's fields, with a type in place of each operand."""


class Elements:
    """Those of a constant."""

    def __init__(self, of: TensorType) -> None:
        self.dtype, self.name = of.dtype, now.path.name("constant")
        self.flat = Unknown("it reads the elements of a constant")
        self.flat.size = of.size  # type: ignore[attr-defined]


class Unseen(Hole, core=True):
    """An op that a pattern only names. It is any tensor, until the rule looks into it."""

    op: type

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._looked_into() if is_looking() else self.op if now.is_watching else Unseen

    def __getattribute__(self, name: str) -> Any:
        is_inner = name in ("operands", "fields", "expression") or name not in _OF_ANY_TENSOR
        if is_inner and now.is_watching and is_looking():
            Unseen._looked_into(self)
        if name == "fields" and now.is_watching:
            return (ANY,) * len(vars(self)["op"].field_names)
        return object.__getattribute__(self, name)

    def _looked_into(self) -> NoReturn:
        now.path.wake(UNSEEN)
        raise Impossible


_OF_ANY_TENSOR = {"type", "shape", "rank", "dtype"}


def _is_bare(pattern: Any) -> bool:
    return (
        isinstance(pattern, OpPattern)
        and not pattern.test
        and all(f is ANY for f in pattern.fields)
    )


def _as_op(pattern: Any) -> OpPattern:
    return cast(OpPattern, pattern)


def _is_leaf(pattern: OpPattern) -> bool:
    return {*pattern.op.field_kinds} <= {"attribute"}


class Instance:
    """One choice of ops and axes. `rank` bounds each tensor's axes, and each op's loops."""

    def __init__(self, wanted: Sequence[Any], rank: int, limits: dict[str, None]) -> None:
        self.most, self.rank, self.limits = rank, 0, limits
        self.path = now.path
        self.named: dict[str, Tensor] = {}
        self.is_below_root = False
        try:
            self.roots = tuple(self.tensor(p, self.any_type(), "") for p in wanted)
        except IllTyped:
            raise Impossible from None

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
        self, given: Any, least: int = 1, most: int = MOST_OPERANDS, of: str = "operands"
    ) -> int:
        if type(given) is tuple:
            return len(given)
        self.limits[f"up to {most} {of}"] = None
        return self.path.choose(range(least, most + 1))

    def tensor(self, pattern: Any, of: TensorType, suffix: str) -> Tensor:
        match pattern:
            case Variable(name, _) | Named(name, _) if name + suffix in self.named:
                return self.typed(self.named[name + suffix], of)
            case Variable(name, _):
                hole = Hole(self._hole_number(), of)
                return hole if name == "_" else self.named.setdefault(name + suffix, hole)
            case Named(name, inner):
                return self.named.setdefault(name + suffix, self.tensor(inner, of, suffix))
            case Either(options) if self.is_below_root and all(map(_is_bare, options)):
                if option := self.path.choose([None, *options], asleep_until=UNSEEN):
                    return self.tensor(option, of, suffix)
                self._watch_for([p.op for p in map(_as_op, options) if _is_leaf(p)])
                self.rank = self.most  # The ops that it stands for may have any.
                return Unseen(self._hole_number(), of, _as_op(options[0]).op)
            case Either(options):
                return self.tensor(self.path.choose(options), of, suffix)
            case OpPattern():
                return self.op(pattern, of, suffix)
        self.path.made += (*walk([pattern]),)
        return self.typed(pattern, of)

    def _watch_for(self, leaves: Sequence[type]) -> None:
        """An op without operands may be the very one that is built elsewhere. Then it is seen."""
        for op in leaves:
            if (UNSEEN, op) in self.path.settled or op in map(type, self.path.made):
                self.path.wake(UNSEEN)
            self.path.settled[UNSEEN, op] = True

    def _hole_number(self) -> int:
        return int(self.path.name("hole").removeprefix("hole"))

    def typed(self, x: Tensor, of: TensorType) -> Tensor:
        self.require_type(x.dtype, of.dtype)
        if x.rank != len(of.shape):
            raise Impossible
        for a, b in zip(x.shape, of.shape):
            self.path.assume(terms.equal(term_of(a), term_of(b)))
        return x

    def require_type(self, a: DType, b: DType) -> None:
        if a is not b:
            self.path.wake(a)
            self.path.wake(b)
            raise Impossible

    def op(self, pattern: OpPattern, of: TensorType, suffix: str) -> Tensor:
        op, parts = pattern.op, pattern.fields
        if op not in _OPS and op.infer is Tensor.infer:
            op = self.path.choose([own for own in _OPS if issubclass(own, op)])
            parts += (ANY,) * (len(op.field_names) - len(parts))
        given = dict(zip(op.field_names, parts))
        drawn = _OPS[op](self, of, given) if op in _OPS else _any_op(self, op, of, given)
        if pattern.test and any(isinstance(p, OpPattern) for p in patterns.parts(parts)):
            self._sift(op, drawn, pattern.test)
        was_below, self.is_below_root = self.is_below_root, True
        fields = [
            self.tensor(part, field, suffix) if kind == "one"
            else self.operands(part, field, suffix) if kind == "many"
            else field
            for kind, part, field in zip(op.field_kinds, parts, drawn)
        ]  # fmt: skip
        self.is_below_root = was_below
        with watching():
            built = op(*fields)
        if type(built) is not op or any(built is x for x in _operands(op, fields)):
            raise Impossible  # It changes nothing, so no program has it.
        return built if op in _OPS else self.typed(built, of)

    def _sift(self, op: type[Tensor], drawn: Fields, test: HeadTest) -> None:
        """Try a test on the op alone, before its operands multiply the instances."""
        fields = [
            self.tensor(ANY, field, "") if kind == "one"
            else self.operands(ANY, field, "") if kind == "many"
            else field
            for kind, field in zip(op.field_kinds, drawn)
        ]  # fmt: skip
        with watching(), suppress(Exception):  # The rule will raise it again.
            if not test(op(*fields)):
                raise Impossible

    def operands(
        self, pattern: Any, types: Sequence[TensorType], suffix: str
    ) -> tuple[Tensor, ...]:
        if isinstance(pattern, Some):
            chosen = self.path.choose(range(len(types)))
            pattern = replaced([ANY] * len(types), chosen, pattern.inner)
        if type(pattern) is tuple:
            if len(pattern) != len(types):
                raise Impossible
            return tuple(self.tensor(p, of, suffix) for p, of in zip(pattern, types))
        each = pattern.inner if isinstance(pattern, Each) else ANY
        return tuple(self.tensor(each, of, f"{suffix}.{k}") for k, of in enumerate(types))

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


def _operands(op: type[Tensor], fields: Sequence[Any]) -> list[Tensor]:
    lists = (
        [f] if kind == "one" else f
        for kind, f in zip(op.field_kinds, fields)
        if kind != "attribute"
    )
    return [x for found in lists for x in found]


def _like(of: TensorType, shape: Sequence[Any]) -> TensorType:
    return TensorType(tuple(shape), of.dtype)


def _slice(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    source = tuple(i.size() for _ in of.shape)
    return _like(of, source), indices.any_box(of.shape, source)


def _reshape(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    source = _like(of, i.any_shape())
    i.path.assume(terms.equal(term_of(source.size), term_of(of.size)))
    return source, of.shape


def _transpose(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    order = i.path.choose(_orders(len(of.shape))[1:])
    return _like(of, pick(of.shape, inverse(order))), order


def _broadcast(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    axes = i.path.choose(_subsets(len(of.shape))[:-1])
    return _like(of, pick(of.shape, axes)), Spread(of.shape, axes)


def _window(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    source = i.any_shape()
    return _like(of, source), i.index_map(of.shape, len(source))


def _pad(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    inner, low, high = (tuple(i.size() for _ in of.shape) for _ in range(3))
    for a, n, b, whole in zip(low, inner, high, of.shape):
        i.path.assume(terms.equal(term_of(a + n + b), term_of(whole)))
    # The op's shape must be spelled as its users have it.
    inner = tuple(whole - a - b for whole, a, b in zip(of.shape, low, high))
    return _like(of, inner), _like(of, ()), Padding(low, high)


def _concat(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    axis = i.path.choose(range(len(of.shape)))
    lengths = [i.size() for _ in range(i.count(given["xs"], 2))]
    i.path.assume(terms.equal(term_of(sum(lengths)), term_of(of.shape[axis])))
    return [_like(of, replaced(of.shape, axis, n)) for n in lengths], axis


def _insert(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    source = tuple(i.size() for _ in of.shape)
    return _like(of, source), of, indices.any_box(source, of.shape)


def _gather(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    table = i.any_shape(1)
    return _like(of, table), [TensorType(of.shape, DType.index)] * len(table)


def _generic(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    if isinstance(body := given["body"], SingleOp):
        body = bodies.single_op(body, of.dtype)
    elif not isinstance(body, Body):
        body = bodies.elementwise(of.dtype, i.count(given["xs"]))
    i.require_type(body.results[0].dtype, of.dtype)
    return body, [TensorType(of.shape, dtype) for dtype in body.inputs]


def _reduce(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    count, shape = i.loops(len(of.shape), 1), list(of.shape)
    axes = i.path.choose(list(combinations(range(len(shape) + count), count)))
    for axis in axes:
        shape.insert(axis, i.size())
    body = given["body"]
    is_given = isinstance(body, Body)
    held = (
        len(body.results) if is_given else i.count(given["inits"], 1, MOST_REDUCED, "accumulators")
    )
    result = given["result"] if isinstance(given["result"], int) else i.path.choose(range(held))
    if not is_given:
        body = bodies.reduction(
            of.dtype, i.count(given["xs"], 1, MOST_REDUCED, "reduced operands"), held, result
        )
    i.require_type(body.results[result].dtype, of.dtype)
    xs = [TensorType(tuple(shape), dtype) for dtype in body.inputs[:-held]]
    return body, axes, xs, [TensorType(of.shape, dtype) for dtype in body.inputs[-held:]], result


def _contract(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    summed = i.loops(len(of.shape))
    einsum = i.path.choose(_einsums(len(of.shape), summed))
    extents = (*of.shape, *(i.size() for _ in range(summed)))
    return _like(of, pick(extents, einsum.lhs)), _like(of, pick(extents, einsum.rhs)), of, einsum


def _fill(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    value = given["value"] if isinstance(given["value"], Scalar) else bodies.any_literal(of.dtype)
    i.require_type(value.dtype, of.dtype)
    return literals.literal(literals.plain(value)), of.shape


def _iota(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    i.require_type(of.dtype, DType.index)
    return (i.index_map(of.shape, 1),)


def _mask(i: Instance, of: TensorType, given: dict[str, Any]) -> Fields:
    i.require_type(of.dtype, DType.i1)
    axes = i.path.choose(list(combinations(range(len(of.shape)), 2)))
    return of.shape, Band(*axes, *(i.size(None) if i.path.either() else None for _ in "lh"))


_OPS: dict[type[Tensor], Callable[[Instance, TensorType, dict[str, Any]], Fields]] = {
    Slice: _slice, Reshape: _reshape, Transpose: _transpose, Broadcast: _broadcast,
    Window: _window, Pad: _pad, Concat: _concat, Insert: _insert, Gather: _gather,
    Generic: _generic, Reduce: _reduce, Contract: _contract, Fill: _fill, Iota: _iota, Mask: _mask,
    Empty: lambda i, of, given: (of,),
    Constant: lambda i, of, given: (Elements(of), of.shape),
    Parameter: lambda i, of, given: (i.path.name("p"), of, None),
    Global: lambda i, of, given: (i.path.name("g"), of, i.path.either(), i.path.either()),
}  # fmt: skip


def _any_op(i: Instance, op: type[Tensor], of: TensorType, given: dict[str, Any]) -> Fields:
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


def at_any_sizes(roots: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Tensors of dynamic sizes, with an unknown for each."""
    new: dict[Any, Any] = {}

    def symbolic(part: Any) -> Any:
        match part:
            case Tensor():
                return new[part]
            case Expr():
                return sum(math.prod(map(symbolic, atoms), start=c) for atoms, c in part.terms)
            case Symbol(stop=None):
                return (
                    new[part]
                    if part in new
                    else new.setdefault(part, Integer(now.path.unknown("n")))
                )
            case Symbol():
                return indices.loop(part.name, symbolic(part.stop), symbolic(part.start)).expr
            case Call():
                return _CALLS[part.kind](symbolic(part.left), symbolic(part.right))
        return with_parts(part, symbolic)

    for x in walk(roots):
        now.path.made = ()  # No rule is run, so nothing asks whether two are the same.
        try:
            new[x] = type(x)(*map(symbolic, x.fields))
        except (IllTyped, ZeroDivisionError):
            raise Impossible from None
        now.path.assume(terms.every(terms.at_most(0, term_of(n)) for n in new[x].shape))
    return tuple(new[root] for root in roots)


_CALLS = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": indices.minimum,
    "max": indices.maximum,
}


def with_parts(attribute: Any, change: Callable[[Any], Any]) -> Any:
    """A tuple or a dataclass of changed parts. Anything else is as it was."""
    kind = type(attribute)
    if issubclass(kind, tuple):
        return tuple(map(change, attribute)) if kind is tuple else kind(*map(change, attribute))
    if not is_dataclass(kind) or issubclass(kind, Einsum | Scalar):
        return attribute
    return kind(*(change(getattr(attribute, name)) for name in attribute.__dataclass_fields__))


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
