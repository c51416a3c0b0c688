"""Every scalar op on every type, at its edge values, against a second statement of its meaning."""

import itertools
import math

import numpy as np
import pytest

import eqsat
from eqsat.checking.compare import as_tuple
from eqsat.formats.mlir.compound_ops import COMPOUND_OPS
from eqsat.ir.scalar_ops import OPS
from tests.differential.checks import identical
from tests.differential.scalars import (
    FLOAT_OPS,
    FLOATS,
    INTEGER_OPS,
    INTEGERS,
    NUMPY,
    casts,
    edge_values,
    info,
    narrow,
    ops_on,
    real,
    ulp,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BACKENDS = ["reference", "numpy", "native"]
FUNCTIONS = [name for name, op in FLOAT_OPS.items() if op.is_approximate and len(op.reads) == 1]


def optimized(dtypes, lines):
    """A function of equally long vectors `%0`, `%1`…. Each line is an op and its result's type."""
    arguments = ", ".join(f"%{k}: tensor<?x{dtype}>" for k, dtype in enumerate(dtypes))
    types = ", ".join(f"tensor<?x{dtype}>" for _, dtype in lines)
    body = "\n".join(f"%r{k} = {text}" for k, (text, _) in enumerate(lines))
    results = ", ".join(f"%r{k}" for k in range(len(lines)))
    text = f"func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {results} : {types}\n}}"
    return eqsat.optimize(eqsat.parse(text), "none", extractor="greedy")


def line(op, dtype, first=0):
    operands = ", ".join(f"%{first + k}" for k in range(len(op.reads)))
    return f"{op.text} {operands} : tensor<?x{dtype}>", "i1" if op.is_test else dtype


def every_tuple(dtype, count):
    return [x.ravel() for x in np.meshgrid(*[edge_values(dtype)] * count)]


def ulps_off(actual, exact, dtype):
    """A result that overflows counts as the next value after the largest."""
    beyond = np.longdouble(info(dtype).max) + ulp(real(info(dtype).max), dtype)
    a, b = (np.clip(x, -beyond, beyond) for x in (real(actual).astype(np.longdouble), exact))
    gap = ulp(np.minimum(abs(b), float(info(dtype).max)), dtype)
    error = np.where(np.signbit(a) == np.signbit(b), abs(a - b) / gap, np.inf)
    return np.where(
        np.isnan(a) | np.isnan(b), np.where(np.isnan(a) == np.isnan(b), 0, np.inf), error
    )


def assert_means(op, dtype, to, actual, operands, label):
    exact, defined = op(dtype, *operands)
    if op.is_approximate:
        right = ulps_off(actual, exact, to) <= 4
    else:
        right = identical(actual, narrow(exact, to))
    wrong = np.flatnonzero(defined & ~right)[:1]
    assert not wrong.size, f"{label}: {op.text} {[x[wrong] for x in operands]} is {actual[wrong]}"


def test_the_second_statement_covers_every_op():
    cast_names = {op.text[6:] for a in NUMPY for b in NUMPY for op in casts(a, b)}
    apart = {"assert", "select", "clampf", "fpowi", "sincos"}
    apart |= {f"{name}_extended" for name in ("addui", "subui", "mului", "mulsi")}
    assert {*FLOAT_OPS, *INTEGER_OPS, *cast_names, *apart} == {*OPS, *COMPOUND_OPS}


@pytest.mark.parametrize("dtype", NUMPY)
def test_ops_at_their_edges(dtype):
    ops = [op for op in ops_on(dtype).values() if len(op.reads) < 3]
    a, b = every_tuple(dtype, 2)
    # Those that can fail take a second pair, without the values that they fail on.
    safe = [np.where(x == 0, np.ones_like(x), x) for x in (a, b)]
    firsts = [
        2 * (dtype in INTEGERS and any(n in op.text for n in ("div", "rem", "pow"))) for op in ops
    ]
    arguments = [a, b, a if dtype in FLOATS else safe[0], safe[1]]
    lines = [line(op, dtype, first) for op, first in zip(ops, firsts)]
    result = optimized([dtype] * 4, lines)
    outputs = {backend: result.compile(backend)(*arguments) for backend in BACKENDS}
    for k, (op, first) in enumerate(zip(ops, firsts)):
        for backend in BACKENDS:
            operands = arguments[first : first + len(op.reads)]
            assert_means(op, dtype, lines[k][1], outputs[backend][k], operands, backend)
        if dtype in INTEGERS:  # What MLIR leaves undefined is the same on every back end.
            np.testing.assert_array_equal(outputs["native"][k], outputs["reference"][k], op.text)


@pytest.mark.parametrize("dtype", NUMPY)
def test_casts_at_their_edges(dtype):
    found = [(op, to) for to in NUMPY for op in casts(dtype, to)]
    lines = [(f"{op.text} %0 : tensor<?x{dtype}> to tensor<?x{to}>", to) for op, to in found]
    result, x = optimized([dtype], lines), edge_values(dtype)
    outputs = {backend: result.compile(backend)(x) for backend in BACKENDS}
    for k, (op, to) in enumerate(found):
        for backend in BACKENDS:
            assert_means(op, dtype, to, outputs[backend][k], [x], f"{backend}, to {to}")
        assert identical(outputs["native"][k], outputs["reference"][k]).all(), (op.text, to)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_float_out_of_range_saturates(backend):
    lines = [(f"arith.fpto{sign}i %0 : tensor<?xf32> to tensor<?xi32>", "i32") for sign in "su"]
    x = np.array([np.nan, 1e20, -1e20, -0.9], np.float32)
    as_signed, as_unsigned = optimized(["f32"], lines).compile(backend)(x)
    assert as_signed.tolist() == [0, 2**31 - 1, -(2**31), 0]
    assert as_unsigned.tolist() == [0, -1, 0, 0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(dtype):
    kind, limits = NUMPY[dtype], info(dtype)
    values = [0, -0.0, 1, -1, 1 + limits.eps, limits.max, -limits.max, math.inf, math.nan]
    rows = list(itertools.product([*values, limits.smallest_subnormal], repeat=3))
    # Each product is a tie, which a tiny addend must break.
    ties = [
        (1.5, 1 + k * float(limits.eps), s * float(limits.smallest_subnormal))
        for k in (1, 3)
        for s in (1, -1)
    ]
    operands = list(np.array([*rows, *ties], np.float64).T.astype(kind))
    rounded = [1.5 + k * float(limits.eps) for k in (2, 1, 5, 4)]
    op = FLOAT_OPS["fma"]
    result = optimized([dtype] * 3, [line(op, dtype)])
    for backend in BACKENDS:
        actual = result.compile(backend)(*operands)
        assert real(actual[len(rows) :]).tolist() == rounded, backend
        assert_means(
            op, dtype, dtype, actual[: len(rows)], [x[: len(rows)] for x in operands], backend
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_clampf_isnormal_and_fpowi(dtype):
    x, n = (a.ravel() for a in np.meshgrid(edge_values(dtype), [0, 1, -1, 2, 3, -3, 2**60 + 1]))
    low, high, kind = np.full_like(x, -2), np.full_like(x, 0.5), f"tensor<?x{dtype}>"
    lines = [
        (f"math.clampf %0 to [%1, %2] : {kind}", dtype),
        (f"math.isnormal %0 : {kind}", "i1"),
        (f"math.fpowi %0, %3 : {kind}, tensor<?xi64>", dtype),
    ]
    result = optimized([dtype] * 3 + ["i64"], lines)
    power = np.copysign(np.float_power(abs(real(x)), n), np.where(n % 2, real(x), 1))
    for backend in BACKENDS:
        clamped, is_normal, raised = result.compile(backend)(x, low, high, n)
        np.testing.assert_array_equal(real(clamped), np.clip(real(x), -2, 0.5))
        assert is_normal.tolist() == [float(info(dtype).tiny) <= abs(v) < math.inf for v in real(x)]
        assert ulps_off(raised, power, dtype).max() <= 4


def sample(dtype, count):
    """Every 16-bit value. Of a wider type, all magnitudes, and more where functions vary most."""
    kind, rng = np.dtype(NUMPY[dtype]), np.random.default_rng(0)
    if kind.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(kind)
    anywhere = np.frombuffer(rng.bytes(count * kind.itemsize), kind)
    reach = math.log(info(dtype).max) * 1.2
    parts = [rng.uniform(-r, r, count // 2) for r in (1, 5, reach)]
    parts += [1 + rng.normal(0, 0.01, count // 8), np.arange(count // 8) * (math.pi / 2)]
    # The f32 values that lie nearest to a multiple of pi/2.
    parts.append([16367173 * 2.0**72, 10741887 * 2.0**11, 16573937 * 2.0**-16])
    return np.concatenate([anywhere, edge_values(dtype), *(np.array(p, kind) for p in parts)])


def exact_function(name, x):
    """In extended precision for f64, where numpy has the function."""
    op = FLOAT_OPS[name]
    is_f64 = x.dtype == np.float64 and not name.startswith("erf")
    return op.function(x.astype(np.longdouble) if is_f64 else real(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions_are_within_4_ulp(dtype):
    x = sample(dtype, 8_000 if dtype == "f64" else 30_000)
    run = optimized([dtype], [line(FLOAT_OPS[name], dtype) for name in FUNCTIONS]).compile("native")
    for name, actual in zip(FUNCTIONS, as_tuple(run(x))):
        errors = ulps_off(actual, exact_function(name, x), dtype)
        assert errors.max() <= 4, f"{name}({x[errors.argmax()]!r}) is {errors.max():.1f} ulp off"


@pytest.mark.parametrize("dtype", FLOATS)
def test_powers_are_within_4_ulp(dtype):
    rng, x = np.random.default_rng(1), sample(dtype, 8_000)
    # Exponents that spread the results over the whole range, and half of them whole.
    y = rng.uniform(-1.2, 1.2, x.size) * math.log(info(dtype).max) / np.log(abs(real(x)))
    y = np.where(rng.random(x.size) < 0.5, np.rint(y), y).astype(x.dtype)
    actual = optimized([dtype] * 2, [line(FLOAT_OPS["powf"], dtype)]).compile("native")(x, y)
    exact = np.power(*(real(a).astype(np.longdouble) for a in (x, y)))
    assert ulps_off(actual, exact, dtype)[x == x].max() <= 4


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_tabulated_chain_rounds_at_every_step(dtype):
    narrow_type, wide_type = f"tensor<?x{dtype}>", "tensor<?xf32>"
    text = f"""
func.func @main(%x: {narrow_type}, %y: {narrow_type}) -> ({narrow_type}, {wide_type}) {{
  %tanh = math.tanh %x : {narrow_type}
  %gate = arith.mulf %tanh, %x : {narrow_type}
  %mixed = arith.addf %gate, %y : {narrow_type}
  %again = math.exp %mixed : {narrow_type}
  %wide = arith.extf %tanh : {narrow_type} to {wide_type}
  %square = arith.mulf %wide, %wide : {wide_type}
  return %again, %square : {narrow_type}, {wide_type}
}}"""
    x = sample(dtype, 0)
    y = np.roll(x, 777)
    tanh = real(narrow(np.tanh(real(x)), dtype))
    mixed = narrow(real(narrow(tanh * real(x), dtype)) + real(y), dtype)
    again, square = eqsat.optimize(eqsat.parse(text), "none").compile("native")(x, y)
    assert ulps_off(again, np.exp(real(mixed)), dtype).max() <= 0.51
    assert identical(square, narrow(tanh * tanh, "f32")).all()
