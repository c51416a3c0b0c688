"""Values for the parameters of an instance."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import ml_dtypes
import numpy as np

from eqsat.checking.instances import Instance
from eqsat.ir import scalar, sizes
from eqsat.ir.compute import Generic, Reduce
from eqsat.ir.expansion import in_core_ops
from eqsat.ir.movement import Gather
from eqsat.ir.scalar import Scalar
from eqsat.ir.sources import Global, Parameter
from eqsat.ir.tensor import Tensor, concrete, walk
from eqsat.ir.types import Array, DType

FINITE = ("counting", "signed", "positive")
EVERY_KIND = ("counting", "signed", "positive", "zeros", "special", "extreme", "limits", "literals")
FLOAT_CORNERS = ("zeros", "special", "extreme")


def telling_literals(roots: Sequence[Tensor]) -> list[Scalar]:
    """Those that these ops mention and no other kind of sample has. A body may turn on one."""
    bodies = (x.body for x in walk(roots) if isinstance(x, Generic | Reduce))
    steps = scalar.walk([s for body in bodies for s in body.results])
    return [s for s in steps if s.op == "const" and 30 < abs(float(s.value)) < 1e15]


def samples(
    instance: Instance,
    kinds: Sequence[str],
    seed: int,
    corners: Collection[str] = FLOAT_CORNERS,
    literals: Sequence[Scalar] = (),
) -> Iterator[dict[Tensor, Array]]:
    """A sample of each kind. Integers take every corner, and floats only those in `corners`."""
    order, rng = walk(instance.roots), np.random.default_rng(seed)
    leaves = [x for x in order if isinstance(x, Parameter | Global)]
    limits: dict[Tensor, int] = {}
    for gather in (x for x in walk(in_core_ops(instance.roots)) if isinstance(x, Gather)):
        for index, extent in zip(gather.indices, gather.table.shape):
            limit = max(1, sizes.evaluate(extent, instance.sizes))
            limits |= {x: min(limit, limits.get(x, limit)) for x in walk([index])}
    has_integers = any(not x.dtype.is_float and x not in limits for x in leaves)
    for kind in kinds:
        floats = kind if kind in FINITE or kind in corners else "signed"
        if not (literals if kind == "literals" else floats == kind or has_integers):
            continue
        sample: dict[Tensor, Array] = {}
        first = 1
        for x in leaves:
            shape = concrete(x.shape, instance.sizes)
            count = int(np.prod(shape))
            if x in limits and not x.dtype.is_float:
                flat = rng.integers(0, limits[x], count)
            elif kind == "counting":
                flat = np.arange(first, first + count) % (2 if x.dtype is DType.i1 else 31)
            elif x.dtype.is_float:
                flat = _floats(floats, x.dtype, count, rng)
            else:
                flat = _integers(kind, x.dtype, count, rng)
            own = [s.value for s in literals if s.dtype is x.dtype and x not in limits]
            if kind == "literals" and own:
                flat = np.where(rng.random(count) < 0.5, rng.choice(own, count), flat)
            sample[x] = flat.astype(x.dtype.numpy).reshape(shape)
            if isinstance(x, Parameter) and x.assumed:
                sample[x] = x.assumed.fitted(sample[x], x.dtype)
            first += count
        yield sample


def _floats(kind: str, dtype: DType, count: int, rng: np.random.Generator) -> Array:
    plain = rng.uniform(0.25, 2, count) * (1 if kind == "positive" else rng.choice([-1, 1], count))
    if kind in FINITE:
        return plain
    if kind == "zeros":
        return rng.choice([[-0.0], [0.0, -0.0], [0.0, -0.0, 1.0, -1.0]][rng.integers(3)], count)
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    large, small = float(limits.max), float(limits.smallest_subnormal)
    corners = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    corners = corners if kind == "special" else [large, -large, small, -small, large**0.5]
    return np.where(rng.random(count) < 0.4, rng.choice(corners, count), plain)


def _integers(kind: str, dtype: DType, count: int, rng: np.random.Generator) -> Array:
    if dtype is DType.i1 or kind == "zeros":
        return rng.integers(0, 2, count)
    plain = rng.integers(1, 20, count) * (1 if kind == "positive" else rng.choice([-1, 1], count))
    limits = np.iinfo(dtype.numpy)
    if kind == "extreme":
        return rng.integers(limits.min, limits.max, count)
    if kind == "limits":  # These wrap to small numbers, beside which no error passes for rounding.
        return np.full(count, rng.choice([limits.max, limits.max, limits.min]))
    corners = rng.choice([limits.min, limits.max, -1, 1], count)
    return np.where(rng.random(count) < 0.4, corners, plain) if kind == "special" else plain
