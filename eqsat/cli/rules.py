"""List the rules, test them for soundness, or print them as egglog."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from functools import partial
from itertools import groupby

from eqsat.cli import common, discover, streams
from eqsat.support.errors import Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    commands = {}
    for name, action, summary in [
        ("list", _list, "list the rules by set"),
        ("check", _check, "test the rules on generated instances; exit 1 if one fails"),
        ("export", _export, "print the egglog that the rules compile to"),
    ]:
        commands[name] = command = actions.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        command.add_argument(
            "rules", metavar="RULES", nargs="*", help=".py files, sets and rule names; default: all"
        )
    summary = "look for rules that would make a program cheaper, and write them to a file"
    command = actions.add_parser("discover", help=summary, description=summary)
    discover.add_arguments(command)
    command.set_defaults(action=discover.run)
    form = commands["list"].add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list of {name, set, doc}")
    form.add_argument("--markdown", action="store_true", help="print a reference page")
    add = commands["check"].add_argument
    add("--instances", metavar="N", type=int, default=300, help="for each pattern (default 300)")
    add("--seed", metavar="N", type=int, default=0, help="another seed draws other instances")
    add("-o", "--output", metavar="OUT.py", help="save the first counterexample as a script")


def run(options: argparse.Namespace) -> int:
    from eqsat.rewrite.library import select_rules

    if options.action is discover.run:
        return discover.run(options)
    options.rules = sorted(select_rules(options.rules or "default"), key=lambda rule: rule.set)
    return int(options.action(options))


def _list(options: argparse.Namespace) -> int:
    from eqsat.explanation.reference import reference_page

    if options.json:
        keys = ("name", "set", "doc", "numerics")
        print(json.dumps([{k: getattr(rule, k) for k in keys} for rule in options.rules], indent=2))
    elif options.markdown:
        print(reference_page(options.rules), end="")
    else:
        width = max((len(rule.name) for rule in options.rules), default=0)
        for name, rules in groupby(options.rules, lambda rule: rule.set):
            print(name)
            for rule in rules:
                needs = f"({rule.needs}) " * (rule.numerics != "strict")
                print(f"  {rule.name:<{width}}  {needs}{rule.doc}")
    return 0


def _check(options: argparse.Namespace) -> int:
    from eqsat.checking import check_rule

    if options.instances < 1:
        raise Error(f"--instances must be at least 1, not {options.instances}")
    failures, output = 0, common.optional_output(options.output, "Python")
    say = partial(print, file=streams.for_report(output), flush=True)
    for rule in options.rules:
        verdict = check_rule(rule, instances=options.instances, seed=options.seed)
        if verdict.passed:
            say(f"ok    {rule.name} ({rule.needs}, {verdict.instances} instances)")
            continue
        failures += 1
        say(f"FAIL  {rule.name} ({rule.needs}): {verdict.problem}")
        if verdict.counterexample:
            script = verdict.counterexample.script()
            if len(script) < 6000:
                say(f"\n      A counterexample:\n\n{textwrap.indent(script, ' ' * 8)}")
            else:
                say("      The counterexample is too long to show. Save it with -o OUT.py")
            if output:
                output.write(script)
                if not output.is_standard:
                    print(f"Wrote {output.path}", file=sys.stderr)
                output = None
    say(f"{len(options.rules) - failures} passed, {failures} failed")
    return int(failures > 0)


def _export(options: argparse.Namespace) -> int:
    from eqsat.checking.export import export

    print(export(options.rules), end="")
    return 0
