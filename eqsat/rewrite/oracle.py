"""Answers egglog's match rules from Python: which recipe a match gets, or that it must stop."""

from __future__ import annotations

import base64
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from types import FrameType

from eqsat.ir.attributes import pick
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.facts import FACTS, Facts, knowledge_of
from eqsat.rewrite.ledger import Ledger
from eqsat.rewrite.limits import Meter
from eqsat.rewrite.pacing import Pacer
from eqsat.rewrite.queries import Query
from eqsat.rewrite.recipes import Recipes
from eqsat.rewrite.rule import Case, Declined, Doubted, Rule, Stance

_HALT = "halt"
# egglog goes on matching when a helper raises. Only an action that fails ends an iteration.
HALT_IF_ASKED = f'(let going (/ 1 (- 1 (count-matches recipe "{_HALT}"))))'

_running: dict[str, Oracle] = {}
_serials = count()


def ask(question: str) -> str:
    """What match rules call, with the numbers of an oracle, a query and some heads.

    egglog pickles the function by name and each argument at every call, so they come as one.
    """
    oracle = _running[question.partition(" ")[0]]
    with oracle.lock:  # Under RAYON_NUM_THREADS, egglog 13 matches on several threads.
        return oracle.recipe_for(question)


class Oracle:
    def __init__(
        self,
        ledger: Ledger,
        numerics: str,
        heads: Sequence[Tensor],
        recipes: Recipes,
        facts: Facts,
        meter: Meter,
        pacer: Pacer,
    ) -> None:
        self._numerics, self._heads, self._recipes = numerics, heads, recipes
        self._facts, self._meter, self._pacer = facts, meter, pacer
        self._serial = str(next(_serials))
        self.lock = threading.Lock()
        self.queries: list[tuple[Rule, Case, Query]] = []
        self._answers: dict[str, tuple[Rule, int | str]] = {}
        self._outcomes: dict[object, int | str] = {}
        self._long_shots = False
        self.doubting: dict[Rule, None] = {}
        """The rules that have put a match off on a hunch, until long shots are taken."""
        self._ledger, self.statistics = ledger, ledger.statistics
        self.last_fired = dict.fromkeys(self.statistics, 0)
        """The iteration in which each rule last fired."""
        self.failure: BaseException | None = None
        """Why matching halted. It cannot be raised through egglog."""

    def register(self, rule: Rule, case: Case, query: Query) -> list[str]:
        """The facts with which a match rule asks about this query, and binds `recipe`."""
        helper = f'(py-object "{base64.b64encode(pickle.dumps(ask)).decode()}")'
        heads = "".join(f' " " h{k}' for k in range(len(query.rows)))
        values = query.asked if rule.facts else ()
        heads += "".join(f' " " (to-string f{k})' for k in values)
        question = f'(py-from-string (+ "{self._serial} {len(self.queries)}"{heads}))'
        self.queries.append((rule, case, query))
        asked = f"(= recipe (py-to-string (py-call {helper} {question})))"
        known = [f"(= f{k} ({FACTS} x{k}))" for k in values]
        known += [f"(eqsat_says {self._facts.place(found)} f{k})" for k, found in query.wanted]
        return [*known, asked, '(!= recipe "")']

    def take_long_shots(self) -> list[Rule]:
        """Ignore hunches from now on. Gives the rules that must see their matches again."""
        rules, self.doubting = list(self.doubting), {}
        self.allow_long_shots(True)
        for rule in rules:
            found = self.statistics[rule.name]
            found.matches -= found.declined.total()
            found.declined.clear()
        return rules

    def allow_long_shots(self, allowed: bool) -> None:
        self._long_shots = allowed
        self._answers.clear()
        self._outcomes.clear()

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Let match rules find this oracle, and turn Ctrl-C into a halt."""

        def interrupt(_: int, frame: FrameType | None) -> None:
            self.failure = KeyboardInterrupt()
            # A rule's own loop must end too. Anywhere else, egglog could get the exception.
            if any(f.f_code is Oracle._answer.__code__ for f, _ in traceback.walk_stack(frame)):
                raise self.failure

        takes_over = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        _running[self._serial] = self
        if takes_over:
            signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            if takes_over:
                signal.signal(signal.SIGINT, signal.default_int_handler)
            del _running[self._serial]
        if isinstance(self.failure, KeyboardInterrupt):
            raise self.failure

    def recipe_for(self, question: str) -> str:
        """The recipe's number, "" to decline, or `_HALT`."""
        try:
            if self.failure is not None:
                return _HALT
            self._meter.check_while_matching()
            asked = time.monotonic()
            if question not in self._answers:
                _, query, *numbers = map(int, question.split())
                self._answers[question] = self.queries[query][0], self._remembered(query, numbers)
            rule, answer = self._answers[question]
            statistics = self._ledger.answered(rule, asked)
            self._pacer.check(rule, statistics.fired)
            statistics.matches += 1
        except BaseException as error:
            self.failure = self.failure or error
            return _HALT
        if isinstance(answer, str):
            statistics.declined[answer] += 1
            return ""
        recipe = self._recipes.numbered[answer]
        statistics.fired += 1
        self.last_fired[recipe.rule] = len(self._meter.growth)
        batch = self._meter.expect(len(recipe.made))
        return str(answer if batch is None else self._recipes.hold(answer, batch))

    def _remembered(self, number: int, numbers: Sequence[int]) -> int | str:
        """Matches that differ only in facts that the rule does not ask for are alike."""
        rule, _, query = self.queries[number]
        heads, known = tuple(numbers[: len(query.rows)]), numbers[len(query.rows) :]
        key = number, heads, tuple(self._facts.of(k, rule.facts) for k in known)
        if key not in self._outcomes:
            self._outcomes[key] = self._answer(*key)
        return self._outcomes[key]

    def _answer(
        self, number: int, heads: Sequence[int], facts: Sequence[Sequence[object]]
    ) -> int | str:
        """A new recipe's number, or the reason for declining."""
        rule, case, query = self.queries[number]
        values = query.instance([self._heads[head] for head in heads])
        matched, stance = query.matched(values), Stance(self._numerics, self._long_shots)
        try:
            with knowledge_of(pick(values, query.asked), facts, rule.facts).in_force():
                results = rule.apply(case, matched, stance)
        except Declined as reason:
            if isinstance(reason, Doubted):
                self.doubting[rule] = None
            self.statistics[rule.name].examples.setdefault(str(reason), matched)
            return str(reason)
        return self._recipes.add(rule.name, query, heads, values, results)
