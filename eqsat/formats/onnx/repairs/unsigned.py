"""IREE reads unsigned integers as signed, so an op that computes takes them in a signed type."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.formats.onnx.repairs import quantized
from eqsat.formats.onnx.repairs.graphs import Node, Value

_WIDER = {"uint8": np.int32, "uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
_TAKE_ANY_TYPE = {"BitCast", "Concat", "Constant", "ConstantOfShape", "Expand", "EyeLike"}
_TAKE_ANY_TYPE |= {"Flatten", "Gather", "Identity", "If", "Loop", "Reshape", "Scan", "Shape"}
_TAKE_ANY_TYPE |= {
    "Size",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
    *quantized.REPAIRS,
}
_ORDERED = {"ArgMax", "ArgMin", "Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_ORDERED |= {"Max", "Min", "ReduceMax", "ReduceMin", "TopK"}
_NEED_VALUES = {"Pow", "ReduceL1", "ReduceL2", "ReduceMean", "Resize", "Shrink"}
_SIGN_BIT = np.array(-(1 << 63))


def widen(node: Node) -> Sequence[str] | None:
    names = [x for x in (*node.inputs, *node.outputs) if node.dtype(x).name in _WIDER]
    if not names or node.op in _TAKE_ANY_TYPE or "Sequence" in node.op or "Optional" in node.op:
        return None
    if node.op in ("Cast", "CastLike"):
        return _cast(node)
    is_64 = node.dtype(node.inputs[0]) == np.uint64
    inputs = [node.cast(x, _WIDER[node.dtype(x).name]) if x in names else x for x in node.inputs]
    if is_64 and (special := _of_64_bits(node, inputs)):
        return [node.cast(special, np.uint64)]

    def flipped(x: str, original: str) -> str:
        """With its top bit flipped, a uint64 is ordered as an int64 is."""
        return node.Add(x, _SIGN_BIT) if is_64 and node.op in _ORDERED and original in names else x

    results = node.again(*map(flipped, inputs, node.inputs))
    for result, name in zip(results, node.outputs):
        node.declare(result, name, _WIDER.get(node.dtype(name).name))
    return [
        node.cast(flipped(result, name), node.dtype(name)) if name in names else result
        for result, name in zip(results, node.outputs)
    ]


def _cast(node: Node) -> Sequence[str] | None:
    x, to = node.inputs[0], node.dtype(node.outputs[0])
    if to.name not in _WIDER:
        return None
    if to == np.uint64 and node.is_float(x):
        x = node.cast(x, np.float64)
        x = node.Where(node.Less(x, np.array(2.0**63)), x, node.Sub(x, np.array(2.0**64)))
    return [node.cast(node.cast(x, np.int64), to)]


def _of_64_bits(node: Node, inputs: list[str]) -> str | None:
    """The ops whose result on the bits of a uint64 is not that on the bits of an int64."""
    x, zero, one = inputs[0], np.array(0, np.int64), np.array(1, np.int64)
    if node.op in _NEED_VALUES:
        raise node.refusal("it is not supported on uint64, which no signed type holds")
    if node.op == "Abs":
        return x
    if node.op == "Sign":
        return node.cast(node.Not(node.Equal(x, zero)), np.int64)
    if node.op == "Div":
        return _divide(node, x, inputs[1])
    if node.op == "Mod":
        return node.Sub(x, node.Mul(_divide(node, x, inputs[1]), inputs[1]))
    if node.op == "BitShift" and node.attribute("direction") == "RIGHT":
        count = node.Mod(inputs[1], np.array(64, np.int64))
        shifted = _divide(node, x, node.BitShift(one, count, direction="LEFT"))
        return node.Where(node.Equal(count, inputs[1]), shifted, zero)
    return None


def _divide(node: Node, a: Value, b: Value) -> str:
    """Half of `a` is no negative int64. Twice its quotient is short by at most 1."""
    zero, two = np.array(0, np.int64), np.array(2, np.int64)
    half = node.Div(node.Sub(a, node.Mod(a, two)), two)
    half = node.Where(node.Less(a, zero), node.Add(half, _SIGN_BIT), half)
    estimate = node.Where(node.Less(b, zero), zero, node.Mul(node.Div(half, b), two))
    rest = node.Sub(a, node.Mul(estimate, b))
    is_short = node.GreaterOrEqual(node.Add(rest, _SIGN_BIT), node.Add(b, _SIGN_BIT))
    return node.Add(estimate, node.cast(is_short, np.int64))
