"""How long objects live: past Python's own end of them, a fork, or a collection."""

import ctypes
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_MANY, _MOST_UNSCANNED = 20_000, 1_000_000
"""Numbers of objects."""
_unscanned = 0


class Lock:
    """A lock that is free in a forked child, which lacks the thread that held it."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.RLock()


def immortal(value: T) -> T:
    """`value`, which is now never freed, even when the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects that last, which the cycle collector would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _age_new_objects()
            gc.enable()


def _age_new_objects() -> None:
    """Spare them a scan in each generation, which would add a tenth to a compilation."""
    global _unscanned
    count = gc.get_count()[0]
    if count < _MANY or gc.get_freeze_count() > _MANY:  # The caller's frozen objects stay so.
        return
    _unscanned += count
    if _unscanned > _MOST_UNSCANNED:  # The collector does not know of them, and might never look.
        _unscanned = 0
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()
