"""How real arrays enter a trace as parameters, and how stand-ins leave it as results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.arrays.operands import lift, plain
from eqsat.arrays.traced import Traced
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType, TensorType


class Output(NamedTuple):
    """Where a value is among a program's results."""

    position: int
    is_scalar: bool

    def value(self, results: Sequence[Array]) -> Any:
        return results[self.position][()] if self.is_scalar else results[self.position]


def passed(x: Any) -> Array:
    """The one array that a program is given for an argument. It shares the argument's memory."""
    return plain(x)


def entering(x: Any, shape: Shape, parameter: Callable[[TensorType], Tensor]) -> tuple[Any, Traced]:
    """The stand-in for an argument, and that for `passed(x)`, which sees the writes to it."""
    made = Traced(parameter(TensorType(shape, DType.of(x.dtype))), x.dtype.newbyteorder("="))
    made.is_scalar, made.contiguous = isinstance(x, np.generic), not x.shape
    return made, made


def leaving(x: Any, results: list[Traced]) -> Output:
    """Append to `results` what a stand-in or a plain array is made from after the run."""
    results.append(lift(x))
    return Output(len(results) - 1, results[-1].is_scalar)
