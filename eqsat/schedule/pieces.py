"""Wide concats and long chains of inserts, as pieces that are each written straight into place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from eqsat.ir.attributes import Box
from eqsat.ir.tensor import Tensor

_FEW = 16
"""Up to this many pieces, a consumer's loops can be cut into a region for each."""


class Piece(NamedTuple):
    x: Tensor
    box: Box


def many_pieces(x: Tensor, may_dissolve: Callable[[Tensor], bool]) -> list[Piece]:
    """What to write where, in order, to make `x`. None at all unless they are many."""
    if not x.parts:
        return []
    pieces, pending, repeated = [], [Piece(x, Box.whole(x.shape))], set[Tensor]()
    while pending:
        y, box = piece = pending.pop()
        if (parts := y.parts) and y not in repeated and (y is x or may_dissolve(y)):
            # To dissolve a repeated operand would double the pieces at each level.
            repeated.update(z for z, n in Counter(y.operands).items() if n > 1)
            pending += [Piece(z, box.then(inner)) for z, inner in reversed(parts)]
        elif 0 not in y.shape:
            pieces.append(piece)
    return pieces if len(pieces) > _FEW else []
