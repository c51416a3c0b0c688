"""Decides which rules run in an iteration: budgets, back-off, runaways and long shots."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from eqsat.rewrite.egraph import RuleStatistics
from eqsat.rewrite.limits import Meter, Stop
from eqsat.rewrite.rule import RawRule, Rule

_SPARE_OPS = 64
"""A budget counts this many more ops than there are, so that a small program can saturate."""
_FREE_GROWTH = 6
"""No budget applies until the e-graph has this many nodes for each op."""
_BURST = 2
"""A rule that fires more often than this for each op, in one iteration, backs off."""
_RUNAWAY = 12
"""A rule with no budget runs away once it has fired this often for each op. On the benchmark's
models, the busiest fires 5 times."""
_LAST_FIRINGS = 10_000
"""How many more firings than that it gets, once the other rules are done."""
_LONG_SHOT_ITERATIONS = 40
_SMALL, _ROOM = 200, 300
"""Long shots are tried in an e-graph of up to so many nodes, and until it has so many."""


class Pacer:
    def __init__(
        self,
        rules: Sequence[Rule],
        statistics: Mapping[str, RuleStatistics],
        meter: Meter,
        held: Sequence[Rule] = (),
    ) -> None:
        self._rules, self._statistics, self._meter = rules, statistics, meter
        self.held = held
        """The rules that ran away in an earlier attempt, while they wait for the others."""
        self.runaways: list[Rule] = []
        """Those for which this attempt was given up."""
        self._is_last_stage = False
        self._halted: Rule | None = None
        self._fired = dict.fromkeys(rules, 0)
        self._back_offs = dict.fromkeys(rules, 0)
        self._rests_until: dict[Rule, int] = {}
        self._room = math.inf, math.inf
        """The size and the iteration at which long shots end."""

    @property
    def _ops(self) -> int:
        return self._meter.growth[0] + _SPARE_OPS

    @property
    def _is_free(self) -> bool:
        return self._meter.size_bound <= _FREE_GROWTH * self._ops

    def spent(self) -> list[Rule]:
        """Budgets are looked at between iterations, so the order of matches does not matter."""
        budgets = () if self._is_free else ((r, r.budget) for r in self._rules if r.budget)
        return [r for r, budget in budgets if self._statistics[r.name].fired >= budget * self._ops]

    def allowed(self) -> list[Rule]:
        stopped = {*self.spent(), *self.held}
        return [rule for rule in self._rules if rule not in stopped]

    def check(self, rule: Rule, fired: int) -> None:
        """Stop where a rule runs away. One iteration may be too long to wait for."""
        most, meter = _RUNAWAY * self._ops, self._meter
        if fired < most or rule.budget is not None or self._is_free:
            return
        if self._is_last_stage:
            if fired >= most + _LAST_FIRINGS and not meter.limits.are_stated:
                self._halted = rule
                raise Stop("rule_budget")
        elif meter.seconds < meter.limits.seconds / 2:  # There is time to begin again.
            raw = [r for r in self._rules if isinstance(r, RawRule)]  # They run as one.
            self.runaways = list(raw) if rule in raw else [rule]
            raise Stop("rule_budget")

    def release(self) -> bool:
        """Let the runaways run. Whether there are any."""
        held, self.held = self.held, ()
        self._is_last_stage, self._room = True, (math.inf, math.inf)
        return bool(held)

    def idle(self) -> dict[Rule, str]:
        """The rules that are not running, each with the reason."""
        found = dict.fromkeys(self._rests_until, "it had backed off after a burst of firings")
        found |= dict.fromkeys(self.held, "it ran away, and was waiting for the other rules")
        for rule in self.spent():
            found[rule] = f"it had spent its budget, of {rule.budget:g} for each op"
        if self._halted:
            found[self._halted] = (
                "it ran away, and goes on only under a --node-limit or --time-limit"
            )
        return found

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
