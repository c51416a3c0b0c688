"""A program as StableHLO, by way of the JAX back end and `jax.export`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir
from jaxlib.mlir import ir, passmanager

from eqsat.backends.jax_function import loaded
from eqsat.backends.source.jax_writer import JaxWriter
from eqsat.export.exportable import Inexpressible, exportable
from eqsat.ir import sizes
from eqsat.ir.function import Function
from eqsat.ir.program import Program
from eqsat.ir.sources import Parameter

_FORM = "StableHLO"


def write(program: Program) -> str:
    computation = exportable(program, _FORM)
    function = computation.function
    if computation.trims or function.measures:
        raise Inexpressible(_FORM, "a shape that depends on data")
    writer = JaxWriter(computation)
    if not writer.sizes.are_staged:
        raise Inexpressible(_FORM, "a shape that changes from one trip of a loop to the next")
    for x in writer.calls:
        raise Inexpressible(_FORM, f"the op {type(x).__name__}, which calls a library of the host")
    dims, run = _symbolic_sizes(function), loaded(writer)["run"]
    integers = {x.name: k for k, x in enumerate(function.parameters) if isinstance(x, Parameter)}
    for name in (name for name in writer.symbols if name not in dims):
        what = f"a size that {function.label_of(integers[name])} sets, unless that is bound"
        raise Inexpressible(_FORM, what)

    def main(*args: Any) -> Any:
        arrays = (p.inward(x) if p.is_viewed else x for p, x in zip(function.inputs, args))
        constants = map(jnp.asarray, writer.constants.values())
        results = run(*(dims[name] for name in writer.symbols), *arrays, *constants)
        return [p.outward(x) if p.is_viewed else x for p, x in zip(function.outputs, results)]

    try:
        specs = [
            jax.ShapeDtypeStruct(
                [sizes.evaluate(n, dims) for n in x.shape[: len(port.shape)]], port.numpy
            )
            for port, x in zip(function.inputs, function.parameters)
        ]
        with jax.enable_x64(True):
            # One platform, so that the text is the same on every machine.
            exported = jax.export.export(jax.jit(main, keep_unused=True), platforms=["cpu"])(*specs)
    except (jax.errors.InconclusiveDimensionOperation, TypeError, ValueError) as error:
        if not dims:
            raise
        problem = str(error).partition("\n")[0]
        raise Inexpressible(_FORM, f"these dynamic sizes by JAX's means ({problem})") from None
    return _named(exported.mlir_module(), function)


def _symbolic_sizes(function: Function) -> dict[str, Any]:
    """JAX's symbol for each dynamic axis, under the axis's own name if that can be one."""
    names: dict[str, str] = {}
    for k, port in enumerate(function.inputs):
        for axis, n in enumerate(port.shape):
            own = port.axis_name(axis)
            is_free = re.fullmatch(r"[A-Za-z]\w*", own, re.ASCII) and own not in names.values()
            names |= {s.name: own if is_free else f"arg{k}_dim{axis}" for s in sizes.symbols(n)}
    return dict(zip(names, jax.export.symbolic_shape(",".join(names.values())))) if names else {}


def _named(text: str, function: Function) -> str:
    """With the program's names, and without the custom calls that only JAX would know."""
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
        main = ir.SymbolTable(module.operation)["main"]
        for op in list(main.entry_block):
            target = op.attributes.get("call_target_name")
            if target is not None and target.value == "shape_assertion":
                op.erase()
        passmanager.PassManager.parse("builtin.module(cse)").run(module.operation)
        module.operation.attributes["sym_name"] = ir.StringAttr.get("module")
        for helper in module.body:
            if helper.name.value == function.name != "main":
                ir.SymbolTable.replace_all_symbol_uses(function.name, "main", module.operation)
                ir.SymbolTable.set_symbol_name(helper, "main")
        ir.SymbolTable.set_symbol_name(main, function.name)
        main.attributes["arg_attrs"] = _identifiers(function.input_names)
        main.attributes["res_attrs"] = _identifiers(function.output_names)
        return str(module.operation.get_asm())


def _identifiers(names: Sequence[str]) -> Any:
    return ir.ArrayAttr.get(
        [ir.DictAttr.get({"ml_program.identifier": ir.StringAttr.get(name)}) for name in names]
    )
