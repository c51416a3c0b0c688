"""Masks that follow from position alone: diagonals, triangles and the bands between."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from eqsat.ir.elements import Loops
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array, DType, TensorType


class Band(NamedTuple):
    """The positions whose index along `column`, less that along `row`, is from `low` to `high`.

    None is no limit. A lower triangle is `Band(0, 1, None, 0)`, and a diagonal `Band(0, 1, 0, 0)`.
    """

    row: int
    column: int
    low: int | None
    high: int | None

    def on(self, row: int, column: int) -> Band:
        """The same band where its axes have these numbers. The row's is kept the smaller."""
        return self._replace(row=row, column=column) if row < column else self.turned(column, row)

    def turned(self, row: int, column: int) -> Band:
        """With the roles of its axes exchanged."""
        low, high = (None if edge is None else -edge for edge in (self.high, self.low))
        return Band(row, column, low, high)

    def shifted(self, by: int) -> Band:
        low, high = (None if edge is None else edge + by for edge in (self.low, self.high))
        return self._replace(low=low, high=high)

    def conditions(self, at: Shape) -> list[Size]:
        """Each is at least 0 inside the band."""
        offset = at[self.column] - at[self.row]
        above = [] if self.low is None else [offset - self.low]
        return above + ([] if self.high is None else [self.high - offset])


class Mask(Tensor):
    """True within the band."""

    dims: Shape
    band: Band
    computes = False
    is_fixed = False
    """It is quicker to test than to load, so nothing made of it is computed ahead of time."""

    def infer(self) -> TensorType:
        self.require(0 <= self.band.row < self.band.column < len(self.dims), "it has no such axes")
        return TensorType(self.dims, DType.i1)

    def mentioned_sizes(self) -> Iterable[Size]:
        return ()

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        shape = concrete(self.dims, sizes)
        at, (row, column, low, high) = np.indices(shape, sparse=True), self.band
        offset = at[column] - at[row]
        inside = (offset >= (-np.inf if low is None else low)) & (
            offset <= (np.inf if high is None else high)
        )
        return np.broadcast_to(inside, shape)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return loops.holds(self.band.conditions(loops.at))
