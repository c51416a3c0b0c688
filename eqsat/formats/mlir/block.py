"""A block of MLIR text under construction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from eqsat.formats.mlir import syntax
from eqsat.ir import scalar, sizes
from eqsat.ir.program import Check
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Call, Size, Symbol
from eqsat.ir.types import DType
from eqsat.support.errors import Error


class Value(NamedTuple):
    name: str
    type: str

    def __str__(self) -> str:
        return f"{self.name} : {self.type}"


class Block:
    def __init__(self, numbers: Iterator[int], parent: Block | None = None) -> None:
        self.numbers, self.parent = numbers, parent
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}
        """The op or SSA name that gives each symbol's value."""
        self._emitted: dict[str, str] = {}
        self._calls: dict[Call, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def nested(self) -> Block:
        return Block(self.numbers, self)

    def fresh(self) -> str:
        return f"%v{next(self.numbers)}"

    def emit(self, text: str) -> str:
        """Add a pure op with one result, unless the block already has it."""
        if text not in self._emitted:
            self._emitted[text] = self.fresh()
            self.lines.append(f"{self._emitted[text]} = {text}")
        return self._emitted[text]

    def typed(self, text: str, mlir_type: str) -> Value:
        """Add an op whose text ends with its result's type."""
        return Value(self.emit(f"{text} {mlir_type}"), mlir_type)

    def cast(self, value: Value, mlir_type: str) -> Value:
        if value.type == mlir_type:
            return value
        return self.typed(f"tensor.cast {value} to", mlir_type)

    def constant(self, value: Scalar) -> str:
        if self.parent:
            return self.parent.constant(value)
        suffix = "" if value.dtype is DType.i1 else f" : {value.dtype}"
        return self.emit(f"arith.constant {syntax.literal(value)}{suffix}")

    def size(self, size: Size) -> str:
        """An index value."""
        if isinstance(size, int):
            return self.constant(scalar.const(size, DType.index))
        if self.parent and not any(s.name in self.symbols for s in size.symbols):
            return self.parent.size(size)
        parts = [
            self._chain(
                "muli", [self._atom(a) for a in atoms] + [self.size(c)] * (c != 1 or not atoms)
            )
            for atoms, c in sizes.terms(size)
        ]
        return self._chain("addi", parts)

    def check(self, check: Check) -> None:
        holds = self.emit(f"arith.cmpi sgt, {self.size(check.condition)}, {self.size(0)} : index")
        self.lines.append(f"cf.assert {holds}, {syntax.quoted(check.message)}")

    def mixed(self, items: Sequence[Size]) -> str:
        return syntax.listed(n if isinstance(n, int) else self.size(n) for n in items)

    def scalars(self, roots: Sequence[Scalar], leaves: Mapping[Scalar, str]) -> list[str]:
        names = dict(leaves)
        for s in scalar.walk(roots):
            if s not in names:
                names[s] = self._step(s, [names[a] for a in s.args]) if s.args else self.constant(s)
        return [names[root] for root in roots]

    def _step(self, step: Scalar, args: list[str]) -> str:
        op, first = OPS[step.op], step.args[0].dtype
        if step.op == "assert":
            self.lines.append(f"cf.assert {args[0]}, {syntax.quoted(step.detail)}")
            return args[1]
        name = op.mlir.replace("cmpf.", "cmpf ").replace("cmpi.", "cmpi ") + "," * (
            "cmp" in step.op
        )
        if step.op == "clampf":
            return self.emit(f"{name} {args[0]} to [{args[1]}, {args[2]}] : {first}")
        if len(op.result) == 1:
            types = f"{first} to {step.dtype}"
        else:
            types = (
                f"{first}, {step.args[1].dtype}" if step.op == "fpowi" else str(step.args[-1].dtype)
            )
        return self.emit(f"{name} {', '.join(args)} : {types}")

    def _chain(self, op: str, values: list[str]) -> str:
        return reduce(lambda a, b: self.emit(f"arith.{op} {a}, {b} : index"), values)

    def _atom(self, atom: Symbol | Call) -> str:
        if isinstance(atom, Symbol):
            if atom.name not in self.symbols:
                if not self.parent:
                    raise Error(f"the size {atom} is used where it is not defined")
                return self.parent._atom(atom)
            source = self.symbols[atom.name]
            return source if source.startswith("%") else self.emit(source)
        if atom not in self._calls:
            self._calls[atom] = self._call(atom)
        return self._calls[atom]

    def _call(self, atom: Call) -> str:
        if atom.kind in ("min", "max"):
            return self._chain(atom.kind + "si", [self.size(atom.left), self.size(atom.right)])
        args = [self.size(atom.left), self.size(sizes.maximum(atom.right, 1))]
        quotient = self._chain("floordivsi", args)
        if atom.kind == "floordiv":
            return quotient
        return self._chain("subi", [args[0], self._chain("muli", [quotient, args[1]])])
