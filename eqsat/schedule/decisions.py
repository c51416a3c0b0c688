"""Where lowering meets a choice: the schedule's answer if it has one, and else the default."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from eqsat.schedule.schedule import Choices, Misfit
from eqsat.schedule.target import Target

T = TypeVar("T")
Fault = str | None
"""Why a choice cannot be carried out, as the end of a sentence about it."""


class Offer(NamedTuple):
    """A choice that was made, and what else is worth trying there."""

    name: str
    key: str
    chosen: Any
    options: Callable[[], Iterable[Any]]


class Decisions:
    def __init__(self, given: Mapping[str, Choices], target: Target) -> None:
        self.given, self.target = given, target
        self.made: dict[str, dict[str, Any]] = defaultdict(dict)
        self.offers: list[Offer] = []
        self.bodies: list[Any] = []
        """A `Scheduled` for each body of a loop or branch, which has offers of its own."""

    def about(self, name: str) -> Decider:
        return Decider(self, name)

    def unrecorded(self, name: str) -> Decider:
        """For a nest that is one of a value's many, and so takes the defaults."""
        return Decider(Decisions({}, self.target), name)

    def absorb(self, other: Decisions) -> None:
        for name, made in other.made.items():
            self.made[name].update(made)
        self.offers += other.offers
        self.bodies += other.bodies


class Decider:
    """Makes the choices of one value."""

    def __init__(self, decisions: Decisions, name: str) -> None:
        self.decisions, self.name, self.target = decisions, name, decisions.target

    def given(self, key: str) -> Any:
        return getattr(self.decisions.given.get(self.name), key, None)

    def __call__(
        self,
        key: str,
        default: Callable[[], T],
        fault: Callable[[T], Fault],
        options: Callable[[T], Iterable[T]],
    ) -> T:
        """`options` is asked later, if at all, and is told what was chosen."""
        chosen: T = self.given(key)
        if chosen is None:
            chosen = default()
        elif problem := fault(chosen):
            raise Misfit(self.name, key, problem)
        self.decisions.made[self.name][key] = chosen
        self.decisions.offers.append(Offer(self.name, key, chosen, lambda: options(chosen)))
        return chosen

    def flag(self, key: str, default: bool, obstacle: Fault) -> bool:
        """A choice of yes or no. With an obstacle it is no choice, and is not recorded."""
        if not obstacle:
            return self(key, lambda: default, lambda _: None, lambda chosen: [not chosen])
        if self.given(key):
            raise Misfit(self.name, key, f"cannot be true, since {obstacle}")
        return False
