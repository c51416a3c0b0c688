"""A contraction as a product of matrices, with as little moved as can be."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.export.onnx.layouts import Layouts, Value, trailing
from eqsat.export.onnx.nodes import F32, I32, Node, cast, reduced
from eqsat.export.onnx.quantized import convolution, matmul
from eqsat.export.onnx.scalars import op
from eqsat.ir import sizes
from eqsat.ir.attributes import pick
from eqsat.ir.sizes import Shape


def product(graph: Layouts, a: Value, b: Value, extents: Shape, rank: int) -> Value:
    """The operands' axes are the loops, of which the first `rank` are the result's.

    Bytes sum in i32.
    """
    summed = [k for k in range(rank, len(extents)) if extents[k] != 1]
    a, b = (graph.spread(x, summed, extents) for x in (a, b))
    if not summed or {*a.axes} == {*b.axes}:
        return _by_elements(graph, a, b, summed)
    a, b = sorted((a, b), key=lambda x: _wish_to_be_second(x, b if x is a else a))
    match a.node:
        case Node("Mul", (Node("Gelu") as gelu, two)) if two.number == 2 and b.node.is_fixed:
            a, b = Value(gelu, a.layout), Value(op("Mul", b.node, two), b.layout)
    rows, columns = ([k for k in x.axes if k not in y.axes] for x, y in ((a, b), (b, a)))
    larger = max(a, b, key=lambda x: (not x.node.is_fixed, x.node.count))
    batch = [k for k in larger.axes if k < rank and k not in rows + columns]
    inner = [k for k in larger.axes if k >= rank]
    if not batch and (image := _as_convolution(graph, a, b)):
        return image
    # Against one matrix, any number of axes may be rows. So a batch of one may stay, too.
    units = next(k for k, axis in enumerate(a.layout) if axis is not None) if rows else 0
    if batch:
        heads = [[k] for k in batch]
        left, right = [*heads, rows, inner], [*heads, inner, columns]
    else:
        left, right = [*[[]] * units, *([[k] for k in rows] or [[]]), inner], [inner, columns]
    lhs, rhs = graph.grouped(a, left), graph.grouped(b, right)
    dims = (*lhs.dims[:-1], rhs.dims[-1])
    total = matmul(lhs, rhs, dims)
    layout = [k for group in (*left[:-1], columns) for k in [*group, None][: len(group) or 1]]
    return Value.of(
        graph.reshaped(total, tuple(1 if k is None else extents[k] for k in layout)), layout
    )


def _wish_to_be_second(x: Value, other: Value) -> tuple[bool, bool, int]:
    """A vector goes first, and a weight second, where it is packed ahead. The last axis decides."""
    own = [k for k in x.axes if k not in other.axes]
    return bool(own), x.node.is_fixed, max(own, default=-1)


def _by_elements(graph: Layouts, a: Value, b: Value, summed: Sequence[int]) -> Value:
    xs, layout = graph.aligned([a, b])
    terms = trailing(op("Mul", *(cast(x, I32) if x.dtype.itemsize == 1 else x for x in xs)), layout)
    total = reduced("ReduceSum", terms.node, [terms.layout.index(k) for k in summed])
    return Value.of(total, terms.layout)


def _as_convolution(graph: Layouts, image: Value, kernel: Value) -> Value | None:
    """A weight that mixes the channels of an image is a convolution of one tap."""
    x, layout = image
    is_matrix = kernel.node.is_fixed and len(kernel.axes) == 2
    if x.rank != 4 or x.dtype not in (F32, I32) or not is_matrix:
        return None
    if [k for k in image.axes if k in kernel.axes] != [layout[1]] or layout[2:] == (None, None):
        return None
    [out] = (k for k in kernel.axes if k != layout[1])
    weights = graph.arranged(kernel, [out, layout[1], None, None])
    dims = x.dims[0], weights.dims[0], *x.dims[2:]
    source, strides = _strided(x)
    total = convolution(source, weights, dims, strides=strides, kernel_shape=(1, 1))
    return Value.of(total, (layout[0], out, *layout[2:])) if total else None


def _strided(image: Node) -> tuple[Node, tuple[int, ...]]:
    if image.op == "Slice" and all(y.op == "Literal" for y in pick(image.inputs, (1, 3, 4))):
        starts, axes, steps = (y.attributes["array"] for y in pick(image.inputs, (1, 3, 4)))
        whole, found = image.inputs[0], dict(zip(axes.tolist(), steps.tolist()))
        strides = found.get(2, 1), found.get(3, 1)
        space = tuple(map(sizes.ceildiv, whole.dims[2:], strides))
        if not starts.any() and (*whole.dims[:2], *space) == image.dims:
            return whole, strides
    return image, (1, 1)
