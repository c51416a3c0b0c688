"""Prices candidates by their real plans, so that no rule or extractor makes a program worse."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from functools import partial

from eqsat.extraction.candidate import Candidate
from eqsat.extraction.cost import CostModel, checked
from eqsat.extraction.pricing import Priced
from eqsat.extraction.problem import InvalidChoices
from eqsat.ir.control import Trimmed, free_names
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.schedule.lowering import lower

# These count work and not time, so that results repeat.
_SEARCHED_OPS = 80
"""In a larger program, planning the whole again for one change is not worth its time."""
PLANNED_OPS = 800
_SWAPS = 600


class Judge:
    def __init__(self, given: Program, priced: Priced, model: CostModel) -> None:
        self.given, self.priced, self.model = given, priced, model
        self.seen: dict[tuple[tuple[Tensor, ...], frozenset[Tensor]], Candidate] = {}
        self.original = self.plan(given.roots)

    def assess(self, choices: Mapping[int, int], *, as_stored: bool = False) -> Candidate:
        """The chosen program. With `as_stored`, what the choices store is stored."""
        built = self.priced.build(choices)
        roots = tuple(built[root] for root in self.priced.problem.roots)
        if self.priced.bound and any(self.priced.bound & free_names(root) for root in roots):
            return self.original  # A rule has equated values of unrelated loops.
        stored = self.priced.stored(built).difference(roots) if as_stored else frozenset()
        return self.plan(roots, choices, stored)

    def ranked(self) -> list[Candidate]:
        """All that were assessed, best first. The input wins a tie."""
        return sorted(self.seen.values(), key=lambda candidate: candidate.rank)

    def search_around(self, choices: Mapping[int, int], deadline: float, wanted: int = 0) -> None:
        """Assess programs that differ from the best so far in one class, likeliest first.

        However large they are, it goes on until it has seen `wanted` programs.
        """
        best, problem = self.assess(choices), self.priced.problem
        is_small = best.whole_plan.ops <= _SEARCHED_OPS
        if not (is_small or wanted) or time.monotonic() > deadline:
            return
        if is_small:
            self.assess(choices, as_stored=True)
        current = problem.cheapest_trees(choices[c] for c in problem.needed(choices))
        ops_left, swaps_left = PLANNED_OPS * is_small, _SWAPS
        while swaps_left > 0:
            swaps = [
                k for c in problem.needed(current) for k in problem.members[c] if k != current[c]
            ][-swaps_left:]
            swaps_left -= len(swaps)
            priced = sorted((self._additive_cost(current, k), k) for k in swaps)
            for k in (k for cost, k in priced if cost < math.inf):
                if (ops_left <= 0 and len(self.seen) >= wanted) or time.monotonic() > deadline:
                    return
                known, swapped = len(self.seen), self._swapped(current, k)
                candidate = self.assess(swapped)
                ops_left -= candidate.whole_plan.ops * (len(self.seen) - known)
                if candidate.rank < best.rank:
                    best, current = candidate, swapped
                    break
            else:
                return

    def _swapped(self, current: dict[int, int], k: int) -> dict[int, int]:
        """With node `k`. Other classes then take up what it brings in, where that is cheaper."""
        problem = self.priced.problem
        swapped = {**current, problem.nodes[k].eclass: k}
        before, cost = set(problem.needed(current)), problem.cost(swapped)
        for new in [c for c in problem.needed(swapped) if c not in before]:
            for user in problem.users[new]:
                eclass = problem.nodes[user].eclass
                is_free = eclass in before and swapped[eclass] not in (k, user)
                if is_free and (lower := self._additive_cost(swapped, user)) < cost:
                    swapped[eclass], cost = user, lower
        return swapped

    def _additive_cost(self, current: dict[int, int], k: int) -> float:
        eclass = self.priced.problem.nodes[k].eclass
        old, current[eclass] = current[eclass], k
        try:
            return self.priced.problem.cost(current)
        except InvalidChoices:
            return math.inf
        finally:
            current[eclass] = old

    def plan(
        self,
        roots: tuple[Tensor, ...],
        choices: Mapping[int, int] | None = None,
        stored: frozenset[Tensor] = frozenset(),
    ) -> Candidate:
        if (roots, stored) not in self.seen:
            whole, program = lower(roots, None, stored), self.given.with_roots(roots)
            price = partial(checked, self.model.plan_cost)
            is_closed = not program.globals and not any(isinstance(x, Trimmed) for x in roots)
            entry = whole if len(program.functions) == 1 and is_closed else None
            self.seen[roots, stored] = Candidate(
                program, whole.plan, price(whole.plan), choices, stored, price, entry
            )
        return self.seen[roots, stored]
