"""Drafts of pads, concats, inserts and gathers."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.checking.draft_views import draft_view, nearly
from eqsat.checking.drafter import Drafter
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, IndexMap, Padding, Span, Spread, replaced
from eqsat.ir.movement import Broadcast, Concat, Gather, Insert, Pad, Slice
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Iota
from eqsat.ir.tensor import Tensor
from eqsat.ir.types import DType
from eqsat.support.errors import IllTyped


def draft_pad(d: Drafter) -> Tensor:
    low: list[Size] = [0] * d.rank
    high: list[Size] = [0] * d.rank
    for axis in d.subset("padded", range(d.rank)):
        n, up_to, hide = d.shape[axis], d.extents.up_to, d.extents.hide
        room = n - min(d.extents.value(n), not d.extents.zeros)
        low[axis] = hide(d.draws, up_to(d.draws, "low", [1, 0, 1, 2], room))
        high[axis] = up_to(d.draws, "high", [0, 1, 1, 2], room - low[axis])
    return padded(d, d.given.get("padding", Padding(tuple(low), tuple(high))), d.shape)


def padded(d: Drafter, padding: Padding, shape: Shape) -> Tensor:
    inner = [n - a - b for n, a, b in zip(shape, padding.low, padding.high)]
    if any(d.extents.value(n) < 0 for n in inner):
        raise IllTyped("the padding does not fit")
    return Pad(d.hole(inner), d.zero_or_hole(()), padding)


def draft_concat(d: Drafter) -> Tensor:
    axis = d.attribute("axis", lambda: d.pick("axis", range(d.rank or 1)))
    if axis >= d.rank:
        raise IllTyped("there is no such axis")
    lengths, left = [], d.shape[axis]
    for _ in range(d.attribute("xs", lambda: d.pick("count", [2, 2, 3])) - 1):
        room = left - min(d.extents.value(left), not d.extents.zeros)
        options = [1, 2, d.extents.value(left) // 2, 3]
        length = d.extents.up_to(d.draws, "length", options, room)
        lengths.append(d.extents.hide(d.draws, length))
        left -= lengths[-1]
    holes = (d.hole(replaced(d.shape, axis, n)) for n in [*lengths, left])
    parts = Concat(tuple(holes), axis)
    if not isinstance(parts, Concat) or not d.chance("adjacent", 0.3):
        return parts
    first, whole = d.pick("first", [0, 0, 1]), Box.whole(d.shape)
    source = d.hole(replaced(d.shape, axis, d.shape[axis] + first))
    spans = (Span(first + start, x.shape[axis]) for start, x in zip(parts.starts, parts.xs))
    return Concat(tuple(Slice(source, whole.replace(axis, span)) for span in spans), axis)


def draft_insert(d: Drafter) -> Tensor:
    boxes = [x.box for x in d.earlier if isinstance(x, Slice) and x.x.shape == d.shape]
    boxes += [x.box for x in d.earlier if isinstance(x, Insert) and x.shape == d.shape]
    box = d.given.get("box") or d.repeated([nearly(d, box) for box in boxes])
    if box is None:
        box = Box.whole(d.shape)
        rest = _remainder_of(d, boxes)
        for axis in () if rest else d.subset("cut", range(d.rank)):
            n, step = d.extents.value(d.shape[axis]), d.pick("step", [1, 1, 1, 2])
            start = min(d.pick("start", [0, 1, 0, 2, n // 2]), max(n - 1, 0))
            most = len(range(start, n, step))
            size = min(d.pick("size", [1, 2, n, n // 2, int(not d.extents.zeros)]), most)
            hidden = [d.extents.hide(d.draws, m) for m in (start, size)]
            box = box.replace(axis, Span(hidden[0], hidden[1], step))
        box = rest or box
    return Insert(d.hole(box.shape), d.hole(d.shape), box)


def _remainder_of(d: Drafter, boxes: Sequence[Box]) -> Box | None:
    """Sometimes, the box that lies beside an earlier one."""
    if not boxes or not d.chance("beside", 0.3):
        return None
    return Box(
        Span(0, s.start) if s.start != 0 else Span(s.size, n - s.size) if s.size != n else s
        for s, n in zip(boxes[-1], d.shape)
    )


def draft_gather(d: Drafter) -> Tensor:
    rank = d.given.get("indices")
    kind = d.pick("gather", ["any", "view", "lookup"])
    view = draft_view(d) if kind == "view" else None
    if view and rank in (None, view.x.rank):
        indices = [Iota(IndexMap(d.shape, (i,))) for i in view.index_map.index]
        return Gather(view.x, tuple(indices))
    table = [d.extents.extent(d.draws) for _ in range(rank or d.pick("rank", [1, 2]))]
    if kind == "lookup" and d.rank > 1 and len(table) > 1:
        rows = Spread(d.shape, tuple(range(d.rank - 1)))
        columns = Iota(IndexMap(d.shape, sizes.positions(d.shape)[-1:]))
        picked = Broadcast(d.hole(d.shape[:-1], DType.index), rows)
        table[-1] = d.shape[-1]
        return Gather(d.hole(table), (*[picked] * (len(table) - 1), columns))
    return Gather(d.hole(table), (d.hole(d.shape, DType.index),) * len(table))
