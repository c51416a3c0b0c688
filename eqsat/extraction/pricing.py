"""States an e-graph as an extraction problem in which each value is either stored or fused."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from eqsat.extraction import ties
from eqsat.extraction.cost import CostModel, checked, cost_model
from eqsat.extraction.gym import Serialized
from eqsat.extraction.problem import Node, Problem
from eqsat.extraction.scopes import Scopes
from eqsat.ir import sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.expansion import expanded, ops_above
from eqsat.ir.regions import is_free
from eqsat.ir.sizes import estimate
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.rewrite.egraph import EGraph, ENode
from eqsat.schedule.constants import Held, held

STORED, FUSED = 0, 1
"""Problem class `2 * e + mode` is e-class `e`: in memory, or at hand in a consumer's loops."""
_NO_WORK, _ONE_OP = Work(), Work(ops=1)


@dataclass(frozen=True, eq=False)
class Priced:
    problem: Problem
    enodes: list[ENode | None]
    """What each node computes. None is a load of the stored value."""
    bound: frozenset[str] = frozenset()
    """The names that only the bodies of the program know."""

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
            if eclass % 2 == STORED and x.operands and not x.is_view
        )

    def chosen(self, choices: Mapping[int, int]) -> list[ENode]:
        found = (self.enodes[choices[eclass]] for eclass in self.problem.needed(choices))
        return list(dict.fromkeys(enode for enode in found if enode))


def _read(value: Held, most: float = math.inf) -> Work:
    size = int(min(value.size, most))
    return Work(bytes_read=size, constant_bytes=size * value.is_known)


def price(egraph: EGraph, model: CostModel) -> Priced:
    @cache
    def load_cost(value: Held) -> float:
        return checked(model.cost, _read(value))

    @cache
    def options(
        head: Tensor, operands: tuple[Held, ...], hoisted: tuple[int, ...], is_in_place: bool
    ) -> list[tuple[int, tuple[int, ...], float, int]]:
        is_run = model.sees_ops and head.lowering and not held(head, operands).is_known
        ops = Work(tensor_ops=(head.summary,)) if is_run else _NO_WORK
        return [
            (mode, modes, checked(model.cost, work + ops), ties.of_node(head, mode == STORED))
            for way in ([_in_place(head)] if is_in_place else _ways(head, operands))
            for mode, modes, work in [_with_loads(way, head, operands, hoisted)]
        ]

    holdings, given = _holdings(egraph), set(egraph.original.values())
    scopes = Scopes(egraph)
    nodes: list[Node] = []
    enodes: list[ENode | None] = []
    for eclass, members in enumerate(egraph.classes):
        times = scopes.times(eclass)
        for enode in filter(scopes.admits, members):
            if enode.head.lacks_lowering() and enode not in given:
                continue  # It is only a step between two rules.
            operands = tuple([holdings[child] for child in enode.children])
            outer = tuple([k for k, c in enumerate(enode.children) if scopes.times(c) < times])
            is_in_place = not enode.head.is_view and scopes.takes_over(enode)
            for mode, modes, own, tie in options(enode.head, operands, outer, is_in_place):
                children = tuple([2 * child + m for child, m in zip(enode.children, modes)])
                nodes.append(Node(2 * eclass + mode, children, own * times, tie))
                enodes.append(enode)
        load = load_cost(holdings[eclass]) * times
        nodes.append(Node(2 * eclass + FUSED, (2 * eclass + STORED,), load))
        enodes.append(None)
    roots = tuple(2 * root + STORED for root in egraph.roots)
    return Priced(Problem(nodes, 2 * len(egraph.classes), roots), enodes, frozenset(scopes.trips))


def _holdings(egraph: EGraph) -> list[Held]:
    found: list[Held] = []
    for eclass, members in enumerate(egraph.classes):
        ways = [Held(members[0].head.type.estimated_bytes, False)]
        for _, head, children in members:
            if all(child < eclass for child in children):
                ways.append(held(head, [found[child] for child in children]))
        known, narrow = any(w.is_known for w in ways), any(w.is_narrow for w in ways)
        found.append(Held(min(way.size for way in ways), known, narrow))
    return found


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


Way = tuple[int, tuple[int, ...], Work]
"""An op's own mode, its operands' modes, and its work."""


def _ways(x: Tensor, operands: Sequence[Held]) -> Iterator[Way]:
    stored, fused, one = (STORED,) * len(operands), (FUSED,) * len(operands), _ONE_OP
    _, known, is_narrow = held(x, operands)
    if x.lowering == "ops" and not known and not x.is_core:
        yield from _ways_of_expansion(x, operands)
    elif x.is_view:
        yield STORED, stored, one
        if x.repeats:  # Its source is read many times, so it is stored.
            yield FUSED, stored, one + _read(operands[0], x.type.estimated_bytes)
        elif not known:
            yield FUSED, fused, one
    elif is_free(x):
        yield from [(STORED, (), one), (FUSED, (), one)]
    elif is_narrow:  # It takes no memory, and is computed in every call.
        yield STORED, stored, replace(x.work(), ops=1)
    elif known or x.lowering is None:
        yield STORED, stored, one
    elif x.lowering != "loops":
        reads = (_read(operand) for operand in operands)
        yield STORED, stored, sum(reads, one + x.work() + _written(x))
    else:
        modes, work = _in_loops(x, operands) if x.computes else (fused, one)
        yield FUSED, modes, work
        yield STORED, modes, work + _written(x)


def _in_place(insert: Tensor) -> Way:
    return STORED, (FUSED, STORED), _ONE_OP + _written(insert.operands[0])


def _with_loads(way: Way, x: Tensor, operands: Sequence[Held], hoisted: Sequence[int]) -> Way:
    """An operand that is computed ahead of a loop is stored, and loaded on each trip."""
    mode, modes, work = way
    for k in hoisted:
        if modes[k] == FUSED:
            modes = replaced(modes, k, STORED)
            work += _read(operands[k], x.type.estimated_bytes if x.is_view else math.inf)
    return mode, modes, work


def _written(x: Tensor) -> Work:
    """What is stored is loaded again, so both accesses are counted here."""
    return Work(
        launches=1, bytes_written=x.type.estimated_bytes, accesses=2 * estimate(x.type.size)
    )


def _in_loops(x: Tensor, operands: Sequence[Held]) -> tuple[tuple[int, ...], Work]:
    """A table is stored, and so is an operand whose elements a fold reads many times."""
    modes, work = [], replace(x.work(), ops=1)
    reads = x.reads(sizes.positions((*x.shape, *(x.fold_shape or ()))))
    for y, value, read in zip(x.operands, operands, reads):
        is_stored = read.at is None or (read.each_step and estimate(y.type.size) != x.steps)
        modes.append(STORED if is_stored else FUSED)
        if is_stored:
            work += _read(value, math.inf if read.each_step else x.type.estimated_bytes)
    return tuple(modes), work


def _ways_of_expansion(x: Tensor, operands: Sequence[Held]) -> Iterator[Way]:
    """The sum over the ops that it lowers to, each fused into its users where it can be."""
    root, holdings = expanded([x])[x], dict(zip(x.operands, operands))
    order = ops_above(root, x.operands)
    for y in order:
        holdings[y] = held(y, [holdings[z] for z in y.operands])
    for mode in (FUSED, STORED):
        wanted, total = defaultdict(set, {root: {mode}}), Work()
        for y in reversed(order):
            ways = {way[0]: way[1:] for way in _ways(y, [holdings[z] for z in y.operands])}
            is_stored = STORED in wanted[y] or FUSED not in ways
            modes, work = ways[STORED if is_stored else FUSED]
            total += work + _read(holdings[y]) if is_stored and FUSED in wanted[y] else work
            for z, needed in zip(y.operands, modes):
                wanted[z].add(needed)
        yield mode, tuple(min(wanted[y], default=FUSED) for y in x.operands), replace(total, ops=1)
