"""Scatters, sorts, counts, masks, complex numbers and linear algebra, against numpy."""
# ruff: noqa: E501

import os
import warnings

import numpy as np
import pytest

import eqsat
from eqsat.arrays.complex_formulas import FORMULAS

rng = np.random.default_rng(0)
ARGS = {
    "x": rng.normal(size=(4, 6)).astype(np.float32),
    "v": rng.normal(size=20),
    "n": np.array([1.5, np.nan, -0.0, 0.0, np.inf, 1.5, np.nan, -np.inf, -2]),
    "i": np.array([2, -1, 0, 2, 3]),
    "k": rng.integers(0, 7, 20),
    "u": rng.integers(0, 256, (4, 6)).astype(np.uint8),
    "a": rng.normal(size=(2, 4, 4)) + 3 * np.eye(4),
    "z": rng.normal(size=(4, 4)) + 1j * rng.normal(size=(4, 4)),
    "w": (rng.normal(size=4) + 1j * rng.normal(size=4)).astype(np.complex64),
    "s": np.complex128(0.5 - 2j),
}
EVERY = int(os.environ.get("EQSAT_TEST_EVERY", "20"))
"""One case in this many is optimized and run natively. The others test the tracer alone."""


def function_of(source):
    """The last line is the result. The arguments are the names of `ARGS` that it uses."""
    *steps, last = source.split("; ")
    names = [name for name in ARGS if name in compile(source, "", "exec").co_names]
    scope = {"np": np}
    exec(f"def f({', '.join(names)}): {'; '.join([*steps, f'return {last}'])}", scope)
    return scope["f"], [ARGS[name] for name in names]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected.dtype.kind in "fc":
        tolerance = 200 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(function, args, native=False, **options):
    ours, theirs = ([x.copy() for x in args] for _ in "ab")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = function(*theirs)
    options |= {} if native else {"backend": "numpy", "rules": "none"}
    assert_same(eqsat.jit(function, inplace=True, fullgraph=True, **options)(*ours), expected)
    assert_same(ours, theirs)


CASES = (
    """
x[i] = v[:5, None]; x[i[:2], i[2:4]] += 1; x[1:, i] = 7; x[i[:, None], [0, 4]] = v[:2]; x
x[[0, 3, 0]] = v[:18].reshape(3, 6); x[:, np.arange(6) > 4] = v[:4, None]; x.T[i] = 2; x
a[i[2:3], :, i[:3]] = v[:4]; x[u[0] % 4] = 1; a
np.add.at(v, k, v); np.multiply.at(x, (i, i), 3); np.maximum.at(u, i, 100); np.negative.at(v, i); v
np.add.at(k, i, 1.5); np.subtract.at(x, (slice(None), i), v[:5]); np.add.at(x, 1, 2); np.add.at(v, v > 0, 1); k
np.put(x, k, v[:3]); u.put(i * 30, 9, mode="wrap"); np.put_along_axis(a, a.argmax(1)[:, None], 0, 1); x
np.bincount(k), np.bincount(k, v), np.bincount(k, minlength=9) / 2, np.bincount(u[0]), np.bincount(k[v > 0], v[v > 0])
np.histogram(v), np.histogram(x, 5, weights=x), np.histogram(k, 6), np.histogram(u, 4, density=True)
np.histogram(n, 4, (-2, 2)), np.histogram(v, [-1, 0, 0.1, 1], weights=k), np.histogram(x, 7, (x.min(), 1))
np.histogram(v[v > 0], 3), np.histogram(v[v > 9], 3), np.histogram(v * 0, 3), np.histogram(k, np.sort(v) * 3)
np.cov(x), np.cov(v, k), np.cov(x, rowvar=False, bias=True), np.cov(v), np.cov(z), np.corrcoef(x), np.corrcoef(v, k)
np.cov(x, fweights=u[0], aweights=abs(v[:6])), np.cov(x, aweights=abs(v[:6]), ddof=0), np.cov(x, dtype="f4")
np.sort(x), np.sort(u, 0), np.sort(x, None), np.sort(n), np.sort(v)[::-1][:3], np.sort(x > 0)[:, -2:]
np.argsort(n, stable=True), u.argsort(0, kind="stable"), np.argsort(v)[-3:], np.lexsort((v, k)), np.argsort(-x)[:, :2]
x.sort(0); np.partition(v, 4)[4], np.sort(np.argpartition(v, -3)[-3:])
np.median(v), np.median(x, 0), np.median(u, keepdims=True), np.median(n), np.median(a, (0, 2)), np.median(k[:7])
np.searchsorted(np.sort(n), n), np.sort(k).searchsorted(v * 4, "right"), np.searchsorted([1, 2, 3], k[0]), np.searchsorted(v, x, sorter=v.argsort())
np.digitize(v, [-1, 0, 1]), np.digitize(k, [5, 3, 3, 1], right=True), np.digitize(x, -np.sort(v)), np.isin(k, i), np.isin(n, n[:3], invert=True)
np.interp(n, np.sort(v), k), np.interp(x, [0, 1], [2, np.inf], 5, 6), np.interp(k, [3], [1]), np.interp(v * 5, v, k, period=2), np.interp(k, np.sort(k), v)
x[x > 0], x[x[:, 0] > 0], x[:, x[0] > 0], a[:, a[0] > 0], v[v > 9], u[x > 0] * 2, x[1, x[0] > 0]
np.nonzero(x > 0), np.where(k), np.flatnonzero(n), np.argwhere(u > 99), np.extract(k > 2, v), np.compress(k[:3], x, 0)
m = x > 0; y = x[m]; y.sum(), y.mean(), y.max(), y.std(), u[m].min(), y.argmax(), y.any(), y @ y, np.median(y), y.sum() / y.size
y = x[x[:, 0] > 0]; y.sum(0), y.max(1), y.T, y[:, 1], y @ x.T, y.T @ y, np.sort(y, 0), y.cumsum(0), y[[0]]
v[v > 0] = v[v > 0] ** -1.5; x[x < 0] += 1; u[x > 1] = 3; k[k > 2] = v[k > 2] * 9; a[:, a[0] > 1] *= 2; v
m = k > 3; v[m] = np.arange(int((ARGS["k"] > 3).sum())); v[np.where(k == 1)] = 0; v[k[m]] += 1; v
y = v[v > 0]; y[y > 1] = 0; y[1:] *= 2; y, y[y < 0.5], y[0], y[-1], y[1:] - y[:-1], y[::-2], y[-3:], y[-2:0:-1]
m = k >= 4; 2 ** (k - 4)[m], i[(k - 2)[m]], v[(k * 9)[k < 2]], np.concatenate([k[m], i]), np.where(v[m] > 0, k[m], -1)
np.unique(k), np.unique(n), np.unique(n, equal_nan=False), np.unique(u, True, True, True), np.unique(k[v > 0], return_counts=True)
z * w + 1j, z / w, x[0, :4] * w, 2 - z, w * 0.5, z * s, s * s, abs(z), z**2, w**-3, z**0.5, 2**z, z == z.T, v * 1j
z.real, w.imag, z.conj().T, z.sum(), z.mean(0), w.cumsum(), np.angle(z), z.var(), np.linalg.norm(w), x.imag, np.trace(z)
z @ z, a @ z, w @ w, np.vdot(z, z), np.outer(w, v), np.einsum("ij,j,i", z, w, w), np.convolve(w, w), np.correlate(w, w[:2])
z[0] = w; z[:, 1] *= 1j; z[i] += s; z.imag[2] = 5; w.real = 1; z[...] = z.T; np.add.at(w, i, 1j); z[1, 2]
m = abs(z) < 1; z[m] = z[m] ** 2 + z.T[m]; w[w.real > 0] = 1j; z[m], z[m].sum(), abs(z[m])
np.where(z.real > 0, z, 0), np.stack([w, v[:4]]), z.reshape(2, 8)[:, ::-3], np.pad(w, 1), np.repeat(w, 2), np.array([s, 1], like=z)
y = np.zeros_like(x, complex); y[0] = s; t = s; t += 1; y, t, np.ones_like(w), np.full_like(w, 2j), x.astype("c8"), z.astype(np.complex64)
np.fft.fft(z), np.fft.ifft(w, 6), np.fft.rfft(x, axis=0, norm="ortho"), np.fft.irfft(z), np.fft.fft(k), np.fft.irfft(w, 5)
np.fft.fft2(x), np.fft.rfftn(a), np.fft.irfft2(z, (3, 5)), np.fft.ifftn(z, axes=[0]), np.fft.fftshift(z), np.fft.ifftshift(v[:5])
np.linalg.solve(a, x), np.linalg.solve(a, v[:4]), np.linalg.solve(z, w), np.linalg.inv(a), np.linalg.inv(z), np.linalg.inv(x[:, :4])
np.linalg.det(a), np.linalg.det(z), np.linalg.slogdet(z), np.linalg.slogdet(u[:, :4]), np.linalg.cholesky(a @ a.mT, upper=True)
np.linalg.qr(x), np.linalg.qr(z[:, :2], "complete"), np.linalg.qr(a, "r"), np.linalg.eigh(a), np.linalg.eigh(z, "U"), np.linalg.eigvalsh(z)
np.linalg.svd(x), np.linalg.svd(z[:3], False), np.linalg.svd(a, compute_uv=False), np.linalg.svdvals(z)
""".replace('int((ARGS["k"] > 3).sum())', str((ARGS["k"] > 3).sum()))
    .strip()
    .splitlines()
)


@pytest.mark.parametrize("number", range(len(CASES)))
def test_agrees_with_numpy(number):
    check(*function_of(CASES[number]), native=number % EVERY == 0)


@pytest.mark.parametrize("name", FORMULAS)
def test_complex_ufuncs(name):
    parts = np.array([0, -0.0, 1, -2.5, 0.3, 1e-20, 30])
    z = np.empty((7, 7), complex)
    z.real, z.imag = parts[:, None], parts
    ufunc = getattr(np, name)
    args = [z.ravel()[:, None], z[2:5].ravel() / 4][: ufunc.nin]
    check(lambda *xs: ufunc(*xs), args)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_histogram_has_numpys_very_edges_and_counts(dtype):
    histogram = eqsat.jit(lambda x: np.histogram(x, 37), fullgraph=True)
    for low, high in [(0, 1), (-3.3, 1e4), (1000, 1000.1)]:
        edges = np.linspace(np.dtype(dtype).type(low), np.dtype(dtype).type(high), 38)
        x = np.concatenate([edges, np.nextafter(edges[1:], -9), np.nextafter(edges[:-1], 1e9)])
        for pair in zip(histogram(x), np.histogram(x, 37)):
            np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x[i + 1] = 0; x", "out of bounds"),
        ("np.add.at(v, i - 20, 1); v", "out of bounds"),
        ("np.bincount(i)", "negative"),
        ("v[v > 9].max()", "no elements"),
        ("v[v > 9][0]", "out of bounds"),
        ("np.histogram(n)", "not finite"),
        ("np.digitize(k, v)", "monotonically"),
        ("np.linalg.solve(a * 0, x)", "Singular matrix"),
        ("np.linalg.cholesky(-a)", "not positive definite"),
    ],
)
def test_fails_where_numpy_does(source, message):
    function, args = function_of(source)
    with pytest.raises((ValueError, IndexError)):
        function(*(x.copy() for x in args))
    with pytest.raises(eqsat.Error, match=message):
        eqsat.jit(function, inplace=True, fullgraph=True)(*(x.copy() for x in args))


@pytest.mark.parametrize(
    "source", ["np.bincount(k, minlength=3)", "np.bincount(k * 999)", "v[v == v.max()] + v[k > 3]"]
)
def test_a_wrong_guess_at_a_length_falls_back_to_numpy(source):
    function, args = function_of(source)
    with pytest.warns(UserWarning, match="plain numpy"):
        assert_same(eqsat.jit(function)(*args), function(*args))


@pytest.mark.parametrize(
    "source",
    [
        "np.add.at(v, k, 1); v[k] = 2 * v; np.sort(v)[:2], v[v > 0], np.bincount(k), np.cov(v, k)",
        "np.searchsorted(np.sort(v), v), np.histogram(v, 3), np.fft.rfft(v), np.median(v)",
    ],
)
def test_one_trace_serves_other_sizes(source):
    function, args = function_of(source)
    jitted = eqsat.jit(
        function, inplace=True, dynamic=True, fullgraph=True, backend="numpy", rules="none"
    )
    for size in (20, 17):
        assert_same(*(f(*(x[:size].copy() for x in args)) for f in (jitted, function)))
    assert str(jitted.trace(*args)) == str(jitted.trace(*(x[:17] for x in args)))


def test_loops_over_complex_and_selected_elements():
    def function(z, v):
        total = np.zeros(4, complex)
        for item in z.ravel():
            total += -item if abs(item) < 1 else item * z[0]
        for item in v[v > 0]:
            total = total / 2 + item
        return total

    check(function, [ARGS["z"], ARGS["v"]], native=True)


def test_scipys_triangular_solve():
    linalg = pytest.importorskip("scipy.linalg")

    def function(a, z):
        return (
            linalg.solve_triangular(a[0], a[1], lower=True),
            linalg.solve_triangular(z, z[0], "C", unit_diagonal=True),
            linalg.solve_triangular(a[1], z, 1),
        )

    check(function, [ARGS["a"], ARGS["z"]])
