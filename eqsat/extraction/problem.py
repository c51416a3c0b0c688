"""The extraction problem: choose a node for each class that the roots need, with no cycle."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

from eqsat.ir.graph import postorder
from eqsat.support.errors import Error


class Node(NamedTuple):
    eclass: int
    children: tuple[int, ...]
    """Classes."""
    cost: float
    tie: int = 0
    """Among choices of one cost, a smaller sum of these is better."""


class InvalidChoices(Error):
    def __init__(self, fault: str, eclass: int) -> None:
        super().__init__(fault, eclass)
        self.fault, self.eclass = fault, eclass

    def __str__(self) -> str:
        return f"{self.fault} {self.eclass}"


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """Classes are numbered from 0, and nodes by their position. Costs are not negative."""

    nodes: Sequence[Node]
    class_count: int
    roots: tuple[int, ...]

    @cached_property
    def root_set(self) -> frozenset[int]:
        return frozenset(self.roots)

    @cached_property
    def children(self) -> list[list[int]]:
        """The classes that each class's nodes use."""
        return [[c for k in ks for c in self.nodes[k].children] for ks in self.members]

    @cached_property
    def members(self) -> list[list[int]]:
        """The nodes of each class."""
        found: list[list[int]] = [[] for _ in range(self.class_count)]
        for k, node in enumerate(self.nodes):
            found[node.eclass].append(k)
        return found

    @cached_property
    def users(self) -> list[list[int]]:
        """The nodes that have each class as a child."""
        found: list[list[int]] = [[] for _ in range(self.class_count)]
        for k, node in enumerate(self.nodes):
            for child in set(node.children):
                found[child].append(k)
        return found

    @cached_property
    def components(self) -> list[int]:
        """Each class's strongly connected component. A cycle stays within one."""
        component = [-1] * self.class_count
        for start in reversed(postorder(range(self.class_count), self.children.__getitem__)):
            pending = [start]
            while pending:
                if component[c := pending.pop()] < 0:
                    component[c] = start
                    pending += [self.nodes[k].eclass for k in self.users[c]]
        return component

    def needed(self, choices: Mapping[int, int]) -> list[int]:
        """The classes that the roots reach, children first. Raises on a gap or a cycle."""

        def children(eclass: int) -> tuple[int, ...]:
            k = choices.get(eclass)
            if k is None or not 0 <= k < len(self.nodes) or self.nodes[k].eclass != eclass:
                raise InvalidChoices("the choices have no node of the needed e-class", eclass)
            return self.nodes[k].children

        order = postorder(self.roots, children)
        position = {eclass: k for k, eclass in enumerate(order)}
        for eclass in order:
            if any(position[child] >= position[eclass] for child in children(eclass)):
                raise InvalidChoices("the choices have a cycle through e-class", eclass)
        return order

    def cost(self, choices: Mapping[int, int]) -> float:
        """The cost with each needed class counted once."""
        return sum(self.nodes[choices[eclass]].cost for eclass in self.needed(choices))

    def grounded(self, allows: Callable[[Node], bool]) -> dict[int, int]:
        """A node for each class that has a finite term of allowed nodes, children first."""
        nodes, waiting = self.nodes, list(self._child_counts)
        ready = [k for k, count in enumerate(waiting) if not count]
        choices: dict[int, int] = {}
        for k in ready:
            if (eclass := nodes[k].eclass) not in choices and allows(nodes[k]):
                choices[eclass] = k
                for user in self.users[eclass]:
                    waiting[user] -= 1
                    if not waiting[user]:
                        ready.append(user)
        return choices

    @cached_property
    def _owners(self) -> list[int]:
        return [node.eclass for node in self.nodes]

    @cached_property
    def _child_counts(self) -> list[int]:
        return [len(set(node.children)) for node in self.nodes]

    def bottom_up(
        self,
        price: Callable[[int], tuple[float, float]],
        settle: Callable[[int, tuple[float, float]], None],
        given: Iterable[int] = (),
    ) -> dict[int, int]:
        """Settle each class on its cheapest node, cheapest class first, so that no cycle forms.

        `price` is asked about a node once all its children are settled, and `settle` is told each
        node that wins. The nodes in `given` win at no cost.
        """
        owner, users, waiting = self._owners, self.users, list(self._child_counts)
        ready = [((-1.0, 0.0), k) for k in given]
        is_open = [True] * self.class_count
        for _, k in ready:
            is_open[owner[k]] = False
        ready += [(price(k), k) for k, count in enumerate(waiting) if not count]
        heapq.heapify(ready)
        leading: dict[int, tuple[tuple[float, float], int]] = {}
        choices: dict[int, int] = {}
        while ready:
            key, k = heapq.heappop(ready)
            if (eclass := owner[k]) in choices:
                continue
            choices[eclass], is_open[eclass] = k, False
            settle(k, key if key[0] >= 0 else (0.0, 0.0))
            for user in users[eclass]:
                waiting[user] -= 1
                if not waiting[user] and is_open[above := owner[user]]:
                    offer = price(user), user
                    if offer <= leading.get(above, offer):
                        leading[above] = offer
                        heapq.heappush(ready, offer)
        if any(root not in choices for root in self.roots):
            raise Error("the e-graph has no choice without a cycle")
        return choices

    def cheapest_trees(self, given: Iterable[int] = (), share: float = 0.0) -> dict[int, int]:
        """The best node of every class if sharing is ignored.

        The `given` nodes are kept. Using one costs `share` of its own cost, and nothing below it.
        """
        return self.trees_around({k: share * self.nodes[k].cost for k in given})

    def trees_around(self, kept: Mapping[int, float]) -> dict[int, int]:
        """`cheapest_trees`, given the price of using each node that is kept."""
        nodes, best = self.nodes, [(0.0, 0.0)] * self.class_count

        def price(k: int) -> tuple[float, float]:
            _, children, cost, own_tie = nodes[k]
            tie = float(own_tie)
            for child in children:
                below = best[child]
                cost, tie = cost + below[0], tie + below[1]
            return cost, tie

        def settle(k: int, key: tuple[float, float]) -> None:
            best[nodes[k].eclass] = (kept[k], 0.0) if k in kept else key

        return self.bottom_up(price, settle, kept)


@dataclass(frozen=True)
class Solution:
    choices: Mapping[int, int]
    """A node for each class that is needed, at least."""
    lower_bound: float = 0.0
    optimal: bool = False


class Extractor(Protocol):
    def __call__(self, problem: Problem, time_limit: float) -> Solution: ...
