"""The writers that need an extra. Each loads its library when it is used."""

from __future__ import annotations

from typing import Any

from eqsat.ir.program import Program
from eqsat.support.errors import import_extra


def onnx(program: Program) -> Any:
    import_extra("onnx", "onnx")
    from eqsat.export.onnx.model import write

    return write(program)


def stablehlo(program: Program) -> str:
    import_extra("jax", "jax")
    from eqsat.export.stablehlo import write

    return write(program)
