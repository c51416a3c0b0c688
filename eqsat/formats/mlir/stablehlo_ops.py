"""The StableHLO ops that IREE lowers wrongly, slowly or not at all, in the IR's terms."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eqsat.formats.mlir import bindings, bodies
from eqsat.formats.mlir.bodies import Reading
from eqsat.formats.mlir.complex_parts import is_complex, part_type, part_types
from eqsat.formats.mlir.read_tensor import reversed_along
from eqsat.formats.mlir.scope import Scope
from eqsat.formats.mlir.stablehlo_linalg import LINALG_READINGS
from eqsat.formats.mlir.stablehlo_windows import reduce_window, select_and_scatter, windows_of
from eqsat.ir import control, dynamic, scalar, sizes
from eqsat.ir.attributes import Box, Span, omit, pick
from eqsat.ir.compute import cast, element, elementwise, generic
from eqsat.ir.movement import Reshape, Slice, Transpose
from eqsat.ir.scalar import Body
from eqsat.ir.scans import part_at
from eqsat.ir.scatter import Scatter, overwriting
from eqsat.ir.sorting import Argsort, Sort, SortOrder, TopK, sort_by, take_along
from eqsat.ir.sources import iota, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


def reading_of(op: Any) -> Reading | None:
    """None leaves the op to IREE."""
    name = op.name
    if name == "stablehlo.custom_call":
        name = op.attributes["call_target_name"].value
    elif name == "stablehlo.composite":
        name = op.attributes["name"].value
    if name not in _READINGS:
        return None
    arguments = (x for region in op.regions for x in region.blocks[0].arguments)
    if any(
        bindings.any_port(part_type(x.type)).foreign
        for x in (*op.operands, *op.results, *arguments)
    ):
        return None
    return _READINGS[name](op)


class _Dimensions(NamedTuple):
    update_window_dims: list[int]
    inserted_window_dims: list[int]
    input_batching_dims: list[int]
    scatter_indices_batching_dims: list[int]
    scatter_dims_to_operand_dims: list[int]
    index_vector_dim: list[int]


def _scatter_of(op: Any) -> Reading:
    text = str(op.attributes["scatter_dimension_numbers"])
    stated = dict(re.findall(r"(\w+) = (\[.*?\]|\d+)", text))
    lists = (re.findall(r"\d+", stated.get(name, "")) for name in _Dimensions._fields)
    dims = _Dimensions(*([int(n) for n in found] for found in lists))
    unsigned = [bindings.port(of).unsigned for of in part_types(x.type for x in op.operands)]
    return partial(_scatter, dims, unsigned)


def _scatter(
    dims: _Dimensions, unsigned: list[bool], scope: Scope, xs: list[Tensor], regions: list[Body]
) -> list[Tensor]:
    count, [body] = len(xs) // 2, regions
    wanted = [*body.inputs[:count], DType.index, *body.inputs[count:]]
    xs = [
        generic(scalar.convert(element(x), to, unsigned=flag), x.shape)
        for x, to, flag in zip(xs, wanted, unsigned)
    ]
    indices, [vector_axis] = xs[count], dims.index_vector_dim or [0]
    batch = omit(indices.shape, [vector_axis])
    indices = Reshape(
        indices,
        (*batch[:vector_axis], len(dims.scatter_dims_to_operand_dims), *batch[vector_axis:]),
    )
    rows, whole = sizes.product(batch), Box.whole(indices.shape)
    starts: dict[int, Tensor] = {
        axis: Slice(indices, whole.replace(vector_axis, Span(k, 1)))
        for k, axis in enumerate(dims.scatter_dims_to_operand_dims)
    }
    for axis, along in zip(dims.input_batching_dims, dims.scatter_indices_batching_dims):
        starts[axis] = iota(batch, along - (along > vector_axis))
    axes = tuple(sorted(starts))
    columns = tuple(Reshape(starts[axis], (rows,)) for axis in axes)
    inner, dests = dims.update_window_dims, [scope.coerce(x, xs[0].shape) for x in xs[:count]]
    extents, whole_shape = pick(xs[-1].shape, inner), dests[0].shape
    units = dims.inserted_window_dims + dims.input_batching_dims
    spans = dict(zip(omit(range(len(whole_shape)), units), extents))
    window = tuple(spans.get(axis, 1) for axis in range(len(whole_shape)))
    spare = omit((n - size for n, size in zip(whole_shape, window)), axes)
    scope.require_nonnegative(spare, "the updates are too large")
    moved = (Transpose(x, (*omit(range(x.rank), inner), *inner)) for x in xs[count + 1 :])
    updates = [Reshape(scope.coerce(x, (*batch, *extents)), (rows, *window)) for x in moved]
    steps = [step for k in range(count) if (step := _own_part(body, k))]
    if len(steps) < count:
        return _scatter_together(scope.new_key(), body, dict(zip(axes, columns)), dests, updates)
    return [Scatter(step, axes, x, columns, y) for step, x, y in zip(steps, dests, updates)]


def _own_part(body: Body, k: int) -> Body | None:
    """The step of one of a scatter's results, if it needs only its own update and old element."""
    count, dtype = len(body.results), body.results[k].dtype
    new = {count + k: scalar.arg(0, dtype), k: scalar.arg(1, dtype)}
    if any(s.op == "arg" and s.detail not in new for s in scalar.walk([body.results[k]])):
        return None
    results = scalar.replace_leaves([body.results[k]], lambda leaf: new[leaf.detail])
    return Body((dtype, dtype), tuple(results))


def _scatter_together(
    name: str,
    body: Body,
    columns: dict[int, Tensor],
    dests: list[Tensor],
    updates: Sequence[Tensor],
) -> list[Tensor]:
    """A loop over the rows, for results that depend on one another."""
    (rows, *window), carried = updates[0].shape, control.carried(name, dests)
    row = (control.counter(name, rows).expr,)
    if 0 in updates[0].shape:
        return dests
    starts = {axis: part_at(column, row) for axis, column in columns.items()}
    # A row that is outside is not written, so it may read anywhere.
    offsets = [
        elementwise("minui", starts.get(axis, size_tensor(0, ())), size_tensor(n - size, ()))
        for axis, (n, size) in enumerate(zip(dests[0].shape, window))
    ]
    old = [dynamic.slice_at(x, offsets, Box.whole(window)) if window else x for x in carried]
    new = body(*map(element, old), *(element(part_at(x, row)) for x in updates))
    at = tuple(Reshape(start, (1,)) for start in starts.values())
    parts = (Reshape(generic(value, tuple(window)), (1, *window)) for value in new)
    nexts = [Scatter(overwriting(x.dtype), tuple(starts), x, at, y) for x, y in zip(carried, parts)]
    return list(control.loop(name, rows, dests, nexts, given=[*columns.values(), *updates]))


def _sort_of(op: Any) -> Reading:
    axis = op.attributes["dimension"].value if "dimension" in op.attributes else -1
    axis %= op.results[0].type.rank
    is_numpys = _ranks_as_numpy(op.regions[0].blocks[0])
    order: list[int] = []  # The parts of two complex elements come one element after the other.
    for x in op.operands:
        order += [len(order) + k for k in ((0, 2, 1, 3) if is_complex(x.type) else (0, 1))]

    def sort(scope: Scope, xs: list[Tensor], regions: list[Body]) -> Sequence[Tensor]:
        xs = [scope.coerce(x, xs[0].shape) for x in xs]
        if not is_numpys:
            args = map(scalar.arg, order, regions[0].inputs)
            less = Body(regions[0].inputs, tuple(regions[0](*args)))
            return sort_by(bodies.strict(less), xs, axis)
        positions = Argsort((xs[0],), axis, (SortOrder(),))
        return [Sort(xs[0], axis, SortOrder()), *(take_along(x, positions, axis) for x in xs[1:])]

    return sort


def _ranks_as_numpy(block: Any) -> bool:
    """Whether it is JAX's comparator of one float key: NaN is last, and the zeros are equal."""

    def spelled(value: Any, depth: int = 0) -> str:
        if (op := getattr(value.owner, "operation", None)) is None or depth > 4:
            return f"x{value.arg_number}" if value.owner == block else "?"
        if op.name == "stablehlo.constant" and op.attributes["value"].is_splat:
            number = getattr(op.attributes["value"].get_splat_value(), "value", 1)
            return "-" * bool(np.signbit(number)) + str(abs(number))
        words = re.findall(r" (\w+)>", bindings.spell(bindings.attributes(op)))
        operands = ", ".join(spelled(x, depth + 1) for x in op.operands)
        return f"{' '.join([op.name.removeprefix('stablehlo.'), *sorted(words)])}({operands})"

    key = "select(compare NE(x, x), nan, select(compare EQ(x, 0.0), 0.0, x))"
    wanted = f"compare LT TOTALORDER({key.replace('x', 'x0')}, {key.replace('x', 'x1')})"
    found = spelled(list(block.operations)[-1].operands[0])
    return found.replace(" FLOAT", "") == wanted


def _top_k_of(op: Any) -> Reading | None:
    if len(op.operands) != 1 or len(op.results) != 2 or is_complex(op.operands[0].type):
        return None
    x, values, places = (bindings.port(v.type) for v in (*op.operands, *op.results))
    if not x.type.shape or not isinstance(count := values.type.shape[-1], int):
        return None
    is_smallest = "largest = false" in bindings.spell(bindings.attributes(op))
    order = SortOrder(not is_smallest, x.unsigned)

    def top_k(scope: Scope, xs: list[Tensor], regions: list[Body]) -> Sequence[Tensor]:
        [x], axis = xs, xs[0].rank - 1
        scope.require_nonnegative([x.shape[axis] - count], "it asks for more than there are")
        key = generic(bodies.total_order(element(x)), x.shape) if x.dtype.is_float else x
        positions = TopK(key, axis, order, count, positions=True)
        return [take_along(x, positions, axis), cast(positions, places.type.dtype)]

    return top_k


def _reverse_of(op: Any) -> Reading | None:
    axes = list(op.attributes["dimensions"])
    if not bindings.any_port(op.result.type).unsigned:  # IREE fails only on those.
        return None
    return lambda scope, xs, regions: [reversed_along(xs[0], axes)]


def _bitcast_of(op: Any) -> Reading | None:
    is_idle = op.result.type == op.operands[0].type and is_complex(op.result.type)
    return (lambda scope, xs, regions: xs) if is_idle else None  # IREE crashes on those.


def _windowed(read: Callable[..., Sequence[Tensor]], op: Any) -> Reading | None:
    windows = windows_of(op)
    return partial(read, windows) if windows else None


_READINGS: dict[str, Callable[[Any], Reading | None]] = {
    **LINALG_READINGS,
    "chlo.top_k": _top_k_of,
    "mhlo.topk": _top_k_of,
    "stablehlo.bitcast_convert": _bitcast_of,
    "stablehlo.reduce_window": partial(_windowed, reduce_window),
    "stablehlo.reverse": _reverse_of,
    "stablehlo.scatter": _scatter_of,
    "stablehlo.select_and_scatter": partial(_windowed, select_and_scatter),
    "stablehlo.sort": _sort_of,
}
