"""The rules that `precision` adds. They round, and so belong to no set."""

from __future__ import annotations

from eqsat.rewrite.library import select_rules
from eqsat.rewrite.numerics import PRECISIONS
from eqsat.rewrite.rule import Rule
from eqsat.schedule.target import Target
from eqsat.support import plugins
from eqsat.support.errors import Error


def rounding_rules(precision: str | None) -> list[Rule]:
    """There are none on a CPU whose products would be no faster for them."""
    if precision is not None and precision not in PRECISIONS:
        raise Error(f"precision is 'bf16', or 'f32' or None to round nothing, not {precision!r}")
    if precision != "bf16" or "avx512bf16" not in Target.host().dot_products:
        return []
    rules = select_rules(plugins.load("precisions", precision))
    for rule in rules:
        rule.set = precision
    return rules
