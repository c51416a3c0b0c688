"""Runs tensors op by op, with no optimization."""

from collections.abc import Mapping, Sequence

from eqsat.ir.closed import run
from eqsat.ir.control import Control, substituted
from eqsat.ir.graph import postorder
from eqsat.ir.regions import enclosed
from eqsat.ir.sources import Parameter
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array


def compute(
    roots: Sequence[Tensor], given: Mapping[Tensor, Array] | None = None, sizes: Sizes | None = None
) -> list[Array]:
    """The values of `roots`. They may be views of one another, or of what was `given`."""
    values = given or {}
    order = postorder(roots, lambda x: () if x in values else x.operands)
    if any(isinstance(x, Control) for x in order):
        new: dict[Tensor, Tensor] = {
            x: Parameter(f"given{k}", x.type) for k, x in enumerate(values)
        }
        roots = enclosed(substituted(roots, new, lambda _: False))
        values = {new[x]: value for x, value in values.items()}
    return run(roots, values, sizes or {})
