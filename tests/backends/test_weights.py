"""How native code holds weights: as narrow as they were given, and once."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import eqsat

rng = np.random.default_rng(0)
DEPTH, COLUMNS, BLOCK = 256, 200, 32
SCALES = rng.uniform(0.5, 1, (COLUMNS, DEPTH // BLOCK, 1)).astype(np.float32)


def by_blocks(codes):
    return (codes.reshape(COLUMNS, -1, BLOCK).astype(np.float32) * SCALES).reshape(COLUMNS, DEPTH)


def from_nibbles(packed):
    shifts = np.array([0, 4], np.uint8)
    return by_blocks(((packed[..., None] >> shifts) & 15).astype(np.int32) - 8)


WEIGHTS = {
    "f16": (rng.normal(size=(COLUMNS, DEPTH)).astype(np.float16), lambda w: w.astype(np.float32)),
    "bf16": (
        rng.normal(size=(COLUMNS, DEPTH)).astype(ml_dtypes.bfloat16),
        lambda w: w.astype(np.float32),
    ),
    "8 bits": (rng.integers(-128, 128, (COLUMNS, DEPTH), np.int8), by_blocks),
    "4 bits": (rng.integers(0, 256, (COLUMNS, DEPTH // 2), np.uint8), from_nibbles),
}


def with_weights(function, x, weights):
    return eqsat.optimize(
        eqsat.jit(function).optimize(x, weights).egraph.program.bind({1: weights})
    )


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_a_narrow_weight_is_widened_as_it_is_read(kind, rows):
    (weights, widen), x = WEIGHTS[kind], rng.normal(size=(rows, DEPTH)).astype(np.float32)
    result = with_weights(lambda x, w: x @ widen(w).T, x, weights)
    assert result.plan.work.constant_bytes <= weights.nbytes + SCALES.nbytes + 16
    assert result.plan.arena.size < weights.size
    expected = x.astype(float) @ widen(weights).T
    found = result.compile(check_bounds=True)(x)
    np.testing.assert_allclose(found, expected, atol=2e-6 * abs(expected).max())


def test_a_lookup_widens_only_the_rows_that_it_takes():
    table, ids = WEIGHTS["f16"][0], np.array([3, 199, 3])
    result = with_weights(lambda ids, w: w.astype(np.float32)[ids], ids, table)
    assert all(b.dtype.bits < 32 for b in result.plan.inputs.values() if b.size == table.size)
    assert result.plan.work.bytes_written < table.size
    np.testing.assert_array_equal(result.compile()(ids), table[ids].astype(np.float32))


def test_one_program_takes_a_single_row_and_many():
    w = rng.integers(-9, 9, (DEPTH, COLUMNS)).astype(np.float32)
    product = eqsat.jit(lambda x: np.maximum(x @ w, 0), dynamic=True)
    for rows in (40, 1, 2, 3):
        x = rng.integers(-9, 9, (rows, DEPTH)).astype(np.float32)
        np.testing.assert_array_equal(product(x), np.maximum(x @ w, 0))


def test_programs_share_the_panels_of_equal_weights_and_of_no_others():
    w = rng.integers(-9, 9, (1024, 1024)).astype(np.float32)
    other = w.copy()
    other[517, 3] += 1

    def compiled(rows, weights):
        x = np.ones((rows, 1024), np.float32)
        result = with_weights(lambda x, w: x @ w, x, weights)
        tracemalloc.start()
        run, (held, _) = result.compile(), tracemalloc.get_traced_memory()
        tracemalloc.stop()
        np.testing.assert_array_equal(run(x), x @ weights)
        return run, held

    _first, held = compiled(1, w)
    assert held >= w.nbytes
    assert compiled(30, w.copy())[1] < w.nbytes / 4
    assert compiled(1, other)[1] >= w.nbytes
