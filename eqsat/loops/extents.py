"""The greatest sizes that a call reaches, where loops and data change them as it runs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from eqsat.ir import sizes
from eqsat.ir.index_limits import interval_given
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sizes import Interval, Size, Symbol


class Extents:
    def __init__(
        self, counters: Iterable[tuple[str, Size | None]], values: Mapping[str, int]
    ) -> None:
        """`counters` come with their loops' trips, and `values` has the sizes of the arguments."""
        self.values = values
        self._found: dict[Size, int] = {}
        self.highest: dict[str, float] = {}
        """For each counter. Loops that are not nested may share one."""
        for name, count in counters:
            trips = math.inf if count is None else self._interval(count)[1]
            self.highest[name] = max(self.highest.get(name, 0), trips - 1)

    def __call__(self, size: Size) -> int:
        if (found := self._found.get(size)) is None:
            found = self._found[size] = self._greatest(size)
        return found

    def _greatest(self, size: Size) -> int:
        if all(symbol.name in self.values for symbol in sizes.symbols(size)):
            return max(0, int(sizes.evaluate(size, self.values)))
        if (most := self._interval(size)[1]) == math.inf:
            raise ProgramError(f"the size {size} comes from data and has no upper bound")
        return max(0, int(most))

    @property
    def greatest_values(self) -> dict[str, int]:
        return {**self.values, **{k: int(n) for k, n in self.highest.items() if n < math.inf}}

    def _interval(self, size: Size) -> Interval:
        return interval_given(size, self._range)

    def _range(self, symbol: Symbol) -> Interval:
        if symbol.name in self.values:
            return (self.values[symbol.name],) * 2
        low, high = symbol.interval
        return low, min(high, self.highest.get(symbol.name, high))
