"""Reads the tensor dialect."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import DYNAMIC
from eqsat.formats.mlir.read_scalars import ScalarReader
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import dynamic, sizes
from eqsat.ir.attributes import Box, IndexMap, Padding, Span, pick, replaced
from eqsat.ir.compute import generic
from eqsat.ir.movement import Insert, Pad, Reshape, Slice, Window, concatenated, place
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Empty, Fill, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import TensorType


def conform(scope: Scope, x: Tensor, mlir_type: Any) -> Tensor:
    """`x` with each size that its declared type states."""
    declared = bindings.port(mlir_type).type.shape
    if declared == x.shape:
        return x
    return scope.coerce(x, [d if isinstance(d, int) else n for d, n in zip(declared, x.shape)])


def _source(scope: Scope, op: Any) -> Tensor:
    return scope.tensors[op.operands[0]]


def segments(op: Any) -> list[list[Any]]:
    """The operands of an op that has several lists of them."""
    values = iter(op.operands)
    return [[next(values) for _ in range(n)] for n in op.attributes["operandSegmentSizes"]]


def result_shape(scope: Scope, op: Any, dynamic_sizes: Any) -> Shape:
    shape = scope.mixed(op.result.type.shape, dynamic_sizes)
    scope.require_nonnegative(shape)
    return shape


def _empty(scope: Scope, op: Any) -> Tensor:
    dtype = bindings.port(op.result.type).type.dtype
    return Empty(TensorType(result_shape(scope, op, op.operands), dtype))


def _splat(scope: Scope, op: Any) -> Tensor:
    x, shape = _source(scope, op), result_shape(scope, op, list(op.operands)[1:])
    return Fill(x.value, shape) if isinstance(x, Fill) else place(x, (), shape)


def _region(scope: Scope, op: Any, shape: Shape, runs: Size = 1) -> Tensor:
    """The tensor that a region computes from its index arguments. It fails only where it `runs`."""
    reader, block = ScalarReader(scope, shape), op.regions[0].blocks[0]
    reader.reached = dynamic.is_nonzero(runs, shape)
    for argument, position in zip(block.arguments, sizes.positions(shape)):
        reader.define_size(argument, position)
    return generic(reader.read_block(block)[0], shape)


def _pad(scope: Scope, op: Any) -> Tensor:
    x, values = _source(scope, op), iter(list(op.operands)[1:])
    padding = Padding(*(scope.mixed(op.attributes[f"static_{e}"], values) for e in ("low", "high")))
    scope.require_nonnegative(padding.low + padding.high, "the padding is negative")
    if not any(map(bindings.is_used, op.regions[0].blocks[0].arguments)):
        return Pad(x, _region(scope, op, ()), padding)
    shape = padding.grow(x.shape)
    inside = sizes.product(
        sizes.truth_at_most(low, i) * sizes.truth_at_most(i + 1, low + n)
        for i, low, n in zip(sizes.positions(shape), padding.low, x.shape)
    )
    border = _region(scope, op, shape, 1 - inside)
    return Insert(x, border, Box(map(Span, padding.low, x.shape)))


def reshaped(scope: Scope, x: Tensor, shape: Shape) -> Tensor:
    scope.require_nonnegative(shape)
    scope.require_equal(x.type.size, sizes.product(shape))
    return Reshape(x, shape)


def _expand(scope: Scope, op: Any) -> Tensor:
    shape = scope.mixed(op.attributes["static_output_shape"], list(op.operands)[1:])
    x, groups = _source(scope, op), op.attributes["reassociation"]
    merged = [sizes.product(shape[a.value] for a in group) for group in groups]
    return reshaped(scope, scope.coerce(x, merged), shape)


def _collapse(scope: Scope, op: Any) -> Tensor:
    x, groups = _source(scope, op), op.attributes["reassociation"]
    return Reshape(x, tuple(sizes.product(x.shape[a.value] for a in group) for group in groups))


def _reshape(scope: Scope, op: Any) -> Tensor:
    listed = scope.tensors[op.operands[1]]
    shape = [scope.size_in(listed, (k,)) for k in range(op.result.type.rank)]
    stated = [n if d == DYNAMIC else d for d, n in zip(op.result.type.shape, shape)]
    for a, b in zip(shape, stated):
        scope.require_equal(a, b)
    return reshaped(scope, _source(scope, op), tuple(stated))


def _from_elements(scope: Scope, op: Any) -> Tensor:
    declared = bindings.port(op.result.type).type
    parts = tuple(Reshape(scope.tensors[value], (1,)) for value in op.operands)
    return Reshape(concatenated(parts, 0), declared.shape) if parts else Empty(declared)


def _concat(scope: Scope, op: Any) -> Tensor:
    xs, axis = [scope.tensors[value] for value in op.operands], op.attributes["dim"].value
    shape = [
        next((n for n in ns if isinstance(n, int)), ns[0]) for ns in zip(*(x.shape for x in xs))
    ]
    return concatenated([scope.coerce(x, replaced(shape, axis, x.shape[axis])) for x in xs], axis)


def _box(scope: Scope, op: Any, first: int, whole: Shape) -> tuple[Box, list[Tensor] | None]:
    """A slice's box. If an offset depends on data, the box starts at 0 and the offsets follow."""
    values = iter(list(op.operands)[first:])
    offsets = [next(values) if n == DYNAMIC else n for n in op.attributes["static_offsets"]]
    shape = scope.mixed(op.attributes["static_sizes"], values, whole)
    steps = scope.mixed(op.attributes["static_strides"], values)
    starts = [start for n in offsets if (start := scope.known_size(n)) is not None]
    if len(starts) == len(offsets):
        return Box(map(Span, starts, shape, steps)), None
    scope.require_nonnegative(shape)
    tensors = [size_tensor(n, ()) if isinstance(n, int) else scope.tensors[n] for n in offsets]
    return Box(Span(0, n, step) for n, step in zip(shape, steps)), tensors


def kept_axes(static_sizes: list[int], reduced: list[int]) -> list[int]:
    """The axes that a rank-reducing slice keeps."""
    kept: list[int] = []
    for axis, n in enumerate(static_sizes):
        if len(kept) < len(reduced) and n == reduced[len(kept)]:
            kept.append(axis)
    return kept


def _forward(box: Box) -> tuple[Box, list[int]]:
    """The same positions in rising order, and the axes whose stride was negative."""
    axes = [axis for axis, span in enumerate(box) if sizes.at_most(span.step, -1)]
    for axis in axes:
        _, size, step = span = box[axis]
        box = box.replace(axis, Span(span.at(sizes.maximum(size - 1, 0)), size, -step))
    return box, axes


def reversed_along(x: Tensor, axes: list[int]) -> Tensor:
    position = enumerate(sizes.positions(x.shape))
    index = tuple(x.shape[axis] - 1 - i if axis in axes else i for axis, i in position)
    return Window(x, IndexMap(x.shape, index))


def _extract_slice(scope: Scope, op: Any) -> Tensor:
    x = _source(scope, op)
    box, offsets = _box(scope, op, 1, x.shape)
    forward, backward_axes = _forward(box)
    if offsets is not None:
        part = dynamic.slice_at(x, offsets, box)
    else:
        scope.require_inside(forward, x.shape)
        part = reversed_along(Slice(x, forward), backward_axes)
    kept = kept_axes(list(op.attributes["static_sizes"]), op.result.type.shape)
    return Reshape(part, pick(box.shape, kept))


def insert_slice(scope: Scope, op: Any, dest: Tensor) -> Tensor:
    box, offsets = _box(scope, op, 2, dest.shape)
    kept = kept_axes(list(op.attributes["static_sizes"]), op.operands[0].type.shape)
    box, backward_axes = _forward(box)
    x = scope.coerce(_source(scope, op), pick(box.shape, kept))
    x = reversed_along(Reshape(x, box.shape), backward_axes)
    if offsets is not None:
        scope.require_rising(box)
        return dynamic.insert_at(x, dest, offsets, box)
    scope.require_inside(box, dest.shape)
    return Insert(x, dest, box)


def _insert(scope: Scope, op: Any) -> Tensor:
    x, dest, *offsets = (scope.tensors[value] for value in op.operands)
    x = Reshape(x, (1,) * dest.rank)
    if all(value in scope.sizes for value in list(op.operands)[2:]):
        box = Box(Span(scope.sizes[value], 1) for value in list(op.operands)[2:])
        scope.require_inside(box, dest.shape)
        return Insert(x, dest, box)
    return dynamic.insert_at(x, dest, offsets, Box.whole(x.shape))


TENSOR_OPS: dict[str, Callable[[Scope, Any], Tensor]] = {
    "flow.tensor.empty": _empty,
    "flow.tensor.splat": _splat,
    "tensor.cast": _source,
    "tensor.collapse_shape": _collapse,
    "tensor.concat": _concat,
    "tensor.empty": _empty,
    "tensor.expand_shape": _expand,
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.generate": lambda scope, op: _region(scope, op, result_shape(scope, op, op.operands)),
    "tensor.insert": _insert,
    "tensor.insert_slice": lambda scope, op: insert_slice(scope, op, scope.tensors[op.operands[1]]),
    "tensor.pad": _pad,
    "tensor.reshape": _reshape,
    "tensor.splat": _splat,
}
