"""The working tree beside an earlier commit: the time to the first result, and of a call.

README.md in this folder says what is measured.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from eqsat import Error
from eqsat.benchmark.cases import Case, find_cases
from eqsat.benchmark.measure import verdict

ROOT = Path(__file__).resolve().parents[1]
TURNS = 9

# It uses only the public interface, which every release has.
WORKER = """
import pickle, statistics, sys, time
import numpy as np
import eqsat

model, output, weights_from, *inputs = sys.argv[1:]
args, split = [np.array(np.load(path)) for path in inputs], int(weights_from)
program = eqsat.load(model)
if args[split:]:
    program = program.bind(dict(enumerate(args[split:], split)))
run, args = eqsat.optimize(program).compile(), args[:split]
results = run(*args)
print(flush=True)
with open(output, "wb") as file:
    pickle.dump(results if isinstance(results, tuple) else (results,), file)
for _ in sys.stdin:
    run(*args)
    clock = [time.perf_counter()]
    while clock[-1] - clock[0] < 0.1:
        run(*args)
        clock.append(time.perf_counter())
    time.sleep(0.02)  # Until the pool stops spinning.
    print(statistics.median(np.diff(clock)), flush=True)
"""


class Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self._asks, self._answers = process.stdin, process.stdout

    def answer(self) -> str:
        if not (line := self._answers.readline()):
            raise Error("a worker failed, as it says above")
        return line

    def turn(self) -> float:
        print(file=self._asks, flush=True)
        return float(self.answer())


@contextmanager
def started(package: Path, case: Case, arguments: Sequence[str]) -> Iterator[tuple[Worker, float]]:
    """A new process whose first result was right, and the seconds that it took to get there."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "results")
        command = [sys.executable, "-P", "-c", WORKER, str(case.path), str(output), *arguments]
        environment = os.environ | {"PYTHONPATH": str(package), "EQSAT_CACHE_DIR": folder}
        start, pipe = time.perf_counter(), subprocess.PIPE
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, text=True
        ) as child:
            worker = Worker(child)
            worker.answer()
            seconds = time.perf_counter() - start
            worker.turn()
            status, note = verdict(pickle.loads(output.read_bytes()), case, exact=True)
            if status != "ok":
                raise Error(f"a result for {case.name} is wrong: {note}")
            yield worker, seconds


def compare(packages: Sequence[Path], case: Case, binds: bool, rounds: int) -> list[float]:
    """Each side's median seconds to the first result, and of a call, and their median ratio."""
    firsts: list[list[float]] = [[], []]
    calls: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as folder:
        inputs = [f"{folder}/{k}.npy" for k in range(len(case.args))]
        for path, array in zip(inputs, case.args):
            np.save(path, array)
        arguments = [str(case.weights_from if binds else len(inputs)), *inputs]
        order = [0, 1]
        for _ in range(rounds):
            with ExitStack() as stack:
                workers = {}
                for side in order:
                    workers[side], seconds = stack.enter_context(
                        started(packages[side], case, arguments)
                    )
                    firsts[side].append(seconds)
                for _ in range(TURNS):  # An odd number, so the next round starts with the other.
                    order.reverse()
                    for side in order:
                        calls[side].append(workers[side].turn())
    speeds = [old / new for old, new in zip(*calls)]
    return [statistics.median(values) for values in (*firsts, *calls, speeds)]


def install(revision: str, folder: Path) -> Path:
    """Both sides are installed alike, so that neither is spared work at its start."""
    source, package = folder / "source", folder / "package"
    source.mkdir(parents=True)
    tar = subprocess.run(["git", "archive", revision], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    subprocess.run(["tar", "-x", "-C", source], input=tar.stdout, check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps"]
    subprocess.run([*pip, "--target", str(package), str(source)], check=True)
    return package


def show(*cells: str) -> None:
    print("{:<26}{:>14}{:>8}{:>14}{:>10}{:>8}".format(*cells), flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", metavar="COMMIT")
    parser.add_argument("models", metavar="MODEL.mlir", nargs="+", type=Path)
    parser.add_argument("--weights-as-arguments", action="store_true", help="and not constants")
    parser.add_argument("--rounds", metavar="N", type=int, default=4, help="default 4")
    options = parser.parse_args(argv)
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    try:
        cases = list(find_cases(options.models, []))
        with tempfile.TemporaryDirectory() as folder:
            # This makes a commit of any changes to tracked files, and moves nothing.
            changes = subprocess.check_output(["git", "stash", "create"], cwd=ROOT, text=True)
            revisions = {"old": options.revision, "new": changes.strip() or "HEAD"}
            packages = [install(commit, Path(folder, side)) for side, commit in revisions.items()]
            show("", "first, s: old", "new", "call, ms: old", "new", "speed")
            for name, build in cases:
                binds = not options.weights_as_arguments
                *times, speed = compare(packages, build(), binds, options.rounds)
                firsts, calls = (
                    (f"{t:.2f}" for t in times[:2]),
                    (f"{t * 1e3:.4g}" for t in times[2:]),
                )
                show(name, *firsts, *calls, f"{speed:.2f}")
    except (Error, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
