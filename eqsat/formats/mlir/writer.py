"""Writes a `Program` as MLIR."""

from __future__ import annotations

from dataclasses import replace

from eqsat.formats.mlir import bindings, syntax
from eqsat.formats.mlir.write_extensions import in_extensions
from eqsat.formats.mlir.write_function import FunctionWriter
from eqsat.ir.compute import cast
from eqsat.ir.expansion import in_core_ops, require_lowerings, require_no_calls
from eqsat.ir.program import GlobalVariable, Program
from eqsat.ir.sources import Constant, Data, Fill, Global
from eqsat.ir.tensor import Tensor, rewrite, walk
from eqsat.ir.types import DType


def write(program: Program) -> str:
    require_lowerings(program.roots)
    program = program.with_roots(in_extensions(in_core_ops(program.roots)))
    new = rewrite(program.roots, _without_index_tables)
    program = program.with_roots(new[root] for root in program.roots)
    require_no_calls(program.roots, "MLIR")
    variables = {v.name: v for v in program.globals}
    for x in walk(program.roots):
        if isinstance(x, Global) and x.rank < len(variables[x.name].port.type.shape):
            variables[x.name] = replace(
                variables[x.name], port=replace(variables[x.name].port, type=x.type)
            )
    parts = [_global(variable) for variable in variables.values()]
    ports = (port for f in program.functions for port in (*f.inputs, *f.outputs))
    is_dump = any(port.wrapper or port.foreign == syntax.BUFFER_VIEW for port in ports)
    parts += [
        f.verbatim or FunctionWriter(f, variables, past_input=is_dump).write()
        for f in program.functions
    ]
    text = "\n".join([program.frame[0], *parts, program.frame[1]])
    # IREE verifies the text and prints it in its usual form.
    return str(bindings.parse_module(text, "<eqsat's output>").operation.get_asm())


def _without_index_tables(x: Tensor) -> Tensor:
    """`iree-compile` crashes where a constant tensor of indices is the operand of a kernel."""
    if not isinstance(x, Constant) or x.dtype is not DType.index or not x.rank:
        return x
    return cast(Constant(Data(x.data.flat, DType.i64, x.data.name), x.dims), DType.index)


def _global(variable: GlobalVariable) -> str:
    port, initial = variable.port, variable.initial
    mutable = "mutable " * variable.mutable
    head = f"{variable.kind} {variable.visibility} {mutable}@{syntax.quoted(variable.name)}"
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
