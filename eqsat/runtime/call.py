"""What the pool is told of a call at one set of sizes: its frame, its steps and its memory."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import addressof
from itertools import chain
from typing import Any

import numpy as np

from eqsat.ir.index_limits import OverflowCheck
from eqsat.ir.sizes import Size
from eqsat.ir.tensor import Sizes, concrete
from eqsat.loops.arena import workspace
from eqsat.loops.extents import Extents
from eqsat.loops.kernel import shared_out
from eqsat.runtime.binary import Binary, Launch
from eqsat.runtime.host_calls import HostCalls
from eqsat.runtime.jit import Library
from eqsat.runtime.pool import BLOCKS_WORD, STEP_WORDS, WORKSPACE
from eqsat.runtime.results import maker
from eqsat.runtime.workspace import Workspace

_LARGEST = 1 << 48
_ROW_MAJOR, _ALIGNED = 0x1, 0x100
"""numpy's flags. Loads need no alignment, and weights that are mapped from a file may have none."""
_SHARED_FROM = 1 << 14
"""Bytes. Borrowing the shared workspace would be a tenth of a call that needs less."""
_MOST_SPARE = 1 << 18
"""Bytes by which a temporary may outgrow its size before all are placed anew."""


class Linked:
    """What calls at all sizes share. A step of decoding has new ones each time."""

    def __init__(self, binary: Binary, threads: int, is_timed: bool) -> None:
        self.binary, self.threads, self.is_timed = binary, threads, is_timed
        launches = (*binary.launches, *(launch for _, launch in binary.frame.launches))
        named = {launch.step: launch for launch in launches if isinstance(launch.code, str)}
        self._library = Library(binary.objects, {str(launch.code) for launch in named.values()})
        self._tables = {step: _words(launch.slots) for step, launch in named.items()}
        self.addresses = {
            step: (self._library.address(str(launch.code)), addressof(self._tables[step]))
            for step, launch in named.items()
        }
        """Those of a kernel's function, and of its table of slots."""
        self.frame = _words([0] * binary.frame.length)
        for slot, array in binary.frame.constants:
            self.frame[slot] = array.ctypes.data
        self.shapes = {kind.shape for _, kind in (*binary.parameters, *binary.results)}
        given = dict(binary.parameters)
        self.new = [kind for slot, kind in binary.results if slot not in given]
        self.result_bytes = {kind.size * kind.dtype.bytes for _, kind in binary.results}
        self.overflow = OverflowCheck(binary.exact_sizes)


class Layout:
    """Where the temporaries lie. It serves any sizes that fit, as those of a growing cache do."""

    def __init__(self, linked: Linked, number: Extents, *, leaves_room: bool) -> None:
        self.room: dict[Size, int] = {}

        def roomy(size: Size) -> int:
            if isinstance(size, int):
                return number(size)
            self.room[size] = number(size) + leaves_room * min(number(size) // 2, _MOST_SPARE)
            return self.room[size]

        self.size, placed, self.scratch = workspace(linked.binary.needs, roomy, linked.threads)
        self.offsets = {WORKSPACE: 0} | {k: placed[n] for k, n in linked.binary.frame.temporaries}
        """For each place in the frame that points into the workspace, how far."""

    def fits(self, number: Extents) -> bool:
        return all(number(size) <= most for size, most in self.room.items())


class Call:
    """Calls that overlap have one each."""

    def __init__(self, linked: Linked, values: Sizes, layout: Layout | None = None) -> None:
        binary = linked.binary
        number = Extents(binary.counters, values)
        if layout is None or not layout.fits(number):
            layout = Layout(linked, number, leaves_room=layout is not None)
        if (largest := max([layout.size, *map(number, linked.result_bytes)])) > _LARGEST:
            raise MemoryError(f"{largest:,} bytes")
        linked.overflow.check(number.greatest_values)
        self.values, self.layout, self.workspace_address = values, layout, 0
        self.frame = type(linked.frame).from_buffer_copy(linked.frame)
        for slot, name in binary.frame.sizes:
            self.frame[slot] = values.get(name, 0)  # A body sets its own.
        self.own_memory = Workspace(layout.size) if layout.size < _SHARED_FROM else None
        if self.own_memory:
            self.move_to(self.own_memory.address)
        self.host = HostCalls(self.frame, values)
        self._plan_steps(linked, number)
        self._expect_arrays(linked)

    def _plan_steps(self, linked: Linked, number: Extents) -> None:
        binary, began, scratch = linked.binary, [int(linked.is_timed), 0], self.layout.scratch
        blocks = [shared_out(cuts, linked.threads, number) for cuts in binary.grids]
        counts = [
            math.prod(-(-number(cut.loop.extent) // n) for cut, n in zip(cuts, steps))
            for cuts, steps in zip(binary.grids, blocks)
        ]
        for slot, grid, cut in binary.frame.blocks:
            self.frame[slot] = blocks[grid][cut]

        def step(launch: Launch) -> list[int]:
            code, _, grid, k = launch
            found = linked.addresses[k] if isinstance(code, str) else (self.host.address(code), 0)
            return [*found, counts[grid], *scratch[k], *began]

        steps = chain.from_iterable(map(step, binary.launches))
        self._steps = _words([*steps, *[0] * (STEP_WORDS - 2), *began])
        self._inner = {slot: _words(step(launch)) for slot, launch in binary.frame.launches}
        for slot, words in self._inner.items():
            self.frame[slot] = addressof(words)
        is_shared = self._inner or max(self._steps[BLOCKS_WORD::STEP_WORDS], default=0) > 1
        self.threads = linked.threads if is_shared else 1

    def _expect_arrays(self, linked: Linked) -> None:
        parameters, results = linked.binary.parameters, linked.binary.results
        shapes = {shape: concrete(shape, self.values) for shape in linked.shapes}
        self.new_results = maker([(shapes[kind.shape], kind.dtype.numpy) for kind in linked.new])
        self._shapes = {shape: _words(dims) for shape, dims in shapes.items()}
        frame = addressof(self.frame)
        words = [addressof(self._steps), frame, id(np.ndarray), len(parameters) + len(results)]
        for k, (slot, kind) in enumerate((*parameters, *results)):
            dims, flags = self._shapes[kind.shape], _ROW_MAJOR | _ALIGNED * (k >= len(parameters))
            words += [
                frame + 8 * slot,
                id(kind.dtype.numpy.type),
                len(dims),
                addressof(dims),
                flags,
            ]
        self.words = _words(words)
        self.integers = [
            (k, self.values[name], np.array(self.values[name], parameters[k][1].dtype.numpy))
            for k, name in linked.binary.integers
            if name in self.values
        ]
        """The integer arguments, on which the sizes may depend: position, value and array."""

    def move_to(self, address: int) -> None:
        for k, offset in self.layout.offsets.items():
            self.frame[k] = address + offset
        self.workspace_address = address

    def kernel_seconds(self) -> list[float]:
        """How long each kernel took in the last run, if it was timed."""
        whole, part = np.array(self._steps).reshape(-1, STEP_WORDS)[:, -2:].T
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


def _words(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)
