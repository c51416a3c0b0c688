"""Ops on narrow numbers: bytes that stand for other numbers, and products that sum more widely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat.ir import scalar
from eqsat.ir.attributes import Axes, Einsum, Spread, pick
from eqsat.ir.compute import Contract, element, generic
from eqsat.ir.elements import Loops, Read
from eqsat.ir.interpreter import compute
from eqsat.ir.movement import Broadcast
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import Work

_SUMMED_IN = {DType.i8: DType.i32, DType.bf16: DType.f32}


def widened(x: Tensor, to: DType, is_unsigned: bool = False) -> Tensor:
    return generic(scalar.convert(element(x), to, unsigned=is_unsigned), x.shape)


class NarrowContract(Tensor):
    """A `Contract` of bytes that sums in i32, or of bf16 that sums in f32.

    It is what dot-product instructions compute, and so a subnormal float may count as 0.
    """

    lhs: Tensor
    rhs: Tensor
    init: Tensor
    einsum: Einsum
    are_unsigned: tuple[bool, bool] = (False, False)

    def infer(self) -> TensorType:
        fits = self.lhs.dtype is self.rhs.dtype and _SUMMED_IN.get(self.lhs.dtype)
        self.require(fits is self.init.dtype, "it takes i8 into i32, or bf16 into f32")
        return self.expand().type

    def expand(self) -> Contract:
        lhs, rhs = (
            widened(x, self.init.dtype, u) for x, u in zip(self.operands, self.are_unsigned)
        )
        return Contract(lhs, rhs, self.init, self.einsum)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return compute([self.expand()], dict(zip(self.operands, operands)), sizes)[0]

    @property
    def fold_shape(self) -> Shape:
        return self.einsum.extents(self.lhs.shape, self.rhs.shape)[self.rank :]

    def reads(self, at: Shape) -> Sequence[Read]:
        return self.expand().reads(at)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        pairs = zip(operands, self.are_unsigned)
        return loops.dot(
            operands[2], *(scalar.convert(x, self.dtype, unsigned=u) for x, u in pairs)
        )

    def work(self) -> Work:
        work, e = self.expand().work(), self.einsum
        share = 1 - self.lhs.dtype.bits / 32 if set(e.lhs) != set(e.rhs) else 0
        return replace(work, spared_flops=int(work.contraction_flops * share))

    def scalar_ops(self) -> tuple[str, ...]:
        return ()

    @property
    def caption(self) -> str:
        return f"Contract {self.einsum} of {self.lhs.dtype}"


class Dequantized(Tensor):
    """`(codes - zero) * scale`, of bytes less an i32. Those two have just `axes` of the codes.

    It is in the e-graph alone: the form in which rules carry a scale up to a contraction.
    """

    codes: Tensor
    zero: Tensor
    scale: Tensor
    axes: Axes
    is_unsigned: bool

    def infer(self) -> TensorType:
        ordered = [axis for axis in range(self.codes.rank) if axis in self.axes]
        self.require(list(self.axes) == ordered, "the axes must exist and be in order")
        wanted = TensorType(pick(self.codes.shape, self.axes), DType.i32)
        self.require(self.zero.type == wanted, f"the zero point must be {wanted}")
        self.require(self.scale.shape == wanted.shape, "the scale must have its shape")
        self.require(self.codes.dtype is DType.i8, "the codes must be bytes")
        self.require(self.scale.dtype in (DType.i32, DType.f32), "the scale must be i32 or f32")
        return TensorType(self.codes.shape, self.scale.dtype)

    def spelled(self) -> Tensor:
        spread = Spread(self.shape, self.axes)
        whole = widened(self.codes, DType.i32, self.is_unsigned) - Broadcast(self.zero, spread)
        return widened(whole, self.dtype) * Broadcast(self.scale, spread)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return compute([self.spelled()], dict(zip(self.operands, operands)), sizes)[0]
