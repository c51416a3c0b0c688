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


class Needs(NamedTuple):
    """The memory that some steps need. Saved programs hold it."""

    pieces: tuple[tuple[Size, int, int], ...]
    """The bytes of each temporary, and the start and stop of the steps that it is live for."""
    scratch: tuple[tuple[Size, tuple[Size, ...]], ...]
    """For each step, a thread's bytes of scratch, and of the panels that take turns after that."""
    shares: bool
    """Scratch takes the gaps that each step leaves in the arena, and does not follow it."""


class Workspace(NamedTuple):
    """All the memory of a call, besides arguments, constants and results."""

    size: int
    offsets: list[int]
    scratch: list[tuple[int, int]]
    """For each kernel, where the first thread's scratch is, and how much each thread has."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def thread_bytes(kernel: Kernel, number: Number) -> int:
    """What each thread needs for scratch and panels."""
    return _thread_bytes(kernel.scratch_offsets[-1], kernel.panels, number)


def _thread_bytes(scratch: Size, panels: Sequence[Size], number: Number) -> int:
    return aligned(number(scratch) + max(map(number, panels), default=0))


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


def needs(kernels: Sequence[Kernel], shares: bool) -> tuple[Needs, dict[Buffer, int]]:
    """With the piece that each temporary is in."""
    life, home = lifetimes(kernels)
    pieces = tuple((b.size * b.dtype.bytes, steps.start, steps.stop) for b, steps in life.items())
    scratch = tuple((kernel.scratch_offsets[-1], kernel.panels) for kernel in kernels)
    numbers = {first: k for k, first in enumerate(life)}
    found = Needs(pieces, scratch, shares and not any(kernel.flow for kernel in kernels))
    return found, {buffer: numbers[first] for buffer, first in home.items()}


def place_temporaries(kernels: Sequence[Kernel], number: Number) -> Arena:
    memory, pieces = needs(kernels, False)
    placed, top, most = _packed(*_sized(memory, number))
    return Arena({buffer: placed[k] for buffer, k in pieces.items()}, top, most)


def workspace(memory: Needs, number: Number, threads: int) -> Workspace:
    size, life = _sized(memory, number)
    each = [_thread_bytes(*own, number) for own in memory.scratch]
    if not memory.shares:
        (placed, top, _), most = _packed(size, life), max(each, default=0)
        return Workspace(top + threads * most, placed, [(top, most)] * len(each))
    steps = [range(k, k + 1) for k in range(len(each))]
    placed, top, _ = _packed([*size, *(threads * n for n in each)], [*life, *steps])
    return Workspace(top, placed[: len(life)], list(zip(placed[len(life) :], each)))


def _sized(memory: Needs, number: Number) -> tuple[list[int], list[range]]:
    size = [aligned(number(size)) for size, _, _ in memory.pieces]
    return size, [range(start, stop) for _, start, stop in memory.pieces]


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
