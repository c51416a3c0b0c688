"""Broadcast late, so that repeated values are neither computed nor stored."""

from eqsat.dsl import *

from .variables import box, inner_spread, order, shape, spread, x


def view_of(source: Tensor) -> Tensor:
    views = (Slice, Reshape, Transpose, Broadcast, Window)
    return any_of(*(view(source, ANY) for view in views))


@rule(view_of(var("source", Fill)), tidies=True)
def view_of_fill(it: View, source: Fill) -> Tensor:
    """A slice, reshape, transpose or broadcast of a fill is a fill."""
    return Fill(source.value, it.shape)


@rule(view_of(var("source", Iota)), tidies=True)
def view_of_iota(it: View, source: Iota) -> Tensor:
    """A slice, reshape, transpose or broadcast of indices is other indices."""
    index = source.mapping.at(it.index_map.index)
    require(
        len(sizes.calls(index[0])) <= max(1, len(sizes.calls(source.mapping.index[0]))),
        "the index would get harder",
    )
    return Iota(IndexMap(it.shape, index))


@rule(Slice(Broadcast(x, spread), box))
def slice_of_broadcast(x: Tensor, spread: Spread, box: Box) -> Tensor:
    """Slice the source, then broadcast only what is kept."""
    return Broadcast(Slice(x, box.along(spread.source_axes)), spread.resized(box.shape))


@rule(Broadcast(Broadcast(x, inner_spread), spread))
def broadcast_of_broadcast(x: Tensor, inner_spread: Spread, spread: Spread) -> Tensor:
    """Two broadcasts are one."""
    return Broadcast(x, inner_spread.then(spread))


@rule(Reshape(Broadcast(x, spread), shape))
def reshape_of_broadcast(x: Tensor, spread: Spread, shape: Shape) -> Tensor:
    """Reshape the source, where the reshape does not mix its dims with the new ones."""
    require(0 not in shape, "the tensor is empty")
    axes: list[int] = []
    for group in reshapes.groups(spread.shape, shape):
        from_source = {axis in spread.source_axes for axis in group.before}
        require(len(from_source) == 1, "the reshape merges a source dim with a new one")
        axes += group.after if True in from_source else ()
    return Broadcast(Reshape(x, pick(shape, axes)), Spread(shape, tuple(axes)))


@rule(Transpose(Broadcast(x, spread), order))
def transpose_of_broadcast(it: Transpose, x: Tensor, spread: Spread, order: Axes) -> Tensor:
    """Transpose the source, then broadcast."""
    return place(x, pick(inverse(order), spread.source_axes), it.shape)


@rule(Generic(ANY, each(Broadcast(x, spread))))
def generic_of_broadcasts(it: Generic, x: tuple[Tensor, ...], spread: tuple[Spread, ...]) -> Tensor:
    """Along a dim that every operand repeats, compute once and broadcast the result."""
    kept = tuple(sorted({axis for s in spread for axis in s.source_axes}))
    repeated = omit(range(it.rank), kept)
    require(repeated, "no dim is repeated in every operand")
    require(
        not it.body.may_fail or sizes.at_most(1, it.type.size), "it could fail though it is empty"
    )
    operands = tuple(Broadcast(source, s.without(repeated)) for source, s in zip(x, spread))
    return Broadcast(Generic(it.body, operands), Spread(it.shape, kept))


@rule(Generic(ANY, some(var("source", Fill))), tidies=True)
def generic_of_fill(it: Generic, source: Fill) -> Tensor:
    """A fill operand is a literal in the body."""
    [value] = it.body(*(source.value if x is source else element(x) for x in it.xs))
    return generic(value, it.shape)


@rule(
    any_of(
        Contract(Broadcast(x, spread), ANY, ANY, ANY), Contract(ANY, Broadcast(x, spread), ANY, ANY)
    )
)
def contraction_of_broadcast(it: Contract, x: Tensor, spread: Spread) -> Tensor:
    """A contraction needs no operand broadcast along a result dim that the other operand has."""
    on_left = it.lhs is Broadcast(x, spread)
    other, einsum = (it.rhs, it.einsum) if on_left else (it.lhs, it.einsum.swapped)
    spare = [a for a in spread.new_axes if einsum.lhs[a] < it.rank and einsum.lhs[a] in einsum.rhs]
    require(spare, "the other operand has none of the broadcast dims")
    narrow, einsum = (
        Broadcast(x, spread.without(spare)),
        Einsum(omit(einsum.lhs, spare), einsum.rhs, einsum.out),
    )
    return (
        Contract(narrow, other, it.init, einsum)
        if on_left
        else Contract(other, narrow, it.init, einsum.swapped)
    )
