"""What JAX source calls in place of the `primitives` that `jax.numpy` cannot run as they are.

A standalone module carries those that it calls.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify

from eqsat.ir.primitives import signed


def checked(ok: Any, value: Any, message: str) -> Any:
    """XLA cannot raise, so this does nothing except under `checkify`."""
    checkify.debug_check(jnp.all(ok), message.replace("{", "{{").replace("}", "}}"))
    return value


def gather(table: Any, *index: Any) -> Any:
    for at, extent in zip(index, table.shape):
        checked((at >= 0) & (at < extent), at, "index out of bounds")
    if not table.size:
        return jnp.zeros(jnp.broadcast_shapes(*(at.shape for at in index)), table.dtype)
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def inserted(dest: Any, where: Any, x: Any) -> Any:
    where = where if isinstance(where, tuple) else (where,)
    spans = [part.indices(n) for part, n in zip(where, dest.shape)]
    if all(step == 1 for _, _, step in spans):
        return jax.lax.dynamic_update_slice(dest, x, [start for start, _, _ in spans])
    return dest.at[where].set(x)


def viewed(x: Any, dtype: Any) -> Any:
    with jax.enable_x64(True):
        return x.view(dtype)


def to_integer(x: Any, dtype: str) -> Any:
    return x.astype(dtype)


def to_float(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def whole_power(base: Any, exponent: Any) -> Any:
    """The sign is set apart, since a float may not hold the exponent's last bit."""
    base, exponent = base.astype(jnp.promote_types(base.dtype, "float32")), signed(exponent)
    size = jnp.power(abs(base), exponent.astype(base.dtype))
    return jnp.where(exponent & 1, jnp.copysign(size, base), size)


def float_sum(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    return init + jnp.sum(x, axes)


def float_product(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    return reduce_in_order(lambda term, so_far: [so_far * term], (x,), axes, (init,))[0]


def long_product(spec: str, a: Any, b: Any, most: int) -> Any:
    """XLA may add all terms in one chain, so a sum of more than `most` goes by blocks."""
    left, right, out = spec.replace("->", ",").split(",")
    summed = {k: n for k, n in zip(left, a.shape) if k not in out}
    if math.prod(summed.values()) <= most:
        return jnp.einsum(spec, a, b, precision="highest")
    label = max(summed, key=summed.__getitem__)
    blocks = min(summed[label], -(-math.prod(summed.values()) // most))

    def split(x: Any, axis: int) -> Any:
        x = jnp.pad(x, [(0, -n % blocks * (k == axis)) for k, n in enumerate(x.shape)])
        return x.reshape(*x.shape[:axis], blocks, x.shape[axis] // blocks, *x.shape[axis + 1 :])

    spec = f"{left},{right}->".replace(label, "Z" + label) + "Z" + out
    a, b = split(a, left.index(label)), split(b, right.index(label))
    return jnp.einsum(spec, a, b, precision="highest").sum(0)


def float_max(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    return jnp.maximum(init, jnp.max(x, axes, initial=-math.inf))


def float_min(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    return jnp.minimum(init, jnp.min(x, axes, initial=math.inf))


def reduce_in_order(step: Any, xs: Any, axes: tuple[int, ...], accumulators: Any) -> Any:
    shape, count = accumulators[0].shape, math.prod(xs[0].shape[axis] for axis in axes)
    xs = [jnp.moveaxis(x, axes, range(len(axes))).reshape((count, *shape)) for x in xs]

    def advance(values: Any, items: Any) -> Any:
        return tuple(jnp.broadcast_to(value, shape) for value in step(*items, *values)), None

    return jax.lax.scan(advance, accumulators, xs)[0]


def convolve(image: Any, kernel: Any, strides: Any, dilations: Any) -> Any:
    groups = image.shape[1] // kernel.shape[1]
    return jax.lax.conv_general_dilated(
        image, kernel, strides, "VALID", None, dilations, None, groups, precision="highest"
    )


def with_64_bits(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep 64-bit values inside `function` and its gradients, where JAX would narrow them."""

    def call(*args: Any) -> Any:
        with jax.enable_x64(True):
            return jax.jit(function)(*args)

    def pull_back(args: Any, cotangents: Any) -> Any:
        return jax.vjp(function, *args)[1](cotangents)

    wide = jax.custom_vjp(call)
    wide.defvjp(lambda *args: (wide(*args), args), lambda *both: with_64_bits(pull_back)(*both))

    def enter(*args: Any) -> Any:
        with jax.enable_x64(True):
            args = tuple(jnp.asarray(x) if hasattr(x, "dtype") else x for x in args)
        return wide(*args)

    return call if jax.config.jax_enable_x64 else enter
