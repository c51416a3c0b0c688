"""The log of the gamma function and its derivative, which the densities of distributions use.

Each is computed in f64: reflected to the right of 1/2, stepped further right by its recurrence,
and there summed by Stirling's series.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from eqsat.arrays.ufuncs import where
from eqsat.frontends.pytorch.ops.table import Like, cast, reads

_STEPS = 10
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _parts(out: Like, x: Any) -> tuple[Any, Any, Any]:
    """The operand, its reflection, and its angle from the nearest pole."""
    x = cast(cast(x, out.dtype), np.float64)
    return x, where(x < 0.5, 1 - x, x), math.pi * (x - np.rint(x))


def _series(z: Any, coefficients: list[float]) -> Any:
    """In powers of `z ** -2`, from the 0th."""
    square = 1 / (z * z)
    return reduce(lambda total, c: total * square + c, reversed(coefficients))


@reads("lgamma")
def _lgamma(out: Like, x: Any) -> Any:
    x, y, angle = _parts(out, x)
    z = where(y < _STEPS, y + _STEPS, y)
    steps = where(y < _STEPS, math.prod(y + k for k in range(_STEPS)), 1)
    tail = _series(z, [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]) / z
    right = (z - 0.5) * np.log(z) - z + 0.5 * math.log(2 * math.pi) + tail - np.log(steps)
    value = where(x < 0.5, math.log(math.pi) - np.log(abs(np.sin(angle))) - right, right)
    return where(np.isinf(x), np.inf, where((x == 1) | (x == 2), 0, value))


@reads("digamma")
def _digamma(out: Like, x: Any) -> Any:
    x, y, angle = _parts(out, x)
    z = y + _STEPS
    tail = _series(z, [b / n for n, b in _BERNOULLI.items()]) / (z * z)
    right = np.log(z) - 0.5 / z - tail - sum(1 / (y + k) for k in range(_STEPS))
    left = where(x == 0, -1 / x, where(angle == 0, np.nan, right - math.pi / np.tan(angle)))
    return where(x < 0.5, left, right)
