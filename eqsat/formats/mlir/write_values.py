"""Writes the values of a function or a body, each in the outermost block that can hold it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.formats.mlir.write_complex import convert_complex
from eqsat.formats.mlir.write_control import write_control
from eqsat.formats.mlir.write_extensions import Extension, write_extension
from eqsat.formats.mlir.write_linalg import LinalgWriter, is_subsample, operands_written_apart
from eqsat.formats.mlir.write_reshape import reshape
from eqsat.formats.mlir.write_slice import extract_slice, insert_slice
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.control import Trimmed, Yielded
from eqsat.ir.graph import postorder
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from eqsat.ir.opaque import Opaque, OpaqueResult, argument_name, result_name
from eqsat.ir.program import GlobalVariable, Port
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter, Unavailable
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType
from eqsat.support.errors import Error

_LINALG = Generic | Reduce | Contract | Gather | Window | Iota


class ValueWriter:
    """With `past_input`, it avoids the ops that IREE lowers only in its first phases."""

    def __init__(
        self,
        roots: Sequence[Tensor],
        block: Block,
        variables: Mapping[str, GlobalVariable],
        *,
        past_input: bool,
        mappings: Mapping[str, str],
    ) -> None:
        self.block, self.variables = block, variables
        self.past_input, self.mappings = past_input, mappings
        self.blocks = [self.block]
        """The function's block, and those of the opaque loops that are open."""
        self.depths: dict[Tensor | str, int] = {}
        """Which of `blocks` each tensor and symbol belongs to."""
        self.given: dict[Tensor, tuple[str, Port]] = {}
        """The arguments and the results of opaque ops, with their declared types."""
        self.values: dict[Tensor, Value] = {}
        self.scalars: dict[Tensor, str] = {}
        """The rank-0 tensors that need never be more than a scalar."""
        self.written: set[Tensor] = set()
        order = walk(roots)
        self.uses = Counter([*roots, *(y for x in order for y in set(x.operands))])
        self.mentions = Counter([*roots, *(y for x in order for y in x.operands)])
        self.factors = {y for x in order if isinstance(x, Contract) for y in (x.lhs, x.rhs)}
        self.results_of: dict[Tensor, dict[int, Tensor]] = {}
        for x in order:
            if isinstance(x, OpaqueResult | Yielded):
                self.results_of.setdefault(x.x, {})[x.position] = x

    def for_body(self, roots: Sequence[Tensor], block: Block) -> ValueWriter:
        return ValueWriter(
            roots, block, self.variables, past_input=self.past_input, mappings=self.mappings
        )

    def bind(self, x: Tensor, value: Value) -> None:
        """Note that `x` is at hand, as a tensor or as a scalar."""
        if value.type.startswith("tensor"):
            self.values[x] = value
        else:
            self.scalars[x] = value.name
        self.written.add(x)

    def at_hand(self, x: Tensor) -> Value:
        return Value(self.scalars[x], str(x.dtype)) if x in self.scalars else self.value(x)

    def define(self, x: Tensor | None, name: str, port: Port, label: str) -> None:
        """Note a value that the current block is given, and the symbols that it defines."""
        value, symbols = Value(name, str(port)), {}
        if port.is_integer:
            cast = f"arith.index_cast{'ui' * (value.type == 'i1')} {value} to index"
            symbols[label] = name if value.type == "index" else cast
        for axis, n in enumerate(port.type.shape):
            for symbol in sizes.symbols(n):
                symbols[symbol.name] = f"tensor.dim {name}, {self.block.size(axis)} : {value.type}"
        self.block.symbols |= symbols
        self.depths.update(dict.fromkeys(symbols, len(self.blocks) - 1))
        if x is not None:
            self.given[x], self.depths[x] = (name, port), len(self.blocks) - 1
            self.written.add(x)
            if port.scalar and port == signless(port):
                self.scalars[x] = name

    def write_effects(self, effects: Sequence[Tensor]) -> None:
        for x in effects:
            if isinstance(x, Opaque):
                self.write_opaque(x)
            else:
                self.prepare([x])

    def write_opaque(self, x: Opaque) -> None:
        form = x.form
        self.prepare(x.inputs)
        parts = [self.leave(y, port).name for y, port in zip(x.inputs, form.inputs)]
        if form.arguments is not None:
            parts.append(self.loop_body(x, form.arguments))
        name, count = self.block.fresh(), len(form.outputs)
        self.block.lines.append(f"{name}:{count} = " * bool(count) + filled(form.text, parts))
        self.written.add(x)
        for k, port in enumerate(form.outputs):
            result = self.results_of.get(x, {}).get(k)
            self.define(result, f"{name}#{k}", port, result_name(form.key, k))

    def loop_body(self, x: Opaque, ports: Sequence[Port]) -> str:
        self.block = body = self.block.nested()
        self.blocks.append(body)
        arguments = [Value(body.fresh(), str(port)) for port in ports]
        for k, (argument, port) in enumerate(zip(arguments, ports)):
            label = argument_name(x.form.key, k)
            self.define(Parameter(label, port.type), argument.name, port, label)
        self.write_effects(x.body)
        self.blocks.pop()
        self.block = self.blocks[-1]
        return f"{{\n^bb0({', '.join(map(str, arguments))}):\n{body}\n}}"

    def prepare(self, roots: Sequence[Tensor]) -> None:
        """Write the tensors that are not yet written, and what they need."""
        for x in postorder(roots, lambda x: () if x in self.written else self.dependencies(x)):
            if x in self.written:
                continue
            if isinstance(x, Parameter | Opaque | OpaqueResult):
                raise Error(f"{x.label} is used where it is not defined")
            with self.at_home_of(x):
                if isinstance(x, Closed):
                    for k, value in enumerate(write_control(self, x)):
                        if k in self.results_of[x]:
                            self.bind(self.results_of[x][k], value)
                elif (name := self.as_scalar(x)) is not None:
                    self.scalars[x] = name
                else:
                    self.values[x] = self.tensor(x)
            self.written.add(x)

    def as_scalar(self, x: Tensor) -> str | None:
        """Arithmetic on scalars, such as a loop's bounds, is written without tensors."""
        if x.rank == 0 and isinstance(x, Fill):
            return self.block.constant(x.value)
        if x.rank == 0 and isinstance(x, Iota):
            return self.block.size(x.mapping.index[0])
        of_scalars = all(y in self.scalars or isinstance(y, Fill) for y in x.operands)
        if x.rank == 0 and isinstance(x, Generic) and (of_scalars or _is_for_the_host(x)):
            leaves = {scalar.arg(k, y.dtype): self.scalar(y) for k, y in enumerate(x.xs)}
            return self.block.scalars(x.body.results, leaves)[0]
        return None

    @contextmanager
    def at_home_of(self, x: Tensor) -> Iterator[None]:
        """Write into the block of the innermost loop that `x` depends on."""
        depths, current = self.depths, self.block
        for y in postorder([x], lambda y: () if y in depths else y.operands):
            if y not in depths:
                needed: list[Tensor | str] = [*y.operands, *(s.name for s in y.symbols)]
                depths[y] = max((depths.get(part, 0) for part in needed), default=0)
        if depths[x] >= len(self.blocks):
            raise Error(f"{x.label} is used outside the loop that it depends on")
        self.block = self.blocks[depths[x]]
        yield
        self.block = current

    def single_use(self, x: Tensor) -> bool:
        return self.uses[x] == 1

    def dependencies(self, x: Tensor) -> Sequence[Tensor]:
        if isinstance(x, _LINALG) and not _is_for_the_host(x):
            return operands_written_apart(x, self.single_use)
        if isinstance(x, Concat):
            return self.joined_by(x)
        return x.x.operands if self.is_rank_reducing(x) and isinstance(x, Reshape) else x.operands

    def joined_by(self, x: Concat) -> list[Tensor]:
        """The operands, with a tree of concats along one axis as one."""
        parts, pending = [], list(reversed(x.xs))
        while pending:
            y = pending.pop()
            if isinstance(y, Concat) and y.axis == x.axis and self.mentions[y] == 1:
                pending += reversed(y.xs)
            else:
                parts.append(y)
        return parts

    def is_rank_reducing(self, x: Tensor) -> bool:
        if not (isinstance(x, Reshape) and isinstance(x.x, Slice) and self.single_use(x.x)):
            return False
        return x.shape == tuple(n for n in x.x.shape if n != 1)

    def value(self, x: Tensor) -> Value:
        if x not in self.values:
            with self.at_home_of(x):
                self.values[x] = self.tensor(x)
        return self.values[x]

    def scalar(self, x: Tensor) -> str:
        if x in self.scalars:
            return self.scalars[x]
        if isinstance(x, Fill):
            return self.block.constant(x.value)
        return self.block.emit(f"tensor.extract {self.value(x).name}[] : {self.value(x).type}")

    def enter(self, name: str, port: Port, x: Tensor) -> Value:
        """A value of a declared type, as the tensor `x`."""
        value = self.resigned(Value(name, str(port)), signless(port))
        wanted = syntax.tensor_type(x.shape, x.dtype)
        if port.foreign:
            return value
        if port.scalar:
            return self.block.typed(f"tensor.from_elements {value.name} :", wanted)
        if len(port.type.shape) != x.rank:
            return reshape(self.block, value, port.type.shape, x.shape, x.dtype)
        return self.block.cast(value, wanted)

    def leave(self, x: Tensor, port: Port) -> Value:
        """The tensor `x` as a value of a declared type."""
        plain = str(signless(port))
        if x in self.given and str(self.given[x][1]) == str(port):
            return Value(self.given[x][0], str(port))
        if port.scalar:
            value = Value(self.scalar(x), plain)
        elif len(port.type.shape) != x.rank:
            value = reshape(self.block, self.value(x), x.shape, port.type.shape, x.dtype)
        else:
            value = self.block.cast(self.value(x), plain)
        return self.resigned(value, port)

    def resigned(self, value: Value, port: Port) -> Value:
        """An integer value with the signedness of `port`."""
        if value.type == str(port):
            return value
        if "complex" in value.type + str(port):
            return convert_complex(self.block, value, port)
        op = "builtin.unrealized_conversion_cast" if port.scalar else "tensor.bitcast"
        return self.block.typed(f"{op} {value} to", str(port))

    def tensor(self, x: Tensor) -> Value:
        result = syntax.tensor_type(x.shape, x.dtype)
        linalg = LinalgWriter(self.block, self.value, self.scalars, self.single_use)
        if x in self.scalars:
            return self.block.typed(f"tensor.from_elements {self.scalar(x)} :", result)
        match x:
            case Parameter() | OpaqueResult():
                return self.enter(*self.given[x], x)
            case Extension():
                return write_extension(self.block, x, self.value)
            case Trimmed():
                for n, count in zip(x.shape, x.counts):
                    self.block.symbols |= {s.name: self.scalar(count) for s in sizes.symbols(n)}
                box = Box.whole(x.shape)
                return extract_slice(self.block, self.value(x.x), box, x.x.shape, result)
            case Global():
                variable = self.variables[x.name]
                load = (
                    "util.global.load"
                    if variable.kind == "util.global"
                    else "ml_program.global_load"
                )
                name = self.block.emit(f"{load} @{syntax.quoted(x.name)} : {variable.port}")
                return self.enter(name, variable.port, x)
            case Unavailable():  # Two elided constants read alike, but are not merged.
                name = self.block.fresh()
                op = "flow.tensor" if x.attribute.startswith("#") else "arith"
                self.block.lines.append(f"{name} = {op}.constant {x.attribute} : {result}")
                return Value(name, result)
            case Constant():
                return self.block.typed(f"arith.constant {syntax.elements(x)} :", result)
            case Empty() | Slice() | Insert() | Reshape() if isinstance(x, Empty) or 0 in x.shape:
                return linalg.empty(x.type)
            case Fill():
                value, out = self.block.constant(x.value), linalg.empty(x.type)
                return self.block.typed(
                    f"linalg.fill ins({value} : {x.dtype}) outs({out}) ->", result
                )
            case Broadcast() | Transpose():
                op, axes = (
                    ("broadcast", f"dimensions = {list(x.spread.new_axes)}")
                    if isinstance(x, Broadcast)
                    else ("transpose", f"permutation = {list(x.order)}")
                )
                operands = f"ins({self.value(x.x)}) outs({linalg.empty(x.type)})"
                return Value(self.block.emit(f"linalg.{op} {operands} {axes}"), result)
            case Reshape() if not self.is_rank_reducing(x):
                return reshape(self.block, self.value(x.x), x.x.shape, x.shape, x.dtype)
            case Slice() if x in self.factors and is_subsample(x):
                pass  # IREE would fuse a slice into the product.
            case Reshape(x=Slice() as part) | (Slice() as part):
                return extract_slice(self.block, self.value(part.x), part.box, part.x.shape, result)
            case Insert():
                return insert_slice(self.block, self.value(x.x), self.value(x.dest), x.box, x.shape)
            case Concat() if self.past_input:
                whole, flat = linalg.empty(x.type), self.joined_by(x)
                starts = accumulate((y.shape[x.axis] for y in flat), initial=0)
                for y, start in zip(flat, starts):
                    box = Box.whole(y.shape).replace(x.axis, Span(start, y.shape[x.axis]))
                    whole = insert_slice(self.block, self.value(y), whole, box, x.shape)
                return whole
            case Concat():
                parts = [self.value(y) for y in self.joined_by(x)]
                names, types = (", ".join(column) for column in zip(*parts))
                return self.block.typed(
                    f"tensor.concat dim({x.axis}) {names} : ({types}) ->", result
                )
            case Pad():
                source, border = self.value(x.x), self.scalar(x.value)
                edges = (
                    f"low{self.block.mixed(x.padding.low)} high{self.block.mixed(x.padding.high)}"
                )
                indices = ", ".join(f"{self.block.fresh()}: index" for _ in x.shape)
                body = f"{{ ^bb0({indices}): tensor.yield {border} : {x.dtype} }}"
                return self.block.typed(
                    f"tensor.pad {source.name} {edges} {body} : {source.type} to", result
                )
        return linalg.write(x)


def _is_for_the_host(x: Tensor) -> bool:
    """Whether it is an assert that stands alone, or arithmetic on single indices."""
    if not isinstance(x, Generic) or x.rank:
        return False
    is_assert = x.dtype is DType.i1 and x.body.results[0].op == "assert"
    return is_assert or any(y.dtype is DType.index for y in (x, *x.operands))


def signless(port: Port) -> Port:
    return replace(port, unsigned=False, signed=False, complex=False)


def filled(text: Sequence[str], parts: Sequence[str]) -> str:
    return "".join(piece + part for piece, part in zip(text, [*parts, ""], strict=True))
