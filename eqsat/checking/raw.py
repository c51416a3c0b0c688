"""Lets the checker test raw egglog: it finds the patterns in the text, and runs the engine."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from eqsat.ir.program import Function, Program
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.bindings import bindings
from eqsat.rewrite.engine import Engine, Limits
from eqsat.rewrite.patterns import ANY, OpPattern, Variable
from eqsat.rewrite.rule import Declined, RawRule
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error


def left_sides(rule: RawRule) -> list[tuple[OpPattern]]:
    """The first op that each `rewrite` or `rule` in the text matches."""
    with closing(Store([rule])) as store:
        store.load([])
        commands = store.parse(rule.source)
    found: list[tuple[OpPattern]] = []
    for command in commands:
        candidates = (_pattern(expression, rule) for expression in _matched(command))
        found += islice(((p,) for p in candidates if isinstance(p, OpPattern)), 1)
    if not found:
        raise Error(f"{rule.place}: rule {rule.name} matches no op, so it cannot be checked")
    return found


def rewrite(rule: RawRule, roots: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Every other tensor that the rule puts in the class of the one root."""
    program = Program((Function("main", (), (), (), roots),))
    try:
        egraph = Engine([rule], Limits(nodes=100), rule.numerics).saturate(program)
    except Error as error:
        raise Error(f"{rule.place}: rule {rule.name}: {error}") from None
    [root], tensors = roots, egraph.representatives()
    own = egraph.original[root]
    found = [x for x, node in egraph.original.items() if node.eclass == own.eclass]
    found += [
        node.head.with_operands(tensors[child] for child in node.children)
        for node in egraph.classes[own.eclass]
        if node != own
    ]
    if others := tuple(x for x in dict.fromkeys(found) if x is not root):
        return others
    raise Declined("it adds nothing to the class of what it matched")


def _matched(command: Any) -> Iterator[Any]:
    if isinstance(command, bindings.RewriteCommand | bindings.BiRewriteCommand):
        yield command.rewrite.lhs
    elif isinstance(command, bindings.RuleCommand):
        for fact in command.rule.body:
            yield from [fact.left, fact.right] if isinstance(fact, bindings.Eq) else [fact.expr]


def _pattern(expression: Any, rule: RawRule) -> Any:
    if isinstance(expression, bindings.Var):
        return Variable(expression.name, Tensor) if expression.name.isidentifier() else ANY
    table = rule.tables.get(expression.name) if isinstance(expression, bindings.Call) else None
    if table is None:
        return ANY
    operands, lengths = (_pattern(a, rule) for a in expression.args[1:]), iter(table.lengths)
    fields: list[Any] = []
    for kind in table.op.field_kinds:
        if kind == "many":
            fields.append(tuple(islice(operands, next(lengths))))
        else:
            fields.append(next(operands) if kind == "one" else ANY)
    return OpPattern(table.op, tuple(fields))
