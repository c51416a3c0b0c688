"""The iterators of a trace's `for` statements, which roll a loop or let it run."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Hashable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from eqsat.arrays.attempts import active_trace, attempt
from eqsat.arrays.operands import lift
from eqsat.frontends.bytecode import standing
from eqsat.frontends.loops.restating import FOREVER, LEAVES
from eqsat.frontends.loops.rolling import Loop
from eqsat.frontends.loops.variables import TEST, Locals
from eqsat.ir.sizes import Size

_MANY_TRIPS = 32
"""Fewer are unrolled in a `while`, whose ints are then known, and in a loop that fills a list."""


def is_worth_rolling(site: Hashable, count: Size | None, least: float) -> bool:
    now = attempt()
    if not now.choices.speculates or site in now.choices.known:
        return False
    is_short = isinstance(count, int) and count < least and site not in now.choices.rolled
    now.has_short_loops |= is_short and count not in (0, 1)
    return not is_short


def steps(frame: FrameType, count: Size | None, item: Callable[[Size], Any]) -> Iterator[Any]:
    """With no count, they go on until the code breaks."""
    listing, at = standing(frame)
    now, statement = attempt(), listing.for_statement(at)
    if statement:
        variables, least = Locals(frame, statement), now.choices.least_trips
        is_due = count is not None or statement.site in now.choices.rolled
        least = _MANY_TRIPS if least > 2 and variables.lists() else least
        if is_due and is_worth_rolling(statement.site, count, least):
            if LEAVES in statement.globals or count is None:
                variables.values[TEST] = lift(np.True_)
            return map(item, Loop(statement.site, count, variables).trips())
    trips = itertools.count() if count is None else range(now.value_of(count))
    if statement and now.choices.speculates and statement.site not in now.choices.known:
        return map(item, _for_now(statement.site, iter(trips), count is None))
    return map(item, trips)


def _for_now(site: Hashable, trips: Iterator[int], is_endless: bool) -> Iterator[int]:
    """The trips of a loop that is unrolled, unless it turns out to need rolling."""
    now = attempt()
    forks, spent = len(now.scope.outcomes), now.spent
    now.unrolled.append(site)
    try:
        for trip in trips:
            is_long = (
                trip >= _MANY_TRIPS and now.spent > spent
            )  # Plain Python may just as well run.
            if is_endless and (is_long or len(now.scope.outcomes) > forks):
                now.roll(site)
            yield trip
    finally:
        now.unrolled.remove(site)


class _Forever:
    def __iter__(self) -> Iterator[Any]:
        return steps(sys._getframe(1), None, id) if active_trace.get() else itertools.count()


def _leaves() -> bool:
    """A `break` in a rolled loop only says that this trip is the last."""
    now, frame = active_trace.get(), sys._getframe(1)
    variables = now.scope.variables if now else None
    if not isinstance(variables, Locals) or not variables.is_innermost(frame):
        return True
    variables.values[TEST] = lift(np.False_)
    return False


HOOKS = {FOREVER: _Forever, LEAVES: _leaves}
