"""ONNX's ops agree with ONNX Runtime, where its node tests do not look."""

import random
import re
import runpy

import numpy as np
import pytest

import eqsat
from tests.formats.onnx_graphs import assert_agrees, compiled, interpreted, normal, saved

NAN = float("nan")
X = np.arange(-4, 8, dtype=np.float32).reshape(3, 4)
U = np.uint8([[3, 130, 250, 0], [127, 128, 255, 9]])


@pytest.fixture
def load(tmp_path):
    return lambda *model: compiled(saved(tmp_path, *model))


@pytest.fixture
def agrees(tmp_path):
    def agrees(nodes, feed, dynamic=(), **constants):
        assert_agrees(saved(tmp_path, nodes, feed, constants, dynamic=dynamic), feed)

    return agrees


def test_unsigned_integers(load):
    nodes = """y0 = Cast<to = 2>(f)  y1 = Abs(u)  y2 = Div(u, three)  y3 = ReduceMax(u)
        y4 = ArgMin<axis = 1>(u)  y5 = Div(a, b)  y6 = Max(a, b)  y7 = Cast<to = 1>(a)"""
    a, b = np.uint64([3, 2**63 + 5, 2**64 - 1]), np.uint64([2**63, 7, 2**63 + 1])
    feed = {"f": np.float32([3.5, 130, 255]), "u": U, "a": a, "b": b}
    # Not every ONNX Runtime has these ops for unsigned types.
    wanted = [np.uint8([3, 130, 255]), U, U // 3, U.max(keepdims=True), U.argmin(1, keepdims=True)]
    wanted += [a // b, np.maximum(a, b), a.astype(np.float32)]
    results = load(nodes, feed, {"three": np.uint8(3)})(*feed.values())
    for actual, expected in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_dynamically_quantized_product(agrees):
    nodes = """y0, y1, y2 = DynamicQuantizeLinear(x)  y3 = MatMulInteger(y0, w, y2, zero)
        y4, y5, y6 = DynamicQuantizeLinear(blank)"""
    agrees(nodes, {"x": X, "blank": 0 * X}, w=U.T, zero=np.uint8([200, 3]))


def test_nan_is_kept_and_exponentials_do_not_overflow(agrees):
    nodes = """y0 = Clip(a, low, high)  y1 = Max(a, b)  y2 = Min(a, b)  y3 = Equal(a, a)
        y4 = ReduceLogSumExp<keepdims = 0>(large, axes)  y5 = Softplus(large)"""
    feed = {"a": np.float32([1, NAN, 3]), "b": np.float32([NAN, 2, 1])}
    feed["large"] = np.float32([[1000, 999], [-1000, -1001]])
    agrees(nodes, feed, low=np.float32(0), high=np.float32(2), axes=[1])


def test_wrap_padding(load):
    nodes = 'y0 = Pad<mode = "wrap">(x, some, , axes)  y1 = Pad<mode = "wrap">(x, all)'
    run = load(nodes, {"x": X}, {"some": [2, 1], "axes": [-1], "all": [4, 9, 1, 0]})
    for result, widths in zip(run(X), ([(0, 0), (2, 1)], [(4, 1), (9, 0)]), strict=True):
        np.testing.assert_array_equal(result, np.pad(X, widths, "wrap"), strict=True)


def test_the_reported_script_that_wraps(shared):
    runpy.run_path(str(shared / "programs" / "scripts" / "wrap_padding_on_chosen_axes.py"))


def test_a_scatter_counts_from_the_end_and_checks_its_indices(load):
    run = load("y0 = ScatterND(x, at, new)", {"x": X[0], "at": np.int64([[0]])}, {"new": X[1, :1]})
    assert run(X[0], np.int64([[-1]])).tolist() == [-4, -3, -2, 0]
    with pytest.raises(eqsat.Error, match="out of bounds"):
        run(X[0], np.int64([[4]]))


def test_norms_over_several_dynamic_axes(agrees):
    nodes = "flat = Reshape(x, groups)  y0 = InstanceNormalization(flat, g, g)  y1 = ReduceMean(x)"
    dynamic = {"x": ["batch", 6, "height", "width"]}
    agrees(nodes, {"x": normal(2, 6, 3, 5)}, dynamic, groups=[0, 2, -1], g=normal(2))


def test_the_last_row_of_a_dynamic_axis_broadcasts(agrees):
    nodes = "last = Slice(x, start, end)  y0 = Mul(last, x)  y1 = Max(w, last)"
    agrees(nodes, {"x": X}, {"x": ["rows"]}, start=[-1], end=[2**63 - 1], w=normal(5, 4))


def test_a_norm_that_is_spelled_out_in_f16_does_not_overflow(load):
    nodes = "squares = Mul(x, x)  mean = ReduceMean(squares)  root = Sqrt(mean)  y0 = Div(x, root)"
    x = np.float16([300, -400, 0, 0])
    np.testing.assert_array_equal(load(nodes, {"x": x})(x), np.float16([1.2, -1.6, 0, 0]))


def test_a_cast_to_f16_rounds(load):
    nodes, x = "h = Cast<to = 10>(x)  y0 = Sub(h, w)", np.float32([2049])
    assert load(nodes, {"x": x}, {"w": np.float16(2048)})(x) == 0


def test_random_ops_draw_anew_in_each_call_and_repeat_by_their_seed(load):
    nodes = "y0 = RandomNormalLike<seed = 1.0, mean = 2.0>(x)  y1 = RandomUniformLike(x)"
    x = np.zeros(10_000, np.float32)
    run, again = load(nodes, {"x": x}), load(nodes, {"x": x})
    (first, uniform), (second, _) = run(x), run(x)
    np.testing.assert_array_equal(again(x)[0], first)
    moments = first.mean(), first.std(), uniform.mean(), uniform.var()
    np.testing.assert_allclose(moments, [2, 1, 1 / 2, 1 / 12], rtol=0.04)
    assert abs(np.corrcoef([first, second, uniform]) - np.eye(3)).max() < 0.04


def test_a_sample_of_the_node_tests():
    from tests import onnx_nodes

    once_missed = "loop11|nonmaxsuppression_two_batches|attention_4d_causal_fp16_expanded"
    once_missed += "|gemm_high_rank_transpose|scatternd_mean_integer|unique_sorted_with_axis_3d"
    every = list(onnx_nodes.cases())
    for case in every:
        if re.fullmatch(f"test_({once_missed})", case.name):
            assert onnx_nodes.in_eqsat(case, reference=True) == ("right", ""), case.name
    usual = [c for c in every if not re.search("tfidf|tree_ensemble", c.name)]
    sample = [c for c in random.Random(0).sample(usual, 150) if onnx_nodes.counts(c)]
    assert len(sample) > 100
    for k, case in enumerate(sample):
        assert onnx_nodes.in_eqsat(case, reference=k >= 12) == ("right", ""), case.name


@pytest.mark.parametrize("rows", [1, 3])
def test_expanding_to_a_dynamic_size_that_may_be_1(agrees, rows):
    agrees("shape = Shape(x)  y0 = Expand(w, shape)", {"x": X[:rows]}, {"x": ["rows"]}, w=X[:, :1])


def test_the_weak_bins_of_a_flat_signal_are_not_lost(load):
    x, window = np.full((1, 20, 1), 0.3, np.float32), np.hanning(21)[:20].astype(np.float32)
    y = load("y0 = STFT(x, step, window)", {"x": x}, {"step": 5, "window": window})(x)
    expected = np.fft.rfft(x.ravel().astype(float) * window).real
    np.testing.assert_allclose(y[0, 0, :, 0], expected, rtol=1e-4)


def test_axes_that_come_from_data(tmp_path):
    nodes = """y0 = ReduceMean<keepdims = 0>(x, axes)  y1 = ReduceMax(x, axes)
        y2 = Unsqueeze(x, axes)  y3 = Squeeze(y1, axes)"""
    feeds = [{"x": normal(2, 3, 4), "axes": np.int64(axes)} for axes in ([2, 0], [-1, 1])]
    assert_agrees(path := saved(tmp_path, nodes, feeds[0]), *feeds, run=interpreted)
    with pytest.raises(eqsat.Error, match="node 'y0': its axes repeat, or lie outside a rank of 3"):
        interpreted(path)(x=feeds[0]["x"], axes=np.int64([0, 3]))
