"""Element types and tensor types."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from eqsat.ir.sizes import Shape, Size, estimate, product
from eqsat.support.errors import Error

Array: TypeAlias = np.ndarray[Any, Any]


class DType(Enum):
    """An element type. Integers have no sign, as in MLIR: each op says how it reads them."""

    i1 = ("i1", "bool", 1)
    i8 = ("i8", "int8", 8)
    i16 = ("i16", "int16", 16)
    i32 = ("i32", "int32", 32)
    i64 = ("i64", "int64", 64)
    index = ("index", "int64", 64)
    f16 = ("f16", "float16", 16)
    bf16 = ("bf16", "bfloat16", 16)
    f32 = ("f32", "float32", 32)
    f64 = ("f64", "float64", 64)

    def __init__(self, text: str, numpy_name: str, bits: int) -> None:
        self._numpy_name = numpy_name
        self.bits = bits
        self.bytes = max(1, bits // 8)
        self.is_float = "f" in text

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import_module("ml_dtypes")  # It can take most of a second, so only bf16 pays for it.
        return np.dtype(self._numpy_name)

    @cached_property
    def finfo(self) -> np.finfo[Any]:
        """A float type's limits."""
        source = import_module("ml_dtypes") if self is DType.bf16 else np
        limits: np.finfo[Any] = source.finfo(self.numpy)
        return limits

    @staticmethod
    @cache
    def of(dtype: np.dtype[Any]) -> DType:
        """The type that holds a numpy dtype. Unsigned integers map to the same width."""
        name = dtype.name.removeprefix("u")
        for candidate in DType:
            if candidate._numpy_name == name:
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


STAND_IN = TensorType((), DType.i1)
"""The type of a value that is no tensor of ours, such as an op with several results."""
