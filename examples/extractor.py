"""An extractor that takes the cheapest trees, and then searches locally for sharing.

Try it with: eqsat plan examples/pad_collapse.mlir --extractor examples/extractor.py
"""

from eqsat.extraction import Problem, Solution, improve


def extractor(problem: Problem, time_limit: float) -> Solution:
    return Solution(improve(problem, problem.cheapest_trees(), time_limit))
