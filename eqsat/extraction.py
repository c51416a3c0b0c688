"""What the author of a cost model, an extractor or an experiment needs."""

from eqsat.errors import import_extra
from eqsat.output import Output, write_atomically
from eqsat.planner.kernel import Kernel
from eqsat.planner.plan import Plan
from eqsat.planner.work import Work
from eqsat.plots import Plot
from eqsat.rewrite.library import rule_files
from eqsat.selection.cost import CostModel, cost_files, cost_model
from eqsat.selection.gym import Serialized, read_egraph
from eqsat.selection.improve import improve
from eqsat.selection.judge import Candidate
from eqsat.selection.ordered import rewrite_in_order
from eqsat.selection.pricing import serialize
from eqsat.selection.problem import Extractor, Node, Problem, Solution
from eqsat.selection.solve import solve
from eqsat.selection.timing import example_arguments, program_of, time_calls

__all__ = [
    "Candidate",
    "CostModel",
    "Extractor",
    "Kernel",
    "Node",
    "Output",
    "Plan",
    "Plot",
    "Problem",
    "Serialized",
    "Solution",
    "Work",
    "cost_files",
    "cost_model",
    "example_arguments",
    "import_extra",
    "improve",
    "program_of",
    "read_egraph",
    "rewrite_in_order",
    "rule_files",
    "serialize",
    "solve",
    "time_calls",
    "write_atomically",
]
