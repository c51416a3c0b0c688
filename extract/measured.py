"""A cost model that lets the clock have the last word."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any

from eqsat import Error
from eqsat.extraction import Candidate, KernelClock, example_arguments, time_calls

from .profile import Profile
from .roofline import Roofline
from .tuning import tuned

_NOISE = 0.02
"""A candidate that the roofline ranks lower must be faster by more than this share."""


class Measured(Roofline):
    """Times the roofline's few best plans and the input's, and tunes the fastest one's schedule.

    They run on the native back end, on `arguments` or else on seeded ones.
    """

    uses_clock = True

    def __init__(
        self,
        profile: Profile | str | os.PathLike[str] = "cpu",
        finalists: int = 4,
        arguments: Sequence[Any] | None = None,
        tunes: bool = True,
    ) -> None:
        super().__init__(profile)
        self.finalists, self.arguments, self.tunes = finalists, arguments, tunes
        self.timings: list[tuple[Candidate, float]] = []
        """The seconds of each finalist in the last choice."""

    def choose(self, candidates: Sequence[Candidate], time_limit: float) -> Candidate:
        deadline, given = time.monotonic() + time_limit, self.arguments
        clock = KernelClock(example_arguments(candidates[0].program) if given is None else given)
        fastest = self._fastest(candidates, clock, deadline)
        may_tune = self.tunes and time.monotonic() < deadline
        return tuned(fastest, self, clock, deadline) if may_tune else fastest

    def _fastest(
        self, candidates: Sequence[Candidate], clock: KernelClock, deadline: float
    ) -> Candidate:
        # Many programs plan alike. The best-ranked stands for the others.
        distinct: dict[object, Candidate] = {}
        for candidate in candidates:
            distinct.setdefault(tuple(kernel.work for kernel in candidate.plan.kernels), candidate)
        inputs = {tuple(k.work for k in c.plan.kernels) for c in candidates if c.choices is None}
        finalists = [
            candidate
            for place, (key, candidate) in enumerate(distinct.items())
            if place < self.finalists or key in inputs
        ]
        calls = [clock.timer(c) for c in finalists if time.monotonic() < deadline]
        try:
            seconds = time_calls(calls, min(0.3, (deadline - time.monotonic()) / len(finalists)))
        except Error as error:
            raise Error(f"cannot time the candidates on these arguments: {error}") from None
        self.timings = list(zip(finalists, seconds))
        enough = min(seconds, default=0.0) * (1 + _NOISE)
        return next((c for c, taken in self.timings if taken <= enough), candidates[0])
