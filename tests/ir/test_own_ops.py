"""An op class that a user derives never gives a wrong result."""

import numpy as np
import pytest

import eqsat
from eqsat.dsl import Reshape, Tensor, TensorType, View, elementwise, rule, var

x = var("x", Tensor)
X = np.arange(12, dtype=np.float32).reshape(3, 4)
BACKENDS = ["native", "numpy", "reference"]


class Twice(Tensor):
    x: Tensor

    def infer(self):
        return self.x.type

    def evaluate(self, sizes, x):
        return 2 * x


class Ramp(Tensor):
    of: TensorType

    def infer(self):
        return self.of

    def evaluate(self, sizes):
        return X


class Reversed(View):
    def infer(self):
        return self.x.type

    def source_index(self, index):
        return (self.shape[0] - 1 - index[0], *index[1:])

    def evaluate(self, sizes, x):
        return x[::-1]


@rule(x + x)
def sum_as_twice(x):
    return Twice(x)


@rule(x + x)
def sum_by_way_of_a_flat_twice(x):
    return Reshape(Twice(Reshape(x, (x.type.size,))), x.shape)


@rule(Twice(x))
def twice_as_difference(x):
    return x - elementwise("negf", x)


def doubling():
    return eqsat.jit(lambda x: x + x).trace(X)


@pytest.mark.parametrize("extractor", ["auto", "greedy", "tree", "ilp"])
@pytest.mark.parametrize("introducing", [sum_as_twice, sum_by_way_of_a_flat_twice])
def test_an_op_that_cannot_run_is_not_chosen(introducing, extractor):
    with pytest.warns(UserWarning, match="Twice is not one of eqsat's ops"):
        result = eqsat.optimize(doubling(), [introducing], extractor=extractor, fallback=False)
    assert "arith.addf" in result.program.to_mlir()
    for backend in BACKENDS:
        np.testing.assert_array_equal(result.compile(backend)(X), 2 * X)


@pytest.mark.filterwarnings("error")
def test_it_may_be_a_step_on_the_way():
    result = eqsat.optimize(doubling(), [sum_as_twice, twice_as_difference])
    np.testing.assert_array_equal(result.compile()(X), 2 * X)


@pytest.mark.parametrize("make", [Twice, lambda y: Ramp(y.type) + y], ids=["op", "source"])
def test_in_the_input_only_the_reference_runs_it(make):
    program = doubling()
    result = eqsat.optimize(program.with_roots((make(program.entry.parameters[0]),)))
    np.testing.assert_array_equal(result.compile("reference")(X), 2 * X)
    for attempt in result.compile, lambda: result.compile("numpy"), result.program.to_mlir:
        with pytest.raises(eqsat.Error, match=r"(Twice|Ramp) is not one of eqsat's ops"):
            attempt()


def test_a_view_needs_only_its_index():
    program = doubling()
    result = eqsat.optimize(program.with_roots((Reversed(program.roots[0]),)))
    for backend in BACKENDS:
        np.testing.assert_array_equal(result.compile(backend)(X), 2 * X[::-1])
    written = eqsat.parse(result.program.to_mlir())
    np.testing.assert_array_equal(eqsat.evaluate(written, X), 2 * X[::-1])
