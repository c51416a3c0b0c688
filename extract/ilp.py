"""Optimal extraction by integer programming on HiGHS. It always has a valid answer to hand."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from eqsat.extraction import Node, Problem, Solution, improve

from .greedy import greedy
from .landmarks import TOLERANCE, landmarks
from .presolve import Part, Presolved

_GAP = 1e-9
"""Costs that differ by less than this share count as equal."""
_SCALE = 1e5
"""The first answer's cost in the solver's units, which keeps its tolerances below the gap."""
_STALLED_ROUNDS = 5
_QUICK_NODES = 2000
"""A linear program of fewer nodes is over before Ctrl-C is missed."""


@dataclass(frozen=True)
class Effort:
    """Limits on work. Unlike a time limit, they give the same answer on every run."""

    part_nodes: float = math.inf
    """Larger parts keep their greedy answer."""
    solves: float = math.inf
    branches: bool = True
    """Whether to go on from the linear relaxation, which alone often settles a part."""


_UNLIMITED = Effort()


def ilp(problem: Problem, time_limit: float, effort: Effort = _UNLIMITED) -> Solution:
    """The best choice found in time, which is no worse than greedy's or the tree extractor's."""
    deadline = time.monotonic() + time_limit
    start = min(greedy(problem, time_limit).choices, problem.cheapest_trees(), key=problem.cost)
    if time.monotonic() > deadline:
        return Solution(start)
    presolved = Presolved(problem, deadline)
    chosen, bound = list(presolved.fixed), presolved.paid
    parts = presolved.parts()
    nodes_left = sum(len(part.origins) for part in parts)
    for part in parts:
        search = _Search(part.problem, _restricted(part, problem, start))
        if len(part.origins) <= effort.part_nodes:
            # Small parts come first and seldom use their share, so each may take a generous one.
            share = math.sqrt(len(part.origins) / nodes_left)
            search.run(time.monotonic() + share * (deadline - time.monotonic()), effort)
        nodes_left -= len(part.origins)
        chosen += [part.origins[k] for k in search.best.values()]
        bound += search.bound
    found = {problem.nodes[k].eclass: k for k in chosen}
    # The solver knows nothing of ties, so it must win outright, and then they are broken again.
    if problem.cost(found) < problem.cost(start) * (1 - _GAP):
        start = improve(problem, found, deadline - time.monotonic())
    cost = problem.cost(start)
    optimal = cost <= bound * (1 + 4 * _GAP)
    return Solution(start, cost if optimal else bound, optimal)


def _restricted(part: Part, whole: Problem, choices: Mapping[int, int]) -> list[float]:
    return [float(choices.get(whole.nodes[k].eclass) == k) for k in part.origins]


def _nearest(problem: Problem, x: Sequence[float], time_limit: float) -> dict[int, int]:
    """A valid choice that follows the weights `x` on nodes, which may be fractional or cyclic."""
    nodes = [
        Node(node.eclass, node.children, node.cost * max(0.0, 1 - weight), round(8 * (1 - weight)))
        for node, weight in zip(problem.nodes, x)
    ]
    choices = Problem(nodes, problem.class_count, problem.roots).cheapest_trees()
    return improve(problem, choices, time_limit)


class _Search:
    """Cuts first on the linear relaxation, where a solve is cheap, and then on integer answers."""

    def __init__(self, problem: Problem, start: Sequence[float]) -> None:
        self.problem = problem
        self.best = _nearest(problem, start, 0.0)
        self.cost, self.bound = problem.cost(self.best), 0.0

    def is_proved(self) -> bool:
        return self.cost <= self.bound * (1 + 2 * _GAP)

    def run(self, deadline: float, effort: Effort) -> None:
        if self.is_proved() or time.monotonic() > deadline:
            return
        model = _Model(self.problem, self.cost)
        cut_deadline = (time.monotonic() + deadline) / 2
        solves = stalled = 0
        while solves < effort.solves and time.monotonic() < deadline:
            x, bound, finished = model.solve(self.best, deadline - time.monotonic())
            solves += 1
            stalled = 0 if bound > self.bound * (1 + 1e-6) else stalled + 1
            self.bound = max(self.bound, bound)
            if x is None or self.is_proved():
                return
            rounded = _nearest(self.problem, x, deadline - time.monotonic())
            if (cost := self.problem.cost(rounded)) < self.cost * (1 - _GAP):
                self.best, self.cost = rounded, cost
            if self.is_proved() or not finished:
                return
            added = self.cut(model, x, deadline)
            if model.is_integer and not added:
                return
            if not added or stalled > _STALLED_ROUNDS or time.monotonic() > cut_deadline:
                if not effort.branches:
                    return
                model.make_integer()

    def cut(self, model: _Model, x: Sequence[float], deadline: float) -> int:
        """Add landmarks that `x` violates, and tell how many."""
        use = [sum(x[k] for k in members) for members in self.problem.members]
        added = 0
        for least in (1 - TOLERANCE, 0.01):
            targets = [eclass for eclass, used in enumerate(use) if used > least]
            for target, nodes in landmarks(self.problem, x, targets):
                if sum(x[k] for k in nodes) < use[target] - 1e-3:
                    model.require(nodes, target)
                    added += 1
                if time.monotonic() > deadline:
                    return added
            if added:
                break
        return added


class _Model:
    """A column for each node, and then one for each class. It allows cycles until they are cut."""

    def __init__(self, problem: Problem, ceiling: float) -> None:
        import highspy

        self.problem, self.highspy, self.ceiling = problem, highspy, ceiling
        self.highs = highs = highspy.Highs()
        self.is_integer = False
        for name, value in {"output_flag": False, "mip_rel_gap": _GAP, "mip_abs_gap": 0.0}.items():
            highs.setOptionValue(name, value)
        for node in problem.nodes:
            is_affordable = node.cost <= ceiling
            highs.addCol(min(node.cost, ceiling) / ceiling * _SCALE, 0, is_affordable, 0, [], [])
        for eclass in range(problem.class_count):
            highs.addCol(0, eclass in problem.root_set, 1, 0, [], [])
        for eclass, members in enumerate(problem.members):
            self.add_row(members, eclass, 0, 0)
            # One node of a class is chosen at most, so those with the same child share a row.
            by_child = defaultdict(list)
            for k in members:
                for child in problem.nodes[k].children:
                    by_child[child].append(k)
            for child, nodes in by_child.items():
                if child not in problem.root_set:
                    self.add_row(nodes, child, -math.inf, 0)

    def add_row(self, nodes: list[int], eclass: int, low: float, high: float) -> None:
        """Bound the sum of the nodes' columns less the class's."""
        columns = [*nodes, len(self.problem.nodes) + eclass]
        self.highs.addRow(low, high, len(columns), columns, [1.0] * len(nodes) + [-1.0])

    def require(self, nodes: list[int], eclass: int) -> None:
        self.add_row(nodes, eclass, 0, math.inf)

    def make_integer(self) -> None:
        count = self.highs.getNumCol()
        self.highs.changeColsIntegrality(count, list(range(count)), [1] * count)
        self.is_integer = True

    def run(self) -> None:
        """Python handles no signal inside HiGHS, so a long solve gets a thread of its own."""
        is_quick = not self.is_integer and len(self.problem.nodes) < _QUICK_NODES
        if is_quick or threading.current_thread() is not threading.main_thread():
            self.highs.run()
            return
        self.highs.HandleUserInterrupt = True
        executor = ThreadPoolExecutor(1, "highs")
        try:
            solving = executor.submit(self.highs.run)
            while not solving.done():
                wait([solving], 0.1)  # A signal that reaches another thread does not end a wait.
        except BaseException:
            self.highs.cancelSolve()  # It may take seconds to notice.
            raise
        finally:
            executor.shutdown(wait=False)
        solving.result()

    def solve(
        self, start: Mapping[int, int], seconds: float
    ) -> tuple[list[float] | None, float, bool]:
        """The weight of each node if it found any, a lower bound, and whether it finished."""
        highs, count = self.highs, len(self.problem.nodes)
        if self.is_integer:
            values = [0.0] * highs.getNumCol()
            for eclass in self.problem.needed(start):
                values[start[eclass]] = values[count + eclass] = 1.0
            solution = self.highspy.HighsSolution()
            solution.col_value = values
            highs.setSolution(solution)
        # The simplex solver's clock runs on across solves, and the MIP solver's starts again.
        highs.setOptionValue(
            "time_limit", max(0, seconds) + highs.getRunTime() * (not self.is_integer)
        )
        self.run()
        status, statuses = highs.getModelStatus(), self.highspy.HighsModelStatus
        finished, info = status == statuses.kOptimal, highs.getInfo()
        if self.is_integer and (finished or status == statuses.kTimeLimit):
            bound = max(0.0, info.mip_dual_bound)
        else:
            bound = info.objective_function_value if finished else 0.0
        solution = highs.getSolution()
        return (
            solution.col_value[:count] if solution.value_valid else None,
            bound / _SCALE * self.ceiling,
            finished,
        )
