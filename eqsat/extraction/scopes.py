"""For each e-class: its loops, how often it is computed, and whether it is updated in place."""

from __future__ import annotations

from eqsat.ir.closed import usual_trips
from eqsat.ir.control import Carried, Control, Loop, Yielded, free_in, free_names
from eqsat.ir.movement import Insert
from eqsat.ir.tensor import walk
from eqsat.rewrite.egraph import EGraph, ENode


class Scopes:
    def __init__(self, egraph: EGraph) -> None:
        self.trips: dict[str, int] = {}
        """How often each carried value, counter and size from data takes a new value."""
        for x in reversed(walk(egraph.program.roots)):
            if isinstance(x, Control):
                own = usual_trips(x.count, bool(x.tests)) if isinstance(x, Loop) else 1
                self.trips |= dict.fromkeys(x.bound, max(1, own) * self._most(free_names(x)))
        self._names: dict[int, frozenset[str]] = {}
        self.owned: set[int] = set()
        """The classes whose memory an insert can take over."""
        while self.trips and self._narrow(egraph):
            pass

    def _most(self, names: frozenset[str]) -> int:
        return max((self.trips.get(name, 1) for name in names), default=1)

    def _names_of(self, node: ENode) -> frozenset[str]:
        names = free_in(node.head, [self._names[child] for child in node.children])
        return names.intersection(self.trips)

    def _narrow(self, egraph: EGraph) -> bool:
        """A class depends on no more than any one of its nodes does."""
        before = dict(self._names), len(self.owned)
        for eclass, members in enumerate(egraph.classes):
            for node in members:
                if all(child in self._names for child in node.children):
                    names = self._names_of(node)
                    if names <= self._names.get(eclass, names):
                        self._names[eclass] = names
                if isinstance(node.head, Carried | Yielded) or self.takes_over(node):
                    self.owned.add(eclass)
        return before != (self._names, len(self.owned))

    def takes_over(self, node: ENode) -> bool:
        is_update = isinstance(node.head, Insert) or node.head.keeps_order
        return is_update and node.children[-1] in self.owned

    def times(self, eclass: int) -> int:
        return self._most(self._names[eclass]) if self.trips else 1

    def admits(self, node: ENode) -> bool:
        """Whether it can be computed wherever its class is used. `p - p` is 0 only in p's loop."""
        return not self.trips or self._names_of(node) <= self._names[node.eclass]
