"""Arrays with one length that depends on data, as `x[mask]` has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays.composite import Composite, expect
from eqsat.arrays.dispatch import KINDS, Kind
from eqsat.arrays.numbers import number, size_of
from eqsat.arrays.operands import lift, position, tensor_of
from eqsat.arrays.refusals import Refused
from eqsat.arrays.scatter import scattered
from eqsat.arrays.traced import Traced
from eqsat.ir.attributes import replaced
from eqsat.ir.compute import cast
from eqsat.ir.control import Trimmed
from eqsat.ir.scans import name_for
from eqsat.ir.sources import size_tensor
from eqsat.ir.types import DType

RAGGED = KINDS[1] = Kind("an array whose length depends on data", lambda x: type(x) is Ragged, {})


class Ragged(Composite):
    """The elements of `values` along `axis` at which `mask` is true.

    The others hold anything, and nothing may fail on them. So elementwise functions and reductions
    never move the elements together.
    """

    __slots__ = ("_count", "axis", "mask", "values")

    def __init__(self, values: Any, mask: Any, axis: int = 0, count: Any = None) -> None:
        """`mask` is a vector that nothing writes to. With `count`, its first `count` are true."""
        self.values, self.mask, self.axis, self._count = values, mask, axis, count

    @staticmethod
    def first(count: Any, values: Any, axis: int = 0) -> Ragged:
        return Ragged(values, position((values.dims[axis],), 0) < count, axis, count)

    def like(self, values: Any, axis: int | None = None) -> Ragged:
        """Other values under the same mask. The axis stays as far from the end, by default."""
        axis = self.axis + values.ndim - self.ndim if axis is None else axis
        return Ragged(values, self.mask, axis, self._count)

    def parts(self) -> list[Any]:
        return [self.values, self.mask]

    def with_parts(self, parts: Sequence[Any]) -> Ragged:
        return Ragged(parts[0], parts[1], self.axis)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(replaced(self.values.shape, self.axis, ...))}>"

    has_shape = is_scalar = False

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return int(self.values.ndim)

    @property
    def shape(self) -> tuple[int, ...]:
        return replaced(self.values.shape, self.axis, number(size_of(self.count)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> NoReturn:
        raise Refused("Python cannot know a length that depends on data")

    @property
    def real(self) -> Ragged:
        return self

    def copy(self, order: str = "C") -> Ragged:
        return self.like(self.values.copy(order))

    @property
    def count(self) -> Any:
        return self.mask.sum() if self._count is None else self._count

    @property
    def is_kept(self) -> Any:
        """The mask, shaped to broadcast against the values."""
        return self.mask.reshape(-1, *[1] * (self.ndim - 1 - self.axis))

    @property
    def ranks(self) -> Any:
        """For each place along the axis, how many before it are kept."""
        if self._count is None:
            return np.cumsum(self.mask) - self.mask
        return position(self.mask.dims, 0)

    def filled(self, other: Any) -> Any:
        """The values, with `other` in the place of those that are left out."""
        return np.where(self.is_kept, self.values, np.array(other).astype(self.dtype))

    def packed(self) -> Any:
        """The values, with those that are kept first."""
        if self._count is not None:
            return self.values
        # One that is left out is overwritten by the next, which spares a branch on the mask.
        rows = np.moveaxis(self.values, self.axis, 0)
        return scattered(np.zeros_like(self.values), {self.axis: self.ranks}, rows)

    def trimmed(self) -> Traced:
        """As a result of the program."""
        x, count = self.packed().tensor, cast(tensor_of(self.count, np.int64), DType.index)
        counts = replaced([size_tensor(n, ()) for n in x.shape], self.axis, count)
        return Traced(Trimmed(x, counts, name_for(count)), self.dtype)

    def shares_mask(self, mask: Any) -> bool:
        return self.mask.tensor is mask.tensor


def aligned(like: Ragged, x: Any) -> Any:
    """What to combine with the values of `like`, so as to broadcast `x` against it."""
    axis = like.axis - like.ndim
    if type(x) is not Ragged:
        if np.ndim(x) < -axis or (x := lift(x)).dims[axis] == 1:
            return x
        rows, count = x, x.shape[axis]
    elif x.axis - x.ndim != axis:
        raise Refused("these operands have lengths that depend on data along different axes")
    elif x.shares_mask(like.mask):
        return x.values
    else:
        rows, count = x.packed(), x.count
    if rows.dims[axis] == 0:
        raise Refused("whether an empty array fits here depends on data")
    expect(like.count == count, "two lengths differ, of which one depends on data")
    return np.take(rows, like.ranks, axis, mode="clip")
