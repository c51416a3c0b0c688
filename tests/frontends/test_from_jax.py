"""Programs from JAX functions agree with those functions."""

import numpy as np
import pytest

import eqsat

jax = pytest.importorskip("jax")
jnp = jax.numpy
rng = np.random.default_rng(0)


def draw(*shape):
    return rng.normal(size=shape).astype(np.float32)


def check(function, *args):
    run = eqsat.optimize(eqsat.from_jax(function, *args)).compile()
    actual = run(*jax.tree.leaves(args))
    with jax.default_device("cpu"):  # A GPU has no integer convolution.
        expected = jax.tree.leaves(jax.jit(function)(*args))
    for a, b in zip(jax.tree.leaves(actual), expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True)


def test_arguments_are_all_the_leaves_in_order():
    def f(params, unused, x, scale):
        y = jax.nn.softmax(x @ params["w"] + params["b"]) * scale
        return {"y": y, "best": y.argmax(-1)}

    check(
        f, {"w": draw(4, 3), "b": jnp.asarray(draw(3)), "spare": draw(2)}, draw(5), draw(2, 4), 0.5
    )


def test_captured_arrays_lookups_and_convolutions():
    table, kernel = draw(300, 20), draw(4, 2, 3, 3)

    def f(ids):
        image = jnp.asarray(table)[ids][None]
        return jax.nn.relu(jax.lax.conv(image, kernel, (2, 1), "SAME")).mean((2, 3))

    check(f, rng.integers(0, 300, (2, 6)).astype(np.int32))


def test_a_gradient():
    check(jax.grad(lambda w, x: (jnp.tanh(x @ w)[1:] ** 2).sum()), draw(4, 3), draw(5, 4))


def test_64_bit_examples_are_not_narrowed():
    program = eqsat.from_jax(lambda x: x + 1e-12, jax.ShapeDtypeStruct((1,), np.float64))
    assert eqsat.evaluate(program, np.ones(1))[0] == 1 + 1e-12


def test_a_branch_on_data_is_an_error():
    with pytest.raises(eqsat.Error, match="JAX cannot trace"):
        eqsat.from_jax(lambda x: x if x.sum() > 0 else -x, draw(2))


@pytest.mark.parametrize("kind", ["i1", "u1", "i4", "u4"])
@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_an_index_out_of_bounds_does_what_it_does_in_jax(mode, kind):
    at = np.array([-7, -1, 2, 4, 99]).astype(kind)
    check(lambda x, at: (jnp.take(x, at, 0, mode=mode), x[at]), draw(4, 3), at)


def test_a_callback_is_an_error():
    with pytest.raises(eqsat.Error, match="JAX cannot trace"):
        eqsat.from_jax(lambda x: jax.pure_callback(np.sin, x, x), draw(2))


def test_unsigned_and_boolean_factors_keep_their_values():
    def f(u, s, mask):
        wide = {"preferred_element_type": jnp.int32}
        return (
            jax.lax.dot(u, u.T, **wide),
            jax.lax.dot(u, s.T, **wide),
            jax.lax.dot(mask, mask.T, **wide),
            jax.lax.dot(u, u.T, preferred_element_type=jnp.float32),
            u.astype(jnp.int32) @ s.T.astype(jnp.int32),
            jax.lax.conv(u[None, None], u[None, None, :, :2], (1, 1), "SAME", **wide),
        )

    u = np.uint8([[3, 130, 250], [127, 128, 255]])
    check(f, u, u.view(np.int8), u > 127)
