"""The protocol for cost models."""

from __future__ import annotations

from eqsat.planner.plan import Plan
from eqsat.planner.work import Work


class CostModel:
    """Subclass this and define `cost`. Lower is better, and the unit is the model's own."""

    unit: str = ""

    def cost(self, work: Work) -> float:
        """The price of one kernel, or during extraction of one op's share of a kernel."""
        raise NotImplementedError

    def plan_cost(self, plan: Plan) -> float:
        """The price of a whole plan, which has the last word. Override it where cost is no sum."""
        return sum(self.cost(kernel.work) for kernel in plan.kernels) + self.cost(
            Work(ops=plan.ops)
        )
