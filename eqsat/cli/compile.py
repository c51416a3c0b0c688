"""Optimize a program, and save its machine code and weights."""

import argparse
from typing import Any

import eqsat
from eqsat.cli import common, streams
from eqsat.support.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="OUT.eqsat", required=True, help="for eqsat.load_compiled"
    )


def run(options: argparse.Namespace) -> int:
    if options.output == "-":
        raise eqsat.Error("a saved program is binary, so give -o the name of a file")
    output = Output(options.output, "a saved program")
    result = common.optimize(common.load(options), options)
    function: Any = result.compile()
    function.save(output.path)
    print(f"{result.report}\n\nSaved as {output.path}.", file=streams.for_report(output))
    return 0
