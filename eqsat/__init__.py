"""An equality-saturation optimizer for tensor programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eqsat.support.errors import Error
from eqsat.support.version import __version__ as __version__

if TYPE_CHECKING:
    from eqsat.export.saving import save
    from eqsat.formats.loading import load, parse
    from eqsat.frontends.from_jax import from_jax, jax_jit
    from eqsat.frontends.jit import jit
    from eqsat.frontends.loops.explicit import cond, fori_loop, while_loop
    from eqsat.ir.program import Program
    from eqsat.optimizer.api import alternatives, evaluate, extract, frontier, optimize, saturate
    from eqsat.optimizer.result import Result
    from eqsat.rewrite.egraph import EGraph
    from eqsat.runtime.function import load_compiled
    from eqsat.schedule.schedule import Schedule

__all__ = [
    "EGraph",
    "Error",
    "Program",
    "Result",
    "Schedule",
    "alternatives",
    "cond",
    "evaluate",
    "extract",
    "fori_loop",
    "from_jax",
    "frontier",
    "jax_jit",
    "jit",
    "load",
    "load_compiled",
    "optimize",
    "parse",
    "saturate",
    "save",
    "while_loop",
]

_HOMES = {
    "EGraph": "rewrite.egraph",
    "Program": "ir.program",
    "Result": "optimizer.result",
    "Schedule": "schedule.schedule",
    "cond": "frontends.loops.explicit",
    "fori_loop": "frontends.loops.explicit",
    "from_jax": "frontends.from_jax",
    "jax_jit": "frontends.from_jax",
    "jit": "frontends.jit",
    "load": "formats.loading",
    "load_compiled": "runtime.function",
    "parse": "formats.loading",
    "save": "export.saving",
    "while_loop": "frontends.loops.explicit",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Names load on first use, so that `eqsat --help` waits for nothing.
        if name not in __all__:
            raise AttributeError(f"module 'eqsat' has no attribute {name!r}")
        return getattr(import_module(f"eqsat.{_HOMES.get(name, 'optimizer.api')}"), name)
