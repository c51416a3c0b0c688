"""The parts of MLIR's semantics that numpy has no single function for.

The reference interpreter calls these, and generated numpy source carries copies of those that it
uses. So each depends on numpy, `math` and its neighbours alone.
"""

import math
from typing import Any

import numpy as np


class ProgramError(Exception):
    """A failed assert, an index out of bounds, or an integer division by zero."""


def checked(ok: Any, value: Any, message: str) -> Any:
    if not np.all(ok):
        raise ProgramError(message)
    return np.broadcast_to(value, np.shape(ok)) if np.ndim(ok) > np.ndim(value) else value


def nonzero(x: Any) -> Any:
    return checked(x != 0, x, "integer division by zero")


def gather(table: Any, *index: Any) -> Any:
    for at, extent in zip(index, table.shape):
        checked((at >= 0) & (at < extent), at, "index out of bounds")
    return table[index]


def inserted(dest: Any, where: Any, x: Any) -> Any:
    return written(np.array(dest), where, x)


def written(dest: Any, where: Any, x: Any) -> Any:
    dest[where] = x
    return dest


def unsigned(x: Any) -> Any:
    return x.view(f"u{x.dtype.itemsize}")


def signed(x: Any) -> Any:
    """A true i1 is -1 to a signed op."""
    return -x.astype("int8") if x.dtype == bool else x


def wrap(x: Any, dtype: Any) -> Any:
    """Keep the low bits of an integer."""
    return (x.astype("int8") & 1).astype(bool) if dtype is np.bool_ else x.astype(dtype)


def wide(x: Any) -> Any:
    return x.astype("float64")


def maximum(a: Any, b: Any) -> Any:
    """NaN wins, and 0.0 is above -0.0."""
    return np.where((a > b) | (a != a) | ((a == b) & np.signbit(b)), a, b)


def minimum(a: Any, b: Any) -> Any:
    """NaN wins, and -0.0 is below 0.0."""
    return np.where((a < b) | (a != a) | ((a == b) & np.signbit(a)), a, b)


def maxnum(a: Any, b: Any) -> Any:
    return np.where(a != a, b, np.where(b != b, a, maximum(a, b)))


def minnum(a: Any, b: Any) -> Any:
    return np.where(a != a, b, np.where(b != b, a, minimum(a, b)))


def divide_toward_zero(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


def divide_up(a: Any, b: Any) -> Any:
    return a // b + (a % b != 0).astype(a.dtype)


def shift_count(x: Any) -> Any:
    """MLIR leaves a shift by the width or more undefined. Here the count wraps."""
    return x & (8 * x.dtype.itemsize - 1)


def to_integer(x: Any, dtype: str) -> Any:
    """Round toward zero. MLIR leaves the rest undefined; here it saturates, and NaN gives 0."""
    x, limits = wide(x), np.iinfo(dtype)
    high, low = x >= float(limits.max), x <= float(limits.min)
    inside = np.where(high | low | (x != x), 0, x).astype(dtype)
    top, bottom = np.asarray(limits.max, dtype), np.asarray(limits.min, dtype)
    return np.where(high, top, np.where(low, bottom, inside))


def to_float(x: Any, dtype: Any) -> Any:
    """Round once. A cast to a 16-bit float through f32 would round twice."""
    if np.dtype(dtype).itemsize > 2 or (x.dtype.kind == "f" and x.dtype.itemsize <= 4):
        return x.astype(dtype)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:  # Keep a trace of the bits that f64 drops.
        x = np.where(abs(wide(x)) < 2.0**53, x, (x | ((x & 2047) + 2047)) >> 11 << 11)
    x = wide(x)
    near = x.astype("float32")
    odd = (near.view("int32") - (abs(wide(near)) > abs(x)).astype("int32")) | 1
    return np.where((wide(near) == x) | (x != x), near, odd.view("float32")).astype(dtype)


def round_half_away(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def erf(x: Any) -> Any:
    return np.fromiter(map(math.erf, x.flat), "float64", x.size).reshape(x.shape)


def erfc(x: Any) -> Any:
    return np.fromiter(map(math.erfc, x.flat), "float64", x.size).reshape(x.shape)


def fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    dtype = a.dtype
    if dtype.itemsize == 8:
        return np.vectorize(exact_multiply_add, ["float64"])(a, b, c)
    product, c = wide(a) * wide(b), wide(c)
    total = product + c
    lost = (product - (total - (total - product))) + (c - (total - product))
    # Round to odd, which a second rounding cannot spoil.
    odd = (total.view("int64") - (lost * total < 0).astype("int64")) | 1
    return to_float(np.where(abs(lost) > 0, odd.view("float64"), total), dtype)


def exact_multiply_add(a: float, b: float, c: float) -> float:
    if not (a and b and math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    (p, q), (r, s), (t, u) = (x.as_integer_ratio() for x in (a, b, c))
    numerator = p * r * u + t * q * s
    try:
        return numerator / (q * s * u)
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def power(base: Any, exponent: Any) -> Any:
    """A square is rounded correctly, which libm's `pow` does not promise."""
    return np.where(exponent == 2, base * base, np.float_power(base, exponent))


def whole_power(base: Any, exponent: Any) -> Any:
    """The sign is set apart, since an f64 may not hold the exponent's last bit."""
    size = power(abs(wide(base)), wide(exponent))
    return np.where(signed(exponent) & 1, np.copysign(size, wide(base)), size)


def integer_power(base: Any, exponent: Any) -> Any:
    checked((base != 0) | (exponent >= 0), base, "integer division by zero")
    result = np.where((exponent < 0) & (abs(base) != 1), 0, np.ones_like(base))
    for bit in range(8 * base.dtype.itemsize - 1):
        result, base = np.where((exponent >> bit) & 1, result * base, result), base * base
    return result


def leading_zeros(x: Any) -> Any:
    x = unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | (x >> shift % (8 * x.dtype.itemsize))
    return np.bitwise_count(~x)


def reduce_pairwise(combine: Any, x: Any, axes: tuple[int, ...], init: Any) -> Any:
    """Reduce with an associative and commutative function, by halves."""
    count = math.prod(x.shape[axis] for axis in axes)
    x = np.moveaxis(x, axes, tuple(range(len(axes)))).reshape((count, *init.shape))
    while len(x):
        if len(x) % 2:
            init, x = combine(init, x[-1]), x[:-1]
        x = combine(x[: len(x) // 2], x[len(x) // 2 :])
    return init


def reduce_in_order(step: Any, xs: Any, axes: tuple[int, ...], accumulators: Any) -> Any:
    if not xs[0].size:  # Nothing can fail then, not even a division by a literal zero.
        return accumulators
    xs = [np.moveaxis(x, axes, tuple(range(len(axes)))) for x in xs]
    shape = accumulators[0].shape
    for at in np.ndindex(xs[0].shape[: len(axes)]):
        accumulators = step(*(x[at] for x in xs), *accumulators)
    return [np.broadcast_to(value, shape) for value in accumulators]


def float_sum(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    """Sum in f64 and round once. The neutral value is -0.0."""
    return (wide(init) + np.sum(x, axes, dtype="float64", initial=-0.0)).astype(init.dtype)


def float_product(x: Any, axes: tuple[int, ...], init: Any) -> Any:
    """Multiply in row-major order, rounding at each step, which `np.prod` does not promise."""
    count = math.prod(x.shape[axis] for axis in axes)
    x = np.moveaxis(x, axes, tuple(range(len(axes)))).reshape((count, *init.shape))
    return np.multiply.accumulate(np.concatenate([init[None], x]), dtype=init.dtype)[-1]


def contract(spec: str, a: Any, b: Any, init: Any) -> Any:
    total = init + np.einsum(spec, a, b, optimize=True)
    if init.dtype.kind == "i" or not np.any(
        unsure := (total == 0) & (init == 0) & np.signbit(init)
    ):
        return total
    # einsum starts from 0.0, but the sum is -0.0 where the start and every product are.
    signs = np.einsum(spec, np.copysign(1, a), np.copysign(1, b), optimize=True)
    count = np.einsum(spec, np.ones_like(a), np.ones_like(b), optimize=True)
    return np.where(unsure, np.where(signs == -count, init, -init), total)
