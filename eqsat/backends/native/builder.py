"""Builds one LLVM function as text. llvmlite's own builder is several times slower.

It folds constants, shares values and lifts them out of loops as it goes. LLVM's pipeline would take
as long to do that as to make the machine code.
"""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce
from itertools import count
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Call, Size, Symbol
from eqsat.ir.types import DType

_FLOATS = {DType.f16: "half", DType.bf16: "i16", DType.f32: "float", DType.f64: "double"}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
_NAMES = re.compile(r"%v\d+")
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "udiv": lambda a, b: a % (1 << 64) // (b % (1 << 64) or 1),
    "smax": max,
    "smin": min,
    "icmp slt": operator.lt,
    "icmp sle": operator.le,
    "icmp sgt": operator.gt,
    "icmp sge": operator.ge,
}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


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

    @property
    def integer(self) -> int | None:
        """What it is, if it is a constant i64."""
        if self.element != "i64" or self.name[0] not in "-0123456789":
            return None
        return _wrapped(int(self.name))


TRUE, FALSE = Value("true", "i1"), Value("false", "i1")


def _wrapped(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


@lru_cache(1024)
def i64(value: int) -> Value:
    return Value(str(_wrapped(value)), "i64")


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


def _folded(op: str, a: Value, b: Value) -> Value | None:
    left, right = a.integer, b.integer
    if left is not None and right is not None and op in _FOLDS:
        result = _FOLDS[op](left, right)
        return (TRUE if result else FALSE) if "cmp" in op else i64(result)
    if right is not None and right == _NEUTRAL.get(op):
        return a
    return b if op in ("add", "mul") and left == _NEUTRAL[op] else None


class _Scope(NamedTuple):
    """Code that is still open. Its lines come before those of the scope inside it."""

    guard: int
    """The depth of the outermost scope that never runs without this one."""
    lines: list[str]
    keys: list[Hashable]


class Builder:
    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations
        self.entry: list[str] = []
        self.known: dict[Hashable, Value] = {}
        """The values that are in scope, by their text or by the key that they are kept under."""
        self.numbers = count()
        self._scopes = [_Scope(0, [], [])]
        self._depths: dict[str, int] = {}

    @property
    def body(self) -> str:
        lines = self.entry + self._scopes[0].lines
        return "\n".join([line if line.endswith(":") else f"  {line}" for line in lines])

    def do(self, *lines: str) -> None:
        self._scopes[-1].lines.extend(lines)

    def keep(self, key: Hashable, value: Value, depth: int = -1) -> Value:
        self.known[key] = value
        self._scopes[depth].keys.append(key)
        return value

    def fresh(self, text: str, element: str, lanes: int = 1, depth: int | None = None) -> Value:
        depth = len(self._scopes) - 1 if depth is None else depth
        value = Value(f"%v{next(self.numbers)}", element, lanes)
        self._scopes[depth].lines.append(f"{value.name} = {text}")
        self._depths[value.name] = depth
        return value

    def pure(self, text: str, element: str, lanes: int = 1, outermost: int = 0) -> Value:
        """It is computed once, as soon as its operands are known."""
        if text in self.known:
            return self.known[text]
        depth = max([outermost, *(self._depths.get(name, 0) for name in _NAMES.findall(text))])
        return self.keep(text, self.fresh(text, element, lanes, depth), depth)

    def guarded(self, text: str, element: str, lanes: int = 1) -> Value:
        """A pure value that may trap or be slow, so it leaves loops but never a condition."""
        return self.pure(text, element, lanes, self._scopes[-1].guard)

    def depth_of(self, x: Value) -> int:
        return self._depths.get(x.name, 0)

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
        lanes = max([x.lanes for x in xs])
        return [self.splat(x, lanes) for x in xs]

    def binary(self, op: str, a: Value, b: Value) -> Value:
        if a.element == "i64" and (folded := _folded(op, a, b)):
            return folded
        a, b = self.alike(a, b)
        make = self.guarded if op[1:] in ("div", "rem") else self.pure
        return make(f"{op} {a}, {b.name}", "i1" if "cmp" in op else a.element, a.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        if condition in (TRUE, FALSE):
            return self.alike(a, b)[condition == FALSE]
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

    def calling(self, name: str, returns: str, args: Sequence[Value]) -> str:
        """The text of a call, whose function is now declared."""
        self.declarations[f"declare {returns} @{name}({', '.join([a.type for a in args])})"] = None
        return f"call {returns} @{name}({', '.join(map(str, args))})"

    def call(self, name: str, result: Value, args: Sequence[Value]) -> Value:
        """Call a pure function whose result has the type of `result`."""
        make = self.pure if name.startswith("llvm.") else self.guarded
        return make(self.calling(name, result.type, args), result.element, result.lanes)

    def intrinsic(self, name: str, *args: Value, flags: Sequence[Value] = ()) -> Value:
        if name in _FOLDS and (folded := _folded(name, *args)):
            return folded
        xs = self.alike(*args)
        return self.call(f"llvm.{name}.{xs[0].suffix}", xs[0], [*xs, *flags])

    def prefetch(self, pointer: Value) -> None:
        flags = [number(n, "i32") for n in (0, 2, 1)]  # for reading, into L2, of data
        if (text := self.calling("llvm.prefetch.p0", "void", [pointer, *flags])) not in self.known:
            self.keep(text, pointer)
            self.do(text)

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
        # A constant offset is free where it is used, and would hold a register from further out.
        make = self.pure if index.integer is None else self.guarded
        return make(text, "ptr", max(pointer.lanes, index.lanes))

    def variable(self, initial: Value) -> Value:
        """A mutable cell, which LLVM turns into a register."""
        self.write(cell := self.stack_space(initial), initial)
        return cell

    def hidden(self, x: Value) -> Value:
        """`x`, of which LLVM can tell nothing."""
        if (key := ("hidden", x)) not in self.known:
            cell, depth = self.stack_space(x), self.depth_of(x)
            self._scopes[depth].lines.append(f"store {x}, ptr {cell.name}")
            copy = self.fresh(f"load volatile {x.type}, ptr {cell.name}", x.element, x.lanes, depth)
            self.keep(key, copy, depth)
        return self.known[key]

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
    def _scope(self, is_sure: bool) -> Iterator[list[str]]:
        """Its lines are the caller's to place, or to drop."""
        scope = _Scope(self._scopes[-1].guard if is_sure else len(self._scopes), [], [])
        self._scopes.append(scope)
        yield scope.lines
        for key in self._scopes.pop().keys:
            self.known.pop(key, None)

    @contextmanager
    def when(self, condition: Value, then: str | None = None) -> Iterator[None]:
        with self._scope(condition == TRUE) as lines:
            yield
        if condition == TRUE and not then:
            self.do(*lines)
        elif condition != FALSE:
            label = next(self.numbers)
            self.do(f"br {condition}, label %then{label}, label %end{label}", f"then{label}:")
            self.do(*lines, f"br label %{then or f'end{label}'}", f"end{label}:")

    @contextmanager
    def loop(self, start: Value, stop: Value, step: int | Value = 1) -> Iterator[Value]:
        stride = i64(step) if isinstance(step, int) else step
        with self.when(self.binary("icmp slt", start, stop)):
            first, last, by = start.integer, stop.integer, stride.integer
            if first is not None and last is not None and by and last - first <= by:
                yield start
                return
            counter, label = self.variable(start), next(self.numbers)
            with self._scope(True) as lines:
                yield (index := self.read(counter))
                self.write(counter, following := self.binary("add nsw", index, stride))
                goes_on = self.binary("icmp slt", following, stop)
            self.do(f"br label %loop{label}", f"loop{label}:", *lines)
            self.do(f"br {goes_on}, label %loop{label}, label %done{label}", f"done{label}:")

    def size(self, size: Size, names: Mapping[str, Value]) -> Value:
        """Evaluate a size. A symbol whose value is a vector makes the result one."""
        if isinstance(size, int):
            return i64(size)
        known: dict[Symbol | Call, Value] = {s: names[s.name] for s in size.symbols}
        if (found := self.known.get(key := (size, *known.items()))) is None:
            found = self._sum(size, known)
            self.keep(key, found, max(map(self.depth_of, [found, *known.values()])))
        return found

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
        parts.sort(key=lambda x: (x.lanes, self.depth_of(x)))  # So that partial sums leave loops.
        return reduce(lambda a, b: self.binary("add", a, b), parts)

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
