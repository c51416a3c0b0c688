"""Measure this machine, and write a profile for the roofline cost model."""

import argparse
import shlex
from importlib import import_module
from pathlib import Path

import eqsat
from eqsat.cli import common, streams
from eqsat.support.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="PROFILE.toml", default="machine.toml", help="(%(default)s)")
    add("--time-limit", metavar="S", type=float, default=45.0, help="for measuring (default 45)")
    add("--check", metavar="PROFILE", help="test this profile on other kernels instead")
    add("--save", metavar="TIMINGS.json", help="also write each plan's work and time")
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
    if options.programs and options.save is not None:
        raise eqsat.Error("--save writes the timings of calibrate's own programs, so name none")
    if not options.time_limit > 0:
        raise eqsat.Error(f"the time limit must be above 0, not {options.time_limit}")
    if options.programs:
        return _check_choices(options)
    calibration = import_module("eqsat_extract.calibration")
    output = Output(options.output, "TOML") if options.check is None else None
    saved = common.optional_output(options.save, "JSON")
    report = streams.for_report(output, saved)
    with Progress(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    ) as progress:
        task = progress.add_task("Timing kernels", total=1)

        def advance(share: float) -> None:
            progress.update(task, completed=share, refresh=True)

        if output:
            text = calibration.calibrate(options.time_limit, advance, saved).to_toml()
        else:
            text = calibration.check(calibration.Roofline(options.check), advance, saved)
    if not output:
        print(text, file=report)
        return 0
    output.write(text)
    if not output.is_stream:
        use = f"--cost {shlex.quote(options.output)}"
        print(f"{text}\nWrote {output.path}. Use it with: {use}", file=report)
    return 0


def _check_choices(options: argparse.Namespace) -> int:
    calibration = import_module("eqsat_extract.calibration")
    experiments = import_module("eqsat_extract.experiment")
    profile = calibration.read_profile(options.check)
    print(f"{'program':<28}{'plans':>6}{'picked / fastest':>18}")
    for path in options.programs:
        plans, ratio = calibration.regret(*experiments.load_case(path), profile)
        print(f"{Path(path).stem:<28}{plans:>6}{ratio:>18.2f}", flush=True)
    return 0
