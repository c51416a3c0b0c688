"""`eqsat.jit` as a caller meets it: signatures, nesting, and what it refuses."""

import inspect
import pickle
import queue
import runpy
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import compare

X = np.arange(6, dtype=np.float32).reshape(2, 3)
TABLE = np.arange(9.0)
Pair = namedtuple("Pair", "low high")
FUNCTIONS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/numpy_functions.py")["FUNCTIONS"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_as_people_write_them(name):
    function, draw = FUNCTIONS[name]
    args = [x[:40] if len(x) > 1000 else x for x in draw(np.random.default_rng(0))]
    assert compare(eqsat.jit(function)(*args), function(*args)).agrees


def test_it_traces_once_for_each_signature():
    seen = []

    @eqsat.jit
    def scaled(x, by=2):
        seen.append(by)
        return x * by

    calls = [(X,), (X + 1,), (X.T,), (X.astype(">f8"),), (X, 3), (X, 3.0), (X, 0.0), (X, -0.0)]
    calls += [(X, np.float32(4)), (X, np.float32(5)), (X[:, ::-1],)]
    for x, *by in calls:
        expected = x * (by[0] if by else 2)
        assert scaled(x, *by).tobytes() == expected.tobytes()
    assert len(seen) == 7


def test_compiling_for_every_call_draws_a_warning():
    scaled = eqsat.jit(lambda x, t: x * t, rules="none", backend="numpy")
    with pytest.warns(UserWarning, match="numpy scalar"):
        for step in range(32):
            scaled(X, step)


def test_nested_arguments_and_results():
    @eqsat.jit(numerics="fast", threads=1)
    def f(params, *, axis):
        y = params["x"] + params["more"][0]
        return {"range": Pair(y.min(axis), y.max()), "rest": [None, y.shape, TABLE]}

    got = f({"x": X, "more": [np.ones(3)]}, axis=1)
    assert got["range"].low.tolist() == [1, 4]
    assert type(got["range"].high) is np.float64 and got["range"].high == 6
    assert got["rest"][:2] == [None, (2, 3)]
    assert (got["rest"][2] == TABLE).all() and not np.shares_memory(got["rest"][2], TABLE)


@eqsat.jit
def double(x):
    """Twice x."""
    return x * 2


def test_it_stays_a_function():
    class Model:
        bias = np.ones(3, np.float32)

        @eqsat.jit
        def predict(self, x):
            return double(x) + self.bias

    assert (Model().predict(X) == X * 2 + 1).all()
    assert (double.__doc__, list(inspect.signature(double).parameters)) == ("Twice x.", ["x"])
    assert pickle.loads(pickle.dumps(double)) is double
    assert pickle.loads(pickle.dumps(eqsat.jit(np.negative)))(X)[1, 2] == -5


def test_the_program_is_open_to_inspection():
    program = eqsat.parse(double.trace(X).to_mlir())
    assert (eqsat.evaluate(program, X) == X * 2).all()
    assert len(double.optimize(X).plan.kernels) == 1


def test_arguments_are_never_modified():
    @eqsat.jit
    def shifted(x, y):
        x -= 1
        return x + y

    x = X.copy()
    with pytest.warns(UserWarning, match="does not return it"):
        assert (shifted(x, X) == 2 * X - 1).all() and (x == X).all()
    with pytest.raises(eqsat.Error, match="shares memory"):
        shifted(x, x)
    with pytest.raises(eqsat.Error, match="Return the array"):
        eqsat.jit(lambda x: x.fill(0))(x)


def branch(x):
    return x if x.sum() > 0 else -x  # here


def plain_write(x):
    TABLE[:3] = x[0]  # here


def unknown_layout(x):
    y = x + 1
    y.reshape(-1)[0] = 0
    return y * 2  # here


def lossy_update(x):
    n = x.astype(int)
    n += 0.5  # here


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (branch, "np.where"),
        (plain_write, "still in use"),
        (unknown_layout, ".copy()"),
        (lossy_update, "cannot cast float64 to int64"),
        (lambda x: [1, 2][x.argmax()], "like=index"),  # here
        (lambda x: setattr(x, "shape", 6), "x.reshape"),  # here
        (lambda x: x.tobytes(), "no .tobytes"),  # here
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type"),  # here
        (lambda x: x + x.T, "broadcast"),  # here
        (lambda x: x @ x, "(2, 3) and (2, 3)"),  # here
        (lambda x: x[2], "out of bounds"),  # here
        (lambda x: x[[0, 2]], "out of bounds"),  # here
        (lambda x: x.astype("u1") + 300, "300"),  # here
        (lambda x: x + np.ma.array(X), "MaskedArray"),  # here
        (lambda x: np.broadcast_to(x, (4, 2, 3)).fill(0), "read-only"),  # here
    ],
)
def test_refusals_point_at_the_line_and_give_advice(function, advice):
    lines, first = inspect.getsourcelines(function)
    line = first + next(k for k, text in enumerate(lines) if "# here" in text)
    with pytest.raises(eqsat.Error) as caught:
        eqsat.jit(function, fullgraph=True)(X)
    place, _, message = str(caught.value).splitlines()[0].partition(": ")
    assert place == f"{__file__}:{line}"
    assert advice in message


def test_the_functions_own_errors_pass_through():
    def picky(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        eqsat.jit(picky)(X)


def test_a_value_kept_from_another_trace_is_refused():
    hidden = queue.SimpleQueue()
    eqsat.jit(lambda x: hidden.put(x) or x, fullgraph=True)(X)
    with pytest.raises(eqsat.Error, match="earlier call"):
        eqsat.jit(lambda x: x + hidden.get(), fullgraph=True)(X)


@pytest.mark.parametrize(
    "argument", [np.ma.array(X), {1, 2}, np.random.default_rng(0), np.array(["a"])]
)
def test_arguments_that_cannot_be_traced(argument):
    with pytest.raises(eqsat.Error):
        eqsat.jit(lambda x: x * 2, fullgraph=True)(argument)


def test_a_misspelt_option_is_named_at_once():
    with pytest.raises(eqsat.Error, match="no option 'numeric'"):
        eqsat.jit(numeric="fast")
