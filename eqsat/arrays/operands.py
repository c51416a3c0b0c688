"""Makes tensors of what numpy takes as an operand, with its casts and its broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eqsat.arrays.numbers import Integer, Number, Real, require_within
from eqsat.arrays.numbers import each as each
from eqsat.arrays.refusals import Refused
from eqsat.arrays.shapes import common_shape, respelled, stretches
from eqsat.arrays.tables import Table
from eqsat.arrays.traced import Traced
from eqsat.ir import scalar
from eqsat.ir.attributes import IndexMap, Spread, pick
from eqsat.ir.compute import element, generic
from eqsat.ir.movement import Broadcast, Reshape, Window
from eqsat.ir.scalar import Scalar, apply, const
from eqsat.ir.sizes import Shape, positions
from eqsat.ir.sources import Fill, constant, fill, iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import Array, DType

NumpyType = np.dtype[Any]
BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)


def is_weak(x: Any) -> bool:
    """A Python number takes the type of the arrays that it meets."""
    return type(x) in (int, float, Integer, Real)


def weak_type(x: Any) -> type:
    kind: type = x.__class__
    return kind


def holds_traced(x: Any) -> bool:
    return isinstance(x, Traced) or (isinstance(x, list | tuple) and any(map(holds_traced, x)))


def plain(x: Any, dtype: Any = None) -> Array:
    """`x` as a base-class array, unless it is one whose operators mean something else."""
    if issubclass(type(x), np.ndarray) and type(x) not in (np.ndarray, np.memmap, Table):
        raise Refused(f"a {type(x).__name__} cannot be traced. Convert it with np.asarray")
    array = np.asarray(x, dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def lift(x: Any) -> Traced:
    """`x` as a traced array. A plain one is copied, since the code may go on to change it."""
    if isinstance(x, Traced):
        return x
    if isinstance(x, Number):
        return Traced(x.tensor, weak_type(x))
    if holds_traced(x):
        return lift(np.stack([lift(item) for item in x]))
    array = plain(x)
    dtype, bits = DType.of(array.dtype), array.view(f"u{array.itemsize}")
    if array.size and bits.min() == bits.max():
        return Traced(fill(array.flat[0], dtype, array.shape), array.dtype)
    return Traced(constant(array.copy().view(dtype.numpy), dtype), array.dtype)


def mutable(x: Traced) -> Traced:
    """A new value as an array, even where it has no axes."""
    x.is_scalar = False
    return x


def operand(x: Any) -> Any:
    """`x` as a traced array or a weak number."""
    return x if is_weak(x) else lift(x)


def common_type(*xs: Any) -> NumpyType:
    known = (weak_type(x)() if isinstance(x, Number) else x for x in xs)
    return np.result_type(*(x.dtype if isinstance(x, Traced) else x for x in known))


def stand_in(x: Traced) -> Array:
    """An array like `x` that takes no memory, on which numpy can check arguments."""
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def converted(x: Scalar, source: NumpyType, to: NumpyType) -> Scalar:
    """numpy's cast."""
    target = DType.of(to)
    if to == BOOL and source != BOOL:
        return apply("cmpf.une" if x.dtype.is_float else "cmpi.ne", x, const(0, x.dtype))
    if x.dtype.is_float and not target.is_float:
        if to.itemsize < 4 or to == np.uint32:  # numpy wraps these, by way of a wider integer.
            x = scalar.convert(x, DType.i32 if to.itemsize < 4 else DType.i64)
        elif to == np.uint64:  # And it wraps a negative number.
            negative = apply("cmpf.olt", x, const(0, x.dtype))
            unsigned = scalar.convert(x, target, unsigned=True)
            return apply("select", negative, scalar.convert(x, target), unsigned)
        return scalar.convert(x, target, unsigned=to.kind == "u")
    return scalar.convert(x, target, unsigned=source.kind == "u")


def tensor_of(x: Any, dtype: Any, shape: Shape | None = None) -> Tensor:
    """`x` cast to `dtype`, and then broadcast to `shape`."""
    if shape is None and issubclass(type(x), Traced) and x.dtype == dtype:
        return x.tensor  # type: ignore[no-any-return]
    if isinstance(x, list | tuple) and holds_traced(x):
        x = [Traced(tensor_of(item, dtype), dtype) for item in x]
    elif isinstance(x, Number):
        _require_fit(x, np.dtype(dtype))
    elif is_weak(x) or isinstance(x, list | tuple | range):  # numpy checks that each number fits.
        x = np.asarray(x, dtype)
    x = lift(x)
    tensor = generic(converted(each(x.tensor), x.dtype, np.dtype(dtype)), x.dims)
    return tensor if shape is None else broadcast(tensor, shape)


def _require_fit(x: Number, dtype: NumpyType) -> None:
    """numpy refuses a Python number that an integer type cannot hold."""
    if dtype.kind in "iu" and not isinstance(x, Integer):
        float(x)
    elif dtype.kind in "iu" and dtype != INT64 and isinstance(x, Integer):
        limits = np.iinfo(dtype)
        require_within(x.expr, limits.min, limits.max, f"a Python int does not fit {dtype}")


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    added, problem = len(shape) - x.rank, f"cannot broadcast shape {x.shape} to {shape}"
    if added < 0:
        raise Refused(problem)
    kept = [axis for axis, n in enumerate(x.shape) if not stretches(n, shape[added + axis])]
    source = respelled(Reshape(x, pick(x.shape, kept)), pick(shape[added:], kept), problem)
    if isinstance(x, Fill):
        return Fill(x.value, shape)
    return Broadcast(source, Spread(shape, tuple(added + k for k in kept)))


def pointwise(
    formula: Callable[..., Scalar], xs: Sequence[Any], types: Sequence[Any], result: Any
) -> Traced:
    """`formula` at each position of `xs`, which are cast to `types` and broadcast together."""
    tensors = [tensor_of(x, dtype) for x, dtype in zip(xs, types)]
    shape = common_shape(*(x.shape for x in tensors))
    return Traced(generic(formula(*(each(broadcast(x, shape)) for x in tensors)), shape), result)


def window(x: Tensor, shape: Shape, index: Callable[[Shape], Shape]) -> Tensor:
    """The tensor of `shape` that reads `x` at `index` of each position."""
    if 0 in shape:
        return fill(0, x.dtype, shape)
    return Window(x, IndexMap(shape, index(positions(shape))))


def position(shape: Shape, axis: int) -> Traced:
    """Each element's index along `axis`."""
    return Traced(generic(scalar.convert(element(iota(shape, axis)), DType.i64), shape), INT64)
