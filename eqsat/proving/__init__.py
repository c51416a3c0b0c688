"""Proves rules with Z3, by running their own code on symbolic sizes."""

from eqsat.proving.prover import Proof, can_prove, prove_rule, prove_rules

__all__ = ["Proof", "can_prove", "prove_rule", "prove_rules"]
