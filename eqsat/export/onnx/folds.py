"""Reductions and scans: by one op where ONNX has it, and otherwise by a loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.export.onnx.layouts import Layouts, Value
from eqsat.export.onnx.nodes import (
    BOOL,
    I32,
    I64,
    Node,
    Subgraph,
    applied,
    cast,
    given,
    literal,
    loop,
    node,
    pointwise,
    reduced,
    result,
    transposed,
)
from eqsat.export.onnx.scalars import evaluated
from eqsat.export.onnx.shapes import gathered
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import inverse, omit
from eqsat.ir.compute import Reduce
from eqsat.ir.scalar import Body
from eqsat.ir.scans import Scan

_REDUCERS = {
    **dict.fromkeys(["addf", "addi"], "ReduceSum"),
    **dict.fromkeys(["maximumf", "maxsi", "maxui"], "ReduceMax"),
    **dict.fromkeys(["minimumf", "minsi", "minui"], "ReduceMin"),
    "mulf": "ReduceProd",
}
_LONG_SUM = 1 << 20
"""ONNX Runtime adds in one chain, so a longer sum goes axis by axis to keep its digits."""
_ON_BOOLS = {"ori": "ReduceMax", "andi": "ReduceMin"}


def reducer(x: Reduce) -> str | None:
    name, _ = scalar.accumulation(x.body) or ("", None)
    return (_ON_BOOLS if x.dtype.numpy == BOOL else _REDUCERS).get(name)


def folded(terms: Value, x: Reduce, op: str) -> Value:
    """Of terms that hold all the folded axes, and without the init."""
    axes = [terms.layout.index(k) for k in x.axes if k in terms.axes]
    if x.dtype.numpy == BOOL:
        total = pointwise("Less", 0, reduced(op, cast(terms.node, I32), axes))
    elif x.body.results[0].op.endswith("ui"):  # With the top bit flipped, the order is the signed.
        top = np.iinfo(x.dtype.numpy).min
        total = reduced(op, pointwise("BitwiseXor", terms.node, top), axes)
        total = pointwise("BitwiseXor", total, top)
    elif op == "ReduceSum" and sizes.estimate(sizes.product(x.fold_shape)) > _LONG_SUM:
        total = terms.node
        for axis in sorted(axes, reverse=True):
            total = reduced(op, total, [axis])
    else:
        total = reduced(op, terms.node, axes)
    kept = Value.of(total, terms.layout)
    return kept.renamed({axis: k for k, axis in enumerate(x.kept_axes)})


def is_running_sum(x: Scan) -> bool:
    """Sixteen bits would be rounded at other steps."""
    name, _ = scalar.accumulation(x.body) or ("", None)
    return name == "addi" or (name == "addf" and x.dtype.bits > 16)


def running_sum(terms: Value, axis: int) -> Value:
    if axis not in terms.axes:
        return terms
    along = literal(terms.layout.index(axis))
    return Value(applied("CumSum", [terms.node], terms.node.dims, along), terms.layout)


def in_order(graph: Layouts, x: Reduce | Scan, operands: Sequence[Value]) -> Node:
    shape, axes = x.xs[0].shape, x.axes if isinstance(x, Reduce) else (x.axis,)
    kept = omit(range(len(shape)), axes)
    wholes = (graph.spread(y, range(len(shape)), shape) for y in operands[: len(x.xs)])
    lines = [graph.grouped(y, [axes, *([k] for k in kept)]) for y in wholes]
    inits = [graph.dense(y, omit(shape, axes)) for y in operands[len(x.xs) :]]
    found = _stepped(graph, x.body, lines, inits, x.result, isinstance(x, Scan))
    return found if isinstance(x, Reduce) else transposed(found, inverse([*axes, *kept]))


def _stepped(
    graph: Layouts,
    body: Body,
    lines: Sequence[Node],
    inits: Sequence[Node],
    wanted: int,
    keeps_steps: bool,
) -> Node:
    """One accumulator after the last step along the first axis, or after each."""
    trip, goes_on = given(I64, ()), given(BOOL, ())
    carried = [given(y.dtype, y.dims) for y in inits]
    nexts = evaluated(body, [*(gathered(line, trip, 0) for line in lines), *carried])
    nexts = [graph.expanded(y, init.dims) for y, init in zip(nexts, inits)]
    outputs = goes_on, *nexts, *[nexts[wanted]] * keeps_steps
    step = Subgraph((trip, goes_on, *carried), outputs)
    whole = loop(graph.size(lines[0].dims[0]), literal(True, BOOL), inits, step, lines)
    dtype, dims = inits[wanted].dtype, inits[wanted].dims
    if not keeps_steps:
        return result(whole, wanted, dtype, dims)
    steps = result(whole, len(inits), dtype, lines[0].dims)
    # After no trips, the loop does not know the other axes.
    return node("Reshape", [steps, graph.vector(steps.dims)], dtype, steps.dims, allowzero=1)
