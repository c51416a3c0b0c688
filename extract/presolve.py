"""Shrinks an extraction problem and splits it into independent parts, keeping its optimum."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from eqsat.extraction import Node, Problem

_MAX_BIT_SET_CLASSES = 40_000
"""What each class always needs is a bit set, so its memory is quadratic."""


@dataclass(frozen=True)
class Part:
    problem: Problem
    origins: list[int]
    """The whole problem's number for each node."""


class Presolved:
    """A best choice for the whole is `fixed` together with a best choice for each of `parts`."""

    def __init__(self, problem: Problem, deadline: float) -> None:
        self.problem = problem
        self.origins = list(range(len(problem.nodes)))
        self.fixed: list[int] = []
        """Nodes of the whole problem."""
        self.paid = 0.0
        """What every choice costs, beyond its parts."""
        self._drop_unusable()
        while time.monotonic() < deadline:
            before = self._size()
            self._fix_free_classes()
            self._inline_single_nodes()
            self._drop_unusable()
            if self.problem.class_count <= _MAX_BIT_SET_CLASSES:
                self._drop_dominated(deadline)
            self._detach_roots()
            self._drop_unusable()
            if self._size() == before:
                break

    def parts(self) -> list[Part]:
        """The connected pieces, smallest first."""
        problem, seen, found = self.problem, set[int](), []
        for root in problem.roots:
            classes, pending = [], [root]
            while pending:
                if (eclass := pending.pop()) not in seen:
                    seen.add(eclass)
                    classes.append(eclass)
                    pending += problem.children[eclass]
                    pending += [problem.nodes[k].eclass for k in problem.users[eclass]]
            if classes:
                found.append(self._part(sorted(classes)))
        return sorted(found, key=lambda part: len(part.origins))

    def _size(self) -> tuple[int, int]:
        return len(self.origins), sum(len(node.children) for node in self.problem.nodes)

    def _part(self, classes: list[int]) -> Part:
        """These classes, numbered in this order, with the nodes that use no others."""
        number = {eclass: k for k, eclass in enumerate(classes)}
        nodes, origins = [], []
        for eclass in classes:
            for k in self.problem.members[eclass]:
                node = self.problem.nodes[k]
                if all(child in number and child != eclass for child in node.children):
                    children = tuple(sorted({number[child] for child in node.children}))
                    nodes.append(Node(number[eclass], children, node.cost, node.tie))
                    origins.append(self.origins[k])
        roots = tuple(number[c] for c in classes if c in self.problem.root_set)
        return Part(Problem(nodes, len(classes), roots), origins)

    def _rewrite(self, change: Callable[[int, Node], Node | None], roots: list[int]) -> None:
        changed = [change(k, node) for k, node in enumerate(self.problem.nodes)]
        self.origins = [origin for origin, node in zip(self.origins, changed) if node]
        nodes = [node for node in changed if node]
        self.problem = Problem(nodes, self.problem.class_count, tuple(roots))

    def _drop_unusable(self) -> None:
        """Keep what the roots reach and has a finite term, numbered from the leaves up."""
        problem, reached = self.problem, set[int]()
        grounded = problem.grounded(lambda node: True)
        pending = list(problem.roots)
        while pending:
            if (eclass := pending.pop()) not in reached:
                reached.add(eclass)
                pending += problem.children[eclass]
        part = self._part([eclass for eclass in grounded if eclass in reached])
        self.problem, self.origins = part.problem, part.origins

    def _fix_free_classes(self) -> None:
        problem = self.problem
        free = problem.grounded(lambda node: node.cost == 0)
        self.fixed += [self.origins[k] for k in free.values()]

        def change(k: int, node: Node) -> Node | None:
            children = tuple(child for child in node.children if child not in free)
            return None if node.eclass in free else Node(node.eclass, children, *node[2:])

        self._rewrite(change, [root for root in problem.roots if root not in free])

    def _inline_single_nodes(self) -> None:
        """Fold a class with no choice into its users, where that cannot count its cost twice."""
        problem = self.problem
        inlined: dict[int, Node] = {}

        def expand(node: Node) -> Node:
            if inlined.keys().isdisjoint(node.children):
                return node
            parts = [inlined[child] for child in node.children if child in inlined]
            children = {child for child in node.children if child not in inlined}
            children.update(*(part.children for part in parts))
            cost = node.cost + sum(part.cost for part in parts)
            return Node(node.eclass, tuple(children), cost, node.tie + sum(p.tie for p in parts))

        for eclass, members in enumerate(problem.members):
            if len(members) == 1 and eclass not in problem.root_set:
                node = expand(problem.nodes[members[0]])
                has_one_user = len({problem.nodes[k].eclass for k in problem.users[eclass]}) == 1
                if len(node.children) <= 16 if has_one_user else _is_alias(node):
                    inlined[eclass] = node
                    self.fixed.append(self.origins[members[0]])
        roots = list(problem.roots)
        self._rewrite(lambda k, node: None if node.eclass in inlined else expand(node), roots)

    def _drop_dominated(self, deadline: float) -> None:
        """Drop nodes that always close a cycle, or cost more and need more than a sibling.

        Classes that the roots always need become roots.
        """
        problem = self.problem
        always = _always_needed(problem, deadline)
        if always is None:
            return
        kept: set[int] = set()
        for eclass, members in enumerate(problem.members):
            rivals: list[int] = []
            for k in sorted(members, key=lambda k: _preference(problem.nodes[k])):
                children = problem.nodes[k].children
                needs = _union(always, children)
                if not needs >> eclass & 1 and all(rival & needs != rival for rival in rivals):
                    kept.add(k)
                    if len(rivals) < 256:
                        rivals.append(sum(1 << child for child in children))
        roots = list(_ones(_union(always, problem.roots)))
        self._rewrite(lambda k, node: node if k in kept else None, roots)

    def _detach_roots(self) -> None:
        """A root is paid for anyway, so an edge to it matters only where it could close a cycle."""
        problem = self.problem
        component, least = problem.components, defaultdict[int, float](float)
        for root in problem.roots:
            least[root] = min(problem.nodes[k].cost for k in problem.members[root])
        self.paid += sum(least.values())

        def change(k: int, node: Node) -> Node:
            children = tuple(
                child
                for child in node.children
                if child not in problem.root_set or component[child] == component[node.eclass]
            )
            return Node(node.eclass, children, node.cost - least[node.eclass], node.tie)

        self._rewrite(change, list(problem.roots))


def _is_alias(node: Node) -> bool:
    return node.cost == 0 and len(node.children) <= 2


def _preference(node: Node) -> tuple[float, int, int]:
    return node.cost, len(node.children), node.tie


def _union(sets: list[int], classes: tuple[int, ...]) -> int:
    bits = 0
    for eclass in classes:
        bits |= sets[eclass]
    return bits


def _ones(bits: int) -> Iterator[int]:
    return (k for k, digit in enumerate(reversed(bin(bits))) if digit == "1")


def _always_needed(problem: Problem, deadline: float) -> list[int] | None:
    """For each class, the bit set of the classes that all its terms contain. None if time is up."""
    always = [-1] * problem.class_count
    stale = set(range(problem.class_count))
    while stale:
        if time.monotonic() > deadline:
            return None
        for eclass in sorted(stale):
            stale.remove(eclass)
            bits = -1
            for k in problem.members[eclass]:
                bits &= _union(always, problem.nodes[k].children)
            bits |= 1 << eclass
            if bits != always[eclass]:
                always[eclass] = bits
                stale.update(problem.nodes[k].eclass for k in problem.users[eclass])
    return always
