"""The faults that differential testing found, each cut down to a small program."""

import numpy as np
import pytest

import eqsat
from tests.differential.checks import assert_boxes_fit, fenced, vectors_of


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


def assert_is_written_in_bounds(text, arguments, expected):
    """Under every cost, since only some pick the form in which the slice has moved."""
    egraph = eqsat.saturate(eqsat.parse(text))
    assert_boxes_fit(egraph, arguments)
    for cost in ("roofline", "ops", "bytes"):
        written = eqsat.parse(eqsat.extract(egraph, cost, fallback=False).program.to_mlir())
        np.testing.assert_array_equal(eqsat.evaluate(written, *arguments), expected, strict=True)


def test_a_slice_of_an_empty_reshape_stays_inside_each_axis():
    text = """
func.func @main(%x: tensor<?x?xf32>, %rows: index) -> tensor<?xf32> {
  %c1 = arith.constant 1 : index
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  %n = arith.muli %rows, %columns : index
  %flat = tensor.collapse_shape %x [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
  %y = tensor.extract_slice %flat[0] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}"""
    assert_is_written_in_bounds(text, [np.zeros((2, 0), np.float32), 3], np.zeros(0, np.float32))


def test_the_last_column_of_no_rows():
    text = """
func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
  %rows = tensor.expand_shape %x [[0, 1]] output_shape [%n, 3] : tensor<?xf32> into tensor<?x3xf32>
  %y = tensor.extract_slice %rows[0, 2] [%n, 1] [1, 1] : tensor<?x3xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}"""
    nothing = np.zeros(0, np.float32)
    assert_is_written_in_bounds(text, [nothing, 0], nothing)


@pytest.mark.parametrize(("start", "step"), [(2, 1), (0, 3)])
def test_an_empty_slice_at_the_end_of_a_slice(start, step):
    text = f"""
func.func @main(%x: tensor<4xf32>, %m: index, %n: index) -> tensor<?xf32> {{
  %part = tensor.extract_slice %x[{start}] [%m] [{step}] : tensor<4xf32> to tensor<?xf32>
  %y = tensor.extract_slice %part[2] [%n] [1] : tensor<?xf32> to tensor<?xf32>
  return %y : tensor<?xf32>
}}"""
    assert_is_written_in_bounds(text, [np.ones(4, np.float32), 2, 0], np.zeros(0, np.float32))


def test_an_ordered_reduction_of_no_rows_raises_nothing():
    text = """
func.func @main(%x: tensor<?x4xi32>, %init: tensor<?xi32>) -> tensor<?xi32> {
  %zero = arith.constant 0 : i32
  %y = linalg.reduce ins(%x : tensor<?x4xi32>) outs(%init : tensor<?xi32>) dimensions = [1]
      (%a: i32, %total: i32) {
    %q = arith.divsi %a, %zero : i32
    %next = arith.subi %q, %total : i32
    linalg.yield %next : i32
  }
  return %y : tensor<?xi32>
}"""
    nothing = np.zeros(0, np.int32)
    assert_gives(text, [np.zeros((0, 4), np.int32), nothing], nothing)


@pytest.mark.parametrize("start", ["4", "%given", "%held"])
def test_an_insert_with_a_negative_stride(start):
    text = f"""
func.func @main(%x: tensor<2xi64>, %dest: tensor<6xi64>, %given: index, %at: tensor<index>)
    -> tensor<6xi64> {{
  %held = tensor.extract %at[] : tensor<index>
  %y = tensor.insert_slice %x into %dest[{start}] [2] [-3] : tensor<2xi64> into tensor<6xi64>
  return %y : tensor<6xi64>
}}"""
    arguments = [np.array([7, 8]), np.arange(6), np.array(4), np.array(4)]
    assert_gives(text, arguments, np.array([0, 8, 2, 3, 7, 5]))
    if start != "4":
        with pytest.raises(eqsat.Error, match="the slice is out of bounds"):
            eqsat.evaluate(eqsat.parse(text), *arguments[:2], 2, np.array(2))


@pytest.mark.parametrize(("op", "zero"), [("maximumnumf", 0.0), ("minimumnumf", -0.0)])
def test_the_maximum_and_minimum_that_ignore_nan(op, zero):
    program = eqsat.parse(f"%y = arith.{op} %a, %b : tensor<4xf32>")
    a, b = np.float32([np.nan, 2, 0.0, -0.0]), np.float32([1, np.nan, -0.0, 0.0])
    assert eqsat.evaluate(program, a, b).tobytes() == np.float32([1, 2, zero, zero]).tobytes()


def test_a_short_loop_on_scalars_runs_outside_a_body_too():
    text = """
func.func @main(%x: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %c5 = arith.constant 5 : i32
  %y = scf.for %k = %c1 to %c5 step %c1 iter_args(%product = %x) -> (i32) : i32 {
    %next = arith.muli %product, %k : i32
    scf.yield %next : i32
  }
  return %y : i32
}"""
    assert_gives(text, [np.array(3, np.int32)], np.array(72, np.int32))


@pytest.mark.parametrize("extent", ["0", "?"])
def test_a_branch_that_is_not_taken_reads_nothing_of_an_empty_table(extent):
    text = f"""
func.func @main(%table: tensor<{extent}xi64>, %n: index) -> tensor<3xi64> {{
  %seven = arith.constant 7 : i64
  %y = tensor.generate {{
  ^bb0(%i: index):
    %inside = arith.cmpi slt, %i, %n : index
    %value = scf.if %inside -> (i64) {{
      %found = tensor.extract %table[%i] : tensor<{extent}xi64>
      scf.yield %found : i64
    }} else {{
      scf.yield %seven : i64
    }}
    tensor.yield %value : i64
  }} : tensor<3xi64>
  return %y : tensor<3xi64>
}}"""
    assert_gives(text, [np.arange(0), np.array(0)], np.full(3, 7))
    with pytest.raises(eqsat.Error, match="index out of bounds"):
        eqsat.optimize(eqsat.parse(text)).compile("native")(np.arange(0), 1)


def first_elements(size):
    """The first `%m` elements of `%x`, where `size` computes `%m` from `%k`."""
    return f"""
func.func @main(%x: tensor<6xi64>, %k: index) -> tensor<?xi64> {{
  %c2 = arith.constant 2 : index
  %c6 = arith.constant 6 : index
  %part = {size}
  %m = arith.addi %part, %c2 : index
  %y = tensor.extract_slice %x[0] [%m] [1] : tensor<6xi64> to tensor<?xi64>
  return %y : tensor<?xi64>
}}"""


@pytest.mark.parametrize(
    ("op", "k", "part"),
    [
        ("divsi %k, %c2", -3, -1),
        ("divsi %k, %c2", 5, 2),
        ("remsi %k, %c2", -3, -1),
        ("divsi %c6, %k", 4, 1),
        ("divui %k, %c2", 5, 2),
        ("shli %k, %c2", 1, 4),
        ("shrsi %k, %c2", -5, -2),
        ("shrui %k, %c2", 9, 2),
    ],
)
def test_a_size_from_a_division_or_a_shift(op, k, part):
    text = first_elements(f"arith.{op} : index")
    assert_gives(text, [np.arange(6), np.array(k)], np.arange(part + 2))


@pytest.mark.parametrize(
    "size",
    ["arith.divsi %c6, %k : index", "affine.apply affine_map<()[s] -> (6 floordiv s)>()[%k]"],
)
def test_a_size_that_is_divided_by_zero_is_an_error(size):
    with pytest.raises(eqsat.Error, match=r"a divisor is below 1 \(arg1 is 0\)"):
        eqsat.evaluate(eqsat.parse(first_elements(size)), np.arange(6), 0)


AT_AN_OFFSET_FROM_DATA = """
func.func @main(%x: tensor<4xi64>, %at: tensor<index>, %n: index, %step: index) -> tensor<4xi64> {
  %start = tensor.extract %at[] : tensor<index>
  %part = tensor.extract_slice %x[%start] [%n] [1] : tensor<4xi64> to tensor<?xi64>
  %y = tensor.insert_slice %part into %x[%start] [%n] [%step] : tensor<?xi64> into tensor<4xi64>
  return %y : tensor<4xi64>
}"""


@pytest.mark.parametrize(("n", "expected"), [(0, [5, 6, 7, 8]), (2, [5, 6, 7, 7])])
def test_an_insert_at_an_offset_from_data_may_be_empty(n, expected):
    arguments = map(np.array, ([5, 6, 7, 8], 1, n, 2))
    assert_gives(AT_AN_OFFSET_FROM_DATA, list(arguments), np.array(expected))


@pytest.mark.parametrize(
    ("n", "step", "cause"), [(-1, 1, "size is negative"), (2, 0, "stride is 0")]
)
def test_a_slice_at_an_offset_from_data_checks_its_size_and_stride(n, step, cause):
    with pytest.raises(eqsat.Error, match=cause):
        eqsat.evaluate(eqsat.parse(AT_AN_OFFSET_FROM_DATA), np.arange(4), np.array(1), n, step)


@pytest.mark.parametrize("extent", ["3", "?"])
def test_the_region_of_a_pad_runs_only_on_the_border(extent):
    padded = "?" if extent == "?" else "5"
    text = f"""
func.func @main(%x: tensor<{extent}xi64>) -> tensor<{padded}xi64> {{
  %c2 = arith.constant 2 : index
  %y = tensor.pad %x low[2] high[0] {{
  ^bb0(%i: index):
    %mirror = arith.subi %c2, %i : index
    %value = tensor.extract %x[%mirror] : tensor<{extent}xi64>
    tensor.yield %value : i64
  }} : tensor<{extent}xi64> to tensor<{padded}xi64>
  return %y : tensor<{padded}xi64>
}}"""
    x = np.array([7, 8, 9])
    assert_gives(text, [x], np.pad(x, (2, 0), "reflect"))
    if extent == "?":
        with pytest.raises(eqsat.Error, match="index out of bounds"):
            eqsat.evaluate(eqsat.parse(text), x[:2])


def test_numpy_source_keeps_a_long_sum_of_products_accurate():
    text = """
func.func @main(%a: tensor<1x?xf32>, %x: f32) -> tensor<1x2xf32> {
  %c1 = arith.constant 1 : index
  %n = tensor.dim %a, %c1 : tensor<1x?xf32>
  %b = tensor.splat %x[%n] : tensor<?x2xf32>
  %zero = arith.constant dense<0.0> : tensor<1x2xf32>
  %y = linalg.matmul ins(%a, %b : tensor<1x?xf32>, tensor<?x2xf32>)
      outs(%zero : tensor<1x2xf32>) -> tensor<1x2xf32>
  return %y : tensor<1x2xf32>
}"""
    run = eqsat.optimize(eqsat.parse(text), "none").compile("numpy")
    sums = run(np.ones((1, 1 << 18), np.float32), 0.1)
    np.testing.assert_array_equal(sums, np.full((1, 2), np.float32(0.1) * 2**18), strict=True)


@pytest.mark.parametrize("element", ["index", "!util.buffer"])
def test_a_flow_reshape_that_would_crash_the_parser_is_refused(element):
    op = "%y = flow.tensor.reshape %x : tensor<6xT> -> tensor<2x3xT>".replace("T", element)
    with pytest.raises(eqsat.Error, match=r"<text>:2: IREE cannot read a flow.tensor.reshape"):
        eqsat.parse(f"func.func @main(%x: tensor<6x{element}>) {{\n{op}\nreturn }}")
    assert eqsat.parse(f"func.func @main() {{ // {op}\nreturn }}").entry.name == "main"


def test_a_kernel_shares_fewer_loops_only_where_all_its_nests_can():
    text = """func.func @main(%x: tensor<4x256xf64>, %n: index, %w: ROWS)
        -> (ROWS, tensor<4x256xf64>) {
      %c0 = arith.constant 0 : index
      %c256 = arith.constant 256 : index
      %zero = arith.constant 0.0 : f64
      %parts = arith.divsi %c256, %n : index
      %cast = tensor.cast %x : tensor<4x256xf64> to tensor<4x?xf64>
      %split = tensor.expand_shape %cast [[0], [1, 2]] output_shape [4, %parts, %n]
          : tensor<4x?xf64> into tensor<4x?x?xf64>
      %flat = tensor.collapse_shape %split [[0, 1], [2]] : tensor<4x?x?xf64> into ANY
      %rows = tensor.dim %flat, %c0 : ANY
      %empty = tensor.empty(%rows, %n) : ANY
      %soft = linalg.softmax dimension(1) ins(%flat : ANY) outs(%empty : ANY) -> ANY
      %start = tensor.splat %zero[%rows] : ROWS
      %y = linalg.matmul ins(%soft, %w : ANY, ROWS) outs(%start : ROWS) -> ROWS
      %sibling = arith.negf %x : tensor<4x256xf64>
      return %y, %sibling : ROWS, tensor<4x256xf64>
    }"""
    program = eqsat.parse(
        text.replace("ANY", "tensor<?x?xf64>").replace("ROWS", "tensor<?x24xf64>")
    )
    x, w = (np.random.default_rng(0).normal(size=shape) for shape in [(4, 256), (4, 24)])
    weights = np.exp(x.reshape(-1, 4))
    expected = weights / weights.sum(1, keepdims=True) @ w
    y, sibling = eqsat.optimize(program).compile()(x, 4, w)
    np.testing.assert_allclose(y, expected, atol=1e-12)
    np.testing.assert_array_equal(sibling, -x)


def test_a_shape_that_is_a_padded_tensor():
    text = """
func.func @main(%x: tensor<?xi64>, %n: index) -> tensor<?x1xi64> {
  %one = arith.constant 1 : index
  %first = tensor.from_elements %n : tensor<1xindex>
  %shape = tensor.pad %first low[0] high[1] {
  ^bb0(%i: index):
    tensor.yield %one : index
  } : tensor<1xindex> to tensor<2xindex>
  %y = tensor.reshape %x(%shape) : (tensor<?xi64>, tensor<2xindex>) -> tensor<?x1xi64>
  return %y : tensor<?x1xi64>
}"""
    assert_gives(text, [np.arange(3), np.array(3)], np.arange(3)[:, None])
