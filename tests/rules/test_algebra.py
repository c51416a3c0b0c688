"""Formulas as people write them: what the rules save, and that numpy in f64 agrees."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.extraction import Target
from eqsat.rewrite.library import select_rules

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
FORMULAS = runpy.run_path(str(BENCHMARKS / "formulas.py"))
STABLE = runpy.run_path(str(BENCHMARKS / "stability.py"))["FUNCTIONS"]
causal_attention = runpy.run_path(str(BENCHMARKS / "causal_attention.py"))["causal_attention"]


def optimized(function, args, **options):
    return eqsat.jit(function, **options).optimize(*args)


def error(result, function, args):
    expected = function(*(a.astype("f8") if a.dtype.kind == "f" else a for a in args))
    return np.abs(result.compile()(*args) - expected).max() / np.abs(expected).max()


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [s if isinstance(s, np.ndarray) else rng.uniform(-1, 1, s).astype("f4") for s in shapes]


@pytest.mark.parametrize("name", FORMULAS["FUNCTIONS"])
def test_a_formula_costs_what_the_experts_form_does(name):
    (plain, draw), numerics = FORMULAS["FUNCTIONS"][name], FORMULAS["NUMERICS"][name]
    args = draw(np.random.default_rng(0))
    result = optimized(plain, args, numerics=numerics)
    expert = optimized(FORMULAS["EXPERT"][name], args, numerics=numerics)
    assert result.report.after.cost <= 1.1 * expert.report.after.cost
    assert result.report.after.flops <= 1.5 * expert.report.before.flops + 1000
    assert error(result, FORMULAS["EXPERT"][name], args) < 2e-4


def centred_projection(x, w):
    return ((x - x.mean(0)) @ w).sum(1)


def difference_times_vector(a, b, v):
    return (a[:, None] - b[None]) @ v


def variance_in_f64(x):
    wide = x.astype("f8")
    return ((wide * wide).mean(1) - wide.mean(1) ** 2).astype("f4")


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (STABLE["variance"][0], [(64, 512)]),
        (STABLE["covariance"][0], [(512, 64)]),
        (STABLE["squared_distances"][0], [(256, 64), (256, 64)]),
        (STABLE["shifted_softmax"][0], [(64, 512)]),
        (lambda a, b: ((a[:, None] - b[None]) ** 2).sum(), [(2048,), (2048,)]),
        (lambda a, b, v: np.exp(a[:, None] - b[None]) @ v, [(512,), (512,), (512,)]),
        (difference_times_vector, [(512,), (512,), (512,)]),
        (centred_projection, [(512, 128), (128, 128)]),
        (variance_in_f64, [(64, 512)]),
    ],
)
def test_fast_keeps_stable_code_stable(function, shapes):
    rng = np.random.default_rng(0)
    args = [rng.normal(1000, 1, shape).astype("f4") for shape in shapes]
    assert error(optimized(function, args, numerics="fast"), function, args) < 1e-3


def test_the_laws_are_exact_on_integers_that_wrap():
    def formula(w, u, v, x):
        return (w + u @ v) @ x

    rng, shapes = np.random.default_rng(0), [(256, 256), (256, 8), (8, 256), (256,)]
    args = [rng.integers(-(2**31), 2**31, shape, np.int32) for shape in shapes]
    result = optimized(formula, args)
    assert result.report.after.flops < result.report.before.flops / 4
    np.testing.assert_array_equal(result.compile()(*args), formula(*args))


def test_strict_keeps_the_order_of_floats_but_finds_a_contraction():
    chain = optimized(lambda a, b, v: a @ b @ v, drawn((128, 128), (128, 128), (128,)))
    assert chain.report.after.flops == chain.report.before.flops
    spelled = optimized(lambda a, b: (a[:, :, None] * b).sum(1), drawn((128, 128), (128, 128)))
    assert spelled.report.after.contraction_flops == 2 * 128**3


def weighted_gram(x, w):
    return x.T @ (w[:, None] * x)


def shortest_hops(a, b, v):
    return ((a[:, :, None] + b).min(1) + v).min(1)


def one_hot_product(labels, table):
    return (labels[:, None] == np.arange(len(table))).astype("f4") @ table


def log_sum_exp(x):
    peak = x.max()
    return np.log(np.exp(x - peak).sum()) + peak


N, TRIANGLE = 512, np.tri(512, dtype=bool)
LABELS = np.arange(300) * 7 % 600 - 40
SAVINGS = [
    ("addends_as_factors", shortest_hops, [(128, 128), (128, 128), (128,)]),
    ("sum_over_diagonal", lambda d, a: np.diag(d) @ a, [(N,), (N, N)]),
    ("sum_within_band", lambda a, b: np.tril(a) @ b, [(64, 2048), (2048, 256)]),
    ("band_in_blocks", lambda a, b: np.tril(a) @ b, [(1024, 1024), (1024, N)]),
    ("triangle_as_scan", lambda x: TRIANGLE.astype("f4") @ x, [(N, 64)]),
    ("triangle_before_scores", lambda q, k, v: np.tril(q @ k.T) @ v, [(N, 4)] * 3),
    ("prefixes_as_scan", lambda x: np.where(TRIANGLE, x, -np.inf).max(1), [(N,)]),
    ("sum_over_one_hot", one_hot_product, [LABELS, (N, 64)]),
    ("masked_product", lambda a, b: (a @ b) * TRIANGLE, [(N, N), (N, N)]),
    ("half_of_symmetric", lambda x: x.T @ x, [(2048, N)]),
    ("symmetric_sum_of_products", weighted_gram, [(2048, N), (2048,)]),
    ("symmetric_product", lambda a: (both := a + a.T) @ both, [(N, N)]),
    ("gather_within_bounds", lambda t, i: t[i & 255], [(256,), np.arange(1 << 16)]),
    ("online_softmax", log_sum_exp, [(1 << 24,)]),
    ("online_variance", lambda x: x.var(), [(1 << 24,)]),
]  # fmt: skip


@pytest.mark.parametrize(("name", "function", "shapes"), SAVINGS, ids=[s[0] for s in SAVINGS])
def test_a_rule_saves_work(name, function, shapes):
    args = drawn(*shapes)
    options = {"numerics": "fast", "schedule": eqsat.Schedule(target=Target(cores=2))}
    result = optimized(function, args, **options)
    without = optimized(function, args, rules=select_rules(skip=name), **options)
    assert result.report.after.cost < without.report.after.cost
    assert error(result, function, args) < 1e-4


def test_causal_attention_does_little_over_half_the_work_in_linear_memory():
    half, whole = (
        optimized(causal_attention, drawn(*[(2, n, 64)] * 3), numerics="fast") for n in (1024, 2048)
    )
    assert whole.report.after.contraction_flops < 0.6 * whole.report.before.contraction_flops
    assert whole.plan.temporary_bytes(2) < 3 * half.plan.temporary_bytes(2)
    assert error(half, causal_attention, drawn(*[(2, 1024, 64)] * 3)) < 1e-4


def test_a_masked_product_that_divides_is_computed_whole():
    def formula(a, b, c):
        return c / (a @ b) * TRIANGLE

    args = [abs(a) + 1 for a in drawn((N, N), (N, N), (N, N))]
    assert error(optimized(formula, args, numerics="fast"), formula, args) < 1e-4
