"""Writes the step between a complex argument or result and its pairs of reals."""

from __future__ import annotations

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.ir.program import Port


def convert_complex(block: Block, value: Value, port: Port) -> Value:
    """`value` as the type of `port`. One of the two is complex."""
    real, rank, inner = port.type.dtype, len(port.type.shape) - 1, block.nested()
    of, at = f"complex<{real}>", [inner.emit(f"linalg.index {k} : index") for k in range(rank)]

    def read(*last: str) -> str:
        return inner.emit(
            f"tensor.extract {value.name}{syntax.listed([*at, *last])} : {value.type}"
        )

    if port.complex:
        parts = read(block.size(0)), read(block.size(1))
        result = inner.typed(f"complex.create {', '.join(parts)} :", of)
    else:
        re, im = (inner.emit(f"complex.{part} {read()} : {of}") for part in ("re", "im"))
        which = inner.emit(f"linalg.index {rank} : index")
        is_first = inner.emit(f"arith.cmpi eq, {which}, {block.size(0)} : index")
        result = inner.typed(f"arith.select {is_first}, {re}, {im} :", str(real))
    dims = [
        block.emit(f"tensor.dim {value.name}, {block.size(axis)} : {value.type}")
        for axis, n in enumerate(port.shape)
        if not isinstance(n, int)
    ]
    out, loops = block.typed(f"tensor.empty({', '.join(dims)}) :", str(port)), len(port.shape)
    names = ", ".join(f"d{k}" for k in range(loops))
    return block.typed(
        f"linalg.generic {{indexing_maps = [affine_map<({names}) -> ({names})>], "
        f"iterator_types = {syntax.listed([syntax.quoted('parallel')] * loops)}}} outs({out}) {{\n"
        f"^bb0({inner.fresh()}: {result.type}):\n{inner}\nlinalg.yield {result}\n}} ->",
        out.type,
    )
