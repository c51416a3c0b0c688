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


def require_all(ok: Any, message: str) -> None:
    """XLA cannot raise, so this does nothing except under `checkify`."""
    checkify.debug_check(jnp.all(ok), message.replace("{", "{{").replace("}", "}}"))


def checked(ok: Any, value: Any, message: str) -> Any:
    require_all(ok, message)
    is_lower = value is not None and jnp.ndim(ok) > jnp.ndim(value)
    return jnp.broadcast_to(value, jnp.shape(ok)) if is_lower else value


def is_inside(index: Any, extent: Any) -> Any:
    return (index >= 0) & (index < jnp.asarray(extent))  # The extent may be symbolic.


def gather(table: Any, *index: Any) -> Any:
    for at, extent in zip(index, table.shape):
        require_all(is_inside(at, extent), "index out of bounds")
    if table.size == 0:
        return jnp.zeros(jnp.broadcast_shapes(*(at.shape for at in index)), table.dtype)
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def take_along(table: Any, index: Any, axis: int) -> Any:
    """Whole rows, or whatever lies around `axis`."""
    require_all(is_inside(index, table.shape[axis]), "index out of bounds")
    if table.size == 0:
        return jnp.zeros(table.shape[:axis] + index.shape + table.shape[axis + 1 :], table.dtype)
    where = jnp.asarray(table).at[(slice(None),) * axis + (index,)]
    return where.get(mode="clip", wrap_negative_indices=False)


def take_each(x: Any, shape: tuple[int, ...], *indices: tuple[Any, tuple[int, ...]]) -> Any:
    """Read each axis of `x` at an index that varies along its own axes of the result."""
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    for axis, (index, along) in reversed(list(enumerate(indices))):
        x = take_along(x, jnp.reshape(index, [shape[k] for k in along]), axis)
    order = [k for _, along in indices for k in along]
    x = x.transpose(sorted(range(len(order)), key=order.__getitem__))
    return jnp.broadcast_to(x.reshape([n if k in order else 1 for k, n in enumerate(shape)]), shape)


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
    """XLA drops a cast to 16 bits that a widening follows, but it keeps `reduce_precision`."""
    narrow = jnp.finfo(dtype)
    if narrow.bits == 16 and jnp.issubdtype(x.dtype, jnp.floating):
        rounded = jax.lax.reduce_precision(x, narrow.nexp, narrow.nmant)
        x = jnp.where(abs(x) < float(narrow.tiny), x, rounded)  # That flushes subnormals.
    return x.astype(dtype)


def power_of_two(x: Any) -> Any:
    """`jnp.exp2` rounds x times ln 2, and a GPU's `pow` is inexact even at whole numbers."""
    wide = x.astype(jnp.promote_types(x.dtype, "float32"))
    info = jnp.finfo(wide.dtype)
    whole = jnp.clip(jnp.round(jax.lax.stop_gradient(wide)), info.minexp, info.maxexp - 1)
    bits = (whole.astype(f"int{info.bits}") + (info.maxexp - 1)) << info.nmant
    return (jnp.power(2, wide - whole) * bits.view(wide.dtype)).astype(x.dtype)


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
    if not exceeds(math.prod(summed.values()), most):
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


def pooled(how: str, image: Any, taps: Any, strides: Any, dilations: Any) -> Any:
    start, combine = {"addf": (0.0, jax.lax.add), "maximumf": (-math.inf, jax.lax.max)}[how]
    taps, strides, dilations = ((1, 1, *each) for each in (taps, strides, dilations))
    return jax.lax.reduce_window(image, start, combine, taps, strides, "VALID", None, dilations)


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


def op_by_op(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose shapes change as it runs, and which XLA therefore cannot compile."""

    def call(*args: Any) -> Any:
        with jax.enable_x64(True):
            return function(*map(jnp.asarray, args))

    return call


def staged_loop(count: Any, carried: Any, body: Any, test: Any = None) -> Any:
    if test is None:
        return jax.lax.fori_loop(0, count, lambda i, xs: tuple(body(i, *xs)), carried)

    def goes_on(trip: Any, xs: Any) -> Any:
        is_due = True if count is None else trip < count
        return jax.lax.cond(is_due, lambda: test(trip, *xs)[0], lambda: jnp.bool_(False))

    def advance(state: Any) -> Any:
        trip, xs = state[0] + 1, tuple(body(state[0], *state[1]))
        return trip, xs, goes_on(trip, xs)

    first = jnp.int64(0)
    return jax.lax.while_loop(lambda s: s[2], advance, (first, carried, goes_on(first, carried)))[1]


def staged_branch(test: Any, then: Any, otherwise: Any) -> Any:
    return jax.lax.cond(test, then, otherwise)


def exceeds(a: Any, b: Any) -> bool:
    """Whether `a > b` is known. Of symbolic sizes, it is not."""
    return not jax.export.is_symbolic_dim(a - b) and bool(a > b)


def spanned_by(shape: Any, steps: Any) -> Any:
    return [jax.core.max_dim(0, (n - 1) * k + 1) if k != 1 else n for n, k in zip(shape, steps)]


def window_at(x: Any, starts: Any, shape: Any, steps: Any) -> Any:
    """A slice whose starts are not known while tracing."""
    spanned = spanned_by(shape, steps)
    if any(map(exceeds, spanned, x.shape)):  # Then no call reaches it.
        return jnp.zeros(shape, x.dtype)
    for axis, (start, n, step) in enumerate(zip(starts, shape, steps)):
        if jax.export.is_symbolic_dim(x.shape[axis] - n):  # JAX could not prove that it fits.
            x = take_along(x, jnp.asarray(start) + jnp.arange(n) * step, axis)
        elif step != 1 or n != x.shape[axis]:
            x = jax.lax.dynamic_slice_in_dim(x, jnp.asarray(start), spanned[axis], axis)
            x = jax.lax.slice_in_dim(x, 0, spanned[axis], step, axis)
    return x


def inserted_at(dest: Any, starts: Any, steps: Any, x: Any) -> Any:
    spanned = spanned_by(x.shape, steps)
    if any(map(exceeds, spanned, dest.shape)):
        return dest
    if any(jax.export.is_symbolic_dim(n - m) for n, m in zip(x.shape, dest.shape)):
        lines = (jnp.asarray(a) + jnp.arange(n) * k for a, n, k in zip(starts, x.shape, steps))
        return jnp.asarray(dest).at[jnp.ix_(*lines)].set(x)
    if list(x.shape) != spanned:
        block = window_at(dest, starts, spanned, [1] * x.ndim)
        x = block.at[tuple(slice(None, None, step) for step in steps)].set(x)
    return jax.lax.dynamic_update_slice(dest, x, [jnp.asarray(at, "int64") for at in starts])


def scatter_rows(step: Any, axes: tuple[int, ...], dest: Any, indices: Any, updates: Any) -> Any:
    """`step` names a method of `.at`, or is a function from an update and the old to [new]."""
    dest, (count, *window) = jnp.asarray(dest), updates.shape
    strides = [math.prod(dest.shape[axis + 1 :]) for axis in range(dest.ndim)]
    inside, starts = jnp.ones(count, bool), jnp.zeros(count, "int64")
    for axis, at in zip(axes, indices):
        inside &= is_inside(at, dest.shape[axis] - window[axis] + 1)
        starts += at * strides[axis]
    if dest.size == 0 or updates.size == 0:
        return dest
    offsets = sum(i * stride for i, stride in zip(jnp.indices(window, sparse=True), strides))
    places = jnp.where(inside, starts, dest.size)[:, None] + jnp.ravel(offsets + jnp.int64(0))
    values = jnp.reshape(updates, places.shape)
    if isinstance(step, str):
        return getattr(dest.ravel().at[places], step)(values, mode="drop").reshape(dest.shape)

    def write(row: Any, flat: Any) -> Any:
        def combined() -> Any:
            return flat.at[places[row]].set(step(values[row], flat[places[row]])[0])

        return jax.lax.cond(inside[row], combined, lambda: flat)

    return jax.lax.fori_loop(0, count, write, dest.ravel()).reshape(dest.shape)


def scan_in_order(step: Any, xs: Any, axis: int, accumulators: Any, result: int) -> Any:
    """`step` is as for a scatter. A plain scan goes as a tree, or a GPU would launch each step."""
    if isinstance(step, str):
        combine = getattr(jnp, {"max": "maximum", "min": "minimum"}.get(step, step))
        if isinstance(xs[0].shape[axis], int):
            running = jax.lax.associative_scan(combine, jnp.asarray(xs[0]), axis=axis)
            return combine(jnp.expand_dims(accumulators[0], axis), running)
        return scan_in_order(lambda x, total: [combine(total, x)], xs, axis, accumulators, result)

    def advance(values: Any, items: Any) -> Any:
        new = tuple(jnp.broadcast_to(x, accumulators[0].shape) for x in step(*items, *values))
        return new, new[result]

    lines = [jnp.moveaxis(x, axis, 0) for x in xs]
    return jnp.moveaxis(jax.lax.scan(advance, accumulators, lines)[1], 0, axis)


def sort_key(x: Any, descending: bool, is_unsigned: bool) -> Any:
    """Integers in the order wanted. The two zeros are equal, and NaN is the largest float."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        bits = jnp.asarray(jax.lax.stop_gradient(x)).view(f"i{x.dtype.itemsize}")
        size = bits & (largest := jnp.iinfo(bits.dtype).max)
        x = jnp.where(jnp.isnan(x), largest, jnp.where(bits < 0, -size, size))
    elif is_unsigned and x.dtype != bool:
        x = x.view(f"u{x.dtype.itemsize}")
    return ~x if descending else x


def sorted_positions(axis: int, orders: Any, *keys: Any) -> Any:
    lines = [sort_key(x, *order) for x, order in zip(keys, orders)]
    return jnp.lexsort(lines[::-1], axis).astype("int64")


def ranked_positions(axis: int, order: Any, start: int, count: int, x: Any) -> Any:
    return jax.lax.slice_in_dim(sorted_positions(axis, [order], x), start, start + count, 1, axis)


def ranked_values(axis: int, order: Any, start: int, count: int, x: Any) -> Any:
    return jnp.take_along_axis(x, ranked_positions(axis, order, start, count, x), axis)
