"""The work of kernels under given schedules, worked out by hand."""

import json

import pytest

from eqsat.dsl import (
    Box,
    Contract,
    DType,
    Einsum,
    Parameter,
    Slice,
    Span,
    TensorType,
    Transpose,
    elementwise,
    fill,
    place,
    reduce,
)
from eqsat.ir.work import Work
from eqsat.schedule.lowering import lower
from eqsat.schedule.schedule import Choices, Schedule
from eqsat.schedule.target import Target

TARGET = Target(vector_bits=256, registers=16)
M, K, N = 96, 256, 128


def argument(*shape, number=0):
    return Parameter(f"arg{number}", TensorType(shape, DType.f32))


def work(x, **choices):
    name = lower([x], Schedule(target=TARGET)).plan.kernels[-1].name
    [kernel] = lower([x], Schedule({name: Choices(**choices)}, TARGET)).plan.kernels
    return kernel.work


def product(tile=(8, 2, 6), rows=M, packs=True, spec="kn"):
    b = argument(*((K, N) if spec == "kn" else (N, K)), number=1)
    x = Contract(argument(M, K), b, fill(0, DType.f32, (M, N)), Einsum("mk", spec, "mn"))
    return work(x, vector="d1", tile=tile, packs=packs, grid=(("i0", rows), ("i1", 16)))


def test_a_tile_that_does_not_divide_the_block_has_idle_rows():
    assert product().idle_contraction_flops == 0
    assert product(rows=8).idle_contraction_flops == 2 * M * K * N * (12 - 8) // 8


def test_a_small_tile_loads_more_and_waits():
    large, small = product((8, 2, 4)), product((8, 1, 1))
    assert (large.contraction_loads, small.contraction_loads) == (M * K * N * 3 // 4, M * K * N * 2)
    assert (large.idle_contraction_flops, small.idle_contraction_flops) == (0, 3 * 2 * M * K * N)


def test_each_block_of_rows_packs_the_factor_again():
    once, often = product(), product(rows=M // 4)
    assert (once.packed, once.reread_bytes) == (K * N, 0)
    assert (often.packed, often.reread_bytes) == (4 * K * N, 3 * 4 * K * N)


def test_a_crosswise_factor_is_gathered_for_each_tile_unless_it_is_packed():
    assert product(spec="nk").gathered == 0
    assert product(spec="nk", packs=False).gathered == K * N * M // 6


def test_a_transpose_is_turned_and_a_strided_slice_is_gathered():
    x = argument(64, 128)
    turned, sliced = work(Transpose(x, (1, 0))), work(Slice(x, Box([Span(0, 64), Span(0, 64, 2)])))
    assert (turned.scattered, turned.gathered) == (64 * 128, 0)
    assert sliced.scattered == sliced.gathered == 64 * 64


@pytest.mark.parametrize(("block", "rows_left_over"), [(4, 4), (12, 4), (16, 0)])
def test_rows_that_fill_no_square_are_gathered(block, rows_left_over):
    turned = work(Transpose(argument(128, 48), (1, 0)), grid=(("i0", block),))
    assert turned.gathered == pytest.approx(48 * 128 * rows_left_over / block, abs=1)


def test_a_shared_block_holds_whole_squares_of_a_transpose():
    terms = argument(1500, 1500) * Transpose(argument(1500, 1500, number=1), (1, 0))
    total = [reduce("add", terms, (1,), argument(1500, number=2))]
    wide = Target(vector_bits=512, registers=32)
    name = lower(total, Schedule(target=wide)).lowering.graph.names[terms]
    [kernel] = lower(total, Schedule({name: Choices(place="stored")}, wide)).plan.kernels
    assert kernel.work.gathered == 2 * 1500  # Only the start and the total of each row.


def test_short_rows_leave_lanes_idle_and_broadcasts_leave_the_loop():
    shape = (100, 12)
    x = argument(*shape) + place(argument(100, number=1), [0], shape)
    found = work(x, vector="d1", tile=(8, 1, 1))
    assert (found.runs, found.hoisted) == (100, 100 * 11)
    assert found.idle_lanes == pytest.approx((1 + 3) * 100 * (16 - 12), abs=4)


def test_only_math_functions_count_as_math():
    x = argument(64)
    found = work(elementwise("exp", x) + x)
    assert (found.weighted_flops, found.math_flops) == (64 * 17, 64 * 16)


def test_a_sum_down_columns_is_strided_and_one_along_rows_is_not():
    x, start = argument(256, 256), fill(0, DType.f32, (256,))
    down = work(reduce("add", x, (0,), start), tile=(8, 4, 1), splits=(0,))
    assert down.strided_bytes == 4 * 256 * 256 * (1 - 128 / 2048)
    assert work(reduce("add", x, (1,), start)).strided_bytes == 0


def test_a_block_that_takes_short_rows_whole_is_not_strided():
    total = reduce("add", argument(16, 256, 256), (1,), fill(0, DType.f32, (16, 256)))
    whole, half = (work(total, grid=(("i0", 1), ("i1", columns))) for columns in (256, 128))
    assert whole.strided_bytes == 0 < half.strided_bytes


def test_scratch_is_counted_by_its_size_and_its_traffic():
    x = argument(512, 64)
    sums = reduce("add", x, (1,), fill(0, DType.f32, (512,)))
    found = work(x / place(sums, [0], x.shape), grid=(("i0", 32),))
    assert (found.block_bytes, found.local_bytes) == (4 * 32, 2 * 4 * 512)


def test_work_survives_json():
    before = product()
    after = Work.from_json(json.loads(json.dumps(before.to_json())))
    assert after == before and after.tensor_ops == before.tensor_ops != ()
