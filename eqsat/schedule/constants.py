"""What is computed ahead of any call, and which weights stay narrow in spite of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.ir.control import may_fail
from eqsat.ir.regions import is_free
from eqsat.ir.sizes import estimate
from eqsat.ir.sources import Data
from eqsat.ir.tensor import Tensor

_HOISTED_BYTES = 16 << 20
"""A constant may grow to this size, or to four times its operands', by being computed ahead."""
_WIDER = 1.25
"""A pad, or a scale for each row, makes a weight larger by less than this."""


class Held(NamedTuple):
    """How a value is kept in memory, if it is."""

    size: int
    """In bytes. A view that repeats its source takes no more than that does."""
    is_known: bool
    """It is the same in every call, and may be computed ahead of them."""
    is_narrow: bool = False
    """It widens a weight of 8 or 16 bits, so its readers compute it from that instead."""


def is_known(x: Tensor, known_operands: bool) -> bool:
    """Whether `x` is computed before any call, given whether all its operands are."""
    if not known_operands or not x.is_fixed or x.symbols:
        return False
    if x.is_view or not x.operands:
        return True
    own = sum(y.type.estimated_bytes for y in x.operands if not _is_spread(y))
    return x.type.estimated_bytes <= max(_HOISTED_BYTES, 4 * own)


def _is_spread(x: Tensor) -> bool:
    return is_free(x) and (x.repeats or not x.operands)


def held(x: Tensor, operands: Sequence[Held]) -> Held:
    size, sources = x.type.estimated_bytes, sum(y.size for y in operands)
    are_known = all(y.is_known for y in operands)
    if is_free(x):
        return Held(min(size, sources), is_known(x, are_known), any(y.is_narrow for y in operands))
    if are_known and size > _WIDER * sources and _reads_narrow_weight(x, operands):
        return Held(sources, True, True)
    return Held(size, is_known(x, are_known))


def _reads_narrow_weight(x: Tensor, operands: Sequence[Held]) -> bool:
    """Element by element, and from a bit or more for each."""
    count = estimate(x.type.size)
    if x.lowering != "loops" or x.fold_shape is not None or x.symbols or count <= Data.SMALL:
        return False
    pairs = zip(x.operands, operands)
    return any(h.is_narrow or (y.dtype.bits in (8, 16) and 8 * h.size >= count) for y, h in pairs)


def held_among(order: Sequence[Tensor], *, may_not_run: bool = False) -> dict[Tensor, Held]:
    """In a body that may not run, what might fail must wait until it does."""
    found: dict[Tensor, Held] = {}
    for x in order:
        found[x] = held(x, [found[y] for y in x.operands])
        if may_not_run and found[x].is_known and may_fail(x):
            found[x] = Held(x.type.estimated_bytes, False)
    return found


def known_among(order: Sequence[Tensor], *, may_not_run: bool = False) -> set[Tensor]:
    return {x for x, how in held_among(order, may_not_run=may_not_run).items() if how.is_known}
