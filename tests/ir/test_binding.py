"""`Program.bind` makes arguments constants."""

import numpy as np
import pytest

import eqsat
from eqsat.ir.sources import Constant
from eqsat.ir.tensor import walk

PROGRAM = """
func.func @main(%x: tensor<?xf32>, %w: tensor<?xf32>, %k: index) -> tensor<2xf32> {
  %p = arith.subf %x, %w : tensor<?xf32>
  %r = tensor.extract_slice %p[%k] [2] [1] : tensor<?xf32> to tensor<2xf32>
  return %r : tensor<2xf32>
}"""
X, W = np.float32([1, 2, 3, 4]), np.float32([10, 20, 40, 80])


@pytest.mark.parametrize("positions", [(), (0,), (1,), (2,), (1, 2), (0, 1, 2)])
def test_the_other_arguments_keep_their_order(positions):
    args = [X, W, 1]
    program = eqsat.parse(PROGRAM).bind({k: args[k] for k in positions})
    rest = [x for k, x in enumerate(args) if k not in positions]
    for version in (program, eqsat.parse(program.to_mlir())):
        np.testing.assert_array_equal(eqsat.evaluate(version, *rest), (X - W)[1:3])


def test_a_bound_size_is_required_of_the_other_arguments():
    with pytest.raises(eqsat.Error, match=r"arg0\.shape\[0\] is 3"):
        eqsat.evaluate(eqsat.parse(PROGRAM).bind({1: W}), X[:3], 0)


def test_large_arrays_are_held_by_reference():
    w = np.arange(10_000, dtype=np.float32)
    [held] = [x for x in walk(eqsat.parse(PROGRAM).bind({1: w}).roots) if isinstance(x, Constant)]
    assert np.shares_memory(held.array, w)


def test_an_argument_of_an_opaque_op_can_be_bound():
    program = eqsat.parse('%r = "acme.op"(%x) : (tensor<?xf32>) -> tensor<?xf32>').bind({0: X})
    assert "@main() -> tensor<?xf32>" in program.to_mlir()


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({3: W}, "cannot bind argument 3: @main takes 3"),
        ({"w": W}, "has no input called 'w'"),
        ([W], "takes a dict"),
        ({1: W.astype(float)}, r"argument 1 of @main must be tensor<\?xf32>.*float64"),
        ({0: X, 1: W[:3]}, "sizes of this op's operands do not agree"),
        ({1: W, 2: 3}, "out of bounds"),
    ],
)
def test_bad_bindings(constants, message):
    with pytest.raises(eqsat.Error, match=message):
        eqsat.parse(PROGRAM).bind(constants)
