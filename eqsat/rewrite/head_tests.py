"""Tests each head once against what patterns ask of it, so that egglog need not ask Python."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence

from eqsat.ir.tensor import Tensor
from eqsat.rewrite import patterns
from eqsat.rewrite.ledger import Ledger
from eqsat.rewrite.patterns import HeadTest, Kind
from eqsat.rewrite.queries import Query, Table, Tables
from eqsat.rewrite.rule import Rule
from eqsat.rewrite.store import Store

_WORTH_CHARGING = 1e-4
"""Seconds. Booking the time of a quicker test would take about as long as the test."""


class HeadTests:
    def __init__(self, store: Store, rules: Sequence[Rule], ledger: Ledger) -> None:
        self._store, self._ledger, self._tested = store, ledger, 0
        self._tests: dict[type[Tensor], dict[HeadTest, dict[str, int]]] = defaultdict(dict)
        """For each op its tests, and for each test the rules that share its time."""
        for rule in rules:
            for op, test in (kind for case in rule.cases for kind in case.kinds):
                if test:
                    self._tests[op].setdefault(test, {})[rule.name] = 1
        self._tables: dict[Kind, list[Table]] = defaultdict(list)
        self.kinds_found = 0
        """How many entries those have in all."""
        self._passed: dict[HeadTest, list[int]] = defaultdict(list)
        """The heads that passed, and that egglog has not been told of."""
        self._relations: dict[HeadTest, str] = {}

    def update(self) -> Tables:
        """Test the heads that are new."""
        heads = self._store.heads
        for number in range(self._tested, len(heads)):
            table, passed = Table.of(heads[number]), self._passed_by(heads[number])
            for test in passed:
                self._passed[test].append(number)
            for found in (self._tables[table.op, test] for test in (None, *passed)):
                if table not in found:
                    found.append(table)
                    self.kinds_found += 1
        self._tested = len(heads)
        for test in self._relations.keys() & self._passed:
            self._tell(test)
        self._store.flush()
        return self._tables

    def _passed_by(self, head: Tensor) -> list[HeadTest]:
        passed, started = [], time.monotonic()
        for test, rules in self._tests[type(head)].items():
            if patterns.passes(test, head):
                passed.append(test)
            if (now := time.monotonic()) - started > _WORTH_CHARGING:
                self._ledger.charge(now - started, rules)
            started = now
        return passed

    def facts(self, query: Query) -> list[str]:
        """What holds of the heads of the query's rows."""
        for test in query.tests:
            if test and test not in self._relations:
                # egglog's own names for a table add a counter, so `t2` and `t21` could clash.
                self._relations[test] = name = f"eqsat_{len(self._relations)}_passed"
                self._store.declare(f"(relation {name} (String))")
                self._tell(test)
        return [f"({self._relations[test]} h{k})" for k, test in enumerate(query.tests) if test]

    def _tell(self, test: HeadTest) -> None:
        for k in self._passed.pop(test):
            self._store.tell(self._relations[test], str(k))
