"""The layers of neural networks on traced arrays, for the readers of every framework.

Images have their batch axis first, then their channels, then any number of spatial axes. Sizes may
be symbolic. A layer of several steps works on 16-bit floats in f32, and rounds once.
"""

from eqsat.arrays.neural.attention import attention, attention_weights, grouped_product, rotated
from eqsat.arrays.neural.convolutions import convolution, transposed_convolution
from eqsat.arrays.neural.norms import (
    batch_norm,
    group_norm,
    layer_norm,
    log_softmax,
    per_channel,
    rms_norm,
    softmax,
    standardized,
)
from eqsat.arrays.neural.pooling import (
    average_pool,
    max_pool,
    max_pool_indices,
    pool_counts,
    sum_pool,
)
from eqsat.arrays.neural.resampling import KERNELS, interpolated, repeated, taken
from eqsat.arrays.neural.scalars import (
    applied,
    erf,
    gelu,
    in_f32,
    relu,
    sigmoid,
    silu,
    softplus,
    widened,
)
from eqsat.arrays.neural.windows import Sliding, padded, patches

__all__ = [
    "KERNELS",
    "Sliding",
    "applied",
    "attention",
    "attention_weights",
    "average_pool",
    "batch_norm",
    "convolution",
    "erf",
    "gelu",
    "group_norm",
    "grouped_product",
    "in_f32",
    "interpolated",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "max_pool_indices",
    "padded",
    "patches",
    "per_channel",
    "pool_counts",
    "relu",
    "repeated",
    "rms_norm",
    "rotated",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "standardized",
    "sum_pool",
    "taken",
    "transposed_convolution",
    "widened",
]
