"""Respells the ONNX nodes that IREE would lower wrongly, in ops that it lowers correctly."""

from __future__ import annotations

from typing import Any

from onnx import helper

from eqsat.mlir.onnx_repairs import indexing, numbers, quantized, unsigned
from eqsat.mlir.onnx_repairs.graphs import DOMAINS, Node, Repair, Values, graphs

_BY_OP: dict[str, Repair] = indexing.REPAIRS | numbers.REPAIRS | quantized.REPAIRS


def repair(model: Any) -> bool:
    """Edit a model whose types are inferred, and say whether it has new values to infer."""
    values, is_changed = Values(model), False
    for graph in list(graphs(model.graph)):
        for node in graph.node:  # Messages about a node give its name.
            node.name = f"the {node.op_type} node {node.name or ', '.join(node.output[:1])}"
        for step in unsigned.widen, _by_op:
            is_changed |= _rewrite(graph, values, step)
    return is_changed


def _by_op(node: Node) -> Any:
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
