"""A cost model for a device on which a launch costs as much as moving a megabyte.

Try it with: eqsat plan examples/split_reduction.mlir --cost examples/cost_model.py
"""

from eqsat.extraction import CostModel, Work


class SlowLaunches(CostModel):
    def cost(self, work: Work) -> float:
        return 1e6 * work.launches + work.bytes_moved + 0.1 * work.total_flops


cost = SlowLaunches()
