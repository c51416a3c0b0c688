"""Quantized ONNX graphs multiply bytes, or keep their weights packed, and agree with ORT."""

import numpy as np
import pytest

import eqsat

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")

rng = np.random.default_rng(0)
N = 128
NIBBLES = rng.integers(0, 256, (N, N // 32, 16), np.uint8)
CONSTANTS = {
    # Seven bits, since ONNX Runtime saturates with more on a CPU without VNNI.
    "w": rng.integers(-64, 64, (N, N), np.int8),
    "k": rng.integers(-64, 64, (N, N, 3, 3), np.int8),
    "scales": rng.uniform(0.01, 0.02, N).astype("f4"),
    "zeros": np.zeros(N, np.int8),
    "s": np.float32(0.03),
    "z": np.uint8(119),
    "nibbles": NIBBLES,
    "blocks": rng.uniform(0.1, 0.2, (N // 32, N)).astype("f4"),
}
IN_BYTES = {
    "dynamic": """q, t, u = DynamicQuantizeLinear (x)
        sums = MatMulInteger (q, w, u)
        wide = Cast <to = 1> (sums)
        y = Mul (wide, t)""",
    "pairs": """q = QuantizeLinear (x, s, z)
        a = DequantizeLinear (q, s, z)
        b = DequantizeLinear <axis = 0> (k, scales, zeros)
        y = Conv <pads = [1, 1, 1, 1]> (a, b)""",
    "operators": """q = QuantizeLinear (x, s, z)
        c = QLinearMatMul (q, s, z, w, scales, zeros, s, z)
        y = DequantizeLinear (c, s, z)""",
}
PACKED = {
    "MatMulNBits": f"""y = com.microsoft.MatMulNBits
        <K = {N}, N = {N}, bits = 4, block_size = 32> (x, nibbles, blocks_in_a_row)""",
    "int4": """b = DequantizeLinear <axis = 0, block_size = 32> (int4, blocks)
        y = MatMul (x, b)""",
}


def checked(nodes, shape, tmp_path, tolerance):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        main (float{list(shape)} x) => (float{list(shape)} y) {{ {nodes} }}"""
    )
    arrays = CONSTANTS | {"blocks_in_a_row": CONSTANTS["blocks"].ravel()}
    tensors = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items()]
    int4 = onnx.helper.make_tensor("int4", onnx.TensorProto.INT4, (N, N), NIBBLES.tobytes(), True)
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(x for x in (*tensors, int4) if x.name in used)
    onnx.save(model, path := tmp_path / "model.onnx")
    x, settings = rng.normal(size=shape).astype("f4"), ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    [expected] = ort.InferenceSession(path, settings).run(None, {"x": x})
    result = eqsat.optimize(eqsat.load(path), numerics="fast")
    found = result.compile()(x=x)
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)
    return result.plan.work


@pytest.mark.parametrize("form", IN_BYTES)
def test_a_quantized_product_is_one_of_bytes(form, tmp_path):
    shape = (1, N, 9, 9) if form == "pairs" else (40, N)
    # A quotient that lies on a tie may round either way, which moves one code by one.
    work = checked(IN_BYTES[form], shape, tmp_path, 1e-3)
    assert work.spared_flops == 0.75 * work.contraction_flops > 0


@pytest.mark.parametrize("form", PACKED)
def test_weights_of_4_bits_stay_packed(form, tmp_path):
    work = checked(PACKED[form], (1, N), tmp_path, 1e-6)
    assert work.constant_bytes + work.bytes_written < 0.7 * N * N
