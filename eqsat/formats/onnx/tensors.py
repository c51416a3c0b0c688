"""ONNX's element types, and its stored tensors as constants that share their memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto, external_data_helper, helper, numpy_helper

from eqsat.arrays.neural import applied
from eqsat.arrays.operands import lift
from eqsat.arrays.traced import Traced
from eqsat.ir.sources import constant
from eqsat.ir.types import DType
from eqsat.support.errors import Error

_PACKED = {"INT4": ("i1", 4), "UINT4": ("u1", 4), "INT2": ("i1", 2), "UINT2": ("u1", 2)}
_PLAIN = {"BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"}
_PLAIN |= {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


def dtype_of(code: int) -> np.dtype[Any]:
    """An integer of under 8 bits is a byte, whose dtype notes its `bits_of`."""
    name = TensorProto.DataType.Name(code)
    if name in _PACKED:
        return np.dtype(_PACKED[name][0], metadata={"bits": _PACKED[name][1]})
    if name not in _PLAIN:
        raise Error(f"the type {name.lower()} is not supported")
    dtype: np.dtype[Any] = helper.tensor_dtype_to_np_dtype(code)
    return dtype


def bits_of(dtype: np.dtype[Any]) -> int:
    return int(dtype.metadata["bits"] if dtype.metadata else 8 * dtype.itemsize)


def is_float(x: Any) -> bool:
    return DType.of(x.dtype).is_float


def stored(proto: Any, folder: str, name: str) -> Any:
    """`name` tells it from the program's other constants. External data must lie in `folder`."""
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise Error(f"a tensor cannot have the shape {shape}")
    if external_data_helper.uses_external_data(proto):
        location = proto  # The bytes go to a copy, so that the model does not hold them too.
        (proto := TensorProto()).CopyFrom(location)
        external_data_helper.load_external_data_for_tensor(proto, folder)
        proto.data_location = TensorProto.DEFAULT
    if (bits := bits_of(dtype)) >= 8:
        return _constant(numpy_helper.to_array(proto), name)
    raw = proto.raw_data or np.array(proto.int32_data).astype(np.uint8).tobytes()
    packed, count = np.frombuffer(raw, np.uint8), math.prod(shape)
    if packed.size != -(-count * bits // 8):
        raise Error(f"{packed.size} bytes do not hold a tensor of shape {shape}")
    if shape and shape[-1] * bits % 8 == 0:
        packed = packed.reshape(*shape[:-1], shape[-1] * bits // 8)
    values = unpacked(_constant(packed, name), bits, dtype.kind == "i")
    values = values if values.size == count else values[:count]
    return Traced(values.reshape(shape).tensor, dtype)


def _constant(array: Any, name: str) -> Any:
    dtype = DType.of(array.dtype)
    return Traced(constant(array.view(dtype.numpy), dtype, name), array.dtype)


def unpacked(packed: Any, bits: int, signed: bool = False) -> Any:
    """A byte for each field of the bytes along the last axis. The low bits come first."""
    if bits == 8:
        return packed
    lowest = lift(np.arange(0, 8, bits, dtype=np.uint8))
    if signed:
        shifts = lift(np.arange(8 - bits, -1, -bits, dtype=np.uint8))
        highest = applied("shli", packed[..., None], shifts)
        fields = applied("shrsi", highest, 8 - bits, to=np.int8)
    else:
        fields = applied("shrui", packed[..., None], lowest) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


def stored_sparse(proto: Any, folder: str, name: str) -> Any:
    values, at = (numpy_helper.to_array(part, folder) for part in (proto.values, proto.indices))
    dense = np.zeros(tuple(proto.dims), values.dtype)
    dense.flat[at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape)] = values
    return _constant(dense, name)
