"""The order in which programs of equal plan cost are preferred.

Our planner fuses through movement, so it prices many forms alike. The MLIR that we write goes to
compilers that do not, and these measures stand for what it costs them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.movement import Broadcast, Concat, Gather, Insert, Pad, Reshape, Transpose, Window
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Constant, Fill, Global, Iota
from eqsat.ir.tensor import Tensor, walk

_LOOPS = Generic | Reduce | Contract | Gather
_MAPS = Broadcast | Transpose | Window
_WRITES = _LOOPS | Pad | Concat | Insert


def loop_shape(x: Tensor) -> Shape:
    return (
        x.extents
        if isinstance(x, Contract)
        else x.xs[0].shape
        if isinstance(x, Reduce)
        else x.shape
    )


def unit_loops(x: Tensor) -> int:
    """A global's or constant's unit dims count too: they force the same reshapes."""
    return loop_shape(x).count(1) if isinstance(x, _WRITES | Global | Constant) else 0


def measure(roots: Sequence[Tensor]) -> tuple[int, int, int, int]:
    """Bytes written without fusion, reshapes between writers, unit loops, and ops."""
    order = walk(roots)
    users: dict[Tensor, list[Tensor]] = defaultdict(list)
    for x in order:
        for y in x.operands:
            users[y].append(x)
    written: set[Tensor] = {x for x in order if isinstance(x, _WRITES)}
    for x in order:
        absorbed = x not in roots and all(isinstance(user, _LOOPS | _MAPS) for user in users[x])
        if isinstance(x, _MAPS | Fill | Iota) and x.rank and not absorbed:
            written.add(x)
    after_writer: set[Tensor] = set()
    for x in order:
        if x in written or not after_writer.isdisjoint(x.operands):
            after_writer.add(x)
    feeds_writer: set[Tensor] = set()
    for x in reversed(order):
        if x in written or x in feeds_writer:
            feeds_writer.update(x.operands)
    between = sum(isinstance(x, Reshape) for x in after_writer & feeds_writer)
    return (
        sum(x.type.estimated_bytes for x in written),
        between,
        sum(map(unit_loops, order)),
        len(order),
    )
