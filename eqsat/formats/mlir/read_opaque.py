"""Keeps an op as text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from eqsat.formats.mlir import bindings
from eqsat.formats.mlir.bindings import Unsupported
from eqsat.formats.mlir.scope import Scope
from eqsat.ir import sizes
from eqsat.ir.opaque import Form, Opaque, OpaqueResult, argument_name, result_name
from eqsat.ir.program import Port
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Parameter, size_tensor
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_STRING_OR_GAP = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"|(<<UNKNOWN SSA VALUE>>|\{\.\.\.\})')


def template(op: Any, *, with_regions: bool = True) -> tuple[str, ...]:
    """The op's generic form, cut at each outside value that it uses and each region left out."""
    # A copy stands in no block, so that the printer knows only the values that it defines.
    copy = op.clone(ip=False).operation
    text = copy.get_asm(
        print_generic_op_form=True,
        use_local_scope=True,
        assume_verified=True,
        skip_regions=not with_regions,
    )
    copy.erase()
    pieces, start = [], text.index('"')
    for gap in _STRING_OR_GAP.finditer(text):
        if gap[1]:
            pieces.append(text[start : gap.start()])
            start = gap.end()
    return (*pieces, text[start:].rstrip())


def _outside_values(op: Any) -> list[Any]:
    """Each use of a value that the op does not define, in the order in which they are printed."""
    defined: set[Any] = set()

    def uses(op: Any) -> Iterator[Any]:
        yield from op.operands
        for block in (block for region in op.regions for block in region.blocks):
            defined.update(block.arguments)
            for inner in block.operations:
                defined.update(inner.results)
                yield from uses(inner.operation)

    return [value for value in list(uses(op)) if value not in defined]


def keep(scope: Scope, op: Any, reason: str = "") -> None:
    """Add `op` to the effects, with its regions as they are."""
    add_opaque(scope, op, scope.new_key(), reason, template(op), _outside_values(op))


def keep_loop(scope: Scope, op: Any, reason: str, read_ops: Callable[[Any], Any]) -> None:
    """Add an `scf.for` or `scf.forall` that cannot run, with a body that is read."""
    if scope.depth:
        raise Unsupported(reason)
    block, key, bounds = op.regions[0].blocks[0], scope.new_key(), _bounds(scope, op)
    ports = []
    for k, argument in enumerate(block.arguments):
        name = argument_name(key, k)
        ports.append(port := bindings.any_port(argument.type, name))
        start = bounds[k][0] if k < len(bounds) else None
        signed = start is None or not sizes.at_most(0, start)
        define(scope, argument, port, Parameter(name, port.type), name, signed=signed)
    runs = all(a is not None and b is not None and sizes.at_most(a + 1, b) for a, b in bounds)
    outer = scope.effects, scope.in_opaque_loop, scope.may_be_skipped
    scope.effects, scope.in_opaque_loop = [], True
    scope.may_be_skipped |= not runs
    keep(scope, read_ops(block))
    body = scope.effects
    scope.effects, scope.in_opaque_loop, scope.may_be_skipped = outer
    text = template(op, with_regions=False)
    add_opaque(scope, op, key, reason, text, list(op.operands), tuple(ports), body)


def _bounds(scope: Scope, op: Any) -> list[tuple[Size | None, Size | None]]:
    """The start and stop of each of a loop's induction variables, where they are sizes."""
    values = (scope.sizes.get(value) for value in op.operands)
    if op.name == "scf.for":
        return [(None, None) if "unsignedCmp" in op.attributes else (next(values), next(values))]
    starts, stops = (
        [next(values) if n == bindings.DYNAMIC else n for n in op.attributes[f"static{end}Bound"]]
        for end in ("Lower", "Upper")
    )
    return list(zip(starts, stops))


def add_opaque(
    scope: Scope,
    op: Any,
    key: str,
    reason: str,
    text: tuple[str, ...],
    values: Sequence[Any],
    arguments: tuple[Port, ...] | None = None,
    body: Sequence[Tensor] = (),
) -> None:
    if scope.depth:
        raise Unsupported(reason or f"it has {op.name} in its body")
    inputs = tuple(bindings.any_port(value.type) for value in values)
    names = [result_name(key, k) for k in range(len(op.results))]
    outputs = tuple(bindings.any_port(v.type, name) for v, name in zip(op.results, names))
    where = bindings.place(op.location, scope.source)
    form = Form(key, op.name, where, reason, text, inputs, outputs, arguments)
    node = Opaque(form, (*(_operand(scope, value) for value in values), *body))
    scope.effects.append(node)
    for k, (value, port, name) in enumerate(zip(op.results, outputs, names)):
        define(scope, value, port, OpaqueResult(node, k, port.type), name)


def define(
    scope: Scope, value: Any, port: Port, x: Tensor, name: str, *, signed: bool = True
) -> None:
    """Give a value that only the running program knows. An index is a symbol as well."""
    scope.tensors[value] = x
    scope.sizes.pop(value, None)
    scope.late_symbols.update(s for n in port.type.shape for s in sizes.symbols(n))
    if port.scalar and port.type.dtype is DType.index:
        symbol = sizes.symbol(name, signed=signed)
        scope.late_symbols.add(symbol)
        scope.sizes[value], scope.tensors[value] = symbol.expr, size_tensor(symbol.expr, ())


def _operand(scope: Scope, value: Any) -> Tensor:
    x = scope.tensors[value]
    is_size = value in scope.sizes and x.dtype is DType.index
    return size_tensor(scope.sizes[value], ()) if is_size else x
