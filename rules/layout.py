"""Move transposes, concats, inserts and reshapes through one another and through generics.

Moving them freely both ways would copy the program once for every layout. So a transpose or reshape
sinks below a generic only where every operand has it, and rises only where it cancels another.
"""

from collections.abc import Sequence

from eqsat.dsl import *

from .pad import carried
from .unit_dims import reshape_of_reshape  # noqa: F401
from .variables import (
    box,
    dest,
    inner_box,
    inner_order,
    order,
    padding,
    shape,
    value,
    x,
    y,
)

_WIDEST_CONCAT = 6


def require_alike(things: Sequence[object], what: str) -> None:
    require(all(thing == things[0] for thing in things[1:]), f"the operands' {what} differ")


def require_no_units(shape: Shape) -> None:
    require(1 not in shape, "it would bring back a unit dim")


@rule(Transpose(Transpose(x, inner_order), order), budget=2)
def transpose_of_transpose(x: Tensor, inner_order: Axes, order: Axes) -> Tensor:
    """Two transposes are one, or none."""
    return Transpose(x, pick(inner_order, order))


@rule(Generic(ANY, each(Transpose(x, order))), budget=1)
def generic_of_transposes(it: Generic, x: tuple[Tensor, ...], order: tuple[Axes, ...]) -> Tensor:
    """Where all operands are transposed alike, transpose the result."""
    require_alike(order, "orders")
    return Transpose(Generic(it.body, x), order[0])


@rule(Transpose(named("op", Generic(ANY, some(Transpose(ANY, inner_order)))), order), budget=2)
def transpose_of_generic(op: Generic, inner_order: Axes, order: Axes) -> Tensor:
    """Transpose the operands, where that undoes the transpose of one."""
    require(inner_order == inverse(order), "the transposes do not cancel")
    return Generic(op.body, tuple(Transpose(x, order) for x in op.xs))


def reshaped(x: Tensor) -> Tensor:
    """To move a reshape of unit dims would bring them back."""
    return where(Reshape(x, ANY), from_no_units)


def from_no_units(op: Reshape) -> bool:
    return 1 not in op.x.shape


@rule(Generic(ANY, (reshaped(x),)), budget=1)
def generic_of_reshapes(it: Generic, x: Tensor) -> Tensor:
    """Where all operands are reshaped alike, reshape the result."""
    return Reshape(Generic(it.body, (x,)), it.shape)


@generic_of_reshapes.also(Generic(ANY, (reshaped(x), reshaped(y))))
def _(it: Generic, x: Tensor, y: Tensor) -> Tensor:
    require_alike([x.shape, y.shape], "shapes")
    return Reshape(Generic(it.body, (x, y)), it.shape)


@rule(Reshape(named("op", Generic(ANY, some(reshaped(x)))), shape), budget=2)
def reshape_of_generic(op: Generic, x: Tensor, shape: Shape) -> Tensor:
    """Reshape the operands, where that undoes the reshape of one."""
    require(x.shape == shape, "the reshapes do not cancel")
    return Generic(op.body, tuple(Reshape(x, shape) for x in op.xs))


@rule(Transpose(Reshape(Transpose(x, inner_order), shape), order), budget=2)
def transposes_across_reshape(x: Tensor, inner_order: Axes, shape: Shape, order: Axes) -> Tensor:
    """A reshape that only splits dims can go first, so that the transposes around it merge."""
    require_no_units(x.shape + shape)
    groups = reshapes.groups(pick(x.shape, inner_order), shape)
    require(all(len(group.before) == 1 for group in groups), "the reshape merges dims")
    unpermuted = [axis for group in pick(groups, inverse(inner_order)) for axis in group.after]
    return Transpose(Reshape(x, pick(shape, unpermuted)), pick(inverse(unpermuted), order))


@rule(Transpose(Pad(x, value, padding), order), budget=2)
def transpose_of_pad(x: Tensor, value: Tensor, padding: Padding, order: Axes) -> Tensor:
    """Transpose the source, then pad."""
    return Pad(Transpose(x, order), value, padding.along(order))


@rule(Generic(ANY, each(Pad(x, value, padding))), budget=1)
def generic_of_pads(
    it: Generic, x: tuple[Tensor, ...], value: tuple[Tensor, ...], padding: tuple[Padding, ...]
) -> Tensor:
    """Where all operands are padded alike, compute the inside, and the border's value once."""
    require_alike(padding, "paddings")
    require(not it.body.may_fail, "it could fail on a border that is empty")
    return Pad(Generic(it.body, x), Generic(it.body, value), padding[0])


@rule(Transpose(var("op", Concat), order), budget=2)
def transpose_of_concat(op: Concat, order: Axes) -> Tensor:
    """Transpose each operand, then join them."""
    return Concat(tuple(Transpose(x, order) for x in op.xs), order.index(op.axis))


@rule(Reshape(var("op", Concat), shape), budget=2)
def reshape_of_concat(op: Concat, shape: Shape) -> Tensor:
    """Reshape each operand, where the joined dim is neither split nor merged."""
    require_no_units(shape)
    moves = reshapes.untouched_axes(op.shape, shape)
    require(op.axis in moves and 0 not in shape, "the reshape splits or merges the joined dim")
    axis = moves[op.axis]
    return Concat(tuple(Reshape(x, replaced(shape, axis, x.shape[op.axis])) for x in op.xs), axis)


@rule(any_of(*(Generic(ANY, (any_of(Concat),) * count) for count in (1, 2))), budget=1)
def generic_of_concats(it: Generic) -> Tensor:
    """Where all operands are joined alike, compute each part, then join them."""
    joins = [x for x in it.xs if isinstance(x, Concat)]
    require_alike([(join.axis, join.starts) for join in joins], "parts")
    parts = zip(*(join.xs for join in joins))
    return Concat(tuple(Generic(it.body, part) for part in parts), joins[0].axis)


@rule(Concat(some(var("inner", Concat)), ANY))
def concat_of_concat(it: Concat, inner: Concat) -> Tensor:
    """Nested concats along one axis are one."""
    require(inner.axis == it.axis, "the axes differ")
    parts = tuple(part for x in it.xs for part in (inner.xs if x is inner else [x]))
    require(len(parts) <= _WIDEST_CONCAT, "it would have too many operands")
    return Concat(parts, it.axis)


@rule(any_of(Concat), tidies=True)
def concat_of_empty(it: Concat) -> Tensor:
    """An operand of length 0 adds nothing to a concat."""
    return Concat(tuple(x for x in it.xs if x.shape[it.axis] != 0) or it.xs[:1], it.axis)


@rule(any_of(*(Concat((Slice(x, ANY),) * count, ANY) for count in (2, 3, 4))))
def concat_of_slices(it: Concat, x: Tensor) -> Tensor:
    """Joining adjacent slices of one tensor gives a longer slice."""
    boxes = [part.box for part in it.xs if isinstance(part, Slice)]
    first = boxes[0][it.axis]
    whole = boxes[0].replace(it.axis, Span(first.start, it.shape[it.axis], first.step))
    for taken, start in zip(boxes, it.starts):
        part = Box.whole(it.shape).replace(it.axis, Span(start, taken[it.axis].size))
        require(taken == whole.then(part), "the slices are not adjacent")
    return Slice(x, whole)


@rule(any_of(Concat((var("border", Fill), x), ANY), Concat((x, var("border", Fill)), ANY)))
def concat_with_fill(it: Concat, x: Tensor, border: Fill) -> Tensor:
    """Joining a fill to a tensor pads it."""
    start = it.starts[it.xs.index(x)]
    where = Box.whole(it.shape).replace(it.axis, Span(start, x.shape[it.axis]))
    return Pad(x, Fill(border.value, ()), Padding.around(where, it.shape))


@rule(Insert(Slice(dest, box), dest, box))
def insert_of_own_slice(dest: Tensor) -> Tensor:
    """Putting a slice back where it came from changes nothing."""
    return dest


@rule(Insert(x, Insert(ANY, dest, box), box))
def insert_over_insert(x: Tensor, dest: Tensor, box: Box) -> Tensor:
    """An insert hides an earlier one at the same place."""
    return Insert(x, dest, box)


@rule(Insert(x, Insert(y, ANY, inner_box), box))
def inserts_as_concat(it: Insert, x: Tensor, y: Tensor, box: Box, inner_box: Box) -> Tensor:
    """Two inserts that cover their destination side by side are a concat."""
    axes = [axis for axis in range(it.rank) if box[axis] != inner_box[axis]]
    require(len(axes) == 1, "the boxes do not differ along exactly one axis")
    [axis], whole = axes, Box.whole(it.shape)
    first, second = (x, y) if box[axis].start == 0 else (y, x)
    cut = first.shape[axis]
    halves = {whole.replace(axis, span) for span in (Span(0, cut), Span(cut, it.shape[axis] - cut))}
    require({box, inner_box} == halves, "the boxes do not cover the destination")
    return Concat((first, second), axis)


@rule(Transpose(Insert(x, dest, box), order), budget=2)
def transpose_of_insert(x: Tensor, dest: Tensor, box: Box, order: Axes) -> Tensor:
    """Transpose both operands, then insert."""
    return Insert(Transpose(x, order), Transpose(dest, order), box.along(order))


@rule(Reshape(Insert(x, dest, box), shape), budget=2)
def reshape_of_insert(x: Tensor, dest: Tensor, box: Box, shape: Shape) -> Tensor:
    """Reshape both operands, where the insert fills every dim that is split or merged."""
    require_no_units(shape)
    require(box.is_dense, "the insert is strided")
    around = carried(Padding.around(box, dest.shape), dest.shape, shape)
    moved = Box(Span(low, n - low - high) for n, low, high in zip(shape, around.low, around.high))
    return Insert(Reshape(x, moved.shape), Reshape(dest, shape), moved)


@rule(Generic(ANY, each(Insert(x, dest, box))), budget=1)
def generic_of_inserts(
    it: Generic, x: tuple[Tensor, ...], dest: tuple[Tensor, ...], box: tuple[Box, ...]
) -> Tensor:
    """Where all operands are inserted alike, compute on the sources and destinations apart."""
    require_alike(box, "boxes")
    require(not it.body.may_fail, "it could fail on an element that is overwritten")
    return Insert(Generic(it.body, x), Generic(it.body, dest), box[0])
