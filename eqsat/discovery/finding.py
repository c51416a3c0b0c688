"""Searches a program's subgraphs, and keeps the rules that pay and pass their tests."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from eqsat.checking import check_rule
from eqsat.discovery.reading import read
from eqsat.discovery.search import Form, Search
from eqsat.discovery.subgraphs import Subgraph, prospects
from eqsat.discovery.terms import Formula
from eqsat.discovery.writing import Draft, commented, drafts
from eqsat.extraction.solve import seconds_allowed
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Global, Parameter
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.optimizer.result import Result
from eqsat.proving import can_prove, prove_rule
from eqsat.rewrite.numerics import LEVELS, Numerics
from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error
from eqsat.support.quantities import quantity

Optimizer = Callable[[Program, Sequence[Rule], Numerics, float], Result]
"""From a program, the rules to add to those in use, a level and a time limit."""

_EFFORTS = (3_000, 30_000, 600_000)
"""How many terms a subgraph gets. Each has had one of these before any gets the next."""
_LEAST_LOCAL_SAVING, _LEAST_SAVING = 0.05, 0.005
_LARGE_SHARE = 0.1
"""Only a subgraph that could save this much of the program gets the last effort."""
_PROOF_SECONDS = 15.0


@dataclass(frozen=True)
class Finding:
    draft: Draft
    rule: Rule
    reason: str
    """Why it needs `real`, if it does."""
    before: Result
    after: Result
    instances: int
    verdict: str
    scope: str

    @property
    def saving(self) -> str:
        old, new = self.before.report.after.cost, self.after.report.after.cost
        costs = (quantity(cost, self.after.report.cost_unit) for cost in (old, new))
        return f"Saves {1 - new / old:.1%}: {' to '.join(costs)}"

    @property
    def text(self) -> str:
        notes = [
            f"Numerics: {self.rule.numerics}" + f", since {self.reason}" * bool(self.reason),
            f"Check: passed on {self.instances} instances",
            f"Proof: {self.verdict}. {self.scope[:1].upper()}{self.scope[1:]}",
        ]
        return "\n".join([*map(commented, notes), self.draft.text(f"{self.saving}.")])


class Progress(NamedTuple):
    searched: int
    waiting: int
    doing: str


class _Late(Exception):
    """The time limit has come, or would before the next step ends."""


class Discovery:
    """`findings` gives each rule as it is kept. Later ones are judged with the earlier in use."""

    def __init__(
        self,
        program: Program,
        optimize: Optimizer,
        numerics: Numerics = "strict",
        time_limit: float | None = None,
        report: Callable[[Progress], None] = lambda _: None,
    ) -> None:
        self._program, self._optimize, self._numerics = program, optimize, numerics
        self._deadline, self._report = time.monotonic() + seconds_allowed(time_limit), report
        self._rules: list[Rule] = []
        self._best: dict[Numerics, Result] = {}
        self._slowest = 0.0
        """How long the whole program has taken to optimize."""
        self._waiting: list[tuple[Subgraph, int]] = []
        self._shares: dict[Subgraph, float] = {}
        self._current: dict[Subgraph, float] = {}
        """The subgraphs of the latest program, with the share of it that each could save."""
        self._share_left = 1.0
        self._judged: set[tuple[Draft, Subgraph]] = set()
        self._false: set[Draft] = set()
        self._was_hurried = False
        self.searched = 0
        self.rejected: list[tuple[Draft, str]] = []
        self.is_complete = False
        """Whether it ended for want of subgraphs, and not of time."""

    def findings(self) -> Iterator[Finding]:
        try:
            self._queue(self._program)
            self._queue(self._baseline(self._numerics).program, is_first=False)
            while self._waiting:
                subgraph, effort = self._waiting.pop(0)
                if effort == _EFFORTS[0] or self._deserves(subgraph, effort):
                    yield from self._search(subgraph, effort)
            self._left()
            self.is_complete = not self._was_hurried
        except _Late:
            return

    def _left(self, needed: float = 0.0) -> float:
        if (left := self._deadline - time.monotonic()) <= needed:
            raise _Late
        return left

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _say(self, doing: str) -> None:
        self._report(Progress(self.searched, len(self._waiting), doing))

    def _queue(self, program: Program, *, is_first: bool = True) -> None:
        self._current = prospects(program.entry.roots, self._is_late)
        new = [(s, _EFFORTS[0]) for s in self._current if s not in self._shares]
        self._waiting = new + self._waiting if is_first else self._waiting + new
        self._shares |= self._current

    def _deserves(self, subgraph: Subgraph, effort: int) -> bool:
        """Whether it is still there, and is enough of what the program cost at the start."""
        share = (self._current if self._rules else self._shares).get(subgraph, 0) * self._share_left
        return share >= (_LARGE_SHARE if effort == _EFFORTS[-1] else _LEAST_SAVING)

    def _search(self, subgraph: Subgraph, effort: int) -> Iterator[Finding]:
        self._left()
        if not (formula := read(subgraph)):
            return
        self._say("searching")
        search = Search(subgraph, formula, self._numerics)
        forms = search.forms(effort, self._is_late)
        self.searched += effort == _EFFORTS[0]
        for form in forms:
            if found := self._judge(subgraph, formula, form):
                yield found
                self._share_left *= found.after.report.after.cost / found.before.report.after.cost
                self._queue(found.after.program)
        if not search.is_complete and effort != _EFFORTS[-1]:
            self._waiting.append((subgraph, _EFFORTS[_EFFORTS.index(effort) + 1]))

    def _baseline(self, numerics: Numerics) -> Result:
        if numerics not in self._best:
            if _is_cut(best := self._whole([], numerics)):  # Then any rule might seem to pay.
                raise _Late
            self._best[numerics] = best
        return self._best[numerics]

    def _whole(self, more: Sequence[Rule], numerics: Numerics) -> Result:
        self._say("optimizing")
        started, seconds = time.monotonic(), self._left(self._slowest)
        result = self._optimize(self._program, [*self._rules, *more], numerics, seconds / 2)
        self._slowest = max(self._slowest, time.monotonic() - started)
        return result

    def _judge(self, subgraph: Subgraph, formula: Formula, form: Form) -> Finding | None:
        level = max(self._numerics, form.numerics, key=LEVELS.index)
        for draft in (d for d in drafts(formula, form) if d not in self._false):
            if (draft, subgraph) in self._judged or draft.name in (r.name for r in self._rules):
                return None
            self._judged.add((draft, subgraph))
            try:
                rule = draft.rule()
            except Error as error:
                self._drop(draft, str(error))
                return None
            before, after = self._alone(subgraph, rule, level)
            if not _saves(rule, before, after, _LEAST_LOCAL_SAVING):
                self._drop(draft, "the rules in use do as well", before, after)
                return None
            before, after = self._baseline(level), self._whole([rule], level)
            if not _saves(rule, before, after, _LEAST_SAVING):
                self._drop(draft, "it saves too little in the whole program", after)
                return None
            self._say("checking")
            checked = check_rule(rule, time_limit=self._left())
            self._left()
            verdict, scope = self._proof(rule) if checked.passed else ("refuted", checked.problem)
            if verdict == "refuted":
                self._false.add(draft)
                self._drop(draft, f"it fails for {draft.types}: {scope}")
                continue
            self._rules.append(rule)
            lower = LEVELS[: LEVELS.index(form.numerics)]
            self._best = {k: v for k, v in self._best.items() if k in lower} | {level: after}
            return Finding(
                draft, rule, form.reason, before, after, checked.instances, verdict, str(scope)
            )
        return None

    def _drop(self, draft: Draft, reason: str, *evidence: Result) -> None:
        if any(map(_is_cut, evidence)):
            self._was_hurried, reason = True, "there was too little time to price it"
        if (draft, reason) not in self.rejected:
            self.rejected.append((draft, reason))

    def _alone(self, subgraph: Subgraph, rule: Rule, numerics: Numerics) -> tuple[Result, Result]:
        """Without the rule and with it. A subgraph is far quicker to optimize than a model."""
        self._say("pricing")
        program = _as_program(subgraph)
        before, after = (
            self._optimize(program, [*self._rules, *more], numerics, self._left() / 2)
            for more in ([], [rule])
        )
        return before, after

    def _proof(self, rule: Rule) -> tuple[str, str]:
        if not can_prove():
            return "unknown", "Z3 is not installed"
        self._say("proving")
        proof = prove_rule(rule, time_limit=min(_PROOF_SECONDS, self._left() / 2))
        return proof.verdict, proof.scope


def _is_cut(result: Result) -> bool:
    return result.report.stop_reason == "time_limit"


def _saves(rule: Rule, before: Result, after: Result, share: float) -> bool:
    is_cheaper = after.report.after.cost < (1 - share) * before.report.after.cost
    return is_cheaper and rule.name in after.report.rules_used


def _as_program(subgraph: Subgraph) -> Program:
    """Arguments that are constants stay so."""
    known: dict[Tensor, Tensor] = {
        x: value
        for x, value, is_known in zip(subgraph.arguments, subgraph.values, subgraph.are_known)
        if is_known and not any(isinstance(y, Global | Parameter) for y in walk([value]))
    }
    root = rewrite([subgraph.root], lambda x: known.get(x, x))[subgraph.root]
    inputs = tuple(x for x in subgraph.arguments if x not in known)
    ports = tuple(Port(x.type) for x in inputs)
    return Program((Function("main", ports, (Port(root.type),), inputs, (root,)),))
