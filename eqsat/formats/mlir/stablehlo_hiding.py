"""Takes the StableHLO ops that we read ourselves past IREE's lowering, as calls.

The ops of a region are lowered all the same: they move out of it, and take as their arguments the
results of one more call. The op's own call is given those and what the region returned.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from iree.compiler import ir

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.bodies import Reading
from eqsat.formats.mlir.complex_parts import part_types
from eqsat.formats.mlir.scope import Scope
from eqsat.formats.mlir.stablehlo_ops import reading_of
from eqsat.ir import scalar
from eqsat.ir.compute import Generic
from eqsat.ir.graph import postorder
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.sources import Fill, Parameter
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import TensorType

PREFIX = "eqsat.hidden"
Hidden = dict[str, Callable[[Scope, list[Tensor]], Sequence[Tensor]]]
"""What a call of each of the functions that are declared here gives."""

_ON_TENSORS = ("builtin.module", "func.func", "stablehlo.while", "stablehlo.if", "stablehlo.case")


def hide(module: Any) -> Hidden:
    hidden: Hidden = {}

    def call(operands: Sequence[Any], types: Sequence[Any], read: Any) -> list[Any]:
        name = f"{PREFIX}{len(hidden)}"
        hidden[name] = read
        declared = {
            "sym_name": ir.StringAttr.get(name),
            "sym_visibility": ir.StringAttr.get("private"),
            "function_type": ir.TypeAttr.get(
                ir.FunctionType.get([x.type for x in operands], types)
            ),
        }
        end = ir.InsertionPoint(module.regions[0].blocks[0])
        ir.Operation.create("func.func", attributes=declared, regions=1, ip=end)
        callee = {"callee": ir.FlatSymbolRefAttr.get(name)}
        return list(ir.Operation.create("func.call", types, operands, callee).results)

    found = [
        (op, r) for op in bindings.descendants(module) if _is_plain(op) and (r := reading_of(op))
    ]
    for op, reading in found:
        operands, counts = list(op.operands), []
        with op.location, ir.InsertionPoint(op):
            for block in (region.blocks[0] for region in op.regions):
                types = [argument.type for argument in block.arguments]
                made = [bindings.port(of).type for of in part_types(types)]
                arguments = call([], types, partial(_arguments, f"{PREFIX}{len(hidden)}", made))
                for old, new in zip(block.arguments, arguments):
                    old.replace_all_uses_with(new)
                *inner, terminator = block.operations
                for step in inner:
                    step.move_before(op)
                operands += [*arguments, *terminator.operands]
                counts.append((len(made), _count(terminator.operands)))
            read = partial(_read, reading, _count(op.operands), counts)
            for old, new in zip(op.results, call(operands, [x.type for x in op.results], read)):
                old.replace_all_uses_with(new)
        op.erase()
    return hidden


def _count(values: Sequence[Any]) -> int:
    """How many tensors they will be when they are read."""
    return len(part_types(x.type for x in values))


def _is_plain(op: Any) -> bool:
    """Whether it is StableHLO's, and outside every scalar body."""
    if not op.name.startswith(("stablehlo.", "chlo.")):
        return False
    parent = op.parent
    while parent is not None and parent.name in _ON_TENSORS:
        parent = parent.parent
    return parent is None


def _arguments(name: str, types: list[TensorType], scope: Scope, xs: list[Tensor]) -> list[Tensor]:
    return [Parameter(f"{name}.{k}", of) for k, of in enumerate(types)]


def _read(
    reading: Reading, count: int, counts: list[tuple[int, int]], scope: Scope, xs: list[Tensor]
) -> Sequence[Tensor]:
    rest = iter(xs[count:])
    regions = [[[next(rest) for _ in range(n)] for n in pair] for pair in counts]
    return reading(scope, xs[:count], [_as_body(*region) for region in regions])


def _as_body(arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Body:
    values: dict[Tensor, Scalar] = {x: scalar.arg(k, x.dtype) for k, x in enumerate(arguments)}
    for x in postorder(results, lambda x: x.operands if isinstance(x, Generic) else ()):
        if isinstance(x, Generic):
            values[x] = x.body(*(values[y] for y in x.xs))[0]
        elif isinstance(x, Fill):
            values[x] = x.value
        elif x not in values:
            raise Unsupported("its body is more than arithmetic on its arguments")
    return Body(tuple(x.dtype for x in arguments), tuple(values[x] for x in results))
