"""A quantized ONNX model is written back in quantized ops, and ONNX Runtime gives its results."""

from collections import Counter

import numpy as np
import pytest

import eqsat

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
rng = np.random.default_rng(0)

WEIGHTS = {
    "filters": rng.integers(-60, 60, (8, 8, 3, 3), "i1"),
    "pointwise": rng.integers(-60, 60, (8, 8, 1, 1), "i1"),
    "floats": rng.normal(0, 0.1, (8, 8, 3, 3)).astype("f4"),
    "matrix": rng.integers(0, 120, (10, 8), "u1"),
    "scales": rng.uniform(0.002, 0.004, 8).astype("f4"),
    "zeros": np.zeros(8, "i1"),
    "middles": rng.integers(50, 70, 8, "u1"),
    "bias": rng.integers(-500, 500, 8, "i4"),
    "offsets": rng.normal(size=8).astype("f4"),
    "final": np.array([-1]),
    "step": np.float32(0.03),
    "zero": np.uint8(120),
}
START = "q = QuantizeLinear(x, step, zero)"
END = "y = DequantizeLinear(last, step, zero)"
CASES = {
    "dynamic": (
        """q, s, z = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, matrix, z, middles)
        wide = Cast<to = 1>(sums)
        both = Mul(s, scales)
        y = Mul(wide, both)""",
        Counter(DynamicQuantizeLinear=1, MatMulInteger=1),
    ),
    **{
        f"a bias after {scale} times {other}": (
            f"""q, s, z = DynamicQuantizeLinear(x)
            rows = ReduceMax(x, final)
            sums = MatMulInteger(q, matrix, z, zero)
            wide = Cast<to = 1>(sums)
            both = Mul({scale}, {other})
            scaled = Mul(wide, both)
            y = Add(scaled, offsets)""",
            Counter(MatMulInteger=1),
        )
        for scale in ("s", "rows")
        for other in ("step", "scales")
    },
    "operators": (
        f"""{START}
        a = QLinearConv<pads = [1, 1, 1, 1]>(
          q, step, zero, filters, scales, zeros, step, zero, bias)
        b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)
        last = QLinearConv<strides = [2, 2]>(b, step, zero, pointwise, scales, zeros, step, zero)
        {END}""",
        Counter(QuantizeLinear=1, QLinearConv=2, MaxPool=1, DequantizeLinear=1),
    ),
    "pairs": (
        f"""{START}
        a = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis = 0>(filters, scales, zeros)
        both = Mul(step, scales)
        shift = DequantizeLinear<axis = 0>(bias, both)
        b = Conv(a, w, shift)
        last = QuantizeLinear(b, step, zero)
        {END}""",
        Counter(QuantizeLinear=2, Conv=1, DequantizeLinear=3),
    ),
    "float weights between quantizers": (
        f"""{START}
        a = DequantizeLinear(q, step, zero)
        b = Conv(a, floats)
        last = QuantizeLinear(b, step, zero)
        {END}""",
        Counter(QuantizeLinear=2, Conv=1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_quantized_ops_survive(name, tmp_path):
    body, wanted = CASES[name]
    model = onnx.parser.parse_model(f"""
      <ir_version: 10, opset_import: ["": 21]>
      g (float[batch, 8, 10, 10] x) => (float[a, b, c, d] y) {{ {body} }}""")
    for key in filter(body.__contains__, WEIGHTS):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(WEIGHTS[key]), key))
    onnx.save(model, source := tmp_path / "in.onnx")
    new = eqsat.optimize(eqsat.load(source), cost="onnxruntime").program.to_onnx()
    onnx.checker.check_model(new, full_check=True)
    ops = Counter(node.op_type for node in new.graph.node)
    assert ops >= wanted and not ops["Round"], ops
    literally = ort.SessionOptions()
    literally.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    feed = {"x": rng.normal(size=(2, 8, 10, 10)).astype("f4")}
    [expected] = ort.InferenceSession(source, literally).run(None, feed)
    [actual] = ort.InferenceSession(new.SerializeToString()).run(None, feed)
    assert abs(actual - expected).max() < 0.031  # A sum that is rounded otherwise may cross a code.
    assert np.isclose(actual, expected, 1e-5, 1e-5).mean() > 0.99
