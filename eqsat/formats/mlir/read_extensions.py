"""Reads packs, scans, gathers and scatters, which lowerings emit beside the structured ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.read_scalars import ScalarReader
from eqsat.formats.mlir.read_tensor import segments
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Box, Padding, Span, inverse, omit, pick
from eqsat.ir.compute import cast, element, reduction
from eqsat.ir.movement import Gather, Pad, Reshape, Slice, Transpose, place
from eqsat.ir.scalar import Scalar
from eqsat.ir.scalar_ops import ASSOCIATIVE, OPS
from eqsat.ir.scans import scan
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

SCATTER_WORK = 1 << 22
"""A scatter is read as each element testing each row of indices, up to this many tests."""
SCATTER_ROWS = 8
"""It is also read so where there are this few rows, whatever its size."""


def _tensors(scope: Scope, op: Any) -> list[Tensor]:
    return [scope.tensors[value] for value in op.operands]


def _combine(scope: Scope, op: Any, shape: Shape, *args: Scalar) -> Scalar:
    """What the op's region gives for these arguments."""
    reader, block = ScalarReader(scope, shape), op.regions[0].blocks[0]
    reader.values.update(zip(block.arguments, args))
    return reader.read_block(block)[0]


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
    x, axis = scope.tensors[op.operands[0]], op.attributes["dimension"].value
    a, b = scalar.arg(0, x.dtype), scalar.arg(1, x.dtype)
    combined = _combine(scope, op, x.shape, a, b)
    if combined.op not in ASSOCIATIVE or set(combined.args) != {a, b}:
        raise Unsupported("its body is not one associative op")
    if not op.attributes["inclusive"].value or bindings.is_used(op.results[1]):
        raise Unsupported("it is exclusive, or its accumulator is used")
    if x.dtype.is_float and not isinstance(x.shape[axis], int):
        # It would be quadratic, which suits only the likes of a model's position ids.
        raise Unsupported("it scans floats along an axis of dynamic length")
    return [scan(combined.op, x, axis), scope.tensors[op.operands[2]]]


def _unmasked(scope: Scope, op: Any) -> list[Tensor]:
    if len(op.operands) != 3:
        raise Unsupported("it has a mask")
    return _tensors(scope, op)


def _index_columns(op: Any, indices: Tensor, batch_rank: int) -> dict[int, Tensor]:
    """For each axis that a gather or scatter indexes, the index in each of its rows."""
    axes = list(op.attributes["dimension_map"])
    batch = indices.shape[:batch_rank]
    indices = Reshape(cast(indices, DType.index), (*batch, len(axes)))
    return {
        axis: Reshape(Slice(indices, Box([*Box.whole(batch), Span(k, 1)])), batch)
        for k, axis in enumerate(axes)
    }


def _batch_rank(op: Any, table: Tensor, indices: Tensor, rows: Tensor) -> int:
    """How many leading axes of `rows`, the gathered or scattered values, count index rows."""
    depth = len(op.attributes["dimension_map"])
    if op.name.startswith("tm_tensor"):
        return 1
    rank = rows.rank - (table.rank - depth)
    if indices.shape[:rank] != rows.shape[:rank] or indices.shape[rank:] not in ((), (depth,)):
        raise Unsupported("its slices do not span the axes that it leaves unindexed")
    return rank


def _gather(scope: Scope, op: Any) -> list[Tensor]:
    table, indices, out = _unmasked(scope, op)
    rank = _batch_rank(op, table, indices, out)
    columns = _index_columns(op, indices, rank)
    if sorted(columns) != list(range(len(columns))):
        raise Unsupported("it does not index the leading axes")
    at = [place(columns[axis], range(rank), out.shape) for axis in sorted(columns)]
    return [Gather(table, (*at, *(iota(out.shape, a) for a in range(rank, out.rank))))]


def _scatter(scope: Scope, op: Any) -> list[Tensor]:
    """Each element takes, in order, the updates whose indices point at it."""
    updates, indices, x = _unmasked(scope, op)
    rank = _batch_rank(op, x, indices, updates)
    columns = _index_columns(op, indices, rank)
    batch, indexed = updates.shape[:rank], sorted(columns)
    part = omit(x.shape, indexed)
    is_whole = updates.shape[rank:] in (part, (1,) * len(indexed) + part)
    if indexed != list(range(len(indexed))) or not is_whole:
        raise Unsupported("its slices do not span the axes that it leaves unindexed")
    rows = sizes.product(batch)
    is_small = sizes.estimate(rows * x.type.size) <= SCATTER_WORK and x.type.is_static
    if not isinstance(rows, int) or not (is_small or rows <= SCATTER_ROWS):
        raise Unsupported("it is too large to run as a search of its indices")
    shape = (*x.shape, rows)
    hit = scalar.const(1, DType.i1)
    for axis, column in columns.items():
        index = element(place(Reshape(column, (rows,)), [x.rank], shape))
        hit = scalar.apply("andi", hit, scalar.apply("cmpi.eq", index, element(iota(shape, axis))))
    updates = Reshape(updates, (rows, *part))
    update = element(place(updates, [x.rank, *omit(range(x.rank), indexed)], shape))
    current = scalar.node("accumulator", (), x.dtype, 0)
    new = _combine(scope, op, shape, update, current)
    if any(s.args and OPS[s.op].may_fail for s in scalar.walk([new])):
        raise Unsupported("its body may fail")
    return [
        reduction([scalar.apply("select", hit, new, current)], [current], [x], shape, (x.rank,))
    ]


EXTENSION_OPS: dict[str, Callable[[Scope, Any], list[Tensor]]] = {
    "iree_linalg_ext.gather": _gather,
    "iree_linalg_ext.scan": _scan,
    "iree_linalg_ext.scatter": _scatter,
    "linalg.pack": _pack,
    "linalg.unpack": _unpack,
    "tm_tensor.scan": _scan,
    "tm_tensor.scatter": _scatter,
}
