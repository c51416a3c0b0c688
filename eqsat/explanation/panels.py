"""The page's panel for each value. A link to one shows it, by `:target`, so no script is needed."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from eqsat.explanation.markup import Markup, table
from eqsat.explanation.steps import signed
from eqsat.explanation.values import Alternative, Values
from eqsat.support.quantities import quantity

STYLE = """
.value, #closed { display: none }
.value:target { display: block; position: fixed; z-index: 1; left: 0; right: 0; bottom: 0;
                padding: 8px 24px 16px; background: #fff; box-shadow: 0 -2px 12px #0004 }
.value .pane { max-height: 32vh } .value table { width: 100% } .value h3 a { float: right }
.value td:first-child { overflow-wrap: anywhere } .value td a { white-space: nowrap }
body:has(.value:target) { padding-bottom: 45vh }
svg a:is(:hover, :focus) > rect:first-of-type { stroke: #1d4ed8; stroke-width: 3 }
"""
NOTE = (
    "Click an op for the equal forms of its value; the number in its corner counts them. Each is "
    "priced as a kernel of its own. Its change is the result's change in cost with that form, "
    "counting the operands that it adds or frees, but not fusion."
)
_MOST_FORMS = 12
_MOST_ROWS = 20_000
"""Values that are not drawn get panels until there are so many rows, nearest first."""
_MOST_OPERANDS = 8
_COLUMNS = ["Form", "Operands", "#Cost alone", "#Change in the result", "Made by"]


def panels(values: Values, drawn: Iterable[int], unit: str) -> str:
    listed, rows = dict[int, list[Alternative]](), 0
    queue = list(dict.fromkeys(drawn))
    wanted = len(queue)
    for eclass in queue:
        if eclass not in listed and (len(listed) < wanted or rows < _MOST_ROWS):
            listed[eclass] = forms = values.alternatives(eclass)[:_MOST_FORMS]
            rows += len(forms)
            queue += [child for form in forms for child in form.node.children[:_MOST_OPERANDS]]

    def operand(eclass: int) -> str:
        text = escape(f"v{eclass} {values.caption(eclass)[:24]}")
        return f'<a href="#v{eclass}">{text}</a>' if eclass in listed else text

    def row(form: Alternative) -> list[str]:
        children = form.node.children
        operands = [
            *map(operand, children[:_MOST_OPERANDS]),
            *"…" * (len(children) > _MOST_OPERANDS),
        ]
        cost = "" if form.cost is None else quantity(form.cost, unit)
        origins = ", ".join(form.origins)
        return [form.label, Markup(", ".join(operands)), cost, _change(form, unit), origins]

    def panel(eclass: int, forms: list[Alternative]) -> str:
        count = len(values.egraph.classes[eclass])
        title = f"v{eclass}: {forms[0].node.head.type}, {count:,} form{'s' * (count > 1)}"
        title += f", of which these are the {len(forms)} cheapest" * (count > len(forms))
        return (
            f'<div class="value" id="v{eclass}"><h3>{escape(title)}<a href="#closed">Close</a></h3>'
            f"{table(_COLUMNS, map(row, forms))}</div>\n"
        )

    return '<span id="closed"></span>' + "".join(map(panel, listed, listed.values()))


def _change(form: Alternative, unit: str) -> str:
    if form.is_chosen:
        return Markup("<strong>chosen</strong>")
    if form.change is None:
        return "cannot run" if form.cost is None else "needs this value"
    return signed(form.change, unit)
