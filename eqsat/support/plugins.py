"""Finds plug-ins: through entry points, as the built-in ones are found, or in a user's file."""

from __future__ import annotations

import os
import runpy
import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from eqsat.support.errors import Error
from eqsat.support.files import has_suffix


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"eqsat.{group}")}


def run_file(path: str) -> dict[str, Any]:
    """The names that a user's `.py` file defines."""
    if not os.path.isfile(path):
        raise Error(f"{path}: there is no such file")
    try:
        return runpy.run_path(path, run_name=Path(path).stem)
    except (Exception, SystemExit) as error:
        where, problem = author_line(error, path) or path, describe_exception(error)
        raise Error(problem if problem.startswith(path) else f"{where}: {problem}") from error


def find(group: str, name: str, attribute: str) -> Any:
    """An installed plug-in by name, or what a `.py` file calls `attribute`."""
    if has_suffix(name, ".py"):
        names = run_file(name)
        if attribute not in names:
            raise Error(f"{name}: the file must define `{attribute}`")
        return names[attribute]
    if name not in installed(group):
        known = ", ".join(sorted(installed(group)))
        raise Error(f"there is no {attribute} called {name!r}. Use a .py file or one of: {known}")
    return load(group, name)


def load(group: str, name: str) -> Any:
    point = installed(group)[name]
    try:
        return point.load()
    except Exception as error:
        problem = describe_exception(error)
        raise Error(f"the plug-in {name} ({point.value}) did not load: {problem}") from error


def author_line(error: BaseException, filename: str) -> str | None:
    """The last place in `filename` that an exception passed through."""
    if isinstance(error, SyntaxError) and error.filename == filename:
        return f"{filename}:{error.lineno}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
    return f"{filename}:{frames[-1].lineno}" if frames else None


def describe_exception(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
