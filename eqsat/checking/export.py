"""The egglog that rules compile to."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.checking.checker import searches
from eqsat.ir.tensor import walk
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.rule import Rule
from eqsat.support.errors import Error

_HEADER = """; eqsat's rules as egglog. Format version 1.
; A table is an op with a number of operands. Its first column names the op's attributes and types.
; A match rule asks Python for a recipe: the attributes of the result, or "" where a guard fails.
; An apply rule builds a recipe's result, and the merge rule unions it with what matched.
; Match and apply rules are made as a program needs them, so those here are the ones that a few
; generated instances of each rule need."""
_INSTANCES = 3


def export(rules: Sequence[Rule]) -> str:
    trials = [
        trial
        for rule in rules
        if rule.cases
        for search in searches(rule, 0)
        for trial in search.firings(_INSTANCES)
    ]
    for trial in trials:
        if isinstance(trial.outcome, Error):
            raise trial.outcome
    engine = Engine(rules, Limits())
    source = engine.source_for(walk(root for trial in trials for root in trial.instance.roots))
    return "\n".join([_HEADER, "", *source]) + "\n"
