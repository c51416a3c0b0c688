"""The optimizer's public calls."""

from __future__ import annotations

import math
import time
from collections import Counter
from typing import Any

from eqsat import plugins
from eqsat.errors import Error
from eqsat.ir.calling import close, reference
from eqsat.ir.program import Program
from eqsat.planner.plan import Plan, make_plan
from eqsat.report import Figures, Report
from eqsat.result import Result
from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.library import Rules, select_rules
from eqsat.selection import judge
from eqsat.selection.cost import CostModel
from eqsat.selection.pricing import price
from eqsat.selection.problem import Extractor

DEFAULT_TIME_LIMIT = 60.0
DEFAULT_NODE_LIMIT = 200_000
_SATURATION_SHARE = 0.6


def evaluate(program: Program, *args: Any) -> Any:
    """Run a program in the reference interpreter, which defines what it means."""
    return reference(program)(*args)


def optimize(
    program: Program,
    rules: Rules = "default",
    numerics: str = "strict",
    *,
    cost: str | CostModel = "roofline",
    extractor: str | Extractor = "auto",
    time_limit: float | None = None,
    node_limit: int | None = None,
) -> Result:
    """The cheapest equal program that the rules reach. The time limit covers both halves."""
    model, chosen, seconds = _cost_model(cost), _extractor(extractor), _seconds(time_limit)
    egraph = saturate(
        program, rules, numerics, time_limit=seconds * _SATURATION_SHARE, node_limit=node_limit
    )
    return extract(egraph, model, chosen, time_limit=max(0.0, seconds - egraph.seconds))


def saturate(
    program: Program,
    rules: Rules = "default",
    numerics: str = "strict",
    *,
    time_limit: float | None = None,
    node_limit: int | None = None,
) -> EGraph:
    """Apply the rules until they find nothing new, or a limit is reached."""
    if not isinstance(program, Program):
        raise Error(
            f"expected a Program from eqsat.load or eqsat.parse, not {type(program).__name__}"
        )
    if numerics not in ("strict", "fast"):
        raise Error(f"numerics is strict or fast, not {numerics!r}")
    if node_limit is not None and node_limit < 0:
        raise Error(f"the node limit cannot be {node_limit}")
    allowed = [rule for rule in select_rules(rules) if rule.numerics in ("strict", numerics)]
    limits = Limits(_seconds(time_limit), DEFAULT_NODE_LIMIT if node_limit is None else node_limit)
    return Engine(allowed, limits).saturate(program, numerics)


def extract(
    egraph: EGraph,
    cost: str | CostModel = "roofline",
    extractor: str | Extractor = "auto",
    *,
    time_limit: float | None = None,
    fallback: bool = True,
) -> Result:
    """Choose a program from an e-graph.

    With `fallback`, the planner judges the extractor's answer against nearby ones and against the
    input, so the result never costs more than the input. Without it the answer is taken as it is.
    """
    started, seconds = time.monotonic(), _seconds(time_limit)
    model, given = _cost_model(cost), egraph.program
    priced = price(egraph, model)
    solution = _extractor(extractor)(
        priced.problem, max(0.0, started + 0.8 * seconds - time.monotonic())
    )
    found = judge.candidates(
        given, priced, solution.choices, model, started + seconds if fallback else -math.inf
    )
    original = judge.assess(given, model)
    best = min([original, *found], key=lambda c: c.rank) if fallback else found[0]
    derivation = egraph.derivation(priced.chosen(best.choices)) if best.choices else []
    plan = _entry_plan(best)
    report = Report(
        Figures.of(_entry_plan(original), model),
        Figures.of(plan, model),
        model.unit,
        egraph.stop_reason,
        dict(sorted(Counter(firing.rule for firing in derivation).items())),
        best is original and found[0].rank > original.rank,
        found[0].cost,
        solution.optimal,
        len(egraph.classes),
        egraph.node_count,
        egraph.seconds,
        time.monotonic() - started,
    )
    return Result(best.program, plan, report, egraph, tuple(derivation))


def _entry_plan(candidate: judge.Candidate) -> Plan:
    results = close(candidate.program).results
    return candidate.plan if results == candidate.program.roots else make_plan(results)


def _seconds(time_limit: float | None) -> float:
    if time_limit is not None and not time_limit >= 0:
        raise Error(f"the time limit cannot be {time_limit}")
    return DEFAULT_TIME_LIMIT if time_limit is None else time_limit


def _cost_model(cost: str | CostModel) -> CostModel:
    found = plugins.find("costs", cost, "cost") if isinstance(cost, str) else cost
    model = found() if isinstance(found, type) else found
    if not isinstance(model, CostModel):
        raise Error(f"{cost}: a cost model must be an eqsat.extraction.CostModel")
    return model


def _extractor(extractor: str | Extractor) -> Extractor:
    found: Extractor = (
        plugins.find("extractors", extractor, "extractor")
        if isinstance(extractor, str)
        else extractor
    )
    return found
