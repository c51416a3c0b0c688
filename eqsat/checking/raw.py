"""Lets the checker test raw egglog, by running the engine on each instance."""

from __future__ import annotations

from itertools import zip_longest

from eqsat.checking.raw_patterns import left_sides
from eqsat.ir.program import Function, Program
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import EGraph
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.rule import Declined, RawRule
from eqsat.support.errors import Error

__all__ = ["left_sides", "rewrite"]


def rewrite(rule: RawRule, roots: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Every other tensor that the rule puts in the class of a root, one for each root in turn."""
    program = Program((Function("main", (), (), (), roots),))
    try:
        egraph = Engine([rule], Limits(nodes=100), rule.numerics).saturate(program)
    except Error as error:
        raise Error(f"{rule.place}: rule {rule.name}: {error}") from None
    rounds = list(zip_longest(*(_others(egraph, root) for root in roots)))
    if not rounds:
        raise Declined("it adds nothing to the class of what it matched")
    return tuple(other or root for others in rounds for other, root in zip(others, roots))


def _others(egraph: EGraph, root: Tensor) -> list[Tensor]:
    own, tensors = egraph.original[root], egraph.representatives()
    found = [x for x, node in egraph.original.items() if node.eclass == own.eclass]
    found += [
        node.head.with_operands(tensors[child] for child in node.children)
        for node in egraph.classes[own.eclass]
        if node != own
    ]
    return [x for x in dict.fromkeys(found) if x is not root]
