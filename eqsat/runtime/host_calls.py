"""Lets the runtime launch a function of the host as it does a kernel."""

from __future__ import annotations

import ctypes
import math
from functools import lru_cache

import numpy as np

from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array
from eqsat.runtime.binary import Hosted

HOST_FAILED = -3
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


class HostCalls:
    """Those of one frame. Each is one block, so it runs on the caller's thread."""

    def __init__(self, frame: ctypes.Array[ctypes.c_int64], values: Sizes) -> None:
        self.frame, self.values = frame, values
        self.raised: list[BaseException] = []
        self._alive: list[object] = []

    def address(self, call: Hosted) -> int:
        words = [*(slot for _, slot in call.sizes), *call.arrays]

        @lru_cache(1)  # Most trips of a loop pass the same memory as the last.
        def prepared(*_: int) -> tuple[Sizes, list[Array]]:
            values = {**self.values, **{name: self.frame[slot] for name, slot in call.sizes}}
            held = zip(call.arrays, (*call.op.operands, call.op))
            return values, [self._array(slot, x, values) for slot, x in held]

        def kernel(*_: int) -> None:
            try:
                values, (*operands, result) = prepared(*[self.frame[k] for k in words])
                result[...] = call.op.called(values, *operands)
            except BaseException as error:  # It cannot pass through native code.
                self.raised.append(error)
                self.frame[0] = HOST_FAILED

        self._alive.append(callback := _KERNEL(kernel))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def _array(self, slot: int, x: Tensor, values: Sizes) -> Array:
        shape = concrete(x.shape, values)
        memory = ctypes.c_char * (math.prod(shape) * x.dtype.bytes)
        return np.ndarray(shape, x.dtype.numpy, memoryview(memory.from_address(self.frame[slot])))
