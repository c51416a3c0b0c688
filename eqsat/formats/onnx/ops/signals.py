"""Fourier transforms. A complex number is a last axis of two."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays import neural
from eqsat.arrays.complexes import unpacked
from eqsat.arrays.neural import in_f32
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import position
from eqsat.formats.onnx.registry import Node, op
from eqsat.formats.onnx.sizing import integers, one_size
from eqsat.formats.onnx.tensors import dtype_of


def _transformed(x: Any, length: Any, axis: int, inverse: int, onesided: int) -> Any:
    z = x[..., 0] if x.dims[-1] == 1 else unpacked(x)
    if inverse and onesided:
        return np.fft.irfft(z, length, axis)[..., None].astype(x.dtype)
    y = (np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(z, length, axis)
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


@op("DFT")
@in_f32
def _dft(
    x: Any, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, node: Node
) -> Any:
    [along] = integers(axis, "axis") or [-2 if node.version >= 20 else 1]
    count = None if length is None else number(one_size(length))
    return _transformed(x, count, normalize_axis_index(along, x.ndim), inverse, onesided)


@op("STFT")
def _stft(x: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int = 1) -> Any:
    """In f32, the weak bins of a flat frame cancel to 0, and vocoders divide by them."""
    dtype, x = x.dtype, x.astype(np.float64)
    size = window.dims[0] if length is None else one_size(length)
    sliding = neural.Sliding(integers(step, "frame_step"), [1], [0], [0])
    frames = neural.patches(x.mT if x.ndim == 3 else x[:, None], [size], sliding)
    frames = frames if window is None else frames * window.astype(x.dtype)
    return _transformed(np.moveaxis(frames, 1, -1), None, 2, 0, onesided).astype(dtype)


@op("MelWeightMatrix")
def _mel_weight_matrix(*inputs: Any, output_datatype: int = 1) -> Any:
    columns, rows = one_size(inputs[0]), one_size(inputs[1]) // 2 + 1
    count, length, rate, low, high = (x.reshape(()).astype(np.float64) for x in inputs)
    first, last = (2595 * np.log10(1 + hertz / 700) for hertz in (low, high))
    mels = first + position((columns + 2,), 0) * (last - first) / (count + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = position((rows, 1), 0)
    rising = (bins - left) / np.maximum(peak - left, 1)
    falling = (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.minimum(rising, falling), 0))
    return weights.astype(dtype_of(output_datatype))
