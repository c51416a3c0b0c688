"""Compiles rules to egglog's match rules as their tables appear, and runs them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from eqsat.rewrite.limits import Meter, Stop
from eqsat.rewrite.oracle import HALT_IF_ASKED, Oracle
from eqsat.rewrite.queries import Query, queries
from eqsat.rewrite.rule import Case, Rule
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error


class Matcher:
    """One copy of the match rules. It sees each match once, so a new one sees them all again."""

    def __init__(self, rules: Sequence[Rule], store: Store, oracle: Oracle, meter: Meter) -> None:
        self._store, self._oracle, self._meter = store, oracle, meter
        self._copy = meter.slack
        self._rulesets = {rule: f"match{self._copy}_{k}" for k, rule in enumerate(rules)}
        self._schedules: dict[tuple[Rule, ...], list[Any]] = {}
        self._compiled: set[tuple[Case, Query]] = set()
        self._tables_compiled = 0
        store.declare(" ".join(f"(ruleset {name})" for name in self._rulesets.values()))
        store.flush()
        self._raw = store.parse("(run-schedule (run))") if store.raw else []

    def match(self, rules: Sequence[Rule], *, with_raw: bool = False) -> bool:
        """Whether anything new matched. What matched before a limit was reached still counts."""
        self._compile()
        schedule = self._schedule(tuple(rules)) + self._raw * with_raw
        oracle, raw = self._oracle, self._store.raw
        try:
            outputs: list[Any] = self._store.egglog.run_program(*schedule)
        except Exception as error:
            if oracle.failure is None and raw:
                places = ", ".join(f"{rule.place}: rule {rule.name}" for rule in raw)
                raise Error(f"{places}: egglog stopped: {error}") from None
            if oracle.failure is None:
                raise
        if oracle.failure is not None and not isinstance(oracle.failure, Stop):
            raise oracle.failure
        return oracle.failure is not None or any(output.report.updated for output in outputs)

    def _schedule(self, rules: tuple[Rule, ...]) -> list[Any]:
        """The commands that match these rules once, all against the same e-graph."""
        if rules not in self._schedules:
            name = f"group{self._copy}_{len(self._schedules)}"
            members = " ".join(self._rulesets[rule] for rule in rules)
            self._store.execute(f"(unstable-combined-ruleset {name} {members})")
            self._schedules[rules] = self._store.parse(f"(run-schedule (run {name}))")
        return self._schedules[rules]

    def _compile(self) -> None:
        """Add the match rules that tables made since the last call allow."""
        tables = self._store.tables
        if self._tables_compiled == len(tables):
            return
        self._tables_compiled = len(tables)
        for rule in self._rulesets:
            for case in rule.cases:
                for query in queries(case.patterns, tables):
                    if (case, query) not in self._compiled:
                        self._compiled.add((case, query))
                        self._declare(rule, case, query)
                        self._store.flush()
                        self._meter.check_time()

    def _declare(self, rule: Rule, case: Case, query: Query) -> None:
        number = len(self._oracle.queries)
        facts = [*query.facts(self._store.tables), *self._oracle.register(rule, case, query)]
        actions = [HALT_IF_ASKED, self._store.matched(query)]
        if rule.tidies:
            rows = (query.row(root - query.holes, self._store.tables) for root in query.roots)
            actions += [f"(subsume {row})" for row in rows]
        name = re.sub(r"\W", "_", rule.name, flags=re.ASCII)
        self._store.declare(
            "(rule (" + "\n       ".join(facts) + f")\n  ({' '.join(actions)})\n"
            f'  :ruleset {self._rulesets[rule]} :name "{name}/{number}")'
        )
