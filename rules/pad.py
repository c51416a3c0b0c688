"""Move pads across reshapes and slices, and merge them."""

from eqsat.dsl import *

from .unit_dims import reshape_of_reshape  # noqa: F401
from .variables import box, inner_padding, padding, shape, value, x


def carried(padding: Padding, before: Shape, after: Shape) -> Padding:
    """The same padding on the other side of a reshape that leaves the padded axes alone."""
    low: list[Size] = [0] * len(after)
    high, done, taken = low.copy(), 0, 0
    for old in padding.axes:
        between = sizes.product(before[done:old])
        places = (k for k in range(taken, len(after)) if sizes.product(after[taken:k]) == between)
        new = next((k for k in places if after[k] == before[old]), None)
        require(new is not None, "the reshape splits or merges a padded dim")
        assert new is not None
        low[new], high[new], done, taken = padding.low[old], padding.high[old], old + 1, new + 1
    has_one_rest = sizes.product(before[done:]) == sizes.product(after[taken:])
    require(has_one_rest or 0 not in before, "the tensor is empty")
    return Padding(tuple(low), tuple(high))


@rule(Pad(Reshape(x, shape), value, padding))
def pad_across_reshape(it: Pad, x: Tensor, shape: Shape, value: Tensor, padding: Padding) -> Tensor:
    """A pad commutes with a collapse or expand that leaves the padded dims alone."""
    return Reshape(Pad(x, value, carried(padding, shape, x.shape)), it.shape)


@pad_across_reshape.also(Reshape(Pad(x, value, padding), shape))
def _(x: Tensor, value: Tensor, padding: Padding, shape: Shape) -> Tensor:
    moved = carried(padding, padding.grow(x.shape), shape)
    inner = tuple(n - a - b for n, a, b in zip(shape, moved.low, moved.high))
    return Pad(Reshape(x, inner), value, moved)


@rule(Slice(Pad(x, value, padding), box))
def slice_of_pad(x: Tensor, value: Tensor, padding: Padding, box: Box) -> Tensor:
    """Slice the source, then add only the padding that is kept."""
    spans = [
        span.overlap(low, n) if axis in padding.axes else (0, span)
        for axis, (span, low, n) in enumerate(zip(box, padding.low, x.shape))
    ]
    inside = Box(span for _, span in spans)
    if 0 in inside.shape:
        return place(value, (), box.shape)
    where = Box(Span(first, span.size) for first, span in spans)
    return Pad(Slice(x, inside), value, Padding.around(where, box.shape))


@rule(Pad(Pad(x, value, inner_padding), value, padding))
def pad_of_pad(x: Tensor, value: Tensor, inner_padding: Padding, padding: Padding) -> Tensor:
    """Two pads with one value are one pad."""
    return Pad(x, value, inner_padding + padding)


@rule(Insert(x, any_of(var("border", Fill), Broadcast(value, ANY)), box))
def insert_into_fill(it: Insert, x: Tensor, border: Fill | None, value: Tensor, box: Box) -> Tensor:
    """An insert into a fill is a pad."""
    value = Fill(border.value, ()) if border else value
    require(value.rank == 0, "the destination is not one repeated value")
    require(box.is_dense, "the insert is strided")
    return Pad(x, value, Padding.around(box, it.shape))
