"""For each built-in rule, a start and the goal that the rule alone must reach from it."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat import cli
from eqsat.checking import check_rule
from eqsat.dsl import *
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.tensor import walk
from eqsat.rewrite.library import rule_sets, select_rules
from eqsat.rewrite.queries import head_of

from .test_algebra import SAVINGS

# ruff: noqa: F403, F405
f32, f64, index = DType.f32, DType.f64, DType.index


def given(name, *shape, dtype=f32):
    return Parameter(f"main/{name}", TensorType(shape, dtype))


def box(*spans):
    return Box(Span(*span) for span in spans)


def cut(x, *spans):
    return Slice(x, box(*spans))


def zeros(*shape):
    return fill(0, f32, shape)


def pad(x, low, high, value=None):
    return Pad(x, value or fill(7, f32), Padding(low, high))


def flip(x):
    return Transpose(x, (1, 0))


def neg(x):
    return elementwise("negf", x)


def by(op, x, k):
    return generic(scalar.apply(op, element(x), scalar.const(k, x.dtype)), x.shape)


def einsum(spec, a, b, init=None):
    loops = Einsum(*spec.replace("->", ",").split(","))
    return Contract(a, b, init or zeros(*loops.extents(a.shape, b.shape)[: loops.rank]), loops)


def matmul(a, b, init=None):
    return einsum("ik,kj->ij", a, b, init)


def total(x, axes, init=None):
    return reduce("add", x, axes, init or fill(0, x.dtype, omit(x.shape, axes)))


def mapped(shape, formula):
    return IndexMap(shape, formula(*sizes.positions(shape)))


def window(x, shape, formula):
    return Window(x, mapped(shape, formula))


def indices(shape, formula):
    return Iota(mapped(shape, lambda *at: (formula(*at),)))


flags, scales = given("flags", 4, dtype=DType.i1), given("scales", 4)


def rows(v, count=4):
    return place(v, (1,), (count, *v.shape))


def narrow(x):
    return cast(x, f32)


def on_elements(op, *xs):
    args = (x if isinstance(x, Scalar) else element(x) for x in xs)
    return scalar.apply(op, *args)


x, y = given("x", 4, 6), given("y", 4, 6)
u, v, c = given("u", 6), given("v", 6), given("c", 4)
w, w2, square, tall = given("w", 6, 3), given("w2", 6, 2), given("sq", 6, 6), given("tall", 16, 6)
cube, unit, unit2 = given("cube", 2, 3, 4), given("unit", 4, 1, 6), given("unit2", 4, 1, 6)
small, wide, long = given("small", 2, 6), given("wide", 4, 6, dtype=f64), given("long", 4096)
i, j = given("i", 3, dtype=index), given("j", 3, dtype=index)
counts, weights = np.arange(6, dtype="f4"), np.arange(36, dtype="f4").reshape(6, 6)
top, bottom = box((0, 2), (0, 6)), box((2, 2), (0, 6))
table = TensorType((1, 6), f32)

exp, log, sqrt, power, choose = (
    partial(elementwise, op) for op in ("exp", "log", "sqrt", "powf", "select")
)
lower = Mask((6, 6), Band(0, 1, None, 0))


def assumed(t, fact):
    return Parameter(t.name, t.type, Assumption().adding(fact, t.type))


p, q = (assumed(given(name, 4, 6), (0.5, 2)) for name in "pq")
digits = assumed(given("digits", 6, dtype=DType.i32), (0, 9))
mirrored = assumed(given("mirrored", 6, 6), "symmetric")


def flat(t):
    return Reshape(t, omit(t.shape, unit_axes(t.shape)))


def argmax_value():
    best, where = scalar.arg(2, f32), scalar.arg(3, index)
    value, at = scalar.arg(0, f32), scalar.arg(1, index)
    better = scalar.apply("cmpf.ogt", value, best)
    steps = (scalar.apply("maximumf", best, value), scalar.apply("select", better, at, where))
    body = Body((f32, index, f32, index), steps)
    return Reduce(body, (1,), (x, iota((4, 6), 1)), (c, fill(0, index, (4,))))


def siblings():
    both = matmul(tall, Concat((w, w2), 1), Concat((zeros(16, 3), zeros(16, 2)), 1))
    start = Concat((matmul(tall, w2), matmul(tall, w)), 1)
    return start, Concat((cut(both, (0, 16), (3, 2)), cut(both, (0, 16), (0, 3))), 1)


def halved_index():
    halves = on_elements("floordivsi", iota((3, 8), 1), scalar.const(2, index))
    return generic(halves, (3, 8)), rows(indices((8,), lambda k: k // 2), 3)


def scattered(dest, width):
    body = Body((f32, f32), (scalar.arg(0, f32),))
    updates = cut(given("updates", 3, 1, 6), (0, 3), (0, 1), (0, width))
    return Scatter(body, (0,), dest, (given("at", 3, dtype=index),), updates)


# fmt: off
GOALS = {
    "fold_branch": (Yielded(Branch(fill(0, DType.i1), (c, x), (-c, y)), 1, x.type), y),
    "slice_of_sort": (cut(Sort(x, 1, SortOrder()), (0, 4), (4, 2)), TopK(x, 1, SortOrder(), 2, 4)),
    "slice_of_scan": (
        cut(scan("add", x, 1), (0, 4), (0, 3)), scan("add", cut(x, (0, 4), (0, 3)), 1)),
    "slice_of_scatter": (
        cut(scattered(x, 6), (0, 4), (0, 2)), scattered(cut(x, (0, 4), (0, 2)), 2)),
    "inverse_as_solve": (matmul(Inverse(square), w), zeros(6, 3) + Solve(square, w)),
    "reshape_of_reshape": (Reshape(Reshape(x, (24,)), (2, 12)), Reshape(x, (2, 12))),
    "unit_dims_of_generic": (unit + unit2, Reshape(flat(unit) + flat(unit2), (4, 1, 6))),
    "unit_dims_of_reduction": (total(unit, (1, 2), c), total(flat(unit), (1,), c)),
    "unit_dims_of_contraction": (
        einsum("iuk,kj->iuj", unit, w),
        Reshape(matmul(flat(unit), w, flat(zeros(4, 1, 3))), (4, 1, 3))),
    "unit_dims_of_pad": (
        pad(unit, (1, 0, 0), (0, 0, 2)), Reshape(pad(flat(unit), (1, 0), (0, 2)), (5, 1, 8))),
    "unit_dims_of_slice": (
        cut(unit, (1, 2), (0, 1), (0, 3, 2)),
        Reshape(cut(flat(unit), (1, 2), (0, 3, 2)), (2, 1, 3))),
    "unit_dims_of_insert": (
        Insert(given("part", 2, 1, 6), unit, box((2, 2), (0, 1), (0, 6))),
        Reshape(Insert(flat(given("part", 2, 1, 6)), flat(unit), bottom), (4, 1, 6))),
    "unit_dims_of_concat": (
        Concat((unit, unit2), 2), Reshape(Concat((flat(unit), flat(unit2)), 1), (4, 1, 12))),
    "unit_dims_of_transpose": (Transpose(unit, (1, 2, 0)), Reshape(flip(flat(unit)), (1, 6, 4))),
    "unit_dims_of_broadcast": (place(u, (2,), (1, 4, 6)), Reshape(rows(u), (1, 4, 6))),
    "unit_dims_of_window": (
        window(unit, (3, 2), lambda a, b: (a + b, 0, b)),
        window(flat(unit), (3, 2), lambda a, b: (a + b, b))),
    "unit_dims_of_gather": (
        Gather(u, (given("at", 1, 3, dtype=index),)),
        Reshape(Gather(u, (flat(given("at", 1, 3, dtype=index)),)), (1, 3))),
    "unit_dims_of_constant": (constant([counts]), Reshape(constant(counts), (1, 6))),
    "unit_dims_of_global": (
        Global("g", table, True, False),
        Reshape(Global("g", TensorType((6,), f32), True, False), (1, 6))),

    "pad_across_reshape": (
        pad(Reshape(cube, (6, 4)), (0, 1), (0, 2)),
        Reshape(pad(cube, (0, 0, 1), (0, 0, 2)), (6, 7))),
    "slice_of_pad": (
        cut(pad(u, (3,), (2,)), (0, 4, 2)), pad(cut(u, (1, 2, 2)), (2,), (0,))),
    "pad_of_pad": (pad(pad(u, (1,), (2,)), (3,), (0,)), pad(u, (4,), (2,))),
    "insert_into_fill": (Insert(u, fill(7, f32, (9,)), box((1, 6))), pad(u, (1,), (2,))),

    "slice_of_generic": (Slice(x * y, bottom), Slice(x, bottom) * Slice(y, bottom)),
    "slice_of_reduction": (
        cut(total(x, (1,), c), (2, 2)), total(Slice(x, bottom), (1,), cut(c, (2, 2)))),
    "slice_of_contraction": (
        cut(matmul(x, square, y), (2, 2), (1, 3)),
        matmul(Slice(x, bottom), cut(square, (0, 6), (1, 3)), cut(y, (2, 2), (1, 3)))),
    "slice_of_slice": (cut(cut(long, (5, 9, 2)), (1, 3, 3)), cut(long, (7, 3, 6))),
    "slice_of_insert": (
        cut(Insert(c, u, box((1, 4))), (3, 3)),
        Insert(cut(c, (2, 2)), cut(u, (3, 3)), box((0, 2)))),
    "slice_of_concat": (
        cut(Concat((u, c, v), 0), (3, 3, 2)), Concat((cut(u, (3, 2, 2)), cut(c, (1, 1))), 0)),
    "slice_of_gather": (cut(Gather(u, (i,)), (1, 2)), Gather(u, (cut(i, (1, 2)),))),
    "slice_of_reshape": (
        cut(Reshape(x, (24,)), (12, 12)), Reshape(Slice(x, bottom), (12,))),
    "slice_of_transpose": (cut(flip(x), (0, 6), (2, 2)), flip(Slice(x, bottom))),
    "slice_of_window": (
        cut(window(long, (90, 3), lambda p, k: (2 * p + k,)), (10, 4), (0, 3)),
        window(cut(long, (20, 9)), (4, 3), lambda p, k: (2 * p + k,))),

    "view_of_fill": (flip(fill(3, f32, (4, 6))), fill(3, f32, (6, 4))),
    "view_of_iota": (cut(iota((9,), 0), (2, 3, 2)), indices((3,), lambda k: 2 * k + 2)),
    "slice_of_broadcast": (cut(rows(u), (1, 2), (3, 2)), rows(cut(u, (3, 2)), 2)),
    "broadcast_of_broadcast": (place(rows(u), (0, 2), (4, 5, 6)), place(u, (2,), (4, 5, 6))),
    "reshape_of_broadcast": (
        Reshape(rows(u), (4, 2, 3)), place(Reshape(u, (2, 3)), (1, 2), (4, 2, 3))),
    "transpose_of_broadcast": (flip(rows(u)), place(u, (0,), (6, 4))),
    "generic_of_broadcasts": (rows(u) * rows(v), rows(u * v)),
    "generic_of_fill": (x * fill(3, f32, (4, 6)), by("mulf", x, 3)),
    "contraction_of_broadcast": (
        einsum("bik,bkj->bij", cube, place(x, (1, 2), (2, 4, 6))), einsum("bik,kj->bij", cube, x)),

    "constant_as_iota": (
        constant(np.arange(32) // 8 + 1, index), indices((32,), lambda k: k // 8 + 1)),
    "gather_as_window": (
        Gather(u, (indices((12,), lambda k: k // 2),)), window(u, (12,), lambda k: (k // 2,))),
    "gather_as_slice": (Gather(u, (indices((3,), lambda k: 2 * k + 1),)), cut(u, (1, 3, 2))),
    "window_as_slice": (
        window(x, (3, 4), lambda a, b: (b, a + 2)), flip(cut(x, (0, 4), (2, 3)))),
    "window_as_reshape": (window(x, (24,), lambda k: (k // 6, k % 6)), Reshape(x, (24,))),
    "window_of_window": (
        window(window(u, (6,), lambda k: (5 - k,)), (3,), lambda k: (2 * k,)),
        window(u, (3,), lambda k: (5 - 2 * k,))),
    "gather_of_generic": (Gather(u * v, (i,)), Gather(u, (i,)) * Gather(v, (i,))),
    "gather_of_transpose": (Gather(flip(x), (i, j)), Gather(x, (j, i))),
    "gather_of_broadcast": (Gather(rows(u), (iota((3,), 0), j)), Gather(u, (j,))),
    "gather_at_broadcasts": (Gather(u, (rows(i),)), rows(Gather(u, (i,)))),
    "gather_of_gather": (
        Gather(Gather(u, (given("many", 9, dtype=index),)), (i,)),
        Gather(u, (Gather(given("many", 9, dtype=index), (i,)),))),

    "transpose_of_transpose": (
        Transpose(Transpose(cube, (1, 0, 2)), (0, 2, 1)), Transpose(cube, (1, 2, 0))),
    "generic_of_transposes": (flip(x) - flip(y), flip(x - y)),
    "transpose_of_generic": (
        flip(flip(x) - given("t", 6, 4)), flip(flip(x)) - flip(given("t", 6, 4))),
    "generic_of_reshapes": (Reshape(x, (24,)) - Reshape(y, (24,)), Reshape(x - y, (24,))),
    "reshape_of_generic": (
        Reshape(Reshape(cube, (4, 6)) - x, (2, 3, 4)),
        Reshape(Reshape(cube, (4, 6)), (2, 3, 4)) - Reshape(x, (2, 3, 4))),
    "transposes_across_reshape": (
        Transpose(Reshape(flip(x), (2, 3, 4)), (2, 1, 0)),
        Transpose(Reshape(x, (4, 2, 3)), (0, 2, 1))),
    "transpose_of_pad": (flip(pad(x, (1, 0), (2, 3))), pad(flip(x), (0, 1), (3, 2))),
    "generic_of_pads": (neg(pad(u, (1,), (2,))), pad(neg(u), (1,), (2,), neg(fill(7, f32)))),
    "transpose_of_concat": (flip(Concat((x, small), 0)), Concat((flip(x), flip(small)), 1)),
    "reshape_of_concat": (
        Reshape(Concat((x, small), 0), (6, 2, 3)),
        Concat((Reshape(x, (4, 2, 3)), Reshape(small, (2, 2, 3))), 0)),
    "generic_of_concats": (neg(Concat((u, c), 0)), Concat((neg(u), neg(c)), 0)),
    "concat_of_concat": (Concat((u, Concat((c, v), 0)), 0), Concat((u, c, v), 0)),
    "concat_of_empty": (Concat((u, given("none", 0), v), 0), Concat((u, v), 0)),
    "concat_of_slices": (Concat((cut(u, (1, 2)), cut(u, (3, 2))), 0), cut(u, (1, 4))),
    "concat_with_fill": (Concat((fill(7, f32, (2,)), u), 0), pad(u, (2,), (0,))),
    "insert_of_own_slice": (Insert(Slice(x, top), x, top), x),
    "insert_over_insert": (
        Insert(small, Insert(neg(small), x, top), top), Insert(small, x, top)),
    "inserts_as_concat": (
        Insert(small, Insert(neg(small), x, top), bottom), Concat((neg(small), small), 0)),
    "transpose_of_insert": (
        flip(Insert(small, x, bottom)), Insert(flip(small), flip(x), box((0, 6), (2, 2)))),
    "reshape_of_insert": (
        Reshape(Insert(small, x, bottom), (4, 2, 3)),
        Insert(Reshape(small, (2, 2, 3)), Reshape(x, (4, 2, 3)), box((2, 2), (0, 2), (0, 3)))),
    "generic_of_inserts": (neg(Insert(small, x, top)), Insert(neg(small), neg(x), top)),

    "fold_constants": (constant(counts) * constant(counts + 1), constant(counts * (counts + 1))),
    "fold_indices": halved_index(),
    "simplify_body": (
        Generic(Body((f32, f32), (scalar.apply("negf", scalar.arg(1, f32)),)), (x, y)), neg(y)),
    "repeated_operand": (x * x, generic(on_elements("mulf", x, x), x.shape)),
    "commuted_operands": ((x * y) - (y * x), (x * y) - (x * y)),
    "dead_accumulators": (argmax_value(), reduce("maximumf", x, (1,), c)),
    "literals_meet": (by("mulf", by("mulf", x, 3), 5), by("mulf", x, 15)),
    "factors_meet": (x * rows(u) * rows(v), x * rows(u * v)),
    "terms_meet": (x - rows(u) + rows(v), x + rows(v - u)),

    "reduction_of_nothing": (total(given("none", 4, 0), (1,), c), c),
    "reduction_of_reduction": (
        total(total(cube, (0,), fill(-0.0, f32, (3, 4))), (0,), c), total(cube, (0, 1), c)),
    "reduction_of_transposes": (total(flip(x), (0,), c), total(x, (1,), c)),
    "all_at_minus_infinity": (
        reduce("andi", by("cmpf.oeq", x, -np.inf), (1,), flags),
        generic(scalar.apply("andi", scalar.apply(
            "cmpf.oeq", element(reduce("maximumf", x, (1,), fill(-np.inf, f32, (4,)))),
            scalar.const(-np.inf, f32)), element(flags)), (4,))),
    "sum_of_products": (
        total(place(x, (0, 1), (4, 6, 3)) * place(w, (1, 2), (4, 6, 3)), (1,)),
        einsum("ikj,ikj->ij", place(x, (0, 1), (4, 6, 3)), place(w, (1, 2), (4, 6, 3)))),

    "contraction_of_transpose": (matmul(x, flip(square)), einsum("ik,jk->ij", x, square)),
    "transpose_of_contraction": (
        flip(matmul(x, square, y)), einsum("ik,kj->ji", x, square, flip(y))),
    "crosswise_as_sum": (einsum("ik,ki->i", square, square), total(square * flip(square), (1,))),
    "merge_siblings": siblings(),
    "rows_after_contraction": (
        matmul(choose(place(flags, (0,), (4, 6)), 0, x), w),
        choose(place(flags, (0,), (4, 3)), 0, matmul(x, w))),

    "narrow_generic": (narrow(by("divf", wide, 3)), by("divf", narrow(wide), 3)),
    "narrow_sum": (
        narrow(total(wide, (1,))), total(narrow(wide), (1,), narrow(fill(0, f64, (4,))))),
    "narrow_before_moving": (narrow(flip(wide)), flip(narrow(wide))),
    "divide_by_broadcast": (
        x / rows(u), x * rows(generic(on_elements("divf", scalar.const(1, f32), u), (6,)))),

    "neutral_operand": (x * 1, x),
    "plus_zero": (x + 0, x),
    "times_zero": (x * 0, zeros(4, 6)),
    "minus_itself": (x - x, zeros(4, 6)),
    "double_negation": (neg(neg(x)), x),
    "widened_and_cut": (narrow(cast(x, f64)), x),
    "compare_narrow": (by("cmpf.olt", cast(x, f64), 0.5), by("cmpf.olt", x, 0.5)),
    "divide_by_literal": (x / 5, x * 0.2),
    "whole_power": (power(x, 3), generic(on_elements("mulf", x, x), x.shape) * x),
    "root_or_reciprocal": (power(p, 0.5), sqrt(p)),
    "power_of_power": (power(power(p, 1.5), 3), power(p, 4.5)),
    "product_of_powers": (power(p, x) * power(p, y), power(p, x + y)),
    "square_of_root": (sqrt(x * x), elementwise("absf", x)),
    "exp_undoes_log": (log(exp(x)), x),
    "product_of_exps": (exp(x) * exp(y), exp(x + y)),
    "exp_of_sum": (exp(x + y), exp(x) * exp(y)),
    "log_of_product": (log(p * q), log(p) + log(q)),
    "sum_of_logs": (log(p) - log(q), log(p / q)),
    "log_of_power": (log(power(p, x)), x * log(p)),
    "divisor_cancels": ((x * y) / y, x),
    "common_divisor": (x / p + y / p, (x + y) / p),
    "nested_quotients": ((x / p) / q, x / (p * q)),
    "known_sign": (elementwise("absf", p), p),
    "known_test": (by("cmpf.ogt", p, 0), fill(1, DType.i1, (4, 6))),
    "known_order": (elementwise("maximumf", p, 0), p),
    "known_remainder": (by("remsi", digits, 10), digits),

    "comparison_as_mask": (elementwise("cmpi.sle", iota((6, 6), 1), iota((6, 6), 0)), lower),
    "constant_as_mask": (constant(np.tri(6, dtype=bool)), lower),
    "view_of_mask": (flip(lower), Mask((6, 6), Band(0, 1, 0, None))),
    "mask_and_mask": (
        elementwise("andi", lower, Mask((6, 6), Band(0, 1, -1, None))),
        Mask((6, 6), Band(0, 1, -1, 0))),
    "transpose_of_symmetric": (flip(mirrored), mirrored),
}

# These make several ops, or forms that only the e-graph holds. Each is needed for its goal.
STEPS = {
    "canonical_product": (
        matmul(matmul(tall, square), w2),
        einsum("ik,jk->ij", tall, einsum("ki,jk->ij", w2, square))),
    "factor_of_view": (total(x * rows(u), (0,)), u * total(x, (0,))),
    "factor_of_transpose": (total(flip(x) * flip(y), (0,)), einsum("ik,ik->i", x, y)),
    "distribute": (matmul(x + y, w), matmul(x, w) + matmul(y, w)),
    "factor_out": (matmul(x, w) + matmul(y, w), matmul(x + y, w)),
}
STEPS["flatten_products"] = STEPS["order_factors"] = STEPS["canonical_product"]

RETIRED = {
    "simplify_real_body": (by("addf", by("divf", x, 5), 0), by("mulf", x, 0.2)),
    "reassociate": STEPS["canonical_product"],
    "scale_to_thin_factor": (
        matmul(by("mulf", tall, 3), w2), matmul(tall, by("mulf", w2, 3))),
    "literal_into_weights": (
        by("mulf", matmul(x, constant(weights)), 3), matmul(x, by("mulf", constant(weights), 3))),
}
# fmt: on


def program_of(result):
    parameters = tuple(t for t in walk([result]) if isinstance(t, Parameter))
    ports = tuple(Port(t.type) for t in parameters)
    return Program((Function("main", ports, (Port(result.type),), parameters, (result,)),))


def reaches(egraph, goal):
    class_of = {(n.head, n.children): n.eclass for members in egraph.classes for n in members}
    found = {}
    for t in walk([goal]):
        found[t] = class_of.get((head_of(t), tuple(found[operand] for operand in t.operands)))
    return found[goal] == egraph.roots[0]


def draw(t):
    rng = np.random.default_rng(list(t.name.encode()))
    array = rng.normal(size=t.shape) if t.dtype.is_float else rng.integers(0, 4, t.shape)
    array = array.astype(t.dtype.numpy)
    return t.assumed.fitted(array, t.dtype) if getattr(t, "assumed", None) else array


@pytest.mark.parametrize("name", GOALS)
def test_the_rule_alone_reaches_its_goal(name):
    start, goal = GOALS[name]
    [alone] = select_rules(name)
    assert start is not goal
    assert reaches(eqsat.saturate(program_of(start), alone, alone.numerics), goal)
    inputs = {t: draw(t) for t in walk([start, goal]) if isinstance(t, Parameter | Global)}
    np.testing.assert_allclose(*compute([start, goal], inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", STEPS)
def test_the_algebra_reaches_the_goal_with_the_rule_and_not_without(name):
    start, goal = STEPS[name]
    assert reaches(eqsat.saturate(program_of(start), "algebra", "real"), goal)
    others = select_rules("algebra", skip=name)
    assert not reaches(eqsat.saturate(program_of(start), others, "real"), goal)


@pytest.mark.parametrize("name", RETIRED)
def test_a_retired_name_still_reaches_its_goal(name):
    start, goal = RETIRED[name]
    assert reaches(eqsat.saturate(program_of(start), name, "fast"), goal)


def test_every_rule_has_a_goal():
    """Convolutions and quantized products have theirs in tests of their own."""
    sets = set(rule_sets()) - {"convolution", "quantized"}
    ours = {r.name for name in sets for r in select_rules(name)}
    assert ours == {*GOALS, *STEPS, *(name for name, *_ in SAVINGS)}


@pytest.mark.parametrize("option", ["--rules", "--add-rules", "--skip-rules", "--why-not"])
def test_a_retired_rule_may_still_be_named(option, examples, capsys):
    path = str(examples / "split_reduction.mlir")
    assert cli.main(["explain", path, option, "split_reduction"]) == 0
    said = capsys.readouterr().out
    assert ("is no longer a rule" in said) == (option == "--why-not") == ("kernels" not in said)
    assert select_rules(["split_reduction"]) == []


@pytest.mark.parametrize("name", GOALS)
def test_all_the_rules_together_saturate_from_each_start(name):
    start, _ = GOALS[name]
    egraph = eqsat.saturate(program_of(start), numerics="fast", node_limit=500)
    assert egraph.stop_reason == "saturated"


def chain(step, length, start=x):
    for k in range(length):
        start = step(start, k)
    return start


def siblings_of(weights):
    return Concat(tuple(neg(matmul(tall, weight)) for weight in weights), 1)


def jacobi_step(t, _):
    around = [cut(t, (r, 30), (s, 30)) for r, s in [(0, 1), (2, 1), (1, 0), (1, 2)]]
    return Insert(sum(around[1:], around[0]), t, box((1, 30), (1, 30)))


LONG_CHAINS = {
    "stencil steps": chain(jacobi_step, 20, given("grid", 32, 32)),
    "literal factors": chain(lambda t, k: by("mulf", t, 1 + k / 7), 64),
    "a factor and its inverse": chain(lambda t, k: by("mulf", t, [10, 0.1, 3][k % 3]), 24),
    "biases": chain(lambda t, k: t + rows(given(f"b{k}", 6)), 64),
    "scales and shifts": chain(
        lambda t, k: t * rows(given(f"a{k}", 6)) + rows(given(f"b{k}", 6)), 24, matmul(x, square)
    ),
    "matrices": chain(lambda t, k: matmul(t, given(f"m{k}", 6, 6)), 40, tall),
    "transposed residuals": chain(lambda t, k: flip(neg(flip(t))) + t, 24),
    "reshaped residuals": chain(
        lambda t, k: Reshape(neg(Reshape(t, (k % 2 + 2, 12 - k % 2 * 4))), (4, 6)) + t, 24
    ),
    "growing concats": chain(lambda t, k: Concat((t, given(f"p{k}", 4, 2)), 1), 24),
    "small constant siblings": siblings_of(constant(weights + k) for k in range(6)),
    "siblings": siblings_of(given(f"s{k}", 6, 2) for k in range(6)),
}


@pytest.mark.parametrize("name", LONG_CHAINS)
def test_a_long_chain_does_not_flood_the_egraph(name):
    start = LONG_CHAINS[name]
    egraph = eqsat.saturate(program_of(start), numerics="fast", node_limit=25 * len(walk([start])))
    assert egraph.stop_reason == "saturated"


KEPT = {
    "a gather that is out of bounds": ("gather", Gather(u, (indices((4,), lambda k: 2 * k),))),
    "the check on a repeated dim": ("gather_of_broadcast", Gather(rows(u), (i, iota((3,), 0)))),
    "a table with no formula": ("gather", constant([0, 3, 1, 5, 2, 2, 4, 0, 1], index)),
    "a division by zero": ("simplify", by("divsi", constant([1, 2], DType.i32), 0)),
    "adding 0.0, which turns -0.0 into 0.0": ("simplify", by("addf", x, 0.0)),
    "a product with zero, which may be NaN": ("simplify", by("mulf", x, 0.0)),
    "a division with no exact reciprocal": ("simplify", by("divf", x, 3)),
    "the rounding to f16": (
        "simplify",
        generic(scalar.convert(scalar.convert(element(x), DType.f16), f32), x.shape),
    ),
    "pads of two values": ("pad", pad(pad(u, (1,), (1,)), (1,), (1,), fill(0, f32))),
    "a pad of a merged dim": ("pad", pad(Reshape(x, (24,)), (1,), (1,))),
    "a strided insert": ("pad", Insert(c, zeros(8), box((0, 4, 2)))),
    "a public global": ("unit_dims", Global("g", table, False, False)),
    "an inner start, counted once a row": (
        "reduction",
        total(total(x, (1,), fill(1, f32, (4,))), (0,)),
    ),
    "the order of a subtraction": ("reduction", reduce("subf", long, (0,), fill(0, f32))),
    "slices with a gap": ("layout", Concat((cut(u, (0, 2)), cut(u, (3, 2))), 0)),
    "the order of a chain, under strict": ("contraction", matmul(matmul(tall, square), w2)),
}


@pytest.mark.parametrize("what", KEPT)
def test_a_guard_keeps(what):
    rules, start = KEPT[what]
    egraph = eqsat.saturate(program_of(start), rules)
    assert len(egraph.classes[egraph.roots[0]]) == 1


def test_literals_whose_product_underflows_stay_apart():
    start = by("mulf", by("mulf", x, 1e-30), 1e-30)
    egraph = eqsat.saturate(program_of(start), "literals_meet", "fast")
    assert len(egraph.classes[egraph.roots[0]]) == 1


def test_the_rule_in_the_readme_is_sound_and_fires():
    text = (Path(__file__).parents[2] / "rules" / "README.md").read_text()
    [source], names = re.findall(r"```python\n(.*?)```", text, re.DOTALL), {}
    exec(source, names)
    crop = names["crop_undoes_pad"]
    assert check_rule(crop, instances=20).passed
    assert reaches(eqsat.saturate(program_of(cut(pad(u, (2,), (1,)), (2, 6))), crop), u)


@pytest.mark.parametrize("rule", ["reshape_of_concat", "pad_across_reshape", "reshape_of_insert"])
def test_a_size_that_a_reshape_only_respells_is_left_alone(rule):
    n = sizes.symbol("main/x.shape[0]").expr
    part, two = given("x", n), given("y", 2)
    grown = [
        Concat((part, two), 0),
        pad(part, (1,), (1,)),
        Insert(two, given("z", n + 2), box((0, 2))),
    ]
    start = Concat(tuple(Reshape(t, (6 * ((n + 2) // 6),)) for t in grown), 0)
    assert not eqsat.saturate(program_of(start), rule).firings


def test_a_slice_stays_after_a_reshape_of_nothing():
    n = sizes.symbol("main/x.shape[0]").expr
    start = cut(Reshape(given("x", n, 0, 4), (4, n // 2, 4)), (1, 2), (0, n // 2), (0, 4))
    assert not eqsat.saturate(program_of(start), "slice_of_reshape").firings
