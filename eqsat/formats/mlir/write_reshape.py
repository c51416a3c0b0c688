"""Writes a `Reshape` as the collapse and expand that MLIR has."""

from __future__ import annotations

from itertools import pairwise

from eqsat.formats.mlir import syntax
from eqsat.formats.mlir.block import Block, Value
from eqsat.ir import sizes
from eqsat.ir.attributes import unit_axes
from eqsat.ir.reshapes import groups
from eqsat.ir.sizes import Shape
from eqsat.ir.types import DType


def reshape(block: Block, value: Value, before: Shape, after: Shape, dtype: DType) -> Value:
    """A collapse, an expand, or one and then the other."""
    merged, split = _reassociation(before, after)
    result = syntax.tensor_type(after, dtype)
    if len(merged) < len(before):
        text = f"tensor.collapse_shape {value.name} {merged} : {value.type} into"
        value = block.typed(text, _collapsed_type(before, merged, dtype))
    if len(split) < len(after):
        value = block.cast(value, _collapsed_type(after, split, dtype))
        text = f"{value.name} {split} output_shape {block.mixed(after)} : {value.type} into"
        value = block.typed(f"tensor.expand_shape {text}", result)
    return block.cast(value, result)


def _collapsed_type(shape: Shape, runs: list[list[int]], dtype: DType) -> str:
    """MLIR takes a run of axes to be dynamic if any is, even beside a zero."""
    dynamic = sizes.symbol("?").expr
    parts = ([shape[axis] for axis in run] for run in runs)
    dims = (sizes.product(ns) if all(isinstance(n, int) for n in ns) else dynamic for ns in parts)
    return syntax.tensor_type(tuple(dims), dtype)


def _reassociation(before: Shape, after: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Runs of axes on each side that hold the same elements, with unit axes attached."""
    if not before or not after:
        return [], []
    if len(unit_axes(before)) == len(before) or 0 in before:
        found = [(0, 0)]
    else:
        found = [(g.before[0], g.after[0]) for g in groups(before, after) if g.before and g.after]
    cuts = [(0, 0)]
    for i, j in [*found[1:], (len(before), len(after))]:
        # Unit axes that both sides have before the next group stay axes of their own.
        spare = 0
        while (
            min(i - cuts[-1][0], j - cuts[-1][1]) > spare + 1
            and before[i - spare - 1] == after[j - spare - 1] == 1
        ):
            spare += 1
        while min(i - cuts[-1][0], j - cuts[-1][1]) > spare + 1 and (
            before[cuts[-1][0]] == after[cuts[-1][1]] == 1
        ):
            cuts.append((cuts[-1][0] + 1, cuts[-1][1] + 1))
        cuts += [(i - k, j - k) for k in range(spare, -1, -1)]
    runs = list(pairwise(cuts))
    return [list(range(a[0], b[0])) for a, b in runs], [list(range(a[1], b[1])) for a, b in runs]
