"""Draws functions with loops, branches and aliases. They compute in integers, and so exactly."""

import linecache
import traceback
import warnings
from contextlib import nullcontext
from functools import partial
from random import Random
from unittest import mock

import numpy as np

import eqsat
from eqsat.frontends.options import Options

_SIMPLE = """
{v}[{i}] += {e}
{v}[{i}] = {e}
M[{i}, {i}] -= {e}
{v} += {w}
{v} = {w}
{v} = {v} * 3 + {e}
{v} = {w}
{v}, {v} = {v}, {v}
a, b = b, a
a, b, c = b, c, a
a = c = {w}
{v}[{s}] *= 3
{v}[{s}] = {e}
(lambda at: {v}.__setitem__(at, {v}[at] + M[{i}, at]))({s})
M[{i}] = {w}
M[:, {i}] += {w}
s = {e}
s += {e}
s = max(s, {e})
k += 1
k = {n}
k += {n} % 3
t += 0.5
t = t * 0.5 + {n}
p = (p[1], p[0] + {e})
out[{i}] = {e}
log.append({n})
kept.append({w})
kept.append({v})
sums.append({e})
s = 0
""".strip().splitlines()
_PARTS = {
    "v": ["a", "b", "c"],
    "w": ["{v}", "{v} + {v}", "{v}.copy()", "{v}[::-1]", "M[{i}]", "M[:, {i}] * 1", "M @ {v}"],
    "e": [
        "{v}[{i}]",
        "{v}[{s}].sum()",
        "M[{i}, {s}].sum()",
        "np.int64(s)",
        "p[0]",
        "np.int64(s) * 0 + {n}",
        "out[{i}]",
    ],
    "n": ["{c}", "{c} + {c}", "{c} - 1", "2 * {c}", "{c} // 2", "9 - {c}", "k", "2", "-{c}"],
    "i": ["{c}", "{c}", "{c} - 1", "({n}) % 10", "0", "-1", "{v}[0] % 10"],
    "b": ["None", "None", "{n}", "{c}", "{c} + 1"],
    "s": ["slice({b}, {b})", "slice({b}, {b})", "slice({b}, {b}, 2)", "slice({b}, {b}, -1)"],
    "test": ["{n} < {n}", "{c} % 2", "{c} == 3", "{e} % 2", "{e} > {e}", "t > 2"],
    "range": ["9", "10", "1, 10", "9, 0, -1", "{c}", "{c} + 1, 10", "0, {c}, 2", "len(a)", "2"],
}
_START = """def f(a, b, M):
    c, s, k, t, p, out, log = a * 2, a[0], 0, 0.0, (a[1], b[1]), np.zeros(10, int), []
    kept, sums = [], []
"""


class _Draft:
    def __init__(self, number):
        self.random, self.counters = Random(number), []

    def __getitem__(self, kind):
        choices = (self.counters or ["1"]) if kind == "c" else _PARTS[kind]
        return self.random.choice(choices).format_map(self)

    def loop(self, depth):
        counter, form = f"i{depth}", self.random.choice(["for"] * 5 + ["while", "long"])
        if form == "for":
            yield f"for {counter} in range({self['range']}):"
        elif form == "long":
            yield f"for j{depth} in range({self.random.choice([32, 33])}):"
            yield f"    {counter} = j{depth} % 10"
        else:
            yield f"{counter} = -1"
            yield f"while {counter} < 9 and ({counter} < 2 or {self['test']}):"
            yield f"    {counter} += 1"
        self.counters.append(counter)
        yield from (f"    {line}" for line in self.block(depth + 1))
        self.counters.pop()

    def block(self, depth):
        for _ in range(self.random.randint(1, 3)):
            draw = self.random.random()
            if draw < (0.7, 0.2, 0.1, 0)[min(depth, 3)]:
                yield from self.loop(depth)
            elif draw > 0.85 and 0 < depth < 4:
                yield f"if {self['test']}:"
                yield from (f"    {line}" for line in self.block(depth + 1))
                yield from self.random.choice(
                    [[]] * 9 + [["    continue"]] * 2 + [["    break"]] * 3
                )
            else:
                yield self.random.choice(_SIMPLE).format_map(self)


def source_of(number):
    body = "".join(f"    {line}\n" for line in _Draft(number).block(0))
    # Where only some trips leave the Python int in `s`, it has numpy's type after all of them.
    return f"{_START}{body}    return a, b, c, np.int64(s), k, t, p, out, log, kept, sums\n"


def executed(source, scope):
    """As a notebook does it, so that the source can be found."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), scope)
    return scope


def _outcome(function, length):
    draw = np.random.default_rng(length).integers
    args = draw(-9, 9, length), draw(-9, 9, length), draw(-9, 9, (length, length))
    with warnings.catch_warnings(action="ignore"):
        return repr([function(*args), args])


def check(number, compiled, dynamic):
    """ "equal", "refused" or "wrong", and why. Unless `compiled`, the reference runs the trace."""
    with nullcontext() if compiled else in_reference():
        return _check(number, dynamic)


def in_reference(programs=None):
    """A context in which `jit` compiles nothing. It appends to `programs` what it would have."""
    programs = [] if programs is None else programs
    return mock.patch.multiple(
        Options,
        optimize=lambda _, program: programs.append(program) or program,
        compile=lambda _, program, donate: partial(eqsat.evaluate, program),
    )


def _check(number, dynamic):
    scope = executed(source_of(number), {"np": np})
    jitted = eqsat.jit(scope["f"], inplace=True, fullgraph=True, dynamic=dynamic)
    for length in (10, 12) if dynamic else (10,):
        try:
            expected = _outcome(scope["f"], length)
        except (IndexError, OverflowError):
            expected = None
        try:
            actual = _outcome(jitted, length)
        except eqsat.Error as error:
            return ("refused" if expected else "equal"), str(error)
        except Exception:
            return ("wrong" if expected else "equal"), traceback.format_exc(-3)
        if expected and actual != expected:
            return "wrong", f"it gives\n{actual}\nand numpy\n{expected}"
    return "equal", ""
