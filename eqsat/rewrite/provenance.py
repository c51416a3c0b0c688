"""Ties the uses of rules to the lines of the input."""

from __future__ import annotations

from eqsat.rewrite.egraph import EGraph, ENode, Firing

_LINES_INHERITED = 2


def source_lines(egraph: EGraph) -> dict[Firing, list[int]]:
    """The lines of the input's ops that each firing matched, or else of those they came from."""
    lines: dict[ENode, list[int]] = {
        egraph.original[x]: [line]
        for function in egraph.program.functions
        for x, line in function.lines.items()
        if x in egraph.original
    }
    given, found = set(lines), {}
    for firing in egraph.firings:
        nodes = [node for node in firing.matched if node in given] or firing.matched
        touched = list(dict.fromkeys(n for node in nodes for n in lines.get(node, ())))
        found[firing] = sorted(touched)
        for node in firing.made:
            lines.setdefault(node, touched[:_LINES_INHERITED])
    return found
