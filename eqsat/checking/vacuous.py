"""What an empty tensor hides. A sum of `x / 0` over nothing is finite only for want of a term."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from eqsat.ir.compute import Generic, Reduce
from eqsat.ir.primitives import ProgramError
from eqsat.ir.sources import Fill
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import Array

_MOST_INPUTS = 8


def hides_non_finite(roots: Sequence[Tensor], values: Mapping[Tensor, Array]) -> bool:
    """Whether some term of an empty tensor would be infinite or NaN, if it had any."""
    stand_ins: dict[Tensor, Array] = {}
    for x in walk(roots):
        if values[x].size and all(values[y].size for y in x.operands):
            stand_ins[x] = _extremes(values[x])
            continue
        terms = _terms(x, [stand_ins[y] for y in x.operands])
        if x.dtype.is_float and not np.isfinite(terms.astype(np.float64)).all():
            return True
        stand_ins[x] = _extremes(values[x] if values[x].size else terms)
    return False


def _terms(x: Tensor, operands: Sequence[Array]) -> Array:
    """What `x` would be made of, from some values of each operand."""
    if isinstance(x, Fill):
        return np.array([x.value.value], x.dtype.numpy)
    if isinstance(x, Generic | Reduce):
        if isinstance(x, Reduce):  # An initial value is no term, and a maximum's is -inf.
            operands = [*operands[: len(x.xs)], *(np.ones(1, y.dtype.numpy) for y in x.inits)]
        if len(operands) <= _MOST_INPUTS:
            with suppress(ProgramError):
                results = x.body.evaluate(*np.meshgrid(*operands))
                return np.asarray(results[x.result if isinstance(x, Reduce) else 0])
    elif moved := [a for y, a in zip(x.operands, operands) if y.dtype is x.dtype]:
        return np.concatenate(moved)
    return np.ones(1, x.dtype.numpy)


def _extremes(values: Array) -> Array:
    """The least, the greatest and the nearest to zero. A NaN is all three."""
    flat = values.ravel()
    wide = flat.astype(np.float64)
    return flat[[wide.argmin(), wide.argmax(), abs(wide).argmin()]]
