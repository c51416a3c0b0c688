"""Explanations as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from eqsat.explanation.outcome import Outcome
from eqsat.explanation.steps import NOTE, by_rule, line_ranges, signed, sketch, steps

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


def _table(rows: Sequence[tuple[str, str, str, str]]) -> str:
    a, b, c = (max(len(row[k]) for row in rows) for k in range(3))
    return "\n".join(f"{w:<{a}}  {x:>{b}}  {y:>{c}}  {z}".rstrip() for w, x, y, z in rows)
