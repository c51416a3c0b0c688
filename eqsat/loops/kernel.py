"""Kernels: nests that run together over a grid of independent cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.closed import Form
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.tensor import Tensor
from eqsat.ir.work import Work
from eqsat.loops.buffers import Buffer
from eqsat.loops.nest import Nest

ALIGNMENT = 64
"""Buffers start on a cache line."""
_BLOCKS_A_THREAD = 4
"""Enough for the threads to finish at about one time."""


class Cut(NamedTuple):
    """One loop of a grid."""

    loop: Symbol
    block: int
    """The steps that a thread takes at once, while there are enough blocks for all the threads."""
    cell: int
    """The fewest steps that it may take. They divide the block."""


class Band(NamedTuple):
    """The steps of a local nest's loop that a block needs, in terms of the block's bounds."""

    loop: Symbol
    start: Size
    stop: Size
    most: int
    """The greatest `stop - start`."""


class HostCall(NamedTuple):
    """An op that a function of the host computes, between buffers that are row-major."""

    op: Tensor
    operands: tuple[Buffer, ...]
    result: Buffer

    @property
    def symbols(self) -> list[Symbol]:
        return sorted({s for x in (self.op, *self.op.operands) for s in x.symbols}, key=str)


class Flow(NamedTuple):
    """A loop, a branch or a `Let`, with the kernels of each body. They use its buffers directly."""

    form: Form
    heads: tuple[Buffer, ...]
    """A branch's test, the values of a `Let`, or what a loop's second body finds its test to be."""
    operands: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    bodies: tuple[tuple[Kernel, ...], ...]
    inlined: frozenset[Kernel]
    """Those of them that its own thread runs, with no launch."""


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """One launch. Each block of the grid runs every nest in turn, over its part of their loops."""

    name: str
    """The buffer whose choices are the kernel's."""
    work: Work
    nests: tuple[Nest, ...] = ()
    cuts: tuple[Cut, ...] = ()
    bands: tuple[Band, ...] = ()
    """Each may depend on those before it."""
    scratch: Mapping[Buffer, Size] = field(default_factory=dict)
    """The buffers that exist only for a block, and their sizes."""
    overwrites: Mapping[Buffer, Buffer] = field(default_factory=dict)
    """For a buffer that is updated in place, the one whose memory and elements it starts with."""
    call: HostCall | None = None
    flow: Flow | None = None
    """Either of these runs instead of nests."""

    def __post_init__(self) -> None:
        for key in ("scratch", "overwrites"):
            object.__setattr__(self, key, MappingProxyType(dict(getattr(self, key))))

    def __reduce__(self) -> tuple[object, ...]:
        loops = self.name, self.work, self.nests, self.cuts, self.bands
        return Kernel, (*loops, dict(self.scratch), dict(self.overwrites), self.call, self.flow)

    def __repr__(self) -> str:
        return f"<Kernel {self.summary}>"

    @property
    def grid(self) -> tuple[tuple[Symbol, int], ...]:
        """Loops, each with how many of its steps one cell takes."""
        return tuple((cut.loop, cut.cell) for cut in self.cuts)

    @property
    def cells(self) -> Size:
        return sizes.product(sizes.ceildiv(cut.loop.extent, cut.cell) for cut in self.cuts)

    @cached_property
    def values(self) -> tuple[str, ...]:
        """The names of the values that it computes into memory, or helps to."""
        stored = [nest.store.buffer for nest in self.nests]
        return tuple(dict.fromkeys(buffer.owner for buffer in (*stored, *self.writes)))

    @cached_property
    def writes(self) -> tuple[Buffer, ...]:
        stored = [self.call.result] if self.call else [nest.store.buffer for nest in self.nests]
        stored += self.flow.results if self.flow else ()
        return tuple(dict.fromkeys(buffer for buffer in stored if buffer not in self.scratch))

    @cached_property
    def reads(self) -> tuple[Buffer, ...]:
        loaded = [access.buffer for nest in self.nests for access in nest.loads]
        loaded += [*self.overwrites.values(), *(self.call.operands if self.call else ())]
        loaded += self.flow.operands if self.flow else ()
        own = {*self.scratch, *self.writes}
        return tuple(dict.fromkeys(buffer for buffer in loaded if buffer not in own))

    @cached_property
    def panels(self) -> tuple[Size, ...]:
        """The bytes of each panel that a thread packs. They take turns in one place."""
        if self.flow:  # So do the scratch and the panels of the kernels that it inlines.
            inlined = (kernel for kernel, is_inlined, _ in self.inner() if is_inlined)
            return tuple(k.scratch_offsets[-1] + n for k in inlined for n in (0, *k.panels))
        return tuple(nest.tile.panel_bytes for nest in self.nests if nest.tile.packs_in_call)

    @cached_property
    def scratch_offsets(self) -> tuple[Size, ...]:
        """Where each scratch buffer starts in a thread's memory, and then where panels do."""
        offsets: list[Size] = [0]
        for buffer, size in self.scratch.items():
            lines = sizes.ceildiv(size * buffer.dtype.bytes, ALIGNMENT)
            offsets.append(offsets[-1] + lines * ALIGNMENT)
        return tuple(offsets)

    def inner(self, is_shared: bool = False) -> Iterator[tuple[Kernel, bool, float]]:
        """What its bodies launch or inline, however deep: which of the two, and how often.

        A loop whose trips are shared among threads inlines everything.
        """
        if flow := self.flow:
            repeats = 0.5 if flow.form.kind == "Branch" else flow.form.trips
            is_shared = is_shared or bool(self.cuts)
            for kernel in (kernel for body in flow.bodies for kernel in body):
                is_inlined = is_shared or kernel in flow.inlined
                if kernel.flow and is_inlined:
                    yield from ((k, own, repeats * n) for k, own, n in kernel.inner(is_shared))
                else:
                    yield kernel, is_inlined, repeats

    def inner_works(self) -> Iterator[tuple[Work, float]]:
        """The work of each kernel with no bodies inside it, and how often that is done."""
        for kernel, is_inlined, times in self.inner():
            if kernel.flow:
                yield Work(launches=1), times
                yield from ((work, times * n) for work, n in kernel.inner_works())
            elif is_inlined:
                yield replace(kernel.work, launches=0, cells=int(not self.cuts)), times
            else:
                yield kernel.work, times

    @property
    def kind(self) -> str:
        if self.call:
            return "call"
        if self.flow:
            return self.flow.form.kind.lower()
        if self.work.contraction_flops:
            return "contraction"
        if any(nest.folds for nest in self.nests):
            return "reduction"
        return "elementwise" if self.work.flops else "copy" if self.reads else "fill"

    @property
    def summary(self) -> str:
        return f"{self.kind} -> {', '.join(str(b.tensor.type) for b in self.writes)}"


def flattened(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    """With the kernels of bodies. One that has bodies comes both before and after theirs."""
    for kernel in kernels:
        yield kernel
        if kernel.flow:
            yield from flattened(inner for body in kernel.flow.bodies for inner in body)
            yield kernel


def shared_out(cuts: Sequence[Cut], threads: int, number: Callable[[Size], int]) -> list[int]:
    """The steps of each cut that a thread takes at once: fewer, where threads would idle."""
    blocks, extents = [c.block for c in cuts], [number(c.loop.extent) for c in cuts]

    def are_enough() -> bool:
        count = math.prod(-(-n // block) for n, block in zip(extents, blocks))
        return count >= _BLOCKS_A_THREAD * (threads - 1)

    for k, cut in enumerate(cuts):
        while blocks[k] > cut.cell and not are_enough():
            blocks[k] = cut.cell * -(-blocks[k] // cut.cell // 2)
    return blocks


def block_start(loop: Symbol) -> Symbol:
    """The first step that the current block takes of a loop that is cut or banded."""
    return sizes.symbol(f"{loop.name}.start")


def block_stop(loop: Symbol) -> Symbol:
    return sizes.symbol(f"{loop.name}.stop")
