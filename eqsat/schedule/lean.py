"""Proposes schedules that take ever less memory, each for the least time that it can find."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from eqsat.ir.sizes import estimate
from eqsat.loops.arena import lifetimes, thread_bytes
from eqsat.loops.buffers import Buffer
from eqsat.loops.plan import Plan
from eqsat.schedule.lowering import Scheduled
from eqsat.schedule.proposals import attempt

Change = tuple[tuple[str, str, Any], ...]

_TRIALS = 400
"""It counts plans and not time, so that results repeat."""
_SHARPNESS = 12
"""The norm that stands for the peak. It sees progress where several kernels share the peak."""
_LEAST_PROGRESS = 1e-3
_LEAST_WORTH = 0.05
"""The share of memory that a change must save, for each share of time that it adds."""
_FREE = 0.002
"""A change that adds no more than this share of the time is taken at once."""
_DEAR, _FORKS = 0.05, 2
"""Where one change that adds this share is taken, another may start one of a few more descents."""
_SMALL = 0.02
"""A buffer with less than this share of the peak is left alone."""
_LONGEST_CHAIN, _PAIRED = 3, 3
"""How many values may become local together: in a chain, and among the largest at the peak."""


class _Point(NamedTuple):
    scheduled: Scheduled
    seconds: float
    held: list[int]
    """The bytes in use while each kernel runs."""
    pressure: float


def leaner_and_leaner(
    start: Scheduled, seconds: Callable[[Plan], float], patience: float, deadline: float
) -> Iterator[Scheduled]:
    """Each is leaner than the faster ones before it, and within `patience` times `start`'s time."""
    cores = start.given.target.cores
    found = [(seconds(start.plan), start.plan.temporary_bytes(cores))]
    for point in _Descents(start, seconds, patience, deadline):
        size = point.scheduled.plan.temporary_bytes(cores)
        if all(size < n for taken, n in found if taken <= point.seconds * (1 + _FREE)):
            found.append((point.seconds, size))
            yield point.scheduled


class _Descents:
    def __init__(
        self, start: Scheduled, seconds: Callable[[Plan], float], patience: float, deadline: float
    ) -> None:
        self.seconds, self.patience, self.deadline = seconds, patience, deadline
        self.first = self._point(start.lowering(replace(start.given, shares_arena=True)))
        self.trials = 0
        self.forks: list[_Point] = []

    def __iter__(self) -> Iterator[_Point]:
        point: _Point | None = self.first
        for _ in range(1 + _FORKS):
            while point:
                yield point
                point = self._step(point)
            if self.forks:
                point = min(self.forks, key=lambda fork: fork.seconds)
                own = _local(point)
                self.forks = [fork for fork in self.forks if not own <= _local(fork)]

    def _point(self, scheduled: Scheduled) -> _Point:
        held = _held(scheduled.plan, scheduled.given.target.cores)
        peak = max(held, default=0) or 1
        norm = peak * sum((n / peak) ** _SHARPNESS for n in held) ** (1 / _SHARPNESS)
        return _Point(scheduled, self.seconds(scheduled.plan), held, norm)

    def _step(self, point: _Point) -> _Point | None:
        """The change that saves the most for the time that it adds."""
        worthy: list[tuple[float, _Point]] = []
        for change in filter(None, dict.fromkeys(_changes(point) if point.pressure else ())):
            self.trials += 1
            if self.trials > _TRIALS or time.monotonic() > self.deadline:
                break
            if not (scheduled := attempt(point.scheduled, change)):
                continue
            new = self._point(scheduled)
            progress = 1 - new.pressure / point.pressure
            delay = (new.seconds - point.seconds) / (self.first.seconds or math.inf)
            if new.seconds > self.patience * self.first.seconds:
                continue
            if progress > max(_LEAST_PROGRESS, _LEAST_WORTH * delay):
                if delay <= _FREE:
                    return new
                worthy.append((progress / delay, new))
        worthy.sort(key=lambda option: option[0])
        best = worthy.pop()[1] if worthy else None
        dear = point.seconds + _DEAR * self.first.seconds
        if best and best.seconds > dear:
            self.forks += [new for _, new in worthy if dear < new.seconds < best.seconds]
        return best


def _local(point: _Point) -> set[str]:
    return {name for name, c in point.scheduled.given.values.items() if c.place == "local"}


def _bytes(buffer: Buffer) -> int:
    return estimate(buffer.size) * buffer.dtype.bytes


def _held(plan: Plan, cores: int) -> list[int]:
    held = [cores * thread_bytes(kernel, estimate) for kernel in plan.kernels]
    for buffer, steps in lifetimes(plan.kernels)[0].items():
        for step in steps:
            held[step] += _bytes(buffer)
    return held


def _changes(point: _Point) -> Iterator[Change]:
    """What might relieve the kernel that holds the most."""
    scheduled, kernels = point.scheduled, point.scheduled.plan.kernels
    offers = {(offer.name, offer.key): offer for offer in scheduled.offers}
    made, step = scheduled.decisions.made, point.held.index(max(point.held))
    (life, home), names = lifetimes(kernels), scheduled.lowering.graph.names
    writer = {buffer: kernel for kernel in kernels for buffer in kernel.writes}
    last_reader = {buffer: kernel for kernel in kernels for buffer in kernel.reads}

    def opened(name: str, key: str, value: Any) -> Change:
        offer = offers.get((name, key))
        is_open = offer and made[name][key] != value and value in offer.options()
        return ((name, key, value),) if is_open else ()

    def is_large(buffer: Buffer) -> bool:
        # What a scan starts from has no writer.
        return buffer in home and buffer in writer and _bytes(buffer) > _SMALL * point.held[step]

    def made_local(buffers: Sequence[Buffer]) -> Change:
        # Small blocks would compute much of a value twice, so its readers' are proposed anew.
        readers = (k for k in kernels if not set(buffers).isdisjoint(k.reads))
        places = sum((opened(b.name, "place", "local") for b in buffers), Change())
        return places and places + tuple((kernel.name, "grid", None) for kernel in readers)

    live = sorted((b for b in home if is_large(b) and step in life[home[b]]), key=_bytes)[::-1]
    yield from (opened(buffer.name, "overwrites", True) for buffer in live)
    idle = (b for b in live if b not in (*kernels[step].reads, *kernels[step].writes))
    yield from (opened(writer[buffer].name, "late", True) for buffer in idle)
    for chosen in (*([b] for b in live), *map(list, combinations(live[:_PAIRED], 2))):
        # What a local value reads must live on in its place, unless that is local too.
        for _ in range(_LONGEST_CHAIN if len(chosen) == 1 else 1):
            yield made_local(chosen)
            makers = [writer[buffer] for buffer in chosen]
            chosen += [b for b, k in last_reader.items() if k in makers and is_large(b)]
            chosen = list(dict.fromkeys(chosen))
    kernel = kernels[step]
    # A fold that is stored ahead is done with its operands before the rest of its nest starts.
    for buffer in filter(is_large, kernel.writes if kernel.bands else ()):
        for x in scheduled.computed.get(buffer.name, ()):
            if x.fold_shape and (ahead := opened(names[x], "place", "stored")):
                rest = {"joins": "", "overwrites": True, "grid": None}
                yield ahead + tuple((buffer.name, *choice) for choice in rest.items())
    if kernel.scratch and (grid := made[kernel.name].get("grid")):
        *outer, (name, block) = grid
        yield ((kernel.name, "grid", (*outer, (name, -(-block // 2)))),) if block > 1 else ()
