"""Finds ONNX's quantized ops in the arithmetic that defines them.

Its runtimes have fast kernels for bytes only under these names.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eqsat.export.onnx.nodes import (
    F32,
    I32,
    Node,
    Type,
    applied,
    cast,
    literal,
    node,
    pointwise,
    result,
)
from eqsat.export.onnx.shapes import Shapes
from eqsat.ir.sizes import Shape

_I8, _U8 = _BYTES = np.dtype("int8"), np.dtype("uint8")
_MOVES = "Reshape", "Transpose", "Slice"
_reshaped = Shapes({}).reshaped


class _Codes(NamedTuple):
    """Bytes, less a zero point of their type, which broadcasts against them."""

    values: Node
    zero: Node


def _applied_to(x: Node, move: Node) -> Node:
    return node(move.op, [x, *move.inputs[1:]], x.dtype, move.dims, **move.attributes)


def _single(x: Node) -> Node | None:
    """Its one element, without axes."""
    if any(n != 1 for n in x.dims):
        return None
    return cast(_single(x.inputs[0]) or x, x.dtype) if x.op == "Cast" else _reshaped(x, ())


def _as_byte(x: Node, dtype: Type) -> Node | None:
    """A wider value that is known to be one of that type."""
    if x.number is not None:
        limits = np.iinfo(dtype)
        return literal(x.number, dtype) if x.number in range(limits.min, limits.max + 1) else None
    if x.op == "Reshape" and (inner := _as_byte(x.inputs[0], dtype)):
        return _applied_to(inner, x)
    return x.inputs[0] if x.op == "Cast" and x.inputs[0].dtype == dtype else None


def _codes_of(x: Node) -> _Codes | None:
    """`x` as bytes, if it is those or was widened from them."""
    if x.dtype in _BYTES:
        return _Codes(x, literal(0, x.dtype))
    match x:
        case Node("Cast", (y,)) if y.dtype in (*_BYTES, I32) and x.dtype in (I32, F32):
            return _codes_of(y)
        case Node("Sub", (Node("Cast", (y,)), shift)) if y.dtype in _BYTES and y.dims == x.dims:
            zero = _as_byte(shift, y.dtype)
            return _Codes(y, _single(zero) or zero) if zero else None
        case Node(op, (y, *_)) if op in _MOVES and (found := _codes_of(y)) and not found.zero.rank:
            return _Codes(_applied_to(found.values, x), found.zero)
    return None


def _along(x: Node, whole: Node) -> tuple[int, Node] | None:
    """The one axis of `whole` that a scale or a zero point follows, and that as a vector."""
    match [(k, n) for k, n in enumerate(x.dims, whole.rank - x.rank) if n != 1]:
        case [(axis, int(n))] if axis >= 0 and whole.dims[axis] == n:
            return axis, _reshaped(x, (n,))
    return None


def _vector(x: Node, whole: Node, axis: int) -> Node | None:
    """`x` with an element for each place along that axis, if it follows no other."""
    if x.number is not None and isinstance(count := whole.dims[axis], int):
        return literal(np.full(count, x.number), x.dtype)
    own, vector = _along(x, whole) or (None, None)
    return vector if own == axis else None


def _integer_inputs(a: Node, b: Node, axis: int | None) -> list[Node] | None:
    """The operands of an integer op. The second's zero points may follow an axis."""
    if not (left := _codes_of(a)) or not (right := _codes_of(b)) or left.zero.rank:
        return None
    if a.dtype not in _BYTES and (left.values.dtype, right.values.dtype) == (_I8, _U8):
        return None  # ONNX Runtime has no such kernel.
    zero: Node | None = right.zero
    if right.zero.rank:
        zero = None if axis is None else _vector(right.zero, b, axis)
    if zero is None:
        return None
    zeros = [] if left.zero.number == zero.number == 0 else [left.zero, zero]
    return [left.values, right.values, *zeros]


def matmul(a: Node, b: Node, dims: Shape) -> Node:
    """Bytes sum in i32."""
    if a.dtype in (*_BYTES, I32) and (inputs := _integer_inputs(a, b, 1 if b.rank == 2 else None)):
        return node("MatMulInteger", inputs, I32, dims)
    return applied("MatMul", _both_or_neither(a, b), dims)


def convolution(image: Node, kernel: Node, dims: Shape, **window: object) -> Node | None:
    """None for integers that are not bytes."""
    if image.dtype.kind not in "iu":
        return applied("Conv", _both_or_neither(image, kernel), dims, **window)
    inputs = _integer_inputs(image, kernel, None) if image.dtype in (*_BYTES, I32) else None
    return node("ConvInteger", inputs, I32, dims, **window) if inputs else None


def _both_or_neither(data: Node, weight: Node) -> list[Node]:
    """ONNX Runtime would dequantize a lone weight in each call, and quantize a float one itself."""
    plain = _spelled_out(data)
    if plain is data or not weight.is_fixed:
        return [data, weight]
    return [data, coded] if (coded := _dequantized(weight)) else [plain, weight]


def _spelled_out(x: Node) -> Node:
    if x.op in (*_MOVES, "MaxPool"):
        return _applied_to(_spelled_out(x.inputs[0]), x)
    if x.op != "DequantizeLinear":
        return x
    values, scale, zero = x.inputs
    return pointwise("Mul", pointwise("Sub", cast(values, F32), cast(zero, F32)), scale)


def _dequantized(x: Node) -> Node | None:
    if x.op in _MOVES and (inner := _dequantized(x.inputs[0])):
        return _applied_to(inner, x)
    for wide, scale in (x.inputs, x.inputs[::-1]) if x.op == "Mul" and x.dtype == F32 else ():
        if wide.op == "Cast" and wide.dims == x.dims and (codes := _codes_of(wide)):
            values, zero = codes
            if (one := _single(scale)) and not zero.rank:
                return node("DequantizeLinear", [values, one, zero], F32, x.dims)
            if found := _along(scale, x):
                axis, scales = found
                if zeros := _vector(zero, x, axis):
                    return node("DequantizeLinear", [values, scales, zeros], F32, x.dims, axis=axis)
    return None


def _quantized(x: Node) -> Node | None:
    """Rounded, moved by a zero point, and held within the range of a byte."""
    raised, high = _bounded(x, 1)
    moved, low = _bounded(raised, 0)
    dtype = {(0, 255): _U8, (-128, 127): _I8}.get((low, high))
    if dtype is not None and x.dtype == F32 and (codes := _coded(moved, dtype)):
        return cast(codes, F32)
    return None


def _bounded(x: Node, side: int) -> tuple[Node, Any]:
    """What `x` bounds from below or above, and by what number. A NaN becomes that too."""
    match x:
        case Node("Where", (Node("Less", pair), y, bound)) if pair == (bound, y)[:: 1 - 2 * side]:
            return y, bound.number
    return x, None


def _coded(moved: Node, dtype: Type) -> Node | None:
    rounded, shift = moved.inputs if moved.op == "Add" else (moved, literal(0))
    zero = _as_byte(_single(shift) or shift, dtype)
    if rounded.op != "Round" or rounded.dims != moved.dims or not zero or zero.rank:
        return None
    [x], scale = rounded.inputs, literal(1, F32)
    if x.op == "Div" and x.inputs[0].dims == x.dims and (divisor := _single(x.inputs[1])):
        x, scale = x.inputs[0], divisor
    whole = _part_of_dynamic(x, scale, zero) or _of_convolution(x, scale, zero)
    return whole or node("QuantizeLinear", [x, scale, zero], dtype, x.dims)


def _dynamic(x: Node, position: int) -> Node:
    """The codes, the scale or the zero point that the range of `x` gives."""
    whole = node("DynamicQuantizeLinear", [x], _U8, x.dims, outputs=3)
    return result(whole, position, F32 if position == 1 else _U8, () if position else x.dims)


def _least_of(x: Node) -> Node | None:
    """The tensor of which this is the least element, or 0 if that is less."""
    match x:
        case Node("Min", (Node("ReduceMin", (y, _)), zero)) if zero.number == 0 and _single(x):
            return y
    return None


def _dynamic_scale(x: Node) -> Node | None:
    match x:
        case Node("Where", (Node("Equal", ends), one, Node("Div", (Node("Sub", same), steps)))) if (
            ends == same and (one.number, steps.number) == (1, 255) and x.dtype == F32
        ):
            match ends[0]:
                case Node("Relu", (Node("ReduceMax", (y, _)),)) if y is _least_of(ends[1]):
                    return _reshaped(_dynamic(y, 1), x.dims) if _single(ends[0]) else None
    return None


def _part_of_dynamic(x: Node, scale: Node, zero: Node) -> Node | None:
    if (scale, zero) == (_dynamic(x, 1), _dynamic(x, 2)):
        return _dynamic(x, 0)
    match x:
        case Node("Sub", (nothing, Node("Div", (least, step)))) if y := _least_of(least):
            is_plain = (nothing.number, scale.number, zero.number, zero.dtype) == (0, 1, 0, _U8)
            if is_plain and _single(step) is _dynamic(y, 1):
                return _reshaped(_dynamic(y, 2), (1,) * x.rank)
    return None


def _of_convolution(x: Node, scale: Node, zero: Node) -> Node | None:
    match x:
        case Node("Mul", (Node("Cast", (sums,)), factor)) if scale.number == 1:
            sums, *bias = sums.inputs if sums.op == "Add" else [sums]
            vectors = [_vector(y, x, 1) for y in (factor, *bias)]
            if sums.op != "ConvInteger" or sums.dims != x.dims or None in vectors:
                return None
            image, kernel, *zeros = sums.inputs
            zeros = zeros or [literal(0, y.dtype) for y in (image, kernel)]
            if image.dtype == zero.dtype:
                factors, *biases = filter(None, vectors)
                inputs = [image, scale, zeros[0], kernel, factors, zeros[1], scale, zero, *biases]
                return node("QLinearConv", inputs, zero.dtype, x.dims, **sums.attributes)
    return None


def _with_bias(x: Node) -> Node | None:
    """Or an `Add` would lie between a convolution and its quantizer, and keep them from fusing."""
    match x:
        case Node("Add", (Node("Conv", (image, kernel)) as total, bias)) if (
            image.op == kernel.op == "DequantizeLinear" and bias.is_fixed
        ):
            if vector := _vector(bias, total, 1):
                return node("Conv", [*total.inputs, vector], F32, total.dims, **total.attributes)
    return None


def _scaled_product(x: Node) -> Node | None:
    """ONNX Runtime fuses scales and a bias into a product: wrongly, unless they follow columns."""
    match x:
        case Node("Mul", (Node("Cast", (Node("MatMulInteger"),)) as sums, Node("Mul", scales))):
            a, b = (_single(scale) or scale for scale in scales)
            if a.rank + b.rank > 1:  # It leaves a `Sum` alone.
                return pointwise("Mul", sums, pointwise("Sum", pointwise("Mul", a, b)))
            return pointwise("Mul", sums, pointwise("Mul", a, b))
    return None


def _of_data(x: Node) -> Node | None:
    found = _dequantized(x) if x.op == "Mul" and not x.is_fixed else None
    return None if found and "axis" in found.attributes else found


IDIOMS = _quantized, _dynamic_scale, _scaled_product, _of_data, _with_bias
