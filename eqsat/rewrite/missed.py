"""Finds the matches of a rule that a saturated e-graph holds, but on which the rule never fired.

egglog shows a rule neither what a tidying rule has subsumed nor what fails a `where` test, and it
keeps no record of that. So the pattern is matched again here, against every e-node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from eqsat.ir.tensor import Tensor
from eqsat.rewrite import patterns
from eqsat.rewrite.analysis import Analysis, Knowledge
from eqsat.rewrite.egraph import EGraph, ENode
from eqsat.rewrite.identities import InBodies
from eqsat.rewrite.patterns import Both, HeadTest, Kind, SingleOp
from eqsat.rewrite.queries import Query, Table, queries
from eqsat.rewrite.rule import Case, Declined, Rule, Stance
from eqsat.support.errors import Error

_MOST_TRIED = 200_000
"""E-nodes, for each case. A pattern of several roots can match in millions of ways."""
_MOST_MATCHES = 2000


class Miss(NamedTuple):
    matched: tuple[Tensor, ...]
    failed: HeadTest | None
    """A `where` test that one of its ops does not pass."""
    hidden_by: tuple[str, ...]
    """The tidying rules that subsumed one of its ops."""
    declined: str
    """What a guard would say of a hidden match."""
    facts: tuple[Analysis[Any], ...]
    """Those that `having` asks of it."""


def misses(egraph: EGraph, rule: Rule) -> list[Miss]:
    hiders: dict[ENode, str] = {}
    for firing in egraph.firings:
        if egraph.statistics[firing.rule].tidies and firing.rule != rule.name:
            inner = {child for node in firing.matched for child in node.children}
            for node in firing.matched:
                if node == firing.matched[-1] or node.eclass not in inner:
                    hiders.setdefault(node, firing.rule)
    fired = {firing.matched for firing in egraph.firings if firing.rule == rule.name}
    by_table: dict[Table, list[ENode]] = defaultdict(list)
    for node in (node for members in egraph.classes for node in members):
        by_table[Table.of(node.head)].append(node)
    found = []
    for case in rule.cases:
        for query, nodes in islice(_Search(egraph, case, by_table).matches(), _MOST_MATCHES):
            if nodes in fired:
                continue
            matched = query.matched(query.instance([node.head for node in nodes]))
            tests = ((t, n.head) for test, n in zip(query.tests, nodes) for t in _parts(test))
            failed = next((test for test, head in tests if not patterns.passes(test, head)), None)
            hidden_by = tuple(dict.fromkeys(hiders[node] for node in nodes if node in hiders))
            is_tried = hidden_by and not failed
            declined = _verdict(rule, case, matched, egraph.numerics) if is_tried else ""
            facts = tuple(analysis for _, analysis in query.wanted)
            found.append(Miss(matched, failed, hidden_by, declined, facts))
    return found


def _verdict(rule: Rule, case: Case, matched: tuple[Tensor, ...], numerics: str) -> str:
    """Why the rule would decline, knowing no facts of the operands. Empty if it would fire."""
    try:
        with Knowledge(analyses=rule.facts).in_force():
            rule.apply(case, matched, Stance(numerics))
    except (Declined, Error) as reason:
        return str(reason)
    return ""


def _parts(test: HeadTest | None) -> list[HeadTest]:
    if isinstance(test, Both):
        return [*_parts(test.first), *_parts(test.second)]
    return [test] if test else []


class _Search:
    def __init__(self, egraph: EGraph, case: Case, by_table: Mapping[Table, list[ENode]]) -> None:
        self._egraph, self._case, self._left = egraph, case, _MOST_TRIED
        self._fitting: dict[Kind, dict[Table, dict[ENode, None]]] = defaultdict(dict)
        """The e-nodes of each kind. Of its tests, they pass those that the author did not write."""
        for op, test in case.kinds:
            own = [t for t in _parts(test) if isinstance(t, SingleOp) or isinstance(case, InBodies)]
            for table in (table for table in by_table if table.op is op):
                nodes = (n for n in by_table[table] if all(patterns.passes(t, n.head) for t in own))
                if fitting := dict.fromkeys(nodes):
                    self._fitting[op, test][table] = fitting

    def matches(self) -> Iterator[tuple[Query, tuple[ENode, ...]]]:
        tables = {kind: list(self._fitting[kind]) for kind in self._case.kinds}
        for query in dict.fromkeys(queries(self._case.patterns, tables)):
            yield from ((query, nodes) for nodes in self._rows(query, (), {}))

    def _rows(
        self, query: Query, later: tuple[ENode, ...], classes: dict[int, int]
    ) -> Iterator[tuple[ENode, ...]]:
        """From the last row to the first, so that an operand's class is known before its op."""
        if (k := len(query.rows) - len(later) - 1) < 0:
            yield later
            return
        (table, operands), value = query.rows[k], query.holes + k
        fitting = self._fitting[table.op, query.tests[k]][table]
        for node in self._egraph.classes[classes[value]] if value in classes else fitting:
            self._left -= 1
            if self._left < 0:
                return
            bound = {**classes, value: node.eclass}
            pairs = zip(operands, node.children)
            if node in fitting and all(bound.setdefault(v, c) == c for v, c in pairs):
                yield from self._rows(query, (node, *later), bound)
