"""Back ends, which make an optimized program runnable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.backends.native.tiles import default_threads, panel_bytes
from eqsat.backends.numpy_function import numpy_function
from eqsat.backends.source.jax_writer import JaxWriter
from eqsat.backends.source.numpy_writer import NumpyWriter
from eqsat.backends.source.standalone import standalone_module
from eqsat.ir.calling import close, reference, require_runnable
from eqsat.ir.foreign import require_no_foreign_ops
from eqsat.ir.program import Program
from eqsat.schedule.plan import Plan
from eqsat.support.errors import Error, import_extra

BACKENDS = ("native", "numpy", "jax", "reference")


def compile_program(
    program: Program, plan: Plan, backend: str, threads: int | None, check_bounds: bool = False
) -> Callable[..., Any]:
    if backend not in BACKENDS:
        raise Error(f"there is no back end called {backend!r}. Use one of: {', '.join(BACKENDS)}")
    if threads is not None and not 1 <= threads <= 1024:
        raise Error(f"the thread count must be from 1 to 1024, not {threads}")
    if backend == "reference":
        return reference(program)
    computation = close(program)
    require_runnable(computation)
    require_no_foreign_ops(computation.results)
    if backend == "native":
        from eqsat.backends.native.driver import native_function

        return native_function(computation, plan, threads or default_threads(), check_bounds)
    if backend == "jax":
        import_extra("jax", "jax")
        from eqsat.backends.jax_function import JaxFunction

        return JaxFunction(computation)
    return numpy_function(computation)


def emit(program: Program, plan: Plan, language: str) -> str:
    """The source that a back end runs."""
    computation = close(program)
    require_no_foreign_ops(computation.results)
    if language == "llvm":
        from eqsat.backends.native.module import Module

        return Module(plan).text
    require_runnable(computation)
    return standalone_module((JaxWriter if language == "jax" else NumpyWriter)(computation))


def temporary_bytes(plan: Plan) -> int:
    """The native back end's peak memory beyond arguments, constants and results."""
    return plan.arena.size + default_threads() * (plan.scratch_bytes + panel_bytes(plan))
