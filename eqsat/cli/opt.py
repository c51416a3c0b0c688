"""Write the cheapest equivalent program as MLIR."""

import argparse

from eqsat.cli import common
from eqsat.files import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.add_argument("-o", "--output", metavar="OUT.mlir", help="default: standard output")


def run(options: argparse.Namespace) -> int:
    text = common.optimize(common.load(options), options).program.to_mlir()
    if options.output in (None, "-"):
        print(text, end="")
    else:
        write_atomically(options.output, text)
    return 0
