"""Times a stencil's first call by its number of steps, and runs a tiled `scf.forall`.

python benchmarks/loops.py [--rounds N]
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

import eqsat
from eqsat.extraction import example_arguments, time_calls

HERE = Path(__file__).parent
STEPS = 10, 1000, 100_000


def diffuse(u, steps):
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    return u


def seconds_to_compile(u, steps):
    started = time.perf_counter()
    jitted = eqsat.jit(diffuse, fullgraph=True, cache=False)
    jitted.optimize(u, steps)
    seconds = time.perf_counter() - started
    if steps <= STEPS[1]:
        np.testing.assert_array_equal(jitted(u, steps), diffuse(u.copy(), steps))
    return seconds


def stencil(rounds):
    rng = np.random.default_rng(0)
    seconds_to_compile(rng.random((99, 99)), STEPS[0])  # This pays for the imports.
    times = {steps: [] for steps in STEPS}
    for k in range(rounds * len(STEPS)):  # Each has a new size, so that no machine code is cached.
        steps = STEPS[k % len(STEPS)]
        times[steps].append(seconds_to_compile(rng.random((130 + k, 128)), steps))
    first = statistics.median(times[STEPS[0]])
    for steps, found in times.items():
        median = statistics.median(found)
        print(f"a stencil of {steps:,} steps compiles in {median:.2f} s: {median / first:.2f}x")


def forall():
    names = (
        HERE.parent / "examples/slice_of_broadcast.mlir",
        HERE / "slice_of_broadcast_forall.mlir",
    )
    programs = [eqsat.load(name) for name in names]
    results, args = list(map(eqsat.optimize, programs)), example_arguments(programs[0])
    runs = [result.compile() for result in results]
    padded = np.pad(args[0].astype(float), [(0, 0), (36, 500)], constant_values=0.5)
    expected = padded @ args[1]
    times = time_calls([lambda run=run: run(*args) for run in runs], 2)
    for name, result, run, seconds in zip(names, results, runs, times):
        np.testing.assert_allclose(run(*args), expected, atol=1e-5 * abs(expected).max())
        held = result.plan.temporary_bytes(threads=2)
        print(f"{name.stem}: {seconds * 1e3:.2f} ms, with {held:,} bytes of temporaries")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    stencil(parser.parse_args().rounds)
    forall()
