"""Finds ONNX's larger ops in its smaller ones, as each node is made.

This chooses a spelling, as instruction selection does. What is computed was settled before.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from eqsat.export.onnx import quantized
from eqsat.export.onnx.nodes import (
    BOOL,
    F32,
    F64,
    Node,
    is_float,
    literal,
    node,
    pointwise,
    reduced,
    transposed,
)
from eqsat.export.onnx.shapes import Shapes
from eqsat.ir import sizes
from eqsat.ir.attributes import inverse, omit, pick
from eqsat.ir.sizes import Size

_COMMUTING = ("Add", "Mul", "Max", "Min", "And", "Equal")
_MOST_FACTORS = 6


def recognized(x: Node) -> Node:
    if not x.inputs or x.op == "Cast":
        return x
    for idiom in _IDIOMS:
        for form in _forms(x):
            if (found := idiom(form)) and found.dims == x.dims:
                return found
    return x


def _forms(x: Node) -> Iterator[Node]:
    yield x
    if x.op in _COMMUTING:
        yield Node(x.op, x.inputs[::-1], x.attributes, x.dtype, x.dims, x.is_fixed)


def _like(op: str, x: Node, *others: Node, **attributes: object) -> Node:
    return node(op, [x, *others], x.dtype, x.dims, **attributes)


def _is(x: Node, number: float) -> bool:
    """Whether it is that number, as nearly as its type can say."""
    if not is_float(x.dtype):
        return bool(x.number == number)
    return bool(x.number == literal(number, x.dtype).number)


def _beside(x: Node, op: str, number: float) -> Node | None:
    """The other operand, if `x` is `op` of that number."""
    forms = (form.inputs for form in _forms(x) if x.op == op)
    return next((other for other, known in forms if _is(known, number)), None)


def _axes(reduction: Node) -> list[int]:
    axes: list[int] = reduction.inputs[1].attributes["array"].tolist()
    return axes


def _length(reduction: Node) -> Size:
    return sizes.product(reduction.inputs[0].dims[axis] for axis in _axes(reduction))


def _plain(x: Node) -> Node | None:
    match x:
        case Node("Not", (Node("Not", (y,)),)):
            return y
        case Node("And", (y, true)) if true.number is True:
            return y
        case Node("Xor", (y, true)) if true.number is True:
            return recognized(pointwise("Not", y))
        case Node("Where", (Node("Not", (test,)), a, b)):
            return recognized(pointwise("Where", test, b, a))
        case Node("Div", (one, y)) if one.number == 1 and is_float(x.dtype):
            return recognized(pointwise("Reciprocal", y))
        case Node("Mul", (Node("Mul", (Node("Gelu") as y, two)), half)) if (
            two.number,
            half.number,
        ) == (2, 0.5):
            return y
        case Node("Min", (Node("Cast", (y,)) as index, last)) if last.number is not None:
            line = y.inputs[0] if y.op == "Reshape" else y
            if line.op == "Range" and sizes.at_most(line.dims[0] - 1, last.number):
                return index
        case Node("Pow", (y, exponent)) if exponent.number == 2:
            return recognized(pointwise("Mul", y, y))
        case Node("Sub", (Node("Conv") as y, shift)) if shift.is_fixed:
            return pointwise("Add", y, pointwise("Neg", shift))  # That folds into the bias.
    return None


def _clip(x: Node) -> Node | None:
    if x.dtype == BOOL or not is_float(x.dtype):
        return None
    match x:
        # A NaN fails the test, and so passes through as it does in Max and Min.
        case Node("Where", (Node("Less" | "LessOrEqual", (a, b)), bound, y)) if (
            {a, b} == {bound, y} and bound.number is not None and a is not b
        ):
            return recognized(pointwise("Max" if a is y else "Min", y, bound))
        case Node("Max", (y, zero)) if zero.number == 0:
            return _like("Relu", y)
        case Node("Min", (Node("Relu", (y,)), high)) if high.rank == 0:
            return _like("Clip", y, literal(0, y.dtype), high)
        case Node("Relu", (Node("Min", (y, high)),)) if high.rank == 0 and (high.number or 0) > 0:
            return _like("Clip", y, literal(0, y.dtype), high)
        case Node("Min", (Node("Max", (y, low)), high)) if low.rank == high.rank == 0:
            return _like("Clip", y, low, high)
    return None


def _sigmoid(x: Node) -> Node | None:
    if x.op in ("Reciprocal", "Div") and is_float(x.dtype):
        match _beside(x.inputs[-1], "Add", 1):
            case Node("Exp", (Node("Neg", (y,)),)):
                gate = _like("Sigmoid", y)
                return pointwise("Mul", x.inputs[0], gate) if x.op == "Div" else gate
    return None


def _factors(x: Node) -> tuple[float, list[Node]]:
    """A product as a number and its other factors."""
    number, found, pending = 1.0, list[Node](), [x]
    while pending:
        if (y := pending.pop()).number is not None:
            number *= y.number
        elif y.op == "Div" and y.inputs[1].number:
            number /= y.inputs[1].number
            pending.append(y.inputs[0])
        elif y.op == "Mul" and len(found) + len(pending) < _MOST_FACTORS:
            pending += y.inputs
        elif y.op == "Pow" and y.inputs[1].number == 3:
            pending += y.inputs[:1] * 3
        else:
            found.append(y)
    return number, found


def _is_power(x: Node, number: float, base: Node, exponent: int = 1) -> bool:
    """Whether `x` is `number * base ** exponent`."""
    (own, factors), (scale, parts) = _factors(x), _factors(base)
    is_near = math.isclose(
        own, number * scale**exponent, rel_tol=1e-3 if x.dtype.itemsize == 2 else 1e-6
    )
    return is_near and sorted(map(id, factors)) == sorted(map(id, parts * exponent))


def _gelu(x: Node) -> Node | None:
    if x.op != "Mul" or not is_float(x.dtype) or x.dtype == F64:
        return None
    for gate in _factors(x)[1]:
        match _beside(gate, "Add", 1):
            case Node("Erf", (Node("Mul" | "Div", inputs) as scaled,)):
                for y in inputs:
                    if _is_power(scaled, 0.5**0.5, y) and (found := _gated(x, y, gate, "none")):
                        return found
            case Node("Tanh", (Node("Mul") as scaled,)):
                total = _beside(scaled, "Mul", (2 / math.pi) ** 0.5)
                for y, cube in (f.inputs for f in _forms(total) if f.op == "Add") if total else ():
                    if _is_power(cube, 0.044715, y, 3) and (found := _gated(x, y, gate, "tanh")):
                        return found
    return None


def _gated(x: Node, y: Node, gate: Node, approximation: str) -> Node | None:
    """The half may be yet to come, or have moved to a weight."""
    gelu, whole = _like("Gelu", y, approximate=approximation), pointwise("Mul", y, gate)
    if _is_power(x, 0.5, whole):
        return gelu
    return pointwise("Mul", gelu, 2) if _is_power(x, 1, whole) else None


def _mean(x: Node) -> Node | None:
    match x:
        case Node("Div" | "Mul", (Node("Mul", (Node("AveragePool") as mean, taps)), k)):
            if taps.number and _is(k, taps.number if x.op == "Div" else 1 / taps.number):
                return mean
        case Node("Div" | "Mul", (Node("ReduceSum", (y, _)) as total, k)) if is_float(x.dtype):
            n = _length(total)
            if isinstance(n, int) and n and _is(k, n if x.op == "Div" else 1 / n):
                return reduced("ReduceMean", y, _axes(total))
    return None


def _quotient(x: Node) -> tuple[Node, Node] | None:
    match x:
        case Node("Div", (a, b)) | Node("Mul", (a, Node("Reciprocal", (b,)))):
            return a, b
    return None


def _softmax(x: Node) -> Node | None:
    match _quotient(x):
        case Node("Exp", (Node("Sub", (y, peak)),)) as terms, total:
            is_masked = None
            match peak, total:  # A row that is all -inf gives zeros.
                case Node("Where", (test, zero, p)), Node("Where", (same, one, t)) if (
                    test is same and (zero.number, one.number) == (0, 1)
                ) and _beside(test, "Equal", -math.inf) is p:
                    is_masked, peak, total = test, p, t
            if (axis := _line_of(y, peak, terms, total)) is not None:
                shares = _like("Softmax", y, axis=axis)
                return pointwise("Where", is_masked, 0, shares) if is_masked else shares
    match x:
        case Node("Sub", (Node("Sub", (y, peak)) as shifted, Node("Log", (total,)))):
            if (axis := _line_of(y, peak, pointwise("Exp", shifted), total)) is not None:
                return _like("LogSoftmax", y, axis=axis)
    return None


def _line_of(y: Node, peak: Node, terms: Node, total: Node) -> int | None:
    """The one axis along which `peak` is the maximum of `y`, and `total` the sum of `terms`."""
    match peak, total:
        case Node("ReduceMax", (a, axes)), Node("ReduceSum", (b, same)) if (a, b, axes) == (
            y,
            terms,
            same,
        ) and axes.dims == (1,):
            return _axes(peak)[0]
    return None


def _norm(x: Node) -> Node | None:
    match _quotient(x):
        case y, Node("Sqrt", (Node("Add") as total,)):
            for form in _forms(total):
                match form.inputs:
                    case Node("ReduceMean", (Node("Mul", (a, b)), axes)) as mean, epsilon if (
                        a is b is y and epsilon.number is not None
                    ):
                        return _standardized(y, mean, axes, epsilon.number)
    return None


def _standardized(y: Node, variance: Node, axes: Node, epsilon: float) -> Node | None:
    along = _axes(variance)
    if y.dtype == F64 or not isinstance(_length(variance), int):  # The ops take statistics in f32.
        return None
    match y:
        case Node("Sub", (z, Node("ReduceMean", (same, own)))) if (same, own) == (z, axes):
            order = [*omit(range(y.rank), along), *along]
            ones = literal(np.ones(pick(y.dims, along)), y.dtype)
            rows = transposed(z, order)
            norm = _like("LayerNormalization", rows, ones, axis=-len(along), epsilon=epsilon)
            return transposed(norm, inverse(order))
    # ONNX Runtime fuses this very spelling, and an op for it would take a later opset.
    squares = node("Pow", [y, literal(2, F32)], y.dtype, y.dims)
    mean = pointwise("Add", reduced("ReduceMean", squares, along), epsilon)
    return pointwise("Div", y, pointwise("Sqrt", mean))


def _affine(x: Node) -> Node | None:
    match x:
        case Node("Mul" | "Add", (Node("LayerNormalization", (y, scale)) as norm, other)) if (
            other.dims == (1,) * (other.rank - scale.rank) + scale.dims
        ):
            other = Shapes({}).reshaped(other, scale.dims)
            if x.op == "Add":
                return _like(norm.op, y, scale, other, **norm.attributes)
            if scale.op == "Literal" and (scale.attributes["array"] == 1).all():
                return _like(norm.op, y, other, **norm.attributes)
    return None


_IDIOMS: tuple[Callable[[Node], Node | None], ...] = (
    *(_plain, _clip, _sigmoid, _gelu),
    *(_mean, _softmax, _norm, _affine),
    *quantized.IDIOMS,
)
