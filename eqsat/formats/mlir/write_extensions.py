"""Writes scatters, scans and sorts as the ops of `iree_linalg_ext`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from eqsat.formats.mlir import bodies, syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.ir import dynamic, scalar, sizes
from eqsat.ir.attributes import Box, Span, inverse, omit, pick, replaced
from eqsat.ir.compute import cast, element, generic
from eqsat.ir.movement import Concat, Insert, Pad, Reshape, Slice, Transpose, place
from eqsat.ir.scalar import Body, Scalar, apply, const
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sorting import Argsort, ArgsortBy, Sort, SortOrder, TopK, take_along
from eqsat.ir.sources import Empty, Fill, iota
from eqsat.ir.tensor import Tensor, rewrite
from eqsat.ir.types import DType, TensorType


class Extension(Tensor, core=True):
    """Result number `position` of an op that has `ins`, `outs` and a region."""

    head: str
    body: Body
    ins: tuple[Tensor, ...]
    outs: tuple[Tensor, ...]
    position: int = 0

    def infer(self) -> TensorType:
        return self.outs[self.position].type


def write_extension(block: Block, x: Extension, value: Callable[[Tensor], Value]) -> Value:
    ins, outs, inner = list(map(value, x.ins)), list(map(value, x.outs)), block.nested()
    arguments = [Value(block.fresh(), str(dtype)) for dtype in x.body.inputs]
    leaves = {scalar.arg(k, dtype): arguments[k].name for k, dtype in enumerate(x.body.inputs)}
    [result], name = inner.scalars(x.body.results, leaves), block.fresh()
    block.lines.append(
        f"{name}:{len(outs)} = iree_linalg_ext.{x.head} "
        f"{syntax.operands('ins', ins)} {syntax.operands('outs', outs)} {{\n"
        f"^bb0({', '.join(map(str, arguments))}):\n{inner}\n"
        f"iree_linalg_ext.yield {result} : {x.body.results[0].dtype}\n"
        f"}} -> {', '.join(out.type for out in outs)}"
    )
    for k, out in enumerate(outs):
        if k != x.position:  # IREE would put an unused result on the stack, which is small.
            block.emit(f"util.optimization_barrier {name}#{k} : {out.type}")
    return Value(f"{name}#{x.position}", outs[x.position].type)


def in_extensions(roots: Sequence[Tensor]) -> list[Tensor]:
    new = rewrite(roots, _spelled)
    return [new[root] for root in roots]


def _spelled(x: Tensor) -> Tensor:
    if isinstance(x, Scatter | Scan | Sort | Argsort | ArgsortBy | TopK) and 0 in x.shape:
        return Empty(x.type)
    match x:
        case Concat() | Insert() | Pad() if x.dtype is DType.index:
            # IREE cannot pass a tensor of indices from one kernel to another.
            return cast(x.with_operands(cast(y, DType.i64) for y in x.operands), DType.index)
        case Scatter():
            return _scatter(x)
        case Scan():
            return _scan(x)
        case Sort():
            return take_along(x.x, _argsort([x.x], [x.order], x.axis), x.axis)
        case Argsort():
            return _argsort(x.keys, x.orders, x.axis)
        case ArgsortBy():
            return _positions(x.less, x.xs, x.axis)
        case TopK():
            box = Box.whole(x.x.shape).replace(x.axis, Span(x.start, x.count))
            positions = Slice(_argsort([x.x], [x.order], x.axis), box)
            return positions if x.positions else take_along(x.x, positions, x.axis)
    return x


def _scatter(x: Scatter) -> Tensor:
    """IREE's indexes single places along the first axes, and must be told which rows are inside."""
    rows = x.updates.shape[0]
    if rows in (0, 1) or 0 in x.window or not x.axes or DType.index in x.body.inputs:
        return x.expand()
    wide = [axis for axis in x.axes if x.window[axis] != 1]
    order = (*x.axes, *omit(range(x.rank), x.axes))
    batch = (rows, *pick(x.window, wide))
    count, inside, columns = sizes.product(batch), const(1, DType.i1), []
    starts = [element(place(index, [0], batch)) for index in x.indices]
    for axis, start in zip(x.axes, starts):
        places = dynamic.size_element(sizes.maximum(x.shape[axis] - x.window[axis] + 1, 0), batch)
        inside = apply("andi", inside, apply("cmpi.ult", start, places))
    for axis, start in zip(x.axes, starts):
        at = start + element(iota(batch, 1 + wide.index(axis))) if axis in wide else start
        at = scalar.convert(apply("select", inside, at, const(0, DType.index)), DType.i64)
        columns.append(Reshape(generic(at, batch), (count, 1)))
    updates: Tensor = Transpose(x.updates, (0, *(axis + 1 for axis in order)))
    updates = Reshape(updates, (count, *omit(x.window, x.axes)))
    head = f"scatter dimension_map = {list(range(len(x.axes)))} unique_indices(false)"
    ins = updates, Concat(tuple(columns), 1), Reshape(generic(inside, batch), (count,))
    return Transpose(Extension(head, x.body, ins, (Transpose(x.dest, order),)), inverse(order))


def _scan(x: Scan) -> Tensor:
    """IREE's has one accumulator, which starts as the first element."""
    if x.body.inputs != (x.dtype,) * 2 or x.dtype is DType.index:
        return x.expand()
    (terms,), (init,), length = x.xs, x.inits, x.shape[x.axis]
    if not isinstance(init, Fill) or init.value is not bodies.neutral_of(x.body):
        terms = Concat((Reshape(init, replaced(x.shape, x.axis, 1)), terms), x.axis)
    head = f"scan dimension({x.axis}) inclusive(true)"
    totals = Extension(head, bodies.swapped(x.body), (terms,), (Empty(terms.type), init))
    return Slice(
        totals, Box.whole(x.shape).replace(x.axis, Span(terms.shape[x.axis] - length, length))
    )


def _argsort(keys: Sequence[Tensor], orders: Sequence[SortOrder], axis: int) -> Tensor:
    ranks = [_rank(key) for key in keys]
    less = apply("cmpi.slt", *(scalar.arg(2 * len(keys) + side, DType.i64) for side in (0, 1)))
    for k, (rank, order) in reversed(list(enumerate(zip(ranks, orders)))):
        a, b = (scalar.arg(2 * k + side, rank.dtype) for side in (0, 1))
        sign = "u" if order.unsigned and not keys[k].dtype.is_float else "s"
        first = apply(f"cmpi.{sign}{'gt' if order.descending else 'lt'}", a, b)
        less = apply("ori", first, apply("andi", apply("cmpi.eq", a, b), less))
    return _sorted_iota(less, ranks, axis)


def _rank(key: Tensor) -> Tensor:
    """Integers in the order that `SortOrder` gives to `key`."""
    if not key.dtype.is_float:
        return cast(key, {DType.i1: DType.i8, DType.index: DType.i64}.get(key.dtype, key.dtype))
    x, zero = element(key), const(0, key.dtype)
    rank = bodies.total_order(apply("select", apply("cmpf.oeq", x, zero), zero, x))
    highest = const((1 << rank.dtype.bits - 1) - 1, rank.dtype)
    return generic(apply("select", apply("cmpf.uno", x, x), highest, rank), key.shape)


def _positions(less: Body, xs: Sequence[Tensor], axis: int) -> Tensor:
    args = [scalar.arg(k ^ 1, dtype) for k, dtype in enumerate(less.inputs)]
    earlier = apply("cmpi.slt", *(scalar.arg(len(args) + j, DType.i64) for j in (0, 1)))
    ties = apply("andi", apply("xori", less(*args)[0], const(1, DType.i1)), earlier)
    return _sorted_iota(apply("ori", less.results[0], ties), xs, axis)


def _sorted_iota(less: Scalar, xs: Sequence[Tensor], axis: int) -> Tensor:
    """IREE's sort is not stable, so `less` takes the positions too, to break ties."""
    ins = (*xs, cast(iota(xs[0].shape, axis), DType.i64))
    body = Body(tuple(x.dtype for x in ins for _ in "ab"), (less,))
    outs = tuple(Empty(x.type) for x in ins)
    return cast(Extension(f"sort dimension({axis})", body, ins, outs, len(xs)), DType.index)
