"""Reads IREE's own slices, updates and reshapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.read_tensor import reshaped, result_shape, segments
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import dynamic, scalar
from eqsat.ir.attributes import Box, Span
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Insert, Slice
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor


def _box(scope: Scope, starts: Sequence[Any], shape: Shape) -> Box | None:
    if not all(value in scope.sizes for value in starts):
        return None
    return Box(Span(scope.sizes[value], n) for value, n in zip(starts, shape))


def _slice(scope: Scope, op: Any) -> list[Tensor]:
    x, (_, _, starts, lengths, _) = scope.tensors[op.operands[0]], segments(op)
    shape = tuple(map(scope.size, lengths))
    scope.require_nonnegative(shape)
    if (box := _box(scope, starts, shape)) is None:
        return [dynamic.slice_at(x, [scope.tensors[v] for v in starts], Box.whole(shape))]
    scope.require_inside(box, x.shape)
    return [Slice(x, box)]


def _update(scope: Scope, op: Any) -> list[Tensor]:
    (target,), _, starts, (update,), _ = segments(op)
    dest, x = scope.tensors[target], scope.tensors[update]
    if (box := _box(scope, starts, x.shape)) is None:
        return [dynamic.insert_at(x, dest, [scope.tensors[v] for v in starts], Box.whole(x.shape))]
    scope.require_inside(box, dest.shape)
    return [Insert(x, dest, box)]


def _reshape(scope: Scope, op: Any) -> list[Tensor]:
    x, dtype = scope.tensors[op.operands[0]], bindings.port(op.result.type).type.dtype
    if dtype.bits != x.dtype.bits:
        raise Unsupported("it changes the width of the elements")
    if dtype is not x.dtype:
        x = generic(scalar.apply("bitcast", element(x), to=dtype), x.shape)
    return [reshaped(scope, x, result_shape(scope, op, segments(op)[2]))]


FLOW_OPS: dict[str, Callable[[Scope, Any], list[Tensor]]] = {
    "flow.tensor.bitcast": _reshape,
    "flow.tensor.reshape": _reshape,
    "flow.tensor.slice": _slice,
    "flow.tensor.update": _update,
    "iree_tensor_ext.bitcast": _reshape,
}
