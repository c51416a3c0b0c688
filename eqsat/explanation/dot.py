"""An e-graph in Graphviz's language: a cluster for each class, with edges to the operands."""

from __future__ import annotations

import textwrap

from eqsat.explanation.outcome import Outcome
from eqsat.explanation.values import Alternative, Values
from eqsat.support.quantities import quantity

_HEADER = """// An e-graph of eqsat. Format version 1.
// A dashed box is a value, and holds its equal forms. Those of the result are filled.
digraph egraph {
  graph [compound=true, ranksep=0.8, fontname="sans-serif", fontsize=10, style="dashed,rounded"]
  node [shape=box, fontname="sans-serif", fontsize=10]
  edge [color="#94a3b8", arrowsize=0.6, fontname="sans-serif", fontsize=8]"""
# Graphviz reads entities and backslashes in any label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n", "\0": " "})


def dot(result: Outcome) -> str:
    values, unit, roots = Values(result), result.report.cost_unit, set(result.egraph.roots)
    clusters, edges = [], []
    for eclass, members in enumerate(result.egraph.classes):
        title = f"v{eclass}: {members[0].head.type}" + ", a result" * (eclass in roots)
        clusters += [f"  subgraph cluster_{eclass} {{", f"    label={_quoted(title)}"]
        for k, form in enumerate(values.alternatives(eclass)):
            fill = ', style=filled, fillcolor="#bfdbfe"' * form.is_chosen
            clusters.append(f"    n{eclass}_{k} [label={_label(form, unit)}{fill}]")
            for position, child in enumerate(children := form.node.children):
                # An edge cannot end at the cluster that it starts in.
                attributes = [f"lhead=cluster_{child}"] * (child != eclass)
                attributes += [f"taillabel={position}"] * (len(children) > 1)
                attributes += ['color="#1d4ed8"'] * form.is_chosen
                edges.append(f"  n{eclass}_{k} -> n{child}_0 [{', '.join(attributes)}]")
        clusters.append("  }")
    return "\n".join([_HEADER, *clusters, *edges, "}\n"])


def _label(form: Alternative, unit: str) -> str:
    cost = "cannot run" if form.cost is None else quantity(form.cost, unit)
    return _quoted(f"{textwrap.fill(form.label, 32)}\n{cost}, from {', '.join(form.origins[:2])}")


def _quoted(text: str) -> str:
    return f'"{text.translate(_ESCAPES)}"'
