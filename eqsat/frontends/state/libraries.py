"""What is known of code that is not the user's, and so is not read."""

from __future__ import annotations

import datetime
import functools
import io
import logging
import os
import pickle
import queue
import random
import secrets
import sys
import sysconfig
import time
import uuid
import warnings
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import asdict, astuple, is_dataclass
from operator import attrgetter, methodcaller
from pathlib import Path
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np


class Forwarding:
    """What a trace puts in the place of a module."""

    __slots__ = ("_module_",)


_PARTS: dict[Any, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType | MethodWrapperType: ("__self__",),
    classmethod | staticmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.partial | functools.partialmethod: ("func", "args", "keywords"),
    Forwarding: ("_module_",),
    slice: ("start", "stop", "step"),
}
_SUMMARIES: dict[Any, Callable[[Any], Any]] = {
    set: frozenset,
    bytearray | array: bytes,
    ContextVar: lambda variable: variable.get(None),
}

RANDOM = np.random.RandomState | np.random.Generator | np.random.BitGenerator | random.Random
RANDOM |= np.random.SeedSequence
SOURCES = (Iterator, queue.Queue, queue.SimpleQueue)
READ_ANY_ATTRIBUTE = (getattr, hasattr, vars, attrgetter, methodcaller, asdict, astuple)
SEEDED_BY_THE_SYSTEM = (
    np.random.default_rng,
    np.random.RandomState,
    np.random.PCG64,
    np.random.SeedSequence,
    random.Random,
)
"""When they are given no seed."""
_CALENDARS = (datetime.datetime, datetime.date)
_RECORDS = (dict, list, set, deque, io.IOBase, logging.Logger)
_PURE_PACKAGES = {
    *("abc", "builtins", "cmath", "collections", "copy", "dataclasses", "enum", "eqsat"),
    *("fractions", "functools", "itertools", "math", "numbers", "numpy", "operator", "random"),
    *("scipy", "types", "typing"),
}
_CHANGING = (
    time.time,
    time.time_ns,
    time.perf_counter,
    time.perf_counter_ns,
    time.monotonic,
    time.monotonic_ns,
    os.urandom,
    uuid.uuid4,
    secrets.randbits,
    random.SystemRandom,
)


def package_of(x: Any) -> str:
    """That of a function, class or module. A wrapper takes on the `__module__` of what it wraps."""
    if isinstance(x, FunctionType):
        return str(x.__globals__.get("__name__")).partition(".")[0]
    return str(x.__name__ if isinstance(x, ModuleType) else x.__module__).partition(".")[0]


@functools.cache
def is_library(package: str) -> bool:
    """Whether it comes with Python, or lies in a folder that packages are installed into."""
    module = sys.modules.get(package)
    place = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
    if package in ("eqsat", "numpy", *sys.builtin_module_names):
        return True
    if package == "__main__" or not isinstance(place, str):
        return False
    folder = Path(place).parent
    if folder.name in ("site-packages", "dist-packages"):
        return True
    return folder.is_relative_to(sysconfig.get_path("stdlib")) or any(
        folder.glob(f"{package}-*.dist-info")
    )


def parts_of(x: Any) -> list[Any]:
    """What a wrapper, such as a bound method, holds for good."""
    names = next((names for kind, names in _PARTS.items() if isinstance(x, kind)), ())
    return [getattr(x, name) for name in names]


def summary_of(x: Any) -> Callable[[Any], Any] | None:
    if isinstance(x, RANDOM):
        return None if isinstance(x, random.SystemRandom) else pickle.dumps
    return next((summary for kind, summary in _SUMMARIES.items() if isinstance(x, kind)), None)


def rewind(x: Any, summary: Any) -> None:
    """Put `x` back in the state of which `summary_of` gave this."""
    if isinstance(x, RANDOM):
        earlier = pickle.loads(summary)
        if isinstance(x, np.random.Generator):
            x, earlier = x.bit_generator, earlier.bit_generator
        if isinstance(x, np.random.SeedSequence):
            x.__init__(**earlier.state)  # type: ignore[misc]
        else:
            x.__setstate__(earlier.__getstate__())
    elif isinstance(x, ContextVar):
        x.set(summary)
    elif isinstance(x, set):
        x.clear()
        x.update(summary)
    else:
        x[:] = array(x.typecode, summary) if isinstance(x, array) else summary


def never_repeats(x: Any) -> bool:
    """Whether each use of `x` may give another value, with no state to tell by."""
    if isinstance(x, BuiltinMethodType) and is_among(x.__self__, _CALENDARS):
        return x.__name__ in ("now", "utcnow", "today")
    is_output = isinstance(x, io.IOBase) and (x.closed or not x.readable())
    return is_among(x, _CHANGING) or (
        isinstance(x, (*SOURCES, random.SystemRandom)) and not is_output
    )


def hides_no_state(x: Any) -> bool:
    """For something of a library's: whether a snapshot shows all that using it can change."""
    is_named = isinstance(x, ModuleType | type) or (callable(x) and hasattr(x, "__module__"))
    package = package_of(x if is_named else type(x))
    if package == "None" or is_among(x, (open, input, locals, eval, exec)):
        return package == "None"  # A built-in method, whose object is met too.
    return package.lstrip("_") in _PURE_PACKAGES


def compares_by_value(x: Any) -> bool:
    """Whether another object can take the place of `x` as the key of a dict."""
    kind: Any = type(x)
    return kind.__hash__ is not None and kind.__eq__ is not object.__eq__


def is_library_value(x: Any) -> bool:
    """Such as a path or a fraction. It never changes, though it may fill caches in its fields."""
    return compares_by_value(x) and not is_dataclass(x) and is_library(package_of(type(x)))


def is_opaque(x: Any) -> bool:
    """Whether its attributes are mere bookkeeping, as a jit function's or a mock's are."""
    return (
        package_of(type(x)) in ("eqsat", "unittest") or isinstance(x, RANDOM) or is_library_value(x)
    )


def only_records(x: Any) -> bool:
    return x is logging or x is warnings or isinstance(x, _RECORDS)


def is_among(x: Any, things: tuple[Any, ...]) -> bool:
    return any(x is thing for thing in things)
