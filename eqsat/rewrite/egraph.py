"""A saturated e-graph as plain immutable data, with where each e-node came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.queries import head_of


class ENode(NamedTuple):
    eclass: int
    head: Tensor
    """The op and its attributes, with holes for operands."""
    children: tuple[int, ...]


class Firing(NamedTuple):
    """One use of a rule."""

    rule: str
    eclass: int
    matched: tuple[ENode, ...]
    made: tuple[ENode, ...]
    before: tuple[Tensor, ...]
    """What matched, over holes."""
    after: tuple[Tensor, ...]
    holes: tuple[int, ...]
    """The class that each hole stands for, by the hole's number."""


@dataclass
class RuleStatistics:
    is_raw: bool = False
    """egglog runs the rule by itself, so its uses are counted but not recorded."""
    tidies: bool = False
    matches: int = 0
    fired: int = 0
    seconds: float = 0.0
    """Its share of the saturation's time, in egglog and in Python."""
    idle: str = ""
    """Why it was not running at the end, if it was not."""
    declined: Counter[str] = field(default_factory=Counter)
    """How often each guard stopped it."""
    examples: dict[str, tuple[Tensor, ...]] = field(default_factory=dict)
    """A match that each guard stopped."""


@dataclass(frozen=True, eq=False, repr=False)
class EGraph:
    program: Program
    classes: tuple[tuple[ENode, ...], ...]
    """The e-nodes of each class. A class's first e-node has only earlier classes as children."""
    original: Mapping[Tensor, ENode]
    """The e-node of each tensor of `program`."""
    firings: tuple[Firing, ...]
    """Each comes after those that made what it matched."""
    stop_reason: str
    numerics: str
    seconds: float
    growth: tuple[int, ...]
    """How many e-nodes there were at the start, and after each iteration."""
    statistics: Mapping[str, RuleStatistics]

    def __repr__(self) -> str:
        return f"<EGraph: {len(self.classes)} classes, {self.node_count} nodes, {self.stop_reason}>"

    @property
    def node_count(self) -> int:
        return sum(map(len, self.classes))

    @property
    def roots(self) -> tuple[int, ...]:
        return tuple(self.original[root].eclass for root in self.program.roots)

    def representatives(self) -> list[Tensor]:
        """A tensor of each class: the input's own where there is one."""
        own = {node.eclass: x for x, node in reversed(list(self.original.items()))}
        found: list[Tensor] = []
        for eclass, (first, *_) in enumerate(self.classes):
            operands = (found[child] for child in first.children)
            found.append(own.get(eclass) or first.head.with_operands(operands))
        return found

    def nodes_of(self, roots: Iterable[Tensor]) -> dict[Tensor, ENode]:
        """The e-node of each op under these roots that the e-graph has, operands first."""
        lookup = {node[1:]: node for members in self.classes for node in members}
        found: dict[Tensor, ENode] = {}
        for x in walk(roots):
            children = tuple(found[y].eclass for y in x.operands if y in found)
            if node := lookup.get((head_of(x), children)):
                found[x] = node
        return found

    @cached_property
    def makers(self) -> dict[ENode, Firing]:
        """The first firing to make each e-node. The input's have none, nor have a raw rule's."""
        given, found = set(self.original.values()), dict[ENode, Firing]()
        for firing in self.firings:
            for node in firing.made:
                if node not in given:
                    found.setdefault(node, firing)
        return found

    def derivation(self, chosen: Iterable[ENode]) -> list[Firing]:
        """The firings that lead from the input to these e-nodes, earliest first."""
        chosen, given, maker = list(chosen), set(self.original.values()), self.makers
        # Rival rules may make the same inner ops, so those go to a firing that is needed anyway.
        credited: set[Firing] = set()
        covered: set[ENode] = set()
        queue, inner = list(chosen), list[ENode]()
        while queue or inner:
            is_last_resort = not queue
            node = (queue or inner).pop()
            if node not in maker or maker[node] in credited:
                continue
            if maker[node].made[-1] == node or (is_last_resort and node not in covered):
                credited.add(maker[node])
                covered.update(maker[node].made)
                queue += maker[node].matched
            elif not is_last_resort:
                inner.append(node)
        needed = [firing for firing in self.firings if firing in credited]
        # A rule that cancels ops, or arrives at another part of the input, makes nothing new.
        reached = given.union(*(firing.made for firing in needed))
        used = {n.eclass for n in chosen} | {n.eclass for f in needed for n in f.matched}
        links: dict[object, Firing] = {}
        for f in self.firings:
            if f.eclass in used and given.issuperset(f.made) and reached.issuperset(f.matched):
                is_return = any(
                    maker[n].matched[-1:] == f.made[-1:] for n in f.matched if n in maker
                )
                if not is_return:
                    links.setdefault(frozenset(f.matched[-1:] + f.made[-1:]), f)
        return needed + list(links.values())
