"""A tensor as a node whose axes may be in another order, with some missing and unit ones added.

A transpose, a broadcast or a change of unit dims then costs nothing until an op needs its order.
So a convolution's result stays in four dims through the ops that follow it, as ONNX Runtime's
fusions need, and no broadcast is spelled out for an op that broadcasts by itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from eqsat.export.onnx.nodes import Node, transposed
from eqsat.export.onnx.shapes import Shapes
from eqsat.ir import reshapes, sizes
from eqsat.ir.attributes import inverse, pick
from eqsat.ir.sizes import Shape, Size

Layout = tuple[int | None, ...]
"""For each axis of a node, the tensor's axis that it runs along. A unit axis has none."""


class Value(NamedTuple):
    node: Node
    layout: Layout

    @staticmethod
    def of(node: Node, axes: Iterable[int | None] | None = None) -> Value:
        """By default the node's axes are the tensor's."""
        pairs = zip(range(node.rank) if axes is None else axes, node.dims)
        return Value(node, tuple(None if n == 1 else axis for axis, n in pairs))

    @property
    def axes(self) -> list[int]:
        """Those along which it is not a broadcast, in the node's order."""
        return [axis for axis in self.layout if axis is not None]

    def renamed(self, names: Mapping[int, int] | Sequence[int]) -> Value:
        return Value(self.node, tuple(None if k is None else names[k] for k in self.layout))

    def extent(self, axis: int | None) -> Size:
        return self.node.dims[self.layout.index(axis)] if axis in self.axes else 1


class Layouts(Shapes):
    def arranged(self, x: Value, layout: Sequence[int | None]) -> Node:
        """With a length of 1 along each axis that `x` is a broadcast along."""
        wanted = iter([x.layout.index(axis) for axis in layout if axis in x.axes])
        order = [k if axis is None else next(wanted) for k, axis in enumerate(x.layout)]
        dims = tuple(map(x.extent, layout))
        if len(layout) == x.node.rank and order != sorted(order):
            units = iter(k for k, axis in enumerate(x.layout) if axis is None)
            order = [x.layout.index(axis) if axis in x.axes else next(units) for axis in layout]
        return self.reshaped(transposed(x.node, order), dims)

    def spread(self, x: Value, axes: Iterable[int], shape: Shape) -> Value:
        """The same tensor, in a node that holds all of these axes."""
        missing = [axis for axis in axes if axis not in x.axes and shape[axis] != 1]
        if not missing:
            return x
        layout = sorted([*x.axes, *missing])
        return Value.of(
            self.expanded(self.arranged(x, layout), tuple(shape[k] for k in layout)), layout
        )

    def dense(self, x: Value, shape: Shape) -> Node:
        return self.expanded(self.arranged(x, range(len(shape))), shape)

    def in_shape(self, x: Value, before: Shape, after: Shape) -> Value:
        """A reshape. Axes that it leaves alone may stay a broadcast."""
        groups = reshapes.groups(before, after)
        if all(len(old) == len(new) == 1 for old, new in groups):
            return x.renamed({old[0]: new[0] for old, new in groups})
        held = [group for group in groups if 0 in before or {*group.before} & {*x.axes}]
        old, new = ([axis for group in held for axis in group[side]] for side in (0, 1))
        whole = self.spread(x, old, before)
        if whole.axes != old:
            whole = Value.of(self.arranged(whole, old), old)
        # Leading unit axes stay, so that a batch of one keeps the rank that it came with.
        units = next((k for k, axis in enumerate(whole.layout) if axis is not None), 0)
        dims = (1,) * units + pick(after, new)
        return Value.of(self.reshaped(whole.node, dims), [None] * units + new)

    def grouped(self, x: Value, groups: Sequence[Sequence[int]]) -> Node:
        """With one axis for each group of the tensor's."""
        dims = tuple(sizes.product(map(x.extent, group)) for group in groups)
        return self.reshaped(self.arranged(x, [k for group in groups for k in group]), dims)

    def aligned(self, xs: Sequence[Value]) -> tuple[list[Node], Layout]:
        """Nodes that broadcast against each other, and the layout of the result."""
        layout = common_layout(xs)

        def fitted(x: Value) -> Node:
            pairs = zip(x.layout[::-1], layout[::-1])
            if x.node.rank <= len(layout) and all(own in (None, axis) for own, axis in pairs):
                return x.node
            first = min(map(layout.index, x.axes), default=len(layout))
            return self.arranged(x, layout[first:])

        return list(map(fitted, xs)), layout


def common_layout(xs: Sequence[Value]) -> Layout:
    """That of the operand which would cost most to move, if it has every axis."""
    axes = {axis for x in xs for axis in x.axes}
    if whole := [x for x in xs if len(x.axes) == len(axes)]:
        return max(whole, key=lambda x: (not x.node.is_fixed, x.node.rank)).layout
    return tuple(sorted(axes))


def trailing(node: Node, layout: Layout) -> Value:
    """A result of broadcasting, which may lack the first axes of the layout."""
    own = layout[len(layout) - node.rank :]
    if node.op == "Transpose":  # An idiom has moved the axes, and they need not move back.
        return Value.of(node.inputs[0], pick(own, inverse(node.attributes["perm"])))
    return Value.of(node, own)
