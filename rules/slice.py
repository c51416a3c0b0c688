"""Move slices toward the inputs, so that only what is kept gets computed."""

from eqsat.dsl import *

# Indexing maps, `linalg.index` and fills are spelled with these, so a slice must cross them too.
from .broadcast import slice_of_broadcast, view_of_fill, view_of_iota  # noqa: F401
from .demand import is_needed_whole
from .sorts import slice_of_scan, slice_of_scatter, slice_of_sort  # noqa: F401
from .unit_dims import reshape_of_reshape  # noqa: F401
from .variables import box, dest, inner_box, mapping, order, x


def expect_saving(op: Tensor) -> None:
    hunch(not is_needed_whole(op), "all of it is needed anyway")


@rule(Slice(var("op", Generic), box), facts=[is_needed_whole], budget=8)
def slice_of_generic(op: Generic, box: Box) -> Tensor:
    """Slice every operand. `linalg.index` is an operand too, so it keeps its offset."""
    expect_saving(op)
    return Generic(op.body, tuple(Slice(x, box) for x in op.xs))


@rule(Slice(var("op", Reduce), box), facts=[is_needed_whole], budget=8)
def slice_of_reduction(op: Reduce, box: Box) -> Tensor:
    """Reduce only the rows that are kept."""
    expect_saving(op)
    spans = dict(zip(op.kept_axes, box))
    rows = Box(spans.get(axis, Span(0, n)) for axis, n in enumerate(op.xs[0].shape))
    xs, inits = tuple(Slice(x, rows) for x in op.xs), tuple(Slice(x, box) for x in op.inits)
    return Reduce(op.body, op.axes, xs, inits, op.result)


@rule(Slice(var("op", Contract), box), facts=[is_needed_whole], budget=8)
def slice_of_contraction(op: Contract, box: Box) -> Tensor:
    """Contract only the rows and columns that are kept."""
    expect_saving(op)
    loops = Box([*box, *Box.whole(op.extents[op.rank :])])
    lhs, rhs = Slice(op.lhs, loops.along(op.einsum.lhs)), Slice(op.rhs, loops.along(op.einsum.rhs))
    return Contract(lhs, rhs, Slice(op.init, box), op.einsum)


@rule(Slice(Slice(x, inner_box), box), budget=4)
def slice_of_slice(x: Tensor, inner_box: Box, box: Box) -> Tensor:
    """Two slices are one."""
    return Slice(x, inner_box.then(box))


@rule(Slice(Insert(x, dest, inner_box), box), budget=4)
def slice_of_insert(x: Tensor, dest: Tensor, inner_box: Box, box: Box) -> Tensor:
    """Slice both operands, and insert only where the boxes overlap."""
    if box == inner_box:
        return x
    require(inner_box.is_dense, "the insert is strided")
    where, inside = box.overlap(inner_box.starts, x.shape)
    if 0 in inside.shape:
        return Slice(dest, box)
    kept, whole = (sizes.estimate(sizes.product(s)) for s in (box.shape, dest.shape))
    # A stencil's shifted slices would each cross every earlier step, and save nothing.
    hunch(inside.shape == box.shape or 2 * kept <= whole, "it keeps most of the tensor")
    return Insert(Slice(x, inside), Slice(dest, box), where)


@rule(Slice(var("op", Concat), box), budget=1)
def slice_of_concat(op: Concat, box: Box) -> Tensor:
    """Slice each operand, and leave out those that the slice misses."""
    require(0 not in box.shape, "the slice is empty")
    spans = [box[op.axis].overlap(at, x.shape[op.axis])[1] for at, x in zip(op.starts, op.xs)]
    kept = [(x, span) for x, span in zip(op.xs, spans) if span.size != 0]
    require(
        sizes.total(span.size for _, span in kept) == box[op.axis].size
        and not any(sizes.calls(span.start) or sizes.calls(span.size) for _, span in kept),
        "which operands it meets depends on a dynamic size",
    )
    return Concat(tuple(Slice(x, box.replace(op.axis, span)) for x, span in kept), op.axis)


@rule(Slice(var("op", Gather), box))
def slice_of_gather(op: Gather, box: Box) -> Tensor:
    """Look up only the indices that are kept."""
    return Gather(op.table, tuple(Slice(index, box) for index in op.indices))


def index_in(x: Tensor, view: Tensor) -> Shape:
    """Which element of `x` each element of a view of it is."""
    index = sizes.positions(view.shape)
    while view is not x and isinstance(view, View):
        index, view = view.source_index(index), view.x
    return index


def sliced_first(it: Slice, x: Tensor) -> Tensor:
    require(0 not in it.shape, "the slice is empty")
    early, middle, late = reshapes.box_before(x.shape, it.x.shape, it.box)
    require(early != Box.whole(x.shape), "no box of the source selects these elements")
    result = Slice(Reshape(Slice(x, early), middle), late)
    # The search is beyond a proof, so its answer is checked. Dynamic sizes hide too much for that.
    if all(isinstance(n, int) for n in (*x.shape, *it.x.shape, *it.mentioned_sizes())):
        found, wanted = (IndexMap(it.shape, index_in(x, y)) for y in (result, it))
        require(found == wanted, "the box that was found may select other elements")
    return result


@rule(Slice(Reshape(x, ANY), ANY), budget=4)
def slice_of_reshape(it: Slice, x: Tensor) -> Tensor:
    """Slice before an expand or collapse, in each group of dims where a box selects the same."""
    require(1 not in x.shape, "the source has unit dims, and no op gives it so")
    return sliced_first(it, x)


# A value has a spelling for each way that its users add unit dims. Slicing them all would double
# the e-graph, so the slice goes only to one that some op still gives.
producer = any_of(
    *(Parameter, Constant, Global, Generic, Reduce, Contract, Gather),
    *(Slice, Transpose, Broadcast, Window, Pad, Concat, Insert),
)


@slice_of_reshape.also(Slice(Reshape(named("op", producer), ANY), ANY))
def _(it: Slice, op: Tensor) -> Tensor:
    require(1 in op.shape, "the source has no unit dims")
    return sliced_first(it, op)


@rule(Slice(Transpose(x, order), box), budget=4)
def slice_of_transpose(x: Tensor, order: Axes, box: Box) -> Tensor:
    """Slice, then transpose only what is kept."""
    return Transpose(Slice(x, box.along(inverse(order))), order)


@rule(Slice(Window(x, mapping), box), budget=1)
def slice_of_window(it: Slice, x: Tensor, mapping: IndexMap, box: Box) -> Tensor:
    """Read only the part of the source that the kept positions reach: a convolution's halo."""
    index = mapping.at(it.index_map.index)
    reach = list(map(Span.reached, index, x.shape))
    shifted = tuple(i - span.start for i, span in zip(index, reach))
    return Window(Slice(x, Box(reach)), IndexMap(box.shape, shifted))
