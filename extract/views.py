"""Tables and plots of an experiment's rows."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from eqsat import Error
from eqsat.extraction import Plot

from .sheet import Row

_AXES = ("rules", "strategy", "numerics", "cost", "extractor")


def _labeller(rows: Sequence[Row]) -> Callable[[Row], str]:
    """Names a row by the settings that vary."""
    varying = [axis for axis in _AXES if len({row[axis] for row in rows}) > 1] or ["cost"]
    return lambda row: " ".join(str(row[axis]) for axis in varying)


def table(rows: Sequence[Row]) -> str:
    """Markdown, with a line for each program: measured milliseconds, or else the final cost."""
    label, programs = _labeller(rows), dict.fromkeys(row["program"] for row in rows)
    is_timed = any(row["measured_seconds"] for row in rows)
    cells = {}
    for row in rows:
        seconds = row["measured_seconds"]
        value = seconds and seconds * 1e3 if is_timed else row["final_cost"]
        shown = "" if value is None else f"{value:.4g}"
        cells[row["program"], label(row)] = shown if row["status"] == "ok" else "failed"
    labels = list(dict.fromkeys(map(label, rows)))
    stems_differ = len({Path(program).stem for program in programs}) == len(programs)
    lines = [["Measured ms" if is_timed else "Final cost", *labels]]
    for program in programs:
        name = Path(program).stem if stems_differ else program
        lines.append([name, *(cells.get((program, column), "") for column in labels)])
    lines = [[text.replace("|", r"\|") for text in line] for line in lines]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def plot(rows: Sequence[Row], path: str | os.PathLike[str] | Plot) -> None:
    """Predicted against measured time, and time against peak memory. The suffix sets the format."""
    timed = [row for row in rows if row["measured_seconds"]]
    if not timed:
        raise Error("there is nothing to plot: no cell has a measured time")
    image = path if isinstance(path, Plot) else Plot(path)
    image.figure.set_size_inches(12, 5.5)
    left, right = image.figure.subplots(1, 2)
    _plot_predictions(left, [row for row in timed if row["cost_unit"] == "s"])
    _plot_memory(right, [row for row in timed if row["temporary_bytes"] is not None])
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
