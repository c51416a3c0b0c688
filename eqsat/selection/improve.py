"""Local search: change one class's node at a time, while that lowers the shared cost."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from eqsat.selection.problem import Problem

_MAX_PASSES = 3
_LOOKAHEAD = 1


def improve(
    problem: Problem, choices: Mapping[int, int], time_limit: float = math.inf
) -> dict[int, int]:
    """A choice for every class, which costs no more than `choices`, and breaks ties no worse."""
    deadline = time.monotonic() + time_limit
    best = dict(choices)
    # A swap brings in the cheapest trees. While all that is needed now is free they lean on it, and
    # no swap can drop it, so the middle phase makes them pay for what they use.
    for share in (0, 1, 0):
        for _ in range(_MAX_PASSES):
            needed = problem.needed(best)
            search = _Search(
                problem, problem.cheapest_trees((best[c] for c in needed), share), needed
            )
            best, changed = search.choices, False
            for eclass in reversed(needed):
                if time.monotonic() > deadline:
                    return best
                for k in problem.members[eclass]:
                    if search.references[eclass] and k != best[eclass]:
                        changed |= search.try_node(k)
            if not changed:
                break
    return best


class _Search:
    def __init__(self, problem: Problem, choices: dict[int, int], needed: list[int]) -> None:
        self.problem, self.nodes, self.choices = problem, problem.nodes, choices
        self.references = [0] * problem.class_count
        for eclass in [
            *problem.roots,
            *(c for n in needed for c in self.nodes[choices[n]].children),
        ]:
            self.references[eclass] += 1
        self.total = sum(self.nodes[choices[eclass]].cost for eclass in needed)
        # The dearest path into what is not needed now: a floor on what using a class would add.
        nodes, floor = self.nodes, [math.inf] * problem.class_count
        for eclass, k in choices.items():
            below = 0.0
            if not self.references[eclass]:
                for child in nodes[k].children:
                    if floor[child] > below:
                        below = floor[child]
                below += nodes[k].cost
            floor[eclass] = below
        self.floor = floor

    def try_node(self, k: int, depth: int = 0) -> bool:
        node = self.nodes[k]
        too_dear = any(self.floor[child] > self.total for child in node.children)
        if too_dear or self.closes_cycle(k):
            return False
        old = self.choices[node.eclass]
        unused = [child for child in node.children if not self.references[child]]
        (added, added_tie), (freed, freed_tie) = self.count(k, 1), self.count(old, -1)
        is_tie = math.isclose(added, freed, rel_tol=1e-12)
        self.choices[node.eclass] = k
        if added_tie < freed_tie and not depth if is_tie else added < freed:
            return True
        # Moving a view is free, and may open the way to a gain just below it.
        if is_tie and depth < _LOOKAHEAD:
            for child in unused:
                for other in self.problem.members[child]:
                    if other != self.choices[child] and self.try_node(other, depth + 1):
                        return True
        self.choices[node.eclass] = old
        self.count(old, 1)
        self.count(k, -1)
        return False

    def count(self, k: int, change: int) -> tuple[float, int]:
        """Take or drop node `k`'s references. Gives the cost of all that this takes or drops."""
        cost, tie, pending = 0.0, 0, [k]
        while pending:
            node = self.nodes[pending.pop()]
            cost, tie = cost + node.cost, tie + node.tie
            for child in node.children:
                self.references[child] += change
                if self.references[child] == (change > 0):
                    pending.append(self.choices[child])
        return cost, tie

    def closes_cycle(self, k: int) -> bool:
        target, component = self.nodes[k].eclass, self.problem.components
        pending, seen = list(self.nodes[k].children), set()
        while pending:
            eclass = pending.pop()
            if eclass == target:
                return True
            if component[eclass] == component[target] and eclass not in seen:
                seen.add(eclass)
                pending += self.nodes[self.choices[eclass]].children
        return False
