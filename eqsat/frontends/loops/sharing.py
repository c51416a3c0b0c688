"""A loop carries values, and a variable refers to memory. This keeps the two from differing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from eqsat.arrays.memory import Memory
from eqsat.arrays.scopes import Scope
from eqsat.arrays.traced import Traced
from eqsat.frontends.loops.carrying import Carrying, Key
from eqsat.ir.tensor import Tensor


class Trip(NamedTuple):
    """One way through a body."""

    scope: Scope
    starts: dict[Key, Memory]
    ends: dict[Key, Memory]
    nexts: dict[Key | Memory, Tensor]
    """The values of what is carried, and of the outer memory that is written."""


def memories(values: dict[Key, Any]) -> dict[Key, Memory]:
    return {key: x.memory for key, x in values.items() if isinstance(x, Traced) and not x.is_scalar}


class Sharing:
    def __init__(self, carrying: Carrying, trips: Collection[Trip]) -> None:
        self._trips = trips
        self._entry = memories({key: carrying.before(key) for key in carrying.carried})
        self._is_written = any(x.last_write for trip in trips for x in trip.starts.values())
        """A trip writes through a variable that it also assigns."""

    def is_sound(self, has_peeled: bool) -> bool:
        """Whether no trip can see, through one name, what it writes through another."""
        written = {key for trip in self._trips for key in trip.nexts}
        ends = [(trip, key, x) for trip in self._trips for key, x in trip.ends.items()]
        read = [*self._entry.values(), *(x for _, key, x in ends if key in self._entry)]
        if not written.isdisjoint(read):
            return False
        if not self._is_written:
            return True
        # What it starts from is then lost, so that had better be what a peeled trip made.
        used = {x for trip in self._trips for x in trip.scope.outer}
        return (
            has_peeled
            and used.isdisjoint(read)
            and all(x.home is trip.scope and not x.has_aliases for trip, _, x in ends)
            and all(_are_distinct(x) for x in [self._entry, *(trip.ends for trip in self._trips)])
        )

    def spares(self, held: Collection[Memory]) -> bool:
        """Whether no trip writes to these after the one that leaves them."""
        written = {key for trip in self._trips for key in trip.nexts if isinstance(key, Memory)}
        may_change = (written or self._is_written) and any(x.has_aliases for x in held)
        is_overwritten = self._is_written and self._is_carried(held)
        return written.isdisjoint(held) and not may_change and not is_overwritten

    def near(self, held: Collection[Memory], results: dict[Key, Memory]) -> list[Memory]:
        """All that one of these may be, in some trip."""
        return (
            [*held, *self._entry.values(), *results.values()] if self._is_carried(held) else [*held]
        )

    def _is_carried(self, held: Collection[Memory]) -> bool:
        return any(x in held for t in self._trips for x in (*t.starts.values(), *t.ends.values()))

    def settle(self, results: dict[Key, Memory], may_skip: bool) -> None:
        """Note all that each result may be the same memory as."""
        if self._is_written:
            for x in self._entry.values():
                x.lose()
            return
        for key, x in self._entry.items() if may_skip else ():
            results[key].may_alias(x)
        for trip in self._trips:
            sources = {x: key for key, x in trip.starts.items()}
            for key, x in trip.ends.items():
                results[key].may_alias(x)
                if sources.get(x) in self._entry:
                    results[key].may_alias(self._entry[sources[x]])


def _are_distinct(held: dict[Key, Memory]) -> bool:
    return max(Counter(held.values()).values(), default=1) == 1
