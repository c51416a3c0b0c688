"""Equality saturation on egglog.

A rule becomes two kinds of egglog rule. A *match* rule finds the pattern and asks Python, once for
each combination of heads, for the result's attributes: a *recipe*. An *apply* rule, one for each
form of result, builds the result from the recipe and unions it with what matched.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing

from eqsat.ir.products import SumOfProducts
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.analysis import Stated, analyses_in
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.rewrite.facts import Facts
from eqsat.rewrite.freeze import freeze
from eqsat.rewrite.ledger import Ledger
from eqsat.rewrite.limits import Limits, Meter, Stop
from eqsat.rewrite.matcher import Matcher
from eqsat.rewrite.oracle import Oracle
from eqsat.rewrite.pacing import Pacer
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
_STEPS = (Stated, SumOfProducts)
"""Our own ops with no lowering, whose rules may have been skipped."""


class Engine:
    """Decides which rules run when, and when their unions are made.

    What a runaway rule makes would use up the other rules' time and budgets. So the attempt is
    given up, and in the next one that rule waits until the others are done.
    """

    _meter: Meter
    _ledger: Ledger
    _pacer: Pacer

    def __init__(
        self,
        rules: Sequence[Rule],
        limits: Limits,
        numerics: str = "real",
        earlier: Engine | None = None,
    ) -> None:
        self._rules, self._numerics = rules, numerics
        self._store = store = Store([rule for rule in rules if isinstance(rule, RawRule)])
        self._meter = meter = Meter(limits, store.size, earlier._meter.seconds if earlier else 0.0)
        self._ledger = ledger = Ledger(rules, earlier._ledger if earlier else None)
        held = [*earlier._pacer.held, *earlier._pacer.runaways] if earlier else []
        self._pacer = Pacer(rules, ledger.statistics, meter, held)
        self._recipes = Recipes(store)
        self._facts = Facts(store, analyses_in(found for rule in rules for found in rule.facts))
        self._oracle = Oracle(
            ledger, numerics, store.heads, self._recipes, self._facts, meter, self._pacer
        )
        self._matcher = Matcher(rules, store, self._oracle, meter, ledger)
        self._waiting = [rule for rule in rules if rule.facts]
        """Facts spread only now and then, so rules that ask for them wait for the first time."""

    def saturate(self, program: Program) -> EGraph:
        engine = self
        while (egraph := engine._attempt(program)) is None:
            engine = Engine(self._rules, self._meter.limits, self._numerics, engine)
        return egraph

    def _attempt(self, program: Program) -> EGraph | None:
        recipes, statistics = self._recipes, self._ledger.statistics
        with closing(self._store) as store:
            self._load(walk(program.roots))
            with self._ledger.growing():
                with self._oracle.answering():
                    stop_reason = self._run()
                if self._pacer.runaways:
                    return None
                store.merge()
                classes, original, firings = freeze(store, recipes.numbered, recipes.waiting)
        self._require_lowerings(program, firings)
        idle = dict.fromkeys(self._waiting, "it asks for facts, so it was waiting for the others")
        for rule, reason in (idle | self._pacer.idle()).items():
            statistics[rule.name].idle = reason
        return EGraph(
            program, classes, original, firings, stop_reason, self._numerics, self._meter.seconds,
            tuple(self._meter.growth), statistics,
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
            if not op.lacks_lowering() or op in _STEPS or any(r.matches(op) for r in self._rules):
                continue
            if not any(type(x) is op for x in walk(program.roots)):
                for firing in firings:
                    if any(type(node.head) is op for node in firing.made):
                        raise Error(f"rule {firing.rule}: {op.missing('lowering')}")

    def _load(self, order: list[Tensor]) -> None:
        self._store.load(order)
        self._facts.load()
        self._meter.measure()
        self._meter.end_iteration()

    def _run(self) -> str:
        meter = self._meter
        while True:
            try:
                return self._saturate()
            except Stop as stop:
                if str(stop) != "node_limit" or meter.size_bound > meter.limits.nodes:
                    return str(stop)
            # Most of what was counted existed already. egglog never returns to the matches that it
            # dropped, so go on with fresh copies of the match rules, and more slack.
            self._oracle.failure, meter.slack = None, 2 * meter.slack
            self._matcher.renew(self._rules)

    def _saturate(self) -> str:
        pacer, oracle = self._pacer, self._oracle
        self._iterate()
        self._spread_facts()
        self._waiting = []
        self._exhaust()
        is_spent = bool(pacer.spent())
        if not is_spent and oracle.doubting and pacer.make_room():
            self._matcher.renew(oracle.take_long_shots())
            self._exhaust()
        if pacer.release():
            oracle.allow_long_shots(False)
            self._exhaust()
            is_spent = bool(pacer.spent())
        return "rule_budget" if is_spent else "saturated"

    def _exhaust(self) -> None:
        """Each time that the rules run dry, go on with what was put off."""
        self._iterate()
        while self._pacer.has_room() and self._spread_facts() | self._pacer.wake_all():
            self._iterate()

    def _spread_facts(self) -> bool:
        """Whether there were any to spread."""
        has_spread = False
        while self._facts.spread():
            has_spread = True
            self._meter.check_time()
        return has_spread

    def _iterate(self) -> None:
        meter, pacer, oracle = self._meter, self._pacer, self._oracle
        merged_at: int | None = None  # The size at the last merge, while the front is thin.
        while pacer.has_room():
            before, since = meter.size_bound, len(meter.growth) - _IDLE_ITERATIONS
            rules = [rule for rule in pacer.allowed() if not (self._waiting and rule.facts)]
            raw = [rule for rule in rules if isinstance(rule, RawRule)]
            tidying = [rule for rule in rules if rule.tidies]
            exploring = pacer.awake([r for r in rules if not r.tidies and r not in raw])
            busy = [r for r in exploring if merged_at is None or oracle.last_fired[r.name] >= since]
            found = self._step(tidying) or self._step(busy, raw)
            if not found and merged_at is None:
                return
            meter.check_time()
            merged_at = before if merged_at is None else merged_at
            if not found or (meter.size_bound - merged_at) * _THIN_FRONT > meter.size_bound:
                self._store.merge()
                merged_at = None
                meter.check_size()

    def _step(self, rules: Sequence[Rule], raw: Sequence[Rule] = ()) -> bool:
        """One iteration. Whether it found anything new."""
        found = self._matcher.match(rules)
        if raw and self._oracle.failure is None:
            found |= self._matcher.run_raw()
        if not found:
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
        for rule in raw:
            self._pacer.check(rule, self._ledger.statistics[rule.name].fired)
        return True

    def _build(self) -> None:
        self._store.apply()
        self._meter.measure()
