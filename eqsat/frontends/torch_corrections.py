"""Decompositions of the ATen ops that torch-mlir lowers to something else than PyTorch computes.

Each gives `NotImplemented` for the operands that are lowered correctly.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.fx.experimental.symbolic_shapes import statically_known_true

from eqsat.frontends.torch_indices import integer_indices

_aten = torch.ops.aten


def corrections() -> dict[Any, Any]:
    by_op = {
        _aten.maximum: partial(_extreme, operator.gt),
        _aten.minimum: partial(_extreme, operator.lt),
        _aten.clamp: _clamp,
        _aten.clamp_min: _clamp,
        _aten.clamp_max: lambda x, high: _clamp(x, None, high),
        _aten.argmax: partial(_position, torch.amax),
        _aten.argmin: partial(_position, torch.amin),
        _aten.logcumsumexp: _logcumsumexp,
        _aten.roll: _roll,
        _aten.floor_divide: partial(_divide, rounding_mode="floor"),
    }
    return {
        **get_decompositions([_aten.hardtanh, _aten.logaddexp, _aten.logaddexp2]),
        **{getattr(op, name): f for op, f in by_op.items() for name in op.overloads()},
        _aten.max.dim: partial(_with_position, torch.amax),
        _aten.min.dim: partial(_with_position, torch.amin),
        _aten.sort.default: _sort,
        _aten.sort.stable: _stable_sort,
        # torch-mlir folds x == x to true.
        _aten.eq.Tensor: lambda a, b: ~(a != b) if _has_floats(a, b) else NotImplemented,
        _aten.max_pool2d_with_indices.default: partial(_pool, _aten.max_pool2d_with_indices, 2),
        _aten.max_pool3d_with_indices.default: partial(_pool, _aten.max_pool3d_with_indices, 3),
        torch.ops.prims.copy_strided.default: lambda x, strides: x.clone(),
        _aten.div.Tensor_mode: _divide,
        _aten.div.Scalar_mode: _divide,
        _aten.index_put.default: _index_put,
        _aten.__lshift__.Scalar: _shift_left,
        _aten.__lshift__.Tensor: _shift_left,
        _aten.bitwise_left_shift.Tensor: _shift_left,
        _aten.bitwise_left_shift.Tensor_Scalar: _shift_left,
        _aten.__rshift__.Scalar: _shift_right,
        _aten.__rshift__.Tensor: _shift_right,
        _aten.bitwise_right_shift.Tensor: _shift_right,
        _aten.bitwise_right_shift.Tensor_Scalar: _shift_right,
    }


def _around_itself(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Where the decomposition calls its own op, that is traced as it is."""
    is_inside = ContextVar("is_inside", default=False)

    def decompose(*args: Any, **kwargs: Any) -> Any:
        if is_inside.get():
            return NotImplemented
        token = is_inside.set(True)
        try:
            return decomposition(*args, **kwargs)
        finally:
            is_inside.reset(token)

    return decompose


def _has_floats(*values: Any) -> bool:
    return any(x.is_floating_point() if torch.is_tensor(x) else type(x) is float for x in values)


def _promoted(a: Any, b: Any) -> list[Any]:
    dtype = torch.result_type(a, b)
    return [x.to(dtype) if torch.is_tensor(x) else torch.full((), x, dtype=dtype) for x in (a, b)]


def _extreme(beats: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """NaN wins, on either side."""
    if not _has_floats(a, b):
        return NotImplemented
    may_be_nan = torch.is_tensor(b) or (type(b) is float and math.isnan(b))
    a, b = _promoted(a, b)
    return torch.where(beats(b, a) | b.isnan() if may_be_nan else beats(b, a), b, a)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    if not _has_floats(x, min, max):
        return NotImplemented
    if not _has_floats(x):
        x = x.to(torch.result_type(x, min if _has_floats(min) else max))
    for beats, bound in (operator.gt, min), (operator.lt, max):
        x = x if bound is None else _extreme(beats, x, bound)
    return x


def _position(extreme: Any, x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    """The first NaN, or else the first extreme."""
    if not _has_floats(x) or not x.dim():
        return NotImplemented
    is_extreme = x == extreme(x, tuple(range(x.dim())) if dim is None else dim, keepdim=True)
    return (is_extreme | x.isnan()).int().argmax(dim, keepdim)


def _with_position(extreme: Any, x: Any, dim: int, keepdim: bool = False) -> Any:
    if not _has_floats(x) or not x.dim():
        return NotImplemented
    return extreme(x, dim, keepdim), _position(extreme, x, dim, keepdim)


@_around_itself
def _pool(op: Any, rank: int, x: Any, *window: Any) -> Any:
    """The index of a NaN is that of the last in its window."""
    if not _has_floats(x):
        return NotImplemented
    peaks, places = op(x, *window)
    image = x.shape[-rank:]
    numbered = torch.arange(math.prod(image), dtype=torch.float64).reshape(image)
    last = op(torch.where(x.isnan(), numbered, -1), *window)[0]
    return peaks, torch.where(peaks.isnan(), last.long(), places)


def _sort(x: Any, dim: int = -1, descending: bool = False) -> Any:
    """torch-mlir takes true to be -1."""
    if x.dtype is not torch.bool:
        return NotImplemented
    values, positions = _aten.sort.default(x.to(torch.int32), dim, descending)
    return values != 0, positions


def _stable_sort(x: Any, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """torch-mlir lacks this overload, and every sort is stable here."""
    return (_sort if x.dtype is torch.bool else _aten.sort.default)(x, dim, descending)


def _logcumsumexp(x: Any, dim: int) -> Any:
    """A scan in doubling steps. No one shift keeps every prefix from overflow and underflow."""
    total = x.to(torch.promote_types(x.dtype, torch.float32))
    length = int(x.shape[dim]) if x.dim() else 0
    for step in (1 << k for k in range(max(length - 1, 0).bit_length())):
        before, after = (total.narrow(dim, start, length - step) for start in (0, step))
        total = torch.cat([total.narrow(dim, 0, step), torch.logaddexp(before, after)], dim)
    return total.to(x.dtype)


@_around_itself
def _roll(x: Any, shifts: list[Any], dims: tuple[int, ...] = ()) -> Any:
    """torch-mlir is right only for shifts of less than a whole turn."""
    sizes = [x.shape[dim] for dim in dims] or [x.numel()]
    if any(statically_known_true(n == 0) for n in sizes):
        return x.clone()
    within = [k if -n < k < n else k % n for k, n in zip(shifts, sizes)]
    return x.roll(within, dims) if dims else x.flatten().roll(within, 0).reshape(x.shape)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    """torch-mlir floors a quotient of integers in floats, and ignores a divisor of 0."""
    if rounding_mode != "floor" or _has_floats(a, b):
        return NotImplemented
    a, b = _promoted(a, b)
    quotient = torch.div(a, b, rounding_mode="trunc")
    return torch.where((quotient * b != a) & ((a < 0) != (b < 0)), quotient - 1, quotient)


@_around_itself
def _shift_left(x: Any, count: Any) -> Any:
    x, count = _promoted(x, count)
    shifted = _aten.bitwise_left_shift.Tensor(x, count)
    return torch.where((count < 0) | (count >= 8 * x.itemsize), 0, shifted)


@_around_itself
def _shift_right(x: Any, count: Any) -> Any:
    x, count = _promoted(x, count)
    most = 8 * x.itemsize - 1
    count = torch.where((count < 0) | (count > most), most, count)
    return _aten.bitwise_right_shift.Tensor(x, count)


@_around_itself
def _index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    """torch-mlir skips negative indices."""
    indices = list(indices)
    for k, index, size in integer_indices(x, indices):
        indices[k] = torch.where(index < 0, index + size, index)
    return _aten.index_put.default(x, indices, values, accumulate)
