"""Sizes as ONNX values, and the ops that take sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from eqsat.export.onnx.nodes import (
    I64,
    Node,
    applied,
    broadcast_dims,
    cast,
    computed_in,
    literal,
    node,
    pointwise,
)
from eqsat.ir import sizes
from eqsat.ir.attributes import Span, replaced
from eqsat.ir.sizes import Call, Shape, Size, Symbol


class Shapes:
    """Knows the value of each dynamic size in one scope."""

    def __init__(self, symbols: Mapping[str, Node]) -> None:
        self.symbols = dict(symbols)

    def size(self, size: Size, loops: Mapping[str, Node] = {}) -> Node:
        """A scalar, or an array if it has loop variables."""
        known: dict[Symbol | Call, Node] = {
            s: loops.get(s.name) or self.symbols[s.name] for s in sizes.symbols(size)
        }

        def value(part: Size) -> Node:
            total = None
            for atoms, factor in sizes.terms(part):
                term, *rest = [known[a] for a in atoms] + [literal(factor)] * (
                    factor != 1 or not atoms
                )
                for other in rest:
                    term = pointwise("Mul", term, other)
                total = pointwise("Add", total, term) if total else term
            return total or literal(0)

        for call in sizes.calls(size):
            known[call] = _called(call, value(call.left), value(call.right))
        return value(size)

    def vector(self, shape: Sequence[Size]) -> Node:
        if all(isinstance(n, int) for n in shape):
            return literal(shape)
        parts = [self.reshaped(self.size(n), (1,)) for n in shape]
        return joined(parts, 0)

    def positions(self, count: Size) -> Node:
        return node("Range", [literal(0), self.size(count), literal(1)], I64, (count,))

    def reshaped(self, x: Node, dims: Shape) -> Node:
        if x.op == "Reshape":
            x = x.inputs[0]
        if x.dims == dims:
            return x
        if x.op == "Literal":
            return literal(x.attributes["array"].reshape(dims), x.dtype)
        # Unless told so, ONNX reads a 0 as "the same as before".
        zeros = {} if all(sizes.at_most(1, n) for n in dims) else {"allowzero": 1}
        return node("Reshape", [x, self.vector(dims)], x.dtype, dims, **zeros)

    def expanded(self, x: Node, dims: Shape) -> Node:
        if x.dims == dims:
            return x
        return applied("Expand", [x], broadcast_dims([x.dims, dims]), self.vector(dims))

    def sliced(self, x: Node, spans: Mapping[int, Span]) -> Node:
        spans = {k: span for k, span in spans.items() if span != Span(0, x.dims[k])}
        if not spans:
            return x
        dims = tuple(spans[k].size if k in spans else n for k, n in enumerate(x.dims))
        rows = [(s.start, s.at(s.size), k, s.step) for k, s in sorted(spans.items())]
        return node("Slice", [x, *map(self.vector, zip(*rows))], x.dtype, dims)

    def padded(self, x: Node, low: Shape, high: Shape, value: Node) -> Node:
        dims = tuple(a + n + b for a, n, b in zip(low, x.dims, high))
        border = cast(value, computed_in("Pad", x.dtype))
        return applied("Pad", [x], dims, self.vector(low + high), border)


def joined(xs: Sequence[Node], axis: int) -> Node:
    xs = [x for x in xs if x.dims[axis] != 0] or xs[:1]
    dims = replaced(xs[0].dims, axis, sizes.total(x.dims[axis] for x in xs))
    return node("Concat", xs, xs[0].dtype, dims, axis=axis) if xs[1:] else xs[0]


def gathered(x: Node, index: Node, axis: int) -> Node:
    return node("Gather", [x, index], x.dtype, replaced(x.dims, axis, *index.dims), axis=axis)


def _called(call: Call, left: Node, right: Node) -> Node:
    if call.kind in ("min", "max"):
        return pointwise(call.kind.title(), left, right)
    if not sizes.at_most(1, call.right):  # Only the index of an empty tensor is divided by zero.
        right = pointwise("Max", right, 1)
    if call.kind == "mod":
        return pointwise("Mod", left, right)
    if not sizes.at_most(0, call.left):  # Div rounds toward zero.
        left = pointwise("Sub", left, pointwise("Mod", left, right))
    return pointwise("Div", left, right)
