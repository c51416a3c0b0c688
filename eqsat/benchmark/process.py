"""A child process that runs calls on given CPUs. A crash in it harms nothing else.

This module imports no numerical library, since those size their thread pools as they load.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")
_PAUSE = 0.01
_LONGEST_PAUSE = 1.0


class Failure(Exception):
    """A call raised, or its process died."""


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class Process:
    def __init__(self, cpus: Sequence[int]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._child = context.Process(target=_serve, args=(theirs, cpus))
        self._child.start()
        theirs.close()

    @property
    def alive(self) -> bool:
        return self._child.is_alive()

    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Returns when the call has ended and the threads that it woke are asleep again."""
        try:
            self._pipe.send((function, args))
            failure, result = self._pipe.recv()
        except (EOFError, OSError):
            self._child.join()
            code = self._child.exitcode or 0
            cause = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise Failure(f"its process died ({cause})") from None
        if failure:
            raise Failure(failure)
        return result  # type: ignore[no-any-return]

    def close(self, patience: float = 0.0) -> None:
        """End the process. With some seconds of patience, it can first clean up after itself."""
        self._pipe.close()
        self._child.join(patience)
        self._child.kill()
        self._child.join()


def _serve(pipe: Connection, cpus: Sequence[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # Standard output is for the report.
    warnings.simplefilter("ignore")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cpus)
    for pool in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{pool}_NUM_THREADS"] = str(len(cpus))
    with suppress(EOFError, ConnectionError):
        while True:
            function, args = pipe.recv()
            answer: tuple[str | None, Any]
            try:
                answer = None, function(*args)
            except Exception as error:
                answer = f"{type(error).__name__}: {' '.join(str(error).split())}", None
            _settle()
            pipe.send(answer)


def _settle() -> None:
    """Wait for idle thread pools to stop spinning, or they would slow the next contestant."""
    for _ in range(round(_LONGEST_PAUSE / _PAUSE)):
        before = time.process_time()
        time.sleep(_PAUSE)
        if time.process_time() - before < _PAUSE / 10:
            return
