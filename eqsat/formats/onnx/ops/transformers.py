"""The fused attention and norms of the domain `com.microsoft`, as ONNX Runtime's CPU has them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays import deciding, neural
from eqsat.arrays.neural import widened
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import INT64, position
from eqsat.arrays.scatter import scattered
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.indexing import from_start, gather
from eqsat.formats.onnx.ops.movement import part, pieces, reshaped
from eqsat.formats.onnx.registry import microsoft
from eqsat.formats.onnx.sizing import one_size
from eqsat.ir import sizes
from eqsat.support.errors import Error


def _sum(x: Any, *others: Any) -> Any:
    return sum((widened(y) for y in others if y is not None), widened(x))


@microsoft("SkipLayerNormalization")
def _skip_layer_norm(
    x: Any, skip: Any, scale: Any, shift: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> Any:
    total = _sum(x, skip, bias)
    _, mean, inverse = neural.standardized(total, [-1], epsilon)
    y = neural.layer_norm(total, [-1], scale, shift, epsilon)
    return y.astype(x.dtype), mean, inverse, total.astype(x.dtype)


@microsoft("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    x: Any, skip: Any, scale: Any, bias: Any = None, *, epsilon: float = 1e-12
) -> Any:
    total = _sum(x, skip, bias)
    inverse = neural.applied("rsqrt", (total * total).mean(-1, keepdims=True) + epsilon)
    y = neural.rms_norm(total, [-1], scale, epsilon)
    return y.astype(x.dtype), np.zeros_like(inverse), inverse, total.astype(x.dtype)


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    ids: Any,
    segment_ids: Any,
    words: Any,
    places: Any,
    segments: Any,
    scale: Any,
    shift: Any,
    mask: Any = None,
    place_ids: Any = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    place_ids = position(ids.dims[1:], 0) if place_ids is None else place_ids
    pairs = (words, ids), (places, place_ids), (segments, segment_ids)
    total = _sum(*(gather(table, at) for table, at in pairs if at is not None))
    lengths = (np.zeros_like(ids) if mask is None else mask == 1).sum(1, np.int32)
    y = neural.layer_norm(total, [-1], scale, shift, epsilon)
    return y.astype(words.dtype), lengths, total.astype(words.dtype)


def _heads(x: Any, count: int) -> Any:
    """From batch, position and feature to batch, head, position and feature."""
    return reshaped(x, (*x.dims[:2], count, x.dims[2] // count)).swapaxes(1, 2)


def _joined(x: Any) -> Any:
    batch, heads, length, size = x.dims
    return reshaped(x.swapaxes(1, 2), (batch, length, heads * size))


def _turned(x: Any, at: Any, cos: Any, sin: Any, interleaved: int) -> Any:
    """`at` is by batch and position."""
    return neural.rotated(x, *(gather(t, at)[:, None] for t in (cos, sin)), bool(interleaved))


@microsoft("RotaryEmbedding")
def _rotary_embedding(
    x: Any,
    at: Any,
    cos: Any,
    sin: Any,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Any:
    """`scale` has gone into the tables, and a packed batch is one long sequence."""
    y = x if x.ndim == 4 else _heads(x, num_heads or x.dims[2] // (2 * cos.dims[1]))
    if sizes.product(at.dims) == 1:  # It is the first position.
        at = at.reshape(1, 1) + position((1, y.dims[2]), 1)
    cos, sin = (table[:, : rotary_embedding_dim // 2 or None] for table in (cos, sin))
    y = _turned(y, at, cos, sin, interleaved)
    return y if x.ndim == 4 else _joined(y)


def _is_key(mask: Any, batch: Any, count: Any) -> Any:
    """Which keys count, by batch, head, query and key."""
    if mask.ndim > 1:
        if mask.ndim > 3:
            raise Error("a mask of four axes is not supported")
        return (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    at, mask = position((count,), 0), mask[:, None, None, None]
    if mask.dims[0] == 2 * batch:  # The ends, and then the starts.
        ends, starts = pieces(mask, 0, (batch, batch))
        return (at < ends) & (at >= starts)
    return at < pieces(mask, 0, (batch,))[0]


def _attended(
    q: Any,
    k: Any,
    v: Any,
    mask: Any,
    bias: Any,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> Any:
    scores = widened(q) @ widened(k).mT * (scale or q.shape[-1] ** -0.5)
    scores = scores if bias is None else scores + widened(bias)
    if mask is not None:
        penalty = np.float32(mask_filter_value)
        scores = scores + where(_is_key(mask, q.dims[0], k.dims[2]), 0, penalty)
    if unidirectional:
        row, column = (position(scores.dims[2:], axis) for axis in (0, 1))
        scores = where(column <= row + number(k.dims[2] - q.dims[2]), scores, -np.inf)
    return _joined(neural.softmax(scores) @ widened(v)).astype(q.dtype)


@microsoft("Attention")
def _attention(
    x: Any,
    weights: Any,
    bias: Any = None,
    mask: Any = None,
    past: Any = None,
    score_bias: Any = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **options: Any,
) -> Any:
    lengths = tuple(qkv_hidden_sizes) or (weights.dims[1] // 3,) * 3
    biases = [None] * 3 if bias is None else pieces(bias, 0, lengths)
    each = zip(pieces(weights, 1, lengths), biases)
    projected = [_sum(widened(x) @ widened(w), b).astype(x.dtype) for w, b in each]
    return self_attention(projected, mask, past, score_bias, **options)


def self_attention(
    projected: Sequence[Any],
    mask: Any,
    past: Any,
    score_bias: Any = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> Any:
    if do_rotary or past_present_share_buffer:
        raise Error("do_rotary and past_present_share_buffer are not supported")
    q, k, v = (_heads(x, num_heads) for x in projected)
    if past is not None:
        k, v = np.concatenate([past[0], k], 2), np.concatenate([past[1], v], 2)
    y = _attended(q, k, v, mask, score_bias, **options)
    return (y, np.stack([k, v])) if k.dims == v.dims else y


@microsoft("MultiHeadAttention")
def _multi_head_attention(
    q: Any,
    k: Any = None,
    v: Any = None,
    bias: Any = None,
    mask: Any = None,
    score_bias: Any = None,
    past_k: Any = None,
    past_v: Any = None,
    *,
    num_heads: int,
    **options: Any,
) -> Any:
    if q.ndim == 5:
        q, k, v = (_joined(q[:, :, :, n].swapaxes(1, 2)) for n in range(3))
    elif k.ndim == 5:
        k, v = (_joined(k[:, :, :, n].swapaxes(1, 2)) for n in range(2))
    if bias is not None:
        biases = pieces(bias, 0, (q.dims[2], q.dims[2], bias.dims[0] - 2 * q.dims[2]))
        q, k, v = (x + b if x.ndim == 3 else x for x, b in zip((q, k, v), biases))
    q, k, v = (_heads(x, num_heads) if x.ndim == 3 else x for x in (q, k, v))
    if past_k is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    return _attended(q, k, v, mask, score_bias, **options), k, v


@microsoft("GroupQueryAttention")
def _group_query_attention(
    q: Any,
    k: Any,
    v: Any,
    past_k: Any,
    past_v: Any,
    lasts: Any,
    total: Any,
    cos: Any = None,
    sin: Any = None,
    position_ids: Any = None,
    score_bias: Any = None,
    sinks: Any = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> Any:
    """`lasts` has the position of each sequence's last token. A first prompt is padded after it."""
    if k is None:
        counts = num_heads, kv_num_heads, kv_num_heads
        q, k, v = pieces(_heads(q, sum(counts)), 1, counts)
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    (batch, _, count, _), length = q.dims, one_size(total)
    lasts = reshaped(lasts, (batch, 1)).astype(INT64)
    at = np.maximum(lasts + 1 - number(count), 0) + position((batch, count), 1)
    if do_rotary:
        angles = at if position_ids is None else position_ids
        q, k = (_turned(x, angles, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = (_stored(past, x, at, length) for past, x in ((past_k, k), (past_v, v)))
    keys, row = position((length,), 0), at[:, None, :, None]
    last = lasts[..., None, None]
    is_seen = keys <= (np.minimum(row, last) if causal else last)
    is_seen = is_seen & (keys > row - local_window_size) if local_window_size >= 0 else is_seen
    own_k, own_v = (widened(part(x, 2, 0, length)) for x in (k, v))
    scores = neural.grouped_product(widened(q), own_k.mT) * (scale or q.shape[-1] ** -0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    scores = where(is_seen, _sum(scores, score_bias), -np.inf)
    if sinks is not None or smooth_softmax == 1:  # One more key, whose value is 0.
        sink = np.zeros_like(scores, shape=[num_heads]) if sinks is None else widened(sinks)
        column = np.broadcast_to(sink[:, None, None], (*scores.shape[:3], 1))
        scores = np.concatenate([scores, column], 3)
    weights = part(neural.softmax(scores, safe=True), 3, 0, length)
    return _joined(neural.grouped_product(weights, own_v)).astype(q.dtype), k, v


def _stored(past: Any, new: Any, at: Any, length: sizes.Size) -> Any:
    """The cache, grown to `length` if it is shorter, with the new rows at their positions."""
    past = part(new, 2, 0, 0) if past is None else past
    cache = neural.padded(past, [0, 0], [deciding.greatest(length - past.dims[2], 0), 0])
    indices = {0: position(at.dims, 0), 2: from_start(at, length)}
    return scattered(cache, indices, new.swapaxes(1, 2))
