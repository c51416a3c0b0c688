"""Show the kernel plan and what it saves, or print its source."""

import argparse
import json

from eqsat.cli import common

_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--json", action="store_true", help="print the figures and the schedule")
    output.add_argument("--loops", action="store_true", help="print the loops of each kernel")
    output.add_argument(
        "--emit", metavar="NAME", help="print the source of a back end: its name or .py file"
    )


def run(options: argparse.Namespace) -> int:
    from eqsat.backends.registry import emit, find_emitter
    from eqsat.support.quantities import quantity

    emitter = None if options.emit is None else find_emitter(options.emit)
    result = common.optimize(common.load(options), options)
    report = result.report
    if emitter is not None or options.loops or options.json:
        common.warn_of_limit(result.egraph)
    if emitter is not None:
        print(emit(result.program, result.plan, emitter), end="")
    elif options.loops:
        print(result.plan)
    elif options.json:
        print(json.dumps(report.to_json(), indent=2))
    else:
        print(f"{report}\n\n{'kernel':<17}{'cost':>9}{'arithmetic':>13}{'moved':>10}  writes")
        kernels = list(enumerate(report.after.kernels))
        for k, kernel in sorted(
            sorted(kernels, key=lambda item: -item[1].cost)[:_LISTED], key=lambda item: item[0]
        ):
            cost, flops = quantity(kernel.cost, report.cost_unit), quantity(kernel.flops, "flop")
            moved, writes = quantity(kernel.bytes_moved, "B"), ", ".join(kernel.writes)
            print(f"{k:<4} {kernel.kind:<12}{cost:>9}{flops:>13}{moved:>10}  {writes}")
        if len(kernels) > _LISTED:
            print(f"and {len(kernels) - _LISTED} cheaper ones, which --json lists")
    return 0
