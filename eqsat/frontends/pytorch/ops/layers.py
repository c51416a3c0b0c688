"""Products, norms and attention, with the gradients that PyTorch has ops for."""

from __future__ import annotations

from collections.abc import Sequence
from string import ascii_lowercase
from typing import Any

import numpy as np

from eqsat.arrays import neural
from eqsat.arrays.neural import widened
from eqsat.arrays.operands import position
from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.pointwise import scaled
from eqsat.frontends.pytorch.ops.table import Like, along, cast, reads
from eqsat.ir.attributes import omit


@reads("mm.default", "bmm.default", "mv", "dot", "vdot", "_int_mm")
def _product(out: Like, a: Any, b: Any) -> Any:
    return cast(a, out.working) @ cast(b, out.working)


def _plus(out: Like, x: Any, product: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a `beta` of 0, not even a NaN in `x` counts."""
    product = scaled(product, alpha)
    if type(beta) in (int, float):
        return product if beta == 0 else product + scaled(cast(x, out.working), beta)
    return where(cast(beta, bool), product + scaled(cast(x, out.working), beta), product)


@reads("addmm.default", "baddbmm.default", "addmv")
def _add_product(out: Like, x: Any, a: Any, b: Any, **factors: Any) -> Any:
    return _plus(out, x, _product(out, a, b), **factors)


@reads("addbmm")
def _addbmm(out: Like, x: Any, a: Any, b: Any, **factors: Any) -> Any:
    return _plus(out, x, _product(out, a, b).sum(0), **factors)


@reads("_trilinear")
def _trilinear(out: Like, *args: Any) -> Any:
    """Three operands, the unit axes that each gains, and the axes to sum over."""
    a, b, c = (np.expand_dims(cast(x, out.working), tuple(new)) for x, new in zip(args, args[3:6]))
    every = ascii_lowercase[: a.ndim]
    kept = "".join(omit(every, [axis % a.ndim for axis in args[6]]))
    return np.einsum(f"{every},{every},{every}->{kept}", a, b, c)


reads("_softmax")(lambda out, x, dim, _: neural.softmax(*along(cast(x, out.dtype), dim)))
reads("_log_softmax")(lambda out, x, dim, _: neural.log_softmax(*along(cast(x, out.dtype), dim)))


@reads("_safe_softmax")
def _safe_softmax(out: Like, x: Any, dim: int, dtype: Any = None) -> Any:
    return neural.softmax(*along(cast(x, out.dtype), dim), safe=True)


@reads("native_layer_norm")
def _layer_norm(_: Any, x: Any, shape: Sequence[Any], weight: Any, bias: Any, eps: float) -> Any:
    y, mean, scale = neural.standardized(x, range(x.ndim - len(shape), x.ndim), eps)
    y = y if weight is None else y * widened(weight)
    return y if bias is None else y + widened(bias), mean, scale


@reads("native_group_norm")
def _group_norm(
    _: Any,
    x: Any,
    weight: Any,
    bias: Any,
    batch: Any,
    channels: Any,
    __: Any,
    groups: int,
    eps: float,
) -> Any:
    grouped = x.reshape(batch, groups, channels // groups, *x.shape[2:])
    statistics = neural.standardized(grouped, range(2, grouped.ndim), eps)[1:]
    return neural.group_norm(x, groups, weight, bias, eps), *statistics


@reads("_native_batch_norm_legit_no_training")
def _batch_norm(
    outs: list[Like], x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: Any, eps: float
) -> Any:
    if 0 not in outs[1].dims:
        return NotImplemented
    return neural.batch_norm(x, mean, variance, weight, bias, eps), *(y.filled(0) for y in outs[1:])


def _scores(q: Any, k: Any, is_causal: bool, mask: Any, scale: Any) -> Any:
    scores = neural.grouped_product(q, k.mT) * scale
    scores = scores if mask is None else scores + widened(mask)
    row, column = (position(scores.dims[-2:], axis) for axis in (0, 1))
    return where(column <= row, scores, -np.inf) if is_causal else scores


@reads("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    _: Any,
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    """It also gives the log of each row's total, which is 0 where a query sees no key."""
    q, k, v = map(widened, (q, k, v))
    scores = _scores(q, k, is_causal, attn_mask, q.shape[-1] ** -0.5 if scale is None else scale)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    is_blind = peak == -np.inf
    peak = where(is_blind, 0, peak)
    terms = np.exp(scores - peak)
    total = where(is_blind, 1, terms.sum(-1, keepdims=True))
    return neural.grouped_product(terms / total, v), peak + np.log(total)


@reads("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    _: Any,
    grad: Any,
    q: Any,
    k: Any,
    v: Any,
    y: Any,
    log_total: Any,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    grad, q, k, v, y = map(widened, (grad, q, k, v, y))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    weights = np.exp(_scores(q, k, is_causal, attn_mask, scale) - log_total[..., None])
    of_weights = neural.grouped_product(grad, v.mT)
    of_scores = weights * (of_weights - (grad * y).sum(-1, keepdims=True)) * scale

    def by_group(x: Any) -> Any:
        """A head of keys serves several of queries."""
        batch, groups, *rest = k.shape[:2] + x.shape[2:]
        return x if x.dims[1] == k.dims[1] else x.reshape(batch, groups, -1, *rest).sum(2)

    of_q = neural.grouped_product(of_scores, k)
    return of_q, by_group(of_scores.mT @ q), by_group(weights.mT @ grad)


@reads("_pdist_forward")
def _pdist(out: Like, x: Any, p: float = 2) -> Any:
    return _cdist(out, x, x, p, None)[np.triu_indices(int(x.shape[0]), 1)]


@reads("_cdist_forward")
def _cdist(out: Like, a: Any, b: Any, p: float, compute_mode: Any) -> Any:
    gaps = abs(cast(a, out.working)[..., None, :] - cast(b, out.working)[..., None, :, :])
    return gaps.max(-1, initial=0) if p == np.inf else np.linalg.norm(gaps, p, -1)
