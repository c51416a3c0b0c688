"""Places temporaries in one arena, sharing space between those that are never live together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from eqsat.ir.sizes import Size
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import ALIGNMENT, Kernel

Number = Callable[[Size], int]


class Arena(NamedTuple):
    offsets: dict[Buffer, int]
    size: int
    largest_live_set: int


class Workspace(NamedTuple):
    """All the memory of a call, besides arguments, constants and results."""

    size: int
    offsets: dict[Buffer, int]
    scratch: list[tuple[int, int]]
    """For each kernel, where the first thread's scratch is, and how much each thread has."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def thread_bytes(kernel: Kernel, number: Number) -> int:
    """What each thread needs for scratch and panels."""
    return aligned(number(kernel.scratch_offsets[-1]) + max(map(number, kernel.panels), default=0))


def homes(kernels: Iterable[Kernel]) -> dict[Buffer, Buffer]:
    """For each buffer that shares its memory with others, the one that stands for them all.

    That is the first of them that is no temporary, or else the very first.
    """
    first: dict[Buffer, Buffer] = {}
    for kernel in kernels:
        for new, old in kernel.overwrites.items():
            first[new] = first.setdefault(old, old)
    lasting = {first[b]: b for b in reversed(first) if b.role != "temporary"}
    return {buffer: lasting.get(root, root) for buffer, root in first.items()}


def lifetimes(kernels: Sequence[Kernel]) -> tuple[dict[Buffer, range], dict[Buffer, Buffer]]:
    """The steps that each piece of memory is live for, and the piece that each temporary is in."""
    life: dict[Buffer, range] = {}
    home: dict[Buffer, Buffer] = {}
    shared = homes(kernels)
    private = {buffer for kernel in kernels if kernel.flow for buffer in kernel.scratch}
    for step, kernel in enumerate(kernels):
        for buffer in (*kernel.writes, *kernel.reads):
            if (first := shared.get(buffer, buffer)).role == "temporary" and first not in private:
                home[buffer] = first
                life[first] = range(life[first].start if first in life else step, step + 1)
    return life, home


def place_temporaries(kernels: Sequence[Kernel], number: Number) -> Arena:
    life, home = lifetimes(kernels)
    size = [aligned(number(buffer.size) * buffer.dtype.bytes) for buffer in life]
    placed, top, most = _packed(size, list(life.values()))
    offsets = dict(zip(life, placed))
    return Arena({buffer: offsets[first] for buffer, first in home.items()}, top, most)


def workspace(kernels: Sequence[Kernel], number: Number, threads: int, shares: bool) -> Workspace:
    """Scratch follows the arena, or if it `shares` takes the gaps that each kernel leaves there."""
    each = [thread_bytes(kernel, number) for kernel in kernels]
    if not shares or any(kernel.flow for kernel in kernels):
        arena, most = place_temporaries(kernels, number), max(each, default=0)
        scratch = [(arena.size, most)] * len(kernels)
        return Workspace(arena.size + threads * most, arena.offsets, scratch)
    life, home = lifetimes(kernels)
    size = [aligned(number(buffer.size) * buffer.dtype.bytes) for buffer in life]
    steps = [range(k, k + 1) for k in range(len(kernels))]
    placed, top, _ = _packed([*size, *(threads * n for n in each)], [*life.values(), *steps])
    offsets = dict(zip(life, placed))
    scratch = list(zip(placed[len(life) :], each))
    return Workspace(top, {buffer: offsets[first] for buffer, first in home.items()}, scratch)


def _packed(size: Sequence[int], life: Sequence[range]) -> tuple[list[int], int, int]:
    """The offsets, their top, and the most that is live at once."""
    held = [0] * max((steps.stop for steps in life), default=0)
    for n, steps in zip(size, life):
        for step in steps:
            held[step] += n
    most, found = max(held, default=0), []
    # Largest first seldom leaves a gap. Where it does, those that meet at a peak go first.
    orders: list[Callable[[int], Any]] = [
        lambda k: -size[k],
        lambda k: (-max(held[step] for step in life[k]), -len(life[k])),
        lambda k: (-size[k].bit_length(), life[k].start),
        lambda k: (-size[k].bit_length(), -life[k].stop),
        lambda k: -size[k] * len(life[k]),
    ]
    for key in orders:
        offsets = _first_fit(sorted(range(len(size)), key=key), size, life, len(held))
        found.append((max((start + n for start, n in zip(offsets, size)), default=0), offsets))
        if found[-1][0] == most:
            break
    top, offsets = min(found, key=lambda option: option[0])
    return offsets, top, most


def _first_fit(
    order: Sequence[int], size: Sequence[int], life: Sequence[range], steps: int
) -> list[int]:
    """Each in turn takes the lowest offset that is free for its whole life."""
    live: list[list[int]] = [[] for _ in range(steps)]
    offsets = [0] * len(size)
    for k in order:
        for other in sorted({j for step in life[k] for j in live[step]}, key=offsets.__getitem__):
            if offsets[k] + size[k] <= offsets[other]:
                break
            offsets[k] = max(offsets[k], offsets[other] + size[other])
        for step in life[k]:
            live[step].append(k)
    return offsets
