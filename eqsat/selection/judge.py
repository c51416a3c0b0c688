"""Prices candidates by their real plans, so that no rule or extractor makes a program worse."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eqsat.errors import Error
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.planner.plan import Plan, make_plan
from eqsat.selection import ties
from eqsat.selection.cost import CostModel
from eqsat.selection.pricing import Priced

_SWAP_BUDGET = 1500
"""How many ops may be planned, over all the swaps tried. It is no time, so results repeat."""


@dataclass(frozen=True, eq=False)
class Candidate:
    program: Program
    plan: Plan
    cost: float
    ties: tuple[int, ...]
    choices: Mapping[int, int] | None = None

    @property
    def rank(self) -> tuple[float, tuple[int, ...]]:
        # Sums of the same prices in another order must tie.
        return float(f"{self.cost:.9e}"), self.ties


def assess(
    program: Program, model: CostModel, choices: Mapping[int, int] | None = None
) -> Candidate:
    plan = make_plan(program.roots)
    return Candidate(
        program, plan, float(model.plan_cost(plan)), ties.measure(program.roots), choices
    )


def candidates(
    given: Program, priced: Priced, choices: Mapping[int, int], model: CostModel, deadline: float
) -> list[Candidate]:
    """The extractor's answer, and then others that differ from the best so far in one class."""
    problem = priced.problem

    def roots_of(choices: Mapping[int, int]) -> Sequence[Tensor]:
        built = priced.build(choices)
        return tuple(built[root] for root in problem.roots)

    best = assess(given.with_roots(roots_of(choices)), model, choices)
    found, seen, budget = [best], {best.program.roots}, _SWAP_BUDGET
    if best.plan.ops * 10 > budget:
        return found
    current = problem.cheapest_trees(choices[c] for c in problem.needed(choices))
    pending = [k for eclass in problem.needed(current) for k in problem.members[eclass]]
    tried = 0
    while pending and budget > 0 and tried < _SWAP_BUDGET and time.monotonic() < deadline:
        k, tried = pending.pop(), tried + 1
        swapped = {**current, problem.nodes[k].eclass: k}
        try:
            roots = roots_of(swapped)
        except Error:
            continue  # The swap closes a cycle.
        if roots not in seen:
            seen.add(tuple(roots))
            found.append(assess(given.with_roots(roots), model, swapped))
            budget -= found[-1].plan.ops
            if found[-1].rank < best.rank:
                best, current = found[-1], swapped
                pending = [k for eclass in problem.needed(current) for k in problem.members[eclass]]
    return found
