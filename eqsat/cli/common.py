"""The options that every command with a FILE shares."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

import eqsat
from eqsat.rewrite.numerics import LEVELS, PRECISIONS
from eqsat.support.files import standard_input
from eqsat.support.output import Output

if TYPE_CHECKING:
    from eqsat.rewrite.rule import Rule


def add_program_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="an MLIR or .onnx file, or - for standard input"
    )
    parser.add_argument(
        "--section",
        metavar="N",
        type=int,
        help="which dump of a pass log to read, from 1 (default the last)",
    )
    group = parser.add_argument_group("optimization")
    add = group.add_argument
    add(
        "--rules", metavar="LIST", default="default", help="sets, rule names and .py files, or none"
    )
    add("--add-rules", metavar="LIST", action="append", default=[], help="rules to use as well")
    add("--skip-rules", metavar="LIST", action="append", default=[], help="rules to leave out")
    add(
        "--prefer",
        metavar="RULE",
        action="append",
        default=[],
        help="use this rule's result wherever it applies, whatever it costs",
    )
    cost = group.add_mutually_exclusive_group().add_argument
    cost("--cost", metavar="NAME", default="roofline", help="a cost model's name or .py file")
    cost(
        "--for",
        dest="cost",
        choices=("iree", "xla", "onnxruntime"),
        default=argparse.SUPPRESS,
        help="price programs as this compiler will run them",
    )
    add("--extractor", metavar="NAME", default="auto", help="an extractor's name or .py file")
    add("--schedule", metavar="FILE", help="follow this schedule, as `plan --json` prints it")
    add("--time-limit", metavar="S", type=float, help="for saturation and extraction (default 60)")
    add("--node-limit", metavar="N", type=int, help="the most e-nodes (default 200000)")
    add("--numerics", choices=LEVELS, default="strict", help="what may change in floats")
    add("--precision", choices=PRECISIONS, help="bf16 lets contractions round their operands")
    add(
        "--assume",
        metavar="N=FACT",
        action="append",
        default=[],
        help="argument N is finite, nonnegative, positive, symmetric, or from LO:HI",
    )
    add(
        "--function", metavar="NAME", help="the entry point (default main, or the first public one)"
    )


def load(options: argparse.Namespace) -> eqsat.Program:
    from eqsat.formats.loading import load_stream

    named = {"function": options.function, "section": options.section}
    if options.file == "-":
        program = load_stream(standard_input(), "<stdin>", **named)
    else:
        program = eqsat.load(options.file, **named)
    for text in options.assume:
        program = program.assume(_stated(text))
    return program


def _stated(text: str) -> dict[int, list[object]]:
    def fact(word: str) -> object:
        ends = [end.strip() for end in word.split(":")]
        numbers = (int(n) if n.lstrip("+-").isdecimal() else float(n) for n in ends)
        return tuple(numbers) if len(ends) == 2 else word.strip()

    position, _, facts = text.partition("=")
    try:
        return {int(position.strip().removeprefix("arg")): list(map(fact, facts.split(",")))}
    except ValueError:
        raise eqsat.Error(f"--assume takes such as 0=finite or 1=0:255, not {text!r}") from None


def rules(options: argparse.Namespace) -> list[Rule]:
    from eqsat.rewrite.library import select_rules

    return select_rules(options.rules, options.add_rules, options.skip_rules)


def optimize(program: eqsat.Program, options: argparse.Namespace) -> eqsat.Result:
    return eqsat.optimize(
        program,
        rules(options),
        options.numerics,
        cost=options.cost,
        extractor=options.extractor,
        schedule=options.schedule,
        time_limit=options.time_limit,
        node_limit=options.node_limit,
        precision=options.precision,
        prefer=options.prefer,
    )


def extract(egraph: eqsat.EGraph, options: argparse.Namespace, *prefer: str) -> eqsat.Result:
    """Under the cost model's own schedule, and with these rules preferred as well."""
    return eqsat.extract(
        egraph,
        options.cost,
        options.extractor,
        time_limit=options.time_limit,
        prefer=[*options.prefer, *prefer],
    )


def warn_of_limit(egraph: eqsat.EGraph) -> None:
    """For a command that prints no report."""
    from eqsat.explanation.growth import largest_growers, stop_text

    if stopped := stop_text(egraph.stop_reason, largest_growers(egraph)):
        print(f"eqsat: warning: {stopped}", file=sys.stderr)


def saturate(options: argparse.Namespace) -> eqsat.EGraph:
    return eqsat.saturate(
        load(options),
        rules(options),
        options.numerics,
        time_limit=options.time_limit,
        node_limit=options.node_limit,
        precision=options.precision,
    )


def optional_output(path: str | None, *formats: str) -> Output | None:
    return None if path is None else Output(path, *formats)
