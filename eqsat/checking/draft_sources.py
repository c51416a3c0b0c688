"""Drafts of the ops that have no operands."""

from __future__ import annotations

import numpy as np

from eqsat.checking.draft_views import draw_index
from eqsat.checking.drafter import Drafter
from eqsat.checking.draws import Draws
from eqsat.ir.attributes import IndexMap
from eqsat.ir.masks import Band, Mask
from eqsat.ir.sources import Constant, Data, Empty, Fill, Global, Iota, Parameter, fill
from eqsat.ir.tensor import Tensor, concrete
from eqsat.support.errors import IllTyped


def draft_fill(d: Drafter) -> Tensor:
    value = d.attribute("value", lambda: d.bodies.literal(d.dtype))
    if d.below and "value" not in d.given:
        return fill(value.detail % d.below, d.dtype, d.shape)
    return Fill(value, d.shape)


def draft_iota(d: Drafter) -> Tensor:
    index = draw_index(d) % d.below if d.below else draw_index(d)
    return Iota(d.given.get("mapping") or IndexMap(d.shape, (index,)))


def draft_constant(d: Drafter) -> Tensor:
    if not d.wanted.type.is_static or d.extents.value(d.wanted.type.size) > 1 << 16:
        raise IllTyped("a constant is static and small")
    shape, kind = concrete(d.shape, {}), d.pick("elements", ["count", "any", "pattern", "band"])
    rng = np.random.default_rng(d.pick("seed", range(64)))
    if isinstance(d.wanted, Iota) and not d.chance("irregular", 0.2):
        array = d.wanted.evaluate({})
    elif kind == "pattern":
        array = draft_iota(d).evaluate({})
    elif kind == "band" and d.rank > 1:
        inside = draft_mask(d).evaluate({})
        array = d.pick("values", [inside, ~inside, inside * rng.integers(1, 9, shape)])
    elif kind == "count":
        array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    else:
        array = rng.normal(size=shape) if d.dtype.is_float else rng.integers(-4, 9, shape)
    with np.errstate(over="ignore"):  # A long count ends in infinities in f16.
        array = np.asarray(array % d.below if d.below else array).astype(d.dtype.numpy)
    return Constant(Data(array, d.dtype), d.shape)


def draw_band(draws: Draws, rank: int) -> Band:
    if rank < 2:
        raise IllTyped("a band needs two axes")
    row, column = sorted(draws.shuffled("band", range(rank)[::-1])[:2])
    edge, width = draws.pick("edge", [0, 0, 0, 1, -1, 2, -5]), draws.pick("width", [0, 0, 1, 3])
    return Band(
        row, column, *draws.pick("side", [(None, edge), (edge, None), (edge, edge + width)])
    )


def draft_mask(d: Drafter) -> Tensor:
    return Mask(d.shape, d.attribute("band", lambda: draw_band(d.draws, d.rank)))


def draft_empty(d: Drafter) -> Tensor:
    return Empty(d.wanted.type)


def draft_parameter(d: Drafter) -> Tensor:
    return Parameter(f"p{len(d.earlier)}", d.wanted.type)


def draft_global(d: Drafter) -> Tensor:
    private = d.attribute("retypable", lambda: not d.chance("public", 0.2))
    mutable = d.attribute("mutable", lambda: d.chance("mutable", 0.3))
    return Global(f"g{len(d.earlier)}", d.wanted.type, private, mutable)
