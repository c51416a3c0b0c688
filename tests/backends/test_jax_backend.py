"""The JAX back end under JAX's transformations, against the same function written in JAX."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eqsat

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings("error:.*requested dtype")
rng = np.random.default_rng(0)
X, W = (rng.normal(size=shape).astype(np.float32) for shape in [(4, 8), (8, 3)])


def compiled(function, *args):
    return eqsat.jit(function).optimize(*args).compile("jax")


def layer(np, x, w):
    h = np.pad(np.maximum(x @ w, 0.1), 1)[::-1]
    e = np.exp(h - h.max(1, keepdims=True))
    return (np.tanh(e / e.sum(1, keepdims=True)) * h).sum()


def widened(np, x, w):
    """With f64 and i64 inside, as exported layer norms and lookups have."""
    return layer(np, x.astype(float)[np.array([3, 0, 0, 1])], w).astype(np.float32)


TRANSFORMS = {
    "jit": jax.jit,
    "grad": lambda f: jax.grad(f, 1),
    "jit of grad": lambda f: jax.jit(jax.grad(f)),
    "grad of jit": lambda f: jax.grad(jax.jit(f)),
    "second derivative": lambda f: jax.grad(lambda x, w: jax.grad(f)(x, w).sum()),
    "vmap of grad": lambda f: lambda x, w: jax.vmap(jax.grad(f), (0, None))(jnp.stack([x, -x]), w),
}


@pytest.mark.parametrize("function", [layer, widened])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transformations(transform, function):
    run = compiled(lambda x, w: function(np, x, w), X, W)
    with jax.enable_x64(True):
        expected = jax.jit(transform(lambda x, w: function(jnp, x, w)))(X, W)
    np.testing.assert_allclose(transform(run)(X, W), expected, rtol=1e-4, atol=1e-5, strict=True)


def test_gradient_of_convolution():
    w = W[0]
    run = compiled(lambda x, w: (sliding_window_view(x, 3, 1) @ w).sum(), X, w)
    expected = [X[:, k : k + 6].sum() for k in range(3)]
    np.testing.assert_allclose(jax.grad(run, 1)(X, w), expected, rtol=1e-5)


def test_f64_inside_is_not_narrowed_under_jit():
    x = np.ones(2, np.float32)
    near_one = 1 + np.array([1, 2]) * 2.0**-40
    run = compiled(lambda x: (x * near_one - x).astype("f4"), x)
    tiny = [2.0**-40, 2.0**-39]
    assert jax.jit(run)(x).tolist() == tiny
    assert jax.jit(jax.grad(lambda x: run(x).prod() * 2.0**79))(x).tolist() == [1, 1]


def test_64_bit_arguments_and_results_need_x64_under_jit():
    takes = compiled(lambda x: x.astype("f4"), np.ones(2))
    gives = compiled(lambda x: x.astype("i8") << 40, X)
    for run, x in (takes, np.ones(2)), (gives, X):
        with pytest.raises(eqsat.Error, match="jax_enable_x64"):
            jax.jit(run)(x)
        with jax.enable_x64(True):
            np.testing.assert_array_equal(jax.jit(run)(x), run(x), strict=True)


def test_sizes_are_checked_under_jit():
    program = eqsat.parse("""
      func.func @main(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
        %y = tensor.extract_slice %x[1] [%n] [1] : tensor<?xf32> to tensor<?xf32>
        return %y : tensor<?xf32>
      }""")
    run = eqsat.optimize(program).compile("jax")
    np.testing.assert_array_equal(jax.jit(run, static_argnums=1)(X[0], 3), X[0, 1:4])
    with pytest.raises(eqsat.Error):
        jax.jit(run, static_argnums=1)(X[0], 8)
    with pytest.raises(eqsat.Error, match="static_argnums"), jax.enable_x64(True):
        jax.jit(run)(X[0], 3)


SHARDED = """
import jax, numpy as np, eqsat
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

rng = np.random.default_rng(0)
x, w = rng.normal(size=(8, 6)).astype("f4"), rng.normal(size=(6, 4)).astype("f4")
f = lambda x: np.tanh(x @ w) - x.mean()
run = eqsat.jit(f).optimize(x).compile("jax")
rows = NamedSharding(Mesh(np.array(jax.devices("cpu")), ["rows"]), P("rows"))
for y in run(jax.device_put(x, rows)), jax.jit(run, in_shardings=rows)(x):
    np.testing.assert_allclose(y, f(x), atol=1e-5)
    print([shard.data.shape for shard in y.addressable_shards])
"""


def test_runs_sharded_over_two_devices():
    environment = {**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    output = subprocess.check_output([sys.executable, "-c", SHARDED], env=environment, text=True)
    assert output.splitlines() == ["[(4, 4), (4, 4)]"] * 2


@pytest.mark.parametrize(("dtype", "kind"), [("bf16", jnp.bfloat16), ("f16", "f2"), ("f32", "f4")])
def test_a_whole_power_keeps_the_sign_of_an_odd_exponent(dtype, kind):
    program = eqsat.parse(f"%y = math.fpowi %x, %n : tensor<5x{dtype}>, tensor<5xi32>")
    x, n = np.array([-1, -1, -1, -1, -2], kind), np.int32([257, 2049, 2**24 + 1, 2**24, -3])
    assert eqsat.optimize(program).compile("jax")(x, n).tolist() == [-1, -1, -1, 1, -0.125]


@pytest.mark.parametrize(("dtype", "kind"), [("bf16", jnp.bfloat16), ("f32", "f4"), ("f64", "f8")])
def test_exp2_of_a_whole_number_is_exact(dtype, kind):
    run = eqsat.optimize(eqsat.parse(f"%y = math.exp2 %x : tensor<?x{dtype}>")).compile("jax")
    powers = range(-126, 128)
    assert run(np.array(powers, kind)).tolist() == [2.0**k for k in powers]


@pytest.mark.parametrize("kind", [jnp.bfloat16, np.float16])
def test_16_bit_values_are_rounded(kind):
    x = np.float32([70000, 2049, 2051, 257, 259, 2.0**-20, -0.0, np.nan])
    there_and_back = compiled(lambda x: x.astype(kind).astype("f4"), x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(jax.jit(there_and_back)(x), x.astype(kind).astype("f4"))
    big, small = np.array([4096], kind), np.array([1], kind)
    assert compiled(lambda a, b: (a + b).astype("f4") - 4096, big, small)(big, small) == 0


def test_exp2_at_the_ends_of_its_range():
    run = eqsat.optimize(eqsat.parse("%y = math.exp2 %x : tensor<?xf32>")).compile("jax")
    x = np.float32([-np.inf, -200, -125.5, 0.3, 127.9, 128, np.inf, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(run(x), np.exp2(x), rtol=3e-7)
    slope = jax.grad(lambda x: run(x).sum())(x[3:4])
    np.testing.assert_allclose(slope, np.log(2) * np.exp2(x[3:4]), rtol=1e-6)


def looked_up(x, rows):
    return np.tanh(x[rows, 1:]) + np.arange(len(rows), dtype="f4")[:, None]


@pytest.mark.parametrize("shapes", [("4, 8", "3"), ("n, 8", "k")])
def test_jax_export_serializes_it(shapes):
    pytest.importorskip("flatbuffers")
    rows, scope = np.int32([2, 0, -1]), jax.export.SymbolicScope()
    run = eqsat.jit(looked_up, dynamic={0: [0], 1: [0]}).optimize(X, rows).compile("jax")
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), x.dtype)
        for shape, x in zip(shapes, (X, rows))
    ]
    stored = jax.export.export(jax.jit(run))(*specs).serialize()
    for args in [(X, rows), *[(X[:3], rows[:2])] * ("k" in shapes)]:
        np.testing.assert_allclose(
            jax.export.deserialize(stored).call(*args), looked_up(*args), 1e-5
        )


def test_checkify_sees_a_bad_index_under_transformations():
    from jax.experimental import checkify

    run = compiled(looked_up, X, np.int32([0]))
    checked = checkify.checkify(jax.jit(jax.vmap(run, (None, 0))))
    assert checked(X, np.int32([[1], [2]]))[0].get() is None
    assert "out of bounds" in checked(X, np.int32([[1], [9]]))[0].get()


def test_a_check_in_a_fold_raises_where_shapes_change():
    program = eqsat.parse("""
      func.func @main(%x: tensor<3xi32>, %n: index) -> tensor<i32> {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %start = arith.constant dense<600> : tensor<i32>
        %y = scf.for %i = %c1 to %n step %c1 iter_args(%so_far = %start) -> tensor<i32> {
          %part = tensor.extract_slice %x[0] [%i] [1] : tensor<3xi32> to tensor<?xi32>
          %next = linalg.reduce ins(%part : tensor<?xi32>) outs(%so_far : tensor<i32>)
            dimensions = [0] (%by : i32, %whole : i32) {
              %share = arith.divsi %whole, %by : i32
              linalg.yield %share : i32
            }
          scf.yield %next : tensor<i32>
        }
        return %y : tensor<i32>
      }""")
    run = eqsat.optimize(program).compile("jax")
    assert run(np.int32([2, 5, 0]), 3) == 600 // 2 // 2 // 5
    with pytest.raises(eqsat.Error, match="zero"):
        run(np.int32([2, 5, 0]), 4)


@pytest.mark.parametrize("x", [X, (9 * X).astype("i4")], ids=["float", "integer"])
@pytest.mark.parametrize("function", [np.add, np.maximum])
def test_a_plain_scan_is_no_loop(function, x):
    run = compiled(lambda x: function.accumulate(x, 1, x.dtype), x)
    assert "while" not in jax.jit(run).lower(x).as_text()
    np.testing.assert_allclose(run(x), function.accumulate(x, 1), atol=1e-6)


def test_a_scan_is_exported_with_a_symbolic_length():
    run = eqsat.jit(lambda x: np.cumsum(x, 0), dynamic={0: [0]}).optimize(X).compile("jax")
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 8"), X.dtype)
    found = jax.export.export(jax.jit(run))(spec).call(X[:3])
    np.testing.assert_allclose(found, np.cumsum(X[:3], 0), atol=1e-6)
