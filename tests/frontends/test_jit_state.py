"""A jit function among Python state that changes. The same code under numpy is the oracle."""
# ruff: noqa: E501

import copy
import itertools
import multiprocessing
import pickle
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import pytest

import eqsat
from eqsat.frontends import jit as jit_module
from eqsat.frontends.options import Options
from eqsat.frontends.state.libraries import is_library

X = np.arange(1, 5, dtype=np.int8)
PRELUDE = """
import collections, contextvars, dataclasses, enum, functools, itertools, logging, os, random, sys
import threading, time, types
from unittest import mock
import numpy as np

class Box:
    def __init__(self, **given): self.__dict__.update(given)
class Slotted:
    __slots__ = ("k",)
@dataclasses.dataclass(frozen=True)
class Frozen:
    k: object
"""


@pytest.fixture(autouse=True)
def work(monkeypatch):
    """It counts traces and compilations. The reference runs the programs, which is quick."""
    counts, trace = {"traces": 0, "compilations": 0}, jit_module.trace

    def counted(*args):
        counts["traces"] += 1
        return trace(*args)

    def optimize(self, program):
        counts["compilations"] += 1
        return program

    monkeypatch.setattr(jit_module, "trace", counted)
    monkeypatch.setattr(Options, "optimize", optimize)
    monkeypatch.setattr(Options, "compile", lambda _, p, donate: lambda *xs: eqsat.evaluate(p, *xs))
    return counts


def script(source, jit):
    module = ModuleType("script")
    vars(module).update(jit=jit, x=X.copy())
    exec(PRELUDE + source.replace(" | ", "\n"), vars(module))
    return vars(module)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected):
            assert_same(*pair)
    else:
        assert actual == expected


def history(source, steps, jit):
    """What each step gives. One that is no expression changes the state."""
    scope, seen = script(source, jit), []
    for step in steps:
        try:
            code = compile(step, "<step>", "eval")
        except SyntaxError:
            exec(step, scope)
        else:
            seen.append(copy.deepcopy(eval(code, scope)))
    return seen


def check(source, *steps):
    assert_same(history(source, steps, eqsat.jit), history(source, steps, lambda f: f))


CHANGES = """
K = 2 | f = jit(lambda x: x * K)  ## f(x)  ## K = 3
K = 2 | f = jit(lambda x: x * K)  ## f(x)  ## K = 2.0
K = 0.0 | f = jit(lambda x: np.signbit(x * K))  ## f(x)  ## K = -0.0
K = np.int8(2) | f = jit(lambda x: x * K)  ## f(x)  ## K = np.int16(2)
W = np.ones(4) | f = jit(lambda x: x * W)  ## f(x)  ## W = W + 1
def g(x): return x + 1 | f = jit(lambda x: g(x))  ## f(x)  ## def g(x): return x + 2
def g(x): return x + 1 | f = jit(lambda x: g(x))  ## f(x)  ## g.__code__ = (lambda x: -x).__code__
K = 2 | g = jit(lambda x: x * K) | f = jit(lambda x: g(x) + 1)  ## f(x)  ## K = 3
K = 2 | f = jit(lambda x: sum(x[i] * K for i in range(2)))  ## f(x)  ## K = 3
f = jit(lambda x: abs(x))  ## f(x)  ## abs = np.negative
def g(x, k=2): return x * k | f = jit(g)  ## f(x)  ## g.__defaults__ = (3,)
def g(x, *, k=2): return x * k | f = jit(g)  ## f(x)  ## g.__kwdefaults__["k"] = 3
c = Box(k=2) | f = jit(lambda x, c=c: x * c.k)  ## f(x)  ## c.k = 3
g = (lambda k: lambda x: x * k)(2) | f = jit(g)  ## f(x)  ## g.__closure__[0].cell_contents = 3
c = Box(k=2) | f = jit(lambda c, x: x * c.k)  ## f(c, x)  ## c.k = 3
c = Box(k=2) | f = jit(lambda c, x: x * c.k)  ## f(c, x)  ## c.__dict__ = {"k": 3}
c = Box(k=2) | f = jit(lambda x, *, p: x * p["c"][0].k)  ## f(x, p={"c": [c]})  ## c.k = 3
K = 2 | class P(collections.namedtuple("P", "a")): m = lambda self: self.a * K | f = jit(lambda p: p.m())  ## f(P(x))  ## K = 3
k = "1" | from decimal import Decimal | f = jit(lambda d, x: x * len(str(d)))  ## f(Decimal(k), x)  ## k = "1.0"
k = "a" | from pathlib import Path | f = jit(lambda p, x: x * len(p.name))  ## f(Path(k), x)  ## k = "bc"
c = Slotted() | c.k = 2 | f = jit(lambda c, x: x * c.k)  ## f(c, x)  ## c.k = 3
Box.m = jit(lambda self, x: x * self.k) | c = Box(k=2)  ## c.m(x)  ## c.k = 3
Box.m = lambda self, x: x * self.k | c = Box(k=2) | f = jit(c.m)  ## f(x)  ## c.k = 3
Box.__call__ = lambda self, x: x * self.k | c = Box(k=2) | f = jit(c)  ## f(x)  ## c.k = 3
Box.k = 2 | c = Box() | f = jit(lambda x: x * c.k)  ## f(x)  ## Box.k = 3
Box.k = 2 | c = Box() | f = jit(lambda x: x * c.k)  ## f(x)  ## c.k = 3
Box.m = classmethod(lambda cls: cls.k) | Box.k = 2 | f = jit(lambda x: x * Box().m())  ## f(x)  ## Box.k = 3
Box.p = property(lambda self: self.inner) | c = Box(inner=Box(k=2)) | f = jit(lambda x: x * c.p.k)  ## f(x)  ## c.inner.k = 3
Box.m = lambda self: self.k | class Sub(Box): |  def m(self): return super().m() | c = Sub(k=2) | f = jit(lambda x: x * c.m())  ## f(x)  ## c.k = 3
Box.__getattr__ = lambda self, name: self.d[name] | c = Box(d={"k": 2}) | f = jit(lambda x: x * c.k)  ## f(x)  ## c.d["k"] = 3
c = Box() | f = jit(lambda x: x * getattr(c, "k", 2))  ## f(x)  ## c.k = 3
c = Box(k=2) | f = jit(lambda x, name: x * getattr(c, name))  ## f(x, "k")  ## c.k = 3
c = Box(k=2) | f = jit(lambda x: x * sum(vars(c).values()))  ## f(x)  ## c.j = 3
c, d = Box(k=2), Box(k=5) | f = jit(lambda x: x * (c if x.ndim else d).k)  ## f(x)  ## c.k = 3
c = Box(layers=[Box(k=2)]) | f = jit(lambda x: [x * l.k for l in c.layers])  ## f(x)  ## c.layers[0].k = 3
c = Box(layers=[Box(k=2)]) | f = jit(lambda x: [x * l.k for l in c.layers])  ## f(x)  ## c.layers += [Box(k=3)]
c = types.SimpleNamespace(k=2) | f = jit(lambda x: x * c.k)  ## f(x)  ## c.k = 3
c = threading.local() | c.k = 2 | f = jit(lambda x: x * c.k)  ## f(x)  ## c.k = 3
c = types.ModuleType("c") | c.k = 2 | f = jit(lambda x: x * c.k)  ## f(x)  ## c.k = 3
sys.modules["a_setting"] = c = types.ModuleType("a_setting") | c.k = 2 | @jit | def f(x): |  from a_setting import k |  return x * k  ## f(x)  ## c.k = 3
D = {"a": {"b": [2]}} | f = jit(lambda x: x * D["a"]["b"][0])  ## f(x)  ## D["a"]["b"][0] = 2.0
D = {} | f = jit(lambda x: x * D.get("k", 2))  ## f(x)  ## D["k"] = 3
D = {"k": 2} | f = jit(lambda x, name: x * D[name])  ## f(x, "k")  ## D["k"] = 3
D = collections.ChainMap({"k": 2}) | f = jit(lambda x: x * D["k"])  ## f(x)  ## D["k"] = 3
L = [1, 2] | f = jit(lambda x: x * L[-1])  ## f(x)  ## L += [3]
S = {"a"} | f = jit(lambda x: x if "b" in S else -x)  ## f(x)  ## S |= {"b"}
V = contextvars.ContextVar("V", default=2) | f = jit(lambda x: x * V.get())  ## f(x)  ## _ = V.set(3)
os.environ["EQSAT_TEST_K"] = "2" | f = jit(lambda x: x * int(os.getenv("EQSAT_TEST_K")))  ## f(x)  ## os.environ["EQSAT_TEST_K"] = "3"
c = Box(k=2) | f = jit(functools.partial(lambda c, x: x * c.k, c))  ## f(x)  ## c.k = 3
K = 2 | g = functools.singledispatch(lambda x: x * K) | f = jit(lambda x: g(x))  ## f(x)  ## K = 3
K = 2 | @jit | def f(x): |  y = x.copy() |  row = y[:2] |  row += K |  return y  ## f(x)  ## K = 3
K = 2 | @jit | def f(x): |  y = x.copy() |  y.T[0] = K |  return y  ## f(x)  ## K = 3
K = 2 | @jit | def f(x): |  y = x.copy() |  np.add(y, K, out=y) |  return y  ## f(x)  ## K = 3
K = 2 | @jit | def f(x): |  parts = [] |  parts.append(x * K) |  return parts  ## f(x)  ## K = 3
K, c = 2, Box(k=2) | @jit | def f(x): |  c.k = K |  return x * c.k  ## f(x)  ## K = 3
K, c = 2, Box(_k=2) | Box.k = property(None, lambda self, k: setattr(self, "_k", k)) | @jit | def f(x): |  c.k = K |  return x * c._k  ## f(x)  ## K = 3
k = 2 | f = jit(lambda c, x: x * c.k)  ## f(Frozen(k), x)  ## k = 2.0
k = 1 | f = jit(lambda c, x: (x > 1) * c.k[0].k)  ## f(Frozen((Frozen(k),)), x)  ## k = True
k = 2 | f = jit(lambda c, x: x * min(c))  ## f(frozenset([k]), x)  ## k = 2.0
k = 2 | f = jit(lambda d, x: x * min(d))  ## f({k: None}, x)  ## k = 2.0
""".strip().splitlines()


@pytest.mark.parametrize("line", CHANGES)
def test_a_change_is_followed_and_nothing_else_is_traced_for(line, work):
    source, call, change = line.split("  ## ")
    check(source, call, change, call, call)
    assert 2 <= work["traces"] <= 3
    work["traces"] = 0
    before, _, after = history(source, [call, call, change, call], lambda f: f)
    with pytest.raises(AssertionError):
        assert_same(before, after)
    history(source, [call] * 3, eqsat.jit)
    assert work["traces"] == 1


SIDE_EFFECTS = """
global n; n += 1
global n; n = n + 1; print(f"call {n}", len(log), file=sys.stderr)
c.n += 1; log.append((c.n, x.shape))
counts[0] += 1; own[0] += 1; x = log.append(1) or x
d["n"] += 1; d["m"] = d.get("m", 0) + 1
tally[x.dtype] += 1; tally.update([x.shape])
c.log.append(time.time()); c.log += ["traced"]
start = time.perf_counter(); c.seconds = time.perf_counter() - start
logging.getLogger("a").debug("%d", c.n); logger.info(f"{c.n}"); c.n += 1
next(ticks); spy(x); cell[0] += 1
c.bump(); sys.stdout.write(str(c.n))
""".strip().splitlines()


@pytest.mark.parametrize("effect", SIDE_EFFECTS)
def test_counting_and_logging_cause_no_trace(effect, work):
    source = f"""
n, log, counts, d, tally = 0, [], [0], dict(n=0, k=2), collections.Counter()
c, logger, ticks, spy = Box(n=0, k=2, log=[]), logging.getLogger("b"), itertools.count(), mock.Mock()
cell = np.zeros(1)
def bump(self): self.n += 1
Box.bump = bump
@jit
def f(c, x, own=[0]):
    {effect}
    return x * c.k * d["k"]
"""
    check(source, *["f(c, x)", "f(c, x[1:])", "c.unread = d['unread'] = object()"] * 3)
    assert work["traces"] == 2


def test_equal_values_and_earlier_states_need_no_new_trace(work):
    source = "K = 2.5 | f = jit(lambda c, x: x * K * c.k)"
    check(source, *["f(Frozen(1e3), x)", "K = float('3.5')", "f(Frozen(1e3), x)", "K = 2.5"] * 2)
    assert work == {"traces": 2, "compilations": 2}


@pytest.mark.parametrize(
    ("source", "call"),
    [
        ("r = np.random.RandomState(0) | f = jit(lambda r, x: x + r.rand(4))", "f(r, x)"),
        ("r = Box(g=np.random.default_rng(0)) | f = jit(lambda x: x + r.g.random(4))", "f(x)"),
        ("r = random.Random(0) | f = jit(lambda r, x: x + r.random())", "f(r, x)"),
        ("np.random.seed(0) | f = jit(lambda x: x + np.random.rand(4))", "f(x)"),
        ("random.seed(0) | f = jit(lambda x: x + random.random())", "f(x)"),
        pytest.param(
            "r = itertools.count() | f = jit(lambda x: x + next(r))",
            "f(x)",
            marks=pytest.mark.filterwarnings("ignore:.*plain numpy"),
        ),
        ("r = [1, 2, 3] | f = jit(lambda x: x + r.pop())", "f(x)"),
        ("r = Box(t=0) | @jit | def f(r, x): |  r.t += 1 |  return x / r.t", "f(r, x)"),
        ("r = np.zeros(4) | @jit | def f(x): |  r[0] += 1 |  return x + r", "f(x)"),
    ],
)
def test_state_that_each_call_advances(source, call):
    check(source, call, call, call)


@pytest.mark.parametrize("value", ["time.perf_counter()", "np.random.default_rng().random()"])
def test_what_never_repeats_is_not_kept(value):
    f = script(f"f = jit(lambda x: x + {value})", eqsat.jit)["f"]
    assert f(X)[0] != f(X)[0]


def test_a_trace_for_every_call_draws_a_warning_and_compiles_once(work):
    source = "n = 0 | @jit | def f(x): |  global n |  n += 1 |  return x if n < 99 else -x"
    with pytest.warns(UserWarning, match="both reads and changes n"):
        check(source, *["f(x)"] * 32)
    assert work["compilations"] == 1


WRITES = """
s = {"w": np.ones(4)}  ## s["w"] = s["w"] - x  ## s
s = {"w": [np.ones(4), 2]}  ## s["w"][0] = s["w"][0] * x; s["n"] = 1  ## s
s = {"a": np.ones(4), "b": np.zeros(4)}  ## s["a"], s["b"] = s["b"] + x, s["a"]  ## s
s = {"a": 1}  ## s.pop("a", None)  ## s
s = [np.ones(4)]  ## s.insert(0, s[-1] + x); del s[2:]  ## s
s = Box(m=np.ones(4))  ## s.m = 0.9 * s.m + x  ## s.m
s = Box(m=0.0)  ## s.m += x.sum()  ## s.m
s = Box(m=None)  ## s.m = x * 1.0 if s.m is None else s.m; s.m += x  ## s.m
s = Box(m=0, t=0)  ## s.t += 1; s.m = s.m + x / s.t  ## vars(s)
s = Box(m=[np.ones(4), np.ones(4)])  ## s.m = [m * x for m in s.m]  ## s.m
s = Box(m=[np.ones(4), np.ones(4)])  ## s.m[1] = s.m[1] * x  ## s.m
s = Box(m={"w": np.ones(4)})  ## s.m["w"] = s.m["w"] * x  ## s.m
s = Box(parts=[Box(m=1)])  ## for p in s.parts: p.m = p.m + x  ## s.parts[0].m
s = Box()  ## s.last = x + 1  ## s.last
s = Box()  ## setattr(s, "last", x + 1)  ## s.last
s = Slotted(); s.k = np.ones(4)  ## s.k = s.k + x  ## s.k
s = Box(); Box.m = np.ones(4)  ## Box.m = Box.m + x  ## Box.m
s = Box(log=[])  ## s.log.append((1, x.sum()))  ## s.log
s = Box(log=[])  ## s.log.clear(); s.log.append(x.sum())  ## s.log
s = Box(log=collections.deque(maxlen=2))  ## s.log.append(x.sum())  ## list(s.log)
s = total = 0  ## global total; total = total + x  ## total
""".strip().splitlines()


@pytest.mark.parametrize("line", WRITES)
def test_writes_reach_the_caller(line):
    start, write, state = line.split("  ## ")
    source = f"{start} | @jit | def f(s, x): |  {write} |  return x * 2"
    check(source, *["f(s, x)", state, "x = x + 1"] * 6)


def test_state_that_is_carried_from_call_to_call_is_an_input(work):
    source = (
        "s = Box(m=np.ones(4)) | @jit | def f(s, x): |  s.m = 0.5 * s.m + x |  return s.m.sum()"
    )
    check(source, *["f(s, x)"] * 5, "s.m = np.zeros(4)", "f(s, x)")
    assert work == {"traces": 2, "compilations": 2}


def test_a_dict_that_is_returned_is_a_copy():
    @eqsat.jit
    def step(p):
        p["w"] = p["w"] * 2
        return p

    p = {"w": X}
    assert step(p)["w"].tolist() == [2, 4, 6, 8] and p["w"] is X


@pytest.mark.parametrize(
    ("write", "message"),
    [
        ("s.m = s.m + x; s.log.append(x); bool(x[0])", "branch"),
        ("s.m = Box(inner=x)", "stores a Box"),
        ("s.m = lambda: x", "stores a function"),
        ("s.m *= 0.5; s.m += x", "plain numpy array"),
        ("v = np.asarray(s.m, like=x); v += x", "still in use"),
    ],
)
def test_a_refusal_leaves_the_state_as_it_was(write, message):
    strict = eqsat.jit(fullgraph=True)
    scope = script(f"s = Box(m=np.ones(4), log=[]) | @jit | def f(s, x): |  {write}", strict)
    with pytest.raises(eqsat.Error, match=message):
        scope["f"](scope["s"], X)
    assert_same(vars(scope["s"]), {"m": np.ones(4), "log": []})


def test_a_write_that_another_name_would_see_is_refused():
    def written(a, b):
        a["w"] = a["w"] + 1
        return b["w"]

    def shifted(x):
        x += 1
        return x + X

    p = {"w": X}
    with pytest.raises(eqsat.Error, match="passed twice"):
        eqsat.jit(written)(p, p)
    with pytest.warns(UserWarning), pytest.raises(eqsat.Error, match="shares memory"):
        eqsat.jit(shifted)(X)


@pytest.mark.parametrize(
    ("result", "count"),
    [("w.sum()", 1), ("w[1:]", 1), ("w", 0), ("w[None], 1", 0), ("w.copy()", 0)],
)
def test_a_written_argument_that_is_not_returned_draws_one_warning(result, count):
    f, w = script(f"@jit | def f(w): |  w -= 1 |  return {result}", eqsat.jit)["f"], X.copy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(w), f(w), f(w[1:])
    assert [warning.filename for warning in caught] == [__file__] * count
    assert (w == X).all()


@dataclass
class Gate:
    """It holds a compilation until it is opened."""

    reached: threading.Event
    opened: threading.Event


@pytest.fixture
def gate(monkeypatch):
    gate, optimize = Gate(threading.Event(), threading.Event()), Options.optimize

    def held(self, program):
        if not gate.reached.is_set():
            gate.reached.set()
            assert gate.opened.wait(60)
        return optimize(self, program)

    monkeypatch.setattr(Options, "optimize", held)
    return gate


def test_one_thread_compiles_and_the_others_wait(gate, work):
    f, arrivals = eqsat.jit(np.negative), threading.Barrier(9)
    with ThreadPoolExecutor(8) as pool:
        results = [pool.submit(lambda: (arrivals.wait(), f(X))[1]) for _ in range(8)]
        arrivals.wait(), gate.reached.wait()
        assert (f(X[1:]) == -X[1:]).all()  # Another signature does not wait.
        assert (pickle.loads(pickle.dumps(f))(X) == -X).all()
        gate.opened.set()
    assert all((result.result() == -X).all() for result in results)
    assert work == {"traces": 3, "compilations": 3}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_thread(gate):
    f = eqsat.jit(np.negative)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(f, X), gate.reached.wait()
        child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(-f(X)[2])))
        child.start(), child.join(60), child.kill(), gate.opened.set()
    assert child.exitcode == 3


def test_a_failed_trace_leaves_the_next_call_free():
    attempts = itertools.count()

    @eqsat.jit(fullgraph=True)
    def power(x, n):
        if not next(attempts):
            raise KeyError
        return x * power(x, n - 1) if n else x

    with ThreadPoolExecutor(1) as pool:
        assert type(pool.submit(power, X, 2).exception()) is KeyError
    assert (power(X, 2) == X**3).all()


def test_state_beyond_what_can_be_watched_is_traced_on_each_call(monkeypatch):
    monkeypatch.setattr("eqsat.frontends.state.reach._MOST_STEPS", 50)
    last = first = types.SimpleNamespace(next=None, k=2)
    for _ in range(200):
        first = types.SimpleNamespace(next=first)

    @eqsat.jit
    def scaled(x):
        node = first
        while node.next:
            node = node.next
        return x * node.k

    x = np.arange(3.0)
    np.testing.assert_array_equal(scaled(x), 2 * x)
    last.k = 3
    np.testing.assert_array_equal(scaled(x), 3 * x)


def test_a_package_is_a_library_wherever_it_is_installed(tmp_path, monkeypatch):
    for name in "mine", "theirs":
        module = types.ModuleType(name)
        module.__path__ = [str(tmp_path / name)]
        monkeypatch.setitem(sys.modules, name, module)
    (tmp_path / "theirs-1.0.dist-info").mkdir()
    assert [is_library(name) for name in ("mine", "theirs", "json")] == [False, True, True]
