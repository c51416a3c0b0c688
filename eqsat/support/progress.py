"""A line on the terminal that says what long work is at, and goes when the work is done."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE, _PERIOD = 1.0, 0.25
"""Seconds. Quicker work shows nothing."""
_WIDTH = 40
_steps: list[str] = []


@contextmanager
def doing(step: str) -> Iterator[None]:
    """The innermost step is the one shown. Only the main thread of the main process shows any."""
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and sys.stderr and sys.stderr.isatty()) or _is_shown_otherwise():
        yield
        return
    done = threading.Event()
    shower = None if _steps else threading.Thread(target=_show, args=[done], daemon=True)
    _steps.append(step)
    if shower:
        shower.start()
    try:
        yield
    finally:
        done.set()
        if shower:
            shower.join()
        _steps.pop()


def _show(done: threading.Event) -> None:
    started = time.monotonic()
    if done.wait(_PATIENCE):
        return
    try:
        while not done.is_set():
            text = f"eqsat: {_steps[-1]}, {time.monotonic() - started:.0f} s"
            print(f"\r{text:{_WIDTH}}", end="", file=sys.stderr, flush=True)
            done.wait(_PERIOD)
    finally:
        print(f"\r{'':{_WIDTH}}\r", end="", file=sys.stderr, flush=True)


def _is_shown_otherwise() -> bool:
    """It is a worker, or a command has a display of its own, for which rich wraps the stream."""
    from multiprocessing import parent_process

    return bool(parent_process()) or hasattr(sys.stderr, "rich_proxied_file")
