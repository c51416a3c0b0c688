"""Cost models decide among schedules: alone, in a ranking, and against each other."""

from functools import reduce

import numpy as np
import pytest

import eqsat
from eqsat.extraction import CostModel, cost_model
from tests.schedule.conftest import fixed_caches  # noqa: F401
from tests.schedule.programs import attention, check, cube, mlp, residual, smooth, traced


def planned(function, *shapes, **options):
    arrays = [np.empty(shape, np.float32) for shape in shapes]
    return eqsat.jit(function, rules="none", **options).optimize(*arrays)


def test_each_count_gets_the_schedule_that_it_likes_best():
    costs = ["roofline", "kernels", "bytes", "flops", "memory"]
    results = {cost: eqsat.extract(traced(residual), cost) for cost in costs}
    assert len({str(result.plan) for result in results.values()}) >= 3
    for cost in ("kernels", "memory"):
        price = cost_model(cost).plan_cost
        assert price(results[cost].plan) < price(results["roofline"].plan)
    for result in results.values():
        check(residual, result)


@pytest.mark.parametrize("cost", ["kernels", "bytes"])
def test_a_model_that_counts_no_arithmetic_does_not_square_it(cost):
    report = eqsat.extract(traced(cube), cost).report
    assert report.after.flops <= 5 * report.before.flops


@pytest.mark.parametrize("shape", [(20000, 3), (30, 40, 50)])
def test_the_roofline_does_not_repeat_a_whole_reduction_in_each_block(shape):
    report = planned(lambda x: x - x.max(0), shape).report
    assert report.after.flops == 2 * np.prod(shape)


def test_a_program_that_wins_only_by_its_default_schedule_does_not_displace_the_input():
    def crosswise(a, b):
        return (a * b.T).sum(1)

    arrays = [np.empty((768, 768), np.float32)] * 2
    costs = [
        eqsat.jit(crosswise, rules=rules, numerics="fast").optimize(*arrays).report.after.cost
        for rules in ("none", "default")
    ]
    assert costs[1] <= costs[0]


def test_a_users_model_undoes_a_fusion():
    class FearsScratch(CostModel):
        def cost(self, work):
            return work.local_bytes

    result = eqsat.extract(traced(attention), FearsScratch())
    assert len(result.plan.kernels) > 1 and result.plan.work.local_bytes == 0
    check(attention, result)


def test_a_model_that_decides_nothing_keeps_the_defaults():
    class Aloof(CostModel):
        decides = ()

        def cost(self, work):
            return work.local_bytes

    assert len(eqsat.extract(traced(attention), Aloof()).plan.kernels) == 1


def test_repeated_layers_are_priced_once():
    class Counting(CostModel):
        asked = 0

        def cost(self, work):
            self.asked += bool(work.cells)
            return work.local_bytes

    def stack(depth):
        def layers(x):
            return reduce(lambda y, _: attention(y, y, y), range(depth), x)  # A `for` would roll.

        result = planned(layers, (3, 70, 24), cost=(model := Counting()))
        assert result.plan.work.local_bytes == 0
        return model.asked / len(result.plan.kernels)

    assert stack(8) < stack(2)


def test_memory_is_halved_on_a_stack_of_convolutions():
    shapes = (128, 128, 4), (3, 3, 4, 32), (3, 3, 32, 32), (3, 3, 32, 3)
    default, lean = (planned(residual, *shapes, cost=cost) for cost in ("roofline", "memory"))
    assert lean.report.after.temporary_bytes <= default.report.after.temporary_bytes / 2
    seconds = cost_model("roofline").plan_cost
    assert seconds(lean.plan) <= 1.7 * seconds(default.plan)


@pytest.mark.parametrize("function", [residual, smooth])
def test_more_patience_buys_less_memory(function):
    results = [eqsat.extract(traced(function), cost) for cost in ("roofline", "memory:3")]
    assert results[1].report.after.temporary_bytes < results[0].report.after.temporary_bytes
    check(function, results[1], check_bounds=True)


def test_alternatives_are_distinct_and_cheapest_first():
    results = eqsat.alternatives(traced(mlp), 5)
    costs = [result.report.after.cost for result in results]
    assert len({str(result.plan) for result in results}) == 5 and costs == sorted(costs)
    assert costs[0] == pytest.approx(eqsat.extract(traced(mlp)).report.after.cost)
    for result in results:
        check(mlp, result)
    assert eqsat.alternatives(traced(mlp), 0) == []


def test_alternatives_include_other_programs():
    a, b, c = (np.empty(shape, np.float32) for shape in [(64, 8), (8, 64), (64, 8)])
    egraph = eqsat.jit(lambda a, b, c: a @ b @ c, numerics="fast").optimize(a, b, c).egraph
    flops = {result.report.after.flops for result in eqsat.alternatives(egraph, 30, "flops")}
    assert flops >= {4 * 8 * 64 * 8, 4 * 64 * 64 * 8}


@pytest.mark.parametrize("costs", [("roofline", "memory"), ("memory", "roofline")])
def test_no_point_of_a_frontier_is_beaten_in_both_costs(costs):
    results = eqsat.frontier(traced(residual), costs)
    first, second = ([cost_model(cost).plan_cost(r.plan) for r in results] for cost in costs)
    assert len(results) >= 2 and first == [result.report.after.cost for result in results]
    assert first == sorted(set(first)) and second == sorted(set(second), reverse=True)
    for result in results:
        check(residual, result)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda egraph: eqsat.alternatives(egraph, -1), "k is how many"),
        (lambda egraph: eqsat.alternatives(egraph, 2.5), "k is how many"),
        (lambda egraph: eqsat.alternatives(egraph.program, 2), "expected an EGraph"),
        (lambda egraph: eqsat.frontier(egraph, "memory"), "of two costs"),
        (lambda egraph: eqsat.frontier(egraph, ["memory"] * 3), "of two costs"),
        (lambda egraph: eqsat.extract(egraph, "memory:0.5"), "how many times slower"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(eqsat.Error, match=message):
        call(traced(attention))
