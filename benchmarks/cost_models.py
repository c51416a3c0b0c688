"""What other cost models gain over the default: in time, and in memory.

README.md in this folder says what is measured.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import eqsat
from eqsat.benchmark.cases import Case, find_cases
from eqsat.benchmark.measure import verdict
from eqsat.checking.compare import as_tuple
from eqsat.extraction import time_calls


def program_of(case: Case, binds: bool) -> tuple[eqsat.Program, Sequence[Any]]:
    if case.kind == "function":
        return eqsat.jit(case.function(), rules="none").optimize(
            *case.args
        ).egraph.program, case.args
    program = eqsat.load(case.path)
    if not binds:
        return program, case.args
    return program.bind(dict(enumerate(case.weights, case.weights_from))), case.inputs


def checked_call(result: eqsat.Result, case: Case, args: Sequence[Any]) -> Callable[[], Any]:
    call = partial(result.compile(), *args)
    status, note = verdict(as_tuple(call()), case, exact=True)
    if status != "ok":
        raise eqsat.Error(f"a result for {case.name} is wrong: {note}")
    return call


def compare(case: Case, options: argparse.Namespace) -> list[float]:
    """Prints a line for each result, and gives their speeds over the default's."""
    program, args = program_of(case, not options.weights_as_arguments)
    started = time.perf_counter()
    if options.frontier:
        results = eqsat.frontier(eqsat.saturate(program), ("roofline", options.cost))
    else:
        limit = options.time_limit
        results = [eqsat.optimize(program, cost=options.cost, time_limit=limit, cache=False)]
    search = time.perf_counter() - started
    results.insert(0, eqsat.optimize(program, cache=False))
    calls = [checked_call(result, case, args) for result in results]
    rounds = [time_calls(calls, 0.1) for _ in range(options.rounds)]
    speeds = [statistics.median(r[0] / r[k] for r in rounds) for k in range(len(results))]
    for k, result in enumerate(results):
        milliseconds, size = statistics.median(r[k] for r in rounds) * 1e3, result.report.after
        label, spent = ("", f"{search:.1f}") if k else (case.name, "")
        show(label, f"{milliseconds:.3f}", f"{speeds[k]:.2f}", f"{size.temporary_bytes:,}", spent)
    return speeds[1:]


def show(*cells: str) -> None:
    print("{:<26}{:>10}{:>8}{:>18}{:>10}".format(*cells), flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", type=Path, help="MLIR, ONNX or numpy functions")
    add("--cost", default="measured", help="default measured")
    add("--frontier", action="store_true", help="every point of the front of time and that cost")
    add("--time-limit", metavar="S", type=float, help="for each program (default 60)")
    add("--weights-as-arguments", action="store_true", help="and not bound as constants")
    add("--only", metavar="NAME", nargs="+", help="these programs or functions alone")
    add("--rounds", metavar="N", type=int, default=5, help="default 5")
    options = parser.parse_args(argv)
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    speeds = []
    try:
        show("the default, then the rest", "ms", "speed", "temporary bytes", "search, s")
        for name, build in find_cases(options.files, []):
            if name in (options.only or [name]):
                speeds += compare(build(), options)
    except eqsat.Error as error:
        parser.exit(2, f"error: {error}\n")
    if speeds and not options.frontier:
        show("geometric mean", "", f"{statistics.geometric_mean(speeds):.2f}", "", "")


if __name__ == "__main__":
    main()
