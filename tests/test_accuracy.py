"""Long sums stay accurate, and float products keep their order, on every back end."""

import numpy as np
import pytest

import eqsat

BACKENDS = ["native", "numpy", "reference"]


def wild_factors(shape, dtype=np.float32):
    """Factors whose running product stays in range, though that of every other one does not."""
    factors = np.random.default_rng(0).uniform(0.99, 1.01, shape)
    huge = float(np.finfo(dtype).max) ** 0.6
    factors[..., 0::2] *= huge
    factors[..., 1::2] /= huge
    return factors.astype(dtype)


@pytest.mark.parametrize("backend", [*BACKENDS, "jax"])
@pytest.mark.parametrize("numerics", ["strict", "fast"])
def test_a_product_is_taken_in_order(backend, numerics):
    if backend == "jax":
        pytest.importorskip("jax")
    x = wild_factors((3, 40_000))
    x[1, 1] = 0
    rows = eqsat.jit(lambda x: x.prod(1), backend=backend, numerics=numerics)(x)
    np.testing.assert_array_equal(rows, x.prod(1))
    assert np.isfinite(rows).all() and rows[1] == 0


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("length", [5, 9, 64, 65, 4099])
def test_a_running_product_is_taken_in_order(backend, length):
    x = wild_factors((2, length)).T.copy()
    running = eqsat.jit(lambda x: np.cumprod(x, 0), backend=backend)(x)
    np.testing.assert_array_equal(running, np.cumprod(x, 0))


def test_a_scan_in_mlir_multiplies_in_order():
    program = eqsat.parse("""
func.func @main(%x: tensor<?x100xf64>, %acc: tensor<?xf64>) -> tensor<?x100xf64> {
  %y:2 = iree_linalg_ext.scan dimension(1) inclusive(true)
      ins(%x : tensor<?x100xf64>) outs(%x, %acc : tensor<?x100xf64>, tensor<?xf64>) {
  ^bb0(%a: f64, %b: f64):
    %c = arith.mulf %a, %b : f64
    iree_linalg_ext.yield %c : f64
  } -> tensor<?x100xf64>, tensor<?xf64>
  return %y#0 : tensor<?x100xf64>
}""")
    x = wild_factors((3, 100), np.float64)
    running = eqsat.optimize(program).compile()(x, np.ones(3))
    np.testing.assert_array_equal(running, np.cumprod(x, 1))
