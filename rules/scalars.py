"""Identities of scalar arithmetic. Each holds across generics, and within a body."""

import math
from functools import partial

from eqsat.dsl import *

from .hints import Addends, addends
from .variables import x, y, z

k, n = var("k", Scalar), var("n", Scalar)
exp, log, sqrt, absolute, power = (
    partial(elementwise, op) for op in ("exp", "log", "sqrt", "absf", "powf")
)

_RIGHT_NEUTRAL = {
    **dict.fromkeys(["mul", "divf", "divsi", "divui", "floordivsi", "ceildivsi", "powf"], 1),
    **dict.fromkeys(["sub", "addi", "ori", "xori", "shli", "shrsi", "shrui"], 0),
    "addf": -0.0,
    "andi": -1,
}
_LARGEST_POWER = 8


def is_normal(value: float, dtype: DType) -> bool:
    """Whether `value` neither overflows nor underflows in `dtype`."""
    return bool(dtype.finfo.smallest_normal <= abs(scalar.const(value, dtype).value) < math.inf)


def has_clear_sign(x: Tensor) -> bool:
    return value_range(x).is_nonnegative and not value_range(x).may_be_minus_zero


def require_no_negatives(*xs: Tensor) -> None:
    require(all(value_range(x).low >= 0 for x in xs), "an operand may be negative")


@identity(any_of(*(elementwise(op, x, k) for op, k in _RIGHT_NEUTRAL.items())), tidies=True)
def neutral_operand(x: Tensor) -> Tensor:
    """`x * 1`, `x - 0`, `x + -0.0` and their like are `x`."""
    return x


@identity(
    elementwise("addf", x, 0.0),
    numerics="fast",
    strict_if=lambda x: not value_range(x).may_be_minus_zero,
    facts=[value_range],
    tidies=True,
)
def plus_zero(x: Tensor) -> Tensor:
    """`x + 0` is `x`, but for -0.0."""
    return x


@identity(
    x * 0,
    numerics="fast",
    strict_if=lambda x: not x.dtype.is_float or (value_range(x).is_finite and has_clear_sign(x)),
    facts=[value_range],
)
def times_zero(it: Tensor) -> Tensor:
    """A finite number times 0 is 0."""
    return fill(0, it.dtype, it.shape)


@identity(x - x, numerics="fast", strict_if=lambda x: value_range(x).is_finite, facts=[value_range])
def minus_itself(it: Tensor) -> Tensor:
    """A finite number less itself is 0."""
    return fill(0, it.dtype, it.shape)


@identity(elementwise("negf", -x), tidies=True)
def double_negation(x: Tensor) -> Tensor:
    """Two negations cancel."""
    return x


@identity(
    any_of(
        elementwise("truncf", elementwise("extf", x)),
        elementwise("trunci", any_of(elementwise("extsi", x), elementwise("extui", x))),
    )
)
def widened_and_cut(it: Tensor, x: Tensor) -> Tensor:
    """To widen a number and cut it back changes nothing."""
    require(it.dtype is x.dtype, "it is cut to another type")
    return x


def step_of(*prefixes: str, operands: tuple[Tensor, ...] = ANY) -> Tensor:
    """A generic of one op, whose name starts so, as `simplify_body` spells it."""

    def fits(op: Generic) -> bool:
        if len(op.body.steps) != 1 or not op.body.steps[0].op.startswith(prefixes):
            return False
        used = [a.detail for a in dict.fromkeys(op.body.steps[0].args) if a.op == "arg"]
        return used == list(range(len(op.xs)))

    return where(Generic(ANY, operands), fits)


@identity(step_of("cmpf", operands=(elementwise("extf", x),)), tidies=True)
def compare_narrow(it: Generic, x: Tensor) -> Tensor:
    """A widened number compares with a literal as it does with the same literal in its own type."""
    test = it.expression
    args = [scalar.convert(a, x.dtype) if a.op == "const" else element(x) for a in test.args]
    pairs = [(old, new) for old, new in zip(test.args, args) if old.op == "const"]
    require(all(scalar.convert(new, old.dtype) is old for old, new in pairs), "the literal rounds")
    return generic(scalar.apply(test.op, *args), it.shape)


def is_power_of_two(k: Scalar) -> bool:
    return abs(math.frexp(k.value)[0]) == 0.5


@identity(x / k, numerics="fast", strict_if=is_power_of_two, tidies=True)
def divide_by_literal(x: Tensor, k: Scalar) -> Tensor:
    """To divide by a literal is to multiply by its reciprocal."""
    reciprocal = scalar.apply("divf", scalar.const(1, k.dtype), k)
    require(is_normal(reciprocal.value, k.dtype), "it has no reciprocal")
    require(k.dtype.bits >= 32 or is_power_of_two(k), "the reciprocal would round too much")
    return elementwise("mulf", x, reciprocal)


@identity(any_of((x * k) * n, (x + k) + n), numerics="fast", tidies=True)
def literals_meet(it: Generic, x: Tensor, k: Scalar, n: Scalar) -> Tensor:
    """`(x * a) * b` is `x * (a * b)` for literals, and likewise for sums."""
    op = it.expression.op
    both = scalar.apply(op, k, n)
    is_usual = not it.dtype.is_float or is_normal(both.value, it.dtype)
    require(is_usual or (op == "addf" and both.value == 0), "the literal is out of range")
    return elementwise(op, x, both)


def raised(x: Tensor, k: Scalar) -> Tensor:
    return any_of(power(x, k), elementwise("fpowi", x, k))


@identity(raised(x, k), numerics="fast", strict_if=lambda k: k.value == 2, tidies=True)
def whole_power(x: Tensor, k: Scalar) -> Tensor:
    """A small whole power is a few products."""
    require(float(k.value).is_integer(), "the exponent is not whole")
    require(2 <= k.value <= _LARGEST_POWER, "the exponent is not small")
    result = x
    for bit in f"{int(k.value):b}"[1:]:
        result = generic(scalar.apply("mulf", element(result), element(result)), x.shape)
        result = result * x if bit == "1" else result
    return result


@identity(raised(x, k), numerics="fast")
def root_or_reciprocal(x: Tensor, k: Scalar) -> Tensor:
    """A power of 1/2, -1/2 or -1 is a root or a reciprocal."""
    require(float(k.value) in (0.5, -0.5, -1), "it is another power")
    return 1 / x if k.value == -1 else elementwise("sqrt" if k.value > 0 else "rsqrt", x)


@identity(power(power(x, k), n), numerics="fast", facts=[value_range])
def power_of_power(x: Tensor, k: Scalar, n: Scalar) -> Tensor:
    """Exponents multiply, on a base that is not negative."""
    require_no_negatives(x)
    require(is_normal(float(k.value) * float(n.value), x.dtype), "the exponent is out of range")
    return power(x, scalar.apply("mulf", k, n))


@identity(power(x, y) * power(x, z), numerics="fast")
def product_of_powers(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """The exponents of one base add."""
    return power(x, y + z)


root = named("root", sqrt(x))


@identity(root * root, numerics="fast")
def square_of_root(x: Tensor) -> Tensor:
    """A square undoes a root, and a root leaves the size of what was squared."""
    return x


@square_of_root.also(sqrt(x * x))
def _(x: Tensor) -> Tensor:
    return absolute(x)


@identity(any_of(log(exp(x)), exp(log(x))), numerics="fast")
def exp_undoes_log(x: Tensor) -> Tensor:
    """`exp` and `log` are each other's inverses."""
    return x


def require_wide(x: Tensor) -> None:
    require(x.dtype.bits >= 32, "exp would magnify the rounding of a narrow float")


@identity(exp(x) * exp(y), numerics="fast")
def product_of_exps(x: Tensor, y: Tensor) -> Tensor:
    """A product or quotient of exponentials is one exponential."""
    require_wide(x)
    return exp(x + y)


@product_of_exps.also(exp(x) / exp(y))
def _(x: Tensor, y: Tensor) -> Tensor:
    require_wide(x)
    return exp(x - y)


def expect_cheaper_parts(*parts: Tensor) -> None:
    hunch(all(Addends.REPEATED in addends(part) for part in parts), "neither part is repeated")


@identity(exp(x + y), numerics="real", facts=[addends], budget=1)
def exp_of_sum(x: Tensor, y: Tensor) -> Tensor:
    """The exponential of a sum is a product, whose factors may overflow where it does not."""
    expect_cheaper_parts(x, y)
    return exp(x) * exp(y)


@exp_of_sum.also(exp(x - y))
def _(x: Tensor, y: Tensor) -> Tensor:
    expect_cheaper_parts(x, y)
    return exp(x) * exp(-y)


@exp_of_sum.also(exp(any_of(named("plus", x + y), x - y) * k))
def _(x: Tensor, y: Tensor, k: Scalar, plus: Tensor | None) -> Tensor:
    expect_cheaper_parts(x, y)
    return exp(x * k) * exp(y * (k if plus else -float(k.value)))


@identity(log(x * y), numerics="real", facts=[value_range], budget=1)
def log_of_product(x: Tensor, y: Tensor) -> Tensor:
    """The logarithm of a product or quotient is a sum or difference, which may cancel."""
    require_no_negatives(x, y)
    return log(x) + log(y)


@log_of_product.also(log(x / y))
def _(x: Tensor, y: Tensor) -> Tensor:
    require_no_negatives(x, y)
    return log(x) - log(y)


@identity(log(x) + log(y), numerics="real", budget=1)
def sum_of_logs(x: Tensor, y: Tensor) -> Tensor:
    """A sum or difference of logarithms is one logarithm, whose operand may overflow."""
    return log(x * y)


@sum_of_logs.also(log(x) - log(y))
def _(x: Tensor, y: Tensor) -> Tensor:
    return log(x / y)


@identity(log(power(x, y)), numerics="fast", facts=[value_range])
def log_of_power(x: Tensor, y: Tensor) -> Tensor:
    """An exponent comes out of a logarithm as a factor."""
    require(value_range(x).low > 0, "the base may not be positive")
    return y * log(x)


@log_of_power.also(log(power(x, k)))
def _(x: Tensor, k: Scalar) -> Tensor:
    require(
        value_range(x).low > 0 or not float(k.value).is_integer(), "the base may not be positive"
    )
    require(math.isfinite(k.value), "the exponent is not finite")
    return log(x) * k


@log_of_power.also(log(sqrt(x)))
def _(x: Tensor) -> Tensor:
    return log(x) * 0.5


@identity(any_of((x * y) / y, (x / y) * y), numerics="fast")
def divisor_cancels(x: Tensor) -> Tensor:
    """To multiply and divide by one number changes nothing."""
    return x


@identity(x / z + y / z, numerics="fast")
def common_divisor(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Quotients with one divisor add or subtract before the division."""
    return (x + y) / z


@common_divisor.also(x / z - y / z)
def _(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (x - y) / z


@identity((x / y) / z, numerics="real", budget=1)
def nested_quotients(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    """Two divisions are one and a product, which may overflow."""
    return x / (y * z)


@nested_quotients.also(x / (y / z))
def _(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return (x * z) / y


@identity(
    any_of(absolute(x), elementwise("absi", x)),
    numerics="fast",
    strict_if=has_clear_sign,
    facts=[value_range],
)
def known_sign(x: Tensor) -> Tensor:
    """A number that is not negative is its own magnitude."""
    require_no_negatives(x)
    return x


@identity(step_of("cmp", "isnan", "isinf", "isfinite"), facts=[value_range])
def known_test(it: Generic) -> Tensor:
    """A test that the ranges of its operands decide is a literal, so a mask or a check goes."""
    require(value_range(it).is_one_value, "it may go either way")
    return fill(value_range(it).low, it.dtype, it.shape)


@identity(step_of("maximumf", "minimumf", "maxsi", "minsi"), facts=[value_range])
def known_order(it: Generic) -> Tensor:
    """The larger or smaller of two numbers is the one that their ranges say."""
    step = it.expression
    pair = [generic(arg, it.shape) for arg in step.args]
    for low, high in (pair, pair[::-1]):
        below, above = value_range(low), value_range(high)
        winner, loser = (high, below) if step.op.startswith("max") else (low, above)
        ties_on_zero = below.high == 0 == above.low and above.may_be_minus_zero
        if below.high <= above.low and not loser.may_be_nan and not ties_on_zero:
            return winner
    require(False, "their ranges overlap")
    return it


@identity(any_of(elementwise("remsi", x, k), elementwise("remui", x, k)), facts=[value_range])
def known_remainder(x: Tensor, k: Scalar) -> Tensor:
    """A number that is below the divisor is its own remainder."""
    require(value_range(x).low >= 0 and value_range(x).high < k.value, "it may not be below it")
    return x
