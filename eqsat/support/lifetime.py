"""For what native threads may still touch, or wait for, when Python would free it."""

import ctypes
import os
import threading
from typing import TypeVar

T = TypeVar("T")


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
