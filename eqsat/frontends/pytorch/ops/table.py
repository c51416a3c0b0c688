"""The table of readers, and what they share.

A reader takes a `Like` for the op's result, or a list of them, and then the op's arguments. What
it gives is cast to that dtype, and gains or loses unit axes. If it gives `NotImplemented`, the op
is decomposed, or else left to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from eqsat.arrays.numbers import Number, numbers
from eqsat.arrays.operands import NumpyType, broadcast, lift
from eqsat.arrays.traced import Traced
from eqsat.frontends.pytorch.tensors import NUMPY_TYPES, TORCH_TYPES
from eqsat.ir.sizes import Shape
from eqsat.ir.types import DType

F = TypeVar("F", bound=Callable[..., Any])
_READERS: dict[str, Callable[..., Any]] = {}


class Like(NamedTuple):
    """The type that PyTorch gives a result."""

    dims: Shape
    dtype: NumpyType
    is_used: bool = True

    @property
    def shape(self) -> tuple[Any, ...]:
        return numbers(self.dims)

    @property
    def working(self) -> NumpyType:
        return working_type(self.dtype)

    def filled(self, value: Any) -> Any:
        return Traced(broadcast(cast(value, self.dtype).tensor, self.dims), self.dtype)


def reads(*names: str) -> Callable[[F], F]:
    """Each name is `op`, or `op.overload`, or either after `aten.` or `prims.` for that alone."""

    def register(reader: F) -> F:
        _READERS.update(dict.fromkeys(names, reader))
        return reader

    return register


def reader_of(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in ("aten", "prims"):
        return None
    space, name, overload = str(op).split(".")
    names = (f"{space}.{name}.{overload}", f"{name}.{overload}", f"{space}.{name}", name)
    return next((_READERS[key] for key in names if key in _READERS), None)


def working_type(dtype: NumpyType) -> NumpyType:
    """PyTorch computes with 16-bit floats in f32, and rounds once."""
    return np.dtype(np.float32) if DType.of(dtype) in (DType.f16, DType.bf16) else dtype


def cast(x: Any, dtype: Any) -> Any:
    """An array or a number as a traced array. A number that does not fit wraps, as in PyTorch."""
    if not isinstance(x, Traced | Number):
        with np.errstate(all="ignore"):
            x = np.asarray(x).astype(dtype)
    x = lift(x)
    return x if x.dtype == dtype else x.astype(dtype)


def promoted(*xs: Any) -> list[Any]:
    """One or two operands, in the type that PyTorch compares them in."""
    samples = [
        torch.empty((0,) * bool(x.ndim), dtype=TORCH_TYPES[x.dtype], device="meta")
        if isinstance(x, Traced)
        else x.__class__()
        for x in xs
    ]
    dtype = NUMPY_TYPES[torch.result_type(samples[0], samples[-1])]
    return [cast(cast(x, dtype), working_type(dtype)) for x in xs]


def along(x: Any, dim: int) -> tuple[Any, int]:
    """An array and one of its axes. PyTorch lets a scalar have one."""
    return (x, dim % x.ndim) if x.ndim else (x[None], 0)
