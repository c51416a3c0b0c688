"""Orders a program's steps so that no version of a memory is read after it is overwritten.

Its readers go first where they can. Those that cannot are given a copy.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from eqsat.ir import sizes
from eqsat.ir.attributes import Span, omit, unit_axes
from eqsat.ir.closed import Closed
from eqsat.ir.graph import postorder
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor
from eqsat.loops.buffers import Buffer
from eqsat.loops.nest import Nest
from eqsat.schedule.placement import Placement
from eqsat.schedule.steps import Step, sources, with_sources
from eqsat.schedule.versions import Update, taken_operands

_DEEPEST = 50
"""How many updates may wait for one another's readers."""

Copier = Callable[[Buffer, str], tuple[Nest, Buffer]]
"""From a buffer and a name, to a nest that copies it and the copy."""


def positions_in(x: Update) -> Shape:
    """Where each point of an update's nest writes."""
    return tuple(map(Span.at, x.box, sizes.positions(x.box.shape)))


def overlapping_reads(placement: Placement, reader: Tensor, version: Tensor, x: Update) -> bool:
    """Whether `reader` may load an element of `version` that `x` overwrites.

    An update may read the very element that it is about to write.
    """
    if reader is x and all(n == 1 for n in x.box.shape):
        return False
    theirs, own = unit_axes(version.shape), unit_axes(x.shape)
    if reader not in placement.wanted or omit(version.shape, theirs) != omit(x.shape, own):
        return True
    for use in placement.uses[version]:
        at = omit(use.at, theirs)
        if use.root is reader and not (reader is x and at == omit(positions_in(x), own)):
            spans = zip(at, x.box.without(own))
            if not any(_lies_outside(index, span) for index, span in spans):
                return True
    return False


def _lies_outside(index: sizes.Size, span: Span) -> bool:
    is_after = sizes.at_most(span.at(span.size - 1) + 1, index)
    return is_after or sizes.at_most(index + 1, span.start)


class Sequencer:
    def __init__(
        self,
        placement: Placement,
        made: Mapping[Tensor, Sequence[Step]],
        buffers: Mapping[Tensor, Buffer],
        copier: Copier,
    ) -> None:
        self.placement, self.graph = placement, placement.graph
        self.made, self.buffers, self.copier = dict(made), buffers, copier
        self.steps: list[Step] = []
        self._done: set[Tensor] = set(self.graph.inputs)
        self._waiting: set[Tensor] = set()
        self._readers: dict[Tensor, dict[tuple[Tensor, Tensor], None]] = defaultdict(dict)
        """For each memory, who is yet to read which version."""
        versions = {buffers[x]: x for x in self.graph.memories if x in buffers}
        for x, steps in made.items():
            for version in (versions[b] for s in steps for b in sources(s) if b in versions):
                self._readers[self.graph.memories[version]][x, version] = None
        for x in self.graph.order:
            self._emit(x)

    def _emit(self, x: Tensor) -> None:
        if x in self._done:
            return
        overwritten = list(_overwritten(x))
        self._waiting.add(x)
        for old in overwritten if len(self._waiting) < _DEEPEST else ():
            for reader, _ in self._in_the_way(x, old):
                needs = postorder([reader], lambda y: () if y in self._done else y.operands)
                for y in needs if self._waiting.isdisjoint(needs) else ():
                    self._emit(y)
        for k, old in enumerate(overwritten):
            self._spare(x, old, f"{self.graph.names[x]}.old{k}")
        self._waiting.remove(x)
        self._done.add(x)
        self.steps += self.made.get(x, ())

    def _spare(self, x: Tensor, old: Tensor, name: str) -> None:
        if late := self._in_the_way(x, old):
            nest, copy = self.copier(self.buffers[old], name)
            self.steps.append(nest)
            for reader, version in late:
                new = {self.buffers[version]: copy}
                self.made[reader] = [with_sources(step, new) for step in self.made[reader]]
                del self._readers[self.graph.memories[old]][reader, version]

    def _in_the_way(self, x: Tensor, old: Tensor) -> list[tuple[Tensor, Tensor]]:
        """An update's own loads are not among them, since its nests are built to be safe."""
        memory = self.graph.memories[old]
        self._readers[memory] = {p: None for p in self._readers[memory] if p[0] not in self._done}
        return [
            (reader, version)
            for reader, version in self._readers[memory]
            if version in self._done
            and (
                not isinstance(x, Update)
                or (reader is not x and overlapping_reads(self.placement, reader, version, x))
            )
        ]


def _overwritten(x: Tensor) -> Iterator[Tensor]:
    if isinstance(x, Update):
        yield x.old
    elif isinstance(x, Closed):
        yield from (x.operands[k] for k in taken_operands(x) if k is not None)
