"""Compiles rules to egglog's match rules as their tables appear, and runs them."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from itertools import count
from typing import Any

from eqsat.rewrite.head_tests import HeadTests
from eqsat.rewrite.ledger import Ledger
from eqsat.rewrite.limits import Meter, Stop
from eqsat.rewrite.oracle import HALT_IF_ASKED, Oracle
from eqsat.rewrite.queries import Query, queries
from eqsat.rewrite.rule import Case, Rule
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error

_INSTANT = 1e-9
"""The weight of a rule that egglog's clock was too coarse for."""


class Matcher:
    """The match rules. Each sees a match once, and then only when it is renewed."""

    def __init__(
        self, rules: Sequence[Rule], store: Store, oracle: Oracle, meter: Meter, ledger: Ledger
    ) -> None:
        self._store, self._oracle, self._meter, self._ledger = store, oracle, meter, ledger
        self._rulesets: dict[Rule, str] = {}
        self._schedules: dict[tuple[str, ...], list[Any]] = {}
        self._compiled: dict[tuple[str, Case], tuple[int, set[Query]]] = {}
        """For a case in a ruleset, its queries, and how many kinds of row it had to choose from."""
        self._seen: dict[Rule, int] = {}
        self._serials = count()
        self._tests = HeadTests(store, rules, ledger)
        self.renew(rules)
        self._raw = store.parse("(run-schedule (run))") if store.raw else []

    def renew(self, rules: Sequence[Rule]) -> None:
        fresh = {rule: f"match{next(self._serials)}" for rule in rules}
        self._rulesets |= fresh
        self._seen |= dict.fromkeys(rules, 0)
        self._store.declare(" ".join(f"(ruleset {name})" for name in fresh.values()))
        self._store.flush()

    def match(self, rules: Sequence[Rule]) -> bool:
        """Whether anything new matched. What matched before a limit was reached still counts."""
        self._compile(rules)
        oracle, owners = self._oracle, self._store.owners
        schedule = self._schedule(tuple(map(self._rulesets.__getitem__, rules)))
        with self._ledger.matching(rules) as seconds:
            reports = self._search(schedule)
            for report in reports:
                for name, taken in report.search_and_apply_time_per_rule.items():
                    if taken and (owner := owners.get(name)):
                        seconds[owner] = seconds.get(owner, 0.0) + taken.total_seconds()
        if oracle.failure is not None and not isinstance(oracle.failure, Stop):
            raise oracle.failure
        return oracle.failure is not None or any(report.updated for report in reports)

    def run_raw(self) -> bool:
        """One iteration of all raw rules. Whether it changed anything."""
        store, ledger, started = self._store, self._ledger, time.monotonic()
        try:
            output: Any = store.egglog.run_program(*self._raw)[0]
        except Exception as error:
            places = ", ".join(f"{rule.place}: rule {rule.name}" for rule in store.raw)
            raise Error(f"{places}: egglog stopped: {error}") from None
        report, weights = output.report, dict.fromkeys((rule.name for rule in store.raw), _INSTANT)
        times = report.search_and_apply_time_per_rule
        for name, matches in report.num_matches_per_rule.items():
            if owner := store.owners.get(name):
                ledger.statistics[owner].matches += matches
                ledger.statistics[owner].fired += matches
                weights[owner] += times[name].total_seconds()
        ledger.charge(time.monotonic() - started, weights)
        return bool(report.updated)

    def _search(self, schedule: list[Any]) -> list[Any]:
        """egglog's reports, unless the oracle halted it."""
        try:
            outputs: list[Any] = self._store.egglog.run_program(*schedule)
        except Exception:
            if self._oracle.failure is None:
                raise
            return []
        return [output.report for output in outputs]

    def _schedule(self, rulesets: tuple[str, ...]) -> list[Any]:
        """The commands that match these rules once, all against the same e-graph."""
        if rulesets not in self._schedules:
            name = f"group{len(self._schedules)}"
            self._store.execute(f"(unstable-combined-ruleset {name} {' '.join(rulesets)})")
            self._schedules[rulesets] = self._store.parse(f"(run-schedule (run {name}))")
        return self._schedules[rulesets]

    def _compile(self, rules: Sequence[Rule]) -> None:
        """Add the match rules that the heads made since the last call allow."""
        kinds = self._tests.update()
        for rule in (rule for rule in rules if self._seen[rule] != self._tests.kinds_found):
            self._seen[rule] = self._tests.kinds_found
            for case in rule.cases:
                choices = sum(len(kinds[kind]) for kind in case.kinds)
                before, known = self._compiled.get((self._rulesets[rule], case), (0, set()))
                self._compiled[self._rulesets[rule], case] = choices, known
                for query in queries(case.patterns, kinds) if choices > before else ():
                    if query not in known:
                        known.add(query)
                        started = time.monotonic()
                        self._declare(rule, case, query)
                        self._store.flush()
                        self._ledger.statistics[rule.name].seconds += time.monotonic() - started
                        self._meter.check_time()

    def _declare(self, rule: Rule, case: Case, query: Query) -> None:
        number = len(self._oracle.queries)
        facts = [*query.facts(self._store.tables), *self._tests.facts(query)]
        facts += query.apart() if rule.tidies else []  # It would go round the cycle for ever.
        facts += self._oracle.register(rule, case, query)
        actions = [HALT_IF_ASKED, self._store.matched(query)]
        if rule.tidies:
            rows = (query.row(root - query.holes, self._store.tables) for root in query.roots)
            actions += [f"(subsume {row})" for row in rows]
        name = re.sub(r"\W", "_", rule.name, flags=re.ASCII) + f"/{number}"
        self._store.owners[name] = rule.name
        self._store.declare(
            "(rule (" + "\n       ".join(facts) + f")\n  ({' '.join(actions)})\n"
            f'  :ruleset {self._rulesets[rule]} :name "{name}")'
        )
