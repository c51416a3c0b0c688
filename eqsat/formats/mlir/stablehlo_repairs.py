"""Respells the StableHLO ops that IREE would lower wrongly."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from eqsat.formats.mlir import bindings


def repair(module: Any) -> None:
    for op in [op for op in bindings.descendants(module) if op.name in _REPAIRS]:
        with op.location, ir.InsertionPoint(op):
            _REPAIRS[op.name](op)


def _clamp_rows(gather: Any) -> None:
    """StableHLO clamps a gather's indices, but IREE forgets to where it gathers whole rows."""
    table, indices = (operand.type for operand in gather.operands)
    picks_rows = "start_index_map = [0]" in str(gather.attributes["dimension_numbers"])
    integer = re.fullmatch(r"(u?)i(\d+)", str(indices.element_type))
    if not picks_rows or not integer or table.shape[0] < 1:
        return
    largest = (1 << int(integer[2]) - (not integer[1])) - 1
    last = min(table.shape[0] - gather.attributes["slice_sizes"][0], largest)
    kind = f"tensor<{indices.element_type}>"
    values = (ir.Attribute.parse(f"dense<{n}> : {kind}") for n in (0, last))
    low, high = (
        ir.Operation.create("stablehlo.constant", [x.type], attributes={"value": x}).result
        for x in values
    )
    operands = [low, gather.operands[1], high]
    gather.operands[1] = ir.Operation.create("stablehlo.clamp", [indices], operands).result


def _widen_factors(product: Any) -> None:
    """IREE extends every factor to the result's type as if it were signed."""
    wide = product.result.type.element_type
    factors = list(product.operands)[:2]
    if any(_is_unsigned(x) and x.type.element_type != wide for x in factors):
        for k, x in enumerate(factors):
            result = ir.RankedTensorType.get(x.type.shape, wide)
            converted = ir.Operation.create("stablehlo.convert", [result], [x])
            product.operands[k] = converted.result
            _keep_conversion(converted)


def _keep_conversion(convert: Any) -> None:
    """IREE would fold it into a product that uses it, and then extend the sign."""
    if _is_unsigned(convert.operands[0]):
        x = convert.result
        barrier = ir.Operation.create("stablehlo.optimization_barrier", [x.type], [x])
        barrier.move_after(convert)
        x.replace_all_uses_except(barrier.result, barrier.operation)


def _is_unsigned(x: Any) -> bool:
    return re.fullmatch(r"ui\d+|i1", str(x.type.element_type)) is not None


_REPAIRS: dict[str, Callable[[Any], None]] = {
    "stablehlo.convert": _keep_conversion,
    "stablehlo.convolution": _widen_factors,
    "stablehlo.dot": _widen_factors,
    "stablehlo.dot_general": _widen_factors,
    "stablehlo.dynamic_conv": _widen_factors,
    "stablehlo.einsum": _widen_factors,
    "stablehlo.gather": _clamp_rows,
}
