"""numpy's rules for shapes, where sizes may be symbols."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.arrays import deciding
from eqsat.arrays.refusals import Refused
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, replaced
from eqsat.ir.movement import Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.tensor import Tensor


def is_static(shape: Sequence[Size]) -> bool:
    return all(type(n) is int for n in shape)


def require_same(a: Size, b: Size, problem: str) -> None:
    if a != b:
        if is_static([a, b]):
            raise Refused(problem)
        deciding.require_equal(a, b, problem)


def stretches(n: Size, to: Size) -> bool:
    """Whether an axis of `n` elements is broadcast to meet one of `to`."""
    if type(n) is int or n == to:
        return n == 1
    return deciding.example(n) == 1 != deciding.example(to) and deciding.is_zero(n - 1)


def common_shape(*shapes: Shape) -> Shape:
    """As `np.broadcast_shapes`."""
    rank = max(map(len, shapes))
    common: list[Size] = [1] * rank
    for shape in shapes:
        for axis, n in enumerate(shape, rank - len(shape)):
            if stretches(common[axis], n):
                common[axis] = n
            elif n != common[axis] and not stretches(n, common[axis]):
                given = " and ".join(map(str, shapes))
                require_same(n, common[axis], f"cannot broadcast shapes {given} together")
                common[axis] = min(common[axis], n, key=_intricacy)
    return tuple(common)


def _intricacy(n: Size) -> tuple[int, int]:
    return len(sizes.calls(n)), len(sizes.symbols(n))


def respelled(x: Tensor, shape: Shape, problem: str) -> Tensor:
    """`x`, whose shape must equal `shape` but may be spelled otherwise."""
    for n, wanted in zip(x.shape, shape, strict=True):
        require_same(n, wanted, problem)
    return Slice(x, Box.whole(shape))  # A reshape would divide its index by the sizes.


def filled_in(shape: Shape, count: Size) -> Shape:
    """The shape for `count` elements, with its -1 worked out."""
    problem = f"cannot reshape an array of size {count} into shape {shape}"
    for axis in (axis for axis, n in enumerate(shape) if type(n) is int and n < 0):
        rest = sizes.product(replaced(shape, axis))
        deciding.require(rest - 1, problem)
        shape = replaced(shape, axis, count // rest)
    for n in shape:
        deciding.require(n, problem)
    require_same(sizes.product(shape), count, problem)
    return shape
