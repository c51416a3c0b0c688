"""For what native threads may still touch, or wait for, when Python would free it."""

import ctypes
from typing import TypeVar

T = TypeVar("T")


def immortal(value: T) -> T:
    """`value`, which is now never freed, even when the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
