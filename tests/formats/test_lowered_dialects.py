"""StableHLO, TOSA and ONNX, which IREE lowers to linalg as they are read."""

import numpy as np
import pytest

import eqsat

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def test_stablehlo_keeps_unsigned_types():
    program = eqsat.parse("""
    func.func @main(%a: tensor<2xui8>, %b: tensor<2xui8>) -> tensor<2xui8> {
      %r = stablehlo.divide %a, %b : tensor<2xui8>
      return %r : tensor<2xui8>
    }""")
    for version in (program, eqsat.parse(program.to_mlir())):
        result = eqsat.evaluate(version, np.uint8([250, 9]), np.uint8([1, 200]))
        np.testing.assert_array_equal(result, np.uint8([250, 0]), strict=True)


def test_a_loop_that_cannot_run_is_named_at_its_line_and_written_with_its_sort():
    program = eqsat.parse("""func.func private @outside(tensor<4xi32>) -> tensor<i1>
    func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
      %r = stablehlo.while(%x = %a) : tensor<4xi32>
      cond { %more = func.call @outside(%x) : (tensor<4xi32>) -> tensor<i1>
             stablehlo.return %more : tensor<i1> }
      do { %y = "stablehlo.sort"(%x) ({ ^bb0(%p: tensor<i32>, %q: tensor<i32>):
             %less = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
             stablehlo.return %less : tensor<i1>
           }) {dimension = 0} : (tensor<4xi32>) -> tensor<4xi32>
           stablehlo.return %y : tensor<4xi32> }
      return %r : tensor<4xi32>
    }""")
    assert "iree_linalg_ext.sort" in program.to_mlir()
    with pytest.raises(eqsat.Error, match=r":3:12: cannot run scf\.while"):
        eqsat.evaluate(program, np.arange(4, dtype=np.int32))


def test_a_lowering_that_fails_says_where():
    with pytest.raises(eqsat.Error, match=r"(?s):2:.*while lowering stablehlo"):
        eqsat.parse("""func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {
          %r = stablehlo.custom_call @mystery(%a) : (tensor<2xf32>) -> tensor<2xf32>
          return %r : tensor<2xf32>
        }""")


def test_tosa():
    program = eqsat.parse("""!column = tensor<2x1xf32>
    func.func @main(%a: tensor<2x3xf32>, %b: tensor<1x3xf32>) -> tensor<2x1xf32> {
      %s = tosa.sub %a, %b : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
      %r = tosa.reduce_max %s {axis = 1 : i32, nan_mode = IGNORE} : (tensor<2x3xf32>) -> !column
      return %r : tensor<2x1xf32>
    }""")
    np.testing.assert_array_equal(eqsat.evaluate(program, X, X[:1]), [[0], [3]])


def test_onnx_of_an_old_opset_with_a_dynamic_axis_and_external_weights(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = pytest.importorskip("onnx.parser").parse_model("""
    <ir_version: 8, opset_import: ["" : 11]>
    dense (float[N, 3] x) => (float[N, 400] y) {
      product = MatMul(x, w)
      y = Relu(product)
    }""")
    w = np.arange(-600, 600, dtype=np.float32).reshape(3, 400)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "a b.onnx", save_as_external_data=True)
    run = eqsat.optimize(eqsat.load(tmp_path / "a b.onnx")).compile()
    for x in (X, X[:1]):
        np.testing.assert_array_equal(run(x), np.maximum(x @ w, 0))


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_onnx_model(tmp_path, content):
    pytest.importorskip("onnx")
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(eqsat.Error, match=r"bad\.onnx: cannot import it as an ONNX model"):
        eqsat.load(tmp_path / "bad.onnx")
