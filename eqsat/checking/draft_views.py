"""Drafts of the ops that only choose which element each position reads."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.checking.drafter import Drafter
from eqsat.ir import sizes
from eqsat.ir.attributes import Box, IndexMap, Span, Spread, inverse, omit, pick
from eqsat.ir.movement import Broadcast, Insert, Reshape, Slice, Transpose, View, Window
from eqsat.ir.sizes import Size
from eqsat.ir.sources import Iota
from eqsat.ir.tensor import Tensor
from eqsat.support.errors import IllTyped


def draft_slice(d: Drafter) -> Tensor:
    blocks = [(x.box, x.x.shape) for x in d.earlier if isinstance(x, Slice)]
    blocks += [(x.box, x.shape) for x in d.earlier if isinstance(x, Insert)]
    blocks = [(box, shape) for box, shape in blocks if box.shape == d.shape]
    box = d.given.get("box")
    if box is not None:
        known = [shape for other, shape in blocks if other == box]
        source = known[0] if known else [span.at(span.size) + 1 for span in box]
        return Slice(d.hole(source), box)
    if block := d.repeated(blocks):
        return Slice(d.hole(block[1]), nearly(d, block[0]))
    spans, source = list(Box.whole(d.shape)), list(d.shape)
    for axis in d.subset("sliced", range(d.rank)):
        size, hide = d.shape[axis], d.extents.hide
        start = hide(d.draws, d.pick("start", [0, 1, 0, 2, 3, d.extents.value(size)]))
        spans[axis] = span = Span(start, size, d.pick("step", [1, 1, 1, 2, 3]))
        end = span.at(size - 1) + 1 if d.extents.value(size) else start
        slack = d.pick("slack", [1, 0, 0, 2, 3, d.extents.value(size)])
        source[axis] = hide(d.draws, end + slack)
    return Slice(d.hole(source), Box(spans))


def draft_reshape(d: Drafter) -> Tensor:
    shapes = [y.shape for x in d.earlier for y in (x, *x.operands)]
    same = [s for s in shapes if s != d.shape and sizes.product(s) == d.wanted.type.size]
    if (shape := d.repeated(same)) is not None:
        return Reshape(d.hole(shape), d.shape)
    dims = list(d.shape)
    for _ in range(d.pick("changes", [1, 1, 1, 2, 2, 3])):
        change = d.pick("change", ["merge", "split", "split", "unit", "merge", "swap"])
        k = d.pick("axis", range(len(dims) or 1))
        n = d.extents.value(dims[k]) if dims else 1
        factors = [f for f in (2, 3, 4, 5, 8) if n % f == 0 and n != f]
        if change == "split" and factors:
            factor = d.pick("factor", factors)
            dims[k : k + 1] = d.draws.shuffled("halves", [dims[k] // factor, factor])
        elif change in ("merge", "swap") and len(dims) > 1:
            k = min(k, len(dims) - 2)
            a, b = dims[k : k + 2]
            dims[k : k + 2] = [a * b] if change == "merge" else [b, a]
        elif 1 in dims and not d.chance("another unit", 0.3):
            dims.remove(1)
        else:
            dims.insert(d.pick("place", range(len(dims) + 1)), 1)
    return Reshape(d.hole(dims), d.shape)


def draft_transpose(d: Drafter) -> Tensor:
    undoing = [inverse(x.order) for x in d.earlier if isinstance(x, Transpose)]
    order = d.given.get("order") or d.repeated(undoing)
    if order is None:
        order = d.draws.shuffled("order", range(d.rank)[::-1])
    if len(order) != d.rank:
        raise IllTyped("the rank differs")
    return Transpose(d.hole(pick(d.shape, inverse(order))), order)


def draft_broadcast(d: Drafter) -> Tensor:
    if isinstance(d.wanted, Iota) and "spread" not in d.given:
        used, positions = sizes.loops(d.wanted.mapping.index[0]), sizes.positions(d.shape)
        axes = tuple(k for k, p in enumerate(positions) if sizes.symbols(p) & used)
        inner = dict(zip(axes, sizes.positions(pick(d.shape, axes))))
        index = d.wanted.mapping.at([inner.get(k, 0) for k in range(d.rank)])
        return Broadcast(Iota(IndexMap(pick(d.shape, axes), index)), Spread(d.shape, axes))
    every = range(d.rank)
    kept = d.pick("kept", ["some", "some", "some", "one", "none"])
    axes = omit(every, d.subset("new", every))
    if kept != "some":
        axes = (d.pick("axis", every),) if kept == "one" and d.rank > 1 else ()
    spread = d.given.get("spread", Spread(d.shape, axes))
    return Broadcast(d.hole(pick(spread.shape, spread.source_axes)), spread)


def draft_window(d: Drafter) -> Tensor:
    positions = sizes.positions(d.shape)
    kind = d.pick("window", ["any", "any", "any", "sliding", "upsampling", "view", "diagonal"])
    if "mapping" in d.given:
        index = d.given["mapping"].index
    elif kind == "view":
        view = draft_view(d)
        return Window(view.x, view.index_map)
    elif kind == "diagonal" and d.rank:
        index = (*positions, d.pick("twice", positions) + d.pick("offset", [0, 0, 1]))
    elif kind == "upsampling":
        index = (*positions[:-2], *(p // 2 for p in positions[-2:]))
    elif kind == "sliding" and d.rank > 1:
        count, step = d.pick("count", range(1, d.rank // 2 + 1)), d.pick("by", [1, 2])
        outer, taps = positions[-2 * count : -count], positions[-count:]
        index = (*positions[: -2 * count], *(step * p + t for p, t in zip(outer, taps)))
    else:
        index = tuple(draw_index(d) for _ in range(d.pick("rank", [1, 2, 2, 3, 0])))
    return read_through(d, IndexMap(d.shape, index), d.pick("slack", [0, 0, 1, 2]))


def read_through(d: Drafter, mapping: IndexMap, slack: int = 0) -> Tensor:
    """A window on a source that is just large enough."""
    source = []
    for index in mapping.index:
        highest = sizes.extreme(index, True)
        if highest is None:
            raise IllTyped("the index has no bound")
        source.append(highest + 1 + slack if d.extents.value(highest) >= -1 else slack)
    return Window(d.hole(source), mapping)


def draft_view(d: Drafter) -> View:
    view = d.pick("view", [draft_reshape, draft_slice, draft_transpose, draft_broadcast])(d)
    if not isinstance(view, View):
        raise IllTyped("it changes nothing")
    return view


def draw_index(d: Drafter) -> Size:
    """A function of the position that is never negative."""
    if not d.rank:
        return d.pick("constant", [0, 1, 2])
    positions = sizes.positions(d.shape)
    k, j = d.pick("loop", range(d.rank)), d.pick("loop", range(d.rank))
    a, b, n = positions[k], positions[j], d.pick("number", [2, 3, 1])
    forms: list[Callable[[], Size]] = [
        lambda: a,
        lambda: a,
        lambda: a + b,
        lambda: a + n,
        lambda: n * a + b,
        lambda: a // n,
        lambda: (a + 1) % n,
        lambda: d.shape[k] - 1 - a,
        lambda: n - 1,
        lambda: sizes.linearize(positions, d.shape),
    ]
    return d.pick("form", forms)()


def nearly(d: Drafter, box: Box) -> Box:
    """The box, or one that a careless comparison would take for it."""
    change = d.pick("near miss", [{}, {}, {}, {"step": 1}, {"start": 0}])
    return Box(span._replace(**change) for span in box)
