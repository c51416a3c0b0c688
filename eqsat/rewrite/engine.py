"""Equality saturation on egglog.

A rule becomes two kinds of egglog rule. A *match* rule finds the pattern and asks Python, once for
each combination of heads, for the result's attributes: a *recipe*. An *apply* rule, one for each
form of result, builds the result from the recipe and unions it with what matched.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.rewrite.freeze import freeze
from eqsat.rewrite.limits import Limits, Meter, Stop
from eqsat.rewrite.matcher import Matcher
from eqsat.rewrite.oracle import Oracle
from eqsat.rewrite.recipes import Recipes
from eqsat.rewrite.rule import RawRule, Rule
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error

__all__ = ["Engine", "Limits"]

# Each join and each union costs egglog time in proportion to the e-graph, however little is new.
# So while a thin front of change crosses a large e-graph, unions wait and idle rules rest.
_THIN_FRONT = 50
"""A front is thin until it has added one node for this many that the e-graph holds."""
_IDLE_ITERATIONS = 8
_SPARE_OPS = 64
"""A budget counts this many more ops than there are, so that a small program can saturate."""
_FREE_GROWTH = 6
"""No budget applies until the e-graph has this many nodes for each op."""


class Engine:
    """Decides which rules run when, and when their unions are made."""

    def __init__(self, rules: Sequence[Rule], limits: Limits) -> None:
        self._rules = rules
        self._store = store = Store([rule for rule in rules if isinstance(rule, RawRule)])
        self._meter = Meter(limits, store.size)
        self._recipes = Recipes(store)
        self._oracle = Oracle(rules, store.heads, self._recipes, self._meter)
        self._matcher = Matcher(rules, store, self._oracle, self._meter)

    def saturate(self, program: Program, numerics: str) -> EGraph:
        recipes = self._recipes
        with closing(self._store) as store:
            self._load(walk(program.roots))
            with self._oracle.answering():
                stop_reason = self._run()
            store.merge()
            classes, original, firings = freeze(store, recipes.numbered, recipes.waiting)
        self._require_lowerings(program, firings)
        return EGraph(
            program, classes, original, firings, stop_reason, numerics, self._meter.seconds,
            tuple(self._meter.growth), self._oracle.statistics,
        )  # fmt: skip

    def source_for(self, order: list[Tensor]) -> list[str]:
        """The egglog that one round of every rule on these tensors needs."""
        with closing(self._store):
            self._load(order)
            with self._oracle.answering():
                self._matcher.match(self._rules)
        return self._store.source

    def _require_lowerings(self, program: Program, firings: Sequence[Firing]) -> None:
        """An op that cannot run is of use only as a step from one rule to another."""
        for op in dict.fromkeys(table.op for table in self._store.tables):
            if not op.lacks_lowering() or any(rule.matches(op) for rule in self._rules):
                continue
            if not any(type(x) is op for x in walk(program.roots)):
                for firing in firings:
                    if any(type(node.head) is op for node in firing.made):
                        raise Error(f"rule {firing.rule}: {op.missing('lowering')}")

    def _load(self, order: list[Tensor]) -> None:
        self._store.load(order)
        self._meter.measure()
        self._meter.end_iteration()

    def _run(self) -> str:
        meter = self._meter
        while True:
            try:
                return self._iterate()
            except Stop as stop:
                if str(stop) != "node_limit" or meter.size_bound > meter.limits.nodes:
                    return str(stop)
            # Most of what was counted existed already. egglog never returns to the matches that it
            # dropped, so go on with fresh copies of the match rules, and more slack.
            self._oracle.failure, meter.slack = None, 2 * meter.slack
            self._matcher = Matcher(self._rules, self._store, self._oracle, meter)

    def _iterate(self) -> str:
        meter, last_fired = self._meter, self._oracle.last_fired
        merged_at: int | None = None  # The size at the last merge, while the front is thin.
        while True:
            before, since = meter.size_bound, len(meter.growth) - _IDLE_ITERATIONS
            # Budgets are looked at between iterations, so the order of matches does not matter.
            rules = [rule for rule in self._rules if self._has_budget_left(rule)]
            tidying = [rule for rule in rules if rule.tidies]
            exploring = [rule for rule in rules if not rule.tidies]
            awake = [r for r in exploring if merged_at is None or last_fired[r.name] >= since]
            found = self._step(tidying) or self._step(awake, with_raw=True)
            if not found and merged_at is None:
                return "saturated" if len(rules) == len(self._rules) else "rule_budget"
            meter.check_time()
            merged_at = before if merged_at is None else merged_at
            if not found or (meter.size_bound - merged_at) * _THIN_FRONT > meter.size_bound:
                self._store.merge()
                merged_at = None
                meter.check_size()

    def _has_budget_left(self, rule: Rule) -> bool:
        ops = self._meter.growth[0] + _SPARE_OPS
        if rule.budget is None or self._meter.size_bound <= _FREE_GROWTH * ops:
            return True
        return self._oracle.statistics[rule.name].fired < rule.budget * ops

    def _step(self, rules: Sequence[Rule], *, with_raw: bool = False) -> bool:
        """One iteration. Whether it found anything new."""
        if not self._matcher.match(rules, with_raw=with_raw):
            return False
        self._build()
        try:
            for batch in list(self._recipes.held):
                self._store.merge()
                self._meter.check_size()
                self._meter.check_time()
                self._recipes.release(batch)
                self._build()
        finally:
            self._meter.end_iteration()
        if self._oracle.failure is not None:
            raise self._oracle.failure
        return True

    def _build(self) -> None:
        self._store.apply()
        self._meter.measure()
