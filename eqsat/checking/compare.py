"""Compares results: integers exactly, and floats by a tolerance for their type."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from eqsat.ir.types import Array, DType

TOLERANCES = {DType.f16: 4e-3, DType.bf16: 3e-2, DType.f32: 1e-4, DType.f64: 1e-10}
"""The largest error allowed, as a share of the largest finite expected magnitude."""


class Comparison(NamedTuple):
    agrees: bool
    description: str
    error: float | None = None
    """Between floats, the largest, as a share of the largest finite expected magnitude."""


def as_tuple(results: Any) -> tuple[Array, ...]:
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def compare(actual: Array, expected: Array, tolerance: float | None = None) -> Comparison:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Comparison(
            False, f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
        )
    dtype = DType.of(expected.dtype)
    if not dtype.is_float:
        wrong = int(np.count_nonzero(actual != expected))
        return Comparison(not wrong, f"{wrong:,} of {expected.size:,} integers differ")
    tolerance = TOLERANCES[dtype] if tolerance is None else tolerance
    with np.errstate(all="ignore"):
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        errors = np.nan_to_num(np.where(same, 0, abs(a - b)), nan=np.inf, posinf=np.inf)
        error = errors.max(initial=0) / (np.where(np.isfinite(b), abs(b), 0).max(initial=0) or 1)
    return Comparison(
        bool(error <= tolerance),
        f"relative error {error:.2g}, tolerance {tolerance:g}",
        float(error),
    )
