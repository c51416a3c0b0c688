"""The memory for temporaries. A call leaves nothing in it, so all compiled functions share it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from eqsat.ir.types import Array
from eqsat.loops.kernel import ALIGNMENT


def aligned_array(shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)


class Workspace:
    def __init__(self, size: int) -> None:
        self.size, self._memory = size, aligned_array([size], np.dtype(np.uint8))
        self.address: int = self._memory.ctypes.data


idle: list[Workspace] = []
"""One for each call that has overlapped others. A call puts its own back when it is done."""


def take(size: int) -> Workspace:
    try:
        if (found := idle.pop()).size >= size:
            return found
        del found
    except IndexError:
        pass
    return Workspace(size)
