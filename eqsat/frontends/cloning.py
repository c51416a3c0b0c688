"""Runs a copy of the user's function, in which some names mean what a trace can follow.

numpy never tells a stand-in of `range(n)`, `np.zeros(n)` or `math.sqrt(x)`. The copy does the
same, but looks its globals up here. The user's own functions and modules stay as they are.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Hashable
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eqsat.arrays.attempts import active_trace, attempt
from eqsat.frontends.bytecode import codes_in, listing_of, standing
from eqsat.frontends.loops.restating import restated
from eqsat.frontends.loops.statements import HOOKS
from eqsat.frontends.state import libraries
from eqsat.frontends.substitutes import array_at, substitute


def cloned(function: Any) -> Any:
    """It is the function itself, where that is a library's or cannot be copied."""
    if type(function) is MethodType:
        return MethodType(cloned(function.__func__), function.__self__)
    if type(function) is functools.partial:
        return functools.partial(cloned(function.func), *function.args, **function.keywords)
    if type(function) is not FunctionType or not _is_users(function):
        return function
    if isinstance(function.__globals__, _Globals) or not _may_be_copied(function.__code__):
        return function
    copies, code = attempt().copies, function.__code__
    if function not in copies:
        cells = [
            CellType() if _has_substitute(cell) and name not in _assigned(code) else cell
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
        ]
        code = restated(code, code.co_filename)
        copy = FunctionType(code, _Globals(function.__globals__), None, None, tuple(cells))
        copies[function] = copy
        for name, new, old in zip(code.co_freevars, cells, function.__closure__ or ()):
            if new is not old:
                new.cell_contents = _in_cell(old.cell_contents, (id(old), name))
                attempt().borrowed_cells.append((old, old.cell_contents))
    copy = copies[function]
    copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return copy


def _is_users(x: Any) -> bool:
    package = libraries.package_of(x)
    return package == attempt().package or not libraries.is_library(package)


@functools.lru_cache(1024)
def _may_be_copied(code: CodeType) -> bool:
    """A store to a global would not reach the real one."""
    return not any(
        op.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        or (op.opname == "LOAD_GLOBAL" and op.argval in ("globals", "eval", "exec"))
        for inner in codes_in(code)
        for op in listing_of(inner).ops
    )


def _assigned(code: CodeType) -> set[str]:
    ops = (op for inner in codes_in(code) for op in listing_of(inner).ops)
    return {op.argval for op in ops if op.opname in ("STORE_DEREF", "DELETE_DEREF")}


def _has_substitute(cell: CellType) -> bool:
    try:
        x = cell.cell_contents
    except ValueError:  # It is empty.
        return False
    is_table = type(x) is np.ndarray and attempt().choices.watches_arrays
    is_known = type(x) is ModuleType and x.__name__.partition(".")[0] in ("numpy", "math", "scipy")
    return is_table or is_known or (type(x) is FunctionType and _is_users(x))


def _in_cell(x: Any, site: Hashable) -> Any:
    if type(x) is np.ndarray:
        return array_at(x, site)
    return _Module(x) if isinstance(x, ModuleType) else cloned(x)


class _Globals(dict[str, Any]):
    """It holds a copy of the real ones, for those who read it as a plain dict."""

    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(real)
        self._real = real

    def __getitem__(self, name: str) -> Any:
        if name in HOOKS:
            return HOOKS[name]
        x = self._real[name] if name in self._real else vars(builtins)[name]
        return _looked_up(x, sys._getframe(1), (id(self._real), name))


class _Module(libraries.Forwarding):
    __slots__ = ()

    def __init__(self, module: ModuleType) -> None:
        object.__setattr__(self, "_module_", module)

    def __getattribute__(self, name: str) -> Any:
        module = object.__getattribute__(self, "_module_")
        if name == "_module_":
            return module
        return _looked_up(getattr(module, name), sys._getframe(1), (id(vars(module)), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module_, name, value)


def _looked_up(x: Any, frame: FrameType, site: Hashable) -> Any:
    """A name is replaced only where it is used at once, so that no substitute is kept."""
    if not isinstance(frame.f_globals, _Globals) or not active_trace.get():
        return x
    if type(x) is np.ndarray:
        return array_at(x, site)
    if type(x) is ModuleType:
        listing, at = standing(frame)
        return _Module(x) if listing.leads_to_attribute(at) else x
    if callable(x):
        listing, at = standing(frame)
        if listing.is_called(at):
            return substitute(x, (frame.f_code, at)) or cloned(x)
    return x
