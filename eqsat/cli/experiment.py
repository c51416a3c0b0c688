"""Sweep programs, rule sets, cost models and extractors, and compare the results."""

import argparse
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

from eqsat.cli import common, streams
from eqsat.rewrite.numerics import LEVELS
from eqsat.support.errors import Error
from eqsat.support.plots import Plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("programs", metavar="FILE", nargs="+", help="the programs")
    axes = parser.add_argument_group("axes", "Each takes one value or more, separated by spaces.")

    def axis(flag: str, text: str, **details: Any) -> None:
        axes.add_argument(flag, nargs="+", action="extend", help=text, **details)

    axis("--rules", "each a comma-separated list (default: default)", metavar="LIST")
    axis("--cost", "cost models (default: roofline)", metavar="NAME", dest="costs")
    axis("--extractor", "extractors (default: auto)", metavar="NAME", dest="extractors")
    axis("--numerics", "(default: strict)", choices=LEVELS)
    axis(
        "--strategy",
        "apply no rules, apply them greedily in a fixed order, or saturate (the default)",
        choices=["none", "ordered", "saturation"],
        dest="strategies",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="RESULTS.csv", help="a row for each cell; a rerun resumes it")
    add("--plot", metavar="IMAGE", help="draw predicted and measured time, memory, and any fronts")
    add(
        "--frontier",
        metavar="COST",
        nargs="*",
        help="also find each program's Pareto front of two costs "
        "(default: the two of --cost, or else roofline memory)",
    )
    add("--no-fallback", action="store_true", help="take each extractor's answer as it is")
    add("--bind-weights", action="store_true", help="make the spec's weights constants")
    add("--time-limit", metavar="S", type=float, default=60.0, help="for each half of each cell")
    add("--measure", metavar="S", type=float, default=0.3, help="time each cell this long; 0: not")
    add("--jobs", metavar="N", type=int, default=1, help="processes, which disturb timings")


def run(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import Progress

    modules = ("experiment", "fronts", "views")
    experiments, pareto, views = (import_module(f"eqsat_extract.{name}") for name in modules)
    traded = _traded_costs(options)
    if options.jobs < 1 or not 0 <= options.measure < float("inf"):
        raise Error("--jobs must be 1 or more, and --measure 0 or more")
    if options.plot is not None and not options.measure and not traded:
        raise Error("--plot draws measured times, so --measure must be above 0")
    output = common.optional_output(options.output, "CSV")
    image = None if options.plot is None else Plot(options.plot)
    report = streams.for_report(output, image.output if image else None)
    names = ("rules", "costs", "extractors", "numerics", "strategies")
    cells = experiments.grid(
        options.programs,
        **{name: getattr(options, name) for name in names if getattr(options, name)},
        fallback=not options.no_fallback,
        bind_weights=options.bind_weights,
        time_limit=options.time_limit,
        measure_seconds=options.measure,
    )
    progress = Progress(
        console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False
    )
    with _executor(options.jobs) as executor, progress:
        task = progress.add_task("Running cells", total=len(cells))
        progress.refresh()
        rows = experiments.run(
            cells,
            options.output,
            executor,
            lambda _: progress.update(task, advance=1, refresh=True),
        )
        if traded:
            progress.update(task, description="Finding fronts", total=None, refresh=True)
        fronts = pareto.fronts(cells, traded, executor) if traded else []
    failed = [row for row in rows if row["status"] != "ok"]
    for message in dict.fromkeys(f"{row['program']}: {row['error']}" for row in failed):
        print(f"eqsat: a cell failed: {message}", file=sys.stderr)
    if len(failed) == len(rows):
        raise Error("every cell failed")
    print(views.table(rows), file=report)
    for message in dict.fromkeys(f"{f.cell.program}: {f.error}" for f in fronts if f.error):
        print(f"eqsat: a front failed: {message}", file=sys.stderr)
    if found := [front for front in fronts if not front.error]:
        print(f"\n{views.front_table(found)}", file=report)
    elif fronts:
        raise Error("every front failed")
    if image:
        views.plot(rows, image, found)
    return 0


def _traded_costs(options: argparse.Namespace) -> list[str]:
    """The two costs of the fronts, if any are wanted. They are checked before the sweep runs."""
    from eqsat.extraction import cost_model

    if options.frontier is None:
        return []
    swept = options.costs if len(options.costs or ()) == 2 else None
    costs: list[str] = options.frontier or swept or ["roofline", "memory"]
    if len(costs) != 2:
        raise Error(
            f"--frontier takes two costs, as in: --frontier roofline memory. It got {len(costs)}"
        )
    for cost in costs:
        cost_model(cost)
    return costs


def _executor(jobs: int) -> AbstractContextManager[Any]:
    return import_module("eqsat_extract.workers").Workers(jobs) if jobs > 1 else nullcontext()
