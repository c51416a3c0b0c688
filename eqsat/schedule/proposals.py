"""Proposals: changes of one choice that are worth a try, and the kernels that each alters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from eqsat.ir.tensor import Tensor
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel
from eqsat.schedule.decisions import Offer
from eqsat.schedule.lowering import Lowering, Scheduled
from eqsat.schedule.schedule import Choices, Misfit, Schedule


class Proposal(NamedTuple):
    """Another answer to one choice of one value."""

    name: str
    key: str
    value: Any
    scope: frozenset[str]
    """The values whose kernels it changes. Proposals with disjoint scopes are independent."""
    pattern: Hashable
    """The same for the same proposal in each repeat of a layer."""


def edited(schedule: Schedule, changes: Iterable[Sequence[Any]]) -> Schedule:
    """`changes` are proposals, or just their names, keys and values."""
    values = dict(schedule.values)
    for name, key, value, *_ in changes:
        values[name] = replace(values.get(name, Choices()), **{key: value})
    return replace(schedule, values=values)


def attempt(
    scheduled: Scheduled, changes: Iterable[Sequence[Any]], insist: bool = True
) -> Scheduled | None:
    """The plan with the changes. An earlier choice that no longer fits is proposed anew.

    A change that does not fit gives None, or without `insist` is left out.
    """
    new = {(name, key): value for name, key, value, *_ in changes}
    while True:
        try:
            return scheduled.lowering(edited(scheduled.given, ((*k, v) for k, v in new.items())))
        except Misfit as misfit:
            if (choice := (misfit.name, misfit.key)) not in new:
                new[choice] = None
            elif insist or new.pop(choice) is None:
                return None


def independent(proposals: Iterable[Proposal]) -> list[Proposal]:
    """The first, and each later one whose scope is still untouched."""
    taken: set[str] = set()
    found = []
    for proposal in proposals:
        if taken.isdisjoint(proposal.scope):
            taken |= proposal.scope
            found.append(proposal)
    return found


@dataclass(eq=False)
class Part:
    """Some kernels of a plan, which can be lowered again without the rest."""

    whole: Parts
    kernels: tuple[Kernel, ...]

    @cached_property
    def values(self) -> dict[str, None]:
        return dict.fromkeys(name for kernel in self.kernels for name in kernel.values)

    @cached_property
    def tensors(self) -> dict[Tensor, int]:
        """What it computes, numbered."""
        computed = self.whole.scheduled.computed
        found = dict.fromkeys(x for name in self.values for x in computed.get(name, ()))
        return {x: k for k, x in enumerate(found)}

    @cached_property
    def pattern(self) -> tuple[Hashable, ...]:
        return tuple(map(self.whole.pattern, self.kernels))

    @cached_property
    def reads(self) -> list[Buffer]:
        found = (b for k in self.kernels for b in k.reads if b.owner not in self.values)
        return list(dict.fromkeys(found))

    @cached_property
    def writes(self) -> list[Buffer]:
        """What outlasts it."""
        readers, own = self.whole.readers, set(self.kernels)
        found = dict.fromkeys(b for k in self.kernels for b in k.writes if b.name in self.values)
        return [b for b in found if b.role == "result" or not own.issuperset(readers[b.name])]

    @cached_property
    def alone(self) -> Scheduled | None:
        """The part as a plan of its own."""
        scheduled = self.whole.scheduled
        graph, made, given = scheduled.lowering.graph, scheduled.decisions.made, scheduled.given
        if any(k.flow for k in self.kernels) or not graph.memories.keys().isdisjoint(self.tensors):
            return None  # What is updated in place depends on the order of the whole.
        inputs = {x: b for x, b in self.whole.in_memory.items() if b.name not in self.values}
        outputs = {b.tensor: b for b in self.writes if b.name in graph.tensors}
        # With fewer readers a value might be placed otherwise, so its place is given.
        names = [graph.names[x] for x in self.tensors]
        places = [(n, "place", made[n]["place"]) for n in names if "place" in made.get(n, ())]
        own = {n: c for n, c in given.values.items() if n.partition(".")[0] in self.values}
        lowering = Lowering(replace(graph, inputs=inputs, outputs=outputs, results=(), memories={}))
        try:
            return lowering(edited(replace(given, values=own), places))
        except Misfit:
            return None

    def position(self, name: str) -> Hashable:
        owner, _, rest = name.partition(".")
        tensor = self.whole.scheduled.lowering.graph.tensors.get(owner)
        return self.tensors.get(tensor) if tensor else None, rest


class Parts:
    """Finds the proposals of a plan."""

    def __init__(self, scheduled: Scheduled) -> None:
        self.scheduled, graph = scheduled, scheduled.lowering.graph
        self.homes: dict[str, list[Kernel]] = defaultdict(list)
        """For each tensor, the kernels that compute it."""
        self.readers: dict[str, list[Kernel]] = defaultdict(list)
        self.in_memory = dict(graph.inputs)
        self._steps = {kernel: k for k, kernel in enumerate(scheduled.plan.kernels)}
        self._parts: dict[frozenset[Kernel], Part] = {}
        self._patterns: dict[Kernel, Hashable] = {}
        for kernel in scheduled.plan.kernels:
            inside = (graph.names[x] for v in kernel.values for x in scheduled.computed.get(v, ()))
            for name in dict.fromkeys([*kernel.values, *inside]):
                self.homes[name].append(kernel)
            for buffer in kernel.reads:
                self.readers[buffer.name].append(kernel)
            self.in_memory |= {b.tensor: b for b in kernel.writes if b.name in graph.tensors}

    def pattern(self, kernel: Kernel) -> Hashable:
        """Stands for a kernel's loops, whatever buffers they run over."""
        if kernel not in self._patterns:
            nests = [
                (n.loops, n.vector, n.tile[:3], not n.tile.packed, n.traffic._replace(far=()))
                for n in kernel.nests
            ]
            text = repr((kernel.work, kernel.work.tensor_ops, kernel.cuts, nests))
            self._patterns[kernel] = text
        return self._patterns[kernel]

    def proposals(
        self, keys: Collection[str], is_wanted: Callable[[Part], bool] = lambda _: True
    ) -> Iterator[tuple[Proposal, Part]]:
        options: dict[Hashable, list[Any]] = {}
        for offer in self.scheduled.offers:
            if offer.key not in keys or not (part := self._around(offer)).kernels:
                continue
            if offer.key == "joins":  # Its options are names, and each has a scope of its own.
                for name in offer.options():
                    both = self._part([*part.kernels, *self.homes[name.partition(".")[0]]])
                    if is_wanted(both):
                        yield self._proposal(offer, name, both, both.position(name)), both
            elif is_wanted(part):
                if (key := (part.pattern, part.position(offer.name), offer.key)) not in options:
                    chosen = self.scheduled.decisions.made[offer.name][offer.key]
                    options[key] = [v for v in dict.fromkeys(offer.options()) if v != chosen]
                yield from ((self._proposal(offer, v, part, v), part) for v in options[key])

    def _proposal(self, offer: Offer, value: Any, part: Part, form: Hashable) -> Proposal:
        pattern = part.pattern, part.position(offer.name), offer.key, form
        return Proposal(offer.name, offer.key, value, frozenset(part.values), pattern)

    def _around(self, offer: Offer) -> Part:
        kernels = self.homes[offer.name.partition(".")[0]]
        # These move the value or lay it out anew, which its readers feel.
        is_felt = offer.key in ("place", "vector", "order")
        return self._part([*kernels, *self.readers[offer.name] * is_felt])

    def _part(self, kernels: Iterable[Kernel]) -> Part:
        """With every kernel that helps to store one of their values."""
        if (key := frozenset(kernels)) not in self._parts:
            found, new = set(key), set(key)
            while new := {o for k in new for v in k.values for o in self.homes[v]} - found:
                found |= new
            self._parts[key] = Part(self, tuple(sorted(found, key=self._steps.__getitem__)))
        return self._parts[key]
