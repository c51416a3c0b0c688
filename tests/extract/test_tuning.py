"""The tuner, on clocks whose answers are known."""

import math
import time
from random import Random

import pytest

import eqsat
from eqsat.extraction import KernelClock
from eqsat_extract import measured, tuning
from eqsat_extract.roofline import Roofline
from tests.schedule.conftest import fixed_caches  # noqa: F401
from tests.schedule.programs import arguments, attention, check, mlp, traced


class MadeUpClock:
    def __init__(self, seconds, noise=0.0):
        self.seconds, self.noise, self.random = seconds, noise, Random(0)

    def timer(self, candidate):
        exact = [self.seconds(kernel) for kernel in candidate.plan.kernels]
        return lambda: [x * self.random.lognormvariate(0, self.noise) for x in exact]


def tuned_on(clock, egraph=None, seconds=math.inf):
    class Tuned(Roofline):
        def choose(self, candidates, time_limit):
            return tuning.tuned(candidates[0], self, clock, time.monotonic() + seconds)

    return eqsat.extract(egraph or traced(mlp), Tuned())


def widths(result):
    return {n.tile.width for kernel in result.plan.kernels for n in kernel.nests if n.tile.dot}


def narrow_tiles_are_fast(kernel):
    return sum(nest.tile.width for nest in kernel.nests if nest.tile.dot) + 1e-3


def test_it_finds_what_the_clock_likes_through_noise():
    assert widths(eqsat.extract(traced(mlp))) != {1}
    result = tuned_on(MadeUpClock(narrow_tiles_are_fast, noise=0.05))
    assert widths(result) == {1}
    check(mlp, result)


def test_noise_alone_changes_nothing():
    clock = MadeUpClock(lambda kernel: len(kernel.values), noise=0.03)
    result = tuned_on(clock, traced(attention))
    assert len(result.plan.kernels) == 1
    assert result.schedule == eqsat.extract(traced(attention)).schedule


def apart(x, up, gate, down):
    return x @ up, gate.sum(0)


@pytest.mark.parametrize(("elsewhere", "is_kept"), [(10, False), (100, True)])
def test_a_gain_that_the_whole_plan_hardly_feels_keeps_the_default(elsewhere, is_kept):
    def seconds(kernel):
        return narrow_tiles_are_fast(kernel) + elsewhere * (kernel.kind != "contraction")

    egraph = eqsat.jit(apart).optimize(*arguments(mlp)).egraph
    result = tuned_on(MadeUpClock(seconds), egraph)
    assert (result.schedule == eqsat.extract(egraph).schedule) == is_kept


def test_with_no_time_it_keeps_the_default():
    result = tuned_on(MadeUpClock(narrow_tiles_are_fast), seconds=0)
    assert result.schedule == eqsat.extract(traced(mlp)).schedule


def test_what_was_learned_is_kept_in_the_cache(monkeypatch):
    clocks = []

    def clock(_):
        clocks.append(MadeUpClock(narrow_tiles_are_fast))
        return clocks[-1]

    monkeypatch.setattr(measured, "KernelClock", clock)
    first, again = (eqsat.optimize(traced(mlp).program, "none", cost="measured") for _ in range(2))
    assert len(clocks) == 1 and widths(again) == {1} and str(again.plan) == str(first.plan)
    check(mlp, again)
    eqsat.optimize(traced(mlp).program, "none", cost="measured", cache=False, time_limit=1)
    assert len(clocks) == 2


def test_the_real_clock_times_each_kernel_and_leaves_results_right():
    class Timed(measured.Measured):
        def choose(self, candidates, time_limit):
            self.seconds = KernelClock(arguments(mlp)).timer(candidates[0])()
            assert len(self.seconds) == len(candidates[0].plan.kernels)
            return super().choose(candidates, time_limit)

    check(mlp, eqsat.extract(traced(mlp), model := Timed(), time_limit=3))
    assert min(model.seconds) > 0


def test_arguments_that_do_not_fit_are_named():
    with pytest.raises(eqsat.Error, match="cannot time the candidates on these arguments"):
        eqsat.extract(traced(mlp), measured.Measured(arguments=arguments(attention)))
