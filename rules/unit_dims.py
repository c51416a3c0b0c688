"""Drop unit dims, and cancel the reshapes that this leaves between ops.

Only a dim whose size is the integer 1 counts. The reader gives a dynamic dim that size only where
an op's own shape rule forces it, and the call checks that.
"""

from eqsat.dsl import *

from .broadcast import view_of_fill, view_of_iota  # noqa: F401
from .variables import shape, x


def with_units(op: type[Tensor]) -> Tensor:
    return where(any_of(op), lambda it: any(1 in x.shape for x in (it, *it.operands)))


def units(shape: Shape) -> Axes:
    axes = unit_axes(shape)
    require(axes, "it has no unit dims")
    return axes


def squeezed(x: Tensor) -> Tensor:
    return squeeze(x, unit_axes(x.shape))


@rule(Reshape(Reshape(x, ANY), shape))
def reshape_of_reshape(x: Tensor, shape: Shape) -> Tensor:
    """Expands and collapses merge, and cancel where the shape comes back."""
    return Reshape(x, shape)


@rule(with_units(Generic), tidies=True)
def unit_dims_of_generic(it: Generic) -> Tensor:
    """A generic needs no loop of extent 1."""
    axes = units(it.shape)
    return Reshape(Generic(it.body, tuple(squeeze(x, axes) for x in it.xs)), it.shape)


@rule(with_units(Reduce), tidies=True)
def unit_dims_of_reduction(it: Reduce) -> Tensor:
    """A reduction needs no loop of extent 1. With none left to reduce, it runs its body once."""
    axes = renumbered(it.axes, units(it.xs[0].shape))
    xs, inits = tuple(map(squeezed, it.xs)), tuple(map(squeezed, it.inits))
    if axes:
        return Reshape(Reduce(it.body, axes, xs, inits, it.result), it.shape)
    once = it.body(*map(element, xs + inits))[it.result]
    return Reshape(generic(once, xs[0].shape), it.shape)


@rule(with_units(Contract), tidies=True)
def unit_dims_of_contraction(it: Contract) -> Tensor:
    """A contraction needs no loop of extent 1."""
    einsum = it.einsum.without(units(it.extents))
    return Reshape(
        Contract(squeezed(it.lhs), squeezed(it.rhs), squeezed(it.init), einsum), it.shape
    )


@rule(with_units(Pad), tidies=True)
def unit_dims_of_pad(it: Pad) -> Tensor:
    """A pad needs no unit dim that it leaves alone."""
    axes = [axis for axis in units(it.shape) if it.x.shape[axis] == 1]
    return Reshape(Pad(squeeze(it.x, axes), it.value, it.padding.without(axes)), it.shape)


@rule(with_units(Slice), tidies=True)
def unit_dims_of_slice(it: Slice) -> Tensor:
    """A slice needs no unit dim that it keeps whole."""
    axes = [axis for axis in units(it.x.shape) if it.shape[axis] == 1]
    return Reshape(Slice(squeeze(it.x, axes), it.box.without(axes)), it.shape)


@rule(with_units(Insert), tidies=True)
def unit_dims_of_insert(it: Insert) -> Tensor:
    """An insert needs no unit dim that it fills whole."""
    axes = [axis for axis in units(it.shape) if it.x.shape[axis] == 1]
    return Reshape(
        Insert(squeeze(it.x, axes), squeeze(it.dest, axes), it.box.without(axes)), it.shape
    )


@rule(with_units(Concat), tidies=True)
def unit_dims_of_concat(it: Concat) -> Tensor:
    """A concat needs no unit dim beside its axis."""
    axes = [axis for axis in units(it.shape) if axis != it.axis]
    [axis] = renumbered([it.axis], axes)
    return Reshape(Concat(tuple(squeeze(x, axes) for x in it.xs), axis), it.shape)


@rule(with_units(Transpose), tidies=True)
def unit_dims_of_transpose(it: Transpose) -> Tensor:
    """Moving a unit dim is only a reshape."""
    return Reshape(Transpose(squeezed(it.x), renumbered(it.order, units(it.x.shape))), it.shape)


@rule(with_units(Broadcast), tidies=True)
def unit_dims_of_broadcast(it: Broadcast) -> Tensor:
    """Broadcasting along a unit dim is only a reshape."""
    return Reshape(Broadcast(squeezed(it.x), it.spread.without(units(it.shape))), it.shape)


@rule(with_units(Window), tidies=True)
def unit_dims_of_window(it: Window) -> Tensor:
    """A window needs no unit dim on either side."""
    units(it.shape + it.x.shape)
    compact = omit(it.shape, unit_axes(it.shape))
    index = it.source_index(reshapes.source_index(it.shape, compact, sizes.positions(compact)))
    mapping = IndexMap(compact, omit(index, unit_axes(it.x.shape)))
    return Reshape(Window(squeezed(it.x), mapping), it.shape)


@rule(with_units(Gather), tidies=True)
def unit_dims_of_gather(it: Gather) -> Tensor:
    """A gather's indices need no unit dims."""
    axes = units(it.shape)
    return Reshape(Gather(it.table, tuple(squeeze(i, axes) for i in it.indices)), it.shape)


@rule(with_units(Constant))
def unit_dims_of_constant(it: Constant) -> Tensor:
    """A constant needs no unit dims."""
    return Reshape(Constant(it.data, omit(it.shape, units(it.shape))), it.shape)


@rule(with_units(Global))
def unit_dims_of_global(it: Global) -> Tensor:
    """A private global needs no unit dims."""
    require(it.retypable, "the global is public, or has a use that cannot be rewritten")
    compact = TensorType(omit(it.shape, units(it.shape)), it.dtype)
    return Reshape(Global(it.name, compact, it.retypable, it.mutable), it.shape)
