"""Cost models that count one thing."""

from eqsat.extraction import CostModel, Plan, Work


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
    """The most that temporaries hold at once, on one thread."""

    unit = "B"

    def cost(self, work: Work) -> float:
        # A peak is no sum, so extractors get the bytes stored, which bound it from above.
        return work.bytes_written

    def plan_cost(self, plan: Plan) -> float:
        return plan.arena.size + plan.scratch_bytes
