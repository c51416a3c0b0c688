"""Convolutions with less arithmetic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from eqsat.dsl import *

from .variables import mapping, padding, value, x

ENOUGH_CHANNELS = 8
"""With fewer, a transform costs more than the products that it saves."""


class Convolution(NamedTuple):
    """A 3x3 convolution with unit strides, in any layout."""

    op: Contract
    image_axes: Axes
    """The image's batch axes, and then its height, width and channel axes."""
    weights: Tensor
    """By kernel row, kernel column, channel and filter."""
    labels: Axes
    """The result's batch axes, and then its height, width and filter axes."""

    @property
    def shape(self) -> Shape:
        return pick(self.op.shape, self.labels)

    def finish(self, sums: Tensor) -> Tensor:
        """The result, from sums in the order of `labels`."""
        return Transpose(sums, inverse(self.labels)) + self.op.init


def convolution(op: Contract, mapping: IndexMap) -> Convolution:
    require(op.dtype in (DType.f32, DType.f64), "the transforms need f32 or f64")
    e, position = op.einsum, sizes.positions(mapping.shape)
    own = {p: label for p, label in zip(position, e.lhs) if p != 0}
    taps = [a for a in e.summed if op.extents[a] == 3]
    rows = [a for a in e.lhs if a not in e.rhs]
    sliding = {
        p + q: (a, b) for p, a in own.items() for q, b in own.items() if a in rows and b in taps
    }
    spatial = [(axis, *sliding[i]) for axis, i in enumerate(mapping.index) if i in sliding]
    plain = {axis: own[i] for axis, i in enumerate(mapping.index) if i in own}
    batch = [axis for axis, label in plain.items() if label in rows]
    channel = [axis for axis, label in plain.items() if label in e.summed]
    filters = [a for a in e.rhs if a not in e.lhs]
    require(len(spatial) == 2 and len(channel) == len(filters) == 1, "it is no 3x3 convolution")
    axes, outputs, kernel = zip(*spatial)
    labels = (*(plain[axis] for axis in batch), *outputs, *filters)
    weights = (*kernel, plain[channel[0]], *filters)
    is_dense = sorted(labels) == list(e.out) and sorted(weights) == sorted(e.rhs)
    require(is_dense and len(batch) + 3 == len(mapping.index), "it has groups or other loops")
    ordered = Transpose(op.rhs, tuple(map(e.rhs.index, weights)))
    return Convolution(op, (*batch, *axes, *channel), ordered, labels)


def product(spec: str, a: Tensor, b: Tensor) -> Tensor:
    """An einsum. Leading axes of `a` that the spec leaves out are batch axes."""
    inputs, out = spec.split("->")
    lhs, rhs = inputs.split(",")
    extra = "".join(map(chr, range(65, 65 + a.rank - len(lhs))))
    einsum = Einsum(extra + lhs, rhs, extra + out)
    return Contract(a, b, fill(0, a.dtype, einsum.extents(a.shape, b.shape)[: einsum.rank]), einsum)


def slide(x: Tensor, axis: int, count: Size, length: int, step: int) -> Tensor:
    """Split an axis into `count` runs of `length`, which start `step` apart."""
    shape = replaced(x.shape, axis, count, length)
    at = sizes.positions(shape)
    return Window(x, IndexMap(shape, (*at[:axis], at[axis] * step + at[axis + 1], *at[axis + 2 :])))


def winograd(conv: Convolution, x: Tensor, points: list[float]) -> Tensor:
    """Toom-Cook in both directions, evaluated at `points` and at infinity."""
    size, span = len(points) - 1, len(points) + 1
    *batch, height, width, filters = conv.shape
    channels = conv.weights.shape[2]
    hunch(sizes.at_most(ENOUGH_CHANNELS, sizes.minimum(channels, filters)), "too few channels")
    require(sizes.at_most(size, sizes.minimum(height, width)), "the image is smaller than a tile")

    def evaluation(degree: int) -> np.ndarray:
        return np.vstack([np.vander(points, degree, increasing=True), np.eye(degree)[-1]])

    def matrix(entries: ArrayLike) -> Tensor:
        return constant(entries, x.dtype)

    # Each row's scale moves to the weights, which leaves short exact numbers to multiply data by.
    scale = np.array([*(np.prod([p - q for q in points if q != p]) for p in points), 1])[:, None]
    to_tile = matrix(np.round(np.linalg.inv(evaluation(span)).T * scale, 9) + 0.0)
    to_weights, to_result = matrix(evaluation(3) / scale), matrix(evaluation(size).T)
    rows, columns, first = sizes.ceildiv(height, size), sizes.ceildiv(width, size), len(batch)
    wanted = dict(zip(conv.image_axes, (*batch, rows * size + 2, columns * size + 2, channels)))
    read = dict(zip(conv.image_axes, (*batch, height + 2, width + 2, channels)))
    box = Box.whole(read[axis] for axis in range(x.rank))
    grown = Padding.around(box, tuple(wanted[axis] for axis in range(x.rank)))
    image = Transpose(Pad(Slice(x, box), fill(0, x.dtype), grown), conv.image_axes)
    tiles = product("hiwc,ai->hawc", slide(image, first, rows, span, size), to_tile)
    tiles = product("hawjc,bj->habwc", slide(tiles, first + 2, columns, span, size), to_tile)
    weights = product(
        "ajcf,bj->abcf", product("ijcf,ai->ajcf", conv.weights, to_weights), to_weights
    )
    sums = product("habwc,abcf->habwf", tiles, weights)
    sums = product("hpbwf,qb->hpwqf", product("habwf,pa->hpbwf", sums, to_result), to_result)
    whole = Reshape(sums, (*batch, rows * size, columns * size, filters))
    return conv.finish(Slice(whole, Box.whole(conv.shape)))


def convolution_of(image: Tensor) -> Tensor:
    return Contract(Window(image, mapping), ANY, ANY, ANY)


@rule(convolution_of(x), numerics="fast")
def winograd_4x4(it: Contract, x: Tensor, mapping: IndexMap) -> Tensor:
    """A 3x3 convolution in 4x4 tiles takes 36 products where it took 144."""
    return winograd(convolution(it, mapping), x, [0, 1, -1, 2, -2])


@rule(convolution_of(x), numerics="fast")
def winograd_2x2(it: Contract, x: Tensor, mapping: IndexMap) -> Tensor:
    """A 3x3 convolution in 2x2 tiles takes 16 products where it took 36."""
    return winograd(convolution(it, mapping), x, [0, 1, -1])


@rule(convolution_of(Pad(Window(x, var("doubling", IndexMap)), value, padding)), numerics="fast")
def convolution_of_upsampling(
    it: Contract, x: Tensor, doubling: IndexMap, value: Tensor, padding: Padding, mapping: IndexMap
) -> Tensor:
    """After nearest doubling, a padded 3x3 convolution is four 2x2 ones on the small image."""
    conv = convolution(it, mapping)
    *batch, height, width, _ = conv.shape
    doubled = tuple(int(axis in conv.image_axes[-3:-1]) for axis in range(len(doubling.shape)))
    halves = tuple(p // (1 + d) for p, d in zip(sizes.positions(doubling.shape), doubled))
    grown = tuple(n * (1 + d) for n, d in zip(x.shape, doubled))
    require((doubling.index, doubling.shape) == (halves, grown), "it is no doubling of the image")
    require(padding == Padding(doubled, doubled), "the padding is not one all round")
    read = (*batch, height, width, conv.weights.shape[2])
    require(pick(grown, conv.image_axes) == read, "it reads only part of the image")
    # For each parity of the result and each small tap, the large taps that land on it.
    merge = constant([[[1, 0, 0], [0, 1, 1]], [[1, 1, 0], [0, 0, 1]]], x.dtype)
    weights = product("pujcf,qvj->pquvcf", product("ijcf,pui->pujcf", conv.weights, merge), merge)
    image = Transpose(Pad(x, value, padding), conv.image_axes)
    shape = (*batch, height // 2, 2, width // 2, 2, 2, 2, read[-1])
    *n, h, p, w, q, u, v, c = sizes.positions(shape)
    patches = Window(image, IndexMap(shape, (*n, h + p + u, w + q + v, c)))
    return conv.finish(Reshape(product("hpwquvc,pquvcf->hpwqf", patches, weights), conv.shape))
