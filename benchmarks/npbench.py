"""Runs NPBench's numpy programs, unchanged, under `eqsat.jit(inplace=True)`.

    git clone https://github.com/spcl/npbench && python benchmarks/npbench.py npbench --numba

Each program has its own process and an empty eqsat cache. Its results and all its array arguments
are checked against numpy's by the suite's tolerances. It exits with 1 if any is wrong or fails.
"""

import argparse
import importlib.util
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]
Function = Callable[..., Any]
TURN = 0.05
"""Seconds for which a contestant runs in each round."""


def wait_until_idle() -> None:
    """OpenBLAS's threads spin for 0.1 s after a call, and would slow the next turn."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(TURN / 4)
        if time.process_time() - before < TURN / 20:
            return


class Case:
    def __init__(self, suite: Path, name: str, preset: str) -> None:
        self.info = info = json.loads((suite / f"bench_info/{name}.json").read_text())["benchmark"]
        self.folder = suite / "npbench/benchmarks" / info["relative_path"]
        data = dict(info["parameters"][preset])
        if init := info.get("init"):
            made = self.load("", init["func_name"])(*(data[k] for k in init["input_args"]))
            names = init["output_args"]
            data.update(zip(names, made if len(names) > 1 else [made], strict=True))
        self.arguments = [data[k] for k in info["input_args"]]

    def load(self, suffix: str, name: str = "") -> Any:
        path = self.folder / f"{self.info['module_name']}{suffix}.py"
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, name or self.info["func_name"])

    def call(self, function: Function) -> tuple[float, list[Any]]:
        """The seconds that a call on fresh arguments takes, and its results and arrays."""
        args = [np.copy(x) if isinstance(x, np.ndarray) else x for x in self.arguments]
        start = time.perf_counter()
        found = function(*args)
        seconds = time.perf_counter() - start
        results = [] if found is None else found if isinstance(found, tuple | list) else [found]
        return seconds, [*results, *(x for x in args if isinstance(x, np.ndarray))]

    def seconds(self, function: Function) -> float:
        wait_until_idle()
        times, stop = [], time.perf_counter() + TURN
        while not times or time.perf_counter() < stop:
            times.append(self.call(function)[0])
        return statistics.median(times)

    def agree(self, wanted: list[Any], found: list[Any]) -> bool:
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        norm_error = self.info.get("norm_error", 1e-5)
        return list(map(np.shape, wanted)) == list(map(np.shape, found)) and all(
            np.allclose(a, b, rtol, atol, equal_nan=True)
            or np.linalg.norm(a - b) < norm_error * np.linalg.norm(a)
            for a, b in zip(wanted, found)
        )


def best_numba(case: Case, wanted: list[Any]) -> tuple[str, Function] | None:
    valid = []
    for path in sorted(case.folder.glob(f"{case.info['module_name']}_numba_*.py")):
        version = path.stem.rpartition("_")[2]
        with suppress(Exception), warnings.catch_warnings():  # The suite skips these too.
            warnings.simplefilter("ignore")
            function = case.load(f"_numba_{version}")
            if hasattr(function, "enable_caching"):
                function.enable_caching()
            if case.agree(wanted, case.call(function)[1]):
                valid.append((case.seconds(function), version, function))
    return min(valid)[1:] if valid else None


def measure(options: argparse.Namespace, tell: Callable[[Row], None]) -> None:
    """It tells what it knows as it goes, since a contestant may crash or hang."""
    import eqsat

    case = Case(options.path, options.child, options.preset)
    plain = case.load("_numpy")
    wanted = case.call(plain)[1]
    if options.fill_numba_cache:
        best_numba(case, wanted)
        return
    contestants = {"numpy": plain, "eqsat": eqsat.jit(inplace=True)(plain)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        first, found = case.call(contestants["eqsat"])
    causes = [str(w.message) for w in caught if "plain numpy" in str(w.message)]
    is_right = (
        case.agree(wanted, found)
        and [np.asarray(x).dtype for x in wanted] == [np.asarray(x).dtype for x in found]
        and case.agree(wanted, case.call(contestants["eqsat"])[1])
    )
    status = "WRONG" if not is_right else "numpy" if causes else "compiled"
    has_arrays = any(isinstance(x, np.ndarray) for x in case.arguments)
    note = causes[0].replace(f"{case.folder}/", "") if causes else ""
    tell({"status": status, "first": first, "note": note, "has_arrays": has_arrays})
    if options.numba and status == "compiled" and (best := best_numba(case, wanted)):
        tell({"version": best[0]})
        contestants["numba"] = best[1]
    rounds = [{k: case.seconds(f) for k, f in contestants.items()} for _ in range(options.rounds)]
    tell({k: statistics.median(times[k] for times in rounds) for k in contestants})


def in_own_process(name: str, options: argparse.Namespace) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report")
        report.touch()
        caches = {
            "EQSAT_CACHE_DIR": f"{folder}/eqsat",
            "NUMBA_CACHE_DIR": str(options.numba_cache or f"{folder}/numba"),
        }
        command = [sys.executable, "-B", *sys.argv, "--child", name, "--report", str(report)]
        try:
            done = subprocess.run(
                command, env=os.environ | caches, capture_output=True, timeout=options.timeout
            )
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            failure = f"exit {done.returncode}: {last}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            failure = f"not done in {options.timeout:g} s"
        row: Row = {"name": name, "status": "FAILED", "note": ""}
        for line in report.read_text().splitlines():
            row |= json.loads(line)
    return row | {"note": failure or row["note"]}


def ratio(row: Row, peer: str) -> float | None:
    return row[peer] / row["eqsat"] if peer in row and row["status"] != "WRONG" else None


def line_of(row: Row) -> str:
    numbers = [row.get("first"), *(k in row and row[k] * 1e3 for k in ("numpy", "eqsat"))]
    numbers += [ratio(row, "numpy"), ratio(row, "numba")]
    cells = "".join(f"{x:10.2f}" if x else f"{'-':>10}" for x in numbers)
    note = " ".join([row.get("version", ""), *row["note"].split()])[:200]
    return f"{row['name']:25}{row['status']:9}{cells}  {note}".rstrip()


def summary(rows: list[Row]) -> str:
    counts = ", ".join(
        f"{sum(row['status'] == status for row in rows)} {text}"
        for status, text in [
            ("compiled", "compiled whole"),
            ("numpy", "run in plain numpy"),
            ("WRONG", "wrong"),
            ("FAILED", "failed"),
        ]
    )
    first, name = max((row.get("first", 0), row["name"]) for row in rows)
    lines = [f"{len(rows)} programs: {counts}", f"longest first call: {first:.1f} s ({name})"]
    # A program of Python numbers alone may be computed wholly while it is compiled.
    groups = {"": rows, " with an array argument": [row for row in rows if row.get("has_arrays")]}
    for peer in ("numpy", "numba"):
        for text, group in groups.items():
            if found := [(r, row["name"]) for row in group if (r := ratio(row, peer))]:
                mean, (least, name) = statistics.geometric_mean(r for r, _ in found), min(found)
                lines.append(
                    f"speed against {peer}, over {len(found)}{text}: geometric mean {mean:.2f}x, "
                    f"least {least:.2f}x ({name})"
                )
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    add = parser.add_argument
    add("path", type=Path, help="a clone of spcl/npbench")
    add("names", nargs="*", help="run only these programs")
    add("--preset", default="S", choices=["S", "M", "L", "paper"])
    add(
        "--numba",
        action="store_true",
        help="race the best valid numba version where eqsat compiles",
    )
    add("--numba-cache", type=Path, help="keep what numba compiles in this folder")
    add("--fill-numba-cache", action="store_true", help="only compile numba's versions")
    add("--rounds", type=int, default=3)
    add("--timeout", type=float, default=150, help="seconds for each program")
    add("--memory", type=float, default=6, help="GiB for each program")
    add("-o", "--output", type=Path, help="save the rows as JSON")
    add("--child", help=argparse.SUPPRESS)
    add("--report", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.child:
        resource.setrlimit(resource.RLIMIT_DATA, (most := data_limit(options.memory), most))
        with options.report.open("w", buffering=1) as report:
            measure(options, lambda row: print(json.dumps(row), file=report))
        return 0
    known = sorted(path.stem for path in options.path.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.path} has no bench_info/*.json, so it is no clone of NPBench")
    if unknown := set(options.names) - set(known):
        parser.error(f"no program is called {min(unknown)}. There are: {', '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if (options.numba or options.fill_numba_cache) and not importlib.util.find_spec("numba"):
        parser.error("numba is not installed")
    if options.fill_numba_cache:
        for name in options.names or known:
            print(name, in_own_process(name, options)["note"], flush=True)
        return 0
    titles = ("first, s", "numpy, ms", "eqsat, ms", "x numpy", "x numba")
    print(" " * 34 + "".join(f"{title:>10}" for title in titles))
    rows = []
    for name in options.names or known:
        rows.append(in_own_process(name, options))
        print(line_of(rows[-1]), flush=True)
    print(summary(rows))
    if options.output:
        options.output.write_text(json.dumps(rows, indent=1))
    return int(any(row["status"] == "WRONG" or "eqsat" not in row for row in rows))


def data_limit(gibibytes: float) -> int:
    wanted, allowed = int(gibibytes * 2**30), resource.getrlimit(resource.RLIMIT_DATA)[1]
    return wanted if allowed == resource.RLIM_INFINITY else min(wanted, allowed)


if __name__ == "__main__":
    sys.exit(main())
