"""The ops that are read directly. onnx expands the others that it defines as functions."""

# Each of these registers its ops.
from eqsat.formats.onnx.ops import (
    draws,
    elementwise,
    flow,
    indexing,
    layers,
    movement,
    recurrent,
    reductions,
    sampling,
    selections,
    sequences,
    signals,
    transformers,
)

__all__ = [
    "draws",
    "elementwise",
    "flow",
    "indexing",
    "layers",
    "movement",
    "recurrent",
    "reductions",
    "sampling",
    "selections",
    "sequences",
    "signals",
    "transformers",
]
