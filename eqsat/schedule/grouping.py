"""Joins nests that can share their outer loops, so that softmax or attention is one kernel."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from eqsat.ir import sizes
from eqsat.ir.graph import postorder
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import HostCall
from eqsat.loops.nest import Nest
from eqsat.schedule.decisions import Decider, Decisions, Fault
from eqsat.schedule.sharing import MAX_NESTS, aligned, matrix_product, shared_loops, work
from eqsat.schedule.steps import BodyCall, Step, name_of, sources, written


@dataclass(eq=False)
class Group:
    nests: list[Nest]
    shared: int
    """How many outer loops the nests have in common."""
    needs: dict[Group, None] = field(default_factory=dict)
    call: HostCall | BodyCall | None = None
    is_piece: bool = False
    """It fills only a part of its buffer."""
    local: list[Nest] = field(default_factory=list)
    """The nests of the local values that it reads, producers first."""

    @property
    def steps(self) -> Sequence[Step]:
        return [self.call] if self.call else [*self.local, *self.nests]

    @property
    def name(self) -> str:
        return name_of(self.call or self.nests[0])


def grouped(
    steps: Sequence[Step], local: Collection[str], updated: Collection[Buffer], decisions: Decisions
) -> list[Group]:
    """The groups, in an order that they can run in. Nothing moves past an update in place."""

    def is_fixed(step: Step) -> bool:
        return isinstance(step, BodyCall) or written(step)[0] in updated

    groups: list[Group] = []
    for are_fixed, run in groupby(steps, is_fixed):
        if are_fixed:
            groups += [Group([s], 0) if isinstance(s, Nest) else Group([], 0, call=s) for s in run]
        else:
            groups += _grouped(list(run), local, decisions)
    return groups


def _grouped(steps: Sequence[Step], local: Collection[str], decisions: Decisions) -> list[Group]:
    grouper = _Grouper(steps, local, decisions)
    groups = list(grouper.groups)
    needed = {other for group in groups for other in group.needs}
    late = set()
    for group in groups:
        group.local = grouper.local_under(group.nests)
        is_awaited = group in needed and not group.is_piece
        if decisions.about(group.name).flag("late", False, None if is_awaited else "none needs it"):
            late.add(group)
    first = [group for group in groups if group not in late]
    return postorder(first, lambda group: sorted(group.needs, key=late.__contains__))


class _Grouper:
    def __init__(self, steps: Sequence[Step], local: Collection[str], decisions: Decisions) -> None:
        self.decisions, self.target = decisions, decisions.target
        self.groups: dict[Group, int] = {}
        self.writer: dict[Buffer, Group] = {}
        self.by_name: dict[str, Group] = {}
        self.readers: dict[Buffer, list[Group]] = defaultdict(list)
        self.local = {n.store.buffer: n for n in steps if isinstance(n, Nest) and n.name in local}
        writes = Counter(buffer for step in steps for buffer in written(step))
        for step in steps:
            if (buffer := written(step)[0]) in self.local:
                continue
            if not isinstance(step, Nest):
                group = Group([], 0, self.needs([step]), step)
            elif writes[buffer] > 1:
                group = self.with_piece(step)
            else:
                group = self.with_nest(step, decisions.about(step.name))
            self.groups.setdefault(group, len(self.groups))
            self.writer[buffer] = self.by_name[buffer.name] = group

    def local_under(self, nests: Sequence[Nest]) -> list[Nest]:
        def producers(nest: Nest) -> list[Nest]:
            return [self.local[a.buffer] for a in nest.loads if a.buffer in self.local]

        roots = [producer for nest in nests for producer in producers(nest)] if self.local else []
        return postorder(roots, producers)

    def needs(self, steps: Sequence[Step]) -> dict[Group, None]:
        found = (buffer for step in steps for buffer in sources(step))
        return dict.fromkeys(self.writer[buffer] for buffer in found if buffer in self.writer)

    def with_piece(self, nest: Nest) -> Group:
        """The group for one of a buffer's many writes. Small ones run in turn, in one launch."""
        last = self.writer.get(nest.store.buffer)
        needs = self.needs([nest, *self.local_under([nest])])
        if (
            last
            and len(last.nests) < MAX_NESTS
            and sum(map(work, [*last.nests, nest])) <= self.target.launch_ops
        ):
            last.nests.append(nest)
            last.needs |= needs
            return last
        return Group([nest], 0, needs | ({last: None} if last else {}), is_piece=True)

    def is_busy_elsewhere(self, group: Group, nest: Nest) -> bool:
        """A product's kernel is not worth joining for a buffer of which it reads another part."""
        is_apart = {a for member in group.nests for a in member.loads}.isdisjoint(nest.loads)
        return is_apart and any(matrix_product(member, self.target) for member in group.nests)

    def with_nest(self, nest: Nest, decide: Decider) -> Group:
        # A block makes its local values first, so what they read must be whole by then.
        before = self.needs(self.local_under([nest]))
        needs = self.needs([nest]) | before
        large = [a.buffer for a in nest.loads if sizes.loops(a.address) >= set(nest.loops)]
        is_product = bool(matrix_product(nest, self.target))
        recent = [] if is_product else [g for b in large for g in self.readers[b][-2:]]
        siblings = [g for g in recent if not self.is_busy_elsewhere(g, nest)]
        near = sorted({*needs, *siblings}, key=self.groups.__getitem__, reverse=True)
        ways: dict[str, tuple[Nest, int]] = {}

        def can_join(group: Group, must_pay: bool) -> bool:
            if group in before or not group.shared:
                return False
            member = aligned(nest, group.nests[0].loops[: group.shared])
            count = shared_loops(group.nests, group.shared, member, self.target, must_pay)
            others = [g for g in needs if g is not group]
            if not count or group in postorder(others, lambda g: g.needs):
                return False
            ways[group.name] = member, count
            return True

        def default() -> str:
            return next((group.name for group in near if can_join(group, True)), "")

        def fault(name: str) -> Fault:
            if name and name not in self.by_name:
                return f"names {name}, which is not stored before it"
            if name and not any(can_join(self.by_name[name], pays) for pays in (True, False)):
                return f"names {name}, whose kernel cannot share a loop with it"
            return None

        def others(name: str) -> Iterator[str]:
            """The groups have grown since, so only a trial tells whether it can join one."""
            yield from [""] if name else (g.name for g in near[:2] if g.shared and g not in before)

        if name := decide("joins", default, fault, others):
            group = self.by_name[name]
            member, group.shared = ways[group.name]
            group.nests.append(member)
            group.needs |= dict.fromkeys(other for other in needs if other is not group)
        else:
            group = Group([nest], len(nest.loops), needs)
        for buffer in () if is_product else large:
            self.readers[buffer].append(group)
        return group
