"""Loops, branches and donated arguments: what they compute, and what they need not copy."""

import re
import subprocess
import sys

import numpy as np
import pytest

import eqsat
from eqsat.backends import Backend, walk
from eqsat.backends.registry import emit
from eqsat.dsl import Box, DType, Insert, Slice, Span, TensorType, elementwise, fill, scan, sizes
from eqsat.extraction import CostModel, Target
from eqsat.ir import control
from eqsat.ir.attributes import Einsum
from eqsat.ir.compute import Contract, reduce
from eqsat.ir.movement import Gather, Reshape
from eqsat.ir.program import Check, Function, Port, Program
from eqsat.ir.sources import Parameter, constant
from eqsat.loops.kernel import flattened
from tests.differential.checks import fenced

f64, index = DType.f64, DType.index


def given(k, *shape, dtype=f64):
    return Parameter(f"main/arg{k}", TensorType(shape, dtype))


def program(parameters, results):
    ports = ([Port(x.type) for x in side] for side in (parameters, results))
    return Program((Function("main", *map(tuple, ports), tuple(parameters), tuple(results)),))


def box(*spans):
    return Box(Span(*span) for span in spans)


def repeat(count, inits, step, name="i", test=None):
    carried = control.carried(name, inits)
    nexts = step(control.counter(name, count).expr, *carried)
    return control.loop(name, count, inits, nexts, test and test(*carried))


def every_way(made):
    result = eqsat.optimize(made)
    runs = [result.compile(), result.compile(check_bounds=True), result.compile("numpy")]
    return [*runs, lambda *args: eqsat.evaluate(made, *args)]


def inner_kernels(plan):
    return [k for k in flattened(plan.kernels) if k not in plan.kernels]


def triangle(n):
    """Row i becomes the sum of its first i + 1 elements times the row above."""

    def step(i, a):
        row = Slice(a, box((i + 1, 1), (0, i + 1))) * Slice(a, box((i, 1), (0, i + 1)))
        total = reduce("add", row, (1,), fill(0, f64, (1,)))
        return [Insert(Reshape(total, (1, 1)), a, box((i + 1, 1), (i + 1, 1)))]

    return program([x := given(0, n, n)], repeat(n - 1, [x], step))


@pytest.mark.parametrize("backend", ["native", "numpy", "jax"])
def test_a_shape_may_grow_with_the_counter(backend):
    if backend == "jax":
        pytest.importorskip("jax")
    x = np.arange(16.0).reshape(4, 4)
    wanted = x.copy()
    for i in range(3):
        wanted[i + 1, i + 1] = wanted[i + 1, : i + 1] @ wanted[i, : i + 1]
    result = eqsat.optimize(triangle(4))
    np.testing.assert_array_equal(result.compile(backend)(x), wanted)
    if backend != "native":
        exec(emit(result.program, result.plan, backend), scope := {})
        np.testing.assert_array_equal(scope["main"](x), wanted)


def test_a_trip_writes_only_what_it_changes():
    [kernel] = inner_kernels(eqsat.optimize(triangle(500)).plan)
    assert kernel.overwrites and kernel.work.bytes_written == 8


def test_an_old_version_is_read_before_it_is_overwritten():
    def step(_, a, b):
        shifted = Insert(Slice(a, box((0, 39))) + Slice(b, box((1, 39))), a, box((1, 39)))
        return [b - shifted * a, shifted]

    a, b = np.arange(40.0) % 3, np.arange(40.0) % 2
    made = program(xs := [given(0, 40), given(1, 40)], repeat(3, xs, step))
    p, q = a, b
    for _ in range(3):
        shifted = np.concatenate([p[:1], p[:-1] + q[1:]])
        p, q = q - shifted * p, shifted
    for run in every_way(made):
        np.testing.assert_array_equal(run(a, b), (p, q))


def test_what_may_fail_stays_in_a_body_that_does_not_run():
    table, at, count = given(0, 4), given(1, dtype=index), given(2, dtype=index)
    trips = sizes.symbol("trips", most=9)
    looked_up = Gather(table, (at,))
    summed = repeat(trips.expr, [fill(0, f64)], lambda _, s: [s + looked_up])
    chosen = control.branch(elementwise("cmpi.sgt", count, 0), [looked_up], [fill(-1, f64)])
    made = program([table, at, count], [*control.let([trips], [count], summed), *chosen])
    for run in every_way(made):
        assert run(np.arange(4.0), np.int64(3), np.int64(2)) == (6, 3)
        assert run(np.arange(4.0), np.int64(99), np.int64(0)) == (0, -1)
        with pytest.raises(eqsat.Error, match="out of bounds"):
            run(np.arange(4.0), np.int64(99), np.int64(1))


def test_a_check_on_a_counter_stops_the_loop():
    def step(i, s):
        check = Check(sizes.truth_at_most(i, 3), "past the end")
        return control.let([], [], [s + Slice(x, box((i, 1)))], [check])

    x = given(0, 4)
    for run in every_way(program([x], repeat(5, [fill(0, f64, (1,))], step))):
        with pytest.raises(eqsat.Error, match="past the end"):
            run(np.ones(4))


def test_a_body_reads_a_constant_of_one_element():
    table = constant(np.array([2.0, 5.0]))
    weight = elementwise("exp", Slice(table, box((1, 1))))
    x, is_taken = given(0, 1), given(1, dtype=DType.i1)
    made = program([x, is_taken], control.branch(is_taken, [x * weight], [x]))
    run = eqsat.optimize(made, "none").compile()
    np.testing.assert_allclose(run(np.ones(1), np.True_), np.exp([5.0]))


@pytest.mark.parametrize(("trips", "is_hoisted"), [(2, False), (4000, True)])
def test_the_trips_decide_whether_work_leaves_a_loop(trips, is_hoisted):
    x = given(0, 64, 4096)
    costly = elementwise("tanh", x)
    step = lambda i, s: [s + Slice(costly, box((i % 64, 1), (0, 4096)))]  # noqa: E731
    plan = eqsat.optimize(program([x], repeat(trips, [fill(0, f64, (1, 4096))], step))).plan
    assert any(k.work.math_flops for k in inner_kernels(plan)) != is_hoisted


@pytest.mark.parametrize(("above", "is_shared"), [(0, True), (1, False)])
def test_only_independent_trips_are_shared_among_threads(above, is_shared):
    def step(i, a):
        row = Slice(a, box((i + 1 - above, 1), (0, 8)))
        return [
            Insert(
                row + reduce("add", Reshape(row, (1, 8, 1)), (2,), row), a, box((i + 1, 1), (0, 8))
            )
        ]

    made = program([x := given(0, 12, 8)], repeat(11, [x], step))
    result = eqsat.optimize(made, schedule=eqsat.Schedule(target=Target(launch_ops=1)))
    assert bool(result.plan.kernels[-1].cuts) == is_shared
    wanted = (a := np.arange(96.0).reshape(12, 8)).copy()
    for i in range(11):
        wanted[i + 1] = 3 * wanted[i + 1 - above]
    np.testing.assert_array_equal(result.compile(threads=3)(a), wanted)


def test_a_schedule_names_the_values_of_bodies():
    made = program([x := given(0, 64)], repeat(5, [x], lambda _, a: [a * a]))
    result = eqsat.optimize(made)
    [name] = (k for k, choices in result.schedule.values.items() if "/" in k and choices.tile)
    edited = eqsat.optimize(made, schedule=result.schedule.edit(name, tile=(4, 1, 1)).to_json())
    assert "by 1 x 4 lanes" in str(edited.plan) and "1 x 4" not in str(result.plan)
    assert "loop" in result.to_html() and result.explain()


def test_a_back_end_that_evaluates_op_by_op_runs_loops():
    class OpByOp(Backend):
        def compile(self, job):
            [x], [y] = job.computation.parameters, job.computation.results

            def body(sizes, arrays):
                values = {x: arrays[0]}
                for op in (op for op in walk([y]) if op is not x):
                    values[op] = op.evaluate(sizes, *map(values.get, op.operands))
                return [values[y]]

            return job.function(body)

    made = program([x := given(0, 2)], repeat(3, [x], lambda _, a: [a * a]))
    assert eqsat.optimize(made).compile(OpByOp())(np.array([2.0, 3.0])).tolist() == [2**8, 3**8]


def test_ctrl_c_stops_an_endless_loop():
    code = """
import eqsat, signal, numpy as np
f = eqsat.jit(lambda x: eqsat.while_loop(lambda s: s > 0, lambda s: s + s, x), fullgraph=True)
f(np.float64(0))
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
f(np.float64(1))"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert b"KeyboardInterrupt" in done.stderr


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_short_strides_read_nothing_past_their_last_element(dtype):
    def parts(x):
        return [x[(len(x) - 1) % step :: step] + 1 for step in (2, 3, 4)]

    x = fenced(np.arange(768).astype(dtype), True)
    for actual, expected in zip(eqsat.jit(parts)(x), parts(x), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_scan_of_a_constant_in_an_arm():
    table, test = constant(np.arange(5.0), f64), given(0, dtype=DType.i1)
    arms = [scan("addf", table, 0)], [table]
    run = eqsat.optimize(program([test], control.branch(test, *arms)), "none").compile()
    assert [run(np.array(x))[-1] for x in (True, False)] == [10, 4]


@pytest.mark.parametrize("cost", ["memory", "measured", "kernels"])
def test_every_way_to_extract_takes_scans_and_loops(cost):
    def function(x):
        u = np.cumsum(x * 2, 0)
        for _ in range(9):
            u = np.tanh(u @ x)
        return np.sort(u)[:, :2]

    x = np.random.default_rng(0).random((40, 40))
    egraph = eqsat.saturate(eqsat.jit(function).trace(x))
    results = [eqsat.extract(egraph, cost, time_limit=1), *eqsat.frontier(egraph)]
    for result in results:
        np.testing.assert_allclose(result.compile()(x), function(x))
    assert "Loop" in results[0].to_html()


def test_numpy_source_copies_a_carried_array_once(monkeypatch):
    def count_up(x):
        x = x.copy()
        for i in range(1, 40):
            for j in range(20):
                if x[i - 1, j] > 2:
                    x[i, j] = x[i - 1, j] + 1
        return x

    x, copies, array = np.arange(800.0).reshape(40, 20), [], np.array
    run = eqsat.jit(count_up, backend="numpy", fullgraph=True)
    np.testing.assert_array_equal(run(x), count_up(x))
    monkeypatch.setattr(np, "array", lambda y, **k: copies.append(np.size(y)) or array(y, **k))
    run(x)
    assert 1 <= copies.count(800) <= 2


def test_the_cost_model_chooses_the_schedule_of_a_body():
    def layers(x, w):
        for _ in range(8):
            scores = x @ x.T
            x = np.exp(scores - scores.max(1, keepdims=True)) @ x @ w
        return x

    class LeastScratch(CostModel):
        def cost(self, work):
            return work.local_bytes

    args = np.empty((70, 24), "f4"), np.empty((24, 24), "f4")
    plans = (
        eqsat.jit(layers, rules="none", cost=cost).optimize(*args).plan
        for cost in ("roofline", LeastScratch())
    )
    usual, chosen = (plan.work.local_bytes for plan in plans)
    assert chosen < usual


WRITE_ROW = """
func.func @main(%row: tensor<1x64xf32>, %cache: tensor<4096x64xf32>, %at: index)
    -> (tensor<4096x64xf32>, tensor<1x64xf32>) {
  %new = tensor.insert_slice %row into %cache[%at, 0] [1, 64] [1, 1]
    : tensor<1x64xf32> into tensor<4096x64xf32>
  %old = tensor.extract_slice %cache[%at, 0] [1, 64] [1, 1]
    : tensor<4096x64xf32> to tensor<1x64xf32>
  return %new, %old : tensor<4096x64xf32>, tensor<1x64xf32>
}"""


def test_a_donated_cache_takes_a_row_in_place():
    result = eqsat.optimize(eqsat.parse(WRITE_ROW))
    row, cache = np.ones((1, 64), np.float32), np.zeros((4096, 64), np.float32)
    assert result.compile()(row, cache, 7)[0].sum() == 64 and not cache.any()
    run = result.compile(donate=[1])
    for _ in range(2):
        new, old = run(row, cache, 7)
        assert new is cache and cache[7].all() and cache.sum() == 64
    assert old.all() and not run(row, cache, 8)[1].any()


@pytest.mark.parametrize("obstacle", ["read-only", "overlap", "strided"])
def test_a_donated_argument_that_cannot_be_overwritten_is_copied(obstacle):
    run = eqsat.optimize(eqsat.parse(WRITE_ROW)).compile(donate=[1])
    cache = np.arange(4096 * 64, dtype=np.float32).reshape(4096, 64)
    cache = np.asfortranarray(cache) if obstacle == "strided" else cache
    cache.flags.writeable = obstacle != "read-only"
    before, row = cache.copy(), cache[3:4] if obstacle == "overlap" else cache[3:4].copy()
    new, _ = run(row, cache, 7)
    np.testing.assert_array_equal(cache, before)
    before[7] = before[3]
    np.testing.assert_array_equal(new, before)


@pytest.mark.parametrize(
    ("donate", "message"),
    [
        ([3], "cannot donate argument 3: @main takes 3"),
        (1, "takes a list"),
        ({0: 0}, "cannot hold"),
    ],
)
def test_a_bad_donation_is_refused(donate, message):
    with pytest.raises(eqsat.Error, match=re.escape(message)):
        eqsat.optimize(eqsat.parse(WRITE_ROW)).compile(donate=donate)


def test_a_weight_in_a_body_is_a_constant_there():
    w, x = np.random.default_rng(0).normal(0, 0.1, (64, 64)), given(0, 8, 64)
    halved = constant(w, f64, "w") * 0.5

    def step(_, h):
        return [Contract(h, halved, fill(0, f64, (8, 64)), Einsum("ik", "kj", "ij"))]

    result = eqsat.optimize(program([x], repeat(3, [x], step)), rules="none")
    tiles = [nest.tile for k in result.plan.every_kernel for nest in k.nests if nest.folds]
    assert [tile.packs_ahead for tile in tiles] == [True]
    np.testing.assert_allclose(result.compile()(w[:8]), w[:8] @ np.linalg.matrix_power(w / 2, 3))


def test_a_constant_that_fails_does_so_only_in_the_arm_that_is_taken():
    test, table = given(0, dtype=DType.i1), constant(np.arange(3.0), f64, "table")
    outside = Gather(table, (constant(np.array([0, 1, 5]), index, "places"),))
    for run in every_way(program([test], control.branch(test, [outside], [table]))):
        assert run(np.array(False)).tolist() == [0, 1, 2]
        with pytest.raises(eqsat.Error, match="out of bounds"):
            run(np.array(True))
