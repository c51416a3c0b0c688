"""Reads the wrappers of IREE's entry points as their signature."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.read_opaque import template
from eqsat.formats.mlir.syntax import BUFFER_VIEW
from eqsat.ir.program import Port


@dataclass
class Signature:
    """A function's ports, and the value that each stands for within its body."""

    inputs: list[Port] = field(default_factory=list)
    arguments: list[Any] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)
    dims: dict[Any, tuple[int, int]] = field(default_factory=dict)
    """The argument and axis that each `hal.buffer_view.dim` measures."""
    wrappers: set[Any] = field(default_factory=set)
    """The ops that the ports take the place of."""


def read_signature(block: Any, names: list[str]) -> Signature:
    found = Signature()
    for k, (argument, name) in enumerate(zip(block.arguments, names)):
        port = bindings.any_port(argument.type, name)
        if port.foreign == BUFFER_VIEW and (imported := _import(argument, block, name)):
            port, op, dims = imported
            argument = op.result
            found.wrappers |= {op, *dims}
            found.dims |= {dim.result: (k, dim.attributes["index"].value) for dim in dims}
        found.inputs.append(port)
        found.arguments.append(argument)
    for value in list(block.operations)[-1].operands:
        port = bindings.any_port(value.type)
        if port.foreign == BUFFER_VIEW and (exported := _export(value, block)):
            port, op = exported
            value = op.operands[0]
            found.wrappers.add(op)
        found.outputs.append(port)
        found.results.append(value)
    return found


def _import(argument: Any, block: Any, name: str) -> tuple[Port, Any, list[Any]] | None:
    """The port of a buffer view that is only measured and imported, with the ops that do so."""
    users = [use.owner.operation for use in argument.uses]
    dims = [op for op in users if op.name == "hal.buffer_view.dim"]
    others = [op for op in users if op.name != "hal.buffer_view.dim"]
    if [op.name for op in others] != ["hal.tensor.import"]:
        return None
    op = others[0]
    port = _wrapped(op, op.result.type, "target_encoding", name)
    if port is None or any(user.block != block for user in users):
        return None
    axes = {dim.result: dim.attributes["index"].value for dim in dims}
    dynamic = [axis for axis, n in enumerate(port.type.shape) if not isinstance(n, int)]
    is_plain = [axes.get(value) for value in list(op.operands)[1:]] == dynamic
    in_rank = all(axis in range(len(port.type.shape)) for axis in axes.values())
    return (port, op, dims) if is_plain and in_rank else None


def _export(value: Any, block: Any) -> tuple[Port, Any] | None:
    op = getattr(value.owner, "operation", None)
    if op is None or op.name != "hal.tensor.export" or op.block != block:
        return None
    if not all(use.owner.operation.name.endswith(".return") for use in value.uses):
        return None
    port = _wrapped(op, op.operands[0].type, "source_encoding", "?")
    return (port, op) if port else None


def _wrapped(op: Any, inner_type: Any, encoding: str, name: str) -> Port | None:
    inner = bindings.any_port(inner_type, name)
    outer = bindings.any_port(op.attributes[encoding].value, name)
    if inner.foreign or inner.unsigned or inner.signed or outer.type != inner.type:
        return None
    return replace(outer, wrapper=template(op))
