"""The ops whose lowering drops NaN, overflows, or computes something else."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from eqsat.formats.onnx.repairs.graphs import Node, Repair, Value, integers


def clipped(node: Node, x: str, low: Value, high: Value) -> str:
    """NaN stays NaN. A bound may be left out, by an empty name."""
    for beyond, bound in ("Less", low), ("Greater", high):
        if not isinstance(bound, str) or bound:
            x = node.Where(node.build(beyond, x, bound), bound, x)
    return x


def _clip(node: Node) -> Sequence[str] | None:
    x = node.inputs[0]
    return [clipped(node, x, node.input(1), node.input(2))] if node.is_float(x) else None


def _hard_sigmoid(node: Node) -> Sequence[str]:
    x, is_swish = node.inputs[0], node.op == "HardSwish"
    numbers = node.attribute("alpha", 1 / 6 if is_swish else 0.2), node.attribute("beta", 0.5), 0, 1
    slope, offset, zero, one = (node.number(n, x) for n in numbers)
    gate = clipped(node, node.Add(node.Mul(x, slope), offset), zero, one)
    return [node.Mul(x, gate) if is_swish else gate]


def _extreme(node: Node) -> Sequence[str] | None:
    def pick(a: str, b: str) -> str:
        beats = node.build("Greater" if node.op == "Max" else "Less", b, a)
        return node.Where(node.Or(beats, node.IsNaN(b)), b, a)

    return [reduce(pick, node.inputs)] if node.is_float(node.inputs[0]) else None


def _equal(node: Node) -> Sequence[str] | None:
    """IREE folds x == x to true."""
    a, b = node.inputs
    return [node.And(node.Equal(a, b), node.Not(node.IsNaN(a)))] if node.is_float(a) else None


def _sign(node: Node) -> Sequence[str] | None:
    x = node.inputs[0]
    return [node.Where(node.IsNaN(x), x, node.Sign(x))] if node.is_float(x) else None


def _softplus(node: Node) -> Sequence[str]:
    x = node.inputs[0]
    y = node.Add(node.Relu(x), node.Softplus(node.Neg(node.Abs(x))))
    return [node.Mul(x, node.Tanh(y)) if node.op == "Mish" else y]


def _log_sum_exp(node: Node) -> Sequence[str] | None:
    x = node.inputs[0]
    if 0 in node.shape(x):
        return None
    axes = node.reduced_axes()
    if not axes and node.attribute("noop_with_empty_axes"):
        return [x]
    wide = np.dtype(np.float32 if node.is_float(x) and node.dtype(x).itemsize <= 4 else np.float64)
    y = node.cast(x, wide)
    peak = node.reduce("ReduceMax", y, axes, keepdims=1)
    shift = node.Where(node.Less(node.Abs(peak), np.array(np.inf, wide)), peak, np.zeros((), wide))
    total = node.reduce("ReduceSum", node.Exp(node.Sub(y, shift)), axes, keepdims=1)
    y = node.Add(node.Log(total), shift)
    if not node.attribute("keepdims", 1) and node.shape(x):
        y = node.Squeeze(y, integers(*axes or range(len(node.shape(x)))))
    return [node.cast(y, node.dtype(x))]


def _bit_shift(node: Node) -> Sequence[str] | None:
    """A count outside the width shifts every bit out."""
    x, count = node.inputs
    if node.dtype(x).kind != "i":
        return None
    zero, most = node.number(0, x), node.number(8 * node.dtype(x).itemsize - 1, x)
    is_outside = node.Or(node.Less(count, zero), node.Greater(count, most))
    [shifted] = node.again(x, node.Where(is_outside, most, count))
    is_left = node.attribute("direction") == "LEFT"
    return [node.Where(is_outside, zero, shifted) if is_left else shifted]


def _hamming_window(node: Node) -> Sequence[str] | None:
    """IREE has the coefficients of opset 17."""
    if node.values.opset < 29:
        return None
    size = int(node.constant(0, "size"))
    angles = np.arange(size) * 2 * np.pi / (size if node.attribute("periodic", 1) else size - 1)
    window = node.attribute("alpha", 0.54) - node.attribute("beta", 0.46) * np.cos(angles)
    return [node.Identity(window.astype(node.dtype(node.outputs[0])))]


def _lp_normalization(node: Node) -> Sequence[str]:
    """Where the norm is 0, so is the result."""
    x = node.inputs[0]
    zero = node.number(0, x)
    return [node.Where(node.Equal(x, zero), x, node.declare(node.again(x)[0], x))]


def widen_halves(node: Node) -> Sequence[str] | None:
    """In 16 bits, the steps of these ops overflow or lose digits that the result has."""
    halves = [x for x in (*node.inputs, *node.outputs) if node.dtype(x).name.endswith("float16")]
    if not halves:
        return None
    if node.op == "Log" and (total := node.producer(node.inputs[0])) and total.op == "ReduceSum":
        total.built = node.built
        [wide] = total.again(node.cast(total.inputs[0], np.float32), *total.inputs[1:])
        results = [node.Log(node.declare(wide, node.inputs[0], np.float32))]
    elif node.op in ("LRN", "LogSoftmax", "LpNormalization", "SoftmaxCrossEntropyLoss"):
        results = node.again(*(node.cast(x, np.float32) if x in halves else x for x in node.inputs))
    else:
        return None
    return [
        name and node.cast(node.declare(result, name, np.float32), node.dtype(name))
        for result, name in zip(results, node.outputs)
    ]


def _softmax(node: Node) -> Sequence[str] | None:
    """ONNX's own definition, but IREE would keep the running sum in 16 bits."""
    x, axes = node.inputs[0], [node.attribute("axis", -1)]
    if node.dtype(x).itemsize != 2:
        return None
    weights = node.cast(node.Exp(node.Sub(x, node.reduce("ReduceMax", x, axes, 1))), np.float32)
    total = node.reduce("ReduceSum", weights, axes, 1)
    rounded = node.cast(node.cast(total, node.dtype(x)), np.float32)
    total = node.Where(node.Less(rounded, np.array(np.inf, np.float32)), rounded, total)
    return [node.cast(node.Div(weights, total), node.dtype(x))]


def _recurrent(node: Node) -> None:
    if node.input(7) and np.any(node.values.constant(node.inputs[7]) != 0):
        raise node.refusal("peepholes are not supported")


def _random(node: Node) -> None:
    if node.op == "Dropout":
        training = node.values.constant(node.input(2)) if node.input(2) else False
        ratio = node.values.constant(node.input(1)) if node.input(1) else 0.5
        if training == 0 or ratio == 0:
            return
    if node.attribute("seed") is not None:
        raise node.refusal("its random numbers would ignore its seed")


_RANDOM = ["Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike"]
_RANDOM += ["RandomUniform", "RandomUniformLike"]

REPAIRS: dict[str, Repair] = {
    **dict.fromkeys(_RANDOM, _random),
    "BitShift": _bit_shift,
    "Clip": _clip,
    "Equal": _equal,
    "HammingWindow": _hamming_window,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_sigmoid,
    "LSTM": _recurrent,
    "LpNormalization": _lp_normalization,
    "Max": _extreme,
    "Min": _extreme,
    "Mish": _softplus,
    "ReduceLogSumExp": _log_sum_exp,
    "Sign": _sign,
    "Softmax": _softmax,
    "Softplus": _softplus,
}
