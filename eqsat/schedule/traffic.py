"""How a nest meets memory: what it fetches ahead, and whether its stores go past the caches.

What pays depends on the machine's own prefetchers, so both are off until a clock says otherwise.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from eqsat.loops.buffers import Buffer
from eqsat.loops.nest import Nest, Traffic
from eqsat.schedule.decisions import Decider, Fault

_DISTANCES = (16384, 4096, 65536)
"""Bytes: a few rows on, in the next page, and in the next block."""
_FARTHEST = 1 << 24
_SMALL_SHARE = 4
"""A buffer that takes less than this part of a core's cache is likely to be there."""


def too_far(distance: int) -> Fault:
    return f"must be at most {_FARTHEST}" if distance > _FARTHEST else None


def with_traffic(
    regions: Sequence[Nest], decide: Decider, cached: Collection[Buffer]
) -> list[Nest]:
    """`cached` are the buffers that the kernel itself writes and then reads."""
    main = max(regions, key=lambda nest: nest.points)
    least = decide.target.cache_bytes // _SMALL_SHARE
    touched = dict.fromkeys(access.buffer for access in (main.store, *main.loads))
    far = [b for b in touched if b not in cached and b.tensor.type.estimated_bytes >= least]
    # A product goes down a panel of columns, so what comes next is the panel beside it.
    span = main.tile.span * main.store.buffer.dtype.bytes
    distances = (0, span, 2 * span) if main.tile.dot else (0, *_DISTANCES)
    ahead = decide("prefetch", lambda: 0, too_far, lambda _: distances) if far else 0
    may_stream = main.store.buffer in far and main.tile.lanes > 1
    obstacle = None if may_stream else "it stores no large buffer by vectors for later kernels"
    streams = decide.flag("streams", False, obstacle)
    if not ahead and not streams:
        return list(regions)
    return [replace(nest, traffic=Traffic(ahead, tuple(far), streams)) for nest in regions]
