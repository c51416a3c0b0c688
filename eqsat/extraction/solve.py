"""Finds an extractor, runs it, and checks its answer."""

from __future__ import annotations

import os
from collections.abc import Mapping

from eqsat.extraction.cost import call_plugin
from eqsat.extraction.problem import Extractor, InvalidChoices, Problem, Solution
from eqsat.support import plugins
from eqsat.support.errors import Error


class DefaultSeconds(float):
    """A time limit that the user did not choose, so a runaway rule does not get all of it."""


DEFAULT_TIME_LIMIT = DefaultSeconds(60)


def seconds_allowed(time_limit: float | None) -> float:
    if time_limit is None:
        return DEFAULT_TIME_LIMIT
    if not isinstance(time_limit, int | float) or not time_limit >= 0:
        raise Error(f"the time limit is a number of seconds, 0 or more, not {time_limit!r}")
    return time_limit


def find_extractor(extractor: str | os.PathLike[str] | Extractor) -> Extractor:
    found: Extractor = (
        plugins.find("extractors", os.fspath(extractor), "extractor")
        if isinstance(extractor, str | os.PathLike)
        else extractor
    )
    if not callable(found):
        raise Error(f"{extractor}: an extractor is a function of a problem and a time limit")
    return found


def solve(
    problem: Problem, extractor: str | Extractor = "auto", time_limit: float | None = None
) -> Solution:
    """An extractor's answer, which is certain to be complete and to have no cycle."""
    solution = call_plugin(find_extractor(extractor), problem, seconds_allowed(time_limit))
    if not isinstance(solution, Solution) or not isinstance(solution.choices, Mapping):
        raise Error("an extractor must return a Solution, whose choices map classes to nodes")
    try:
        problem.needed(solution.choices)
    except InvalidChoices as error:
        raise Error(f"the extractor's answer is not valid: {error}") from None
    return solution
