"""Write the saturated e-graph with its costs, as extraction-gym's JSON or for Graphviz."""

import argparse
import json
import sys

from eqsat.cli import common
from eqsat.support.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="EGRAPH.json",
        default="-",
        help="EGRAPH.dot gives Graphviz (default: JSON on standard output)",
    )


def run(options: argparse.Namespace) -> int:
    from eqsat.explanation.dot import dot
    from eqsat.extraction.cost import cost_model
    from eqsat.extraction.pricing import serialize

    output = Output(options.output, "JSON", "Graphviz")
    is_json = output.format == "JSON"
    if is_json and options.prefer:
        _warn("--prefer changes nothing here, since the JSON holds no result")
    if output.unknown_suffix:
        _warn(
            f"the suffix {output.unknown_suffix} names no format, so this is JSON. Graphviz is .dot"
        )
    model, egraph = cost_model(options.cost), common.saturate(options)
    common.warn_of_limit(egraph)
    if not is_json:
        output.write(dot(common.extract(egraph, options)))
        return 0
    if egraph.stop_reason == "time_limit":
        _warn(
            "time ran out, so another run may not make the same e-graph. "
            "To bring choices back, stop it with --node-limit instead"
        )
    output.write(json.dumps(serialize(egraph, model).to_json()) + "\n")
    return 0


def _warn(text: str) -> None:
    print(f"eqsat: warning: {text}", file=sys.stderr)
