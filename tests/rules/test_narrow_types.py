"""Quantized products become products of bytes, and `precision` rounds only what it may."""

import ml_dtypes
import numpy as np
import pytest

import eqsat
from eqsat.extraction import Target

rng = np.random.default_rng(0)
has_bf16 = pytest.mark.skipif("avx512bf16" not in Target.host().dot_products, reason="no bf16")


def codes(dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def is_in_bytes(result):
    work = result.plan.work
    return work.spared_flops >= 0.7 * work.contraction_flops > 0


def bound(function, x, w):
    return eqsat.jit(function).optimize(x, w).egraph.program.bind({1: w})


@pytest.mark.parametrize("columns", [48, 200])  # The first is small enough to be folded.
@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
@pytest.mark.parametrize("data_type", [np.int8, np.uint8])
def test_zero_points_leave_an_integer_product_exactly(data_type, weight_type, columns):
    x, w = codes(data_type, 96, 64), codes(weight_type, 64, columns)
    zeros = codes(weight_type, columns).astype(np.int32)

    def product(x, w):
        return (x.astype(np.int32) - 5) @ (w.astype(np.int32) - zeros)

    result = eqsat.optimize(bound(product, x, w))
    assert is_in_bytes(result)
    np.testing.assert_array_equal(result.compile()(x), product(x, w))


def dequantized_product(scales):
    def product(x, w):
        return ((x.astype(np.int32) - 7).astype(np.float32) * 0.03) @ (
            w.astype(np.float32) * scales
        )

    return product


@pytest.mark.parametrize(
    ("scaled", "numerics", "is_moved"),
    [((1, 80), "fast", True), ((1, 80), "strict", False), ((96, 1), "fast", False)],
)
def test_a_scale_leaves_under_fast_unless_it_varies_along_the_sum(scaled, numerics, is_moved):
    x, w = codes(np.uint8, 64, 96), codes(np.int8, 96, 80)
    product = dequantized_product(rng.uniform(0.5, 1, scaled).astype(np.float32))
    result = eqsat.optimize(bound(product, x, w), numerics=numerics)
    assert is_in_bytes(result) == is_moved
    np.testing.assert_allclose(result.compile()(x), product(x, w), atol=0.01)


def test_a_sum_that_could_overflow_stays_in_floats():
    x, w = np.full((8, 80_000), 255, np.uint8), np.full((80_000, 16), -128, np.int8)
    w[0] = 1
    product = dequantized_product(np.float32(0.5))
    result = eqsat.optimize(bound(product, x, w), numerics="fast")
    expected = (255 - 7) * 0.03 * 0.5 * (1 - 128 * 79_999)
    np.testing.assert_allclose(result.compile()(x), expected, rtol=1e-4)


def test_a_border_of_zeros_becomes_one_of_the_zero_point():
    x, w = codes(np.uint8, 20, 32), codes(np.int8, 32, 32, 3)

    def convolution(x, w):
        padded = np.pad(x.astype(np.int32) - 131, ((1, 1), (0, 0)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, 3, 0)
        return np.einsum("pct,fct->pf", windows, w.astype(np.int32))

    result = eqsat.optimize(bound(convolution, x, w))
    assert is_in_bytes(result)
    np.testing.assert_array_equal(result.compile()(x), convolution(x, w))


@pytest.mark.parametrize("ends", [(-128, 127), (0, 255), (-3e9, 3e9)])
def test_a_clamp_before_a_conversion_keeps_it_saturating(ends):
    x = np.tile(np.float32([np.nan, np.inf, -np.inf, 2.5e9, -2.5e9, 126.9, -0.5, 300]), 8)

    def clamped(x):
        above = np.where(x > ends[0], x, ends[0])
        return np.where(above < ends[1], above, ends[1])

    expected = np.clip(clamped(x).astype(float), -(2**31), 2**31 - 1).astype(np.int32)
    np.testing.assert_array_equal(eqsat.jit(lambda x: clamped(x).astype(np.int32))(x), expected)


@has_bf16
def test_bf16_rounds_the_operands_and_sums_in_f32():
    x, w = (rng.normal(size=shape).astype(np.float32) for shape in [(128, 256), (256, 128)])
    program = bound(np.matmul, x, w)
    rounded = [a.astype(ml_dtypes.bfloat16).astype(float) for a in (x, w)]
    found = eqsat.optimize(program, precision="bf16").compile()(x)
    np.testing.assert_allclose(found, rounded[0] @ rounded[1], atol=1e-4)
    unasked = eqsat.optimize(program, numerics="real").compile()(x)
    np.testing.assert_allclose(unasked, x.astype(float) @ w, atol=1e-4)


def test_an_unknown_precision_is_refused():
    with pytest.raises(eqsat.Error, match="precision is 'bf16'"):
        eqsat.jit(np.negative, precision="fp8")(np.ones(3))
