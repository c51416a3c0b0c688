"""The array that numpy code is run on."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from eqsat.arrays import deciding, refusals
from eqsat.arrays.attempts import DATA, attempt
from eqsat.arrays.dispatch import TRACERS, StandIn, call_tracer, setitem
from eqsat.arrays.memory import Lens, Memory
from eqsat.arrays.numbers import number, numbers
from eqsat.arrays.refusals import Refused
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor


class Traced(StandIn):
    """An array or a scalar whose elements are not known yet.

    Each is a `_TracedArray` or a `_TracedScalar`, which differ in their protocols as numpy's do.
    """

    __slots__ = ("_last", "_path", "contiguous", "dtype", "memory")

    def __init__(self, tensor: Tensor, dtype: Any, *, contiguous: bool = False) -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.contiguous = contiguous or tensor.rank <= 1
        """numpy is sure to hold it in row-major order, whatever the layout of the arguments."""
        self.is_scalar = not tensor.rank
        self.memory = Memory(tensor)
        self._path: tuple[Lens, ...] = ()
        self._last = tensor, tensor

    @property
    def is_scalar(self) -> bool:
        """numpy would give an immutable scalar here, and not a 0-d array."""
        return type(self) is _TracedScalar

    @is_scalar.setter
    def is_scalar(self, value: bool) -> None:
        vars(object)["__class__"].__set__(self, _TracedScalar if value else _TracedArray)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too, and so answers as it would in numpy."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def tensor(self) -> Tensor:
        """The present value, which takes in writes through other views."""
        if self._last[0] is not self.memory.tensor:
            self._last = self.memory.tensor, self.memory.read(self._path)[-1]
        return self._last[1]

    def view_through(self, lens: Lens, *, contiguous: bool = False) -> Traced:
        view = Traced(lens.read(self.tensor), self.dtype)
        if not self.is_scalar:
            view._last = self.memory.tensor, view.tensor
            view.memory, view._path = self.memory, (*self._path, lens)
            view.contiguous, view.is_scalar = contiguous, False
        return view

    def assign(self, value: Tensor) -> None:
        if self.is_scalar:
            raise Refused("a numpy scalar cannot be assigned to")
        if value is not self.tensor:
            self.memory.write(self._path, value)

    def __pow__(self, exponent: Any) -> Any:
        """numpy's operator takes short cuts, such as `square`, which have their own types."""
        power = np.power(self, exponent)
        if self.dtype != bool or isinstance(exponent, Traced) or np.ndim(exponent):
            return power
        base = np.True_ if self.is_scalar else np.ones(1, bool)
        return power.astype((base**exponent).dtype)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.shape)}>"

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise refusals.conversion(refusals.TO_ARRAY)

    def __bool__(self) -> bool:
        if any(n != 1 for n in self.dims):
            raise Refused(refusals.BRANCH)
        truth = self.astype(bool).reshape(())[()]
        return deciding.branch(truth.tensor, [DATA])

    def item(self, *_: Any) -> NoReturn:
        raise refusals.conversion(refusals.TO_NUMBER)

    __float__ = __int__ = __index__ = __complex__ = __round__ = tolist = item

    def __format__(self, spec: str) -> str:
        return self.item() if spec else repr(self)

    @property
    def dims(self) -> Shape:
        """The shape as the IR spells it."""
        return self._last[1].shape

    @property
    def shape(self) -> tuple[int, ...]:
        return numbers(self.dims)

    @shape.setter
    def shape(self, _: Any) -> None:
        raise Refused("the shape of a traced array cannot be set. Write x = x.reshape(shape)")

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def conj(self) -> Traced:
        return self

    real = property(conj)

    def copy(self, order: str = "C") -> Traced:
        copy = Traced(self.tensor, self.dtype, contiguous=order == "C")
        copy.is_scalar = self.is_scalar
        return copy

    def __copy__(self, memo: Any = None) -> Traced:
        return self.copy("K")

    __deepcopy__ = __copy__

    def astype(self, dtype: Any, **options: Any) -> Any:
        return call_tracer(np.astype, "astype", (self, dtype), options)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return call_tracer(
            np.reshape, "reshape", (self, shape[0] if len(shape) == 1 else shape), options
        )

    def transpose(self, *axes: Any) -> Any:
        return TRACERS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.copy().ravel(order)

    def fill(self, value: Any) -> None:
        if np.ndim(value):
            raise Refused("fill takes a scalar")
        setitem(self, ..., value)


class _TracedArray(Traced):
    __slots__ = ()

    def __setitem__(self, key: Any, value: Any) -> None:
        setitem(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        if not self.dims:
            raise TypeError("iteration over a 0-d array")
        return attempt().steps(sys._getframe(1), self.dims[0], lambda k: self[number(k)])


class _TracedScalar(Traced):
    __slots__ = ()
    __iter__ = None  # Or Python would iterate by `__getitem__`.

    def __getattribute__(self, name: str) -> Any:
        if name == "__iter__":
            raise AttributeError(name)
        return object.__getattribute__(self, name)


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "lshift",
    "rshift",
    "and",
    "or",
    "xor",
]:
    # On a scalar, an in-place operator only rebinds.
    setattr(_TracedScalar, f"__i{_name}__", getattr(Traced, f"__{_name}__"))
