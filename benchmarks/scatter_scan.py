"""Times scatters, scans and sorts under `eqsat.jit` beside numpy, in turns in one process.

python benchmarks/scatter_scan.py [NAME...]
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import eqsat

ROUNDS, MILLION = 15, 1_000_000


def add_at(bins: Any, at: Any, values: Any) -> Any:
    np.add.at(bins, at, values)
    return bins


def cases() -> dict[str, tuple[Callable[..., Any], tuple[Any, ...]]]:
    rng = np.random.default_rng(0)
    at, x, long = rng.integers(0, MILLION, MILLION), rng.random(MILLION), rng.random(10 * MILLION)
    return {
        "add_at": (add_at, (np.zeros(MILLION), at, x)),
        "add_at_f32": (add_at, (np.zeros(MILLION, "f4"), at, x.astype("f4"))),
        "cumsum": (lambda x: np.cumsum(x), (long,)),
        "cumsum_f32": (lambda x: np.cumsum(x), (long.astype("f4"),)),
        "cumsum_down_columns": (lambda x: np.cumsum(x, 0), (x.reshape(1000, 1000),)),
        "histogram": (lambda x: np.histogram(x, 1000)[0], (x,)),
        "select": (lambda x: x[x > 0.5], (x,)),
        "searchsorted": (lambda a, x: np.searchsorted(a, x), (np.sort(x[:1000]), x)),
        "smallest_10": (lambda x: np.argsort(x)[:10], (x,)),
    }


def main() -> int:
    every = cases()
    if unknown := set(sys.argv[1:]) - set(every):
        sys.exit(f"no case is called {min(unknown)}. There are: {', '.join(every)}")
    print(f"{'':22}{'numpy, ms':>10}{'eqsat, ms':>10}{'speed':>8}")
    for name in sys.argv[1:] or every:
        plain, args = every[name]
        pair = plain, eqsat.jit(plain, inplace=True, fullgraph=True)
        np.testing.assert_array_equal(*(f(*(x.copy() for x in args)) for f in pair))
        times: tuple[list[float], ...] = [], []
        for _ in range(ROUNDS):
            for function, taken in zip(pair, times):
                start = time.perf_counter()
                function(*args)
                taken.append(time.perf_counter() - start)
        theirs, ours = (1e3 * statistics.median(taken) for taken in times)
        print(f"{name:22}{theirs:10.2f}{ours:10.2f}{theirs / ours:7.2f}x", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
