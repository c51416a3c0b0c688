"""Cost models that count one thing."""

import math

from eqsat import Error
from eqsat.extraction import CostModel, Plan, Target, Work


class Ops(CostModel):
    """Tensor ops, views included."""

    def cost(self, work: Work) -> float:
        return work.ops


class Flops(CostModel):
    unit = "flop"

    def cost(self, work: Work) -> float:
        return work.total_flops


class Bytes(CostModel):
    """Bytes that kernels read from memory and write to it."""

    unit = "B"

    def cost(self, work: Work) -> float:
        return work.bytes_moved


class Kernels(CostModel):
    def cost(self, work: Work) -> float:
        return work.launches


class PeakMemory(CostModel):
    """The most that temporaries and the threads' scratch hold at once.

    To save memory, it may take up to about `patience` times as long.
    """

    unit = "B"
    decides = ()

    def __init__(self, patience: float | str = CostModel.patience) -> None:
        try:
            self.patience = float(patience)
        except ValueError:
            self.patience = math.nan
        if not self.patience >= 1:
            raise Error(f"in memory:N, N is how many times slower it may run, not {patience!r}")

    def cost(self, work: Work) -> float:
        # A peak is no sum, so extractors get the bytes stored, which bound it from above.
        return work.bytes_written

    def plan_cost(self, plan: Plan) -> float:
        return plan.temporary_bytes(Target.host().cores)
