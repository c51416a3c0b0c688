"""Runs a compiled plan: its constants, and the memory of each call."""

from __future__ import annotations

import ctypes
import math
import struct
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import addressof
from itertools import chain
from typing import Any

import numpy as np

from eqsat.backends.native import workspace
from eqsat.backends.native.code import Code
from eqsat.backends.native.host_calls import HOST_FAILED, HostCalls
from eqsat.backends.native.module import Module
from eqsat.backends.native.results import maker, recent
from eqsat.backends.native.runtime import HEADER, STEP_WORDS, WORKSPACE, runtime
from eqsat.backends.native.slots import Block, Launched, Slot
from eqsat.ir.arguments import in_order
from eqsat.ir.attributes import omit
from eqsat.ir.calling import Computation, Executable
from eqsat.ir.index_limits import OverflowCheck
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Sizes, concrete
from eqsat.ir.types import Array
from eqsat.loops.buffers import Buffer, buffer
from eqsat.loops.extents import Extents
from eqsat.loops.kernel import Kernel, shared_out
from eqsat.loops.plan import Plan
from eqsat.support.errors import Error

_LARGEST = 1 << 48
_REFUSED = -1
_ROW_MAJOR, _ALIGNED = 0x1, 0x100
"""numpy's flags. Loads need no alignment, and weights that are mapped from a file may have none."""
_SHARED_FROM = 1 << 14
"""Bytes. Borrowing the shared workspace would be a tenth of a call that needs less."""
_MOST_SPARE = 1 << 16
"""Elements by which a temporary may outgrow its size before all are placed anew."""


class _Layout:
    """Where the temporaries lie. It serves any sizes that fit, as those of a growing cache do."""

    def __init__(self, body: NativeBody, number: Extents, *, leaves_room: bool) -> None:
        self.room: dict[Size, int] = {}

        def roomy(size: Size) -> int:
            if isinstance(size, int):
                return number(size)
            self.room[size] = number(size) + leaves_room * min(number(size) // 2, _MOST_SPARE)
            return self.room[size]

        memory = body.plan.workspace(body.threads, roomy)
        self.size, self.scratch = memory.size, dict(zip(body.plan.every_kernel, memory.scratch))
        placed = {body.slots[b]: at for b, at in memory.offsets.items() if b in body.slots}
        self.offsets = {WORKSPACE: 0, **placed}
        """For each place in the frame that points into the workspace, how far."""

    def fits(self, number: Extents) -> bool:
        return all(number(size) <= most for size, most in self.room.items())


class _Call:
    """What the runtime is told of a call at one set of sizes. Calls that overlap have one each."""

    def __init__(self, body: NativeBody, values: Sizes, layout: _Layout | None = None) -> None:
        number = Extents(body.plan.every_kernel, values)
        if layout is None or not layout.fits(number):
            layout = _Layout(body, number, leaves_room=layout is not None)
        self.values, self.layout, size = values, layout, layout.size
        parameters, results = body.computation.parameters, body.computation.results
        shapes = {shape: concrete(shape, values) for shape in body.shapes}
        new = omit(results, body.donated)
        self.new_results = maker([(shapes[x.shape], x.dtype.numpy) for x in new])
        largest = max([size, *(number(b.size) * b.dtype.bytes for b in body.plan.results)])
        if largest > _LARGEST:
            raise MemoryError(f"{largest:,} bytes")
        body.overflow.check(number.greatest_values)
        self.frame, self.workspace_address = type(body.frame).from_buffer_copy(body.frame), 0
        blocks = {cuts: shared_out(cuts, body.threads, number) for cuts in body.grids}
        counts = {
            cuts: math.prod(-(-number(c.loop.extent) // n) for c, n in zip(cuts, steps))
            for cuts, steps in blocks.items()
        }
        for symbol, k in body.slots_of_symbols:
            self.frame[k] = values.get(symbol.name, 0)  # A body sets its own.
        for block, k in body.slots_of_blocks:
            self.frame[k] = blocks[block.kernel.cuts][block.number]
        self.own_memory = workspace.Workspace(size) if size < _SHARED_FROM else None
        if self.own_memory:
            self.move_to(self.own_memory.address)
        self.host = HostCalls(self.frame, body.slots, values)
        began, scratch = [int(body.code.is_trial), 0], layout.scratch

        def step(kernel: Kernel) -> list[int]:
            code = (self.host.address(kernel.call), 0) if kernel.call else body.addresses[kernel]
            return [*code, counts[kernel.cuts], *scratch[kernel], *began]

        steps = chain.from_iterable(map(step, body.plan.kernels))
        self.steps = _words([*steps, *[0] * (STEP_WORDS - 2), *began])
        self.inner_steps = {slot: _words(step(slot.kernel)) for slot in body.inner}
        for slot, words in self.inner_steps.items():
            self.frame[body.slots[slot]] = addressof(words)
        self.shapes = {shape: _words(dims) for shape, dims in shapes.items()}
        frame = addressof(self.frame)
        call = [addressof(self.steps), frame, id(np.ndarray), len(body.arrays)]
        for k, (held, x) in enumerate(zip(body.arrays, (*parameters, *results))):
            dims, flags = self.shapes[x.shape], _ROW_MAJOR | _ALIGNED * (k >= len(parameters))
            place = frame + 8 * body.slots[held]
            call += [place, id(x.dtype.numpy.type), len(dims), addressof(dims), flags]
        self.words = _words(call)
        self.integers = [
            (k, values[x.name], np.array(values[x.name], x.dtype.numpy))
            for k, x in enumerate(parameters)
            if isinstance(x, Parameter) and x.name in values
        ]
        """The integer arguments, on which the sizes may depend: position, value and array."""

    def move_to(self, address: int) -> None:
        for k, offset in self.layout.offsets.items():
            self.frame[k] = address + offset
        self.workspace_address = address

    def kernel_seconds(self) -> list[float]:
        """How long each kernel took in the last run of a trial."""
        whole, part = np.array(self.steps).reshape(-1, STEP_WORDS)[:, -2:].T
        return [float(seconds) for seconds in np.diff(whole) + np.diff(part) * 1e-9]

    def with_integers(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """`args` with each integer as an array, or none at all if one is not what it was."""
        plain = list(args)
        for k, value, array in self.integers:
            given = args[k] if k < len(args) else None
            if type(given) is np.ndarray and given.dtype == array.dtype and not given.ndim:
                given = given.item()
            if type(given) is not int or given != value:
                return ()
            plain[k] = array
        return tuple(plain)


def _launched(kernels: Iterable[Kernel]) -> Iterator[Kernel]:
    for kernel in kernels:
        yield kernel
        yield from _launched(inner for inner, is_inlined, _ in kernel.inner() if not is_inlined)


def _words(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values)).from_buffer_copy(struct.pack(f"{len(values)}q", *values))


class NativeBody:
    def __init__(self, computation: Computation, plan: Plan, threads: int, code: Code) -> None:
        self.computation, self.plan, self.threads = computation, plan, threads
        self.code = code
        self.overflow = OverflowCheck(plan.exact_sizes)
        code.load(plan)
        module = code.module
        self.launched = list(dict.fromkeys(_launched(plan.kernels)))
        self.runtime = runtime()
        self.arrays = [
            plan.inputs.get(x) or buffer("unused", "argument", x) for x in computation.parameters
        ]
        self.arrays += plan.results
        self.slots: dict[Slot, int] = {}
        for slot in [*self.arrays, *(s for k in self.launched for s in module.slots_of(k))]:
            home = plan.homes.get(slot, slot) if isinstance(slot, Buffer) else slot
            self.slots[slot] = self.slots.setdefault(home, HEADER + len(self.slots))
        self.tables = {
            kernel: np.array([self.slots[slot] for slot in module.slots_of(kernel)], np.int64)
            for kernel in self.launched
        }
        self.donated = {
            k: self.arrays.index(plan.homes[result])
            for k, result in enumerate(plan.results)
            if plan.homes.get(result, result).role == "argument"
        }
        """For each result that is made in an argument's memory, that argument."""
        self.constants = code.constants(self.slots)
        # The rest is what calls at all sizes share. A step of decoding has new ones each time.
        self.frame = _words([0] * (HEADER + len(self.slots)))
        for slot, array in self.constants.items():
            self.frame[self.slots[slot]] = array.ctypes.data
        self.slots_of_symbols = [(s, k) for s, k in self.slots.items() if isinstance(s, Symbol)]
        self.slots_of_blocks = [(s, k) for s, k in self.slots.items() if isinstance(s, Block)]
        self.inner = [slot for slot in self.slots if isinstance(slot, Launched)]
        self.grids = {kernel.cuts for kernel in self.launched}
        self.shapes = {x.shape for x in (*computation.parameters, *computation.results)}
        self.addresses = {
            kernel: (code.address(module.launches[kernel].function), table.ctypes.data)
            for kernel, table in self.tables.items()
            if not kernel.call
        }
        """Those of a kernel's function, and of its table of slots."""
        self.idle: list[_Call] = []
        # The shared memory may have grown for this function alone.
        weakref.finalize(self, workspace.idle.clear)
        weakref.finalize(self, recent.clear)

    def __call__(self, values: Sizes, arrays: Sequence[Array]) -> list[Array]:
        plain = (
            np.require(array, requirements=["C", "A", "E"]).view(x.dtype.numpy)
            for array, x in zip(self._unshared(arrays), self.computation.parameters)
        )
        results = self.run(values, tuple(arrays))
        results = self.run(values, tuple(plain)) if results is None else results
        assert results is not None
        return results

    def _is_overwritable(self, args: Sequence[Any], k: int) -> bool:
        given, others = args[k], (x for j, x in enumerate(args) if j != k)
        held = (x for x in (*others, *self.constants.values()) if isinstance(x, np.ndarray))
        is_writeable = type(given) is np.ndarray and given.flags.writeable
        return is_writeable and not any(np.may_share_memory(given, x) for x in held)

    def _unshared(self, arrays: Sequence[Array]) -> Iterator[Array]:
        """A donated argument that is read-only, or that another overlaps, is copied."""
        for k, array in enumerate(arrays):
            is_kept = k in self.donated.values() and not self._is_overwritable(arrays, k)
            yield np.array(array, order="C") if is_kept else array

    def _results_among(self, args: Sequence[Any], call: _Call) -> list[Array]:
        is_whole = len(args) == len(self.computation.parameters)
        if not is_whole or not all(self._is_overwritable(args, k) for k in self.donated.values()):
            return []
        results = call.new_results()
        for k, position in self.donated.items():
            results.insert(k, args[position])
        return results

    def run(self, values: Sizes | None, args: tuple[Any, ...]) -> list[Array] | None:
        """The results, or None unless each argument is just the plain array that is expected.

        Without `values`, the sizes are those of an earlier call.
        """
        try:
            call = self.idle.pop()
        except IndexError:
            if values is None:
                return None
            call = _Call(self, values)
        if values is not None and call.values != values:
            call = _Call(self, values, call.layout)
        if values is None and call.integers:
            args = call.with_integers(args)
        if not self.donated:
            results = call.new_results()
        elif not (results := self._results_among(args, call)):
            return None
        runtime = self.runtime
        memory = None if call.own_memory else workspace.take(call.layout.size)
        if memory and memory.address != call.workspace_address:
            call.move_to(memory.address)
        code = runtime.run_on_arrays(runtime.pool(self.threads), call.words, (*args, *results))
        if memory:
            workspace.idle.append(memory)
        raised = call.host.raised.pop() if code == HOST_FAILED else None
        self.idle.append(call)
        if raised:
            raise raised
        if code > 0:
            raise ProgramError(list(self.code.module.shared.codes)[code - 1])
        return None if code == _REFUSED else results


def native_function(
    computation: Computation, plan: Plan, threads: int, check_bounds: bool
) -> Callable[..., Any]:
    body = NativeBody(computation, plan, threads, Code(Module(plan, check_bounds)))
    general, function = Executable(computation, body), computation.function
    ports, count = function.inputs + function.outputs, len(function.outputs)
    if computation.state or computation.trims or any(port.is_viewed for port in ports):
        return general

    def call(*args: Any, **named: Any) -> Any:
        if named:
            args = in_order(function, args, named)
        # Checking arguments in Python would be most of a small call. Arguments like the last
        # call's need no more than the runtime's own check.
        try:
            results = body.run(None, args)
        except (ProgramError, MemoryError) as error:
            if body.donated and isinstance(error, ProgramError):  # It cannot run a second time.
                raise Error(f"@{function.name} failed: {error}") from None
            results = None  # The general path says what went wrong.
        if results is None:
            return general(*args)
        return results[0] if count == 1 else tuple(results[:count])

    return call
