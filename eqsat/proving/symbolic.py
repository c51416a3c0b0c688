"""Lets a rule's own code run on symbols, by standing in for the few things that cannot.

Those are the caches and tables that hash sizes, the size simplifier, literals, and analyses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import numpy as np

from eqsat.facts.values import is_symmetric, value_range
from eqsat.ir import reshapes, scalar, sizes, tensor, types
from eqsat.ir.attributes import Box, IndexMap, Padding, Span, Spread
from eqsat.ir.primitives import ProgramError
from eqsat.ir.products import Indexing
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.proving import bodies, indices, literals, terms
from eqsat.proving.bodies import UNKNOWN, Hidden
from eqsat.proving.instances import UNSEEN
from eqsat.proving.integers import Integer, Unknown, integer, term_of
from eqsat.proving.literals import Float, Literal
from eqsat.proving.paths import FORMS, now
from eqsat.proving.reach import Reach
from eqsat.proving.scalars import FAILING
from eqsat.proving.terms import Truth
from eqsat.proving.watching import is_looking
from eqsat.rewrite import rule
from eqsat.rewrite.analysis import Analysis

_ATTRIBUTES = {
    kind: attrgetter(*kind.__dataclass_fields__)
    for kind in (Box, Padding, Spread, IndexMap, Indexing, TensorType)
}
_SIMPLIFIER = "at_most within minimum maximum total substitute extreme estimate calls interval"
_SIMPLIFIER += " loop loops positions stride linearize"
_real_scalar = dict(vars(scalar))
_real_body = dict(vars(Body))


class _Tensors:
    """In place of the table that makes equal tensors one object."""

    def get(self, key: tuple[Any, ...]) -> Tensor | None:
        op, fields = key
        if (UNSEEN, op) in now.path.settled:
            now.path.wake(UNSEEN)
        for x in now.path.made:
            if type(x) is op and now.path.provable(sameness(x.fields, fields)):
                return x  # type: ignore[no-any-return]
        return None

    def add(self, key: object, new: Tensor) -> Tensor:
        now.path.made += (new,)
        return new


def sameness(a: Any, b: Any) -> Truth:
    """That two attributes are equal, as one condition and not a fork for each size in them."""
    if a is b:
        return True
    kinds = type(a), type(b)
    if Integer in kinds:
        return terms.equal(term_of(a), term_of(b)) if {*kinds} <= {int, Integer} else bool(a == b)
    if kinds[0] is kinds[1] and kinds[0] in _ATTRIBUTES:
        a, b = (_ATTRIBUTES[kinds[0]](x) for x in (a, b))
    elif not issubclass(kinds[0], tuple) or not issubclass(kinds[1], tuple):
        return bool(a == b)
    parts = []
    for pair in zip(a, b) if len(a) == len(b) else [(0, 1)]:
        if (part := sameness(*pair)) is False:
            return False
        parts.append(part)
    return terms.every(parts)


def _attributes_equal(a: Any, b: Any) -> bool:
    return type(a) is type(b) and now.path.provable(sameness(a, b))


def _waking(field: str) -> property:
    """A field that holds element types. To look at one wakes the others that it could be."""

    def get(owner: Any) -> Any:
        value = owner.__dict__[field]
        if now.is_watching and is_looking():
            for dtype in value if type(value) is tuple else [value]:
                now.path.wake(dtype)
        return value

    return property(get, lambda owner, value: owner.__dict__.__setitem__(field, value))


def _value(s: Scalar) -> Any:
    assert s.op == "const" and s.dtype
    return literals.number(s)


def _const(value: Any, dtype: DType) -> Scalar:
    return literals.literal(value if type(value) is Scalar else literals.scalar_of(value, dtype))


def _run(step: Scalar, args: Sequence[Any]) -> Any:
    """Folds an op on literals. Its own arguments say more than their values."""
    is_unknown = step.op.startswith(UNKNOWN)
    if not is_unknown and not any(isinstance(a.detail, Literal) for a in step.args):
        return _real_scalar["_run"](step, args)
    may_fail = OPS[step.op].may_fail
    if may_fail and (
        now.path.either() if is_unknown or step.op in ("assert", "ipowi") else args[1] == 0
    ):
        raise ProgramError
    op = FAILING * (is_unknown and may_fail) + step.op
    return _real_scalar["node"](op, tuple(map(literals.plain, step.args)), step.dtype)


def _result_type(op: str, given: Sequence[DType], to: DType | None) -> Any:
    if op.startswith(UNKNOWN):
        OPS.setdefault(op, bodies.UnknownOp(op))
        return to
    if "called" in now.path.settled and is_looking():  # It might compare the two.
        now.path.doubt("it builds scalar ops beside those of a body")
    return _real_scalar["_result_type"](op, given, to)


def _node(op: str, args: tuple[Scalar, ...], dtype: DType, detail: Any = None) -> Scalar:
    return scalar.interned(Hidden if op.startswith(UNKNOWN) else Scalar, op, args, dtype, detail)


def _is_hidden(body: Body) -> bool:
    return any(type(result) is Hidden for result in body.results)


def _is_copy(body: Body) -> bool:
    """Whether an equal body may be another object."""
    return type(body.results[0]) in (Hidden, bodies.Step)


def _call(body: Body, *args: Scalar) -> Any:
    if now.is_watching:
        now.path.wake(FORMS)
    if now.is_watching and _is_hidden(body):
        now.path.wake(bodies.OPERANDS)
        now.path.wake(now.path.settled.get(("term", body.results[0])))
        if _real_body["combiner"].func(body):
            now.path.wake(body.inputs[-1])
        now.path.settled["called"] = True
    return _real_body["__call__"](body, *args)


def _steps(body: Body) -> Any:
    if type(body.results[0]) is bodies.Step:
        return list(body.results)
    if not (_is_hidden(body) and is_looking()):
        return _real_body["steps"].func(body)
    path, key = now.path, ("steps", body.results)
    path.wake(bodies.STEPS)
    if key not in path.settled:
        path.settled[key] = Integer(
            path.unknown("steps", 2 if ("long", *body.results) in path.settled else 0)
        )
    return Unknown("it looks into a body", path.settled[key])


def _combiner(body: Body) -> Any:
    if now.is_watching:
        now.path.wake(bodies.COMBINER)
    if (found := _real_body["combiner"].func(body)) is not None:
        found = bodies.Combiner(found)
        found.key = now.path.settled.get(("term", body.results[0]))
    return found


def _bodies_equal(a: Body, b: object) -> bool:
    is_equal = _real_body["__eq__"](a, b) is True
    if not is_equal and isinstance(b, Body) and (_is_copy(a) or _is_copy(b)) and is_looking():
        now.path.wake(FORMS)
        now.path.wake(bodies.STEPS)
        now.path.doubt("it compares a body with another")
    return is_equal


def _fact(analysis: Analysis[Any], x: Tensor) -> Any:
    """Any answer at all. Those of ranges and of symmetry are then taken to be true."""
    path = now.path
    if (analysis, x) not in path.settled:
        fact: Any = Unknown(
            f"it rests on the analysis {analysis.name}, whose meaning is not stated"
        )
        if analysis is value_range:
            fact = literals.any_range(x.dtype)
        elif analysis is is_symmetric:
            fact = x.rank > 1 and path.either() and x.shape[-1] == x.shape[-2]
        elif analysis.function.__annotations__.get("return") in ("bool", bool):
            fact = path.either()
        path.settled[analysis, x] = fact
    return path.settled[analysis, x]


def _shadow(kind: type, convert: Callable[[Any], Any]) -> type:
    """`int` or `float` for a rule's module. Python insists that the real ones give real numbers."""

    class Shadow(type):
        dtype = np.dtype(kind)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, kind)

        def __call__(cls, *args: Any) -> Any:
            return convert(*args) if args and type(args[0]) in (Integer, Float) else kind(*args)

    return Shadow(kind.__name__, (kind,), {})


_SHADOWS = {
    "int": _shadow(int, lambda x: integer(x.term) if type(x) is Integer else int(x)),
    "float": _shadow(float, lambda x: Float(literals.scalar_of(x, DType.f64), is_python=True)),
    "len": lambda x: x.length() if type(x) is Unknown else len(x),
}
_OF_FLOATS: dict[str, Callable[[Any], Any]] = {
    "frexp": lambda x: (literals.mantissa(x), Unknown("it needs a literal's exponent")),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}


def _stand_ins() -> Iterator[tuple[Any, str, Any]]:
    for name in _SIMPLIFIER.split():
        yield sizes, name, getattr(indices, name)
    yield types, "estimate", indices.estimate
    yield reshapes, "groups", reshapes.groups.__wrapped__
    yield reshapes, "source_index", indices.reshaped
    yield reshapes, "box_before", indices.any_parts
    yield Span, "reached", staticmethod(indices.reached)
    yield Box, "__init__", indices.tidy_box
    for kind in _ATTRIBUTES:
        yield from ((kind, "__eq__", _attributes_equal), (kind, "__hash__", lambda _: 0))
    yield tensor, "_interned", _Tensors()
    yield tensor, "_key", lambda op, fields: (op, fields)
    yield tensor, "_check_parts", lambda x: None
    yield rule, "_tangled", lambda roots: set()  # It can only decline.
    yield Analysis, "__call__", _fact
    for owner, field in ((TensorType, "dtype"), (Scalar, "dtype"), (Body, "inputs")):
        yield owner, field, _waking(field)
    yield Scalar, "value", property(_value)
    for function in (_const, _node):
        yield scalar, function.__name__[1:], function
    yield from ((scalar, "_run", _run), (scalar, "_result_type", _result_type))
    yield from ((Body, "__call__", _call), (Body, "__eq__", _bodies_equal))
    yield from ((Body, "steps", property(_steps)), (Body, "combiner", property(_combiner)))
    for name in ("may_fail", "work"):
        yield Body, name, property(_real_body[name].func)
    for name, symbolic in _OF_FLOATS.items():
        yield math, name, partial(_either, getattr(math, name), symbolic)


def _either(real: Callable[[Any], Any], symbolic: Callable[[Any], Any], x: Any) -> Any:
    return (symbolic if type(x) in (Float, Integer) else real)(x)


class Symbolic:
    """Within it, rules run on symbols."""

    def __init__(self, reach: Reach | None = None) -> None:
        self._scopes = {
            id(f.__globals__): f.__globals__ for f in (reach.functions if reach else ())
        }
        self._undo = ExitStack()

    def __enter__(self) -> Symbolic:
        for owner, name, stand_in in list(_stand_ins()):
            self._undo.enter_context(patch.object(owner, name, stand_in, create=True))
        for scope in self._scopes.values():
            # A cache would carry an answer from one path to another.
            uncached = {
                name: f.__wrapped__ for name, f in scope.items() if hasattr(type(f), "cache_info")
            }
            shadows = {name: f for name, f in _SHADOWS.items() if name not in scope}
            self._undo.enter_context(patch.dict(scope, uncached | shadows))
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    @contextmanager
    def suspended(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
