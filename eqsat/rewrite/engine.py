"""Equality saturation on egglog.

A rule becomes two kinds of egglog rule. A *match* rule finds the pattern and asks Python, once for
each combination of heads, for the result's attributes: a *recipe*. An *apply* rule, one for each
form of result, builds the result from the recipe and unions it with what matched.
"""

from __future__ import annotations

import base64
import math
import pickle
import re
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import count
from types import FrameType
from typing import Any

from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.egraph import EGraph, RuleStatistics
from eqsat.rewrite.freeze import Recipe, Row, freeze
from eqsat.rewrite.patterns import Hole
from eqsat.rewrite.queries import Query, Table, queries
from eqsat.rewrite.rule import Case, Declined, RawRule, Rule
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error

# Each join and each union costs egglog time in proportion to the e-graph, however little is new.
# So while a thin front of change crosses a large e-graph, unions wait and idle rules rest.
_THIN_FRONT = 50
"""A front is thin until it has added one node for this many that the e-graph holds."""
_IDLE_ITERATIONS = 8
_SPARE_OPS = 64
"""A budget counts this many more ops than there are, so that a small program can saturate."""
_FREE_GROWTH = 6
"""No budget applies until the e-graph has this many nodes for each op."""
_BATCHES = 16
"""Matches that may pass the node limit are applied in batches of this fraction of the limit."""
_HALT = "halt"
# egglog goes on matching when a helper raises. Only an action that fails ends an iteration.
_HALT_IF_ASKED = f'(let going (/ 1 (- 1 (count-matches recipe "{_HALT}"))))'
_SECONDS_TO_FINISH_A_NODE = 30e-6
"""Roughly what building and freezing an e-node takes, which the time limit must leave room for."""

_running: dict[str, Engine] = {}
_serials = count()


def ask(question: str) -> str:
    """What match rules call, with the numbers of an engine, a query and some heads.

    egglog pickles the function by name and each argument at every call, so they come as one.
    """
    engine = _running[question.partition(" ")[0]]
    with engine.lock:  # Under RAYON_NUM_THREADS, egglog 13 matches on several threads.
        return engine.recipe_for(question)


class _Stop(Exception):
    """A limit was reached. The message is the stop reason."""


@dataclass(frozen=True)
class Limits:
    seconds: float = math.inf
    nodes: int = 200_000


class Engine:
    def __init__(self, rules: Sequence[Rule], limits: Limits) -> None:
        self.rules, self.limits = rules, limits
        self.started = time.monotonic()
        self.serial = str(next(_serials))
        self.lock = threading.Lock()
        self.tables_compiled = 0
        self.queries: list[tuple[Rule, Case, Query]] = []
        self.compiled: set[tuple[Case, Query]] = set()
        self.recipes: list[Recipe] = []
        self.held: dict[int, dict[int, int]] = {}
        """For each batch that waits, the copy of each recipe that its matches were given."""
        self.answers: dict[str, tuple[RuleStatistics, int | str]] = {}
        self.statistics = {rule.name: RuleStatistics(isinstance(rule, RawRule)) for rule in rules}
        self.raw = [rule for rule in rules if isinstance(rule, RawRule)]
        self.store = Store(self.raw)
        self.schedules: dict[tuple[Rule, ...], list[Any]] = {}
        self.last_fired = dict.fromkeys(self.statistics, 0)
        """The iteration in which each rule last fired."""
        self.size_bound, self.slack = 0, 2
        """During an iteration the bound counts rows that may exist already, hence the slack."""
        self.growth: list[int] = []
        self.failure: BaseException | None = None
        self.declare_rulesets()
        self.apply, self.merge = (
            self.store.parse(f"(run-schedule (run {s}))") for s in ("apply", "merge")
        )

    def saturate(self, program: Program, numerics: str) -> EGraph:
        order = walk(program.roots)
        with closing(self.store):
            self.load(order)
            with self.answering():
                stop_reason = self.run()
            self.store.egglog.run_program(*self.merge)
            dropped = {copy for batch in self.held.values() for copy in batch.values()}
            classes, original, firings = freeze(self.store, self.recipes, dropped, order)
        seconds = time.monotonic() - self.started
        return EGraph(
            program, classes, original, firings, stop_reason, numerics, seconds,
            tuple(self.growth), self.statistics,
        )  # fmt: skip

    def source_for(self, order: list[Tensor]) -> list[str]:
        """The egglog that one round of every rule on these tensors needs."""
        with closing(self.store):
            self.load(order)
            self.compile_rules()
            with self.answering():
                self.match(self.schedule(self.rules))
        return self.store.source

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Let match rules find this engine, and turn Ctrl-C into a halt."""

        def interrupt(_: int, frame: FrameType | None) -> None:
            self.failure = KeyboardInterrupt()
            # A rule's own loop must end too. Anywhere else, egglog could get the exception.
            if any(f.f_code is Engine.answer.__code__ for f, _ in traceback.walk_stack(frame)):
                raise self.failure

        takes_over = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        _running[self.serial] = self
        if takes_over:
            signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            if takes_over:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            del _running[self.serial]
        if isinstance(self.failure, KeyboardInterrupt):
            raise self.failure

    def load(self, order: list[Tensor]) -> None:
        self.store.load(order)
        self.measure()
        self.growth.append(self.size_bound)

    def run(self) -> str:
        while True:
            try:
                return self.iterate()
            except _Stop as stop:
                if str(stop) != "node_limit" or self.size_bound > self.limits.nodes:
                    return str(stop)
            # Most of what was counted existed already. egglog never returns to the matches that it
            # dropped, so go on with fresh copies of the match rules, and more slack.
            self.failure, self.slack = None, 2 * self.slack
            self.declare_rulesets()

    def declare_rulesets(self) -> None:
        """An empty ruleset for the match rules of each rule."""
        self.rulesets = {rule: f"match{self.slack}_{k}" for k, rule in enumerate(self.rules)}
        self.store.declare(" ".join(f"(ruleset {name})" for name in self.rulesets.values()))
        self.schedules, self.compiled, self.tables_compiled = {}, set(), 0
        self.store.flush()

    def schedule(self, rules: Sequence[Rule]) -> list[Any]:
        """The commands that match these rules once, all against the same e-graph."""
        key = tuple(rules)
        if key not in self.schedules:
            name = f"group{self.slack}_{len(self.schedules)}"
            members = " ".join(self.rulesets[rule] for rule in rules)
            self.store.execute(f"(unstable-combined-ruleset {name} {members})")
            self.schedules[key] = self.store.parse(f"(run-schedule (run {name}))")
        return self.schedules[key]

    def iterate(self) -> str:
        raw = self.store.parse("(run-schedule (run))") if self.raw else []
        merged_at: int | None = None  # The size at the last merge, while the front is thin.
        while True:
            before, since = self.size_bound, len(self.growth) - _IDLE_ITERATIONS
            # Budgets are looked at between iterations, so the order of matches does not matter.
            rules = [rule for rule in self.rules if self.has_budget_left(rule)]
            tidying = [rule for rule in rules if rule.tidies]
            exploring = [rule for rule in rules if not rule.tidies]
            awake = [r for r in exploring if merged_at is None or self.last_fired[r.name] >= since]
            found = self.step(self.schedule(tidying)) or self.step(self.schedule(awake) + raw)
            if not found and merged_at is None:
                return "saturated" if len(rules) == len(self.rules) else "rule_budget"
            self.check_time()
            merged_at = before if merged_at is None else merged_at
            if not found or (self.size_bound - merged_at) * _THIN_FRONT > self.size_bound:
                self.store.egglog.run_program(*self.merge)
                merged_at = None
                self.check_size()

    def has_budget_left(self, rule: Rule) -> bool:
        ops = self.growth[0] + _SPARE_OPS
        if rule.budget is None or self.size_bound <= _FREE_GROWTH * ops:
            return True
        return self.statistics[rule.name].fired < rule.budget * ops

    def step(self, match: list[Any]) -> bool:
        """One iteration. Whether it found anything new."""
        self.compile_rules()
        if not self.match(match):
            return False
        self.build()
        try:
            for batch in list(self.held):
                self.store.egglog.run_program(*self.merge)
                self.check_size()
                self.check_time()
                self.store.pending += map(self.release, self.held.pop(batch).values())
                self.build()
        finally:
            self.growth.append(self.size_bound)
        if self.failure is not None:
            raise self.failure
        return True

    def build(self) -> None:
        self.store.flush()
        self.store.egglog.run_program(*self.apply)
        self.measure()

    def match(self, schedule: list[Any]) -> bool:
        """Whether anything new matched. What matched before a limit was reached still counts."""
        try:
            outputs: list[Any] = self.store.egglog.run_program(*schedule)
        except Exception as error:
            if self.failure is None and self.raw:
                places = ", ".join(f"{rule.place}: rule {rule.name}" for rule in self.raw)
                raise Error(f"{places}: egglog stopped: {error}") from None
            if self.failure is None:
                raise
        if self.failure is not None and not isinstance(self.failure, _Stop):
            raise self.failure
        return self.failure is not None or any(output.report.updated for output in outputs)

    def measure(self) -> None:
        self.size_bound = self.store.size()

    def check_size(self) -> None:
        if self.size_bound > self.limits.nodes:
            self.measure()  # Unions may have made rows equal.
        if self.size_bound > self.limits.nodes:
            raise _Stop("node_limit")

    def check_time(self) -> None:
        reserve = self.size_bound * _SECONDS_TO_FINISH_A_NODE
        if time.monotonic() - self.started + reserve > self.limits.seconds:
            raise _Stop("time_limit")

    def recipe_for(self, question: str) -> str:
        """The recipe's number, "" to decline, or `_HALT`."""
        try:
            if self.failure is not None:
                return _HALT
            self.check_time()
            if self.size_bound > self.slack * max(1, self.limits.nodes):
                raise _Stop("node_limit")
            if question not in self.answers:
                _, query, *heads = map(int, question.split())
                statistics, start = self.statistics[self.queries[query][0].name], time.monotonic()
                self.answers[question] = statistics, self.answer(query, heads)
                statistics.seconds += time.monotonic() - start
            statistics, answer = self.answers[question]
            statistics.matches += 1
        except BaseException as error:
            self.failure = self.failure or error
            return _HALT
        if isinstance(answer, str):
            statistics.declined[answer] += 1
            return ""
        statistics.fired += 1
        self.last_fired[self.recipes[answer].rule] = len(self.growth)
        excess = self.size_bound - self.limits.nodes
        self.size_bound += len(self.recipes[answer].made)
        if excess <= 0:
            return str(answer)
        copies = self.held.setdefault(int(excess * _BATCHES // max(1, self.limits.nodes)), {})
        if answer not in copies:
            copies[answer] = len(self.recipes)
            self.recipes.append(self.recipes[answer])
        return str(copies[answer])

    def release(self, number: int) -> str:
        """The fact that lets an apply rule build the matches of this recipe."""
        recipe = self.recipes[number]
        heads = "".join(f' "{head}"' for head, _ in recipe.made)
        return f'({recipe.form} "{number}"{heads})'

    def answer(self, number: int, heads: Sequence[int]) -> int | str:
        """A new recipe's number, or the reason for declining."""
        rule, case, query = self.queries[number]
        values = query.instance([self.store.heads[head] for head in heads])
        matched = tuple(values[root] for root in query.roots)
        try:
            results = rule.apply(case, matched)
        except Declined as reason:
            self.statistics[rule.name].examples.setdefault(str(reason), matched)
            return str(reason)
        slots = {x: k for k, x in enumerate(values[: query.holes])}
        made: list[Row] = []
        actions = []
        for x in walk(results):
            if not isinstance(x, Hole):
                slots[x] = len(values) + len(made)
                operands = "".join(f" x{slots[y]}" for y in x.operands)
                actions.append(f"(let x{slots[x]} ({Table.of(x).name} h{len(made)}{operands}))")
                made.append((int(self.store.head(x)), tuple(slots[y] for y in x.operands)))
        actions += [f"(Equal x{root} x{slots[x]})" for root, x in zip(query.roots, results)]
        rows = tuple((head, children) for head, (_, children) in zip(heads, query.rows))
        form, root = self.store.form(query, len(made), actions), query.roots[0]
        self.recipes.append(
            Recipe(rule.name, form, query.holes, rows, tuple(made), root, matched, results)
        )
        self.store.pending.append(self.release(len(self.recipes) - 1))
        return len(self.recipes) - 1

    def compile_rules(self) -> None:
        """Add the match rules that tables made since the last call allow."""
        if self.tables_compiled == len(self.store.tables):
            return
        self.tables_compiled = len(self.store.tables)
        for rule in self.rules:
            for case in rule.cases:
                for query in queries(case.patterns, self.store.tables):
                    if (case, query) not in self.compiled:
                        self.compiled.add((case, query))
                        self.compile_query(rule, case, query)
                        self.store.flush()
                        self.check_time()

    def compile_query(self, rule: Rule, case: Case, query: Query) -> None:
        number = len(self.queries)
        self.queries.append((rule, case, query))
        helper = f'(py-object "{base64.b64encode(pickle.dumps(ask)).decode()}")'
        heads = "".join(f' " " h{k}' for k in range(len(query.rows)))
        call = f'(py-call {helper} (py-from-string (+ "{self.serial} {number}"{heads})))'
        facts = [*query.facts, f"(= recipe (py-to-string {call}))", '(!= recipe "")']
        actions = [_HALT_IF_ASKED, self.store.matched(query)]
        if rule.tidies:
            actions += [f"(subsume {query.row(root - query.holes)})" for root in query.roots]
        name = re.sub(r"\W", "_", rule.name, flags=re.ASCII)
        self.store.declare(
            "(rule (" + "\n       ".join(facts) + f")\n  ({' '.join(actions)})\n"
            f'  :ruleset {self.rulesets[rule]} :name "{name}/{number}")'
        )
