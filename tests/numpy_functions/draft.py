"""A function that grows a statement at a time, while numpy runs it."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

TYPES = [
    "?",
    "i1",
    "u1",
    "i2",
    "u2",
    "i4",
    "u4",
    "i8",
    "u8",
    "f2",
    "f2",
    "f4",
    "f4",
    "f4",
    "f8",
    "f8",
]
GLOBALS = {"np": np, "windows": sliding_window_view, "inf": np.inf, "nan": np.nan}
_LAYOUTS = [
    lambda x: x.copy(),
    lambda x: x.copy(),
    lambda x: x.copy("F"),
    lambda x: np.stack([x, x], -1)[..., 0],
    lambda x: np.flip(np.flip(x).copy())[...] if x.ndim else x.copy(),
]


class Unsuitable(Exception):
    """The statement has no one right answer, or there is nothing to apply it to."""


@dataclass
class Statement:
    text: str
    error: float | None = None
    """How far rounding may move the value that it makes. Such a value is not used again."""


@dataclass
class Draft:
    random: object
    values: list = field(default_factory=list)
    layouts: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    errors: dict = field(default_factory=dict)
    scope: dict = field(default_factory=dict)
    raises: bool = False
    """numpy raises at the last line."""

    def __post_init__(self):
        r = self.random
        self._codes = []
        self._sizes = [r.choice([1, 2, 3, 4, 4, 5, 6, 7, 9, 17]) for _ in range(3)]
        for k in range(r.randint(2, 4)):
            rank = r.choice([0, 0, 1, 1, 2, 2, 2, 3] if k else [1, 2, 2, 3])
            value = self.data([r.choice(self._sizes) for _ in range(rank)], r.choice(TYPES))
            self.values.append(value if rank or r.random() < 0.3 else value[()])
            self.layouts.append(r.choice(_LAYOUTS))
        self.scope = self.run()

    def data(self, shape, dtype):
        r, dtype = self.random, np.dtype(dtype)
        numbers = np.random.default_rng(r.getrandbits(32))
        style = r.choice(["small", "small", "wide", "awkward"])
        if dtype.kind == "b":
            return np.asarray(numbers.random(shape) < 0.5)
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            if style == "awkward":
                return np.asarray(
                    numbers.choice(np.array([low, high, 0, 1, high // 2], dtype), shape)
                )
            low, high = (max(low, -6), 9) if style == "small" else (low, high)
            return np.asarray(numbers.integers(low, high, shape, dtype, endpoint=True))
        if style == "awkward":
            choices = [0, -0.0, 1, -1, 0.1, 2.5, -7, 300, 60000, np.inf, -np.inf, np.nan]
            return np.asarray(numbers.choice(choices, shape), dtype)
        if style == "wide":
            return np.asarray(numbers.normal(size=shape) * r.choice([1, 100, 10000]), dtype)
        return np.asarray(numbers.integers(-12, 13, shape) / 4, dtype)

    def arguments(self):
        """Fresh ones each time, in the same layouts."""
        return [f(x) if type(x) is np.ndarray else x for f, x in zip(self.layouts, self.values)]

    def run(self, last=""):
        scope = GLOBALS | {f"a{k}": x for k, x in enumerate(self.arguments())}
        with warnings.catch_warnings(), np.errstate(all="warn"):
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", category=DeprecationWarning)
            for code in self._codes:
                exec(code, scope)
            # C leaves a cast of NaN or infinity to an integer undefined. Inside a ufunc that is
            # told its types, numpy's warning has the ufunc's name.
            is_told = "dtype=" in last or "unsafe" in last
            warnings.filterwarnings(
                "error", "invalid value encountered in " + "cast" * (not is_told)
            )
            exec(last, scope)
        return scope

    def peek(self, expression):
        return self.run(f"it = {expression}")["it"]

    def add(self, statement):
        """It raises what numpy does, and then leaves the function as it was."""
        code, name = compile(statement.text, "<statement>", "exec"), self.fresh
        scope = self.run(statement.text)
        if np.size(scope.get(name, 0)) > 3000 or np.ndim(scope.get(name, 0)) > 5:
            raise Unsuitable
        self.scope = scope
        self._codes.append(code)
        self.lines.append(statement.text)
        if statement.error is not None:
            self.errors[name] = statement.error

    @property
    def fresh(self):
        return f"v{len(self.lines)}"

    @property
    def names(self):
        return [name for name in self.scope if name[0] in "av" and name[1:].isdigit()]

    def pick(self, wanted=lambda x: True):
        """The name and value of a variable, most often a recent one."""
        names = [k for k in self.names if k not in self.errors and wanted(self.scope[k])]
        if not names:
            raise Unsuitable
        name = self.random.choice(names + names[-3:])
        return name, self.scope[name]

    @property
    def source(self):
        parameters = ", ".join(f"a{k}" for k in range(len(self.values)))
        ending = "return *results, np.array([np.isscalar(x) for x in results], like=a0)"
        body = [*self.lines, f"results = {', '.join(self.names)}", ending]
        return f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in body)
