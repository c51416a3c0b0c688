"""Lowers StableHLO, TOSA and torch ops to linalg on tensors, with IREE's input pipelines."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from eqsat.errors import Error
from eqsat.mlir import bindings

_TORCH = "torch-backend-to-linalg-on-tensors-backend-pipeline"
_STABLEHLO = "iree-stablehlo-input-transformation-pipeline"
_PIPELINES = {
    "stablehlo": _STABLEHLO,
    "chlo": _STABLEHLO,
    "vhlo": _STABLEHLO,
    "tosa": "iree-tosa-input-transformation-pipeline",
    "torch": f"torch-onnx-to-torch-backend-pipeline,{_TORCH}",
}


def lower(module: Any, op_names: Collection[str], source: str) -> dict[str, Any]:
    """Lower `module` in place.

    The pipelines drop the signedness of integers, so this gives each function's former type.
    """
    dialects = {name.partition(".")[0] for name in op_names}
    pipelines = {_PIPELINES[d]: d for d in _PIPELINES if d in dialects}
    if not pipelines:
        return {}
    signatures = {
        op.attributes["sym_name"].value: op.attributes["function_type"].value
        for op in module.regions[0].blocks[0].operations
        if op.operation.name == "func.func"
    }
    if "stablehlo.gather" in op_names:
        for op in [op for op in bindings.descendants(module) if op.name == "stablehlo.gather"]:
            _clamp_rows(op)
    for pipeline, dialect in pipelines.items():
        try:
            PassManager.parse(f"builtin.module({pipeline})", module.context).run(module)
        except ir.MLIRError as error:
            problem = bindings.describe(error, source)
            raise Error(f"{problem}\n(while lowering {dialect} to linalg)") from None
    return signatures


def _clamp_rows(gather: Any) -> None:
    """StableHLO clamps a gather's indices, but IREE forgets to where it gathers whole rows."""
    table, indices = (operand.type for operand in gather.operands)
    picks_rows = "start_index_map = [0]" in str(gather.attributes["dimension_numbers"])
    integer = re.fullmatch(r"(u?)i(\d+)", str(indices.element_type))
    if not picks_rows or not integer or table.shape[0] < 1:
        return
    largest = (1 << int(integer[2]) - (not integer[1])) - 1
    last = min(table.shape[0] - gather.attributes["slice_sizes"][0], largest)
    with gather.location, ir.InsertionPoint(gather):
        kind = f"tensor<{indices.element_type}>"
        values = (ir.Attribute.parse(f"dense<{n}> : {kind}") for n in (0, last))
        low, high = (
            ir.Operation.create("stablehlo.constant", [x.type], attributes={"value": x}).result
            for x in values
        )
        operands = [low, gather.operands[1], high]
        gather.operands[1] = ir.Operation.create("stablehlo.clamp", [indices], operands).result
