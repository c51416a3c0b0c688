"""What the author of a cost model or an extractor needs."""

from eqsat.planner.kernel import Kernel
from eqsat.planner.plan import Plan
from eqsat.planner.work import Work
from eqsat.selection.cost import CostModel
from eqsat.selection.improve import improve
from eqsat.selection.problem import Extractor, Node, Problem, Solution

__all__ = [
    "CostModel",
    "Extractor",
    "Kernel",
    "Node",
    "Plan",
    "Problem",
    "Solution",
    "Work",
    "improve",
]
