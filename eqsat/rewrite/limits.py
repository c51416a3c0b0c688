"""The limits of a saturation, and how much of them it has used."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

_BATCHES = 16
"""Matches that may pass the node limit are applied in batches of this fraction of the limit."""
_SECONDS_TO_FINISH_A_NODE = 30e-6
"""Roughly what building and freezing an e-node takes, which the time limit must leave room for."""
_SECONDS_TO_FINISH_A_FIRING = 15e-6


class Stop(Exception):
    """A limit was reached. The message is the stop reason."""


@dataclass(frozen=True)
class Limits:
    seconds: float = math.inf
    nodes: int = 200_000
    are_stated: bool = False
    """The user chose one of them, so a rule that runs away may go on until it is reached."""


class Meter:
    def __init__(self, limits: Limits, count_nodes: Callable[[], int], spent: float = 0.0) -> None:
        self.limits, self._count_nodes = limits, count_nodes
        self._started, self._firings = time.monotonic() - spent, 0
        self.size_bound, self.slack = 0, 2
        """During an iteration the bound counts rows that may exist already, hence the slack."""
        self.growth: list[int] = []
        """How many e-nodes there were at the start, and after each iteration."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def measure(self) -> None:
        self.size_bound = self._count_nodes()

    def end_iteration(self) -> None:
        self.growth.append(self.size_bound)

    def expect(self, nodes: int) -> int | None:
        """Count what a match will make. Past the node limit, the batch in which it must wait."""
        excess = self.size_bound - self.limits.nodes
        self.size_bound += nodes
        self._firings += 1
        return None if excess <= 0 else int(excess * _BATCHES // max(1, self.limits.nodes))

    def check_size(self) -> None:
        if self.size_bound > self.limits.nodes:
            self.measure()  # Unions may have made rows equal.
        if self.size_bound > self.limits.nodes:
            raise Stop("node_limit")

    def check_time(self) -> None:
        to_finish = self.size_bound * _SECONDS_TO_FINISH_A_NODE
        to_finish += self._firings * _SECONDS_TO_FINISH_A_FIRING
        if self.seconds + to_finish > self.limits.seconds:
            raise Stop("time_limit")

    def check_while_matching(self) -> None:
        self.check_time()
        if self.size_bound > self.slack * max(1, self.limits.nodes):
            raise Stop("node_limit")
