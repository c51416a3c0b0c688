"""Extract from an e-graph in extraction-gym's JSON format."""

import argparse
import json
import time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="EGRAPH.json", help="a serialized e-graph, or - for standard input")
    add("--extractor", metavar="NAME", default="auto", help="auto, tree, greedy, ilp or a .py file")
    add("--time-limit", metavar="S", type=float, help="loading aside (default 60)")
    add("--json", action="store_true", help="print the choices, cost and bound as JSON")


def run(options: argparse.Namespace) -> int:
    from eqsat.extraction.gym import read_egraph
    from eqsat.extraction.solve import solve

    egraph = read_egraph(options.file)
    started = time.monotonic()
    answer = egraph.describe(solve(egraph.problem, options.extractor, options.time_limit))
    seconds = time.monotonic() - started
    if options.json:
        print(json.dumps({**answer, "seconds": seconds}, indent=2))
    else:
        proof = (
            "optimal" if answer["optimal"] else f"at least {answer['lower_bound']:.7g} is needed"
        )
        print(f"cost {answer['cost']:.7g} ({proof})")
        print(f"{len(answer['choices']):,} of {len(egraph.node_ids):,} nodes, in {seconds:.2f} s")
    return 0
