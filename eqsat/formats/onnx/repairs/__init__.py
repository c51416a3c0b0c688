"""Respells the ONNX nodes that IREE would lower wrongly, in ops that it lowers correctly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import helper
from onnx.shape_inference import infer_shapes

from eqsat.formats.onnx.repairs import indexing, numbers, quantized, unsigned
from eqsat.formats.onnx.repairs.graphs import DOMAINS, Node, Repair, Values, graphs

_BY_OP: dict[str, Repair] = indexing.REPAIRS | numbers.REPAIRS | quantized.REPAIRS


def repaired(model: Any) -> Any:
    """The model with its nodes respelled and its types inferred."""
    for node in (node for graph in graphs(model.graph) for node in graph.node):
        # Messages about a node give its name.
        node.name = f"the {node.op_type} node {node.name or next(filter(None, node.output), '')}"
    model = infer_shapes(model, data_prop=True)
    while _apply(model, _fold_sizes):
        model = infer_shapes(model, data_prop=True)
    if _apply(model, unsigned.widen, numbers.widen_halves, _by_op):
        model = infer_shapes(model, data_prop=True)
    return model


def _apply(model: Any, *steps: Repair) -> bool:
    """Whether anything changed."""
    values = Values(model)
    changes = [_rewrite(g, values, step) for g in list(graphs(model.graph)) for step in steps]
    return any(changes)


def _fold_sizes(node: Node) -> Sequence[str] | None:
    """IREE takes a value of unknown rank for a scalar. ONNX infers more from literal sizes."""
    if node.op not in ("Expand", "Reshape", "Slice", "Split") or node.has_rank(node.outputs[0]):
        return None
    x, *sizes = node.inputs
    computed = [n for n in sizes if (source := node.producer(n)) and source.op != "Constant"]
    known = {n: value for n in computed if (value := node.values.constant(n)) is not None}
    return node.again(x, *(known.get(n, n) for n in sizes)) if known else None


def _by_op(node: Node) -> Sequence[str] | None:
    return _BY_OP[node.op](node) if node.op in _BY_OP else None


def _rewrite(graph: Any, values: Values, step: Repair) -> bool:
    nodes, is_changed = [], False
    for proto in graph.node:
        node = Node(proto, values)
        results = step(node) if proto.domain in DOMAINS else None
        if results is None:
            nodes.append(proto)
            continue
        for result, name in zip(results, node.outputs):
            if name:
                node.emit("Identity", [result], [name])
        typed = (name for new in node.built for name in new.output if name in values.types)
        infos = [helper.make_value_info(x, values.types[x]) for x in typed if x not in node.outputs]
        graph.value_info.extend(infos)
        nodes += node.built
        is_changed = True
    if is_changed:
        del graph.node[:]
        graph.node.extend(nodes)
    return is_changed
