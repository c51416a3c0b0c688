"""Back ends, which make an optimized program runnable, and what the author of one needs."""

from eqsat.backends.protocol import Backend, Job
from eqsat.backends.registry import compile_program as compile_program
from eqsat.backends.registry import emit as emit
from eqsat.ir.calling import Computation
from eqsat.ir.tensor import walk

__all__ = ["Backend", "Computation", "Job", "walk"]
