"""Sweeps of programs, rule sets, cost models and extractors, as one row for each cell."""

from __future__ import annotations

import csv
import hashlib
import io
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache, partial
from itertools import groupby, islice, product
from pathlib import Path
from typing import Any

import eqsat
from eqsat.extraction import example_arguments, rewrite_in_order, time_calls, write_atomically

FORMAT_VERSION = 1
STRATEGIES = ("saturation", "ordered", "none")
_TIMED_TOGETHER = 6
Row = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """One setting. It holds only names and paths, so any process that sees the files can run it."""

    program: str
    rules: str = "default"
    strategy: str = "saturation"
    numerics: str = "strict"
    cost: str = "roofline"
    extractor: str = "auto"
    fallback: bool = True
    bind_weights: bool = False
    time_limit: float = 60.0
    measure_seconds: float = 0.3

    def digest(self) -> str:
        """It changes with the settings, with any file that they name, and with eqsat's version."""
        found = hashlib.sha256(f"{eqsat.__version__} {self}".encode())
        words = re.split(r"[,+*:]", f"{self.rules},{self.cost},{self.extractor}")
        for path in [self.program, *_spec_beside(self.program), *map(str.strip, words)]:
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    found.update(hashlib.file_digest(file, "sha256").digest())
        return found.hexdigest()[:16]


def _is_true(text: str) -> bool:
    return text.lower() == "true"


_FIGURES: dict[str, Callable[[str], Any]] = {
    "status": str,
    "error": str,
    "cost_unit": str,
    "input_cost": float,
    "raw_cost": float,
    "final_cost": float,
    "fell_back": _is_true,
    "optimal": _is_true,
    "kernels": int,
    "flops": int,
    "bytes_moved": int,
    "temporary_bytes": int,
    "stop_reason": str,
    "nodes": int,
    "rewriting_seconds": float,
    "extraction_seconds": float,
    "measured_seconds": float,
}
COLUMNS = ["version", "digest", *(field.name for field in fields(Cell)), *_FIGURES]


def grid(
    programs: Iterable[str | os.PathLike[str]],
    rules: Sequence[str] = ("default",),
    costs: Sequence[str] = ("roofline",),
    extractors: Sequence[str] = ("auto",),
    strategies: Sequence[str] = ("saturation",),
    numerics: Sequence[str] = ("strict",),
    **settings: Any,
) -> list[Cell]:
    """Every combination, with those of one e-graph together. `settings` go to each `Cell`."""
    axes = [programs, rules, strategies, numerics, costs, extractors]
    listed: list[Any] = [[a] if isinstance(a, str | os.PathLike) else a for a in axes]
    cells = [Cell(os.fspath(path), *names, **settings) for path, *names in product(*listed)]
    return list(dict.fromkeys(cells))


def run(
    cells: Sequence[Cell],
    output: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    on_row: Callable[[Row], None] | None = None,
) -> list[Row]:
    """A row for each cell, in order. A cell that fails gets a row that says why.

    `output` is a CSV file, which is replaced whole as each cell ends. Cells that succeeded in it
    already are not run again, and its rows for other cells are kept.
    """
    rows = {row["digest"]: row for row in read_rows(output)} if output else {}
    digests = {cell: cell.digest() for cell in cells}
    pending = [c for c, digest in digests.items() if rows.get(digest, {}).get("status") != "ok"]

    def save() -> None:
        if output:
            write_atomically(output, _as_csv(rows.values()))

    save()  # A path that cannot be written should fail before the work, not after it.
    for cell, figures in _outcomes(pending, executor):
        identity = {"version": FORMAT_VERSION, "digest": digests[cell], **asdict(cell)}
        rows[digests[cell]] = row = dict.fromkeys(COLUMNS) | identity | figures
        save()
        if on_row:
            on_row(row)
    return [rows[digests[cell]] | asdict(cell) for cell in cells]


def _outcomes(cells: Sequence[Cell], executor: Executor | None) -> Iterator[tuple[Cell, Row]]:
    if executor is None:
        try:
            for batch in _batches(cells):
                yield from zip(batch, run_batch(batch))
        finally:
            _prepared.cache_clear()
            _loaded.cache_clear()
        return
    futures = {executor.submit(run_batch, batch): batch for batch in _batches(cells)}
    try:
        for future in as_completed(futures):
            try:
                found = future.result()
            except Exception as error:  # The worker died, or could not import us.
                found = [_failure(error)] * len(futures[future])
            yield from zip(futures[future], found)
    finally:
        for future in futures:
            future.cancel()


def _batches(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    """Cells of one program that are timed go together, since a machine's speed drifts."""
    for (_, is_timed), group in groupby(cells, lambda c: (c.program, c.measure_seconds > 0)):
        while batch := list(islice(group, _TIMED_TOGETHER if is_timed else 1)):
            yield batch


def run_batch(cells: Sequence[Cell]) -> list[Row]:
    """Each cell's figures, or its error."""
    rows, calls = [], {}
    for k, cell in enumerate(cells):
        try:
            row, call = _optimized(cell)
            if call:
                call()
                calls[k] = call
        except Exception as error:
            row = _failure(error)
        rows.append(row)
    for k, seconds in zip(calls, time_calls(list(calls.values()), cells[0].measure_seconds)):
        rows[k]["measured_seconds"] = seconds
    return rows


def _failure(error: Exception) -> Row:
    kind = "" if isinstance(error, eqsat.Error) else f"{type(error).__name__}: "
    return {"status": "failed", "error": " ".join(f"{kind}{error}".split())[:2000]}


def _optimized(cell: Cell) -> tuple[Row, Callable[[], object] | None]:
    shared = replace(cell, cost="", extractor="")
    egraph, arguments, rewriting_seconds = _prepared(shared, shared.digest())
    result = eqsat.extract(
        egraph, cell.cost, cell.extractor, time_limit=cell.time_limit, fallback=cell.fallback
    )
    report = result.report
    row = {
        "status": "ok",
        "cost_unit": report.cost_unit or None,
        "input_cost": report.before.cost,
        "raw_cost": report.extracted_cost,
        "final_cost": report.after.cost,
        "fell_back": report.fell_back,
        "optimal": report.optimal,
        "kernels": len(report.after.kernels),
        "flops": report.after.flops,
        "bytes_moved": report.after.bytes_moved,
        "temporary_bytes": report.after.temporary_bytes,
        "stop_reason": report.stop_reason,
        "nodes": report.nodes,
        "rewriting_seconds": rewriting_seconds,
        "extraction_seconds": report.extraction_seconds,
    }
    return row, partial(result.compile(), *arguments) if cell.measure_seconds else None


@lru_cache(maxsize=1)
def _prepared(cell: Cell, digest: str) -> tuple[eqsat.EGraph, list[Any], float]:
    """The e-graph, which neighbouring cells share. The digest keeps a long-lived worker current."""
    if cell.strategy not in STRATEGIES:
        raise eqsat.Error(f"the strategy is one of {', '.join(STRATEGIES)}, not {cell.strategy!r}")
    source = replace(cell, rules="", strategy="", numerics="")
    program, arguments = _loaded(source, source.digest())
    started = time.monotonic()
    if cell.strategy == "ordered":
        program = rewrite_in_order(program, cell.rules, cell.numerics)
    rules = cell.rules if cell.strategy == "saturation" else "none"
    egraph = eqsat.saturate(program, rules, cell.numerics, time_limit=cell.time_limit)
    return egraph, arguments, time.monotonic() - started


@lru_cache(maxsize=1)
def _loaded(cell: Cell, digest: str) -> tuple[eqsat.Program, list[Any]]:
    if cell.measure_seconds or cell.bind_weights:
        return load_case(cell.program, bind_weights=cell.bind_weights)
    return eqsat.load(cell.program), []


def _spec_beside(path: str) -> list[str]:
    spec = os.path.splitext(path)[0] + ".json"
    return [spec] * os.path.isfile(spec)


def load_case(path: str, *, bind_weights: bool = False) -> tuple[eqsat.Program, list[Any]]:
    """A program and its arguments, which follow the `.json` spec beside it if there is one.

    `bind_weights` makes constants of the arguments from the spec's `weights_from` on.
    """
    program, specs = eqsat.load(path), _spec_beside(path)
    arguments = example_arguments(program, *specs)
    if bind_weights and specs:
        first = json.loads(Path(specs[0]).read_bytes()).get("weights_from", len(arguments))
        if not isinstance(first, int) or not 0 <= first <= len(arguments):
            raise eqsat.Error(
                f"{specs[0]}: weights_from must be from 0 to {len(arguments)}, not {first!r}"
            )
        return program.bind(dict(enumerate(arguments[first:], first))), arguments[:first]
    return program, arguments


def read_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows of a results file, with figures as numbers. There are none if it does not exist."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig") if Path(path).is_file() else ""
        reader = csv.DictReader(io.StringIO(text))
        if text.strip() and reader.fieldnames != COLUMNS:
            raise ValueError("its first line is not the header that this version of eqsat writes")
        return [_typed(row, reader.line_num) for row in reader if any(row.values())]
    except (OSError, ValueError, csv.Error) as error:
        raise eqsat.Error(f"cannot resume from {path}: {error}. Name another file") from None


def _typed(row: dict[str, str], line: int) -> Row:
    if None in row or None in row.values() or row["version"] != str(FORMAT_VERSION):
        raise ValueError(f"line {line} is not a whole row of version {FORMAT_VERSION}")
    typed: Row = {**row, "version": FORMAT_VERSION}
    for key, parse in _FIGURES.items():
        try:
            typed[key] = parse(row[key]) if row[key] else None
        except ValueError:
            raise ValueError(f"line {line} has {row[key]!r} for {key}") from None
    return typed


def _as_csv(rows: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
