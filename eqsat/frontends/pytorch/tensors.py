"""PyTorch's tensors and dtypes as numpy's, and back, with no copy."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
import torch

from eqsat.ir.types import Array

_NAMES = ["bool", "float16", "float32", "float64"]
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY_TYPES: dict[Any, np.dtype[Any]] = {getattr(torch, name): np.dtype(name) for name in _NAMES}
NUMPY_TYPES[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
TORCH_TYPES = {ours: theirs for theirs, ours in NUMPY_TYPES.items()}


def foreign(x: Any) -> str:
    """What keeps a tensor from being an array of ours, if anything does."""
    if x.device.type != "cpu":
        return f"a tensor is on {x.device}"
    if x.layout is not torch.strided or x.is_nested:
        return "a tensor is not dense"
    return "" if x.dtype in NUMPY_TYPES else f"a tensor is of {x.dtype}"


def to_numpy(x: Any) -> Any:
    if x.dtype is torch.bfloat16:
        return x.view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return x.numpy(force=True)


def to_torch(array: Array) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
