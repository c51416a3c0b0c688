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

COMMANDS = [
    "opt",
    "plan",
    "run",
    "explain",
    "rules",
    "saturate",
    "extract",
    "calibrate",
    "experiment",
    "bench",
]


def main(argv: Sequence[str] | None = None) -> int:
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
    options = parser.parse_args(argv)
    try:
        status = int(options.run(options))
        sys.stdout.flush()
        return status
    except Error as error:
        print(f"eqsat: error: {error}", file=sys.stderr)
    except MemoryError as error:
        print(f"eqsat: error: out of memory. {error}", file=sys.stderr)
    except KeyboardInterrupt:
        if argv is None:  # An orderly exit would wait for LLVM's or HiGHS's thread.
            sys.stdout.flush()
            os._exit(130)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return 2
