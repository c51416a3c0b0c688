"""Convolutions, pools, norms and softmax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import deciding, neural
from eqsat.arrays.neural import Sliding, in_f32, widened
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import position
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.elementwise import clip
from eqsat.formats.onnx.ops.movement import reshaped
from eqsat.formats.onnx.ops.reductions import gemm, hardmax
from eqsat.formats.onnx.registry import OPS, STANDARD, Node, microsoft, op
from eqsat.formats.onnx.tensors import dtype_of
from eqsat.ir import sizes
from eqsat.ir.sizes import Shape, Size
from eqsat.support.errors import Error


def sliding_of(
    image: Shape,
    kernel: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    ceil_mode: int = 0,
) -> Sliding:
    ones = [1] * len(kernel)
    if len(image) != len(kernel):
        raise Error(f"a kernel of shape {tuple(kernel)} does not fit an image of shape {image}")
    if auto_pad not in ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise Error(f"auto_pad cannot be {auto_pad!r}")
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * len(ones)
    low, high = pads[: len(ones)], pads[len(ones) :]
    sliding = Sliding(strides or ones, dilations or ones, low, high, bool(ceil_mode))
    if not auto_pad.startswith("SAME"):
        return sliding
    each = zip(image, sliding.strides, sliding.spans(tuple(kernel)))
    totals = [deciding.greatest((sizes.ceildiv(n, s) - 1) * s + k - n, 0) for n, s, k in each]
    return _halved(sliding._replace(ceil_mode=False), totals, auto_pad == "SAME_UPPER")


def _halved(sliding: Sliding, totals: Sequence[Size], more_after: bool) -> Sliding:
    low = [n // 2 if more_after else n - n // 2 for n in totals]
    return sliding._replace(low=low, high=[n - a for n, a in zip(totals, low)])


@op("Conv")
def conv(
    x: Any, w: Any, bias: Any = None, *, group: int = 1, kernel_shape: Any = (), **window: Any
) -> Any:
    return neural.convolution(x, w, bias, sliding_of(x.dims[2:], w.dims[2:], **window), group)


@op("ConvTranspose")
def _conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[Size] = (),
    **window: Any,
) -> Any:
    image, extra = x.dims[2:], output_padding or [0] * (x.ndim - 2)
    sliding = sliding_of(image, w.dims[2:], **window)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [n * s for n, s in zip(image, sliding.strides)]
    if output_shape:
        each = zip(image, sliding.strides, sliding.spans(w.dims[2:]), extra)
        whole = [(n - 1) * s + k + e for n, s, k, e in each]
        totals = [n - m for n, m in zip(whole, output_shape[-len(image) :], strict=True)]
        cuts = _halved(sliding, [deciding.greatest(n, 0) for n in totals], auto_pad == "SAME_UPPER")
        sliding = cuts._replace(high=[n - a for n, a in zip(totals, cuts.low)])
    high = [n - e for n, e in zip(sliding.high, extra, strict=True)]
    return neural.transposed_convolution(x, w, bias, sliding._replace(high=high), group)


def _activated(y: Any, activation: str, parameters: Sequence[float]) -> Any:
    if activation == "Clip":
        return clip(y, *parameters)
    return OPS[STANDARD, activation or "Identity"](y, **dict(zip(("alpha", "beta"), parameters)))


@microsoft("FusedConv")
def _fused_conv(
    x: Any,
    w: Any,
    bias: Any = None,
    skip: Any = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Any:
    y = conv(x, w, bias, **window)
    return _activated(y if skip is None else y + skip, activation, activation_params)


@microsoft("FusedGemm")
def _fused_gemm(*xs: Any, activation: str = "", **attributes: Any) -> Any:
    own = [name for name in attributes if name.startswith("activation_")]
    named = {name.removeprefix("activation_"): attributes.pop(name) for name in own}
    return OPS[STANDARD, activation or "Identity"](gemm(*xs, **attributes), **named)


@microsoft("NhwcConv")
def _channels_last_conv(x: Any, w: Any, bias: Any = None, **attributes: Any) -> Any:
    y = conv(np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), bias, **attributes)
    return np.moveaxis(y, 1, -1)


@op("MaxPool")
def _max_pool(
    x: Any, *, kernel_shape: Sequence[int], storage_order: int = 0, node: Node, **window: Any
) -> Any:
    sliding = sliding_of(x.dims[2:], kernel_shape, **window)
    y = neural.max_pool(x, kernel_shape, sliding)
    if node.outputs < 2:
        return y
    at, image = neural.max_pool_indices(x, kernel_shape, sliding), x.dims[2:]
    if storage_order:
        digits = (
            at // number(s) % number(n) for s, n in zip(sizes.row_major_strides(image), image)
        )
        at = sum(d * number(sizes.product(image[:k])) for k, d in enumerate(digits))
    plane = position(y.dims, 0) * x.shape[1] + position(y.dims, 1)
    return y, at + plane * number(sizes.product(image))


@op("AveragePool")
def average_pool(
    x: Any, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **window: Any
) -> Any:
    sliding = sliding_of(x.dims[2:], kernel_shape, **window)
    return neural.average_pool(x, kernel_shape, sliding, bool(count_include_pad))


@op("LpPool")
@in_f32
def _lp_pool(x: Any, *, kernel_shape: Sequence[int], p: float = 2, **window: Any) -> Any:
    sliding = sliding_of(x.dims[2:], kernel_shape, **window)
    return neural.sum_pool(abs(x) ** float(p), kernel_shape, sliding) ** (1 / p)


@op("GlobalAveragePool")
@in_f32
def global_average_pool(x: Any) -> Any:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@op("GlobalMaxPool")
@in_f32
def _global_max_pool(x: Any) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@op("GlobalLpPool")
@in_f32
def _global_lp_pool(x: Any, *, p: float = 2) -> Any:
    return (abs(x) ** float(p)).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)


def along_rows(function: Callable[..., Any], x: Any, *, axis: int | None = None, node: Node) -> Any:
    """Before opset 13, a row is all the axes from `axis` on."""
    if node.version >= 13:
        return function(x, -1 if axis is None else axis)
    first = normalize_axis_index(1 if axis is None else axis, x.ndim)
    return reshaped(function(reshaped(x, (*x.dims[:first], -1)), -1), x.dims)


op("Softmax")(partial(along_rows, neural.softmax))
op("LogSoftmax")(partial(along_rows, neural.log_softmax))
op("Hardmax")(partial(along_rows, hardmax))


@op("BatchNormalization")
def _batch_normalization(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    if not spatial:  # Each position has statistics of its own.
        flat = (reshaped(y, [-1]) for y in (mean, variance, scale, bias))
        return reshaped(neural.batch_norm(reshaped(x, [x.dims[0], -1]), *flat, epsilon), x.dims)
    if not training_mode:
        return neural.batch_norm(x, mean, variance, scale, bias, epsilon)
    axes = (0, *range(2, x.ndim))
    now = widened(x).mean(axes), widened(x).var(axes)
    running = (
        (widened(old) * momentum + new * (1 - momentum)).astype(old.dtype)
        for old, new in zip((mean, variance), now)
    )
    return neural.batch_norm(x, *now, scale, bias, epsilon), *running


@op("InstanceNormalization")
def _instance_normalization(x: Any, scale: Any, bias: Any, *, epsilon: float = 1e-5) -> Any:
    affine = (neural.per_channel(y, x) for y in (scale, bias))
    return neural.layer_norm(x, range(2, x.ndim), *affine, epsilon)


@op("GroupNormalization")
def _group_normalization(
    x: Any, scale: Any, bias: Any, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    # In opset 18, each group has one scale and one bias.
    affine = (neural.repeated(y, 0, x.dims[1] // y.dims[0]) for y in (scale, bias))
    return neural.group_norm(x, num_groups, *affine, epsilon)


@microsoft("GroupNorm", "SkipGroupNorm")
def _group_norm(
    x: Any,
    scale: Any,
    bias: Any,
    skip: Any = None,
    skip_bias: Any = None,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Any:
    if skip is not None:
        x = x + (skip[:, None, None] if skip.ndim == 2 else skip)
        x = x if skip_bias is None else x + skip_bias
    channels = -1 if channels_last else 1
    y = neural.group_norm(np.moveaxis(widened(x), channels, 1), groups, scale, bias, epsilon)
    return np.moveaxis(neural.silu(y) if activation else y, 1, channels).astype(x.dtype), x


def _last_axes(x: Any, axis: int) -> range:
    return range(normalize_axis_index(axis, x.ndim), x.ndim)


@op("LayerNormalization")
def _layer_normalization(
    x: Any,
    scale: Any,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Any:
    y = neural.layer_norm(x, _last_axes(x, axis), scale, bias, epsilon)
    statistics = (
        neural.standardized(x, _last_axes(x, axis), epsilon)[1:] if node.outputs > 1 else ()
    )
    return y, *(z.astype(dtype_of(stash_type)) for z in statistics)


@op("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_normalization(
    x: Any, scale: Any, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return neural.rms_norm(widened(x), _last_axes(x, axis), scale, epsilon).astype(scale.dtype)


@op("LpNormalization")
@in_f32
def _lp_normalization(x: Any, *, axis: int = -1, p: int = 2) -> Any:
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    return where(norm == 0, 0, x / norm)


@op("LRN")
@in_f32
def _lrn(x: Any, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    sliding = Sliding([1], [1], [(size - 1) // 2], [size // 2])
    sums = np.moveaxis(neural.sum_pool(np.moveaxis(x * x, 1, -1), [size], sliding), -1, 1)
    return x / (bias + alpha / size * sums) ** beta
