"""Runs a compiled plan: frames, arenas, constants and the thread pool."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from eqsat.backends.native.jit import Library
from eqsat.backends.native.module import Module, Slot
from eqsat.backends.native.panels import Panels, aligned_array
from eqsat.ir import sizes
from eqsat.ir.calling import Computation
from eqsat.ir.interpreter import compute
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.tensor import Sizes, concrete
from eqsat.ir.types import Array
from eqsat.planner.memory import aligned, place_temporaries
from eqsat.planner.nest import Buffer
from eqsat.planner.plan import Plan

_HEADER = 3
_LARGEST = 1 << 48
_BYTE = np.dtype(np.uint8)
# numpy's C ABI puts an array's data pointer just after the object header. Reading it there is
# five times quicker than `array.ctypes.data`, which is most of a small call.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_int64.from_address
_pools: dict[int, int] = {}
os.register_at_fork(after_in_child=_pools.clear)


@cache
def _runtime() -> tuple[Library, Any, Any]:
    is_x86 = platform.machine() in ("x86_64", "AMD64")
    text = files(__package__).joinpath("runtime.ll").read_text()
    text = text.replace("PAUSE", "call void @llvm.x86.sse2.pause()" * is_x86)
    library = Library(text + "declare void @llvm.x86.sse2.pause()\n" * is_x86)
    pointer, word = ctypes.c_void_p, ctypes.c_int64
    start = ctypes.CFUNCTYPE(None, pointer, word)(library.address("start_pool"))
    run = ctypes.CFUNCTYPE(word, pointer, pointer, pointer)(library.address("run_plan"))
    # Workers outlive the interpreter's shutdown, so their code is never unloaded.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library, start, run


def _pool(threads: int) -> int:
    if threads not in _pools:
        memory = aligned_array([1024], _BYTE)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))
        _runtime()[1](memory.ctypes.data, threads)
        _pools[threads] = memory.ctypes.data
    return _pools[threads]


class _Workspace:
    """The memory of one call at one set of sizes. Calls that overlap each have their own."""

    def __init__(self, body: NativeBody, values: Sizes, spare: Array | None) -> None:
        def number(size: Size) -> int:
            return max(0, int(sizes.evaluate(size, values)))

        self.values, launches = values, body.module.launches
        arena = place_temporaries(body.plan.kernels, number)
        scratch = aligned(
            max((number(n) for launch in launches for n in launch.scratch_bytes), default=0)
        )
        size = arena.size + scratch * body.threads
        self.results = [
            (concrete(x.shape, values), x.dtype.numpy) for x in body.computation.results
        ]
        largest = max([size, *(number(b.size) * b.dtype.bytes for b in body.plan.results)])
        if largest > _LARGEST:
            raise MemoryError(f"{largest:,} bytes")
        self.memory = (
            spare if spare is not None and len(spare) >= size else aligned_array([size], _BYTE)
        )
        base = self.memory.ctypes.data
        self.frame = (ctypes.c_int64 * (_HEADER + len(body.slots)))(0, base + arena.size, scratch)
        for slot, k in body.slots.items():
            if isinstance(slot, Symbol):
                self.frame[k] = values[slot.name]
            elif slot in body.constants:
                self.frame[k] = body.constants[slot].ctypes.data
            elif isinstance(slot, Buffer) and slot in arena.offsets:
                self.frame[k] = base + arena.offsets[slot]
        steps = [
            (body.library.address(launch.function), table.ctypes.data, number(launch.cells))
            for launch, table in zip(launches, body.tables)
        ]
        self.steps = (ctypes.c_int64 * (3 * len(steps) + 1))(*(n for step in steps for n in step))


class NativeBody:
    def __init__(self, computation: Computation, plan: Plan, threads: int) -> None:
        self.computation, self.plan, self.threads = computation, plan, threads
        self.module = module = Module(plan)
        self.library = Library(module.text)
        self.run = _runtime()[2]
        self.slots: dict[Slot, int] = {}
        for slot in [*plan.results, *(s for launch in module.launches for s in launch.slots)]:
            self.slots.setdefault(slot, _HEADER + len(self.slots))
        self.tables = [
            np.array([self.slots[s] for s in launch.slots], np.int64) for launch in module.launches
        ]
        self.constants = self._constants()
        buffers = (plan.inputs.get(x) for x in computation.parameters)
        self.arguments = [
            (k, self.slots[b]) for k, b in enumerate(buffers) if b and b in self.slots
        ]
        self.idle: list[_Workspace] = []

    def _constants(self) -> dict[Slot, Array]:
        sources = {
            slot: slot.factor.detail.buffer.tensor if isinstance(slot, Panels) else slot.tensor
            for slot in self.slots
            if isinstance(slot, Panels) or (isinstance(slot, Buffer) and slot.role == "constant")
        }
        return {
            slot: slot.pack_constant(value)
            if isinstance(slot, Panels)
            else np.require(value, requirements=["C", "A"])
            for slot, value in zip(sources, compute(list(sources.values())))
        }

    def __call__(self, values: Sizes, arrays: Sequence[Array]) -> list[Array]:
        try:
            space = self.idle.pop()
        except IndexError:
            space = _Workspace(self, values, None)
        if space.values != values:
            space = _Workspace(self, values, space.memory)
        frame, held = space.frame, []
        for k, slot in self.arguments:
            array = arrays[k]
            flags = array.flags
            if not (flags.c_contiguous and flags.aligned):
                held.append(array := np.array(array, order="C"))
            frame[slot] = _word_at(id(array) + _DATA_OFFSET).value
        results = [np.empty(shape, dtype) for shape, dtype in space.results]
        for slot, result in enumerate(results, _HEADER):
            frame[slot] = _word_at(id(result) + _DATA_OFFSET).value
        code = self.run(_pools.get(self.threads) or _pool(self.threads), space.steps, frame)
        self.idle.append(space)
        if code:
            raise ProgramError(list(self.module.codes)[code - 1])
        return results
