"""Edits the graph that Dynamo captured, before PyTorch traces it into ATen ops."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional

_library = torch.library.Library("eqsat", "FRAGMENT")
_library.define(
    "interpolate_uint8(Tensor input, SymInt[]? size, float[]? scale_factor, str mode, "
    "bool? align_corners, bool? recompute_scale_factor, bool antialias) -> Tensor"
)
_library.impl("interpolate_uint8", functional.interpolate, "CompositeExplicitAutograd")
_interpolate = torch.ops.eqsat.interpolate_uint8.default
"""Tracing would spell it in ops that round otherwise. Under this name it stays whole."""


def keep_eager_behaviour(module: Any) -> None:
    """Where its ATen ops would lose a check, an alias or a rounding."""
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
        elif node.target is functional.interpolate:
            given, like = _arguments(node), node.meta["example_value"]
            if like.dtype is torch.uint8 and not given["mode"].startswith("nearest"):
                for name in "size", "scale_factor":
                    if not isinstance(given[name], list | tuple | None):
                        given[name] = [given[name]] * (like.dim() - 2)
                node.target, node.args, node.kwargs = _interpolate, tuple(given.values()), {}
    module.recompile()


def _require_classes(index: Any, count: Any) -> None:
    outside = index < 0 if count == -1 else (index < 0) | (index >= count)
    torch._assert_async(~outside.any(), "an index is out of bounds in one_hot")


def _arguments(node: Node) -> dict[str, Any]:
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments
