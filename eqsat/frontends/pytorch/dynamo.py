"""Edits the graph that Dynamo captured, before PyTorch traces it into ATen ops."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional


def keep_eager_behaviour(module: Any) -> None:
    """Where its ATen ops would lose a check or an alias."""
    for node in list(module.graph.nodes):
        if node.target is functional.one_hot:
            given = dict(zip(("input", "num_classes"), node.args)) | node.kwargs
            with module.graph.inserting_before(node):
                classes = given["input"], given.get("num_classes", -1)
                module.graph.call_function(_require_classes, classes)
        elif node.target is functional.dropout:
            given = _arguments(node)
            if not given["training"] or given["p"] == 0:
                node.replace_all_uses_with(given["input"])
                module.graph.erase_node(node)
    module.recompile()


def _require_classes(index: Any, count: Any) -> None:
    outside = index < 0 if count == -1 else (index < 0) | (index >= count)
    torch._assert_async(~outside.any(), "an index is out of bounds in one_hot")


def _arguments(node: Node) -> dict[str, Any]:
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments
