"""The optimizer's public calls."""

from __future__ import annotations

import gc
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from eqsat.extraction.cost import CostModel, call_plugin, cost_model
from eqsat.extraction.judge import Judge, entry_plan
from eqsat.extraction.pricing import price
from eqsat.extraction.problem import Extractor
from eqsat.extraction.solve import find_extractor, seconds_allowed, solve
from eqsat.ir.calling import reference
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor
from eqsat.optimizer import choice_cache
from eqsat.optimizer.report import Figures, Report
from eqsat.optimizer.result import Result
from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.library import Rules, select_rules
from eqsat.support.errors import Error

DEFAULT_NODE_LIMIT = 200_000
_SATURATION_SHARE = 0.6


def evaluate(program: Program, *args: Any) -> Any:
    """Run a program in the reference interpreter, which defines what it means."""
    _require_program(program)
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
    fallback: bool = True,
    cache: bool = True,
) -> Result:
    """The cheapest equal program that the rules reach. The time limit covers both halves.

    With `cache`, the choice for a large program is kept on disk for the next call like it.
    """
    _require_program(program)
    started, seconds = time.monotonic(), seconds_allowed(time_limit)
    model, chosen, selected = cost_model(cost), find_extractor(extractor), select_rules(rules)
    results: list[Result] = []

    def search() -> choice_cache.Choice | None:
        """The choice, if another run would make the same."""
        share = seconds * _SATURATION_SHARE
        egraph = saturate(program, selected, numerics, time_limit=share, node_limit=node_limit)
        result, stored = _extract(egraph, model, chosen, started + seconds, fallback)
        results.append(result)
        if egraph.stop_reason == "time_limit" or time.monotonic() - started > share:
            return None
        return choice_cache.Choice(
            egraph, result.program.roots, stored, result.report, result.derivation
        )

    repeats = type(model).choose is CostModel.choose
    with _collector_paused():
        if not (
            cache and repeats and choice_cache.may_remember(program, selected, cost, extractor)
        ):
            search()
            return results[0]
        names = [rule.name for rule in selected]
        options = (names, numerics, cost, extractor, seconds, node_limit, fallback)
        if (choice := choice_cache.recall(program, options, search)) is None:
            return results[0]
        best = program.with_roots(choice.roots)
        plan = entry_plan(best, choice.stored)
    taken = time.monotonic() - started
    report = replace(choice.report, saturation_seconds=0.0, extraction_seconds=taken)
    return Result(best, plan, report, choice.egraph, choice.derivation, model)


def saturate(
    program: Program,
    rules: Rules = "default",
    numerics: str = "strict",
    *,
    time_limit: float | None = None,
    node_limit: int | None = None,
) -> EGraph:
    """Apply the rules until they find nothing new, or a limit is reached."""
    _require_program(program)
    if numerics not in ("strict", "fast"):
        raise Error(f"numerics is strict or fast, not {numerics!r}")
    nodes = DEFAULT_NODE_LIMIT if node_limit is None else node_limit
    if not isinstance(nodes, int | float) or not nodes >= 0:
        raise Error(f"the node limit is a number, 0 or more, not {node_limit!r}")
    allowed = [rule for rule in select_rules(rules) if rule.numerics in ("strict", numerics)]
    with _collector_paused():
        return Engine(allowed, Limits(seconds_allowed(time_limit), nodes)).saturate(
            program, numerics
        )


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
    input, so the result never costs more than the input. Without it the answer is taken as it is,
    and what it stores is stored.
    """
    if not isinstance(egraph, EGraph):
        raise Error(f"expected an EGraph from eqsat.saturate, not {type(egraph).__name__}")
    deadline = time.monotonic() + seconds_allowed(time_limit)
    with _collector_paused():
        return _extract(egraph, cost_model(cost), find_extractor(extractor), deadline, fallback)[0]


def _extract(
    egraph: EGraph, model: CostModel, extractor: Extractor, deadline: float, fallback: bool
) -> tuple[Result, frozenset[Tensor]]:
    """The result, and what its plan was told to store."""
    started = time.monotonic()
    priced = price(egraph, model)
    judge = Judge(egraph.program, priced, model)
    # Planning the answer will take about as long as all this did.
    reserve = time.monotonic() - started
    solution = solve(priced.problem, extractor, 0.9 * _left(deadline - reserve))
    best = raw = judge.assess(solution.choices, as_stored=not fallback)
    if fallback:
        judge.search_around(solution.choices, deadline)
        best = call_plugin(model.choose, judge.ranked(), _left(deadline))
    derivation = egraph.derivation(priced.chosen(best.choices)) if best.choices else []
    report = Report(
        before=Figures.of(judge.original.plan, model),
        after=Figures.of(best.plan, model),
        cost_unit=model.unit,
        stop_reason=egraph.stop_reason,
        rules_used=dict(sorted(Counter(firing.rule for firing in derivation).items())),
        fell_back=best is judge.original and raw.rank > best.rank,
        extracted_cost=raw.cost,
        optimal=solution.optimal,
        classes=len(egraph.classes),
        nodes=egraph.node_count,
        saturation_seconds=egraph.seconds,
        extraction_seconds=time.monotonic() - started,
    )
    return Result(best.program, best.plan, report, egraph, tuple(derivation), model), best.stored


def _require_program(program: object) -> None:
    if not isinstance(program, Program):
        name = type(program).__name__
        raise Error(f"expected a Program from eqsat.load or eqsat.parse, not {name}")


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Both halves make many objects that last, which the cycle collector would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
