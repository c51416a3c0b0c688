"""Local search: change one class's node at a time, while that lowers the shared cost."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping

from eqsat.extraction.problem import Problem

_PASSES = 5
_LOOKAHEAD = 1


def improve(
    problem: Problem, choices: Mapping[int, int], time_limit: float = math.inf
) -> dict[int, int]:
    """A choice for every class, which costs no more than `choices`, and breaks ties no worse."""
    deadline = time.monotonic() + time_limit
    best, idle = dict(choices), 0
    for turn in range(_PASSES):
        # A swap brings in the cheapest trees. While all that is needed now is free they lean on it,
        # and no swap can drop it, so every other pass makes them pay for what they keep alive.
        needed = problem.needed(best)
        kept = [best[eclass] for eclass in needed]
        prices = _upkeep(problem, kept) if turn % 2 else dict.fromkeys(kept, 0.0)
        search = _Search(problem, problem.trees_around(prices), needed)
        best, changed = search.choices, False
        for eclass in reversed(needed):
            if time.monotonic() > deadline:
                return best
            for k in problem.members[eclass]:
                if search.references[eclass] and k != best[eclass]:
                    changed |= search.try_node(k)
        if (idle := 0 if changed else idle + 1) == 2:
            break
    return best


def _upkeep(problem: Problem, kept: list[int]) -> dict[int, float]:
    """What each node costs, with those that serve it alone. `kept` has children first."""
    nodes = [problem.nodes[k] for k in kept]
    users = Counter(child for node in nodes for child in set(node.children))
    total: dict[int, float] = {}
    for node in nodes:
        own = (total[child] for child in set(node.children) if users[child] == 1)
        total[node.eclass] = node.cost + sum(own)
    return dict(zip(kept, total.values()))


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
