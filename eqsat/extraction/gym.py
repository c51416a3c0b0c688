"""E-graphs and choices in extraction-gym's JSON, which is the egraph-serialize format."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.extraction.problem import InvalidChoices, Node, Problem, Solution
from eqsat.support.errors import Error
from eqsat.support.files import read_json

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Serialized:
    """An extraction problem with the names that its file gives to classes and nodes."""

    problem: Problem
    class_ids: Sequence[str]
    node_ids: Sequence[str]
    ops: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        problem, ids = self.problem, self.node_ids
        nodes = {
            ids[k]: {
                "op": self.ops[k],
                "cost": node.cost,
                "eclass": self.class_ids[node.eclass],
                "children": [ids[problem.members[child][0]] for child in node.children],
            }
            for k, node in enumerate(problem.nodes)
        }
        roots = [self.class_ids[root] for root in dict.fromkeys(problem.roots)]
        return {"version": FORMAT_VERSION, "nodes": nodes, "root_eclasses": roots}

    def describe(self, solution: Solution) -> dict[str, Any]:
        """What `eqsat extract --json` prints."""
        choices = solution.choices
        return {
            "version": FORMAT_VERSION,
            "cost": self.problem.cost(choices),
            "lower_bound": solution.lower_bound,
            "optimal": solution.optimal,
            "choices": {
                self.class_ids[c]: self.node_ids[choices[c]] for c in self.problem.needed(choices)
            },
        }

    def read_choices(self, path: str | os.PathLike[str]) -> Solution:
        """A map from class ids to node ids, bare or under the key `choices`."""
        data = _read_object(path)
        named = data.get("choices", data)
        if not isinstance(named, dict):
            raise Error(f"{path}: `choices` must map e-class ids to node ids")
        number = {name: k for k, name in enumerate(self.node_ids)}
        choices = {}
        for class_id, node_id in named.items():
            k = number.get(str(node_id))
            if k is None or self.class_ids[self.problem.nodes[k].eclass] != class_id:
                raise Error(
                    f"{path}: e-class {class_id!r} has no node {node_id!r}. Choices fit only the "
                    "program, rules, numerics and limits that the e-graph was made with"
                )
            choices[self.problem.nodes[k].eclass] = k
        try:
            self.problem.needed(choices)
        except InvalidChoices as error:
            raise Error(f"{path}: {error.fault} {self.class_ids[error.eclass]!r}") from None
        return Solution(choices)


def read_egraph(path: str | os.PathLike[str]) -> Serialized:
    data = _read_object(path)
    entries, roots = data.get("nodes"), data.get("root_eclasses")
    if not isinstance(entries, dict):
        raise Error(f"{path}: an e-graph needs `nodes`, which maps ids to nodes")
    if not isinstance(roots, list) or not roots:
        raise Error(f"{path}: an e-graph needs `root_eclasses`, a list of one e-class id or more")
    classes: dict[str, int] = {}
    class_of: dict[str, int] = {}
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not isinstance(entry.get("eclass"), str | int):
            raise Error(f"{path}: node {name!r} has no `eclass`")
        class_of[name] = classes.setdefault(str(entry["eclass"]), len(classes))
    for root in roots:
        if str(root) not in classes:
            raise Error(f"{path}: the root e-class {root!r} has no node")
    nodes = [_node(entry, class_of, name, path) for name, entry in entries.items()]
    problem = Problem(nodes, len(classes), tuple(classes[str(root)] for root in roots))
    grounded = problem.grounded(lambda node: True)
    for root in roots:
        if classes[str(root)] not in grounded:
            raise Error(f"{path}: the root e-class {root!r} has no choice without a cycle")
    ops = [str(entry.get("op", "")) for entry in entries.values()]
    return Serialized(problem, list(classes), list(entries), ops)


def _node(entry: Mapping[str, Any], class_of: Mapping[str, int], name: str, path: object) -> Node:
    # The defaults are egraph-serialize's.
    cost, children = entry.get("cost", 1.0), entry.get("children", [])
    if type(cost) not in (int, float) or not 0 <= cost <= math.ldexp(1, 1000):
        raise Error(f"{path}: node {name!r} costs {cost!r}. A cost is a number from 0 to 1e301")
    if not isinstance(children, list):
        raise Error(f"{path}: the children of node {name!r} must be a list of node ids")
    try:
        return Node(class_of[name], tuple(class_of[str(c)] for c in children), float(cost))
    except KeyError as error:
        raise Error(f"{path}: node {name!r} has the child {error}, which is no node's id") from None


def _read_object(path: str | os.PathLike[str]) -> dict[str, Any]:
    data = read_json(path)
    if not isinstance(data, dict):
        raise Error(f"{path}: expected a JSON object, not {type(data).__name__}")
    if isinstance(version := data.get("version"), int) and version > FORMAT_VERSION:
        raise Error(f"{path}: its format is version {version}, which needs a newer eqsat")
    return data
