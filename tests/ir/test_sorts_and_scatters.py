"""Sorts, scatters, scans and factorizations against plain Python."""

import math
import sys

import numpy as np
import pytest

from eqsat.ir.compute import combining_body
from eqsat.ir.interpreter import compute
from eqsat.ir.linalg import SolveTriangular, factorize
from eqsat.ir.scalar import Body, apply, arg, const
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter, overwriting
from eqsat.ir.sorting import Argsort, ArgsortBy, Sort, SortOrder, TopK, sort_by
from eqsat.ir.sources import constant
from eqsat.ir.tensor import walk
from eqsat.ir.types import DType

F32, I32 = DType.f32, DType.i32


def stable_order(line, order):
    def key(k):
        value = line[k].astype(f"u{line.itemsize}") if order.unsigned else line[k]
        return (1, 0) if math.isnan(value) else (0, float(value))

    return sorted(range(len(line)), key=key, reverse=order.descending)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("kind", ["f64", "f32", "f16", "bf16", "i32", "u32", "i8", "i1"])
def test_sorts_are_stable_and_a_top_k_is_a_slice(kind, descending):
    rng, dtype = np.random.default_rng(0), DType[kind.replace("u", "i")]
    order = SortOrder(descending, kind == "u32")
    corners = [0.0, -0.0, np.nan, np.inf, -np.inf, 1, -1] if dtype.is_float else [0, 1, -1]
    for length, pool in [(0, corners), (9, corners), (150, corners), (90, range(-100, 100))]:
        x = rng.choice(pool, (length, 3)).astype(dtype.numpy)
        positions = np.array([stable_order(line, order) for line in x.T], int).T
        values, t = np.take_along_axis(x, positions, 0), constant(x, dtype)
        cases = [(Sort(t, 0, order), values), (Argsort((t,), 0, (order,)), positions)]
        for start, count in [(0, 0), (0, 1), (0, 4), (3, 5), (length - 2, 2)][: 1 + length]:
            part = slice(start, start + count)
            cases += [(TopK(t, 0, order, count, start), values[part])]
            cases += [(TopK(t, 0, order, count, start, True), positions[part])]
        for op, wanted in cases:
            [found] = compute([op])
            assert found.dtype == wanted.dtype
            assert str(found.tolist()) == str(wanted.tolist()), op


@pytest.mark.parametrize("length", [0, 1, 2, 7, 16, 37])
def test_a_comparator_becomes_keys_where_it_can(length):
    xs = np.random.default_rng(length).integers(-3, 4, (2, 3, length), np.int32)
    a0, b0, a1, b1 = (arg(k, I32) for k in range(4))
    tie = apply("andi", apply("cmpi.eq", a0, b0), apply("cmpi.slt", b1, a1))
    lexicographic = apply("ori", apply("cmpi.slt", a0, b0), tie)
    by_difference = apply("cmpi.slt", apply("subi", a0, b0), const(0, I32))
    for less, key in [(lexicographic, lambda p: (p[0], -p[1])), (by_difference, lambda p: p[0])]:
        results = sort_by(Body((I32,) * 4, (less,)), [constant(x) for x in xs], 1)
        assert any(isinstance(x, ArgsortBy) for x in walk(results)) == (less is by_difference)
        for k, found in enumerate(zip(*compute(results))):
            assert list(zip(*found)) == sorted(zip(*xs[:, k]), key=key)


def test_a_comparator_that_is_no_order_gives_a_permutation():
    x = constant(np.random.default_rng(0).integers(0, 99, 50, np.int32))
    unequal = Body((I32, I32), (apply("cmpi.ne", arg(0, I32), arg(1, I32)),))
    assert sorted(compute([ArgsortBy(unequal, (x,), 0)])[0]) == list(range(50))


BODIES = [
    (overwriting(F32), lambda new, old: new),
    (combining_body("addf", F32), lambda new, old: old + new),
    (Body((F32, F32), (arg(0, F32) - arg(1, F32) * 2,)), lambda new, old: new - old * 2),
]


def values_of(op):
    return compute([op, op.expand()])


@pytest.mark.parametrize(("body", "step"), BODIES)
@pytest.mark.parametrize("rows", [0, 1, 40])
@pytest.mark.parametrize(
    ("axes", "window"), [((0,), (1, 5)), ((1, 0), (2, 3)), ((1,), (3, 1)), ((0,), (5, 1))]
)
def test_a_scatter_takes_rows_in_order_and_skips_those_outside(body, step, rows, axes, window):
    rng = np.random.default_rng(rows)
    dest, updates = rng.random((4, 5), np.float32), rng.random((rows, *window), np.float32)
    indices, wanted = rng.integers(-1, 6, (len(axes), rows)), dest.copy()
    for update, at in zip(updates, indices.T):
        i, j = (dict(zip(axes, at)).get(axis, 0) for axis in (0, 1))
        part = wanted[i : i + window[0], j : j + window[1]]
        if min(i, j) >= 0 and part.shape == window:
            part[...] = step(update, part)
    columns = tuple(constant(i, DType.index) for i in indices)
    for found in values_of(Scatter(body, axes, constant(dest), columns, constant(updates))):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("body", "step"), BODIES)
@pytest.mark.parametrize("shape", [(3, 6, 2), (2, 0, 1), (1, 1, 4)])
@pytest.mark.parametrize("axis", range(3))
def test_a_scan_gives_the_accumulator_after_each_step(body, step, shape, axis):
    rng = np.random.default_rng(0)
    x, wanted = rng.random(shape, np.float32), np.empty(shape, np.float32)
    total = init = rng.random(shape[:axis] + shape[axis + 1 :], np.float32)
    for k in range(shape[axis]):
        wanted[(slice(None),) * axis + (k,)] = total = step(x.take(k, axis), total)
    for found in values_of(Scan(body, axis, (constant(x),), (constant(init),))):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(2, 4, 3), (3, 3)])
def test_lapacks_factors_multiply_back(shape):
    pytest.importorskip("scipy")
    a = np.random.default_rng(0).normal(size=shape)
    lu, pivots = compute(factorize("getrf", constant(a)))
    for matrix, both, swaps in zip(
        *(x.reshape(-1, *x.shape[a.ndim - 2 :]) for x in (a, lu, pivots))
    ):
        swapped = matrix.copy()
        for row, other in enumerate(swaps.astype(int)):
            swapped[[row, other]] = swapped[[other, row]]
        lower = np.tril(both, -1) + np.eye(*both.shape)
        np.testing.assert_allclose(lower @ np.triu(both)[:3], swapped)
    h, scales = compute(factorize("geqrf", constant(a)))
    joined = constant(np.concatenate([h, scales[..., None, :]], -2))
    [q] = compute(factorize("orgqr", joined, reflectors=3))
    np.testing.assert_allclose(q @ np.triu(h)[..., :3, :], a)


@pytest.mark.parametrize("has_scipy", [False, True])
@pytest.mark.parametrize(("lower", "unit"), [(False, False), (True, False), (True, True)])
def test_a_triangular_solve_reads_one_triangle(lower, unit, has_scipy, monkeypatch):
    if not has_scipy:
        monkeypatch.setitem(sys.modules, "scipy.linalg", None)
    a, b = np.random.default_rng(0).normal(size=(2, 2, 4, 4))
    [x] = compute([SolveTriangular(constant(a), constant(b), lower, unit)])
    triangle = np.where(unit * np.eye(4), 1, np.tril(a) if lower else np.triu(a))
    np.testing.assert_allclose(triangle @ x, b)
