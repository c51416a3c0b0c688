"""Back ends, which make an optimized program runnable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.backends.native.tiles import default_threads, panel_bytes
from eqsat.errors import Error
from eqsat.ir.calling import Executable, close, reference, require_runnable
from eqsat.ir.program import Program
from eqsat.planner.plan import Plan

BACKENDS = ("native", "numpy", "reference")


def compile_program(
    program: Program, plan: Plan, backend: str, threads: int | None
) -> Callable[..., Any]:
    if backend not in BACKENDS:
        raise Error(f"there is no back end called {backend!r}. Use one of: {', '.join(BACKENDS)}")
    if threads is not None and not 1 <= threads <= 1024:
        raise Error(f"the thread count must be from 1 to 1024, not {threads}")
    if backend == "reference":
        return reference(program)
    computation = close(program)
    require_runnable(computation)
    if backend == "native":
        from eqsat.backends.native.driver import NativeBody

        return Executable(computation, NativeBody(computation, plan, threads or default_threads()))
    from eqsat.backends.numpy_source import numpy_body

    return Executable(computation, numpy_body(computation))


def emit(program: Program, plan: Plan, language: str) -> str:
    """The source that a back end runs."""
    computation = close(program)
    if language == "llvm":
        from eqsat.backends.native.module import Module

        return Module(plan).text
    require_runnable(computation)
    from eqsat.backends.numpy_source import standalone_module

    return standalone_module(computation)


def temporary_bytes(plan: Plan) -> int:
    """The native back end's peak memory beyond arguments, constants and results."""
    return plan.arena.size + default_threads() * (plan.scratch_bytes + panel_bytes(plan))
