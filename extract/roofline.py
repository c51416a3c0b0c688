"""The default cost model: launches, arithmetic and memory traffic, in seconds."""

from __future__ import annotations

import os

from eqsat.extraction import CostModel, Work

from .profile import Profile, read_profile


class Roofline(CostModel):
    """`profile` is a `Profile`, the path of one, or the name of a built-in one."""

    unit = "s"

    def __init__(self, profile: Profile | str | os.PathLike[str] = "cpu") -> None:
        self.profile = profile if isinstance(profile, Profile) else read_profile(profile)

    def cost(self, work: Work) -> float:
        machine = self.profile
        arithmetic = (
            work.weighted_flops / machine.ops_per_second
            + work.accesses / machine.accesses_per_second
            + work.scattered / machine.scattered_per_second
            + work.contraction_flops / machine.contraction_flops_per_second
            + work.contraction_outputs / machine.contraction_outputs_per_second
        )
        cached = min(work.bytes_moved - work.constant_bytes, machine.cache_bytes)
        traffic = (
            cached / machine.cache_bytes_per_second
            + (work.bytes_moved - cached) / machine.memory_bytes_per_second
        )
        # The allocator reuses small blocks. It maps large ones afresh, and the system zeroes them.
        fresh = work.result_bytes if work.result_bytes >= machine.fresh_bytes else 0
        return (
            work.launches * machine.launch_seconds
            + fresh / machine.fresh_bytes_per_second
            + arithmetic
            + traffic
            - machine.overlap * min(arithmetic, traffic)
        )
