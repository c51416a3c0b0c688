"""Worker processes that may die."""

from __future__ import annotations

import signal
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from multiprocessing.context import BaseContext
from threading import get_ident
from typing import Any, TypeVar

from eqsat import Error

T = TypeVar("T")


class Workers(Executor):
    """One death breaks a `ProcessPoolExecutor` for good. Here it fails only the task at hand."""

    def __init__(self, count: int, context: BaseContext | None = None) -> None:
        self._context = context or get_context("spawn")
        self._threads = ThreadPoolExecutor(count)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        """Each thread's one process."""

    def submit(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> Future[T]:
        return self._threads.submit(self._call, function, *args, **keywords)

    def _call(self, function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
        thread = get_ident()
        if thread not in self._pools:
            self._pools[thread] = ProcessPoolExecutor(1, self._context, _end_quietly_on_interrupt)
        try:
            return self._pools[thread].submit(function, *args, **keywords).result()
        except BrokenProcessPool:
            self._pools.pop(thread).shutdown()
            raise Error("its worker process died: it crashed, or ran out of memory") from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)
        for pool in list(self._pools.values()):
            pool.shutdown(wait)


def _end_quietly_on_interrupt() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
