"""The forms that the e-graph has for each value, with their costs and the rules that made them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.explanation.outcome import Outcome
from eqsat.extraction.cost import cost_model
from eqsat.extraction.forms import Forms
from eqsat.extraction.pricing import price
from eqsat.ir.calling import close
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import ENode

_LETTERS = 120


class Alternative(NamedTuple):
    node: ENode
    is_chosen: bool
    cost: float | None
    """As a kernel of its own. None for a step between rules, which cannot run."""
    change: float | None
    """In the cost of the whole result. None where it cannot run, or is made of the value itself."""
    origins: Sequence[str]

    @property
    def label(self) -> str:
        text = self.node.head.label
        return text if len(text) <= _LETTERS else text[: _LETTERS - 1] + "…"


class Values:
    def __init__(self, result: Outcome) -> None:
        self.egraph = egraph = result.egraph
        priced = price(egraph, cost_model(result.cost_model))
        self._forms = Forms(egraph, priced, result.program.roots)
        self._chosen = set(self._forms.used.values())
        self._origins: dict[ENode, dict[str, None]] = defaultdict(dict)
        for node in egraph.original.values():
            self._origins[node]["the input"] = None
        given = set(self._origins)
        for firing in egraph.firings:
            for node in set(firing.made).difference(given, firing.matched):
                self._origins[node][firing.rule] = None

    def alternatives(self, eclass: int) -> list[Alternative]:
        """The chosen one first, and then the cheapest."""
        found = map(self._alternative, self.egraph.classes[eclass])
        return sorted(found, key=lambda a: (not a.is_chosen, a.change is None, a.change or 0.0))

    def _alternative(self, node: ENode) -> Alternative:
        forms = self._forms
        is_usable = forms.can_run(node) and not forms.is_circular(node)
        change = forms.change(node.eclass, forms.cost[node], node.children) if is_usable else None
        origins = list(self._origins.get(node, ["a raw rule"]))
        return Alternative(node, node in self._chosen, forms.cost.get(node), change, origins)

    def caption(self, eclass: int) -> str:
        return self._forms.current.get(eclass, self.egraph.classes[eclass][0]).head.caption

    def classes_of(self, program: Program) -> dict[Tensor, int]:
        """The class of each op of the entry function, as it is drawn: with globals resolved."""
        nodes, found = self.egraph.nodes_of(program.roots), dict[Tensor, int]()
        pending = list(zip(close(program).results, program.entry.roots))
        while pending:
            drawn, x = pending.pop()
            if drawn not in found and x in nodes:
                found[drawn] = nodes[x].eclass
                pending += zip(drawn.operands, x.operands) if type(drawn) is type(x) else ()
        return found
