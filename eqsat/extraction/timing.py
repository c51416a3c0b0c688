"""What it takes to time a program: something to call, arguments, and a fair stopwatch."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from eqsat.backends.protocol import Job
from eqsat.extraction.candidate import Candidate
from eqsat.formats.arguments import draw_inputs, read_inputs
from eqsat.ir.calling import Executable
from eqsat.ir.program import Function, Port, Program
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array

if TYPE_CHECKING:
    from eqsat.backends.native.code import Code

_TURNS = 5


def program_of(*results: Tensor) -> Program:
    """A program of static tensors. Its arguments are their `Parameter`s, in order of name."""
    found = (x for x in walk(results) if isinstance(x, Parameter))
    parameters = tuple(sorted(found, key=lambda x: (len(x.name), x.name)))
    inputs, outputs = (tuple(Port(x.type) for x in xs) for xs in (parameters, results))
    return Program((Function("main", inputs, outputs, parameters, results),))


def example_arguments(program: Program, path: str | None = None) -> list[Array]:
    """Arguments from an `.npz` archive or a `.json` spec, or else seeded ones."""
    return read_inputs(path, program) if path else draw_inputs(program.entry)


class KernelClock:
    """Times the kernels of native plans. What several plans have in common is compiled once."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self._code: Code | None = None

    def timer(self, candidate: Candidate) -> Callable[[], list[float]]:
        """A function that runs the candidate's plan, and gives the seconds of each kernel."""
        from eqsat.backends.native.assembly import assembled
        from eqsat.backends.native.code import Code
        from eqsat.backends.native.module import Module
        from eqsat.runtime.driver import NativeBody

        plan, computation = candidate.plan, Job(candidate.program, candidate.plan).unenclosed
        self._code = self._code or Code(Module(plan), is_trial=True)
        body = NativeBody(assembled(computation, plan, self._code), is_timed=True)
        run = Executable(computation, body)

        def timed() -> list[float]:
            run(*self.arguments)
            return body.idle[-1].kernel_seconds()

        return timed


def time_calls(calls: Sequence[Callable[[], object]], seconds: float = 0.2) -> list[float]:
    """The median time of each call, from about `seconds` of it.

    The calls take turns, so that a slow spell of the machine touches them all.
    """
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_TURNS):
        for call, found in zip(calls, times):
            if len(calls) > 1 or not found:
                call()  # It wakes the threads and fills the caches.
            end, now = time.perf_counter() + seconds / _TURNS, 0.0
            while now < end:
                started = time.perf_counter()
                call()
                found.append((now := time.perf_counter()) - started)
    return [statistics.median(found) for found in times]
