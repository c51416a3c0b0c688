"""The ONNX ops that IREE would lower wrongly agree with ONNX Runtime, or are refused by name."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.formats.mlir import passes

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
parser = pytest.importorskip("onnx.parser")

NAN = float("nan")
X = np.arange(-4, 8, dtype=np.float32).reshape(3, 4)
U = np.uint8([[3, 130, 250, 0], [127, 128, 255, 9]])


@pytest.fixture
def load(tmp_path):
    def load(nodes, feed, constants):
        """The outputs are the values whose names begin with y."""
        header = '<ir_version: 10, opset_import: ["": 21]> main () => ()'
        model = parser.parse_model(f"{header} {{ {nodes} }}")
        graph, helper = model.graph, onnx.helper
        for name, x in feed.items():
            dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, dtype, x.shape))
        for name, x in constants.items():
            graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), name))
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        graph.output.extend(info for info in inferred if info.name.startswith("y"))
        onnx.save(model, tmp_path / "model.onnx")
        return eqsat.optimize(eqsat.load(tmp_path / "model.onnx")).compile()

    return load


@pytest.fixture
def agrees(load, tmp_path):
    def agrees(nodes, feed, **constants):
        actual = as_tuple(load(nodes, feed, constants)(*feed.values()))
        expected = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
        assert len(expected) == len(re.findall(r"\by\d\b(?=[\w, ]* =)", nodes))
        for a, b in zip(actual, expected, strict=True):
            assert a.dtype == b.dtype
            if b.dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(a, b, strict=True)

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


def test_a_refusal_names_the_node(load):
    with pytest.raises(eqsat.Error, match="the Cast node 's': the type string is not supported"):
        load("s = Cast<to = 8>(x)  y0 = Cast<to = 1>(s)", {"x": X}, {})


def test_a_lowering_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(passes, "_cpu_seconds", lambda *_: 1)
    with pytest.raises(eqsat.Error, match=r"did not end.*onnx\.Pad"):
        eqsat.parse(ENDLESS)


ENDLESS = """!x = !torch.vtensor<[1,2,3,5],f32>
!y = !torch.vtensor<[1,2,3,8],f32>
func.func @main(%x: !x) -> !y attributes {torch.onnx_meta.opset_version = 19 : si64} {
  %none = torch.constant.none
  %pads = torch.vtensor.literal(dense<[2, 1]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %axes = torch.vtensor.literal(dense<3> : tensor<1xsi64>) : !torch.vtensor<[1],si64>
  %y = torch.operator "onnx.Pad"(%x, %pads, %none, %axes) {torch.onnx.mode = "wrap"}
    : (!x, !torch.vtensor<[2],si64>, !torch.none, !torch.vtensor<[1],si64>) -> !y
  return %y : !y
}"""


def test_a_selection_of_the_node_tests(tmp_path):
    names = "qlinearmatmul_3D_uint8_float32|gridsample_nearest|sce_mean_weight_ii|div_uint64"
    names += "|spacetodepth_crd_mode_example|rotary_embedding_expanded|l2normalization_axis_0"
    names += "|attention_4d_causal_expanded|lrn_float16_large_values"
    command = [sys.executable, "-m", "tests.onnx_nodes", f"^test_({names})$", "--jobs=1"]
    subprocess.run(
        [*command, "--save", tmp_path / "now"], cwd=Path(__file__).parents[2], check=True
    )
    assert {outcome for outcome, _ in json.loads((tmp_path / "now").read_text()).values()} == {
        "right"
    }
