"""The search of an e-graph under one cost model: programs first, and then their schedules."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from eqsat.explanation.growth import largest_growers
from eqsat.extraction.candidate import Candidate, lower_entry
from eqsat.extraction.cost import CostModel, call_plugin, checked
from eqsat.extraction.forcing import Forced, force
from eqsat.extraction.judge import Judge
from eqsat.extraction.pricing import price
from eqsat.extraction.problem import Extractor
from eqsat.extraction.scheduling import schedules
from eqsat.extraction.solve import solve
from eqsat.optimizer.figures import Figures, MlirFigures
from eqsat.optimizer.preference import require_firings
from eqsat.optimizer.report import Report
from eqsat.optimizer.result import Result
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.schedule.schedule import Schedule

_NEIGHBOURS = 4
"""How many programs, and how many schedules, are planned for each alternative that is wanted."""
_RIVALS, _NEAR, _SMALL = 3, 1.25, 32
_RESOLUTION = 0.06
"""On a front, points that are closer than this part of a model's doubt count as one."""


class Search:
    def __init__(
        self,
        egraph: EGraph,
        model: CostModel,
        extractor: Extractor,
        deadline: float,
        fallback: bool = True,
        prefer: Sequence[str] = (),
    ) -> None:
        require_firings(prefer, egraph)
        self.egraph, self.model, self.deadline, self.fallback = egraph, model, deadline, fallback
        self.started = time.monotonic()
        self.judge = Judge(egraph.program, price(egraph, model), model)
        # Planning the answer will take about as long as all this did.
        seconds = 0.9 * _left(deadline - (time.monotonic() - self.started))
        self.solution = solve(self.judge.priced.problem, extractor, seconds)
        self.raw = self.judge.assess(self.solution.choices, as_stored=not fallback)
        if fallback:
            self.judge.search_around(self.solution.choices, deadline)
        self.forced: Forced | None = None
        if prefer:
            self.forced = force(prefer, egraph, self.judge, self.programs()[0])

    def programs(self) -> list[Candidate]:
        """Those that may be the result, best first."""
        if self.forced:
            return [self.forced.candidate]
        return self.judge.ranked() if self.fallback else [self.raw]

    @cached_property
    def rescheduled(self) -> list[Candidate]:
        """The best program, and its rivals, under the schedules that the model may prefer."""
        return [
            candidate.under(schedule)
            for candidate in self._rivals()
            for schedule in schedules(candidate.scheduled, self.model, self.deadline)
        ]

    def _rivals(self) -> list[Candidate]:
        """Where default schedules nearly tie, better ones decide. A large program has no time."""
        best, *others = self.programs()
        found = {best.plan.work: best}
        for other in others if best.plan.ops <= _SMALL else ():
            if other.cost <= _NEAR * best.cost:
                found.setdefault(other.plan.work, other)
        return list(found.values())[:_RIVALS]

    def ranked(self) -> list[Candidate]:
        return _by_rank([*self.programs(), *self.rescheduled])

    def best(self, schedule: Schedule | None) -> Result:
        if schedule:
            return self.result(self._following(schedule))
        if not self.fallback:
            return self.result(self.programs()[0])
        return self.result(call_plugin(self.model.choose, self.ranked(), _left(self.deadline)))

    def _following(self, schedule: Schedule) -> Candidate:
        """The best of the programs that the schedule was made for."""
        programs = self.programs()
        fits = (c for c in programs if schedule.program in ("", c.scheduled.lowering.graph.digest))
        chosen = next(fits, programs[0])
        return chosen.under(lower_entry(chosen.program, schedule))

    def cheapest(self, k: int) -> list[Candidate]:
        best = self.ranked()[0]
        self.judge.search_around(self.solution.choices, self.deadline, _NEIGHBOURS * k)
        found = [*self.ranked(), *islice(self._neighbours(best), _NEIGHBOURS * k)]
        found.sort(key=lambda c: (checked(self.model.plan_cost, c.plan), c.rank))
        distinct: dict[object, Candidate] = {}
        for candidate in found:
            if len(distinct) < k:
                distinct.setdefault((candidate.program.roots, str(candidate.plan)), candidate)
        return list(distinct.values())

    def _neighbours(self, best: Candidate) -> Iterator[Candidate]:
        """Schedules that differ in one choice. One that seems cheaper was doubted, so it is out."""
        for proposal in best.proposals(self.model.decides or CostModel.decides):
            if not _left(self.deadline):
                return
            if (other := best.changed([proposal])).cost >= best.cost:
                yield other

    def result(self, best: Candidate) -> Result:
        egraph, model, original = self.egraph, self.model, self.judge.original
        derivation = self._derivation(best)
        used = Counter(firing.rule for firing in derivation)
        if not used and best.program.roots != original.program.roots:
            used.update({name: s.fired for name, s in egraph.statistics.items() if s.is_raw})
        report = Report(
            before=Figures.of(original.plan, model),
            after=Figures.of(best.plan, model),
            cost_unit=model.unit,
            stop_reason=egraph.stop_reason,
            rules_used=dict(sorted((+used).items())),
            fell_back=not self.forced and best.choices is None and self.raw.rank > original.rank,
            extracted_cost=self.raw.cost,
            optimal=self.solution.optimal,
            classes=len(egraph.classes),
            nodes=egraph.node_count,
            saturation_seconds=egraph.seconds,
            extraction_seconds=time.monotonic() - self.started,
            schedule=best.schedule,
            mlir_before=MlirFigures.of(original),
            mlir_after=MlirFigures.of(best),
            grown_by=largest_growers(egraph),
        )
        return Result(best.program, best.plan, report, egraph, tuple(derivation), model)

    def _derivation(self, best: Candidate) -> list[Firing]:
        if self.forced:
            return self.forced.derivation
        if not best.choices:
            return []
        return self.egraph.derivation(self.judge.priced.chosen(best.choices))


def pareto_front(
    egraph: EGraph, first: CostModel, second: CostModel, extractor: Extractor, deadline: float
) -> list[Result]:
    models = first, second
    searches = [Search(egraph, m, extractor, deadline - 0.75 * _left(deadline)) for m in models]
    found = {candidate: search for search in searches for candidate in search.judge.ranked()}
    # Each model's best program gets the schedules of both, unless it plans like the other's.
    starts = {s.judge.ranked()[0].plan.work: s.judge.ranked()[0] for s in reversed(searches)}
    for best in reversed(starts.values()):
        steps = (step for m in models for step in schedules(best.scheduled, m, deadline))
        found |= dict.fromkeys(map(best.under, steps), found[best])
    prices = {c: [checked(model.plan_cost, c.plan) for model in models] for c in found}

    def is_clearly_less(axis: int, one: Candidate, other: Candidate) -> bool:
        return prices[one][axis] < prices[other][axis] * (1 - _RESOLUTION * models[axis].doubt)

    front: list[Candidate] = []
    for candidate in sorted(found, key=prices.__getitem__):
        if not front or is_clearly_less(1, candidate, front[-1]):
            front.append(candidate)
    kept = front[-1:]
    for candidate in reversed(front):
        if is_clearly_less(0, candidate, kept[0]):
            kept.insert(0, candidate)
    return [_priced_by(searches[0], found[candidate].result(candidate)) for candidate in kept]


def _priced_by(search: Search, result: Result) -> Result:
    model = search.model
    before, after = (Figures.of(plan, model) for plan in (search.judge.original.plan, result.plan))
    report = replace(result.report, before=before, after=after, cost_unit=model.unit)
    return replace(result, report=replace(report, extracted_cost=search.raw.cost), cost_model=model)


def _by_rank(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: candidate.rank)


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
