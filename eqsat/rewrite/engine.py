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
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from egglog import bindings

from eqsat.errors import Error
from eqsat.ir.program import Program
from eqsat.ir.tensor import Tensor, walk
from eqsat.rewrite.egraph import EGraph, RuleStatistics
from eqsat.rewrite.freeze import Recipe, freeze
from eqsat.rewrite.patterns import Hole
from eqsat.rewrite.queries import Query, Table, head_of, queries
from eqsat.rewrite.rule import Case, Declined, RawRule, Rule

_PRELUDE = """(sort Tensor)
(constructor Input (i64) Tensor)
(relation Label (String String))
(ruleset tidy)
(ruleset explore)
(ruleset apply)"""
_COMMANDS_AT_ONCE = 50  # egglog 13 parses long texts in quadratic time.

_running: dict[int, Engine] = {}
_serials = count()


def ask(serial: int, query: int, *heads: str) -> str:
    """What match rules call. egglog pickles it by name, so the engine is found by number."""
    return _running[serial].recipe_for(query, heads)


class _Stop(Exception):
    """Raised through egglog to end an iteration."""


@dataclass(frozen=True)
class Limits:
    seconds: float = math.inf
    nodes: int = 200_000


class Engine:
    def __init__(self, rules: Sequence[Rule], limits: Limits) -> None:
        self.rules, self.limits = rules, limits
        self.started = time.monotonic()
        self.serial = next(_serials)
        self.egglog = bindings.EGraph()
        self.source: list[str] = []
        """The declarations and rules so far, as egglog."""
        self.pending: list[str] = []
        self.tables: dict[Table, None] = {}
        self.tables_compiled = 0
        self.relations: set[str] = set()
        self.heads: list[Tensor] = []
        self.head_names: dict[Tensor, str] = {}
        self.queries: list[tuple[Rule, Case, Query]] = []
        self.compiled: set[tuple[Case, Query]] = set()
        self.forms: dict[str, str] = {}
        self.recipes: list[Recipe] = []
        self.answers: dict[tuple[int, tuple[str, ...]], int | str] = {}
        self.statistics = {rule.name: RuleStatistics() for rule in rules}
        self.raw = [rule for rule in rules if isinstance(rule, RawRule)]
        self.size_bound = self.fired = 0
        self.growth: list[int] = []
        self.failure: BaseException | None = None
        self.declare(_PRELUDE)

    def saturate(self, program: Program, numerics: str) -> EGraph:
        order = walk(program.roots)
        self.load(order)
        _running[self.serial] = self
        try:
            stop_reason = self.run()
        finally:
            del _running[self.serial]
        classes, original, firings = freeze(
            self.egglog, self.tables, self.heads, self.recipes, order
        )
        seconds = time.monotonic() - self.started
        return EGraph(
            program, classes, original, firings, stop_reason, numerics, seconds,
            tuple(self.growth), self.statistics,
        )  # fmt: skip

    def source_for(self, order: list[Tensor]) -> list[str]:
        """The egglog that one round of every rule on these tensors needs."""
        self.load(order)
        self.compile_rules()
        _running[self.serial] = self
        try:
            self.match(self.parse("(run-schedule (run explore) (run tidy))"))
        finally:
            del _running[self.serial]
        return self.source

    def load(self, order: list[Tensor]) -> None:
        number = {x: k for k, x in enumerate(order)}
        for x in order:
            head, operands = self.head(x), "".join(f" (Input {number[y]})" for y in x.operands)
            self.pending.append(
                f'(union (Input {number[x]}) ({Table.of(x).name} "{head}"{operands}))'
            )
        self.size_bound = len(order)
        for rule in self.raw:
            self.load_raw(rule)
        self.flush()

    def load_raw(self, rule: RawRule) -> None:
        ops = {op.__name__: op for op in _subclasses(Tensor)}
        for name, lengths in re.findall(r"\(\s*([A-Z][A-Za-z]*)((?:_\d+)*)\b", rule.source):
            if name in ops:
                self.table(Table(ops[name], tuple(map(int, lengths.split("_")[1:]))))
        self.flush()
        self.source.append(rule.source)
        try:
            self.execute(rule.source)
        except bindings.EggSmolError as error:
            raise Error(f"{rule.place}: rule {rule.name}: {error}") from None

    def run(self) -> str:
        tidy, explore, apply = (
            self.parse(f"(run-schedule (run {s}))") for s in ("tidy", "explore", "apply")
        )
        raw = self.parse("(run-schedule (run))") if self.raw else []
        try:
            while self.step(tidy, apply) or self.step(explore + raw, apply):
                self.check_time()
                if self.raw or self.size_bound > self.limits.nodes:
                    self.size_bound = self.size()
                if self.size_bound > self.limits.nodes:
                    return "node_limit"
        except _Stop as stop:
            return str(stop)
        return "saturated"

    def step(self, match: list[Any], apply: list[Any]) -> bool:
        """One iteration. Whether it found anything new."""
        self.compile_rules()
        if not self.match(match):
            return False
        self.flush()
        self.egglog.run_program(*apply)
        self.growth.append(self.fired)
        if self.failure is not None:
            raise self.failure
        return True

    def match(self, schedule: list[Any]) -> bool:
        """Whether anything new matched. What matched before a limit was reached still counts."""
        try:
            outputs: list[Any] = self.egglog.run_program(*schedule)
        except Exception:
            if self.failure is None:
                raise
        if self.failure is not None and not isinstance(self.failure, _Stop):
            raise self.failure
        return self.failure is not None or any(output.report.updated for output in outputs)

    def size(self) -> int:
        [output] = self.execute("(print-size)")
        names = {table.name for table in self.tables}
        return sum(rows for name, rows in output.sizes if name in names)

    def check_time(self) -> None:
        if time.monotonic() - self.started > self.limits.seconds:
            raise _Stop("time_limit")

    def recipe_for(self, query: int, heads: tuple[str, ...]) -> str:
        """The recipe's number, or "" to decline."""
        try:
            if self.failure is not None:
                raise self.failure
            self.check_time()
            # The bound counts rows that turn out to exist already, hence the slack.
            if self.size_bound > 2 * self.limits.nodes:
                raise _Stop("node_limit")
            rule = self.queries[query][0]
            statistics = self.statistics[rule.name]
            statistics.matches += 1
            if (query, heads) not in self.answers:
                start = time.monotonic()
                self.answers[query, heads] = self.answer(query, heads)
                statistics.seconds += time.monotonic() - start
            answer = self.answers[query, heads]
        except BaseException as error:
            self.failure = error
            raise _Stop from None
        if isinstance(answer, str):
            statistics.declined[answer] += 1
            return ""
        statistics.fired += 1
        self.fired += 1
        self.size_bound += len(self.recipes[answer].made)
        return str(answer)

    def answer(self, number: int, heads: tuple[str, ...]) -> int | str:
        """A new recipe's number, or the reason for declining."""
        rule, case, query = self.queries[number]
        values = query.instance([self.heads[int(head)] for head in heads])
        matched = tuple(values[root] for root in query.roots)
        try:
            results = rule.apply(case, matched)
        except Declined as reason:
            return str(reason)
        if results == matched:
            return "it changes nothing"
        slots = {x: k for k, x in enumerate(values[: query.holes])}
        made, actions = [], []
        for x in walk(results):
            if not isinstance(x, Hole):
                slots[x] = len(values) + len(made)
                operands = "".join(f" x{slots[y]}" for y in x.operands)
                actions.append(f"(let x{slots[x]} ({Table.of(x).name} h{len(made)}{operands}))")
                made.append((int(self.head(x)), tuple(slots[y] for y in x.operands)))
        actions += [f"(union x{root} x{slots[x]})" for root, x in zip(query.roots, results)]
        rows = tuple((int(head), children) for head, (_, children) in zip(heads, query.rows))
        self.recipes.append(Recipe(rule.name, query.holes, rows, tuple(made), query.roots[0]))
        form = self.form(query, len(made), actions)
        arguments = "".join(f' "{head}"' for head, _ in made)
        self.pending.append(f'({form} "{len(self.recipes) - 1}"{arguments})')
        return len(self.recipes) - 1

    def form(self, query: Query, heads: int, actions: list[str]) -> str:
        """The relation that feeds the apply rule with these actions."""
        body = "\n   ".join(actions)
        key = self.matched(query) + body
        if key not in self.forms:
            name = self.forms[key] = f"Form{len(self.forms)}"
            arguments = "".join(f" h{k}" for k in range(heads))
            self.declare(f"(relation {name} (String{' String' * heads}))")
            self.declare(
                f"(rule (({name} recipe{arguments}) {self.matched(query)})\n  ({body})\n  :ruleset apply)"
            )
        return self.forms[key]

    def matched(self, query: Query) -> str:
        """The fact that records a match: its recipe, its holes and its roots."""
        columns = [*range(query.holes), *query.roots]
        name = f"Matched{len(columns)}"
        if name not in self.relations:
            self.relations.add(name)
            self.declare(f"(relation {name} (String{' Tensor' * len(columns)}))")
        return f"({name} recipe{''.join(f' x{c}' for c in columns)})"

    def compile_rules(self) -> None:
        """Add the match rules that tables made since the last call allow."""
        if self.tables_compiled == len(self.tables):
            return
        self.tables_compiled = len(self.tables)
        for rule in self.rules:
            for case in rule.cases:
                for query in queries(case.patterns, self.tables):
                    if (case, query) not in self.compiled:
                        self.compiled.add((case, query))
                        self.compile_query(rule, case, query)
        self.flush()

    def compile_query(self, rule: Rule, case: Case, query: Query) -> None:
        number = len(self.queries)
        self.queries.append((rule, case, query))
        helper = f'(py-object "{base64.b64encode(pickle.dumps(ask)).decode()}")'
        heads = "".join(f" (py-from-string h{k})" for k in range(len(query.rows)))
        call = f"(py-call {helper} (py-from-int {self.serial}) (py-from-int {number}){heads})"
        facts = [*query.facts, f"(= recipe (py-to-string {call}))", '(!= recipe "")']
        actions = [self.matched(query)]
        if rule.tidies:
            actions += [f"(subsume {query.row(root - query.holes)})" for root in query.roots]
        name = re.sub(r"\W", "_", rule.name, flags=re.ASCII)
        self.declare(
            "(rule (" + "\n       ".join(facts) + f")\n  ({' '.join(actions)})\n"
            f'  :ruleset {"tidy" if rule.tidies else "explore"} :name "{name}/{number}")'
        )

    def head(self, x: Tensor) -> str:
        head = head_of(x)
        if head not in self.head_names:
            self.table(Table.of(x))
            name = self.head_names[head] = str(len(self.heads))
            self.heads.append(head)
            if self.raw:
                label = re.sub(r'["\\\n]', "_", " ".join(map(repr, head.attributes)))
                self.pending.append(f'(Label "{name}" "{label}")')
        return self.head_names[head]

    def table(self, table: Table) -> None:
        if table not in self.tables:
            self.tables[table] = None
            self.declare(table.declaration)

    def declare(self, text: str) -> None:
        self.source.append(text)
        self.pending.append(text)

    def flush(self) -> None:
        pending, self.pending = self.pending, []
        for start in range(0, len(pending), _COMMANDS_AT_ONCE):
            self.execute("\n".join(pending[start : start + _COMMANDS_AT_ONCE]))

    def parse(self, text: str) -> list[Any]:
        return self.egglog.parse_program(text)

    def execute(self, text: str) -> list[Any]:
        return self.egglog.run_program(*self.parse(text))


def _subclasses(op: type[Tensor]) -> list[type[Tensor]]:
    return [op, *(found for child in op.__subclasses__() for found in _subclasses(child))]
