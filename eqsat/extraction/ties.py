"""The order in which programs of equal plan cost are preferred.

Lowering fuses through movement, so it prices many forms alike. The MLIR that we write goes to
compilers that do not, and these measures stand for what it costs them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from eqsat.ir.movement import Broadcast, Reshape, Slice
from eqsat.ir.sources import Constant, Empty, Global
from eqsat.ir.tensor import Tensor, walk


def of_node(x: Tensor, is_stored: bool) -> int:
    """The order of `measure` as one number, as far as one node can tell."""
    is_written = (isinstance(x, Broadcast) and is_stored) if x.is_view else bool(x.operands)
    written = x.type.estimated_bytes * is_written
    between = (
        isinstance(x, Reshape)
        and not is_stored
        and any(len(g.before) != len(g.after) for g in x.groups)
    )
    return (written << 36) + (between << 24) + (_unit_loops(x) << 12) + 1


def measure(roots: Sequence[Tensor]) -> tuple[int, int, int, int]:
    """Bytes written without fusion, reshapes between writers, unit loops, and ops."""
    order = walk(roots)
    users: dict[Tensor, list[Tensor]] = defaultdict(list)
    for x in order:
        for y in x.operands:
            users[y].append(x)
    written: set[Tensor] = {x for x in order if _writes(x)}
    for x in order:
        absorbed = x not in roots and all(map(_absorbs_maps, users[x]))
        if _is_map(x) and x.rank and not absorbed:
            written.add(x)
    after_writer: set[Tensor] = set()
    for x in order:
        if x in written or not after_writer.isdisjoint(x.operands):
            after_writer.add(x)
    feeds_writer: set[Tensor] = set()
    for x in reversed(order):
        if x in written or x in feeds_writer:
            feeds_writer.update(x.operands)
    between = sum(x.keeps_order for x in after_writer & feeds_writer)
    return (
        sum(x.type.estimated_bytes for x in written),
        between,
        sum(map(_unit_loops, order)),
        len(order),
    )


def _writes(x: Tensor) -> bool:
    return bool(x.lowering and x.operands) and not x.is_view


def _is_map(x: Tensor) -> bool:
    """Whether it is written as an indexing map or in a body, where its user has those."""
    is_free = x.is_view or not (x.computes or x.operands)
    return is_free and not x.keeps_order and not isinstance(x, Slice | Empty)


def _absorbs_maps(x: Tensor) -> bool:
    return _is_map(x) or (x.computes and x.lowering in ("loops", "ops"))


def _unit_loops(x: Tensor) -> int:
    """A global's or constant's unit dims count too: they force the same reshapes."""
    counts = _writes(x) or isinstance(x, Global | Constant)
    return (*x.shape, *(x.fold_shape or ())).count(1) if counts else 0
