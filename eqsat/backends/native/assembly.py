"""Puts a plan's machine code, constants and memory together, as the runtime takes them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from eqsat.backends.native.code import Code
from eqsat.backends.native.module import Module
from eqsat.backends.native.slots import Block, Launched, Slot
from eqsat.backends.protocol import Job
from eqsat.ir.calling import Computation
from eqsat.ir.sizes import Symbol
from eqsat.ir.sources import Parameter
from eqsat.loops.arena import needs
from eqsat.loops.buffers import Buffer, buffer
from eqsat.loops.kernel import HostCall, Kernel
from eqsat.loops.plan import Plan
from eqsat.runtime import jit
from eqsat.runtime.binary import Binary, Frame, Hosted, Launch
from eqsat.runtime.driver import NativeBody
from eqsat.runtime.function import NativeFunction
from eqsat.runtime.pool import HEADER, start_runtime
from eqsat.runtime.signature import Signature
from eqsat.support.lifetime import collector_paused


@collector_paused()
def native_function(job: Job) -> NativeFunction:
    computation = job.unenclosed
    start_runtime()
    binary = assembled(computation, job.plan, Code(Module(job.plan, job.check_bounds)))
    signature = Signature.of(computation.function, computation.initial_state())
    return NativeFunction(signature, NativeBody(binary, job.threads))


def assembled(computation: Computation, plan: Plan, code: Code) -> Binary:
    module, launched = code.module, list(dict.fromkeys(_launched(plan.kernels)))
    given = [plan.inputs.get(x) or buffer("unused", "argument", x) for x in computation.parameters]
    slots: dict[Slot, int] = {}
    with code.compiling(plan):
        for slot in [*given, *plan.results, *(s for k in launched for s in module.slots_of(k))]:
            home = plan.homes.get(slot, slot) if isinstance(slot, Buffer) else slot
            slots[slot] = slots.setdefault(home, HEADER + len(slots))
        constants = code.constants(slots)
    memory, pieces = needs(plan.every_kernel, plan.shares_arena)
    steps = {kernel: k for k, kernel in enumerate(plan.every_kernel)}
    # The layers of a model share their grids.
    grids = {cuts: k for k, cuts in enumerate(dict.fromkeys(k.cuts for k in launched))}

    def launch(kernel: Kernel) -> Launch:
        own = tuple(slots[slot] for slot in module.slots_of(kernel))
        runs = _hosted(kernel.call, slots) if kernel.call else module.launches[kernel].function
        return Launch(runs, own, grids[kernel.cuts], steps[kernel])

    frame = Frame(
        HEADER + len(slots),
        tuple((slots[slot], array) for slot, array in constants.items()),
        tuple((k, pieces[s]) for s, k in slots.items() if isinstance(s, Buffer) and s in pieces),
        tuple((k, s.name) for s, k in slots.items() if isinstance(s, Symbol)),
        tuple((k, grids[s.kernel.cuts], s.number) for s, k in slots.items() if type(s) is Block),
        tuple((k, launch(s.kernel)) for s, k in slots.items() if isinstance(s, Launched)),
    )
    forms = [kernel.flow.form for kernel in plan.every_kernel if kernel.flow]
    parameters = computation.parameters
    return Binary(
        objects=code.objects_for(plan),
        machine=jit.triple(),
        features=jit.host().enabled,
        parameters=tuple((slots[held], x.type) for held, x in zip(given, parameters)),
        results=tuple((slots[held], x.type) for held, x in zip(plan.results, computation.results)),
        integers=tuple(
            (k, x.name) for k, x in enumerate(parameters) if isinstance(x, Parameter) and not x.rank
        ),
        launches=tuple(map(launch, plan.kernels)),
        grids=tuple(grids),
        frame=frame,
        needs=memory,
        counters=tuple((form.counter, form.count) for form in forms if form.counter),
        exact_sizes=tuple(sorted(plan.exact_sizes, key=str)),
        failures=tuple(module.shared.codes),
    )


def _launched(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    for kernel in kernels:
        yield kernel
        yield from _launched(inner for inner, is_inlined, _ in kernel.inner() if not is_inlined)


def _hosted(call: HostCall, slots: dict[Slot, int]) -> Hosted:
    op = call.op.with_operands(
        Parameter(f"operand{k}", x.type) for k, x in enumerate(call.op.operands)
    )
    arrays = tuple(slots[held] for held in (*call.operands, call.result))
    return Hosted(op, arrays, tuple((s.name, slots[s]) for s in call.symbols))
