"""Turns placed tensors into nests, each with the values that are fused into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box
from eqsat.ir.scalar import Scalar
from eqsat.ir.tensor import Tensor
from eqsat.loops.buffers import Buffer, buffer
from eqsat.loops.kernel import HostCall
from eqsat.loops.nest import Nest
from eqsat.loops.values import load
from eqsat.schedule.copies import with_copies
from eqsat.schedule.decisions import Decider, Decisions
from eqsat.schedule.elements import Element
from eqsat.schedule.graph import Graph
from eqsat.schedule.layout import arrange
from eqsat.schedule.placement import Placement
from eqsat.schedule.split import split_reductions
from eqsat.schedule.uses import Use, whole

Step = Nest | HostCall


@dataclass(frozen=True, eq=False)
class Nests:
    steps: list[Step]
    """In an order that they can run in."""
    computed: dict[str, list[Tensor]]
    """For each stored value, the tensors that its nests compute."""
    decisions: Decisions
    may_be_local: set[str]
    """The stored values that could be."""


def written(step: Step) -> Buffer:
    return step.result if isinstance(step, HostCall) else step.store.buffer


def sources(step: Step) -> list[Buffer]:
    return list(step.operands) if isinstance(step, HostCall) else [a.buffer for a in step.loads]


def nests_of(graph: Graph, decisions: Decisions) -> Nests:
    builder = _Builder(graph, decisions)
    steps = [step for x in graph.order for step in builder.steps(x)]
    for result in graph.results:
        if result.name not in graph.tensors and result.size != 0:
            source = builder.buffers[result.tensor].at(sizes.positions(result.tensor.shape))
            steps.append(arrange(result, load(source), decisions.about(result.name)))
    kept = {*graph.results, *(builder.buffers[x] for x in graph.outputs)}
    return Nests(_live(steps, kept), builder.computed(), decisions, builder.placement.may_be_local)


class _Builder:
    def __init__(self, graph: Graph, decisions: Decisions) -> None:
        self.graph, self.decisions = graph, decisions
        self.placement = Placement(graph, decisions)
        self.buffers = dict(graph.inputs)
        self.values: dict[tuple[Tensor, Use], Scalar] = {}

    def steps(self, x: Tensor) -> Iterator[Step]:
        """What stores `x`, if anything does. Its operands must have been asked for."""
        placement = self.placement
        if x in placement.stored:
            own = self.graph.outputs.get(x) or buffer(self.graph.names[x], "temporary", x)
            self.buffers[x] = own
            yield from self._fill(x, own) if own.size != 0 else ()
        for use in placement.uses[x]:
            if x in self.buffers:
                self.values[x, use] = load(self.buffers[x].at(use.at, use.guards))
            else:
                self.values[x, use] = self._element(x, use)

    def computed(self) -> dict[str, list[Tensor]]:
        names, placement = self.graph.names, self.placement
        owners = {piece.x: x for x, pieces in placement.pieces.items() for piece in pieces}
        found = defaultdict(list)
        for x in self.graph.order:
            roots = [use.root for use in placement.wanted.get(x, ())] or [x] * (
                x in placement.stored
            )
            for root in dict.fromkeys(roots):
                found[names[root if root in placement.stored else owners[root]]].append(x)
        return dict(found)

    def _fill(self, x: Tensor, own: Buffer) -> Iterator[Step]:
        if self.placement.is_called(x):
            yield HostCall(x, tuple(self.buffers[y] for y in x.operands), own)
        elif x in self.placement.pieces:
            for k, (y, box) in enumerate(self.placement.pieces[x]):
                decide = self.decisions.unrecorded(f"{own.name}.{k}")
                yield from self._nests(own, self.values[y, whole(y)], decide, box)
        else:
            decide = self.decisions.about(own.name)
            yield from self._nests(own, self._element(x, whole(x)), decide, None)

    def _nests(self, own: Buffer, value: Scalar, decide: Decider, box: Box | None) -> list[Nest]:
        is_free = own.role == "temporary" and not box and own.tensor not in self.placement.called
        nest = arrange(own, value, decide, box, is_free)
        self.buffers[own.tensor] = nest.store.buffer
        *partials, last = split_reductions(nest, decide)
        deciders = [*(decide.decisions.about(partial.name) for partial in partials), decide]
        return [n for pair in zip([*partials, last], deciders) for n in with_copies(*pair)]

    def _element(self, x: Tensor, use: Use) -> Scalar:
        operands = [
            scalar.const(0, y.dtype) if wanted is None else self.values[y, wanted]
            for y, wanted in zip(x.operands, self.placement.wanted[x][use])
        ]
        return x.element(Element(x, use), *operands)


def _live(steps: list[Step], wanted: set[Buffer]) -> list[Step]:
    """Drop the nests whose only readers turned out to lie wholly in padding."""
    kept = []
    for step in reversed(steps):
        if written(step) in wanted:
            kept.append(step)
            wanted.update(sources(step))
    return kept[::-1]
