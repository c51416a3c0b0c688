"""One run of a function on stand-ins, and what earlier runs have taught it.

A run leaves as much unknown as it can: loop counters, floats that change, dynamic sizes. Where the
code turns out to need such a value, the run is abandoned, and the next one gives it.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

from eqsat.arrays.refusals import Refused, users_line
from eqsat.arrays.scopes import Scope
from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol

DATA = "data"
"""The cause of a value that no run can know. Others are loops, float arguments and sizes."""
SECONDS = 5
"""For all the attempts together."""
MOST_STEPS = 50_000
"""Of one attempt. Each array or view that numpy would make, and each write, is a step."""
MOST_OPS = 4000
"""Of the program. More would take too long to compile."""
_FEW_STEPS = 1500
Steps = Callable[[FrameType, Size, Callable[[Size], Any]], Iterator[Any]]


class Abandoned(BaseException):
    """Ends a run. It is no `Exception`, so that the user's handlers let it pass."""


class LeftEarly(Abandoned):
    """The code has left the loop of its argument in the middle of a trip."""


class OverBudget(Refused):
    pass


@dataclass
class Choices:
    known: set[Hashable] = field(default_factory=set)
    """The loops that are unrolled, and the floats that are taken by value."""
    rolled: set[Hashable] = field(default_factory=set)
    """The loops that are rolled however few their trips."""
    equal: dict[Symbol, Size] = field(default_factory=dict)
    """The dynamic sizes that follow from others, or are fixed."""
    lifted: set[Hashable] = field(default_factory=set)
    """The places that make a plain array, into which a traced value is then written."""
    watches_arrays: bool = False
    """Plain arrays are made `Table`s."""
    least_trips: float = 8
    """A loop of fewer is unrolled."""
    reason: str = ""
    """Why the latest thing had to be known."""
    speculates: bool = True
    """Without this, all is known that can be."""


class Attempt:
    checks_sizes = False
    """A dynamic size may be checked as one from data is."""

    def __init__(
        self, choices: Choices | None = None, deadline: float = math.inf, package: str = ""
    ) -> None:
        """`package` is the function's own, which counts as the user's even if it is installed."""
        self.choices, self._deadline, self.package = choices or Choices(), deadline, package
        self.spent = 0
        self.scope = Scope("L")
        self.examples: dict[Symbol, int] = {}
        """The dynamic sizes, with their values in this call."""
        self.guards: list[Size] = []
        """Each is at least 0 at the sizes that the trace holds for."""
        self.causes: dict[Symbol, frozenset[Hashable]] = {}
        """Why each of the other symbols is unknown."""
        self.is_speculative = False
        """It has left unknown something that a run could know."""
        self.has_short_loops = False
        """It has unrolled a loop only for its few trips."""
        self.may_give_up = False
        """The program fails on data that numpy may well accept."""
        self.ending: BaseException | None = None
        """Why it is over, should the user's code have caught that."""
        self.frozen: list[Any] = []
        """The plain arrays that are read-only until it is over."""
        self.copies: dict[Any, Any] = {}
        """What runs in the place of each of the user's functions."""
        self.borrowed_cells: list[tuple[Any, Any]] = []
        """The cells that those do not share, with what each held."""
        self.printed: list[Callable[[], None]] = []
        self.steps: Steps = lambda frame, count, item: map(item, range(self.value_of(count)))
        """The iterator that `frame` gets for some items."""
        self.unrolled: list[Hashable] = []
        """The loops around the present step that could be rolled, and are not."""

    def spend(self) -> None:
        if self.ending:
            raise self.ending
        self.spent += 1
        if self.spent > _FEW_STEPS:
            self.roll_short_loops()
        if self.spent > MOST_STEPS:
            self.pass_budget(f"{MOST_STEPS:,} steps")
        if time.monotonic() > self._deadline:
            self.pass_budget(f"{SECONDS} seconds")

    def pass_budget(self, limit: str) -> NoReturn:
        reason = self.choices.reason and f". A loop was unrolled for {self.choices.reason}"
        self.end(OverBudget(f"the trace passes its budget of {limit}{reason}"))

    def watch_arrays(self) -> None:
        if not self.choices.watches_arrays:
            self.choices.watches_arrays = True
            self.end(Abandoned())

    def roll(self, site: Hashable) -> NoReturn:
        self.choices.rolled.add(site)
        self.end(Abandoned())

    def roll_short_loops(self) -> None:
        if self.has_short_loops and self.choices.least_trips > 2:
            self.choices.least_trips = 2
            self.end(Abandoned())

    def end(self, error: BaseException) -> NoReturn:
        self.ending = self.ending or error
        raise self.ending

    def need(self, causes: Iterable[Hashable], otherwise: Refused) -> NoReturn:
        """Run again with the values of these known."""
        if self.ending:
            raise self.ending
        causes = set(causes)
        if DATA in causes or causes <= self.choices.known:
            raise otherwise
        for cause in causes:
            if isinstance(cause, Symbol):
                self.choices.equal[cause] = self.examples[cause]
        self.choices.known |= causes
        self.choices.reason = f"{users_line()}: {otherwise}"
        self.end(Abandoned())

    def causes_of(self, *parts: Size) -> frozenset[Hashable]:
        used = {symbol for size in parts for symbol in sizes.symbols(size)}
        return frozenset().union(*(self.causes.get(symbol, [symbol]) for symbol in used))

    def value_of(self, size: Size) -> int:
        if not isinstance(size, int):
            self.need(self.causes_of(size), Refused("this size depends on data"))
        return size


active_trace: ContextVar[Attempt | None] = ContextVar("active_trace", default=None)
EARLIER_CALL = (
    "this traced value was kept from an earlier call of a jit function. Return it from that "
    "function instead of storing it"
)


def attempt() -> Attempt:
    found = active_trace.get()
    if found is None:
        raise Refused(EARLIER_CALL)
    return found
