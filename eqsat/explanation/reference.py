"""A reference page made from the rules themselves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby

from eqsat.rewrite.patterns import describe
from eqsat.rewrite.rule import Rule

_INTRODUCTION = """# Rule reference

`eqsat rules list --markdown > docs/rule-reference.md` writes this page from the rules.

Any set or rule name here works in `--rules`, `--add-rules` and `--skip-rules`. A rule runs under
its level of [numerics](numerics.md) and those above. Where it has several, the types and the facts
of each match decide. In a pattern, `_` is anything, `a | b` is either, and `name: p` names
what `p` matched. [Writing rules](writing-rules.md) has the rest.
[Proofs](proofs.md) says what a verdict means.
"""


def reference_page(rules: Sequence[Rule], verdicts: Mapping[str, tuple[str, str]]) -> str:
    """`verdicts` has the verdict and the scope of each rule that has been through the prover."""
    lines = [_INTRODUCTION]
    for name, members in groupby(rules, lambda rule: rule.set):
        lines += [
            f"## {name}",
            "",
            "| Rule | Numerics | Says | Matches | Proof |",
            "|---" * 5 + "|",
        ]
        for rule in members:
            cases = (
                " and ".join(f"`{describe(p)}`" for p in case.patterns)
                for case in rule.spelled_cases
            )
            verdict, scope = verdicts.get(rule.name, ("unknown", "no verdict is recorded"))
            cells = [f"`{rule.name}`" + " (tidies)" * rule.tidies, rule.needs, rule.doc]
            cells += ["<br>".join(cases) or "raw egglog", f"**{verdict}**: {scope}"]
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)
