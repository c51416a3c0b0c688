"""Python's loops under `eqsat.jit`. The same code under numpy is the oracle."""
# ruff: noqa: E501

import copy
import inspect
import itertools
import linecache
import math

import numpy as np
import pytest

import eqsat
from eqsat.ir.control import Loop
from eqsat.ir.tensor import walk
from tests.numpy_functions import loops

RNG = np.random.default_rng(0)
ARGUMENTS = {
    "x": RNG.random(12),
    "y": RNG.random(12),
    "h": RNG.random(12, np.float32),
    "A": RNG.random((12, 12)) + 12 * np.eye(12),
    "at": np.array([0, 2, 2, 5, 6, 6, 7, 9, 10, 11, 11, 12]),
    "octets": RNG.integers(0, 256, 9, np.uint8),
    "z": RNG.random(12) + 1j,
}
PRELUDE = """
TABLE, LIST, log = np.arange(20.0) ** 2, list(range(20)), []
def smooth(u):
    for _ in range(9): u[1:] += u[:-1] / 4
def bump():
    global calls
    calls += 1
    return calls
calls = 0
"""
fori_loop, while_loop, cond = eqsat.fori_loop, eqsat.while_loop, eqsat.cond


def built(body):
    """A function of the arguments that the body names. ` | ` starts a line."""
    names = [x for x in ARGUMENTS if x in "".join(c if c.isalnum() else " " for c in body).split()]
    scope = {"np": np, "math": math, "itertools": itertools, "eqsat": eqsat}
    source = f"{PRELUDE}def f({', '.join(names)}):\n " + body.replace(" | ", "\n ")
    return loops.executed(source, scope)["f"]


def assert_close(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_close(sorted(actual.items()), sorted(expected.items()))
    elif isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, int | str | None):
        assert actual == expected
    else:
        is_single = getattr(expected, "dtype", None) == np.float32
        np.testing.assert_allclose(actual, expected, 1e-5 if is_single else 1e-11, strict=True)


def check(body, **options):
    """Compare the results, the arguments and the state. Gives the number of loops in the trace."""
    seen = []
    for wrap in (eqsat.jit(inplace=True, fullgraph=True, **options), lambda f: f):
        function = built(body)
        args = [ARGUMENTS[name].copy() for name in inspect.signature(function).parameters]
        result, state = wrap(function)(*args), function.__globals__
        seen.append(copy.deepcopy([result, args, state["log"], state["calls"], state["TABLE"]]))
    assert_close(*seen)
    program = eqsat.jit(built(body), inplace=True, fullgraph=True, **options).trace(*args)
    return sum(isinstance(x, Loop) for x in walk(program.roots))


ROLLED = """
for _ in range(50): x[1:-1] = (x[:-2] + x[2:]) / 2
for i in range(50): x = x * 0.5 + i | return x
for i in range(11, 0, -1): x[i - 1] += x[i]
for i in reversed(range(1, 12)): x[i] -= x[i - 1]
for i in range(12): x[i] += x[i - 1] + y[-i] + y[(i + 5) % 12] + y[i // 2]
for i in range(12): x[i] = y[i:i + 4].sum() + y[max(0, i - 2):i + 1].max() + y[::-1][:i].sum()
for i in range(12): x[i] = y[i::3].sum() + y[i::-2].mean() + y[-i:].sum() + y[:i - 3].sum()
for i in range(12): x[i] = (y[i] - A[i, :i] @ x[:i]) / A[i, i]
for k in range(1, 12): x[:k] += 0.1 * np.flip(x[:k])
for i in range(12): |  for j in range(i): A[i, j] = (A[i, j] - A[i, :j] @ A[:j, j]) / A[j, j]
for i in range(12): |  for j in range(i + 1, 12, 2): A[j, i:] -= np.outer(A[j, :2], A[i, i:]).sum(0) / 99
for i in range(9): A[:3, :4] += A[i:i + 2, :6].reshape(3, -1) / 9
s = 0.0 | for i in range(12): s += h[i] | return s
s = 0 | for v in x: s = s + v * v | return s
for i, row in enumerate(A): row *= i
for a, b in zip(A, x): a += b
for i in range(12): h = h * (i / 12) + i | return h
t = 0.0 | for _ in range(20): t += 0.1; h += math.sin(t) * t | return t
k = 0 | for i in range(1, 12): x[k] = y[i]; k += 1 | return k, i
k = 0 | for i in range(300): k += i | return x + k
last = 0 | for i in range(1, 12): x[i] += x[last]; last = i
for i in range(12): v = x[i] * y | return v, i
for i in range(12): row = A[i] | return row + 1
u, v = x, y | for _ in range(11): v[1:] = u[:-1] + 1; u, v = v, u | return u is x
a, b = x, y | for _ in range(20): a, b = b, a + b | return a, b
u = x | for _ in range(9): u[0] += 1; u = u * 2 | return u
s = (x, 1.0) | for _ in range(9): s = (s[0] * s[1], s[1] / 2) | return s
p = [x, y] | for _ in range(9): p = [w - 0.1 * w * w for w in p] | return p
p = dict(w=x) | for _ in range(9): p = dict(w=p["w"] / 2) | return p
u = np.zeros(12) | for i in range(12): u = np.tanh(A @ u / 20 + x[i]) | return u
u = np.zeros(12) | for i in range(12): u[i] = x[i] * 2 | return u
u = np.ndarray((12, 2), dtype="f4") | for i in range(12): u[i][:] = x[i] | return u
for i in range(12): x[i] *= TABLE[i + 1]
smooth(x)
for i in range(12): x[i] = sum([y[i] * k for k in range(3)])
for i in range(12): |  if i % 3 == 0: x[i] = 0 |  elif i > 7: continue |  else: x[i] += x[i - 1]
n = 0 | for i in range(12): |  if x[i] > 0.5: y[n] = x[i]; n += 1 | return n
best = 0 | for i in range(12): |  if x[i] > x[best]: best = i | return best, y[best]
for i in range(12): |  s = 0.0 |  for j in range(i): s += A[i, j] |  x[i] = s
for i in range(11): x[i] = max(x[i], x[i + 1], 0.5) - min(y[i], i)
for i in range(11): x[i] = y[at[i]:at[i + 1]] @ A[0, at[i]:at[i + 1]]
for i in range(11): |  for j in range(at[i], at[i + 1]): x[i] += y[j]
c = 0xFFFF | for b in octets: |  for _ in range(8): c = c >> 1 ^ 0x8408 if c & 1 ^ b & 1 else c >> 1; b >>= 1 | return ~c & 0xFFFF
n = 0 | while x.max() > 0.01: x /= 2; n += 1 | return n
e = 1.0 | while not e < 1e-3: new = x / 2; e = abs(new - x).max(); x = new | return x
while True: |  x /= 2 |  if x.max() < 0.01: break
for k in range(3): |  y += x |  while y.max() > 1: y /= 2
for i in range(12): |  if x[i] > 0.5: y += 1; continue
for _ in range(9): z = z * z / abs(z) | return z
for i in range(12): x[i] = np.arange(i).sum() + np.ones(i).sum() + len(y[i:]) + A[:i, :i].trace()
for k in range(99): |  x /= 2 |  if x.max() < 0.01: break |  y += x | return k
for i in range(3): |  if x[i] > 0.5: y += 1; break
for i in range(9): |  x += 1 |  if i == 4: break
u = np.zeros(12) | for _ in range(99): |  if u.sum() > 30: break |  u = u + x | return u
e, n = np.inf, 0 | while e > 0.01 and n < 50: x /= 2; e = x.max(); n += 1 | return n, e
n = 0 | while n < 999: x += n; n += 1 | return n
while True: |  new = x / 2 |  if new.max() < 0.01: return new |  x = new
for _ in range(99): |  x = x / 2 |  if x.max() < 0.01: return x, y | return x, y
for i in range(1, 12): |  v, j = x[i], i - 1 |  while j >= 0 and x[j] > v: x[j + 1] = x[j]; j -= 1 |  x[j + 1] = v
for i in range(12): |  w = 0j |  for n in range(20): |   w = w * w + z[i] - 1 |   if abs(w) > 2: break |  x[i] = n
s, most = 0, -np.inf | for v in x - 0.5: |  s += v |  if s < 0: s = 0 |  if s > most: most = s | return most
P = np.eye(12) | for i in range(12): P = P / 2 + 1; x = P @ x / 99 | return x
for i in range(1, 12): x[at[i]:] += y[:-at[i]]
out, s = [], 0.0 | for i in range(40): s = s / 2 + x[i % 12]; out.append(s) | return np.array(out), out[3]
out = [x] | for _ in range(40): x = np.tanh(x + y); out.append(x) | return np.stack(out, 1), np.hstack(out), out
ts, us, t = [], [], 0.0 | for _ in range(40): t += 0.5; ts.append(t); us.append((z * t, x[0] * t)) | return ts, us
out = [] | for i in range(40): |  for j in range(33): out.append(x * i - j) | return np.vstack(out)
out = [] | for i in range(40): |  if x[i % 12] > 0.5: out.append(x * i) |  else: out.append(y) | return np.array(out)
return np.array([x[: 12 - k % 9] @ y[k % 9 :] for k in range(50)])
return np.array([[x[i % 12] * j for j in range(40)] for i in range(50)])
return eqsat.fori_loop(0, 5, lambda i, s: s + h[i], 0.0)
return eqsat.fori_loop(at[1], at[5], lambda i, s: dict(a=s["a"] + x * i, n=s["n"] + 1), dict(a=np.zeros(12), n=0))
def step(i, u): u[i] += u[i - 1]; return u | return eqsat.fori_loop(1, 12, step, x)
return eqsat.while_loop(lambda s: s[0].sum() < 99 and s[1] < 50, lambda s: (s[0] * 2, s[1] + 1), (x, 0))
return eqsat.while_loop(lambda s: s[0] < 999, lambda s: (s[0] + 1, s[1] + x), (0, y))
return eqsat.fori_loop(0, 12, lambda i, s: eqsat.cond(x[i] > 0.5, lambda: s + y, lambda: s / 2), x)
""".strip().splitlines()


@pytest.mark.parametrize("body", ROLLED)
def test_loops_that_become_loops(body):
    with loops.in_reference():
        assert check(body)


AWKWARD = """
out = [] | for i in range(9): out.append(x[i] * 2) | return out
for i in range(9): log.append(i); x += 1
for i in range(9): x += bump()
for i in range(9): x += LIST[i] + 2**i + len(str(i))
for i in range(9): x += i; TABLE[0] += 1
r = np.random.default_rng(1) | for _ in range(9): x += r.random()
c = itertools.count() | for _ in range(9): x += next(c)
c = iter(LIST) | for i in range(9): x += c.__next__()
for i in range(9): |  x += 1 |  if i == 4: break | else: x *= 9
for i in range(9): |  for j in range(9): |   x += j |   if i + j == 11: return i
for i in range(20): |  try: x[i] += 1 |  except IndexError: y += 1
for i in range(9): |  try: x += LIST[i] |  except: y += 1
for _ in range(9): x = x[1:] + 1 | return x
for _ in range(9): x = np.append(x, 1) | return x
n = 1 | for i in range(1, 30): n *= i | return x * float(n), n
first = True | for _ in range(9): |  x += 5 if first else 1 |  first = False
name = "" | for _ in range(9): name += "a"; x += len(name)
t = 0.0 | for _ in range(9): t += 0.25 | return x[: int(t)] if np.sin(t) > 0 else y
u = np.zeros(9) | for i in range(9): u[i] = i * i | return x if u[3] == 9 else y
for i in range(9): |  if i == 3: x += y; x = y * 2
u = x | for _ in range(9): x += 1; y += u; u = u + 0 | return u
u = v = x + 0 | for _ in range(9): u[0] += 1; y += v; u = v = u * 2 | return u, v
u = x + 0 | for _ in range(9): u = v = u * 2 | u[0] = 0 | return v
row = A[0] | for i in range(1, 12): A[i - 1] *= 2; x += row; row = A[i]
for i in range(12): row = A[i] | row[:] = 0
for i in range(12): row = A[i] | A[:] = 1 | return row + 0
u, v, w = x, y, x + y | for _ in range(10): u[0] += v[1]; u, v, w = v, w, u | return u + w
a, b = x, y | for _ in range(9): a, b = b, a | a[0] = 7
u = x | for i in range(9): |  for j in range(i - 8): u = u + 1 | u[0] = 5
s = [x] | alias = s | for _ in range(9): s[0] = s[0] + 1 | return alias
s = [x] | for _ in range(9): t = s; s = [s[0] + 1]; t.append(0) | return t
fs = [] | for i in range(9): fs.append(lambda: i) | return x + fs[0]()
g = lambda: i | for i in range(9): x += g() | return g()
n = 0 | def more(): nonlocal n; n += 2 | for _ in range(9): more(); x += n | return n
flat = A.reshape(-1) | for i in range(9): x += flat[i]
return [x[i] * j for i in range(9) for j in range(9)][40]
def g(): |  for i in range(9): yield x[i] | return list(g())
for i in range(9): x[i] = isinstance(i, int) + (type(i) is int) + (i in (2, 3)) + {3: 1}.get(i, 0)
for i in range(9): x += np.roll(y, i) + np.float32(i) + 1 / (i + 1) + (-1) ** i + (i > 3) * 0.5
for i in range(9): octets += i * 30 % 256
for i in range(12): x[i:i + 2] = y[:1] if i < 11 else 0
for i in range(1, 12): A[:i, :i] += x[:1 + (i - 1) * (i % 2)]
for i in range(9): |  r = range(i) |  x += len(r) + sum(r) + (2 in r)
for i in range(0): x += 1
a, b = 0, 1 | while a < 10**30: a, b = b, a + b | return x + float(a)
out = [] | for _ in range(40): x += 1; out.append(x) | return out[0] + 0
out = [] | for _ in range(40): x = x * 1; x[0] += 1; out.append(x[:2]); x += 1 | return out
out = [] | for _ in range(40): y[0] += 1; y = y + 1; out.append(y) | return out
out = [] | for _ in range(40): x = x + 1; out.append(x) | x[0] = 0; return out
out = [] | for _ in range(40): out.append(x) | out[0][0] = 7; return out[1] + 0
out = [] | for i in range(40): out.append(A[i % 12]) | A[:] = 0; return np.stack(out)
out = same = [x] | for _ in range(40): out.append(same[-1] * 2) | return out
out = [] | for i in range(40): |  if i % 3: out.append(x * i) | return out
out = [] | for i in range(40): out.append([x * i]) | out[0].append(y); return out
out = [] | for i in range(40): out.append(x[: i % 5] * 2) | return out
out = [] | for i in range(40): |  out.append(x * i) |  if i == 35: break | return out
i = 5; out = [x * i for i in range(40)] | return [x for x in x][i], out[i], [(k := j) for j in range(3)], k
n = 1 | while n < 12: x[n:] += x[:-n].copy(); n *= 2 | else: y += n
for i in range(9): |  try: |   if i == 4: break |  finally: x += 1
for i in range(20): |  if i == 15: return x + i |  x += 1 | return x
return eqsat.cond(x[0] > 2, lambda u: (u, 1), lambda u: (-u, 2), y), eqsat.cond(x[0] < 2, lambda: h[0], lambda: 0.0)
def grow(): x[0] += 1 | eqsat.cond(y[0] < 2, grow, lambda: None); eqsat.cond(y[0] > 2, grow, lambda: None)
return eqsat.cond(at[-1] < 12, lambda: x[at[-1]], lambda: x[0])
return eqsat.fori_loop(0, 9, lambda i, s: s + LIST[i], x)
""".strip().splitlines()


@pytest.mark.parametrize("body", AWKWARD)
def test_what_one_trip_cannot_stand_for(body):
    with loops.in_reference():
        check(body)


@pytest.mark.parametrize("k", [9, 23, 36, 40, 43])
def test_loops_as_native_code(k):
    check(ROLLED[k])


def test_a_body_that_takes_no_tensor_from_outside_is_run():
    check("k = 0 | for i in range(9): |  if i % 2: k += i | return k + x")


def test_a_value_from_before_a_loop_is_not_computed_on_each_trip():
    body = "u, v = np.sort(y), np.exp(A)[at % 12] | while x.sum() < 99: | "
    function = built(body + " x += 1 |  if x[0] > 2: x += u + v[3] | return x")
    args = [ARGUMENTS[name] for name in inspect.signature(function).parameters]
    plan = str(eqsat.jit(function, fullgraph=True).optimize(*args).plan)
    before, _, inside = plan.partition(", while ")
    assert all(op in before and op not in inside for op in ("exp(", ": call"))


def test_few_trips_over_large_arrays_fuse():
    def fir(x, w):
        total = np.zeros_like(x[16:])
        for k in range(16):
            total += w[k] * x[k : k - 16]
        return total

    assert len(eqsat.jit(fir).optimize(np.ones(9999), np.ones(16)).plan.kernels) == 1


def test_a_source_that_has_changed_is_not_used():
    function = built("while x.max() > 0.01: x = x / 2 | return x")
    lines = linecache.cache[function.__code__.co_filename][2]
    lines[:] = [line.replace("x / 2", "x / 3") for line in lines]
    with pytest.warns(UserWarning, match="plain numpy"):
        assert_close(eqsat.jit(function)(ARGUMENTS["x"]), function(ARGUMENTS["x"]))


def test_drawn_loops():
    verdicts = [loops.check(number, False, number % 3 == 0) for number in range(24)]
    assert [why for verdict, why in verdicts if verdict == "wrong"] == []
    assert sum(verdict == "equal" for verdict, _ in verdicts) > 16


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2
    return u


def history(u, steps):
    states = []
    for _ in range(steps):
        u = np.tanh(u)
        states.append(u)
    return states, np.stack(states)


@pytest.mark.parametrize(("function", "counts"), [(diffuse, (10, 10**9)), (history, (40, 400))])
def test_the_program_does_not_grow_with_the_trips(function, counts):
    few, many = (eqsat.jit(function).trace(np.ones(9), n) for n in counts)
    assert len(walk(few.roots)) == len(walk(many.roots))


def test_an_index_past_the_end_is_numpys_error():
    with pytest.raises(IndexError):
        eqsat.jit(built("for i in range(13): x[i] = 0 | return x"))(ARGUMENTS["x"])


def test_the_explicit_forms_are_plain_python_outside_jit():
    assert fori_loop(2, 5, lambda i, s: [*s, i], []) == [2, 3, 4]
    assert while_loop(lambda n: n < 9, lambda n: 2 * n, 1) == 16
    assert cond(0, min, max, 1, 2) == 2
    with pytest.raises(eqsat.Error, match=r"a scalar, not of shape \(2,\)"):
        cond(np.ones(2), min, max, 1, 2)
