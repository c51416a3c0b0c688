"""Reads structured linalg ops, named or generic, from their indexing maps and bodies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.contractions import as_contraction
from eqsat.formats.mlir.read_scalars import ScalarReader, read_through
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import omit, pick
from eqsat.ir.compute import element, elementwise, generic, reduce, reduction
from eqsat.ir.movement import Reshape, place
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Fill, fill
from eqsat.ir.tensor import Tensor


def read_structured(scope: Scope, op: Any) -> list[Tensor]:
    attribute = bindings.indexing_maps(op)
    if attribute is None or not op.results:
        raise Unsupported("")
    maps = [list(m.value.results) for m in attribute]
    operands = [scope.tensors[value] for value in op.operands]
    extents = _loop_extents(scope, maps, operands, attribute[0].value.n_dims)
    return [_read_result(scope, op, maps, operands, extents, k) for k in range(len(op.results))]


def read_softmax(scope: Scope, op: Any) -> Tensor:
    x, axis = scope.tensors[op.operands[0]], op.attributes["dimension"].value
    kept, rows = omit(range(x.rank), [axis]), omit(x.shape, [axis])
    peak = reduce("maxnumf", x, (axis,), fill(float("-inf"), x.dtype, rows))
    weights = elementwise("exp", x - place(peak, kept, x.shape))
    return weights / place(reduce("addf", weights, (axis,), fill(0, x.dtype, rows)), kept, x.shape)


def _loop(expression: Any) -> int | None:
    return expression.position if isinstance(expression, ir.AffineDimExpr) else None


def _loop_extents(scope: Scope, maps: list[list[Any]], operands: list[Tensor], count: int) -> Shape:
    seen: list[list[Size]] = [[] for _ in range(count)]
    for results, x in zip(maps, operands):
        for expression, n in zip(results, x.shape):
            if (loop := _loop(expression)) is not None:
                seen[loop].append(n)
    if not all(seen):
        raise Unsupported("a loop whose extent no operand gives is not supported")
    return tuple(
        min(options, key=lambda n: (not isinstance(n, int), len(str(n)))) for options in seen
    )


def _read_result(
    scope: Scope, op: Any, maps: list[list[Any]], operands: list[Tensor], extents: Shape, k: int
) -> Tensor:
    first_out = len(operands) - len(op.results)
    out = operands[first_out + k]
    parallel = [loop for e in maps[first_out + k] if (loop := _loop(e)) is not None]
    is_plain = all(
        _loop(e) is not None or (n == 1 and str(e) == "0")
        for e, n in zip(maps[first_out + k], out.shape)
    )
    if not is_plain or len(set(parallel)) < len(parallel):
        raise Unsupported("an output map that is not a projected permutation is not supported")
    # The parallel loops take the result's order, so that no transpose follows.
    slots = iter(parallel)
    order = [next(slots) if loop in parallel else loop for loop in range(len(extents))]
    shape = pick(extents, order)
    axes = tuple(axis for axis, loop in enumerate(order) if loop not in parallel)
    position = tuple(sizes.positions(shape)[order.index(loop)] for loop in range(len(order)))
    reader = ScalarReader(scope, shape, position)
    block = op.regions[0].blocks[0]
    accumulators, inits = [], []
    for n, (argument, x, results) in enumerate(zip(block.arguments, operands, maps)):
        loops = [None if (loop := _loop(e)) is None else order.index(loop) for e in results]
        wanted = tuple(size if a is None else shape[a] for a, size in zip(loops, x.shape))
        x = x if x.shape == wanted else scope.coerce(x, wanted)
        if n >= first_out and axes:
            if {a for a in loops if a is not None} != set(omit(range(len(shape)), axes)):
                raise Unsupported("results that reduce different loops are not supported")
            accumulators.append(scalar.node("accumulator", (), x.dtype, n))
            reader.values[argument] = accumulators[-1]
            kept = [a - sum(r < a for r in axes) for a in loops if a is not None]
            x = Reshape(x, tuple(size for a, size in zip(loops, x.shape) if a is not None))
            inits.append(place(x, kept, omit(shape, axes)))
        elif isinstance(x, Fill) and bindings.port(op.operands[n].type).scalar:
            reader.values[argument] = x.value
        elif bindings.is_used(argument):
            if loops != list(range(len(shape))):
                index = tuple(bindings.affine(e, position) for e in results)
                x = _mapped(scope, x, loops, index, shape)
            reader.values[argument] = element(x)
    steps = reader.read_block(block)
    if not axes:
        result = generic(steps[k], shape)
    else:
        result = reduction(steps, accumulators, inits, shape, axes, k)
        result = as_contraction(result) or result
    return Reshape(
        result, tuple(1 if (a := _loop(e)) is None else extents[a] for e in maps[first_out + k])
    )


def _mapped(
    scope: Scope, x: Tensor, loops: Sequence[int | None], index: Shape, shape: Shape
) -> Tensor:
    """An operand at the shape of the loops."""
    axes = [a for a in loops if a is not None]
    constant = [k for k, a in enumerate(loops) if a is None]
    if len(set(axes)) == len(axes) and all(index[k] == 0 and x.shape[k] == 1 for k in constant):
        return place(Reshape(x, omit(x.shape, constant)), axes, shape)
    for i, n in zip(index, x.shape):
        low, high = sizes.extreme(i, False), sizes.extreme(i, True)
        if low is None or high is None:
            raise Unsupported("an indexing map that cannot be bounded is not supported")
        inside = sizes.truth_at_most(0, low) * sizes.truth_at_most(high + 1, n)
        if inside == 0 and all(isinstance(extent, int) and extent for extent in shape):
            raise Unsupported("an indexing map that may leave its operand is not supported")
        message = "an operand is too small for this op's loops"
        scope.require(sizes.maximum(inside, 1 - sizes.product(shape)), message)
    return read_through(x, index, shape)
