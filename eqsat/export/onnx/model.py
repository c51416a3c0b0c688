"""A program as an `onnx.ModelProto`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from eqsat.export.onnx.nodes import Node, Subgraph, Type
from eqsat.export.onnx.signature import Signature, lowered
from eqsat.ir import sizes
from eqsat.ir.graph import postorder
from eqsat.ir.interpreter import compute
from eqsat.ir.primitives import ProgramError
from eqsat.ir.program import Program
from eqsat.ir.sizes import Size
from eqsat.ir.types import Array
from eqsat.support.errors import Error
from eqsat.support.version import __version__

_OPSET = 20
"""From 21, ONNX Runtime fails to load signed quantizers that it has itself moved."""
_LATER_OPSETS = {"BitCast": 26}
"""A model has the opset that its newest op needs."""
_OWN_ATTRIBUTES = ("outputs", "ahead")


def write(program: Program) -> Any:
    signature, metadata = lowered(program), program.metadata
    writer = _Writer(signature)
    model = onnx.ModelProto(producer_name="eqsat", producer_version=__version__)
    try:
        writer.fill(model.graph, program.entry.name)
    except ProgramError as error:
        raise Error(f"@{program.entry.name} fails whatever its arguments: {error}") from None
    model.opset_import.append(helper.make_opsetid("", writer.opset))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    model.doc_string, model.domain = metadata.description, metadata.domain
    model.model_version = metadata.version
    helper.set_model_props(model, dict(metadata.properties))
    return model


class _Writer:
    def __init__(self, signature: Signature) -> None:
        self._signature, self.opset = signature, _OPSET
        taken = {name for name, *_ in (*signature.inputs, *signature.outputs)}
        self._fresh: Iterator[str] = (name for k in count() if (name := f"v{k}") not in taken)
        self._stored: dict[Node, str] = {}

    def fill(self, graph: Any, name: str) -> None:
        inputs, outputs = self._signature.inputs, self._signature.outputs
        names = ChainMap({x: name for name, x, _ in inputs})
        graph.name = name
        self._fill(graph, [x for _, x, _ in outputs], [name for name, *_ in outputs], names)
        for infos, ports in (graph.input, inputs), (graph.output, outputs):
            infos.extend(self._info(name, x, axes) for name, x, axes in ports)
        for x, array in zip(self._stored, _arrays(list(self._stored))):
            graph.initializer.append(numpy_helper.from_array(array, self._stored[x]))

    def _fill(
        self, graph: Any, roots: Sequence[Node], results: Sequence[str], names: ChainMap[Node, str]
    ) -> None:
        wanted = dict(zip(roots[::-1], results[::-1]))
        order = postorder(roots, lambda x: () if x in names or _is_stored(x) else x.needs)
        normalized = {x.inputs[0] for x in order if x.op == "LayerNormalization"}
        for x in (x for x in order if x not in names):
            if _is_stored(x):
                names[x] = self._stored.get(x) or self._stored.setdefault(x, next(self._fresh))
            elif x.op == "Result":
                names[x] = f"{names[x.inputs[0]]}.{x.attributes['position']}"
            else:
                names[x] = wanted.get(x) or next(self._fresh)
                graph.node.append(self._node(x, names))
                if x in normalized and x.op == "Add" and x.inputs[0].dims == x.inputs[1].dims:
                    # ONNX Runtime would fuse an Add into a norm five times as slow on a CPU.
                    graph.node[-1].op_type = "Sum"
                if x not in wanted and "outputs" not in x.attributes:
                    graph.value_info.append(self._info(names[x], x))
        for x, name in dict.fromkeys(zip(roots, results)):
            if names[x] != name:
                graph.node.append(helper.make_node("Identity", [names[x]], [name]))

    def _node(self, x: Node, names: ChainMap[Node, str]) -> Any:
        self.opset = max(self.opset, _LATER_OPSETS.get(x.op, 0))
        name = names[x]
        outputs = [f"{name}.{k}" for k in range(x.attributes.get("outputs", 0))] or [name]
        attributes = {
            key: self._attribute(value, names)
            for key, value in x.attributes.items()
            if key not in _OWN_ATTRIBUTES
        }
        return helper.make_node(x.op, [names[y] for y in x.inputs], outputs, name, **attributes)

    def _attribute(self, value: Any, names: ChainMap[Node, str]) -> Any:
        if isinstance(value, np.dtype):
            return _code(value)
        if not isinstance(value, Subgraph):
            return value
        graph = onnx.GraphProto(name=next(self._fresh))
        inner = names.new_child({x: next(self._fresh) for x in value.inputs})
        results = [next(self._fresh) for _ in value.outputs]
        self._fill(graph, value.outputs, results, inner)
        graph.input.extend(self._info(inner[x], x) for x in value.inputs)
        graph.output.extend(map(self._info, results, value.outputs))
        return graph

    def _info(self, name: str, x: Node, axes: Sequence[str] = ()) -> Any:
        stated = axes or [""] * x.rank
        shape = [n if isinstance(n, int) else own or self._dim(n) for n, own in zip(x.dims, stated)]
        return helper.make_tensor_value_info(name, _code(x.dtype), shape)

    def _dim(self, size: Size) -> str | None:
        """Axes of one name must have one length, so a size that changes in a call has none."""
        names = self._signature.axis_names
        if not sizes.symbols(size) <= names.keys():
            return None
        known = {s: sizes.symbol(name).expr for s, name in names.items()}
        return str(sizes.substitute(size, known))


def _code(dtype: Type) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _is_stored(x: Node) -> bool:
    """A weight is stored in the order in which it is used."""
    while x.op in ("Reshape", "Transpose") and x.is_fixed:
        x = x.inputs[0]
    return x.op in ("Literal", "Weight")


def _arrays(stored: Sequence[Node]) -> Iterator[Array]:
    tensors = [
        x.attributes["tensor"] for x in postorder(stored, lambda x: x.inputs) if x.op == "Weight"
    ]
    weights = dict(zip(tensors, compute(tensors)))

    def array(x: Node) -> Array:
        if x.op == "Transpose":
            return array(x.inputs[0]).transpose(x.attributes["perm"])
        if x.op == "Reshape":
            return array(x.inputs[0]).reshape(tuple(map(sizes.estimate, x.dims)))
        return np.asarray(
            weights[x.attributes["tensor"]] if x.op == "Weight" else x.attributes["array"]
        )

    return map(array, stored)
