"""JAX's loops, branches, sorts, scatters and random numbers agree with JAX."""

import numpy as np
import pytest

import eqsat
from eqsat.ir.movement import Gather
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sorting import Sort
from eqsat.ir.tensor import walk

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
rng = np.random.default_rng(0)
X = rng.normal(size=(5, 4)).astype(np.float32)
ODD = np.array([[0.0, np.nan, -0.0, 1, -np.inf, 1, -np.nan, 0.0, 3]], np.float32)
AT = np.array([3, 0, 9, 3, -1, -7], np.int32)
BYTES = np.array([200, 3, 129, 3, 77, 255], np.uint8)
KEY = jax.random.key(7)


def pooled(x):
    return lax.reduce_window(x, -np.inf, lax.max, (2, 3), (2, 1), "SAME").sum()


def largest_first(x):
    def step(c):
        return c[0] + 2, c[1].at[c[0]].mul(2.0)

    return lax.while_loop(lambda c: c[1].sum() < 9 - c[0], step, (0, abs(x[0]) / 4))


def factorizations(a):
    la = jnp.linalg
    return la.solve(a, a.T), la.qr(a[:, :3]), la.cholesky(a @ a.T), la.svdvals(a), la.eigvalsh(a)


CASES = {
    "scan": (lambda x: lax.scan(lambda c, r: (c + r, c * r), x[0], x, reverse=True), X),
    "while": (largest_first, X),
    "fori": (lambda n, x: lax.fori_loop(1, n, lambda i, a: a.at[i].add(a[i - 1]), x), 4, X),
    "nested": (lambda x: lax.map(lambda r: lax.fori_loop(0, 3, lambda i, s: s * r[i], 1.0), x), X),
    "cond": (lambda x: lax.map(lambda r: lax.cond(r[0] > 0, jnp.sin, jnp.cumsum, r), x), X),
    "switch": (lambda at: lax.map(lambda i: lax.switch(i, [abs, jnp.square, jnp.sign], i), at), AT),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x), jnp.argsort(x, descending=True)), ODD),
    "lexsort": (lambda a, b: jnp.lexsort((a, b)), AT.astype(np.float32), BYTES),
    "top_k": (lambda x, b: (lax.top_k(x, 4), lax.top_k(b, 3)), ODD, BYTES),
    "scatter": (
        lambda x, at, b: (x.at[at].add(1.5), b.at[at].max(b), x.at[at, 1].min(0)),
        X,
        AT,
        BYTES,
    ),
    "batched": (jax.vmap(lambda r, i: r.at[i].set(7.0)), X, AT[:5]),
    "update": (lambda x, i: lax.dynamic_update_slice(x, -x[:2, :3], (i, i)), X, 2),
    "totals": (
        lambda x, b: (lax.cumsum(x, 1), lax.cummax(b, reverse=True), lax.cumlogsumexp(x)),
        X,
        BYTES,
    ),
    "pooling": (jax.value_and_grad(pooled), X),
    "unsigned reverse": (lambda b: b[::-1], BYTES),
    "complex": (
        lambda z: lax.fori_loop(0, 2, lambda i, a: a.at[AT].mul(z[i]) + 1j, z),
        X + X[::-1] * 1j,
    ),
    "fft": (lambda x: jnp.fft.irfft2(jnp.fft.rfft2(x) * 2j, x.shape), X),
    "linalg": (factorizations, X[:4] + 4 * np.eye(4, dtype=np.float32)),
    "keys": (lambda k: jax.random.bits(jax.random.split(k)[1], (5,)), KEY),
    "inner key": (lambda n: jax.random.uniform(jax.random.fold_in(jax.random.key(3), n), (4,)), 5),
}
EXACT = "sort", "top_k", "keys", "inner key"


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_jax(name):
    function, *args = CASES[name]
    actual = eqsat.jax_jit(function)(*args)
    with jax.default_matmul_precision("highest"):  # A GPU's default has 11 bits.
        expected = jax.jit(function)(*args)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True)
        assert name not in EXACT or a.tobytes() == np.asarray(b).tobytes()


def kinds(name):
    return {type(x) for x in walk(eqsat.from_jax(*CASES[name]).roots)}


def test_each_is_read_as_the_op_that_it_is():
    assert kinds("scan").isdisjoint([Gather, Scatter])
    assert Scan in kinds("totals") and Sort in kinds("sort") and Scatter in kinds("update")


def test_jax_jit_keeps_pytrees_and_traces_once_for_each_signature():
    traces = []

    @eqsat.jax_jit(static_argnames="rate", numerics="fast")
    def step(params, x, rate, key=None):
        traces.append(rate)
        grads = jax.grad(lambda p: (jnp.tanh(x @ p["w"]) ** 2).sum())(params)
        return {"w": params["w"] - rate * grads["w"], "none": None}, jax.random.split(key)[0]

    params = {"w": X.T[:, :2]}
    step(params, X, 0.5, key=KEY)
    new, key = step(params, -X, 0.5, key=KEY)
    assert traces == [0.5]
    expected, next_key = step.__wrapped__(params, -X, 0.5, KEY)
    np.testing.assert_allclose(new["w"], expected["w"], rtol=1e-4, atol=1e-5)
    assert new["none"] is None and key == next_key
    with pytest.raises(eqsat.Error, match="static argument of step must be hashable"):
        step(params, X, [0.5], KEY)
