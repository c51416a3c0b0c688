"""Compiles patterns to egglog queries.

Each op has a table for each number of operands. A row is a *head*, which names the op with its
attributes and operand types, and then the operands' e-classes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product
from math import prod
from typing import Any, NamedTuple

from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.analysis import Analysis
from eqsat.rewrite.patterns import (
    Each,
    Either,
    Having,
    HeadTest,
    Hole,
    Kind,
    Named,
    OpPattern,
    Some,
    Variable,
    parts,
)

RESERVED = re.compile(
    r"[^A-Z].*|.*[^\w].*|Matched.*|Form\d+|Tensor|Input|Label|Equal|"
    r"Unit|String|Map|Set|Vec|MultiSet|Pair|Maybe|Either|Rational|BigInt|BigRat|PyObject|UnstableFn",
    re.ASCII,
)
"""The names that egglog or the encoding may have a use for, which no table can have."""
_MOST_MIXTURES = 256
"""Past this many combinations, `each` matches only operands that are all the same op."""
_MOST_VALUES = 300
"""egglog takes seconds to plan a join of more tensors than this, and cannot be stopped in it."""


class Table(NamedTuple):
    op: type[Tensor]
    lengths: tuple[int, ...]
    """How many operands each variadic field has."""

    @staticmethod
    def of(x: Tensor) -> Table:
        lengths = (len(f) for f, kind in zip(x.fields, x.field_kinds) if kind == "many")
        return Table(type(x), tuple(lengths))

    @staticmethod
    def named(name: str) -> Table | None:
        """Of several ops that have the name, a core op, or else the last to be defined."""
        ops = postorder([Tensor], lambda op: op.__subclasses__())
        for op in [*(op for op in ops if op.is_core), *reversed(ops)]:
            found = re.fullmatch(
                re.escape(op.__name__) + r"_(\d+)" * op.field_kinds.count("many"), name
            )
            if found and not RESERVED.fullmatch(name):
                return Table(op, tuple(map(int, found.groups())))
        return None

    @property
    def name(self) -> str:
        return "_".join([self.op.__name__, *map(str, self.lengths)])

    @property
    def arity(self) -> int:
        return self.op.field_kinds.count("one") + sum(self.lengths)


Tables = Mapping[Kind, Sequence[Table]]
"""For each kind of op that patterns name, the tables that have such a row."""


def head_of(x: Tensor) -> Tensor:
    return x.with_operands(Hole(k, y.type) for k, y in enumerate(x.operands))


class Tree(NamedTuple):
    """A pattern's structure over particular tables. A string is a tensor variable, or `_`."""

    table: Table
    children: tuple[Tree | str, ...]
    test: HeadTest | None
    name: str = ""


@dataclass(frozen=True)
class Query:
    """A flat form of some trees. Values are numbered: the holes first, and then the rows."""

    holes: int
    rows: tuple[tuple[Table, tuple[int, ...]], ...]
    roots: tuple[int, ...]
    tests: tuple[HeadTest | None, ...]
    """What the head of each row must pass."""
    wanted: tuple[tuple[int, Analysis[Any]], ...]
    """The values of which an analysis must say something."""

    @staticmethod
    def of(trees: Sequence[Tree], wanted: Mapping[str, Analysis[Any]]) -> Query:
        names: dict[str, int] = {}
        rows: list[tuple[Table, list[int]]] = []
        tests: list[HeadTest | None] = []
        fresh = count()
        subtrees = postorder(trees, lambda t: [c for c in t.children if isinstance(c, Tree)])
        named = {tree.name: tree for tree in reversed(subtrees) if tree.name}
        visited: dict[str, int] = {}

        def visit(tree: Tree | str) -> int:
            name = tree if isinstance(tree, str) else tree.name
            if name in named:  # Every mention of a named op is one row.
                tree = named.pop(name)
                visited[name] = visit(tree._replace(name=""))
            if name in visited:
                return visited[name]
            if isinstance(tree, str):
                return names.setdefault(f"_{next(fresh)}" if tree == "_" else tree, len(names))
            rows.append((tree.table, [visit(child) for child in tree.children]))
            tests.append(tree.test)
            return -len(rows)

        roots = [visit(tree) for tree in trees]

        def numbered(values: list[int]) -> tuple[int, ...]:
            return tuple(v if v >= 0 else len(names) - v - 1 for v in values)

        flat = tuple((table, numbered(children)) for table, children in rows)
        value = names | dict(zip(visited, numbered(list(visited.values()))))
        facts = tuple((value[name], wanted[name]) for name in wanted if name in value)
        return Query(len(names), flat, numbered(roots), tuple(tests), facts)

    @property
    def asked(self) -> list[int]:
        """The values whose facts a rule is told. A root is often new, so it is not waited for."""
        wanted = {k for k, _ in self.wanted}
        return [k for k in range(self.holes + len(self.rows)) if k not in self.roots or k in wanted]

    def row(self, k: int, names: Mapping[Table, str]) -> str:
        table, children = self.rows[k]
        return f"({names[table]} h{k}{''.join(f' x{c}' for c in children)})"

    def facts(self, names: Mapping[Table, str]) -> list[str]:
        return [f"(= x{self.holes + k} {self.row(k, names)})" for k in range(len(self.rows))]

    def apart(self) -> list[str]:
        """That no root is in the class of a like op below it, as `0 * s` is in `(0 * s) * s`."""
        rows = dict(enumerate(self.rows, self.holes))
        below = ((root, c) for root in self.roots for c in rows[root][1] if c in rows)
        return [f"(!= x{root} x{c})" for root, c in below if rows[c][0] == rows[root][0]]

    def instance(self, heads: Sequence[Tensor]) -> list[Tensor]:
        """Every value of a match, as tensors over holes."""
        values: dict[int, Tensor] = {}
        for k, (head, (_, children)) in enumerate(zip(heads, self.rows)):
            operands = [
                values.setdefault(c, Hole(c, y.type)) for c, y in zip(children, head.operands)
            ]
            values[self.holes + k] = head.with_operands(operands)
        return [values[k] for k in range(len(values))]

    def matched(self, values: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(values[root] for root in self.roots)


def queries(patterns: Sequence[Any], tables: Tables) -> Iterator[Query]:
    """A query for each way that the patterns can be laid over these tables."""
    wanted = {part.name: part.analysis for part in parts(patterns) if isinstance(part, Having)}
    for trees in product(*(_trees(pattern, tables, "") for pattern in patterns)):
        query = Query.of([tree for tree in trees if isinstance(tree, Tree)], wanted)
        if len(query.rows) == 1 or query.holes + len(query.rows) <= _MOST_VALUES:
            yield query


def _trees(pattern: Any, tables: Tables, suffix: str) -> list[Tree | str]:
    match pattern:
        case Variable(name, _):
            return ["_" if name == "_" else name + suffix]
        case Named(name, inner):
            trees = _trees(inner, tables, suffix)
            own = name + suffix
            return [
                t._replace(name=own) if isinstance(t, Tree) else own if t == "_" else t
                for t in trees
            ]
        case Either(options):
            return list(dict.fromkeys(t for o in options for t in _trees(o, tables, suffix)))
        case Tensor():
            return _trees(OpPattern(type(pattern), pattern.fields), tables, suffix)
    found: list[Tree | str] = []
    for table in tables[pattern.kind]:
        lengths = iter(table.lengths)
        fields = [
            _operand_lists(
                f if kind == "many" else (f,),
                next(lengths) if kind == "many" else 1,
                tables,
                suffix,
            )
            for f, kind in zip(pattern.fields, table.op.field_kinds)
            if kind != "attribute"
        ]
        for choice in product(*fields):
            found.append(Tree(table, tuple(c for f in choice for c in f), pattern.kind[1]))
    return found


def _operand_lists(
    pattern: Any, length: int, tables: Tables, suffix: str
) -> list[Sequence[Tree | str]]:
    if isinstance(pattern, Some):
        if length > _MOST_VALUES:
            return []
        inner = _trees(pattern.inner, tables, suffix)
        return [
            ["_"] * k + [tree] + ["_"] * (length - k - 1) for k in range(length) for tree in inner
        ]
    if isinstance(pattern, tuple):
        fits = len(pattern) == length
        return list(product(*(_trees(p, tables, suffix) for p in pattern))) if fits else []
    each = pattern.inner if isinstance(pattern, Each) else pattern
    options = [_trees(each, tables, f"{suffix}.{k}") for k in range(length)]
    too_many = prod(map(len, options)) > _MOST_MIXTURES
    return list(zip(*options) if too_many else product(*options))
