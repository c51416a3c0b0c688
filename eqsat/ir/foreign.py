"""Op classes that a user derives, which only the reference interpreter can run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from eqsat.ir.movement import View
from eqsat.ir.tensor import Tensor, walk
from eqsat.support.errors import Error


def is_foreign(x: Tensor) -> bool:
    """Whether nothing says how to compute `x` in loops. A view's `source_index` does say."""
    return _is_foreign(type(x))


@lru_cache(256)
def _is_foreign(op: type[Tensor]) -> bool:
    base: Any = next(c for c in op.__mro__ if c.__module__.startswith("eqsat."))
    if base is View and issubclass(op, View):
        return op.source_index is View.source_index
    return base is not op and (base is Tensor or base.evaluate is not op.evaluate)


def why_unusable(x: Tensor) -> str:
    return (
        f"{type(x).__name__} is not one of eqsat's ops, so it cannot be priced, compiled or "
        "written. Build it from the ops of eqsat.dsl, or add a rule that rewrites it to them"
    )


def require_no_foreign_ops(roots: Sequence[Tensor]) -> None:
    for x in walk(roots):
        if is_foreign(x):
            raise Error(why_unusable(x))
