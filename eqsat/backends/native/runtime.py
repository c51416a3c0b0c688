"""Loads `runtime.ll`, and owns the thread pools."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from functools import cache
from importlib.resources import files

from eqsat.backends.native.jit import Library
from eqsat.support.lifetime import Lock, immortal

_POOL_BYTES = 1024
WORKSPACE, LAUNCHER, POLLER, HEADER = 1, 4, 5, 6
"""Words of a frame, as `runtime.ll` lays it out."""
BLOCKS_WORD, STEP_WORDS = 2, 7
_starting = Lock()


class Runtime:
    """Workers outlive the interpreter's shutdown, so what they touch is immortal."""

    def __init__(self) -> None:
        is_x86 = platform.machine() == "x86_64"
        text = files(__package__).joinpath("runtime.ll").read_text()
        text += "declare void @llvm.x86.sse2.pause()\n" * is_x86
        text = text.replace("PAUSE", "call void @llvm.x86.sse2.pause()" * is_x86)
        text = text.replace("HEAD", str(object.__basicsize__))
        text = text.replace("SWAPPED", str(ord(">" if sys.byteorder == "little" else "<")))
        text = text.replace("ITEMS", str(tuple.__basicsize__))
        library = immortal(Library([text], ["start_pool", "run_on_arrays"]))
        pointer, word = ctypes.c_void_p, ctypes.c_int64
        self._start_pool = ctypes.CFUNCTYPE(None, pointer, word)(library.address("start_pool"))
        # It releases the GIL itself, and a signal handler's exception comes out of it.
        run = ctypes.PYFUNCTYPE(word, pointer, pointer, ctypes.py_object)
        self.run_on_arrays = run(library.address("run_on_arrays"))
        self._pools: dict[int, int] = {}
        os.register_at_fork(after_in_child=self._pools.clear)

    def pool(self, threads: int) -> int:
        if threads not in self._pools:
            with _starting:
                if threads not in self._pools:
                    address = ctypes.addressof(immortal((ctypes.c_int64 * (_POOL_BYTES // 8))()))
                    self._start_pool(address, threads)
                    self._pools[threads] = address
        return self._pools[threads]


_runtime = cache(Runtime)


def runtime() -> Runtime:
    with _starting:
        return _runtime()
