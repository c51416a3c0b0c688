"""Tables and plots of an experiment's rows and fronts."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from eqsat import Error
from eqsat.extraction import Plot

from .fronts import Front
from .sheet import Row

_AXES = ("rules", "strategy", "numerics", "cost", "extractor")


def _labeller(rows: Sequence[Row]) -> Callable[[Row], str]:
    """Names a row by the settings that vary."""
    varying = [axis for axis in _AXES if len({row[axis] for row in rows}) > 1] or ["cost"]
    return lambda row: " ".join(str(row[axis]) for axis in varying)


def table(rows: Sequence[Row]) -> str:
    """Markdown, with a line for each program: measured milliseconds, or else the final cost."""
    label, programs = _labeller(rows), _names(row["program"] for row in rows)
    is_timed = any(row["measured_seconds"] for row in rows)
    cells = {}
    for row in rows:
        seconds = row["measured_seconds"]
        value = seconds and seconds * 1e3 if is_timed else row["final_cost"]
        shown = "" if value is None else f"{value:.4g}"
        cells[row["program"], label(row)] = shown if row["status"] == "ok" else "failed"
    labels = list(dict.fromkeys(map(label, rows)))
    lines = [["Measured ms" if is_timed else "Final cost", *labels]]
    for program, name in programs.items():
        lines.append([name, *(cells.get((program, column), "") for column in labels)])
    return _markdown(lines)


def front_table(fronts: Sequence[Front]) -> str:
    """Markdown, with a line for each point. The fronts are of the same costs, and none failed."""
    names, label = _names(front.cell.program for front in fronts), _front_labeller(fronts)
    lines = [["Pareto front", *_axis_names(fronts[0]), "Kernels", "Temporary bytes", "Measured ms"]]
    for front in fronts:
        name = f"{names[front.cell.program]} {label(front)}".strip()
        for costs, kernels, memory, seconds in front.points:
            figures = [*(f"{cost:.4g}" for cost in costs), str(kernels)]
            figures += [
                "" if memory is None else str(memory),
                f"{seconds * 1e3:.4g}" if seconds else "",
            ]
            lines.append([name, *figures])
    return _markdown(lines)


def _names(programs: Iterable[str]) -> dict[str, str]:
    """Each program's stem, or its path where two have the same."""
    stems = {program: Path(program).stem for program in programs}
    return stems if len(set(stems.values())) == len(stems) else {path: path for path in stems}


def _front_labeller(fronts: Sequence[Front]) -> Callable[[Front], str]:
    label = _labeller([asdict(front.cell) for front in fronts])
    return lambda front: label(asdict(front.cell))


def _axis_names(front: Front) -> list[str]:
    return [f"{cost}, {unit}" if unit else cost for cost, unit in zip(front.costs, front.units)]


def _markdown(lines: list[list[str]]) -> str:
    lines = [[text.replace("|", r"\|") for text in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def plot(
    rows: Sequence[Row], path: str | os.PathLike[str] | Plot, fronts: Sequence[Front] = ()
) -> None:
    """Predicted against measured time, time against peak memory, and each program's fronts.

    The suffix sets the format.
    """
    timed = [row for row in rows if row["measured_seconds"]]
    fronts = [front for front in fronts if front.points]
    programs = _names(front.cell.program for front in fronts)
    if not (count := 2 * bool(timed) + len(programs)):
        raise Error("there is nothing to plot: no cell has a measured time")
    image = path if isinstance(path, Plot) else Plot(path)
    across = min(count, max(2, math.isqrt(count)))
    down = -(-count // across)
    image.figure.set_size_inches(6 * across, 5.5 * down)
    panels = (image.figure.add_subplot(down, across, k + 1) for k in range(count))
    if timed:
        _plot_predictions(next(panels), [row for row in timed if row["cost_unit"] == "s"])
        _plot_memory(next(panels), [row for row in timed if row["temporary_bytes"] is not None])
    for (program, name), axes in zip(programs.items(), panels):
        _plot_fronts(axes, name, [front for front in fronts if front.cell.program == program])
    image.save()


def _grouped(rows: Sequence[Row], key: Callable[[Row], str]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _plot_predictions(axes: Any, rows: Sequence[Row]) -> None:
    axes.set(title="Cost models in seconds", xlabel="measured, s", ylabel="predicted, s")
    for cost, group in _grouped(rows, lambda row: Plot.literal(str(row["cost"]))).items():
        measured = [row["measured_seconds"] for row in group]
        axes.loglog(measured, [row["final_cost"] for row in group], "o", alpha=0.7, label=cost)
    if rows:
        ends = [f(row["measured_seconds"] for row in rows) for f in (min, max)]
        axes.plot(ends, ends, color="grey", linewidth=1, label="exact")
        axes.legend()


def _plot_memory(axes: Any, rows: Sequence[Row]) -> None:
    """Programs differ by orders of magnitude, so each is shown against its own fastest plan."""
    axes.set(title="Time and memory", xlabel="peak temporaries, bytes")
    axes.set(ylabel="time over the program's fastest")
    axes.set_xscale("symlog", linthresh=1024)
    fastest = {
        program: min(row["measured_seconds"] for row in group)
        for program, group in _grouped(rows, lambda row: row["program"]).items()
    }
    for label, group in _grouped(rows, _labeller(rows)).items():
        slowdown = [row["measured_seconds"] / fastest[row["program"]] for row in group]
        memory = [row["temporary_bytes"] for row in group]
        axes.plot(memory, slowdown, "o", alpha=0.7, label=Plot.literal(label))
    if rows:
        axes.legend(fontsize="small")


def _plot_fronts(axes: Any, name: str, fronts: Sequence[Front]) -> None:
    """Steps, since nothing was found between two points. Each says how long it really took."""
    x, y = map(Plot.literal, _axis_names(fronts[0]))
    axes.set(title=f"Pareto front of {Plot.literal(name)}", xlabel=x, ylabel=y)
    axes.margins(0.12)
    label = _front_labeller(fronts)
    for front in fronts:
        costs = zip(*(point.costs for point in front.points))
        axes.step(*costs, "o-", where="post", alpha=0.7, label=Plot.literal(label(front)))
        for point in front.points:
            if point.measured_seconds:
                text = f"{point.measured_seconds * 1e3:.3g} ms"
                axes.annotate(text, point.costs, (4, 4), textcoords="offset points", size="small")
    if len(fronts) > 1:
        axes.legend(fontsize="small")
