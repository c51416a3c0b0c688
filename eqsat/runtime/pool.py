"""Loads `pool.ll`, and owns the thread pools."""

from __future__ import annotations

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from importlib.resources import files

from eqsat.runtime.jit import Library, object_of, started, triple
from eqsat.support.lifetime import Lock, immortal

_POOL_BYTES = 1024
WORKSPACE, LAUNCHER, POLLER, HEADER = 1, 4, 5, 6
"""Words of a frame, as `pool.ll` lays it out."""
BLOCKS_WORD, STEP_WORDS = 2, 7
_YIELD = "call void @llvm.aarch64.hint(i32 1)"
_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": _YIELD, "arm64": _YIELD}
"""How a thread tells its core that it is only waiting."""
_starting = Lock()
team: ContextVar[int | None] = ContextVar("team", default=None)
"""The address of a `GOMP_parallel`, whose threads are to do the work in place of our own.

OpenMP's idle threads spin for milliseconds, and would take the cores from ours.
"""


class Runtime:
    """Workers outlive the interpreter's shutdown, so what they touch is immortal."""

    def __init__(self) -> None:
        text = files(__package__).joinpath("pool.ll").read_text()
        text = text.replace("PAUSE", _PAUSES.get(triple().partition("-")[0], ""))
        text = text.replace("HEAD", str(object.__basicsize__))
        text = text.replace("SWAPPED", str(ord(">" if sys.byteorder == "little" else "<")))
        text = text.replace("ITEMS", str(tuple.__basicsize__))
        library = immortal(Library([object_of(text)], ["start_pool", "run_on_arrays"]))
        pointer, word = ctypes.c_void_p, ctypes.c_int64
        start = ctypes.CFUNCTYPE(None, pointer, word, pointer)
        self._start_pool = start(library.address("start_pool"))
        # It releases the GIL itself, and a signal handler's exception comes out of it.
        run = ctypes.PYFUNCTYPE(word, pointer, pointer, ctypes.py_object)
        self.run_on_arrays = run(library.address("run_on_arrays"))
        self._pools: dict[tuple[int, int | None], int] = {}
        os.register_at_fork(after_in_child=self._pools.clear)

    def pool(self, threads: int) -> int:
        key = threads, team.get() if threads > 1 else None
        if key not in self._pools:
            with _starting:
                if key not in self._pools:
                    address = ctypes.addressof(immortal((ctypes.c_int64 * (_POOL_BYTES // 8))()))
                    self._start_pool(address, *key)
                    self._pools[key] = address
        return self._pools[key]


_runtime = cache(Runtime)


@cache
def start_runtime() -> None:
    """Its own code is compiled too, which can go on beside the first program's."""
    started(runtime, ThreadPoolExecutor(1, "llvm"))


def runtime() -> Runtime:
    with _starting:
        return _runtime()
