"""Traces a function again and again, each time leaving less unknown, until one trace will do."""

from __future__ import annotations

import time

from eqsat.arrays.attempts import (
    SECONDS,
    Abandoned,
    Attempt,
    Choices,
    LeftEarly,
    OverBudget,
    active_trace,
)
from eqsat.arrays.refusals import PlainArray, Refused
from eqsat.frontends.loops.statements import steps
from eqsat.frontends.state.watch import Watch, thaw
from eqsat.frontends.trace import Request, Trace, Tracer, WriteLost, place_of
from eqsat.support.errors import Error


class Untraceable(Exception):
    """The function is as it was before the trace, and numpy may run it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def trace(request: Request) -> Trace:
    choices, deadline = Choices(), time.monotonic() + SECONDS
    has_speculated, watch = False, Watch(request.function, request.objects)
    first: Exception | None = None
    if (source := watch.consumed()) is not None:
        choices.speculates = False
        once = Refused(f"it takes from a {type(source).__name__}, which a trace cannot put back")
        if not request.fullgraph:
            raise Untraceable(_placed(request, once))
    while True:
        attempt = Attempt(choices, deadline, watch.package)
        try:
            return _run(request, attempt, watch)
        except WriteLost as error:
            watch.roll_back()
            raise Error(f"{place_of(request.function)}: {error}") from None
        except (Exception, Abandoned) as raised:
            watch.roll_back()
            failure = raised if isinstance(raised, Exception) else None
            if source is not None:
                raise Untraceable(_placed(request, failure or once)) from None
            has_speculated |= attempt.is_speculative
            if not _has_remedy(attempt, raised):
                assert failure
                is_late = isinstance(attempt.ending, OverBudget)
                if is_late or not (has_speculated and choices.speculates):
                    raise Untraceable(
                        _placed(request, first if is_late and first else failure)
                    ) from None
                # What was left unknown may be to blame, through a value that was computed from it.
                first, choices = failure, Choices(speculates=False)
        watch = Watch(request.function, request.objects)


def _run(request: Request, attempt: Attempt, watch: Watch) -> Trace:
    attempt.steps = steps
    attempt.frozen += watch.freeze()
    token = active_trace.set(attempt)
    try:
        traced = Tracer(request, attempt, watch).run()
    finally:
        active_trace.reset(token)
        thaw(attempt.frozen)
    for printing in attempt.printed:
        printing()
    return traced


def _has_remedy(attempt: Attempt, raised: BaseException) -> bool:
    """If so, the choices now say what the next attempt must do otherwise."""
    choices, ending = attempt.choices, attempt.ending
    if type(ending) is Abandoned or isinstance(ending, OverBudget):
        return type(ending) is Abandoned
    if isinstance(getattr(raised, "cause", raised), PlainArray) and not choices.watches_arrays:
        choices.watches_arrays = True
        return True
    site = ending.args[0] if isinstance(ending, LeftEarly) else attempt.scope.site
    choices.known.add(site)
    return site is not None


def _placed(request: Request, error: Exception) -> Exception:
    return Error(f"{place_of(request.function)}: {error}") if isinstance(error, Refused) else error
