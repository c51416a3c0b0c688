"""What optimizing gives: a program, its plan, and a report."""

from __future__ import annotations

import html
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from eqsat.backends.registry import NamedBackend, compile_program, compile_stages
from eqsat.extraction.candidate import lower_entry
from eqsat.extraction.cost import CostModel, checked, cost_model
from eqsat.extraction.scheduling import schedules
from eqsat.ir.program import Program
from eqsat.loops.plan import Plan
from eqsat.optimizer.donation import Donate, cheapest_in_place, donations
from eqsat.optimizer.figures import OpByOp
from eqsat.optimizer.report import Report
from eqsat.rewrite.egraph import EGraph, Firing
from eqsat.schedule.schedule import Schedule


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    program: Program
    plan: Plan
    """The entry function's plan."""
    report: Report
    egraph: EGraph
    derivation: tuple[Firing, ...]
    """The uses of rules that led from the input to `program`."""
    cost_model: str | CostModel = "roofline"

    def __post_init__(self) -> None:
        # Done here, it follows the cost model through `replace` and a choice read from disk.
        unfused = OpByOp(self.egraph.program, self.cost_model)
        object.__setattr__(self, "report", replace(self.report, _op_by_op=unfused))

    def __repr__(self) -> str:
        return f"<Result: {len(self.plan.kernels)} kernels, {self.report.stop_reason}>"

    @property
    def schedule(self) -> Schedule:
        """Every choice that led from `program` to `plan`."""
        return self.report.schedule or Schedule()

    def explain(self) -> str:
        """The rules behind the result, with the lines that they touched and what they saved."""
        from eqsat.explanation.text import explain

        return explain(self)

    def to_html(self) -> str:
        """A self-contained page with the graphs before and after, the kernels and the rules."""
        from eqsat.explanation.page import page

        return page(self)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 720px; border: 0"
        # Without a base of its own, a link within the page would load the notebook in the frame.
        page = '<base href="about:srcdoc">' + self.to_html()
        return f'<iframe style="{style}" srcdoc="{html.escape(page)}"></iframe>'

    def compile(
        self,
        backend: NamedBackend = "native",
        *,
        threads: int | None = None,
        check_bounds: bool = False,
        donate: Donate = (),
    ) -> Callable[..., Any]:
        """A function from arguments to one array, or to a tuple where there are several results.

        `backend` is a name, the path of a `.py` file, or an `eqsat.backends.Backend`.
        The options apply to the native back end. `threads` defaults to the CPUs that the process
        may use. With `check_bounds`, each load and store is tested against its buffer, slowly.
        The arguments at the positions in `donate` may be overwritten, to hold results.
        """
        program, plan = self.program, self.plan
        if program.entry.measures:
            donations(self.egraph.program, donate)  # They are checked, but nothing is overwritten.
            return compile_stages(program, self._plan_of, backend, threads, check_bounds)
        if pairs := donations(self.egraph.program, donate):
            choices = self.program, self.egraph.program
            program, plan = cheapest_in_place(choices, pairs, self.schedule, self.cost_model)
        return compile_program(program, plan, backend, threads, check_bounds)

    def _plan_of(self, stage: Program) -> Plan:
        start = lower_entry(stage, Schedule(target=self.schedule.target))
        model = cost_model(self.cost_model)
        plans = (x.plan for x in (start, *schedules(start, model, math.inf)))
        return min(plans, key=partial(checked, model.plan_cost))
