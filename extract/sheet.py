"""An experiment's CSV file, which a spreadsheet may have saved again."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eqsat import Error

FORMAT_VERSION = 1
Row = dict[str, Any]
SETTINGS = [
    "program",
    "rules",
    "strategy",
    "numerics",
    "cost",
    "extractor",
    "fallback",
    "bind_weights",
    "time_limit",
    "measure_seconds",
]
FIGURES: dict[str, type] = {
    "status": str,
    "error": str,
    "cost_unit": str,
    "input_cost": float,
    "raw_cost": float,
    "final_cost": float,
    "fell_back": bool,
    "optimal": bool,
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
COLUMNS = ["version", "digest", *SETTINGS, *FIGURES]
_NUMBERS = ["version", *(key for key, kind in FIGURES.items() if kind in (int, float))]
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
"""Text that a spreadsheet would run, or that reads like such text with its guarding quote."""


@dataclass
class Sheet:
    """Our rows by digest, and what the user has added, which is written back."""

    rows: dict[str, Row] = field(default_factory=dict)
    added_columns: list[str] = field(default_factory=list)
    added_cells: dict[str, list[str]] = field(default_factory=dict)
    above: list[list[str]] = field(default_factory=list)
    below: list[list[str]] = field(default_factory=list)

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerows([*self.above, COLUMNS + self.added_columns])
        for digest, row in self.rows.items():
            added = self.added_cells.get(digest, [""] * len(self.added_columns))
            writer.writerow([*(_guarded(row[key]) for key in COLUMNS), *added])
        writer.writerows(self.below)
        return text.getvalue()


def read_sheet(path: str | os.PathLike[str]) -> Sheet:
    """It is empty if there is no such file."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig") if os.path.isfile(path) else ""
        return _parse(text) if text.strip() else Sheet()
    except UnicodeDecodeError:
        problem = "it is not UTF-8. Save it as CSV in UTF-8"
    except OSError as error:
        problem = f"{error.strerror}. Correct that"
    except (ValueError, csv.Error) as error:
        problem = f"{error}. Correct that"
    raise Error(f"cannot resume from {path}: {problem}, or name another file")


def _parse(text: str) -> Sheet:
    above, header, records = _around_header(text)
    names = [re.sub(r"[\s_]+", "_", name.strip().lower()) for name in header]
    if missing := [name for name in COLUMNS if name not in names]:
        raise ValueError(f"its header lacks the column {', '.join(missing)}")
    if repeated := [name for name in COLUMNS if names.count(name) > 1]:
        raise ValueError(f"its header has the column {repeated[0]} twice")
    width = max([len(header), *(len(cells) for _, cells in records)])
    header += [""] * (width - len(header))
    ours = [names.index(name) for name in COLUMNS]
    used = {k for cells in [header, *(c for _, c in records)] for k, c in enumerate(cells) if c}
    theirs = sorted(used.difference(ours))
    sheet, results = Sheet(added_columns=[header[k] for k in theirs], above=above), []
    for line, cells in records:
        is_cut = len(cells) <= names.index("status")
        cells += [""] * (width - len(cells))
        row, added = dict(zip(COLUMNS, (cells[k] for k in ours))), [cells[k] for k in theirs]
        digest = row["digest"].strip()
        if not digest:  # A note, a total, or a row that no longer tells which cell it is for.
            sheet.below.append([*row.values(), *added])
        elif is_cut:
            raise ValueError(f"line {line} is not a whole row")
        elif cells != header:
            results.append((line, row | {"digest": digest}))
            sheet.added_cells[digest] = added
    points = _decimal_points([row[key].strip() for _, row in results for key in _NUMBERS])
    for line, row in results:
        try:
            sheet.rows[row["digest"]] = _typed(row, points)
        except ValueError as error:
            raise ValueError(f"line {line} {error}") from None
    return sheet


def _around_header(text: str) -> tuple[list[list[str]], list[str], list[tuple[int, list[str]]]]:
    """The rows above the header, the header, and the rows below it with their line numbers."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        records = [(reader.line_num, cells) for cells in reader if "".join(cells).strip()]
        for k, (_, cells) in enumerate(records):
            if len({cell.strip().lower() for cell in cells}.intersection(COLUMNS)) > 4:
                above = [cells for _, cells in records[:k] if not cells[0].startswith("sep=")]
                return above, cells, records[k + 1 :]
    raise ValueError(f"it has no header of an experiment's results ({', '.join(COLUMNS[:3])}...)")


def _decimal_points(numbers: Iterable[str]) -> Sequence[str]:
    """Those with which the whole file makes sense, or else both."""
    given = set(numbers) - {""}
    return [p for p in ".," if all(_number(text, p) is not None for text in given)] or ".,"


def _number(text: str, point: str) -> int | float | None:
    groups = rf"[{',' if point == '.' else '.'}'\s]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({groups}\d{{3}})+)"
    if not re.fullmatch(rf"\+?(?=.?\d){whole}([{point}]\d*)?([eE][+-]?\d+)?", text):
        return None
    plain = re.sub(groups, "", text).replace(point, ".")
    return int(plain) if plain.isdecimal() else float(plain)


def _typed(cells: dict[str, str], points: Sequence[str]) -> Row:
    row: Row = {key: _unguarded(text) for key, text in cells.items()}
    for key in ("time_limit", "measure_seconds"):
        row[key] = row[key].replace(",", ".") if points == [","] else row[key]
    row["version"] = _figure("version", int, row["version"].strip(), points)
    if row["version"] is None:
        raise ValueError(f"has no version, which is {FORMAT_VERSION} in what this eqsat writes")
    if row["version"] != FORMAT_VERSION:
        raise ValueError(f"has version {row['version']}, and this eqsat reads {FORMAT_VERSION}")
    row |= {key: _figure(key, kind, row[key].strip(), points) for key, kind in FIGURES.items()}
    return row | {"status": row["status"] and row["status"].lower()}


def _figure(key: str, kind: type, text: str, points: Sequence[str]) -> Any:
    if not text or kind is str:
        return text or None
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise ValueError(f"has {text!r} for {key}, where True or False belongs")
        return _TRUTH[text.lower()]
    found = (_number(text, point) for point in points)
    values = {n for n in found if n is not None and (kind is float or n % 1 == 0)}
    if len(values) > 1:
        raise ValueError(f"has {text!r} for {key}, which may be {min(values)} or {max(values)}")
    if not values:
        raise ValueError(f"has {text!r} for {key}, not a {'whole ' * (kind is int)}number")
    return kind(values.pop())


def _guarded(value: object) -> object:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    return f"'{text}" if isinstance(text, str) and _FORMULA.match(text) else value


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
