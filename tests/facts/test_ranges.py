"""`value_range` holds every value that an op gives, on operands at the ends of their ranges."""

import random
from itertools import product

import numpy as np
import pytest

from eqsat.checking.bodies import signatures
from eqsat.dsl import (
    Assumption,
    DType,
    Parameter,
    ProgramError,
    TensorType,
    compute,
    constant,
    elementwise,
    value_range,
)

FLOATS = [-np.inf, -6e4, -90, -2, -1, -0.5, -0.0, 0.0, 1e-7, 0.5, 1, 2, 3.2, 90, 6e4, np.inf]
INTEGERS = [-128, -127, -9, -2, -1, 0, 1, 2, 7, 8, 100, 127]


def operand(rng, dtype):
    """A fact, or none, and values of which it is true."""
    values = [0, 1] if dtype is DType.i1 else FLOATS if dtype.is_float else INTEGERS
    if rng.random() < 0.15:
        return None, values + [np.nan] * dtype.is_float
    low, high = sorted(rng.choices(values, k=2))
    return (low, high), [v for v in values if low <= v <= high]


@pytest.mark.parametrize("result", [DType.f16, DType.f32, DType.f64, DType.i1, DType.i8, DType.i64])
def test_every_value_lies_in_its_range(result):
    rng, narrowed = random.Random(str(result)), 0
    for (op, types), _ in product(signatures(result).items(), range(25)):
        if op == "assert":
            continue
        dtypes = rng.choice(types)
        facts, values = zip(*(operand(rng, dtype) for dtype in dtypes))
        inputs = {}
        for k, (dtype, fact, grid) in enumerate(zip(dtypes, facts, np.meshgrid(*values))):
            of = TensorType(grid.shape, dtype)
            x = Parameter(f"x{k}", of, fact and Assumption().adding(fact, of))
            inputs[x] = grid.astype(dtype.numpy)
        y = elementwise(op, *inputs, to=result)
        try:
            [found] = compute([y], inputs)
        except ProgramError:
            continue
        known = value_range(y)
        narrowed += known != known.of_type(result)
        for value in found.ravel().tolist():
            assert known.low <= value <= known.high or (value != value and known.may_be_nan), y
            assert known.may_be_minus_zero or str(value) != "-0.0", y
    assert narrowed > 50


def test_a_weight_may_hold_the_largest_float():
    weights = np.linspace(-1, 1, 4096) * np.finfo(float).max
    found = value_range(constant(weights, DType.f64))
    assert (found.low, found.high) == (weights[0], weights[-1])
