"""The scf dialect, and scatters, scans and sorts: read, run, written, and read again."""

import numpy as np
import pytest

import eqsat
from tests.iree_oracle import compile_with_iree

X = np.array([3, -1, 4, 1, -5, 9, 1, 6], np.int32)
T, ONE, HALF = "tensor<8xi32>", "tensor<i32>", "tensor<4xi32>"


def function(body, *results):
    """It takes `%x`, and `%n` and `%k`, which are one number from data as an i32 and an index."""
    names = ", ".join(f"%r{k}" for k in range(len(results)))
    constants = (f"%c{k} = arith.constant {k} : index" for k in range(9))
    return f"""func.func @main(%x: {T}, %given: {ONE}) -> ({", ".join(results)}) {{
      {" ".join(constants)}
      %one = arith.constant 1 : i32
      %n = tensor.extract %given[] : {ONE}
      %k = arith.index_cast %n : i32 to index
      {body}
      return {names} : {", ".join(results)}
    }}"""


def running_sum(x, n):
    return np.concatenate([x[: max(n, 0)].cumsum(), x[max(n, 0) :]])


def scattered(x, n):
    y = x.copy()
    for at, update in zip([n, 1, n, 7], x):
        y[at] = update - 2 * y[at]
    return y


def scanned(x, first):
    return np.array([first := first * 2 - element for element in x])


SUM_STEP = f"""%h = arith.subi %i, %c1 : index
  %p = tensor.extract %a[%h] : {T}
  %q = tensor.extract %a[%i] : {T}
  %s = arith.addi %p, %q : i32
  %b = tensor.insert %s into %a[%i] : {T}"""
SCAN = """%acc = tensor.from_elements %n : tensor<i32>
  %r0, %r1 = iree_linalg_ext.scan dimension(0) inclusive({}) ins(%x : tensor<8xi32>)
    outs(%x, %acc : tensor<8xi32>, tensor<i32>) {{
    ^bb0(%a: i32, %e: i32):
      %t = arith.addi %a, %a : i32
      %s = arith.subi %t, %e : i32
      iree_linalg_ext.yield %s : i32
  }} -> tensor<8xi32>, tensor<i32>"""
CASES = {
    "for": (
        f"""%r0 = scf.for %i = %c1 to %k step %c1 iter_args(%a = %x) -> {T} {{
          {SUM_STEP} scf.yield %b : {T} }}""",
        running_sum,
        T,
    ),
    "counting while": (
        f"""%last, %r0 = scf.while (%i = %c1, %a = %x) : (index, {T}) -> (index, {T}) {{
          %more = arith.cmpi slt, %i, %k : index
          scf.condition(%more) %i, %a : index, {T}
        }} do {{ ^bb0(%i: index, %a: {T}):
          {SUM_STEP} %j = arith.addi %i, %c1 : index
          scf.yield %j, %b : index, {T} }}
        %l = arith.index_cast %last : index to i32
        %r1 = tensor.from_elements %l : {ONE}""",
        lambda x, n: (running_sum(x, n), max(n, 1)),
        T,
        ONE,
    ),
    "while": (
        f"""%r0 = scf.while (%a = %x) : ({T}) -> {T} {{
          %b = arith.addi %a, %x : {T}
          %e = tensor.extract %b[%c3] : {T}
          %more = arith.cmpi slt, %e, %n : i32
          scf.condition(%more) %b : {T}
        }} do {{ ^bb0(%b: {T}): scf.yield %b : {T} }}""",
        lambda x, n: x * max(n, 2),
        T,
    ),
    "switch": (
        f"""%r0 = scf.index_switch %k -> {T}
        case 5 {{ %s = tensor.splat %n : {T} %q = arith.divsi %x, %s : {T} scf.yield %q : {T} }}
        case 0 {{ scf.yield %x : {T} }}
        default {{ %q = arith.muli %x, %x : {T} scf.yield %q : {T} }}""",
        lambda x, n: {5: np.fix(x / 5), 0: x}.get(n, x * x),
        T,
    ),
    "size from data": (
        f"""%s = tensor.extract_slice %x[1] [%k] [1] : {T} to tensor<?xi32>
        %r0 = arith.muli %s, %s : tensor<?xi32>
        %zero = arith.constant dense<0> : {ONE}
        %r1 = linalg.reduce {{ arith.addi }} ins(%r0 : tensor<?xi32>) outs(%zero : {ONE})
          dimensions = [0]""",
        lambda x, n: (x[1 : n + 1] ** 2, (x[1 : n + 1] ** 2).sum()),
        "tensor<?xi32>",
        ONE,
    ),
    "strided insert": (
        f"""%s = tensor.extract_slice %x[0] [2] [1] : {T} to tensor<2xi32>
        %r0 = tensor.insert_slice %s into %x[%k] [2] [2] : tensor<2xi32> into {T}""",
        lambda x, n: [{n: x[0], n + 2: x[1]}.get(i, x[i]) for i in range(8)],
        T,
    ),
    "scatter": (
        f"""%seven = arith.constant 7 : i32
        %at = tensor.from_elements %n, %one, %n, %seven : {HALF}
        %u = arith.constant dense<[3, -1, 4, 1]> : {HALF}
        %r0 = iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)
          ins(%u, %at : {HALF}, {HALF}) outs(%x : {T}) {{ ^bb0(%new: i32, %old: i32):
            %t = arith.addi %old, %old : i32
            %s = arith.subi %new, %t : i32
            iree_linalg_ext.yield %s : i32 }} -> {T}""",
        scattered,
        T,
    ),
    "inclusive scan": (
        SCAN.format("true"),
        lambda x, n: ([x[0], *scanned(x[1:], x[0])], scanned(x[1:], x[0])[-1]),
        T,
        ONE,
    ),
    "exclusive scan": (
        SCAN.format("false"),
        lambda x, n: ([n, *scanned(x[:-1], n)], scanned(x[:-1], n)[-1]),
        T,
        ONE,
    ),
    "sort": (
        f"""%y = arith.muli %x, %x : {T}
        %r0, %r1 = iree_linalg_ext.sort dimension(0)
          ins(%y, %x : {T}, {T}) outs(%x, %x : {T}, {T}) {{
          ^bb0(%a: i32, %b: i32, %c: i32, %d: i32):
            %first = arith.cmpi sge, %a, %b : i32
            iree_linalg_ext.yield %first : i1 }} -> {T}, {T}""",
        lambda x, n: (-np.sort(-x * x), x[np.argsort(-x * x, kind="stable")]),
        T,
        T,
    ),
    "top-k": (
        f"""%low = arith.constant dense<-99> : {HALF}
        %r0, %r1 = iree_linalg_ext.topk dimension(0) ins(%x : {T}) outs(%low, %low : {HALF}, {HALF})
          {{ ^bb0(%a: i32, %b: i32):
            %first = arith.cmpi sgt, %a, %b : i32
            iree_linalg_ext.yield %first : i1 }} -> {HALF}, {HALF}""",
        lambda x, n: (-np.sort(-x)[:4], np.argsort(-x, kind="stable")[:4]),
        HALF,
        HALF,
    ),
}


def listed(results):
    return [np.asarray(x).tolist() for x in (results if type(results) is tuple else [results])]


@pytest.mark.parametrize("name", CASES)
def test_it_runs_here_and_in_iree_once_written(name):
    body, reference, *types = CASES[name]
    program = eqsat.parse(function(body, *types))
    result = eqsat.optimize(program)
    written = result.program.to_mlir()
    again, native, iree = eqsat.parse(written), result.compile(), compile_with_iree(written)
    for n in (0, 3, 5):
        args, expected = (X, np.array(n, np.int32)), listed(reference(X, n))
        assert listed(eqsat.evaluate(program, *args)) == expected
        assert listed(native(*args)) == expected
        assert listed(eqsat.evaluate(again, *args)) == expected
        assert listed(tuple(iree(*args))) == expected


@pytest.mark.parametrize(
    ("name", "n"),
    [("for", 9), ("size from data", 8), ("size from data", -1), ("strided insert", 6)],
)
def test_a_place_out_of_bounds_is_an_error(name, n):
    body, _, *types = CASES[name]
    run = eqsat.optimize(eqsat.parse(function(body, *types))).compile()
    with pytest.raises(eqsat.Error, match="out of bounds"):
        run(X, np.array(n, np.int32))


def test_an_assert_in_a_body_fires_where_it_is_reached():
    body = f"""scf.for %i = %c0 to %k step %c1 {{
      %late = arith.cmpi sgt, %i, %c1 : index
      scf.if %late {{
        %e = tensor.extract %x[%i] : {T}
        %fine = arith.cmpi sge, %e, %one : i32
        cf.assert %fine, "too small"
      }} }}
      %r0 = arith.addi %x, %x : {T}"""
    result = eqsat.optimize(eqsat.parse(function(body, T)))
    for run in result.compile(), eqsat.optimize(eqsat.parse(result.program.to_mlir())).compile():
        np.testing.assert_array_equal(run(X, np.array(4, np.int32)), 2 * X)
        with pytest.raises(eqsat.Error, match="too small"):
            run(X, np.array(5, np.int32))


def test_a_loop_whose_value_grows_is_kept_as_it_is():
    body = f"""%first = tensor.cast %x : {T} to tensor<?xi32>
      %r0 = scf.for %i = %c0 to %k step %c1 iter_args(%a = %first) -> tensor<?xi32> {{
        %b = tensor.concat dim(0) %a, %x : (tensor<?xi32>, {T}) -> tensor<?xi32>
        scf.yield %b : tensor<?xi32> }}"""
    result = eqsat.optimize(eqsat.parse(function(body, "tensor<?xi32>")))
    assert "tensor.concat" in result.program.to_mlir().partition("scf.for")[2]
    with pytest.raises(eqsat.Error, match="may not have the same shape"):
        result.compile()


TILED = """func.func @main(%b: tensor<512xf32>, %x: tensor<256x512xf32>) -> tensor<256x512xf32> {
  %e = tensor.empty() : tensor<256x512xf32>
  %wide = linalg.broadcast ins(%b : tensor<512xf32>) outs(%e : tensor<256x512xf32>) dimensions = [0]
  %r = scf.forall (%i, %j) = (0, 0) to (256, 512) step (32, 64) shared_outs(%out = %e)
      -> tensor<256x512xf32> {
    %s = tensor.extract_slice %wide[%i, %j] [32, 64] [1, 1] : tensor<256x512xf32> to tensor<32x64xf32>
    %t = tensor.extract_slice %x[%i, %j] [32, 64] [1, 1] : tensor<256x512xf32> to tensor<32x64xf32>
    %u = arith.addf %s, %t : tensor<32x64xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %u into %out[%i, %j] [32, 64] [1, 1]
        : tensor<32x64xf32> into tensor<256x512xf32>
    }
  } {mapping = [#gpu.block<y>, #gpu.block<x>]}
  return %r : tensor<256x512xf32>
}"""  # noqa: E501


def test_iree_compiles_a_written_sort_of_many_elements():
    x = np.random.default_rng(0).random((3, 9000), np.float32)
    written = eqsat.jit(lambda x: np.argsort(x, 0)).trace(x).to_mlir()
    np.testing.assert_array_equal(compile_with_iree(written)(x)[0], np.argsort(x, 0))


def test_a_tiled_slice_of_a_broadcast_runs_without_the_broadcast():
    result = eqsat.optimize(eqsat.parse(TILED))
    b, x = np.arange(512, dtype=np.float32), np.arange(2.0**17, dtype=np.float32).reshape(256, 512)
    np.testing.assert_array_equal(result.compile()(b, x), x + b)
    assert result.plan.temporary_bytes(threads=1) < x.nbytes // 8
    written = result.program.to_mlir()
    assert written.count("scf.forall (") == 1
    assert "{mapping = [#gpu.block<y>, #gpu.block<x>]}" in written
    np.testing.assert_array_equal(eqsat.evaluate(eqsat.parse(written), b, x), x + b)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_complex_tensors_run_and_keep_their_types(backend):
    of = "tensor<?x2xcomplex<f32>>"
    program = eqsat.parse(f"""func.func @main(%z: {of}) -> {of} {{
      %w = arith.constant dense<[[(1.0, 2.0), (0.0, -1.0)], [(3.0, 0.0), (0.5, 0.5)]]>
        : tensor<2x2xcomplex<f32>>
      %r = linalg.matmul ins(%z, %w : {of}, tensor<2x2xcomplex<f32>>) outs(%z : {of}) -> {of}
      return %r : {of}
    }}""")
    z = (X + 1j * X[::-1]).astype(np.complex64).reshape(4, 2)
    expected = z + z @ np.array([[1 + 2j, -1j], [3, 0.5 + 0.5j]], np.complex64)
    result = eqsat.optimize(program)
    np.testing.assert_array_equal(result.compile(backend)(z), expected, strict=True)
    again = eqsat.parse(result.program.to_mlir())
    np.testing.assert_array_equal(eqsat.evaluate(again, z), expected, strict=True)
