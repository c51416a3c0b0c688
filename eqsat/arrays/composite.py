"""What the stand-ins that are made of several traced arrays have in common."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays import deciding, refusals
from eqsat.arrays.attempts import attempt
from eqsat.arrays.dispatch import StandIn, call_tracer, setitem
from eqsat.arrays.numbers import number, size_of
from eqsat.arrays.operands import BOOL, pointwise
from eqsat.arrays.refusals import Refused
from eqsat.ir.scalar import apply


class Composite(StandIn):
    __slots__ = ()

    def parts(self) -> list[Any]:
        raise NotImplementedError

    def with_parts(self, parts: Sequence[Any]) -> Composite:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        setitem(self, key, value)

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return attempt().steps(sys._getframe(1), size_of(self.shape[0]), lambda k: self[number(k)])

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise refusals.conversion(refusals.TO_ARRAY)

    def __bool__(self) -> bool:
        return bool((self != 0).reshape(()))

    def item(self, *_: Any) -> NoReturn:
        raise refusals.conversion(refusals.TO_NUMBER)

    __float__ = __int__ = __index__ = __complex__ = __round__ = tolist = item

    def __format__(self, spec: str) -> str:
        return self.item() if spec else repr(self)

    def __copy__(self, memo: Any = None) -> Any:
        return self.copy("K")

    __deepcopy__ = __copy__

    @property
    def itemsize(self) -> int:
        return int(self.dtype.itemsize)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def conj(self) -> Any:
        return np.conjugate(self)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return call_tracer(np.astype, "astype", (self, dtype), options)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        dims = shape[0] if len(shape) == 1 else shape
        return call_tracer(np.reshape, "reshape", (self, dims), options)

    def transpose(self, *axes: Any) -> Any:
        order = axes[0] if len(axes) == 1 else axes or None
        return call_tracer(np.transpose, "transpose", (self, order), {})

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise Refused("fill takes a scalar")
        self[...] = value


def checked(truth: Any, x: Any, message: str) -> Any:
    """`x`, where using it fails with `message` unless `truth` holds."""
    return pointwise(partial(apply, "assert", detail=message), [truth, x], [BOOL, x.dtype], x.dtype)


def expect(truth: Any, problem: str) -> None:
    """Go on as if a traced bool were true. A call in which it is not runs in plain numpy."""
    deciding.require(size_of(truth.astype(np.uint8)) - 1, problem)
