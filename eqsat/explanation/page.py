"""One self-contained HTML page, with no scripts, that explains a result."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from eqsat.explanation import panels
from eqsat.explanation.dataflow import Drawing, Link, draw, shade
from eqsat.explanation.growth import nodes_made
from eqsat.explanation.markup import Markup, table
from eqsat.explanation.outcome import Figures, Outcome
from eqsat.explanation.steps import NOTE, by_rule, line_ranges, signed, sketch, steps
from eqsat.explanation.values import Values
from eqsat.ir.calling import close
from eqsat.ir.tensor import Tensor
from eqsat.rewrite.egraph import EGraph
from eqsat.schedule.lowering import lower
from eqsat.support.quantities import quantity

_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #0f172a; background: #fff;
       max-width: 1500px; margin: 0 auto; padding: 8px 24px 48px }
h1 { font-size: 22px; overflow-wrap: anywhere } h2 { font-size: 17px; margin: 28px 0 8px }
h3 { font-size: 14px; margin: 4px 0 } p { color: #475569; max-width: 60em; margin: 6px 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 2px 14px 2px 4px; text-align: left; border-bottom: 1px solid #e2e8f0 }
th { position: sticky; top: 0; background: #f8fafc }
.number { text-align: right; white-space: nowrap }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(380px, 1fr)); gap: 20px }
.pair > div { min-width: 0 } .pane { max-height: 75vh; overflow: auto }
.graph { border: 1px solid #e2e8f0; border-radius: 6px; text-align: center }
svg { max-width: 100% } .graph svg { min-width: 320px }
.bar { display: block; height: 11px; min-width: 1px; background: #93c5fd }
summary { cursor: pointer; margin: 8px 0 }
"""
_STEPS_SHOWN = 2000


def page(result: Outcome) -> str:
    egraph, report = result.egraph, result.report
    title = escape(f"{egraph.program.source} @{egraph.program.entry.name}")
    sides = [("Before", report.before), ("After", report.after)]
    values = Values(result)
    classes = values.classes_of(egraph.program) | values.classes_of(result.program)
    links = {x: Link(f"v{c}", len(egraph.classes[c])) for x, c in classes.items()}
    graphs = [
        f'<h3>{label}</h3><div class="pane graph">{drawing.svg}</div>'
        for (label, _), drawing in zip(sides, drawings(result, links))
    ]
    kernels = [_kernels(label, figures, report.cost_unit) for label, figures in sides]
    growth = f"{egraph.node_count:,} e-nodes in {len(egraph.classes):,} classes after "
    growth += f"{len(egraph.growth) - 1} iterations and {quantity(egraph.seconds, 's')}. "
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>eqsat: {title}</title><style>{_STYLE}{panels.STYLE}</style></head><body>
<h1>{title}</h1>
{_figures(result)}
<p>Op by op, each op of the input but the views is a kernel. Each change is from the column before
the optimized one. Below, Before is the input, fused with no rules, and After is optimized.</p>
<h2>Rules behind the result</h2>
{_rules(result)}
<h2>Dataflow</h2>
<p>Ops of one shade run as one kernel. White ones are inputs, free views, or computed once ahead.
Point at an op for its attributes and source line.</p>
<p>{panels.NOTE}</p>
{_pair(graphs)}
<h2>Cost by kernel</h2>
{_pair(kernels)}
<h2>Saturation</h2>
<p>{growth}Stop reason: {egraph.stop_reason.replace("_", " ")}.</p>
{_pair([_growth(egraph.growth), _statistics(egraph)])}
{panels.panels(values, classes.values(), report.cost_unit)}</body></html>
"""


def picture(result: Outcome) -> str:
    """The graphs before and after, side by side, as one SVG file."""
    report, parts, left, height = result.report, [], 0, 0
    sides = zip(("Before", "After"), (report.before, report.after), drawings(result, {}))
    for label, figures, drawing in sides:
        width, count = max(drawing.width, 300), len(figures.kernels)
        caption = f"{label}: {count} kernel{'s' * (count != 1)}, {quantity(figures.flops, 'flop')}"
        middle, inset = left + width // 2, left + (width - drawing.width) // 2
        parts += [
            f'<text x="{middle}" y="24" font-size="14" font-weight="bold">{caption}</text>',
            f'<g transform="translate({inset} 32)">{drawing.shapes}</g>',
        ]
        left, height = left + width + 40, max(height, drawing.height + 32)
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return Drawing(left - 40, height, background + "".join(parts)).svg + "\n"


def drawings(result: Outcome, links: Mapping[Tensor, Link]) -> tuple[Drawing, Drawing]:
    given = result.egraph.program
    before, after, lines = close(given).results, close(result.program).results, given.entry.lines
    return (
        draw(before, lower(before).plan, lines, "Before", links),
        draw(after, result.plan, lines, "After", links),
    )


def _figures(result: Outcome) -> str:
    return _pair(
        table([label, *(f"#{column}" for column in columns)], rows)
        for (label, *columns), *rows in result.report.tables()
    )


def _rules(result: Outcome) -> str:
    found, unit = steps(result), result.report.cost_unit
    if not found:
        return "<p>None: no rule found a cheaper program.</p>"
    uses = (
        (use.rule, len(use.steps), signed(use.change, unit), line_ranges(use.lines, 10))
        for use in by_rule(found)
    )
    each = (
        (
            f.rule,
            line_ranges(step.lines),
            signed(step.change, unit),
            sketch(f.before),
            sketch(f.after),
        )
        for step in found[:_STEPS_SHOWN]
        for f in [step.firing]
    )
    shown = "Every step" if len(found) <= _STEPS_SHOWN else f"The first {_STEPS_SHOWN:,} steps"
    return (
        table(["Rule", "#Uses", "#Change in cost", "Source lines"], uses)
        + f"<p>{escape(NOTE)}</p><details><summary>{shown}</summary>"
        + table(["Rule", "Lines", "#Change in cost", "From", "To"], each)
        + "</details>"
    )


def _kernels(label: str, figures: Figures, unit: str) -> str:
    most = max((kernel.cost for kernel in figures.kernels), default=0)
    rows = (
        (
            Markup(f'<a href="#{label}{k}">k{k}</a>'),
            kernel.kind,
            ", ".join(kernel.writes),
            quantity(kernel.cost, unit),
            _bar(kernel.cost, most, shade(k)),
        )
        for k, kernel in sorted(enumerate(figures.kernels), key=lambda item: -item[1].cost)
    )
    return f"<h3>{label}</h3>" + table(["Kernel", "Kind", "Writes", "#Cost", ""], rows)


def _statistics(egraph: EGraph) -> str:
    matched = [
        (name, s)
        for name, s in egraph.statistics.items()
        if s.matches or s.seconds > egraph.seconds / 100
    ]
    most, made = max((s.seconds for _, s in matched), default=0), nodes_made(egraph)
    rows = (
        (
            name,
            f"{s.matches:,}",
            f"{s.fired:,}",
            f"{made[name]:,}",
            quantity(s.seconds, "s"),
            _bar(s.seconds, most),
        )
        for name, s in sorted(matched, key=lambda item: -item[1].seconds)
    )
    columns = ["Rule", "#Matches", "#Fired", "#New nodes", "#Time", ""]
    return "<h3>Matches and time by rule</h3>" + table(columns, rows)


def _growth(sizes: Sequence[int]) -> str:
    most, last = max(1, *sizes), max(1, len(sizes) - 1)
    points = " ".join(
        f"{60 + 480 * k / last:.1f},{210 - 200 * n / most:.1f}" for k, n in enumerate(sizes)
    )
    return f"""<h3>E-nodes by iteration</h3>
<svg viewBox="0 0 560 235" width="560" font-size="12" fill="#475569" text-anchor="end">
<path d="M60 10V210H540" fill="none" stroke="#94a3b8"/>
<polyline points="{points}" fill="none" stroke="#2563eb" stroke-width="2"/>
<text x="54" y="16">{most:,}</text><text x="54" y="214">0</text>
<text x="64" y="228">0</text><text x="544" y="228">{last}</text></svg>"""


def _bar(value: float, most: float, colour: str = "") -> Markup:
    style = f"width: {100 * value / (most or 1):.0f}px" + f"; background: {colour}" * bool(colour)
    return Markup(f'<span class="bar" style="{style}"></span>')


def _pair(halves: Iterable[str]) -> str:
    return f'<div class="pair">{"".join(f"<div>{half}</div>" for half in halves)}</div>'
