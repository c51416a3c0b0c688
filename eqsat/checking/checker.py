"""Tests a rule on generated instances of its pattern."""

from __future__ import annotations

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import CodeType

from eqsat.checking import raw
from eqsat.checking.counterexample import Counterexample
from eqsat.checking.draws import Draws, Record, shrink, vary
from eqsat.checking.equality import Equation, Inconclusive
from eqsat.checking.instances import Bodies, Instance, Instances
from eqsat.checking.lowerings import Lowerings
from eqsat.checking.numpy_instances import NumpyInstances
from eqsat.checking.samples import EVERY_KIND, FINITE, FLOAT_CORNERS, samples, telling_literals
from eqsat.ir.tensor import Tensor
from eqsat.numpy_rules.rule import NumpyRule
from eqsat.rewrite.analysis import Knowledge
from eqsat.rewrite.identities import InBodies
from eqsat.rewrite.rule import Case, Declined, RawRule, Rule, Stance
from eqsat.support.errors import Error

DEFAULT_INSTANCES = 300
_DRAWS_PER_INSTANCE = 8
_LEAST_DRAWS = 5000
"""How long the search for the first few instances goes on, however few are asked for."""
_FEW = 5
_LARGE = 10_000
"""Instances of more elements than this are rationed, so that no rule takes long."""


@dataclass(frozen=True)
class Verdict:
    rule: Rule
    instances: int
    """How many different instances the rule fired on, with both sides evaluated."""
    problem: str | None = None
    counterexample: Counterexample | None = None

    @property
    def passed(self) -> bool:
        return self.problem is None


def check_rule(
    rule: Rule, *, instances: int = DEFAULT_INSTANCES, seed: int = 0, time_limit: float = math.inf
) -> Verdict:
    """Look for values on which the rule is wrong. A case that never fires is a failure too."""
    checked, deadline = 0, time.monotonic() + time_limit
    if isinstance(rule, RawRule):  # Each instance takes an e-graph of its own.
        instances = -(-instances // 4)
    for search in searches(rule, seed):
        count = 0
        # A body is checked a step at a time by the case that it applies, so fewer will do.
        is_repeat = isinstance(search.instances, Bodies)
        for firing in search.firings(-(-instances // 5) if is_repeat else instances):
            if time.monotonic() > deadline:
                return Verdict(rule, checked + count, "the time limit ended the check")
            try:
                found = search.test(firing, EVERY_KIND)
            except Inconclusive:
                continue
            if found:
                found = search.shrunk(firing, found, deadline)
                return Verdict(rule, checked + count, found.problem, found)
            count += 1
        if not count:
            return Verdict(rule, checked, search.why_it_never_fired())
        checked += count
    return Verdict(rule, checked)


def searches(rule: Rule, seed: int) -> list[Search]:
    if isinstance(rule, RawRule):
        return [
            Search(
                rule, Instances(left), lambda roots, _: raw.rewrite(rule, roots), rule.place, seed
            )
            for left in raw.left_sides(rule)
        ]
    if isinstance(rule, NumpyRule):
        [case] = rule.cases
        return [Search(rule, NumpyInstances(rule), partial(rule.apply, case), case.place, seed)]
    found = []
    for case in rule.cases:
        own, kind = (case.inner, Bodies) if isinstance(case, InBodies) else (case, Instances)
        numbers = sorted(_numbers_in(own.function.__code__, own))
        instances = kind(own.patterns, numbers, with_facts=bool(rule.facts))
        found.append(Search(rule, instances, partial(rule.apply, case), case.place, seed))
    return found


@dataclass(frozen=True)
class Trial:
    """An instance, and what the rule made of it: tensors, a guard's reason, or an error."""

    record: Record
    instance: Instance
    outcome: tuple[Tensor, ...] | str | Error
    numerics: str
    """The lowest level under which the rule fired."""


@dataclass
class Search:
    """Draws instances at random, and varies those that got further through the rule's guards."""

    rule: Rule
    instances: Instances
    rewrite: Callable[[tuple[Tensor, ...], Stance], tuple[Tensor, ...]]
    place: str
    seed: int
    declined: Counter[str] = field(default_factory=Counter)

    def trial(self, preset: Record, rng: random.Random | None) -> Trial | None:
        draws = Draws(preset, rng)
        instance = self.instances.draw(draws)
        if instance is None:
            return None
        outcome: tuple[Tensor, ...] | str | Error
        for level in self.rule.levels:
            try:
                with Knowledge(analyses=self.rule.facts).in_force():
                    outcome = self.rewrite(instance.roots, Stance(level))
                break
            except Declined as reason:
                outcome = str(reason)
            except Error as error:
                outcome = error
                break
        return Trial(draws.record, instance, outcome, level)

    def firings(self, wanted: int) -> Iterator[Trial]:
        """Different instances that no guard declines."""
        rng = random.Random(f"{self.rule.name} {self.seed}")
        pools: dict[str | None, list[Record]] = {}
        seen, work = set(), 0
        for drawn in range(max(wanted * _DRAWS_PER_INSTANCE, _LEAST_DRAWS)):
            fired = len(pools.get(None, ()))
            if fired >= wanted or (fired >= _FEW and drawn > wanted * _DRAWS_PER_INSTANCE):
                return
            trial = self.trial(_starting_point(pools, rng), rng)
            if trial is None or (key := _identity(trial.instance)) in seen:
                continue
            seen.add(key)
            if isinstance(trial.outcome, str):
                self.declined[trial.outcome] += 1
                pools.setdefault(trial.outcome, []).append(trial.record)
                continue
            if trial.instance.work > _LARGE:
                if work > wanted * _LARGE and fired >= _FEW:
                    continue
                work += trial.instance.work
            pools.setdefault(None, []).append(trial.record)
            yield trial

    def test(self, trial: Trial, kinds: Sequence[str]) -> Counterexample | None:
        """Raises `Inconclusive` where no values let the two sides be compared."""
        instance, outcome = trial.instance, trial.outcome
        if isinstance(outcome, str):
            return None
        if isinstance(outcome, Error):
            inputs = next(samples(instance, FINITE, 0))
            return Counterexample(str(outcome), instance.roots, (), inputs, instance.sizes)
        # A raw rule may give several results for its one pattern.
        before = instance.roots * (len(outcome) // len(instance.roots))
        equation = Equation(before, outcome, trial.numerics)
        return refute(equation, instance, kinds, sum(trial.record.values()) + self.seed)

    def shrunk(self, trial: Trial, found: Counterexample, deadline: float) -> Counterexample:
        # A failure on ordinary numbers is easier to follow than one on NaN or -0.0.
        kinds: tuple[str, ...] = EVERY_KIND
        with suppress(Inconclusive):
            if plain := self.test(trial, FINITE):
                found, kinds = plain, FINITE

        work = trial.instance.work

        def still_fails(preset: Record) -> Record | None:
            nonlocal found, work
            simpler = self.trial(preset, None) if time.monotonic() < deadline else None
            if simpler is None or simpler.instance.work > work:
                return None
            try:
                smaller = self.test(simpler, kinds * (4 if simpler.instance.work < 1000 else 1))
            except Inconclusive:
                return None
            if smaller is None:
                return None
            found, work = smaller, simpler.instance.work
            return simpler.record

        shrink(trial.record, still_fails, random.Random(self.seed))
        return found

    def why_it_never_fired(self) -> str:
        reasons = "; ".join(f"{why} ({count})" for why, count in self.declined.most_common(5))
        cause = f"Its guards said: {reasons}" if reasons else "No instance could be made and run"
        return f"{self.place}: it never fired, so nothing is known. {cause}"


def refute(
    equation: Equation, instance: Instance, kinds: Sequence[str], seed: int
) -> Counterexample | None:
    """Values on which the sides differ. Raises `Inconclusive` where none could be compared."""
    # Overflow depends on a sum's order, which a rule is free to change.
    corners = () if equation.fast else ("zeros", "special") if equation.has_sums else FLOAT_CORNERS
    compared, lowerings = False, Lowerings(equation.before + equation.after, equation.numerics)
    literals = telling_literals(equation.before + equation.after)
    for inputs in samples(instance, kinds, abs(seed), corners, literals):
        try:
            problem = equation.difference(inputs, instance.sizes)
            problem = problem or lowerings.difference(inputs, instance.sizes)
        except Inconclusive:
            continue
        except Error as error:  # An op's own code failed.
            problem = str(error)
        if problem:
            return Counterexample(problem, equation.before, equation.after, inputs, instance.sizes)
        compared = True
    if not compared:
        raise Inconclusive
    return None


def _starting_point(pools: dict[str | None, list[Record]], rng: random.Random) -> Record:
    """Nothing, or most of an earlier draw: one that fired, or that met a seldom-met guard."""
    if not pools or rng.random() < 0.35:
        return {}
    if None in pools and rng.random() < 0.8:
        return vary(rng.choice(pools[None]), rng)
    [pool] = rng.choices(list(pools.values()), [1 / len(pool) for pool in pools.values()])
    return vary(rng.choice(pool), rng)


def _identity(instance: Instance) -> object:
    return instance.roots, tuple(instance.sizes.items())


def _numbers_in(code: CodeType, case: Case) -> set[float]:
    """The numbers that a rule mentions, since its guards may turn on them."""
    named = [case.function.__globals__.get(name) for name in code.co_names]
    found: set[float] = set()
    for value in (*code.co_consts, *named):
        if isinstance(value, CodeType):
            found |= _numbers_in(value, case)
        elif type(value) in (int, float):
            found.add(value)  # type: ignore[arg-type]
    return found
