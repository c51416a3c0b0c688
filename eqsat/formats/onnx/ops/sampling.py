"""Ops that read an image between its pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eqsat.arrays import neural
from eqsat.arrays.neural import in_f32, widened
from eqsat.arrays.numbers import number
from eqsat.arrays.operands import INT64, lift, position
from eqsat.arrays.traced import Traced
from eqsat.arrays.ufuncs import where
from eqsat.formats.onnx.ops.flow import looped, row_of
from eqsat.formats.onnx.ops.indexing import from_start, looked_up
from eqsat.formats.onnx.ops.layers import sliding_of
from eqsat.formats.onnx.ops.movement import reshaped
from eqsat.formats.onnx.registry import Node, microsoft, op
from eqsat.formats.onnx.sizing import known, one_size, sizes_of
from eqsat.formats.onnx.tensors import is_float
from eqsat.ir import sizes
from eqsat.ir.sizes import Size
from eqsat.support.errors import Error

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_SHIFTING = ("asymmetric", "half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn")
"""The modes that treat every pixel alike, whatever the size of the image."""


def _real(size: Size) -> Any:
    return np.float32(size) if isinstance(size, int) else lift(number(size)).astype(np.float32)


def _reals(x: Any) -> list[Any]:
    """The elements of an operand that may be left out, as plain numbers where they are known."""
    if x is None:
        return []
    array = known(x)
    return list((x if array is None else array).astype(np.float32).reshape(-1))


def _whole(x: Any) -> Size:
    return one_size(x.astype(INT64))


def _scaled(n: Size, scale: Any) -> Size:
    if not isinstance(scale, Traced) and not isinstance(n, int):
        top, bottom = float(scale).as_integer_ratio()
        if bottom <= 256:  # The product is exact in f32, at any size of an image.
            return n * top // bottom
    return _whole(_real(n) * scale)


def _places(mode: str, length: Size, count: Size, scale: Any, box: Sequence[Any]) -> Any:
    """Where each of `count` results lies on an axis of `length`."""
    at = np.arange(count) if isinstance(count, int) else position((count,), 0)
    at, n, m = at.astype(np.float32), _real(length), _real(count)
    centres, steps = (at + 0.5) / scale - 0.5, at * (n - 1) / np.maximum(m - 1, 1)
    match mode:
        case "half_pixel":
            return centres
        case "half_pixel_symmetric":
            return n / 2 * (1 - m / (scale * n)) + centres
        case "pytorch_half_pixel":
            return centres * (m > 1)
        case "align_corners":
            return steps
        case "asymmetric":
            return at / scale
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "tf_crop_and_resize":
            return box[0] * (n - 1) + (box[1] - box[0]) * (steps + (m == 1) * (n - 1) / 2)
    raise Error(f"there is no coordinate_transformation_mode called {mode!r}")


@op("Resize")
def _resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    shape: Any = None,
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    node: Node,
    **attributes: Any,
) -> Any:
    if node.version < 11:
        return _upsample(x, roi, **attributes)
    along = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    lengths, factors = [x.dims[axis] for axis in along], _reals(scales)
    if factors:
        counts = [_scaled(n, scale) for n, scale in zip(lengths, factors, strict=True)]
    else:
        counts = list(sizes_of(shape))
        factors = [_ratio(m, n) for m, n in zip(counts, lengths, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            pick = {"not_larger": np.minimum, "not_smaller": np.maximum}[keep_aspect_ratio_policy]
            factors = [reduce(pick, factors)] * len(along)
            counts = [_whole(_real(n) * factors[0] + 0.5) for n in lengths]
    corners = _reals(roi) or [0] * len(along) + [1] * len(along)
    boxes = zip(corners, corners[len(along) :])
    return _resized(x, list(zip(along, counts, factors, boxes)), **attributes)


def _ratio(count: Size, length: Size) -> Any:
    if isinstance(times := count // length, int) and times * length == count:
        return np.float32(times)
    return _real(count) / _real(length)


@op("Upsample")
def _upsample(x: Any, scales: Any, *, mode: str = "nearest") -> Any:
    for axis, (n, scale) in enumerate(zip(x.dims, _reals(scales), strict=True)):
        rounding = "ceil" if not isinstance(scale, Traced) and scale < 1 else "floor"
        change = axis, _scaled(n, scale), scale, (0, 1)
        options: Any = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        x = _resized(x, [change], mode=mode.replace("bilinear", "linear"), **options)
    return x


def _resized(
    x: Any,
    changes: Sequence[tuple[int, Size, Any, Sequence[Any]]],
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: Any = 0,
    extrapolation_value: Any = 0.0,
    antialias: Any = 0,
) -> Any:
    """Each change has an axis, its new size, its scale and its part of the region of interest."""
    how, y, is_outside = coordinate_transformation_mode, x, None
    if mode != "nearest":
        y = widened(x) if is_float(x) else x.astype(np.float32)
    for axis, count, scale, box in changes:
        n, is_plain = x.dims[axis], not isinstance(scale, Traced)
        crops = how == "tf_crop_and_resize"
        is_whole = not crops or (known(box[0]) == 0 and known(box[1]) == 1)
        if count == n and is_plain and scale == 1 and is_whole:
            continue
        places = _places(how, n, count, scale, box)
        if crops:
            own = ((places < 0) | (places > _real(n - 1)))[(..., *[None] * (x.ndim - 1 - axis))]
            is_outside = own if is_outside is None else is_outside | own
        if mode != "nearest":
            if antialias and not is_plain:
                raise Error("with antialias, the scales must be known before the call")
            y = neural.interpolated(
                y,
                axis,
                places,
                mode,
                coefficient=cubic_coeff_a,
                stretch=max(1, 1 / float(scale)) if antialias else 1,
                excludes_outside=bool(exclude_outside),
            )
        elif is_plain and how in _SHIFTING and _only_repeats(how, nearest_mode, scale):
            y = neural.repeated(y, axis, int(scale))
        else:
            nearest = lift(_ROUNDINGS[nearest_mode](places)).astype(INT64)
            y = neural.taken(y, axis, nearest.clip(0, number(n - 1)))
    y = y if is_outside is None else where(is_outside, np.asarray(extrapolation_value, y.dtype), y)
    if antialias and not is_float(x):
        y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y.astype(x.dtype)


def _only_repeats(mode: str, rounding: str, scale: Any) -> bool:
    if scale % 1 or not 1 <= scale <= 1024:
        return False
    nearest = _ROUNDINGS[rounding](_places(mode, 2, 2 * int(scale), scale, ()))
    return bool((nearest == np.arange(2 * int(scale)) // int(scale)).all())


def _taps(place: Any, mode: str) -> list[tuple[Any, Any]]:
    """The pixels that count along one axis, with their weights."""
    if mode == "nearest":
        return [(np.rint(place), 1)]
    weigh, reach = neural.KERNELS[mode]
    pixels = [np.floor(place) + k for k in range(1 - reach, reach + 1)]
    return [(pixel, weigh(abs(pixel - place), -0.75)) for pixel in pixels]


def _terms(x: Any, leading: Sequence[Any], taps: Sequence[Sequence[tuple[Any, Any]]]) -> list[Any]:
    """Each weighted pixel of `x[leading]`. One outside the image is 0."""
    terms = []
    for corner in product(*taps):
        pixels = [(at, _real(n)) for (at, _), n in zip(corner, x.dims[len(leading) :], strict=True)]
        is_inside = reduce(np.logical_and, ((at >= 0) & (at < n) for at, n in pixels))
        indices = [where(is_inside, at, 0).astype(INT64) for at, _ in pixels]
        value = looked_up(x, [*leading, *indices]) * math.prod(weight for _, weight in corner)
        terms.append(where(is_inside, value, 0))
    return terms


def _reflected(place: Any, low: Any, high: Any) -> Any:
    span = high - low
    folded = abs(np.fmod(abs(place - low), 2 * span) - span)
    return where(span > 0, high - folded, 0)


@op("GridSample")
@microsoft("GridSample")
def _grid_sample(
    x: Any, grid: Any, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Any:
    mode, taps = mode.removeprefix("bi"), []
    y, grid = widened(x) if is_float(x) else x.astype(np.float32), widened(grid)
    for axis, size in enumerate(x.dims[2:]):
        n, at = _real(size), grid[:, None, ..., x.ndim - 3 - axis]
        place = (at + 1) / 2 * (n - 1) if align_corners else ((at + 1) * n - 1) / 2

        def held(at: Any, n: Any = n) -> Any:
            if padding_mode == "reflection":
                at = _reflected(at, *((0, n - 1) if align_corners else (-0.5, n - 0.5)))
            return at if padding_mode == "zeros" else np.clip(at, 0, n - 1)

        own = _taps(place if mode == "cubic" else held(place), mode)
        taps.append([(held(at) if mode == "cubic" else at, weight) for at, weight in own])
    shape = (*x.dims[:2], *grid.dims[1:-1])
    return reduce(np.add, _terms(y, [position(shape, 0), position(shape, 1)], taps)).astype(x.dtype)


@op("DeformConv")
@in_f32
def _deform_conv(
    x: Any,
    w: Any,
    offsets: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = (),
    **window: Any,
) -> Any:
    (batch, channels, *image), kernel = x.dims, w.dims[2:]
    sliding, counts = sliding_of(tuple(image), kernel, **window), offsets.dims[2:]
    shape = (batch, offset_group, channels // offset_group, *kernel, *counts)
    moves = reshaped(offsets, (batch, offset_group, 1, *kernel, len(image), *counts))
    taps = []
    for k, (step, gap, low) in enumerate(zip(sliding.strides, sliding.dilations, sliding.low)):
        plain = position(shape, 3 + len(image) + k) * step + position(shape, 3 + k) * gap - low
        taps.append(_taps(plain.astype(x.dtype) + row_of(moves, 3 + len(image), k), "linear"))
    leading = [position(shape, 0), position(shape, 1) * number(shape[2]) + position(shape, 2)]
    values = reduce(np.add, _terms(x, leading, taps))
    if mask is not None:
        values = values * reshaped(mask, (batch, offset_group, 1, *kernel, *counts))
    columns = reshaped(values, (batch, group, -1, sizes.product(counts)))
    y = reshaped(w.reshape(group, w.shape[0] // group, -1) @ columns, (batch, w.dims[0], *counts))
    return y if bias is None else y + neural.per_channel(bias, y)


@op("RoiAlign")
@in_f32
def _roi_align(
    x: Any,
    regions: Any,
    images: Any,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Node,
) -> Any:
    """A loop goes over the samples of a bin, of which each region has its own number."""
    default = "half_pixel" if node.version >= 16 else "output_half_pixel"
    is_centred = (coordinate_transformation_mode or default) == "half_pixel"
    corners = (regions * spatial_scale - 0.5 * is_centred)[:, ::-1, None, None, None]
    shape = (regions.dims[0], x.dims[1], output_height, output_width)
    starts = [corners[:, 2 + k] for k in (0, 1)]
    lengths = [corners[:, k] - starts[k] for k in (0, 1)]
    bins = [(n if is_centred else np.maximum(n, 1)) / shape[2 + k] for k, n in enumerate(lengths)]
    counts = [
        np.full_like(n, sampling_ratio) if sampling_ratio else np.ceil(n).clip(0) for n in bins
    ]
    leading = [from_start(images, x.dims[0])[:, None, None, None], position(shape, 1)]
    total = (counts[0] * counts[1]).astype(INT64)

    def step(trip: Size, carried: list[Any]) -> list[Any]:
        sample, taps = lift(number(trip)), []
        for k, at in enumerate(np.divmod(sample, counts[1].astype(INT64))):
            n, offset = _real(x.dims[2 + k]), (at.astype(x.dtype) + 0.5) / counts[k]
            place = starts[k] + (position(shape, 2 + k).astype(x.dtype) + offset) * bins[k]
            taps.append(
                _taps(where((place < -1) | (place > n), -2, place.clip(0, n - 1)), "linear")
            )
        combine = {"avg": np.add, "max": np.maximum}[mode]
        new = reduce(combine, _terms(x, leading, taps))
        new = where(sample == 0, new, combine(carried[1], new))
        return [(sample + 1 < total).any(), where(sample < total, new, carried[1])]

    y = looped(None, [(total > 0).any(), np.zeros_like(x, shape=shape)], step, tests=True)[1]
    return y / np.maximum(total, 1).astype(x.dtype) if mode == "avg" else y


@op("MaxRoiPool")
@in_f32
def _max_roi_pool(
    x: Any, regions: Any, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Any:
    corners = neural.applied("round", regions[:, :0:-1] * spatial_scale)[:, :, None, None]
    y = neural.taken(x, 0, from_start(regions[:, 0], x.dims[0]))
    for k, count in enumerate(pooled_shape):
        start, at = corners[:, 2 + k], np.arange(count, dtype=np.float32)[:, None]
        each = np.maximum(corners[:, k] - start + 1, 1) / count
        pixels = position((x.dims[2 + k],), 0)
        covers = (pixels >= np.floor(at * each) + start) & (
            pixels < np.ceil((at + 1) * each) + start
        )
        rows = np.moveaxis(y, 2, -1)[..., None, :]
        y = where(covers[:, None, None], rows, -np.inf).max(-1, initial=-np.inf)
    return where(y == -np.inf, 0, y)
