"""Sweeps of programs, rule sets, cost models and extractors, as one row for each cell."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, islice, product
from pathlib import Path
from typing import Any

import eqsat
from eqsat.extraction import (
    Output,
    cost_files,
    example_arguments,
    rewrite_in_order,
    rule_files,
    time_calls,
)

from .sheet import COLUMNS, FIGURES, FORMAT_VERSION, Row, Sheet, read_sheet
from .workers import Workers

STRATEGIES = ("saturation", "ordered", "none")
_TIMED_TOGETHER = 6
_NONE_IF_DYNAMIC = {"flops", "bytes_moved", "temporary_bytes"}
_warn = logging.getLogger("eqsat").warning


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
        for path in self._files():
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    found.update(hashlib.file_digest(file, "sha256").digest())
        return found.hexdigest()[:16]

    def _files(self) -> list[str]:
        named = [*rule_files(self.rules), *cost_files(self.cost), str(self.extractor)]
        return [self.program, *_spec_beside(self.program), *named]

    def _is_answered_by(self, row: Row | None) -> bool:
        """Whether a stored row with this cell's digest will do."""
        if not row or row["status"] != "ok":
            return False
        if self.bind_weights and not _spec_beside(self.program):
            return False
        if any(Path(path).is_fifo() for path in self._files() if os.path.exists(path)):
            return False  # The digest cannot see what a pipe holds.
        empty = {key for key in FIGURES if row[key] is None} - {"error", "cost_unit"}
        if empty >= _NONE_IF_DYNAMIC:
            empty -= _NONE_IF_DYNAMIC
        if not self.measure_seconds:
            empty.discard("measured_seconds")
        if empty:
            _warn(f"eqsat: warning: a row for {self.program} has no {min(empty)}, so it runs again")
        return not empty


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
    already are not run again, and its rows for other cells are kept. A pipe or a device is written
    once, at the end.
    """
    file = Output(output, "CSV") if output else None
    sheet = read_sheet(file.path) if file and not file.is_stream else Sheet()
    rows, digests = sheet.rows, {cell: cell.digest() for cell in cells}
    pending = [c for c, digest in digests.items() if not c._is_answered_by(rows.get(digest))]
    for cell, digest in digests.items():
        if digest in rows:
            rows[digest] |= asdict(cell)

    def save() -> None:
        if file and not file.is_stream:
            file.write(sheet.to_csv())

    save()
    for cell, figures in _outcomes(pending, executor):
        identity = {"version": FORMAT_VERSION, "digest": digests[cell], **asdict(cell)}
        rows[digests[cell]] = row = dict.fromkeys(COLUMNS) | identity | figures
        save()
        if on_row:
            on_row(row)
    if file and file.is_stream:
        file.write(sheet.to_csv())
    return [rows[digests[cell]] for cell in cells]


def _outcomes(cells: Sequence[Cell], executor: Executor | None) -> Iterator[tuple[Cell, Row]]:
    if executor is None:
        try:
            for batch in _batches(cells):
                yield from zip(batch, run_batch(batch))
        finally:
            forget_egraphs()
        return
    lost = yield from _attempt(_batches(cells), executor)
    is_broken = any(isinstance(error, BrokenProcessPool) for error in lost.values())
    if is_broken and isinstance(executor, ProcessPoolExecutor):
        # The pool tells its settings in no other way.
        count, context = (
            getattr(executor, "_max_workers", 1),
            getattr(executor, "_mp_context", None),
        )
        with Workers(count, context) as workers:
            yield from _outcomes([cell for cell in cells if cell in lost], workers)
        return
    # Alone, a cell that kills its worker takes no other with it.
    lost = yield from _attempt(([cell] for cell in lost), executor)
    yield from ((cell, _failure(error)) for cell, error in lost.items())


def _attempt(
    batches: Iterable[list[Cell]], executor: Executor
) -> Generator[tuple[Cell, Row], None, dict[Cell, Exception]]:
    """Yields the outcomes. Returns the cells whose worker died, or could not import us."""
    futures: dict[Future[list[Row]], list[Cell]] = {}
    lost: dict[Cell, Exception] = {}
    try:
        for batch in batches:
            try:
                futures[executor.submit(run_batch, batch)] = batch
            except BrokenProcessPool as error:
                lost |= dict.fromkeys(batch, error)
        for future in as_completed(futures):
            try:
                found = future.result()
            except Exception as error:
                lost |= dict.fromkeys(futures[future], error)
            else:
                yield from zip(futures[future], found)
    finally:
        for future in futures:
            future.cancel()
    return lost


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
        except (Exception, SystemExit) as error:
            row = _failure(error)
        rows.append(row)
    for k, seconds in zip(calls, time_calls(list(calls.values()), cells[0].measure_seconds)):
        rows[k]["measured_seconds"] = seconds
    return rows


def _failure(error: BaseException) -> Row:
    return {"status": "failed", "error": error_text(error)}


def error_text(error: BaseException) -> str:
    kind = "" if isinstance(error, eqsat.Error) else f"{type(error).__name__}: "
    return " ".join(f"{kind}{error}".split())[:2000]


def _optimized(cell: Cell) -> tuple[Row, Callable[[], object] | None]:
    egraph, arguments, rewriting_seconds = saturated(cell)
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


def saturated(cell: Cell) -> tuple[eqsat.EGraph, list[Any], float]:
    """The e-graph, the arguments and the seconds of rewriting, which neighbouring cells share."""
    shared = replace(cell, cost="", extractor="")
    return _prepared(shared, shared.digest())


def forget_egraphs() -> None:
    _prepared.cache_clear()
    _loaded.cache_clear()


@lru_cache(maxsize=1)
def _prepared(cell: Cell, digest: str) -> tuple[eqsat.EGraph, list[Any], float]:
    """The digest keeps a long-lived worker current."""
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
    specs = (os.path.splitext(path)[0] + suffix for suffix in (".json", ".JSON"))
    return list(filter(os.path.isfile, specs))[:1]


def load_case(path: str, *, bind_weights: bool = False) -> tuple[eqsat.Program, list[Any]]:
    """A program and its arguments, which follow the `.json` spec beside it if there is one.

    `bind_weights` makes constants of the arguments from the spec's `weights_from` on.
    """
    program, specs = eqsat.load(path), _spec_beside(path)
    if bind_weights and not specs:
        raise eqsat.Error(
            "--bind-weights needs a spec whose weights_from says which arguments are weights, "
            f"and there is no {os.path.splitext(path)[0]}.json"
        )
    arguments = example_arguments(program, *specs)
    if not bind_weights:
        return program, arguments
    spec = json.loads(Path(specs[0]).read_bytes())
    if "weights_from" not in spec:
        _warn(f"eqsat: warning: {specs[0]} has no weights_from, so --bind-weights binds nothing")
    first = spec.get("weights_from", len(arguments))
    if not isinstance(first, int) or not 0 <= first <= len(arguments):
        raise eqsat.Error(
            f"{specs[0]}: weights_from must be from 0 to {len(arguments)}, not {first!r}"
        )
    return program.bind(dict(enumerate(arguments[first:], first))), arguments[:first]


def read_rows(path: str | os.PathLike[str]) -> list[Row]:
    """The rows of a results file, with figures as numbers. There are none if it does not exist."""
    return list(read_sheet(path).rows.values())
