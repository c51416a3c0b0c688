"""Bodies for symbolic instances: unknown ones, and each plainer kind once a rule looks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import permutations, product
from typing import Any

from eqsat.checking.bodies import signatures
from eqsat.ir import scalar
from eqsat.ir.compute import typed_op
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import REORDERED, ScalarOp
from eqsat.ir.types import DType
from eqsat.proving import literals
from eqsat.proving.context import Impossible
from eqsat.proving.paths import FORMS, now
from eqsat.proving.watching import is_looking
from eqsat.rewrite.patterns import SingleOp

UNKNOWN = "?"
"""How the name of an unknown body's op starts. Its number and its result's type follow."""
STEPS, OPERANDS, COMBINER = "steps", "operands", "combiner"
"""What a rule can do that wakes other bodies: count the steps, call it, or ask for the combiner."""
_TYPES = (DType.f32, DType.f64, DType.i32, DType.i64, DType.i16, DType.f16, DType.i8, DType.bf16)
_TYPES += (DType.index, DType.i1)  # type: ignore[assignment]
_SIGNATURES = {dtype: signatures(dtype) for dtype in DType}
"""Found before any unknown op is among the others."""


class Hidden(Scalar):
    """A step that stands for many, so that a rule which looks at it has not met them all."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("op", "args") and is_looking():
            now.path.wake(STEPS)
            now.path.doubt("it looks into a body")
        return object.__getattribute__(self, name)


class Step(Scalar):
    """One op on operands and literals. To look at those wakes the other ways to choose them."""

    def __getattribute__(self, name: str) -> Any:
        if name == "args" and is_looking():
            now.path.wake(FORMS)
        return object.__getattribute__(self, name)


class UnknownOp(ScalarOp):
    def __init__(self, name: str) -> None:
        vars(self).update(mlir=name, operands="a", result="same", source="", commutes=False)

    @property
    def may_fail(self) -> bool:
        settled, key = now.path.settled, ("may fail", self.mlir)
        if key not in settled:
            settled[key] = now.path.either()
        return settled[key]  # type: ignore[no-any-return]

    @property
    def work(self) -> int:
        now.path.doubt("it looks into a body")
        return 1


def any_type(like: DType | None = None) -> DType:
    """Each starts as another type, so that to mix two up is ill-typed."""
    taken = now.path.settled.get("types", ())
    first = like or next((dtype for dtype in _TYPES[:-2] if dtype not in taken), _TYPES[0])
    chosen = now.path.choose(_starting_with(first), asleep_until=first)
    now.path.settled["types"] = (*taken, chosen)
    return chosen


@cache
def _starting_with(first: DType) -> list[DType]:
    return [first, *(dtype for dtype in _TYPES if dtype is not first)]


def any_literal(dtype: DType) -> Scalar:
    if dtype is DType.i1:
        return scalar.const(now.path.either(), dtype)
    return literals.literal(literals.unknown_scalar("literal", dtype))


def _unknown_step(args: Sequence[Scalar], dtype: DType) -> Scalar:
    return scalar.apply(f"{now.path.name(UNKNOWN)} {dtype}", *args, to=dtype)


def _args(types: Sequence[DType], first: int = 0) -> list[Scalar]:
    return [scalar.arg(k, dtype) for k, dtype in enumerate(types, first)]


def _operand_types(op: str, dtype: DType) -> list[tuple[DType, ...]]:
    if op == "fpowi" and dtype.is_float:
        return [(dtype, n) for n in _TYPES[:-1] if not n.is_float]
    return list(dict.fromkeys(_SIGNATURES[dtype].get(op, ())))


def single_op(pattern: SingleOp, dtype: DType) -> Body:
    now.path.wake(dtype)
    if pattern.to not in (None, dtype):
        raise Impossible
    types = now.path.choose(_operand_types(typed_op(pattern.op, dtype), dtype))
    return pattern.body(types, dtype, lambda k: any_literal(types[k]))


def elementwise(dtype: DType, arity: int) -> Body:
    path = now.path
    if path.choose((False, True), asleep_until=STEPS):
        return _one_step(dtype, arity)
    args = _args([any_type() for _ in range(arity)])
    used = path.choose(
        [p for n in range(arity, -1, -1) for p in permutations(args, n)], asleep_until=OPERANDS
    )
    if used:
        value = _unknown_step(used, dtype)
        path.settled["long", value] = True
    elif path.either():
        value = any_literal(dtype)
    else:
        value = scalar.arg(path.choose(range(arity)), dtype)
        args[value.detail] = value
    return Body(tuple(a.dtype for a in args), (value,))


def _one_step(dtype: DType, arity: int) -> Body:
    path = now.path
    path.wake(dtype)
    op = path.choose(sorted(_SIGNATURES[dtype]))
    types, sources = path.choose(_forms(op, dtype, arity), asleep_until=FORMS)
    inputs = dict(zip(sources, types))
    args = [any_literal(t) if k is None else scalar.arg(k, t) for k, t in zip(sources, types)]
    value = scalar.apply(op, *args, to=dtype, detail="failed" if op == "assert" else None)
    if value.op == op and all(not a.args for a in value.args):
        value = Step(value.op, value.args, dtype, value.detail)
    else:
        path.wake(FORMS)
    return Body(tuple(inputs.get(k) or any_type() for k in range(arity)), (value,))


@cache
def _forms(op: str, dtype: DType, arity: int) -> list[tuple[Sequence[DType], Sequence[int | None]]]:
    """The types of an op's arguments, and which input each is. None is a literal."""
    return [
        (types, sources)
        for types in _operand_types(op, dtype)
        for sources in product([*range(arity), None], repeat=len(types))
        if len({pair for pair in zip(sources, types) if pair[0] is not None})
        == len({*sources} - {None})
        > 0
    ]


def reduction(dtype: DType, arity: int, accumulators: int, result: int) -> Body:
    path = now.path
    held = [dtype if k == result else any_type() for k in range(accumulators)]
    if accumulators > 1 or not path.choose((False, True), asleep_until=COMBINER):
        args = _args([*(any_type() for _ in range(arity)), *held])
        return Body(tuple(a.dtype for a in args), tuple(_unknown_step(args, t) for t in held))
    op = path.choose(sorted(REORDERED & _SIGNATURES[dtype].keys()), asleep_until=dtype)
    key = path.name("term")
    plain = path.choose([None, *range(arity)], asleep_until=key)
    args = _args([dtype if k == plain else any_type() for k in range(arity)])
    term = _unknown_step(args, dtype) if plain is None else args[plain]
    step = scalar.apply(op, scalar.arg(arity, dtype), term)
    hidden = Hidden(step.op, step.args, dtype, None)
    path.settled["term", hidden] = key
    return Body((*(a.dtype for a in args), dtype), (hidden,))


class Combiner(tuple[Any, ...]):
    """To take its op wakes the other ops. To take its term wakes those that are just an operand."""

    key: str | None

    def __getitem__(self, k: Any) -> Any:
        if now.is_watching:
            now.path.wake(tuple.__getitem__(self, 1).dtype)
        return tuple.__getitem__(self if k == 0 else tuple(self), k)

    def __iter__(self) -> Iterator[Any]:
        if now.is_watching:
            now.path.wake(self.key)
        return iter((self[0], tuple.__getitem__(self, 1)))

    def __eq__(self, other: object) -> bool:
        return tuple(self) == other

    def __ne__(self, other: object) -> bool:
        return tuple(self) != other

    def __hash__(self) -> int:
        return hash(tuple(self))
