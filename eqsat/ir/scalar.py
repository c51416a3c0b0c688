"""Scalar expressions: the bodies of generics and reductions, and the base of loops' values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from eqsat.ir import primitives
from eqsat.ir.graph import postorder
from eqsat.ir.interning import Interned
from eqsat.ir.scalar_ops import ASSOCIATIVE, OPS, REORDERED, numpy_name
from eqsat.ir.types import Array, DType
from eqsat.support.errors import IllTyped


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """One op on scalars. Equal expressions are the same object.

    Besides the names in `OPS`, `op` may be `const` (`detail` holds its bits) or a leaf whose
    meaning belongs to the context, such as `arg` in a body.
    """

    op: str
    args: tuple[Scalar, ...]
    dtype: DType
    detail: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return interned, (type(self), self.op, self.args, self.dtype, self.detail)

    def __repr__(self) -> str:
        return describe([self])

    if TYPE_CHECKING:  # `compute` defines these, with those of `Tensor`. Either may be an operand.

        def __add__(self, other: Any) -> Any: ...
        def __sub__(self, other: Any) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...
        def __pow__(self, other: Any) -> Any: ...
        def __radd__(self, other: float) -> Scalar: ...
        def __rsub__(self, other: float) -> Scalar: ...
        def __rmul__(self, other: float) -> Scalar: ...
        def __rtruediv__(self, other: float) -> Scalar: ...
        def __rpow__(self, other: float) -> Scalar: ...
        def __neg__(self) -> Scalar: ...

    def with_args(self, args: tuple[Scalar, ...]) -> Self:
        return interned(type(self), self.op, args, self.dtype, self.detail)

    @property
    def value(self) -> Any:
        """A constant's value, as a numpy scalar."""
        assert self.op == "const"
        return np.array(self.detail, f"u{self.dtype.bytes}").view(self.dtype.numpy)[()]


S = TypeVar("S", bound=Scalar)
_interned = Interned[Any]()


def interned(kind: type[S], op: str, args: tuple[Scalar, ...], dtype: DType, detail: Any) -> S:
    key = (op, args, dtype, detail)
    found: S = _interned.get(key) or _interned.add(key, kind(*key))
    return found


def node(op: str, args: tuple[Scalar, ...], dtype: DType, detail: Hashable = None) -> Scalar:
    """Intern a node as it is, with no checks."""
    return interned(Scalar, op, args, dtype, detail)


def const(value: Any, dtype: DType) -> Scalar:
    """A literal. Integers wrap, and floats round to the type."""
    if not dtype.is_float:
        return node("const", (), dtype, int(value) % (1 << dtype.bits))
    with np.errstate(all="ignore"):
        bits = np.asarray(value).astype(dtype.numpy).view(f"u{dtype.bytes}")
    return node("const", (), dtype, int(bits))


def arg(position: int, dtype: DType) -> Scalar:
    return node("arg", (), dtype, position)


def apply(op: str, *args: Scalar, to: DType | None = None, detail: Hashable = None) -> Scalar:
    """Apply an op from `OPS`. A cast needs `to`. Constant operands are folded."""
    dtype = _result_type(op, [a.dtype for a in args], to)
    if args[0].dtype is DType.i1 and OPS[op].operands in ("i", "ii") and op not in _ON_BOOLS:
        return _through_bytes(op, args, dtype)
    if op in ("select", "assert") and args[0].op == "const" and (args[0].detail or op == "select"):
        return args[1 if args[0].detail else 2]
    result = node(op, args, dtype, detail)
    if all(a.op == "const" for a in args):
        try:
            return const(_run(result, [a.value for a in args]), dtype)
        except primitives.ProgramError:
            pass  # It fails only if the program reaches it.
    return result


def convert(x: Scalar, to: DType, *, unsigned: bool = False) -> Scalar:
    """The usual cast between any two types. An i1 counts as 0 or 1."""
    source = x.dtype
    sign = "ui" if unsigned or source is DType.i1 else "si"
    if source is to:
        return x
    if DType.index in (source, to):
        if source.is_float or to.is_float:
            return convert(convert(x, DType.i64, unsigned=unsigned), to, unsigned=unsigned)
        return apply("index_castui" if sign == "ui" else "index_cast", x, to=to)
    if source.is_float and to.is_float:
        if source.bits == to.bits:
            return convert(convert(x, DType.f32), to)
        return apply("extf" if to.bits > source.bits else "truncf", x, to=to)
    if source.is_float or to.is_float:
        return apply(f"fpto{sign}" if source.is_float else f"{sign}tofp", x, to=to)
    return apply(f"ext{sign}" if to.bits > source.bits else "trunci", x, to=to)


def walk(roots: Iterable[Scalar]) -> list[Scalar]:
    return postorder(roots, lambda scalar: scalar.args)


def replace_leaves(roots: Sequence[Scalar], replace: Callable[[Scalar], Scalar]) -> list[Scalar]:
    """Rebuild expressions with each leaf other than a constant passed through `replace`."""
    new: dict[Scalar, Scalar] = {}
    for old in walk(roots):
        if old.args:
            new[old] = apply(old.op, *(new[a] for a in old.args), to=old.dtype, detail=old.detail)
        else:
            new[old] = old if old.op == "const" else replace(old)
    return [new[root] for root in roots]


def describe(roots: Sequence[Scalar]) -> str:
    """Exact, compact text. Only shared and deep values get a name."""
    order = walk(roots)
    uses = dict.fromkeys(order, 0)
    for used in (a for scalar in order for a in scalar.args):
        uses[used] += 1
    text: dict[Scalar, str] = {}
    named: list[str] = []
    for s in order:
        if s.op == "const":
            text[s] = f"{s.value}:{s.dtype}"
        elif not s.args:
            text[s] = f"x{s.detail}" if s.op == "arg" else str(s.detail)
        else:
            cast = f".{s.dtype}" if s.op in OPS and len(OPS[s.op].result) == 1 else ""
            extra = [] if s.detail is None else [repr(s.detail)]
            text[s] = f"{s.op}{cast}({', '.join([text[a] for a in s.args] + extra)})"
            if uses[s] > 1 or len(text[s]) > 200:
                named.append(f"t{len(named)} = {text[s]}; ")
                text[s] = f"t{len(named) - 1}"
    return "".join(named) + ", ".join(text[root] for root in roots)


@dataclass(frozen=True)
class Body:
    """A function on scalars, whose leaves are `arg`s and constants."""

    inputs: tuple[DType, ...]
    results: tuple[Scalar, ...]

    def __repr__(self) -> str:
        return f"{{{describe(self.results)}}}"

    @cached_property
    def steps(self) -> list[Scalar]:
        return [scalar for scalar in walk(self.results) if scalar.args]

    @cached_property
    def work(self) -> int:
        return sum(OPS[step.op].work for step in self.steps)

    @cached_property
    def may_fail(self) -> bool:
        return any(OPS[step.op].may_fail for step in self.steps)

    @cached_property
    def combiner(self) -> tuple[str, Scalar] | None:
        """`op` and `term`, where the body is `op(last input, term)` and may be reordered."""
        found = accumulation(self)
        return found if found and found[0] in REORDERED else None

    def __call__(self, *args: Scalar) -> list[Scalar]:
        return replace_leaves(self.results, lambda leaf: args[leaf.detail])

    def evaluate(self, *arrays: Array) -> list[Any]:
        """Run on arrays. A result that depends on no input comes back as a scalar."""
        values: dict[Scalar, Any] = {}
        last_use = {a: step for step in self.steps for a in step.args}

        def value(s: Scalar) -> Any:
            return values[s] if s.args else s.value if s.op == "const" else arrays[s.detail]

        for step in self.steps:
            values[step] = _run(step, [value(a) for a in step.args])
            for done in step.args:
                if last_use[done] is step and done not in self.results:
                    values.pop(done, None)
        return [value(result) for result in self.results]


def accumulation(body: Body) -> tuple[str, Scalar] | None:
    """`op` and `term`, where a body is `op(last input, term)` for an associative op."""
    result = body.results[0]
    accumulator = arg(len(body.inputs) - 1, body.inputs[-1])
    if len(body.results) > 1 or result.op not in ASSOCIATIVE or accumulator not in result.args:
        return None
    term = result.args[result.args[0] is accumulator]
    return None if accumulator in walk([term]) else (result.op, term)


def source(step: Scalar, args: Sequence[str]) -> str:
    """One step as numpy source."""
    return OPS[step.op].source.format(
        *args, t=numpy_name(step.dtype), bytes=step.dtype.bytes, detail=repr(step.detail)
    )


def _run(step: Scalar, args: Sequence[Any]) -> Any:
    with np.errstate(all="ignore"):
        return _compile(source(step, "abc"))(*args)


@lru_cache(4096)
def _compile(expression: str) -> Any:
    scope = dict(vars(primitives))
    if "ml_dtypes" in expression:
        scope["ml_dtypes"] = import_module("ml_dtypes")
    return eval(f"lambda a, b=None, c=None: {expression}", scope)


_ON_BOOLS = {"andi", "ori", "xori", "cmpi.eq", "cmpi.ne"}
_ON_BOOLS |= {op for op, definition in OPS.items() if len(definition.result) == 1}
_AS_LOGIC = {"addi": "xori", "subi": "xori", "muli": "andi"}
_AS_LOGIC |= {"maxui": "ori", "minui": "andi", "maxsi": "andi", "minsi": "ori"}


def _through_bytes(op: str, args: Sequence[Scalar], dtype: DType) -> Scalar:
    """Spell arithmetic on i1 in ops that every back end has."""
    if op in _AS_LOGIC:
        return apply(_AS_LOGIC[op], *args)
    if op in ("ctlz", "cttz"):
        return apply("xori", args[0], const(1, DType.i1))
    widen = "extsi" if op.endswith("si") or op.startswith("cmpi.s") else "extui"
    return convert(apply(op, *(apply(widen, a, to=DType.i8) for a in args)), dtype)


def _result_type(op: str, types: Sequence[DType], to: DType | None) -> DType:
    if op not in OPS:
        raise IllTyped(f"there is no scalar op called {op!r}")
    definition = OPS[op]

    def fits(letter: str, dtype: DType) -> bool:
        return {"f": dtype.is_float, "i": not dtype.is_float, "b": dtype is DType.i1}.get(
            letter, True
        )

    main = "a" if "a" in definition.operands else definition.operands[0]
    alike = {t for letter, t in zip(definition.operands, types) if letter == main}
    wrong_count = len(types) != len(definition.operands)
    if wrong_count or len(alike) > 1 or not all(map(fits, definition.operands, types)):
        raise IllTyped(f"{op} does not apply to ({', '.join(map(str, types))})")
    if len(definition.result) > 1:
        return DType.i1 if definition.result == "bool" else alike.pop()
    if to is None or not fits(definition.result, to):
        raise IllTyped(f"{op} cannot cast to {to}")
    return to
