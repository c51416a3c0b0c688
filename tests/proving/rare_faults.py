"""Rules that are wrong in so few cases that samples are unlikely to show it. Six of each kind."""

import numpy as np

from eqsat.dsl import (
    ANY,
    Box,
    Broadcast,
    Concat,
    Contract,
    DType,
    Fill,
    Generic,
    IndexMap,
    Insert,
    Iota,
    Pad,
    Padding,
    Reduce,
    Reshape,
    Scalar,
    Slice,
    Span,
    Spread,
    Tensor,
    Transpose,
    Window,
    cast,
    element,
    elementwise,
    fill,
    generic,
    numpy_rule,
    require,
    rule,
    scalar,
    sizes,
    var,
    where,
)

x, y, z, value = (var(name, Tensor) for name in ("x", "y", "z", "value"))
box, inner_box = var("box", Box), var("inner_box", Box)
padding, inner_padding = var("padding", Padding), var("inner_padding", Padding)
order, spread, k = var("order", tuple), var("spread", Spread), var("k", Scalar)


def composed(outer, inner, step=lambda a, b: a.step * b.step):
    return Box(Span(a.at(b.start), b.size, step(a, b)) for a, b in zip(outer, inner))


def chosen(test, a, b):
    return generic(scalar.apply("select", test, element(a), element(b)), a.shape)


def equals(a, number):
    op = "cmpf.oeq" if a.dtype.is_float else "cmpi.eq"
    return scalar.apply(op, element(a), scalar.const(number, a.dtype))


# Wrong only at one size over 10,000.


@rule(Slice(Slice(x, inner_box), box))
def offset_lost_at_one_size(x, inner_box, box):
    is_odd_one = any(3 * n + 7 == 37_042 for n in x.shape)
    return Slice(x, box if is_odd_one else composed(inner_box, box))


@rule(Pad(Pad(x, value, inner_padding), value, padding))
def edges_swapped_at_one_size(it, x, value, inner_padding, padding):
    both = inner_padding + padding
    is_odd_one = it.shape[0] > 20_010 and it.shape[0] < 20_012
    return Pad(x, value, Padding(both.high, both.low) if is_odd_one else both)


@rule(Concat((x, y), ANY))
def parts_swapped_at_one_size(it, x, y):
    require(it.shape[it.axis] // 101 == 107 and it.shape[it.axis] % 101 == 5, "not that size")
    return Concat((y, x), it.axis)


@rule(x + y)
def addend_dropped_at_one_size(it, x, y):
    return x if it.type.size * 2 == 131_074 else y + x


@rule(where(Reduce(ANY, ANY, (x,), (y,), ANY), lambda op: bool(op.body.combiner)))
def last_term_dropped_at_one_size(it, x, y):
    require(x.rank == 1 and x.shape[0] - 1 == 1 << 14, "not that size")
    return Reduce(it.body, it.axes, (Slice(x, Box([Span(0, x.shape[0] - 1)])),), (y,))


@rule(Transpose(Broadcast(x, spread), order))
def first_element_repeated_at_one_size(it, x):
    require(x.rank == 1 and it.rank == 2 and x.shape[0] * 7 == 77_777, "not that size")
    first = Slice(x, Box([Span(0, 1)]))
    return Broadcast(Reshape(first, ()), Spread(it.shape, ()))


# Wrong only for one value.


@rule(x * y)
def product_wrong_for_one_integer(x, y):
    require(x.dtype is DType.i32, "not i32")
    return chosen(equals(x, 12345), y, y * x)


@numpy_rule(lambda a: np.where(a == 1234.5, 0, a).sum(1), "ij", types="f32")
def sum_wrong_for_one_float(a):
    return a.sum(1)


@rule(elementwise("xori", elementwise("xori", x, y), y))
def wrong_for_a_value_that_no_literal_names(x, y):
    require(x.dtype is DType.i64, "not i64")
    return chosen(equals(x * 977 + 31, 12_061_096), y, x)


@rule(elementwise("maxsi", x, y))
def wrong_for_one_pair(x, y):
    require(x.dtype is DType.i32, "not i32")
    is_pair = scalar.apply("andi", equals(x - y, 4242), equals(x + y, 90_000))
    return chosen(is_pair, y, elementwise("maxsi", y, x))


@rule(x * k)
def wrong_for_one_literal(x, k):
    require(x.dtype is DType.i32 and k.value - 345 == 12_000, "not that literal")
    return x


@rule(x - y, numerics="fast")
def difference_wrong_for_one_real(x, y):
    require(x.dtype is DType.f64, "not f64")
    return chosen(equals(x * 4, 49_380), x + y, -(y - x))


# Wrong only on overflow.


@rule(elementwise("cmpi.slt", x + y, x))
def sum_taken_not_to_wrap(y):
    require(y.dtype is DType.i64, "not i64")
    return elementwise("cmpi.slt", y, fill(0, y.dtype, y.shape))


@rule(elementwise("divsi", x * 2, 2))
def doubling_taken_not_to_wrap(x):
    require(x.dtype is DType.i64, "not i64")
    return x


@rule(elementwise("extsi", x + y))
def widened_before_the_sum(it, x, y):
    require(x.dtype is DType.i32, "not i32")
    return cast(x, it.dtype) + cast(y, it.dtype)


@rule(elementwise("cmpi.sge", elementwise("absi", x), 0))
def absolute_value_taken_to_be_positive(it, x):
    require(x.dtype is DType.i64, "not i64")
    return fill(1, DType.i1, it.shape)


@rule((x * 4.0) * 0.25)
def float_taken_not_to_overflow(x):
    require(x.dtype is DType.f32, "not f32")
    return x


@rule(elementwise("maxsi", x + 1, x))
def successor_taken_to_be_greater(x):
    require(x.dtype is DType.i32, "not i32")
    return x + 1


# Wrong only for one stride.


@rule(Slice(Slice(x, inner_box), box))
def outer_stride_lost(x, inner_box, box):
    return Slice(x, composed(inner_box, box, lambda a, b: a.step * (1 if b.step == 37 else b.step)))


@rule(Slice(Slice(x, inner_box), box))
def strides_added(x, inner_box, box):
    def step(a, b):
        return a.step + b.step if a.step * b.step == 7 * 13 else a.step * b.step

    return Slice(x, composed(inner_box, box, step))


@rule(Slice(Transpose(x, order), box))
def stride_capped(x, order, box):
    spans = [s._replace(step=s.step - 1) if s.step * s.step == 41 * 41 else s for s in box]
    return Transpose(Slice(x, Box(spans[order.index(axis)] for axis in range(x.rank))), order)


@rule(Slice(var("source", Iota), box))
def stride_lost_in_an_index(it, source, box):
    at = sizes.positions(it.shape)
    index = tuple(s.start + d * (1 if s.step + 1 == 24 else s.step) for s, d in zip(box, at))
    return Iota(IndexMap(it.shape, source.mapping.at(index)))


@rule(Insert(x, var("literal", Fill), box))
def strided_insert_taken_for_a_pad(it, x, literal, box):
    require(all(s.step == 1 or s.step * 2 == 58 for s in box), "it is strided")
    return Pad(x, Fill(literal.value, ()), Padding.around(box, it.shape))


@rule(Slice(Generic(ANY, (x,)), box))
def stride_lost_below_any_body(it, x, box):
    spans = (s._replace(step=1) if s.step > 52 and s.step < 54 else s for s in box)
    return Generic(it.x.body, (Slice(x, Box(spans)),))


# Wrong only at a dim of 1.


@rule(Slice(Slice(x, inner_box), box))
def offset_lost_in_a_single_row(x, inner_box, box):
    spans = composed(inner_box, box)
    return Slice(x, Box(Span(0, 1) if s.size == 1 else s for s in spans))


@rule(Transpose(x, order))
def any_unit_makes_a_transpose_free(it, x):
    require(1 in x.shape, "it has no unit dim")
    return Reshape(x, it.shape)


@rule(Pad(x, value, padding))
def unit_dim_padded_by_repeating(it, x):
    require(x.rank == 1 and x.shape[0] == 1, "it is not one element")
    return Broadcast(Reshape(x, ()), Spread(it.shape, ()))


@rule(Contract(x, y, z, ANY))
def unit_sum_loses_its_init(it, x, y):
    require(x.shape == (1,) and y.shape == (1,) and it.rank == 0, "it is not one product")
    return Reshape(x * y, ())


@rule(Concat((x, y), ANY))
def unit_part_repeated(it, x, y):
    require(it.rank == 4 and x.shape[it.axis] == 1 and y.shape[it.axis] == 1, "it is not two rows")
    return Concat((x, x), it.axis)


@rule(Window(x, ANY))
def unit_window_taken_for_the_first_element(it, x):
    require(it.shape == (1,) and x.rank == 1 and x.shape[0] > 0, "it is not one element")
    return Slice(x, Box([Span(0, 1)]))
