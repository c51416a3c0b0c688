"""The default extractor."""

from eqsat.extraction import Problem, Solution

from .greedy import greedy
from .ilp import Effort, ilp

_PRESOLVED_NODES = 1500
_EFFORT = Effort(part_nodes=400, solves=6, branches=False)


def auto(problem: Problem, time_limit: float) -> Solution:
    """Greedy, and then on a small problem presolving and a few linear programs.

    The budget counts work and not time, so the answer repeats unless the time limit cuts it short.
    """
    if len(problem.nodes) > _PRESOLVED_NODES:
        return greedy(problem, time_limit)
    return ilp(problem, time_limit, _EFFORT)
