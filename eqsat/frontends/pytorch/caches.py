"""Makes the length of a cache symbolic from the start, as for the keys and values of a decoder.

Dynamo would compile for its first length, and make it symbolic only on seeing a second.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch._dynamo import pgo, symbolic_convert
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch.fx import Node

from eqsat.ir.attributes import replaced


def expect_other_lengths(module: Any) -> None:
    """If Dynamo's graph has a cache of fixed length, have the frame traced again without that."""
    frame = getattr(symbolic_convert.tls, "current_tx", None)
    if frame is None or not torch._dynamo.config.automatic_dynamic_shapes:
        return
    seen = pgo.get_code_state()[pgo.CodeId.make(frame.f_code, frame.closure)].automatic_dynamic
    stores = frame.output.side_effects.store_attr_mutations.values()
    caches = list(_caches(module.graph, {name for names in stores for name in names}))
    lengths = [x.meta["example_value"].shape[axis] for x, axis in caches]
    lengths = [n for n in lengths if isinstance(n, int)]
    axes = {_source(x).name: axis for x, axis in caches if x.op == "placeholder"}
    is_stale = False
    for name, entry in seen.items():
        if name in axes and isinstance(entry.size, tuple) and entry.size[axes[name]] in lengths:
            entry.size, is_stale = replaced(entry.size, axes[name], pgo.auto_dynamic), True
        elif entry.scalar in lengths:  # The cache's owner may note its length.
            entry.scalar, is_stale = pgo.auto_dynamic, True
    if is_stale:
        raise TensorifyScalarRestartAnalysis  # It is the one restart that a back end may ask for.


def _source(node: Node) -> Any:
    return node.meta["grapharg"].source if node.op == "placeholder" else None


def _caches(graph: Any, stored: Collection[str]) -> Iterator[tuple[Node, int]]:
    """The attributes that are appended to, or written at positions, each with that axis."""
    output = graph.output_node()
    for node in graph.find_nodes(op="call_function", target=torch.cat):
        given = dict(zip(("tensors", "dim"), node.args)) | node.kwargs
        old, axis = given["tensors"][0], given.get("dim", 0)
        is_replaced = getattr(_source(old), "member", None) in stored and output in node.users
        if is_replaced and isinstance(axis, int) and old.meta["example_value"].numel():
            yield old, axis % old.meta["example_value"].dim()
    for node in graph.find_nodes(op="call_method", target="index_copy_"):
        given = dict(zip(("self", "dim"), node.args)) | node.kwargs
        cache, axis = given["self"], given["dim"]
        is_kept = hasattr(_source(cache), "member") or (stored and output in cache.users)
        if is_kept and isinstance(axis, int) and cache.meta["example_value"].dim():
            yield cache, axis % cache.meta["example_value"].dim()
