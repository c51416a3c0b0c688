"""Lowers tensors to a plan under a schedule. The result depends on nothing else."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from eqsat.ir.tensor import Tensor
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel
from eqsat.loops.plan import Plan
from eqsat.schedule.bodies import flow_kernel
from eqsat.schedule.decisions import Decisions, Offer
from eqsat.schedule.graph import Graph, graph_of, label
from eqsat.schedule.grouping import Group, grouped
from eqsat.schedule.kernels import Context, build_kernel
from eqsat.schedule.nests import Nests, nests_of
from eqsat.schedule.schedule import Choices, Schedule
from eqsat.schedule.steps import BodyCall, name_of, sources, written

_REMEMBERED = 4
"""How many sets of nests are kept, for a search that goes back and forth."""


@dataclass(frozen=True, eq=False, repr=False)
class Scheduled:
    """A plan, and how it came about."""

    lowering: Lowering
    given: Schedule
    plan: Plan
    decisions: Decisions
    computed: Mapping[str, Sequence[Tensor]]
    """For each stored value, the tensors that its nests compute."""

    @property
    def offers(self) -> Sequence[Offer]:
        return self.decisions.offers

    @cached_property
    def schedule(self) -> Schedule:
        """What was given, completed by all that was proposed."""
        graph, made = self.lowering.graph, self.decisions.made
        position = {name: k for k, name in enumerate(graph.tensors)}
        names = sorted(made, key=lambda name: position.get(name.partition(".")[0], len(position)))
        labels = {name: label(graph.tensors[name]) for name in names if name in graph.tensors}
        values = {name: Choices(**made[name]) for name in names}
        return replace(self.given, values=values, program=graph.digest, labels=labels)


class Lowering:
    """Remembers its steps, so that a schedule near the last one costs little."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._nests: deque[Nests] = deque(maxlen=_REMEMBERED)
        self._kernels: dict[object, tuple[Kernel, Decisions]] = {}

    def __call__(self, schedule: Schedule) -> Scheduled:
        graph, nests = self.graph, self._nests_under(schedule)
        decisions = Decisions(schedule.values, schedule.target)
        decisions.absorb(nests.decisions)
        local = {
            name
            for name, choices in schedule.values.items()
            if choices.place == "local" and name in decisions.made
        }
        for name in local:
            decisions.made[name]["place"] = "local"
        groups = grouped(nests.steps, local, nests.overwrites, decisions)
        contexts = _contexts(groups, graph, nests)
        kernels = tuple(self._kernel(*pair, decisions) for pair in zip(groups, contexts))
        machine = schedule.target.vector_bits, schedule.shares_arena, schedule.target.dot_products
        plan = Plan(kernels, graph.inputs, graph.results, graph.ops, *machine)
        return Scheduled(self, schedule, plan, decisions, nests.computed)

    def _nests_under(self, schedule: Schedule) -> Nests:
        early = {
            name: Choices(c.place, c.vector, c.order, c.splits, c.copies)
            for name, c in schedule.values.items()
        }
        wanted = _answers(early)
        for nests in self._nests:
            if nests.decisions.target == schedule.target and _serves(nests, wanted):
                self._nests.remove(nests)
                break
        else:
            nests = nests_of(self.graph, Decisions(early, schedule.target))
        self._nests.appendleft(nests)
        return nests

    def _kernel(self, group: Group, context: Context, decisions: Decisions) -> Kernel:
        nests = [(n.loops, n.store, n.value, n.vector) for n in (*group.local, *group.nests)]
        choices = [decisions.given.get(name_of(step)) for step in group.steps]
        if isinstance(group.call, BodyCall):
            choices += [c for n, c in decisions.given.items() if n.startswith(f"{group.name}/")]
        key = (*nests, *choices, group.shared, group.call, context, decisions.target)
        if key not in self._kernels:
            own = Decisions(decisions.given, decisions.target)
            self._kernels[key] = _built(group, context, own), own
        kernel, own = self._kernels[key]
        decisions.absorb(own)
        return kernel


def _built(group: Group, context: Context, decisions: Decisions) -> Kernel:
    def lower_body(graph: Graph) -> Plan:
        body = Lowering(graph)(Schedule(decisions.given, target=decisions.target))
        decisions.made.update(body.decisions.made)
        decisions.bodies.append(body)
        return body.plan

    if isinstance(group.call, BodyCall):
        return flow_kernel(group.call, dict(context.overwrites), decisions.target, lower_body)
    return build_kernel(group, context, decisions)


def _answers(values: Mapping[str, Choices]) -> set[tuple[str, str, object]]:
    each = ((name, *pair) for name, choices in values.items() for pair in vars(choices).items())
    return {answer for answer in each if answer[2] is not None}


def _serves(nests: Nests, wanted: set[tuple[str, str, object]]) -> bool:
    """Whether these answers would give the same nests. A local value has a stored one's."""
    given, made = _answers(nests.decisions.given), nests.decisions.made
    return given <= wanted and all(
        name in nests.may_be_local if value == "local" else made.get(name, {}).get(key) == value
        for name, key, value in wanted - given
    )


def _written(group: Group) -> list[Buffer]:
    return [buffer for step in group.steps for buffer in written(step)]


def _contexts(groups: Sequence[Group], graph: Graph, nests: Nests) -> Iterator[Context]:
    last_reader: dict[Buffer, Group] = {}
    for group in groups:
        own = _written(group)
        reads = (buffer for step in group.steps for buffer in sources(step))
        last_reader |= dict.fromkeys((buffer for buffer in reads if buffer not in own), group)
    outputs = {buffer.name for buffer in (*graph.results, *graph.outputs.values())}
    described: set[str] = set()
    lasting = {*nests.memories, *graph.inputs.values()}
    for group in groups:
        own = _written(group)
        kept = (b for b in own if b in last_reader or b.name in outputs or b in lasting)
        reads = (b for step in group.steps for b in sources(step) if b.role == "temporary")
        dying = [b for b in reads if last_reader.get(b) is group and b.name not in outputs]
        dying = [b for b in dying if b not in lasting and lasting.isdisjoint(own)]
        names = dict.fromkeys(buffer.owner for buffer in own)
        # The pieces of a value are many kernels, and the first stands for them all.
        tensors = [
            x for name in names if name not in described for x in nests.computed.get(name, ())
        ]
        described.update(names if group.is_piece else ())
        overwrites = tuple((b, nests.overwrites[b]) for b in own if b in nests.overwrites)
        updated = [nests.memories[new] for new, _ in overwrites]
        loaded = (b for step in group.steps for b in sources(step))
        aliases = frozenset(b for b in loaded if nests.memories.get(b) in updated)
        ops = tuple(x.summary for x in tensors)
        yield Context(frozenset(kept), frozenset(dying), ops, overwrites, aliases)


def lower(
    roots: Sequence[Tensor],
    schedule: Schedule | None = None,
    stored: Collection[Tensor] = (),
    donated: Mapping[int, Tensor] | None = None,
) -> Scheduled:
    """Tensors in `stored` reach memory even where they could be fused."""
    graph, schedule = graph_of(roots, donated), schedule or Schedule()
    graph.require_fit(schedule)
    if forced := {graph.names[x]: Choices("stored") for x in stored if x in graph.names}:
        schedule = replace(schedule, values={**schedule.values, **forced})
    return Lowering(graph)(schedule)
