"""An op that has no reader, in terms of simpler ones: mostly by PyTorch's own decompositions."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

_aten = torch.ops.aten


def has_decomposition(op: Any) -> bool:
    return op in _table()


def decomposed(node: Node) -> Any:
    """A graph from the node's inputs to its value, or None."""
    if "decomposed" not in node.meta:
        node.meta["decomposed"] = _traced(node) if has_decomposition(node.target) else None
    return node.meta["decomposed"] and node.meta["decomposed"].graph


def _traced(node: Node) -> Any:
    def call(*inputs: Any) -> Any:
        given = dict(zip(node.all_input_nodes, inputs))
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        args = [list(x) if isinstance(x, list) else x for x in args]  # A graph's are immutable.
        result = _table()[node.target](*args, **kwargs)
        if result is NotImplemented:
            return node.target(*args, **kwargs)
        return list(result) if isinstance(result, tuple) else result

    with torch._guards.TracingContext.get().fake_mode, enable_python_dispatcher():
        module = make_fx(call)(*(x.meta["val"] for x in node.all_input_nodes))
    for inner in module.graph.nodes:
        inner.meta["is_inner"] = True
    return module


@cache
def _table() -> dict[Any, Any]:
    return {
        **decomposition_table,
        # nn.MultiheadAttention and nn.TransformerEncoderLayer take these shortcuts in inference.
        _aten._native_multi_head_attention.default: _attention,
        _aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    }


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    scores = (q * (width // heads) ** -0.5) @ k.mT
    if mask is not None:
        is_padding = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    output = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return output, (weights.mean(1) if average_weights else weights) if need_weights else None


def _encoder_layer(x: Any, *args: Any) -> Any:
    use_gelu, norm_first, epsilon = args[6:9]
    norm1, norm2, up, down = (args[k : k + 2] for k in range(9, 17, 2))
    mask, mask_type = (*args[17:], None, None)[:2]
    attention: list[Any] = [*args[:6], mask, False, False, mask_type]

    def attend(x: Any) -> Any:
        return _attention(x, x, x, *attention)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    def normalized(x: Any, affine: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], *affine, epsilon)

    for block, affine in (attend, norm1), (feed_forward, norm2):
        x = x + block(normalized(x, affine)) if norm_first else normalized(x + block(x), affine)
    return x
