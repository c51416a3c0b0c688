"""The arrays that a call returns. A large one takes the memory of one that its caller has dropped.

The allocator would hand such memory back to the system, and each page would then fault again.
"""

from __future__ import annotations

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.ir.types import Array

Loans = dict[int, list[tuple[Array, weakref.ref[Array]]]]
"""By size in bytes: memory, and the array that is alive while the caller has any view of it."""

_REUSED = range(1 << 20, 1 << 26)
"""Bytes. The allocator keeps less by itself, and whoever drops more wants it back."""

recent: deque[Loans] = deque(maxlen=3)
"""Those of the last calls with large results, of any function. In `y = f(x)` two are in use."""


def maker(types: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> Callable[[], list[Array]]:
    if all(math.prod(shape) * dtype.itemsize not in _REUSED for shape, dtype in types):
        return lambda: [np.empty(shape, dtype) for shape, dtype in types]

    def make() -> list[Array]:
        earlier, loans = list(recent), Loans()
        arrays = [_lent(shape, dtype, earlier, loans) for shape, dtype in types]
        recent.append(loans)
        return arrays

    return make


def _lent(shape: tuple[int, ...], dtype: np.dtype[Any], earlier: list[Loans], now: Loans) -> Array:
    size = math.prod(shape) * dtype.itemsize
    own, alike = now.setdefault(size, []), [loans[size] for loans in earlier if size in loans]
    if size not in _REUSED or not alike:  # Most sizes that are new never come again.
        return np.empty(shape, dtype)
    memory = next((x for lent in alike if (x := _returned(lent)) is not None), None)
    memory = np.empty(size, np.uint8) if memory is None else memory
    # Behind a memoryview, `flat` is the base of every view, and so outlives them all.
    flat = np.frombuffer(memory.data, dtype)
    own.append((memory, weakref.ref(flat)))
    return flat.reshape(shape)


def _returned(lent: list[tuple[Array, weakref.ref[Array]]]) -> Array | None:
    """A loan leaves the list while it is looked at, so no two threads can take it."""
    for _ in range(len(lent)):
        try:
            memory, user = loan = lent.pop()
        except IndexError:
            break
        if user() is None:
            return memory
        lent.insert(0, loan)
    return None
