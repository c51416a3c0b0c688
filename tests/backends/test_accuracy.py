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


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 1), (0, 2)])
@np.errstate(all="ignore")
def test_a_product_follows_memory_as_numpy_does(axis):
    def products(x, narrow):
        return x.transpose(2, 0, 1).prod(axis), narrow.prod(0), narrow.prod(1), narrow.T.prod(0)

    x, narrow = wild_factors((3, 5, 4)), np.float16([[300, 300, 0.001]] * 2 + [[0.001, 1, 1]])
    compiled = eqsat.jit(products, backend="reference")
    for actual, wanted in zip(compiled(x, narrow), products(x, narrow)):
        np.testing.assert_array_equal(actual, wanted, strict=True)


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


LONG_SUMS = {
    "gram": ((1_000_000, 8), lambda a: a.T @ a),
    "vector by matrix": ((500_000, 16), lambda a: a[:, 0] @ a),
    "matrix by vector": ((4, 1_000_000), lambda a: a @ a[0]),
    "rows": ((20, 300_000), lambda a: a @ a.T),
    "two axes": ((100_000, 9, 11), lambda a: np.einsum("kil,kjl->ij", a[..., :10], a[..., 1:])),
    "batch": ((2, 400_000, 12), lambda a: a.transpose(0, 2, 1) @ a),
}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", LONG_SUMS)
def test_a_long_sum_of_products_is_accurate(name, backend):
    shape, function = LONG_SUMS[name]
    compiled = eqsat.jit(function, backend=backend)
    # Equal terms all round the same way, which is the worst case.
    for a in np.random.default_rng(0).random(shape, np.float32), np.full(shape, 0.3, np.float32):
        np.testing.assert_allclose(compiled(a), function(a.astype(np.float64)), rtol=1e-5)


def test_a_long_f64_sum_of_products_goes_by_blocks_too():
    a = np.full((1_000_000, 4), 0.3)
    np.testing.assert_allclose(eqsat.jit(lambda a: a.T @ a)(a), 0.3 * 0.3 * 1e6, rtol=2e-13)


def test_jax_sums_past_the_last_odd_f32():
    pytest.importorskip("jax")
    gram = eqsat.jit(lambda a: a.T @ a, backend="jax")(np.ones((17_000_002, 2), np.float32))
    np.testing.assert_allclose(gram, 17_000_002, rtol=1e-6)


GRAM = """
func.func @main(%a: tensor<?x4xTYPE>, %out: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %gram = linalg.matmul indexing_maps = [
      affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, j)>,
      affine_map<(i, j, k) -> (i, j)>]
    ins(%a, %a : tensor<?x4xTYPE>, tensor<?x4xTYPE>) outs(%out : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %gram : tensor<4x4xf32>
}"""


@pytest.mark.parametrize(("kind", "dtype"), [("f32", np.float32), ("f16", np.float16)])
def test_a_dynamic_sum_of_ones_goes_past_the_last_odd_f32(kind, dtype):
    run = eqsat.optimize(eqsat.parse(GRAM.replace("TYPE", kind))).compile(check_bounds=True)
    for rows in 0, 1, 4096, 4097, 20_000, 17_000_000:
        assert (run(np.ones((rows, 4), dtype), np.full((4, 4), 2, np.float32)) == rows + 2).all()
    zeros = run(np.zeros((0, 4), dtype), np.full((4, 4), -0.0, np.float32))
    assert np.signbit(zeros).all()
