"""Tunes a schedule by the clock.

Kernels are timed inside the whole plan, where they meet the caches as they will in use. So one
run tries a proposal on every part of the plan at once, and a different one on each repeat of a
layer. What seems to gain is adopted only if it gains again in a second run.
"""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from eqsat.extraction import Candidate, CostModel, KernelClock, Plan, Proposal, independent

_HOPES = {
    "tile": 1.0,
    "grid": 0.8,
    "joins": 0.8,
    "prefetch": 0.6,
    "streams": 0.5,
    "packs": 0.5,
    "sweep": 0.5,
    "vector": 0.4,
    "splits": 0.4,
    "place": 0.3,
    "copies": 0.3,
    "order": 0.2,
}
"""The choices that are tuned, and how likely a change of each is to gain."""
_WEARINESS = 0.6
"""A choice's hope falls by this factor with each change of it that has been tried."""
_MEMORY = 10
"""An answer that gained 10% elsewhere is about e times as hopeful."""
_HOPELESS = 2.0
"""A change that the cost model prices at this many times as much is not worth a run."""
_SMALL = 0.002
"""A part with less than this share of the time, over all its repeats, is left alone."""
_LEAST_GAIN, _SURE = 0.02, 2.0
"""A gain must be this share of its kernels' time, and this many times its standard error."""
_FEWEST_RUNS, _MOST_RUNS, _SECONDS = 4, 100, 0.25
"""How long two plans are compared. A second opinion takes twice as long."""
_SETTLING, _FORGETFUL = 3, 0.005
"""A turn is a few calls, to clear the caches of the other plan, unless one takes these seconds."""
_TICK = 1e-9

Times = NDArray[np.float64]
"""Seconds, with a row for each run and a column for each kernel."""
Timer = Callable[[], list[float]]


def tuned(start: Candidate, model: CostModel, clock: KernelClock, deadline: float) -> Candidate:
    """The fastest schedule that is found by the deadline, or before the proposals run out."""
    return _Tuner(start, model, clock, deadline).finish()


class _Tuner:
    def __init__(
        self, start: Candidate, model: CostModel, clock: KernelClock, deadline: float
    ) -> None:
        self.start, self.model, self.clock, self.deadline = start, model, clock, deadline
        self.tried: set[Hashable] = set()
        self.tries: Counter[tuple[str, str]] = Counter()
        self.speed_ups: dict[Hashable, list[float]] = defaultdict(list)
        """For each answer to a choice, the logarithms of the speed-ups that it has given."""
        self.round_seconds = 0.0
        self._settle(start, clock.timer(start))
        self.first = self.timer

    def _settle(self, best: Candidate, timer: Timer) -> None:
        self.best, self.timer = best, timer
        self.proposals, self.seconds = best.proposals(_HOPES), timer()

    def finish(self) -> Candidate:
        # Time is kept for the last comparison.
        while (started := time.monotonic()) + 1.5 * self.round_seconds < self.deadline:
            if not (proposals := self._untried()):
                break
            if promising := self._try(proposals):
                self._confirm(promising)
            self.round_seconds = max(0.8 * self.round_seconds, time.monotonic() - started)
        if self.best is self.start:
            return self.start
        before, after = _race(self.first, self.timer, 2)
        gain, error = _median_and_error(np.log(before.sum(1) / after.sum(1)))
        # A schedule that ties now may lose once the threads move to other cores.
        return self.best if gain > max(_LEAST_GAIN, _SURE * error) else self.start

    def _untried(self) -> list[Proposal]:
        """The most hopeful proposals that can share a run."""
        repeats = Counter(p.pattern for p in self.proposals)
        shares: dict[str, float] = defaultdict(float)
        for kernel, seconds in zip(self.best.plan.kernels, self.seconds):
            shares[kernel.values[0]] += seconds / (sum(self.seconds) or 1)

        def stake(p: Proposal) -> float:
            return sum(shares[name] for name in p.scope) * repeats[p.pattern]

        def hope(p: Proposal) -> float:
            elsewhere = self.speed_ups.get((p.key, p.value), ())
            record = math.exp(_MEMORY * sum(elsewhere) / (1 + len(elsewhere)))
            return _HOPES[p.key] * _WEARINESS ** self.tries[p.name, p.key] * record

        fresh = [p for p in self.proposals if p.pattern not in self.tried and stake(p) > _SMALL]
        taken: set[str] = set()
        found: dict[Hashable, Proposal] = {}
        for p in sorted(fresh, key=lambda p: -hope(p)):
            if p.pattern not in found and taken.isdisjoint(p.scope):
                taken |= p.scope
                found[p.pattern] = p
        return list(found.values())

    def _try(self, proposals: Sequence[Proposal]) -> dict[Hashable, float]:
        """The patterns that seem to gain, with the seconds that each saves."""
        self.tried.update(p.pattern for p in proposals)
        self.tries.update((p.name, p.key) for p in proposals)
        trial = self.best.changed(proposals)
        prices = [[self.model.cost(k.work) for k in c.plan.kernels] for c in (self.best, trial)]
        old, new = map(np.dot, prices, _effects(self.best.plan, trial.plan, proposals))
        hopeful = [p for p, was, now in zip(proposals, old, new) if now < _HOPELESS * was]
        if not hopeful:
            return {}
        trial = trial if len(hopeful) == len(proposals) else self.best.changed(hopeful)
        return self._gains(trial, self.clock.timer(trial), hopeful, 1)

    def _confirm(self, promising: dict[Hashable, float]) -> None:
        """Time the best of them in every repeat, and adopt those that gain again."""
        found = (p for p in self.proposals if p.pattern in promising)
        wanted = independent(sorted(found, key=lambda p: -promising[p.pattern]))
        trial = self.best.changed(wanted)
        gains = self._gains(trial, timer := self.clock.timer(trial), wanted, 2)
        if len(kept := [p for p in wanted if p.pattern in gains]) == len(wanted):
            self._settle(trial, timer)
        elif kept:
            self._settle(best := self.best.changed(kept), self.clock.timer(best))

    def _gains(
        self, trial: Candidate, timer: Timer, proposals: Sequence[Proposal], patience: int
    ) -> dict[Hashable, float]:
        times = _race(self.timer, timer, patience)
        before, after = map(np.dot, times, _effects(self.best.plan, trial.plan, proposals))
        self.seconds = list(np.median(times[0], 0))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for k, proposal in enumerate(proposals):
            alike[proposal.pattern].append(k)
        gains = {}
        for pattern, places in alike.items():
            old, new = (side[:, places].sum(1) + _TICK for side in (before, after))
            gain, error = _median_and_error(np.log(old / new))
            self.speed_ups[proposals[places[0]][1:3]].append(gain)
            if gain > max(_LEAST_GAIN, _SURE * error * (patience > 1)):
                gains[pattern] = float(np.median(old - new)) / len(places)
        return gains


def _race(first: Timer, second: Timer, patience: int) -> tuple[Times, Times]:
    """The two take turns, so that a slow spell of the machine touches both."""
    end = time.monotonic() + patience * _SECONDS
    calls = 1 if sum(first()) + sum(second()) > 2 * _FORGETFUL else _SETTLING

    def turn(timer: Timer) -> list[float]:
        return [timer() for _ in range(calls)][-1]

    runs: list[tuple[list[float], list[float]]] = []
    while len(runs) < patience * _FEWEST_RUNS or (
        len(runs) < patience * _MOST_RUNS and time.monotonic() < end
    ):
        runs.append((turn(first), turn(second)))
    before, after = zip(*runs)
    return np.array(before), np.array(after)


def _median_and_error(samples: Times) -> tuple[float, float]:
    """The standard error is that of a normal distribution with the same quartiles."""
    low, median, high = np.quantile(samples, (0.25, 0.5, 0.75))
    return float(median), float(0.93 * (high - low) / math.sqrt(len(samples)))


def _effects(old: Plan, new: Plan, proposals: Sequence[Proposal]) -> list[Times]:
    """For each plan, a matrix that sums its kernels by the proposal that changed them.

    Other defaults may follow a change, so a changed kernel beside a scope counts with it.
    """
    owners = {name: k for k, p in enumerate(proposals) for name in (*p.scope, p.name)}
    changed = set(old.kernels) ^ set(new.kernels)
    for kernel in (k for plan in (old, new) for k in plan.kernels if k in changed):
        near = (*kernel.values, *(buffer.owner for buffer in kernel.reads))
        if (owner := next((owners[name] for name in near if name in owners), None)) is not None:
            owners = dict.fromkeys(kernel.values, owner) | owners
    sums = [np.zeros((len(plan.kernels), len(proposals))) for plan in (old, new)]
    for plan, matrix in zip((old, new), sums):
        for row, kernel in enumerate(plan.kernels):
            matrix[row, [owners[name] for name in kernel.values if name in owners][:1]] = 1
    return sums
