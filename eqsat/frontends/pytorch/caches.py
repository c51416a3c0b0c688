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
    axes = {_source(x).name: axis for x, axis in caches}
    lengths = [x.meta["example_value"].shape[axis] for x, axis in caches]
    lengths, is_stale = [n for n in lengths if isinstance(n, int)], False
    # A mask has the cache's length as its last axis, and the cache's owner may note it.
    for name, entry in seen.items():
        if isinstance(entry.size, tuple) and entry.size:
            axis = axes.get(name, -1) % len(entry.size)
            if entry.size[axis] in lengths:
                entry.size, is_stale = replaced(entry.size, axis, pgo.auto_dynamic), True
        elif entry.scalar in lengths:
            entry.scalar, is_stale = pgo.auto_dynamic, True
    if is_stale:
        raise TensorifyScalarRestartAnalysis  # It is the one restart that a back end may ask for.


def _source(node: Node) -> Any:
    return node.meta["grapharg"].source if node.op == "placeholder" else None


def _caches(graph: Any, stored: Collection[str]) -> Iterator[tuple[Node, int]]:
    """The attributes that are appended to, or written at positions, each with that axis."""
    output = graph.output_node()
    for node in graph.nodes:
        if node.target is torch.cat and output in node.users:
            given = dict(zip(("tensors", "dim"), node.args)) | node.kwargs
            x, axis = given["tensors"][0], given.get("dim", 0)
            is_cache = getattr(_source(x), "member", None) in stored
        elif node.op == "call_method" and node.target == "index_copy_":
            given = dict(zip(("self", "dim"), node.args)) | node.kwargs
            x, axis = given["self"], given["dim"]
            is_cache = hasattr(_source(x), "member")
        else:
            continue
        if is_cache and isinstance(axis, int) and x.meta["example_value"].dim() > 1:
            yield x, axis
