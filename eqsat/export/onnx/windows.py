"""Convolutions and pools, with the padding of their images as an attribute."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.export.onnx.layouts import Layouts, Value
from eqsat.export.onnx.nodes import Node, applied, pointwise
from eqsat.export.onnx.quantized import convolution
from eqsat.ir import reshapes, scalar, sizes
from eqsat.ir.attributes import Padding, pick
from eqsat.ir.compute import Contract, Reduce
from eqsat.ir.convolutions import Convolution, find_convolution, find_pool
from eqsat.ir.movement import Pad, Reshape, Slice, Transpose
from eqsat.ir.narrow import NarrowContract
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType


class Windowed(NamedTuple):
    op: str
    found: Convolution
    """Its image is without the `pads`."""
    pads: tuple[int, ...]

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return (self.found.image, self.found.kernel)[: 1 + (self.op == "Conv")]


def find_windowed(x: Tensor) -> Windowed | None:
    found, op, border = None, "Conv", 0.0
    if isinstance(x, NarrowContract):  # The bytes themselves are convolved.
        zeros = Fill(scalar.const(0, x.lhs.dtype), x.shape)
        found = find_convolution(Contract(x.lhs, x.rhs, zeros, x.einsum))
    elif x.dtype is DType.f64:  # ONNX Runtime has neither op for these.
        return None
    elif isinstance(x, Contract) and (x.dtype.is_float or x.dtype is DType.i32):
        found = find_convolution(x)
    elif isinstance(x, Reduce) and (found := find_pool(x)):
        op, border = _POOLS[x.body.results[0].op]
    if not found or not found.kernel.type.is_static:
        return None
    bare, padding = _unpadded(found.image, border)
    pads = padding.low[2:] + padding.high[2:]
    taps = found.kernel.shape[2:]
    is_absorbed = all(isinstance(n, int) for n in pads) and not {0, 1} & {*padding.axes}
    if op != "Conv":  # No window may lie wholly in the border.
        is_absorbed = is_absorbed and all(map(sizes.at_most, pads, [n - 1 for n in taps * 2]))
        is_absorbed = is_absorbed and {*found.dilations} == {1}
    if not is_absorbed:
        bare, pads = found.image, (0,) * len(pads)
    return Windowed(op, found._replace(image=bare), tuple(map(sizes.estimate, pads)))


_POOLS = {"maximumf": ("MaxPool", -math.inf), "addf": ("AveragePool", 0.0)}
_POOLS |= {"maxsi": ("MaxPool", -128), "maxui": ("MaxPool", 0)}


def _unpadded(x: Tensor, border: float) -> tuple[Tensor, Padding]:
    """`x` as another tensor with that border, which may lie under some views."""
    none = Padding((0,) * x.rank, (0,) * x.rank)
    if isinstance(x, Pad) and isinstance(x.value, Fill) and x.value.value.value == border:
        return x.x, x.padding
    if not isinstance(x, Slice | Transpose | Reshape):
        return x, none
    bare, padding = _unpadded(x.x, border)
    if isinstance(x, Transpose):
        return Transpose(bare, x.order), padding.along(x.order)
    if isinstance(x, Reshape):
        kept = reshapes.untouched_axes(x.x.shape, x.dims)
        if not padding.axes or not {*padding.axes} <= kept.keys():
            return x, none
        sources = {new: old for old, new in kept.items()}
        low, high = (
            tuple(edge[sources[k]] if k in sources else 0 for k in range(x.rank))
            for edge in (padding.low, padding.high)
        )
        dims = tuple(n - a - b for n, a, b in zip(x.dims, low, high))
        return Reshape(bare, dims), Padding(low, high)
    if not x.box.is_dense or not padding.axes:
        return x, none
    place, inside = x.box.overlap(padding.low, bare.shape)
    return Slice(bare, inside), Padding.around(place, x.shape)


def windowed(graph: Layouts, how: Windowed, operands: Sequence[Value]) -> Value | None:
    """From the image and any kernel, a value whose axes are `dims`. It lacks the op's init.

    None for a convolution of integers that were not bytes.
    """
    found, op = how.found, how.op
    image = graph.dense(operands[0], found.image.shape)
    taps, space = found.kernel.shape[2:], found.dims[-len(found.strides) :]
    options: dict[str, object] = {"strides": found.strides, "kernel_shape": taps, "pads": how.pads}
    options |= {"dilations": found.dilations} if {*found.dilations} != {1} else {}
    image = _untrimmed(image, how, space)
    if op == "Conv":
        kernel = graph.dense(operands[1], found.kernel.shape)
        dims = image.dims[0], kernel.dims[0], *space
        options["group"] = image.dims[1] // kernel.dims[1]
        if (total := convolution(image, kernel, dims, **options)) is None:
            return None
    elif op == "MaxPool":
        total = applied(op, [image], (*image.dims[:2], *space), **options)
    else:
        mean = applied(op, [image], (*image.dims[:2], *space), count_include_pad=1, **options)
        total = pointwise("Mul", mean, sizes.estimate(sizes.product(taps)))
    return graph.in_shape(Value.of(total), total.dims, found.dims)


def _untrimmed(image: Node, how: Windowed, space: Shape) -> Node:
    """A strided window skips the last rows of its image by itself."""
    if image.op != "Slice" or any(y.op != "Literal" for y in pick(image.inputs, (1, 3, 4))):
        return image
    whole, starts, _, _, steps = image.inputs
    if starts.attributes["array"].any() or (steps.attributes["array"] != 1).any():
        return image
    found, rank = how.found, len(space)
    reaches = (d * (n - 1) + 1 for d, n in zip(found.dilations, found.kernel.shape[2:]))
    edges = zip(whole.dims[2:], how.pads[:rank], how.pads[rank:], reaches, found.strides)
    given = tuple((n + low + high - reach) // stride + 1 for n, low, high, reach, stride in edges)
    return whole if (*whole.dims[:2], *given) == (*image.dims[:2], *space) else image
