"""Write the saturated e-graph with its costs, in extraction-gym's JSON format."""

import argparse
import json
import sys

from eqsat.cli import common
from eqsat.support.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="EGRAPH.json", default="-", help="default: standard output"
    )


def run(options: argparse.Namespace) -> int:
    from eqsat.extraction.cost import cost_model
    from eqsat.extraction.pricing import serialize

    output = Output(options.output, "JSON")
    model, egraph = cost_model(options.cost), common.saturate(options)
    if egraph.stop_reason == "time_limit":
        print(
            "eqsat: warning: time ran out, so another run may not make the same e-graph. "
            "To bring choices back, stop it with --node-limit instead",
            file=sys.stderr,
        )
    output.write(json.dumps(serialize(egraph, model).to_json()) + "\n")
    return 0
