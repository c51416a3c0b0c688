"""Traced functions agree with numpy, which is run on the same code as the oracle."""
# ruff: noqa: E501

import itertools
import numbers
from collections.abc import Iterable, Sized

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import eqsat
from eqsat.arrays.formulas import FORMULAS
from eqsat.ir.sources import Constant
from eqsat.ir.tensor import walk
from tests.numpy_functions import checks

rng = np.random.default_rng(0)
X = rng.normal(size=(4, 6)).astype(np.float32)
CUBE = rng.normal(size=(3, 4, 6))
INDEX = np.array([2, -1, 0, 2])
BYTES = rng.integers(0, 256, (4, 6)).astype(np.uint8)
ARGS = {"x": X, "c": CUBE, "i": INDEX, "u": BYTES}


def assert_same(actual, expected):
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind == "f":
        tolerance = {2: 2e-3, 4: 1e-5, 8: 1e-13}[expected.itemsize]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(function, *args, compiled=False):
    """The reference interpreter tests the tracer alone. `compiled` tests all that follows too."""
    with np.errstate(all="ignore"):
        expected = function(*(x.copy() for x in args))
    jitted = eqsat.jit(function)
    actual = jitted(*args) if compiled else eqsat.evaluate(jitted.trace(*args), *args)
    several = isinstance(expected, tuple | list)
    for pair in zip(actual, expected, strict=True) if several else [(actual, expected)]:
        assert_same(*pair)


def awkward(dtype):
    if dtype == "?":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        return np.array([0, -0.0, 1, -1, 0.3, -2.5, 7, 100, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -7, 7, 33, 64]).astype(dtype)
    return np.append(small, np.array([limits.min, limits.max], dtype))


UFUNCS = sorted({name for table in FORMULAS.values() for name in table if hasattr(np, name)})


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc_on_awkward_values_of_every_kind(name):
    ufunc, checked = getattr(np, name), 0
    for dtype in ["?", "i1", "u1", "i8", "u8", "f2", "f4", "f8"]:
        values = awkward(dtype)
        args = [values[:, None], values][: ufunc.nin]
        if name == "power" and values.dtype.kind in "iu":
            args[1] = np.array([0, 1, 2, 7, 100], dtype)
        if name == "reciprocal" and values.dtype.kind != "f":
            continue
        try:
            with np.errstate(all="ignore"):
                ufunc(*args)
        except TypeError:
            with pytest.raises(eqsat.Error):
                eqsat.jit(lambda *xs: ufunc(*xs)).trace(*args)
        else:
            check(ufunc, *args)
            checked += 1
    assert checked


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.less, np.equal])
def test_promotion(ufunc):
    types = ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
    for a, b in itertools.product(types, types):
        check(ufunc, awkward(a)[:, None], awkward(b))
    for dtype, number in itertools.product(types, [True, 3, 0.1, np.float32(2), np.int64(3)]):
        check(lambda x, n=number: (ufunc(x, n), ufunc(n, x)), awkward(dtype))


def test_casts():
    types = ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8"]
    for source in types:
        x = awkward(source) if source[0] != "f" else np.array([0, 0.5, 1.9, 100], source)
        check(lambda x: [x.astype(to) for to in types], x)


EXPRESSIONS = """
u < 300, u > -1, u == 256, -5 >= u, u + 1, u * 0.5, -u, ~u, u >> 2, u // 7, u ** 2, 2 ** (u % 5)
x ** 2, x ** 3, abs(x) ** 0.5, x ** -1, x ** 0, 2 ** x, x % 0.3, *divmod(x, 2), (x > 0) & (u > 9)
x[1], x[-1, ::2], x[::-1], x[3:0:-2, 5::-3], x[None, ..., None], x[2, 3], x[4:], x[..., 1:100]
c[i % 3], c[:, i], c[:, i, i], c[i % 3, :, i], c[0, :, i], c[..., None, i], c[[0, 2], ..., [1, 5]]
x[i[:, None], i], x[i[0]], x[INDEX > 0], c[:, X > 0], x[np.arange(4), i], x[[]], x[u % 4, 1]
np.take(x, i), x.take(i, 1), np.take(x, 2, 0), np.take(x, i * 9, 1, mode="wrap"), x.take([9], 0, mode="clip")
np.take_along_axis(x, i[:, None], 1), np.asarray(CUBE, like=i)[:, i], np.array([x[0, 0], 2], like=x)
x.reshape(2, -1), x.reshape((3, 8), order="F"), x.T.ravel(), x.flatten("F"), c.transpose(2, 0, 1)
c.mT, np.moveaxis(c, 0, -1), np.swapaxes(c, 0, 1), np.expand_dims(x, (0, 2)).squeeze(0), np.flip(c)
np.fliplr(x), np.atleast_3d(x), *np.split(x, 3, 1), *np.array_split(x, 3), *x[:2], *np.meshgrid(i, x[0])
np.broadcast_to(x[:, :1], (2, 4, 3)), *np.broadcast_arrays(x, c), sliding_window_view(c, (2, 3), (1, 2))
x.diagonal(1), c.diagonal(-1, 2, 1), np.diag(i, -1), np.diag(x), np.trace(u), np.tril(c, 1), np.triu(x)
np.concatenate([x, u, X[:0]]), np.concatenate([x, c], None), np.stack([x, X], -1), np.hstack([i, 1.5])
np.vstack([x, x[0]]), np.dstack([x, x]), np.column_stack([i, x]), np.append(x, 1), np.concatenate(c)
np.roll(x, 2), np.roll(c, (1, -8), (0, 2)), np.tile(x, (2, 1, 3)), np.repeat(x, 2, 0), i.repeat([1, 0, 2, 3])
np.pad(x, 1), np.pad(u, ((0, 2), (1, 0)), constant_values=7), np.pad(x, (1, 2), constant_values=(3, 4))
*(np.pad(x, ((1, 2), (0, 9)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
np.diff(x), np.diff(u, 2, 0), np.diff(x > 0), np.diff(i, prepend=0), np.cross(c[..., :3], x[:, 3:])
*np.gradient(x), *np.gradient(u, 0.5, 2), np.gradient(c[:2], x.max(), axis=0)
np.where(x > 0, x, 0), np.where(u, 1, 0.5), np.where(X > 0, u, x), np.select([x > 1, x > 0], [x, u], 2)
x.clip(0, 1), np.clip(u, -5, 300), np.clip(x, None, c), u.clip(max=9.5), x.round(1), np.round(i * 9, -1)
np.nan_to_num(np.log(x) / (u % 2)), np.isclose(x, x.round(1), atol=0.02), np.sinc(x), np.allclose(x, x)
x.sum(), u.sum(0), (x > 0).sum(1, keepdims=True), c.sum((0, -1)), x.sum(()), x[:0].sum(0), i.prod()
x.max(), u.min(1), (x > 0).max(0), c.max((0, 1), keepdims=True), x.max(1, initial=0.5, where=x < 1)
x.sum(1, where=u > 99), x.any(0), (u > 9).all(), np.ptp(x, 1), np.count_nonzero(u % 3, 0), u.sum(dtype="u1")
x.mean(), u.mean(0), x.astype("f2").mean(1), x.var(1, ddof=1), u.std(), c.std((0, 2), keepdims=True)
*(f(np.log(x), 0) for f in (np.nansum, np.nanmean, np.nanmax, np.nanstd)), np.average(x, 0, i + 2)
x.argmax(), (u % 3).argmin(1), np.log(x).argmax(0), (x > 0).argmax(1), np.argmin(c, keepdims=True)
np.linalg.norm(c), *(np.linalg.norm(x, p, 1) for p in (0, 1, 2, 3, np.inf)), np.add.reduce(x)
x.cumsum(), np.cumsum(u, 1), c.cumsum(), np.tile(c, (7, 1, 1)).cumsum(0), x.cumprod(1), (x > 0).cumsum()
np.maximum.accumulate(c.ravel()), np.subtract.outer(i, x), np.bitwise_xor.reduce(u, 1), np.add(u, u, dtype="i4")
x @ x.T, c @ x.T, x @ c.mT, i @ x, c @ x[0], i @ i, c[:1] @ c.mT, X.T @ x, u @ u.T, (x > 1) @ (x.T > 1)
np.dot(c, c.mT), x.dot(2), np.inner(x, c), np.outer(i, x), np.vdot(x, u), np.tensordot(c, x), np.vecdot(x, c)
np.einsum("ij,kj", x, x), np.einsum("...j,ij->i...", c, x), np.einsum("ii", x[:, :4]), np.einsum("ji", x)
np.einsum("bij,ij,i,bk->kj", c, x, i, c[:, 0]), np.einsum("ij,ij->j", x, x[:1]), np.einsum("ii->i", x[:, :4])
*(f(x[0], v, m) for f in (np.convolve, np.correlate) for v in (i, c[0].ravel()) for m in ("full", "same", "valid")),
(x > 0) ** 2, u[0, 0] != -1, (x > 0)[0, 0] ** 2, (x > 0) ** 3, np.nanstd(x, 0, ddof=4), np.pad(u, 1, constant_values=-1), (-abs(x)).astype("u8")
np.zeros_like(x), np.ones_like(x, int, shape=3), np.full_like(u, x[0] > 0), np.zeros((2, 3), like=x), x + [u[0]]
""".strip().splitlines()


def function_of(source):
    return eval(f"lambda x, c, i, u: ({source})")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", EXPRESSIONS)
def test_expressions(source):
    check(function_of(source), *ARGS.values())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("source", EXPRESSIONS[::5])
def test_expressions_compiled(source):
    check(function_of(source), *ARGS.values(), compiled=True)


STATEMENTS = """
y[1:3, ::2] = 7; y[0] = x[3]; y[::-1, 5] = i; y[2, 2] = 0.5; y[..., 1:2] = x[None, :, :1]
y[1:] += y[:-1]; y *= 2; y[:, 0] -= i
z = y[1:, ::-2]; z[0] = 9; z *= 3; y[2] = -1
z = y.T[2:]; y += 1; z[::2] = x.T[:2]
z = y.reshape(-1); z[::7] = 0; y[0] += 1
z = y[:, ::2].reshape(2, 2, 3); z[1] = 5
z = y.T.reshape(-1); z += 1; y = x
z = y[0, 0]; y[0] = 5; w = z; w += 1
z = y[0, 0, ...]; y[0] = 5; z += 1
z = y[i]; z += 1; y[1] = 0
z = y.astype("f4", copy=False); z += 1; z = z.astype("f4"); z += 1
z = np.einsum("ij->ji", y); y += 1
z = np.broadcast_to(y[0], (2, 6)); y[0] = 3
y[y < 0] = 0; y[i > 0] = 2; y[1:, u[0] > 99] = x.max(); y[X > 1] = 4
y[[0, 2]] = x[1:3]; y[[1, 1, 3], [0, 0, 5]] += 1; y[X > 0] = x[X > 0] * 2
z = np.zeros_like(u); z[:] = abs(x) * 9; z += 250; z[0] = True
np.exp(y, out=y); np.add(x, 1, out=y, where=x > 0); np.sum(x, 0, out=y[0])
np.fill_diagonal(y, np.inf); y[3].fill(2); np.copyto(y[0], 1, where=x[1] > 0)
a, b = np.split(y, 2); a += b; b[:] = 0
y[0], y[1] = y[1], y[0]
x -= x.max(); x[0] = 0; y = x
y[[0, 1], [5, 2]] = 3; y[[2, 3], [0, 0]] += 1; y[[1, -1, 0], [2, 0, 0]] *= 2; z = y[[[0], [1]], [5, 2]]
y[:, [4, 1]] = x[:, :2]; z = y[:, [[1, 0], [4, 4]]]; y[0] = 1; y[:, [1, 2]] += 1; y[[0, 3]] -= 2
z = y[i[0]]; z += 1; y[2, 0] = 5; y[i[1], 1:] = z[1:]; y[:, i[0]] *= 2; y[i[0], i[1]] = 7
z = y[i[0, ...]]; z += 1; y[i[1, ...]] = 0
w = np.zeros(6); z = np.asarray(w, like=x); w[1] = 2; y += z; w[2] = 3
w = np.zeros((2, 3)).ravel(); z = np.asarray(w, like=x); z[1:] = x[0, 1:]
z = np.ones((2, 6), "f4", like=x); np.sum(np.full_like(c, 3e4, "f2"), 1, out=y[:3]); z += 1
z = np.zeros((4, 4), "i4", like=x); np.einsum("ij,kj", u.astype("i1"), u.astype("i1"), out=z)
np.mean(np.full_like(x, 3e4, "f2"), 0, out=y[0]); np.cumsum(u[0], out=y[1]); np.ptp(u.astype("i1"), 0, out=y[2])
z = u.copy(); z[0, :2] = [255, x.max()]; y[[3, 0, 0, -1], [1, 2, 2, 5]] = i; y[[3, 1]] = x[:2]
z = np.tile(c, (5, 9, 2)); k = np.arange(12); z[k, k * 3, k * 7 % 12] = x[:2].ravel(); z[k % 5, 3, k] = 1
w = np.zeros(6); w[0] = 1; y += w; w[1] = 2; y += w
""".strip().splitlines()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("source", STATEMENTS)
def test_writes_reach_the_views_that_they_reach_in_numpy(source, compiled):
    scope = dict(globals())
    exec(f"def f(x, c, i, u):\n y = x.copy(); z = x\n {source}\n return y, z", scope)
    check(scope["f"], *ARGS.values(), compiled=compiled)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.einsum("ii", x[:1]), "unequal axes"),
        (lambda x: np.concatenate([x, x], dtype=int), "cannot cast float32 to int64"),
        (lambda x: np.select([x], [x]), "conditions of bools"),
        (lambda x: x.astype("u1").__setitem__((0, slice(2)), [300, 1]), "300 out of bounds"),
        (lambda x: x.astype("u1").__setitem__((0, slice(2)), [-1, x.max()]), "-1 out of bounds"),
        (lambda x: x.sum(0, out=x.copy()), "does not fit"),
    ],
)
def test_what_numpy_refuses_gives_no_answer(function, message):
    with pytest.raises((TypeError, ValueError, OverflowError)):
        function(X)
    with pytest.raises(eqsat.Error, match=message):
        eqsat.jit(function).trace(X)


@pytest.mark.parametrize("value", [np.float32(1), np.float64(1), np.uint8(1), np.array(1.0), X])
def test_a_stand_in_answers_questions_about_its_kind_as_numpy_does(value):
    def answers(x):
        kinds = [np.ndarray, np.floating, np.integer, float, numbers.Number, Sized, Iterable]
        names = ["__len__", "__iter__", "__setitem__", "dot", "tobytes", "keys"]
        found = [isinstance(x, kind) for kind in kinds] + [hasattr(x, name) for name in names]
        return np.array([*found, np.isscalar(x), np.iterable(x)])

    check(answers, value)


def test_a_write_by_a_traced_index_that_is_out_of_range_fails():
    def cleared(x, i):
        x[i] = 0
        return x

    with pytest.raises(eqsat.Error, match="out of"):
        eqsat.jit(cleared)(X, np.int64(4))


@pytest.mark.parametrize("number", [np.int64, np.uint8, np.float32])
def test_a_scalar_must_fit_the_signed_array_that_it_is_assigned_to(number):
    def marked(x, s):
        x[1:] = s
        return x

    x = np.zeros(3, np.int8)
    check(marked, x, number(127), compiled=True)
    with pytest.raises(OverflowError):
        marked(x, number(128))
    with pytest.raises(eqsat.Error, match="out of bounds for int8"):
        eqsat.jit(marked)(x, number(128))
    with pytest.raises(eqsat.Error, match="out of bounds for int8"):
        eqsat.jit(lambda x: marked(x, number(128)), fullgraph=True)(x)


def test_a_plain_array_follows_a_write_to_its_view():
    def written(x):
        buffer = np.zeros(6)
        np.asarray(buffer[1:], like=x)[0] = x.max()
        return buffer.sum()

    check(written, X)


@pytest.mark.parametrize(("count", "most"), [(5, 5), (1000, 100_000)])
def test_a_write_by_known_indices_keeps_no_constant_of_the_arrays_size(count, most):
    u, indices = np.zeros(1_000_000, np.float32), rng.integers(0, 1_000_000, count)

    def written(u, v):
        u[indices] = v
        return u

    v = np.arange(count, dtype=np.float32)
    nodes = walk(eqsat.jit(written).trace(u, v).roots)
    assert sum(x.type.size for x in nodes if isinstance(x, Constant)) <= most
    check(written, u, v, compiled=True)


@pytest.mark.parametrize("first", [0, 50])
def test_generated_functions(first):
    verdicts = {
        k: checks.check(checks.build(k), compiled=not k % 25) for k in range(first, first + 50)
    }
    assert {k: why for k, (verdict, why) in verdicts.items() if verdict == "wrong"} == {}
    assert sum(verdict == "refused" for verdict, _ in verdicts.values()) <= 6


def test_an_average_takes_a_numpy_integer_for_its_axis():
    check(lambda x: np.average(x, np.int64(0), [1, 2, 3, 4]), X)


def test_padding_no_axes_still_copies():
    def padded(x):
        y = x.copy()
        np.pad(y, 1, "edge")[...] = 7
        return y

    check(padded, np.array(2.0))


def test_scipys_ufuncs():
    special = pytest.importorskip("scipy.special")
    check(lambda x: (special.erf(x), special.erfc(x), special.expit(x)), awkward("f4"))


def test_running_sum_takes_linear_work():
    def flops(n):
        return eqsat.jit(lambda x: np.cumsum(x)).optimize(np.ones(n)).report.to_json()["flops"]

    assert flops(50_000) < 12 * flops(5_000)
    check(lambda x: x.cumsum(), rng.integers(-99, 99, 5_001), compiled=True)


def test_sliding_windows_compile():
    check(lambda x: sliding_window_view(x, 3, 1).mean(-1), X, compiled=True)
