"""Programs written as ONNX and as StableHLO give numpy's results in ONNX Runtime and in XLA."""

from random import Random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.ir.compute import elementwise
from eqsat.ir.function import Function, Port
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sources import Parameter
from eqsat.ir.types import DType, TensorType
from tests.differential.builder import PROFILES
from tests.differential.checks import assert_agrees
from tests.differential.exported import RUNNERS, in_onnxruntime
from tests.differential.programs import build

pytest.importorskip("onnxruntime")
pytest.importorskip("jax")
rng = np.random.default_rng(0)
X, IMAGE = (rng.normal(size=shape).astype("f4") for shape in [(5, 6), (2, 3, 8, 8)])
ROWS = np.array([3, 0, 3, -1])
ODD = np.float32([[1, np.nan, np.inf, -np.inf, 1, -0.0, 0, np.nan]])


def traced(function, *args, **options):
    return eqsat.jit(function, fullgraph=True, **options).optimize(*args).program


def written_at(x, rows):
    y, z = x.copy(), x.copy()
    y[rows] = x[:4] * 2
    np.add.at(z, rows, x[:4])
    y[1::2, ::3] = 7
    return y, z


def halved(x):
    x = eqsat.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, x)
    return eqsat.cond(x[0, 0] > 1, lambda: x, lambda: -x)


def pooled(x):
    border = [(0, 0), (0, 0), (1, 1), (1, 1)]
    peaks = sliding_window_view(np.pad(x, border, constant_values=-np.inf), (3, 3), (2, 3))
    sums = sliding_window_view(np.pad(x, border), (2, 2), (2, 3))
    return peaks[:, :, ::2, ::2].max((4, 5)), sums.sum((4, 5))


BOTH = {
    "writes": (written_at, X, ROWS),
    "scans": (lambda x: (np.cumsum(x, 0), np.maximum.accumulate(x, 1), x.argmax(1)), X),
    "sorts": (lambda x: (np.sort(x), np.argsort(x, kind="stable"), np.sort(x)[:, -3:]), ODD),
    "control flow": (halved, abs(X)),
    "pools": (pooled, IMAGE),
    "a sum that wraps": (lambda x: x.sum(dtype="i4"), np.int32([2**31 - 1, 5, 2**31 - 9])),
    "unsigned": (lambda x: (x // 3, x.max(), x.astype("f4")), np.uint8([250, 3, 128])),
}
ONNX_ALONE = {
    "a long sum": (lambda x: x.sum(), np.full((2048, 2048), 1 + 2**-10, "f4")),
    "a shape from data": (lambda x: x[x > 0] * 2, X),
    "fourier": (lambda x: np.fft.irfft(np.fft.rfft(x, 7) * 2, 7) + np.fft.fft(x, 7).imag, X),
}


@pytest.mark.parametrize(
    ("form", "name"), [*((f, n) for f in RUNNERS for n in BOTH), *(("onnx", n) for n in ONNX_ALONE)]
)
def test_it_is_right_in_its_receiver(form, name):
    function, *args = (BOTH | ONNX_ALONE)[name]
    results = RUNNERS[form](traced(function, *args), args)
    for actual, expected in zip(results, as_tuple(function(*args)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("form", "count"), [("onnx", 80), ("stablehlo", 16)])
def test_random_programs(form, count):
    ran = 0
    for number in range(count):
        builder, results = build(Random(number), PROFILES["small"])
        case = builder.case(results)
        if case.is_real and (found := RUNNERS[form](eqsat.parse(case.text), case.arguments)):
            assert_agrees(found, case, loosely=True)
            ran += 1
    assert ran > count / 4


@pytest.mark.parametrize("dtype", [DType.f32, DType.i8, DType.i64])
def test_every_scalar_op_in_onnx(dtype):
    """Against the reference interpreter, on each pair of some hard values."""
    if dtype.is_float:
        values = [-np.inf, -7.5, -2, -0.5, -1e-9, -0.0, 0, 1e-9, 0.5, 1, 2.5, 6, np.inf, np.nan]
    else:
        values = [-127, -7, -2, -1, 1, 2, 3, 100, np.iinfo(dtype.numpy).max]
    args = [x.ravel() for x in np.meshgrid(*[np.array(values, dtype.numpy)] * 2)]
    xs = [Parameter(f"x{k}", TensorType(args[0].shape, dtype)) for k in range(2)]
    kind = "f" if dtype.is_float else "i"
    names = [n for n, op in OPS.items() if {*op.operands} == {kind} and len(op.result) > 1]
    results = [elementwise(name, *[*xs, xs[1]][: len(OPS[name].operands)]) for name in names]
    ports = (tuple(Port(x.type) for x in part) for part in (xs, results))
    program = eqsat.Program((Function("main", *ports, tuple(xs), tuple(results)),))
    pairs = zip(in_onnxruntime(program, args), eqsat.evaluate(program, *args), strict=True)
    for name, (actual, expected) in zip(names, pairs):
        if name == "copysign":  # ONNX cannot tell the sign of a NaN, and this one has none.
            assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=3e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


COUNTER = """
  util.global private mutable @calls = dense<0> : tensor<i32>
  func.func @main() -> tensor<i32> {
    %n = util.global.load @calls : tensor<i32>
    %m = arith.addi %n, %n : tensor<i32>
    util.global.store %m, @calls : tensor<i32>
    return %m : tensor<i32>
  }"""
FOREIGN = """
  func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %y = "acme.blur"(%x) : (tensor<2xf32>) -> tensor<2xf32>
    return %y : tensor<2xf32>
  }"""


@pytest.mark.parametrize("form", RUNNERS)
def test_what_a_format_lacks_is_named(form):
    for program, named in [
        (eqsat.parse(COUNTER), "mutable global @calls"),
        (eqsat.parse(FOREIGN), "acme.blur"),
        (traced(lambda x: np.linalg.inv(x), X[:, :5]), "nverse"),
    ]:
        with pytest.raises(eqsat.Error, match=f"(?i:{form}) cannot express .*{named}"):
            getattr(program, f"to_{form}")()
