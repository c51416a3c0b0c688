"""What a user states about the values of an argument."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from eqsat.ir.types import Array, DType, TensorType
from eqsat.support.errors import Error

_WORDS = ("finite", "nonnegative", "positive", "symmetric")


@dataclass(frozen=True)
class Assumption:
    """Any of these facts but `symmetric` also rules out NaN."""

    words: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    """The least and the greatest value, both included."""
    is_unsigned: bool = False

    def __repr__(self) -> str:
        bounds = ["from {} to {}".format(*self.bounds)] if self.bounds else []
        return ", ".join([*self.words, *bounds])

    def adding(self, stated: object, of: TensorType) -> Assumption:
        """With a word, a range, or a list of them. Raises `Error`."""
        found = self._adding(stated)
        if "symmetric" in found.words and not _may_be_square(of):
            raise Error(f"it is {of}, and only square matrices can be symmetric")
        low, high = found.limits(of.dtype)
        if not low <= high:
            raise Error(f"no value of type {of.dtype} is {found}")
        return found

    def _adding(self, stated: object) -> Assumption:
        if isinstance(stated, str) and stated in _WORDS:
            return replace(self, words=tuple(w for w in _WORDS if w in (stated, *self.words)))
        if not isinstance(stated, tuple | list):
            raise Error(f"a fact is {', '.join(_WORDS)} or a range (lo, hi), not {stated!r}")
        if len(stated) == 2 and all(isinstance(end, Real) and end == end for end in stated):
            low, high = (int(n) if isinstance(n, Integral) else float(n) for n in stated)
            before = self.bounds or (low, high)
            return replace(self, bounds=(max(low, before[0]), min(high, before[1])))
        found = self
        for part in stated:
            found = found._adding(part)
        return found

    @property
    def is_about_values(self) -> bool:
        return bool(self.bounds or {*self.words} - {"symmetric"})

    def limits(self, dtype: DType) -> tuple[float, float]:
        """The least and the greatest value of this type that the facts allow."""
        low, high = self.bounds or (-math.inf, math.inf)
        if "positive" in self.words:
            low = max(low, float(dtype.finfo.smallest_subnormal) if dtype.is_float else 1)
        if "nonnegative" in self.words:
            low = max(low, 0)
        if dtype.is_float:
            most = float(dtype.finfo.max) if "finite" in self.words else math.inf
            with np.errstate(over="ignore"):
                low, high = np.array([low, high], np.float64).astype(dtype.numpy).tolist()
            return max(low, -most), min(high, most)
        least = 0 if self.is_unsigned or dtype is DType.i1 else -(1 << dtype.bits - 1)
        low, high = max(low, least), min(high, least + (1 << dtype.bits) - 1)
        return (math.ceil(low), math.floor(high)) if low <= high else (low, high)

    def broken_by(self, array: Array, dtype: DType) -> str | None:
        """How the facts are false of this array, if they are."""
        (low, high), holds = self.limits(dtype), np.ones(array.shape, bool)
        x = array.astype(np.float64) if dtype.is_float else array
        if self.is_about_values:
            holds &= (low <= x) & (x <= high)
        if "symmetric" in self.words:
            mirror = x.swapaxes(-1, -2)
            holds &= x.shape == mirror.shape and (x == mirror) | ((x != x) & (mirror != mirror))
        if holds.all():
            return None
        at = tuple(int(k) for k in np.argwhere(~holds)[0])
        return f"is assumed to be {self}, but element {list(at)} is {array[at]!s}"

    def fitted(self, array: Array, dtype: DType) -> Array:
        """A like array of which the facts are true."""
        low, high = self.limits(dtype)
        x = array.astype(np.float64) if dtype.is_float else array
        if self.is_about_values and dtype is not DType.i1:
            with np.errstate(all="ignore"):
                x = np.where(x == x, np.where((x < 0) & (low >= 0), -x, x), 1).clip(low, high)
        if "symmetric" in self.words and x.shape[-1] == x.shape[-2]:
            x = np.where(np.tri(x.shape[-1], dtype=bool), x, x.swapaxes(-1, -2))
        return np.asarray(x).astype(array.dtype)


def _may_be_square(of: TensorType) -> bool:
    sides = of.shape[-2:]
    return len(sides) == 2 and (sides[0] == sides[1] or not all(isinstance(n, int) for n in sides))
