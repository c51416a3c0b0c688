"""The Pareto fronts of an experiment's programs, with the measured time of each point."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import eqsat
from eqsat.extraction import cost_model, time_calls

from .experiment import Cell, error_text, forget_egraphs, saturated


class Point(NamedTuple):
    costs: tuple[float, ...]
    kernels: int
    temporary_bytes: int | None
    measured_seconds: float | None


class Front(NamedTuple):
    cell: Cell
    """Its settings. It has no one cost."""
    costs: tuple[str, ...]
    units: tuple[str, ...] = ()
    points: tuple[Point, ...] = ()
    error: str = ""


def fronts(
    cells: Sequence[Cell], costs: Sequence[str], executor: Executor | None = None
) -> list[Front]:
    """A front for each of the cells' settings but the cost. One that fails says why."""
    settings = dict.fromkeys(replace(cell, cost="") for cell in cells)
    empty = [Front(cell, tuple(costs)) for cell in settings]
    futures = [executor.submit(_found, front) for front in empty] if executor else []
    outcomes = [future.result for future in futures] or [partial(_found, f) for f in empty]
    found = []
    try:
        for front, outcome in zip(empty, outcomes):
            try:
                found.append(outcome())
            except (Exception, SystemExit) as error:
                found.append(front._replace(error=error_text(error)))
    finally:
        for future in futures:
            future.cancel()
        forget_egraphs()
    return found


def _found(front: Front) -> Front:
    cell, models = front.cell, [cost_model(cost) for cost in front.costs]
    egraph, arguments, _ = saturated(cell)
    results = eqsat.frontier(egraph, models, extractor=cell.extractor, time_limit=cell.time_limit)
    seconds: Sequence[float | None] = [None] * len(results)
    if cell.measure_seconds:
        calls = [partial(result.compile(), *arguments) for result in results]
        seconds = time_calls(calls, cell.measure_seconds)
    points = (
        Point(
            tuple(float(model.plan_cost(result.plan)) for model in models),
            len(result.plan.kernels),
            result.report.after.temporary_bytes,
            taken,
        )
        for result, taken in zip(results, seconds)
    )
    return front._replace(units=tuple(model.unit for model in models), points=tuple(points))
