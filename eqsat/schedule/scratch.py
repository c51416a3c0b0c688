"""Shrinks the buffers that never leave a kernel to one block's rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from eqsat.ir import sizes
from eqsat.ir.sizes import Size
from eqsat.loops.buffers import Access, Buffer
from eqsat.loops.kernel import block_start
from eqsat.loops.nest import Nest
from eqsat.loops.transforms import merge_loops
from eqsat.schedule.grids import Grid
from eqsat.schedule.sharing import row_offset


def in_scratch(
    members: Sequence[Nest], grid: Grid, kept: Collection[Buffer]
) -> tuple[list[Nest], dict[Buffer, Size]]:
    """Nests that share the grid's loops, and the sizes of their buffers that are not `kept`."""
    shared, (last, block) = [loop for loop, _ in grid], grid[-1]
    private = {n.store.buffer: n for n in members if n.store.buffer not in kept}
    row = {b: sizes.product(v.extent for v in n.loops[len(grid) :]) for b, n in private.items()}

    def moved(access: Access) -> Access:
        if access.buffer not in private:
            return access
        offset = row_offset(access.address, private[access.buffer], shared)
        assert offset is not None
        done = last.expr - block_start(last).expr
        return access._replace(address=done * row[access.buffer] + offset)

    nests = [merge_loops(nest.with_accesses(moved), len(grid)) for nest in members]
    scratch = {buffer: sizes.minimum(block, last.extent) * size for buffer, size in row.items()}
    _overwrite_dead(nests, scratch)
    return nests, scratch


def _overwrite_dead(members: list[Nest], scratch: dict[Buffer, Size]) -> None:
    """Let an elementwise nest write over what it is the last to read."""
    for k, nest in enumerate(members):
        new, address, _ = nest.store
        if new not in scratch or nest.folds:
            continue
        busy = {a.buffer for later in members[k + 1 :] for a in later.loads}
        busy |= {a.buffer for a in nest.loads if a.address != address}
        for old, *_ in nest.loads:
            if old not in busy and (scratch.get(old), old.dtype) == (scratch[new], new.dtype):
                del scratch[new]
                members[k:] = [later.with_buffers({new: old}) for later in members[k:]]
                break
