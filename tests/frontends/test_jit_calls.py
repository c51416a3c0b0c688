"""Falling back to numpy, writing in place, plain arrays, floats that change, and dynamic sizes."""

import itertools
import random
import types
import warnings

import numpy as np
import pytest

import eqsat
from tests.numpy_functions.loops import in_reference

from .test_jit_loops import assert_close, built, check

X = np.arange(1.0, 7.0)


@pytest.fixture
def compiled():
    """The programs that are compiled. The reference runs them, which is quick."""
    with in_reference(programs := []):
        yield programs


def test_a_fallback_warns_once_and_does_everything_once(capsys):
    def make():
        state = types.SimpleNamespace(log=[], seen=set(), n=0, w=np.zeros(2), big=np.zeros(3 << 20))
        rngs = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)

        def f(x, own):
            print("called")
            state.log.append(len(state.log)), state.seen.add(len(state.seen)), own.append(1)
            state.n += 1
            state.w += [rng.random() for rng in rngs][1:]
            state.last = x + rngs[0].random()
            y = x if x.sum() > 0 else -x
            state.big[0] += 1
            return y

        return f, state

    (f, state), (g, expected), own = make(), make(), []
    jitted = eqsat.jit(f)
    line = f.__code__.co_firstlineno + 6
    with pytest.warns(UserWarning, match=f"plain numpy: .*:{line}: a branch") as caught:
        got = [jitted(x, own) for x in (X, -X, X[1:])]
    assert [warning.filename for warning in caught] == [__file__]
    assert capsys.readouterr().out == "called\n" * 3 and own == [1, 1, 1]
    assert_close(got, [g(x, []) for x in (X, -X, X[1:])])
    assert state.seen == expected.seen and state.big[0] == 3 and state.big.flags.writeable
    for name in ("log", "n", "w", "last"):
        assert_close(getattr(state, name), getattr(expected, name))


def test_a_fallback_takes_from_an_iterator_once():
    ticks = itertools.count()
    f = eqsat.jit(lambda x: next(ticks) + float(bool(x[0])))
    with pytest.warns(UserWarning, match="takes from a count"):
        assert [f(X), f(X)] == [1, 2]


@pytest.mark.filterwarnings("ignore:.*plain numpy")
@pytest.mark.parametrize("inplace", [False, True])
def test_only_inplace_lets_a_fallback_change_the_arguments(inplace):
    def f(a, held):
        a += 1
        return held["b"] * 1 if a[0] > 0 else None

    x = X.copy()
    assert eqsat.jit(f, inplace=inplace)(x[1:], {"b": x[::-2]}).tolist() == [7, 5, 3]
    assert x.tolist() == ([1, 3, 4, 5, 6, 7] if inplace else X.tolist())


def test_a_complex_argument_on_the_second_call(compiled):
    magnitude = eqsat.jit(lambda z: abs(z))
    assert [magnitude(np.array([z]))[0] for z in (3 + 4j, 2j)] == [5, 2]


def test_a_method_of_an_object_with_slots_causes_no_new_trace(capsys):
    f = eqsat.jit(lambda x: print("traced") or x + np.mgrid[0:2, 0:6][0])
    assert_close(f(X), f(X))
    assert capsys.readouterr().out == "traced\n"


def test_an_argument_that_cannot_be_traced_goes_to_numpy():
    with pytest.warns(UserWarning, match="MaskedArray"):
        assert eqsat.jit(lambda x: x.sum())(np.ma.array(X, mask=X > 2)) == 3


def test_numpys_own_error_draws_no_warning():
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="broadcast"):
        eqsat.jit(lambda x: x + x[1:])(X)


def test_a_trace_past_its_budget(monkeypatch):
    monkeypatch.setattr("eqsat.arrays.attempts.MOST_STEPS", 300)
    f = built("for i in range(999): x = x + LIST[i % 9] | return x")
    with pytest.warns(UserWarning, match="budget of 300 steps. A loop was unrolled for line"):
        assert_close(eqsat.jit(f)(X), f(X))
    with pytest.raises(eqsat.Error, match="budget"):
        eqsat.jit(f, fullgraph=True)(X)


def test_inplace_is_as_numpy():
    def shift(a, b):
        a[1:] += b[:-1]
        a[0] = b[-1]
        return a

    jitted = eqsat.jit(shift, inplace=True)
    for views in (lambda x: (x[:3], x[3:]), lambda x: (x[::2], x[1::2]), lambda x: (x[:3], x[1:4])):
        x, y = X.copy(), X.copy()
        a, b = views(x)
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert jitted(a, b) is a
        shift(*views(y))
        assert x.tolist() == y.tolist() and len(caught) == np.shares_memory(a, b)
    with pytest.raises(ValueError, match="read-only"):
        jitted(np.broadcast_to(1.0, 3), X[:3])


ONCE_REFUSED = """
out = np.zeros(13); out[1:] = x; return out
out = np.empty((2, 12), "f4"); out[0], out[1] = x, y; return out
out = np.full(12, 2.0); out += x; out[0] = x.sum(); return out
out = np.eye(12) * 2; out[0] *= x; return out
out = np.arange(12.0); np.add(out, x, out=out); return out
out = TABLE.copy(); out[:12] = x; return out
out = np.ones(3); n = int(out.sum()); view = out[1:]; view[:] = x[0]; return out
np.asarray(x)[0] = 1; np.array(y)[0] = 1; return np.ascontiguousarray(A.T)
return np.array([x, y]), np.array([[x[0], 1], [2, y[0]]], "f4"), np.float32(x[0])
return TABLE[at], TABLE[at[3]], np.arange(20)[at] + TABLE.sum()
i = at[3]; return x[i:i + 4] * y[:4], A[2 * i:2 * i + 2].sum(0), x[:i].sum()
i = x.argmax() // 2; y[i:i + 4] = x[:4]
x[at[3]] = 0; A[at[1], at[3]] += 1; A[:, at[4] - 12] = y
return max(x[0], 0), min(h[0], 2, h[1])
return h * math.sqrt(x.sum()), math.exp(h[0]), math.atan2(x[0], 2)
return h * float(x[0]), float(h[0]), int(x[0] * 9), y[int(x[0] * 9)]
return type(x) is np.ndarray, type(x[0]).__name__, np.zeros(2, float) + float(x[0])
"""


@pytest.mark.parametrize("body", ONCE_REFUSED.strip().splitlines())
def test_what_numpy_does_not_dispatch(body, compiled):
    check(body)


def test_a_slice_that_numpy_clips_goes_to_numpy():
    def window(x, i):
        x[0] += 1
        return x[i : i + 4].sum()

    jitted, x = eqsat.jit(window, inplace=True), X.copy()
    assert jitted(x, np.int64(1)) == 14
    with pytest.warns(UserWarning, match="past an end"):
        assert jitted(x, np.int64(4)) == 11
    assert x[0] == 3
    with pytest.raises(eqsat.Error, match="past an end"):
        eqsat.jit(window, inplace=True, fullgraph=True)(x, np.int64(4))


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda x, t: x * t + np.sin(t * 2).astype("f4"), 2),
        (lambda x, t: (x / (t + 9) ** 2, 1 - t), 2),
        (lambda x, t: x if t > 0.2 else -x * t, 3),
        (lambda x, t: x[: int(t * 10)] * t, 6),
    ],
)
def test_a_float_that_changes_is_an_argument_unless_its_value_is_needed(function, count, compiled):
    jitted, x = eqsat.jit(function, fullgraph=True), X.astype("f4")
    for t in (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.1):
        assert_close(jitted(x, t), function(x, t))
    assert len(compiled) == count


def test_a_float_in_the_state_that_changes_is_an_argument(compiled):
    state = types.SimpleNamespace(rate=0.5, t=0.0)

    @eqsat.jit
    def step(x):
        state.t += 0.25
        return x * state.rate + state.t

    for k in range(1, 7):
        state.rate /= 2
        assert_close(step(X), X * state.rate + k / 4)
    assert len(compiled) == 2 and type(state.t) is float


def test_pythons_errors_on_floats_are_kept():
    f = eqsat.jit(lambda x, t: x * (1 / t))
    assert f(X, 1.0)[0] == 1 and f(X, 2.0)[0] == 0.5
    with pytest.raises(ZeroDivisionError):
        f(X, 0.0)


FOR_ALL_SIZES = """
return x * y + A.sum(0), A @ x, A.T @ A
e = np.exp(A - A.max(1, keepdims=True)); return e / e.sum(1, keepdims=True)
return (A - A.mean(0)) / A.std(0, ddof=1), x.argmax(), np.linalg.norm(x)
x[1:-1] = (x[:-2] + x[2:]) / 2
return x / len(x), x.shape[0] - 1, A.size, x[-1], x[::2], x[::-1]
return A.reshape(-1), A.ravel()[1:], x[:, None] * y, np.expand_dims(x, 0), np.outer(x, y)
return np.concatenate([x, y]), np.stack([x, y]), np.where(x > 0.5, x, 0), np.diff(x), np.roll(x, 1)
out = np.zeros(len(x) + 1); out[1:] = x; return out, np.ones_like(A), np.arange(len(x))
return np.tril(A), np.trace(A), A + np.eye(len(A)), np.einsum("ij,j->i", A, x), np.pad(x, 1)
for i in range(len(x)): x[i] = (y[i] - A[i, :i] @ x[:i]) / A[i, i]
for _ in range(20): x = np.tanh(A @ x) | return x
return np.cumsum(x), np.sort(x), x[x > 0.5].sum(), x[np.argsort(y)]
""".strip().splitlines()


def arguments(function, n):
    draw = np.random.default_rng(n).random
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    return [draw((n, n)) + n * np.eye(n) if name == "A" else draw(n) for name in names]


@pytest.mark.parametrize("body", FOR_ALL_SIZES)
def test_dynamic_compiles_once(body, compiled):
    function = built(body)
    jitted = eqsat.jit(function, dynamic=True, inplace=True, fullgraph=True)
    for n in (5, 3, 8):
        ours, theirs = arguments(function, n), arguments(function, n)
        assert_close([jitted(*ours), ours], [function(*theirs), theirs])
    assert len(compiled) == 1


def test_dynamic_traces_again_where_a_size_changes_what_is_done(compiled):
    def f(x, y):
        return x + y if len(x) > 3 else x[1:-1].sum() - y

    jitted = eqsat.jit(f, dynamic=True, fullgraph=True)
    for n, m in [(4, 4), (6, 6), (5, 1), (6, 1), (3, 2), (2, 5), (1, 1), (0, 3)]:
        assert_close(jitted(X[:n], X[:m]), f(X[:n], X[:m]))
    assert len(compiled) <= 5
    with pytest.raises(eqsat.Error, match="broadcast"):
        jitted(X[:4], X[:5])


def test_dynamic_as_native_code():
    function = built(FOR_ALL_SIZES[9] + " | return A @ x + y[1:].sum()")
    jitted = eqsat.jit(function, dynamic=True, inplace=True, fullgraph=True)
    for n in (4, 40):
        assert_close(jitted(*arguments(function, n)), function(*arguments(function, n)))
