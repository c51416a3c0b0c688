"""The functions of complex arrays that are those of their parts: movement, sums and products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from eqsat.arrays.complexes import (
    COMPLEX,
    Complex,
    dtype_of,
    is_complex,
    joined,
    part_type,
    split,
    type_of,
)
from eqsat.arrays.dispatch import TRACERS, StandIn, call_tracer, leaves, signature_of
from eqsat.arrays.operands import is_weak, lift
from eqsat.arrays.refusals import Refused
from eqsat.arrays.tables import refuse_write

_function: Any


def _paired(real: Any, imag: Any) -> Any:
    return (
        type(real)(map(_paired, real, imag)) if type(real) in (list, tuple) else Complex(real, imag)
    )


def _linear(function: Any, count: int, *args: Any, **named: Any) -> Any:
    """`function` of each part of its first `count` arguments. With a count of 0, one is a list."""
    name, bound = function.__name__, None
    with suppress(TypeError):
        bound = signature_of(TRACERS[function]).bind(*args, **named)
    if bound is None or len(args) < max(count, 1):
        raise Refused(f"np.{name} of complex numbers cannot be traced with these arguments")
    data, wanted = args[: max(count, 1)], bound.arguments.get("dtype")
    dtype = np.dtype(type_of(*data) if wanted is None else wanted)
    if wanted is not None:
        bound.arguments["dtype"] = part_type(dtype)
    rest = bound.args[len(data) :]
    if dtype.kind == "b" or any(map(is_complex, leaves([rest, list(bound.kwargs.values())]))):
        raise Refused(f"np.{name} of complex numbers cannot be traced with these arguments")
    working = part_type(dtype if dtype.kind == "c" else type_of(*data))
    parts = [split(x, working) for x in (data if count else data[0])]
    sides = [side if count else [list(side)] for side in zip(*parts)]
    found = [call_tracer(function, name, (*side, *rest), bound.kwargs) for side in sides]
    return _paired(*found) if dtype.kind == "c" else found[0]


for _count, _functions in [
    (0, (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)),
    (1, (np.reshape, np.ravel, np.squeeze, np.expand_dims, np.transpose, np.swapaxes, np.flip)),
    (1, (np.moveaxis, np.matrix_transpose, np.fliplr, np.flipud, np.broadcast_to, np.diagonal)),
    (1, (np.split, np.array_split, np.hsplit, np.vsplit, np.unstack, sliding_window_view)),
    (1, (np.roll, np.tile, np.repeat, np.tril, np.triu, np.diag, np.take, np.take_along_axis)),
    (1, (np.sum, np.mean, np.cumsum, np.trace, np.astype, np.copy, np.array, np.asarray)),
    (1, (np.asanyarray, np.zeros_like, np.empty_like, np.fft.fftshift, np.fft.ifftshift)),
    (2, (np.append,)),
]:
    COMPLEX.tracers.update({f: partial(_linear, f, _count) for f in _functions})


def _only_moved(function: Any, x: Any, *args: Any, **named: Any) -> Any:
    """These take other numbers than their first, which would have to be split too."""
    if named.keys() & {"constant_values", "prepend", "append"} or any(map(is_complex, args)):
        raise Refused(f"np.{function.__name__} of complex numbers cannot take other values")
    return _linear(function, 1, x, *args, **named)


for _function in (np.pad, np.diff, np.atleast_1d, np.atleast_2d, np.atleast_3d):
    COMPLEX.tracers[_function] = partial(_only_moved, _function)


def _real_valued(function: Any, *args: Any, **named: Any) -> Any:
    """A new array with no imaginary part."""
    if function is np.ones_like and type(args[0]) is Complex:
        wanted = named.pop("dtype", args[1] if args[1:] else None)
        return np.ones_like(args[0].real, args[0].dtype if wanted is None else wanted, **named)

    def real(x: Any) -> Any:
        return part_type(x) if is_complex(x) else x

    options = {key: real(x) for key, x in named.items()}
    made = call_tracer(function, function.__name__, [real(x) for x in args], options)
    return Complex(made, call_tracer(np.zeros_like, "zeros_like", [made], {}))


for _function in (np.zeros, np.empty, np.ones, np.ones_like, np.eye, np.identity, np.arange):
    COMPLEX.tracers[_function] = partial(_real_valued, _function)


@COMPLEX.traces(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    dtype = dtype_of(fill_value) if dtype is None else dtype
    made = call_tracer(np.empty, "empty", (shape, dtype), {})
    made[...] = fill_value
    return made


@COMPLEX.traces(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )


@COMPLEX.traces(operator.getitem)
def _getitem(z: Any, key: Any) -> Complex:
    return Complex(*(part[key] for part in _own_parts(z)))


@COMPLEX.traces(operator.setitem)
def _setitem(z: Any, key: Any, value: Any) -> None:
    parts = _own_parts(z)
    # Each is read before any is written, since the value may be a view of this array.
    for part, new in zip(parts, [x.copy() for x in split(value, parts[0].dtype)]):
        part[key] = new


@COMPLEX.traces(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    parts = _own_parts(dst)
    if not np.can_cast(
        type_of(dst, src) if type(src) is complex else type_of(src), dst.dtype, casting
    ):
        raise Refused(f"cannot cast {type_of(src)} to {dst.dtype} with casting rule {casting!r}")
    for part, new in zip(parts, [x.copy() for x in split(src, parts[0].dtype)]):
        np.copyto(part, new, where=where)


@COMPLEX.traces(np.ufunc.at)
def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    if ufunc not in (np.add, np.subtract):
        raise Refused(f"np.{ufunc.__name__}.at of complex numbers cannot be traced")
    for part, new in zip(_own_parts(a), [x.copy() for x in split(b, part_type(type_of(a, b)))]):
        ufunc.at(part, indices, new)


def _own_parts(z: Any) -> list[Any]:
    if not isinstance(z, StandIn):
        refuse_write(z)
    if type(z) is not Complex:
        raise Refused(
            "a complex value cannot be an index, or be written to an array of real numbers"
        )
    return z.parts()


@COMPLEX.traces(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    condition = condition != 0 if is_complex(condition) else condition
    if not any(map(is_complex, leaves(choices))):
        return np.where(condition, *choices)
    parts = (split(x, part_type(type_of(*choices))) for x in choices)
    return Complex(*(np.where(condition, *side) for side in zip(*parts)))


def _multilinear(function: Any, xs: Sequence[Any]) -> Complex:
    """A sum of products: the real function for each choice of parts. A real factor has one."""
    dtype = part_type(type_of(*map(_strong, xs)))
    parts = [split(x, dtype)[: 1 + (type_of(x).kind == "c")] for x in xs]
    totals: list[Any] = [None, None]
    for choice in product(*map(enumerate, parts)):
        power, term = sum(k for k, _ in choice), function(*(x for _, x in choice))
        term = -term if power % 4 > 1 else term
        totals[power % 2] = term if totals[power % 2] is None else totals[power % 2] + term
    return joined(*totals)


def _strong(x: Any) -> Any:
    return np.complex128(x) if type(x) is complex else lift(x) if is_weak(x) else x


def _bilinear(function: Any, a: Any, b: Any, *args: Any, **named: Any) -> Complex:
    if "dtype" in named:
        raise Refused(f"np.{function.__name__} of complex numbers cannot be traced with dtype=")
    if function in (np.vdot, np.vecdot, np.correlate):
        a, b = (a, np.conjugate(b)) if function is np.correlate else (np.conjugate(a), b)
    return _multilinear(lambda x, y: function(x, y, *args, **named), [a, b])


for _function in [
    *(np.matmul, np.dot, np.inner, np.outer, np.tensordot, np.cross, np.convolve),
    *(np.vdot, np.vecdot, np.correlate),
]:
    COMPLEX.tracers[_function] = partial(_bilinear, _function)


@COMPLEX.traces(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Complex:
    if len(operands) == 1:  # It may be a view.
        return Complex(*(np.einsum(subscripts, part) for part in _own_parts(operands[0])))
    return _multilinear(partial(np.einsum, subscripts), operands)


COMPLEX.tracers.update({f: vars(f)["__wrapped__"] for f in (np.shape, np.ndim, np.size)})
COMPLEX.tracers.update({np.real: lambda val: val.real, np.imag: lambda val: val.imag})
COMPLEX.tracers[np.iscomplexobj] = lambda x: True
COMPLEX.tracers[np.result_type] = lambda *xs: np.result_type(
    *(x.dtype if isinstance(x, StandIn) else x for x in xs)
)
