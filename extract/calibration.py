"""Fits the roofline to this machine, and tests a cost model against the clock."""

from __future__ import annotations

import math
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

import eqsat
from eqsat.dsl import DType, Parameter, TensorType
from eqsat.extraction import CostModel, Plan, Work, program_of, time_calls

from .measured import Measured
from .profile import Profile, read_profile
from .roofline import Roofline
from .workloads import workloads

FITTED_SEED, HELD_OUT_SEED = 0, 1
PROGRAMS = 168
SECONDS = 45.0
_SECONDS_EACH = 0.06
_BATCH = 14
"""Programs that take turns on the clock."""
_PRIOR = 0.1
"""How hard a rate is held to the built-in one, beside one sample's pull of 1."""


@dataclass(frozen=True, eq=False)
class Sample:
    kind: str
    plan: Plan
    seconds: float


class Accuracy(NamedTuple):
    spearman: float
    median_error: float
    """Of the prediction, as a share of the measured time."""


def measure(seed: int, *, variants: bool = False) -> Iterator[Sample]:
    """Timed plans without end. `variants` adds each program's plan with nothing inlined."""
    programs = workloads(seed)
    while True:
        plans, calls = [], []
        for workload in islice(programs, _BATCH):
            for result in _plans_of(workload.program, variants):
                plans.append((workload.kind, result.plan))
                calls.append(partial(result.compile(), *workload.arguments))
        for (kind, plan), seconds in zip(plans, time_calls(calls, _SECONDS_EACH)):
            yield Sample(kind, plan, seconds)


def _plans_of(program: eqsat.Program, variants: bool) -> Iterator[eqsat.Result]:
    egraph = eqsat.saturate(program, "none")
    yield (usual := eqsat.extract(egraph, extractor="greedy"))
    if variants:
        unfused = eqsat.extract(egraph, _Unfused(), "greedy", fallback=False)
        if unfused.plan.work != usual.plan.work:
            yield unfused


class _Unfused(CostModel):
    def cost(self, work: Work) -> float:
        return float(work.ops and not work.launches)


def calibrate(seconds: float = SECONDS, advance: Callable[[float], None] | None = None) -> Profile:
    """Measure this machine for about `seconds` at most. `advance` is told the share done."""
    started, samples = time.monotonic(), []
    call = _call_seconds()
    for sample in islice(measure(FITTED_SEED), PROGRAMS):
        samples.append(replace(sample, seconds=max(sample.seconds - call, sample.seconds / 10)))
        done = max(len(samples) / PROGRAMS, (time.monotonic() - started) / seconds)
        if advance:
            advance(min(1.0, done))
        if done >= 1:
            break
    name = f"{platform.machine()}, {os.cpu_count()} CPUs, {len(samples)} samples"
    return replace(fit(samples, read_profile("cpu")), name=name)


def _call_seconds() -> float:
    """What a call from Python costs whatever the plan, which no plan can change."""
    x = Parameter("arg0", TensorType((8,), DType.f32))
    function = eqsat.optimize(program_of(x + x), "none").compile()
    return time_calls([partial(function, np.ones(8, np.float32))], _SECONDS_EACH)[0]


def fit(samples: Sequence[Sample], start: Profile) -> Profile:
    """The profile with the least total error in the logarithm of time, by coordinate descent."""
    # The size from which results take fresh pages is a step, so it has no slope to follow.
    fixed = ("name", "fresh_bytes", "cores", "call_seconds")
    keys = [key for key in vars(start) if key not in fixed]

    def loss(profile: Profile) -> float:
        model = Roofline(profile)
        errors = (math.log(model.plan_cost(s.plan) / s.seconds) for s in samples)
        drift = (math.log(getattr(profile, key) / getattr(start, key)) for key in keys)
        return sum(math.hypot(e, 0.1) for e in errors) + _PRIOR * sum(d * d for d in drift)

    best, least = start, loss(start)
    for step in (2.0, 1.4, 1.15, 1.05, 1.02):
        improved = True
        while improved:
            improved = False
            for key in keys:
                for factor in (step, 1 / step):
                    value = getattr(best, key) * factor
                    change: dict[str, Any] = {key: min(value, 1.0) if key == "overlap" else value}
                    if (error := loss(trial := replace(best, **change))) < least - 1e-3:
                        best, least, improved = trial, error, True
    return best


def accuracy(predicted: Sequence[float], measured: Sequence[float]) -> Accuracy:
    errors = [abs(guess / actual - 1) for guess, actual in zip(predicted, measured, strict=True)]
    spearman = statistics.correlation(_ranks(predicted), _ranks(measured))
    return Accuracy(spearman, statistics.median(errors))


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return list((ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2)


def regret(program: eqsat.Program, arguments: Sequence[Any], profile: Profile) -> tuple[int, float]:
    """How many distinct plans were timed, and the time of the one picked over the fastest."""
    model = Measured(profile, finalists=12, arguments=arguments)
    eqsat.optimize(program, cost=model, time_limit=math.inf)
    seconds = [taken for _, taken in model.timings]
    return len(seconds), seconds[0] / min(seconds)
