"""Identities: rules on scalar ops, which hold across generics and within a body alike."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Unpack

from eqsat.ir import scalar
from eqsat.ir.compute import Generic, element, generic
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor
from eqsat.rewrite import patterns
from eqsat.rewrite.patterns import ANY, OpPattern
from eqsat.rewrite.rule import Case, Declined, Options, Rewrite, Rule, declaration
from eqsat.support.errors import Error


def identity(pattern: Tensor, **options: Unpack[Options]) -> Callable[[Rewrite], Rule]:
    """Like `rule`, for scalar ops alone. It also applies to the steps of a longer body."""
    return declaration(Identity, [pattern], options)


@dataclass(frozen=True, eq=False)
class InBodies(Case):
    """The case for a body of several steps, which applies `inner` to each."""

    inner: Case

    @property
    def place(self) -> str:
        return self.inner.place


class Identity(Rule):
    @property
    def spelled_cases(self) -> list[Case]:
        return [case for case in self.cases if not isinstance(case, InBodies)]

    def also(self, *pattern: Tensor) -> Callable[[Rewrite], Rule]:
        def add(function: Rewrite) -> Rule:
            case = Rule.also(self, *pattern)(function).cases[-1]
            ops = [part for part in patterns.parts(pattern) if isinstance(part, OpPattern)]
            if len(pattern) > 1 or not all(op.op is Generic for op in ops):
                raise Error(f"{case.place}: the identity {self.name} may match only scalar ops")

            def may_match(op: Generic) -> bool:
                return len(op.body.steps) > 1 and any(_matches(case, x) for x in _steps(op))

            def within(it: Generic) -> Tensor:
                return self._within(case, it)

            whole = OpPattern(Generic, (ANY, ANY), may_match)
            self.cases.append(InBodies((whole,), within, ("it",), case))
            return self

        return add

    def _require_level(self, case: Case, bound: dict[str, Any]) -> None:
        if not isinstance(case, InBodies):
            super()._require_level(case, bound)

    def _within(self, case: Case, op: Generic) -> Tensor:
        """Each step is a generic of its own while the case is tried on it."""
        reasons: list[Declined] = []

        def rewritten(step: Tensor) -> Tensor:
            try:
                return self.apply(case, [step])[0] if _matches(case, step) else step
            except Declined as reason:
                reasons.append(reason)
                return step

        *_, last = _apart(op, rewritten)
        if (result := generic(fused(last, op.xs), op.shape)) is op and reasons:
            raise reasons[0]
        return result


def _matches(case: Case, x: Tensor) -> bool:
    return next(patterns.match(case.patterns, (x,), {}), None) is not None


def _apart(op: Generic, change: Callable[[Tensor], Tensor] = lambda x: x) -> Iterator[Tensor]:
    """A generic for each step of the body, as `change` leaves it."""
    new: dict[Scalar, Scalar] = {}
    for s in scalar.walk([op.expression]):
        new[s] = s
        if s.args:
            value = scalar.apply(s.op, *(new[a] for a in s.args), to=s.dtype, detail=s.detail)
            yield (step := change(generic(value, op.shape)))
            new[s] = step.value if isinstance(step, Fill) else element(step)


@lru_cache(1)  # Every identity asks about one head in turn.
def _steps(op: Generic) -> list[Tensor]:
    return list(_apart(op))


def fused(root: Tensor, leaves: Sequence[Tensor]) -> Scalar:
    """The generics that make `root` of these leaves and any others, as one expression."""

    def parts(x: Tensor) -> tuple[Tensor, ...]:
        return x.xs if isinstance(x, Generic) and x not in leaves else ()

    new: dict[Tensor, Scalar] = {}
    for x in postorder([root], parts):
        new[x] = x.value if isinstance(x, Fill) else element(x)
        if isinstance(x, Generic) and parts(x):
            [new[x]] = x.body(*(new[y] for y in x.xs))
    return new[root]
