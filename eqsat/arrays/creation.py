"""Functions that make, copy, cast or describe an array."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays import deciding
from eqsat.arrays.borrowed import borrow
from eqsat.arrays.dispatch import TRACERS, traces
from eqsat.arrays.numbers import number, progression, shape_of
from eqsat.arrays.operands import (
    common_type,
    holds_traced,
    is_weak,
    lift,
    mutable,
    operand,
    position,
    tensor_of,
)
from eqsat.arrays.refusals import Refused
from eqsat.arrays.tables import is_unknown, refuse_write
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where as select


@traces(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Traced:
    np.empty(0, order=order, device=device)  # numpy checks them.
    dtype = lift(fill_value).dtype if dtype is None else dtype
    value = fill_value if is_weak(fill_value) else lift(fill_value)
    dims = shape_of(shape)
    for n in dims:
        deciding.require(n, "negative dimensions are not allowed")
    tensor = tensor_of(value, dtype, dims)
    return mutable(Traced(tensor, dtype, contiguous=order == "C"))


@traces(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    made = _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    made.contiguous = made.ndim <= 1 or (a.contiguous and shape is None)
    return made


def _filled(
    value: int, shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Traced:
    return _full(shape, value, np.dtype(dtype), order, device=device)


def _filled_like(value: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(a, value, dtype, shape=shape)


for _name, _value in [("empty", 0), ("zeros", 0), ("ones", 1)]:
    TRACERS[getattr(np, _name)] = partial(_filled, _value)
    TRACERS[getattr(np, f"{_name}_like")] = partial(_filled_like, _value)


def _computed_now(function: Any, *args: Any, **options: Any) -> Traced:
    return lift(function(*args, **options))


TRACERS[np.tri] = partial(_computed_now, np.tri)


@traces(np.arange)
def _arange(*bounds: Any, dtype: Any = None, **options: Any) -> Any:
    is_whole = all(isinstance(n, int) for n in bounds) and not options
    if not is_whole or not is_unknown(bounds[:2]) or len(bounds) > 3:
        return lift(np.arange(*bounds, dtype=dtype, **options))
    start, count, step = progression(*bounds)
    values = position((deciding.greatest(count, 0),), 0) * step + number(start)
    return values if dtype is None else values.astype(dtype)


@traces(np.eye)
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Any:
    shape = _filled(0, (N, N if M is None else M), None, order, device=device).dims
    ones: Any = position(shape, 0) + k == position(shape, 1)
    return ones.astype(np.dtype(dtype)).copy(order)


TRACERS[np.identity] = lambda n, dtype=None: _eye(n, dtype=dtype)


@traces(np.astype)
def _astype(x: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    if not copy and x.dtype == dtype:
        return x
    cast = Traced(tensor_of(x, dtype), dtype, contiguous=x.contiguous)
    cast.is_scalar = x.is_scalar
    return cast


@traces(np.array)
def _array(object: Any, dtype: Any = None) -> Traced:
    if not holds_traced(object) and is_unknown(object):
        object = _lifted(object)
    if not holds_traced(object):
        return mutable(lift(np.asanyarray(object, dtype)))
    x = lift(object)
    tensor, dtype = (x.tensor, x.dtype) if dtype is None else (tensor_of(object, dtype), dtype)
    return mutable(Traced(tensor, dtype, contiguous=x.contiguous))


def _lifted(x: Any) -> Any:
    return [_lifted(item) for item in x] if isinstance(x, list | tuple) else lift(x)


@traces(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Traced:
    x = _asarray(a, dtype)
    if x.contiguous:
        return x if x.ndim else x[None]
    result = x.copy()
    result.memory.may_alias(x.memory)
    return result


@traces(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None) -> Traced:
    if isinstance(a, Traced) and not a.is_scalar:
        return _astype(a, a.dtype if dtype is None else dtype, copy=False)
    return _array(a, dtype) if is_unknown(a) else borrow(a, dtype)


@traces(np.copy)
def _copy(a: Traced, order: str = "K") -> Traced:
    return mutable(a.copy("C" if a.contiguous and order == "K" else order))


@traces(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Traced):
        refuse_write(dst)
    if where is not True and lift(where).dtype != bool and np.ndim(where):
        raise Refused(f"where= takes bools, not {lift(where).dtype}")
    src = operand(src)
    source = common_type(dst, src) if is_weak(src) else src.dtype
    if not np.can_cast(source, dst.dtype, casting):
        raise Refused(f"cannot cast {source} to {dst.dtype} with casting rule {casting!r}")
    new = _array(src, dst.dtype)
    new = new if where is True else select(where, new, dst)
    TRACERS[operator.setitem](dst, ..., new)


@traces(np.real)
def _real(val: Traced) -> Traced:
    return val


TRACERS[np.result_type] = common_type
# numpy's own code for these only reads attributes.
TRACERS.update({f: vars(f)["__wrapped__"] for f in (np.shape, np.ndim, np.size, np.iscomplexobj)})
