"""Write the saturated e-graph with its costs, in extraction-gym's JSON format."""

import argparse
import json
import sys

import eqsat
from eqsat.cli import common
from eqsat.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument("-o", "--output", metavar="EGRAPH.json", help="default: standard output")


def saturated(options: argparse.Namespace) -> "eqsat.EGraph":
    return eqsat.saturate(
        common.load(options),
        common.rules(options),
        options.numerics,
        time_limit=options.time_limit,
        node_limit=options.node_limit,
    )


def write(output: str | None, text: str) -> None:
    if output in (None, "-"):
        print(text, end="")
    else:
        write_atomically(str(output), text)


def run(options: argparse.Namespace) -> int:
    from eqsat.selection.cost import cost_model
    from eqsat.selection.pricing import serialize

    model, egraph = cost_model(options.cost), saturated(options)
    if egraph.stop_reason == "time_limit":
        print(
            "eqsat: warning: time ran out, so another run may not make the same e-graph. "
            "To bring choices back, stop it with --node-limit instead",
            file=sys.stderr,
        )
    write(options.output, json.dumps(serialize(egraph, model).to_json()) + "\n")
    return 0
