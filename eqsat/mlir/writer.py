"""Writes a `Program` as MLIR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, pairwise

from eqsat.ir import sizes
from eqsat.ir.attributes import Box, unit_axes
from eqsat.ir.compute import Contract, Generic, Reduce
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
from eqsat.ir.program import Function, GlobalVariable, Port, Program
from eqsat.ir.reshapes import groups
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Constant, Empty, Fill, Global, Iota, Parameter, Unavailable
from eqsat.ir.tensor import Tensor, walk
from eqsat.mlir import bindings, syntax
from eqsat.mlir.block import Block, Value
from eqsat.mlir.write_linalg import LinalgWriter, operands_written_apart

_LINALG = Generic | Reduce | Contract | Gather | Window | Iota


def write(program: Program) -> str:
    variables = {v.name: v for v in program.globals}
    for x in walk(program.roots):
        if isinstance(x, Global) and x.rank < len(variables[x.name].port.type.shape):
            variables[x.name] = replace(
                variables[x.name], port=replace(variables[x.name].port, type=x.type)
            )
    parts = [_global(variable) for variable in variables.values()]
    parts += [_FunctionWriter(function, variables).write() for function in program.functions]
    text = "\n".join(parts)
    # IREE verifies the text and prints it in its usual form.
    return str(bindings.parse_module(text, "<eqsat's output>").operation.get_asm())


def _global(variable: GlobalVariable) -> str:
    port, initial = variable.port, variable.initial
    head = f"{variable.kind} {variable.visibility} {'mutable ' * variable.mutable}@{syntax.quoted(variable.name)}"
    value = ""
    if isinstance(initial, Fill) and port.scalar:
        value = syntax.literal(initial.value, unsigned=port.unsigned) + f" : {port}" * (
            str(port) != "i1"
        )
    elif initial is not None:
        initial = (
            Constant(initial.data, port.type.shape) if isinstance(initial, Constant) else initial
        )
        value = f"{syntax.elements(initial, unsigned=port.unsigned)} : {port}"
    attributes = f" {{{variable.attributes}}}" if variable.attributes else ""
    if variable.kind == "util.global":
        return f"{head}{attributes} " + (f"= {value}" if value else f": {port}")
    return head + (f"({value})" if value else "") + f" : {port}{attributes}"


class _FunctionWriter:
    def __init__(self, function: Function, variables: dict[str, GlobalVariable]) -> None:
        self.function, self.variables = function, variables
        self.block = Block(count())
        self.values: dict[Tensor, Value] = {}
        roots = function.roots
        self.uses = Counter([*roots, *(y for x in walk(roots) for y in set(x.operands))])

    def write(self) -> str:
        function, block = self.function, self.block
        for k, (port, x) in enumerate(zip(function.inputs, function.parameters)):
            self.declare_sizes(Value(f"%arg{k}", str(port)), port, x)
        for check in function.checks:
            if check.explicit:
                holds = block.emit(
                    f"arith.cmpi sgt, {block.size(check.condition)}, {block.size(0)} : index"
                )
                block.lines.append(f"cf.assert {holds}, {syntax.quoted(check.message)}")
        for x in postorder(function.roots, self.dependencies):
            if not (isinstance(x, Parameter | Fill) and x.rank == 0):
                self.values[x] = self.tensor(x)
        results = [self.leave(x, port) for x, port in zip(function.results, function.outputs)]
        for name, x in function.stores:
            variable = self.variables[name]
            value = self.leave(x, variable.port)
            target = f"@{syntax.quoted(name)}"
            block.lines.append(
                f"util.global.store {value.name}, {target} : {value.type}"
                if variable.kind == "util.global"
                else f"ml_program.global_store {target} = {value}"
            )
        returned = f"{', '.join(r.name for r in results)} : {', '.join(r.type for r in results)}"
        ending = f"{function.kind.split('.')[0]}.return {returned if results else ''}"
        return f"{self.header()} {{\n{block}\n{ending}\n}}"

    def header(self) -> str:
        f = self.function
        attributes = f" attributes {{{f.attributes}}}" if f.attributes else ""
        if f.kind == "util.initializer":
            return f.kind + attributes
        inputs = ", ".join(f"%arg{k}: {port} {port.attributes}" for k, port in enumerate(f.inputs))
        outputs = ", ".join(f"{port} {port.attributes}" for port in f.outputs)
        visibility = "" if (f.kind, f.visibility) == ("func.func", "public") else f.visibility
        return (
            f"{f.kind} {visibility} @{syntax.quoted(f.name)}({inputs}) -> ({outputs}){attributes}"
        )

    def declare_sizes(self, value: Value, port: Port, x: Tensor) -> None:
        assert isinstance(x, Parameter)
        if port.scalar:
            cast = f"arith.index_cast{'ui' * (value.type == 'i1')} {value} to index"
            self.block.symbols[x.name] = value.name if value.type == "index" else cast
        for axis, n in enumerate(port.type.shape):
            for symbol in sizes.symbols(n):
                self.block.symbols[symbol.name] = (
                    f"tensor.dim {value.name}, {self.block.size(axis)} : {value.type}"
                )

    def single_use(self, x: Tensor) -> bool:
        return self.uses[x] == 1

    def dependencies(self, x: Tensor) -> Sequence[Tensor]:
        if isinstance(x, _LINALG):
            return operands_written_apart(x, self.single_use)
        return x.x.operands if self.is_rank_reducing(x) and isinstance(x, Reshape) else x.operands

    def is_rank_reducing(self, x: Tensor) -> bool:
        if not (isinstance(x, Reshape) and isinstance(x.x, Slice) and self.single_use(x.x)):
            return False
        return x.shape == tuple(n for n in x.x.shape if n != 1)

    def value(self, x: Tensor) -> Value:
        if x not in self.values:
            self.values[x] = self.tensor(x)
        return self.values[x]

    def scalar(self, x: Tensor) -> str:
        if isinstance(x, Fill):
            return self.block.constant(x.value)
        if x in self.function.parameters:
            k = self.function.parameters.index(x)
            if str(self.function.inputs[k]) == str(x.dtype):
                return f"%arg{k}"
        return self.block.emit(f"tensor.extract {self.value(x).name}[] : {self.value(x).type}")

    def typed(self, text: str, mlir_type: str) -> Value:
        return Value(self.block.emit(f"{text} {mlir_type}"), mlir_type)

    def cast(self, value: Value, mlir_type: str) -> Value:
        return (
            value if value.type == mlir_type else self.typed(f"tensor.cast {value} to", mlir_type)
        )

    def enter(self, name: str, port: Port, x: Tensor) -> Value:
        """A value of a declared type, as the tensor `x`."""
        value = Value(name, str(port))
        if port.unsigned:
            op = "builtin.unrealized_conversion_cast" if port.scalar else "tensor.bitcast"
            value = self.typed(f"{op} {value} to", str(replace(port, unsigned=False)))
        wanted = syntax.tensor_type(x.shape, x.dtype)
        if port.scalar:
            return self.typed(f"tensor.from_elements {value.name} :", wanted)
        if len(port.type.shape) != x.rank:
            return self.reshape(value, port.type.shape, x.shape, x)
        return self.cast(value, wanted)

    def leave(self, x: Tensor, port: Port) -> Value:
        """The tensor `x` as a value of a declared type."""
        signless = str(replace(port, unsigned=False))
        if port.scalar:
            value = Value(self.scalar(x), signless)
        elif len(port.type.shape) != x.rank:
            value = self.reshape(self.value(x), x.shape, port.type.shape, x)
        else:
            value = self.cast(self.value(x), signless)
        op = "builtin.unrealized_conversion_cast" if port.scalar else "tensor.bitcast"
        return self.typed(f"{op} {value} to", str(port)) if port.unsigned else value

    def box(self, box: Box) -> str:
        return " ".join(self.block.mixed([span[k] for span in box]) for k in range(3))

    def tensor(self, x: Tensor) -> Value:
        result = syntax.tensor_type(x.shape, x.dtype)
        linalg = LinalgWriter(self.block, self.value, self.single_use)
        match x:
            case Parameter():
                k = self.function.parameters.index(x)
                return self.enter(f"%arg{k}", self.function.inputs[k], x)
            case Global():
                variable = self.variables[x.name]
                load = (
                    "util.global.load"
                    if variable.kind == "util.global"
                    else "ml_program.global_load"
                )
                name = self.block.emit(f"{load} @{syntax.quoted(x.name)} : {variable.port}")
                return self.enter(name, variable.port, x)
            case Constant() | Unavailable():
                return self.typed(f"arith.constant {syntax.elements(x)} :", result)
            case Empty():
                return linalg.empty(x.type)
            case Fill():
                value, out = self.block.constant(x.value), linalg.empty(x.type)
                return self.typed(f"linalg.fill ins({value} : {x.dtype}) outs({out}) ->", result)
            case Broadcast() | Transpose():
                op, axes = (
                    ("broadcast", f"dimensions = {list(x.spread.new_axes)}")
                    if isinstance(x, Broadcast)
                    else ("transpose", f"permutation = {list(x.order)}")
                )
                operands = f"ins({self.value(x.x)}) outs({linalg.empty(x.type)})"
                return Value(self.block.emit(f"linalg.{op} {operands} {axes}"), result)
            case Reshape() if not self.is_rank_reducing(x):
                return self.reshape(self.value(x.x), x.x.shape, x.shape, x)
            case Reshape(x=Slice() as part) | (Slice() as part):
                source = self.value(part.x)
                text = f"tensor.extract_slice {source.name}{self.box(part.box)} : {source.type} to"
                return self.typed(text, result)
            case Insert():
                source, dest = self.value(x.x), self.value(x.dest)
                text = f"{source.name} into {dest.name}{self.box(x.box)} : {source.type} into"
                return self.typed(f"tensor.insert_slice {text}", result)
            case Concat():
                parts = [self.value(y) for y in x.xs]
                names, types = (", ".join(column) for column in zip(*parts))
                return self.typed(f"tensor.concat dim({x.axis}) {names} : ({types}) ->", result)
            case Pad():
                source, border = self.value(x.x), self.scalar(x.value)
                edges = (
                    f"low{self.block.mixed(x.padding.low)} high{self.block.mixed(x.padding.high)}"
                )
                indices = ", ".join(f"{self.block.fresh()}: index" for _ in x.shape)
                body = f"{{ ^bb0({indices}): tensor.yield {border} : {x.dtype} }}"
                return self.typed(
                    f"tensor.pad {source.name} {edges} {body} : {source.type} to", result
                )
        return linalg.write(x)

    def reshape(self, value: Value, before: Shape, after: Shape, x: Tensor) -> Value:
        """A collapse, an expand, or one and then the other."""
        merged, split = _reassociation(before, after)
        middle = tuple(sizes.product(before[a] for a in group) for group in merged)
        if len(middle) < len(before):
            static = [all(isinstance(before[a], int) for a in group) for group in merged]
            shape = tuple(
                n if known else sizes.symbol("?").expr for n, known in zip(middle, static)
            )
            text = f"tensor.collapse_shape {value.name} {merged} : {value.type} into"
            value = self.typed(text, syntax.tensor_type(shape, x.dtype))
        result = syntax.tensor_type(after, x.dtype)
        if len(middle) < len(after):
            static = [all(isinstance(after[a], int) for a in group) for group in split]
            totals = (sizes.product(after[a] for a in group) for group in split)
            shape = tuple(
                n if known else sizes.symbol("?").expr for n, known in zip(totals, static)
            )
            value = self.cast(value, syntax.tensor_type(shape, x.dtype))
            text = (
                f"{value.name} {split} output_shape {self.block.mixed(after)} : {value.type} into"
            )
            value = self.typed(f"tensor.expand_shape {text}", result)
        return self.cast(value, result)


def _reassociation(before: Shape, after: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Runs of axes on each side that hold the same elements, with unit axes attached."""
    if not before or not after:
        return [], []
    if len(unit_axes(before)) == len(before) or 0 in before:
        found = [(0, 0)]
    else:
        found = [(g.before[0], g.after[0]) for g in groups(before, after) if g.before and g.after]
    cuts = [(0, 0)]
    for i, j in [*found[1:], (len(before), len(after))]:
        # Unit axes that both sides have before the next group stay axes of their own.
        spare = 0
        while (
            min(i - cuts[-1][0], j - cuts[-1][1]) > spare + 1
            and before[i - spare - 1] == after[j - spare - 1] == 1
        ):
            spare += 1
        while min(i - cuts[-1][0], j - cuts[-1][1]) > spare + 1 and (
            before[cuts[-1][0]] == after[cuts[-1][1]] == 1
        ):
            cuts.append((cuts[-1][0] + 1, cuts[-1][1] + 1))
        cuts += [(i - k, j - k) for k in range(spare, -1, -1)]
    runs = list(pairwise(cuts))
    return [list(range(a[0], b[0])) for a, b in runs], [list(range(a[1], b[1])) for a, b in runs]
