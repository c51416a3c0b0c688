"""The subgraphs of a program that are worth a search: costly ones, with few arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from eqsat.facts.values import is_constant
from eqsat.ir import sizes
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Broadcast, Reshape, Transpose, Window
from eqsat.ir.sources import Constant, Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import TensorType
from eqsat.numpy_rules.fixed import as_formula
from eqsat.numpy_rules.resizing import instance
from eqsat.rewrite.analysis import Knowledge, analysis

ACCESS = 4
"""To read or write an element takes about as long as this many steps of arithmetic."""
_MOST_OPS, _MOST_ARGUMENTS, _MOST_PER_ROOT = 8, 5, 48
_LEAST_SHARE = 0.01
"""A subgraph must be able to save this much of the program, in all the places where it occurs."""
_LEAST_EXCESS = 1.5
"""And it must take this many times longer than its arguments and its result take to move."""


@dataclass(frozen=True)
class Subgraph:
    """Equal ones are the same computation, wherever they occur."""

    root: Tensor
    arguments: tuple[Parameter, ...]
    are_known: tuple[bool, ...]
    ops: int
    values: tuple[Tensor, ...] = field(compare=False)
    """What the arguments are, in one of those places."""

    @cached_property
    def steps(self) -> int:
        """A rough cost, which only orders the search and bounds it."""
        return _steps(walk([self.root])) + self.least_steps

    @property
    def has_diagonal(self) -> bool:
        return any(isinstance(x, Window) for x in walk([self.root]))

    @property
    def least_steps(self) -> int:
        return ACCESS * sum(_elements(x) for x in (self.root, *self.arguments))


def prospects(roots: Sequence[Tensor], is_late: Callable[[], bool]) -> dict[Subgraph, float]:
    """Each with the share of the program's steps that it could save at most.

    The most promising come first. Small ones are favoured, since their rules apply more widely.
    """
    with Knowledge().in_force():
        order = [x for x in walk(roots) if not is_constant(x) and not _is_formula(x)]
        users, inside = _users(order, roots), set(order)
        excess: dict[Subgraph, int] = defaultdict(int)
        for root in order:
            if not is_late() and _is_step(root):
                for ops in _cones(root, inside):
                    is_private = all(users[x] <= ops for x in ops - {root})
                    if is_private and (found := _subgraph(root, ops)):
                        excess[found] += found.steps - found.least_steps
        total = _steps(order) or 1
    worthy = [
        (found, steps / total)
        for found, steps in excess.items()
        if steps >= _LEAST_SHARE * total and found.steps >= _LEAST_EXCESS * found.least_steps
    ]
    return dict(sorted(worthy, key=lambda pair: -pair[1] / pair[0].ops ** 2))


@analysis()
def _is_formula(x: Tensor) -> bool:
    """Whether it follows from position. Any other constant is an argument."""
    if isinstance(x, Constant):
        return as_formula(x) is not None
    return bool(x.lowering) and all(map(_is_formula, x.operands))


def _elements(x: Tensor) -> int:
    return sizes.estimate(x.type.size)


def _steps(ops: Iterable[Tensor]) -> int:
    def steps(x: Tensor) -> int:
        if isinstance(x, Generic) and not _is_formula(x):
            return x.steps * x.body.work
        return x.steps + ACCESS * _elements(x) if isinstance(x, Contract | Reduce) else 0

    return sum(map(steps, ops))


def _is_layout(x: Tensor) -> bool:
    """Whether it only renames indices, and so goes with any op that reads it."""
    is_unit = isinstance(x, Reshape) and all(len(g.before) == len(g.after) == 1 for g in x.groups)
    return is_unit or isinstance(x, Transpose | Broadcast)


def _is_step(x: Tensor) -> bool:
    return isinstance(x, Generic | Reduce | Contract | Window | Reshape) and not _is_layout(x)


def _sources(x: Tensor) -> Iterator[Tensor]:
    for operand in x.operands:
        while _is_layout(operand):
            operand = operand.operands[0]
        yield operand


def _users(order: Sequence[Tensor], roots: Sequence[Tensor]) -> dict[Tensor, set[Tensor | None]]:
    users: dict[Tensor, set[Tensor | None]] = defaultdict(set)
    for x in order:
        for source in _sources(x) if x in roots or not _is_layout(x) else ():
            users[source].add(x)
    for root in roots:
        users[root].add(None)
    return users


def _cones(root: Tensor, inside: set[Tensor]) -> list[frozenset[Tensor]]:
    """Sets of ops that lead to `root`: the smallest, and then ever larger ones."""
    found = {frozenset([root]): [root]}
    cones = list(found)
    for cone in cones:
        growing = (y for x in found[cone] for y in _sources(x) if y in inside and _is_step(y))
        for more in [y for y in dict.fromkeys(growing) if y not in cone]:
            is_room = len(cones) < _MOST_PER_ROOT or cone is cones[-1]
            if is_room and len(cone) < _MOST_OPS and cone | {more} not in found:
                cones.append(cone | {more})
                found[cones[-1]] = [*found[cone], more]
    return cones


def _subgraph(root: Tensor, ops: frozenset[Tensor]) -> Subgraph | None:
    def is_within(x: Tensor) -> bool:
        return x in ops or _is_layout(x) or _is_formula(x)

    order = postorder([root], lambda x: x.operands if is_within(x) else ())
    values = tuple(x for x in order if not is_within(x))
    if not 0 < len(values) <= _MOST_ARGUMENTS:
        return None
    usual = {s: sizes.NOMINAL_SIZE for x in order for s in x.symbols}
    arguments = tuple(
        Parameter(f"main/arg{k}", TensorType(tuple(map(sizes.estimate, x.shape)), x.dtype))
        for k, x in enumerate(values)
    )
    alone = instance(root, usual, dict(zip(values, arguments)))
    return Subgraph(alone, arguments, tuple(map(is_constant, values)), len(ops), values)
