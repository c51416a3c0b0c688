"""Draws the sizes of one instance. A dynamic size is a symbol whose value is drawn with it."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.checking.draws import Draws
from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size

_SCALES = {
    "small": [2, 3, 2, 4, 3, 5, 6],
    "roomy": [8, 8, 8, 9, 10, 12, 16, 16, 32],
    "long": [2, 3, 4],
}
_LONG = [64, 256, 1000, 1024, 4096, 4099, 1 << 14, 1 << 16, 1 << 17, 1 << 18]


class Extents:
    """Each corner is switched on for whole instances, so that many have none and some have many."""

    def __init__(self, draws: Draws, numbers: Sequence[float]) -> None:
        self.scale = draws.pick("scale", ["small"] * 8 + ["roomy"] * 2 + ["long"])
        self.units = draws.chance("units", 0.35)
        self.zeros = draws.chance("zeros", 0.12)
        self.dynamic = draws.chance("dynamic", 0.25)
        self.equal = draws.pick("side", _SCALES[self.scale]) if draws.chance("equal", 0.2) else None
        self.long = _LONG + [n for n in numbers if isinstance(n, int) and n > 2]
        self.values: dict[str, int] = {}

    def value(self, size: Size) -> int:
        return int(sizes.evaluate(size, self.values))

    def shape(self, draws: Draws, rank: int) -> Shape:
        return tuple(self.extent(draws) for _ in range(rank))

    def extent(self, draws: Draws, *, may_be_long: bool = False) -> Size:
        n = self.equal or draws.pick("extent", _SCALES[self.scale])
        if self.scale == "long" and draws.chance("is long", 0.7 if may_be_long else 0.15):
            n = draws.pick("long", self.long)
        if self.units and draws.chance("unit", 0.35):
            n = 1
        if self.zeros and draws.chance("zero", 0.25):
            n = 0
        return self.hide(draws, n)

    def hide(self, draws: Draws, size: Size) -> Size:
        """Sometimes, a dynamic size that turns out to equal `size`."""
        if not (self.dynamic and draws.chance("hidden", 0.35)):
            return size
        n = self.value(size)
        offset = min(n, draws.pick("known part", [0, 0, 0, 1, 2]))
        name = next((name for name, v in self.values.items() if v == n - offset), None)
        if name is None or draws.chance("own symbol", 0.3):
            name = f"n{len(self.values)}"
            self.values[name] = n - offset
        return sizes.symbol(name).expr + offset

    def up_to(self, draws: Draws, label: str, options: Sequence[int], most: Size) -> int:
        return min(draws.pick(label, options), self.value(most))
