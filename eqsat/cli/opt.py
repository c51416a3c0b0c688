"""Write the cheapest equivalent program as MLIR, ONNX or StableHLO."""

import argparse

import eqsat
from eqsat.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT", default="-", help="default: standard output"
    )
    parser.add_argument(
        "--to",
        metavar="FORMAT",
        help="mlir, onnx, stablehlo or a writer's .py file (default: as OUT ends, or else mlir)",
    )
    parser.add_argument(
        "--choices",
        metavar="CHOICES.json",
        help="an extractor's answer for what `eqsat saturate` wrote with these options",
    )


def run(options: argparse.Namespace) -> int:
    from eqsat.export.saving import Destination

    destination = Destination(options.output, options.to)
    if options.choices is None:
        result = common.optimize(common.load(options), options)
    else:
        result = _chosen(options)
    common.warn_of_limit(result.egraph)
    destination.write(result.program)
    return 0


def _chosen(options: argparse.Namespace) -> "eqsat.Result":
    from eqsat.extraction.pricing import serialize

    egraph = common.saturate(options)
    answer = serialize(egraph, options.cost).read_choices(options.choices)
    return eqsat.extract(
        egraph,
        options.cost,
        lambda problem, time_limit: answer,
        fallback=False,
        prefer=options.prefer,
    )
