"""A program's entry function as nodes, between its named inputs and outputs."""

from __future__ import annotations

from typing import NamedTuple

from eqsat.export.exportable import Inexpressible, exportable
from eqsat.export.onnx.layouts import Value
from eqsat.export.onnx.lowering import Lowering, prepared
from eqsat.export.onnx.nodes import I64, Node, cast, given, literal, node
from eqsat.export.onnx.shapes import gathered
from eqsat.ir import sizes
from eqsat.ir.attributes import Span
from eqsat.ir.control import Trimmed
from eqsat.ir.program import Program
from eqsat.ir.sizes import Symbol
from eqsat.ir.sources import Parameter


class Named(NamedTuple):
    name: str
    node: Node
    axes: tuple[str, ...]
    """The names of its dynamic axes, where it has any of its own."""


class Signature(NamedTuple):
    inputs: list[Named]
    outputs: list[Named]
    axis_names: dict[Symbol, str]


def lowered(program: Program) -> Signature:
    computation = exportable(program, "ONNX")
    function = computation.function
    if not function.outputs:
        raise Inexpressible("ONNX", "a function with no results")
    if any(port.complex for port in (*function.inputs, *function.outputs)):
        raise Inexpressible("ONNX", "arithmetic on complex arguments or results")
    inputs, values, symbols, axis_names = [], {}, {}, dict[Symbol, str]()
    for name, port, x in zip(function.input_names, function.inputs, function.parameters):
        source = given(port.numpy, x.shape)
        values[x] = Value.of(cast(source, x.dtype.numpy))
        dims = node("Shape", [source], I64, (x.rank,))
        for axis, declared in enumerate(port.shape):
            for symbol in sizes.symbols(declared):
                symbols[symbol.name] = gathered(dims, literal(axis), 0)
                axis_names[symbol] = port.axis_name(axis) or f"{name}_dim{axis}"
        if port.scalar and not x.dtype.is_float and isinstance(x, Parameter):
            symbols[x.name] = cast(source, I64)
        inputs.append(Named(name, source, port.axis_names))
    roots, lowering = prepared(computation.results), Lowering(symbols, values)
    lowering.hold_ahead(roots)
    graph = lowering.graph
    for measure, value in zip(function.measures, roots[len(roots) - len(function.measures) :]):
        graph.symbols[measure.symbol.name] = lowering.dense(value)
    outputs, counts = [], iter(roots[len(function.results) :])
    for name, port, x, root in zip(
        function.output_names, function.outputs, function.results, roots
    ):
        whole = lowering.dense(root)
        if isinstance(x, Trimmed):
            for n, count in zip(x.shape, counts):
                graph.symbols |= {s.name: lowering.dense(count) for s in sizes.symbols(n)}
            whole = graph.sliced(whole, {k: Span(0, n) for k, n in enumerate(x.shape)})
        outputs.append(Named(name, cast(whole, port.numpy), port.axis_names))
    return Signature(inputs, outputs, axis_names)
