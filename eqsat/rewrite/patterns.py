"""Patterns: the IR's own ops, with variables for some of their fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast, get_origin

from eqsat.ir import scalar
from eqsat.ir.compute import Generic, elementwise, typed_op
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.tensor import Placeholder, Tensor, walk
from eqsat.ir.types import DType, TensorType
from eqsat.rewrite.analysis import Analysis
from eqsat.support.errors import IllTyped
from eqsat.support.plugins import blamed_on

T = TypeVar("T")
Bindings = dict[str, Any]
HeadTest = Callable[[Any], object]
Kind = tuple[type[Tensor], HeadTest | None]
"""An op, and a test that its attributes and types must pass."""
_POWERS = "powf", "fpowi", "ipowi"


class Hole(Tensor, core=True):
    """What a rule sees for a tensor variable: any tensor of this type."""

    number: int
    of: TensorType

    def infer(self) -> TensorType:
        return self.of


class Pattern(Placeholder):
    def pattern_of(self, op: type[Tensor], fields: tuple[Any, ...]) -> Pattern:
        for name, kind, field in zip(op.field_names, op.field_kinds, fields):
            _check_sort(f"{op.__name__}.{name}", kind, op.field_sorts[name], field)
        return OpPattern(op, fields)

    def pattern_of_scalar_op(self, op: str, xs: Sequence[Any], to: DType | None) -> Pattern:
        if all(isinstance(x, int | float) or getattr(x, "sort", None) is Scalar for x in xs):
            raise IllTyped(f"{op} of literals alone is folded, so match one literal instead")
        if op == "pow":
            return Either(tuple(self.pattern_of_scalar_op(name, xs, to) for name in _POWERS))
        if op == "cast" and to:
            bodies = (Body((t,), (scalar.convert(scalar.arg(0, t), to),)) for t in DType if t != to)
            return Either(tuple(self.pattern_of(Generic, (body, tuple(xs))) for body in bodies))
        if typed_op(op, DType.f32) not in OPS:
            raise IllTyped(f"there is no scalar op called {op!r}")
        orders = [xs, xs[::-1]] if OPS[typed_op(op, DType.f32)].commutes else [xs]
        options = [
            self.pattern_of(Generic, SingleOp.over(op, to, order, share))
            for order in orders
            for share in (True, False)
        ]
        unique = tuple(dict.fromkeys(options))
        return Either(unique) if unique[1:] else unique[0]

    def __add__(self, other: Any) -> Any:
        return elementwise("add", self, other)

    def __sub__(self, other: Any) -> Any:
        return elementwise("sub", self, other)

    def __mul__(self, other: Any) -> Any:
        return elementwise("mul", self, other)

    def __truediv__(self, other: Any) -> Any:
        return elementwise("divf", self, other)

    def __pow__(self, other: Any) -> Any:
        return elementwise("pow", self, other)

    def __rpow__(self, other: Any) -> Any:
        return elementwise("pow", other, self)

    def __neg__(self) -> Any:
        return elementwise("negf", self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> Any:
        return elementwise("sub", other, self)

    def __rtruediv__(self, other: Any) -> Any:
        return elementwise("divf", other, self)


@dataclass(frozen=True)
class Variable(Pattern):
    name: str
    sort: type

    def __repr__(self) -> str:
        return "ANY" if self is _ANY else f"var({self.name!r}, {self.sort.__name__})"


@dataclass(frozen=True)
class OpPattern(Pattern):
    op: type[Tensor]
    fields: tuple[Any, ...]
    test: HeadTest | None = None

    @property
    def kind(self) -> Kind:
        body = next((field for field in self.fields if isinstance(field, SingleOp)), None)
        return self.op, self.test or body


@dataclass(frozen=True)
class Named(Pattern):
    name: str
    inner: Pattern


@dataclass(frozen=True)
class Having(Named):
    analysis: Analysis[Any]


@dataclass(frozen=True)
class Either(Pattern):
    options: tuple[Pattern, ...]


@dataclass(frozen=True)
class Each(Pattern):
    inner: Pattern


@dataclass(frozen=True)
class Some(Pattern):
    inner: Pattern


@dataclass(frozen=True)
class SingleOp(Pattern):
    """A body that is one scalar op.

    Each argument is an input's position, a literal as text, or a variable for any literal.
    """

    op: str
    to: DType | None
    args: tuple[int | str | Variable, ...]

    @staticmethod
    def over(
        op: str, to: DType | None, xs: Sequence[Any], share: bool
    ) -> tuple[SingleOp, tuple[Any, ...]]:
        """A generic's fields. With `share` a repeated operand is one input, as readers spell it."""
        operands: list[Any] = []
        args: list[int | str | Variable] = []
        for x in xs:
            if isinstance(x, int | float):
                args.append(str(x))
            elif isinstance(x, Variable) and x.sort is Scalar:
                args.append(x)
            elif share and x in operands and variables(x):
                args.append(operands.index(x))
            else:
                args.append(len(operands))
                operands.append(x)
        return SingleOp(op, to, tuple(args)), tuple(operands)

    def body(self, types: Sequence[DType], result: DType, literal: Callable[[int], Scalar]) -> Body:
        """The body, given its arguments' types and, by position, literals. Raises `IllTyped`."""

        def argument(k: int) -> Scalar:
            if isinstance(given := self.args[k], Variable):
                return literal(k)
            return (scalar.arg if isinstance(given, int) else _literal)(given, types[k])  # type: ignore[arg-type]

        args = [argument(k) for k in range(len(self.args))]
        value = scalar.apply(typed_op(self.op, types[0]), *args, to=self.to or result)
        return Body(tuple(a.dtype for a in dict.fromkeys(args) if a.op == "arg"), (value,))

    def matches(self, body: Body) -> bool:
        [value, *_] = body.results
        types = [a.dtype for a in value.args]
        if len(types) != len(self.args) or value.op != typed_op(self.op, types[0]):
            return False
        if any(isinstance(a, Variable) and b.op != "const" for a, b in zip(self.args, value.args)):
            return False
        try:
            return body == self.body(types, value.dtype, value.args.__getitem__)
        except IllTyped:
            return False

    def __call__(self, op: Generic) -> bool:
        return self.matches(op.body)


def _literal(text: str, dtype: DType) -> Scalar:
    if dtype.is_float:
        return scalar.const(float(text), dtype)
    if not text.removeprefix("-").isdecimal():
        raise IllTyped(f"{text} is not an integer")
    return scalar.const(int(text), dtype)


_ANY = Variable("_", object)
ANY: Any = _ANY
"""Matches any field and binds nothing."""


def var(name: str, sort: type[T]) -> T:
    """A pattern variable. With an op for its sort, it matches that op alone."""
    sort = get_origin(sort) or sort
    if not isinstance(sort, type):
        raise IllTyped(f"a sort is a class, such as Tensor or Box, not {sort!r}")
    if issubclass(sort, Tensor) and sort is not Tensor:
        return cast(T, Named(name, cast(Pattern, any_of(*(sort.__subclasses__() or [sort])))))
    return cast(T, Variable(name, sort))


def any_of(*options: Tensor | type[Tensor]) -> Tensor:
    """Matches what any of these patterns or ops does."""
    patterns = (
        OpPattern(o, (_ANY,) * len(o.field_names)) if isinstance(o, type) else cast(Pattern, o)
        for o in options
    )
    return cast(Tensor, Either(tuple(patterns)))


def named(name: str, pattern: T) -> T:
    """Matches `pattern`, and binds `name` to the whole of what it matched."""
    return cast(T, Named(name, cast(Pattern, pattern)))


def where(pattern: T, test: Callable[[Any], object]) -> T:
    """Matches `pattern`, if its top op passes a test that looks only at attributes and types.

    The test runs once for all ops that are alike, so it is much cheaper than a guard.
    """
    match pattern:
        case Named(_, inner):
            return replace(pattern, inner=where(inner, test))
        case Either(options):
            return cast(T, Either(tuple(where(option, test) for option in options)))
        case OpPattern():
            first = pattern.kind[1]
            return replace(pattern, test=Both(first, test) if first else test)
    raise IllTyped(f"where takes the pattern of an op, not {describe(pattern)}")


def having(analysis: Analysis[Any], pattern: T = ANY) -> T:
    """Matches `pattern` where the analysis says anything of it, and names it as the analysis is."""
    return cast(T, Having(analysis.name, cast(Pattern, pattern), analysis))


@dataclass(frozen=True)
class Both:
    first: HeadTest
    second: HeadTest

    def __call__(self, op: Tensor) -> object:
        return self.first(op) and self.second(op)


def each(pattern: Tensor) -> tuple[Tensor, ...]:
    """Operands that all match `pattern`. Its variables bind tuples."""
    return cast(tuple[Tensor, ...], Each(cast(Pattern, pattern)))


def some(pattern: Tensor) -> tuple[Tensor, ...]:
    """Operands of which one matches `pattern`."""
    return cast(tuple[Tensor, ...], Some(cast(Pattern, pattern)))


def parts(pattern: Any) -> Iterator[Any]:
    """A pattern and everything in it."""
    yield pattern
    match pattern:
        case OpPattern(_, children) | Either(children) | SingleOp(args=children) | tuple(children):
            for child in children:
                yield from parts(child)
        case Named(_, inner) | Each(inner) | Some(inner):
            yield from parts(inner)


def variables(pattern: Any) -> set[str]:
    return {p.name for p in parts(pattern) if isinstance(p, Variable | Named)} - {"_"}


def kinds(pattern: Any) -> set[Kind]:
    """Those of the ops in a pattern, and in the tensors that it holds as they are."""
    found = list(parts(pattern))
    held = walk(part for part in found if isinstance(part, Tensor))
    return {p.kind for p in found if isinstance(p, OpPattern)} | {(type(x), None) for x in held}


def clashing_sorts(pattern: Any) -> str | None:
    """A complaint, where one name stands for things of two sorts."""
    sorts: dict[str, type] = {}
    for p in parts(pattern):
        if isinstance(p, Variable) and sorts.setdefault(p.name, p.sort) is not p.sort:
            return (
                f"the variable {p.name} is both a {sorts[p.name].__name__} and a {p.sort.__name__}"
            )
    return None


def describe(pattern: Any) -> str:
    """A pattern as short text."""
    match pattern:
        case Variable(name, _):
            return name
        case Named(name, inner):
            return f"{name}: {describe(inner)}"
        case Either(options):
            return " | ".join(dict.fromkeys(map(describe, options)))
        case OpPattern(_, (SingleOp(op, _, args), tuple(operands))):
            shown = (describe(operands[a] if isinstance(a, int) else a).strip("'") for a in args)
            return f"{op}({', '.join(shown)})"
        case OpPattern(op, fields):
            is_bare = all(field is _ANY for field in fields)
            return op.__name__ + ("" if is_bare else f"({', '.join(map(describe, fields))})")
        case Each(inner) | Some(inner):
            return f"{type(pattern).__name__.lower()}({describe(inner)})"
        case tuple():
            return f"({', '.join(map(describe, pattern))})"
    return repr(pattern)


def match(pattern: Any, value: Any, bound: Bindings) -> Iterator[Bindings]:
    """Every way in which `value` is an instance of `pattern`."""
    match pattern:
        case Variable(name, _):
            yield from _bind(name, value, bound)
        case Having(analysis=analysis) if not analysis(value):
            return
        case Named(name, inner):
            for found in match(inner, value, bound):
                yield from _bind(name, value, found)
        case Either(options):
            for option in options:
                yield from match(option, value, bound)
        case OpPattern(op, fields, test):
            if isinstance(value, op) and (test is None or passes(test, value)):
                yield from match(fields, value.fields, bound)
        case Some(inner):
            for operand in value:
                yield from match(inner, operand, bound)
        case Each(inner):
            matches = [next(match(inner, operand, {}), None) for operand in value]
            complete = [found for found in matches if found is not None]
            if len(complete) == len(value):
                yield bound | {n: tuple(m.get(n) for m in complete) for n in variables(inner)}
        case SingleOp():
            if pattern.matches(value):
                pairs = [p for p in zip(pattern.args, value.results[0].args) if variables(p[0])]
                yield from match(tuple(a for a, _ in pairs), tuple(b for _, b in pairs), bound)
        case (first, *rest) if type(pattern) is tuple:
            if len(pattern) == len(value):
                for found in match(first, value[0], bound):
                    yield from match(tuple(rest), tuple(value[1:]), found)
        case _:
            if pattern == value:
                yield bound


def passes(test: HeadTest, op: Tensor) -> bool:
    try:
        return bool(test(op))
    except Exception:
        with blamed_on(test):
            raise


def _bind(name: str, value: Any, bound: Bindings) -> Iterator[Bindings]:
    if name == "_":
        yield bound
    elif bound.get(name, value) == value:
        yield bound | {name: value}


def _check_sort(where: str, kind: str, wanted: type, field: Any) -> None:
    if kind == "many" and type(field) is tuple:
        for operand in field:
            _check_sort(where, "one", Tensor, operand)
        return
    match field:
        case Variable(_, sort):
            given = sort
        case Each() | Some():
            given = tuple
        case SingleOp():
            given = Body
        case Pattern():
            given = Tensor
        case _:
            given = type(field)
    if given is not object and not issubclass(given, wanted):
        name = f"the variable {field.name}" if isinstance(field, Variable) else "this"
        raise IllTyped(f"{where} takes a {wanted.__name__}, but {name} is a {given.__name__}")
