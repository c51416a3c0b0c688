"""Move gathers toward their tables, and replace those that follow a pattern."""

from eqsat.dsl import *

from .broadcast import view_of_fill, view_of_iota  # noqa: F401
from .indices import formula_of
from .lookups import gather_within_bounds  # noqa: F401
from .simplify import fold_constants, fold_indices  # noqa: F401
from .variables import mapping, order, spread, x

_LARGEST_TABLE = 1 << 20


def formula(index: Tensor) -> Size:
    """What an `Iota` or a `Fill` of indices holds at each position."""
    if isinstance(index, Iota):
        return index.mapping.index[0]
    assert isinstance(index, Fill)
    return int(index.value.value)


def require_in_bounds(index: Shape, shape: Shape) -> None:
    require(all(map(sizes.within, index, shape)), "an index may be out of bounds")


def expect_fewer(gather: Gather) -> None:
    taken, held = (sizes.estimate(t.type.size) for t in (gather, gather.table))
    hunch(taken < held, "it takes as many elements as the table has")


@rule(where(any_of(Constant), lambda op: op.dtype is DType.index))
def constant_as_iota(it: Constant) -> Tensor:
    """A table of indices that follows a formula, such as `j // 16`, is that formula."""
    require(it.array.size <= _LARGEST_TABLE, "it is too large to search")
    found = formula_of(it.array)
    require(found, "its elements follow no formula")
    assert found
    return Iota(found)


@rule(Gather(x, each(any_of(Iota, Fill))), tidies=True)
def gather_as_window(it: Gather, x: Tensor) -> Tensor:
    """A gather whose indices are all formulas is an indexing map."""
    index = tuple(map(formula, it.indices))
    require_in_bounds(index, x.shape)
    return Window(x, IndexMap(it.shape, index))


def as_slice(x: Tensor, mapping: IndexMap) -> Tensor:
    """A map in which each source dim follows one loop forward, as a slice placed in the result."""
    variables = [sizes.loop(f"d{k}", n) for k, n in enumerate(mapping.shape)]
    spans, axes, fixed = [], [], []
    for source_axis, index in enumerate(mapping.index):
        loops = sizes.loops(index)
        require(len(loops) <= 1, "a source dim follows several loops")
        if not loops:
            spans.append(Span(index, 1))
            fixed.append(source_axis)
        for loop in loops:
            step = sizes.stride(index, loop) or 0
            require(sizes.at_most(1, step), "a source dim is not read forward in even steps")
            require(variables.index(loop) not in axes, "it reads a diagonal")
            spans.append(Span(index - step * loop.expr, loop.extent, step))
            axes.append(variables.index(loop))
    require_in_bounds(mapping.index, x.shape)
    return place(squeeze(Slice(x, Box(spans)), fixed), axes, mapping.shape)


@rule(Gather(x, each(any_of(Iota, Fill))), tidies=True)
def gather_as_slice(it: Gather, x: Tensor) -> Tensor:
    """A gather whose indices rise in even steps is a slice."""
    return as_slice(x, IndexMap(it.shape, tuple(map(formula, it.indices))))


@rule(Window(x, mapping))
def window_as_slice(x: Tensor, mapping: IndexMap) -> Tensor:
    """A map that only shifts, permutes and repeats dims is a slice."""
    result = as_slice(x, mapping)
    steps = (sizes.stride(index, loop) for index in mapping.index for loop in sizes.loops(index))
    # A strided 1x1 convolution would send a slice up the whole network, for nothing.
    hunch(all(step == 1 for step in steps), "it is strided")
    return result


@rule(Window(x, mapping))
def window_as_reshape(it: Window, x: Tensor, mapping: IndexMap) -> Tensor:
    """A map that visits every element once, in row-major order of its loops, is a reshape."""
    require(it.type.size == x.type.size, "it does not read each element once")
    require_in_bounds(mapping.index, x.shape)
    address, positions = sizes.linearize(mapping.index, x.shape), sizes.positions(it.shape)
    steps: dict[Size, int] = {
        v.expr: sizes.estimate(sizes.stride(address, v) or 0) for v in sizes.loops(address)
    }
    moving = [axis for axis, position in enumerate(positions) if position in steps]
    by_step = iter(sorted(moving, key=lambda axis: -steps[positions[axis]]))
    nesting = [next(by_step) if axis in moving else axis for axis in range(it.rank)]
    shape = pick(it.shape, nesting)
    require(address == sizes.linearize(pick(positions, nesting), shape), "it is not row-major")
    return Transpose(Reshape(x, shape), inverse(nesting))


@rule(Window(var("inner", Window), mapping), budget=2)
def window_of_window(it: Window, inner: Window, mapping: IndexMap) -> Tensor:
    """Two indexing maps are one."""
    require_in_bounds(mapping.index, inner.shape)
    return Window(inner.x, IndexMap(it.shape, inner.mapping.at(mapping.index)))


@rule(Gather(var("op", Generic), ANY))
def gather_of_generic(it: Gather, op: Generic) -> Tensor:
    """Gather from every operand, and compute only the elements that are taken."""
    expect_fewer(it)
    return Generic(op.body, tuple(Gather(x, it.indices) for x in op.xs))


@rule(Gather(Transpose(x, order), ANY))
def gather_of_transpose(it: Gather, x: Tensor, order: Axes) -> Tensor:
    """Reorder the indices and not the table."""
    return Gather(x, pick(it.indices, inverse(order)))


@rule(Gather(Broadcast(x, spread), some(any_of(Iota, Fill))))
def gather_of_broadcast(it: Gather, x: Tensor, spread: Spread) -> Tensor:
    """An index along a repeated dim is not needed, where it cannot be out of bounds."""
    spare = [a for a in spread.new_axes if isinstance(it.indices[a], Iota | Fill)]
    require(spare, "no repeated dim has a formula for its index")
    require_in_bounds(tuple(map(formula, pick(it.indices, spare))), pick(spread.shape, spare))
    if len(spare) == len(it.indices):
        return place(x, (), it.shape)
    return Gather(Broadcast(x, spread.without(spare)), omit(it.indices, spare))


@rule(Gather(x, each(Broadcast(var("index", Tensor), spread))))
def gather_at_broadcasts(
    it: Gather, x: Tensor, index: tuple[Tensor, ...], spread: tuple[Spread, ...]
) -> Tensor:
    """Along a dim that every index repeats, look up once and broadcast the result."""
    kept = tuple(sorted({axis for s in spread for axis in s.source_axes}))
    repeated = omit(range(it.rank), kept)
    require(repeated, "no dim is repeated in every index")
    require(sizes.at_most(1, sizes.product(pick(it.shape, repeated))), "the result may be empty")
    indices = tuple(Broadcast(source, s.without(repeated)) for source, s in zip(index, spread))
    return Broadcast(Gather(x, indices), Spread(it.shape, kept))


@rule(Gather(var("inner", Gather), ANY))
def gather_of_gather(it: Gather, inner: Gather) -> Tensor:
    """Gather the indices, and then only the elements that are taken."""
    expect_fewer(it)
    return Gather(inner.table, tuple(Gather(index, it.indices) for index in inner.indices))
