"""Places temporaries in one arena, sharing space between those that are never live together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat.ir.sizes import Size
from eqsat.loops.nest import Buffer
from eqsat.schedule.kernel import Kernel

ALIGNMENT = 64


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    size: int
    largest_live_set: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def place_temporaries(kernels: Sequence[Kernel], number: Callable[[Size], int]) -> Arena:
    """Largest first, each at the lowest offset that is free for its whole life."""
    life: dict[Buffer, range] = {}
    for step, kernel in enumerate(kernels):
        for buffer in kernel.writes + kernel.reads:
            if buffer.role == "temporary":
                life[buffer] = range(life[buffer].start if buffer in life else step, step + 1)
    size = {buffer: aligned(number(buffer.size) * buffer.dtype.bytes) for buffer in life}
    live: list[list[Buffer]] = [[] for _ in kernels]
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(life, key=lambda b: -size[b]):
        offset = 0
        for other in sorted(
            {b for step in life[buffer] for b in live[step]}, key=offsets.__getitem__
        ):
            if offset + size[buffer] <= offsets[other]:
                break
            offset = max(offset, offsets[other] + size[other])
        offsets[buffer] = offset
        for step in life[buffer]:
            live[step].append(buffer)
    top = max((offsets[b] + size[b] for b in life), default=0)
    return Arena(offsets, top, max((sum(size[b] for b in step) for step in live), default=0))
