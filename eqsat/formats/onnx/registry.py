"""The table of ONNX ops.

An op is a function. It takes the node's inputs by position, with None for one that is left out, and
its attributes by name. Where ONNX has made an input of an attribute, one parameter takes either.
An attribute that it does not name is refused. It may also take `node`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from eqsat.support.errors import Error

F = TypeVar("F", bound=Callable[..., Any])

STANDARD, MICROSOFT, ML = "", "com.microsoft", "ai.onnx.ml"
OPS: dict[tuple[str, str], Callable[..., Any]] = {}
"""By domain and name."""


class MustUnroll(Error):
    """The loop around it cannot carry a value."""


class Node(NamedTuple):
    version: int
    """The opset of its domain."""
    outputs: int


def op(*names: str, domain: str = STANDARD) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPS.update({(domain, name): function for name in names})
        return function

    return register


def microsoft(*names: str) -> Callable[[F], F]:
    return op(*names, domain=MICROSOFT)
