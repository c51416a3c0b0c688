"""Reads egglog's tables into plain data, in an order that depends only on their contents."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from eqsat.errors import Error
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import ENode, Firing
from eqsat.rewrite.queries import Table, head_of

Row = tuple[int, tuple[int, ...]]
"""A head's number, and the numbers of the values that are its operands."""


class Recipe(NamedTuple):
    """One use of a rule. Values are numbered: the holes, the matched rows, then the made rows."""

    rule: str
    holes: int
    matched: tuple[Row, ...]
    made: tuple[Row, ...]
    root: int


def freeze(
    egglog: Any,
    tables: Iterable[Table],
    heads: Sequence[Tensor],
    recipes: Sequence[Recipe],
    inputs: Sequence[Tensor],
) -> tuple[tuple[tuple[ENode, ...], ...], dict[Tensor, ENode], tuple[Firing, ...]]:
    functions = egglog.freeze().functions

    def rows(name: str) -> list[tuple[int, list[Any], Any]]:
        found = ((row.inputs, row.output) for row in functions[name].rows)
        return [(int(egglog.value_to_string(first)), rest, out) for (first, *rest), out in found]

    nodes = [row for table in tables for row in rows(table.name)]
    number, order = _number_classes(nodes, heads)
    classes: list[list[ENode]] = [[] for _ in number]
    lookup: dict[Row, ENode] = {}
    for head, children, out in (nodes[k] for k in order):
        node = ENode(number[out], heads[head], tuple(number[child] for child in children))
        classes[node.eclass].append(node)
        lookup[head, node.children] = node
        wanted = [x.type for x in (node.head, *node.head.operands)]
        if wanted != [classes[c][0].head.type for c in (node.eclass, *node.children)]:
            raise Error(f"a raw rule made {node.head!r} equal to, or of, a tensor of another type")
    original: dict[Tensor, ENode] = {}
    head_number = {head: k for k, head in enumerate(heads)}
    for x in inputs:
        original[x] = lookup[head_number[head_of(x)], tuple(original[y].eclass for y in x.operands)]
    matches = sorted(
        (recipe, tuple(number[value] for value in values))
        for name in functions
        if name.startswith("Matched")
        for recipe, values, _ in rows(name)
    )
    firings = []
    for k, columns in matches:
        recipe = recipes[k]
        values, found = list(columns[: recipe.holes]), []
        for head, operands in recipe.matched + recipe.made:
            found.append(lookup[head, tuple(values[v] for v in operands)])
            values.append(found[-1].eclass)
        split = len(recipe.matched)
        firings.append(
            Firing(recipe.rule, values[recipe.root], tuple(found[:split]), tuple(found[split:]))
        )
    return tuple(map(tuple, classes)), original, tuple(firings)


def _number_classes(
    nodes: Sequence[tuple[int, list[Any], Any]], heads: Sequence[Tensor]
) -> tuple[dict[Any, int], list[int]]:
    """Number the classes from the leaves up, and give the order in which their nodes are reached."""
    labels = [f"{head.label} {head.type}" for head in heads]
    waiting = [len(set(children)) for _, children, _ in nodes]
    users = defaultdict(list)
    for k, (_, children, _) in enumerate(nodes):
        for child in set(children):
            users[child].append(k)
    ready: list[tuple[int, list[int], str, int]]
    ready = sorted((-1, [], labels[node[0]], k) for k, node in enumerate(nodes) if not waiting[k])
    number: dict[Any, int] = {}
    order = []
    while ready:
        order.append(heapq.heappop(ready)[-1])
        out = nodes[order[-1]][2]
        if out not in number:
            number[out] = len(number)
            for k in users[out]:
                waiting[k] -= 1
                if not waiting[k]:
                    children = [number[child] for child in nodes[k][1]]
                    heapq.heappush(ready, (number[out], children, labels[nodes[k][0]], k))
    return number, order
