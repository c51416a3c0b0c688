"""The memory for temporaries. A call leaves nothing in it, so all compiled functions share it."""

from __future__ import annotations

import numpy as np

from eqsat.backends.native.panels import aligned_array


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
