"""Prices candidates by their real plans, so that no rule or extractor makes a program worse."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from eqsat import backends
from eqsat.extraction import ties
from eqsat.extraction.cost import CostModel, checked
from eqsat.extraction.pricing import Priced
from eqsat.extraction.problem import InvalidChoices
from eqsat.ir.calling import close
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.loops.plan import Plan
from eqsat.schedule.lowering import lower

# These count work and not time, so that results repeat.
_SEARCHED_OPS = 80
"""In a larger program, planning the whole again for one change is not worth its time."""
_PLANNED_OPS = 800
_SWAPS = 600


@dataclass(frozen=True, eq=False)
class Candidate:
    """A program that equals the input, with its plan."""

    program: Program
    whole_plan: Plan
    """The plan of every function at once, which is what `cost` prices."""
    cost: float
    choices: Mapping[int, int] | None
    """None for the input."""
    stored: frozenset[Tensor]
    """What the planner was told to store, besides what it would by itself."""

    @cached_property
    def rank(self) -> tuple[float, tuple[int, ...]]:
        # Sums of the same prices in another order must tie.
        return float(f"{self.cost:.9e}"), ties.measure(self.program.roots)

    @cached_property
    def plan(self) -> Plan:
        """The plan that runs: the entry function's, with its globals resolved."""
        is_plain = len(self.program.functions) == 1 and not self.program.globals
        return self.whole_plan if is_plain else entry_plan(self.program, self.stored)

    def compile(self) -> Callable[..., Any]:
        """The plan on the native back end."""
        return backends.compile_program(self.program, self.plan, "native", None)


def entry_plan(program: Program, stored: frozenset[Tensor]) -> Plan:
    # Riding along as effects, the stored tensors have their globals resolved too.
    functions, entry = list(program.functions), program.entry
    functions[program.entry_index] = replace(entry, effects=(*entry.effects, *stored))
    closed = close(replace(program, functions=tuple(functions))).results
    return lower(closed[: len(entry.roots)], None, frozenset(closed[len(entry.roots) :])).plan


class Judge:
    def __init__(self, given: Program, priced: Priced, model: CostModel) -> None:
        self.given, self.priced, self.model = given, priced, model
        self.seen: dict[tuple[tuple[Tensor, ...], frozenset[Tensor]], Candidate] = {}
        self.original = self._planned(given.roots, None, frozenset())

    def assess(self, choices: Mapping[int, int], *, as_stored: bool = False) -> Candidate:
        """The chosen program. With `as_stored`, what the choices store is stored."""
        built = self.priced.build(choices)
        roots = tuple(built[root] for root in self.priced.problem.roots)
        stored = self.priced.stored(built).difference(roots) if as_stored else frozenset()
        return self._planned(roots, choices, stored)

    def ranked(self) -> list[Candidate]:
        """All that were assessed, best first. The input wins a tie."""
        return sorted(self.seen.values(), key=lambda candidate: candidate.rank)

    def search_around(self, choices: Mapping[int, int], deadline: float) -> None:
        """Assess programs that differ from the best so far in one class, likeliest first."""
        best, problem = self.assess(choices), self.priced.problem
        if best.whole_plan.ops > _SEARCHED_OPS or time.monotonic() > deadline:
            return
        self.assess(choices, as_stored=True)
        current = problem.cheapest_trees(choices[c] for c in problem.needed(choices))
        ops_left, swaps_left = _PLANNED_OPS, _SWAPS
        while swaps_left > 0:
            swaps = [
                k for c in problem.needed(current) for k in problem.members[c] if k != current[c]
            ][-swaps_left:]
            swaps_left -= len(swaps)
            priced = sorted((self._additive_cost(current, k), k) for k in swaps)
            for k in (k for cost, k in priced if cost < math.inf):
                if ops_left <= 0 or time.monotonic() > deadline:
                    return
                known, swapped = len(self.seen), {**current, problem.nodes[k].eclass: k}
                candidate = self.assess(swapped)
                ops_left -= candidate.whole_plan.ops * (len(self.seen) - known)
                if candidate.rank < best.rank:
                    best, current = candidate, swapped
                    break
            else:
                return

    def _additive_cost(self, current: dict[int, int], k: int) -> float:
        eclass = self.priced.problem.nodes[k].eclass
        old, current[eclass] = current[eclass], k
        try:
            return self.priced.problem.cost(current)
        except InvalidChoices:
            return math.inf
        finally:
            current[eclass] = old

    def _planned(
        self,
        roots: tuple[Tensor, ...],
        choices: Mapping[int, int] | None,
        stored: frozenset[Tensor],
    ) -> Candidate:
        if (roots, stored) not in self.seen:
            plan, program = lower(roots, None, stored).plan, self.given.with_roots(roots)
            cost = checked(self.model.plan_cost, plan)
            self.seen[roots, stored] = Candidate(program, plan, cost, choices, stored)
        return self.seen[roots, stored]
