"""What each ATen op computes, on traced arrays."""

# Each of these registers the ops that it reads.
from eqsat.frontends.pytorch.ops import (
    gamma,
    indexing,
    layers,
    movement,
    pointwise,
    reductions,
    windows,
)
from eqsat.frontends.pytorch.ops.table import Like, reader_of

__all__ = [
    "Like",
    "gamma",
    "indexing",
    "layers",
    "movement",
    "pointwise",
    "reader_of",
    "reductions",
    "windows",
]
