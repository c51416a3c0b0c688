"""Lets a cost model decide among the proposals for a program's schedule."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from eqsat.extraction.cost import CostModel, checked, cost_model, patience_of
from eqsat.ir import sizes
from eqsat.ir.work import Work
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel
from eqsat.schedule.lean import leaner_and_leaner
from eqsat.schedule.lowering import Scheduled
from eqsat.schedule.proposals import Part, Parts, Proposal, attempt, independent

# These count the ops that are lowered, and not time, so that results repeat.
_LEAST_EFFORT = 4000
_EFFORT_AN_OP = 12
_FRUITLESS_EFFORT = 200
"""The most at stake is tried first, so after this much no gain beyond doubt is likely."""
_TRIFLE = 0.05
"""A gain must be this part of the model's doubt about the whole plan, over all its repeats."""
_UNSURE_LAUNCHES = 16
"""Waking threads blurs short kernels, so a model doubts as if each had this many more launches."""
_MOST_REPEATS = 4
"""A model that counts no arithmetic would recompute a sum for each element, and never finish."""
_FRUITLESS_STEPS = 3
"""After this many leaner plans that cost no less, memory is not what the model minds."""


def schedules(start: Scheduled, model: CostModel, deadline: float) -> Iterator[Scheduled]:
    """Schedules that the model may prefer to `start`."""
    if (best := _settled(start, model, deadline)) is not start:
        yield best
    if (patience := patience_of(model)) <= 1:
        return
    least, has_paid = checked(model.plan_cost, best.plan), False
    steps = leaner_and_leaner(best, cost_model("roofline").plan_cost, patience, deadline)
    for count, step in enumerate(steps, 1):
        yield step
        has_paid = has_paid or checked(model.plan_cost, step.plan) < least
        if count >= _FRUITLESS_STEPS and not has_paid:
            return


def _settled(start: Scheduled, model: CostModel, deadline: float) -> Scheduled:
    """Each body is a plan of its own, and what makes one trip cheaper makes its loop so."""
    best = _Descent(start, model, deadline).finish()
    changes = [
        (name, key, value)
        for body in best.decisions.bodies
        for name, choices in _settled(body, model, deadline).given.values.items()
        if choices != body.given.values.get(name)
        for key, value in vars(choices).items()
        if value is not None
    ]
    return (attempt(best, changes, insist=False) or best) if changes else best


class _Descent:
    """Prices each proposal on the few kernels that it changes, and each repeated one once."""

    def __init__(self, start: Scheduled, model: CostModel, deadline: float) -> None:
        self.best, self.model, self.deadline = start, model, deadline
        self.effort = _LEAST_EFFORT + _EFFORT_AN_OP * start.plan.ops
        self.gains: dict[Hashable, float] = {}
        self.rooms: dict[Hashable, float] = {}
        self.prices: dict[Kernel, float] = {}
        self.blur = model.doubt and checked(model.cost, Work(launches=_UNSURE_LAUNCHES))

    def finish(self) -> Scheduled:
        while self.model.decides and self._may_go_on() and (winners := self._winners()):
            self._adopt(winners)
        return self.best

    def _may_go_on(self) -> bool:
        return self.effort > 0 and time.monotonic() < self.deadline

    def _cost(self, kernels: Iterable[Kernel]) -> float:
        total = 0.0
        for kernel in kernels:
            if kernel not in self.prices:
                self.prices[kernel] = checked(self.model.cost, kernel.work)
            total += self.prices[kernel]
        return total

    def _if_sure(self, gain: float, cost: float) -> float:
        # Sums of the same prices in another order must tie.
        return gain if gain > max(self.model.doubt * (cost + self.blur), 1e-9 * cost) else 0.0

    def _room(self, part: Part) -> float:
        """The most that could be gained: by one kernel that does each op's arithmetic once."""
        if part.pattern not in self.rooms:
            ideal = replace(
                _once(part),
                bytes_read=min(_bytes(part.reads), sum(k.work.bytes_read for k in part.kernels)),
                bytes_written=_bytes(part.writes),
            )
            cost = self._cost(part.kernels)
            room = cost - checked(self.model.cost, ideal)
            self.rooms[part.pattern] = self._if_sure(room, cost)
        return self.rooms[part.pattern]

    def _winners(self) -> list[Proposal]:
        """The best proposals that do not touch each other, in order of gain."""
        alike: dict[Hashable, list[Proposal]] = defaultdict(list)
        parts: dict[Hashable, Part] = {}
        for proposal, part in Parts(self.best).proposals(self.model.decides, self._has_room):
            alike[proposal.pattern].append(proposal)
            parts.setdefault(proposal.pattern, part)
        trifle = _TRIFLE * self.model.doubt * self._cost(self.best.plan.kernels)
        stakes = {key: self._room(parts[key]) * len(found) for key, found in alike.items()}
        # Half of the effort is kept for the later rounds.
        reserve, last_gain = self.effort // 2, self.effort
        for key in sorted(stakes, key=stakes.__getitem__, reverse=True):
            if stakes[key] <= trifle or self.effort < reserve or not self._may_go_on():
                break
            if key not in self.gains:
                self.gains[key] = self._gain(alike[key][0], parts[key])
            if self.gains[key] or not self.model.doubt:
                last_gain = self.effort
            elif last_gain - self.effort > _FRUITLESS_EFFORT:
                break
        paying = [key for key in alike if self.gains.get(key, 0) * len(alike[key]) > trifle]
        paying.sort(key=self.gains.__getitem__, reverse=True)
        return independent(proposal for key in paying for proposal in alike[key])

    def _has_room(self, part: Part) -> bool:
        return self._room(part) > 0

    def _gain(self, proposal: Proposal, part: Part) -> float:
        self.effort -= len(part.tensors)
        if not part.alone or not (after := attempt(part.alone, [proposal])):
            return 0.0
        most = _MOST_REPEATS * _once(part).total_flops + after.given.target.launch_ops
        if after.plan.work.total_flops > max(most, part.alone.plan.work.total_flops):
            return 0.0
        cost = min(self._cost(part.kernels), self._cost(part.alone.plan.kernels))
        return self._if_sure(cost - self._cost(after.plan.kernels), cost)

    def _adopt(self, proposals: Sequence[Proposal]) -> None:
        """Keep those that gain in the whole plan too, where other defaults may follow them."""
        self.effort -= self.best.plan.ops // 2 + 1
        after, hoped = attempt(self.best, proposals), sum(self.gains[p.pattern] for p in proposals)
        before = self._cost(self.best.plan.kernels)
        if after and before - self._cost(after.plan.kernels) > hoped / 2:
            self.best = after
        elif len(proposals) == 1:
            self.gains[proposals[0].pattern] = 0.0
        else:
            for half in (proposals[: len(proposals) // 2], proposals[len(proposals) // 2 :]):
                if (left := [p for p in half if self.gains[p.pattern]]) and self._may_go_on():
                    self._adopt(left)


def _once(part: Part) -> Work:
    return sum((x.work() for x in part.tensors), Work(launches=1))


def _bytes(buffers: Iterable[Buffer]) -> int:
    return sum(sizes.estimate(buffer.size) * buffer.dtype.bytes for buffer in buffers)
