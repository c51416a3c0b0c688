"""A module that defines `main`, and does not import eqsat."""

from __future__ import annotations

from itertools import count

from eqsat.backends.source import text
from eqsat.backends.source.library import with_library
from eqsat.backends.source.writer import Writer
from eqsat.ir import sizes
from eqsat.ir.control import Trimmed
from eqsat.ir.expansion import require_no_calls
from eqsat.ir.interpreter import compute
from eqsat.ir.program import Port
from eqsat.ir.scalar_ops import numpy_name
from eqsat.ir.sources import Parameter


def standalone_module(writer: Writer) -> str:
    require_no_calls(writer.calls, "a module that does not import eqsat")
    initial = writer.computation.state
    state = dict(zip(initial, compute(list(initial.values()))))
    constants = "".join(f"    {text.array(x)},\n" for x in writer.constants.values())
    globals_ = "".join(f"    {name!r}: {text.array(x)},\n" for name, x in state.items())
    parts = [
        *[f"CONSTANTS = [\n{constants}]\n"] * bool(constants),
        *[f"STATE = {{\n{globals_}}}\n"] * bool(state),
        writer.source,
        _main(writer),
    ]
    return '"""Written by eqsat."""\n\n' + with_library(writer, "\n\n".join(parts))


def _main(writer: Writer) -> str:
    function, state = writer.computation.function, writer.computation.state
    args = [f"arg{k}" for k in range(len(function.inputs))]
    checks = [
        f"require({writer.sizes.size(check.condition)}, {check.message!r})"
        for check in function.checks
    ]
    lines, found = [], {}
    for name, port, parameter in zip(args, function.inputs, function.parameters):
        shape = tuple(n if isinstance(n, int) else None for n in port.shape)
        lines.append(f"{name} = argument({name}, {_type(port)}, {shape}, {name!r})")
        parts = name + "[..., None]" * port.complex
        lines += [f"{name} = viewed({parts}, {numpy_name(port.type.dtype)})"] * port.is_viewed
        for axis, n in enumerate(port.type.shape):
            found.update({symbol.name: f"{name}.shape[{axis}]" for symbol in sizes.symbols(n)})
        if isinstance(parameter, Parameter):
            found[parameter.name] = f"int({name})"
    lines += [f"{local} = {found[name]}" for name, local in writer.sizes.variables.items()]
    lines += [*writer.sizes.definitions, *checks] if checks else []
    arrays = [*args, *["*STATE.values()"] * bool(state), *["*CONSTANTS"] * bool(writer.constants)]
    lines.append(
        f"results = {writer.call([writer.sizes.variables[s] for s in writer.symbols], arrays)}"
    )
    lines += [
        f"STATE[{name!r}] = results[{k}]"
        for k, (name, _) in enumerate(function.stores, len(function.outputs))
        if name in state
    ]
    counts = count(len(function.results) + len(function.stores))
    for k, x in enumerate(function.results):
        if isinstance(x, Trimmed):
            stops = "".join(f":int(results[{next(counts)}]), " for _ in x.shape)
            lines.append(f"results[{k}] = results[{k}][{stops}...]")
    outputs = [
        f"viewed(results[{k}], {_type(port)})" + "[..., 0]" * port.complex
        if port.is_viewed
        else f"results[{k}]"
        for k, port in enumerate(function.outputs)
    ]
    lines.append(f"return {outputs[0] if len(outputs) == 1 else text.tuple_of(outputs)}")
    return text.function(f"main({', '.join(args)})", lines)


def _type(port: Port) -> str:
    return f"np.{port.numpy.name}" if port.is_viewed else numpy_name(port.type.dtype)
