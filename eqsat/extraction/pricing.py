"""States an e-graph as an extraction problem in which each value is either stored or fused."""

from __future__ import annotations

import math
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from eqsat.extraction.cost import CostModel, checked, cost_model
from eqsat.extraction.gym import Serialized
from eqsat.extraction.problem import Node, Problem
from eqsat.extraction.ties import loop_shape, unit_loops
from eqsat.ir import sizes
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.foreign import is_foreign, why_unusable
from eqsat.ir.movement import Broadcast, Gather, Reshape, View, Window
from eqsat.ir.sizes import estimate
from eqsat.ir.sources import Empty, Fill, Iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.rewrite.egraph import EGraph, ENode
from eqsat.schedule.graph import is_external, is_known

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


class _Held(NamedTuple):
    """What reading all of a stored value touches."""

    size: int
    """In bytes. A view that repeats its source takes no more than that does."""
    is_known: bool

    def read(self, most: float = math.inf) -> Work:
        size = int(min(self.size, most))
        return Work(bytes_read=size, constant_bytes=size * self.is_known)


def price(egraph: EGraph, model: CostModel) -> Priced:
    @cache
    def load_cost(held: _Held) -> float:
        return checked(model.cost, held.read())

    @cache
    def options(
        head: Tensor, operands: tuple[_Held, ...]
    ) -> list[tuple[int, tuple[int, ...], float, int]]:
        return [
            (mode, modes, checked(model.cost, work), _tie(head, mode))
            for mode, modes, work in _ways(head, operands)
        ]

    held, left_out = _holdings(egraph), _foreign_nodes(egraph)
    nodes: list[Node] = []
    enodes: list[ENode | None] = []
    for eclass, members in enumerate(egraph.classes):
        for enode in members:
            if enode in left_out:
                continue
            operands = tuple([held[child] for child in enode.children])
            for mode, modes, own, tie in options(enode.head, operands):
                children = tuple([2 * child + m for child, m in zip(enode.children, modes)])
                nodes.append(Node(2 * eclass + mode, children, own, tie))
                enodes.append(enode)
        nodes.append(Node(2 * eclass + FUSED, (2 * eclass + STORED,), load_cost(held[eclass])))
        enodes.append(None)
    roots = tuple(2 * root + STORED for root in egraph.roots)
    return Priced(Problem(nodes, 2 * len(egraph.classes), roots), enodes)


def _foreign_nodes(egraph: EGraph) -> set[ENode]:
    """The ops of users' own classes that rules made. No program that has one could run."""
    nodes = {node for members in egraph.classes for node in members if is_foreign(node.head)}
    nodes.difference_update(egraph.original.values())
    if not nodes:
        return nodes
    # An op that some rule matches may be only a step on the way.
    rewritten = {type(node.head) for firing in egraph.firings for node in firing.matched}
    for op, head in {type(node.head): node.head for node in nodes}.items():
        if op not in rewritten:
            warnings.warn(f"{why_unusable(head)}. It is left out", stacklevel=1)
    return nodes


def _holdings(egraph: EGraph) -> list[_Held]:
    held: list[_Held] = []
    for eclass, members in enumerate(egraph.classes):
        size, known = members[0].head.type.estimated_bytes, False
        for _, head, children in members:
            if all(child < eclass for child in children):
                known = known or is_known(head, all(held[child].is_known for child in children))
                if isinstance(head, View):
                    size = min(size, held[children[0]].size)
                elif isinstance(head, Fill | Iota | Empty):
                    size = 0
        held.append(_Held(size, known))
    return held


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


def _ways(x: Tensor, operands: Sequence[_Held]) -> Iterator[tuple[int, tuple[int, ...], Work]]:
    """Each way to have an op: its own mode, its operands' modes, and its work."""
    stored, fused, one = (STORED,) * len(operands), (FUSED,) * len(operands), Work(ops=1)
    known = is_known(x, all(operand.is_known for operand in operands))
    if isinstance(x, View):
        yield STORED, stored, one
        if isinstance(x, Broadcast | Window):  # Its source is read many times, so it is stored.
            yield FUSED, stored, one + operands[0].read(x.type.estimated_bytes)
        elif not known:
            yield FUSED, fused, one
        return
    if isinstance(x, Fill | Iota | Empty):
        yield from [(STORED, (), one), (FUSED, (), one)]
        return
    if known or not operands or is_external(x):
        yield STORED, stored, one
        return
    modes, work = fused, one
    steps, size = estimate(sizes.product(loop_shape(x))), estimate(x.type.size)
    if isinstance(x, Generic | Reduce):
        work = Work(ops=1, flops=steps * len(x.body.steps), weighted_flops=steps * x.body.work)
    elif isinstance(x, Contract):
        modes = (
            *(FUSED if estimate(y.type.size) == steps else STORED for y in (x.lhs, x.rhs)),
            FUSED,
        )
        reads = (operand.read() for operand, mode in zip(operands, modes) if mode == STORED)
        work = sum(reads, Work(ops=1, contraction_flops=2 * steps, contraction_outputs=size))
    elif isinstance(x, Gather):
        modes = (STORED, *fused[1:])
        work = Work(ops=1, flops=steps, weighted_flops=4 * steps)
        work += operands[0].read(x.type.estimated_bytes)
    yield FUSED, modes, work
    # What is stored is loaded again, so both accesses are counted here.
    written = Work(launches=1, bytes_written=x.type.estimated_bytes, accesses=2 * size)
    yield STORED, modes, work + written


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
