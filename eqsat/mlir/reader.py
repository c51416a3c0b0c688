"""Reads a parsed MLIR module into a `Program`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from eqsat.errors import Error, IllTyped
from eqsat.ir import scalar, sizes
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import place
from eqsat.ir.program import Check, Function, GlobalVariable, Program
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Fill, Global, Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.mlir import bindings
from eqsat.mlir.bindings import Constants, Unsupported
from eqsat.mlir.lowering import lower
from eqsat.mlir.read_linalg import read_softmax, read_structured
from eqsat.mlir.read_scalars import ScalarReader, scalar_op
from eqsat.mlir.read_tensor import TENSOR_OPS, conform
from eqsat.mlir.scope import Scope

_FUNCTIONS = ("func.func", "util.func", "util.initializer")
_GLOBALS = ("util.global", "ml_program.global")
_LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
_STORES = ("util.global.store", "ml_program.global_store")
_STRUCTURAL = {"sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs"}
_STRUCTURAL |= {"type", "initial_value", "value", "is_mutable", "tied_operands"}


def read(text: str | bytes, source: str, function: str | None = None) -> Program:
    module = bindings.parse_module(text, source)
    lower(module.operation, bindings.op_names(module.operation), source)
    return _ModuleReader(module, source).read(function)


class _ModuleReader:
    def __init__(self, module: Any, source: str) -> None:
        self.module, self.source = module, source
        self.constants = Constants(module)
        self.ops = [op.operation for op in module.body.operations]
        self.callees = {_name(op): op for op in self.ops if op.name in _FUNCTIONS}
        self.calling: list[str] = []

    def read(self, entry: str | None) -> Program:
        variables = []
        for op in self.ops:
            with self.reading(op):
                if op.name in _GLOBALS:
                    variables.append(self.read_global(op))
                elif op.name not in _FUNCTIONS or not op.regions[0].blocks:
                    raise Unsupported(f"the op {op.name} is not supported")
        loads: dict[str, Tensor] = {
            v.name: Global(v.name, v.port.type, v.visibility == "private", v.mutable)
            for v in variables
        }
        functions = [self.read_function(op, loads) for op in self.ops if op.name in _FUNCTIONS]
        return Program(
            tuple(functions), self.find_entry(functions, entry), tuple(variables), self.source
        )

    def find_entry(self, functions: list[Function], name: str | None) -> int:
        names = [f.name for f in functions if f.kind != "util.initializer"]
        public = [f.name for f in functions if f.name in names and f.visibility == "public"]
        if not names:
            raise Error(f"{self.source}: there is no function in it")
        if name is not None and name.removeprefix("@") not in names:
            raise Error(f"{self.source}: there is no function {name}. It has: {', '.join(names)}")
        name = (
            name.removeprefix("@") if name else "main" if "main" in names else (public or names)[0]
        )
        return [f.name for f in functions].index(name)

    @contextmanager
    def reading(self, op: Any) -> Iterator[str]:
        """Give each error the place of the innermost op being read."""
        where = bindings.place(op.location, self.source)
        try:
            yield where
        except (Unsupported, IllTyped) as error:
            raise Error(f"{where}: {error}") from None

    def read_global(self, op: Any) -> GlobalVariable:
        port = bindings.port(op.attributes["type"].value)
        if not port.type.is_static:
            raise Unsupported("a global of dynamic size is not supported")
        key = "initial_value" if op.name == "util.global" else "value"
        where = bindings.place(op.location, self.source)
        initial = (
            self.constants.read(op.attributes[key], port.type, where)
            if key in op.attributes
            else None
        )
        mutable = "is_mutable" in op.attributes
        return GlobalVariable(
            _name(op), port, initial, _visibility(op), mutable, op.name, _extras(op)
        )

    def read_function(self, op: Any, loads: dict[str, Tensor]) -> Function:
        name, block = _name(op), op.regions[0].blocks[0]
        with self.reading(op):
            if len(op.regions[0].blocks) > 1:
                raise Unsupported("branches between blocks are not supported")
            names = [f"{name}/arg{k}" for k in range(len(block.arguments))]
            inputs = [bindings.port(a.type, n) for a, n in zip(block.arguments, names)]
            outputs = [bindings.port(v.type) for v in list(block.operations)[-1].operands]
        for key, ports in (("arg_attrs", inputs), ("res_attrs", outputs)):
            for k, attributes in enumerate(op.attributes[key] if key in op.attributes else ()):
                ports[k] = replace(ports[k], attributes=str(attributes) if len(attributes) else "")
        known: dict[Symbol, Size] = {}
        checks: dict[tuple[Size, bool], Check] = {}
        while True:
            scope = Scope(self.constants, dict(loads), self.callees, checks=checks)
            for argument, port, label in zip(block.arguments, inputs, names):
                shape = tuple(sizes.substitute(n, known) for n in port.type.shape)
                scope.tensors[argument] = Parameter(label, TensorType(shape, port.type.dtype))
                if port.scalar and not port.type.dtype.is_float and not port.unsigned:
                    value = sizes.symbol(label, signed=True).expr
                    scope.sizes[argument] = sizes.substitute(value, known)
            results = self.read_block(scope, block)
            if not scope.equalities:
                break
            known = {s: sizes.substitute(n, scope.equalities) for s, n in known.items()}
            known |= scope.equalities
        return Function(
            name,
            tuple(inputs),
            tuple(outputs),
            tuple(scope.tensors[argument] for argument in block.arguments),
            tuple(results),
            tuple(checks.values()),
            tuple(scope.effects),
            tuple(scope.stores.items()),
            op.name,
            _visibility(op),
            _extras(op),
            scope.lines,
        )

    def read_block(self, scope: Scope, block: Any) -> list[Tensor]:
        *ops, terminator = (op.operation for op in block.operations)
        for op in ops:
            with self.reading(op) as scope.place:
                line = (bindings.position(op.location) or (0,))[0]
                for value, x in zip(op.results, self.read_op(scope, op)):
                    scope.tensors[value] = x = conform(scope, x, value.type)
                    _note_line(scope, x, line)
        return [scope.tensors[value] for value in terminator.operands]

    def read_op(self, scope: Scope, op: Any) -> list[Tensor]:
        name = op.name
        if name in TENSOR_OPS:
            return [TENSOR_OPS[name](scope, op)]
        if name == "linalg.softmax":
            return [read_softmax(scope, op)]
        if name.startswith("linalg."):
            return read_structured(scope, op)
        if name == "flow.dispatch.region":
            return self.read_block(scope, op.regions[0].blocks[0])
        if name in ("func.call", "util.call"):
            return self.inline(scope, op)
        if name in _LOADS:
            return [scope.globals[op.attributes["global"].value]]
        if name in _STORES:
            target = op.attributes["global"].value
            scope.globals[target] = scope.stores[target] = scope.tensors[op.operands[0]]
            return []
        if name == "cf.assert":
            _read_assert(scope, op)
            return []
        if len(op.results) != 1 or op.regions:
            raise Unsupported(f"the op {name} is not supported")
        port = bindings.port(op.result.type)
        if port.scalar:
            reader = ScalarReader(scope, ())
            reader.read(op)
            scope.sizes.update(reader.sizes.maps[0])
            return [generic(reader[op.result], ())]
        if name == "arith.constant":
            return [self.constants.read(op.attributes["value"], port.type, scope.place)]
        xs = [scope.tensors[value] for value in op.operands]
        scalar_op(op, [element(x) for x in xs])  # An unknown op is refused before shapes are tied.
        shape = xs[-1].shape
        xs = [scope.coerce(x, shape) if x.rank else place(x, (), shape) for x in xs]
        return [generic(scalar_op(op, [element(x) for x in xs]), shape)]

    def inline(self, scope: Scope, op: Any) -> list[Tensor]:
        name = op.attributes["callee"].value
        if name in self.calling:
            raise Unsupported(f"the recursive call of @{name} is not supported")
        block = scope.functions[name].regions[0].blocks[0]
        caller = scope.tensors, scope.sizes
        scope.tensors = {a: caller[0][v] for a, v in zip(block.arguments, op.operands)}
        scope.sizes = {
            a: caller[1][v] for a, v in zip(block.arguments, op.operands) if v in caller[1]
        }
        self.calling.append(name)
        try:
            results = self.read_block(scope, block)
            returned = zip(op.results, list(block.operations)[-1].operands)
            caller[1].update({r: scope.sizes[v] for r, v in returned if v in scope.sizes})
            return results
        finally:
            self.calling.pop()
            scope.tensors, scope.sizes = caller


def _read_assert(scope: Scope, op: Any) -> None:
    value, message = op.operands[0], op.attributes["msg"].value
    if value in scope.sizes:
        scope.require(scope.sizes[value], message, explicit=True)
    elif not isinstance(x := scope.tensors[value], Fill) or not x.value.detail:
        true = scalar.const(1, DType.i1)
        scope.effects.append(generic(scalar.apply("assert", element(x), true, detail=message), ()))


def _note_line(scope: Scope, x: Tensor, line: int) -> None:
    pending = [x]
    while pending:
        if (x := pending.pop()) not in scope.lines:
            scope.lines[x] = line
            pending += x.operands


def _name(op: Any) -> str:
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else ""


def _visibility(op: Any) -> str:
    stated = "sym_visibility" in op.attributes
    return str(op.attributes["sym_visibility"].value) if stated else "public"


def _extras(op: Any) -> str:
    """The attributes that mean nothing to us, as text to write back."""
    named = (op.attributes[k] for k in range(len(op.attributes)))
    return ", ".join(f'"{a.name}" = {a.attr}' for a in named if a.name not in _STRUCTURAL)
