"""What optimizing gives: a program, its plan, and a report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eqsat import backends
from eqsat.ir.program import Program
from eqsat.planner.plan import Plan
from eqsat.report import Report
from eqsat.rewrite.egraph import EGraph, Firing


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    program: Program
    plan: Plan
    """The entry function's plan."""
    report: Report
    egraph: EGraph
    derivation: tuple[Firing, ...]
    """The uses of rules that led from the input to `program`."""

    def __repr__(self) -> str:
        return f"<Result: {len(self.plan.kernels)} kernels, {self.report.stop_reason}>"

    def compile(self, backend: str = "native", *, threads: int | None = None) -> Callable[..., Any]:
        """A function from arguments to one array, or to a tuple where there are several results.

        `threads` applies to the native back end. It defaults to the CPUs that the process may use.
        """
        return backends.compile_program(self.program, self.plan, backend, threads)
