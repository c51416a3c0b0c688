"""A plan as one LLVM module, in which identical nests and kernels appear once."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, reduce
from typing import NamedTuple, TypeAlias

from eqsat.backends.native.builder import Builder, Value, i64
from eqsat.backends.native.machine_code import AS_WRITTEN
from eqsat.backends.native.nests import PANEL, NestFunction
from eqsat.backends.native.panels import Panels
from eqsat.backends.native.tiles import host, panel_sizes
from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size, Symbol
from eqsat.ir.sources import Empty
from eqsat.loops.arena import ALIGNMENT
from eqsat.loops.nest import Buffer, Nest
from eqsat.schedule.kernel import Grid, Kernel
from eqsat.schedule.plan import Plan

_PART_CHARACTERS = 100_000
"""LLVM takes about twice as long over this much text as a process takes to start."""


class Packed(NamedTuple):
    """A constant buffer, laid out as these panels."""

    panels: Panels
    source: Buffer


Slot: TypeAlias = "Buffer | Packed | Symbol"
"""Something that a call's frame holds: an address, or a dynamic size."""


class Launch(NamedTuple):
    function: str
    slots: list[Slot]
    cells: Size
    scratch_bytes: list[Size]
    """The most of these is what a thread needs."""


class Module:
    """Each kernel is `void (ptr frame, ptr slots, i64 first_cell, i64 stop_cell, ptr scratch)`.

    It finds its k-th slot at `frame[slots[k]]`, and leaves an assert's code in `frame[0]`.
    """

    def __init__(self, plan: Plan, check_bounds: bool = False) -> None:
        self.check_bounds = check_bounds
        self.declarations: dict[str, None] = {}
        self.codes: dict[str, int] = {}
        self.nests: dict[str, str] = {}
        self.kernels: dict[str, str] = {}
        self.callees: dict[str, list[str]] = {}
        """The nests of each kernel."""
        self.emitted: dict[object, NestFunction] = {}
        self.stand_in = cache(lambda _, role, kind: Buffer(role, Empty(kind)))
        self.launches = [self.launch(kernel) for kernel in plan.kernels]

    @property
    def text(self) -> str:
        return self.text_of(self.kernels.values())

    def text_of(self, kernels: Collection[str]) -> str:
        names = {*kernels, *(name for kernel in kernels for name in self.callees[kernel])}
        bits = host().vector_bits
        return "\n\n".join(
            [
                *[AS_WRITTEN] * self.check_bounds,
                *(
                    f"define internal i64 @{n}{text}"
                    for text, n in self.nests.items()
                    if n in names
                ),
                *(f"define void @{n}{text}" for text, n in self.kernels.items() if n in names),
                "\n".join(self.declarations),
                f'attributes #0 = {{ noinline nounwind "min-legal-vector-width"="{bits}" }}\n',
            ]
        )

    def parts(self, most: int) -> list[str]:
        """The kernels dealt into modules of about one size, to be compiled side by side."""
        size = {name: len(text) for text, name in self.nests.items()}
        count = max(1, min(most, len(self.kernels), sum(size.values()) // _PART_CHARACTERS))
        shares: list[list[str]] = [[] for _ in range(count)]
        held, totals = [set[str]() for _ in shares], [0] * count
        for kernel in sorted(self.callees, key=lambda k: -sum(size[n] for n in self.callees[k])):
            nests = set(self.callees[kernel])
            grown = [total + sum(size[n] for n in nests - has) for total, has in zip(totals, held)]
            k = grown.index(min(grown))
            shares[k].append(kernel)
            held[k], totals[k] = held[k] | nests, grown[k]
        return [self.text_of(share) for share in shares]

    def function(self, nest: Nest, grid: Grid) -> tuple[str, list[Slot | str]]:
        """The name of a nest's function, and its arguments. Layers differ only in their buffers."""
        stand_ins = {
            buffer: self.stand_in(k, buffer.role, buffer.tensor.type)
            for k, buffer in enumerate(dict.fromkeys(a.buffer for a in (nest.store, *nest.loads)))
        }
        nest = nest.with_buffers(stand_ins)
        key = (nest.loops, nest.store, nest.value, nest.vector, grid)
        if key not in self.emitted:
            self.emitted[key] = NestFunction(
                nest, grid, self.declarations, self.codes, self.check_bounds
            )
        function, actual = self.emitted[key], {new: old for old, new in stand_ins.items()}

        def slot(argument: Buffer | Panels | Symbol | str) -> Slot | str:
            if isinstance(argument, Panels):
                return Packed(argument, actual[argument.factor.detail.buffer])
            return actual.get(argument, argument) if isinstance(argument, Buffer) else argument

        name = self.nests.setdefault(function.text, f"nest{len(self.nests)}")
        return name, [slot(argument) for argument in function.arguments]

    def launch(self, kernel: Kernel) -> Launch:
        b = Builder(self.declarations)
        functions = [self.function(nest, kernel.grid) for nest in kernel.nests]
        frame, scratch = Value("%frame", "ptr"), Value("%scratch", "ptr")
        slots: list[Slot] = []
        values: dict[Slot | str, Value] = {}
        own = [kernel.cells, *kernel.scratch.values(), *(loop.extent for loop, _ in kernel.grid)]
        wanted = [a for _, arguments in functions for a in arguments]
        panels = panel_sizes(kernel.nests)
        capacities = {a: _bytes(a, kernel, panels) for a in wanted if self.is_checked(a)}
        own += capacities.values()
        wanted += sorted({s for size in own for s in sizes.symbols(size)}, key=str)
        for slot in dict.fromkeys(wanted):
            if not isinstance(slot, str) and slot not in kernel.scratch:
                at = b.fresh(
                    f"load i64, {b.offset(Value('%slots', 'ptr'), 'i64', i64(len(slots)))}", "i64"
                )
                element = "i64" if isinstance(slot, Symbol) else "ptr"
                values[slot] = b.fresh(f"load {element}, {b.offset(frame, 'i64', at)}", element)
                slots.append(slot)
        names = {slot.name: values[slot] for slot in slots if isinstance(slot, Symbol)}
        used: Size = 0
        for buffer, size in kernel.scratch.items():
            values[buffer] = b.offset(scratch, "i8", b.size(used, names))
            used += sizes.ceildiv(size * buffer.dtype.bytes, ALIGNMENT) * ALIGNMENT
        values[PANEL] = b.offset(scratch, "i8", b.size(used, names))
        with b.loop(Value("%first", "i64"), Value("%stop", "i64")) as cell:
            ranges: list[Value] = []
            for loop, block in reversed(kernel.grid):
                count = b.size(sizes.ceildiv(loop.extent, block), names)
                start, cell = (
                    b.binary("mul", b.binary("urem", cell, count), i64(block)),
                    b.binary("udiv", cell, count),
                )
                ranges[:0] = [start, b.binary("add", start, i64(block))]
            for name, arguments in functions:
                limits = (b.size(capacities[a], names) for a in arguments if a in capacities)
                args = ", ".join(map(str, [*(values[a] for a in arguments), *ranges, *limits]))
                code = b.fresh(f"call i64 @{name}({args})", "i64")
                with b.when(b.binary("icmp ne", code, i64(0))):
                    b.fresh(f"cmpxchg {frame}, i64 0, {code} monotonic monotonic", "i64")
        b.do("ret void")
        text = f"(ptr %frame, ptr %slots, i64 %first, i64 %stop, ptr %scratch) #0 {{\n{b.body}\n}}"
        name = self.kernels.setdefault(text, f"kernel{len(self.kernels)}")
        self.callees[name] = [nest for nest, _ in functions]
        return Launch(name, slots, kernel.cells, [used + n for n in (0, *panels)])

    def is_checked(self, argument: Slot | str) -> bool:
        return self.check_bounds and not isinstance(argument, Symbol)


def _bytes(pointer: Slot | str, kernel: Kernel, panels: Shape) -> Size:
    """How much memory lies behind an argument of a nest."""
    if isinstance(pointer, Buffer):
        return kernel.scratch.get(pointer, pointer.size) * pointer.dtype.bytes
    if isinstance(pointer, Packed):
        return pointer.panels.constant_bytes
    return reduce(sizes.maximum, (0, *panels))
