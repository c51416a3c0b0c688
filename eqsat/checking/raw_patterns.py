"""Finds in raw egglog the patterns of ops on which it may equate two tensors.

A fact about a relation of the rule's own is unfolded into the body of a rule that derives it, until
only ops are left. The patterns only steer the checker's draws: the engine decides what fires.
"""

from __future__ import annotations

import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any, NamedTuple

from eqsat.ir.compute import Generic
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.bindings import bindings
from eqsat.rewrite.patterns import Either, Named, OpPattern, Pattern, SingleOp, Variable
from eqsat.rewrite.queries import Table
from eqsat.rewrite.rule import RawRule
from eqsat.rewrite.store import Store, label_of
from eqsat.support.errors import Error

_UNFOLDINGS = 200
_DEEPEST = 4
_ONE_OP = re.compile(r"\{([\w.]+)\(((?:x\d|-?[\d.]+:\w+)(?:, (?:x\d|-?[\d.]+:\w+))*)\)\}")


class _Atom(NamedTuple):
    """A call, or with the name `=` an equation. A string literal keeps its opening quote."""

    name: str
    args: tuple[str, ...]
    value: str


@dataclass
class _Clause:
    body: list[_Atom] = field(default_factory=list)
    head: list[_Atom] = field(default_factory=list)
    unions: list[tuple[str, ...]] = field(default_factory=list)

    def unite(self, one: str, other: str) -> None:
        self.head.append(_Atom("=", (one,), other))
        self.unions.append((one, other))

    def equates_ops(self, declared: Collection[str]) -> bool:
        """A union with a constructor of the rule's own is only a step on the way."""
        own = {atom.value for atom in self.head if atom.name in declared}
        return any(map(own.isdisjoint, self.unions))


class _DeadEnd(Exception):
    """An unfolding goes too deep, or makes a tensor its own operand."""


def left_sides(rule: RawRule) -> list[tuple[Pattern, ...]]:
    """The patterns for each `rewrite`, and for each `rule` that makes a union."""
    with closing(Store([rule])) as store:
        store.load([])
    tables, rng = store.tables_of(rule), random.Random(0)
    commands = [list(_clauses(command)) for command in store.raw_commands[rule]]
    makers: dict[str, list[tuple[_Clause, _Atom]]] = {}
    for clause in (clause for clauses in commands for clause in clauses):
        for atom in (atom for atom in clause.head if atom.name in store.declared_by_raw):
            makers.setdefault(atom.name, []).append((clause, atom))
    sides = []
    equating = [cs for cs in commands if any(c.equates_ops(store.declared_by_raw) for c in cs)]
    for clauses in equating:
        found: dict[tuple[Pattern, ...], None] = {}
        for _ in range(_UNFOLDINGS):
            with suppress(_DeadEnd):
                atoms = list(_unfolded(rng.choice(clauses).body, makers, rng, count()))
                found[_Assembly(atoms, tables).roots()] = None
        if fewest := min((len(roots) for roots in found if roots), default=0):
            places = zip(*(roots for roots in found if len(roots) == fewest))
            sides.append(tuple(Either(tuple(dict.fromkeys(options))) for options in places))
    if equating and not sides:
        raise Error(f"{rule.place}: rule {rule.name} matches no op, so it cannot be checked")
    return list(sides)


def _clauses(command: Any) -> Iterator[_Clause]:
    fresh = count()

    def flat(expression: Any, atoms: list[_Atom]) -> str:
        if isinstance(expression, bindings.Var):
            return expression.name if expression.name != "_" else f"({next(fresh)})"
        if isinstance(expression, bindings.Lit):
            return '"' + str(getattr(expression.value, "value", ""))
        args = tuple(flat(arg, atoms) for arg in expression.args)
        atoms.append(_Atom(expression.name, args, f"({next(fresh)})"))
        return atoms[-1].value

    def matching(facts: Sequence[Any]) -> _Clause:
        body: list[_Atom] = []
        for fact in facts:
            if isinstance(fact, bindings.Eq):
                body.append(_Atom("=", (flat(fact.left, body),), flat(fact.right, body)))
            else:
                flat(fact.expr, body)
        return _Clause(body)

    if isinstance(command, bindings.RewriteCommand | bindings.BiRewriteCommand):
        sides = command.rewrite.lhs, command.rewrite.rhs
        for old, new in [sides, sides[::-1]][: 1 + isinstance(command, bindings.BiRewriteCommand)]:
            clause = matching(command.rewrite.conditions)
            clause.unite(flat(old, clause.body), flat(new, clause.head))
            yield clause
    elif isinstance(command, bindings.RuleCommand):
        clause = matching(command.rule.body)
        head = clause.head
        for action in command.rule.head:
            if isinstance(action, bindings.Union):
                clause.unite(flat(action.lhs, head), flat(action.rhs, head))
            elif isinstance(action, bindings.Let):
                head.append(_Atom("=", (action.lhs,), flat(action.rhs, head)))
            elif isinstance(action, bindings.Set):
                args = tuple(flat(arg, head) for arg in action.args)
                head.append(_Atom(action.lhs, args, flat(action.rhs, head)))
            elif isinstance(action, bindings.Expr_):
                flat(action.expr, head)
        clause.unions += [atom.args for atom in head if atom.name == "Equal"]
        yield clause


def _unfolded(
    body: Sequence[_Atom],
    makers: Mapping[str, Sequence[tuple[_Clause, _Atom]]],
    rng: random.Random,
    serials: Iterator[int],
    depth: int = 0,
) -> Iterator[_Atom]:
    for atom in body:
        if atom.name not in makers:
            yield atom
            continue
        if depth == _DEEPEST:
            raise _DeadEnd
        (clause, made), serial = rng.choice(makers[atom.name]), next(serials)
        made = _renamed(made, serial)
        for ours, theirs in zip((*atom.args, atom.value), (*made.args, made.value)):
            yield _Atom("=", (ours,), theirs)
        inner = [*clause.body, *(equation for equation in clause.head if equation.name == "=")]
        yield from _unfolded([_renamed(a, serial) for a in inner], makers, rng, serials, depth + 1)


def _renamed(atom: _Atom, serial: int) -> _Atom:
    *args, value = (v if v[0] == '"' else f"{v} {serial}" for v in (*atom.args, atom.value))
    return _Atom(atom.name, tuple(args), value)


class _Assembly:
    """Puts flat atoms together as trees. Two ops of one table and one value are taken to be one."""

    def __init__(self, atoms: Sequence[_Atom], tables: Mapping[str, Table]) -> None:
        self._tables, self._parent = tables, dict[str, str]()
        self._ops: dict[str, _Atom] = {}
        self._names: dict[str, str] = {}
        for atom in atoms:
            if atom.name in tables:
                self._ops[atom.value] = atom
        for atom in (atom for atom in atoms if atom.name == "="):
            self._join(atom.args[0], atom.value)
        labels = (atom.args for atom in atoms if atom.name == "Label")
        self._labels = {self._find(h): text[1:] for h, text in labels if text[0] == '"'}

    def _find(self, value: str) -> str:
        while value in self._parent:
            value = self._parent[value]
        return value

    def _join(self, one: str, other: str) -> None:
        one, other = self._find(one), self._find(other)
        if one != other:
            self._parent[other] = one
            if (op := self._ops.pop(other, None)) and op.name == self._ops.setdefault(one, op).name:
                for a, b in zip(self._ops[one].args, op.args):
                    self._join(a, b)

    def roots(self) -> tuple[Pattern, ...]:
        operands = {self._find(arg) for op in self._ops.values() for arg in op.args[1:]}
        return tuple(self._pattern(value, ()) for value in self._ops if value not in operands)

    def _name(self, value: str) -> str:
        return self._names.setdefault(self._find(value), f"x{len(self._names)}")

    def _pattern(self, value: str, above: tuple[str, ...]) -> Pattern:
        if (value := self._find(value)) not in self._ops:
            return Variable(self._name(value), Tensor)
        if value in above:
            raise _DeadEnd
        table, (head, *args) = self._tables[self._ops[value].name], self._ops[value].args
        operands = iter([self._pattern(arg, (*above, value)) for arg in args])
        lengths, label = iter(table.lengths), self._labels.get(self._find(head))
        fields: list[Any] = []
        for name, kind in zip(table.op.field_names, table.op.field_kinds):
            if kind == "attribute":
                fields.append(Variable(f"{self._name(head)}_{name}", object))
            else:
                fields.append(
                    tuple(islice(operands, next(lengths))) if kind == "many" else next(operands)
                )
        if table.op is Generic and (body := _single_op(label or "")):
            fields[0], label = body, None
        test = None if label is None else _Labelled(label)
        return Named(self._name(value), OpPattern(table.op, tuple(fields), test))


@dataclass(frozen=True)
class _Labelled:
    label: str

    def __call__(self, op: Tensor) -> bool:
        return label_of(op) == self.label


def _single_op(label: str) -> SingleOp | None:
    """A body such as `{mulf(x0, 2.0:f32)}` can be made. A longer one is drawn until it fits."""
    if not (found := _ONE_OP.fullmatch(label)) or found[1] not in OPS:
        return None
    args = (int(a[1]) if a[0] == "x" else a.partition(":")[0] for a in found[2].split(", "))
    return SingleOp(found[1], None, tuple(args))
