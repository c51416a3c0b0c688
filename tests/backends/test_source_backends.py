"""The numpy and JAX back ends, in process and as standalone modules."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eqsat
from eqsat import backends
from eqsat.backends.source.numpy_runtime import erf_by_table
from eqsat.checking.compare import as_tuple, compare
from eqsat.ir import primitives, scalar
from eqsat.ir.compute import element, generic
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sources import Parameter
from eqsat.ir.types import DType, TensorType

REPORTED = Path(__file__).parents[1] / "reported"
needs_jax = pytest.mark.skipif(not find_spec("jax"), reason="needs the jax extra")
each_language = pytest.mark.parametrize("language", ["numpy", pytest.param("jax", marks=needs_jax)])
rng = np.random.default_rng(0)


def unchanged(program):
    return eqsat.optimize(program, rules="none")


def source(result, language):
    return backends.emit(result.program, result.plan, language)


def main_of(result, language):
    scope = {}
    exec(source(result, language), scope)
    return scope["main"]


def assert_agrees(actual, expected):
    for a, b in zip(as_tuple(actual), as_tuple(expected), strict=True):
        assert compare(a, b).agrees, compare(a, b).description


@each_language
@pytest.mark.filterwarnings("error:.*numpy:DeprecationWarning")
@pytest.mark.parametrize("name", json.loads((REPORTED / "cases.json").read_text()))
def test_standalone_module_of_reported_case(name, language):
    arrays = np.load(REPORTED / f"{name}.npz")
    args, outs = (
        [arrays[f"{kind}{k}"] for k in range(sum(key.startswith(kind) for key in arrays))]
        for kind in ("arg", "out")
    )
    result = unchanged(eqsat.load(REPORTED / f"{name}.mlir"))
    assert_agrees(main_of(result, language)(*args), tuple(outs))


@each_language
@pytest.mark.parametrize("types", [(DType.f32, DType.i32), (DType.f64, DType.i64)])
def test_every_scalar_op_agrees_with_the_reference(types, language):
    floats, integers = types
    values = {
        "f": np.array([0.25, -0.75, 2.5, -3.5, 9, 0, np.inf, np.nan], floats.numpy),
        "i": np.array([1, -2, 3, 7, -9, 5, 2, 30], integers.numpy),
        "b": np.ones(8, bool),
    }
    args = [np.roll(x, shift) for x in values.values() for shift in range(3)]
    xs = [Parameter(f"x{k}", TensorType((8,), DType.of(x.dtype))) for k, x in enumerate(args)]
    casts = {"truncf": DType.f16, "extf": DType.f64, "trunci": DType.i8, "bitcast": integers}
    casts |= {"extsi": DType.i64, "extui": DType.i64, "index_cast": DType.index}
    results = {}
    for name, op in OPS.items():
        letters = op.operands.replace("a", "f")
        operands = [element(xs[3 * "fib".index(c) + k]) for k, c in enumerate(letters)]
        to = casts.get(name, floats if op.result == "f" else integers)
        detail = "failed" if name == "assert" else None
        results[name] = generic(scalar.apply(name, *operands, to=to, detail=detail), (8,))
    ports = [tuple(Port(x.type) for x in group) for group in (xs, results.values())]
    program = Program((Function("main", *ports, tuple(xs), tuple(results.values())),))
    actual = backends.compile_program(program, None, language, None)(*args)
    for name, a, b in zip(results, actual, eqsat.evaluate(program, *args)):
        assert compare(np.asarray(a), b).agrees, (name, a, b)


def test_table_erf_is_within_an_ulp():
    x = np.concatenate([rng.uniform(-5, 5, 9000), 10 ** rng.uniform(-40, 1, 999), [0, -0.0]])
    x = np.append(x, [np.inf, -np.inf, np.nan]).astype(np.float32)
    exact = primitives.erf(x.astype(float)).astype(np.float32)
    np.testing.assert_array_max_ulp(erf_by_table(x), exact, 1)
    assert (np.signbit(erf_by_table(x)) == np.signbit(exact))[:-1].all()


def windows(x, size, axes, step=1, dilation=1):
    view = sliding_window_view(x, [dilation * (size - 1) + 1] * len(axes), axes)
    strides = [slice(None, None, step if k in axes else 1) for k in range(x.ndim)]
    return view[(*strides, *[slice(None, None, dilation)] * len(axes))]


CONVOLUTIONS = {
    "strided": ("nchwij,fcij->nfhw", (2, 3, 9, 8), (4, 3, 3, 3), (2, 3), 2, 1),
    "dilated, channels last": ("nhwcij,ijcf->nhwf", (1, 9, 8, 3), (3, 3, 3, 4), (1, 2), 1, 2),
    "depthwise": ("nchwij,cij->nchw", (2, 5, 7, 7), (5, 3, 3), (2, 3), 1, 1),
    "grouped, 1-D": ("ngcwj,gfcj->wfng", (2, 3, 2, 9), (3, 4, 2, 3), (3,), 2, 1),
}


@each_language
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolutions_gather_nothing(case, language):
    spec, image, kernel, axes, step, dilation = CONVOLUTIONS[case]

    def convolve(x, w):
        return np.einsum(spec, windows(x, 3, axes, step, dilation), w)

    args = [rng.normal(size=shape).astype(np.float32) for shape in (image, kernel)]
    result = unchanged(eqsat.jit(convolve).trace(*args))
    text = source(result, language)
    assert ("strided(" if language == "numpy" else "convolve(") in text
    assert "gather" not in text and "take_each" not in text
    assert_agrees(result.compile(language)(*args), convolve(*args))


@each_language
def test_pooling_diagonals_and_reversals(language):
    def f(x):
        return windows(x, 2, (1, 2), 2).max((3, 4)), x.diagonal(1, 1, 2), x[::-1, :, ::-2]

    x = rng.normal(size=(2, 6, 7))
    assert_agrees(eqsat.jit(f, backend=language)(x), f(x))


@each_language
def test_wide_and_unsigned_values_are_kept(language):
    def f(x, n):
        return x + 1e-12, n * 3 + np.array([1, 2**63], np.uint64)

    args = np.ones(2), np.array([2**62, 5], np.uint64)
    result = unchanged(eqsat.jit(f).trace(*args))
    for function in result.compile(language), main_of(result, language):
        for actual, expected in zip(function(*args), f(*args)):
            np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


@each_language
def test_bad_index_and_bad_argument_are_errors(language):
    x, index = np.ones(3, np.float32), np.array([3], np.int32)
    result = unchanged(eqsat.jit(lambda x, i: x[i]).trace(x, index))
    with pytest.raises(eqsat.Error, match="index out of bounds"):
        result.compile(language)(x, index)
    with pytest.raises(eqsat.Error, match="argument 0"):
        result.compile(language)(np.ones(3), index)
    with pytest.raises(TypeError, match="arg0 must be float32"):
        main_of(result, language)(np.ones(3), index)


def test_results_alias_nothing():
    x = np.ones(3)
    outputs = eqsat.jit(lambda x: (x, x + 1, x + 1, np.arange(3.0)), backend="numpy")(x)
    assert all(y.flags.writeable and not np.shares_memory(x, y) for y in outputs)
    assert not np.shares_memory(outputs[1], outputs[2])


ODD_NAMES = r"""
util.global private mutable @"g'\22\0A{x}" = dense<1.0> : tensor<2xf32>
func.func @"f\0D\0A'#"(%x: tensor<?xf32>, %ok: i1) -> (tensor<?xf32>, tensor<2xf32>) {
  cf.assert %ok, "np.sum( {0} '\22\0A wide(a)"
  %y = arith.addf %x, %x : tensor<?xf32>
  %g = util.global.load @"g'\22\0A{x}" : tensor<2xf32>
  %h = arith.addf %g, %g : tensor<2xf32>
  util.global.store %h, @"g'\22\0A{x}" : tensor<2xf32>
  return %y, %h : tensor<?xf32>, tensor<2xf32>
}"""


@each_language
def test_names_and_messages_stay_text_and_globals_keep_state(language):
    result = unchanged(eqsat.parse(ODD_NAMES))
    for function in result.compile(language), main_of(result, language):
        for size, state in [(3, 2), (5, 4)]:
            y, h = function(np.ones(size, np.float32), True)
            assert (y.tolist(), h.tolist()) == ([2] * size, [state] * 2)
    with pytest.raises(eqsat.Error) as caught:
        result.compile(language)(np.ones(1, np.float32), False)
    assert "np.sum( {0} '\"\n wide(a)" in str(caught.value)


def test_numpy_module_runs_without_eqsat(tmp_path):
    weights = rng.normal(size=(3, 2))
    result = eqsat.jit(lambda x: np.tanh(x @ weights).max(1)).optimize(np.ones((4, 3)))
    (tmp_path / "model.py").write_text(source(result, "numpy"))
    script = (
        "import sys; sys.modules['eqsat'] = None\n"
        "import model, numpy; print(model.main(numpy.ones((4, 3)))[0])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(output) == pytest.approx(np.tanh(weights.sum(0)).max())
