"""What can be written in a pattern can be written in a result."""

import numpy as np
import pytest

import eqsat
from eqsat.dsl import (
    DType,
    Parameter,
    Scalar,
    Tensor,
    TensorType,
    cast,
    elementwise,
    scalar,
    var,
)
from eqsat.extraction import program_of
from eqsat.rewrite import patterns

X, N, C = np.float32([0.5, 2, 3]), np.int32([3, 1, 2]), np.array([True, False, True])
VALUES = {
    "x": Parameter("arg0", TensorType((3,), DType.f32)),
    "i": Parameter("arg1", TensorType((3,), DType.i32)),
    "c": Parameter("arg2", TensorType((3,), DType.i1)),
    "k": scalar.const(1.5, DType.f32),
    "m": scalar.const(4, DType.f32),
    "n": scalar.const(3, DType.i32),
}
VARIABLES = {name: var(name, Tensor if name in "xic" else Scalar) for name in VALUES}
NAMES = {"elementwise": elementwise, "cast": cast, "DType": DType}
NUMPY = {"x": X, "i": N, "c": C, "k": 1.5, "m": 4, "n": 3, "np": np}
OPERATORS = [
    f"{a} {op} {b}" for op in ["+", "-", "*", "/", "**"] for a, b in ["x2", "2x", "xk", "kx", "xx"]
]
OPERATORS += ["-x", "i + 1", "1 - i", "n * i", "i ** 2", "x ** n", "x ** i", "(x * k) * m"]
CALLS = {
    "elementwise('fpowi', x, 2)": "x**2",
    "elementwise('maximumf', 1, x)": "np.maximum(1, x)",
    "elementwise('cmpf.ogt', x, k)": "x > k",
    "elementwise('fma', 2, x, k)": "2 * x + k",
    "elementwise('select', c, k, 0)": "np.where(c, k, 0)",
    "elementwise('select', c, 1, 0, to=DType.f32)": "np.where(c, 1, 0)",
    "elementwise('extf', x, to=DType.f64)": "x",
    "cast(x, DType.i32)": "np.trunc(x)",
    "cast(c, DType.f32)": "c * 1.0",
}


def value_of(tensor):
    program = program_of(tensor)
    given = dict(zip(VALUES.values(), (X, N, C)))
    return eqsat.evaluate(program, *(given[p] for p in program.entry.parameters))


@pytest.mark.parametrize("spelling", [*OPERATORS, *CALLS])
def test_a_spelling_builds_what_it_matches(spelling):
    pattern, built = eval(spelling, NAMES | VARIABLES), eval(spelling, NAMES | VALUES)
    assert next(patterns.match(pattern, built, {})).items() <= VALUES.items()
    np.testing.assert_allclose(value_of(built), eval(CALLS.get(spelling, spelling), NUMPY), 1e-6)


@pytest.mark.parametrize("spelling", ["k * m", "k + m", "1 - k", "m / k", "-k", "k ** 2", "-n"])
def test_literals_fold_in_a_result(spelling):
    assert eval(spelling, dict(VALUES)).value == pytest.approx(eval(spelling, NUMPY))
    with pytest.raises(eqsat.Error, match="match one literal instead"):
        eval(spelling, dict(VARIABLES))


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("i / 2", "divf"),
        ("i * 0.5", "0.5 is neither a tensor nor a literal of type i32"),
        ("elementwise('select', c, 1, 0)", "give it as to="),
        ("k * n", "mulf does not apply to"),
    ],
)
def test_a_result_that_has_no_type_is_an_error(spelling, message):
    with pytest.raises(eqsat.Error, match=message):
        eval(spelling, NAMES | VALUES)
