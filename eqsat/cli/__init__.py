"""The command line. Each command is a module with `add_arguments` and `run`.

Those modules import the rest of eqsat inside `run`, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from eqsat import Error, __version__
from eqsat.cli import streams

COMMANDS = [
    "opt",
    "plan",
    "run",
    "compile",
    "explain",
    "rules",
    "saturate",
    "extract",
    "calibrate",
    "experiment",
    "bench",
]


def main(argv: Sequence[str] | None = None) -> int:
    with streams.guarded():
        try:
            try:
                options = _parser().parse_args(argv)
                return int(options.run(options))
            finally:
                sys.stdout.flush()
        except (Error, OSError) as error:
            print(f"eqsat: error: {error}", file=sys.stderr)
        except MemoryError as error:
            print(f"eqsat: error: out of memory. {error}", file=sys.stderr)
        except KeyboardInterrupt:
            if argv is None:  # An orderly exit would wait for LLVM's or HiGHS's thread.
                os._exit(130)
            return 130
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "eqsat", description="Optimize tensor programs by equality saturation."
    )
    parser.add_argument("--version", action="version", version=f"eqsat {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = import_module(f"eqsat.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
