"""Shows results as tables, and as a plot."""

from __future__ import annotations

import io
import statistics
import textwrap
from collections.abc import Callable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from eqsat.benchmark.artefacts import Compilation
from eqsat.benchmark.contestants import family
from eqsat.benchmark.results import FASTEST, STATED, Entry, Mean, Race, Results
from eqsat.support.plots import Plot
from eqsat.support.quantities import quantity

_NOTE_WIDTH = 200


def tables(results: Results) -> str:
    text = io.StringIO()
    console = Console(file=text, width=240, markup=False, highlight=False, emoji=False)
    console.print(_machine(results))
    for race in results.races:
        console.print()
        console.print(_race_table(race))
        for entry in race.entries:
            if entry.note:
                note = textwrap.shorten(entry.note, _NOTE_WIDTH, placeholder=" ...")
                console.print(f"{entry.contestant}, {entry.status}: {note}", soft_wrap=True)
    if results.of(STATED):
        console.print()
        console.print(_stated_table(results))
    if any(results.means(name) for name in results.ours):
        console.print()
        console.print(_means_table(results))
    if results.gains():
        console.print()
        console.print(_gains_table(results))
    console.print()
    for line in _footnotes(results):
        console.print(line, soft_wrap=True)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _machine(results: Results) -> str:
    line = f"{results.processor}, {results.threads} thread{'s' * (results.threads != 1)}"
    rates = [(r.copy_rate, r.matmul_rate) for r in results.races if r.copy_rate]
    if not rates:
        return line
    copy, matmul = map(statistics.median, zip(*rates))
    return f"{line}: copies at {quantity(copy, 'B/s')}, f32 matmul at {quantity(matmul, 'flop/s')}"


def _table(label: str, columns: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(label, min_width=23)
    for column in columns:
        table.add_column(column, justify="right")
    return table


def _race_table(race: Race) -> Table:
    limit = race.limit()
    share = f"of {limit[1]} rate" if limit else "of limit"
    has_errors = any(entry.error is not None for entry in race.entries)
    columns = ["median", "spread", "speed", share, "compile", "memory", "check"]
    table = _table(race.name, columns + ["error"] * has_errors)
    for entry in race.entries:
        table.add_row(
            entry.contestant,
            quantity(entry.median, "s") if entry.seconds else "",
            f"±{entry.spread:.0%}" if len(entry.seconds) > 1 else "",
            _formatted(race.speedup(entry), _times),
            _formatted(race.share(entry), _percent),
            _compile_time([entry.compilation] if entry.compilation else []),
            quantity(entry.peak_bytes, "B") if entry.peak_bytes else "",
            _check(entry),
            *[_formatted(entry.error, _error)] * has_errors,
        )
    return table


def _stated_table(results: Results) -> Table:
    columns = ["time over expert", "speed", "optimizing", "temporaries", "check", "error"]
    table = _table(f"eqsat {STATED}", ["numerics", "median", *columns])
    for race, entry in results.of(STATED):
        table.add_row(
            race.name,
            race.numerics,
            quantity(entry.median, "s") if entry.seconds else "",
            _formatted(race.over_expert(entry), _times),
            _formatted(race.speedup(entry), _times),
            _formatted(entry.optimize_seconds, "{:.2f} s".format),
            quantity(entry.plan["temporary_bytes"], "B") if entry.plan else "",
            _check(entry),
            _formatted(entry.error, _error),
        )
    return table


def _gains_table(results: Results) -> Table:
    means = results.gains()
    table = _table("optimized over as written", list(means))
    for race in results.races:
        table.add_row(race.name, *(_formatted(race.gain(peer), _times) for peer in means))
    table.add_row("geometric mean", *(_times(mean.value) for mean in means.values()))
    return table


def _means_table(results: Results) -> Table:
    means = [results.means(name) for name in results.averaged]
    table = _table("geometric mean", results.averaged)

    def cell(mean: Mean | None, form: Callable[[float], str]) -> str:
        if not mean:
            return ""
        return f"{form(mean.value)} (least {form(mean.least)}, of {mean.cases})"

    for peer in (FASTEST, *results.peers):
        table.add_row(f"speed over {peer}", *(cell(m.get(peer), _times) for m in means))
    table.add_row("share of the limit", *(cell(m.get("limit"), _percent) for m in means))
    return table


def _footnotes(results: Results) -> Iterator[str]:
    totals = []
    for name in dict.fromkeys(e.contestant for e in results.entries if e.compilation):
        compilations = [e.compilation for _, e in results.of(name) if e.compilation]
        totals.append(f"{name} {_compile_time(compilations)} for {len(compilations)}")
    if totals and len(results.races) > 1:
        yield f"Compile time in all: {', '.join(totals)}."
    yield "Speed is over the fastest peer that is right. Memory is the whole process's."
    if any(entry.error is not None for entry in results.entries):
        yield "Error is against numpy in f64, as a share of the largest expected magnitude."
    if any(e.compilation and e.compilation.earlier for e in results.entries):
        yield "* Compiled and timed by an earlier run; --recompile does it again."
    if results.not_installed:
        yield f"Skipped, as not installed: {', '.join(results.not_installed)}."


def _formatted(value: float | None, form: Callable[[float], str]) -> str:
    return "" if value is None else form(value)


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"1/{1 / ratio:.0f}"


def _check(entry: Entry) -> str:
    return entry.status if entry.is_right else entry.status.upper()


def _error(share: float) -> str:
    return f"{share:.1e}" if share else "0"


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _compile_time(compilations: Sequence[Compilation]) -> str:
    if not compilations:
        return ""
    seconds = sum(c.seconds for c in compilations)
    return f"{seconds:.2f} s" + "*" * any(c.earlier for c in compilations)


def plot(results: Results, image: Plot) -> None:
    """A row for each case, and in it a mark for each contestant's speed over the fastest peer."""
    figure = image.figure
    axes = figure.subplots()
    figure.set_size_inches(9, 1.8 + 0.5 * len(results.races))
    names = [*results.ours, *results.peers]
    for k, name in enumerate(names):
        marks = [
            (row + 0.7 * ((k + 0.5) / len(names) - 0.5), speed, speed * entry.spread)
            for row, race in enumerate(results.races)
            if (entry := _shown(race, name)) and (speed := race.speedup(entry))
        ]
        if marks:
            rows, speeds, spreads = zip(*marks)
            shape = "D" if family(name) == "eqsat" else "o"
            axes.errorbar(speeds, rows, xerr=spreads, fmt=shape, markersize=5, label=name)
    for row in range(0, len(results.races), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="0.4", linewidth=0.8, zorder=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}x" if x >= 1 else f"1/{1 / x:g}")
    axes.set_yticks(range(len(results.races)), [Plot.literal(r.name) for r in results.races])
    axes.set_ylim(len(results.races) - 0.5, -0.5)
    axes.set_xlabel("speed over the fastest peer (further right is faster)")
    axes.set_title(_machine(results), fontsize="medium")
    if axes.containers:
        figure.legend(loc="outside lower center", ncols=min(len(names), 5), frameon=False)
    image.save(dpi=150)


def _shown(race: Race, name: str) -> Entry | None:
    return race.best(name) or race.entry(name)
