"""Time programs beside the peers that are installed."""

from __future__ import annotations

import argparse
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from eqsat.cli import common, streams
from eqsat.support.errors import Error
from eqsat.support.plots import Plot

if TYPE_CHECKING:
    from eqsat.benchmark.results import Results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        metavar="FILE",
        nargs="*",
        type=Path,
        help="an MLIR or ONNX program, or a .py file of numpy FUNCTIONS (default, in a clone of "
        "eqsat: the programs in examples/)",
    )
    add("--inputs", metavar="IN.npz|SPEC.json", type=Path, help="default: the .json beside FILE")
    add(
        "--twins",
        metavar="TWINS.py",
        type=Path,
        action="append",
        help="the programs in numpy, JAX or PyTorch (default, in a clone: benchmarks/*twins.py)",
    )
    add(
        "--only",
        metavar="LIST",
        type=_names,
        default=[],
        help="from eqsat (or eqsat:strict, eqsat:fast, eqsat:real, eqsat:no-rules, eqsat:expert), "
        "numpy, xla (or xla:constants, xla:arguments), xla-gpu, iree (or iree:default, iree:O3, "
        "iree:data-tiling), onnxruntime, torch and inductor. On eqsat's output: xla:written, "
        "xla:optimized, the same for xla-gpu and onnxruntime, and such as iree:O3-optimized",
    )
    add("--skip", metavar="LIST", type=_names, default=[], help="contestants to leave out")
    add("--cases", metavar="LIST", type=_names, default=[], help="only the cases of these names")
    add("--rounds", metavar="N", type=int, default=7, help="default 7; 0 only compiles and checks")
    add("--threads", metavar="N", type=int, help="default: every CPU that the process may use")
    add("--peer-cache", metavar="DIR", type=Path, help="for what peers compile (default: in ours)")
    add("--recompile", action="store_true", help="compile the peers again, to time that too")
    add("--json", action="store_true", help="print JSON, not tables")
    add("-o", "--output", metavar="OUT.json", help="save the JSON as well")
    add("--plot", metavar="OUT.svg", help="save a plot, as SVG, PNG or PDF")
    add("--show", action="store_true", help="time nothing: each FILE is the JSON of an earlier run")


def run(options: argparse.Namespace) -> int:
    from eqsat.benchmark import display
    from eqsat.benchmark.results import read_results

    if options.show and not options.files:
        raise Error("--show needs the JSON files that `eqsat bench -o` saved")
    output = common.optional_output(options.output, "JSON")
    if output and not options.show:
        for file in filter(Path.is_file, options.files):
            spec = options.inputs or file.with_suffix(".json")
            if spec.is_file() and os.path.realpath(spec) == os.path.realpath(output.path):
                raise Error(f"cannot write {output.path}: the arguments of {file} are read from it")
    image = None if options.plot is None else Plot(options.plot)
    report = streams.for_report(output, image.output if image else None)
    results = read_results(options.files) if options.show else _measure(options)
    try:
        print(results.to_json() if options.json else display.tables(results), file=report)
    finally:
        if output:
            output.write(results.to_json() + "\n")
    if image:
        display.plot(results, image)
    return int(any(entry.is_ours and not entry.is_right for entry in results.entries))


def _measure(options: argparse.Namespace) -> Results:
    from eqsat.benchmark.artefacts import Artefacts
    from eqsat.benchmark.cases import find_cases
    from eqsat.benchmark.contestants import Conditions, select
    from eqsat.benchmark.process import usable_cpus
    from eqsat.benchmark.race import Referee
    from eqsat.support import disk_cache

    cpus = usable_cpus()
    if options.threads is not None and not 1 <= options.threads <= len(cpus):
        raise Error(f"--threads must be from 1 to {len(cpus)} here, not {options.threads}")
    if options.rounds < 0:
        raise Error(f"--rounds cannot be {options.rounds}")
    contestants = select(options.only, options.skip)
    core, twins = _clone_files()
    if not (options.files or core):
        raise Error(
            "name the programs to time, as in `eqsat bench model.mlir`, or run this in a clone "
            "of eqsat, which has the core programs in examples/"
        )
    cases = list(find_cases(options.files or core, options.twins or twins, options.inputs))
    names = [name for name, _ in cases]
    for name in options.cases:
        if name not in names:
            raise Error(f"there is no case called {name!r}. Use: {', '.join(map(str, names))}")
    cases = [(name, build) for name, build in cases if name in (options.cases or names)]
    artefacts = Artefacts(options.peer_cache or disk_cache.directory() / "peers", options.recompile)
    if options.peer_cache:
        try:
            options.peer_cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the folder {options.peer_cache}: {error.strerror}") from None
    conditions = Conditions(tuple(cpus[: options.threads]), artefacts)
    started = time.monotonic()

    def say(case: str, step: str) -> None:
        print(f"{time.monotonic() - started:5.0f} s  {case}: {step}", file=sys.stderr)

    with Referee(contestants, conditions, options.rounds) as referee:
        for k, (name, build) in enumerate(cases, 1):
            progress = partial(say, f"[{k}/{len(cases)}] {name}")
            progress("finding the inputs and the right results")
            referee.run(build(), progress)
    return referee.results


def _clone_files() -> tuple[list[Path], list[Path]]:
    """The core programs and the twins files, if the working directory is in a clone."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "eqsat/cli/bench.py").is_file():
            programs = sorted(folder.glob("examples/*.mlir"))
            core = [path for path in programs if path.with_suffix(".json").exists()]
            return core, sorted(folder.glob("benchmarks/*twins.py"))
    return [], []


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
