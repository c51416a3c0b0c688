"""Writes one function."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.formats.mlir.write_control import closed
from eqsat.formats.mlir.write_values import ValueWriter, filled, signless
from eqsat.ir.program import Function, GlobalVariable, Port
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor


class FunctionWriter(ValueWriter):
    def __init__(
        self, function: Function, variables: Mapping[str, GlobalVariable], *, past_input: bool
    ) -> None:
        self.function = f = function.with_roots(closed(function.roots))
        super().__init__(
            f.roots, Block(count()), variables, past_input=past_input, mappings=f.mappings
        )

    def write(self) -> str:
        function, block = self.function, self.block
        for k, (port, x) in enumerate(zip(function.inputs, function.parameters)):
            assert isinstance(x, Parameter)
            if port.wrapper:
                self.define(x, self.unwrap(f"%in{k}", port), signless(port), x.name)
            else:
                self.define(x, f"%in{k}", port, x.name)
        for check in function.checks:
            if check.explicit:
                block.check(check)
        for measure in function.measures:
            self.prepare([measure.value])
            block.symbols[measure.symbol.name] = self.scalar(measure.value)
        self.write_effects(function.effects)
        # Every load of a global comes before the first store.
        self.prepare(function.roots)
        results = [self.result(x, port) for x, port in zip(function.results, function.outputs)]
        stored = [self.leave(x, self.variables[name].port) for name, x in function.stores]
        for (name, _), value in zip(function.stores, stored):
            target = f"@{syntax.quoted(name)}"
            block.lines.append(
                f"util.global.store {value.name}, {target} : {value.type}"
                if self.variables[name].kind == "util.global"
                else f"ml_program.global_store {target} = {value}"
            )
        ending = f"{function.kind.split('.')[0]}.return {syntax.typed(results)}"
        return f"{self.header()} {{\n{block}\n{ending}\n}}"

    def header(self) -> str:
        f = self.function
        attributes = f" attributes {{{f.attributes}}}" if f.attributes else ""
        if f.kind == "util.initializer":
            return f.kind + attributes
        inputs = ", ".join(f"%in{k}: {_declared(port)}" for k, port in enumerate(f.inputs))
        outputs = ", ".join(map(_declared, f.outputs))
        visibility = "" if (f.kind, f.visibility) == ("func.func", "public") else f.visibility
        return (
            f"{f.kind} {visibility} @{syntax.quoted(f.name)}({inputs}) -> ({outputs}){attributes}"
        )

    def unwrap(self, view: str, port: Port) -> str:
        dims = [
            self.block.emit(f"hal.buffer_view.dim<{view} : {syntax.BUFFER_VIEW}>[{axis}] : index")
            for axis, n in enumerate(port.type.shape)
            if not isinstance(n, int)
        ]
        return self.block.emit(filled(port.wrapper, [view, *dims]))

    def result(self, x: Tensor, port: Port) -> Value:
        if not port.wrapper:
            return self.leave(x, port)
        value = self.leave(x, signless(port))
        dims = [
            self.block.size(n) for n, d in zip(x.shape, port.type.shape) if not isinstance(d, int)
        ]
        return Value(self.block.emit(filled(port.wrapper, [value.name, *dims])), syntax.BUFFER_VIEW)


def _declared(port: Port) -> str:
    return f"{syntax.BUFFER_VIEW if port.wrapper else port} {port.attributes}"
