"""An op of your own, and a rule that introduces it. Check both, then see what they save:

eqsat rules check examples/custom_op.py
eqsat explain examples/fifth_power.mlir --add-rules examples/custom_op.py
"""

from eqsat.dsl import *


class Power(Tensor):
    """An integer to a power that is known ahead, by repeated squaring."""

    x: Tensor
    exponent: int

    def infer(self) -> TensorType:
        self.require(not self.x.dtype.is_float and self.x.dtype.bits > 1, "it takes integers")
        self.require(self.exponent >= 1, "the exponent must be positive")
        return self.x.type

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return operands[0] ** self.exponent

    def expand(self) -> Tensor:
        if self.exponent == 1:
            return self.x
        half = Power(self.x, self.exponent // 2)
        return half * half * self.x if self.exponent % 2 else half * half


@rule(any_of(*(elementwise("ipowi", var("x", Tensor), n) for n in range(2, 17))))
def power_by_squaring(it: Generic, x: Tensor) -> Tensor:
    """A small literal exponent needs a few multiplications, and no loop over its bits."""
    return Power(x, int(it.expression.args[1].value))
