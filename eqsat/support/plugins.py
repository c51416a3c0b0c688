"""Finds plug-ins: through entry points, as the built-in ones are found, or in a user's file."""

from __future__ import annotations

import inspect
import os
import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from eqsat.support.errors import Error
from eqsat.support.files import has_suffix


@cache
def _every_entry_point() -> Any:
    """One scan serves every group, since each reads every installed package."""
    return entry_points()


@cache
def installed(group: str) -> dict[str, EntryPoint]:
    return {point.name: point for point in _every_entry_point().select(group=f"eqsat.{group}")}


def run_file(path: str) -> dict[str, Any]:
    """The names that a user's `.py` file defines."""
    if not os.path.isfile(path):
        raise Error(f"{path}: there is no such file")
    try:
        return runpy.run_path(path, run_name=Path(path).stem)
    except (Exception, SystemExit) as error:
        where, problem = author_line(error, path) or path, describe_exception(error)
        raise Error(problem if problem.startswith(path) else f"{where}: {problem}") from error


def find(group: str, name: str, attribute: str, *, noun: str = "") -> Any:
    """An installed plug-in by name, or what a `.py` file calls `attribute`."""
    if has_suffix(name, ".py"):
        names = run_file(name)
        if attribute not in names:
            raise Error(f"{name}: the file must define `{attribute}`")
        return names[attribute]
    if name not in installed(group):
        known = ", ".join(sorted(installed(group)))
        noun = noun or attribute
        raise Error(f"there is no {noun} called {name!r}. Use a .py file or one of: {known}")
    return load(group, name)


def load(group: str, name: str) -> Any:
    if (point := installed(group).get(name)) is None:
        raise Error(f"no entry point {name} is installed in eqsat.{group}. Install eqsat again")
    try:
        return point.load()
    except Exception as error:
        problem = describe_exception(error)
        raise Error(f"the plug-in {name} ({point.value}) did not load: {problem}") from error


@contextmanager
def blamed_on(
    function: Callable[..., Any], unless: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Turn what a user's function or class raises into an `Error` that names its line."""
    try:
        yield
    except unless:
        raise
    except Exception as error:
        own = function.__init__ if inspect.isclass(function) else function
        code = getattr(own, "__code__", None)
        where = getattr(function, "__qualname__", type(function).__name__)
        if code:
            start = f"{code.co_filename}:{code.co_firstlineno}"
            where = f"{author_line(error, code.co_filename) or start}: {code.co_name}"
        raise Error(f"{where}: {describe_exception(error)}") from error


def author_line(error: BaseException, filename: str) -> str | None:
    """The last place in `filename` that an exception passed through."""
    if isinstance(error, SyntaxError) and error.filename == filename:
        return f"{filename}:{error.lineno}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
    return f"{filename}:{frames[-1].lineno}" if frames else None


def describe_exception(error: BaseException) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
