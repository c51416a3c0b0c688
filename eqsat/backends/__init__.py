"""Back ends, which make an optimized program runnable, and what the author of one needs."""

from eqsat.backends.native.tiles import default_threads, panel_bytes
from eqsat.backends.protocol import Backend, Job
from eqsat.backends.registry import compile_program as compile_program
from eqsat.backends.registry import emit as emit
from eqsat.ir.calling import Computation
from eqsat.ir.tensor import walk
from eqsat.schedule.plan import Plan

__all__ = ["Backend", "Computation", "Job", "walk"]


def temporary_bytes(plan: Plan) -> int:
    """The native back end's peak memory beyond arguments, constants and results."""
    return plan.arena.size + default_threads() * (plan.scratch_bytes + panel_bytes(plan))
