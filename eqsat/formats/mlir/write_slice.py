"""Writes slices and inserts, within the bounds that MLIR sets on empty ones too."""

from __future__ import annotations

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, Span
from eqsat.ir.sizes import Shape, Size


def extract_slice(block: Block, source: Value, box: Box, shape: Shape, result: str) -> Value:
    """The `box` of a tensor of this `shape`."""
    text = f"{source.name}{_spelled(block, box, shape)} : {source.type} to"
    return block.typed(f"tensor.extract_slice {text}", result)


def insert_slice(block: Block, source: Value, dest: Value, box: Box, shape: Shape) -> Value:
    """`source` at the `box` of a tensor of this `shape`."""
    text = f"{source.name} into {dest.name}{_spelled(block, box, shape)} : {source.type} into"
    return block.typed(f"tensor.insert_slice {text}", dest.type)


def parallel_insert_slice(block: Block, source: Value, dest: Value, box: Box, shape: Shape) -> str:
    text = f"{source.name} into {dest.name}{_spelled(block, box, shape)} : {source.type} into"
    return f"tensor.parallel_insert_slice {text} {dest.type}"


def _spelled(block: Block, box: Box, shape: Shape) -> str:
    starts = syntax.listed(_start(block, span, extent) for span, extent in zip(box, shape))
    return f"{starts} {block.mixed(box.shape)} {block.mixed([span.step for span in box])}"


def _start(block: Block, span: Span, extent: Size) -> int | str:
    start = span.start
    if span.step != 1 and not sizes.at_most(start, extent):
        start *= sizes.minimum(span.size, 1)  # An empty span may not start past the end.
    # The verifier refuses a literal start at the very end, though not a value that equals it.
    if isinstance(start, int) and (not isinstance(extent, int) or start < extent):
        return start
    return block.size(start)
