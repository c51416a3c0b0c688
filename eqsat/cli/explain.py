"""Tell which rules led to the result, and what each saved."""

import argparse
import sys

from eqsat.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_program_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="OUT.html", help="also write a page; OUT.svg gives its graphs")
    add("--steps", action="store_true", help="list every use of a rule, however many there are")
    add("--why-not", metavar="RULE", help="tell what became of a rule, or of each in a list")


def run(options: argparse.Namespace) -> int:
    from eqsat.explanation.page import picture
    from eqsat.explanation.text import explain, why_not
    from eqsat.files import write_atomically
    from eqsat.rewrite.library import find_rules

    program, in_use = common.load(options), {rule.name: rule for rule in common.rules(options)}
    asked = find_rules(options.why_not or (), in_use)
    result = common.optimize(program, options)
    if asked:
        print("\n\n".join(why_not(result, rule, rule.name in in_use) for rule in asked))
    else:
        print(explain(result, every_step=options.steps))
    if options.output:
        text = picture(result) if options.output.lower().endswith(".svg") else result.to_html()
        write_atomically(options.output, text.encode(errors="backslashreplace"))
        print(f"Wrote {options.output}", file=sys.stderr)
    return 0
