"""Ops with no operands."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from eqsat.ir import scalar, sizes
from eqsat.ir.assumptions import Assumption
from eqsat.ir.attributes import IndexMap
from eqsat.ir.elements import Loops
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Sizes, Tensor, concrete
from eqsat.ir.types import Array, DType, TensorType
from eqsat.support.errors import Error


class Parameter(Tensor, core=True):
    """A value that comes from outside: an argument of a function, or of a loop's body."""

    name: str
    of: TensorType
    assumed: Assumption | None = None

    def infer(self) -> TensorType:
        return self.of

    @property
    def label(self) -> str:
        return f"Parameter {self.name!r} {self.of}" + f" ({self.assumed})" * bool(self.assumed)

    @property
    def caption(self) -> str:
        return self.name.rpartition("/")[2]


class Data:
    """The elements of a constant, held by reference.

    Small arrays compare by content, so that folding reaches a fixed point. Large ones compare by
    `name`, so weights are never hashed or copied.
    """

    SMALL = 4096

    def __init__(self, array: Array, dtype: DType, name: str = "") -> None:
        self.flat: Array = np.ascontiguousarray(array).view(dtype.numpy).reshape(-1)
        self.dtype = dtype
        by_name = name and self.flat.size > Data.SMALL
        self.name = name if by_name else hashlib.sha256(self.flat.view("u1").data).hexdigest()[:24]
        self._key = (self.name, dtype, self.flat.ctypes.data if by_name else 0, self.flat.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"#{self.name}"


class Constant(Tensor, core=True):
    data: Data
    dims: Shape
    is_fixed = True

    def infer(self) -> TensorType:
        self.require(sizes.product(self.dims) == self.data.flat.size, "wrong number of elements")
        return TensorType(self.dims, self.data.dtype)

    @property
    def array(self) -> Array:
        return self.data.flat.reshape(concrete(self.dims, {}))

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return self.array


class Fill(Tensor, core=True):
    """The same literal everywhere."""

    value: Scalar
    dims: Shape
    computes = False

    def infer(self) -> TensorType:
        self.require(self.value.op == "const", "the value must be a literal")
        return TensorType(self.dims, self.value.dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.broadcast_to(self.value.value, concrete(self.dims, sizes))

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return self.value

    @property
    def caption(self) -> str:
        return f"Fill {self.value.value!s}"


class Empty(Tensor, core=True):
    """A tensor whose elements are unspecified. They read as zero."""

    of: TensorType
    computes = False

    def infer(self) -> TensorType:
        return self.of

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return np.broadcast_to(np.zeros((), self.dtype.numpy), concrete(self.shape, sizes))

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return scalar.const(0, self.dtype)


class Iota(Tensor, core=True):
    """Index values that are a function of position, such as `linalg.index`."""

    mapping: IndexMap
    computes = False

    def infer(self) -> TensorType:
        self.require(len(self.mapping.index) == 1, "the map must have one result")
        return TensorType(self.mapping.shape, DType.index)

    def mentioned_sizes(self) -> Iterable[Size]:
        return self.mapping.index

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return index_arrays(self.mapping, sizes)[0]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return loops.index(self.mapping.at(loops.at)[0])


class Global(Tensor, core=True):
    """What a global holds when the function starts. It may be read with fewer unit dims."""

    name: str
    of: TensorType
    retypable: bool
    """It is private, and the writer rewrites every load, store and initializer of it."""
    mutable: bool

    @property
    def is_fixed(self) -> bool:
        return not self.mutable

    def infer(self) -> TensorType:
        return self.of

    @property
    def caption(self) -> str:
        return self.name.rpartition("/")[2]


class Unavailable(Tensor, core=True):
    """A constant whose elements are not in the file."""

    attribute: str
    of: TensorType
    place: str
    is_fixed = True

    def infer(self) -> TensorType:
        return self.of

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        if not self.attribute.startswith("dense_resource"):
            raise Error(
                f"{self.place}: the elements of this constant are not spelled out in the file "
                f"({self.attribute[:200]}), so the program can be optimized but not run"
            )
        raise Error(
            f"{self.place}: the elements of this constant were elided ({self.attribute}), so the "
            "program can be optimized but not run. Dump it again without --mlir-elide-* flags"
        )


def constant(array: Any, dtype: DType | None = None, name: str = "") -> Tensor:
    """An array as a tensor. A small one of equal elements becomes a `Fill`."""
    array = np.asarray(array, dtype.numpy if dtype else None)
    data = Data(array, dtype or DType.of(array.dtype), name)
    bits = data.flat.view(f"u{data.dtype.bytes}")
    if bits.size <= Data.SMALL and np.all(bits == bits[:1]):
        return fill(data.flat[0] if bits.size else 0, data.dtype, array.shape)
    return Constant(data, array.shape)


def fill(value: Any, dtype: DType, shape: Shape = ()) -> Tensor:
    return Fill(scalar.const(value, dtype), shape)


def iota(shape: Shape, axis: int) -> Tensor:
    """Each element's position along `axis`."""
    return Iota(IndexMap(shape, (sizes.positions(shape)[axis],)))


def size_tensor(size: Size, shape: Shape) -> Tensor:
    """The value of `size`, which may depend on position, at each position."""
    if isinstance(size, int):
        return fill(size, DType.index, shape)
    return Iota(IndexMap(shape, (size,)))


def index_arrays(mapping: IndexMap, values: Sizes) -> tuple[Array, ...]:
    shape = concrete(mapping.shape, values)
    grid = {f"d{k}": axis for k, axis in enumerate(np.indices(shape, np.int64, sparse=True))}
    results = (sizes.evaluate(index, {**values, **grid}) for index in mapping.index)
    return tuple(np.broadcast_to(np.asarray(result, np.int64), shape) for result in results)
