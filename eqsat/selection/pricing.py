"""States an e-graph as an extraction problem in which each value is either stored or fused."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from eqsat.ir import sizes
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.movement import Broadcast, Gather, Reshape, View, Window
from eqsat.ir.sizes import estimate
from eqsat.ir.sources import Empty, Fill, Iota
from eqsat.ir.tensor import Tensor
from eqsat.planner.plan import is_external, is_known
from eqsat.planner.work import Work
from eqsat.rewrite.egraph import EGraph, ENode
from eqsat.selection.cost import CostModel, checked, cost_model
from eqsat.selection.gym import Serialized
from eqsat.selection.problem import Node, Problem
from eqsat.selection.ties import loop_shape, unit_loops

STORED, FUSED = 0, 1
"""Problem class `2 * e + mode` is e-class `e`: in memory, or at hand in a consumer's loops."""


@dataclass(frozen=True, eq=False)
class Priced:
    problem: Problem
    enodes: list[ENode | None]
    """What each node computes. None is a load of the stored value."""

    def build(self, choices: Mapping[int, int]) -> dict[int, Tensor]:
        """The tensor of each needed class."""
        built: dict[int, Tensor] = {}
        for eclass in self.problem.needed(choices):
            enode, node = self.enodes[choices[eclass]], self.problem.nodes[choices[eclass]]
            operands = [built[child] for child in node.children]
            built[eclass] = enode.head.with_operands(operands) if enode else operands[0]
        return built

    @staticmethod
    def stored(built: Mapping[int, Tensor]) -> frozenset[Tensor]:
        """The tensors that the choices compute into memory. A stored view or fill takes none."""
        return frozenset(
            x
            for eclass, x in built.items()
            if eclass % 2 == STORED and x.operands and not isinstance(x, View)
        )

    def chosen(self, choices: Mapping[int, int]) -> list[ENode]:
        found = (self.enodes[choices[eclass]] for eclass in self.problem.needed(choices))
        return list(dict.fromkeys(enode for enode in found if enode))


def price(egraph: EGraph, model: CostModel) -> Priced:
    @cache
    def cost(work: Work) -> float:
        return checked(model.cost, work)

    @cache
    def load_cost(size: int) -> float:
        return cost(Work(bytes_read=size))

    @cache
    def options(head: Tensor, known: bool) -> list[tuple[int, tuple[int, ...], float, int]]:
        return [
            (mode, modes, cost(work), _tie(head, mode)) for mode, modes, work in _ways(head, known)
        ]

    known: set[int] = set()
    nodes: list[Node] = []
    enodes: list[ENode | None] = []
    for eclass, members in enumerate(egraph.classes):
        for enode in members:
            if known.issuperset(enode.children) and is_known(enode.head, True):
                known.add(eclass)
    for eclass, members in enumerate(egraph.classes):
        for enode in members:
            ahead = eclass in known and known.issuperset(enode.children)
            for mode, modes, own, tie in options(enode.head, ahead):
                children = tuple([2 * child + m for child, m in zip(enode.children, modes)])
                nodes.append(Node(2 * eclass + mode, children, own, tie))
                enodes.append(enode)
        load = load_cost(members[0].head.type.estimated_bytes)
        nodes.append(Node(2 * eclass + FUSED, (2 * eclass + STORED,), load))
        enodes.append(None)
    roots = tuple(2 * root + STORED for root in egraph.roots)
    return Priced(Problem(nodes, 2 * len(egraph.classes), roots), enodes)


def serialize(egraph: EGraph, cost: str | CostModel = "roofline") -> Serialized:
    """The problem that extractors get, with ids that depend on the e-graph but not on costs."""
    priced = price(egraph, cost_model(cost))
    problem, ops, node_ids = priced.problem, [], []
    class_ids = [f"{c // 2}.{('stored', 'fused')[c % 2]}" for c in range(problem.class_count)]
    for k, (node, enode) in enumerate(zip(problem.nodes, priced.enodes)):
        ops.append(f"{enode.head.label} : {enode.head.type}" if enode else "Load")
        check = zlib.crc32(f"{ops[-1]} {node.children}".encode())
        node_ids.append(f"{k}.{check:08x}")
    return Serialized(problem, class_ids, node_ids, ops)


def _ways(x: Tensor, known: bool) -> Iterator[tuple[int, tuple[int, ...], Work]]:
    """Each way to have an op: its own mode, its operands' modes, and its work."""
    stored, fused, one = (STORED,) * len(x.operands), (FUSED,) * len(x.operands), Work(ops=1)
    if isinstance(x, View):
        yield STORED, stored, one
        if isinstance(x, Broadcast | Window):  # Its source is read many times, so it is stored.
            yield FUSED, stored, Work(ops=1, bytes_read=x.x.type.estimated_bytes)
        elif not known:
            yield FUSED, fused, one
        return
    if isinstance(x, Fill | Iota | Empty):
        yield from [(STORED, (), one), (FUSED, (), one)]
        return
    if known or not x.operands or is_external(x):
        yield STORED, stored, one
        return
    modes, work = fused, one
    steps = estimate(sizes.product(loop_shape(x)))
    if isinstance(x, Generic | Reduce):
        work = Work(ops=1, flops=steps * len(x.body.steps), weighted_flops=steps * x.body.work)
    elif isinstance(x, Contract):
        factors = (x.lhs, x.rhs)
        modes = (*(FUSED if estimate(y.type.size) == steps else STORED for y in factors), FUSED)
        read = sum(y.type.estimated_bytes for y, mode in zip(factors, modes) if mode == STORED)
        work = Work(ops=1, contraction_flops=2 * steps, bytes_read=min(read, 4 * steps))
    elif isinstance(x, Gather):
        modes, work = (
            (STORED, *fused[1:]),
            Work(ops=1, flops=steps, weighted_flops=4 * steps, bytes_read=x.type.estimated_bytes),
        )
    yield FUSED, modes, work
    yield STORED, modes, work + Work(launches=1, bytes_written=x.type.estimated_bytes)


def _tie(x: Tensor, mode: int) -> int:
    """The order of `ties.measure` as one number, as far as one node can tell."""
    is_written = (
        (isinstance(x, Broadcast) and mode == STORED) if isinstance(x, View) else bool(x.operands)
    )
    written = x.type.estimated_bytes * is_written
    between = (
        isinstance(x, Reshape)
        and mode == FUSED
        and any(len(g.before) != len(g.after) for g in x.groups)
    )
    return (written << 36) + (between << 24) + (unit_loops(x) << 12) + 1
