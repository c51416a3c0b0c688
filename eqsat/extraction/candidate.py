"""A candidate: a program that equals the input, with a schedule and its plan."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from eqsat import backends
from eqsat.extraction import ties
from eqsat.ir.calling import close
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.loops.plan import Plan
from eqsat.schedule.lowering import Scheduled, lower
from eqsat.schedule.proposals import Parts, Proposal, attempt
from eqsat.schedule.schedule import CHOICES, Schedule


@dataclass(frozen=True, eq=False)
class Candidate:
    program: Program
    whole_plan: Plan
    """The plan of every function at once, which is what `cost` prices."""
    cost: float
    choices: Mapping[int, int] | None
    """None for the input, and for a program that was forced."""
    stored: frozenset[Tensor]
    """What the extractor asked to have stored, besides what would be anyway."""
    _price: Callable[[Plan], float] = field(default=lambda _: 0.0, repr=False)
    _entry: Scheduled | None = field(default=None, repr=False)

    @cached_property
    def rank(self) -> tuple[float, tuple[int, ...]]:
        # Sums of the same prices in another order must tie.
        return float(f"{self.cost:.9e}"), ties.measure(self.program.roots)

    @cached_property
    def scheduled(self) -> Scheduled:
        return self._entry or lower_entry(self.program, stored=self.stored)

    @property
    def plan(self) -> Plan:
        """The plan that runs: the entry function's, with its globals resolved."""
        return self.scheduled.plan

    @property
    def schedule(self) -> Schedule:
        return self.scheduled.schedule

    def proposals(self, keys: Collection[str] | None = None) -> list[Proposal]:
        """Changes to these choices of the schedule that are worth a try, or to any."""
        found = Parts(self.scheduled).proposals(CHOICES if keys is None else keys)
        return [proposal for proposal, _ in found]

    def changed(self, proposals: Iterable[Proposal]) -> Candidate:
        """The candidate with those of the proposals that fit."""
        return self.under(attempt(self.scheduled, proposals, insist=False) or self.scheduled)

    def under(self, scheduled: Scheduled) -> Candidate:
        cost, whole = self._price(scheduled.plan), scheduled.plan
        if self.whole_plan is not self.plan:
            cost, whole = max(0.0, self.cost + cost - self._price(self.plan)), self.whole_plan
        return replace(self, whole_plan=whole, cost=cost, _entry=scheduled)

    def compile(self) -> Callable[..., Any]:
        """The plan on the native back end."""
        return backends.compile_program(self.program, self.plan, "native", None)


def lower_entry(
    program: Program, schedule: Schedule | None = None, stored: Collection[Tensor] = ()
) -> Scheduled:
    # Riding along as effects, the stored tensors have their globals resolved too.
    functions, entry = list(program.functions), program.entry
    functions[program.entry_index] = replace(entry, effects=(*entry.effects, *stored))
    closed = close(replace(program, functions=tuple(functions))).results
    count = len(closed) - len(stored)
    return lower(closed[:count], schedule, frozenset(closed[count:]))
