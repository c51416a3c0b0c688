"""Fits the roofline to this machine, and tests a cost model against the clock."""

from __future__ import annotations

import math
import platform
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import eqsat
from eqsat.extraction import CostModel, Output, Target, Work

from .measured import Measured
from .profile import Profile, read_profile
from .roofline import Roofline
from .timings import Sample, Timing, to_json
from .workloads import workloads

FITTED_SEED, HELD_OUT_SEED = 0, 1
FITTED_PLANS, HELD_OUT_PLANS = 280, 240
SECONDS = 45.0
_ROUNDS = 32
_TURN_SECONDS, _TURN_CALLS = 0.002, 6
"""The least that a turn takes. Large data settles in the shared cache after a few calls."""
_USUAL_CALL_SECONDS = 2e-6
_NOT_FITTED = ("name", "cores", "core_cache_bytes", "hoisting", "fresh_bytes")
"""These are known, but for the size from which results take fresh pages: a step has no slope."""
_PRIOR = 0.05
"""How hard a rate is held to the first guess, beside one sample's pull of 1."""
_NOISE = 0.1
"""Errors beyond this share count by their size and not its square, so that outliers do not rule."""
_FITTING_STEPS = 40

Vector = NDArray[np.float64]
Advance = Callable[[float], None]
"""It is told the share of the measuring that is done."""


class Accuracy(NamedTuple):
    spearman: float
    median_error: float
    """Of the prediction, as a share of the measured time."""


def measure(
    seed: int, count: int, seconds: float = math.inf, advance: Advance | None = None
) -> list[Sample]:
    """Time `count` plans, or as many as about `seconds` allow.

    A shared machine has slow spells that last for seconds. So every plan takes a turn in each of
    many rounds, and its time is the lower quartile of its turns.
    """
    started = time.monotonic()

    def has_time(done: float, most: float) -> bool:
        spent = (time.monotonic() - started) / seconds
        if advance:
            advance(min(1.0, max(done, spent)))
        return done < most and spent < most

    plans, calls = [], []
    for workload in workloads(seed):
        for result in _plans_of(workload.program):
            plans.append((workload.kind, result.plan))
            calls.append(partial(result.compile(), *workload.arguments))
        if not has_time(len(plans) / count / 2, 0.5):
            break
    rounds = [[_turn(call) for call in calls[:count]]]
    while has_time(0.5 + len(rounds) / _ROUNDS / 2, 1):
        rounds.append([_turn(call) for call in calls[:count]])
    times = np.quantile(rounds, 0.25, axis=0)
    return [Sample(kind, plan, float(taken)) for (kind, plan), taken in zip(plans, times)]


def _turn(call: Callable[[], object]) -> float:
    """The median of the later half of some calls. The first wake threads and fill caches."""
    marks = [time.perf_counter()]
    while len(marks) <= _TURN_CALLS or marks[-1] < marks[0] + _TURN_SECONDS:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks[len(marks) // 2 :])))


def _plans_of(program: eqsat.Program) -> Iterator[eqsat.Result]:
    """The usual plan, and the one with nothing inlined, which tells arithmetic from accesses."""
    egraph = eqsat.saturate(program, "none")
    yield (usual := eqsat.extract(egraph, extractor="greedy"))
    unfused = eqsat.extract(egraph, _Unfused(), "greedy", fallback=False)
    if unfused.plan.work != usual.plan.work:
        yield unfused


class _Unfused(CostModel):
    def cost(self, work: Work) -> float:
        return float(work.ops and not work.launches)


def calibrate(
    seconds: float = SECONDS, advance: Advance | None = None, saved: Output | None = None
) -> Profile:
    """Measure this machine for about `seconds` at most. The timings also go to `saved`."""
    samples, host = measure(FITTED_SEED, FITTED_PLANS, seconds, advance), Target.host()
    if saved:
        saved.write(to_json(samples))
    start = replace(
        read_profile("cpu"),
        name=f"{platform.machine()}, {host.cores} CPUs, {len(samples)} samples",
        cores=host.cores,
        core_cache_bytes=host.cache_bytes,
        hoisting=1.0,
        call_seconds=_USUAL_CALL_SECONDS,
    )
    return fit(samples, start)


def check(model: CostModel, advance: Advance | None = None, saved: Output | None = None) -> str:
    """The table of a model's errors on plans that `calibrate` never sees."""
    samples = measure(HELD_OUT_SEED, HELD_OUT_PLANS, advance=advance)
    if saved:
        saved.write(to_json(samples))
    return accuracy_table(samples, [model.plan_cost(sample.plan) for sample in samples])


def fit(samples: Sequence[Sample], start: Profile) -> Profile:
    """The profile with the least error in the logarithm of time. Free work stays free."""
    given = {key: value for key, value in vars(start).items() if key not in _NOT_FITTED}
    keys = [key for key, value in given.items() if 0 < value < math.inf]

    def profile(logs: Vector) -> Profile:
        values: dict[str, Any] = {key: given[key] * math.exp(x) for key, x in zip(keys, logs)}
        values["overlap"] = min(1.0, values.get("overlap", 0.0))
        return replace(start, **values)

    def errors(logs: Vector) -> Vector:
        model = Roofline(profile(logs))
        return np.array([math.log(model.plan_cost(s.plan) / s.seconds) for s in samples])

    # A rate that the samples say little about moves with the others, as on a faster machine.
    is_rate = np.array([key.endswith("per_second") for key in keys], float)
    drift = np.eye(len(keys)) - 0.9 * np.outer(is_rate, is_rate) / is_rate.sum()
    return profile(_least_error(errors, _PRIOR * drift.T @ drift))


def _least_error(errors: Callable[[Vector], Vector], prior: Vector) -> Vector:
    """Levenberg and Marquardt's method from 0, with the squares weighted again at each step."""

    def loss(x: Vector) -> float:
        return float(np.hypot(errors(x), _NOISE).sum() + x @ prior @ x)

    x, unit, nudge = np.zeros(len(prior)), np.eye(len(prior)), 0.01
    for _ in range(_FITTING_STEPS):
        now = errors(x)
        slopes = np.array([errors(x + nudge * axis) - now for axis in unit]) / nudge
        weighted = slopes / np.hypot(now, _NOISE)
        curvature, gradient = weighted @ slopes.T + 2 * prior, weighted @ now + 2 * prior @ x
        steps = (np.linalg.solve(curvature + d * unit, gradient) for d in (0, 1, 10, 100, 1000))
        best = min((x - step.clip(-1, 1) for step in steps), key=loss)
        if loss(best) > loss(x) - 0.01:
            break
        x = best
    return x


def accuracy(predicted: Sequence[float], measured: Sequence[float]) -> Accuracy:
    errors = [abs(guess / actual - 1) for guess, actual in zip(predicted, measured, strict=True)]
    has_order = len(set(predicted)) > 1 and len(set(measured)) > 1
    spearman = (
        statistics.correlation(_ranks(predicted), _ranks(measured)) if has_order else math.nan
    )
    return Accuracy(spearman, statistics.median(errors))


def accuracy_table(samples: Sequence[Sample | Timing], predicted: Sequence[float]) -> str:
    """A line for each kind, and one for all. The bias tells drift of the machine from scatter."""
    lines = [f"{'kind':<16}{'plans':>6}{'Spearman':>10}{'median error':>14}{'bias':>8}"]
    for kind in [*dict.fromkeys(sample.kind for sample in samples), "all"]:
        pairs = [(x, s.seconds) for x, s in zip(predicted, samples) if kind in (s.kind, "all")]
        spearman, error = accuracy(*zip(*pairs))
        bias = statistics.median(guess / actual - 1 for guess, actual in pairs)
        lines.append(f"{kind:<16}{len(pairs):>6}{spearman:>10.3f}{error:>14.1%}{bias:>+8.1%}")
    return "\n".join(lines)


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = np.sort(values)
    return list((ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2)


def regret(program: eqsat.Program, arguments: Sequence[Any], profile: Profile) -> tuple[int, float]:
    """How many distinct plans were timed, and the time of the one picked over the fastest."""
    model = Measured(profile, finalists=12, arguments=arguments, tunes=False)
    eqsat.optimize(program, cost=model, time_limit=math.inf)
    seconds = [taken for _, taken in model.timings]
    return len(seconds), seconds[0] / min(seconds)
