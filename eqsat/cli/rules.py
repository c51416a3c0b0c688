"""List the rules, test them, prove them, discover more, or print them as egglog."""

from __future__ import annotations

import argparse
import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby, repeat
from typing import TYPE_CHECKING

from eqsat.cli import common, discover, streams
from eqsat.support.errors import Error

if TYPE_CHECKING:
    from eqsat.proving import Proof


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    commands = {}
    for name, action, summary in [
        ("list", _list, "list the rules by set"),
        (
            "check",
            _check,
            "test the rules on generated instances, and prove them; exit 1 if one fails",
        ),
        ("prove", _prove, "prove the rules for all sizes, with Z3; exit 1 if one is refuted"),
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
    add("--no-prove", action="store_true", help="only test them")
    add = commands["prove"].add_argument
    add("--json", action="store_true", help="print a list of {name, set, verdict, scope}")
    add("--sizes", action="store_true", help="prove the size simplifier's steps, not rules")
    for name, seconds in (("check", 10), ("prove", 300)):
        add = commands[name].add_argument
        add("--rank", metavar="N", type=int, default=4, help="prove up to this rank (default 4)")
        limit = f"seconds for each proof (default {seconds})"
        add("--time-limit", metavar="S", type=float, default=seconds, help=limit)
        add("-o", "--output", metavar="OUT.py", help="save the first counterexample as a script")


def run(options: argparse.Namespace) -> int:
    from eqsat.rewrite.library import select_rules

    if options.action is discover.run:
        return int(options.action(options))
    if options.action is _prove and options.sizes and options.rules:
        raise Error("--sizes takes no rules")
    options.rules = sorted(select_rules(options.rules or "default"), key=lambda rule: rule.set)
    return int(options.action(options))


def _list(options: argparse.Namespace) -> int:
    from eqsat.explanation.reference import reference_page
    from eqsat.proving.record import recorded

    if options.json:
        keys = ("name", "set", "doc", "numerics", "tidies")
        print(json.dumps([{k: getattr(rule, k) for k in keys} for rule in options.rules], indent=2))
    elif options.markdown:
        proofs = {rule.name: proof for rule in options.rules if (proof := recorded(rule))}
        verdicts = {name: (proof.verdict, proof.scope) for name, proof in proofs.items()}
        print(reference_page(options.rules, verdicts), end="")
    else:
        width = max((len(rule.name) for rule in options.rules), default=0)
        for name, rules in groupby(options.rules, lambda rule: rule.set):
            print(name)
            for rule in rules:
                marks = f"({rule.needs}) " * (rule.numerics != "strict") + "(tidies) " * rule.tidies
                print(f"  {rule.name:<{width}}  {marks}{rule.doc}")
    return 0


class _Report:
    """Prints a line for each rule, and saves the first counterexample."""

    def __init__(self, path: str | None) -> None:
        self._output = common.optional_output(path, "Python")
        self.say = partial(print, file=streams.for_report(self._output), flush=True)

    def show(self, script: str | None) -> None:
        if script and len(script) < 6000:
            self.say(f"\n      A counterexample:\n\n{textwrap.indent(script, ' ' * 8)}")
        elif script:
            self.say("      The counterexample is too long to show. Save it with -o OUT.py")
        self.save(script)

    def save(self, script: str | None) -> None:
        if script and self._output:
            self._output.write(script)
            if not self._output.is_standard:
                print(f"Wrote {self._output.path}", file=sys.stderr)
            self._output = None


def _check(options: argparse.Namespace) -> int:
    from eqsat.checking import check_rule

    if options.instances < 1:
        raise Error(f"--instances must be at least 1, not {options.instances}")
    failures, report = 0, _Report(options.output)
    for rule, proof in zip(options.rules, _proofs_to_check(options)):
        verdict = check_rule(rule, instances=options.instances, seed=options.seed)
        problem = verdict.problem
        script = verdict.counterexample.script() if verdict.counterexample else None
        if proof and proof.verdict == "refuted" and not script:
            problem, script = proof.scope, proof.script
        if problem:
            failures += 1
            report.say(f"FAIL  {rule.name} ({rule.needs}): {problem}")
            report.show(script)
            continue
        report.say(f"ok    {rule.name} ({rule.needs}, {verdict.instances} instances)")
        if proof:
            report.say(
                f"      {'proved' if proof.verdict == 'proved' else 'not proved'}: {proof.scope}"
            )
    report.say(f"{len(options.rules) - failures} passed, {failures} failed")
    return int(failures > 0)


def _proofs_to_check(options: argparse.Namespace) -> Iterator[Proof | None]:
    from eqsat.proving import can_prove, prove_rules
    from eqsat.proving.record import recorded

    if options.no_prove or not can_prove():
        return repeat(None)
    known = [recorded(rule) for rule in options.rules]
    new = [rule for rule, proof in zip(options.rules, known) if not proof]
    proofs = prove_rules(new, rank=options.rank, time_limit=options.time_limit, samples=0)
    return (proof or next(proofs) for proof in known)


def _prove(options: argparse.Namespace) -> int:
    from eqsat.proving.prover import prove_rules, prove_sizes
    from eqsat.proving.record import entry

    report, entries = _Report(options.output), []
    say = partial(print, file=sys.stderr) if options.json else report.say
    if options.sizes:
        rules, proofs = repeat(None), prove_sizes(time_limit=options.time_limit)
    else:
        rules = options.rules
        proofs = prove_rules(options.rules, rank=options.rank, time_limit=options.time_limit)
    for rule, proof in zip(rules, proofs):
        entries.append(entry(proof, rule))
        if not options.json or sys.stderr.isatty():
            say(f"{proof.verdict:<8} {proof.name}: {proof.scope}")
        (report.save if options.json else report.show)(proof.script)
    counts = Counter(found["verdict"] for found in entries)
    if options.json:
        report.say(json.dumps(entries, indent=2))
    else:
        say(", ".join(f"{counts[word]} {word}" for word in ("proved", "refuted", "unknown")))
    return int(counts["refuted"] > 0)


def _export(options: argparse.Namespace) -> int:
    from eqsat.checking.export import export

    print(export(options.rules), end="")
    return 0
