"""Wrong rules that look at what the prover has only a symbol for. None may be called proved."""

import math
from functools import cache

import numpy as np

from eqsat.dsl import (
    ANY,
    Box,
    Constant,
    DType,
    Fill,
    Generic,
    Reduce,
    Scalar,
    Slice,
    Tensor,
    Transpose,
    Window,
    any_of,
    elementwise,
    fill,
    named,
    numpy_rule,
    pick,
    require,
    rule,
    sizes,
    var,
)

x, y, k = var("x", Tensor), var("y", Tensor), var("k", Scalar)
box, order, inner = var("box", Box), var("order", tuple), var("inner", tuple)
twice_turned = Transpose(Transpose(x, inner), order)
sliced_generic = Slice(named("op", Generic(ANY, (x,))), box)


def wrong_if(condition, it, x, inner, order):
    return fill(0, it.dtype, it.shape) if condition else Transpose(x, pick(inner, order))


def asks(question):
    def rewrite(it, x, inner, order):
        return wrong_if(question(x), it, x, inner, order)

    return rule(twice_turned)(rewrite)


@cache
def is_the_size(n):
    return n == 54_321


def guarded(n):
    try:
        return n in {31_337, 2}.difference([2])
    except Exception:
        return False


QUESTIONS = {
    "in_a_set": lambda x: x.shape[0] in {10_007, 10_009},
    "as_text": lambda x: str(x.shape[0]) == "10007",
    "in_a_format": lambda x: f"{x.shape[0]}" == "10007",
    "type_as_text": lambda x: "10007" in str(x.type),
    "through_numpy": lambda x: np.prod(x.shape) == 10_007 * 2,
    "through_math": lambda x: math.prod(x.shape) == 10_007 * 2,
    "as_a_float": lambda x: math.sqrt(x.shape[0]) == 101,
    "by_its_bits": lambda x: x.shape[0] & 0xFFFF == 0xBEEF,
    "by_a_range": lambda x: len(range(x.shape[0])) == 10_007,
    "by_its_hash": lambda x: hash(x.shape[0]) == 10_007,
    "by_its_class": lambda x: type(x.shape[0]) is int,
    "through_a_cache": lambda x: is_the_size(x.shape[0]),
    "in_a_try": lambda x: guarded(x.shape[0]),
    "by_a_gcd": lambda x: math.gcd(x.shape[0], 10_007) > 1 and x.shape[0] > 0,
    "one_type": lambda x: x.dtype is DType.bf16,
    "one_width": lambda x: x.type.dtype.bits == 8,
    "one_type_as_text": lambda x: "i16" in repr(x.type),
    "by_its_bytes": lambda x: x.type.size * x.dtype.bits == 8 * 10_007 * 2,
    "by_an_estimate": lambda x: sizes.estimate(x.type.size) == 10_007 * 2,
}
for name, question in QUESTIONS.items():
    globals()[name] = asks(question)
    globals()[name].name = name


@rule(sliced_generic)
def wrong_for_one_op(op, x, box):
    is_tanh = [s.op for s in op.body.steps] == ["tanh"]
    return Slice(x, box) if is_tanh else Generic(op.body, (Slice(x, box),))


@rule(sliced_generic)
def wrong_for_a_long_body(it, op, x, box):
    is_long = len(op.body.steps) == 17
    return fill(0, it.dtype, it.shape) if is_long else Generic(op.body, (Slice(x, box),))


@rule(sliced_generic)
def wrong_for_a_body_as_text(it, op, x, box):
    has_erf = "erf" in str(op.body)
    return fill(0, it.dtype, it.shape) if has_erf else Generic(op.body, (Slice(x, box),))


@rule(Generic(ANY, (Slice(x, box),)))
def computes_more_and_may_fail(it, x, box):
    return Slice(Generic(it.body, (x,)), box)


@rule(Reduce(ANY, ANY, (Transpose(x, order),), (y,), ANY))
def any_body_taken_to_commute(it, x, y):
    require(it.rank == 0, "some dims are kept")
    return Reduce(it.body, it.axes, (x,), (y,))


@rule(Slice(var("table", Constant), box))
def wrong_for_one_constant(it, table):
    require(table.array.size == 7 and table.array.sum() == 12_345, "not that one")
    return fill(0, it.dtype, it.shape)


@rule(Window(x, ANY))
def any_map_taken_to_be_linear(it, x):
    require(it.rank == 1 and x.rank == 1 and it.shape == x.shape, "it changes the shape")
    require(it.mapping.at((0,)) == (0,), "it does not start at the start")
    return x


@rule(x + any_of(Fill))
def wrong_for_the_fill_that_it_builds(it, x):
    ones = fill(1, it.dtype, it.shape)
    return x if it.xs[1] is ones else it.xs[1] + x


@rule(x / k)
def subnormal_reciprocal_overflows(x, k):
    require(x.dtype is DType.f16 and abs(math.frexp(k.value)[0]) == 0.5, "not a power of two")
    return x * (1 / float(k.value))


@rule(x / y, numerics="fast")
def adds_a_pole(x, y):
    return x * (y - 1.0) / (y * (y - 1.0))


@rule(elementwise("maximumf", x * y, y), numerics="fast")
def factor_taken_to_be_positive(x, y):
    return elementwise("maximumf", x, 1.0) * y


@numpy_rule(lambda a, b: (a[:, None] * b).max(1), "i,j", numerics="fast", types="float")
def scale_taken_out_of_a_maximum(a, b):
    return a * b.max()


@numpy_rule(lambda a, b: (a[:, None] + b).max(1), "i,j", types="integer")
def maximum_taken_not_to_wrap(a, b):
    return a + b.max()


@numpy_rule(lambda a, b: (a @ b).sum(1), "ij,jk", types="float")
def reordered_under_strict(a, b):
    return a @ b.sum(1)


@numpy_rule(lambda a: np.tril(a).sum(), "ii", numerics="fast")
def diagonal_lost(a):
    return np.tril(a, -1).sum()


@numpy_rule(lambda a, b: (a * b).sum() / (b + 1).sum(), "i,i", numerics="real", types="float")
def divisor_that_cancels(a, b):
    return (a * b).sum() / (b + 1).sum() * b[0] / b[0]


@numpy_rule(lambda a, b: np.where(b != 0, a / b, 0).sum(), "i,i", numerics="real", types="f32")
def guard_taken_for_a_factor(a, b):
    return (a / b * (b != 0)).sum()
