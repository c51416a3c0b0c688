"""Drafts of scans, scatters, sorts and branches, and of the linear algebra that rules know."""

from __future__ import annotations

from eqsat.checking.drafter import Drafter
from eqsat.ir.attributes import omit, pick, replaced
from eqsat.ir.compute import combining_body
from eqsat.ir.control import Branch, Yielded
from eqsat.ir.linalg import Inverse, Solve
from eqsat.ir.scans import Scan
from eqsat.ir.scatter import Scatter, overwriting
from eqsat.ir.sorting import Argsort, Sort, SortOrder, TopK
from eqsat.ir.sources import constant
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.support.errors import IllTyped

_KEYS = [DType.f32, DType.i32, DType.i8, DType.f64, DType.i1]


def _axis(d: Drafter) -> int:
    axis: int = d.attribute("axis", lambda: d.subset("axis", range(d.rank))[-1])
    if axis >= d.rank:
        raise IllTyped("there is no such axis")
    return axis


def _order(d: Drafter) -> SortOrder:
    return SortOrder(d.chance("descending", 0.5), d.chance("unsigned", 0.3))


def draft_scan(d: Drafter) -> Tensor:
    given, axis = d.given, _axis(d)
    body = given.get("body") or d.bodies.reduction(d.dtype, given.get("xs"), given.get("inits"))
    inits = tuple(d.hole(omit(d.shape, [axis]), result.dtype) for result in body.results)
    xs = tuple(d.hole(d.shape, dtype) for dtype in body.inputs[: -len(inits)])
    result = d.attribute("result", lambda: d.pick("result", range(len(inits))))
    return Scan(body, axis, xs, inits, result)


def draft_scatter(d: Drafter) -> Tensor:
    """The indices are constants, since those of any size would nearly all be skipped."""
    axes, rows = (
        d.attribute("axes", lambda: d.subset("axes", range(d.rank))),
        d.pick("rows", [3, 1, 7]),
    )
    if max(axes, default=-1) >= d.rank:
        raise IllTyped("there is no such axis")
    body = d.attribute(
        "body", lambda: d.pick("body", [overwriting(d.dtype), combining_body("add", d.dtype)])
    )
    window = [
        d.pick("window", [1, 1, 2] if k in axes else [n] * 4 + [1] * (d.extents.value(n) > 0))
        for k, n in enumerate(d.shape)
    ]
    indices = tuple(
        constant(
            [d.pick("at", [*range(d.extents.value(n) + 1), -1]) for _ in range(rows)], DType.index
        )
        for n in pick(d.shape, axes)
    )
    return Scatter(body, axes, d.hole(d.shape), indices, d.hole((rows, *window), body.inputs[0]))


def draft_sort(d: Drafter) -> Tensor:
    return Sort(d.hole(d.shape), _axis(d), d.attribute("order", lambda: _order(d)))


def draft_argsort(d: Drafter) -> Tensor:
    count = d.attribute("keys", lambda: d.pick("keys", [1, 1, 2]))
    keys = tuple(d.hole(d.shape, d.pick("key", _KEYS)) for _ in range(count))
    return Argsort(keys, _axis(d), d.attribute("orders", lambda: tuple(_order(d) for _ in keys)))


def draft_top_k(d: Drafter) -> Tensor:
    axis, positions = _axis(d), d.attribute("positions", lambda: d.dtype is DType.index)
    start, count = d.attribute("start", lambda: d.pick("start", [0, 1, 3])), d.shape[axis]
    shape = replaced(d.shape, axis, start + count + d.pick("rest", [1, 0, 4]))
    x = d.hole(shape, d.pick("key", _KEYS) if positions else d.dtype)
    return TopK(x, axis, d.attribute("order", lambda: _order(d)), count, start, positions)


def draft_inverse(d: Drafter) -> Tensor:
    return Inverse(d.hole(d.shape), d.given.get("is_complex", False))


def draft_solve(d: Drafter) -> Tensor:
    return Solve(d.hole((*d.shape[:-1], *d.shape[-2:-1])), d.hole(d.shape))


def draft_yielded(d: Drafter) -> Tensor:
    """Of the ops with bodies, only a branch is drafted."""
    position = d.attribute("position", lambda: d.pick("position", [0, 1]))
    arm = (*[d.hole([2])] * position, d.hole(d.shape))
    return Yielded(Branch(d.hole((), DType.i1), arm, arm), position, d.wanted.type)


def draft_branch(d: Drafter) -> Tensor:
    if not isinstance(d.wanted, Branch):
        raise IllTyped("only a Yielded takes a branch")
    return d.wanted
