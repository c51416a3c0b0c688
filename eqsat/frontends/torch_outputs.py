"""Gives a graph's outputs the strides and the aliasing that they have in eager PyTorch.

A program returns fresh contiguous arrays. So it computes only the *sources* of the outputs, each in
the order in which eager lays it out, and PyTorch then takes the views of them.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from eqsat.frontends.torch_symbols import SYMBOLIC, Resolve
from eqsat.ir.attributes import inverse

_aten = torch.ops.aten
_MAY_OVERLAP = (_aten.as_strided.default, _aten.expand.default, _aten.unfold.default)


class Outputs:
    def __init__(self, graph: Any) -> None:
        self._inputs = {node: k for k, node in enumerate(graph.find_nodes(op="placeholder"))}
        self._returned = list(graph.output_node().args[0])
        chains = [_views(x) for x in dict.fromkeys(self._returned) if isinstance(x, Node)]
        sharers = Counter(chain[0] for chain in chains)
        sources = (
            chain[0] if sharers[chain[0]] > 1 else _last_without_overlap(chain)
            for chain in chains
            if chain[0] not in self._inputs
        )
        self.sources = {node: _memory_order(node.meta["val"]) for node in sources}
        """Each node that the program computes, with the order of its axes in memory."""

    def assemble(self, computed: Sequence[Any], args: Sequence[Any], resolve: Resolve) -> list[Any]:
        known = {
            node: _laid_out(x, order, node.meta["val"], resolve) if torch.is_tensor(x) else x
            for (node, order), x in zip(self.sources.items(), computed)
        }

        def value(node: Node) -> Any:
            if node in self._inputs:
                return args[self._inputs[node]]
            if node not in known and isinstance(node.meta["val"], SYMBOLIC):
                return resolve(node.meta["val"])
            if node not in known:
                operands, named = torch.fx.node.map_arg((node.args, node.kwargs), value)
                known[node] = node.target(*operands, **named)
            return known[node]

        return [value(x) if isinstance(x, Node) else x for x in self._returned]


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _views(node: Node) -> list[Node]:
    """The node that owns the memory, and the views that lead from it to `node`."""
    chain = [node]
    while is_view(chain[-1]):
        chain.append(chain[-1].args[0])
    return chain[::-1]


def _last_without_overlap(chain: list[Node]) -> Node:
    """Where nothing else sees the memory, only the elements in view need be computed."""
    overlapping = (k for k, node in enumerate(chain) if k and node.target in _MAY_OVERLAP)
    return chain[next(overlapping, len(chain)) - 1]


def _memory_order(like: Any) -> tuple[int, ...]:
    if not torch.is_tensor(like):
        return ()
    strides = [n if isinstance(n, int) else n.node.hint or 0 for n in like.stride()]
    return tuple(sorted(range(like.dim()), key=lambda axis: -strides[axis]))


def _laid_out(x: Any, order: tuple[int, ...], like: Any, resolve: Resolve) -> Any:
    x = x if x.dtype is like.dtype else x.view(like.dtype)  # The program has no unsigned types.
    strides, offset = tuple(map(resolve, like.stride())), resolve(like.storage_offset())
    if (strides, offset) == (x.stride(), 0) and order == tuple(sorted(order)):
        return x
    x = x.permute(list(inverse(order)))
    shape = x.shape
    if not offset and all(n == 1 or a == b for n, a, b in zip(shape, x.stride(), strides)):
        return x.as_strided(shape, strides).detach()
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides)) if x.numel() else 0
    return x.new_zeros(offset + span).as_strided(shape, strides, offset).copy_(x).detach()
