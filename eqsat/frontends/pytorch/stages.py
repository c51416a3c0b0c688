"""Decides which nodes of a graph PyTorch runs, and in which program each of the others is."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree

from eqsat.frontends.pytorch.draws import separate_draws
from eqsat.frontends.pytorch.layouts import is_view
from eqsat.frontends.pytorch.reading import Reader, is_number
from eqsat.frontends.pytorch.symbols import Sources

_aten = torch.ops.aten
SIZE_OPS = (_aten.sym_size.int, _aten.sym_numel.default, _aten.sym_stride.int)
SIZE_OPS += (_aten.sym_storage_offset.default,)  # type: ignore[assignment]
_MAY_OVERLAP = (_aten.expand.default, _aten.unfold.default)


class Stages:
    """Stage `k` is a program, and then some of PyTorch's ops. Stage 0 has no program.

    An eager op runs as soon as it can, in eager's order, and a compiled op as late as it can. A
    view belongs to no stage: whoever needs it takes it from the tensor that owns the memory.
    """

    def __init__(self, graph: Any) -> None:
        self.graph, self.sources = graph, Sources()
        self.eager: dict[Node, int] = {}
        self.compiled: dict[Node, float] = {}
        """The stage is infinite for a node that nothing needs."""
        self.views: set[Node] = set()
        self.writes: list[Node] = []
        """The ops that update the inputs, which come last."""
        self.lacking: dict[str, str] = {}
        """The ops that are left to PyTorch for want of a reading, each with any further reason."""
        self._sort(separate_draws(graph))
        self._place_eager_ops()
        self.last = max(self.eager.values(), default=0) + 1
        self._place_compiled_ops()

    def _sort(self, drawn: set[Node]) -> None:
        for node in self.graph.find_nodes(op="placeholder"):
            self.sources.add(node)
        reader = Reader(self.sources)
        for node in (node for node in self.graph.nodes if node.op == "call_function"):
            if node.target in SIZE_OPS:
                continue
            if getattr(getattr(node.target, "_schema", None), "is_mutable", False):
                self.writes.append(node)
                continue
            is_part = node.target is operator.getitem and node.args[0] in self.eager
            if not (is_part or node in drawn or _is_about_numbers(node)):
                try:
                    reader.read(node)
                except Exception as error:  # PyTorch's decompositions raise what they like.
                    if not is_view(node):
                        self.lacking.setdefault(_name(node), str(error).partition("\n")[0])
                else:
                    if is_view(node):
                        self.views.add(node)
                    else:
                        self.compiled[node] = math.inf
                    continue
            self.eager[node] = 0
            self.sources.add(node)

    def _place_eager_ops(self) -> None:
        after: dict[Node, int] = {}
        """The stage of the last eager op that each node depends on."""
        latest = 0
        for node in self.graph.nodes:
            inputs = node.all_input_nodes
            after[node] = max((after[x] for x in inputs), default=0)
            if node in self.eager:
                stage = max(
                    (after[x] + (self.owner(x) in self.compiled) for x in inputs), default=0
                )
                if not (node.target is operator.getitem or is_number(node) or is_view(node)):
                    latest = stage = max(stage, latest)
                after[node] = self.eager[node] = stage

    def _place_compiled_ops(self) -> None:
        needed: dict[Node, float] = {}
        for node in reversed(self.graph.nodes):
            is_assert = node in self.compiled and node.meta.get("val") is None
            if node in self.eager:
                needed[node] = self.eager[node]
            elif node.op == "output" or node in self.writes or is_assert:
                needed[node] = self.last
            else:
                users = (user for user in node.users if user.target not in SIZE_OPS)
                needed[node] = min((needed[user] for user in users), default=math.inf)
        for node in self.compiled:
            is_part = node.target is operator.getitem
            self.compiled[node] = self.compiled[node.args[0]] if is_part else needed[node]

    def _chain(self, node: Node) -> list[Node]:
        """The node that owns the memory, and the views that lead from it to `node`."""
        chain = [node]
        while chain[-1] in self.views:
            chain.append(chain[-1].args[0])
        return chain[::-1]

    def owner(self, node: Node) -> Node:
        return self._chain(node)[0]

    def nodes(self, stage: int, results: list[Node]) -> list[Node]:
        """What the program of a stage reads, in order."""
        own = {node for node, k in self.compiled.items() if k == stage}
        used = [*results, *(x for node in own for x in node.all_input_nodes)]
        own.update(view for x in used for view in self._chain(x)[1:])
        return [node for node in self.graph.nodes if node in own]

    def results(self, stage: int) -> list[Node]:
        """The tensors that the program of a stage must give."""
        chains = [self._chain(x) for x in dict.fromkeys(self._used_after(stage))]
        sharers = Counter(chain[0] for chain in chains)
        found = (
            chain[0] if sharers[chain[0]] > 1 else _last_without_overlap(chain)
            for chain in chains
            if self.compiled.get(chain[0]) == stage
        )
        return list(dict.fromkeys(found))

    def _used_after(self, stage: int) -> Iterator[Node]:
        for node in (*self.eager, *self.writes, self.graph.output_node()):
            # A view that we cannot read, such as `as_strided`, may look at all the memory.
            yield from map(self.owner, node.all_input_nodes) if is_view(node) else ()
            yield from node.all_input_nodes
        for node, k in self.compiled.items():
            yield from map(self.owner, node.all_input_nodes) if stage < k < math.inf else ()


def _name(node: Node) -> str:
    is_wrapped = node.target is torch.ops.higher_order.with_effects
    return str(node.args[1] if is_wrapped else node.target)


def _is_about_numbers(node: Node) -> bool:
    """It gives a Python number, or checks some."""
    values = [x.meta.get("val") for x in (node, *node.all_input_nodes)]
    return is_number(node) or not any(map(torch.is_tensor, _pytree.tree_leaves(values)))


def _last_without_overlap(chain: list[Node]) -> Node:
    """Where nothing else sees the memory, only the elements in view need be computed."""
    overlapping = (k for k, node in enumerate(chain) if k and node.target in _MAY_OVERLAP)
    return chain[next(overlapping, len(chain)) - 1]
