"""Corrects the strides that PyTorch's tracing predicts, where they are not eager's."""

from __future__ import annotations

from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import compute_elementwise_output_strides
from torch.fx import Node

_aten = torch.ops.aten


def correct_strides(graph: Any) -> None:
    """Tracing spells some elementwise ops in several, and so follows the wrong operand's layout."""
    changed: set[Node] = set()
    with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
        for node in (node for node in graph.nodes if node.op == "call_function"):
            traced = like = node.meta.get("val")
            if not changed.isdisjoint(node.all_input_nodes):
                like = _traced_again(node)
            # In eager, masked_fill writes to a contiguous copy.
            if is_elementwise(node.target) and "masked_fill" not in str(node.target):
                like = _in_operands_order(node, like)
            if like is not traced:
                node.meta["val"] = like
                changed.add(node)


def is_elementwise(op: Any) -> bool:
    is_tagged = torch.Tag.pointwise in getattr(op, "tags", ())
    return (is_tagged and op is not _aten.clone.default) or op is _aten.floor_divide.default


def _traced_again(node: Node) -> Any:
    args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda x: x.meta["val"])
    if node.target is _aten.view.default:  # It was a reshape, which copies where it must.
        reshaped = args[0].reshape(args[1])
        if not torch._C._is_alias_of(reshaped, args[0]):
            node.target = _aten.view_copy.default
        return reshaped
    return node.target(*args, **kwargs)


def _in_operands_order(node: Node, like: Any) -> Any:
    operands = [x for x in (x.meta["val"] for x in node.all_input_nodes) if torch.is_tensor(x)]
    if len(operands) < 2 or not torch.is_tensor(like) or all(x.is_contiguous() for x in operands):
        return like
    strides = compute_elementwise_output_strides(*(x.expand(like.shape) for x in operands))
    is_same = all(n == 1 or a == b for n, a, b in zip(like.shape, like.stride(), strides))
    return like if is_same else like.new_empty_strided(like.shape, strides)
