"""StableHLO, TOSA and the torch dialect, which IREE lowers to linalg as they are read."""

import numpy as np
import pytest

import eqsat
from eqsat.formats.mlir import passes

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
