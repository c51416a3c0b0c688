"""What is known when one op is drawn with a wanted result type. The op that comes out is a draft.

A draft's operands are suggestions. Most are holes, which give only a type. Others are ops, so that
idioms that span several ops, such as a convolution, turn up wherever a pattern can match them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.checking.bodies import Bodies
from eqsat.checking.draws import Draws
from eqsat.checking.extents import Extents
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType, TensorType
from eqsat.rewrite.patterns import Hole
from eqsat.support.errors import IllTyped


@dataclass
class Drafter:
    draws: Draws
    extents: Extents
    numbers: Sequence[float]
    earlier: Sequence[Tensor]
    """The drafts so far, whose attributes are worth repeating."""
    given: Mapping[str, Any]
    """What the pattern fixes: an attribute's value, or the length of a tuple of operands."""
    wanted: Tensor
    """The suggestion that the draft replaces."""
    below: int | None = None
    """Where the value is a gather's index, the extent that it must stay under."""

    def __post_init__(self) -> None:
        self.shape, self.dtype, self.rank = self.wanted.shape, self.wanted.dtype, self.wanted.rank
        self.bodies = Bodies(self.draws, self.numbers, 0.4 if self.extents.zeros else 0.05)
        self.pick, self.chance = self.draws.pick, self.draws.chance

    def hole(self, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
        return Hole(0, TensorType(tuple(shape), dtype or self.dtype))

    def attribute(self, name: str, draw: Callable[[], Any]) -> Any:
        return self.given[name] if name in self.given else draw()

    def subset(self, label: str, items: Sequence[int]) -> tuple[int, ...]:
        """Some of the items, and at least one."""
        if not items:
            raise IllTyped("it needs an axis")
        first = self.pick(label, items)
        return tuple(k for k in items if k == first or self.chance(label + " too", 0.3))

    def repeated(self, options: Sequence[Any]) -> Any:
        return self.pick("earlier", options) if options and self.chance("repeat", 0.3) else None

    def zero_or_hole(self, shape: Shape) -> Tensor:
        return fill(0, self.dtype, shape) if self.chance("zero", 0.5) else self.hole(shape)
