"""Finds the masks in a program, and follows what they blank through the ops after them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eqsat.dsl import *

from .indices import formula_of

GOOD_ROWS = 256
"""So many rows of a block repay packing a product's other factor again."""
_EDGES = {"eq": (0, 0), "ne": (0, 0), "lt": (None, -1), "le": (None, 0), "gt": (1, None)}
_EDGES |= {"ge": (0, None)}
_LARGEST_TABLE = 1 << 20
_CASTS = ("index_cast", "extsi", "trunci")


@analysis()
def position(x: Tensor) -> IndexMap | None:
    """The affine formula of position that an integer tensor holds, if it holds one."""
    if x.dtype.is_float or x.dtype is DType.i1:
        return None
    found = None
    match x:
        case Iota():
            found = x.mapping
        case Fill():
            found = IndexMap(x.shape, (int(x.value.value),))
        case Constant() if x.array.size <= _LARGEST_TABLE and _starts_evenly(x.array):
            found = formula_of(x.array.astype(np.int64))
        case View() if x.is_core and (source := position(x.x)):
            found = IndexMap(x.shape, source.at(x.index_map.index))
        case Generic() if (index := _formula(x.expression)) is not None:
            found = IndexMap(x.shape, (index,))
    return found if found and sizes.is_affine(found.index[0]) else None


def _starts_evenly(table: Array) -> bool:
    first = table.reshape(-1)[: min([4, *table.shape[-1:]])].tolist()
    return len({b - a for a, b in pairwise(first)}) <= 1


def _formula(root: Scalar) -> Size | None:
    found: dict[Scalar, Size] = {}
    for s in scalar.walk([root]):
        args = [found[a] for a in s.args]
        if s.op == "element" and (own := position(s.detail)):
            found[s] = own.index[0]
        elif s.op == "const" and not s.dtype.is_float:
            found[s] = int(s.value)
        elif s.op in ("addi", "subi"):
            found[s] = args[0] + (args[1] if s.op == "addi" else -args[1])
        elif s.op in ("muli", *_CASTS):
            found[s] = sizes.product(args)
        else:
            return None
        (low, high), limits = sizes.interval(found[s]), Range.of_type(s.dtype)
        is_inside = limits.low <= low and high <= limits.high
        if not (sizes.fits_in_64_bits(found[s]) if s.dtype.bits == 64 else is_inside):
            return None
    return found[root]


def band_where(gap: Size, shape: Shape, low: int | None, high: int | None) -> Band | None:
    """The positions at which `gap`, a formula, is from `low` to `high`, if they are a band."""
    at = sizes.positions(shape)
    steps = {sizes.stride(gap, loop): at.index(loop.expr) for loop in sizes.loops(gap)}
    if len(sizes.loops(gap)) != 2 or steps.keys() != {1, -1}:
        return None
    row, column = steps[-1], steps[1]
    offset = gap - at[column] + at[row]
    return (
        Band(0, 1, low, high).shifted(-offset).on(row, column) if isinstance(offset, int) else None
    )


def band_of(test: Scalar, shape: Shape) -> Band | None:
    """Where a comparison of positions holds, or for `ne` where it does not."""
    if not test.op.startswith("cmpi.") or test.args[0].dtype is DType.i1:
        return None
    left, right = map(_formula, test.args)
    if left is None or right is None:
        return None
    is_signed = test.op[-3] != "u" or (sizes.at_most(0, left) and sizes.at_most(0, right))
    return band_where(left - right, shape, *_EDGES[test.op[-2:]]) if is_signed else None


def _of_mask(band: Band, inside: bool = True) -> list[Blank]:
    sides = (band, not inside), (complement(band), inside)
    return [Blank(side, scalar.const(value, DType.i1)) for side, value in sides if side]


def through(view: View, band: Band) -> Band | None:
    """Where a band of its source lies in a view."""
    index = view.index_map.index
    return band_where(index[band.column] - index[band.row], view.shape, band.low, band.high)


def complement(band: Band) -> Band | None:
    if band.low is None and band.high is not None:
        return band._replace(low=band.high + 1, high=None)
    if band.high is None and band.low is not None:
        return band._replace(low=None, high=band.low - 1)
    return None


class Blank(NamedTuple):
    """Every element outside `band` is `value`."""

    band: Band
    value: Scalar
    is_exact: bool = True
    """Otherwise it holds where all that it is computed from is finite, and a zero has any sign."""


def _sorted(found: Sequence[Blank]) -> tuple[Blank, ...]:
    return tuple(sorted(set(found), key=repr))


@analysis(meet=lambda a, b: _sorted([*a, *b]), facts=[position])
def blanks(x: Tensor) -> tuple[Blank, ...]:
    """The bands outside which it has one value. A triangle of ones has two, one for each side."""
    match x:
        case Mask():
            return _sorted(_of_mask(x.band))
        case Constant() if x.rank > 1 and min(x.array.shape[-2:]) > 2 and x.array.size:
            return _sorted(_of_constant(x))
        case View() if x.is_core:
            moved = ((through(x, blank.band), blank) for blank in blanks(x.x))
            return _sorted([blank._replace(band=band) for band, blank in moved if band])
        case Generic() if not x.body.may_fail and any(blanks(y) or position(y) for y in x.xs):
            tests = [s for s in scalar.walk([x.expression]) if s.op.startswith("cmpi.")]
            found = {element(y): blanks(y) for y in x.xs} | {
                s: tuple(_of_mask(band, s.op != "cmpi.ne"))
                for s in tests
                if (band := band_of(s, x.shape))
            }
            bands = {blank.band for own in found.values() for blank in own}
            return _sorted([blank for band in bands if (blank := _outside(x, band, found))])
    return ()


def _outside(op: Generic, band: Band, found: Mapping[Scalar, Sequence[Blank]]) -> Blank | None:
    known = {s: blank for s, own in found.items() for blank in own if blank.band == band}
    values: dict[Scalar, Scalar] = {}
    is_exact = all(blank.is_exact for blank in known.values())
    for s in scalar.walk([root := op.expression]):
        values[s] = known[s].value if s in known else s
        if s.args and s not in known:
            step = scalar.apply(s.op, *(values[a] for a in s.args), to=s.dtype, detail=s.detail)
            values[s] = _absorbed(step) or step
            is_exact = is_exact and (values[s] is step or not s.dtype.is_float or s.op == "select")
    return Blank(band, values[root], is_exact) if values[root].op == "const" else None


def _absorbed(s: Scalar) -> Scalar | None:
    """The literal that a step gives whatever its other operand is, if that is finite."""
    if s.op == "select":
        return s.args[1] if s.args[1] is s.args[2] else None
    for k, literal in enumerate(s.args):
        if literal.op != "const":
            continue
        is_zero, is_infinite = literal.value == 0, s.dtype.is_float and abs(literal.value) == np.inf
        if (is_zero and s.op in ("mulf", "muli", "andi")) or (is_infinite and s.op == "addf"):
            return literal
        if k == 0 and ((is_zero and s.op == "divf") or (is_infinite and s.op == "subf")):
            return literal
        if s.op == "ori" and literal is scalar.const(-1, s.dtype):
            return literal
    return None


def _of_constant(x: Constant) -> list[Blank]:
    """The value in each far corner of its matrices, and the band that holds all the others."""
    bits, found = x.array.view(f"u{x.dtype.bytes}"), []
    rows, columns = bits.shape[-2:]
    first = bits.reshape(-1, rows, columns)[0]
    corners = first[:2, -2:][[0, 0, 1], [1, 0, 1]], first[-2:, :2][[1, 0, 1], [0, 0, 1]]
    for value in {int(corner[0]) for corner in corners if len(set(corner)) == 1}:
        differs = (bits != value).any(tuple(range(x.rank - 2)))
        if not (used := np.flatnonzero(differs.any(1))).size:
            continue
        low = int((differs.argmax(1)[used] - used).min())
        high = int((columns - 1 - differs[:, ::-1].argmax(1)[used] - used).max())
        edges = None if low == 1 - rows else low, None if high == columns - 1 else high
        literal = scalar.const(np.array(value, bits.dtype).view(x.dtype.numpy), x.dtype)
        found.append(Blank(Band(x.rank - 2, x.rank - 1, *edges), literal))
    return found


def two_values(x: Tensor) -> list[tuple[Blank, Scalar]]:
    """Where it is one value in a triangle and another outside: each side, and the value within."""
    values = {blank.band: blank for blank in blanks(x) if blank.is_exact}
    others = ((blank, complement(band)) for band, blank in values.items())
    return [(blank, values[other].value) for blank, other in others if other in values]
