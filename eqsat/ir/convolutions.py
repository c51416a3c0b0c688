"""Finds the convolutions and pools in folds over windows, for libraries that have them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from eqsat.ir import sizes
from eqsat.ir.attributes import Axes, Box, Einsum, Span, inverse, pick
from eqsat.ir.compute import Contract, Reduce, combining_body
from eqsat.ir.movement import Reshape, Slice, Transpose, View, Window
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType

_POOLED, _POOLED_BYTES = ("addf", "maximumf"), ("maxsi", "maxui")


class Convolution(NamedTuple):
    """The sum of products is the convolution, reshaped to `dims` and transposed by `order`.

    That leaves out the contraction's unit axes.
    """

    image: Tensor
    """Batch, channels, and then space."""
    kernel: Tensor
    """Output channels, the input channels of one group, and then space."""
    strides: Shape
    dilations: Shape
    dims: Shape
    order: Axes
    is_swapped: bool = False
    """The image is the contraction's second operand."""


def find_pool(x: Reduce) -> Convolution | None:
    """A sum or a maximum over windows of each channel. The kernel is there for its shape."""
    terms, init = x.xs[0], x.inits[0]
    ops = _POOLED if x.dtype.is_float else _POOLED_BYTES * (x.dtype is DType.i8)
    is_plain = any(x.body == combining_body(op, x.dtype) for op in ops)
    if not is_plain or not all(isinstance(n, int) for n in x.fold_shape):
        return None
    labels = Einsum(range(terms.rank), x.axes, x.kept_axes)
    found = find_convolution(Contract(terms, fill(1, x.dtype, x.fold_shape), init, labels))
    if not found or found.kernel.shape[1] != 1:
        return None
    # To a convolution all channels were the batch.
    *batch, channels = found.dims[: len(found.dims) - len(found.strides)] or (1,)
    shape = sizes.product(batch), channels, *found.image.shape[2:]
    image = found.image.x if isinstance(found.image, Reshape) else found.image
    return found._replace(image=Reshape(image, shape))


def find_convolution(x: Contract) -> Convolution | None:
    if not all(sizes.at_most(1, n) for n in x.extents[x.rank :]):
        return None
    sides = [(x.lhs, x.einsum.lhs), (x.rhs, x.einsum.rhs)]
    for (view, labels), other in (sides, sides[::-1]):
        index = pick(sizes.positions(x.extents), labels)
        while isinstance(view, View):
            is_window, index, view = isinstance(view, Window), view.source_index(index), view.x
            if is_window and (found := _match(x, view, index, *other)):
                return found._replace(is_swapped=other is sides[0])
    return None


def _match(
    x: Contract, image: Tensor, index: Shape, kernel: Tensor, kernel_labels: Axes
) -> Convolution | None:
    """Each axis of the image must follow one loop, or a result's loop and a summed one."""
    extents = x.extents
    loops = {k: sizes.loop(f"d{k}", n) for k, n in enumerate(extents) if n != 1}
    spans, image_labels, space = [], [], []
    for i in index:
        steps = {k: sizes.stride(i, loop) for k, loop in loops.items() if loop in sizes.loops(i)}
        forward = {k: step for k, step in steps.items() if isinstance(step, int) and step > 0}
        if len(forward) < len(steps) or len(steps) > 2:
            return None
        start = sizes.substitute(i, dict.fromkeys(loops.values(), 0))
        if len(steps) == 2:
            (out, stride), (tap, dilation) = forward.items()
            if out >= x.rank or out in kernel_labels or tap < x.rank:
                return None
            space.append((out, tap, stride, dilation))
            spans.append(
                Span(start, stride * (extents[out] - 1) + dilation * (extents[tap] - 1) + 1)
            )
        else:
            spans.append(
                next((Span(start, extents[k], s) for k, s in forward.items()), Span(start, 1))
            )
        image_labels.append(min(steps, default=-1))
    if not space or not Box(spans).could_fit(image.shape):
        return None
    outs, taps, strides, dilations = zip(*space)
    single = [k for k in image_labels if k >= 0 and k not in outs]
    batch = [k for k in single if k not in kernel_labels]
    groups = [k for k in single if k in kernel_labels and k < x.rank]
    inner = [k for k in single if k >= x.rank]
    outer = [k for k in kernel_labels if k in loops and k < x.rank and k not in groups]
    if sorted([*single, *outs, *taps, *outer]) != list(loops) or 0 in extents:
        return None
    result = [*batch, *groups, *outer, *outs]
    return Convolution(
        _merged(Slice(image, Box(spans)), image_labels, [batch, groups + inner, *zip(outs)]),
        _merged(kernel, kernel_labels, [groups + outer, inner, *zip(taps)]),
        strides,
        dilations,
        pick(extents, result),
        inverse(result),
    )


def _merged(x: Tensor, labels: Sequence[int], groups: Sequence[Iterable[int]]) -> Tensor:
    """`x` with one axis for each group of labels. The axes in no group have length 1."""
    axes = [[labels.index(label) for label in group] for group in groups]
    order = [axis for group in axes for axis in group]
    kept = Reshape(x, pick(x.shape, sorted(order)))
    moved = Transpose(kept, tuple(sorted(order).index(axis) for axis in order))
    return Reshape(moved, tuple(sizes.product(pick(x.shape, group)) for group in axes))
