"""Builds what a call runs: our programs, with PyTorch's views and eager ops around them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Node

from eqsat.frontends.options import Options
from eqsat.frontends.pytorch.layouts import is_packed, laid_out, memory_order
from eqsat.frontends.pytorch.parts import Interface, part_for
from eqsat.frontends.pytorch.reading import Reader
from eqsat.frontends.pytorch.stages import SIZE_OPS, Stages

_aten = torch.ops.aten


class Assembly:
    def __init__(self, stages: Stages, options: Options, frozen: Collection[Node]) -> None:
        self._stages, self._options, self._frozen = stages, options, frozen
        self._graph = torch.fx.Graph()
        self._copies: dict[Node, Any] = {}

    def function(self, module: Any) -> Callable[..., Any]:
        stages = self._stages
        for node in stages.graph.find_nodes(op="placeholder"):
            self._copy(node)
        updates = self._take_updates()
        for stage in range(stages.last + 1):
            self._add_program(stage, updates if stage == stages.last else [])
            for node in (node for node, k in stages.eager.items() if k == stage):
                self._copy(node)
        for node in (*stages.writes, stages.graph.output_node()):
            self._copy(node)
        forward: Callable[..., Any] = torch.fx.GraphModule(module, self._graph).forward
        return forward

    def _take_updates(self) -> list[Node]:
        """The writes that the last program makes itself, in the memory of its inputs."""
        stages = self._stages

        def is_last_copy(node: Node) -> bool:
            if node.target is not _aten.copy_.default or node.args[0].op != "placeholder":
                return False
            old, new = (x.meta["val"] for x in node.args[:2])
            is_alike = old.dtype is new.dtype and str(old.shape) == str(new.shape)
            return is_alike and stages.compiled.get(stages.owner(node.args[1])) == stages.last

        # Any other write may read an input, which must not have changed by then.
        if not all(map(is_last_copy, stages.writes)):
            return []
        updates, stages.writes = stages.writes, []
        self._copies |= {node: self._copy(node.args[0]) for node in updates}
        return updates

    def _add_program(self, stage: int, updates: list[Node]) -> None:
        results, reader = self._stages.results(stage), Reader(self._stages.sources)
        nodes = self._stages.nodes(stage, [*results, *(node.args[1] for node in updates)])
        if not nodes:
            return
        for node in nodes:
            reader.read(node)
        wanted = [(node, node) for node in results] + [node.args[:2] for node in updates]
        orders = [memory_order(home.meta["val"]) for home, _ in wanted]
        homes = [node.args[0] for node in updates]
        program, inputs = reader.program([(x, o) for (_, x), o in zip(wanted, orders)], homes)
        sources = [x.source for x in inputs]
        interface = Interface(
            tuple(x.order for x in inputs),
            tuple(orders[: len(results)]),
            tuple(map(sources.index, homes)),
            frozenset(k for k, x in enumerate(sources) if x in self._frozen),
        )
        args = tuple(self._copy(x) if isinstance(x, Node) else self._computed(x) for x in sources)
        call = self._graph.call_function(part_for(program, interface, self._options), args)
        for k, node in enumerate(results):
            made, like = self._graph.call_function(operator.getitem, (call, k)), node.meta["val"]
            if not is_packed(like):
                layout = list(map(self._size, like.stride())), self._size(like.storage_offset())
                made = self._graph.call_function(laid_out, (made, *layout))
            self._copies[node] = made

    def _size(self, n: Any) -> Any:
        return n if isinstance(n, int) else self._computed(n.node.expr)

    def _computed(self, expression: Any) -> Any:
        return self._stages.sources.computed(expression, self._graph, self._copy)

    def _copy(self, node: Node) -> Any:
        if node not in self._copies and node.target in SIZE_OPS:
            self._copies[node] = self._size(node.meta["val"])
        elif node not in self._copies:
            self._copies[node] = made = self._graph.node_copy(node, self._copy)
            if node.target in (_aten.view.default, _aten._unsafe_view.default):
                # An eager op may give other strides than tracing said, and so forbid a view.
                made.target = _aten.reshape.default
        return self._copies[node]
