"""Turns placed tensors into nests, each with the values that are fused into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box
from eqsat.ir.closed import Closed
from eqsat.ir.control import Yielded
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Scalar
from eqsat.ir.scans import Unwritten
from eqsat.ir.tensor import Tensor
from eqsat.loops.buffers import Buffer, buffer
from eqsat.loops.kernel import HostCall
from eqsat.loops.nest import Nest
from eqsat.loops.values import Load, load
from eqsat.schedule.copies import with_copies
from eqsat.schedule.decisions import Decider, Decisions
from eqsat.schedule.elements import Element
from eqsat.schedule.graph import Graph
from eqsat.schedule.layout import arrange
from eqsat.schedule.placement import Placement
from eqsat.schedule.sequence import Sequencer, overlapping_reads
from eqsat.schedule.split import split_reductions
from eqsat.schedule.steps import BodyCall, Step, sources, written
from eqsat.schedule.uses import Use, whole
from eqsat.schedule.versions import Fresh, Update, taken_operands


@dataclass(frozen=True, eq=False)
class Nests:
    steps: list[Step]
    """In an order that they can run in."""
    computed: dict[str, list[Tensor]]
    """For each stored value, the tensors that its nests compute."""
    decisions: Decisions
    may_be_local: set[str]
    """The stored values that could be."""
    overwrites: dict[Buffer, Buffer]
    """For each version of a memory but the first, the one before it."""
    memories: dict[Buffer, Tensor]
    """What each version's memory is known by."""


def nests_of(graph: Graph, decisions: Decisions) -> Nests:
    builder = _Builder(graph, decisions)
    made = {x: list(builder.steps(x)) for x in graph.order}
    steps = [step for own in made.values() for step in own]
    if graph.memories:
        steps = Sequencer(builder.placement, made, builder.buffers, builder.copied).steps
    for result in graph.results:
        if result.name not in graph.tensors and result.size != 0:
            source = builder.buffers[result.tensor].at(sizes.positions(result.tensor.shape))
            steps.append(arrange(result, load(source), decisions.about(result.name)))
    kept = {*graph.results, *(builder.buffers[x] for x in graph.outputs)}
    live, local = _live(steps, kept, builder.overwrites), builder.placement.may_be_local
    memories = {builder.buffers[x]: y for x, y in graph.memories.items() if x in builder.buffers}
    return Nests(live, builder.computed(), decisions, local, builder.overwrites, memories)


class _Builder:
    def __init__(self, graph: Graph, decisions: Decisions) -> None:
        self.graph, self.decisions = graph, decisions
        self.placement = Placement(graph, decisions)
        self.buffers = dict(graph.inputs)
        self.values: dict[tuple[Tensor, Use], Scalar] = {}
        self.overwrites: dict[Buffer, Buffer] = {}

    def steps(self, x: Tensor) -> Iterator[Step]:
        """What stores `x`, if anything does. Its operands must have been asked for."""
        placement = self.placement
        if isinstance(x, Closed):
            yield self._body_call(x)
        elif x in placement.stored and not isinstance(x, Yielded):
            self.buffers[x] = own = self._buffer(x, self.graph.names[x])
            is_blank = isinstance(x, Fresh) and isinstance(x.x, Unwritten)
            yield from self._fill(x, own) if own.size != 0 and not is_blank else ()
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

    def copied(self, source: Buffer, name: str) -> tuple[Nest, Buffer]:
        copy = buffer(name, "temporary", source.tensor)
        value = load(source.at(sizes.positions(source.tensor.shape)))
        return arrange(copy, value, self.decisions.unrecorded(name)), copy

    def _buffer(self, x: Tensor, name: str) -> Buffer:
        return self.graph.outputs.get(x) or buffer(name, "temporary", x)

    def _body_call(self, x: Closed) -> BodyCall:
        name, results = self.graph.names[x], []
        operands: list[Buffer | None] = [self.buffers[y] for y in x.operands]
        for position, (y, k) in enumerate(zip(x.form.bodies[0], taken_operands(x))):
            output = Yielded(x, position, y.type)
            own = self._buffer(output, self.graph.names.get(output, f"{name}.{position}"))
            self.buffers[output] = own
            results.append(own)
            if k is not None:
                self.overwrites[own], operands[k] = self.buffers[x.operands[k]], None
        return BodyCall(x, name, tuple(operands), tuple(results))

    def _update(self, x: Update, own: Buffer) -> Iterator[Step]:
        """Where it would overwrite what it has yet to read, the new part is computed aside."""
        self.overwrites[own], memories = self.buffers[x.old], self.graph.memories
        value, decide = self._element(x, whole(x)), self.decisions.about(own.name)
        read = {s.buffer for s in scalar.walk([value]) if isinstance(s, Load)}
        leaves = postorder([x.x], lambda y: () if y in self.buffers else y.operands)
        versions = (y for y in leaves if memories.get(y) is memories[x] and self.buffers[y] in read)
        if any(overlapping_reads(self.placement, x, y, x) for y in versions):
            aside = buffer(f"{own.name}.new", "temporary", Fresh(x.x, -1))
            yield from self._nests(aside, value, self.decisions.about(aside.name), None)
            value = load(self.buffers[aside.tensor].at(sizes.positions(x.x.shape)))
        yield from self._nests(own, value, decide, x.box)

    def _fill(self, x: Tensor, own: Buffer) -> Iterator[Step]:
        if self.placement.is_called(x):
            yield HostCall(x, tuple(self.buffers[y] for y in x.operands), own)
        elif isinstance(x, Update):
            yield from self._update(x, own)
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


def _live(steps: list[Step], wanted: set[Buffer], overwrites: dict[Buffer, Buffer]) -> list[Step]:
    """Drop the nests whose only readers turned out to lie wholly in padding."""
    kept = []
    for step in reversed(steps):
        if not wanted.isdisjoint(written(step)):
            kept.append(step)
            wanted.update(sources(step), (overwrites.get(b, b) for b in written(step)))
    return kept[::-1]
