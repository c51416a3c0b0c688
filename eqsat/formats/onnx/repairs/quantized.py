"""The quantized ops, in plain arithmetic as ONNX defines them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.formats.onnx.repairs.graphs import Node, Repair, Value, integers
from eqsat.formats.onnx.repairs.numbers import clipped

_TYPES = ("int8", "uint8", "int16", "uint16", "int32")


def _saturated(node: Node, x: str, zero_point: Value, dtype: np.dtype[np.generic]) -> str:
    """Round a float32 to even, move it by the zero point, and hold it within the integer type."""
    x = node.Round(x)
    if not isinstance(zero_point, str) or zero_point:
        x = node.Add(x, node.cast(zero_point, np.float32))
    limits = np.iinfo(dtype.name)
    low, high = (np.array(n, np.float32) for n in (limits.min, limits.max))
    return node.cast(node.cast(clipped(node, x, low, high), np.int32), dtype)


def _along(node: Node, parameter: str, axis: int, x: str) -> str:
    """A scale or a zero point, shaped to broadcast along an axis of `x`."""
    if not parameter or len(node.shape(parameter)) != 1:
        return parameter
    if node.shape(parameter) == [1]:
        return node.Squeeze(parameter, integers(0))
    after = -1 - axis if axis < 0 else len(node.shape(x)) - 1 - axis
    return node.Unsqueeze(parameter, integers(*range(1, after + 1))) if after else parameter


def _centred(node: Node, x: str, zero_point: str, axis: int) -> str:
    wide = node.cast(x, np.int32)
    if not zero_point:
        return wide
    return node.Sub(wide, _along(node, node.cast(zero_point, np.int32), axis, x))


def _is_plain(node: Node, quantized: str) -> bool:
    if node.attribute("block_size"):
        raise node.refusal("quantization in blocks is not supported")
    return node.dtype(quantized).name in _TYPES


def _quantize(node: Node) -> Sequence[str] | None:
    if not _is_plain(node, node.outputs[0]):
        return None
    x, axis = node.inputs[0], node.attribute("axis", 1)
    scale = node.cast(node.inputs[1], np.float32)
    scale, zero_point = (_along(node, p, axis, x) for p in (scale, node.input(2)))
    scaled = node.Div(node.cast(x, np.float32), scale)
    return [_saturated(node, scaled, zero_point, node.dtype(node.outputs[0]))]


def _dequantize(node: Node) -> Sequence[str] | None:
    x, axis = node.inputs[0], node.attribute("axis", 1)
    if not _is_plain(node, x):
        return None
    steps = node.cast(_centred(node, x, node.input(2), axis), np.float32)
    scale = _along(node, node.cast(node.inputs[1], np.float32), axis, x)
    return [node.cast(node.Mul(steps, scale), node.dtype(node.outputs[0]))]


def _quantize_dynamically(node: Node) -> Sequence[str]:
    x, uint8 = node.inputs[0], np.dtype(np.uint8)
    zero, one, levels = (node.number(n, x) for n in (0, 1, 255))
    low = clipped(node, node.reduce("ReduceMin", x), "", zero)
    high = clipped(node, node.reduce("ReduceMax", x), zero, "")
    scale = node.Where(node.Equal(high, low), one, node.Div(node.Sub(high, low), levels))
    zero_point = _saturated(node, node.Neg(node.Div(low, scale)), "", uint8)
    return [_saturated(node, node.Div(x, scale), zero_point, uint8), scale, zero_point]


def _product(node: Node, a: str, b: str, a_zero: str, b_zero: str) -> str:
    if "MatMul" in node.op:
        return node.MatMul(_centred(node, a, a_zero, -2), _centred(node, b, b_zero, -1))
    attributes = {x.name: node.attribute(x.name) for x in node.proto.attribute}
    result = node.Conv(_centred(node, a, a_zero, 1), _centred(node, b, b_zero, 0), **attributes)
    return node.declare(result, node.outputs[0], np.int32)


def _integer_product(node: Node) -> Sequence[str]:
    return [_product(node, *map(node.input, range(4)))]


def _scaled_product(node: Node) -> Sequence[str] | None:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, bias = map(node.input, range(9))
    if any(node.dtype(x).name not in _TYPES for x in (a, b, y_zero)):
        return None
    total, y = _product(node, a, b, a_zero, b_zero), node.outputs[0]
    if bias:
        total = node.Add(total, _along(node, bias, 1, y))
    axes = (-2, -1, -2) if "MatMul" in node.op else (1, 1, 1)
    a_scale, b_scale, y_scale = (
        _along(node, node.cast(scale, np.float32), axis, y)
        for scale, axis in zip((a_scale, b_scale, y_scale), axes)
    )
    scaled = node.Mul(node.cast(total, np.float32), node.Div(node.Mul(a_scale, b_scale), y_scale))
    return [_saturated(node, scaled, _along(node, y_zero, axes[2], y), node.dtype(y_zero))]


REPAIRS: dict[str, Repair] = {
    "ConvInteger": _integer_product,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "MatMulInteger": _integer_product,
    "QLinearConv": _scaled_product,
    "QLinearMatMul": _scaled_product,
    "QuantizeLinear": _quantize,
}
