"""A trace of another framework's graph, where no call gives examples of its sizes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NoReturn

from eqsat.arrays.attempts import Attempt
from eqsat.arrays.refusals import Refused


class Reading(Attempt):
    """It runs once. What an op needs of a dynamic size becomes a `Check` in its scope's events."""

    checks_sizes = True

    def spend(self) -> None:
        """The graph bounds the work."""

    def need(self, causes: Iterable[Hashable], otherwise: Refused) -> NoReturn:
        raise otherwise
