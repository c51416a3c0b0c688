"""Reads and writes at indices: windows, gathers, inserts and scatters."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from eqsat.export.onnx.layouts import Layouts, Value, trailing
from eqsat.export.onnx.nodes import (
    BOOL,
    F32,
    I64,
    Node,
    literal,
    node,
    pointwise,
)
from eqsat.export.onnx.shapes import gathered, joined
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, IndexMap, Span, pick
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Call, Shape, Size, Symbol
from eqsat.ir.types import DType

_REDUCTIONS = {"addf": "add", "addi": "add", "mulf": "mul", "muli": "mul"}
_REDUCTIONS |= {"maximumf": "max", "maxsi": "max", "minimumf": "min", "minsi": "min"}


def index_value(graph: Layouts, index: Size, shape: Shape) -> Value:
    """An index that is a function of the position in `shape`."""
    axes = sorted(int(loop.name[1:]) for loop in sizes.loops(index))
    loops = {
        f"d{k}": graph.arranged(Value.of(graph.positions(shape[k]), [k]), axes[axes.index(k) :])
        for k in axes
    }
    return trailing(graph.size(index, loops), tuple(axes))


def window(graph: Layouts, x: Value, source: Shape, mapping: IndexMap) -> Value:
    repeats = {k: _repetition(i, n) for k, (i, n) in enumerate(zip(mapping.index, source))}
    index, used = list(mapping.index), Counter(d for i in mapping.index for d in sizes.loops(i))
    spans = {}
    for k in x.axes:
        if (line := _line(index[k])) and used[line[0]] == 1:
            index[k], spans[x.layout.index(k)] = line[0].expr, line[1]
    x = Value.of(graph.sliced(x.node, spans), x.layout)
    if (
        x.node.dtype == F32
        and x.node.rank == 4
        and not any(repeats[k] for k in x.axes if k in x.layout[:2])
    ):
        x = _enlarged(x, repeats)
        for k in x.axes:
            if repeats[k] and isinstance(call := sizes.as_atom(index[k]), Call):
                index[k] = call.left
    source = tuple(map(x.extent, range(len(source))))
    return looked_up(graph, x, source, [index_value(graph, i, mapping.shape) for i in index])


def _line(index: Size) -> tuple[Symbol, Span] | None:
    """The loop of an index that only steps forward with it, and the positions that it takes."""
    if len(loops := sizes.loops(index)) != 1:
        return None
    [loop] = loops
    step = sizes.stride(index, loop)
    if not isinstance(step, int) or step < 1:
        return None
    return loop, Span(sizes.substitute(index, {loop: 0}), loop.extent, step)


def _repetition(index: Size, extent: Size) -> int:
    """How often it reads each element in turn, if that is all that it does. Otherwise 0."""
    call = sizes.as_atom(index)
    if isinstance(call, Call) and call.kind == "floordiv" and isinstance(call.right, int):
        loops = sizes.loops(call.left)
        if any(call.left == d.expr and d.stop == extent * call.right for d in loops):
            return call.right
    return 0


def _enlarged(x: Value, repeats: dict[int, int]) -> Value:
    scales = [1 if k is None else repeats[k] or 1 for k in x.layout]
    if max(scales) == 1:
        return x
    dims = tuple(n * k for n, k in zip(x.node.dims, scales))
    inputs = x.node, literal([], F32), literal(scales, F32)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return Value(node("Resize", inputs, F32, dims, **options), x.layout)


def looked_up(graph: Layouts, table: Value, shape: Shape, indices: Sequence[Value]) -> Value:
    """Axes whose indices vary along different axes of the result are read one after another."""
    groups: list[list[int]] = []
    for axis in table.axes:
        tied = [g for g in groups if any({*indices[k].axes} & {*indices[axis].axes} for k in g)]
        groups = [*(g for g in groups if g not in tied), [*(k for g in tied for k in g), axis]]
    x = table.renamed([~k for k in range(len(shape))])  # The result's axes are those from 0.
    for group in groups:
        xs, layout = graph.aligned(pick(indices, group))
        flat = xs[0] if xs[1:] else _unwrapped(xs[0], shape[group[0]])
        for more, axis in zip(xs[1:], group[1:]):
            flat = pointwise("Add", pointwise("Mul", flat, graph.size(shape[axis])), more)
        index, own = Value.of(flat, layout[len(layout) - flat.rank :]), [~k for k in group]
        at = x.layout.index(own[0])
        before, after = (
            [k for k in part if k not in own] for part in (x.layout[:at], x.layout[at:])
        )
        source = graph.grouped(x, [*map(_alone, before), own, *map(_alone, after)])
        every = graph.positions(source.dims[len(before)])
        if (flat.inputs[0] if flat.op == "Reshape" else flat) is every:
            x = Value.of(source, [*before, *index.axes, *after])
        else:
            x = Value.of(gathered(source, flat, len(before)), [*before, *index.layout, *after])
    return x


def _alone(axis: int | None) -> list[int]:
    return [] if axis is None else [axis]


def _unwrapped(index: Node, extent: Size) -> Node:
    """Gather counts a negative index from the end by itself."""
    match index:
        case Node("Where", (Node("Less", (x, zero)), Node("Add", (y, n)), z)) if x is y is z:
            return x if (zero.number, n.number) == (0, extent) else index
    return index


def inserted(graph: Layouts, x: Node, dest: Node, box: Box, axis: int = 0) -> Node:
    """One axis at a time, from the last. Before `axis`, `dest` is already cut to the box."""
    if axis == dest.rank:
        return x
    span = box[axis]
    x = inserted(graph, x, graph.sliced(dest, {axis: span}), box, axis + 1)
    if span.step == 1:
        rest = Span(span.at(span.size), dest.dims[axis] - span.at(span.size))
        before, after = (graph.sliced(dest, {axis: s}) for s in (Span(0, span.start), rest))
        return joined([before, x, after], axis)
    line = index_value(graph, span.at(sizes.positions(x.dims)[axis]), x.dims)
    places = graph.dense(line, x.dims)
    return node("ScatterElements", [dest, places, x], dest.dtype, dest.dims, axis=axis)


def scatter_reduction(x: Scatter) -> str | None:
    """What ScatterElements calls its body, if it has such a one."""
    if x.overwrites:
        return "none"
    name, term = scalar.accumulation(x.body) or ("", None)
    is_plain = term is scalar.arg(0, x.dtype) and not (x.dtype.is_float and x.dtype.bits == 16)
    return _REDUCTIONS.get(name) if is_plain and x.dtype is not DType.i1 else None


def scattered(graph: Layouts, x: Scatter, dest: Node, indices: Sequence[Node], rows: Node) -> Node:
    """Into the flat destination, which has a spare element for the rows that are skipped."""
    size, count, steps = x.type.size, x.updates.type.size, sizes.row_major_strides(x.shape)
    offset = sizes.total(i * n for i, n in zip(sizes.positions(rows.dims)[1:], steps))
    places = graph.arranged(index_value(graph, offset, rows.dims), range(rows.rank))
    inside = literal(True, BOOL)
    for axis, index in zip(x.axes, indices):
        at = graph.arranged(Value.of(index), range(rows.rank))
        last = graph.size(x.shape[axis] - x.window[axis])
        for a, b in (literal(0), at), (at, last):
            inside = pointwise("And", inside, pointwise("LessOrEqual", a, b))
        places = pointwise("Add", places, pointwise("Mul", at, graph.size(steps[axis])))
    places = graph.expanded(pointwise("Where", inside, places, graph.size(size)), rows.dims)
    places, terms = (graph.reshaped(y, (count,)) for y in (places, rows))
    spare = literal([0], dest.dtype)
    flat, reduction = joined([graph.reshaped(dest, (size,)), spare], 0), scatter_reduction(x)
    if reduction == "none" and rows.dims[0] != 1:
        # ONNX leaves open which of two writes to one place lasts, so the last is found first.
        none = graph.expanded(literal([-1]), flat.dims)
        inputs = none, places, graph.positions(count)
        last = node("ScatterElements", inputs, I64, flat.dims, reduction="max")
        written = gathered(joined([terms, spare], 0), last, 0)
        total = pointwise("Where", pointwise("Less", last, 0), flat, written)
    else:
        total = node(
            "ScatterElements", [flat, places, terms], dest.dtype, flat.dims, reduction=reduction
        )
    return graph.reshaped(graph.sliced(total, {0: Span(0, size)}), x.shape)
