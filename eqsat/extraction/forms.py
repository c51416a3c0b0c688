"""The other forms of each value around one program of an e-graph, with each op priced alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from eqsat.extraction.pricing import FUSED, STORED, Priced
from eqsat.extraction.problem import Node, Problem
from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import EGraph, ENode


class Forms:
    def __init__(self, egraph: EGraph, priced: Priced, roots: Sequence[Tensor]) -> None:
        self.egraph, self.cost = egraph, _costs_alone(priced)
        """The price of each e-node that can run, as a kernel of its own."""
        self.used = egraph.nodes_of(roots)
        nodes = list(self.cost)
        number = {node: k for k, node in enumerate(nodes)}
        priced_nodes = [Node(node.eclass, node.children, self.cost[node]) for node in nodes]
        self._problem = Problem(priced_nodes, len(egraph.classes), egraph.roots)
        kept = {node.eclass: number[node] for node in reversed(self.used.values())}
        self.current = {c: nodes[k] for c, k in self._problem.cheapest_trees(kept.values()).items()}
        """For a class of the program its e-node, and for any other the cheapest to add."""
        self.needed = frozenset(postorder(egraph.roots, lambda c: self.current[c].children))
        self._references = Counter(egraph.roots)
        self._references.update(child for c in self.needed for child in self.current[c].children)

    def can_run(self, node: ENode) -> bool:
        return node in self.cost and all(child in self.current for child in node.children)

    def is_circular(self, node: ENode) -> bool:
        """Whether its operands are computed from the very value that it is a form of."""
        component = self._problem.components

        def within(classes: Iterable[int]) -> list[int]:
            return [c for c in classes if component[c] == component[node.eclass]]

        reached = postorder(within(node.children), lambda c: within(self.current[c].children))
        return node.eclass in reached

    def change(self, eclass: int, cost: float, operands: Sequence[int]) -> float:
        """What the program would cost more if it made this value of these others, at that cost."""
        old = self.current[eclass] if eclass in self.needed else None
        dropped = old.children if old else ()
        added = cost + self._count(operands, 1)
        freed = (self.cost[old] if old else 0.0) + self._count(dropped, -1)
        self._count(dropped, 1)
        self._count(operands, -1)
        return added - freed

    def _count(self, classes: Iterable[int], step: int) -> float:
        """Take or drop references. Gives the cost of all that this takes or drops."""
        cost, pending = 0.0, list(classes)
        while pending:
            self._references[eclass := pending.pop()] += step
            if self._references[eclass] == (step > 0):
                cost += self.cost[self.current[eclass]]
                pending += self.current[eclass].children
        return cost


def _costs_alone(priced: Priced) -> dict[ENode, float]:
    """Each op is stored, and loads the operands that it could have fused."""
    pairs = list(zip(priced.problem.nodes, priced.enodes))
    loads = {node.eclass: node.cost for node, enode in pairs if enode is None}
    return {
        enode: node.cost + sum(loads[c] for c in set(node.children) if c % 2 == FUSED)
        for node, enode in pairs
        if enode and node.eclass % 2 == STORED
    }
