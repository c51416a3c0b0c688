"""The values that a graph's symbolic sizes take in one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

Resolve = Callable[[Any], Any]
"""Gives the number for a symbolic one, and any other value as it is."""
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Symbols:
    def __init__(self, traced_inputs: Sequence[Any]) -> None:
        self._places = {
            n.node.expr: (k, position)
            for k, x in enumerate(traced_inputs)
            for position, n in enumerate(_numbers(x))
            if isinstance(n, SYMBOLIC) and n.node.expr.is_Symbol
        }

    def resolver(self, args: Sequence[Any]) -> Resolve:
        def resolve(n: Any) -> Any:
            if not isinstance(n, SYMBOLIC):
                return n
            expression = n.node.expr
            places = ((symbol, *self._places[symbol]) for symbol in expression.free_symbols)
            values = frozenset((symbol, _numbers(args[k])[at]) for symbol, k, at in places)
            return n.node.pytype(_evaluate(expression, values))

        return resolve


def _numbers(x: Any) -> tuple[Any, ...]:
    return (*x.shape, *x.stride(), x.storage_offset()) if torch.is_tensor(x) else (x,)


@lru_cache(4096)
def _evaluate(expression: Any, values: frozenset[tuple[Any, Any]]) -> Any:
    return expression.subs(dict(values))
