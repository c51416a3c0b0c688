"""Products of narrow types in native code, on each kind of CPU, against numpy in wide types."""

import ml_dtypes
import numpy as np
import pytest

import eqsat
from eqsat.dsl import DType, Einsum, NarrowContract, Parameter, TensorType, fill
from eqsat.extraction import program_of
from tests.targets import on_target

CPUS = {
    "host": {},
    "avx2": {"vector_bits": 256, "registers": 16, "dot_products": ()},
    "avxvnni": {"vector_bits": 256, "registers": 16, "dot_products": ("avxvnni",)},
}
SHAPES = [(13, 37, 70), (1, 64, 33), (40, 3, 16)]
"""Rows, depth and columns, which leave a part of a tile, of a word and of a panel."""


def product(dtype, wide, shapes, spec, are_unsigned=(False, False)):
    a, b = (Parameter(f"main/arg{k}", TensorType(s, dtype)) for k, s in enumerate(shapes))
    einsum = Einsum(*spec.split(","), "ij")
    init = fill(0, wide, einsum.extents(*shapes)[:2])
    return program_of(NarrowContract(a, b, init, einsum, are_unsigned))


def run(program, arrays, is_weight, cpu):
    with on_target(**CPUS[cpu]):
        result = eqsat.optimize(program.bind({1: arrays[1]}) if is_weight else program, rules=[])
        return result.compile(check_bounds=True)(*arrays[: 2 - is_weight])


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("is_weight", [True, False])
@pytest.mark.parametrize(
    ("shape", "spec", "types"),
    [
        (SHAPES[0], "ik,kj", "ui"),
        (SHAPES[0], "ki,jk", "iu"),
        (SHAPES[1], "ik,jk", "uu"),
        (SHAPES[2], "ik,kj", "ii"),
        ((20, 130, 32), "ik,jk", "ui"),
    ],
)
def test_bytes_are_multiplied_exactly_and_never_saturate(shape, spec, types, is_weight, cpu):
    rng, extent = np.random.default_rng(0), dict(zip("ikj", shape))
    shapes = [tuple(extent[k] for k in side) for side in spec.split(",")]
    bits = [rng.choice([0, 1, 127, 128, 255, 255, 77], s).astype(np.uint8) for s in shapes]
    program = product(DType.i8, DType.i32, shapes, spec, tuple(t == "u" for t in types))
    wide = (x.view(f"{t}1").astype(np.int64) for x, t in zip(bits, types))
    found = run(program, [x.view(np.int8) for x in bits], is_weight, cpu)
    np.testing.assert_array_equal(found, np.einsum(f"{spec}->ij", *wide))


@pytest.mark.parametrize("cpu", ["host", "avx2"])
@pytest.mark.parametrize("is_weight", [True, False])
@pytest.mark.parametrize(("shape", "spec"), list(zip(SHAPES, ["ik,kj", "ik,jk", "ki,jk"])))
def test_bf16_is_summed_in_f32(shape, spec, is_weight, cpu):
    rng, extent = np.random.default_rng(0), dict(zip("ikj", shape))
    shapes = [tuple(extent[k] for k in side) for side in spec.split(",")]
    arrays = [rng.integers(-99, 99, s).astype(ml_dtypes.bfloat16) for s in shapes]
    found = run(product(DType.bf16, DType.f32, shapes, spec), arrays, is_weight, cpu)
    np.testing.assert_array_equal(found, np.einsum(f"{spec}->ij", *(x.astype(int) for x in arrays)))


def test_an_infinity_does_not_leak_into_the_steps_that_fill_a_word():
    a, b = np.ones((8, 5), ml_dtypes.bfloat16), np.ones((5, 16), ml_dtypes.bfloat16)
    a[0, 4] = b[4, 3] = np.inf
    for is_weight in (True, False):
        program = product(DType.bf16, DType.f32, [a.shape, b.shape], "ik,kj")
        found = run(program, [a, b], is_weight, "host")
        np.testing.assert_array_equal(found, (a[:, :, None].astype(float) * b).sum(1))
