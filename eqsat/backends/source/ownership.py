"""Which arrays a body of numpy source may overwrite, so that an insert in a loop copies nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract
from eqsat.ir.control import Yielded
from eqsat.ir.movement import Gather, Insert, Slice
from eqsat.ir.tensor import Tensor, walk
from eqsat.schedule.versions import lineage, taken_operands


def updated(x: Tensor) -> dict[int, int]:
    """For each result of an op with bodies that is an update of an operand, which operand."""
    if not isinstance(x, Closed):
        return {}
    lines = [lineage(y) for y in x.form.bodies[0]]
    is_loop = bool(x.form.carried)
    return {
        position: k
        for position, k in enumerate(taken_operands(x))
        if k is not None
        and x.operands[k].rank
        and (not is_loop or (len(lines[position]) > 1 and lines[position][-1] is x.form.carried[k]))
    }


def _overwritten(x: Tensor) -> list[Tensor]:
    return [x.dest] if isinstance(x, Insert) else [x.operands[k] for k in updated(x).values()]


class Ownership:
    """It is told each op in turn. An array is owned while nothing else can see its memory."""

    def __init__(self, results: Sequence[Tensor], owned: Collection[Tensor]) -> None:
        self._owned, order = set(owned), walk(results)
        self._slices: dict[Tensor, list[Tensor]] = defaultdict(list)
        for x in order:
            if isinstance(x, Slice):
                self._slices[x.x].append(x)

    def before(self, x: Tensor) -> list[Tensor]:
        """What must be read ahead of `x`, for that to be the last use of what it overwrites."""
        return [part for y in _overwritten(x) for part in self._slices[y]]

    def arguments(self, x: Tensor, args: list[str], uses: Mapping[Tensor, int]) -> list[str]:
        """With a copy of each operand that it overwrites and cannot have."""
        taken = [1] if isinstance(x, Insert) else list(updated(x).values())
        for k in taken:
            if x.operands[k] not in self._owned or uses[x.operands[k]] > 1:
                args[k] = f"np.array({args[k]})"
        return args

    def value(self, x: Tensor, value: str) -> str:
        """The expression for `x`, as a copy where a view would stand in the way of an update."""
        if isinstance(x, Insert) or (isinstance(x, Yielded) and x.position in updated(x.x)):
            self._owned.add(x)
        elif isinstance(x, Slice):
            return f"{value}.copy()" if x.x in self._owned else value
        elif isinstance(x, Yielded):  # It may be a view of anything that the body saw.
            return f"np.array({value})"
        elif isinstance(x, Contract):
            self._owned.discard(x.init)
        elif not isinstance(x, Closed | Gather):
            self._owned.difference_update(x.operands)
        return value

    def result(self, x: Tensor, name: str, results: Sequence[Tensor]) -> str:
        """For one that the next trip, or the code after the body, may overwrite."""
        return name if x in self._owned and results.count(x) == 1 else f"np.array({name})"
