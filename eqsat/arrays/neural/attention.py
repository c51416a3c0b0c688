"""Scaled dot-product attention. The last three axes are heads, positions and features."""

from __future__ import annotations

from typing import Any

import numpy as np

from eqsat.arrays.neural.norms import softmax
from eqsat.arrays.neural.scalars import in_f32
from eqsat.arrays.operands import BOOL, position
from eqsat.arrays.ufuncs import where


def grouped_product(a: Any, b: Any) -> Any:
    """`a @ b`, where each head of `b` may serve several successive heads of `a`."""
    if min(a.ndim, b.ndim) < 3 or {a.dims[-3], 1} & {b.dims[-3]} or a.dims[-3] == 1:
        return a @ b
    *batch, heads, rows, inner = a.shape
    groups = b.shape[-3]
    product = a.reshape(*batch, groups, heads // groups, rows, inner) @ b[..., None, :, :]
    return product.reshape(*product.shape[:-4], heads, rows, b.shape[-1])


@in_f32
def attention_weights(
    q: Any,
    k: Any,
    mask: Any = None,
    *,
    causal: Any = None,
    scale: Any = None,
    softcap: float = 0,
) -> Any:
    """How much each query takes of each key. A query that sees none takes nothing.

    `mask` is added to the scores, or if it is boolean, says which count. With `causal`, query `i`
    sees the keys up to `i + causal`.
    """
    scores = grouped_product(q, k.mT) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    if mask is not None:
        scores = where(mask, scores, -np.inf) if mask.dtype == BOOL else scores + mask
    if causal is not None:
        row, column = (position(scores.dims[-2:], axis) for axis in (0, 1))
        scores = where(column <= row + causal, scores, -np.inf)
    return softmax(scores, safe=mask is not None or causal is not None)


@in_f32
def attention(q: Any, k: Any, v: Any, mask: Any = None, **options: Any) -> Any:
    """It takes the options of `attention_weights`."""
    return grouped_product(attention_weights(q, k, mask, **options), v)


@in_f32
def rotated(x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    """Rotary embedding of the first features of `x`, of which each angle turns a pair."""
    half = cos.shape[-1]
    head, rest = x[..., : 2 * half], x[..., 2 * half :]
    a, b = (head[..., ::2], head[..., 1::2]) if interleaved else np.split(head, [half], -1)
    pairs = np.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return np.concatenate([pairs.reshape(head.shape), rest], -1)
