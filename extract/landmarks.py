"""Finds cuts for the ILP: sets of nodes of which every term of some class contains one.

Extraction is delete-free planning, with nodes for actions, and these are its action landmarks.
A choice that meets them all has no cycle. They also tighten the bound where there is no cycle.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from eqsat.extraction import Problem

TOLERANCE = 1e-6


class _Closure:
    """The classes that have a term made of the allowed nodes."""

    def __init__(self, problem: Problem) -> None:
        self.users = problem.users
        self.eclass = [node.eclass for node in problem.nodes]
        self.reached = [False] * problem.class_count
        # A node waits for each of its children, and for being allowed.
        self.waiting = [len(set(node.children)) + 1 for node in problem.nodes]

    def allow(self, k: int, avoiding: int = -1) -> bool:
        """Allow a node, unless that would reach the class `avoiding`."""
        self.waiting[k] -= 1
        if self.waiting[k] or self.reach(self.eclass[k], avoiding):
            return True
        self.waiting[k] += 1
        return False

    def reach(self, start: int, avoiding: int = -1) -> bool:
        reached, waiting, users = self.reached, self.waiting, self.users
        pending, added = [start], list[int]()
        while pending:
            eclass = pending.pop()
            if eclass == avoiding:
                for undone in added:
                    reached[undone] = False
                    for k in users[undone]:
                        waiting[k] += 1
                return False
            if not reached[eclass]:
                reached[eclass] = True
                added.append(eclass)
                for k in users[eclass]:
                    waiting[k] -= 1
                    if not waiting[k]:
                        pending.append(self.eclass[k])
        return True

    def landmark(self, target: int, nodes: Sequence[int]) -> list[int]:
        """Allow as many of `nodes` as leave `target` out of reach. The rest are a landmark."""
        saved = self.reached[:], self.waiting[:]
        found = [k for k in nodes if not self.reached[self.eclass[k]] and not self.allow(k, target)]
        self.reached, self.waiting = saved
        return found


def landmarks(
    problem: Problem, x: Sequence[float], targets: Iterable[int]
) -> Iterator[tuple[int, list[int]]]:
    """A landmark of little weight under `x` for each target that whole nodes do not give a term.

    Targets come from the leaves up. Each is taken for granted by those after it, so that their
    landmarks differ.
    """
    closure, others = _Closure(problem), []
    for k in sorted(range(len(x)), key=lambda k: (-round(x[k], 6), problem.nodes[k].cost)):
        if x[k] > 1 - TOLERANCE:
            closure.allow(k)
        else:
            others.append(k)
    for target in targets:
        if not closure.reached[target]:
            yield target, closure.landmark(target, others)
            closure.reach(target)
