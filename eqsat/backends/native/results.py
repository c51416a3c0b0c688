"""The arrays that a call returns. A large one takes the memory of one that its caller has dropped.

The allocator would hand such memory back to the system, and each page would then fault again.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from eqsat.ir.types import Array

_REUSED = range(1 << 20, 1 << 26)
"""Bytes. The allocator keeps less by itself, and whoever drops more wants it back."""
_KEPT = 2
"""In `y = f(x)`, the last result is still alive during the next call."""


def maker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
    """It serves one call at a time, and keeps nothing of the first, which may be the only one."""
    size = math.prod(shape) * dtype.itemsize
    if size not in _REUSED:
        return partial(np.empty, shape, dtype)
    lent: list[tuple[Array, weakref.ref[Array]]] = []
    calls = count()

    def make() -> Array:
        if not next(calls):
            return np.empty(shape, dtype)
        free = next((k for k, (_, user) in enumerate(lent) if user() is None), None)
        memory = np.empty(size, np.uint8) if free is None else lent.pop(free)[0]
        # Behind a memoryview, `flat` is the base of every view, and so outlives them all.
        flat = np.frombuffer(memory.data, dtype)
        lent[:] = *lent[1 - _KEPT :], (memory, weakref.ref(flat))
        return flat.reshape(shape)

    return make
