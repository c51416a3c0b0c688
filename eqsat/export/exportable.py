"""What ONNX and StableHLO have in common: one pure function, with no ops but their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from eqsat.ir.calling import Computation, close
from eqsat.ir.expansion import require_lowerings
from eqsat.ir.movement import Slice, Window
from eqsat.ir.opaque import Opaque
from eqsat.ir.program import Program
from eqsat.ir.sources import Constant, Data, Unavailable
from eqsat.ir.tensor import Tensor, walk
from eqsat.ir.types import DType
from eqsat.schedule.constants import known_among
from eqsat.support.errors import Error

_GROWTH = 1.25
"""A pad, or a scale for each row, makes a weight larger by less than this."""


class Inexpressible(Error):
    def __init__(self, form: str, what: str) -> None:
        super().__init__(f"{form} cannot express {what}. Write the program as MLIR instead")


def exportable(program: Program, form: str) -> Computation:
    """The entry function, without the checks and the stores that no result depends on."""
    whole, function = close(program), program.entry
    for port in (*function.inputs, *function.outputs):
        if port.foreign:
            raise Inexpressible(form, f"the type {port}")
    for x in walk([*whole.startup, *whole.results]):
        if isinstance(x, Opaque):
            raise Inexpressible(form, f"the op {x.form.name} at {x.form.place}")
        if isinstance(x, Unavailable):
            raise Error(f"{x.place}: {form} needs the elements of this constant, which are absent")
    if function.verbatim:
        raise Inexpressible(form, f"the branches of @{function.name}")
    for name in whole.state:
        raise Inexpressible(form, f"the mutable global @{name}, which a call leaves for the next")
    require_lowerings(whole.results)
    count, stores = len(function.results), len(function.stores)
    rest = whole.results[count + stores : len(whole.results) - len(function.effects)]
    pure = replace(function, stores=(), effects=())
    return Computation(pure, whole.parameters, whole.results[:count] + rest, {})


def stored_ahead(order: Sequence[Tensor]) -> list[Tensor]:
    """What is computed from weights alone, and makes a file no larger than they would."""
    known, room, found = known_among(order), dict[Tensor, float](), []
    coded: set[Tensor] = set()  # However small, its bytes stay so, for the receiver's kernels.
    for x in (x for x in order if x in known):
        if (x.dtype is DType.i8 and x.rank > 1) or not coded.isdisjoint(x.operands):
            coded.add(x)
        size, sources = x.type.estimated_bytes, sum(room[y] for y in set(x.operands))
        room[x] = size if isinstance(x, Constant) else min(size, sources)
        is_work = bool(x.operands) and (not x.is_view or isinstance(x, Slice | Window))
        if is_work and size <= max(Data.SMALL * (x not in coded), _GROWTH * sources):
            found.append(x)
    return found
