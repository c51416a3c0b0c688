"""The optimizer's public calls."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from eqsat.extraction.candidate import lower_entry
from eqsat.extraction.cost import CostModel, cost_model
from eqsat.extraction.problem import Extractor
from eqsat.extraction.solve import DefaultSeconds, find_extractor, seconds_allowed
from eqsat.ir.calling import reference
from eqsat.ir.program import Program
from eqsat.ir.stages import staged
from eqsat.ir.tensor import walk
from eqsat.optimizer import choice_cache
from eqsat.optimizer.precision import rounding_rules
from eqsat.optimizer.preference import Preferred, preferred_names
from eqsat.optimizer.result import Result
from eqsat.optimizer.search import Search, pareto_front
from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.library import Rules, select_rules
from eqsat.rewrite.numerics import LEVEL_NAMES, LEVELS
from eqsat.schedule.schedule import Schedule
from eqsat.support.errors import Error
from eqsat.support.lifetime import collector_paused
from eqsat.support.progress import doing

GivenSchedule = Schedule | dict[str, Any] | str | os.PathLike[str] | None
DEFAULT_NODE_LIMIT = 200_000
_SATURATION_SHARE = 0.6


def evaluate(program: Program, *args: Any, **named: Any) -> Any:
    """Run a program in the reference interpreter, which defines what it means."""
    _require_program(program)
    return (staged(program, reference) if program.entry.measures else reference(program))(
        *args, **named
    )


@doing("choosing a program")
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
    schedule: GivenSchedule = None,
    prefer: Preferred = None,
    precision: str | None = None,
) -> Result:
    """The cheapest equal program that the rules reach. The time limit covers both halves.

    With `cache`, a choice that was slow to make is kept on disk for the next call like it.
    A `schedule`, its JSON or its file is followed, in place of the cost model's own.
    The result of a rule in `prefer` is used wherever it applies, whatever it costs.
    With `precision="bf16"`, contractions may round their operands to that, where it is faster.
    """
    _require_program(program)
    _require_level(numerics)
    started, seconds, given = time.monotonic(), seconds_allowed(time_limit), _schedule(schedule)
    model, chosen, selected = cost_model(cost), find_extractor(extractor), select_rules(rules)
    every = select_rules(selected, rounding_rules(precision))
    running = [rule.name for rule in every if rule.runs_under(numerics)]
    preferred = preferred_names(prefer, running, numerics, every)
    is_default, results = isinstance(seconds, DefaultSeconds), list[Result]()

    def search() -> choice_cache.Choice | None:
        """The choice, unless it was cut short."""
        share = seconds * _SATURATION_SHARE
        limit = DefaultSeconds(share) if is_default else share
        egraph = saturate(program, every, numerics, time_limit=limit, node_limit=node_limit)
        result = Search(egraph, model, chosen, started + seconds, fallback, preferred).best(given)
        results.append(result)
        is_late = time.monotonic() - started > share and not model.uses_clock
        if egraph.stop_reason == "time_limit" or is_late:
            return None
        return choice_cache.Choice(egraph, result.program.roots, result.report, result.derivation)

    repeats = type(model).choose is CostModel.choose
    with collector_paused():
        is_slow = model.uses_clock or (
            repeats and len(walk(program.roots)) >= choice_cache.SMALLEST
        )
        if given or not (
            cache and is_slow and choice_cache.may_remember(selected, cost, extractor)
        ):
            search()
            return results[0]
        limits = seconds, is_default, node_limit
        options = (running, numerics, cost, extractor, limits, fallback, preferred)
        if (choice := choice_cache.recall(program, options, search)) is None:
            return results[0]
        best = program.with_roots(choice.roots)
        plan = lower_entry(best, choice.report.schedule).plan
    taken = time.monotonic() - started
    report = replace(choice.report, saturation_seconds=0.0, extraction_seconds=taken)
    return Result(best, plan, report, choice.egraph, choice.derivation, model)


@doing("applying rules")
def saturate(
    program: Program,
    rules: Rules = "default",
    numerics: str = "strict",
    *,
    time_limit: float | None = None,
    node_limit: int | None = None,
    precision: str | None = None,
) -> EGraph:
    """Apply the rules until they find nothing new, or a limit is reached.

    With neither limit given, a rule that runs away is stopped long before the default ones.
    """
    _require_program(program)
    _require_level(numerics)
    nodes = DEFAULT_NODE_LIMIT if node_limit is None else node_limit
    if not isinstance(nodes, int | float) or not nodes >= 0:
        raise Error(f"the node limit is a number, 0 or more, not {node_limit!r}")
    selected = select_rules(rules, rounding_rules(precision))
    allowed = [rule for rule in selected if rule.runs_under(numerics)]
    seconds = seconds_allowed(time_limit)
    are_stated = node_limit is not None or not isinstance(seconds, DefaultSeconds)
    with collector_paused():
        return Engine(allowed, Limits(seconds, nodes, are_stated), numerics).saturate(program)


@doing("choosing a program")
def extract(
    egraph: EGraph,
    cost: str | CostModel = "roofline",
    extractor: str | Extractor = "auto",
    *,
    time_limit: float | None = None,
    fallback: bool = True,
    schedule: GivenSchedule = None,
    prefer: Preferred = None,
) -> Result:
    """Choose a program from an e-graph, and a schedule for it.

    With `fallback`, the extractor's answer is judged by its plan against nearby ones and against
    the input, so the result never costs more than the input. Without it the answer is taken as it
    is, and what it stores is stored. The result of a rule in `prefer` is used whatever it costs.
    """
    deadline, given = _deadline(egraph, time_limit), _schedule(schedule)
    model, chosen = cost_model(cost), find_extractor(extractor)
    preferred = preferred_names(prefer, egraph.statistics, egraph.numerics)
    with collector_paused():
        return Search(egraph, model, chosen, deadline, fallback, preferred).best(given)


@doing("choosing a program")
def alternatives(
    egraph: EGraph,
    k: int,
    cost: str | CostModel = "roofline",
    extractor: str | Extractor = "auto",
    *,
    time_limit: float | None = None,
) -> list[Result]:
    """At most `k` results, cheapest first, each with a program or a schedule of its own."""
    deadline = _deadline(egraph, time_limit)
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 0:
        raise Error(f"k is how many results to give, a whole number of 0 or more, not {k!r}")
    with collector_paused():
        search = Search(egraph, cost_model(cost), find_extractor(extractor), deadline)
        return list(map(search.result, search.cheapest(int(k))))


@doing("choosing a program")
def frontier(
    egraph: EGraph,
    costs: Sequence[str | CostModel] = ("roofline", "memory"),
    extractor: str | Extractor = "auto",
    *,
    time_limit: float | None = None,
) -> list[Result]:
    """Results of which none is worse than another in both costs, in order of the first.

    Their reports give the first cost.
    """
    deadline = _deadline(egraph, time_limit)
    if isinstance(costs, str) or not isinstance(costs, Sequence) or len(costs) != 2:
        raise Error(f'a frontier is of two costs, such as ("roofline", "memory"), not {costs!r}')
    first, second = map(cost_model, costs)
    with collector_paused():
        return pareto_front(egraph, first, second, find_extractor(extractor), deadline)


def _deadline(egraph: object, time_limit: float | None) -> float:
    if not isinstance(egraph, EGraph):
        raise Error(f"expected an EGraph from eqsat.saturate, not {type(egraph).__name__}")
    return time.monotonic() + seconds_allowed(time_limit)


def _schedule(given: GivenSchedule) -> Schedule | None:
    if given is None or isinstance(given, Schedule):
        return given
    return (
        Schedule.load(given) if isinstance(given, str | os.PathLike) else Schedule.from_json(given)
    )


def _require_level(numerics: str) -> None:
    if numerics not in LEVELS:
        raise Error(f"numerics is {LEVEL_NAMES}, not {numerics!r}")


def _require_program(program: object) -> None:
    if not isinstance(program, Program):
        name = type(program).__name__
        raise Error(f"expected a Program from eqsat.load or eqsat.parse, not {name}")
