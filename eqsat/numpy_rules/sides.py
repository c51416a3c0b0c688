"""Traces the two sides of a rule, for one element type and any sizes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from eqsat.arrays.attempts import Attempt, active_trace
from eqsat.arrays.memory import is_tracing_rule
from eqsat.arrays.operands import lift
from eqsat.arrays.refusals import Refused, at_users_line
from eqsat.arrays.traced import Traced
from eqsat.ir.sizes import Symbol, symbols
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Tensor, concrete, walk
from eqsat.ir.types import DType, TensorType
from eqsat.numpy_rules.resizing import NotGeneral, generalized, probes
from eqsat.numpy_rules.shapes import Argument
from eqsat.support.errors import Error
from eqsat.support.plugins import author_line, describe_exception

Side = Callable[..., Any]


@dataclass(frozen=True)
class Equation:
    left: Tensor
    right: Tensor

    @cached_property
    def has_floats(self) -> bool:
        return any(x.dtype.is_float for x in walk([self.left, self.right]))

    @cached_property
    def symbols(self) -> list[Symbol]:
        return sorted({s for x in walk([self.left]) for s in x.symbols}, key=str)


def place_of(side: Side) -> str:
    return f"{side.__code__.co_filename}:{side.__code__.co_firstlineno}"


def traced_equation(
    left: Side, right: Side, arguments: Mapping[str, Argument], dtype: DType
) -> Equation:
    """Each side runs at several sizes, and what it does at any size is read from the traces."""
    letters = {s for a in arguments.values() for n in a.shape for s in symbols(n)}
    at = probes(sorted(letters, key=str))
    samples = [
        [
            Parameter(name, TensorType(concrete(a.shape, values), a.dtype or dtype))
            for name, a in arguments.items()
        ]
        for values in at
    ]
    sides = []
    for side in (left, right):
        try:
            sides.append(generalized([_traced(side, xs) for xs in samples], at))
        except NotGeneral as error:
            raise Error(
                f"{place_of(side)}: it does not do the same at every size: {error}. Write a size "
                'that must be fixed, or a multiple, in the shapes, as in "(64)" or "(2*n)"'
            ) from None
    before, after = sides
    place, name = place_of(right), right.__name__
    if before.type != after.type:
        raise Error(f"{place}: the sides of {name} differ: {before.type} and {after.type}")
    used = {x for x in walk([before]) if isinstance(x, Parameter)}
    if not used or isinstance(before, Parameter):
        raise Error(f"{place}: the left side of {name} must compute something of its arguments")
    for x in walk([after]):
        if isinstance(x, Parameter) and x not in used:
            raise Error(f"{place}: only the right side of {name} uses {x.name}")
    found = Equation(before, after)
    for size in {s for x in walk([after]) for s in x.symbols}.difference(found.symbols):
        raise Error(f"{place}: only the right side of {name} uses the size {size}")
    return found


def _traced(side: Side, parameters: Sequence[Parameter]) -> Tensor:
    wanted = inspect.signature(side).parameters
    tokens = active_trace.set(Attempt()), is_tracing_rule.set(True)
    try:
        arrays = {x.name: Traced(x, x.dtype.numpy) for x in parameters if x.name in wanted}
        with at_users_line():
            value = side(**arrays)
        if not isinstance(value, Traced | np.ndarray | np.generic):
            raise Refused(f"a side must give one array, not {type(value).__name__}")
        return lift(value).tensor
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, Refused):
            raise
        where = author_line(error, side.__code__.co_filename) or place_of(side)
        raise Error(f"{where}: {describe_exception(error)}") from None
    finally:
        active_trace.reset(tokens[0])
        is_tracing_rule.reset(tokens[1])
