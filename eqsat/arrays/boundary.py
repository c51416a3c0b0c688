"""How real arrays enter a trace as parameters, and how stand-ins leave it as results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat.arrays.complexes import packed, part_type, unpacked
from eqsat.arrays.operands import lift, plain
from eqsat.arrays.ragged import Ragged
from eqsat.arrays.traced import Traced
from eqsat.ir.linalg_routines import joined_parts
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType, TensorType


class Output(NamedTuple):
    """Where a value is among a program's results."""

    position: int
    is_scalar: bool
    is_complex: bool = False

    def value(self, results: Sequence[Array]) -> Any:
        x = joined_parts(results[self.position]) if self.is_complex else results[self.position]
        return x[()] if self.is_scalar else x


def passed(x: Any) -> Array:
    """The one array that a program is given for an argument. It shares the argument's memory."""
    array = plain(x)
    return array[..., None].view(part_type(array.dtype)) if array.dtype.kind == "c" else array


def entering(x: Any, shape: Shape, parameter: Callable[[TensorType], Tensor]) -> tuple[Any, Traced]:
    """The stand-in for an argument, and that for `passed(x)`, which sees the writes to it."""
    if x.dtype.kind == "c":
        dtype = part_type(x.dtype).newbyteorder("=")
        stored = Traced(parameter(TensorType((*shape, 2), DType.of(dtype))), dtype)
        return unpacked(stored)[() if isinstance(x, np.generic) else ...], stored
    made = Traced(parameter(TensorType(shape, DType.of(x.dtype))), x.dtype.newbyteorder("="))
    made.is_scalar, made.contiguous = isinstance(x, np.generic), not x.shape
    return made, made


def leaving(x: Any, results: list[Traced]) -> Output:
    """Append to `results` what a stand-in or a plain array is made from after the run."""
    is_complex = getattr(x, "dtype", np.dtype(bool)).kind == "c"
    value = packed(x, part_type(x.dtype)) if is_complex else x
    results.append(value.trimmed() if type(value) is Ragged else lift(value))
    is_scalar = isinstance(x, np.generic) if is_complex else results[-1].is_scalar
    return Output(len(results) - 1, is_scalar, is_complex)
