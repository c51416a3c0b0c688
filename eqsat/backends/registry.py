"""Finds a back end, in the entry-point group `eqsat.backends` or in a user's file, and calls it."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from eqsat.backends.builtin import Native
from eqsat.backends.protocol import Backend, Job
from eqsat.ir.program import Program
from eqsat.ir.stages import staged
from eqsat.loops.plan import Plan
from eqsat.support import plugins
from eqsat.support.errors import Error
from eqsat.support.files import has_suffix
from eqsat.support.progress import doing

NamedBackend = str | os.PathLike[str] | Backend
"""An installed back end's name, the path of a `.py` file that defines `backend`, or the object."""


def find_backend(backend: NamedBackend) -> Backend:
    found: Any = backend
    if isinstance(backend, str | os.PathLike):
        found = plugins.find("backends", os.fspath(backend), "backend", noun="back end")
    if isinstance(found, type) and issubclass(found, Backend):
        with plugins.blamed_on(found):
            found = found()
    if not isinstance(found, Backend):
        raise Error(f"{backend}: a back end must be an eqsat.backends.Backend")
    return found


def find_emitter(name: NamedBackend) -> Backend:
    """A back end as `find_backend` gives it, or else the one whose `language` this is."""
    installed = plugins.installed("backends")
    if isinstance(name, str) and name not in installed and not has_suffix(name, ".py"):
        for other in installed:
            with suppress(Error):  # A broken plug-in must not hide the rest.
                if (found := find_backend(other)).language == name != "":
                    return found
    return find_backend(name)


@doing("compiling")
def compile_program(
    program: Program,
    plan: Plan,
    backend: NamedBackend,
    threads: int | None,
    check_bounds: bool = False,
) -> Callable[..., Any]:
    method = find_backend(backend).compile
    function: Callable[..., Any] = _call(method, Job(program, plan, threads, check_bounds))
    if not callable(function):
        raise Error(f"{method.__qualname__} must return a function, not {type(function).__name__}")
    return function


def compile_stages(
    program: Program,
    plan_of: Callable[[Program], Plan],
    backend: NamedBackend,
    threads: int | None,
    check_bounds: bool,
) -> Callable[..., Any]:
    """For a program that takes sizes from data."""
    whole = staged(
        program, lambda x: compile_program(x, plan_of(x), backend, threads, check_bounds)
    )
    if type(find_backend(backend)) is not Native:
        return whole
    from eqsat.runtime.function import NativeFunction
    from eqsat.runtime.signature import Signature

    return NativeFunction(Signature.of(whole.function, whole.state), whole.body)


def emit(program: Program, plan: Plan, language: NamedBackend) -> str:
    """The source that a back end runs."""
    method = find_emitter(language).source
    text = _call(method, Job(program, plan))
    if not isinstance(text, str):
        raise Error(f"{method.__qualname__} must return a str, not {type(text).__name__}")
    return text


def _call(method: Callable[[Job], Any], job: Job) -> Any:
    if method.__module__.startswith("eqsat."):  # A fault of ours is not bad input.
        return method(job)
    with plugins.blamed_on(method, unless=(Error, MemoryError)):
        return method(job)
