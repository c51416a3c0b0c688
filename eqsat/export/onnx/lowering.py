"""Turns the tensors of a function, or of a body in it, into nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from eqsat.export.exportable import Inexpressible, stored_ahead
from eqsat.export.onnx import folds, indexing, ordered, scalars
from eqsat.export.onnx.layouts import Layouts, Value, common_layout, trailing
from eqsat.export.onnx.nodes import (
    BOOL,
    I64,
    Node,
    Subgraph,
    cast,
    given,
    literal,
    loop,
    node,
    pointwise,
    result,
    weight,
)
from eqsat.export.onnx.products import product
from eqsat.export.onnx.shapes import joined
from eqsat.export.onnx.windows import find_windowed, windowed
from eqsat.ir import scalar
from eqsat.ir.attributes import Span, inverse, omit, pick
from eqsat.ir.closed import Closed
from eqsat.ir.compute import Contract, Generic, Reduce
from eqsat.ir.control import Yielded
from eqsat.ir.expansion import expanded, in_core_ops
from eqsat.ir.graph import postorder
from eqsat.ir.linalg import Fourier
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from eqsat.ir.narrow import NarrowContract
from eqsat.ir.regions import enclosed
from eqsat.ir.scalar import Body
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sorting import Argsort, Sort, TopK
from eqsat.ir.sources import Constant, Empty, Fill, Iota
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType

_DESCRIPTIONS = {
    "ArgsortBy": "a sort by a comparator that is no order of keys",
    "Inverse": "the inverse of a matrix",
    "Solve": "the solution of a linear system",
    "SolveTriangular": "the solution of a triangular system",
    "Factors": "the factorization of a matrix",
}


def prepared(roots: Sequence[Tensor]) -> list[Tensor]:
    """The same values, in the ops that `Lowering` knows."""

    def is_narrow(x: Tensor) -> bool:
        return isinstance(x, NarrowContract) and x.lhs.dtype is DType.i8

    def is_kept(x: Tensor) -> bool:
        return not isinstance(x, Scatter) or indexing.scatter_reduction(x) is not None

    core = in_core_ops(roots, is_kept=is_narrow)
    new = expanded(core, is_kept)
    return enclosed([new[root] for root in core])


class Lowering:
    def __init__(self, symbols: Mapping[str, Node], values: Mapping[Tensor, Value]) -> None:
        self.graph, self._values = Layouts(symbols), dict(values)
        self._windowed = cache(find_windowed)

    def hold_ahead(self, roots: Sequence[Tensor]) -> None:
        """What depends only on weights becomes a weight, if it takes no more room."""
        self._values |= {x: Value.of(weight(x)) for x in stored_ahead(walk(roots))}

    def dense(self, root: Tensor) -> Node:
        for x in postorder([root], self._reads):
            if x not in self._values:
                self._values[x] = self._value(x, [self._values[y] for y in self._reads(x)])
        return self.graph.dense(self._values[root], root.shape)

    def _reads(self, x: Tensor) -> Sequence[Tensor]:
        if x in self._values or x.type.size == 0:
            return ()
        how = self._windowed(x)
        if how and isinstance(x, Contract) and not x.dtype.is_float:  # Only bytes will convolve.
            return *how.operands, *x.operands
        return (*how.operands, x.operands[-1]) if how else x.operands

    def _value(self, x: Tensor, xs: list[Value]) -> Value:
        graph = self.graph
        if x.type.size == 0:
            return Value.of(graph.expanded(literal(0, x.dtype.numpy), x.shape))
        match x:
            case Constant():
                return Value.of(weight(x))
            case Fill():
                return Value.of(literal(x.value.value, x.dtype.numpy))
            case Empty():
                return Value.of(literal(0, x.dtype.numpy))
            case Iota():
                return indexing.index_value(graph, x.mapping.index[0], x.shape)
            case Transpose():
                return xs[0].renamed(inverse(x.order))
            case Broadcast():
                return xs[0].renamed(x.spread.source_axes)
            case Reshape():
                return graph.in_shape(xs[0], x.x.shape, x.dims)
            case Slice():
                spans = {at: x.box[k] for at, k in enumerate(xs[0].layout) if k is not None}
                return Value.of(graph.sliced(xs[0].node, spans), xs[0].layout)
            case Window():
                return indexing.window(graph, xs[0], x.x.shape, x.mapping)
            case Gather():
                return indexing.looked_up(graph, xs[0], x.table.shape, xs[1:])
            case Pad():
                return self._padded(x, *xs)
            case Concat():
                return self._joined(x, xs)
            case Generic():
                return self._applied(x.body, xs)
            case Contract() | NarrowContract():
                return self._contraction(x, xs)
            case Reduce():
                return self._reduction(x, xs)
            case Scan():
                return self._scan(x, xs)
            case Closed():
                return Value(self._control(x, xs), ())
            case Yielded():
                return Value.of(self._yielded(x, xs[0].node))
        return Value.of(
            self._of_dense(x, list(map(graph.dense, xs, (y.shape for y in x.operands))))
        )

    def _of_dense(self, x: Tensor, xs: list[Node]) -> Node:
        graph = self.graph
        match x:
            case Insert():
                return indexing.inserted(graph, xs[0], xs[1], x.box)
            case Scatter():
                return indexing.scattered(graph, x, xs[0], xs[1:-1], xs[-1])
            case Argsort():
                return ordered.ranked(graph, xs, x.orders, x.axis, x.shape[x.axis])
            case Sort():
                positions = ordered.ranked(graph, xs, [x.order], x.axis, x.shape[x.axis])
                return ordered.along(xs[0], positions, x.axis)
            case TopK():
                first = ordered.ranked(graph, xs, [x.order], x.axis, x.start + x.count)
                positions = graph.sliced(first, {x.axis: Span(x.start, x.count)})
                return positions if x.positions else ordered.along(xs[0], positions, x.axis)
            case Fourier():
                return ordered.fourier(graph, x, xs[0])
        name = type(x).__name__
        raise Inexpressible("ONNX", _DESCRIPTIONS.get(name, f"the op {name}, which calls Python"))

    def _padded(self, x: Pad, source: Value, border: Value) -> Value:
        source = self.graph.spread(source, x.padding.axes, x.x.shape)
        if not {*x.padding.axes} <= {*source.axes}:  # A unit axis has no place in a layout.
            source = Value(self.graph.arranged(source, range(x.rank)), tuple(range(x.rank)))
        edges = x.padding.low, x.padding.high
        low, high = (tuple(0 if k is None else edge[k] for k in source.layout) for edge in edges)
        value = self.graph.dense(border, ())
        return Value.of(self.graph.padded(source.node, low, high, value), source.layout)

    def _joined(self, x: Concat, xs: list[Value]) -> Value:
        axes = {x.axis, *(axis for y in xs for axis in y.axes)}
        wholes = [self.graph.spread(y, axes, z.shape) for y, z in zip(xs, x.xs)]
        layout = common_layout(wholes)
        layout = layout if x.axis in layout else tuple(sorted(axes))
        parts = [self.graph.arranged(y, layout) for y in wholes]
        return Value.of(joined(parts, layout.index(x.axis)), layout)

    def _applied(self, body: Body, xs: Sequence[Value]) -> Value:
        used = {s.detail for s in scalar.walk(body.results) if s.op == "arg"}
        nothing = Value.of(literal(0))
        nodes, layout = self.graph.aligned([y if k in used else nothing for k, y in enumerate(xs)])
        return trailing(scalars.evaluated(body, nodes)[0], layout)

    def _combined(self, name: str, total: Value, init: Value) -> Value:
        """A sum that starts from zero keeps no sign of zero that its receiver would."""
        dtype = total.node.dtype
        start, nothing = init.node.number, literal(neutral(name, DType.of(dtype)), dtype).number
        if start == nothing:
            return total
        nodes, layout = self.graph.aligned([total, init])
        return trailing(scalars.spelled(name, nodes, dtype), layout)

    def _in_windows(self, x: Tensor, xs: Sequence[Value]) -> Value | None:
        if not (how := self._windowed(x)) or not (total := windowed(self.graph, how, xs)):
            return None
        total = total.renamed(inverse(how.found.order))
        return self.graph.in_shape(total, pick(how.found.dims, how.found.order), x.shape)

    def _contraction(self, x: Contract | NarrowContract, xs: list[Value]) -> Value:
        *factors, init = xs
        if isinstance(x, NarrowContract):
            how = self._windowed(x)
            signs = x.are_unsigned[:: -1 if how and how.found.is_swapped else 1]
            factors = [
                Value(scalars.unsigned(y.node), y.layout) if is_unsigned else y
                for y, is_unsigned in zip(factors, signs)
            ]
        if 0 in x.fold_shape:
            return init
        if (total := self._in_windows(x, factors)) is None:
            a, b = factors[-2].renamed(x.einsum.lhs), factors[-1].renamed(x.einsum.rhs)
            total = product(self.graph, a, b, (*x.shape, *x.fold_shape), x.rank)
        total = Value(cast(total.node, x.dtype.numpy), total.layout)
        return self._combined("addf" if x.dtype.is_float else "addi", total, init)

    def _reduction(self, x: Reduce, xs: list[Value]) -> Value:
        if 0 in x.fold_shape:
            return xs[len(xs) - len(x.inits) + x.result]
        if (op := folds.reducer(x)) is None:
            return Value.of(folds.in_order(self.graph, x, xs))
        name, image = x.body.results[0].op, xs[0]
        if name == "maxui":
            image = Value(scalars.unsigned(image.node), image.layout)
        total = self._in_windows(x, [image]) or folds.folded(self._terms(x, xs, x.axes), x, op)
        return self._combined(name, Value(cast(total.node, x.dtype.numpy), total.layout), xs[-1])

    def _scan(self, x: Scan, xs: list[Value]) -> Value:
        if not folds.is_running_sum(x):
            return Value.of(folds.in_order(self.graph, x, xs))
        total = folds.running_sum(self._terms(x, xs, [x.axis]), x.axis)
        init = xs[-1].renamed(omit(range(x.rank), [x.axis]))
        return self._combined(x.body.results[0].op, total, init)

    def _terms(self, x: Reduce | Scan, xs: Sequence[Value], axes: Sequence[int]) -> Value:
        found = scalar.accumulation(x.body)
        assert found
        terms = self._applied(Body(x.body.inputs, found[1:]), xs)
        return self.graph.spread(terms, axes, x.xs[0].shape)

    def _control(self, x: Closed, xs: list[Value]) -> Node:
        form, count = x.form, len(x.heads)
        heads = [self.graph.dense(y, head.shape) for y, head in zip(xs, x.heads)]
        captured = dict(zip(form.captured, xs[count:]))
        ahead = tuple(y.node for y in xs[count:])

        def body(k: int, symbols: Mapping[str, Node], carried: Sequence[Node] = ()) -> list[Node]:
            values = captured | dict(zip(form.carried, map(Value.of, carried)))
            return list(
                map(Lowering({**self.graph.symbols, **symbols}, values).dense, form.bodies[k])
            )

        if form.kind == "Let":
            bound = {symbol.name: cast(head, I64) for symbol, head in zip(form.names, heads)}
            return node("Let", body(0, bound), BOOL, ())
        if form.kind == "Branch":
            then, otherwise = (Subgraph((), tuple(body(k, {}))) for k in (0, 1))
            options = {"then_branch": then, "else_branch": otherwise, "outputs": len(then.outputs)}
            return node("If", heads, BOOL, (), ahead=ahead, **options)
        most = self.graph.size(np.iinfo(I64).max if form.count is None else form.count)

        def holds(trip: Node, carried: Sequence[Node]) -> Node:
            """The test of a trip, which is not made past the last."""
            if not form.has_test:
                return literal(True, BOOL)
            [test] = body(1, {form.counter: trip}, carried)
            if form.count is None:
                return test
            then, otherwise = Subgraph((), (test,)), Subgraph((), (literal(False, BOOL),))
            options = {"then_branch": then, "else_branch": otherwise, "outputs": 1}
            is_due = pointwise("Less", trip, most)
            return result(
                node("If", [is_due], BOOL, (), ahead=(*ahead, *carried), **options), 0, BOOL, ()
            )

        trip, carried = given(I64, ()), [given(y.dtype, y.dims) for y in heads]
        nexts = body(0, {form.counter: trip}, carried)
        outputs = holds(pointwise("Add", trip, 1), nexts), *nexts
        step = Subgraph((trip, given(BOOL, ()), *carried), outputs)
        return loop(most, holds(literal(0), heads), heads, step, ahead)

    def _yielded(self, x: Yielded, whole: Node) -> Node:
        if whole.op == "Let":  # It only gives sizes their values, and so leaves no node.
            return whole.inputs[x.position]
        return result(whole, x.position, x.dtype.numpy, x.shape)
