"""Which rules grew an e-graph until a limit ended its saturation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from eqsat.rewrite.egraph import EGraph

_LISTED = 5
_NOTABLE = 0.02
"""A rule is left out if it has less than this share both of the new e-nodes and of the time."""


@dataclass(frozen=True)
class RuleGrowth:
    rule: str
    nodes: int
    """How many e-nodes it was the first to make."""
    fired: int
    time_share: float
    idle: str
    """Why it was not running at the end, if it was not."""


def nodes_made(egraph: EGraph) -> Counter[str]:
    """By rule. The e-nodes of raw rules, which leave no record, are divided by their firings."""
    made = Counter(firing.rule for firing in egraph.makers.values())
    rest = egraph.node_count - len(set(egraph.original.values())) - made.total()
    raw = Counter({name: s.fired for name, s in egraph.statistics.items() if s.is_raw and s.fired})
    return made + Counter({name: rest * fired // raw.total() for name, fired in raw.items()})


def largest_growers(egraph: EGraph) -> tuple[RuleGrowth, ...]:
    """Those with most of the new e-nodes or of the time. None, if the e-graph is saturated."""
    if egraph.stop_reason == "saturated":
        return ()
    made = nodes_made(egraph)
    total = max(1, made.total())

    def share(growth: RuleGrowth) -> float:
        return max(growth.nodes / total, growth.time_share)

    found = (
        RuleGrowth(name, made[name], s.fired, s.seconds / (egraph.seconds or 1), s.idle)
        for name, s in egraph.statistics.items()
    )
    ranked = sorted(found, key=share, reverse=True)
    return tuple(growth for growth in ranked[:_LISTED] if share(growth) >= _NOTABLE)


def stop_text(stop_reason: str, growers: Sequence[RuleGrowth]) -> str:
    """Empty, if saturation ended by itself."""
    if stop_reason == "saturated":
        return ""
    first = f"Saturation stopped early, at the {stop_reason.replace('_', ' ')}."
    if not growers:
        return first
    width = max(len("rule"), *(len(growth.rule) for growth in growers))
    lines = [f"{first} These rules grew the e-graph, or took its time:"]
    lines.append(f"  {'rule':<{width}}  new nodes    firings  time")
    lines += [
        f"  {g.rule:<{width}}{g.nodes:>11,}{g.fired:>11,}{g.time_share:>6.0%}  {g.idle}".rstrip()
        for g in growers
    ]
    return "\n".join(lines)
