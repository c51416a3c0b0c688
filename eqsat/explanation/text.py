"""Explanations as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from eqsat.explanation.outcome import Outcome
from eqsat.explanation.steps import NOTE, by_rule, line_ranges, signed, sketch, steps
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.patterns import describe
from eqsat.rewrite.rule import Rule

_STEPS_SHOWN = 25


def explain(result: Outcome, *, every_step: bool = False) -> str:
    found, unit = steps(result), result.report.cost_unit
    if not found:
        return str(result.report)
    source = result.egraph.program.source
    rules = [("rule", "uses", "cost", f"lines of {source}")]
    rules += [
        (use.rule, str(len(use.steps)), signed(use.change, unit), line_ranges(use.lines))
        for use in by_rule(found)
    ]
    figures = str(result.report).partition("\nrules:")[0]
    parts = [figures, _table(rules), textwrap.fill(NOTE, 100)]
    if every_step or len(found) <= _STEPS_SHOWN:
        rows = [("step", "line", "cost", "rewrite")]
        rows += [
            (
                step.firing.rule,
                line_ranges(step.lines),
                signed(step.change, unit),
                f"{sketch(step.firing.before)} -> {sketch(step.firing.after)}",
            )
            for step in found
        ]
        parts.append(_table(rows))
    else:
        parts.append(f"--steps lists all {len(found):,} steps.")
    return "\n\n".join(parts)


def why_not(result: Outcome, rule: Rule, selected: bool) -> str:
    """What became of one rule, from whether it was in use to whether its result was chosen."""
    egraph, used = result.egraph, result.report.rules_used.get(rule.name)
    statistics = egraph.statistics.get(rule.name)
    if rule.is_retired:
        return f"{rule.name} is no longer a rule. {rule.doc}"
    if not selected:
        return f"{rule.name} was not among the rules in use. --add-rules {rule.name} adds it."
    if statistics is None:
        return f"{rule.name} did not run, because it needs --numerics {rule.levels[0]}."
    if statistics.is_raw:
        return f"{rule.name} is raw egglog. It ran, but its matches are not recorded."
    if used:
        lines = [f"{rule.name} did fire, and the result rests on {used} of its uses."]
    elif statistics.fired:
        lines = [f"{rule.name} fired, but no program that rests on it was found to be cheaper."]
    elif statistics.matches:
        lines = [f"{rule.name} matched, but never fired."]
    else:
        lines = [f"{rule.name} did not fire, because nothing in the e-graph matches:"]
        lines += ["  " + " and ".join(map(describe, case.patterns)) for case in rule.spelled_cases]
    for reason, count in statistics.declined.most_common():
        lines.append(f"  {count:,} of {statistics.matches:,} matches were declined: {reason}")
        lines.append(f"    such as {_example(statistics.examples[reason])}")
    if egraph.stop_reason != "saturated":
        lines.append(f"Saturation stopped early, at the {egraph.stop_reason.replace('_', ' ')}.")
    return "\n".join(lines)


def _example(roots: Sequence[Tensor]) -> str:
    operands = ", ".join(str(x.type) for root in roots for x in root.operands)
    return f"{sketch(roots)}: ({operands}) -> {', '.join(str(root.type) for root in roots)}"


def _table(rows: Sequence[tuple[str, str, str, str]]) -> str:
    a, b, c = (max(len(row[k]) for row in rows) for k in range(3))
    return "\n".join(f"{w:<{a}}  {x:>{b}}  {y:>{c}}  {z}".rstrip() for w, x, y, z in rows)
