"""Unsound rules, each with one fault of a kind that compilers have shipped."""

from eqsat.dsl import (
    ANY,
    Box,
    Broadcast,
    Concat,
    Constant,
    Contract,
    DType,
    Einsum,
    Fill,
    Gather,
    Generic,
    IndexMap,
    Insert,
    Iota,
    Pad,
    Padding,
    Reduce,
    Reshape,
    Slice,
    Span,
    Spread,
    Tensor,
    Transpose,
    Window,
    any_of,
    cast,
    each,
    element,
    elementwise,
    fill,
    generic,
    inverse,
    iota,
    omit,
    pick,
    place,
    reduce,
    require,
    rule,
    scalar,
    sizes,
    squeeze,
    var,
)

x, y, z, value, other = (var(name, Tensor) for name in ("x", "y", "z", "value", "other"))
box, inner_box = var("box", Box), var("inner_box", Box)
padding, inner_padding = var("padding", Padding), var("inner_padding", Padding)
order, inner_order = var("order", tuple), var("inner_order", tuple)
spread, literal = var("spread", Spread), var("literal", Fill)


def is_sum(op):
    return op.body.combiner == ("addf", scalar.arg(0, op.dtype)) and len(op.xs) == 1


# Padding that loses its value or its place.


@rule(Pad(Pad(x, other, inner_padding), value, padding))
def pads_of_different_values_merged(x, value, inner_padding, padding):
    return Pad(x, value, inner_padding + padding)


@rule(Pad(x, value, padding))
def pad_taken_to_be_zero(x, padding):
    return Pad(x, fill(0, x.dtype), padding)


@rule(Transpose(Pad(x, value, padding), order))
def low_and_high_swapped(x, value, padding, order):
    return Pad(Transpose(x, order), value, Padding(padding.high, padding.low).along(order))


@rule(Insert(x, literal, box))
def strided_insert_taken_for_a_pad(it, x, literal, box):
    return Pad(x, Fill(literal.value, ()), Padding.around(box, it.shape))


# Index arithmetic composed wrongly.


@rule(Slice(Slice(x, inner_box), box))
def offset_not_scaled_by_stride(x, inner_box, box):
    spans = (Span(a.start + b.start, b.size, a.step * b.step) for a, b in zip(inner_box, box))
    return Slice(x, Box(spans))


@rule(Slice(var("source", Iota), box))
def stale_index(it, source):
    return Iota(IndexMap(it.shape, source.mapping.at(sizes.positions(it.shape))))


@rule(Slice(var("window", Window), box))
def offset_moved_out_of_a_modulo(it, window, box):
    require(box.is_dense and it.type.is_static and 0 not in it.shape, "not the simple case")
    at, origin = window.mapping.at, (0,) * it.rank
    parts = zip(at(sizes.positions(it.shape)), at(box.starts), at(origin))
    return Window(window.x, IndexMap(it.shape, tuple(a + b - c for a, b, c in parts)))


@rule(elementwise("floordivsi", x, y))
def floor_division_truncated(x, y):
    return elementwise("divsi", x, y)


@rule(Gather(x, (var("table", Constant),)))
def gather_judged_by_its_ends(x, table):
    require(table.rank == 1 and table.array.size, "not a list")
    first, last = int(table.array[0]), int(table.array[-1])
    require(last - first == table.array.size - 1, "not a range")
    return Slice(x, Box([Span(first, table.array.size)]))


# A wrong permutation that equal extents hide.


@rule(Transpose(Transpose(x, inner_order), order))
def permutations_composed_backwards(it, x, inner_order, order):
    result = Transpose(x, pick(order, inner_order))
    require(result.type == it.type, "the types differ")
    return result


@rule(Transpose(Broadcast(x, spread), order))
def permutation_not_inverted(it, x, spread, order):
    require(len(set(it.shape)) == 1, "the extents differ")
    return place(x, pick(order, spread.source_axes), it.shape)


@rule(Generic(ANY, each(Transpose(x, order))))
def transposes_taken_to_agree(it, x, order):
    require(len({source.shape for source in x}) == 1, "the shapes differ")
    return Transpose(Generic(it.body, x), order[0])


@rule(Contract(Transpose(x, order), y, z, ANY))
def transpose_absorbed_backwards(it, x, y, z, order):
    require(len(set(x.shape)) == 1, "the extents differ")
    return Contract(x, y, z, Einsum(pick(it.einsum.lhs, order), it.einsum.rhs, it.einsum.out))


@rule(Transpose(x, order))
def wrong_only_at_rank_five(it, x, order):
    require(x.rank == 5 and len(set(x.shape)) == 1, "not a hypercube")
    return Transpose(x, inverse(order))


# Unit, zero and dynamic extents.


@rule(any_of(Reduce))
def unit_reduction_loses_its_init(it):
    require(is_sum(it) and set(pick(it.xs[0].shape, it.axes)) == {1}, "not a sum of one")
    return squeeze(it.xs[0], it.axes)


@rule(Reduce(ANY, ANY, (Broadcast(x, spread),), (y,)))
def maximum_of_no_copies(it, x, y, spread):
    require(it.body.combiner == ("maxsi", scalar.arg(0, it.dtype)), "not a maximum")
    require(set(it.axes) <= set(spread.new_axes), "the source varies")
    return elementwise("maxsi", Broadcast(x, spread.without(it.axes)), y)


@rule(Slice(x, box))
def dynamic_offset_taken_for_zero(x, box):
    return Slice(x, Box(s if isinstance(s.start, int) else s._replace(start=0) for s in box))


@rule(any_of(Iota))
def dynamic_size_taken_to_be_large(it):
    require(it.rank == 1 and it is iota(it.shape, 0), "not a range")
    require(not it.type.is_static, "it is static")
    return Iota(IndexMap(it.shape, (sizes.minimum(it.mapping.index[0], it.shape[0] - 2),)))


# A lost `outs` value.


@rule(Contract(x, y, z, ANY))
def contraction_loses_its_init(it, x, y):
    return Contract(x, y, fill(0, it.dtype, it.shape), it.einsum)


@rule(any_of(Reduce))
def split_counts_the_init_twice(it):
    require(is_sum(it) and len(it.axes) == 2, "not a sum over two axes")
    [source], [init], (outer, inner) = it.xs, it.inits, it.axes
    shape = omit(source.shape, [inner])
    starts = place(init, omit(range(len(shape)), [outer]), shape)
    return reduce("add", reduce("add", source, (inner,), starts), (outer,), init)


@rule(any_of(Reduce))
def long_sum_loses_its_tail(it):
    require(is_sum(it) and it.rank == 0 and it.xs[0].rank == 1, "not a sum of a vector")
    [n] = it.xs[0].shape
    require(isinstance(n, int) and n >= 1000, "it is short")
    return reduce("add", Slice(it.xs[0], Box([Span(0, n // 64 * 64)])), (0,), it.inits[0])


# Assumed contiguity or aliasing.


@rule(Slice(Insert(x, y, inner_box), box))
def boxes_compared_without_strides(x, inner_box, box):
    require((box.starts, box.shape) == (inner_box.starts, inner_box.shape), "another box")
    return x


@rule(Insert(Slice(x, inner_box), x, box))
def shifted_self_insert_dropped(x):
    return x


@rule(Concat((Slice(x, inner_box), Slice(x, box)), ANY))
def slices_taken_to_be_adjacent(it, x):
    require(x.type == it.type, "they do not cover it")
    return x


@rule(Reshape(Transpose(x, order), ANY))
def transpose_taken_to_be_contiguous(it, x):
    return Reshape(x, it.shape)


# Lost rounding, signedness, NaN or -0.0.


@rule(elementwise("extf", elementwise("truncf", x)))
def rounding_cancelled(it, x):
    return cast(x, it.dtype)


@rule(x + literal)
def zero_added(x, literal):
    require(literal.value.value == 0, "not zero")
    return x


@rule(x * literal)
def multiplied_by_zero(literal):
    require(literal.value.value == 0, "not zero")
    return literal


@rule(x - x)
def subtracted_from_itself(it):
    return fill(0, it.dtype, it.shape)


@rule((x + y) + z)
def reassociated(x, y, z):
    return x + (y + z)


@rule(elementwise("maximumf", x, y))
def maximum_ignores_nan(x, y):
    return elementwise("maxnumf", x, y)


@rule(elementwise("extui", x))
def signedness_lost(it, x):
    return elementwise("extsi", x, to=it.dtype)


@rule(any_of(Reduce))
def sum_starts_from_positive_zero(it):
    require(is_sum(it), "not a sum")
    return it.inits[0] + reduce("add", it.xs[0], it.axes, fill(0.0, it.dtype, it.shape))


@rule(Contract(x, y, z, ANY))
def contracted_in_half_precision(it, x, y, z):
    require(it.dtype is DType.f32, "not f32")
    return Contract(cast(cast(x, DType.f16), DType.f32), y, z, it.einsum)


@rule(any_of(Reduce))
def ordered_reduction_reversed(it):
    require(len(it.xs) == 1 and not it.body.combiner, "it may be reordered anyway")
    [source], index = it.xs, list(sizes.positions(it.xs[0].shape))
    index[it.axes[0]] = source.shape[it.axes[0]] - 1 - index[it.axes[0]]
    backwards = Window(source, IndexMap(source.shape, tuple(index)))
    return Reduce(it.body, it.axes, (backwards,), it.inits, it.result)


# An error that appears, and faults that `fast` does not excuse.


@rule(Generic(ANY, (Broadcast(x, spread),)))
def division_hoisted_out_of_an_empty_loop(it, x, spread):
    return Broadcast(Generic(it.body, (x,)), spread)


@rule((x * y) / y, numerics="fast")
def fast_but_not_real_arithmetic(x, y):
    return x * y


@rule(elementwise("divsi", x * y, z), numerics="fast")
def fast_integers_must_stay_exact(x, y, z):
    return x * elementwise("divsi", y, z)


@rule(elementwise("sqrt", x * x), numerics="fast")
def fast_root_loses_the_sign(it, x):
    return generic(element(x), it.shape)


@rule(x * y, x * z)
def second_result_is_wrong(x, y, z):
    return y * x, y * x
