"""The ops that move or pick elements, where the lowering picks others."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from eqsat.formats.onnx.repairs.graphs import Node, Repair, integers
from eqsat.formats.onnx.repairs.numbers import clipped


def _pad(node: Node) -> Sequence[str] | None:
    """IREE never finishes wrapping. Each axis is gathered instead."""
    mode, x = node.attribute("mode", "constant"), node.inputs[0]
    if mode != "wrap":
        return None
    shape, widths = node.shape(x), node.constant(1, "pads, in wrap mode,").reshape(2, -1)
    axes = node.constant(3, "axes").tolist() if node.input(3) else range(len(shape))
    for axis, before, after in zip(axes, *widths.tolist()):
        if before or after:
            x = _wrapped(node, x, axis % len(shape), shape[axis], before, after)
    return [x]


def _wrapped(node: Node, x: str, axis: int, size: int | None, before: int, after: int) -> str:
    if min(before, after) < 0:  # A negative width crops first.
        start, stop = max(-before, 0), after if after < 0 else np.iinfo(np.int64).max
        x = node.Slice(x, integers(start), integers(stop), integers(axis))
        size = size and size - start + min(after, 0)
    at = node.length(x, axis) if size is None else np.array(size, np.int64)
    left, right = np.arange(-max(before, 0), 0), np.arange(max(after, 0))
    parts = [node.Gather(x, node.Mod(k, at), axis=axis) if len(k) else "" for k in (left, right)]
    return node.Concat(*filter(None, (parts[0], x, parts[1])), axis=axis)


def _split(node: Node) -> Sequence[str] | None:
    """IREE reads the sizes of equal parts from their types, even where those do not say."""
    x, axis = node.inputs[0], node.attribute("axis", 0)
    if node.input(1) or node.shape(x)[axis] is not None:
        return None
    count = len(node.outputs)
    length = node.Unsqueeze(node.length(x, axis), integers(0))
    size = node.Div(node.Add(length, integers(count - 1)), integers(count))
    cuts = [node.Mul(size, integers(k)) for k in range(count + 1)]
    return [node.Slice(x, start, stop, integers(axis)) for start, stop in pairwise(cuts)]


def _space_to_depth(node: Node) -> Sequence[str] | None:
    """IREE knows only the DCR order, so its channels are then permuted."""
    if node.attribute("mode", "DCR") != "CRD":
        return None
    x, block = node.inputs[0], node.attribute("blocksize")
    if (channels := node.shape(x)[1]) is None:
        raise node.refusal("in CRD order, the number of channels must be fixed")
    order = np.arange(channels * block**2).reshape(-1, channels).T.ravel()
    return [node.Gather(*node.again(x, mode=None), order, axis=1)]


def _grid_sample(node: Node) -> Sequence[str] | None:
    """IREE rounds a point halfway between two pixels up, so each is first moved to its pixel."""
    padding = node.attribute("padding_mode", "zeros")
    if node.attribute("mode") != "nearest" or padding == "reflection":
        return None
    x, grid = node.inputs
    one, two = node.number(1, grid), node.number(2, grid)
    axes = np.arange(len(node.shape(x)) - 1, 1, -1)
    size = node.cast(node.Gather(node.Shape(x), axes), node.dtype(grid))
    aligned = node.attribute("align_corners", 0)
    span, edge = (node.Sub(size, one), node.number(0, grid)) if aligned else (size, one)
    pixel = node.Round(node.Div(node.Sub(node.Mul(node.Add(grid, one), span), edge), two))
    nearest = clipped(node, pixel, node.number(0, grid), node.Sub(size, one))
    snapped = node.Sub(node.Div(node.Add(node.Mul(nearest, two), edge), node.Max(span, one)), one)
    [y] = node.again(x, node.declare(snapped, grid), padding_mode=None)
    if padding == "border":
        return [y]
    moved = node.reduce("ReduceSum", node.Abs(node.Sub(nearest, pixel)), [-1])
    is_inside = node.Equal(node.Unsqueeze(moved, integers(1)), node.number(0, grid))
    return [node.Where(is_inside, y, node.number(0, x))]


def _checked(node: Node, index: str, table: str, axis: int) -> str:
    """IREE ignores or clamps some ops' bad indices, but a Gather fails on them."""
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    size = node.shape(table)[axis]
    length = node.length(table, axis) if size is None else np.array(size, np.int64)
    return node.Gather(node.Range(zero, length, one), index)


def _scatter_elements(node: Node) -> Sequence[str]:
    x, index, updates = node.inputs
    if node.attribute("reduction") == "mean" and not node.is_float(x):
        raise node.refusal("a mean of integers is not supported")
    checked = _checked(node, index, x, node.attribute("axis", 0))
    return node.again(x, node.declare(checked, index, np.int64), updates)


def _by_coordinates(node: Node) -> Sequence[str] | None:
    x, index, *updates = node.inputs
    if not (depth := node.shape(index)[-1]):
        return None
    first = node.attribute("batch_dims", 0)
    columns = (
        _checked(node, node.Slice(index, *map(integers, (k, k + 1, -1))), x, first + k)
        for k in range(depth)
    )
    return node.again(x, node.declare(node.Concat(*columns, axis=-1), index), *updates)


def _loss(node: Node) -> Sequence[str] | None:
    """IREE's weighted losses are wrong, so the weights are applied to the plain ones."""
    scores, labels, weights = map(node.input, range(3))
    if not weights:
        return None
    ignored, reduction = node.attribute("ignore_index"), node.attribute("reduction", "mean")
    logs = node.LogSoftmax(scores, axis=1) if node.op == "SoftmaxCrossEntropyLoss" else scores
    labels, zero = node.cast(labels, np.int64), node.number(0, scores)
    if ignored is not None:
        is_ignored = node.Equal(labels, np.array(ignored, np.int64))
        labels = node.Where(is_ignored, np.array(0, np.int64), labels)
    picked = node.GatherElements(logs, node.Unsqueeze(labels, integers(1)), axis=1)
    weight = node.Gather(weights, labels)
    loss = node.Mul(node.Neg(node.Squeeze(picked, integers(1))), weight)
    if ignored is not None:
        loss, weight = (node.Where(is_ignored, zero, x) for x in (loss, weight))
    if reduction != "none":
        loss = node.reduce("ReduceSum", loss)
    if reduction == "mean":
        loss = node.Div(loss, node.reduce("ReduceSum", weight))
    return [loss, logs]


REPAIRS: dict[str, Repair] = {
    "GatherND": _by_coordinates,
    "GridSample": _grid_sample,
    "NegativeLogLikelihoodLoss": _loss,
    "Pad": _pad,
    "ScatterElements": _scatter_elements,
    "ScatterND": _by_coordinates,
    "SoftmaxCrossEntropyLoss": _loss,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
}
