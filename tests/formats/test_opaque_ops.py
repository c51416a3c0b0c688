"""Ops that eqsat does not understand, and the loops that it optimizes inside."""

import re

import numpy as np
import pytest

import eqsat
from tests.iree_oracle import compile_with_iree


def optimized(text, **options):
    written = eqsat.optimize(eqsat.parse(text), **options).program.to_mlir()
    eqsat.parse(written)
    return written


def order_of(text, *words):
    return re.findall("|".join(map(re.escape, words)), text)


AROUND = """func.func @main(%x: tensor<64xf32>) -> tensor<4xf32> {
  %e = math.exp %x : tensor<64xf32>
  %s = tensor.extract_slice %e[8] [16] [1] : tensor<64xf32> to tensor<16xf32>
  %o = "acme.mystery"(%s) {note = "<<UNKNOWN SSA VALUE>> {...}"} : (tensor<16xf32>) -> tensor<32xf32>
  %t = math.tanh %o : tensor<32xf32>
  %r = tensor.extract_slice %t[1] [4] [1] : tensor<32xf32> to tensor<4xf32>
  return %r : tensor<4xf32>
}"""  # noqa: E501


def test_both_sides_of_an_unknown_op_are_optimized():
    written = optimized(AROUND)
    assert re.findall(r"\} -> (tensor<\w+>)", written) == ["tensor<16xf32>", "tensor<4xf32>"]
    assert '{note = "<<UNKNOWN SSA VALUE>> {...}"} : (tensor<16xf32>) -> tensor<32xf32>' in written


@pytest.mark.parametrize("backend", ["reference", "numpy", "native"])
def test_running_names_the_op_and_its_line(backend):
    result = eqsat.optimize(eqsat.parse(AROUND, source="a.mlir"))
    with pytest.raises(eqsat.Error, match=r"a\.mlir:4:8: cannot run acme\.mystery"):
        result.compile(backend)


def test_ops_that_look_alike_stay_apart_and_in_order():
    written = optimized("""func.func @main(%h: !acme.handle) -> tensor<2xf32> {
      %a = "acme.random"() : () -> tensor<2xf32>
      "acme.log"(%h, %a) : (!acme.handle, tensor<2xf32>) -> ()
      %b = "acme.random"() : () -> tensor<2xf32>
      %unused:2 = "acme.pair"() : () -> (i32, !acme.handle)
      %r = arith.subf %b, %a : tensor<2xf32>
      return %r : tensor<2xf32>
    }""")
    assert order_of(written, "random", "log", "pair") == ["random", "log", "random", "pair"]
    assert "(%arg0: !acme.handle) -> tensor<2xf32>" in written


@pytest.mark.parametrize("element", ["complex<f16>", "f8E4M3FN", "i4", 'f32, "tiled"'])
def test_tensors_of_other_types_pass_through(element):
    big, small = f"tensor<8x{element}>", f"tensor<2x{element}>"
    text = f"""func.func @main(%x: {big}) -> {small} {{
      %r = tensor.extract_slice %x[3] [2] [1] : {big} to {small}
      return %r : {small}
    }}"""
    assert f"%arg0[3] [2] [1] : {big} to {small}" in optimized(text)
    with pytest.raises(eqsat.Error, match=re.escape(f"the type {big} is not supported")):
        eqsat.evaluate(eqsat.parse(text), np.zeros(8))


def test_sizes_from_data_and_branches_agree_with_iree():
    written = optimized("""func.func @main(%x: tensor<8xf32>, %n: tensor<i32>) -> tensor<?xf32> {
      %k = tensor.extract %n[] : tensor<i32>
      %i = arith.index_cast %k : i32 to index
      %c3 = arith.constant 3 : index
      %big = arith.cmpi sgt, %i, %c3 : index
      %neg = arith.negf %x : tensor<8xf32>
      %y = scf.if %big -> tensor<8xf32> { scf.yield %neg : tensor<8xf32> }
           else { scf.yield %x : tensor<8xf32> }
      %s = tensor.extract_slice %y[1] [%i] [1] : tensor<8xf32> to tensor<?xf32>
      %r = arith.addf %s, %s : tensor<?xf32>
      return %r : tensor<?xf32>
    }""")
    run, x = compile_with_iree(written), np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(run(x, np.array(2, np.int32))[0], 2 * x[1:3])
    np.testing.assert_array_equal(run(x, np.array(5, np.int32))[0], -2 * x[1:6])


def test_globals_stay_in_order_around_a_call_that_is_kept():
    written = optimized("""
    util.global private mutable @g = dense<0.0> : tensor<1x4xf32>
    func.func private @twice(%c: i1) {
      cf.cond_br %c, ^yes, ^no
    ^yes:
      %v = util.global.load @g : tensor<1x4xf32>
      %w = arith.addf %v, %v : tensor<1x4xf32>
      util.global.store %w, @g : tensor<1x4xf32>
      return
    ^no:
      return
    }
    func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
      %true = arith.constant true
      util.global.store %x, @g : tensor<1x4xf32>
      call @twice(%true) : (i1) -> ()
      %r = util.global.load @g : tensor<1x4xf32>
      return %r : tensor<1x4xf32>
    }""")
    x = np.arange(4, dtype=np.float32).reshape(1, 4)
    np.testing.assert_array_equal(compile_with_iree(written)(x)[0], 2 * x)


def test_an_initializer_that_cannot_run_stops_the_run():
    program = eqsat.parse("""util.global private @g : tensor<2xf32>
    util.initializer {
      "acme.setup"() {target = @g} : () -> ()
      util.return
    }
    util.func public @main() -> tensor<2xf32> {
      %r = util.global.load @g : tensor<2xf32>
      util.return %r : tensor<2xf32>
    }""")
    with pytest.raises(eqsat.Error, match=r":3:7: cannot run acme\.setup"):
        eqsat.evaluate(program)


def test_declarations_recursion_and_blobs_are_written_back():
    written = optimized("""func.func private @outside(tensor<2xf32>) -> tensor<2xf32>
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %a = call @outside(%x) {table = dense_resource<blob> : tensor<1xi32>}
           : (tensor<2xf32>) -> tensor<2xf32>
      %b = call @main(%a) : (tensor<2xf32>) -> tensor<2xf32>
      return %b : tensor<2xf32>
    }
    {-# dialect_resources: { builtin: { blob: "0x040000002A000000" } } #-}""")
    assert order_of(written, "@outside", "@main") == ["@outside", "@main", "@outside", "@main"]
    assert 'blob: "0x040000002A000000"' in written


OUTSIDE = """
  %empty = tensor.empty() : tensor<10x6xf32>
  %wide = linalg.broadcast ins(%b : tensor<6xf32>) outs(%empty : tensor<10x6xf32>) dimensions = [0]
  %sum = arith.addf %x, %wide : tensor<10x6xf32>
"""
LOOPS = {
    "for": """
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %c10 = arith.constant 10 : index
      %r = scf.for %i = %c0 to %c10 step %c4 iter_args(%out = %x) -> tensor<10x6xf32> {
        %n = affine.min affine_map<(d0) -> (10 - d0, 4)>(%i)
        %s = tensor.extract_slice %sum[%i, 0] [%n, 6] [1, 1] : tensor<10x6xf32> to tensor<?x6xf32>
        %t = arith.mulf %s, %s : tensor<?x6xf32>
        %u = tensor.insert_slice %t into %out[%i, 0] [%n, 6] [1, 1]
             : tensor<?x6xf32> into tensor<10x6xf32>
        scf.yield %u : tensor<10x6xf32>
      }""",
    "forall": """
      %r = scf.forall (%i, %j) = (0, 0) to (10, 6) step (2, 3)
           shared_outs(%out = %x) -> tensor<10x6xf32> {
        %s = tensor.extract_slice %sum[%i, %j] [2, 3] [1, 1] : tensor<10x6xf32> to tensor<2x3xf32>
        %t = arith.mulf %s, %s : tensor<2x3xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %t into %out[%i, %j] [2, 3] [1, 1]
            : tensor<2x3xf32> into tensor<10x6xf32>
        }
      }""",
    "nested": """
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %c6 = arith.constant 6 : index
      %c10 = arith.constant 10 : index
      %r = scf.for %i = %c0 to %c10 step %c1 iter_args(%a = %x) -> tensor<10x6xf32> {
        %v = scf.for %j = %c0 to %c6 step %c3 iter_args(%out = %a) -> tensor<10x6xf32> {
          %s = tensor.extract_slice %sum[%i, %j] [1, 3] [1, 1] : tensor<10x6xf32> to tensor<3xf32>
          %t = arith.mulf %s, %s : tensor<3xf32>
          %u = tensor.insert_slice %t into %out[%i, %j] [1, 3] [1, 1]
               : tensor<3xf32> into tensor<10x6xf32>
          scf.yield %u : tensor<10x6xf32>
        }
        scf.yield %v : tensor<10x6xf32>
      }""",
}


def tiled(loop):
    return f"""func.func @main(%x: tensor<10x6xf32>, %b: tensor<6xf32>) -> tensor<10x6xf32> {{
      {OUTSIDE} {LOOPS[loop]}
      return %r : tensor<10x6xf32>
    }}"""


@pytest.mark.parametrize("loop", LOOPS)
def test_a_slice_in_a_loop_shrinks_what_is_defined_outside(loop):
    # Scaled up, so that the saving is worth an op.
    large = tiled(loop).replace("10", "10000")
    assert "} -> tensor<10000x6xf32>" in optimized(large, rules="none")
    written = optimized(large)
    assert "linalg" not in written[: written.index("scf.for")]
    assert "} -> tensor<10000x6xf32>" not in written


@pytest.mark.parametrize("loop", ["for", "nested"])
def test_optimized_loops_agree_with_numpy(loop):
    x, b = np.arange(60, dtype=np.float32).reshape(10, 6), np.arange(6, dtype=np.float32)
    [result] = compile_with_iree(optimized(tiled(loop)))(x, b)
    np.testing.assert_array_equal(result, (x + b) ** 2)


def test_only_what_cannot_fail_leaves_a_loop_that_may_not_run():
    written = optimized("""
    func.func @main(%x: tensor<4xi32>, %y: tensor<4xi32>, %n: index) -> tensor<4xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> tensor<4xi32> {
        %positive = arith.cmpi sgt, %n, %c0 : index
        cf.assert %positive, "no trips"
        %safe = arith.xori %x, %y : tensor<4xi32>
        %q = arith.divsi %safe, %y : tensor<4xi32>
        %s = arith.subi %a, %q : tensor<4xi32>
        scf.yield %s : tensor<4xi32>
      }
      return %r : tensor<4xi32>
    }""")
    words = ["xori", "scf.for", "cf.assert", "divsi", "subi %in"]
    assert order_of(written, *words) == words


def test_the_example_in_the_docs(examples):
    page = (examples.parent / "docs" / "supported-ops.md").read_text()
    [block] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(block, names := {})
    assert "} -> tensor<8xf32>" in names["written"]
