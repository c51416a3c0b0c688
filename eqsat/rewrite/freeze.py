"""Reads egglog's tables into plain data, in an order that depends only on their contents."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import ENode, Firing
from eqsat.rewrite.recipes import Recipe, Row
from eqsat.rewrite.store import Store
from eqsat.support.errors import Error


def freeze(
    store: Store,
    recipes: Sequence[Recipe],
    dropped: Collection[int],
) -> tuple[tuple[tuple[ENode, ...], ...], dict[Tensor, ENode], tuple[Firing, ...]]:
    functions, heads = store.egglog.freeze().functions, store.heads

    @cache
    def numbered(value: Any) -> int:
        text = store.egglog.value_to_string(value)
        if not text.isdecimal() or int(text) >= max(len(heads), len(recipes)):
            raise Error(f"a raw rule made up the head {text!r}. It may reuse only those it matched")
        return int(text)

    def rows(name: str) -> list[tuple[int, list[Any], Any]]:
        found = ((row.inputs, row.output) for row in functions[name].rows)
        return [(numbered(first), rest, out) for (first, *rest), out in found]

    nodes = [row for name in store.tables.values() for row in rows(name)]
    number, order = _number_classes(nodes, heads)
    classes: list[list[ENode]] = [[] for _ in number]
    lookup: dict[Row, int] = {}
    enodes: list[ENode] = []
    for head, children, out in (nodes[k] for k in order):
        node = ENode(number[out], heads[head], tuple(number[child] for child in children))
        classes[node.eclass].append(node)
        lookup[head, node.children] = len(enodes)
        enodes.append(node)
    if store.raw:  # Other rules' results were checked as they were made.
        _check_types(enodes, classes)
    original: dict[Tensor, ENode] = {}
    for x, head in store.inputs.items():
        operands = tuple(original[y].eclass for y in x.operands)
        original[x] = enodes[lookup[head, operands]]
    uses = []
    for name in sorted(store.relations):
        for k, columns, _ in rows(name):
            if k in dropped:  # A limit came between the match and its result.
                continue
            if store.raw and not all(value in number for value in columns):
                continue  # It matched an op of what only a raw rule's own constructor gives.
            recipe, found = recipes[k], []
            values = [number[value] for value in columns[: recipe.holes]]
            for head, operands in recipe.matched + recipe.made:
                found.append(lookup[head, tuple([values[v] for v in operands])])
                values.append(enodes[found[-1]].eclass)
            split = len(recipe.matched)
            uses.append(_Use(found[:split], recipe.rule, found[split:], values, k))
    given = set(original.values())
    firings = []
    for use in _in_causal_order(sorted(uses), [k for k, n in enumerate(enodes) if n in given]):
        recipe = recipes[use.recipe]
        matched, made = (tuple([enodes[k] for k in found]) for found in (use.matched, use.made))
        eclass, holes = use.values[recipe.root], tuple(use.values[: recipe.holes])
        firings.append(Firing(use.rule, eclass, matched, made, recipe.before, recipe.after, holes))
    return tuple(map(tuple, classes)), original, tuple(firings)


def _check_types(enodes: Sequence[ENode], classes: Sequence[Sequence[ENode]]) -> None:
    for node in enodes:
        wanted = [x.type for x in (node.head, *node.head.operands)]
        if wanted != [classes[c][0].head.type for c in (node.eclass, *node.children)]:
            raise Error(f"a raw rule made {node.head!r} equal to, or of, a tensor of another type")


class _Use(NamedTuple):
    """A firing in terms of e-node numbers, which sorts alike whatever order egglog matched in."""

    matched: list[int]
    rule: str
    made: list[int]
    values: list[int]
    recipe: int


def _in_causal_order(uses: Sequence[_Use], given: list[int]) -> list[_Use]:
    """Breadth first from the input. What only a raw rule's e-nodes allowed comes last."""
    waiting = [len(set(use.matched)) for use in uses]
    users = defaultdict(list)
    for k, use in enumerate(uses):
        for node in set(use.matched):
            users[node].append(k)
    ordered, queue = [], list(given)
    for node in queue:
        for k in users.pop(node, ()):
            waiting[k] -= 1
            if not waiting[k]:
                ordered.append(uses[k])
                queue += uses[k].made
    return ordered + [use for use, left in zip(uses, waiting) if left]


def _number_classes(
    nodes: Sequence[tuple[int, list[Any], Any]], heads: Sequence[Tensor]
) -> tuple[dict[Any, int], list[int]]:
    """Number the classes from the leaves up, and give the order in which nodes are reached."""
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
