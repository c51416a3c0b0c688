"""Decides which rules run in an iteration: budgets, back-off, and long shots."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from eqsat.rewrite.egraph import RuleStatistics
from eqsat.rewrite.limits import Meter
from eqsat.rewrite.rule import Rule

_SPARE_OPS = 64
"""A budget counts this many more ops than there are, so that a small program can saturate."""
_FREE_GROWTH = 6
"""No budget applies until the e-graph has this many nodes for each op."""
_BURST = 2
"""A rule that fires more often than this for each op, in one iteration, backs off."""
_LONG_SHOT_ITERATIONS = 40
_SMALL, _ROOM = 200, 300
"""Long shots are tried in an e-graph of up to so many nodes, and until it has so many."""


class Pacer:
    def __init__(
        self, rules: Sequence[Rule], statistics: Mapping[str, RuleStatistics], meter: Meter
    ) -> None:
        self._rules, self._statistics, self._meter = rules, statistics, meter
        self._fired = dict.fromkeys(rules, 0)
        self._back_offs = dict.fromkeys(rules, 0)
        self._rests_until: dict[Rule, int] = {}
        self._room = math.inf, math.inf
        """The size and the iteration at which long shots end."""

    @property
    def _ops(self) -> int:
        return self._meter.growth[0] + _SPARE_OPS

    def within_budget(self) -> list[Rule]:
        """Budgets are looked at between iterations, so the order of matches does not matter."""
        is_free = self._meter.size_bound <= _FREE_GROWTH * self._ops
        return [
            rule
            for rule in self._rules
            if is_free
            or rule.budget is None
            or self._statistics[rule.name].fired < rule.budget * self._ops
        ]

    def awake(self, rules: Sequence[Rule]) -> list[Rule]:
        """Those that have not backed off. Each time, one rests twice as long for twice as much."""
        now = len(self._meter.growth)
        for rule in rules:
            fired, times = self._statistics[rule.name].fired, self._back_offs[rule]
            if fired - self._fired[rule] > (_BURST * self._ops) << times:
                self._rests_until[rule], self._back_offs[rule] = now + (2 << times), times + 1
            self._fired[rule] = fired
        self._rests_until = {rule: end for rule, end in self._rests_until.items() if end > now}
        return [rule for rule in rules if rule not in self._rests_until]

    def wake_all(self) -> bool:
        """Whether any was resting."""
        resting, self._rests_until = self._rests_until, {}
        return bool(resting)

    def make_room(self) -> bool:
        """Set the bounds of the search among long shots. Whether there is to be one."""
        meter = self._meter
        self._room = min(_ROOM, meter.limits.nodes // 4), len(meter.growth) + _LONG_SHOT_ITERATIONS
        return meter.size_bound <= _SMALL and self.has_room()

    def has_room(self) -> bool:
        return self._meter.size_bound <= self._room[0] and len(self._meter.growth) < self._room[1]
