"""Counts what each rule does in a saturation, and divides the time among the rules."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from eqsat.rewrite.egraph import RuleStatistics
from eqsat.rewrite.rule import RawRule, Rule

_CALL = 1e-3
"""Seconds. A longer wait between two questions may be the search of a rule that asks none."""


class Ledger:
    def __init__(self, rules: Sequence[Rule], earlier: Ledger | None = None) -> None:
        """The time of an `earlier` attempt stays on the books."""
        self.statistics = {r.name: RuleStatistics(isinstance(r, RawRule), r.tidies) for r in rules}
        for name, statistics in earlier.statistics.items() if earlier else ():
            self.statistics[name].seconds = statistics.seconds
        self._searched: dict[str, float] = defaultdict(float)
        """What egglog has said that each rule's searches took."""
        self._last_rule: Rule | None = None
        self._last_time = 0.0

    def charge(self, seconds: float, weights: Mapping[str, float]) -> None:
        total = sum(weights.values())
        for name, weight in weights.items() if total else ():
            self.statistics[name].seconds += seconds * weight / total

    def answered(self, rule: Rule, asked: float) -> RuleStatistics:
        """Charge for one question, and for egglog's part if it came right after one like it."""
        statistics, now = self.statistics[rule.name], time.monotonic()
        follows = rule is self._last_rule and asked - self._last_time < _CALL
        statistics.seconds += now - (self._last_time if follows else asked)
        self._last_rule, self._last_time = rule, now
        return statistics

    @contextmanager
    def matching(self, rules: Sequence[Rule]) -> Iterator[dict[str, float]]:
        """Charge for the rest of one search. Put egglog's time for each rule in what this gives.

        It has none for a search that was halted, which is divided as the earlier ones were.
        """
        before = {rule.name: self.statistics[rule.name].seconds for rule in rules}
        started, reported = time.monotonic(), dict[str, float]()
        yield reported
        seconds = time.monotonic() - started
        charged = {name: self.statistics[name].seconds - old for name, old in before.items()}
        # Only the proportions count, since egglog 13 reports milliseconds as microseconds.
        scale = seconds / (sum(reported.values()) or 1)
        rest = {name: max(0.0, t * scale - charged.get(name, 0.0)) for name, t in reported.items()}
        for name, taken in rest.items():
            self._searched[name] += taken
        if not any(rest.values()):
            rest = {name: self._searched[name] + own for name, own in charged.items()}
        self.charge(seconds - sum(charged.values()), rest)

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Building, merging, analysing and reading out e-nodes are charged by firings."""
        started, charged = time.monotonic(), self._charged()
        yield
        rest = time.monotonic() - started - (self._charged() - charged)
        self.charge(rest, {name: statistics.fired for name, statistics in self.statistics.items()})

    def _charged(self) -> float:
        return sum(statistics.seconds for statistics in self.statistics.values())
