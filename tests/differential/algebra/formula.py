"""Writes a numpy function line by line, and keeps each line's answer and error bound beside it."""

import math
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from ..builder import Case, Retry, Value
from ..scalars import FLOATS, NUMPY, edge_values, info, real

EXTENTS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 6, 7, 8, 9, 12, 13, 16, 24)
LONG_EXTENTS = (64, 127, 128, 192, 256, 257, 300, 384, 512)
MOST_ELEMENTS = 300_000
MOST_POINTS = 5_000_000
EPS = float(np.finfo("f4").eps)
"""Errors are bounded as for f32, and scaled to the formula's type at the end."""
LOOSEST = 1e-3
"""A step whose error bound is a larger share of its value would test little, and is redrawn."""
LARGEST_WHOLE = 2**21
"""Every order of a sum this large is exact in f32."""
LARGEST_ORDINARY = 1e9


@dataclass(frozen=True, eq=False)
class Term:
    name: str
    array: np.ndarray | float
    """Floats are held in numpy's widest type. A literal is a Python number."""
    magnitude: np.ndarray | None = None
    """The same formula on absolute values, which bounds any order or expansion. Floats only."""
    error: np.ndarray | None = None
    """How far rounding can move it."""
    code: str = ""
    operands: tuple["Term", ...] = ()

    @property
    def shape(self):
        return np.shape(self.array)

    @property
    def rank(self):
        return np.ndim(self.array)


class FormulaCase(NamedTuple):
    case: Case
    """Its text defines `f`."""
    captured: dict[str, object]
    numerics: str
    facts: dict[int, object]
    rounds: bool


def require(condition):
    if not condition:
        raise Retry


def fit(*extents, most=MOST_ELEMENTS):
    require(math.prod(max(n, 1) for n in extents) <= most)


def largest(array):
    return np.max(abs(array), initial=0, where=np.isfinite(array))


class Formula:
    def __init__(self, random):
        self.random, self.choice, self.between = random, random.choice, random.randint
        self.data = np.random.default_rng(self.between(0, 1 << 30))
        self.dtype = self.choice(["i32", "i32", "i64", "i64", "i8"] + ["f32"] * 4 + ["f64"] * 2)
        self.type, self.is_float = NUMPY[self.dtype], self.dtype in FLOATS
        self.held_type = np.longdouble if self.is_float else self.type
        self.rounds = self.is_float and self.chance(0.55)
        """Its data is ordinary floats, and not whole numbers."""
        self.numerics = self.choice(["strict", "fast", "real"] + ["fast", "real"] * self.is_float)
        self.extents = [self.choice(EXTENTS) for _ in range(3)]
        if self.chance(0.1):
            self.extents[1:] = [self.choice(LONG_EXTENTS)] * 2
        elif self.chance(0.06):
            self.extents.append(0)
        # Only `strict` must keep a NaN that a zero multiplies. An empty sum may or may not.
        is_strict_and_whole = self.is_float and not self.rounds and self.numerics == "strict"
        self.has_nans = is_strict_and_whole and all(self.extents) and self.chance(0.5)
        self.states_facts = self.chance(0.4)
        self.counter = count()
        self.arguments, self.constants, self.facts = [], [], {}
        self.lines = []
        self.values = []
        """The terms that later steps may use, and that the function may return."""
        self.first = self.argument(self.shape(2))

    def chance(self, p):
        return self.random.random() < p

    def extent(self):
        return self.choice(self.extents)

    def shape(self, rank):
        return tuple(self.extent() for _ in range(rank))

    def source(self, prefix, array, kept_in):
        name = f"{prefix}{next(self.counter)}"
        if array.dtype.kind == "f":
            magnitude = np.fmax(abs(real(array)), 0 if self.rounds else 1)
            term = Term(name, array.astype(self.held_type), magnitude, EPS * magnitude)
        else:
            term = Term(name, array)
        kept_in.append(term)
        return term

    def numbers(self, shape, fact=None):
        fit(*shape)
        if self.rounds:
            array = self.data.uniform(-1.5, 1.5, shape)
        elif self.is_float:
            array = self.data.integers(-3, 4, shape) * self.data.choice([-1.0, 1.0], shape)
        elif self.chance(0.6 if fact == "range" else 0.15):
            array = self.data.integers(-3, 4, shape)
        else:
            limits = np.iinfo(self.type)
            array = self.data.integers(limits.min, limits.max, shape, endpoint=True)
            edges = self.data.choice(np.array(edge_values(self.dtype), self.type), shape)
            array = np.where(self.data.random(shape) < 0.1, edges, array)
        if self.has_nans and fact in (None, "symmetric") and array.size and self.chance(0.4):
            array = np.where(self.data.random(shape) < 1 / (array.size + 1), np.nan, array)
        if fact in ("nonnegative", "positive"):
            least = (fact == "positive") * (0.25 if self.rounds else 1)
            array = np.maximum(abs(array) if self.is_float else array, least)
        if fact == "symmetric":
            array = np.where(np.tri(len(array), dtype=bool), array, array.T)
        return np.asarray(array).astype(self.type)

    def stated(self, term, fact):
        """A range has both of its ends in the data."""
        if fact and self.states_facts and term.array.size:
            if fact == "range":
                number = float if term.array.dtype.kind == "f" else int
                fact = number(term.array.min()), number(term.array.max())
            self.facts[term] = fact
        return term

    def argument(self, shape, fact=None):
        is_square = len(shape) == 2 and shape[0] == shape[1]
        facts = ["nonnegative", "positive", "range"] + ["finite"] * 2 * self.is_float
        if not fact and self.chance(0.7 if self.states_facts else 0.1):
            fact = self.choice(facts + ["symmetric"] * 4 * is_square)
        term = self.stated(self.source("x", self.numbers(shape, fact), self.arguments), fact)
        self.values.append(term)
        return term

    def indices(self, array):
        array = array.astype(self.choice([np.int32, np.int64]))
        return self.stated(self.source("i", array, self.arguments), "range")

    def constant(self, array):
        return self.source("c", array, self.constants)

    def literal(self, number=None):
        if number is None:
            number = self.choice([-3, -2, -1, 0, 1, 2, 2, 3] + [0.1, 0.5, -1.7] * 2 * self.rounds)
        name = str(number).replace("inf", "np.inf")
        name = f"({name})" if number < 0 else name
        if not self.is_float:
            return Term(name, number)
        magnitude = np.float64(abs(number) if math.isfinite(number) else 0)
        return Term(name, number, magnitude, EPS * magnitude)

    def evaluate(self, template, arrays):
        names = {f"a{k}": array for k, array in enumerate(arrays)}
        return np.asarray(eval(template.format(*names), {"np": np, "T": self.held_type}, names))

    def let(self, template, *xs, terms=1):
        """A line that moves, adds, multiplies or takes extremes, `terms` at a time."""
        array = self.evaluate(template, [x.array for x in xs])
        if array.dtype.kind != "f":
            return self.line(template, xs, array)
        on_absolutes = template.replace(" - ", " + ").replace("min", "max")

        def bound(part):
            arrays = [x.array if x.magnitude is None else part(x) for x in xs]
            return abs(real(self.evaluate(on_absolutes, arrays)))

        magnitude = bound(lambda x: x.magnitude)
        if not self.rounds:
            magnitude = np.maximum(magnitude, 1)  # Another order may not meet the zero first.
            return self.line(template, xs, array, magnitude, magnitude * 0)
        if "max" in on_absolutes:
            error = bound(lambda x: x.error)
        else:
            # The errors of a long sum partly cancel.
            roundings = min(terms, 4 * math.sqrt(terms))
            error = bound(lambda x: x.magnitude + x.error) - magnitude * (1 - roundings * EPS)
        return self.line(template, xs, array, magnitude, error)

    def function(self, template, *xs, magnitude=0):
        """A line that applies a smooth function, which may be off by 4 ulp, at each position."""
        arrays = [x.array for x in xs]
        array = self.evaluate(template, arrays)
        require(np.isfinite(array).all())
        magnitude = np.maximum(abs(real(array)), magnitude)
        error = 4 * EPS * magnitude
        for k, x in enumerate(xs):
            ends = ([*arrays[:k], x.array + e, *arrays[k + 1 :]] for e in (x.error, -x.error))
            error = error + np.maximum(*(abs(self.evaluate(template, e) - array) for e in ends))
        return self.line(template, xs, array, magnitude, real(error))

    def line(self, template, xs, array, magnitude=None, error=None):
        fit(*array.shape)
        require(array.ndim <= 4)
        if magnitude is not None:
            require(np.all(magnitude <= (LARGEST_ORDINARY if self.rounds else LARGEST_WHOLE)))
            require(np.all(error <= LOOSEST * max(largest(array), 1)))
        code = template.format(*(x.name for x in xs))
        self.lines.append(term := Term(f"v{next(self.counter)}", array, magnitude, error, code, xs))
        return term

    def needed_by(self, results):
        needed = set(results)
        for x in reversed(self.lines):
            if x in needed:
                needed.update(x.operands)
        return needed

    def narrowed(self, x):
        return x.array if x.magnitude is None else x.array.astype(self.type)

    def answer(self, x):
        if x.magnitude is None:
            return Value(x.name, self.dtype, x.array)
        if not self.rounds:  # numpy leaves the sign of a sum of zeros to chance.
            return Value(x.name, self.dtype, self.narrowed(x), slack=math.ulp(0))
        # `real` may cancel one element against another, as in a difference of running sums.
        error = largest(x.error) if self.numerics == "real" else x.error
        limits = info(self.dtype)
        slack = error * float(limits.eps) / EPS + LARGEST_ORDINARY * float(limits.tiny)
        return Value(x.name, self.dtype, self.narrowed(x), ulps=1, slack=slack)

    def case(self, results):
        needed = self.needed_by(results)
        arguments = [x for x in self.arguments if x in needed or x is self.first]
        constants = [x for x in self.constants if x in needed]
        facts = {k: self.facts[x] for k, x in enumerate(arguments) if x in self.facts}
        data = "ordinary values" if self.rounds else "whole numbers"
        lines = [f"# T is {self.dtype}, on {data}, under {self.numerics}, assuming {facts}"]
        for x in arguments + constants:
            array = self.narrowed(x)
            shown = f" = {array.tolist()}" if 0 < array.size <= 16 else ""
            lines.append(f"# {x.name}: {array.dtype}{list(x.shape)}{shown}")
        lines.append(f"def f({', '.join(x.name for x in arguments)}):")
        lines += [f"    {x.name} = {x.code}" for x in self.lines if x in needed]
        lines.append(f"    return {', '.join(x.name for x in results)}\n")
        answers = list(map(self.answer, results))
        case = Case("\n".join(lines), list(map(self.narrowed, arguments)), answers, is_real=False)
        captured = {"np": np, "T": self.type} | {x.name: self.narrowed(x) for x in constants}
        return FormulaCase(case, captured, self.numerics, facts, self.rounds)
