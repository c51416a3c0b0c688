"""Look for rules that would make a program cheaper, and write them as a file of rules."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import eqsat
from eqsat.cli import common, streams
from eqsat.support.output import Output

if TYPE_CHECKING:
    from eqsat.discovery.finding import Progress
    from eqsat.rewrite.rule import Rule

_SECONDS_PER_LINE = 5
"""How often progress is told where standard error is no terminal."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="RULES.py", default="-", help="default: standard output")
    add("-v", "--verbose", action="store_true", help="also tell which rules were dropped, and why")


def run(options: argparse.Namespace) -> int:
    started = time.monotonic()
    from rich.console import Console

    from eqsat.discovery.finding import Discovery
    from eqsat.discovery.writing import rule_file
    from eqsat.extraction.solve import seconds_allowed
    from eqsat.rewrite.numerics import allows

    if options.schedule or options.prefer:
        raise eqsat.Error("discover compares costs, so it takes neither --schedule nor --prefer")
    output, seconds = Output(options.output, "Python"), seconds_allowed(options.time_limit)
    program, in_use = common.load(options), common.rules(options)
    report, console, told = streams.for_report(output), Console(stderr=True), started

    def optimize(
        subject: eqsat.Program, more: Sequence[Rule], numerics: str, limit: float
    ) -> eqsat.Result:
        shared = {name: getattr(options, name) for name in ("cost", "extractor", "node_limit")}
        return eqsat.optimize(subject, [in_use, more], numerics, time_limit=limit, **shared)

    def show(progress: Progress) -> None:
        nonlocal told
        line = (
            f"{time.monotonic() - started:.0f} of {seconds:.0f} s: {progress.doing}; "
            f"{progress.searched} subgraphs searched, {progress.waiting} to go"
        )
        status.update(line)
        if not console.is_terminal and (
            told == started or time.monotonic() > told + _SECONDS_PER_LINE
        ):
            told = time.monotonic()
            print(line, file=sys.stderr)

    left = max(0.0, seconds - (time.monotonic() - started))
    discovery, texts, levels = Discovery(program, optimize, options.numerics, left, show), [], []
    with console.status("reading") as status:
        for found in discovery.findings():
            texts.append(found.text)
            levels.append(found.rule.numerics)
            if not output.is_stream:  # An interrupt then loses nothing.
                output.write(rule_file(texts))
            draft = found.draft
            print(f"{draft.name}: {draft.left}  ->  {draft.right}", file=report)
            print(
                f"  {found.saving}; {found.rule.numerics}; {found.verdict}", file=report, flush=True
            )
    output.write(rule_file(texts))
    for draft, reason in discovery.rejected * options.verbose:
        print(f"dropped {draft.left}  ->  {draft.right}: {reason}", file=sys.stderr)
    ending = "Nothing is left to search" if discovery.is_complete else "The time limit ended it"
    print(
        f"{len(texts)} rule{'s' * (len(texts) != 1)} from {discovery.searched} "
        f"subgraph{'s' * (discovery.searched != 1)} in {time.monotonic() - started:.1f} s. {ending}.",
        file=report,
    )
    if texts and not output.is_stream:
        level = options.numerics
        for needed in levels:
            level = level if allows(level, needed) else needed
        use = f"--add-rules {shlex.quote(options.output)}" + f" --numerics {level}" * (
            level != "strict"
        )
        print(f"Wrote {options.output}. Use it with {use}", file=report)
    return 0
