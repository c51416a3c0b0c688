"""The default cost model: launches, arithmetic and memory traffic, in seconds."""

from __future__ import annotations

import os

from eqsat.extraction import CostModel, Plan, Work

from .profile import Profile, read_profile


class Roofline(CostModel):
    """`profile` is a `Profile`, the path of one, or the name of a built-in one."""

    unit = "s"
    doubt = 0.25
    patience = 1.0

    def __init__(self, profile: Profile | str | os.PathLike[str] = "cpu") -> None:
        self.profile = profile if isinstance(profile, Profile) else read_profile(profile)

    def cost(self, work: Work) -> float:
        machine = self.profile
        arithmetic, traffic = self._arithmetic(work), self._traffic(work)
        busy = arithmetic + traffic - machine.overlap * min(arithmetic, traffic)
        if work.cells:  # The cores take cells in rounds, and the last round leaves some idle.
            busy *= -(-work.cells // machine.cores) * machine.cores / work.cells
        # The allocator reuses small blocks. It maps large ones afresh, and the system zeroes them.
        fresh = work.result_bytes if work.result_bytes >= machine.fresh_bytes else 0
        return (
            work.launches * machine.launch_seconds
            + (work.cells > 1) * machine.sharing_seconds
            + fresh / machine.fresh_bytes_per_second
            + busy
        )

    def plan_cost(self, plan: Plan) -> float:
        return super().plan_cost(plan) + self.profile.call_seconds

    def _arithmetic(self, work: Work) -> float:
        machine = self.profile
        return (
            work.weighted_flops / machine.ops_per_second
            + (work.accesses - machine.hoisting * work.hoisted) / machine.accesses_per_second
            + work.scattered / machine.scattered_per_second
            + (work.contraction_flops - work.spared_flops) / machine.contraction_flops_per_second
            + work.contraction_outputs / machine.contraction_outputs_per_second
            + work.math_flops / machine.math_flops_per_second
            + work.gathered / machine.gathered_per_second
            + work.idle_lanes / machine.idle_lanes_per_second
            + work.idle_contraction_flops / machine.idle_contraction_flops_per_second
            + work.contraction_loads / machine.contraction_loads_per_second
            + work.packed / machine.packed_per_second
            + work.runs / machine.runs_per_second
            + work.local_bytes / machine.local_bytes_per_second
        )

    def _traffic(self, work: Work) -> float:
        machine, moved = self.profile, work.bytes_moved
        # What does not fit in a core's own cache goes to the shared one.
        spilled = work.local_bytes * max(0, 1 - machine.core_cache_bytes / max(1, work.block_bytes))
        cached = min(moved - work.constant_bytes, machine.cache_bytes)
        unforeseen = (moved - cached) * min(1, work.strided_bytes / max(1, moved))
        return (
            (cached + spilled) / machine.cache_bytes_per_second
            + (moved - cached) / machine.memory_bytes_per_second
            + work.reread_bytes / machine.reread_bytes_per_second
            + work.strided_bytes / machine.strided_bytes_per_second
            + unforeseen / machine.strided_memory_bytes_per_second
        )
