"""Values that depend on no argument: fills, positions, triangles and small constants."""

from __future__ import annotations

import numpy as np

from eqsat.ir import scalar, sizes
from eqsat.ir.attributes import IndexMap, pick
from eqsat.ir.compute import cast, element, generic
from eqsat.ir.masks import Band, Mask
from eqsat.ir.movement import Reshape, Transpose, View
from eqsat.ir.sources import Constant, Data, Fill, Iota
from eqsat.ir.tensor import Tensor, listing, walk
from eqsat.ir.types import DType
from eqsat.rewrite.analysis import analysis

_MOST_OPS = 12


def _shorter(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return min(filter(None, (a, b)), key=lambda x: (len(walk([x])), listing([x])), default=None)


@analysis(meet=_shorter)
def fixed_value(x: Tensor) -> Tensor | None:
    """An equal tensor with no argument under it, unless that would take weights or many ops."""
    if isinstance(x, Constant):
        return x if x.data.flat.size <= Data.SMALL else as_formula(x)
    operands = list(map(fixed_value, x.operands))
    if not (x.lowering and all(operands)):
        return None
    # Views form cycles in an e-graph. A fact that grew on each way round would never settle.
    found = merged(x.with_operands(filter(None, operands)))
    return found if len(walk([found])) <= _MOST_OPS else None


def merged(x: Tensor) -> Tensor:
    """A view of a fill as a fill, and a reshape or a transpose of its like as one."""
    match x:
        case View(x=Fill(value=value)) if x.is_core:
            return Fill(value, x.shape)
        case Reshape(x=Reshape(x=source)):
            return Reshape(source, x.shape)
        case Transpose(x=Transpose(x=source, order=inner)):
            return Transpose(source, pick(inner, x.order))
    return x


def as_formula(x: Constant) -> Tensor | None:
    """The same as a function of position, if it counts in even steps or is a band."""
    return (_as_counting(x) or _as_band(x)) if x.data.flat.size > 1 else None


def counting_steps(x: Constant) -> tuple[int, int, int] | None:
    """The axis, start and step of a constant that is a range of whole numbers."""
    axes = [axis for axis, n in enumerate(x.shape) if n != 1]
    if len(axes) != 1 or x.dtype is DType.i1:
        return None
    flat = x.data.flat
    if not (abs(flat[:2].astype(float)) < 1 << 31).all():
        return None
    start, step = int(flat[0]), int(flat[1]) - int(flat[0])
    counted = (start + step * np.arange(flat.size)).astype(flat.dtype)
    return (axes[0], start, step) if step and counted.tobytes() == flat.tobytes() else None


def _as_counting(x: Constant) -> Tensor | None:
    if not (found := counting_steps(x)):
        return None
    axis, start, step = found
    return cast(Iota(IndexMap(x.shape, (start + step * sizes.positions(x.shape)[axis],))), x.dtype)


def band_of(x: Constant) -> tuple[Band, scalar.Scalar, scalar.Scalar] | None:
    """A band, and the one value inside it and the one outside."""
    axes = [axis for axis, n in enumerate(x.shape) if n != 1]
    if len(axes) != 2:
        return None
    matrix = x.array.squeeze()
    bits = matrix.view(f"u{x.dtype.bytes}")
    diagonals = np.concatenate([bits[:0:-1, 0], bits[0]])
    edges = (np.flatnonzero(diagonals[1:] != diagonals[:-1]) - len(bits) + 2).tolist()
    if len(edges) not in (1, 2) or len(np.unique(diagonals)) != 2:
        return None
    if not np.array_equal(bits[1:, 1:], bits[:-1, :-1]):
        return None
    corner, other = (
        scalar.node("const", (), x.dtype, int(n))
        for n in (diagonals[0], diagonals[edges[0] + len(bits) - 1])
    )
    if len(edges) == 2:
        return Band(axes[0], axes[1], edges[0], edges[1] - 1), other, corner
    if other.value == 0:
        return Band(axes[0], axes[1], None, edges[0] - 1), corner, other
    return Band(axes[0], axes[1], edges[0], None), other, corner


def _as_band(x: Constant) -> Tensor | None:
    if not (found := band_of(x)):
        return None
    band, inside, outside = found
    return generic(scalar.apply("select", element(Mask(x.shape, band)), inside, outside), x.shape)
