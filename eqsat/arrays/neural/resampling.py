"""Reads an axis at other places than its own. A framework says which places."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from eqsat.arrays.neural.scalars import in_f32
from eqsat.arrays.numbers import size_of
from eqsat.arrays.operands import INT64, lift, tensor_of, window
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import replaced
from eqsat.ir.compute import cast
from eqsat.ir.movement import Gather, place
from eqsat.ir.sources import iota
from eqsat.ir.types import DType


def repeated(x: Any, axis: int, times: Any) -> Any:
    """Each element along an axis `times` over, which is upsampling to the nearest."""
    axis, times = normalize_axis_index(axis, x.ndim), size_of(times)
    shape = replaced(x.dims, axis, x.dims[axis] * times)
    return Traced(
        window(x.tensor, shape, lambda at: replaced(at, axis, at[axis] // times)), x.dtype
    )


def taken(x: Any, axis: int, indices: Any) -> Any:
    """`np.take`, where a negative index fails too."""
    axis = normalize_axis_index(axis, x.ndim)
    at = cast(tensor_of(lift(indices), INT64), DType.index)
    shape = replaced(x.dims, axis, *at.shape)
    own = [iota(shape, k) for k in range(len(shape)) if not axis <= k < axis + at.rank]
    own.insert(axis, place(at, range(axis, axis + at.rank), shape))
    return Traced(Gather(x.tensor, tuple(own)), x.dtype)


def _linear(distance: Any, _: float) -> Any:
    return np.maximum(1 - distance, 0)


def _cubic(d: Any, a: float) -> Any:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


KERNELS: dict[str, tuple[Callable[[Any, float], Any], int]] = {
    "linear": (_linear, 1),
    "cubic": (_cubic, 2),
}
"""The weight at a distance, and how far that reaches."""


@in_f32
def interpolated(
    x: Any,
    axis: int,
    places: Any,
    kernel: str = "linear",
    *,
    coefficient: float = -0.75,
    stretch: float = 1,
    excludes_outside: bool = False,
) -> Any:
    """`x` at the fractional `places` along an axis, a plain or traced vector.

    `kernel` is `linear`, or `cubic` with that `coefficient`. A `stretch` above 1 widens it, against
    aliasing. A tap outside the axis reads its edge, or is left out.
    """
    axis, (weigh, reach) = normalize_axis_index(axis, x.ndim), KERNELS[kernel]
    last, reach = x.shape[axis] - 1, math.ceil(reach * stretch)
    places = places if type(last) is int else lift(places)
    taps = [np.floor(places) + k for k in range(1 - reach, reach + 1)]
    weights = [weigh(abs(tap - places) / stretch, coefficient) for tap in taps]
    if excludes_outside:
        weights = [np.where((tap >= 0) & (tap <= last), w, 0) for tap, w in zip(taps, weights)]
    if excludes_outside or stretch != 1:
        total = reduce(np.add, weights)
        weights = [weight / total for weight in weights]
    terms = (
        taken(x, axis, np.clip(tap.astype(INT64), 0, last))
        * weight.astype(x.dtype).reshape(*weight.shape, *[1] * (x.ndim - 1 - axis))
        for tap, weight in zip(taps, weights)
    )
    return reduce(np.add, terms)
