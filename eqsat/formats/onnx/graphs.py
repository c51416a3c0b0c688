"""Runs the nodes of a graph or a function, each after those that it needs."""

from __future__ import annotations

import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, TypeProto, checker, defs, helper

from eqsat.arrays.operands import lift
from eqsat.arrays.traced import Traced
from eqsat.formats.mlir import limits
from eqsat.formats.onnx import halves, tensors
from eqsat.formats.onnx.registry import OPS, STANDARD, Node
from eqsat.formats.onnx.sizing import reading
from eqsat.ir.function import Check
from eqsat.ir.graph import postorder
from eqsat.support.errors import Error


class NodeError(Error):
    """Its message names the node already."""


@dataclass
class Model:
    """What all the graphs of a file share."""

    source: str
    folder: str
    functions: Mapping[tuple[str, str, str], Any]
    """By domain, name and overload."""
    constants: int = 0
    nodes: int = 0

    def constant(self, proto: Any, read: Callable[..., Any] = tensors.stored) -> Any:
        self.constants += 1
        return read(proto, self.folder, f"constant{self.constants}")


@dataclass(frozen=True)
class Frame:
    """The values that a graph sees, with the opsets and the attributes of the function it is in."""

    model: Model
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    caller: str = ""
    """The user's node, where the function is ONNX's own."""
    depth: int = 0

    def inner(self) -> Frame:
        if self.depth >= limits.BODY_DEPTH:
            raise Error(f"graphs and functions nest deeper than the limit of {limits.BODY_DEPTH}")
        return replace(self, values=self.values.new_child(), depth=self.depth + 1)

    def run_graph(self, graph: Any, *inputs: Any) -> list[Any]:
        frame, ports = self.inner(), graph_inputs(graph)
        if len(ports) != len(inputs):
            raise Error(f"its graph takes {len(ports)} inputs, but is given {len(inputs)}")
        frame.values.update(zip((port.name for port in ports), inputs))
        for proto in graph.initializer:
            frame.values[proto.name] = cache(partial(self.model.constant, proto))
        for sparse in graph.sparse_initializer:
            frame.values[sparse.values.name] = self.model.constant(sparse, tensors.stored_sparse)
        return frame.run_nodes(graph.node, [port.name for port in graph.output])

    def run_nodes(self, nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
        nodes = list(nodes)
        makers = {name: k for k, node in enumerate(nodes) for name in node.output if name}
        if len(makers) != sum(bool(name) for node in nodes for name in node.output):
            raise Error("two nodes of a graph have an output of the same name")

        def needs(k: int) -> list[int]:
            return [makers[name] for name in _used_by(nodes[k]) if name in makers]

        for k in postorder([makers[name] for name in outputs if name in makers], needs):
            with self._blaming(nodes[k]):
                self._run(nodes[k])
        return list(map(self.value, outputs))

    def value(self, name: str) -> Any:
        if not name:
            return None
        if name not in self.values:
            raise Error(f"nothing gives the value {name!r} before it is needed")
        found = self.values[name]
        try:
            return found() if callable(found) else found  # An initializer is read when it is used.
        except (Error, OSError, ValueError, checker.ValidationError) as error:
            raise Error(f"the constant {name!r}: {error}") from None

    @contextmanager
    def _blaming(self, node: Any) -> Iterator[None]:
        now, name = reading(), node.name or next(filter(None, node.output), "")
        outer, events, first = now.place, now.scope.events, len(now.scope.events)
        now.place = self.caller or f"the {node.op_type} node {name!r}"
        place = f"{self.model.source}: {now.place}"
        try:
            with blaming(place):
                yield
        finally:
            now.place = outer
        for k, event in enumerate(events[first:], first):
            if type(event) is Check and not event.place:
                events[k] = replace(event, place=place, message=_plain(event.message))

    def _run(self, node: Any) -> None:
        self.model.nodes += 1
        if self.model.nodes > limits.OPS:
            raise Error(f"with its calls inlined, it has more than the limit of {limits.OPS:,} ops")
        domain, inputs = _domain(node.domain), [self.value(name) for name in node.input]
        attributes = dict(self._attributes(node))
        results: Sequence[Any]
        if (local := self.model.functions.get((domain, node.op_type, node.overload))) is not None:
            results = self._call(local, inputs, attributes, local.attribute_proto, self.caller)
        elif (version := self.opsets.get(domain)) is None:
            raise Error(f"the model imports no opset for the domain {domain or 'ai.onnx'!r}")
        else:
            schema = _schema(domain, node.op_type, version)
            _check_types(schema, inputs)
            if (function := OPS.get((domain, node.op_type))) is None:
                results = self._expand(schema, version, node, inputs, attributes)
            else:
                named = {name: self._read(value) for name, value in attributes.items()}
                run = partial(_apply, function, Node(version, len(node.output)), named)
                is_arithmetic = domain == STANDARD and node.op_type in halves.ARITHMETIC
                results = halves.unrounded(run, inputs) if is_arithmetic else run(inputs)
        for k, name in enumerate(node.output):
            if name and k >= len(results):
                raise Error(f"its output {k} ({name!r}) is not supported")
            if name:
                x = results[k]
                self.values[name] = x = lift(x) if type(x) is np.ndarray else x
                reading().made += [x.tensor] if isinstance(x, Traced) else []

    def _attributes(self, node: Any) -> Iterator[tuple[str, Any]]:
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute.name, attribute
            elif attribute.ref_attr_name in self.attributes:
                yield attribute.name, self.attributes[attribute.ref_attr_name]

    def _read(self, attribute: Any) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.model.constant(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self.model.constant(attribute.sparse_tensor, tensors.stored_sparse)
            case AttributeProto.GRAPH:
                return partial(self.run_graph, attribute.g)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
        return helper.get_attribute_value(attribute)

    def _call(
        self,
        function: Any,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        defaults: Sequence[Any],
        caller: str,
    ) -> list[Any]:
        if len(inputs) > len(function.input):
            raise Error(f"it takes at most {len(function.input)} inputs, not {len(inputs)}")
        values = ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs)))
        opsets = {**self.opsets, **opsets_of(function)}
        named = {default.name: default for default in defaults} | dict(attributes)
        frame = Frame(self.model, opsets, values, named, caller, self.depth).inner()
        return frame.run_nodes(function.node, function.output)

    def _expand(
        self, schema: Any, version: int, node: Any, inputs: Sequence[Any], given: Mapping[str, Any]
    ) -> list[Any]:
        """Run the body by which ONNX defines an op."""
        if schema is None or not (schema.has_function or schema.has_context_dependent_function):
            domain = f" of the domain {node.domain!r}" * bool(node.domain)
            raise Error(f"this op{domain} is not supported")
        if unknown := given.keys() - schema.attributes.keys():
            raise Error(f"it has no attribute called {min(unknown)!r}")
        if schema.has_context_dependent_function:
            resolved = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
            for name, attribute in given.items():
                resolved.attribute.append(attribute)
                resolved.attribute[-1].name = name
            text = schema.get_context_dependent_function_with_opset_version(
                _nearest(schema.context_dependent_function_opset_versions, version),
                resolved.SerializeToString(),
                [_type_of(x).SerializeToString() for x in inputs],
            )
        else:
            nearest = _nearest(schema.function_opset_versions, version)
            text = schema.get_function_with_opset_version(nearest)
        if not text:
            raise Error("ONNX cannot expand it, with these inputs and attributes")
        body = FunctionProto.FromString(text)
        wanted = [name if used else "" for name, used in zip(body.output, node.output)]
        del body.output[:]
        body.output.extend(wanted)
        defaults = [a.default_value for a in schema.attributes.values() if a.default_value.name]
        return self._call(body, inputs, given, defaults, reading().place)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (NodeError, MemoryError, RecursionError):
        raise
    except Exception as error:  # numpy, protobuf and onnx share no base class.
        raise NodeError(f"{place}: {_plain(str(error))}") from error


def _plain(message: str) -> str:
    """A dynamic axis is `position/input.axis`, of which the user needs no position."""
    return re.sub(r"\b\d+/(?=[\w.]+\.\d)", "", message)


def graph_inputs(graph: Any) -> list[Any]:
    """Those that no initializer gives a value."""
    given = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    return [port for port in graph.input if port.name not in given]


def opsets_of(proto: Any) -> dict[str, int]:
    return {_domain(opset.domain): opset.version for opset in proto.opset_import}


def _domain(name: str) -> str:
    return STANDARD if name == "ai.onnx" else name


def _nearest(versions: Sequence[int], wanted: int) -> int:
    return max((n for n in versions if n <= wanted), default=min(versions))


def _used_by(node: Any) -> list[str]:
    """Its inputs, and what its graphs take from around them."""
    names = list(node.input)
    for graph in (a.g for a in node.attribute if a.type == AttributeProto.GRAPH):
        own = {x.name for x in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in _used_by(inner))]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return names


@cache
def _schema(domain: str, name: str, version: int) -> Any:
    return defs.get_schema(name, version, domain) if defs.has(name, version, domain) else None


@cache
def _type_names(schema: Any) -> tuple[list[str], bool]:
    """The type variable of each input, and whether further inputs share the last."""
    inputs = schema.inputs
    return [x.type_str for x in inputs], bool(inputs) and inputs[-1].is_homogeneous


def _check_types(schema: Any, inputs: Sequence[Any]) -> None:
    """numpy would promote types that ONNX requires to be the same."""
    if schema is None or len(inputs) < 2:
        return
    names, repeats = _type_names(schema)
    names = names + names[-1:] * len(inputs) if repeats else names[:-1]
    seen: dict[str, Any] = {}
    for name, x in zip(names, inputs):
        if isinstance(x, Traced) and "(" not in name and seen.setdefault(name, x.dtype) != x.dtype:
            raise Error(f"its inputs must have one type, and not {seen[name]} and {x.dtype}")


def _type_of(x: Any) -> Any:
    if x is None:
        return TypeProto()
    if isinstance(x, list):
        return helper.make_sequence_type_proto(_type_of(x[0]) if x else TypeProto())
    shape = [n if isinstance(n, int) else None for n in x.dims]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


@cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _apply(
    function: Callable[..., Any], node: Node, named: dict[str, Any], inputs: list[Any]
) -> Sequence[Any]:
    parameters = _parameters(function)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if unknown := [name for name in named if name not in parameters and not takes_any]:
        raise Error(f"its attribute {unknown[0]!r} is not supported")
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    places = [p for p in parameters.values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if len(inputs) > len(places) and all(p.kind is not p.VAR_POSITIONAL for p in places):
        raise Error(f"its input {len(inputs) - 1} is not supported")
    named = named | {"node": node} if "node" in parameters else named
    try:
        results = function(*inputs, **named)
    except TypeError as error:
        try:
            inspect.signature(function).bind(*inputs, **named)
        except TypeError as mismatch:
            raise Error(f"its inputs and attributes do not fit the op: {mismatch}") from None
        raise error
    except KeyError as error:  # Ops look their modes up in tables.
        if given := [name for name, value in named.items() if value is error.args[0]]:
            raise Error(f"its {given[0]} cannot be {error}") from None
        raise
    return results if isinstance(results, tuple) else (results,)
