"""Emits a loop, a branch or a `Let`, with all that is nested in it, as one LLVM function.

An inlined kernel's nests are called directly. Any other kernel is launched by the runtime.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext

from eqsat.backends.native.blocks import Call, Runner, slots_for
from eqsat.backends.native.builder import FALSE, TRUE, Builder, Value, i64, memory_type
from eqsat.backends.native.points import Shared
from eqsat.backends.native.slots import Block, Launched, Slot
from eqsat.ir import sizes
from eqsat.ir.sizes import Size, Symbol
from eqsat.loops.arena import homes
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import Flow, Kernel, flattened
from eqsat.runtime.pool import BLOCKS_WORD, LAUNCHER, POLLER

_TRIPS_A_POLL = 1 << 12
"""Signals are handled this often. A launch handles them too."""
_FRAME = Value("%frame", "ptr")
Names = Mapping[str, Value]


class FlowFunction:
    """`direct` has the calls of each inlined kernel, and `slots_of` what each other one takes."""

    def __init__(
        self,
        kernel: Kernel,
        direct: Mapping[Kernel, Sequence[Call]],
        slots_of: Callable[[Kernel], Iterable[Slot]],
        shared: Shared,
    ) -> None:
        self.b = b = Builder(shared.declarations)
        self.direct, self.slots_of, self.codes = direct, slots_of, shared.codes
        self.slots: dict[Slot, int] = {}
        self.setup: list[str] = []
        self.loaded: dict[Slot, Value] = {}
        self.kernel, self.check_bounds = kernel, shared.check_bounds
        self.homes = homes(flattened([kernel]))
        launched = (k for k, is_inlined, _ in kernel.inner() if not is_inlined)
        self.in_memory = {self.home(x) for k in launched for x in (*k.reads, *k.writes)}
        *self.private, self.scratch = (
            b.offset(Value("%scratch", "ptr"), "i8", self.size(offset, {}))
            for offset in kernel.scratch_offsets
        )
        self.cells: dict[Buffer, Value] = {}
        """Single elements that only inlined code touches live in registers."""
        self.fuel = b.variable(i64(_TRIPS_A_POLL))
        outer = dict.fromkeys(map(self.home, (*kernel.reads, *kernel.writes)))
        for buffer in filter(self.is_cell, outer):
            b.write(self.pointer_cell(buffer), b.read(self.in_place(buffer)))
        assert kernel.flow
        self.flow(kernel.flow, {})
        for buffer in filter(self.is_cell, dict.fromkeys(map(self.home, kernel.writes))):
            b.write(self.in_place(buffer), b.read(self.pointer_cell(buffer)))
        b.do("ret void")
        b.entry += self.setup

    def home(self, buffer: Buffer) -> Buffer:
        return self.homes.get(buffer, buffer)

    def is_cell(self, home: Buffer) -> bool:
        return home.size == 1 and home.role != "constant" and home not in self.in_memory

    def pointer_cell(self, home: Buffer) -> Value:
        if home not in self.cells:
            self.cells[home] = self.b.stack_space(Value("", memory_type(home.dtype)))
        return self.cells[home]

    def in_place(self, buffer: Buffer) -> Value:
        """A buffer's own memory, as a cell for its first element."""
        return self.given(buffer)._replace(element=memory_type(buffer.dtype))

    def place(self, slot: Slot) -> str:
        """The name of a pointer to a slot of the frame."""
        if slot not in self.slots:
            k = self.slots[slot] = len(self.slots)
            self.setup += [
                f"%s{k}.entry = getelementptr i64, ptr %slots, i64 {k}",
                f"%s{k}.index = load i64, ptr %s{k}.entry",
                f"%s{k}.at = getelementptr i64, ptr %frame, i64 %s{k}.index",
            ]
        return f"%s{self.slots[slot]}.at"

    def given(self, slot: Slot) -> Value:
        if slot not in self.loaded:
            at, element = self.place(slot), "i64" if isinstance(slot, Symbol | Block) else "ptr"
            self.loaded[slot] = value = Value(at.removesuffix(".at"), element)
            self.setup.append(f"{value.name} = load {element}, ptr {at}")
        return self.loaded[slot]

    def argument(self, slot: Slot | str, names: Names) -> Value:
        assert not isinstance(slot, str)
        if isinstance(slot, Symbol):
            return names.get(slot.name) or self.given(slot)
        if isinstance(slot, Buffer) and self.is_cell(home := self.home(slot)):
            return self.pointer_cell(home)._replace(element="ptr")
        if isinstance(slot, Buffer) and home in self.kernel.scratch:
            return self.private[list(self.kernel.scratch).index(home)]
        return self.given(home if isinstance(slot, Buffer) else slot)

    def element(self, buffer: Buffer) -> Value:
        return self.b.read(self.argument(buffer, {})._replace(element=memory_type(buffer.dtype)))

    def is_true(self, buffer: Buffer) -> Value:
        return self.b.binary("icmp ne", self.element(buffer), Value("0", "i8"))

    def size(self, size: Size, names: Names) -> Value:
        used = sorted(sizes.symbols(size), key=str)
        return self.b.size(size, {symbol.name: self.argument(symbol, names) for symbol in used})

    def run(self, kernels: Iterable[Kernel], names: Names) -> None:
        for kernel in kernels:
            if kernel in self.direct:
                self.inline(kernel, names)
            elif kernel.flow and (self.kernel.cuts or not kernel.cuts):
                self.flow(kernel.flow, names)
            else:
                self.launch(kernel, names)

    def inline(self, kernel: Kernel, names: Names) -> None:
        b, calls = self.b, self.direct[kernel]
        given = {s: self.argument(s, names) for s in slots_for(kernel, calls, self.check_bounds)}
        runner = Runner(b, kernel, given, self.scratch, self.check_bounds)
        blocks = [i64(cut.block) for cut in kernel.cuts]
        count = self.block_count(kernel, blocks, names)
        with b.loop(i64(0), count) if blocks else nullcontext(i64(0)) as number:
            for call, text in zip(calls, runner.calls_of_block(calls, blocks, number)):
                self.fail_with(b.fresh(text + " alwaysinline" * call.is_short, "i64"))

    def block_count(self, kernel: Kernel, blocks: Sequence[Value], names: Names) -> Value:
        b, count = self.b, i64(1)
        for cut, block in zip(kernel.cuts, blocks):
            last = b.binary("sub", b.length(i64(0), self.size(cut.loop.extent, names)), i64(1))
            count = b.binary("mul", count, b.binary("udiv", b.binary("add", last, block), block))
        return count

    def flow(self, flow: Flow, names: Names) -> None:
        b, form = self.b, flow.form
        if form.kind == "Branch":
            test = self.is_true(flow.heads[0])
            for is_taken, arm in zip([test, b.binary("xor", test, TRUE)], flow.bodies):
                with b.when(is_taken):
                    self.run(arm, names)
        elif form.kind == "Let":
            names = {**names, **{s.name: self.element(x) for s, x in zip(form.names, flow.heads)}}
            for check in form.checks:
                code = self.codes.setdefault(check.message, len(self.codes) + 1)
                fails = b.binary("icmp eq", self.size(check.condition, names), i64(0))
                self.fail_with(b.select(fails, i64(code), i64(0)))
            self.run(flow.bodies[0], names)
        else:
            self.loop(flow, names)

    def loop(self, flow: Flow, names: Names) -> None:
        b, form = self.b, flow.form
        count = i64((1 << 63) - 1) if form.count is None else self.size(form.count, names)
        after = f"after{next(b.numbers)}"
        first = i64(0)
        if flow is self.kernel.flow and self.kernel.cuts:
            block = i64(self.kernel.cuts[0].block)
            first, stop = (b.binary("mul", Value(n, "i64"), block) for n in ("%first", "%stop"))
            count = b.intrinsic("smin", count, stop)
        with b.loop(first, count) as trip:
            names = {**names, form.counter: trip}
            for test, found in zip(flow.bodies[1:], flow.heads):
                self.run(test, names)
                with b.when(b.binary("xor", self.is_true(found), TRUE), after):
                    pass
            self.run(flow.bodies[0], names)
            if not self.kernel.cuts:  # Otherwise the runtime does it, between blocks.
                self.poll()
        b.do(f"br label %{after}", f"{after}:")

    def poll(self) -> None:
        b = self.b
        b.write(self.fuel, left := b.binary("sub", b.read(self.fuel), i64(1)))
        with b.when(self.seldom(b.binary("icmp eq", left, i64(0)))):
            b.write(self.fuel, i64(_TRIPS_A_POLL))
            self.call_runtime(POLLER)

    def launch(self, kernel: Kernel, names: Names) -> None:
        b, step = self.b, self.given(Launched(kernel))
        for slot in self.slots_of(kernel):
            if isinstance(slot, Symbol) and slot.name in names:
                b.do(f"store {names[slot.name]}, ptr {self.place(slot)}")
        blocks = [
            i64(cut.block) if cut.cell == cut.block else self.given(Block(kernel, k))
            for k, cut in enumerate(kernel.cuts)
        ]
        count = self.block_count(kernel, blocks, names)
        b.do(f"store {count}, {b.offset(step, 'i64', i64(BLOCKS_WORD))}")
        self.call_runtime(LAUNCHER, step)

    def call_runtime(self, word: int, *args: Value) -> None:
        b = self.b
        function = b.fresh(f"load ptr, {b.offset(_FRAME, 'i64', i64(word))}", "ptr")
        b.do(f"call void {function.name}({', '.join(map(str, [_FRAME, *args]))})")
        self.fail_with(b.fresh(f"load atomic i64, {_FRAME} monotonic, align 8", "i64"))

    def fail_with(self, code: Value) -> None:
        b = self.b
        with b.when(self.seldom(b.binary("icmp ne", code, i64(0)))):
            b.do(f"store atomic {code}, {_FRAME} monotonic, align 8")
            b.do("ret void", f"unreached{next(b.numbers)}:")

    def seldom(self, condition: Value) -> Value:
        return self.b.intrinsic("expect", condition, FALSE)
