"""Spells an op that lowers to loops in the core ops, for the stages that have no loops."""

from __future__ import annotations

from contextlib import suppress

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import Axes, Einsum, IndexMap
from eqsat.ir.compute import Contract, Reduce, element, generic, reduce
from eqsat.ir.dynamic import never_empty, size_element
from eqsat.ir.element_trace import arguments
from eqsat.ir.elements import Read
from eqsat.ir.movement import Broadcast, Gather, Window, place
from eqsat.ir.scalar import Scalar
from eqsat.ir.sizes import Shape
from eqsat.ir.tensor import Tensor
from eqsat.support.errors import IllTyped


def from_element(x: Tensor) -> Tensor:
    """What is computed at each step of a fold becomes a tensor with an axis for each step."""
    trace = x.element_trace()
    shapes = {False: x.shape, True: (*x.shape, *(x.fold_shape or (1,)))}
    folded = tuple(range(x.rank, len(shapes[True])))
    new: dict[tuple[Scalar, bool], Scalar] = {}

    def tensors(s: Scalar, in_fold: bool) -> tuple[Tensor, ...]:
        return tuple(generic(new[a, inside], shapes[inside]) for a, inside in arguments(s, in_fold))

    def spelled(s: Scalar, in_fold: bool) -> Scalar:
        match s.op:
            case "const":
                return s
            case "index":
                return size_element(s.detail, shapes[in_fold])
            case "read":
                return element(_read(x.operands[s.detail], trace.reads[s.detail], shapes[in_fold]))
            case "look_up":
                return element(Gather(x.operands[s.detail], tensors(s, in_fold)))
            case "fold":
                start, term = tensors(s, in_fold)
                return element(reduce(s.detail, term, folded, start))
            case "dot":
                return element(_dot(*tensors(s, in_fold)))
            case "fold_in_order":
                (body, result), xs = s.detail, tensors(s, in_fold)
                count = len(body.results)
                return element(Reduce(body, folded, xs[count:], xs[:count], result))
        args = [new[a, in_fold] for a in s.args]
        if s.op == "call":
            return s.detail(*args)[0]  # type: ignore[no-any-return]
        return scalar.apply(s.op, *args, to=s.dtype, detail=s.detail)

    for pair in trace.placed():
        new[pair] = spelled(*pair)
    return generic(new[trace.value, False], x.shape)


def _read(y: Tensor, read: Read, shape: Shape) -> Tensor:
    index, at = tuple(read.at or ()), sizes.positions(shape)
    if read.where:  # Where it is not read, any element will do.
        y = never_empty(y)
        index = tuple(sizes.clamp(i, 0, n - 1) for i, n in zip(index, y.shape))
    axes = [k for i, n in zip(index, y.shape) for k, p in enumerate(at) if (p, shape[k]) == (i, n)]
    is_spread = 0 not in index and len(set(axes)) == y.rank
    return place(y, axes, shape) if is_spread else Window(y, IndexMap(shape, index))


def _dot(start: Tensor, left: Tensor, right: Tensor) -> Tensor:
    every, out = tuple(range(left.rank)), range(start.rank)

    def unrepeated(y: Tensor) -> tuple[Tensor, Axes]:
        return (y.x, y.spread.source_axes) if isinstance(y, Broadcast) else (y, every)

    (a, a_axes), (b, b_axes) = unrepeated(left), unrepeated(right)
    if len({*a_axes, *b_axes}) == left.rank:
        with suppress(IllTyped):  # A summed axis may be in one factor only.
            return Contract(a, b, start, Einsum(a_axes, b_axes, out))
    return Contract(left, right, start, Einsum(every, every, out))
