"""Time from MLIR text to eqsat's first result, beside the time of `iree-compile`.

Both sides start as new processes and take turns. README.md in this folder says what is counted.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from iree.compiler.tools.binaries import find_tool

from eqsat import Error
from eqsat.benchmark.cases import Case, find_cases
from eqsat.benchmark.contestants import IREE_FOR_HOST
from eqsat.benchmark.measure import verdict

FIRST_RESULT = """
import pickle, sys
import numpy as np
import eqsat

model, output, *inputs = sys.argv[1:]
args = [np.asarray(np.load(path, mmap_mode="r")) for path in inputs]
results = eqsat.optimize(eqsat.load(model)).compile()(*args)
print(flush=True)
with open(output, "wb") as file:
    pickle.dump(results if isinstance(results, tuple) else (results,), file)
"""


def eqsat_seconds(case: Case, inputs: Sequence[Path]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results")
        command = [sys.executable, "-c", FIRST_RESULT, *map(str, [case.path, output, *inputs])]
        environment = os.environ | {"EQSAT_CACHE_DIR": str(Path(folder, "cache"))}
        started = time.perf_counter()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
            assert process.stdout
            process.stdout.readline()
            seconds = time.perf_counter() - started
        if process.returncode:
            raise Error(f"eqsat failed on {case.path}")
        status, note = verdict(pickle.loads(output.read_bytes()), case, exact=True)
    if status != "ok":
        raise Error(f"eqsat's result for {case.path} is wrong: {note}")
    return seconds


def iree_seconds(case: Case) -> float:
    with tempfile.TemporaryDirectory() as folder:
        # The compiler itself: the command on PATH is a wrapper that starts Python first.
        command = [find_tool("iree-compile"), *IREE_FOR_HOST, case.path, "-o", Path(folder, "out")]
        started = time.perf_counter()
        if subprocess.run(command).returncode:
            raise Error(f"iree-compile failed on {case.path}")
        return time.perf_counter() - started


def race(case: Case, rounds: int) -> tuple[list[float], list[float]]:
    """eqsat's seconds in each round, and IREE's."""
    if case.kind != "mlir":
        raise Error(f"{case.path} is not an MLIR file")
    ours: list[float] = []
    theirs: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Path(folder, f"arg{k}.npy") for k in range(len(case.args))]
        for path, array in zip(inputs, case.args):
            np.save(path, array)
        sides: list[tuple[list[float], Callable[[], float]]] = [
            (ours, partial(eqsat_seconds, case, inputs)),
            (theirs, partial(iree_seconds, case)),
        ]
        for _ in range(rounds):
            for seconds, run in sides:
                seconds.append(run())
            sides.reverse()  # So that a drift in the machine's speed favours neither.
    return ours, theirs


def summary(seconds: Sequence[float]) -> str:
    return f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"


def show(*cells: str) -> None:
    print("{:<26}{:>24}{:>24}{:>8}".format(*cells), flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL.mlir", nargs="+", type=Path)
    parser.add_argument("--rounds", metavar="N", type=int, default=5, help="default 5")
    options = parser.parse_args(argv)
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    medians = []
    try:
        cases = list(find_cases(options.models, []))
        show("median seconds (range)", "eqsat", "iree-compile", "ratio")
        for name, build in cases:
            times = race(build(), options.rounds)
            ours, theirs = map(statistics.median, times)
            medians.append((ours, theirs))
            show(name, *map(summary, times), f"{ours / theirs:.2f}")
    except Error as error:
        parser.exit(2, f"error: {error}\n")
    ours, theirs = map(sum, zip(*medians))
    show("sum", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()
