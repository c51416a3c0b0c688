"""The variables that one trip of a loop hands to the next."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Collection
from types import CellType, FrameType, FunctionType
from typing import Any

from eqsat.frontends.bytecode import LoopStatement, standing
from eqsat.frontends.state.values import MISSING

TEST = "<test>"
"""The variable that says whether a loop goes on."""


class Variables:
    """Those of `fori_loop` and its kind, whose types may be promoted to suit every trip."""

    may_promote = True

    def __init__(self, code: list[Any], read_first: Collection[str], **values: Any) -> None:
        self.values = values
        self._code, self.read_first = code, read_first

    def get(self) -> dict[str, Any]:
        return dict(self.values)

    def set(self, values: dict[str, Any]) -> None:
        self.values.update(values)

    def lists(self) -> dict[str, list[Any]]:
        """Those that trips only append to. They are not among the others."""
        return {}

    def roots(self) -> list[Any]:
        """A function, and all else through which a trip can have an effect."""
        return [*self._code, *self.values.values()]


class Locals(Variables):
    may_promote = False

    def __init__(self, frame: FrameType, statement: LoopStatement) -> None:
        super().__init__([], statement.read_first | {TEST})
        self._frame, self._statement = frame, statement

    def get(self) -> dict[str, Any]:
        now, names = self._frame.f_locals, self._statement.live.difference(self.lists())
        return {name: now.get(name, MISSING) for name in sorted(names)} | self.values

    def lists(self) -> dict[str, list[Any]]:
        now, names = self._frame.f_locals, sorted(self._statement.appended)
        return {name: now[name] for name in names if type(now.get(name)) is list}

    def is_innermost(self, frame: FrameType) -> bool:
        listing, at = standing(frame)
        return frame is self._frame and listing.sites_around(at)[-1:] == [self._statement.site]

    def set(self, values: dict[str, Any]) -> None:
        self.values.update({name: values[name] for name in self.values if name in values})
        now = self._frame.f_locals
        # A variable cannot be unbound again, so it is left with a value that nothing accepts.
        bound = {name: x for name, x in values.items() if x is not MISSING or name in now}
        now.update({name: x for name, x in bound.items() if name != TEST})
        if sys.version_info < (3, 13):  # Later, `f_locals` writes through.
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._frame), ctypes.c_int(0))

    def roots(self) -> list[Any]:
        code, now = self._frame.f_code, self._frame.f_locals
        cells = tuple(CellType(now.get(name)) for name in code.co_freevars)
        function = FunctionType(code, self._frame.f_globals, closure=cells)
        names = (self._statement.used & self._statement.live).difference(self.lists())
        return [function, *(now.get(name) for name in names)]
