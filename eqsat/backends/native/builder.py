"""Builds one LLVM function as text. llvmlite's own builder is several times slower."""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count
from typing import Any, NamedTuple

from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Call, Size, Symbol
from eqsat.ir.types import DType

_FLOATS = {DType.f16: "half", DType.bf16: "i16", DType.f32: "float", DType.f64: "double"}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}


def register_type(dtype: DType) -> str:
    """A bf16 is held as its bits, since LLVM would call a library to round one."""
    return _FLOATS.get(dtype, f"i{dtype.bits}")


def memory_type(dtype: DType) -> str:
    return "i8" if dtype is DType.i1 else register_type(dtype)


class Value(NamedTuple):
    name: str
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        return f"v{self.lanes}" * (self.lanes > 1) + _SUFFIXES.get(self.element, self.element)


def i64(value: int) -> Value:
    return Value(str((value + (1 << 63)) % (1 << 64) - (1 << 63)), "i64")


def number(value: float, element: str) -> Value:
    if element in ("float", "double"):
        return Value(f"0x{struct.unpack('Q', struct.pack('d', value))[0]:016X}", element)
    return Value(str(int(value)), element)


def counting_numbers(lanes: int, element: str) -> Value:
    return Value(f"<{', '.join(f'{element} {k}' for k in range(lanes))}>", element, lanes)


def literal(value: Scalar) -> Value:
    element = register_type(value.dtype)
    if element in ("half", "float", "double"):
        return Value(f"bitcast (i{value.dtype.bits} {value.detail} to {element})", element)
    return Value(str(value.detail), element)


class Builder:
    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.known: ChainMap[Any, Value] = ChainMap()
        """Pure values that are in scope, by their text or by any other key."""
        self.numbers = count()

    @property
    def body(self) -> str:
        return "\n".join(
            line if line.endswith(":") else f"  {line}" for line in self.entry + self.lines
        )

    def do(self, text: str) -> None:
        self.lines.append(text)

    def fresh(self, text: str, element: str, lanes: int = 1) -> Value:
        value = Value(f"%v{next(self.numbers)}", element, lanes)
        self.do(f"{value.name} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int = 1) -> Value:
        if text not in self.known:
            self.known[text] = self.fresh(text, element, lanes)
        return self.known[text]

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        wide = x._replace(lanes=lanes)
        if not x.name.startswith("%"):
            return wide._replace(name=f"splat ({x})")
        one = self.pure(f"insertelement {wide.type} poison, {x}, i32 0", x.element, lanes)
        text = f"shufflevector {one}, {wide.type} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, x.element, lanes)

    def alike(self, *xs: Value) -> list[Value]:
        return [self.splat(x, max(y.lanes for y in xs)) for x in xs]

    def binary(self, op: str, a: Value, b: Value) -> Value:
        a, b = self.alike(a, b)
        return self.pure(f"{op} {a}, {b.name}", "i1" if "cmp" in op else a.element, a.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        condition, a, b = self.alike(condition, a, b)
        return self.pure(f"select {condition}, {a}, {b}", a.element, a.lanes)

    def cast(self, op: str, x: Value, element: str) -> Value:
        if x.element == element:
            return x
        return self.pure(f"{op} {x} to {x._replace(element=element).type}", element, x.lanes)

    def regrouped(self, x: Value, element: str, lanes: int) -> Value:
        """The same bits, cut into other lanes."""
        wanted = Value("", element, lanes).type
        return x if x.type == wanted else self.pure(f"bitcast {x} to {wanted}", element, lanes)

    def call(self, name: str, result: Value | None, args: Sequence[Value]) -> Value:
        """Call a function whose result has the type of `result`."""
        returns = result.type if result else "void"
        self.declarations[f"declare {returns} @{name}({', '.join(a.type for a in args)})"] = None
        text = f"call {returns} @{name}({', '.join(map(str, args))})"
        if result is None:
            self.do(text)
            return args[0]
        return self.fresh(text, result.element, result.lanes)

    def intrinsic(self, name: str, *args: Value, flags: Sequence[Value] = ()) -> Value:
        xs = self.alike(*args)
        key = (name, *xs)
        if key not in self.known:
            self.known[key] = self.call(f"llvm.{name}.{xs[0].suffix}", xs[0], [*xs, *flags])
        return self.known[key]

    def prefetch(self, pointer: Value) -> Value:
        flags = [number(n, "i32") for n in (0, 2, 1)]  # for reading, into L2, of data
        return self.call("llvm.prefetch.p0", None, [pointer, *flags])

    def both(self, a: Value | None, b: Value | None) -> Value | None:
        return self.binary("and", a, b) if a and b else a or b

    def lane(self, x: Value, k: int) -> Value:
        return x if x.lanes == 1 else self.pure(f"extractelement {x}, i32 {k}", x.element)

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {k}' for k in picks)}>"
        return self.pure(f"shufflevector {a}, {b}, {mask}", a.element, len(picks))

    def transposed(self, rows: Sequence[Value]) -> Sequence[Value]:
        """Turn a square of vectors, by swapping ever smaller blocks across its diagonal."""
        lanes = len(rows)
        for size in (lanes >> k for k in range(1, lanes.bit_length())):
            low = [lanes + k - size if k & size else k for k in range(lanes)]
            high = [lanes + k if k & size else k + size for k in range(lanes)]
            rows = [
                self.shuffle(rows[k & ~size], rows[k | size], high if k & size else low)
                for k in range(lanes)
            ]
        return rows

    def counting(self, start: Value, lanes: int) -> Value:
        return self.binary("add", start, counting_numbers(lanes, "i64"))

    def length(self, start: Value, stop: Value) -> Value:
        return self.intrinsic("smax", self.binary("sub", stop, start), i64(0))

    def offset(self, pointer: Value, element: str, index: Value) -> Value:
        if index.name == "0":
            return pointer
        text = f"getelementptr {element}, {pointer}, {index}"
        return self.pure(text, "ptr", max(pointer.lanes, index.lanes))

    def variable(self, initial: Value) -> Value:
        """A mutable cell, which LLVM turns into a register."""
        self.write(cell := self.stack_space(initial), initial)
        return cell

    def stack_space(self, like: Value, count: int = 1) -> Value:
        cell = like._replace(name=f"%v{next(self.numbers)}")
        self.entry.append(f"{cell.name} = alloca {cell.type}, i32 {count}")
        return cell

    def cell_after(self, first: Value, steps: Value) -> Value:
        return first._replace(name=self.offset(Value(first.name, "ptr"), first.type, steps).name)

    def read(self, cell: Value) -> Value:
        return self.fresh(f"load {cell.type}, ptr {cell.name}", cell.element, cell.lanes)

    def write(self, cell: Value, x: Value) -> None:
        self.do(f"store {self.splat(x, cell.lanes)}, ptr {cell.name}")

    @contextmanager
    def when(self, condition: Value, then: str | None = None) -> Iterator[None]:
        label = next(self.numbers)
        self.lines += [f"br {condition}, label %then{label}, label %end{label}", f"then{label}:"]
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents
        self.lines += [f"br label %{then or f'end{label}'}", f"end{label}:"]

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int | Value = 1) -> Iterator[Value]:
        counter, head = self.variable(start), f"loop{next(self.numbers)}"
        self.lines += [f"br label %{head}", f"{head}:"]
        index = self.read(counter)
        with self.when(self.fresh(f"icmp slt {index}, {stop.name}", "i1"), head):
            yield index
            stride = i64(step) if isinstance(step, int) else step
            self.write(counter, self.binary("add nsw", index, stride))

    def size(self, size: Size, names: Mapping[str, Value]) -> Value:
        """Evaluate a size. A symbol whose value is a vector makes the result one."""
        known: dict[Symbol | Call, Value] = {s: names[s.name] for s in sizes.symbols(size)}
        return self._sum(size, known)

    def _sum(self, size: Size, known: dict[Symbol | Call, Value]) -> Value:
        if isinstance(size, int):
            return i64(size)
        parts = []
        for atoms, coefficient in sorted(size.terms, key=lambda term: not term[0]):
            for atom in atoms:
                if isinstance(atom, Call) and atom not in known:
                    known[atom] = self._call(atom, known)
            factors = [known[a] for a in atoms] + [i64(coefficient)] * (
                coefficient != 1 or not atoms
            )
            parts.append(reduce(lambda a, b: self.binary("mul", a, b), factors))
        return reduce(lambda a, b: self.binary("add", a, b), sorted(parts, key=lambda x: x.lanes))

    def _call(self, atom: Call, known: dict[Symbol | Call, Value]) -> Value:
        a, b = self._sum(atom.left, known), self._sum(atom.right, known)
        if atom.kind in ("min", "max"):
            return self.intrinsic("s" + atom.kind, a, b)
        if not isinstance(atom.right, int):
            b = self.intrinsic("smax", b, i64(1))
        if sizes.at_most(0, atom.left):
            return self.binary("udiv" if atom.kind == "floordiv" else "urem", a, b)
        remainder = self.binary("srem", a, b)
        below = self.binary("icmp slt", remainder, i64(0))
        if atom.kind == "mod":
            return self.select(below, self.binary("add", remainder, b), remainder)
        return self.binary("add", self.binary("sdiv", a, b), self.cast("sext", below, "i64"))
