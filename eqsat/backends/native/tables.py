"""Replaces a costly function of one 16-bit float by a table of all its values.

The reference interpreter fills the table, so the result is its result, bit for bit.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from eqsat.ir import scalar, sizes
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS, TRANSCENDENTAL_WORK
from eqsat.ir.sources import constant
from eqsat.ir.types import DType
from eqsat.loops.buffers import Access, Buffer, buffer
from eqsat.loops.nest import Nest
from eqsat.loops.values import load, rebuild

_ENTRIES = 1 << 16


def tabulate(nest: Nest) -> Nest:
    value, order = nest.value, nest.scalars
    if not any(s.dtype.is_float and s.dtype.bits == 16 for s in order):
        return nest
    # For each value, the furthest 16-bit float that it alone depends on, and if the way is costly.
    origin: dict[Scalar, tuple[Scalar, bool]] = {}
    for s in order:
        inputs = [origin.get(a) for a in s.args if a.op != "const"]
        sources = {found[0] if found else None for found in inputs}
        if (
            s.op in OPS
            and not OPS[s.op].may_fail
            and len(sources) == 1
            and (source := sources.pop())
        ):
            costly = OPS[s.op].work >= TRANSCENDENTAL_WORK or any(f and f[1] for f in inputs)
            origin[s] = source, costly
        elif s.dtype.is_float and s.dtype.bits == 16 and s.op != "const":
            origin[s] = s, False
    leaving = {
        a
        for s in order
        for a in s.args
        if a in origin and origin.get(s, (None,))[0] is not origin[a][0]
    }
    new: dict[Scalar, Scalar] = {}

    def change(s: Scalar, args: tuple[Scalar, ...]) -> Scalar:
        new[s] = s.with_args(args)
        if (s in leaving or s is value) and s in origin and origin[s][1]:
            source = origin[s][0]
            function = rebuild(s, lambda t, _: scalar.arg(0, t.dtype) if t is source else None)
            key = scalar.convert(
                scalar.apply("bitcast", new[source], to=DType.i16), DType.index, unsigned=True
            )
            access = Access(
                _table(Body((source.dtype,), (function,))), sizes.loop("g0", _ENTRIES).expr
            )
            new[s] = load(access, (scalar.const(1, DType.i1), key))
        return new[s]

    return nest.with_value(change)


@lru_cache(64)
def _table(body: Body) -> Buffer:
    [values] = body.evaluate(np.arange(_ENTRIES, dtype=np.uint16).view(body.inputs[0].numpy))
    return buffer("table", "constant", constant(values, body.results[0].dtype))
