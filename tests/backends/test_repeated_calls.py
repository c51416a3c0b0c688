"""What one call leaves for the next: the memory of its results, and the places of temporaries."""

import numpy as np
import pytest

import eqsat
from eqsat.ir import sizes
from eqsat.ir.conditions import conjunction

DOUBLED = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}"""
FIFTH_POWER = """!m = tensor<?x?xf32>
func.func @main(%x: !m, %zeros: !m) -> !m {
  %a = linalg.matmul ins(%x, %x : !m, !m) outs(%zeros : !m) -> !m
  %b = linalg.matmul ins(%x, %a : !m, !m) outs(%zeros : !m) -> !m
  %c = linalg.matmul ins(%a, %b : !m, !m) outs(%zeros : !m) -> !m
  return %c : !m
}"""


def test_a_large_result_is_reused_only_once_no_view_of_it_is_left():
    run, ones = eqsat.optimize(eqsat.parse(DOUBLED)).compile(), np.ones(1 << 19, np.float32)
    run(ones)
    tail = run(ones)[-4:].reshape(2, 2)
    others = [run(ones * k) for k in range(4)]
    assert (tail == 2).all()
    assert [x[-1] for x in others] == [0, 2, 4, 6]
    address = others.pop().ctypes.data
    blocker = np.empty_like(ones)  # It would get that memory, had the allocator got it back.
    assert blocker.ctypes.data != address
    again = run(ones)
    assert (again.ctypes.data, again.flags.writeable) == (address, True)


def test_sizes_that_grow_and_shrink():
    run, rng = eqsat.optimize(eqsat.parse(FIFTH_POWER)).compile(), np.random.default_rng(0)
    for n in [3, 4, 5, 60, 61, 70, 90, 2, 0, 130]:
        x = rng.integers(-1, 2, (n, n))
        actual = run(x.astype("f4"), np.zeros((n, n), "f4"))
        np.testing.assert_array_equal(actual, np.linalg.matrix_power(x, 5))


@pytest.mark.parametrize(("m", "n", "passes"), [(6, 3, True), (7, 3, False), (2, 0, False)])
def test_conditions_as_code(m, n, passes):
    a, b = sizes.symbol("0/it's").expr, sizes.symbol("b").expr
    test = conjunction([sizes.truth_equal(a % b, 0), sizes.truth_at_most(a // 2, b), 1])
    assert test({"0/it's": m, "b": n}) is passes
