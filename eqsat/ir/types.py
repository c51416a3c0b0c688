"""Element types and tensor types."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from eqsat.errors import Error
from eqsat.ir.sizes import Shape, Size, estimate, product

Array: TypeAlias = np.ndarray[Any, Any]


class DType(Enum):
    """An element type. Integers have no sign, as in MLIR: each op says how it reads them."""

    i1 = ("i1", np.bool_, 1)
    i8 = ("i8", np.int8, 8)
    i16 = ("i16", np.int16, 16)
    i32 = ("i32", np.int32, 32)
    i64 = ("i64", np.int64, 64)
    index = ("index", np.int64, 64)
    f16 = ("f16", np.float16, 16)
    bf16 = ("bf16", ml_dtypes.bfloat16, 16)
    f32 = ("f32", np.float32, 32)
    f64 = ("f64", np.float64, 64)

    def __init__(self, text: str, scalar_type: type, bits: int) -> None:
        self.numpy: np.dtype[Any] = np.dtype(scalar_type)
        self.bits = bits
        self.bytes = self.numpy.itemsize
        self.is_float = "f" in text

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        """The type that holds a numpy dtype. Unsigned integers map to the same width."""
        name = dtype.name.removeprefix("u")
        for candidate in DType:
            if candidate.numpy.name == name:
                return candidate
        raise Error(f"arrays of {dtype} are not supported")


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        dims = (str(n) if isinstance(n, int) else f"({n})" for n in self.shape)
        return "x".join([*dims, self.dtype.name])

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_static(self) -> bool:
        return all(isinstance(n, int) for n in self.shape)

    @property
    def estimated_bytes(self) -> int:
        return estimate(self.size) * self.dtype.bytes
