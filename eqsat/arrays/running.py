"""A running total whose ops are chosen once its length is known."""

from __future__ import annotations

from eqsat.ir.interpreter import compute
from eqsat.ir.scans import scan
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, TensorType


class RunningTotal(Tensor):
    combiner: str
    x: Tensor
    axis: int

    def infer(self) -> TensorType:
        return self.x.type

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return compute([self.expand()], {self.x: operands[0]}, sizes)[0]

    def expand(self) -> Tensor:
        return scan(self.combiner, self.x, self.axis)
