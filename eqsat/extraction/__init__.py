"""What the author of a cost model, an extractor or an experiment needs."""

from eqsat.export.onnx.summary import onnx_ops
from eqsat.extraction.candidate import Candidate
from eqsat.extraction.cost import CostModel, cost_files, cost_model
from eqsat.extraction.gym import Serialized, read_egraph
from eqsat.extraction.improve import improve
from eqsat.extraction.ordered import rewrite_in_order
from eqsat.extraction.pricing import serialize
from eqsat.extraction.problem import Extractor, Node, Problem, Solution
from eqsat.extraction.solve import solve
from eqsat.extraction.timing import KernelClock, example_arguments, program_of, time_calls
from eqsat.ir.work import OpSummary, Work
from eqsat.loops.kernel import Kernel
from eqsat.loops.plan import Plan
from eqsat.rewrite.library import rule_files
from eqsat.schedule.proposals import Proposal, independent
from eqsat.schedule.target import Target
from eqsat.support.errors import import_extra
from eqsat.support.output import Output, write_atomically
from eqsat.support.plots import Plot

__all__ = [
    "Candidate",
    "CostModel",
    "Extractor",
    "Kernel",
    "KernelClock",
    "Node",
    "OpSummary",
    "Output",
    "Plan",
    "Plot",
    "Problem",
    "Proposal",
    "Serialized",
    "Solution",
    "Target",
    "Work",
    "cost_files",
    "cost_model",
    "example_arguments",
    "import_extra",
    "improve",
    "independent",
    "onnx_ops",
    "program_of",
    "read_egraph",
    "rewrite_in_order",
    "rule_files",
    "serialize",
    "solve",
    "time_calls",
    "write_atomically",
]
