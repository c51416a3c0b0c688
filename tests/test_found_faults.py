"""The faults that differential testing found, each cut down to a small program."""

import numpy as np
import pytest
from differential.checks import fenced, vectors_of

import eqsat


def assert_gives(text, arguments, expected):
    result = eqsat.optimize(program := eqsat.parse(text), extractor="greedy")
    arguments = [fenced(x, at_end=True) for x in arguments]
    for run in (result.compile("native"), result.compile("numpy")):
        np.testing.assert_array_equal(run(*arguments), expected, strict=True)
    for form in (program, eqsat.parse(result.program.to_mlir())):
        np.testing.assert_array_equal(eqsat.evaluate(form, *arguments), expected, strict=True)


def matmul(rows, inner, columns, dtype):
    a, b, c = (
        f"tensor<{m}x{n}x{dtype}>" for m, n in [(rows, inner), (inner, columns), (rows, columns)]
    )
    kind = "f" if dtype[0] == "f" else "i"
    return f"""
func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
  %y = linalg.generic {{
      indexing_maps = [affine_map<(i, k, j) -> (i, k)>, affine_map<(i, k, j) -> (k, j)>,
                       affine_map<(i, k, j) -> (i, j)>],
      iterator_types = ["parallel", "reduction", "parallel"]}}
      ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
  ^bb0(%p: {dtype}, %q: {dtype}, %sum: {dtype}):
    %product = arith.mul{kind} %p, %q : {dtype}
    %next = arith.add{kind} %sum, %product : {dtype}
    linalg.yield %next : {dtype}
  }} -> {c}
  return %y : {c}
}}"""


def counting(dtype, *shapes):
    return [np.arange(m * n, dtype=dtype).reshape(m, n) for m, n in shapes]


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_a_row_of_three_vectors(bits):
    columns = 2 * bits // 64 + 1
    a, b, c = counting(np.float64, (1, 2), (2, columns), (1, columns))
    with vectors_of(bits):
        assert_gives(matmul(1, 2, columns, "f64"), [a, b, c], a @ b + c)


def test_a_product_of_indices_is_valid_mlir():
    a, b, c = counting(np.int64, (2, 3), (3, 4), (2, 4))
    assert_gives(matmul(2, 3, 4, "index"), [a, b, c], a @ b + c)


def test_an_empty_loop_reads_nothing():
    text = """
func.func @main(%x: tensor<0x3xf32>) -> tensor<0x2xf32> {
  %out = tensor.empty() : tensor<0x2xf32>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (0, j + 1)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<0x3xf32>) outs(%out : tensor<0x2xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<0x2xf32>
  return %y : tensor<0x2xf32>
}"""
    assert_gives(text, [np.zeros((0, 3), np.float32)], np.zeros((0, 2), np.float32))


def test_index_arithmetic_wraps():
    factor = 6364136223846793005
    text = f"""
func.func @main(%table: tensor<7xi64>) -> tensor<9xi64> {{
  %factor = arith.constant {factor} : index
  %size = arith.constant 7 : index
  %y = tensor.generate {{
  ^bb0(%i: index):
    %hash = arith.muli %i, %factor : index
    %slot = arith.remui %hash, %size : index
    %value = tensor.extract %table[%slot] : tensor<7xi64>
    tensor.yield %value : i64
  }} : tensor<9xi64>
  return %y : tensor<9xi64>
}}"""
    assert_gives(text, [np.arange(7)], np.array([i * factor % 2**64 % 7 for i in range(9)]))


def test_a_size_that_turns_out_to_be_zero():
    text = """
func.func @main(%x: tensor<3x0xf32>, %at: index) -> (tensor<3x?xf32>) {
  %c1 = arith.constant 1 : index
  %whole = tensor.cast %x : tensor<3x0xf32> to tensor<3x?xf32>
  %n = tensor.dim %whole, %c1 : tensor<3x?xf32>
  %row = tensor.extract_slice %whole[0, 0] [1, %n] [1, 1] : tensor<3x?xf32> to tensor<?xf32>
  %y = tensor.insert_slice %row into %whole[%at, 0] [1, %n] [1, 1]
      : tensor<?xf32> into tensor<3x?xf32>
  return %y : tensor<3x?xf32>
}"""
    x = np.zeros((3, 0), np.float32)
    written = eqsat.optimize(eqsat.parse(text), "none").program.to_mlir()
    assert eqsat.evaluate(eqsat.parse(written), x, 1).shape == (3, 0)


@pytest.mark.parametrize("extent", ["0", "?"])
def test_dividing_nothing_by_zero_is_no_error(extent):
    kind = f"tensor<{extent}xi32>"
    text = f"""
    func.func @main(%x: {kind}) -> {kind} {{
      %zero = arith.constant 0 : i32
      %y = linalg.map ins(%x : {kind}) outs(%x : {kind}) (%a: i32, %out: i32) {{
        %r = arith.remui %a, %zero : i32
        linalg.yield %r : i32
      }}
      return %y : {kind}
    }}"""
    nothing = np.zeros(0, np.int32)
    assert_gives(text, [nothing], nothing)
