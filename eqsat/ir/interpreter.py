"""Runs tensors op by op, with no optimization."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from eqsat.ir.graph import postorder
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array


def compute(
    roots: Sequence[Tensor], given: Mapping[Tensor, Array] | None = None, sizes: Sizes | None = None
) -> list[Array]:
    """The values of `roots`. They may be views of one another, or of what was `given`."""
    values = dict(given or {})
    order = postorder(roots, lambda x: () if x in values else x.operands)
    order = [x for x in order if x not in values]
    uses = Counter([*roots, *(operand for x in order for operand in x.operands)])
    with np.errstate(all="ignore"):
        for x in order:
            values[x] = x.evaluated(sizes or {}, *(values[y] for y in x.operands))
            for operand in x.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]
    return [values[root] for root in roots]
