"""Tells whether a rule has looked at something, or has only passed it on.

A rule that only passes on an element type or a body is proved once for all of them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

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
            return True
        frame = frame.f_back
    return False


@contextmanager
def watching() -> Iterator[None]:
    before, now.is_watching = now.is_watching, True
    try:
        yield
    finally:
        now.is_watching = before
