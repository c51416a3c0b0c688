"""The baseline extractor, which ignores sharing."""

from eqsat.extraction import Problem, Solution


def tree(problem: Problem, time_limit: float) -> Solution:
    """The cheapest tree of each class. A value that is used twice is paid for twice."""
    return Solution(problem.cheapest_trees())
