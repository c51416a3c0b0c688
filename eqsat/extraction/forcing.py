"""Puts a rule's result into a program of the e-graph, whatever it costs.

Forbidding the other e-nodes of a class would not do: an extractor would go round that class, and a
result may hold the very value that it equals. So the results are grafted onto the best program.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from eqsat.extraction.candidate import Candidate
from eqsat.extraction.forms import Forms
from eqsat.extraction.judge import PLANNED_OPS, Judge
from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.egraph import EGraph, ENode, Firing
from eqsat.rewrite.patterns import Hole
from eqsat.support.errors import Error


class Unusable(Error):
    """No program of the e-graph rests on the rule."""


class Forced(NamedTuple):
    candidate: Candidate
    derivation: list[Firing]


class _Graft(NamedTuple):
    firings: tuple[Firing, ...]
    """A use of the rule, and those that turn its result into ops that can run."""
    nodes: tuple[ENode, ...]
    """That result, and then the ops that lead from it up to a value of the program."""
    replaces: frozenset[int]

    @property
    def by_class(self) -> dict[int, _Graft]:
        return dict.fromkeys(self.replaces, self)

    @property
    def operands(self) -> list[int]:
        made, found = set[int](), list[int]()
        for node in self.nodes:
            found += [child for child in node.children if child not in made]
            made.add(node.eclass)
        return found


Grafts = Mapping[int, _Graft]
"""By the class that each replaces."""


def force(rules: Sequence[str], egraph: EGraph, judge: Judge, best: Candidate) -> Forced:
    """`best`, with the result of each rule at every place where that does not undo another."""
    grafter = _Grafter(Forms(egraph, judge.priced, best.program.roots))
    grafts: dict[int, _Graft] = {}
    for rule in rules:
        found = grafter.grafts(rule)
        planned = found[: PLANNED_OPS // max(1, best.whole_plan.ops)]
        planned.sort(key=lambda g: judge.plan(grafter.roots(g.by_class)).rank)
        tried, before = set[frozenset[int]](), len(grafts)
        for graft in [*planned, *found[len(planned) :]]:
            if graft.replaces not in tried and graft.replaces.isdisjoint(grafts):
                tried.add(graft.replaces)
                more = grafts | graft.by_class
                grafts = more if more.keys() <= set(grafter.reached(more)) else grafts
        if len(grafts) == before:
            rivals = f" beside that of {rules[0]}" * bool(found)
            raise Unusable(f"{rule} fired, but no program that can run holds its result{rivals}")
    return Forced(judge.plan(grafter.roots(grafts)), grafter.derivation(grafts))


class _Grafter:
    def __init__(self, forms: Forms) -> None:
        self.forms, self.egraph = forms, forms.egraph
        self.users = _ways_up(forms)
        self.onward: dict[ENode, list[Firing]] = defaultdict(list)
        """What became of each op that is only a step between rules."""
        for firing in self.egraph.firings:
            if firing.matched[-1] not in forms.cost:
                self.onward[firing.matched[-1]].append(firing)

    def grafts(self, rule: str) -> list[_Graft]:
        """Those that the program holds already come first, and then the likeliest to be cheap."""
        egraph, forms = self.egraph, self.forms
        age = dict.fromkeys(egraph.original.values(), -1)
        for k, firing in enumerate(egraph.firings):
            age.update({node: k for node in firing.made if node not in age})
        plain = forms.needed | {node.eclass for node in egraph.original.values()}
        used = set(forms.used.values())

        def is_detour(graft: _Graft) -> tuple[bool, bool]:
            """Whether it only leads back to an earlier form, and whether it needs other rules."""
            first = graft.firings[0]
            made = age[first.made[-1]] if first.made else len(egraph.firings)
            return made <= age.get(first.matched[-1], -1), first.eclass not in plain

        def estimate(graft: _Graft) -> tuple[bool, float]:
            top = graft.nodes[-1].eclass if graft.nodes else graft.firings[0].eclass
            cost = sum(forms.cost[node] for node in graft.nodes)
            return not used.issuperset(graft.nodes), forms.change(top, cost, graft.operands)

        firings = (f for f in egraph.firings if f.rule == rule)
        found = [g for f in firings for chain in self._chains(f) if (g := self._graft(chain))]
        least = min(map(is_detour, found), default=None)
        return sorted((graft for graft in found if is_detour(graft) == least), key=estimate)

    def _chains(self, first: Firing) -> Iterator[tuple[Firing, ...]]:
        chains: list[tuple[Firing, ...]] = [(first,)]
        seen = set[ENode]()
        for chain in chains:
            made = chain[-1].made
            if not made or made[-1] in self.forms.cost:
                yield chain
            elif made[-1] not in seen:
                seen.add(made[-1])
                chains += [(*chain, firing) for firing in self.onward[made[-1]]]

    def _graft(self, chain: tuple[Firing, ...]) -> _Graft | None:
        forms, last = self.forms, chain[-1]
        made = dict(zip((x for x in walk(last.after) if not isinstance(x, Hole)), last.made))
        fixed: dict[Tensor, ENode] = {}
        for x, node in made.items():
            # The movement of an operand may take its cheapest form. Elsewhere that form could be
            # the one that the rule replaced.
            is_own = x in last.after or x.computes or any(y in fixed for y in x.operands)
            if is_own and node in forms.cost:
                fixed[x] = node
        nodes, top = list(fixed.values()), last.eclass
        while top in self.users:
            nodes.append(self.users[top])
            top = nodes[-1].eclass
        results = {fixed[x].eclass for x in last.after if x in fixed}
        graft = _Graft(chain, tuple(nodes), frozenset({top, *(results & forms.needed)}))
        fits = top in forms.needed and all(c in forms.current for c in graft.operands)
        return graft if fits else None

    def reached(self, grafts: Grafts, roots: Iterable[int] | None = None) -> list[int]:
        def operands(c: int) -> Sequence[int]:
            graft = grafts.get(c)
            return graft.operands if graft and graft.nodes else self.forms.current[c].children

        return postorder(self.egraph.roots if roots is None else roots, operands)

    def roots(self, grafts: Grafts) -> tuple[Tensor, ...]:
        order = self.reached(grafts)
        built: dict[int, Tensor] = {}
        # What a graft needs of the value that it replaces, it takes as that was.
        for c in self.reached({}, order):
            self._build(self.forms.current[c], built, built)
        for c in order:
            own: dict[int, Tensor] = {}
            for node in grafts[c].nodes if c in grafts else ():
                self._build(node, own, built)
            if c in own:
                built[c] = own[c]
            else:
                self._build(self.forms.current[c], built, built)
        return tuple(built[root] for root in self.egraph.roots)

    @staticmethod
    def _build(node: ENode, own: dict[int, Tensor], outer: Mapping[int, Tensor]) -> None:
        own[node.eclass] = node.head.with_operands(own.get(c) or outer[c] for c in node.children)

    def derivation(self, grafts: Grafts) -> list[Firing]:
        """The forced uses get the credit for what they made, though another rule made it first."""
        forced = {firing for graft in grafts.values() for firing in graft.firings}
        made = {node for firing in forced for node in firing.made}
        nodes = [*self.egraph.nodes_of(self.roots(grafts)).values()]
        nodes += [node for firing in forced for node in firing.matched]
        credited = forced.union(self.egraph.derivation(n for n in nodes if n not in made))
        return [firing for firing in self.egraph.firings if firing in credited]


def _ways_up(forms: Forms) -> dict[int, ENode]:
    """For each class that the program lacks, its user on the cheapest way up to one that it has."""
    users: dict[int, ENode] = {}
    distance = dict.fromkeys(forms.needed, 0.0)
    queue = sorted((0.0, c) for c in forms.needed)
    while queue:
        far, eclass = heapq.heappop(queue)
        for node in filter(
            forms.can_run, forms.egraph.classes[eclass] if far == distance[eclass] else ()
        ):
            for child in set(node.children) - forms.needed:
                beside = (
                    forms.cost[forms.current[c]]
                    for c in node.children
                    if c not in forms.needed and c != child
                )
                offer = far + forms.cost[node] + sum(beside)
                if child not in distance or offer < distance[child]:
                    distance[child], users[child] = offer, node
                    heapq.heappush(queue, (offer, child))
    return users
