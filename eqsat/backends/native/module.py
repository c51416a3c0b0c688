"""A plan as LLVM text, in which identical nests and kernels appear once."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from eqsat.backends.native.blocks import Call, Runner, slots_for
from eqsat.backends.native.builder import FALSE, Builder, Value, i64
from eqsat.backends.native.flows import FlowFunction
from eqsat.backends.native.nests import NestFunction
from eqsat.backends.native.panels import Panels
from eqsat.backends.native.points import Shared
from eqsat.backends.native.slots import Block, Packed, Slot
from eqsat.ir.sizes import Symbol
from eqsat.ir.sources import Empty
from eqsat.loops.buffers import Buffer, buffer
from eqsat.loops.kernel import Cut, Kernel
from eqsat.loops.nest import Nest
from eqsat.loops.plan import Plan
from eqsat.runtime.machine_code import AS_WRITTEN, INLINES
from eqsat.schedule.target import Target

_PART_CHARACTERS = 40_000
"""LLVM takes ten times as long over this much text as over starting on a module."""
_INLINED_CHARACTERS = 6000
"""A longer nest takes far more time than a call to it does."""
_PARAMETERS = "(ptr %frame, ptr %slots, i64 %first, i64 %stop, ptr %scratch)"


class Launch(NamedTuple):
    function: str
    slots: list[Slot]


class Part(NamedTuple):
    """A module of its own, which may call the functions of earlier ones."""

    text: str
    defines: Collection[str]
    calls: Collection[str]


class Module:
    """Each kernel is `void (ptr frame, ptr slots, i64 first_block, i64 stop_block, ptr scratch)`.

    It finds its k-th slot at `frame[slots[k]]`, and leaves an assert's code in `frame[0]`.
    """

    def __init__(self, plan: Plan, check_bounds: bool = False) -> None:
        self.check_bounds, self.vector_bits = check_bounds, plan.vector_bits
        usable = frozenset(plan.dot_products).intersection(Target.host().dot_products)
        self.shared = Shared(plan.vector_bits // 32, check_bounds, usable)
        self.plan = plan
        self.names: dict[str, str] = {}
        """The name of each function, by the text that follows it."""
        self.texts: dict[str, str] = {}
        self.callees: dict[str, list[str]] = {}
        """The nests of each kernel."""
        self.flows: set[str] = set()
        self.emitted: dict[object, NestFunction] = {}
        self.stand_in = cache(lambda k, role, kind: buffer(f"a{k}", role, Empty(kind)))
        self.launches: dict[Kernel, Launch] = {}
        self._in_parts: set[str] = set()

    def _add(self, kernel: Kernel) -> None:
        if not kernel.call and kernel not in self.launches:
            self.launches[kernel] = self.flow(kernel) if kernel.flow else self.launch(kernel)

    def slots_of(self, kernel: Kernel) -> list[Slot]:
        if not (call := kernel.call):
            return self.launches[kernel].slots
        return [*call.operands, call.result, *call.symbols]

    @property
    def text(self) -> str:
        for kernel in self.plan.kernels:
            self._add(kernel)
        return self._text_of(self.texts)

    def parts(self, plan: Plan) -> Iterator[Part]:
        """What earlier parts lack of a plan. Each can be compiled while the next is written."""
        waiting: dict[str, None] = {}
        for kernel in plan.kernels:
            known = len(self.callees)
            self._add(kernel)
            for name in list(self.callees)[known:]:
                own = dict.fromkeys([*self.callees[name], name])
                if name in self.flows:  # It inlines nests, so it has copies of them.
                    yield Part(self._text_of(own, hidden=self.callees[name]), [name], ())
                else:
                    waiting |= {name: None for name in own if name not in self._in_parts}
            if sum(len(self.texts[name]) for name in waiting) >= _PART_CHARACTERS:
                yield self._part(waiting)
                waiting = {}
        if waiting:
            yield self._part(waiting)

    def _part(self, names: Collection[str]) -> Part:
        self._in_parts.update(names)
        called = (nest for name in names for nest in self.callees.get(name, ()))
        earlier = dict.fromkeys(nest for nest in called if nest not in names)
        return Part(self._text_of(names, earlier), names, earlier)

    def _text_of(
        self, names: Collection[str], declared: Collection[str] = (), hidden: Collection[str] = ()
    ) -> str:
        def head(name: str) -> str:
            returns = "void" if name in self.callees else "i64"
            return f"{'internal ' * (name in hidden)}{returns} @{name}"

        width = f'"min-legal-vector-width"="{self.vector_bits}"'
        return "\n\n".join(
            [
                *[AS_WRITTEN] * self.check_bounds,
                *[INLINES] * (not self.flows.isdisjoint(names)),
                *(f"define {head(name)}{self.texts[name]}" for name in names),
                *(f"declare {head(n)}{self.texts[n].partition(' {')[0]}" for n in declared),
                "\n".join(self.shared.declarations),
                f"attributes #0 = {{ noinline nounwind {width} }}\n",
            ]
        )

    def _named(self, text: str, fresh: str) -> str:
        name = self.names.setdefault(text, fresh)
        self.texts[name] = text
        return name

    def call(self, nest: Nest, cuts: tuple[Cut, ...]) -> Call:
        """Layers differ only in their buffers, so they share a nest's function."""
        stand_ins = {
            own: self.stand_in(k, own.role, own.tensor.type)
            for k, own in enumerate(dict.fromkeys(a.buffer for a in (nest.store, *nest.loads)))
        }
        nest = nest.with_buffers(stand_ins)
        key = (nest.loops, nest.store, nest.value, nest.vector, nest.tile, nest.traffic, cuts)
        if key not in self.emitted:
            self.emitted[key] = NestFunction(nest, cuts, self.shared)
        function, actual = self.emitted[key], {new: old for old, new in stand_ins.items()}

        def slot(argument: Buffer | Panels | Symbol | str) -> Slot | str:
            if isinstance(argument, Panels):
                return Packed(argument, actual[argument.weight.buffer])
            return actual.get(argument, argument) if isinstance(argument, Buffer) else argument

        name = self._named(function.text, f"nest{len(self.texts) - len(self.callees)}")
        is_short = len(function.text) <= _INLINED_CHARACTERS
        return Call(name, list(map(slot, function.arguments)), is_short, function.emitter.may_fail)

    def flow(self, kernel: Kernel) -> Launch:
        direct: dict[Kernel, list[Call]] = {}
        for inner, is_inlined, _ in kernel.inner():
            if is_inlined:
                direct[inner] = self.calls(inner)
            else:
                self._add(inner)
        function = FlowFunction(kernel, direct, self.slots_of, self.shared)
        callees = [call.name for calls in direct.values() for call in calls]
        launch = self._defined(function.b, callees, list(function.slots))
        self.flows.add(launch.function)
        return launch

    def calls(self, kernel: Kernel) -> list[Call]:
        cuts = (*kernel.cuts, *(Cut(band.loop, band.most, 1) for band in kernel.bands))
        return [self.call(nest, cuts) for nest in kernel.nests]

    def _defined(self, b: Builder, callees: list[str], slots: list[Slot], how: str = "") -> Launch:
        name = self._named(f"{_PARAMETERS}{how} #0 {{\n{b.body}\n}}", f"kernel{len(self.callees)}")
        self.callees[name] = callees
        return Launch(name, slots)

    def launch(self, kernel: Kernel) -> Launch:
        b, calls = Builder(self.shared.declarations), self.calls(kernel)
        frame, loaded = Value("%frame", "ptr"), dict[Slot, Value]()
        wanted = slots_for(kernel, calls, self.check_bounds)
        wanted += [Block(kernel, k) for k, cut in enumerate(kernel.cuts) if cut.cell != cut.block]
        for k, slot in enumerate(wanted):
            at = b.fresh(f"load i64, {b.offset(Value('%slots', 'ptr'), 'i64', i64(k))}", "i64")
            element = "i64" if isinstance(slot, Symbol | Block) else "ptr"
            loaded[slot] = b.fresh(f"load {element}, {b.offset(frame, 'i64', at)}", element)
        blocks = [loaded.get(Block(kernel, k), i64(c.block)) for k, c in enumerate(kernel.cuts)]
        runner = Runner(b, kernel, loaded, Value("%scratch", "ptr"), self.check_bounds)
        with b.loop(Value("%first", "i64"), Value("%stop", "i64")) as number:
            for call, text in zip(calls, runner.calls_of_block(calls, blocks, number)):
                code = b.fresh(text, "i64")
                with b.when(b.binary("icmp ne", code, i64(0)) if call.may_fail else FALSE):
                    b.fresh(f"cmpxchg {frame}, i64 0, {code} monotonic monotonic", "i64")
        b.do("ret void")
        # It only makes calls, and optimizing it would take as long as optimizing a small nest.
        return self._defined(b, [call.name for call in calls], wanted, " optnone")
