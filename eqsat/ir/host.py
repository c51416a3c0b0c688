"""The base of the ops that a library computes, between the kernels of a plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.ir.sizes import Expr
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array


class HostOp(Tensor):
    @property
    def routine(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A function, and the literals and sizes that it takes before the operands."""
        raise NotImplementedError

    def call(self, sizes: Sizes, *operands: Array) -> Array:
        function, options = self.routine
        known = (concrete([x], sizes)[0] if isinstance(x, Expr) else x for x in options)
        return np.asarray(function(*known, *operands))

    def called(self, values: Sizes, *operands: Array) -> Array:
        """A loop may make many small calls, and ours need none of the checks that a user's get."""
        with np.errstate(all="ignore"):
            return self.call(values, *operands)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return self.call(sizes, *operands)
