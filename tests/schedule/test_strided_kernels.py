"""Kernels that read against the grain of memory, checked against plain numpy."""

import numpy as np
import pytest

import eqsat
from eqsat.dsl import (
    Concat,
    IndexMap,
    Pad,
    Padding,
    Parameter,
    TensorType,
    Window,
    constant,
    fill,
    place,
    reduce,
    sizes,
)
from eqsat.ir.program import Function, Port, Program
from eqsat.schedule import copies, sweep
from tests.differential.checks import fenced
from tests.schedule.test_defaults import F32, check, draw, einsum, optimized
from tests.targets import on_target, vectors_of


@pytest.fixture(params=[128, 256, 512])
def any_width(request, fixed_caches):
    with vectors_of(request.param):
        yield


def far_steps(plan):
    """The steps in bytes, of a page or more, that long folds take."""
    return [
        step
        for kernel in plan.kernels
        for nest in kernel.nests
        for fold in nest.folds
        for access in nest.loads
        for loop in fold.loops
        if sizes.interval(loop.extent)[1] > 64
        and (step := 4 * sizes.stride(access.address, loop)) >= 4096
    ]


@pytest.mark.parametrize("op, numpy_op", [("addf", np.add), ("maximumf", np.maximum)])
@pytest.mark.parametrize("shape", [(403, 1101), (3, 205, 1030), (4203, 1025)])
def test_a_reduction_down_columns_goes_along_rows(op, numpy_op, shape):
    x, start = arrays = draw(shape, shape[:-2] + shape[-1:])
    result = optimized(lambda x, start: reduce(op, x, (x.rank - 2,), start), arrays)
    assert len(result.plan.kernels) == 1 and not far_steps(result.plan)
    check(result, arrays, numpy_op(start, numpy_op.reduce(x.astype(np.float64), -2)))


@pytest.mark.parametrize("rows", [(), (2,), (13,), (2, 5)])
def test_a_few_rows_times_a_matrix_go_along_its_rows(rows, any_width):
    v, x, y = arrays = draw((*rows, 301), (301, 1099), (*rows, 7))
    spec = f"{'ab'[: len(rows)]}k,kj->{'ab'[: len(rows)]}j"
    result = optimized(lambda v, x, y: einsum(spec, v, x), arrays)
    assert not far_steps(result.plan)
    expected = v.astype(np.float64) @ x
    check(result, arrays, expected)
    joined = optimized(lambda v, x, y: Concat((y, einsum(spec, v, x)), len(rows)), arrays)
    check(joined, arrays, np.concatenate([y, expected], -1))


@pytest.mark.parametrize("bound", [False, True])
def test_a_transposed_left_factor_is_copied_first(bound):
    x, y = draw((150, 1030), (150, 200))
    arrays = [y] if bound else [y, x]
    result = optimized(lambda y, w=None: einsum("ki,kj->ij", w or constant(x), y), arrays)
    assert not far_steps(result.plan)
    check(result, arrays, x.T.astype(np.float64) @ y)


def depthwise(x, w, step):
    """Channels last, padded by half the kernel, and with the weights by channel."""
    height, width, channels = x.shape
    taps = w.shape[1]
    padded = Pad(x, fill(0, F32), Padding(*[(taps // 2, taps // 2, 0)] * 2))
    shape = (-(-height // step), -(-width // step), channels, taps, taps)
    i, j, c, u, v = sizes.positions(shape)
    patches = Window(padded, IndexMap(shape, (i * step + u, j * step + v, c)))
    return einsum("ijcuv,cuv->ijc", patches, w)


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("size, channels, taps, step", [(29, 40, 3, 1), (15, 99, 5, 2)])
def test_a_depthwise_convolution_reads_whole_vectors(size, channels, taps, step, bound, any_width):
    x, mix, w = draw((size, size + 2, channels), (channels, 24), (channels, taps, taps))
    arrays = [x, mix] if bound else [x, mix, w]
    result = optimized(
        lambda x, mix, k=None: einsum("ijc,cf->ijf", depthwise(x, k or constant(w), step), mix),
        arrays,
    )
    assert result.plan.work.scattered <= w.size * (not bound)
    padded = np.pad(x.astype(np.float64), [(taps // 2,) * 2] * 2 + [(0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (taps, taps), (0, 1))
    check(result, arrays, np.einsum("ijcuv,cuv->ijc", windows[::step, ::step], w) @ mix)


def test_a_constant_factor_that_repeats_along_a_dynamic_sum_is_packed_at_run_time():
    x, w = draw((5, 3, 7), (3, 40))
    shape = (5, 3, sizes.symbol("x.shape[2]").expr)
    given = Parameter("x", TensorType(shape, F32))
    product = einsum("ikn,knj->ij", given, place(constant(w), (0, 2), (*shape[1:], 40)))
    function = Function("main", (Port(given.type),), (Port(product.type),), (given,), (product,))
    result = eqsat.optimize(Program((function,)), "none")
    check(result, [x], x.sum(2, dtype=np.float64) @ w)


def test_the_last_columns_of_a_padded_factor_read_nothing_past_its_end(any_width):
    x, w = arrays = draw((30, 2, 150), (5, 32))

    def build(x, w):
        return einsum("bca,cb->a", Pad(x, fill(1, F32), Padding((1, 2, 0), (1, 1, 0))), w)

    padded = np.pad(x, [(1, 1), (2, 1), (0, 0)], constant_values=1).astype(np.float64)
    check(optimized(build, arrays), [fenced(x, True), w], np.einsum("bca,cb->a", padded, w))


def test_the_partial_results_of_a_split_reduction_can_be_swept(monkeypatch):
    monkeypatch.setattr(copies, "_FAR", 8)
    monkeypatch.setattr(sweep, "_RUN_BYTES", 32)
    [x] = arrays = draw((4001, 28))
    with on_target(cache_bytes=64):
        result = optimized(lambda x: reduce("addf", x, (0,), fill(0, F32, (28,))), arrays)
    assert [bool(kernel.scratch) for kernel in result.plan.kernels] == [False, True]
    check(result, arrays, x.sum(0, dtype=np.float64))
