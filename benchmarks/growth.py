"""How compiling grows with long runs of movement: `python benchmarks/growth.py`.

The loops go over lists, so that they are unrolled.
It needs `pip install memray`. README.md in this folder has the method.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
from scaling import in_new_process, peak_megabytes

import eqsat

ROUNDS = 3
Case = tuple[Callable[[np.ndarray], np.ndarray], tuple[int, ...]]
"""A numpy function, and the shape of its argument."""


def shuffles(count: int) -> Case:
    def function(x: np.ndarray) -> np.ndarray:
        for _ in [*range(count)]:
            x = np.maximum(x.reshape(4, 9, 100).transpose(1, 0, 2).reshape(36, 100) * 1.1, 0.1)
        return x

    return function, (36, 100)


def slices(count: int) -> Case:
    def function(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x[3 * k : 3 * k + 3] * (k + 2) for k in [*range(count)]])

    return function, (3 * count,)


def writes(count: int) -> Case:
    places = np.random.default_rng(0).choice(1_000_000, (count, 5), replace=False)

    def function(x: np.ndarray) -> np.ndarray:
        u = x.copy()
        for k, indices in enumerate(places):
            u[indices] = x[5 * k : 5 * k + 5]
        return u

    return function, (1_000_000,)


def recurrence(count: int) -> Case:
    def function(x: np.ndarray) -> np.ndarray:
        u = x.copy()
        for k in [*range(1, count)]:
            u[k] += u[k - 1] / 2
        return u

    return function, (2000, 50)


def first_call(build: Callable[[int], Case], count: int, measure: Callable) -> float:
    """Tracing, optimizing and compiling, with an empty cache."""
    function, shape = build(count)
    x, compiled = np.random.default_rng(0).random(shape, np.float32), eqsat.jit(function)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EQSAT_CACHE_DIR"] = cache
        eqsat.jit(lambda x: x + 1)(x)  # One-off work would count for both sizes, and hide growth.
        found = measure(lambda: compiled(x))
    np.testing.assert_array_equal(compiled(x), function(x))
    return found


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def timed(build: Callable[[int], Case], count: int) -> float:
    return first_call(build, count, seconds)


def traced(build: Callable[[int], Case], count: int) -> float:
    return first_call(build, count, peak_megabytes)


if __name__ == "__main__":
    for build, few in (shuffles, 20), (slices, 150), (writes, 20), (recurrence, 20):
        counts = few, 10 * few
        rounds = [[in_new_process(timed, build, n) for n in counts] for _ in range(ROUNDS)]
        quick, slow = map(statistics.median, zip(*rounds))
        small, large = (in_new_process(traced, build, n) for n in counts)
        print(
            f"{build.__name__}, {few} to {10 * few}: {quick:.2f} to {slow:.2f} s "
            f"({slow / quick:.1f}x), {small:.1f} to {large:.1f} MB ({large / small:.1f}x)",
            flush=True,
        )
