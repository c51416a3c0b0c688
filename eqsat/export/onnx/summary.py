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
        OpSummary(x.op, DType.of(x.dtype), _usual(x), _folded(x), tuple(map(_usual, x.inputs)), ())
        for x in order
        if not x.is_fixed and x.op not in ("Input", "Result")
    ]


def _usual(x: Node) -> tuple[int, ...]:
    return tuple(map(sizes.estimate, x.dims))


def _folded(x: Node) -> tuple[int, ...]:
    """The steps of a product."""
    if x.op.startswith("Conv"):
        return _usual(x.inputs[1])[1:]
    return _usual(x.inputs[0])[-1:] if x.op.startswith("MatMul") else ()
