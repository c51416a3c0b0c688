"""What each rule behind a result did: where it applied, and how it changed the cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from eqsat.explanation.outcome import Outcome
from eqsat.extraction.cost import cost_model
from eqsat.ir.regions import is_free
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import ENode, Firing
from eqsat.rewrite.patterns import Hole
from eqsat.rewrite.provenance import source_lines
from eqsat.schedule.constants import is_known
from eqsat.schedule.lowering import lower
from eqsat.support.quantities import quantity

NOTE = (
    "A rule's change in cost is that of the ops it made less those it matched, each priced as a "
    "kernel of its own. Fusion and shared values are why the changes need not add up to the total."
)


@dataclass(frozen=True)
class Step:
    firing: Firing
    lines: list[int]
    change: float


@dataclass(frozen=True)
class RuleUse:
    rule: str
    steps: list[Step]

    @property
    def change(self) -> float:
        return sum(step.change for step in self.steps)

    @property
    def lines(self) -> list[int]:
        return sorted({line for step in self.steps for line in step.lines})


def steps(result: Outcome) -> list[Step]:
    egraph, model = result.egraph, cost_model(result.cost_model)
    known: set[int] = set()

    def is_hoisted(node: ENode) -> bool:
        return is_known(node.head, known.issuperset(node.children))

    @cache
    def alone(head: Tensor) -> float:
        if is_free(head) or not head.lowering:
            return 0.0
        return sum(model.cost(k.work) for k in lower([head]).plan.kernels)

    def cost(nodes: Iterable[ENode]) -> float:
        return sum(alone(node.head) for node in dict.fromkeys(nodes) if not is_hoisted(node))

    for eclass, members in enumerate(egraph.classes):
        if any(map(is_hoisted, members)):
            known.add(eclass)
    lines = source_lines(egraph)
    return [Step(f, lines[f], cost(f.made) - cost(f.matched)) for f in result.derivation]


def by_rule(found: Sequence[Step]) -> list[RuleUse]:
    """The rules that saved most come first."""
    grouped = defaultdict(list)
    for step in found:
        grouped[step.firing.rule].append(step)
    uses = (RuleUse(rule, members) for rule, members in grouped.items())
    return sorted(uses, key=lambda use: (use.change, use.rule))


def signed(change: float, unit: str) -> str:
    return ("-" if change < 0 else "+") + quantity(abs(change), unit) if change else "0"


def line_ranges(lines: Sequence[int], most: int = 6) -> str:
    """Sorted numbers as `3-5, 9`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(lines), lambda p: p[1] - p[0])]
    shown = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:most]]
    hidden = sum(map(len, runs[most:]))
    return ", ".join(shown) + f" and {hidden} more" * bool(hidden)


def sketch(roots: Sequence[Tensor], depth: int = 4) -> str:
    """One side of a firing, as nested op names."""

    def nested(x: Tensor, depth: int) -> str:
        if not x.operands:
            return f"x{x.number}" if isinstance(x, Hole) else type(x).__name__
        inner = ", ".join(nested(y, depth - 1) for y in x.operands[:4]) if depth else "..."
        return f"{type(x).__name__}({inner}{', ...' * (depth and len(x.operands) > 4)})"

    return ", ".join(nested(root, depth) for root in roots)
