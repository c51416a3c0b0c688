"""Writes a function as MLIR text, and keeps each value's numpy array beside it."""

import math
import re
from dataclasses import dataclass, field, replace
from itertools import count
from textwrap import indent
from typing import NamedTuple

import numpy as np

from .scalars import FLOATS, NUMPY, edge_values, info, narrow, real

AFFINE = {"addi": "+", "subi": "-", "muli": "*", "floordivsi": "floordiv", "ceildivsi": "ceildiv"}
SHIFTS = {"muli": ["shli"], "floordivsi": ["shrsi", "shrui"]}
SAME_ON_SIZES = {"floordivsi": ["divsi", "divui"], "ceildivsi": ["ceildivui"]}


class Retry(Exception):
    """The step that was drawn has no single right answer on these values, or is too large."""


@dataclass(frozen=True)
class Profile:
    extents: tuple[int, ...]
    ranks: tuple[int, ...]
    elements: int
    """The most in one tensor."""
    points: int
    """The most in one op's loops."""
    steps: int
    heavy: int
    """The weight of contractions, convolutions and row-wise blocks among the steps."""
    is_odd: bool = False
    """Dynamic sizes, zero extents and special values are common."""
    first_step: str = ""
    """A step of `chains`, or `imperative`, that each program starts with."""


PROFILES = {
    "small": Profile((1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 9), (2, 2, 3, 3, 1, 4, 0), 600, 4000, 8, 1),
    "corners": Profile((1, 1, 2, 3, 4), (2, 2, 3, 1, 4, 0), 400, 2000, 14, 1, is_odd=True),
    "medium": Profile(
        (1, 2, 3, 4, 7, 8, 16, 17, 24, 33, 48, 64, 70, 100, 129, 200, 256, 515, 1030, 9000, 70001),
        (2, 2, 2, 3, 3, 1, 4),
        150_000,
        1_500_000,
        5,
        3,
    ),
    "products": Profile(
        (1, 2, 3, 5, 6, 12, 16, 25, 32, 47, 64, 96, 150, 290), (2, 2, 3), 60_000, 1_500_000, 4, 20
    ),
    "chains": Profile(
        (1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 31, 36, 60, 97, 100, 360, 1009),
        (1, 2, 2, 3),
        8000,
        50_000,
        2,
        1,
        first_step="chain",
    ),
    "large-chains": Profile(
        (1, 10, 36, 101, 256, 997, 1000, 3600, 10_007, 65_536, 100_003, 1_000_000),
        (1, 1, 2, 2, 3),
        1_000_000,
        2_000_000,
        1,
        0,
        first_step="chain",
    ),
    "flows": Profile(
        (1, 2, 3, 4, 5, 7, 9, 17, 40, 300), (2,), 90_000, 200_000, 2, 1, first_step="imperative"
    ),
    "sums": Profile((1, 2, 3, 7, 16), (1, 2), 1_000_000, 2_000_000, 1, 0, first_step="long_sum"),
}


class Size(NamedTuple):
    """A number, and how the program spells it: as a literal, or as the name of an index."""

    n: int
    text: str

    @property
    def is_dynamic(self):
        return self.text.startswith("%")


def static(*ns):
    return tuple(Size(n, str(n)) for n in ns)


def numbers(sizes):
    return tuple(size.n for size in sizes)


def listed(sizes):
    return f"[{', '.join(size.text for size in sizes)}]"


def dynamic_ones(sizes):
    return ", ".join(size.text for size in sizes if size.is_dynamic)


def flow_dims(sizes):
    return f"{{{dynamic_ones(sizes)}}}" if dynamic_ones(sizes) else ""


def tensor_type(sizes, dtype):
    return f"tensor<{''.join(('?' if s.is_dynamic else s.text) + 'x' for s in sizes)}{dtype}>"


def literal(x, dtype):
    x = np.asarray(x, NUMPY[dtype])
    if dtype in FLOATS:
        return f"0x{int(x.view(f'u{x.itemsize}')):0{2 * x.itemsize}X}"
    return str(x.item()).lower()


def dense(array):
    if array.dtype == bool:
        return f"dense<{str(array.tolist()).lower()}>"
    return f'dense<"0x{array.tobytes().hex()}">'


def braced(lines):
    return "{\n" + "".join(indent(line, "  ") + "\n" for line in lines) + "}"


def names_and_types(values):
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"


def names_in(text):
    return set(re.findall(r"[%@][vg]\d+", text))


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    dtype: str
    array: np.ndarray
    sizes: tuple[Size, ...] | None = None
    """None for a scalar."""
    ulps: float = 0
    slack: float = 0
    """A result may be off by `ulps` and this much. Such a value is only ever moved."""
    later: np.ndarray | None = None
    """What it is in the second call, where it depends on a mutable global."""

    @property
    def type(self):
        return self.dtype if self.sizes is None else tensor_type(self.sizes, self.dtype)

    @property
    def shape(self):
        return self.array.shape

    @property
    def is_exact(self):
        return not (self.ulps or self.slack)


class Case(NamedTuple):
    text: str
    arguments: list[np.ndarray]
    results: list[Value]
    is_real: bool
    """No op rounded or met an infinity, so identities of real arithmetic hold."""

    def __repr__(self):
        return self.text

    @property
    def second_call(self):
        results = [x if x.later is None else replace(x, array=x.later) for x in self.results]
        return self._replace(results=results)


@dataclass
class Builder:
    random: object
    profile: Profile
    statements: dict[str, str] = field(default_factory=dict)
    measures: dict[str, str] = field(default_factory=dict)
    """The statements that measure what loops carry, which a call must repeat."""
    globals: dict[str, str] = field(default_factory=dict)
    arguments: list[Value] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    """Values that the function returns, and that no other step may use."""
    unreal: set[str] = field(default_factory=set)
    is_chaining: bool = False
    """Each step takes the latest value, or none."""

    def __post_init__(self):
        self.counter = count()
        self.choice, self.between = self.random.choice, self.random.randint
        self.data = np.random.default_rng(self.between(0, 1 << 30))
        self.main_dtype = self.choice(["f32"] * 6 + ["i32"] + list(NUMPY))
        self.dynamism = self.choice([0, 0, 0, 0.3, 0.8])
        self.wildness = self.choice([0, 0, 0.3])
        self.has_empties = self.chance(0.08)
        if self.profile.is_odd:
            self.dynamism, self.wildness = self.choice([0, 0.3, 0.8]), 0.5
            self.has_empties = self.chance(0.5)

    def chance(self, p):
        return self.between(0, 99) >= 100 - 100 * p

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.between(0, len(items) - 1)) for _ in range(len(items))]

    def dtype(self):
        return self.choice(list(NUMPY)) if self.chance(0.2) else self.main_dtype

    def extent(self, most):
        if self.has_empties and self.chance(0.2):
            return 0
        return self.choice([n for n in self.profile.extents if n <= max(1, most)])

    def shape(self, rank=None):
        extents = []
        for _ in range(self.choice(self.profile.ranks) if rank is None else rank):
            extents.append(self.extent(self.profile.elements // max(1, math.prod(extents))))
        return tuple(self.shuffled(extents))

    def fresh(self):
        return f"%v{next(self.counter)}"

    def symbol(self):
        return f"@g{next(self.counter)}"

    def emit(self, text, results=None):
        """With a count of `results`, they are the name followed by `#0`, `#1`…"""
        name = self.fresh()
        self.statements[name] = f"{name}{f':{results}' if results else ''} = {text}"
        return name

    def index(self, size):
        return size.text if size.is_dynamic else self.emit(f"arith.constant {size.n} : index")

    def arithmetic(self, op, a, b):
        n = {"addi": a.n + b.n, "subi": a.n - b.n, "muli": a.n * b.n}.get(op)
        n = -(-a.n // b.n) if op == "ceildivsi" else a.n // b.n if op == "floordivsi" else n
        if not (a.is_dynamic or b.is_dynamic):
            return static(n)[0]
        if op == "ceildivsi" and self.chance(0.3):
            more = self.arithmetic("addi", a, self.arithmetic("subi", b, *static(1)))
            return self.arithmetic("floordivsi", more, b)
        if op in SHIFTS and b.text in ("1", "2", "4") and self.chance(0.2):
            op, [b] = self.choice(SHIFTS[op]), static(b.n.bit_length() - 1)
        operands = self.index(a), self.index(b)
        if op in AFFINE and self.chance(0.15):
            text = f"affine_map<()[s0, s1] -> (s0 {AFFINE[op]} s1)>()[{', '.join(operands)}]"
            return Size(n, self.emit(f"affine.apply {text}"))
        op = self.choice([op, *SAME_ON_SIZES.get(op, ())])
        return Size(n, self.emit(f"arith.{op} {', '.join(operands)} : index"))

    def number(self, n):
        """A literal, or sometimes what an argument gives."""
        if not self.chance(self.dynamism / 3):
            return static(n)[0]
        dtype = self.choice(["index"] * 6 + ["i32", "i64"])
        name = self.scalar_argument(dtype, np.array(n, NUMPY[dtype])).name
        if dtype != "index":
            if self.chance(0.3):  # As exporters do, through a shape tensor.
                kind, first = f"tensor<1x{dtype}>", self.index(*static(0))
                held = self.emit(f"tensor.from_elements {name} : {kind}")
                name = self.emit(f"tensor.extract {held}[{first}] : {kind}")
            cast = self.choice(["index_cast", "index_castui"])
            name = self.emit(f"arith.{cast} {name} : {dtype} to index")
        if self.chance(0.1):  # Signed division rounds toward zero, and so turns -1 into 0.
            one, two = map(self.index, static(1, 2))
            twice = self.emit(f"arith.muli {name}, {two} : index")
            odd = self.emit(f"arith.{'addi' if n else 'subi'} {twice}, {one} : index")
            name = self.emit(f"arith.divsi {odd}, {two} : index")
        if self.chance(0.1):
            op, bound = self.choice([("min", n + 1), ("max", n - 1), ("min", n), ("max", n)])
            ways = [f"affine.{op} affine_map<(d0) -> (d0, {bound})>({name})"]
            for sign in ("si", "ui") if bound >= 0 else ("si",):
                ways.append(f"arith.{op}{sign} {name}, {self.index(*static(bound))} : index")
            name = self.emit(self.choice(ways))
        return Size(n, name)

    def scalar_argument(self, dtype, array):
        self.arguments.append(Value(self.fresh(), dtype, array))
        if dtype in FLOATS and not np.isfinite(array):
            self.unreal.add(self.arguments[-1].name)
        return self.arguments[-1]

    def tensor(self, name, dtype, array, is_dynamic, **error):
        array = np.asarray(array)
        assert array.dtype == NUMPY[dtype] and array.ndim == len(is_dynamic)
        if array.size > 2 * self.profile.elements:
            raise Retry
        sizes = [Size(n, "%" if d else str(n)) for n, d in zip(array.shape, is_dynamic)]
        kind = tensor_type(sizes, dtype)
        for axis, n in enumerate(array.shape):
            if is_dynamic[axis]:
                at = self.index(*static(axis))
                sizes[axis] = Size(n, self.emit(f"tensor.dim {name}, {at} : {kind}"))
        # Near the largest float, reassociating can overflow where the program as written does not.
        if dtype in FLOATS and not (abs(real(array)) < float(info(dtype).max) / 16).all():
            self.unreal.add(name)
        return Value(name, dtype, array, tuple(sizes), **error)

    def define(self, text, dtype, array, sizes, sources=(), **error):
        """A new tensor. In `text`, `$` stands for its type."""
        assert np.shape(array) == numbers(sizes), text
        name = self.emit(text.replace("$", tensor_type(sizes, dtype)))
        error = {k: max([0, *(getattr(x, k) for x in sources)]) for k in ("ulps", "slack")} | error
        self.values.append(self.tensor(name, dtype, array, [s.is_dynamic for s in sizes], **error))
        return self.values[-1]

    def draw(self, shape, dtype):
        """Mostly small whole numbers, whose sums are exact in any order."""
        if math.prod(shape) > 2 * self.profile.elements:
            raise Retry
        array = narrow(self.data.integers(-3, 5, shape), dtype)
        if dtype in FLOATS and self.chance(self.wildness):
            array = narrow(self.data.normal(size=shape), dtype)
        if self.chance(self.wildness):
            edges = edge_values(dtype)
            odd = self.data.random(shape) < 3 / max(6, array.size)
            array = np.where(odd, edges[self.data.integers(0, len(edges), shape)], array)
        return np.asarray(array)

    def literal(self, dtype, value=None):
        if value is None:
            is_plain = not self.chance(self.wildness + 0.05)
            value = self.choice([0, 0, 1, 2, -1, 3] if is_plain else list(edge_values(dtype)))
        array = narrow(value, dtype)
        name = self.emit(
            f"arith.constant {literal(array, dtype)}" + f" : {dtype}" * (dtype != "i1")
        )
        if dtype in FLOATS and not 0.1 < abs(float(array) or 1) < 300:
            self.unreal.add(name)
        return Value(name, dtype, array)

    def scalar(self, dtype):
        if not self.chance(0.15):
            return self.literal(dtype)
        if self.chance(0.3):
            return self.scalar_argument(dtype, self.draw((), dtype))
        x = self.argument((), dtype)
        return Value(self.emit(f"tensor.extract {x.name}[] : {x.type}"), dtype, x.array)

    def argument(self, shape, dtype, array=None):
        array = self.draw(shape, dtype) if array is None else array
        is_dynamic = [self.chance(self.dynamism) for _ in shape]
        self.arguments.append(self.tensor(self.fresh(), dtype, array, is_dynamic))
        self.values.append(self.arguments[-1])
        return self.arguments[-1]

    def constant(self, shape, dtype, array=None):
        array = self.draw(shape, dtype) if array is None else array
        if not array.size or (dtype == "i1" and array.size > 600):
            return self.argument(shape, dtype, array)
        if self.chance(0.25):
            load, _ = self.variable(array, dtype)
            return self.define(load, dtype, array, static(*shape))
        op = "flow.tensor.constant" if self.chance(0.05) else "arith.constant"
        return self.define(f"{op} {dense(array)} : $", dtype, array, static(*shape))

    def variable(self, array, dtype, mutable=False):
        """A new global. Gives the text that loads it, and one that stores `{}` to it."""
        name, kind = self.symbol(), tensor_type(static(*array.shape), dtype)
        head = f"{self.choice(['private'] * 4 + ['public'])} {'mutable ' * mutable}{name}"
        value = f"{dense(array)} : {kind}"
        if self.chance(0.3):
            self.globals[name] = f"ml_program.global {head}({value}) : {kind}"
            load = f"ml_program.global_load{'_const' * (not mutable)} {name} : {kind}"
            return load, f"ml_program.global_store {name} = {{}} : {kind}"
        store = f"util.global.store {{}}, {name} : {kind}"
        self.globals[name] = f"util.global {head} = {value}"
        if self.chance(0.3):
            lines = [f"%c = arith.constant {value}", store.format("%c"), "util.return"]
            self.globals[name] = f"util.global {head} : {kind}\nutil.initializer {braced(lines)}"
        return f"util.global.load {name} : {kind}", store

    def empty(self, sizes, dtype):
        op, dims = f"tensor.empty({dynamic_ones(sizes)})", ""
        if self.chance(0.03):
            op, dims = "flow.tensor.empty", flow_dims(sizes)
        name = self.emit(f"{op} : {tensor_type(sizes, dtype)}{dims}")
        return Value(name, dtype, np.zeros(numbers(sizes), NUMPY[dtype]), tuple(sizes))

    def fill(self, sizes, x):
        if math.prod(numbers(sizes)) > 2 * self.profile.elements:
            raise Retry
        out = self.empty(sizes, x.dtype)
        text = f"linalg.fill ins({x.name} : {x.dtype}) outs({out.name} : $) -> $"
        if self.chance(0.2):
            dynamic = f"[{dynamic_ones(sizes)}]" if dynamic_ones(sizes) else ""
            text = f"tensor.splat {x.name}{dynamic} : $"
        elif self.chance(0.05):
            text = f"flow.tensor.splat {x.name} : ${flow_dims(sizes)}"
        return self.define(text, x.dtype, np.broadcast_to(x.array, out.shape), sizes)

    def cast(self, x, is_dynamic):
        """`x` with just these axes dynamic in its type."""
        if list(is_dynamic) == [s.is_dynamic for s in x.sizes]:
            return x
        sizes = [Size(n, "%" if d else str(n)) for n, d in zip(x.shape, is_dynamic)]
        return self.define(f"tensor.cast {x.name} : {x.type} to $", x.dtype, x.array, sizes, [x])

    def pick(self, wanted=lambda x: True, exact=True):
        """An earlier value, most often the latest, or else a new argument."""
        if self.is_chaining:
            if wanted(x := self.values[-1]) and (x.is_exact or not exact):
                return x
            raise Retry
        found = [x for x in reversed(self.values) if wanted(x) and (x.is_exact or not exact)]
        if found and not self.chance(0.05):
            return self.choice(found) if self.chance(0.3) else found[0]
        x = self.argument(self.shape(), self.dtype())
        if not wanted(x):
            raise Retry
        return x

    def needed_by(self, results):
        live = {x.name.partition("#")[0] for x in results}
        for name, text in reversed(self.statements.items()):
            if name in live:
                live |= names_in(text)
        for name, text in reversed(self.globals.items()):
            if name in live:
                live |= {x for x in names_in(text) if x.startswith("@")}
        return live

    def case(self, results):
        """The function that returns `results`, without the statements that they do not need."""
        live = self.needed_by(results)
        lines = [text for name, text in self.statements.items() if name in live]
        lines.append(f"return {names_and_types(results)}")
        arguments = [x for x in self.arguments if x.name in live]
        signature = ", ".join(f"{x.name}: {x.type}" for x in arguments)
        types = ", ".join(x.type for x in results)
        lines = [
            *(text for name, text in self.globals.items() if name in live),
            f"func.func @main({signature}) -> ({types}) {braced(lines)}\n",
        ]
        results = [replace(x, array=np.array(x.array)) for x in results]
        return Case("\n".join(lines), [x.array for x in arguments], results, not live & self.unreal)
