"""Tell which rules led to the result, and what each saved."""

import argparse
import sys
from functools import partial

from eqsat.cli import common, streams


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="OUT.html", help="also write a page; OUT.svg gives its graphs")
    add("--steps", action="store_true", help="list every use of a rule, however many there are")
    add("--why-not", metavar="RULE", help="tell what became of a rule, or of each in a list")


def run(options: argparse.Namespace) -> int:
    from eqsat.explanation.page import picture
    from eqsat.explanation.text import explain
    from eqsat.explanation.why_not import why_not
    from eqsat.rewrite.library import find_rules

    output = common.optional_output(options.output, "HTML", "SVG")
    report = streams.for_report(output)
    program, in_use = common.load(options), {rule.name: rule for rule in common.rules(options)}
    asked = find_rules(options.why_not or (), in_use)
    result = common.optimize(program, options)
    if asked:
        preferring = partial(common.extract, result.egraph, options)
        text = "\n\n".join(why_not(result, r, r.name in in_use, preferring) for r in asked)
    else:
        text = explain(result, every_step=options.steps)
    print(text, file=report)
    if output:
        output.write(picture(result) if output.format == "SVG" else result.to_html())
        if not output.is_standard:
            print(f"Wrote {output.path}", file=sys.stderr)
    return 0
