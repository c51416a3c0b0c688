"""Lets the runtime launch a function of the host as it does a kernel."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from eqsat.backends.native.slots import Slot
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array
from eqsat.loops.buffers import Buffer
from eqsat.loops.kernel import HostCall

HOST_FAILED = -3
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 5)


class HostCalls:
    """Those of one frame. Each is one block, so it runs on the caller's thread."""

    def __init__(
        self, frame: ctypes.Array[ctypes.c_int64], slots: Mapping[Slot, int], values: Sizes
    ) -> None:
        self.frame, self.slots, self.values = frame, slots, values
        self.raised: list[BaseException] = []
        self._alive: list[object] = []

    def address(self, call: HostCall) -> int:
        # A loop around the call changes some sizes from trip to trip.
        used = {s for x in (call.op, *call.op.operands) for s in x.symbols}
        symbols = {s.name: self.slots[s] for s in used}
        buffers = [*zip(call.operands, call.op.operands), (call.result, call.op)]
        words = [*symbols.values(), *(self.slots[buffer] for buffer, _ in buffers)]

        @lru_cache(1)  # Most trips of a loop pass the same memory as the last.
        def prepared(*_: int) -> tuple[Sizes, list[Array]]:
            values = {**self.values, **{name: self.frame[k] for name, k in symbols.items()}}
            return values, [self._array(buffer, x, values) for buffer, x in buffers]

        def kernel(*_: int) -> None:
            try:
                values, (*operands, result) = prepared(*[self.frame[k] for k in words])
                result[...] = call.op.called(values, *operands)
            except BaseException as error:  # It cannot pass through native code.
                self.raised.append(error)
                self.frame[0] = HOST_FAILED

        self._alive.append(callback := _KERNEL(kernel))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0

    def _array(self, buffer: Buffer, x: Tensor, values: Sizes) -> Array:
        shape = concrete(x.shape, values)
        memory = ctypes.c_char * (math.prod(shape) * buffer.dtype.bytes)
        found = memory.from_address(self.frame[self.slots[buffer]])
        return np.ndarray(shape, buffer.dtype.numpy, memoryview(found))
