"""Complex arrays, as a pair of real ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.arrays.composite import Composite
from eqsat.arrays.dispatch import KINDS, Kind, StandIn, leaves
from eqsat.arrays.operands import is_weak, lift, plain, tensor_of
from eqsat.arrays.refusals import Refused
from eqsat.arrays.traced import Traced


class Complex(Composite):
    """Its parts have one shape, and each is an array as `.real` and `.imag` are in numpy."""

    __slots__ = ("_parts",)

    def __init__(self, real: Any, imag: Any) -> None:
        self._parts = real, imag

    def parts(self) -> list[Any]:
        return list(self._parts)

    def with_parts(self, parts: Sequence[Any]) -> Complex:
        return Complex(*parts)

    @property
    def real(self) -> Any:
        return self._parts[0]

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        return self._parts[1]

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    @property
    def dtype(self) -> Any:
        return np.result_type(self.real.dtype, np.complex64)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.dtype.type if self.is_scalar else np.ndarray

    is_scalar = property(lambda self: self.real.is_scalar)
    has_shape = property(lambda self: self.real.has_shape)
    shape = property(lambda self: self.real.shape)
    ndim = property(lambda self: self.real.ndim)
    size = property(lambda self: self.real.size)
    nbytes = property(lambda self: 2 * self.real.nbytes)

    def __repr__(self) -> str:
        return repr(self.real).replace(self.real.dtype.name, self.dtype.name)

    def __len__(self) -> int:
        return len(self.real)

    def copy(self, order: str = "C") -> Complex:
        return Complex(self.real.copy(order), self.imag.copy(order))


def _in_place(name: str, z: Complex, other: Any) -> Any:
    """On a scalar, an in-place operator only rebinds."""
    return getattr(Composite, f"__{'' if z.is_scalar else 'i'}{name}__")(z, other)


for _name in ("add", "sub", "mul", "truediv", "pow"):
    setattr(Complex, f"__i{_name}__", lambda z, other, name=_name: _in_place(name, z, other))


def is_complex(x: Any) -> bool:
    """Whether it is a complex number, array or type."""
    if type(x) is str:
        return x.startswith("complex") or x in ("c8", "c16", "cdouble", "csingle")
    if isinstance(x, type):
        return issubclass(x, complex | np.complexfloating)
    if isinstance(x, np.ndarray | np.generic):
        x = x.dtype
    return type(x) is complex or (isinstance(x, np.dtype) and x.kind == "c")


COMPLEX = KINDS[0] = Kind("complex numbers", is_complex, {})


def part_type(dtype: Any) -> Any:
    if np.dtype(dtype).itemsize > 16:
        raise Refused(f"arrays of {np.dtype(dtype)} are not supported")
    return np.zeros(0, dtype).real.dtype


def type_of(*xs: Any) -> Any:
    """numpy's common type, in which Python's numbers are weak."""
    found = (x if type(x) is complex else 0.0 if is_weak(x) else dtype_of(x) for x in leaves(xs))
    return np.result_type(*found)


def dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, StandIn) else np.asarray(x).dtype


def split(x: Any, dtype: Any) -> tuple[Any, Any]:
    """The parts of `x` in the real `dtype`. Those of a complex array of that type are its own."""
    if type(x) in (list, tuple) and any(isinstance(item, StandIn) for item in leaves(x)):
        reals, imags = zip(*(split(item, dtype) for item in x))
        return np.stack(reals), np.stack(imags)
    if type(x) is Complex:
        return x.real.astype(dtype, copy=False), x.imag.astype(dtype, copy=False)
    if isinstance(x, StandIn) or is_weak(x):
        real = Traced(tensor_of(x, dtype), dtype) if is_weak(x) else x.astype(dtype)
        return real, np.zeros_like(real)
    return lift(plain(x).real.astype(dtype)), lift(plain(x).imag.astype(dtype))


def joined(real: Any, imag: Any) -> Complex:
    """A new value, from parts that broadcast together."""
    parts = [x.copy("K") for x in np.broadcast_arrays(real, imag)]
    return Complex(*(x if x.ndim else x[()] for x in parts))


def packed(z: Any, dtype: Any) -> Any:
    """As one real array with a last axis of 2."""
    return np.stack(split(z, dtype), -1)


def unpacked(x: Any) -> Complex:
    return Complex(x[..., 0], x[..., 1])
