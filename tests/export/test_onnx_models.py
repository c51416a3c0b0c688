"""An ONNX model that is read, optimized and written keeps its names, its ops and its results."""

from collections import Counter

import numpy as np
import pytest

import eqsat
from eqsat.cli import main
from eqsat.export import saving

onnx = pytest.importorskip("onnx")
ort = pytest.importorskip("onnxruntime")
rng = np.random.default_rng(0)

TEXT = """
<ir_version: 10, opset_import: ["": 21], domain: "org.example", model_version: 3,
 doc_string: "A block.", metadata_props: ["labels": "cat,dog"]>
block (float[batch, tokens, 16] hidden) => (float[batch, tokens, 16] mixed) {
  normed = LayerNormalization(hidden, gain, shift)
  queries = MatMul(normed, square)
  keys = Transpose<perm = [0, 2, 1]>(normed)
  scores = MatMul(queries, keys)
  shares = Softmax(scores)
  seen = MatMul(shares, normed)
  bent = Gelu(seen)
  mixed = MatMul(bent, square)
}"""
VISION = """
<ir_version: 10, opset_import: ["": 21]>
net (float[1, 16, 12, 12] image) => (float[1, 16, 2, 2] features) {
  wide = Conv<pads = [1, 1, 1, 1]>(image, filters, shift)
  lit = Relu(wide)
  small = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(lit)
  mixed = Conv<strides = [2, 2]>(small, pointwise)
  gate = Sigmoid(mixed)
  features = AveragePool<kernel_shape = [2, 2]>(gate)
}"""
SHAPES = {"gain": (16,), "shift": (16,), "square": (16, 16)}
SHAPES |= {"filters": (16, 16, 3, 3), "pointwise": (16, 16, 1, 1)}


def saved(text, path):
    model = onnx.parser.parse_model(text)
    for name in filter(text.__contains__, SHAPES):
        array = rng.normal(0, 0.3, SHAPES[name]).astype("f4")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)
    return str(path)


def rewritten(text, folder, shapes, *options):
    source, target = saved(text, folder / "in.onnx"), str(folder / "out.onnx")
    assert main(["opt", source, "-o", target, *options]) == 0
    onnx.checker.check_model(target, full_check=True)
    before, after = map(ort.InferenceSession, (source, target))
    for shape in shapes:
        feed = {before.get_inputs()[0].name: rng.normal(size=shape).astype("f4")}
        np.testing.assert_allclose(after.run(None, feed), before.run(None, feed), atol=2e-5)
    return onnx.load(source), onnx.load(target)


def ops(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.mark.parametrize("numerics", ["strict", "fast"])
def test_names_axes_metadata_and_layers_survive(numerics, tmp_path):
    shapes = (1, 3, 16), (2, 7, 16)
    old, new = rewritten(TEXT, tmp_path, shapes, "--for=onnxruntime", "--numerics", numerics)
    for field in ("domain", "model_version", "doc_string", "metadata_props"):
        assert getattr(new, field) == getattr(old, field)
    for field in ("name", "input", "output"):
        assert getattr(new.graph, field) == getattr(old.graph, field)
    assert ops(new) >= Counter(LayerNormalization=1, Softmax=1, Gelu=1, MatMul=4)


def test_an_image_stays_in_four_dims_between_its_convolutions(tmp_path):
    _, new = rewritten(VISION, tmp_path, [(1, 16, 12, 12)], "--rules=unit_dims")
    assert ops(new) == Counter(Conv=2, Add=1, Relu=1, MaxPool=1, Sigmoid=1, AveragePool=1)


def test_winograd_is_not_forced_on_a_receiver(tmp_path):
    text = VISION.replace("12, 12", "96, 96").replace("2, 2] features", "23, 23] features")
    program = eqsat.load(saved(text, tmp_path / "in.onnx"))
    egraph = eqsat.saturate(program, "unit_dims,winograd_4x4", "fast")
    for cost in "roofline", "onnxruntime", "xla", "iree":
        is_used = "winograd_4x4" in eqsat.extract(egraph, cost).report.rules_used
        assert is_used == (cost == "roofline")


def test_large_weights_go_to_a_file_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "EXTERNAL_BYTES", 5000)
    rewritten(VISION, tmp_path, [(1, 16, 12, 12)])
    assert (
        (tmp_path / "out.onnx").stat().st_size < 5000 < (tmp_path / "out.onnx.data").stat().st_size
    )


def test_the_format_and_the_name_must_agree(tmp_path, capsys):
    source = saved(VISION, tmp_path / "in.onnx")
    assert main(["opt", source, "--to", "stablehlo", "-o", str(tmp_path / "out.onnx")]) == 2
    assert "the output is StableHLO, not .onnx" in capsys.readouterr().err
    assert main(["opt", source, "--to", "tflite"]) == 2
    assert "mlir, onnx, stablehlo" in capsys.readouterr().err
    (writer := tmp_path / "names.py").write_text("write = lambda p: ' '.join(p.input_names)")
    assert main(["opt", source, "--to", str(writer)]) == 0
    assert capsys.readouterr().out == "image"


def test_stablehlo_keeps_names_and_dynamic_axes(tmp_path):
    pytest.importorskip("jax")
    from tests.differential.exported import in_xla

    program = eqsat.load(source := saved(TEXT, tmp_path / "in.onnx"))
    eqsat.save(program, path := tmp_path / "out.stablehlo")
    assert (
        '@block(%arg0: tensor<?x?x16xf32> {ml_program.identifier = "hidden"})' in path.read_text()
    )
    x = rng.normal(size=(2, 5, 16)).astype("f4")
    expected = ort.InferenceSession(source).run(None, {"hidden": x})
    np.testing.assert_allclose(in_xla(program, [x]), expected, atol=2e-5)


def test_a_product_of_bytes_stays_one(tmp_path):
    model = onnx.parser.parse_model("""
      <ir_version: 10, opset_import: ["": 21]>
      g (uint8[64, 128] x, uint8 zero, int8[128, 128] w) => (int32[64, 128] y) {
        y = MatMulInteger(x, w, zero)
      }""")
    onnx.save(model, source := tmp_path / "in.onnx")
    new = eqsat.optimize(eqsat.load(source), cost="onnxruntime").program.to_onnx()
    assert (ops(new)["MatMulInteger"] > 0, ops(new)["MatMul"]) == (True, 0)
    x, w = rng.integers(0, 99, (64, 128), "u1"), rng.integers(-99, 99, (128, 128), "i1")
    feed = {"x": x, "zero": np.array(7, "u1"), "w": w}
    [y] = ort.InferenceSession(new.SerializeToString()).run(None, feed)
    np.testing.assert_array_equal(y, (x.astype("i4") - 7) @ w.astype("i4"))
