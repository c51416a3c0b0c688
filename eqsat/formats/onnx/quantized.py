"""The quantized ops, as their specs spell them: widen, subtract the zero point, multiply.

Weights stay narrow constants, so every step of that is an op of the IR, which rules can move.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import neural
from eqsat.arrays.neural import widened
from eqsat.arrays.neural.scalars import applied
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import converted
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.layers import along_rows, average_pool, conv, global_average_pool
from eqsat.formats.onnx.ops.movement import part, reshaped
from eqsat.formats.onnx.registry import OPS, STANDARD, Node, microsoft, op
from eqsat.formats.onnx.sizing import known
from eqsat.formats.onnx.tensors import bits_of, dtype_of, is_float, unpacked
from eqsat.ir import sizes
from eqsat.ir.attributes import replaced
from eqsat.ir.scalar import Scalar, apply, const
from eqsat.support.errors import Error

_BYTE = np.dtype(np.uint8)


def _spread(values: Any, x: Any, axis: int, block_size: int = 0) -> Any:
    """Scales or zero points for the whole of `x`, an axis or its blocks, shaped to broadcast."""
    if values is None or sizes.product(values.dims) == 1:
        return None if values is None else values.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    if not block_size:
        return reshaped(values, replaced([1] * x.ndim, axis, -1))
    if values.dims[axis] != sizes.ceildiv(x.dims[axis], block_size):
        raise Error(f"shape {values.dims} does not fit blocks of {block_size} in shape {x.dims}")
    each = values.dims[axis], block_size
    blocks = np.broadcast_to(np.expand_dims(values, axis + 1), replaced(values.dims, axis, *each))
    flat = reshaped(blocks, replaced(values.dims, axis, sizes.product(each)))
    return part(flat, axis, 0, x.dims[axis])


def centred(x: Any, zero: Any) -> Any:
    """`x` less its zero point, in 32 bits."""
    wide = x.astype(np.int32)
    return wide if zero is None or _is_all_zero(zero) else wide - zero.astype(np.int32)


def dequantized(x: Any, scale: Any, zero: Any) -> Any:
    return centred(x, zero).astype(np.float32) * widened(scale)


def _saturated(y: Any, zero: Any, dtype: np.dtype[Any]) -> Any:
    """`y` rounded to even, moved by the zero point, and held within the type."""
    bits, y = bits_of(dtype), y if dtype.itemsize < 4 else y.astype(np.float64)
    low = -(2 ** (bits - 1)) if dtype.kind == "i" else 0

    def code(x: Scalar, *zero: Scalar) -> Scalar:
        x = reduce(operator.add, zero, apply("roundeven", x))
        for test, end in ("cmpf.ogt", low), ("cmpf.olt", low + 2**bits - 1):
            x = apply("select", apply(test, x, const(end, x.dtype)), x, const(end, x.dtype))
        return converted(x, y.dtype, dtype)

    return applied(code, y, *([] if zero is None else [zero.astype(y.dtype)]), to=dtype)


def _quantized(x: Any, scale: Any, zero: Any, dtype: np.dtype[Any]) -> Any:
    return _saturated(x / widened(scale), zero, dtype if zero is None else zero.dtype)


@op("QuantizeLinear")
@microsoft("QuantizeLinear")
def _quantize_linear(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Any:
    dtype = dtype_of(output_dtype) if output_dtype else _BYTE if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    scale, zero = (_spread(y, x, axis, block_size) for y in (scale, zero))
    if not is_float(scale) and not precision:
        working = np.dtype(np.float32)
    return _saturated(widened(x.astype(working) / scale.astype(working)), zero, dtype)


@op("DequantizeLinear")
@microsoft("DequantizeLinear")
def _dequantize_linear(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Any:
    zero = None if zero is None or _is_all_zero(zero) else zero
    y = dequantized(x, *(_spread(y, x, axis, block_size) for y in (scale, zero)))
    return y.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


def _is_all_zero(x: Any) -> bool:
    return (array := known(x)) is not None and not array.any()


@op("DynamicQuantizeLinear")
def dynamically_quantized(x: Any) -> tuple[Any, Any, Any]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = where(high == low, 1, (high - low) / 255)
    zero = _saturated(0 - low / scale, None, _BYTE)
    return _saturated(x / scale, zero, _BYTE), scale, zero


def _by_row(values: Any) -> Any:
    """A vector of scales or zero points for a left operand has one for each row."""
    return (
        values[:, None] if values is not None and values.dims[1:] == () != values.dims else values
    )


def _scalar_if_single(values: Any) -> Any:
    return values.reshape(()) if values is not None and values.dims == (1,) else values


@op("MatMulInteger")
def matmul_integer(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    return centred(a, _by_row(_scalar_if_single(a_zero))) @ centred(b, _scalar_if_single(b_zero))


@microsoft("MatMulIntegerToFloat")
def scaled_product(
    a: Any,
    b: Any,
    a_scale: Any,
    b_scale: Any,
    a_zero: Any = None,
    b_zero: Any = None,
    bias: Any = None,
) -> Any:
    scale = widened(_by_row(_scalar_if_single(a_scale))) * widened(_scalar_if_single(b_scale))
    y = matmul_integer(a, b, a_zero, b_zero).astype(np.float32) * scale
    return (y if bias is None else y + widened(bias)).astype(a_scale.dtype)


@microsoft("DynamicQuantizeMatMul")
def dynamic_product(a: Any, b: Any, b_scale: Any, b_zero: Any = None, bias: Any = None) -> Any:
    narrow, scale, zero = dynamically_quantized(a)
    return scaled_product(narrow, b, scale, b_scale, zero, b_zero, bias)


@op("QLinearMatMul")
def _qlinear_matmul(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    a_scale, b_scale, scale, zero = map(_scalar_if_single, (a_scale, b_scale, scale, zero))
    factor = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(scale))
    sums = matmul_integer(a, b, a_zero, b_zero)
    return _saturated(sums.astype(np.float32) * factor, _by_row(zero), zero.dtype)


@microsoft("QGemm")
def _qgemm(
    a: Any,
    a_scale: Any,
    a_zero: Any,
    b: Any,
    b_scale: Any,
    b_zero: Any,
    bias: Any = None,
    scale: Any = None,
    zero: Any = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    sums = matmul_integer(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    sums, factor = (sums if bias is None else sums + bias), a_scale * b_scale * alpha
    if scale is None:
        return sums.astype(np.float32) * factor
    return _saturated(sums.astype(np.float32) * (factor / scale), zero, zero.dtype)


@op("ConvInteger")
def _conv_integer(x: Any, w: Any, x_zero: Any = None, w_zero: Any = None, **window: Any) -> Any:
    return conv(centred(x, _spread(x_zero, x, 1)), centred(w, _spread(w_zero, w, 0)), **window)


@op("QLinearConv")
@microsoft("QLinearConv")
def _qlinear_conv(
    x: Any,
    x_scale: Any,
    x_zero: Any,
    w: Any,
    w_scale: Any,
    w_zero: Any,
    scale: Any,
    zero: Any,
    bias: Any = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Any:
    channels = -1 if channels_last else 1
    sums = _conv_integer(np.moveaxis(x, channels, 1), w, x_zero, w_zero, **window)
    sums = sums if bias is None else sums + neural.per_channel(bias, sums)
    factor = _spread(x_scale * w_scale / scale, sums, 1)
    y = _saturated(sums.astype(np.float32) * factor, zero.reshape(()), zero.dtype)
    return np.moveaxis(y, 1, channels)


def _whole(x: Any, scale: Any, zero: Any) -> Any:
    return dequantized(x, _scalar_if_single(scale), _scalar_if_single(zero))


def _requantized(y: Any, scale: Any, zero: Any, like: Any) -> Any:
    return _quantized(y, _scalar_if_single(scale), _scalar_if_single(zero), like.dtype)


def _of_one(
    function: Callable[..., Any],
    x: Any,
    x_scale: Any,
    x_zero: Any,
    scale: Any,
    zero: Any = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Any:
    y = _whole(np.moveaxis(x, -1, 1) if channels_last else x, x_scale, x_zero)
    y = _requantized(function(y, **attributes), scale, zero, x)
    return np.moveaxis(y, 1, -1) if channels_last else y


def _of_two(function: Callable[..., Any], *xs: Any) -> Any:
    scale, zero = (*xs[6:], None)[:2]
    return _requantized(function(_whole(*xs[:3]), _whole(*xs[3:6])), scale, zero, xs[0])


def _softmax(x: Any, *, opset: int, axis: int = -1) -> Any:
    return along_rows(neural.softmax, x, axis=axis, node=Node(opset, 1))


_OF_ONE: dict[str, Callable[..., Any]] = {
    "Sigmoid": neural.sigmoid,
    "LeakyRelu": OPS[STANDARD, "LeakyRelu"],
    "Softmax": _softmax,
    "AveragePool": average_pool,
    "GlobalAveragePool": global_average_pool,
}
for _name, _function in _OF_ONE.items():
    microsoft(f"QLinear{_name}")(partial(_of_one, _function))
microsoft("QLinearAdd")(partial(_of_two, np.add))
microsoft("QLinearMul")(partial(_of_two, np.multiply))


@microsoft("QLinearWhere")
def _qlinear_where(condition: Any, *xs: Any) -> Any:
    return _of_two(partial(where, condition), *xs)


@microsoft("QLinearConcat")
def _qlinear_concat(scale: Any, zero: Any, *xs: Any, axis: int) -> Any:
    parts = (_whole(*xs[k : k + 3]) for k in range(0, len(xs), 3))
    return np.concatenate([_requantized(x, scale, zero, zero) for x in parts], axis)


@microsoft("MatMulNBits")
def _matmul_nbits(
    a: Any,
    b: Any,
    scales: Any,
    zeros: Any = None,
    groups: Any = None,
    bias: Any = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    """`accuracy_level` allows `a` to be rounded, and it is not."""
    if bits not in (2, 4, 8) or weight_prepacked:
        raise Error("only plain weights of 2, 4 or 8 bits are supported")
    blocks = -(-K // block_size)
    values = unpacked(b.reshape(N, blocks, block_size * bits // 8), bits)
    scales = widened(scales).reshape(N, blocks)
    if zeros is None:
        zeros = np.full_like(scales, 2 ** (bits - 1), np.uint8)
    elif not is_float(zeros):
        zeros = unpacked(zeros.reshape(N, -1), bits)[:, :blocks]
    zeros = zeros.reshape(N, blocks)
    if groups is None:
        scales, zeros = scales[..., None], zeros[..., None]
    else:
        values = values.reshape(N, -1)[:, :K]
        scales, zeros = (neural.taken(x, 1, groups[:K]) for x in (scales, zeros))
    if is_float(zeros):
        weights = (values.astype(np.float32) - widened(zeros)) * scales
    else:
        weights = (values.astype(np.int32) - zeros.astype(np.int32)).astype(np.float32) * scales
    y = widened(a) @ weights.reshape(N, -1)[:, :K].T
    return (y if bias is None else y + widened(bias)).astype(a.dtype)


@microsoft("GatherBlockQuantized")
def _gather_block_quantized(
    data: Any,
    indices: Any,
    scales: Any,
    zeros: Any = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    """An index outside the table gives zeros."""
    if bits_of(data.dtype) == 8:
        data = unpacked(data, bits)
        if zeros is None:
            zeros = np.full_like(scales, 2 ** (bits - 1), np.uint8)
        else:
            zeros = unpacked(zeros, bits)[..., : scales.shape[-1]]
    table = _dequantize_linear(data, scales, zeros, axis=quantize_axis, block_size=block_size)
    axis = normalize_axis_index(gather_axis, data.ndim)
    n, at = number(data.dims[axis]), indices.astype(np.int64)
    at = where(at < 0, at + n, at)
    is_inside = (at >= 0) & (at < n)
    rows = neural.taken(table, axis, where(is_inside, at, 0))
    is_inside = is_inside.reshape(*at.shape, *[1] * (data.ndim - 1 - axis))
    return where(is_inside, rows, np.zeros((), rows.dtype))
