"""Turns a group of nests into a kernel: its grid, scratch, regions, tiles and work."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.sizes import Size
from eqsat.ir.work import OpSummary, Work
from eqsat.loops.buffers import Buffer
from eqsat.loops.counting import Blocks, kernel_work
from eqsat.loops.kernel import Cut, HostCall, Kernel, shared_out
from eqsat.loops.nest import Nest, extent, is_weight, points
from eqsat.loops.patterns import product_along
from eqsat.loops.transforms import merge_loops, regions
from eqsat.schedule.bands import Banded, banded_grid, find_bands, within_bands
from eqsat.schedule.decisions import Decider, Decisions
from eqsat.schedule.grids import (
    Grid,
    choose_blocks,
    choose_grid,
    in_cells,
    own_grid,
    shared_block,
    steps,
)
from eqsat.schedule.grouping import Group
from eqsat.schedule.scratch import in_scratch
from eqsat.schedule.sharing import reads_own_rows
from eqsat.schedule.sweep import swept_by_rows
from eqsat.schedule.target import Target
from eqsat.schedule.tiles import tiled
from eqsat.schedule.traffic import with_traffic

_TINY_SHARE = 64
"""Calling the nests of a block takes about this part of a launch."""
_COUNTED_THREADS = 2
"""Work is counted for this many on every machine, so that the cores do not sway a choice."""


class Context(NamedTuple):
    """What a kernel must know of the others."""

    kept: frozenset[Buffer]
    """Its buffers that are read elsewhere."""
    dying: frozenset[Buffer]
    """The temporaries that it is the last to read."""
    ops: tuple[OpSummary, ...]
    overwrites: tuple[tuple[Buffer, Buffer], ...]
    """The versions of a memory that it makes, each with the one before."""
    aliases: frozenset[Buffer]
    """The earlier versions of those that it reads."""


_Finisher = Callable[[Sequence[Nest], Decider], list[Nest]]
"""Gives the regions of a nest their tiles and traffic."""


class _Body(NamedTuple):
    grid: Grid
    nests: list[Nest]
    scratch: Mapping[Buffer, Size] = {}
    counted: Sequence[Nest] = ()
    """What stands for the nests in the kernel's work, if they do not."""


def build_kernel(group: Group, context: Context, decisions: Decisions) -> Kernel:
    if isinstance(group.call, HostCall):
        return _calling(group.call, context.ops)
    about = decisions.unrecorded if group.is_piece else decisions.about
    members, overwrites = _in_place(group, context, decisions)
    read = {access.buffer for nest in (*group.local, *members) for access in nest.loads}
    cached = read.intersection(nest.store.buffer for nest in (*group.local, *members))

    def finished(pieces: Sequence[Nest], decide: Decider) -> list[Nest]:
        return with_traffic(tiled(pieces, decide), decide, cached)

    if len(members) == 1:
        nest = merge_loops(members[0], 0)
        body = _alone(nest, group, about(group.name), bool(overwrites), finished)
    elif group.shared:
        body = _together(members, group, context.kept, decisions, finished)
    else:
        pieces = (regions(merge_loops(nest, 0)) for nest in members)
        body = _Body((), [nest for piece in pieces for nest in tiled(piece, about(group.name))])
    cuts = in_cells(body.grid, body.nests, group.local, decisions.target)
    local = find_bands(group.local, body.nests, cuts) if group.local else []
    producers = [n for b in local for n in finished(b.nests, decisions.about(b.buffer.name))]
    bands = tuple(band for banded in reversed(local) for band in banded.bands)
    scratch = {**{banded.buffer: banded.size for banded in local}, **body.scratch}
    blocks = _as_run(cuts, group, body.nests, local)
    counted = [*producers, *(body.counted or body.nests)]
    work = kernel_work(counted, scratch, blocks, decisions.target.lanes, context.ops)
    nests = tuple(within_bands(nest, local) for nest in (*producers, *body.nests))
    return Kernel(
        group.name, work, nests, cuts, bands, scratch, overwrites | dict(context.overwrites)
    )


def _as_run(
    cuts: tuple[Cut, ...], group: Group, readers: Sequence[Nest], local: Sequence[Banded]
) -> Blocks:
    """Blocks that are too few to share get smaller, and each then makes its own local values."""
    sizes_as_run = shared_out(cuts, _COUNTED_THREADS, sizes.estimate)
    smaller = tuple(cut._replace(block=n) for cut, n in zip(cuts, sizes_as_run))
    local = find_bands(group.local, readers, smaller) if local and smaller != cuts else local
    taken = {cut.loop.name: cut.block for cut in smaller}
    taken |= {band.loop.name: band.most for banded in local for band in banded.bands}
    cells = math.prod(-(-extent(loop) // cell) for loop, _, cell in cuts)
    return Blocks(taken, cells, {banded.buffer: banded.repeats for banded in local})


def _alone(
    nest: Nest, group: Group, decide: Decider, is_in_place: bool, finished: _Finisher
) -> _Body:
    if not group.local and not is_in_place and (sweep := swept_by_rows(nest, decide)):
        by_default = decide.decisions.unrecorded(nest.name)
        nests = [piece for step in sweep.nests for piece in tiled(regions(step), by_default)]
        return _Body(sweep.grid, nests, {sweep.totals: sweep.totals.size}, regions(nest))
    nests = finished(regions(nest), decide)
    whole = replace(nest, tile=max(nests, key=lambda region: region.points).tile)

    def default() -> Grid:
        usual = own_grid(whole, decide.target)
        return banded_grid(group.local, nests, usual, decide.target) if group.local else usual

    return _Body(choose_grid(whole, default, decide), nests)


def _together(
    members: Sequence[Nest],
    group: Group,
    kept: Collection[Buffer],
    decisions: Decisions,
    finished: _Finisher,
) -> _Body:
    decide, shared = decisions.about(group.name), members[0].loops[: group.shared]
    count, block = len(shared), shared_block(members, shared, decide.target)
    if group.local and not decide.given("grid"):
        readers = [region for nest in members for region in regions(nest)]
        usual = tuple((loop, 1) for loop in shared)
        banded = banded_grid(group.local, readers, usual, decide.target)
        if banded and reads_own_rows(members, members, shared[: len(banded)]):
            count, block = len(banded), banded[-1][1]
    is_static = all(isinstance(v.extent, int) for nest in members for v in nest.loops)
    least = count
    while is_static and least > 1 and reads_own_rows(members, members, shared[: least - 1]):
        least -= 1
    while not group.local and count > least:
        is_short = block >= extent(shared[count - 1]) and any(map(_reads_weights, members))
        if not (is_short or _is_tiny(members, count - 1, decide.target)):
            break
        count -= 1
        block = shared_block(members, shared[:count], decide.target)
    grid = choose_blocks(shared, count, block, decide, least)
    nests, scratch = in_scratch(members, grid, kept)
    deciders = (decisions.about(member.name) for member in members)
    return _Body(
        grid, [n for m, d in zip(nests, deciders) for n in finished(regions(m), d)], scratch
    )


def _reads_weights(nest: Nest) -> bool:
    """Then a block of one line of an image would read them all for too few rows."""
    return bool((product := product_along(nest, nest.vector)) and is_weight(product.vectors))


def _is_tiny(members: Sequence[Nest], outer: int, target: Target) -> bool:
    """Whether one step of the outer loops is too little work to be a block."""
    work = sum(points(nest.loops[outer:]) * steps(nest) for nest in members)
    return work * _TINY_SHARE < target.launch_ops


def _in_place(
    group: Group, context: Context, decisions: Decisions
) -> tuple[list[Nest], dict[Buffer, Buffer]]:
    """The group's nests, of which those that overwrite an operand load it from their own buffer."""
    members, overwrites = list(group.nests), {}
    if context.aliases:
        members = [n.with_buffers(dict.fromkeys(context.aliases, n.store.buffer)) for n in members]
    for k, nest in enumerate(() if group.is_piece else group.nests):
        (new, address, _), old = nest.store, None
        if new.role == "temporary" and new in context.kept:
            others = (a for n in (*group.local, *group.nests) if n is not nest for a in n.loads)
            busy = {a.buffer for a in (*others, *(a for a in nest.loads if a.address != address))}
            free = (b for b, *_ in nest.loads if b in context.dying and b not in busy)
            old = next((b for b in free if (b.size, b.dtype) == (new.size, new.dtype)), None)
        obstacle = None if old else "it is not the last to read an operand, element for element"
        if decisions.about(nest.name).flag("overwrites", False, obstacle) and old:
            members[k], overwrites[new] = nest.with_buffers({old: new}), old
    return members, overwrites


def _calling(call: HostCall, ops: tuple[OpSummary, ...]) -> Kernel:
    def size(buffer: Buffer) -> int:
        return sizes.estimate(buffer.size) * buffer.dtype.bytes

    operands, result = dict.fromkeys(call.operands), call.result
    traffic = Work(
        launches=1,
        bytes_read=sum(map(size, operands)),
        bytes_written=size(result),
        constant_bytes=sum(size(b) for b in operands if b.role == "constant"),
        result_bytes=size(result) * (result.role == "result"),
        cells=1,
        tensor_ops=ops,
    )
    return Kernel(result.name, call.op.work() + traffic, call=call)
