"""Emits the calls of a kernel's nests for one block of its grid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from eqsat.backends.native.builder import Builder, Value
from eqsat.backends.native.nests import PANEL
from eqsat.backends.native.slots import Packed, Slot
from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Kernel, block_start, block_stop

_ENDS = block_start, block_stop


class Call(NamedTuple):
    """A nest's function, and what it takes."""

    name: str
    arguments: Sequence[Slot | str]
    is_short: bool
    may_fail: bool


def slots_for(kernel: Kernel, calls: Sequence[Call], check_bounds: bool) -> list[Slot]:
    """What must be known to run a block, besides its size."""
    wanted = [a for call in calls for a in call.arguments]
    own = [*kernel.scratch_offsets, *(cut.loop.extent for cut in kernel.cuts)]
    own += [_bytes(a, kernel) for a in wanted if check_bounds and not isinstance(a, Symbol)]
    wanted += sorted({s for size in own for s in sizes.symbols(size)}, key=str)
    return [s for s in dict.fromkeys(wanted) if not isinstance(s, str) and s not in kernel.scratch]


class Runner:
    def __init__(
        self,
        b: Builder,
        kernel: Kernel,
        given: Mapping[Slot, Value],
        scratch: Value,
        check_bounds: bool,
    ) -> None:
        self.b, self.kernel, self.check_bounds = b, kernel, check_bounds
        self.values = dict[Slot | str, Value](given.items())
        self.names = {slot.name: value for slot, value in given.items() if isinstance(slot, Symbol)}
        places: list[Buffer | str] = [*kernel.scratch, PANEL]
        for place, offset in zip(places, kernel.scratch_offsets):
            self.values[place] = b.offset(scratch, "i8", b.size(offset, self.names))

    def calls_of_block(
        self, calls: Sequence[Call], blocks: list[Value], number: Value
    ) -> Iterator[str]:
        ranges = _ranges(self.b, self.kernel, blocks, number, self.names)
        for name, arguments, *_ in calls:
            checked = (a for a in arguments if self.check_bounds and not isinstance(a, Symbol))
            limits = [self.b.size(_bytes(a, self.kernel), self.names) for a in checked]
            args = ", ".join(map(str, [*(self.values[a] for a in arguments), *ranges, *limits]))
            yield f"call i64 @{name}({args})"


def _ranges(
    b: Builder, kernel: Kernel, blocks: list[Value], number: Value, names: dict[str, Value]
) -> list[Value]:
    """The start and stop of each cut, and then of each band, in the block of this number."""
    ranges: list[Value] = []
    for (loop, *_), block in reversed(list(zip(kernel.cuts, blocks))):
        rounded = b.binary("add", b.size(loop.extent - 1, names), block)
        count = b.binary("udiv", rounded, block)
        start = b.binary("mul", b.binary("urem", number, count), block)
        number = b.binary("udiv", number, count)
        ranges[:0] = [start, b.binary("add", start, block)]
    loops = [*(cut.loop for cut in kernel.cuts), *(band.loop for band in kernel.bands)]
    edges = [end(v).name for v in loops for end in _ENDS]
    for band in kernel.bands:
        known = names | dict(zip(edges, ranges))
        ranges += [b.size(band.start, known), b.size(band.stop, known)]
    return ranges


def _bytes(pointer: Slot | str, kernel: Kernel) -> Size:
    """How much memory lies behind an argument of a nest."""
    if isinstance(pointer, Buffer):
        return kernel.scratch.get(pointer, pointer.size) * pointer.dtype.bytes
    if isinstance(pointer, Packed):
        return pointer.panels.constant_bytes
    return reduce(sizes.maximum, (0, *kernel.panels))
