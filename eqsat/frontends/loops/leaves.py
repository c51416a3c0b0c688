"""The arrays and numbers in a variable's value, as a loop carries them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.dispatch import StandIn
from eqsat.arrays.inequalities import LARGEST
from eqsat.arrays.numbers import (
    TOO_LARGE,
    Integer,
    Real,
    number,
    real_tensor,
    require_within,
    size_of,
)
from eqsat.arrays.operands import common_type, is_weak, lift, tensor_of
from eqsat.arrays.traced import Traced
from eqsat.frontends.nesting import flatten, rebuild
from eqsat.ir.tensor import Tensor


def _has_parts(x: Any) -> bool:
    return isinstance(x, StandIn) and not isinstance(x, Traced) and x.has_shape


def taken_apart(value: Any) -> tuple[Hashable, list[Any]]:
    """An outline, and the leaves in it."""
    found: list[Any] = []

    def leaf(x: Any) -> Any:
        found.extend(x.parts() if _has_parts(x) else [x])
        return (type(x), x.dtype) if _has_parts(x) else None

    return flatten(value, leaf), found


def with_leaves(value: Any, leaves: Iterable[Any]) -> Any:
    new = iter(leaves)

    def leaf(x: Any) -> Any:
        return x.with_parts([next(new) for _ in x.parts()]) if _has_parts(x) else next(new)

    return rebuild(flatten(value, lambda x: x), leaf)


def kind_of(x: Any) -> Hashable:
    """What every trip must agree on. It is None for what cannot be carried."""
    if isinstance(x, Traced):
        return x.dtype, x.dims, x.is_scalar
    return {int: int, Integer: int, float: float, Real: float}.get(type(x))


def tensor_for(x: Any) -> Tensor:
    if kind_of(x) is int:
        require_within(size_of(x), -LARGEST, LARGEST - 1, TOO_LARGE)
        return deciding.index_tensor(size_of(x))
    return x.tensor if isinstance(x, Traced) else real_tensor(x)


def like(x: Any, tensor: Tensor, causes: Sequence[Hashable]) -> Any:
    """A value of the kind of `x`."""
    if not isinstance(x, Traced):
        return number(deciding.bind(tensor, causes)) if kind_of(x) is int else Real(tensor, causes)
    made = Traced(tensor, x.dtype)
    made.is_scalar, made.contiguous = x.is_scalar, x.contiguous
    return made


def holds_exactly(model: Any, x: Any) -> bool:
    """Whether `x` is a number that computes alike with the type of the scalar `model`."""
    if kind_of(model) is float:
        return type(x) is int and abs(x) < 1 << 24
    if not (isinstance(model, Traced) and model.is_scalar):
        return False
    if isinstance(x, np.generic):
        return bool(x.dtype == model.dtype)
    if model.dtype == np.float32:
        is_small = type(x) in (int, float) and (abs(x) == np.inf or abs(x) < 1 << 24)
        return bool(is_small and x == float(np.float32(x)))
    return is_weak(x) and model.dtype in (np.int64, np.float64)


def promoted(x: Any, model: Any) -> Any:
    """`x` as a value of the kind of `model`, if it is a weaker one. Otherwise it stays."""
    if kind_of(x) is int and kind_of(model) is float:
        return x * 1.0
    is_plain = issubclass(type(x), np.ndarray | np.generic | bool)
    if not is_plain and not is_weak(x):
        return x
    if not isinstance(model, Traced):
        if is_plain and issubclass(type(model), np.ndarray | np.generic | bool):
            made = lift(x)
            made.is_scalar = not isinstance(x, np.ndarray)
            return made
        return x
    if common_type(x, model) != model.dtype or np.ndim(x) != model.ndim:
        return x
    return like(model, tensor_of(x, model.dtype, model.dims), ())
