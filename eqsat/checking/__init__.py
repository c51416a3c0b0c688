"""Tests rules for soundness on generated instances of their patterns."""

from eqsat.checking.checker import Verdict, check_rule
from eqsat.checking.counterexample import Counterexample
from eqsat.checking.equality import evaluate

__all__ = ["Counterexample", "Verdict", "check_rule", "evaluate"]
