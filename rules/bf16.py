"""What `precision="bf16"` adds. The first is no equality, so these are in no set."""

from eqsat.dsl import *

from .variables import padding, value, x

_SHALLOW = 16
"""A shorter sum is over too soon to repay the rounding of its operands."""


@analysis(facts=[is_constant])
def is_transformed(x: Tensor) -> bool:
    """Whether it is weights that were spread over twice as many points, or more.

    Undoing Winograd's transform for 2x2 tiles only adds. That for 4x4 multiplies by up to 64.
    """
    if isinstance(x, Contract):
        before = max(sizes.estimate(y.type.size) for y in (x.lhs, x.rhs))
        return is_constant(x) and sizes.estimate(x.type.size) >= 2 * before
    return isinstance(x, View | Generic) and any(map(is_transformed, x.operands))


def in_bf16(x: Tensor) -> Tensor:
    return cast(x, DType.bf16)


@rule(any_of(Contract), facts=[is_constant, is_transformed])
def contraction_in_bf16(it: Contract) -> Tensor:
    """A contraction may round its operands to bf16, and sums in f32."""
    require(it.dtype in (DType.f32, DType.bf16), "it is neither f32 nor bf16")
    require(not is_constant(it), "it is computed ahead of time")
    require(set(it.einsum.lhs) != set(it.einsum.rhs), "it reuses nothing")
    require(sizes.estimate(sizes.product(it.fold_shape)) >= _SHALLOW, "its sum is short")
    is_magnified = is_transformed(it.lhs) or is_transformed(it.rhs)
    require(not is_magnified, "undoing the transform of its weights would magnify the rounding")
    total = NarrowContract(in_bf16(it.lhs), in_bf16(it.rhs), cast(it.init, DType.f32), it.einsum)
    return cast(total, it.dtype)


def rounded(pattern: Tensor) -> Tensor:
    return elementwise("truncf", named("op", pattern), to=DType.bf16)


@rule(rounded(any_of(Reshape, Transpose, Slice, Window, Broadcast)), budget=4)
def round_before_moving(op: View) -> Tensor:
    """Round to bf16 first, then move half the bytes."""
    return op.with_operands([in_bf16(op.x)])


@round_before_moving.also(rounded(Pad(x, value, padding)))
def _(x: Tensor, value: Tensor, padding: Padding) -> Tensor:
    return Pad(in_bf16(x), in_bf16(value), padding)
