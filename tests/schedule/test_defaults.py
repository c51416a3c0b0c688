"""What the default proposer fuses, stores and splits, with every result checked against numpy."""

import pickle

import numpy as np
import pytest

import eqsat
from eqsat.backends.native import module
from eqsat.dsl import (
    Box,
    Concat,
    Contract,
    DType,
    Einsum,
    IndexMap,
    Pad,
    Padding,
    Parameter,
    Reshape,
    Slice,
    Span,
    TensorType,
    Transpose,
    Window,
    constant,
    elementwise,
    fill,
    place,
    reduce,
    sizes,
)
from eqsat.ir.program import Function, Port, Program
from tests.targets import vectors_of

F32 = DType.f32


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def optimized(build, arrays, rules="none", numerics="strict"):
    xs = tuple(Parameter(f"arg{k}", TensorType(a.shape, F32)) for k, a in enumerate(arrays))
    result = build(*xs)
    function = Function(
        "main", tuple(Port(x.type) for x in xs), (Port(result.type),), xs, (result,)
    )
    return eqsat.optimize(Program((function,)), rules, numerics)


def check(result, arrays, expected):
    for threads in (1, 3):
        actual = result.compile(threads=threads)(*arrays)
        np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max(), rtol=0)


def einsum(spec, a, b):
    loops = Einsum(*spec.replace("->", ",").split(","))
    return Contract(a, b, fill(0, F32, loops.extents(a.shape, b.shape)[: loops.rank]), loops)


def softmax(x):
    last, rows = x.rank - 1, x.shape[:-1]
    peak = reduce("maximumf", x, (last,), fill(-np.inf, F32, rows))
    weights = elementwise("exp", x - place(peak, range(last), x.shape))
    return weights / place(
        reduce("addf", weights, (last,), fill(0, F32, rows)), range(last), x.shape
    )


def numpy_softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def convolve(x, w):
    """NCHW by FCHW, padded by one all round."""
    n, c, height, width = x.shape
    padded = Pad(x, fill(0, F32), Padding((0, 0, 1, 1), (0, 0, 1, 1)))
    shape = (n, height, width, c, 3, 3)
    b, i, j, k, u, v = sizes.positions(shape)
    return einsum("bijkuv,fkuv->bfij", Window(padded, IndexMap(shape, (b, k, i + u, j + v))), w)


def numpy_convolve(x, w):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("bkijuv,fkuv->bfij", windows, w, optimize=True)


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("spec", ["ik,kj->ij", "ik,jk->ij", "ki,kj->ji"])
@pytest.mark.parametrize("i, j, k", [(131, 77, 45), (1, 203, 300), (50, 3, 700)])
def test_a_product_and_its_epilogue_are_one_kernel(spec, i, j, k, bound):
    extents = {"i": i, "j": j, "k": k}
    a, b = draw(*([extents[c] for c in part] for part in spec[:5].split(",")))
    arrays = [a] if bound else [a, b]
    result = optimized(
        lambda x, w=None: elementwise("absf", einsum(spec, x, w or constant(b))), arrays
    )
    assert len(result.plan.kernels) == 1
    check(result, arrays, abs(np.einsum(spec, a.astype(np.float64), b)))


def test_three_vectors_of_columns_are_all_computed():
    x, w = arrays = draw((50,), (50, 25))
    check(optimized(lambda x, w: einsum("k,kj->j", x, w), arrays), arrays, x.astype(np.float64) @ w)
    total = optimized(lambda w: reduce("addf", w, (0,), fill(0, F32, (25,))), [w])
    check(total, [w], w.sum(0, dtype=np.float64))


@pytest.mark.parametrize("shape", [(2, 331, 205), (1, 9, 8)])
def test_a_transpose_goes_by_squares_and_keeps_its_edges(shape):
    x, y = arrays = draw(shape, (shape[0], shape[2], shape[1]))
    result = optimized(lambda x, y: Transpose(x, (0, 2, 1)) - y, arrays)
    check(result, arrays, x.transpose(0, 2, 1) - y)


def test_softmax_is_one_kernel_with_no_temporary():
    arrays = draw((301, 203))
    result = optimized(softmax, arrays)
    assert (len(result.plan.kernels), result.plan.arena.size) == (1, 0)
    check(result, arrays, numpy_softmax(arrays[0].astype(np.float64)))


def test_attention_never_stores_its_scores():
    q, k, v = arrays = draw(*[(3, 500, 24)] * 3)
    result = optimized(
        lambda q, k, v: einsum("hij,hjd->hid", softmax(einsum("hid,hjd->hij", q, k)), v), arrays
    )
    assert (len(result.plan.kernels), result.plan.arena.size) == (1, 0)
    assert result.plan.scratch_bytes < 500 * 500 * 4 // 3
    check(result, arrays, numpy_softmax(q.astype(np.float64) @ k.transpose(0, 2, 1)) @ v)


def test_a_reduction_that_crosses_rows_is_not_fused_by_rows():
    arrays = draw((256, 256))
    result = optimized(lambda x: softmax(Transpose(softmax(x), (1, 0))), arrays)
    check(result, arrays, numpy_softmax(numpy_softmax(arrays[0].astype(np.float64)).T))


@pytest.mark.parametrize("shape, axes", [((100_003,), (0,)), ((9001, 3, 5), (0, 2))])
def test_a_long_reduction_is_split_and_counts_its_start_once(shape, axes):
    [x] = arrays = draw(shape)
    expected = 1000 + x.sum(axes, dtype=np.float64)
    result = optimized(lambda x: reduce("addf", x, axes, fill(1000, F32, expected.shape)), arrays)
    assert len(result.plan.kernels) == 2 and result.plan.kernels[0].cells > 1
    check(result, arrays, expected)


@pytest.mark.parametrize("shape", [(3001, 100), (20_000, 600)])
def test_a_sum_down_many_short_rows_reads_each_row_whole(shape):
    [x] = arrays = draw(shape)
    result = optimized(lambda x: reduce("addf", x, (0,), fill(1000, F32, shape[1:])), arrays)
    parts, _ = result.plan.kernels
    assert parts.work.strided_bytes == 0
    check(result, arrays, 1000 + x.sum(0, dtype=np.float64))


def test_pads_and_concats_become_regions_with_no_test_for_each_element():
    x, y = arrays = draw((200, 300), (200, 7))
    result = optimized(
        lambda x, y: Pad(Concat((x * x, y), 1), fill(2, F32), Padding((1, 2), (3, 0))), arrays
    )
    [kernel] = result.plan.kernels
    assert not any(s.op == "holds" for nest in kernel.nests for s in nest.scalars)
    check(result, arrays, np.pad(np.hstack([x * x, y]), [(1, 3), (2, 0)], constant_values=2))


def test_a_slice_of_a_stored_value_is_a_view():
    x, w = arrays = draw((64, 64), (64, 64))

    def build(x, w):
        y = einsum("ik,kj->ij", x, w)
        return einsum("ik,jk->ij", Slice(y, Box([Span(3, 20), Span(0, 64)])), y)

    result = optimized(build, arrays, "default")
    assert result.plan.work.contraction_flops == 2 * 64 * 64 * (64 + 20)
    y = x.astype(np.float64) @ w
    check(result, arrays, y[3:23] @ y.T)


def test_buffers_are_reused():
    x, w = arrays = draw((64, 64), (64, 64))

    def build(x, w):
        for _ in range(9):
            x = einsum("ik,kj->ji", x, w)
        return x

    result, expected = optimized(build, arrays), x.astype(np.float64)
    assert result.plan.arena.size == result.plan.arena.largest_live_set == 2 * x.nbytes
    for _ in range(9):
        expected = (expected @ w).T
    check(result, arrays, expected)


def test_a_pad_fuses_with_the_convolution_before_it():
    x, w = draw((1, 16, 21, 19), (16, 16, 3, 3))
    result = optimized(lambda x: convolve(convolve(x, constant(w)), constant(w)), [x])
    assert len(result.plan.kernels) == 3
    assert result.plan.arena.size < 3 * x.nbytes
    check(result, [x], numpy_convolve(numpy_convolve(x, w), w))


@pytest.mark.parametrize("rule", ["winograd_4x4", "winograd_2x2"])
def test_winograd_is_picked_only_under_fast_and_where_it_pays(rule):
    x, w = draw((2, 64, 30, 27), (64, 64, 3, 3))

    def used(x, w, numerics):
        result = optimized(lambda x: convolve(x, constant(w)), [x], rule, numerics)
        check(result, [x], numpy_convolve(x, w))
        return rule in result.report.rules_used

    assert used(x, w, "fast")
    assert not used(x, w, "strict")
    assert not used(x[:, :8, :5, :5].copy(), w[:8, :8].copy(), "fast")


def test_upsampling_folds_into_the_convolution_after_it():
    x, w = draw((2, 24, 9, 11), (20, 24, 3, 3))

    def build(x):
        n, c, i, j = sizes.positions((2, 24, 18, 22))
        return convolve(Window(x, IndexMap((2, 24, 18, 22), (n, c, i // 2, j // 2))), constant(w))

    result = optimized(build, [x], "convolution_of_upsampling", "fast")
    assert result.report.after.contraction_flops * 9 == result.report.before.contraction_flops * 4
    check(result, [x], numpy_convolve(x.repeat(2, 2).repeat(2, 3), w))


def test_a_reshape_of_a_transpose_needs_no_division():
    [x] = arrays = draw((6, 40, 50))
    result = optimized(
        lambda x: elementwise("negf", Reshape(Transpose(x, (1, 0, 2)), (40, 300))), arrays
    )
    [nest] = result.plan.kernels[0].nests
    assert all(map(sizes.is_affine, nest.expressions))
    check(result, arrays, -x.transpose(1, 0, 2).reshape(40, 300))


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_tiles_for_every_vector_width_are_right(bits):
    q, k, w = draw((3, 200, 37), (3, 75, 37), (75, 83))
    with vectors_of(bits):
        result = optimized(
            lambda q, k: einsum("hij,jd->hid", softmax(einsum("hid,hjd->hij", q, k)), constant(w)),
            [q, k],
        )
    assert result.plan.vector_bits == bits
    check(result, [q, k], numpy_softmax(q.astype(np.float64) @ k.transpose(0, 2, 1)) @ w)


def test_unpickled_arrays_pass_the_native_check_and_swapped_ones_do_not():
    [x] = draw((5, 3))
    result = optimized(lambda x: x + x, [x])
    body = result.compile().body
    [doubled] = body.run({}, (pickle.loads(pickle.dumps(x)),))
    np.testing.assert_array_equal(doubled, 2 * x)
    swapped = x.astype(x.dtype.newbyteorder())
    assert body.run({}, (swapped,)) is None
    np.testing.assert_array_equal(result.compile()(swapped), 2 * x)


def test_a_change_of_an_index_argument_is_seen_by_the_next_call():
    text = """func.func @main(%x: tensor<9xf32>, %at: index, %k: f32) -> tensor<2xf32> {
      %part = tensor.extract_slice %x[%at] [2] [1] : tensor<9xf32> to tensor<2xf32>
      %ks = tensor.splat %k : tensor<2xf32>
      %scaled = arith.mulf %part, %ks : tensor<2xf32>
      return %scaled : tensor<2xf32>
    }"""
    run, x = eqsat.optimize(eqsat.parse(text)).compile(), np.arange(9, dtype=np.float32)
    for at in (1, 1, np.array(1), 4, np.array(5), np.array(5), np.int32(2), 2):
        for k in (np.array(3, np.float32), 0.5):
            np.testing.assert_array_equal(run(x, at, k), x[at : at + 2] * k)
    for wrong in [(x, 8, k), (x, 2.0, k), (x,), (x, np.array([2]), k)]:
        with pytest.raises(eqsat.Error):
            run(*wrong)


def test_a_plan_compiled_in_parts_is_right(monkeypatch):
    monkeypatch.setattr(module, "_PART_CHARACTERS", 100)
    x, y = arrays = draw((64, 600), (600, 600))

    def weights(x):
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    # The kernels of the two softmaxes differ, and have nests in common.
    result = optimized(lambda x, y: softmax(einsum("ij,jk->ik", softmax(x), y)) * x, arrays)
    parts = list(module.Module(result.plan).parts(result.plan))
    defined = [name for part in parts for name in part.defines]
    assert len(defined) == len(set(defined)) and any(part.calls for part in parts)
    check(result, arrays, weights(weights(x) @ y) * x)


@pytest.mark.parametrize("op, border, expected", [("addf", 0, np.sum), ("maximumf", 1.5, np.max)])
def test_a_reduction_does_not_walk_its_padding(op, border, expected):
    [x] = arrays = draw((7, 7, 80))
    padding = Padding((0, 2, 0), (900, 900, 0))
    result = optimized(
        lambda x: reduce(op, Pad(x, fill(border, F32), padding), (0, 1), fill(0, F32, (80,))),
        arrays,
    )
    assert result.plan.work.flops < 100 * x.size
    check(
        result,
        arrays,
        expected(np.pad(x, [(0, 1), (2, 1), (0, 0)], constant_values=border), (0, 1)),
    )


def dynamic(build, *shapes):
    """A program over arguments whose `None` extents are all one dynamic batch size."""
    batch = sizes.symbol("arg0.shape[0]").expr
    types = [TensorType(tuple(batch if n is None else n for n in shape), F32) for shape in shapes]
    xs = tuple(Parameter(f"arg{k}", of) for k, of in enumerate(types))
    y = build(*xs)
    function = Function("main", tuple(map(Port, types)), (Port(y.type),), xs, (y,))
    return eqsat.optimize(Program((function,)), "none")


def fewest_cells(result):
    heavy = [k for k in result.plan.kernels if k.work.contraction_flops]
    return min(sizes.evaluate(kernel.cells, {"arg0.shape[0]": 1}) for kernel in heavy)


def test_a_dynamic_batch_of_one_still_has_cells_for_several_threads():
    x, w, image, taps = draw((1, 128, 256), (256, 256), (1, 16, 40, 40), (16, 16, 3, 3))

    def layers(x):
        mixed = einsum("bij,bjk->bik", einsum("bik,bjk->bij", x, x), x)
        return einsum("bik,kj->bij", einsum("bik,kj->bij", mixed, constant(w)), constant(w))

    result, wide = dynamic(layers, (None, 128, 256)), x.astype(np.float64)
    assert fewest_cells(result) >= 4
    check(result, [x], wide @ wide.transpose(0, 2, 1) @ wide @ w @ w)
    result = dynamic(lambda x: convolve(x, constant(taps)), (None, 16, 40, 40))
    assert fewest_cells(result) >= 4
    check(result, [image], numpy_convolve(image, taps))


def test_attention_fuses_through_a_softmax_over_flattened_rows():
    def attention(q, k):
        scores = einsum("bhid,bhjd->bhij", q, k)
        flat = Reshape(scores, (scores.shape[0] * 8 * 200, 200))
        return einsum("bhij,bhjd->bhid", Reshape(softmax(flat), scores.shape), k)

    q, k = arrays = draw(*[(2, 8, 200, 16)] * 2)
    result = dynamic(attention, *[(None, 8, 200, 16)] * 2)
    assert len(result.plan.kernels) == 1
    check(result, arrays, numpy_softmax(q.astype(np.float64) @ k.swapaxes(2, 3)) @ k)
