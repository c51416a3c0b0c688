"""Makes a `Program` of an ONNX file: its signature, its checks and its state."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from eqsat.arrays.attempts import active_trace
from eqsat.arrays.traced import Traced
from eqsat.formats.onnx import ops, quantized_layers  # noqa: F401  They register the ops.
from eqsat.formats.onnx.graphs import Frame, Model, NodeError, blaming, graph_inputs, opsets_of
from eqsat.formats.onnx.registry import STANDARD
from eqsat.formats.onnx.sizing import ModelReading
from eqsat.formats.onnx.tensors import bits_of, dtype_of
from eqsat.ir import sizes
from eqsat.ir.binding import with_sizes
from eqsat.ir.function import Check, Function, Port
from eqsat.ir.program import GlobalVariable, Metadata, Program
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Parameter, fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.support.errors import Error

_OLDEST_OPSET, _CONVERTED_OPSET = 7, 13
"""Before the first, ops broadcast by an attribute. onnx converts such a model to the second."""
_MOST_READINGS = 8
_POINTER = b"version https://git-lfs"
_CACHE_RANK, _CACHE_LAYERS = 3, 4
_NO_NAMES = ("", "?", "*", "-1", "None")
"""What exporters call a dynamic axis that is like no other."""


def read(source: str, function: str | None) -> Program:
    proto = _parse(source)
    name = proto.graph.name or "main"
    if function is not None and function.removeprefix("@") != name:
        raise Error(f"{source}: there is no function {function}. It has: {name}")
    functions = {(f.domain, f.name, f.overload): f for f in proto.functions}

    def reading(sides: dict[str, bool]) -> Function:
        frame = Frame(Model(source, os.path.dirname(source), functions), opsets_of(proto))
        token = active_trace.set(now := ModelReading(sides))
        try:
            with blaming(source):
                return _function(name, proto.graph, frame, now)
        finally:
            active_trace.reset(token)

    entry = _first_that_fits(reading)
    count = Port(ops.draws.CALLS.type)
    state = [GlobalVariable(n, count, fill(0, DType.i64), mutable=True) for n, _ in entry.stores]
    properties = tuple((item.key, item.value) for item in proto.metadata_props)
    metadata = Metadata(proto.doc_string, proto.domain, proto.model_version, properties)
    return Program((entry,), 0, tuple(state), source, metadata=metadata)


def _first_that_fits(reading: Callable[[dict[str, bool]], Function]) -> Function:
    """PyTorch exports `squeeze` of a dynamic axis as an `If`, and the rest suits one branch."""
    sides: dict[str, bool] = {}
    errors: list[NodeError] = []
    while True:
        try:
            return reading(sides)
        except NodeError as error:
            errors.append(error)
        untried = [k for k, side in enumerate(sides.values()) if side]
        if not untried or len(errors) == _MOST_READINGS:
            raise errors[0]
        *kept, (place, _) = list(sides.items())[: untried[-1] + 1]
        sides = {**dict(kept), place: False}


def _parse(source: str) -> Any:
    with blaming(f"{source}: cannot import it as an ONNX model"):
        proto = _decoded(source)
        if not proto.HasField("graph") or not proto.graph.output:
            raise Error("it has no graph with outputs")
        if not proto.opset_import and proto.ir_version < 3:  # There was only one then.
            proto.opset_import.append(onnx.helper.make_opsetid(STANDARD, 1))
        version, newest = opsets_of(proto).get(STANDARD), onnx.defs.onnx_opset_version()
        if version and version > newest:
            raise Error(f"it has opset {version}, and the installed onnx knows up to {newest}")
        if version and version < _OLDEST_OPSET:
            proto = onnx.version_converter.convert_version(proto, _CONVERTED_OPSET)
    return proto


def _decoded(source: str) -> Any:
    if not os.path.getsize(source):
        raise Error("it is empty")
    data = np.memmap(source, mode="r").data  # Mapped, the weights are copied once less.
    if data[: len(_POINTER)] == _POINTER:
        raise Error("it is a pointer of Git LFS. Fetch the model with `git lfs pull`")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise Error("it is damaged, cut short or of another format") from None


def _function(name: str, graph: Any, frame: Frame, now: ModelReading) -> Function:
    source, inputs, arguments, checks = frame.model.source, [], [], []
    for k, info in enumerate(graph_inputs(graph)):
        with blaming(f"{source}: the input {info.name!r}"):
            inputs.append(_input(k, info))
    named, trusts_names = dict[str, Size](), _has_cache(inputs)
    for k, port in enumerate(inputs):
        shape = list(port.shape)
        for axis, axis_name in enumerate(port.axis_names if trusts_names else ()):
            if axis_name:
                shape[axis] = named.setdefault(axis_name, shape[axis])
                same = sizes.truth_equal(shape[axis], port.shape[axis])
                checks.append(Check(same, f"the axes called {axis_name!r} differ", source))
        parameter = Parameter(f"main/arg{k}", TensorType(tuple(shape), port.type.dtype))
        arguments.append(Traced(parameter, port.numpy))
    if len({port.name for port in inputs}) < len(inputs):
        raise Error("two of its inputs have the same name")
    parameters = tuple(x.tensor for x in arguments)
    outputs, results = [], list[Tensor]()
    for info, x in zip(graph.output, frame.run_graph(graph, *arguments)):
        with blaming(f"{source}: the output {info.name!r}"):
            outputs.append(_output(info, x))
            declared = info.type.tensor_type
            if now.sides and declared.HasField("shape") and len(declared.shape.dim) != x.ndim:
                raise Error(f"it is declared with {len(declared.shape.dim)} axes, not {x.ndim}")
        results.append(x.tensor)
    checks += [event for event in now.scope.events if type(event) is Check]
    distinct = {check.condition: check for check in reversed(checks) if check.condition != 1}
    entry = Function(
        name,
        tuple(inputs),
        tuple(outputs),
        parameters,
        tuple(results),
        tuple(reversed(distinct.values())),
        stores=ops.draws.stores() if now.draws else (),
        measures=tuple(now.measures.values()),
    )
    given = [s for port in inputs for n in port.shape for s in sizes.symbols(n)]
    return with_sizes(entry, equal) if (equal := _equal(given, now.scope.facts)) else entry


def _has_cache(inputs: Sequence[Port]) -> bool:
    """Whether many inputs are declared alike, as the layers of a decoder's cache are.

    Elsewhere one name may stand for several sizes. A decoder's names must be taken at their word,
    since its graph ties its inputs' sizes only by divisions, and a step would take twice as long.
    """
    layers = (port for port in inputs if port.axis_names and len(port.shape) >= _CACHE_RANK)
    alike = Counter((port.axis_names, str(port)) for port in layers)
    return max(alike.values(), default=0) >= _CACHE_LAYERS


def _tensor_type(info: Any) -> Any:
    """An optional input must be given."""
    of = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    if not of.HasField("tensor_type"):
        kind = (of.WhichOneof("value") or "untyped value").removesuffix("_type")
        raise Error(f"it is a {kind}, and only tensors can be passed")
    return of.tensor_type


def _input(position: int, info: Any) -> Port:
    of = _tensor_type(info)
    if not of.HasField("shape"):
        raise Error("its rank is not stated. Give it a shape, in which axes may be dynamic")
    stem = f"{position}/" + re.sub(r"[^\w.]", "_", info.name, flags=re.ASCII)
    shape = (
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else sizes.symbol(f"{stem}.{axis}").expr
        for axis, dim in enumerate(of.shape.dim)
    )
    return _port(info, tuple(shape), dtype_of(of.elem_type))


def _output(info: Any, x: Any) -> Port:
    if not isinstance(x, Traced):
        raise Error("it is no tensor, and only tensors can be returned")
    if (code := info.type.tensor_type.elem_type) and dtype_of(code) != x.dtype:
        raise Error(f"it is declared as {dtype_of(code)}, but its node gives {x.dtype}")
    return _port(info, x.dims, dtype_of(code) if code else x.dtype)


def _port(info: Any, shape: sizes.Shape, dtype: Any) -> Port:
    if bits_of(dtype) < 8:
        raise Error(f"integers of {bits_of(dtype)} bits can be constants, but cannot be passed")
    if not isinstance(info.name, str):
        raise Error("its name is not UTF-8")
    axes = [
        "" if d.dim_param in _NO_NAMES else d.dim_param for d in info.type.tensor_type.shape.dim
    ]
    return Port(
        TensorType(shape, DType.of(dtype)),
        unsigned=dtype.kind == "u",
        name=info.name,
        axis_names=tuple(axes) if any(axes) and len(axes) == len(shape) else (),
    )


def _equal(given: Sequence[Symbol], facts: Sequence[Size]) -> dict[Symbol, Size]:
    """The dynamic axes that the checks tie to earlier ones, or to a number."""
    found: dict[Symbol, Size] = {}
    stated = set(facts)
    for gap in (sizes.substitute(fact, found) for fact in facts if -fact in stated):
        used = sizes.symbols(gap)
        for symbol in (s for s in reversed(given) if s in used and used <= {*given}):
            rests = (symbol.expr - gap, symbol.expr + gap)
            if solved := [n for n in rests if symbol not in sizes.symbols(n)]:
                found = {s: sizes.substitute(n, {symbol: solved[0]}) for s, n in found.items()}
                found[symbol] = solved[0]
                break
    return found
