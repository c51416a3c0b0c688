"""Reads packs, scans, sorts, gathers and scatters, which lowerings emit beside linalg's ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.formats.mlir import bindings, bodies
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.read_scalars import ScalarReader
from eqsat.formats.mlir.read_tensor import segments
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import dynamic, scalar, sizes
from eqsat.ir.attributes import Box, Padding, Span, inverse, omit, pick, replaced
from eqsat.ir.compute import cast, element, generic
from eqsat.ir.movement import Concat, Gather, Pad, Reshape, Slice, Transpose, place
from eqsat.ir.scalar import Body
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sorting import sort_by
from eqsat.ir.sources import Fill, fill, iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def _tensors(scope: Scope, op: Any) -> list[Tensor]:
    return [scope.tensors[value] for value in op.operands]


def _body(scope: Scope, op: Any) -> Body:
    """The op's region, over its own arguments."""
    reader, block = ScalarReader(scope, ()), op.regions[0].blocks[0]
    types = tuple(bindings.port(argument.type).type.dtype for argument in block.arguments)
    reader.values.update(zip(block.arguments, map(scalar.arg, range(len(types)), types)))
    results = reader.read_block(block)
    if any(s.op == "element" for s in scalar.walk(results)):
        raise Unsupported("its body uses a value from outside")
    return Body(types, tuple(results))


def _tiling(op: Any, packed: Shape, rank: int) -> tuple[Shape, Shape, tuple[int, ...]]:
    """For a pack: the padded shape, that shape with tiles split off, and the packed axis order."""
    tiled = list(op.attributes["inner_dims_pos"])
    permuted = list(op.attributes["outer_dims_perm"]) if "outer_dims_perm" in op.attributes else []
    outer = permuted or list(range(rank))
    origin = outer + tiled
    by_origin = sorted(range(len(packed)), key=origin.__getitem__)
    padded = tuple(
        sizes.product(n for n, a in zip(packed, origin) if a == axis) for axis in range(rank)
    )
    return padded, pick(packed, by_origin), inverse(by_origin)


def _pack(scope: Scope, op: Any) -> list[Tensor]:
    x, dest = _tensors(scope, op)[:2]
    padded, split, order = _tiling(op, dest.shape, x.rank)
    if border := segments(op)[2]:
        high = tuple(a - b for a, b in zip(padded, x.shape))
        scope.require_nonnegative(high, "the tiles do not cover the source")
        x = Pad(x, scope.tensors[border[0]], Padding((0,) * x.rank, high))
    return [Transpose(Reshape(scope.coerce(x, padded), split), order)]


def _unpack(scope: Scope, op: Any) -> list[Tensor]:
    x, dest = _tensors(scope, op)[:2]
    padded, _, order = _tiling(op, x.shape, dest.rank)
    scope.require_inside(Box.whole(dest.shape), padded)
    return [Slice(Reshape(Transpose(x, inverse(order)), padded), Box.whole(dest.shape))]


def _scan(scope: Scope, op: Any) -> list[Tensor]:
    (x, _, first), axis = _tensors(scope, op), op.attributes["dimension"].value
    body, length = bodies.swapped(_body(scope, op)), x.shape[axis]
    first = scope.coerce(first, omit(x.shape, [axis]))

    def part(y: Tensor, start: Size, size: Size) -> Tensor:
        return Slice(y, Box.whole(y.shape).replace(axis, Span(start, size)))

    def line(y: Tensor, at: Size) -> Tensor:
        spare = replaced((0,) * y.rank, axis, 1 - sizes.minimum(length, 1))
        padded = Pad(y, fill(0, y.dtype), Padding((0,) * y.rank, spare))
        return Reshape(part(padded, at, 1), first.shape)

    steps, is_inclusive = sizes.maximum(length - 1, 0), op.attributes["inclusive"].value
    if is_inclusive and (start := bodies.neutral_of(body)):
        y: Tensor = Scan(body, axis, (x,), (Fill(start, first.shape),))
    else:
        head = line(x, 0) if is_inclusive else first
        rest = Scan(body, axis, (part(x, (length - steps) * is_inclusive, steps),), (head,))
        y = part(Concat((Reshape(head, replaced(x.shape, axis, 1)), rest), axis), 0, length)
    has_steps = dynamic.is_nonzero(steps, first.shape)
    last = scalar.apply("select", has_steps, element(line(y, steps)), element(first))
    return [y, generic(last, first.shape)]


def _sort(scope: Scope, op: Any) -> list[Tensor]:
    xs = _tensors(scope, op)[: len(op.results)]
    xs = [scope.coerce(x, xs[0].shape) for x in xs]
    return sort_by(bodies.strict(_body(scope, op)), xs, op.attributes["dimension"].value)


def _top_k(scope: Scope, op: Any) -> list[Tensor]:
    """What its results hold at first competes too, and comes first among equals."""
    x, *given, best, places = _tensors(scope, op)
    axis = op.attributes["dimension"].value
    own = given[0] if given else cast(iota(x.shape, axis), places.dtype)
    shape = replaced(x.shape, axis, best.shape[axis])
    values = Concat((scope.coerce(best, shape), x), axis)
    numbers = Concat((scope.coerce(places, shape), scope.coerce(own, x.shape)), axis)
    less, a, b = bodies.strict(_body(scope, op)), *(scalar.arg(k, own.dtype) for k in (2, 3))
    pair = [scalar.arg(k, x.dtype) for k in (0, 1)]
    before, after = less(*pair)[0], less(*pair[::-1])[0]
    is_plain = before.op[:3] == "cmp" and set(before.args) == set(pair)
    ties = (
        scalar.apply("cmpf.oeq" if x.dtype.is_float else "cmpi.eq", *pair)
        if is_plain
        else scalar.apply("xori", after, scalar.const(1, DType.i1))
    )
    first = scalar.apply("ori", before, scalar.apply("andi", ties, scalar.apply("cmpi.slt", a, b)))
    ranked = sort_by(Body((*less.inputs, a.dtype, b.dtype), (first,)), [values, numbers], axis)
    return [Slice(y, Box.whole(shape)) for y in ranked]


def _index_columns(op: Any, indices: Tensor, batch_rank: int) -> dict[int, Tensor]:
    """For each axis that a gather or scatter indexes, the index in each of its rows."""
    axes = list(op.attributes["dimension_map"])
    batch = indices.shape[:batch_rank]
    indices = Reshape(cast(indices, DType.index), (*batch, len(axes)))
    return {
        axis: Reshape(Slice(indices, Box([*Box.whole(batch), Span(k, 1)])), batch)
        for k, axis in enumerate(axes)
    }


def _batch_rank(op: Any, table: Tensor, rows: Tensor) -> int:
    """How many leading axes of `rows`, the gathered or scattered values, count index rows."""
    if op.name.startswith("tm_tensor"):
        return 1
    return rows.rank - (table.rank - len(op.attributes["dimension_map"]))


def _gather(scope: Scope, op: Any) -> list[Tensor]:
    table, indices, *masks, out = _tensors(scope, op)
    rank = _batch_rank(op, table, out)
    columns = _index_columns(op, indices, rank)
    if masks or sorted(columns) != list(range(len(columns))):
        raise Unsupported("it has a mask, or does not index the leading axes")
    batch = out.shape[:rank]
    at = [place(scope.coerce(columns[a], batch), range(rank), out.shape) for a in sorted(columns)]
    return [Gather(table, (*at, *(iota(out.shape, a) for a in range(rank, out.rank))))]


def _scatter(scope: Scope, op: Any) -> list[Tensor]:
    updates, indices, *masks, x = _tensors(scope, op)
    rank = _batch_rank(op, x, updates)
    columns = _index_columns(op, indices, rank)
    batch, part = updates.shape[:rank], updates.shape[rank:]
    rows, window = sizes.product(batch), (1,) * (x.rank - len(part)) + part
    starts = [scope.coerce(column, batch) for column in columns.values()]
    if masks:  # A row that starts outside is skipped.
        is_on = scalar.convert(element(scope.coerce(masks[0], batch)), DType.i1)
        outside = scalar.const(-1, DType.index)
        starts[0] = generic(scalar.apply("select", is_on, element(starts[0]), outside), batch)
    for axis in omit(range(x.rank), columns):
        scope.require_nonnegative([x.shape[axis] - window[axis]], "the updates are too large")
    flat = tuple(Reshape(start, (rows,)) for start in starts)
    return [Scatter(_body(scope, op), tuple(columns), x, flat, Reshape(updates, (rows, *window)))]


EXTENSION_OPS: dict[str, Callable[[Scope, Any], list[Tensor]]] = {
    "iree_linalg_ext.gather": _gather,
    "iree_linalg_ext.scan": _scan,
    "iree_linalg_ext.scatter": _scatter,
    "iree_linalg_ext.sort": _sort,
    "iree_linalg_ext.topk": _top_k,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "tm_tensor.scan": _scan,
    "tm_tensor.scatter": _scatter,
    "tm_tensor.sort": _sort,
    "tm_tensor.topk": _top_k,
}
