"""How many threads to use."""

import os

from eqsat.support.errors import Error


def default_threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(asked: int | None) -> int:
    if asked is not None and not 1 <= asked <= 1024:
        raise Error(f"the thread count must be from 1 to 1024, not {asked}")
    return asked or default_threads()
