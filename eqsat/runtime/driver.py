"""Runs a `Binary` on arrays."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eqsat.ir.primitives import ProgramError
from eqsat.ir.tensor import Sizes
from eqsat.ir.types import Array
from eqsat.runtime import workspace
from eqsat.runtime.binary import Binary
from eqsat.runtime.call import Call, Linked
from eqsat.runtime.host_calls import HOST_FAILED
from eqsat.runtime.jit import require_host
from eqsat.runtime.pool import runtime
from eqsat.runtime.results import recent
from eqsat.support.threads import thread_count

_REFUSED = -1


class NativeBody:
    def __init__(self, binary: Binary, threads: int | None = None, is_timed: bool = False) -> None:
        require_host(binary.machine, binary.features)
        self.binary, self.threads = binary, threads
        self.linked, self.runtime = Linked(binary, thread_count(threads), is_timed), runtime()
        given = {slot: k for k, (slot, _) in enumerate(binary.parameters)}
        self.donated = {k: given[s] for k, (s, _) in enumerate(binary.results) if s in given}
        """For each result that is made in an argument's memory, that argument."""
        self.idle: list[Call] = []
        # The shared memory may have grown for this function alone.
        weakref.finalize(self, workspace.idle.clear)
        weakref.finalize(self, recent.clear)

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeBody, (self.binary, self.threads)

    def _asdict(self) -> dict[str, Any]:
        return {"binary": self.binary}

    def __call__(self, values: Sizes, arrays: Sequence[Array]) -> list[Array]:
        plain = (
            np.require(array, requirements=["C", "A", "E"]).view(kind.dtype.numpy)
            for array, (_, kind) in zip(self._unshared(arrays), self.binary.parameters)
        )
        results = self.run(values, tuple(arrays))
        results = self.run(values, tuple(plain)) if results is None else results
        assert results is not None
        return results

    def _is_overwritable(self, args: Sequence[Any], k: int) -> bool:
        given, others = args[k], (x for j, x in enumerate(args) if j != k)
        constants = (array for _, array in self.binary.frame.constants)
        held = (x for x in (*others, *constants) if isinstance(x, np.ndarray))
        is_writeable = type(given) is np.ndarray and given.flags.writeable
        return is_writeable and not any(np.may_share_memory(given, x) for x in held)

    def _unshared(self, arrays: Sequence[Array]) -> Iterator[Array]:
        """A donated argument that is read-only, or that another overlaps, is copied."""
        for k, array in enumerate(arrays):
            is_kept = k in self.donated.values() and not self._is_overwritable(arrays, k)
            yield np.array(array, order="C") if is_kept else array

    def _results_among(self, args: Sequence[Any], call: Call) -> list[Array]:
        is_whole = len(args) == len(self.binary.parameters)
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
            call = Call(self.linked, values)
        if values is not None and call.values != values:
            call = Call(self.linked, values, call.layout)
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
        code = runtime.run_on_arrays(runtime.pool(call.threads), call.words, (*args, *results))
        if memory:
            workspace.idle.append(memory)
        raised = call.host.raised.pop() if code == HOST_FAILED else None
        self.idle.append(call)
        if raised:
            raise raised
        if code > 0:
            raise ProgramError(self.binary.failures[code - 1])
        return None if code == _REFUSED else results
