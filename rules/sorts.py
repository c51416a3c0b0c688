"""Sort, scan and scatter only what a slice keeps."""

from eqsat.dsl import *

from .variables import box


def lines(x: Tensor, box: Box, axis: int) -> Tensor:
    """The whole lines of `x` along `axis` that the box meets."""
    return Slice(x, box.replace(axis, Span(0, x.shape[axis])))


def along(x: Tensor, axis: int, span: Span) -> Tensor:
    return Slice(x, Box.whole(x.shape).replace(axis, span))


@rule(Slice(named("op", any_of(Sort, Argsort, TopK)), box), budget=4)
def slice_of_sort(op: Sort | Argsort | TopK, box: Box) -> Tensor:
    """Sort only the lines that are kept. A part of each line is a top-k, wherever it lies."""
    xs, (start, size, step) = [lines(x, box, op.axis) for x in op.operands], box[op.axis]
    if len(xs) > 1 or size == op.shape[op.axis]:
        require(xs != list(op.operands), "it keeps every line, and no top-k can take its place")
        return along(op.with_operands(xs), op.axis, box[op.axis])
    if isinstance(op, Argsort):
        order, first, positions = op.orders[0], start, True
    elif isinstance(op, TopK):
        order, first, positions = op.order, op.start + start, op.positions
    else:
        order, first, positions = op.order, start, False
    count = size if step == 1 else box[op.axis].end - start
    require(count != op.shape[op.axis], "it reaches both ends")
    return along(TopK(xs[0], op.axis, order, count, first, positions), op.axis, Span(0, size, step))


@rule(Slice(var("op", Scan), box), budget=4)
def slice_of_scan(op: Scan, box: Box) -> Tensor:
    """Scan only the lines that are kept, and only as far as they are kept."""
    require(not op.body.may_fail, "a step may fail")
    span = box[op.axis]
    reach = box.replace(op.axis, Span(0, sizes.minimum(span.end, op.shape[op.axis])))
    require(reach != Box.whole(op.shape), "it needs every step of every line")
    xs, inits = (
        (Slice(x, reach) for x in op.xs),
        (Slice(x, box.without([op.axis])) for x in op.inits),
    )
    return along(op.with_operands([*xs, *inits]), op.axis, span)


@rule(Slice(var("op", Scatter), box), budget=4)
def slice_of_scatter(op: Scatter, box: Box) -> Tensor:
    """Along an axis that every update spans, scatter only what is kept."""
    require(not op.body.may_fail, "an update may fail")
    spanned = [k for k, n in enumerate(op.window) if k not in op.axes and n == op.shape[k]]
    early, late, rows = Box.whole(op.shape), box, Box.whole(op.updates.shape)
    for k in spanned:
        early, rows = early.replace(k, box[k]), rows.replace(k + 1, box[k])
        late = late.replace(k, Span(0, box[k].size))
    require(early != Box.whole(op.shape), "it cuts only axes that the indices follow")
    return Slice(
        op.with_operands([Slice(op.dest, early), *op.indices, Slice(op.updates, rows)]), late
    )
