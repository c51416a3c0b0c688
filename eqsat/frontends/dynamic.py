"""The sizes of `jit(dynamic=True)`: symbols that a trace may tie together, or put bounds on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from eqsat.arrays.attempts import Attempt
from eqsat.ir import sizes
from eqsat.ir.function import Check
from eqsat.ir.sizes import Shape, Size, Symbol


class Extents(NamedTuple):
    """The sizes that a trace holds for."""

    places: tuple[tuple[str, int, int], ...] = ()
    """For each symbol: its name, the array and the axis."""
    guards: tuple[Size, ...] = ()
    """Each is at least 0."""

    def admit(self, arrays: Sequence[Any]) -> bool:
        values = {name: arrays[k].shape[axis] for name, k, axis in self.places}
        return all(sizes.evaluate(guard, values) >= 0 for guard in self.guards)


class DynamicShapes:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._places: list[tuple[str, int, int]] = []
        self._ties: list[Size] = []

    def add(self, k: int, shape: tuple[int, ...]) -> Shape:
        """A symbol for each axis of array `k`."""
        made = [sizes.symbol(f"main/arg{k}.{axis}") for axis in range(len(shape))]
        self._attempt.examples.update(zip(made, shape))
        self._attempt.is_speculative |= bool(shape)
        self._places += [(symbol.name, k, axis) for axis, symbol in enumerate(made)]
        self._ties += [symbol.expr - self.spelled(symbol.expr) for symbol in made]
        return tuple(symbol.expr for symbol in made)

    def spelled(self, size: Size) -> Size:
        """With what earlier attempts have shown of its symbols."""
        equal: dict[Symbol, Size] = self._attempt.choices.equal
        while not sizes.symbols(size).isdisjoint(equal):
            size = sizes.substitute(size, equal)
        return size

    def extents(self) -> Extents:
        guards = [*self._attempt.guards, *self._ties, *(-tie for tie in self._ties)]
        return Extents(tuple(self._places), tuple(dict.fromkeys(g for g in guards if g != 0)))

    def checks(self, place: str) -> tuple[Check, ...]:
        """For whoever calls the program itself."""
        message = "these sizes are not among those that it was traced for"
        return tuple(
            Check(sizes.truth_at_most(0, g), message, place) for g in self.extents().guards
        )
