"""Draws instances of a pattern, from the root down, with parameters for its tensor variables."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from math import prod
from typing import Any, cast

from eqsat.checking.bodies import DTYPES
from eqsat.checking.draft_any import draft_any
from eqsat.checking.drafter import Drafter
from eqsat.checking.drafts import DRAFTS
from eqsat.checking.draws import Draws
from eqsat.checking.extents import Extents
from eqsat.checking.stand_ins import stand_in
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, IndexMap, Spread
from eqsat.ir.compute import Reduce, generic
from eqsat.ir.movement import Gather
from eqsat.ir.sources import Fill, Iota, Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType, TensorType
from eqsat.rewrite import patterns
from eqsat.rewrite.identities import fused
from eqsat.rewrite.patterns import (
    ANY,
    Each,
    Either,
    Having,
    Hole,
    Named,
    OpPattern,
    SingleOp,
    Some,
    Variable,
)
from eqsat.support.errors import IllTyped

_MOST_ELEMENTS = 600_000
_ATTEMPTS = 8
_RANKS = [1, 2, 0, 2, 2, 3, 3, 3, 4, 4, 5]


@dataclass(frozen=True)
class Instance:
    roots: tuple[Tensor, ...]
    sizes: dict[str, int]
    """The value of each dynamic size."""

    @cached_property
    def work(self) -> int:
        """Roughly how long an evaluation takes, in elements touched."""
        return sum(sizes.evaluate(_work(x), self.sizes) for x in walk(self.roots))


def _work(x: Tensor) -> sizes.Size:
    steps = 0 if x.fold_shape is None else sizes.product(x.fold_shape)
    if isinstance(x, Reduce):  # Its terms are its operands. In order, it takes a Python loop.
        return x.type.size + 300 * steps * (not x.body.combiner)
    return x.type.size + x.type.size * steps // 30


class Instances:
    """Draws instances of a rule's patterns. `numbers` are more extents and literals to try."""

    def __init__(
        self, roots: Sequence[Any], numbers: Sequence[float] = (), *, with_facts: bool = False
    ) -> None:
        self._roots, self._numbers, self._with_facts = tuple(roots), numbers, with_facts
        self._have_iotas = [
            any(isinstance(p, OpPattern) and p.op is Iota for p in patterns.parts(root))
            for root in roots
        ]

    def draw(self, draws: Draws) -> Instance | None:
        """Tensors that match the patterns, unless the choices turn out not to fit together."""
        builder = _Builder(draws, self._numbers, self._with_facts)
        try:
            tensors = tuple(map(builder.root, count(), self._roots, self._have_iotas))
        except IllTyped:
            return None
        if next(patterns.match(self._roots, tensors, {}), None) is None:
            return None
        return Instance(tensors, builder.extents.values)


class Bodies(Instances):
    """Instances of an identity's pattern, each as one generic with a longer body."""

    def draw(self, draws: Draws) -> Instance | None:
        if (apart := super().draw(draws)) is None:
            return None
        [root] = apart.roots
        value = fused(root, ())
        if not value.args or not any(arg.args for arg in value.args):
            value = scalar.convert(value, DType.f64 if value.dtype is not DType.f64 else DType.f32)
        return replace(apart, roots=(generic(value, root.shape),))


class _Builder:
    def __init__(self, draws: Draws, numbers: Sequence[float], with_facts: bool) -> None:
        self.draws, self.numbers, self.with_facts = draws, numbers, with_facts
        self.extents = Extents(draws, numbers)
        self.tensors: dict[str, Tensor] = {}
        self.attributes: dict[str, Any] = {}
        self.drafts: list[Tensor] = []
        self.first_scope: dict[type[Tensor], str] = {}
        self.unnamed = 0

    def root(self, number: int, pattern: Any, has_iota: bool) -> Tensor:
        draws = self.draws.within(f"type{number}", "type0" if number else None)
        ranks = _RANKS[:-1] if self.extents.scale == "roomy" else _RANKS
        shape = self.extents.shape(draws, draws.pick("rank", ranks))
        dtype = draws.pick("dtype", DTYPES)
        if has_iota and draws.chance("index", 0.5):
            dtype = DType.index
        return self.tensor(
            pattern, Hole(0, TensorType(shape, dtype)), _Place(f"root{number}", is_root=True)
        )

    def tensor(self, pattern: Any, wanted: Tensor, place: _Place) -> Tensor:
        """An instance of `pattern` with the type of `wanted`, and if it can, its attributes."""
        match pattern:
            case Variable("_", _):
                self.unnamed += 1
                return self.variable(f"t{self.unnamed}", wanted, place)
            case Variable(name, _):
                name += place.suffix
                return self.tensors.setdefault(name, self.variable(name, wanted, place))
            case Having(name, Variable("_", _)):
                draws = self.draws.within(place.path)
                found = stand_in(name, wanted.type, draws, is_known=True)
                return self.tensors.setdefault(name, found)
            case Named(name, inner):
                name += place.suffix
                if name not in self.tensors:
                    self.tensors[name] = self.tensor(inner, wanted, place)
                return self.tensors[name]
            case Either(options):
                option = self.draws.within(place.path).pick("option", options)
                return self.tensor(option, wanted, replace(place, path=f"{place.path}.o"))
            case OpPattern(op, fields) if op not in DRAFTS and op.infer is Tensor.infer:
                ops = [o for o in DRAFTS if issubclass(o, op)]
                if not ops:
                    raise op.missing("type")
                chosen = self.draws.within(place.path).pick("subclass", ops)
                rest = (ANY,) * (len(chosen.field_names) - len(fields))
                return self.tensor(OpPattern(chosen, fields + rest), wanted, place.then("s"))
            case OpPattern(op) if op.is_core and op not in DRAFTS:
                raise IllTyped(f"{op.__name__} cannot be evaluated")
            case OpPattern():
                return self.op(pattern, wanted, place)
        return cast(Tensor, pattern)

    def variable(self, name: str, wanted: Tensor, place: _Place) -> Tensor:
        if not self.with_facts or isinstance(wanted, Fill):
            return wanted if self.with_facts else Parameter(name, wanted.type)
        return stand_in(name, wanted.type, self.draws.within(place.path))

    def passing(self, pattern: OpPattern, wanted: Tensor, place: _Place) -> Tensor:
        """A draft that passes the pattern's test."""
        for attempt in range(_ATTEMPTS):
            with suppress(IllTyped):
                draft = self.draft(pattern, wanted, replace(place, path=place.path + "'" * attempt))
                if pattern.test is None or patterns.passes(pattern.test, draft):
                    return draft
        raise IllTyped("no draft passes the test")

    def op(self, pattern: OpPattern, wanted: Tensor, place: _Place) -> Tensor:
        draft = (self.passing if pattern.test else self.draft)(pattern, wanted, place)
        self.drafts.append(draft)
        fields = []
        for name, kind, part, field in zip(
            draft.field_names, draft.field_kinds, pattern.fields, draft.fields
        ):
            if kind == "one":
                field = self.tensor(part, field, place.then(name))
            elif kind == "many":
                limits = draft.table.shape if isinstance(draft, Gather) else ()
                field = self.operands(part, field, place.then(name), limits)
            elif isinstance(part, Variable) and part.name != "_":
                self.attributes.setdefault(part.name + place.suffix, field)
            fields.append(field)
        return pattern.op(*fields)

    def operands(
        self, pattern: Any, wanted: Sequence[Tensor], place: _Place, limits: Sequence[sizes.Size]
    ) -> tuple[Tensor, ...]:
        chosen = self.draws.within(place.path).pick("which", range(len(wanted)))
        found = []
        for k, x in enumerate(wanted):
            below = self.extents.value(limits[k]) if limits else place.below
            inner = _Place(f"{place.path}.{k}", place.suffix, below)
            part = pattern[k] if type(pattern) is tuple else ANY
            if isinstance(pattern, Some) and k == chosen:
                part = pattern.inner
            elif isinstance(pattern, Each | Variable):
                part = pattern.inner if isinstance(pattern, Each) else pattern
                inner = _Place(inner.path, f"{place.suffix}_{k}", below)
            found.append(self.tensor(part, x, inner))
        return tuple(found)

    def draft(self, pattern: OpPattern, wanted: Tensor, place: _Place) -> Tensor:
        op, given = pattern.op, self.given(pattern, place)
        own = self.draws.within(place.path)
        if type(wanted) is op and _agrees(wanted, given) and not own.chance("afresh", 0.15):
            return wanted
        if place.path.count(".") == 0:
            wanted = _with_fixed_shape(wanted, given)
        twin = self.first_scope.get(op)
        scope = f"{place.path}:{op.__name__}"
        self.first_scope.setdefault(op, scope)
        draws = self.draws.within(scope, twin if twin and not own.chance("unlike", 0.35) else None)
        self.require_small(wanted)
        drafter = Drafter(
            draws, self.extents, self.numbers, self.drafts, given, wanted, place.below
        )
        of_any_type = place.is_root and op not in DRAFTS
        draft = DRAFTS[op](drafter) if op in DRAFTS else draft_any(op, drafter, of_any_type)
        fits = type(draft) is op and (of_any_type or draft.type == wanted.type)
        if not fits or not _agrees(draft, given):
            raise IllTyped("the draft does not fit")
        draft.require(self.extents.value(_work(draft)) <= 2 * _MOST_ELEMENTS, "it is too slow")
        for operand in draft.operands:
            self.require_small(operand)
        return draft

    def given(self, pattern: OpPattern, place: _Place) -> dict[str, Any]:
        given = {}
        for name, kind, part in zip(pattern.op.field_names, pattern.op.field_kinds, pattern.fields):
            if kind == "many" and type(part) is tuple:
                given[name] = len(part)
            elif kind == "attribute" and isinstance(part, Variable):
                if part.name + place.suffix in self.attributes:
                    given[name] = self.attributes[part.name + place.suffix]
            elif kind == "attribute" and (
                isinstance(part, SingleOp) or not patterns.variables(part)
            ):
                given[name] = part
        return given

    def require_small(self, x: Tensor) -> None:
        extents = [self.extents.value(n) for n in x.shape]
        if min(extents, default=0) < 0 or prod(n or 1 for n in extents) > _MOST_ELEMENTS:
            raise IllTyped("it is too large")


@dataclass(frozen=True)
class _Place:
    path: str
    """Where in the pattern this is, which names its choices."""
    suffix: str = ""
    """Tells apart the copies of a variable under `each`."""
    below: int | None = None
    is_root: bool = False

    def then(self, step: str) -> _Place:
        return _Place(f"{self.path}.{step}", self.suffix, self.below)


def _agrees(draft: Tensor, given: dict[str, Any]) -> bool:
    return all(
        len(field) == given[name]
        if kind == "many"
        else next(patterns.match(given[name], field, {}), None) is not None
        for name, kind, field in zip(draft.field_names, draft.field_kinds, draft.fields)
        if name in given
    )


def _with_fixed_shape(wanted: Tensor, given: dict[str, Any]) -> Tensor:
    """A root takes the shape that a literal attribute dictates."""
    shapes = [x.shape for x in given.values() if isinstance(x, Box | Spread | IndexMap)]
    shape = given.get("dims", shapes[0] if shapes else wanted.shape)
    return Hole(0, TensorType(shape, wanted.dtype))
