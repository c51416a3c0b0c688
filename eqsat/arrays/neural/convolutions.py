"""Convolutions along any number of axes, each a contraction of windows with weights."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.neural.norms import per_channel
from eqsat.arrays.neural.scalars import in_f32
from eqsat.arrays.neural.windows import Sliding, padded, patches
from eqsat.arrays.operands import window
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import require_same, respelled
from eqsat.arrays.traced import Traced
from eqsat.ir import sizes
from eqsat.ir.attributes import Einsum, replaced
from eqsat.ir.compute import Contract
from eqsat.ir.movement import Reshape
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import fill


@in_f32
def convolution(x: Any, weights: Any, bias: Any, sliding: Sliding, groups: int = 1) -> Any:
    """`weights` is by filter, channel within the group, and tap. `bias` may be None."""
    problem = _require_fit(x, weights, groups)
    filters, channels, *kernel = weights.dims
    x = Traced(respelled(x.tensor, replaced(x.dims, 1, groups * channels), problem), x.dtype)
    split = Traced(Reshape(weights.tensor, (groups, filters // groups, channels, *kernel)), x.dtype)
    windows = patches(x, weights.shape[2:], sliding)
    return _with_bias(_products(windows, split, ()), bias)


def _require_fit(x: Any, weights: Any, groups: int) -> str:
    problem = f"weights of shape {weights.dims} do not fit an image of shape {x.dims}"
    problem += f" in {groups} groups" * (groups != 1)
    if x.ndim != weights.ndim or x.ndim < 3 or groups < 1:
        raise Refused(problem)
    if x.dtype != weights.dtype:
        raise Refused(f"the image is of {x.dtype}, but the weights are of {weights.dtype}")
    require_same(weights.dims[0] % groups, 0, problem)
    return problem


def _with_bias(y: Any, bias: Any) -> Any:
    return y if bias is None else y + per_channel(bias, y)


def _products(windows: Any, weights: Any, phases: Shape) -> Any:
    """`weights` is by group, filter, channel, phase and tap. A place precedes its phase."""
    groups, filters, channels = weights.dims[:3]
    batch, rank = windows.dims[0], windows.ndim // 2 - 1
    counts = windows.dims[2 : 2 + rank]
    places, taps, turns = ([f"{name}{k}" for k in range(rank)] for name in "ptr")
    inner = list(chain(*zip(places, turns))) if phases else places
    extents = tuple(chain(*zip(counts, phases))) if phases else counts
    einsum = Einsum(
        [*"ngc", *places, *taps], [*"gfc", *turns[: len(phases)], *taps], [*"ngf", *inner]
    )
    split = Reshape(windows.tensor, replaced(windows.dims, 1, groups, channels))
    start = fill(0, split.dtype, (batch, groups, filters, *extents))
    sums = Contract(split, weights.tensor, start, einsum)
    return Traced(Reshape(sums, (batch, groups * filters, *extents)), windows.dtype)


@in_f32
def transposed_convolution(
    x: Any, weights: Any, bias: Any, sliding: Sliding, groups: int = 1
) -> Any:
    """`weights` is by channel, filter within the group, and tap.

    The pads of `sliding` are cut from the result, so a negative one lengthens it. Results that lie
    a stride apart take the same taps, so each such phase is an ordinary convolution.
    """
    problem = _require_fit(x, weights, groups)
    x = Traced(respelled(x.tensor, replaced(x.dims, 1, weights.dims[0]), problem), x.dtype)
    spans, (low, high) = sliding.spans(weights.dims[2:]), sliding.pads
    strides, lengths = list(sliding.strides), []
    for axis, (n, span, a, b) in enumerate(zip(x.dims[2:], spans, low, high)):
        lengths.append((n - 1) * strides[axis] + span - a - b)
        deciding.require(lengths[-1] - 1, f"nothing is left of an image of shape {x.dims}")
        if sliding.dilations[axis] > 1:
            x, strides[axis] = _spread(x, 2 + axis, strides[axis]), 1
    counts = tuple(sizes.ceildiv(a + n, s) for a, n, s in zip(low, lengths, strides))
    channels, filters, *kernel = weights.shape
    split = weights.reshape(groups, channels // groups, filters, *kernel).swapaxes(1, 2)
    phases = _phases(x, split, sliding._replace(strides=strides), counts, [])
    whole = tuple(n * s for n, s in zip(counts, strides))
    y = Traced(Reshape(phases.tensor, (*phases.dims[:2], *whole)), x.dtype)
    spare = tuple(n + a - m for n, a, m in zip(lengths, low, whole))
    return _with_bias(padded(y, [-a for a in low], spare), bias)


def _spread(x: Any, axis: int, step: int) -> Any:
    """The elements along an axis, `step` apart with zeros between."""
    runs = padded(np.moveaxis(x, axis, -1)[..., None], [0], [step - 1])
    return np.moveaxis(runs.reshape(*runs.shape[:-2], x.shape[axis] * step), -1, axis)


def _phases(x: Any, weights: Any, sliding: Sliding, counts: Shape, runs: Sequence[range]) -> Any:
    """The phases that lie in `runs` along the first axes. Those of one run have as many taps."""
    kernel, strides, axis = [int(n) for n in weights.shape[3:]], sliding.strides, len(runs)
    if axis < len(kernel):
        longer = kernel[axis] % strides[axis]
        both = filter(None, [range(longer), range(longer, strides[axis])])
        parts = [_phases(x, weights, sliding, counts, [*runs, run]) for run in both]
        return np.concatenate(parts, 3 + 2 * axis)
    taps = [len(range(run.start, k, s)) for run, k, s in zip(runs, kernel, strides)]

    def index(at: Shape) -> Shape:
        own = zip(runs, at[3:], strides, taps, at[3 + axis :])
        return (*at[:3], *(run.start + r + s * (n - 1 - t) for run, r, s, n, t in own))

    phases = tuple(map(len, runs))
    picked = Traced(window(weights.tensor, (*weights.dims[:3], *phases, *taps), index), x.dtype)
    low = [(n - 1) * d for n, d in zip(taps, sliding.dilations)]
    high = [count - n for count, n in zip(counts, x.dims[2:])]
    windows = patches(x, taps, Sliding([1] * axis, sliding.dilations, low, high))
    return _products(windows, picked, phases)
