"""Replaces the ops that lower to other ops."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir.tensor import Tensor, rewrite


def expanded(roots: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    """Maps each tensor under `roots` to its equal in which no op has an `expand` to call."""

    def lowered(x: Tensor) -> Tensor:
        if x.lowering != "ops":
            return x
        spelled = x.expand()
        return expanded([spelled])[spelled]

    return rewrite(roots, lowered)
