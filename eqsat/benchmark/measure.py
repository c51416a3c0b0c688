"""The measurements that run inside a contestant's process."""

from __future__ import annotations

import gc
import pickle
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.benchmark.cases import Case
from eqsat.benchmark.contestants import Conditions, Contestant
from eqsat.benchmark.results import Entry, Status
from eqsat.checking.compare import compare
from eqsat.ir.types import Array

_TURN_SECONDS = 0.06
_COPIED_BYTES = 256 << 20
_MATMUL_SIZE = 1024
_EXACT = ("eqsat:strict", "eqsat:no-rules")
_calls: list[Callable[[], Any]] = []
"""The call that this process has prepared, if any."""


def prepare(contestant: Contestant, pickled_case: Path, conditions: Conditions) -> Entry:
    """Compile, run once, and check the results."""
    _calls.clear()
    gc.collect()
    case: Case = pickle.loads(pickled_case.read_bytes())
    prepared = contestant.prepare(case, conditions)
    status, note = verdict(prepared.results, case, exact=contestant.name in _EXACT)
    _calls.append(prepared.call)
    return Entry(
        contestant.name,
        status,
        note,
        prepared.compilation,
        prepared.plan,
        error=_largest_error(prepared.results, case.expected) if case.is_against_f64 else None,
        optimize_seconds=prepared.optimize_seconds,
    )


def verdict(results: Sequence[Array], case: Case, *, exact: bool) -> tuple[Status, str]:
    """Unless `exact`, an integer that may come from rounding a float can be off by one."""
    if len(results) != len(case.expected):
        return "wrong", f"{len(results)} results, not {len(case.expected)}"
    may_round = not exact and any(np.asarray(x).dtype.kind in "fV" for x in case.args)
    found: tuple[Status, str] = "ok", ""
    for k, (actual, expected) in enumerate(zip(results, case.expected)):
        agrees, description, _ = compare(actual, expected, case.tolerance)
        if agrees:
            continue
        if not (may_round and _within_one(actual, expected)):
            return "wrong", f"out{k}: {description}"
        found = "rounding", f"out{k}: {description} by 1"
    return found


def _largest_error(results: Sequence[Array], expected: Sequence[Array]) -> float | None:
    """Among the float results, each as a share of its largest finite expected magnitude."""
    errors = [
        e
        for a, b in zip(results, expected)
        if (e := compare(a.astype(b.dtype), b).error) is not None
    ]
    return max(errors) if errors and np.isfinite(errors).all() else None


def _within_one(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind not in "iu":
        return False
    return bool(np.all((a == b) | (np.maximum(a, b) == np.minimum(a, b) + 1)))


def turn() -> tuple[float, int | None]:
    """The median seconds of a burst of calls, and the process's peak memory during it."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    return _burst(_calls[0]), _peak_bytes()


def machine_rates(threads: int) -> tuple[float, float]:
    """The bytes that a copy reads and writes in a second, and numpy's f32 matmul flop/s."""
    sources, targets = _copy_buffers(threads)
    with ThreadPoolExecutor(threads) as pool:
        copy = _burst(lambda: list(pool.map(np.copyto, targets, sources)))
    a, b, product = np.ones((3, _MATMUL_SIZE, _MATMUL_SIZE), np.float32)
    matmul = _burst(lambda: np.matmul(a, b, out=product))
    return 2 * sources.nbytes / copy, 2 * _MATMUL_SIZE**3 / matmul


@cache
def _copy_buffers(threads: int) -> Array:
    return np.ones((2, threads, _COPIED_BYTES // threads), np.uint8)


def _burst(call: Callable[[], Any]) -> float:
    # The first call wakes threads and refills caches. It counts only if it is long enough for
    # neither to matter.
    first = _seconds(call)
    if first > 2 * _TURN_SECONDS:
        return first
    times, deadline = [_seconds(call)], time.perf_counter() + _TURN_SECONDS
    while time.perf_counter() + times[-1] < deadline:
        times.append(_seconds(call))
    return statistics.median(times)


def _seconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _peak_bytes() -> int | None:
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) << 10
    return None
