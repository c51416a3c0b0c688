"""What a user states about the values of an argument."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from eqsat.ir.types import Array, TensorType
from eqsat.support.errors import Error

_WORDS = ("finite", "nonnegative", "positive", "symmetric")


@dataclass(frozen=True)
class Assumption:
    """Any of these but `symmetric` also rules out NaN."""

    words: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    """The least and the greatest value, both included."""
    is_unsigned: bool = False

    def __repr__(self) -> str:
        return ", ".join(
            [*self.words, *(["from {} to {}".format(*self.bounds)] if self.bounds else [])]
        )

    def adding(self, stated: object, of: TensorType) -> Assumption:
        """With a word, a range, or a list of them. Raises `Error`."""
        if isinstance(stated, str) and stated in _WORDS:
            if stated == "symmetric" and not _may_be_square(of):
                raise Error(f"it is {of}, and only square matrices can be symmetric")
            return replace(self, words=tuple(w for w in _WORDS if w in (stated, *self.words)))
        if not isinstance(stated, tuple | list | set | frozenset):
            raise Error(f"a fact is {', '.join(_WORDS)} or a range (lo, hi), not {stated!r}")
        if len(stated) == 2 and not isinstance(stated, set | frozenset):
            if all(isinstance(end, Real) for end in stated):
                return self._within(
                    *(int(n) if isinstance(n, Integral) else float(n) for n in stated)
                )
        found = self
        for part in stated:
            found = found.adding(part, of)
        return found

    def _within(self, low: float, high: float) -> Assumption:
        before = self.bounds or (-math.inf, math.inf)
        if not (low <= high and low <= before[1] and before[0] <= high):
            raise Error(f"no value lies from {low} to {high}" + f" and {self}" * bool(self.bounds))
        return replace(self, bounds=(max(low, before[0]), min(high, before[1])))

    def broken_by(self, array: Array) -> str | None:
        """Which of its facts is false of this array, and where."""
        x = array.astype(np.float32) if array.dtype.kind == "V" else array
        tests = {
            "finite": lambda: np.isfinite(x),
            "nonnegative": lambda: x >= 0,
            "positive": lambda: x > 0,
            "symmetric": lambda: _mirrors(x),
        }
        outcomes = {word: tests[word]() for word in self.words}
        if self.bounds:
            with np.errstate(over="ignore"):
                outcomes[repr(Assumption((), self.bounds))] = (self.bounds[0] <= x) & (
                    x <= self.bounds[1]
                )
        for fact, holds in outcomes.items():
            if not np.all(holds):
                at = tuple(int(k) for k in np.argwhere(~holds)[0])
                return f"is assumed to be {fact}, but element {list(at)} is {x[at]!s}"
        return None


def _may_be_square(of: TensorType) -> bool:
    sides = of.shape[-2:]
    return len(sides) == 2 and (sides[0] == sides[1] or not all(isinstance(n, int) for n in sides))


def _mirrors(x: Array) -> Array:
    if x.shape[-1] != x.shape[-2]:
        return np.zeros(x.shape, bool)
    mirrored = x.swapaxes(-1, -2)
    return np.asarray((x == mirrored) | ((x != x) & (mirrored != mirrored)))
