"""The whole layers that ONNX Runtime's dynamic quantization makes of a fused or recurrent model."""

from __future__ import annotations

from typing import Any

import numpy as np

from eqsat.formats.onnx.ops.movement import pieces
from eqsat.formats.onnx.ops.recurrent import Weights, lstm
from eqsat.formats.onnx.ops.transformers import embed_layer_norm, self_attention
from eqsat.formats.onnx.quantized import dequantized, dynamic_product, scaled_product
from eqsat.formats.onnx.registry import microsoft


@microsoft("QAttention")
def _attention(
    x: Any,
    weights: Any,
    bias: Any,
    x_scale: Any,
    scale: Any,
    mask: Any = None,
    x_zero: Any = None,
    zero: Any = None,
    past: Any = None,
    **options: Any,
) -> Any:
    projected = scaled_product(x, weights, x_scale, scale, x_zero, zero, bias)
    return self_attention(pieces(projected, 2, (weights.dims[1] // 3,) * 3), mask, past, **options)


@microsoft("QEmbedLayerNormalization")
def _embed_layer_norm(ids: Any, segment_ids: Any, *rest: Any, epsilon: float = 1e-12) -> Any:
    each = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    tables = (None if parts[0] is None else dequantized(*parts) for parts in each)
    inputs = [ids, segment_ids, *tables, rest[5]]
    return embed_layer_norm(*inputs, epsilon=epsilon)[:2]


class _Quantized(Weights):
    """By direction, input and gate. What they multiply is quantized anew each time."""

    def __init__(self, values: Any, scales: Any, zeros: Any) -> None:
        super().__init__(np.swapaxes(values, 1, 2))
        self._parts = values, scales, zeros

    def times(self, side: int, x: Any, rows: slice = slice(None)) -> Any:
        return dynamic_product(x, *(part[side] for part in self._parts))[..., rows]


@microsoft("DynamicQuantizeLSTM")
def _lstm(x: Any, w: Any, r: Any, *rest: Any, **attributes: Any) -> Any:
    return lstm(x, _Quantized(w, *rest[5:7]), _Quantized(r, *rest[7:]), *rest[:5], **attributes)
