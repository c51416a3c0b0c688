"""The ONNX ops that a program becomes, for a cost model. This needs no weights, and no `onnx`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from eqsat.ir import sizes
from eqsat.ir.graph import postorder
from eqsat.ir.program import Program
from eqsat.ir.types import DType
from eqsat.ir.work import OpSummary

if TYPE_CHECKING:
    from eqsat.export.onnx.nodes import Node


def onnx_ops(program: Program) -> list[OpSummary]:
    """What a call of the program's ONNX model runs, outside the bodies of loops and branches."""
    from eqsat.export.onnx.signature import lowered  # Few cost models need it.

    order = postorder((x for _, x, _ in lowered(program).outputs), lambda x: x.needs)
    return [
        OpSummary(x.op, _computed_in(x), _usual(x), _folded(x), tuple(map(_usual, x.inputs)), ())
        for x in order
        if not x.is_fixed and x.op not in ("Input", "Result")
    ]


def _computed_in(x: Node) -> DType:
    """A runtime gives an op its operands' bytes, if they are all dequantized."""

    def is_coded(y: Node) -> bool:
        is_moved = y.op in ("Reshape", "Transpose")
        return is_coded(y.inputs[0]) if is_moved else y.op == "DequantizeLinear"

    takes_bytes = x.op in ("Conv", "MatMul", "Add") and all(map(is_coded, x.inputs[:2]))
    return DType.i8 if takes_bytes or x.op.endswith("Integer") else DType.of(x.dtype)


def _usual(x: Node) -> tuple[int, ...]:
    return tuple(map(sizes.estimate, x.dims))


def _folded(x: Node) -> tuple[int, ...]:
    """The steps of a product."""
    if "Conv" in x.op:
        return _usual(x.inputs[3 if x.op == "QLinearConv" else 1])[1:]
    return _usual(x.inputs[0])[-1:] if x.op.startswith("MatMul") else ()
