"""Tells whether a rule has looked at something, or has only passed it on.

A rule that only passes on an element type or a body is proved once for all of them.
"""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import CodeType, FrameType
from typing import Any

from eqsat.ir import compute, scalar
from eqsat.ir.compute import Generic
from eqsat.ir.scalar import Body
from eqsat.ir.tensor import Tensor
from eqsat.proving.paths import explore, now
from eqsat.rewrite.rule import Rule

_BLIND = {
    function.__code__
    for function in (
        type(Tensor).__call__,
        Tensor.require,
        compute.element,
        compute.generic,
        compute.reduction,
        vars(Generic)["expression"].fget,
        Body.__call__,
        vars(Body)["may_fail"].func,
        vars(Body)["combiner"].func,
        scalar.accumulation,
        Rule.apply,
        explore,
    )
}
"""What these give means the same whatever the types and the bodies."""


def is_looking() -> bool:
    """Whether the caller's caller works for a user's code, and may tell it what it sees."""
    frame: FrameType | None = sys._getframe(2) if now.is_watching else None
    while frame and frame.f_code not in _BLIND:
        if not frame.f_globals.get("__name__", "").startswith("eqsat."):
            return not _is_in_a_reason(frame.f_code, frame.f_lasti)
        frame = frame.f_back
    return False


@cache
def _is_in_a_reason(code: CodeType, offset: int) -> bool:
    """Whether this instruction is within the text that a guard gives when it fails."""
    line, last_line, column, last_column = list(code.co_positions())[offset // 2]
    return None not in (line, column) and any(
        (text.lineno, text.col_offset) <= (line, column)
        and (last_line, last_column) <= (text.end_lineno, text.end_col_offset)
        for text in _reasons(code.co_filename)
    )


@cache
def _reasons(filename: str) -> list[Any]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(filename))))
    calls = (n for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name))
    guards = (call for call in calls if ast.unparse(call.func) in ("require", "hunch"))
    return [text for call in guards for text in call.args[1:] if isinstance(text, ast.JoinedStr)]


@contextmanager
def watching() -> Iterator[None]:
    before, now.is_watching = now.is_watching, True
    try:
        yield
    finally:
        now.is_watching = before
