"""Look for rules that would make a program cheaper, and write them as a file of rules."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import eqsat
from eqsat.cli import common, streams
from eqsat.rewrite.numerics import LEVELS
from eqsat.support.files import has_suffix
from eqsat.support.output import Output

if TYPE_CHECKING:
    from eqsat.discovery.finding import Finding, Progress
    from eqsat.rewrite.rule import Rule

_SECONDS_PER_LINE = 5
"""How often progress is told where standard error is no terminal."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    parser.epilog = "Here --time-limit covers the whole run. --schedule and --prefer do not apply."
    add = parser.add_argument
    add("-o", "--output", metavar="RULES.py", default="-", help="default: standard output")
    add("-v", "--verbose", action="store_true", help="also tell which rules were dropped, and why")


def run(options: argparse.Namespace) -> int:
    started = time.monotonic()
    from eqsat.discovery.finding import Discovery
    from eqsat.discovery.writing import rule_file
    from eqsat.extraction.cost import cost_model
    from eqsat.extraction.solve import find_extractor, seconds_allowed

    if options.schedule or options.prefer:
        raise eqsat.Error("discover compares costs, so it takes neither --schedule nor --prefer")
    output, seconds = _output(options), seconds_allowed(options.time_limit)
    program, in_use = common.load(options), common.rules(options)
    cost, extractor = cost_model(options.cost), find_extractor(options.extractor)
    say = partial(print, file=streams.for_report(output), flush=True)

    def optimize(
        subject: eqsat.Program, more: Sequence[Rule], numerics: str, limit: float
    ) -> eqsat.Result:
        shared = {"cost": cost, "extractor": extractor, "node_limit": options.node_limit}
        # An earlier run may have found the same rule.
        rules = {rule.name: rule for rule in (*more, *in_use)}.values()
        return eqsat.optimize(subject, rules, numerics, time_limit=limit, cache=False, **shared)

    def save() -> None:
        output.write(rule_file([found.text for found in findings]))

    findings: list[Finding] = []
    with _progress(started, seconds) as show:
        left = max(0.0, seconds - (time.monotonic() - started))
        discovery = Discovery(program, optimize, options.numerics, left, show)
        try:
            for found in discovery.findings():
                findings.append(found)
                if not output.is_stream:  # So that a killed run loses nothing.
                    save()
                show(None)
                say(f"{found.draft.left}  ->  {found.draft.right}")
                say(f"  {found.rule.name}: {found.saving}; {found.rule.numerics}; {found.verdict}")
        except KeyboardInterrupt:
            if findings:
                save()
            raise
    save()
    for draft, reason in discovery.rejected * options.verbose:
        print(f"dropped {draft.left}  ->  {draft.right}: {reason}", file=sys.stderr)
    say(
        f"{_counted(len(findings), 'rule')} from {_counted(discovery.searched, 'subgraph')} in "
        f"{time.monotonic() - started:.1f} s.",
        "Nothing is left to search." if discovery.is_complete else "The time limit ended it.",
    )
    if findings and not output.is_stream:
        level = max([options.numerics, *(f.rule.numerics for f in findings)], key=LEVELS.index)
        use = f"--add-rules {shlex.quote(options.output)} --numerics {level}"
        say(f"Wrote {options.output}. Use it with {use}")
    elif not output.is_stream:
        say(f"Wrote {options.output}, with no rule in it")
    return 0


def _output(options: argparse.Namespace) -> Output:
    from eqsat.extraction.cost import cost_files
    from eqsat.rewrite.library import rule_files

    if (output := Output(name := options.output, "Python")).is_stream:
        return output
    if not has_suffix(name, ".py"):
        raise eqsat.Error(f"--add-rules would not take {name}. End the name in .py")
    rules = rule_files([options.rules, options.add_rules, options.skip_rules])
    for file in (options.file, options.extractor, *cost_files(options.cost), *rules):
        if os.path.realpath(file) == os.path.realpath(name):
            raise eqsat.Error(f"this run reads {file}, which -o would replace. Name a new file")
    return output


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@contextmanager
def _progress(started: float, seconds: float) -> Iterator[Callable[[Progress | None], None]]:
    """A status line on a terminal, and elsewhere a line now and then."""
    from rich.console import Console
    from rich.live import Live

    console, next_line = Console(stderr=True), 0.0

    def show(progress: Progress | None) -> None:
        """None clears the line."""
        nonlocal next_line
        if progress is None:
            return live.update("", refresh=True)
        elapsed = time.monotonic() - started
        line = (
            f"{elapsed:.0f} of {seconds:g} s: {progress.doing}; "
            f"{progress.searched} subgraphs searched, {progress.waiting} to go"
        )
        if console.is_terminal:
            live.update(line, refresh=True)
        elif elapsed >= next_line:
            next_line = elapsed + _SECONDS_PER_LINE
            print(line, file=sys.stderr)

    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield show
