"""Builds every instance of a pattern up to a rank, from the root down, with symbolic sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, NoReturn, cast

from eqsat.ir.attributes import (
    Einsum,
    replaced,
)
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Call, Expr, Symbol
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import TensorType
from eqsat.proving import indices, terms
from eqsat.proving.context import Impossible
from eqsat.proving.drafts import DRAFTS, Choices, Fields, any_op
from eqsat.proving.integers import Integer, term_of
from eqsat.proving.paths import now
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
    Some,
    Variable,
)
from eqsat.support.errors import IllTyped

UNSEEN = "unseen"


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


class Instance(Choices):
    """One choice of ops and axes."""

    def __init__(self, wanted: Sequence[Any], rank: int, limits: dict[str, None]) -> None:
        super().__init__(rank, limits)
        self.named: dict[str, Tensor] = {}
        self.is_below_root = False
        try:
            self.roots = tuple(self.tensor(p, self.any_type(), "") for p in wanted)
        except IllTyped:
            raise Impossible from None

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

    def op(self, pattern: OpPattern, of: TensorType, suffix: str) -> Tensor:
        op, parts = pattern.op, pattern.fields
        if op not in DRAFTS and op.infer is Tensor.infer:
            op = self.path.choose([own for own in DRAFTS if issubclass(own, op)])
            parts += (ANY,) * (len(op.field_names) - len(parts))
        given = dict(zip(op.field_names, parts))
        drawn = DRAFTS[op](self, of, given) if op in DRAFTS else any_op(self, op, of, given)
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
        return built if op in DRAFTS else self.typed(built, of)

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


def _operands(op: type[Tensor], fields: Sequence[Any]) -> list[Tensor]:
    lists = (
        [f] if kind == "one" else f
        for kind, f in zip(op.field_kinds, fields)
        if kind != "attribute"
    )
    return [x for found in lists for x in found]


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
