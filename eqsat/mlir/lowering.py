"""Lowers StableHLO, TOSA and torch ops to linalg on tensors, with IREE's input pipelines."""

from __future__ import annotations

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
    for pipeline, dialect in pipelines.items():
        try:
            PassManager.parse(f"builtin.module({pipeline})", module.context).run(module)
        except ir.MLIRError as error:
            problem = bindings.describe(error, source)
            raise Error(f"{problem}\n(while lowering {dialect} to linalg)") from None
    return signatures
