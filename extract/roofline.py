"""The default cost model: launches, arithmetic and memory traffic, in seconds."""

from dataclasses import dataclass

from eqsat.extraction import CostModel, Work


@dataclass(frozen=True)
class Roofline(CostModel):
    launch_seconds: float = 1e-6
    ops_per_second: float = 8e10
    contraction_flops_per_second: float = 1.3e11
    bytes_per_second: float = 3e10
    overlap: float = 0.5
    """How much of the shorter of arithmetic and traffic hides behind the longer."""
    unit: str = "s"

    def cost(self, work: Work) -> float:
        arithmetic = work.weighted_flops / self.ops_per_second
        arithmetic += work.contraction_flops / self.contraction_flops_per_second
        traffic = work.bytes_moved / self.bytes_per_second
        busy = arithmetic + traffic - self.overlap * min(arithmetic, traffic)
        return work.launches * self.launch_seconds + busy
