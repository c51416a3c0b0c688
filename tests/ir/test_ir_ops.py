"""Each IR op works, matches numpy, and refuses bad input."""

import numpy as np
import pytest

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Einsum, IndexMap, Padding, Span, Spread
from eqsat.ir.compute import Contract, Reduce, cast, elementwise, reduce
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    View,
    Window,
)
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sources import Constant, Iota, constant, fill, iota
from eqsat.ir.types import DType
from eqsat.support.errors import IllTyped

f32, index = DType.f32, DType.index
A = np.arange(12, dtype=np.float32).reshape(3, 4)
a, nine = constant(A), fill(9, f32)
i, j = sizes.positions((2, 3))
BOX = Box([Span(1, 2), Span(0, 2, 3)])
MATMUL = Einsum("ik", "jk", "ij")
_element, _total = scalar.arg(0, f32), scalar.arg(1, f32)
ALTERNATING = scalar.Body((f32, f32), (scalar.apply("subf", _element, _total),))


def at(*values):
    return constant(values, index)


WORKS = {
    "fill": (fill(0.1, f32, (2,)), np.full(2, 0.1, np.float32)),
    "iota": (iota((2, 3), 1), np.array([[0, 1, 2]] * 2)),
    "slice": (Slice(a, BOX), A[1:, ::3]),
    "empty slice": (Slice(a, BOX.replace(0, Span(3, 0))), A[3:, ::3]),
    "reshape": (Reshape(a, (2, 1, 6)), A.reshape(2, 1, 6)),
    "transpose": (
        Transpose(Reshape(a, (2, 3, 2)), (1, 2, 0)),
        np.moveaxis(A.reshape(2, 3, 2), 0, 2),
    ),
    "broadcast": (Broadcast(a, Spread((3, 2, 4), (0, 2))), np.stack([A, A], 1)),
    "window": (Window(a, IndexMap((2, 3), (2 - i, i + j))), np.stack([A[2, :3], A[1, 1:]])),
    "pad": (Pad(a, nine, Padding((1, 0), (0, 2))), np.pad(A, [(1, 0), (0, 2)], constant_values=9)),
    "concat": (Concat((a, fill(9, f32, (3, 1))), 1), np.insert(A, 4, 9, 1)),
    "insert": (Insert(fill(9, f32, (2, 2)), a, BOX), np.where(np.isin(A, [4, 7, 8, 11]), 9, A)),
    "gather": (Gather(a, (at(2, 0), at(1, 3))), A[[2, 0], [1, 3]]),
    "generic": (elementwise("mul", a, a), A * A),
    "cast": (cast(a, DType.i8), A.astype(np.int8)),
    "sum": (reduce("add", a, (1,), fill(9, f32, (3,))), A.sum(1) + 9),
    "maximum": (reduce("maximumf", a, (0,), fill(9, f32, (4,))), A.max(0, initial=9)),
    "in order": (
        Reduce(ALTERNATING, (0,), (a,), (fill(9, f32, (4,)),)),
        A[2] - (A[1] - (A[0] - 9)),
    ),
    "contract": (Contract(a, a, fill(9, f32, (3, 3)), MATMUL), A @ A.T + 9),
}
REFUSED = {
    "wrong number of elements": lambda: Constant(a.data, (5,)),
    "one result": lambda: Iota(IndexMap((2, 3), (i, j))),
    "out of bounds": lambda: Slice(a, BOX.replace(1, Span(1, 2, 3))),
    "element count": lambda: Reshape(a, (5, 2)),
    "not a permutation": lambda: Transpose(a, (0, 0)),
    "source axes": lambda: Broadcast(a, Spread((4, 3), (1, 0))),
    "wrong rank": lambda: Window(a, IndexMap((2, 3), (i,))),
    "negative": lambda: Pad(a, nine, Padding((-1, 0), (0, 0))),
    "value has the wrong type": lambda: Pad(a, fill(9, index), Padding((1, 0), (0, 0))),
    "differ off the axis": lambda: Concat((a, fill(9, f32, (2, 1))), 1),
    "no such axis": lambda: Concat((a, a), 2),
    "wrong source type": lambda: Insert(a, a, BOX),
    "one index for each axis": lambda: Gather(a, (at(0, 1),)),
    "one shape": lambda: elementwise("add", a, Transpose(a, (1, 0))),
    "does not apply": lambda: elementwise("addi", a, a),
    "no scalar op": lambda: scalar.apply("frobnicate", _element),
    "axes must exist": lambda: reduce("add", a, (2,), a),
    "inits must be": lambda: reduce("add", a, (1,), nine),
    "extents differ": lambda: Contract(a, Transpose(a, (1, 0)), fill(0, f32, (3, 4)), MATMUL),
    "must be a tensor": lambda: Reshape(BOX, (12,)),
}


@pytest.mark.parametrize(("x", "expected"), WORKS.values(), ids=WORKS)
def test_an_op_matches_numpy(x, expected):
    assert (x.shape, x.dtype.numpy) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(compute([x])[0], expected, strict=True)
    if isinstance(x, View):
        grid = {f"d{k}": axis for k, axis in enumerate(np.indices(x.shape))}
        source = tuple(sizes.evaluate(n, grid) for n in x.index_map.index)
        np.testing.assert_array_equal(compute([x.x])[0][source], expected)


@pytest.mark.parametrize("message", REFUSED)
def test_an_op_refuses_bad_input(message):
    with pytest.raises(IllTyped, match=message):
        REFUSED[message]()


@pytest.mark.parametrize("row", [-1, 3])
def test_a_gather_checks_its_indices(row):
    with pytest.raises(ProgramError, match="out of bounds"):
        compute([Gather(a, (at(0, row), at(0, 1)))])


def test_equal_ops_are_one_object_and_idle_ones_vanish():
    assert Slice(a, BOX) is Slice(constant(A.copy()), Box(list(BOX)))
    assert Slice(a, Box.whole(A.shape)) is Reshape(a, A.shape) is Transpose(a, (0, 1)) is a


def test_a_sum_is_rounded_once():
    x = constant(np.array([2**24, 1, 1, 1, 1], np.float32))
    assert compute([reduce("add", x, (0,), fill(0, f32))])[0] == 2**24 + 4


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_sum_of_negative_zeros_keeps_the_sign_of_its_start(start):
    zeros, init = fill(-0.0, f32, (3, 4)), fill(start, f32, (3, 3))
    sums = [Contract(zeros, a, init, MATMUL), reduce("add", zeros, (0, 1), fill(start, f32))]
    assert all((np.signbit(x) == np.signbit(start)).all() for x in compute(sums))
