"""The fused ops of the domain com.microsoft agree with ONNX Runtime."""

import numpy as np
import pytest

from tests.formats.onnx_graphs import assert_agrees, compiled, interpreted, normal, saved

rng = np.random.default_rng(0)
X, MASK = normal(2, 3, 32), np.int32([[1, 1, 0], [1, 1, 1]])
ANGLES = {"cos": np.cos(angles := normal(12, 8)), "sin": np.sin(angles)}


@pytest.fixture
def agrees(tmp_path):
    def agrees(nodes, feed, constants=(), run=interpreted, tolerance=1e-5, **options):
        path = saved(tmp_path, nodes.replace("ms.", "com.microsoft."), feed, constants, **options)
        assert_agrees(path, feed, run=run, tolerance=tolerance)

    return agrees


def in_bytes(*shape, dtype=np.uint8):
    return rng.integers(0, 100, shape).astype(dtype)


def test_norms_and_gelus(agrees):
    nodes = """y0, "", "", y1 = ms.SkipLayerNormalization(x, skip, g, b, b)
        y2, "", "", y3 = ms.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, skip, g, b)
        y4 = SimplifiedLayerNormalization<axis = -1>(x, g)  y5 = ms.BiasGelu(x, b)
        y6 = ms.FastGelu(x, b)  y7 = ms.QuickGelu(x)  y8 = ms.Gelu(x)
        y9 = ms.FusedMatMul<transB = 1, alpha = 0.5>(x, skip)"""
    agrees(nodes, {"x": X, "skip": normal(2, 3, 32)}, {"g": normal(32), "b": normal(32)})


def test_embeddings(agrees):
    tables = {"w": normal(9, 8), "p": normal(5, 8), "s": normal(2, 8), "g": normal(8)}
    feed = {"ids": np.int32([[1, 8, 0], [2, 2, 7]]), "mask": MASK}
    agrees("y0, y1 = ms.EmbedLayerNormalization(ids, mask, w, p, s, g, g, mask)", feed, tables)
    tables = {name: in_bytes(*x.shape) for name, x in tables.items()}
    nodes = "y0, y1 = ms.QEmbedLayerNormalization(ids, mask, w, p, s, g, g, mask"
    nodes += ", scale" * 5 + ", zero" * 5 + ")"
    agrees(nodes, feed, tables | {"scale": np.float32(0.02), "zero": np.uint8(40)})


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    "mask", [MASK, np.int32([2, 3]), np.int32([3, 2, 0, 0]), np.int32([np.tri(3), np.eye(3)])]
)
def test_attention_under_each_kind_of_mask(agrees, mask, causal):
    nodes = f'y0 = ms.Attention<num_heads = 2, unidirectional = {causal}>(x, w, b, mask, "", extra)'
    feed = {"x": X, "mask": mask, "extra": normal(2, 2, 3, 3)}
    agrees(nodes, feed, {"w": normal(32, 96), "b": normal(96)}, tolerance=1e-4)


def test_attention_with_a_past_in_floats_and_in_bytes(agrees):
    nodes = """y0, y1 = ms.Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past)
        q, scale, zero = DynamicQuantizeLinear(x)
        y2, y3 = ms.QAttention(q, narrow, b, scale, scales, "", zero, zeros, past)
            <num_heads = 2, unidirectional = 1>"""
    weights = {"w": normal(32, 96), "b": normal(96), "narrow": in_bytes(32, 96)}
    weights |= {"scales": abs(normal(96)) / 50, "zeros": in_bytes(96)}
    agrees(nodes, {"x": X, "past": normal(2, 2, 2, 4, 16)}, weights, tolerance=1e-4)


@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(agrees, causal):
    nodes = f"""y0, y1, y2 = ms.MultiHeadAttention(x, k, v, b, mask, extra, past, past)
            <num_heads = 2, unidirectional = {causal}, scale = 0.3>
        y3 = ms.MultiHeadAttention<num_heads = 2>(x, past, past)"""
    feed = {"x": X, "k": normal(2, 3, 32), "v": normal(2, 3, 32), "past": normal(2, 2, 3, 16)}
    feed |= {"mask": np.hstack([MASK, MASK]), "extra": normal(1, 2, 3, 6)}
    agrees(nodes, feed, {"b": normal(96)})


@pytest.mark.parametrize(("past", "count", "lasts"), [(0, 3, [2, 2]), (5, 1, [5, 5]), (4, 3, [6])])
@pytest.mark.parametrize(
    ("options", "more"),
    [
        ("scale = 0.2, softcap = 2.0", ""),
        ("local_window_size = 2, smooth_softmax = 1", ""),
        ("do_rotary = 1", ", cos, sin"),
        ("do_rotary = 1, rotary_interleaved = 1", ', cos, sin, "", "", sinks'),
    ],
)
def test_grouped_queries(agrees, past, count, lasts, options, more):
    nodes = f"""y0, y1, y2 = ms.GroupQueryAttention(q, k, v, keys, values, lasts, total{more})
        <num_heads = 4, kv_num_heads = 2, {options}>"""
    batch = len(lasts)
    feed = {name: normal(batch, count, n) for name, n in zip("qkv", (64, 32, 32))}
    feed |= {name: normal(batch, 2, past, 16) for name in ("keys", "values")}
    feed |= {"lasts": np.int32(lasts), "total": np.array(past + count, np.int32)}
    agrees(nodes, feed, ANGLES | {"sinks": normal(4)})


def test_a_decoding_step_takes_its_lengths_from_the_mask(agrees):
    nodes = """n = ReduceSum(mask, one)  last = Sub(n, one)  lasts = Cast<to = 6>(last)
        shape = Shape(mask)  length = Gather(shape, second)  total = Cast<to = 6>(length)
        y0, y1, y2 = ms.GroupQueryAttention(qkv, "", "", keys, values, lasts, total, cos, sin)
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>"""
    feed = {"qkv": normal(1, 1, 128), "mask": np.ones((1, 6), np.int64)}
    feed |= {name: normal(1, 2, 5, 16) for name in ("keys", "values")}
    dynamic = {"qkv": ["batch", "new"], "mask": ["batch", "all"]}
    dynamic |= dict.fromkeys(["keys", "values"], ("batch", 2, "past"))
    agrees(nodes, feed, ANGLES | {"one": [1], "second": 1}, run=compiled, dynamic=dynamic)


@pytest.mark.parametrize("at", [np.int64([4]), np.int64([[0, 5, 2], [7, 7, 1]])])
def test_rotary_embedding(agrees, at):
    nodes = """y0 = ms.RotaryEmbedding(x, at, cos, sin)
        y1 = ms.RotaryEmbedding(x, at, cos, sin)
            <interleaved = 1, num_heads = 1, rotary_embedding_dim = 16>"""
    agrees(nodes, {"x": X, "at": at}, ANGLES)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("more", ["", ", zeros", ', zeros, "", b'])
def test_packed_weights_whose_last_block_is_short(agrees, bits, more):
    nodes = f"y0 = ms.MatMulNBits<K = 40, N = 6, bits = {bits}, block_size = 16>(x, w, s{more})"
    weights = {"w": in_bytes(6, 3, 2 * bits), "s": normal(6, 3) / 2**bits, "b": normal(6)}
    agrees(nodes, {"x": normal(2, 3, 40)}, weights | {"zeros": in_bytes(6, -(-3 * bits // 8))})


def test_a_quantized_lstm(agrees):
    nodes = """y0, y1, y2 = ms.DynamicQuantizeLSTM(x, w, r, b, "", "", "", "", s, z, s, z)
        <hidden_size = 5, direction = "bidirectional">"""
    weights = {"w": in_bytes(2, 4, 20), "r": in_bytes(2, 5, 20), "b": normal(2, 40)}
    weights |= {"s": np.float32([0.01, 0.02]), "z": np.uint8([50, 45])}
    agrees(nodes, {"x": normal(3, 1, 4)}, weights, tolerance=1e-4)
