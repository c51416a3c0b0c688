"""What a program costs: as our plan, op by op, and as MLIR for another compiler."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from eqsat.extraction.candidate import Candidate
from eqsat.extraction.cost import CostModel, cost_model, kernel_cost
from eqsat.ir.calling import close
from eqsat.ir.program import Program
from eqsat.ir.regions import is_free
from eqsat.loops.plan import Plan
from eqsat.schedule.graph import graph_of
from eqsat.schedule.lowering import Lowering
from eqsat.schedule.schedule import Choices, Schedule
from eqsat.support.threads import default_threads


@dataclass(frozen=True)
class KernelFigures:
    kind: str
    writes: list[str]
    cost: float
    flops: int | None
    bytes_moved: int | None


@dataclass(frozen=True)
class Figures:
    """A plan's totals. One that depends on a dynamic size is None; costs take such sizes as 128."""

    kernels: list[KernelFigures]
    cost: float
    flops: int | None
    contraction_flops: int | None
    bytes_moved: int | None
    temporary_bytes: int | None

    @staticmethod
    def of(plan: Plan, model: CostModel) -> Figures:
        def exact(value: int) -> int | None:
            return value if plan.is_static else None

        kernels = [
            KernelFigures(
                kernel.kind,
                [str(buffer.tensor.type) for buffer in kernel.writes],
                float(kernel_cost(model, kernel)),
                exact(kernel.work.total_flops),
                exact(kernel.work.bytes_moved),
            )
            for kernel in plan.kernels
        ]
        work, temporary = plan.work, plan.temporary_bytes(default_threads())
        totals = (work.total_flops, work.contraction_flops, work.bytes_moved, temporary)
        return Figures(kernels, float(model.plan_cost(plan)), *map(exact, totals))


@dataclass(frozen=True)
class MlirFigures:
    """What a program's MLIR costs a compiler that stores the result of each op."""

    bytes_written: int | None
    reshapes_between_ops: int
    unit_loops: int
    ops: int

    @staticmethod
    def of(candidate: Candidate) -> MlirFigures:
        written, *counts = candidate.rank[1]
        return MlirFigures(written if candidate.whole_plan.is_static else None, *counts)


class OpByOp:
    """Plans a program with no fusion, but only once its figures are read."""

    def __init__(self, program: Program, cost: str | CostModel) -> None:
        self._program, self._cost = program, cost

    def __getstate__(self) -> dict[str, Figures]:
        # A report can be pickled though its cost model cannot, and takes no weights along.
        return {"figures": self.figures}

    @cached_property
    def figures(self) -> Figures:
        graph = graph_of(close(self._program).results)
        ops = (x for x in graph.order if x not in graph.inputs and not is_free(x))
        ops = (x for x in ops if x.lowering and x not in graph.memories)
        values = {graph.names[x]: Choices("stored", joins="") for x in ops}
        lower = Lowering(graph)
        scheduled = lower(Schedule(values))
        # Lowering adds values, such as partial sums, and these must not join a kernel either.
        if any(choices.joins for choices in scheduled.schedule.values.values()):
            apart = dict.fromkeys(scheduled.schedule.values, Choices(joins=""))
            scheduled = lower(Schedule(apart | values))
        return Figures.of(scheduled.plan, cost_model(self._cost))
