"""Measure this machine, and write a profile for the roofline cost model."""

import argparse
import shlex
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import eqsat
from eqsat.support.output import Output

_HELD_OUT = 240


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PROFILE.toml", default="machine.toml", help="(%(default)s)")
    add("--time-limit", metavar="S", type=float, default=45.0, help="for measuring (default 45)")
    add("--check", metavar="PROFILE", help="test this profile on other kernels, and write nothing")
    add(
        "programs",
        metavar="FILE",
        nargs="*",
        help="with --check: time these programs' candidate plans instead, against the one picked",
    )


def run(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    if options.programs and options.check is None:
        raise eqsat.Error("programs are for --check. To name the profile to write, use -o")
    if not options.time_limit > 0:
        raise eqsat.Error(f"the time limit must be above 0, not {options.time_limit}")
    if options.programs:
        return _check_choices(options)
    output = Output(options.output, "TOML") if options.check is None else None
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as progress:
        task = progress.add_task("Timing kernels", total=1)

        def advance(share: float) -> None:
            progress.update(task, completed=share, refresh=True)

        text = _calibrate(options, advance) if output else _check(options, advance)
    if not output:
        print(text)
        return 0
    output.write(text)
    if not output.is_stream:
        print(f"{text}\nWrote {output.path}. Use it with: --cost {shlex.quote(options.output)}")
    return 0


def _calibrate(options: argparse.Namespace, advance: Any) -> str:
    profile = import_module("eqsat_extract.calibration").calibrate(options.time_limit, advance)
    return str(profile.to_toml())


def _check(options: argparse.Namespace, advance: Any) -> str:
    calibration = import_module("eqsat_extract.calibration")
    model, samples = calibration.Roofline(options.check), []
    for sample in islice(calibration.measure(calibration.HELD_OUT_SEED, variants=True), _HELD_OUT):
        samples.append(sample)
        advance(len(samples) / _HELD_OUT)
    lines = [f"{'kind':<16}{'plans':>6}{'Spearman':>10}{'median error':>14}"]
    for kind in [*dict.fromkeys(sample.kind for sample in samples), "all"]:
        some = [sample for sample in samples if kind in (sample.kind, "all")]
        predicted = [model.plan_cost(sample.plan) for sample in some]
        spearman, error = calibration.accuracy(predicted, [sample.seconds for sample in some])
        lines.append(f"{kind:<16}{len(some):>6}{spearman:>10.3f}{error:>14.1%}")
    return "\n".join(lines)


def _check_choices(options: argparse.Namespace) -> int:
    calibration = import_module("eqsat_extract.calibration")
    experiments = import_module("eqsat_extract.experiment")
    profile = calibration.read_profile(options.check)
    print(f"{'program':<28}{'plans':>6}{'picked / fastest':>18}")
    for path in options.programs:
        plans, ratio = calibration.regret(*experiments.load_case(path), profile)
        print(f"{Path(path).stem:<28}{plans:>6}{ratio:>18.2f}", flush=True)
    return 0
