"""Functions that make, copy, cast or describe an array."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from eqsat.arrays.borrowed import borrow
from eqsat.arrays.dispatch import TRACERS, traces
from eqsat.arrays.operands import (
    common_type,
    holds_traced,
    is_weak,
    lift,
    mutable,
    operand,
    tensor_of,
)
from eqsat.arrays.refusals import PLAIN_WRITE, Refused
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where as select


@traces(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Traced:
    np.empty(0, order=order, device=device)  # numpy checks them.
    dtype = lift(fill_value).dtype if dtype is None else dtype
    value = fill_value if is_weak(fill_value) else lift(fill_value)
    tensor = tensor_of(value, dtype, np.broadcast_shapes(shape))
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


for _function in (np.arange, np.eye, np.identity, np.tri):
    TRACERS[_function] = partial(_computed_now, _function)


@traces(np.astype)
def _astype(x: Traced, dtype: Any, *, copy: bool = True) -> Traced:
    if not copy and x.dtype == dtype:
        return x
    cast = Traced(tensor_of(x, dtype), dtype, contiguous=x.contiguous)
    cast.is_scalar = x.is_scalar
    return cast


@traces(np.array)
def _array(object: Any, dtype: Any = None) -> Traced:
    if not holds_traced(object):
        return mutable(lift(np.asanyarray(object, dtype)))
    x = lift(object)
    dtype = x.dtype if dtype is None else dtype
    return mutable(Traced(tensor_of(object, dtype), dtype, contiguous=x.contiguous))


@traces(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None) -> Traced:
    if isinstance(a, Traced) and not a.is_scalar:
        return _astype(a, a.dtype if dtype is None else dtype, copy=False)
    return _array(a, dtype) if holds_traced(a) else borrow(a, dtype)


@traces(np.copy)
def _copy(a: Traced, order: str = "K") -> Traced:
    return mutable(a.copy("C" if a.contiguous and order == "K" else order))


@traces(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, Traced):
        raise Refused(PLAIN_WRITE)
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
