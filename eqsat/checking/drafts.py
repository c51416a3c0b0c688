"""Draws one op that has a wanted result type.

A draft's operands are suggestions. Most are holes, which give only a type. Others are ops, so that
idioms that span several ops, such as a convolution, turn up wherever a pattern can match them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.checking.bodies import Bodies
from eqsat.checking.draws import Draws
from eqsat.checking.extents import Extents
from eqsat.errors import IllTyped
from eqsat.ir import sizes
from eqsat.ir.attributes import (
    Box,
    Einsum,
    IndexMap,
    Padding,
    Span,
    Spread,
    inverse,
    omit,
    pick,
    replaced,
)
from eqsat.ir.compute import Contract, Generic, Reduce, typed_op
from eqsat.ir.movement import (
    Broadcast,
    Concat,
    Gather,
    Insert,
    Pad,
    Reshape,
    Slice,
    Transpose,
    View,
    Window,
)
from eqsat.ir.sizes import Shape, Size
from eqsat.ir.sources import Constant, Data, Empty, Fill, Global, Iota, Parameter, fill
from eqsat.ir.tensor import Tensor, concrete
from eqsat.ir.types import DType, TensorType
from eqsat.rewrite.patterns import Hole, SingleOp


@dataclass
class Drafter:
    draws: Draws
    extents: Extents
    numbers: Sequence[float]
    earlier: Sequence[Tensor]
    """The drafts so far, whose attributes are worth repeating."""
    given: Mapping[str, Any]
    """What the pattern fixes: an attribute's value, or the length of a tuple of operands."""
    wanted: Tensor
    """The suggestion that the draft replaces."""
    below: int | None = None
    """Where the value is a gather's index, the extent that it must stay under."""

    def __post_init__(self) -> None:
        self.shape, self.dtype, self.rank = self.wanted.shape, self.wanted.dtype, self.wanted.rank
        self.bodies = Bodies(self.draws, self.numbers, 0.4 if self.extents.zeros else 0.05)
        self.pick, self.chance = self.draws.pick, self.draws.chance

    def hole(self, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
        return Hole(0, TensorType(tuple(shape), dtype or self.dtype))

    def attribute(self, name: str, draw: Callable[[], Any]) -> Any:
        return self.given[name] if name in self.given else draw()

    def subset(self, label: str, items: Sequence[int]) -> tuple[int, ...]:
        """Some of the items, and at least one."""
        if not items:
            raise IllTyped("it needs an axis")
        first = self.pick(label, items)
        return tuple(k for k in items if k == first or self.chance(label + " too", 0.3))

    def repeated(self, options: Sequence[Any]) -> Any:
        return self.pick("earlier", options) if options and self.chance("repeat", 0.3) else None

    def nearly(self, box: Box) -> Box:
        """The box, or one that a careless comparison would take for it."""
        change = self.pick("near miss", [{}, {}, {}, {"step": 1}, {"start": 0}])
        return Box(span._replace(**change) for span in box)

    def slice(self) -> Tensor:
        blocks = [(x.box, x.x.shape) for x in self.earlier if isinstance(x, Slice)]
        blocks += [(x.box, x.shape) for x in self.earlier if isinstance(x, Insert)]
        blocks = [(box, shape) for box, shape in blocks if box.shape == self.shape]
        box = self.given.get("box")
        if box is not None:
            known = [shape for other, shape in blocks if other == box]
            source = known[0] if known else [span.at(span.size) + 1 for span in box]
            return Slice(self.hole(source), box)
        if block := self.repeated(blocks):
            return Slice(self.hole(block[1]), self.nearly(block[0]))
        spans, source = list(Box.whole(self.shape)), list(self.shape)
        for axis in self.subset("sliced", range(self.rank)):
            size, hide = self.shape[axis], self.extents.hide
            start = hide(self.draws, self.pick("start", [0, 1, 0, 2, 3, self.extents.value(size)]))
            spans[axis] = span = Span(start, size, self.pick("step", [1, 1, 1, 2, 3]))
            end = span.at(size - 1) + 1 if self.extents.value(size) else start
            slack = self.pick("slack", [1, 0, 0, 2, 3, self.extents.value(size)])
            source[axis] = hide(self.draws, end + slack)
        return Slice(self.hole(source), Box(spans))

    def reshape(self) -> Tensor:
        shapes = [y.shape for x in self.earlier for y in (x, *x.operands)]
        same = [s for s in shapes if s != self.shape and sizes.product(s) == self.wanted.type.size]
        if (shape := self.repeated(same)) is not None:
            return Reshape(self.hole(shape), self.shape)
        dims = list(self.shape)
        for _ in range(self.pick("changes", [1, 1, 1, 2, 2, 3])):
            change = self.pick("change", ["merge", "split", "split", "unit", "merge", "swap"])
            k = self.pick("axis", range(len(dims) or 1))
            n = self.extents.value(dims[k]) if dims else 1
            factors = [f for f in (2, 3, 4, 5, 8) if n % f == 0 and n != f]
            if change == "split" and factors:
                factor = self.pick("factor", factors)
                dims[k : k + 1] = self.draws.shuffled("halves", [dims[k] // factor, factor])
            elif change in ("merge", "swap") and len(dims) > 1:
                k = min(k, len(dims) - 2)
                a, b = dims[k : k + 2]
                dims[k : k + 2] = [a * b] if change == "merge" else [b, a]
            elif 1 in dims and not self.chance("another unit", 0.3):
                dims.remove(1)
            else:
                dims.insert(self.pick("place", range(len(dims) + 1)), 1)
        return Reshape(self.hole(dims), self.shape)

    def transpose(self) -> Tensor:
        undoing = [inverse(x.order) for x in self.earlier if isinstance(x, Transpose)]
        order = self.given.get("order") or self.repeated(undoing)
        if order is None:
            order = self.draws.shuffled("order", range(self.rank)[::-1])
        if len(order) != self.rank:
            raise IllTyped("the rank differs")
        return Transpose(self.hole(pick(self.shape, inverse(order))), order)

    def broadcast(self) -> Tensor:
        if isinstance(self.wanted, Iota) and "spread" not in self.given:
            used, positions = sizes.loops(self.wanted.mapping.index[0]), sizes.positions(self.shape)
            axes = tuple(k for k, p in enumerate(positions) if sizes.symbols(p) & used)
            inner = dict(zip(axes, sizes.positions(pick(self.shape, axes))))
            index = self.wanted.mapping.at([inner.get(k, 0) for k in range(self.rank)])
            return Broadcast(
                Iota(IndexMap(pick(self.shape, axes), index)), Spread(self.shape, axes)
            )
        every = range(self.rank)
        kept = self.pick("kept", ["some", "some", "some", "one", "none"])
        axes = omit(every, self.subset("new", every))
        if kept != "some":
            axes = (self.pick("axis", every),) if kept == "one" and self.rank > 1 else ()
        spread = self.given.get("spread", Spread(self.shape, axes))
        return Broadcast(self.hole(pick(spread.shape, spread.source_axes)), spread)

    def window(self) -> Tensor:
        positions = sizes.positions(self.shape)
        kind = self.pick("window", ["any", "any", "any", "sliding", "upsampling", "view"])
        if "mapping" in self.given:
            index = self.given["mapping"].index
        elif kind == "view":
            view = self.view()
            return Window(view.x, view.index_map)
        elif kind == "upsampling":
            index = (*positions[:-2], *(p // 2 for p in positions[-2:]))
        elif kind == "sliding" and self.rank > 1:
            count, step = self.pick("count", range(1, self.rank // 2 + 1)), self.pick("by", [1, 2])
            outer, taps = positions[-2 * count : -count], positions[-count:]
            index = (*positions[: -2 * count], *(step * p + t for p, t in zip(outer, taps)))
        else:
            index = tuple(self.index() for _ in range(self.pick("rank", [1, 2, 2, 3, 0])))
        return self.read_through(IndexMap(self.shape, index), self.pick("slack", [0, 0, 1, 2]))

    def read_through(self, mapping: IndexMap, slack: int = 0) -> Tensor:
        """A window on a source that is just large enough."""
        source = []
        for index in mapping.index:
            highest = sizes.extreme(index, True)
            if highest is None:
                raise IllTyped("the index has no bound")
            source.append(highest + 1 + slack if self.extents.value(highest) >= -1 else slack)
        return Window(self.hole(source), mapping)

    def view(self) -> View:
        view = self.pick("view", [self.reshape, self.slice, self.transpose, self.broadcast])()
        if not isinstance(view, View):
            raise IllTyped("it changes nothing")
        return view

    def index(self) -> Size:
        """A function of the position that is never negative."""
        if not self.rank:
            return self.pick("constant", [0, 1, 2])
        positions = sizes.positions(self.shape)
        k, j = self.pick("loop", range(self.rank)), self.pick("loop", range(self.rank))
        a, b, n = positions[k], positions[j], self.pick("number", [2, 3, 1])
        forms: list[Callable[[], Size]] = [
            lambda: a,
            lambda: a,
            lambda: a + b,
            lambda: a + n,
            lambda: n * a + b,
            lambda: a // n,
            lambda: (a + 1) % n,
            lambda: self.shape[k] - 1 - a,
            lambda: n - 1,
            lambda: sizes.linearize(positions, self.shape),
        ]
        return self.pick("form", forms)()

    def pad(self) -> Tensor:
        low: list[Size] = [0] * self.rank
        high: list[Size] = [0] * self.rank
        for axis in self.subset("padded", range(self.rank)):
            n, up_to, hide = self.shape[axis], self.extents.up_to, self.extents.hide
            room = n - min(self.extents.value(n), not self.extents.zeros)
            low[axis] = hide(self.draws, up_to(self.draws, "low", [1, 0, 1, 2], room))
            high[axis] = up_to(self.draws, "high", [0, 1, 1, 2], room - low[axis])
        return self.padded(self.given.get("padding", Padding(tuple(low), tuple(high))), self.shape)

    def padded(self, padding: Padding, shape: Shape) -> Tensor:
        inner = [n - a - b for n, a, b in zip(shape, padding.low, padding.high)]
        if any(self.extents.value(n) < 0 for n in inner):
            raise IllTyped("the padding does not fit")
        return Pad(self.hole(inner), self.zero_or_hole(()), padding)

    def zero_or_hole(self, shape: Shape) -> Tensor:
        return fill(0, self.dtype, shape) if self.chance("zero", 0.5) else self.hole(shape)

    def concat(self) -> Tensor:
        axis = self.attribute("axis", lambda: self.pick("axis", range(self.rank or 1)))
        if axis >= self.rank:
            raise IllTyped("there is no such axis")
        lengths, left = [], self.shape[axis]
        for _ in range(self.attribute("xs", lambda: self.pick("count", [2, 2, 3])) - 1):
            room = left - min(self.extents.value(left), not self.extents.zeros)
            options = [1, 2, self.extents.value(left) // 2, 3]
            length = self.extents.up_to(self.draws, "length", options, room)
            lengths.append(self.extents.hide(self.draws, length))
            left -= lengths[-1]
        holes = (self.hole(replaced(self.shape, axis, n)) for n in [*lengths, left])
        parts = Concat(tuple(holes), axis)
        if not isinstance(parts, Concat) or not self.chance("adjacent", 0.3):
            return parts
        first, whole = self.pick("first", [0, 0, 1]), Box.whole(self.shape)
        source = self.hole(replaced(self.shape, axis, self.shape[axis] + first))
        spans = (Span(first + start, x.shape[axis]) for start, x in zip(parts.starts, parts.xs))
        return Concat(tuple(Slice(source, whole.replace(axis, span)) for span in spans), axis)

    def insert(self) -> Tensor:
        boxes = [x.box for x in self.earlier if isinstance(x, Slice) and x.x.shape == self.shape]
        boxes += [x.box for x in self.earlier if isinstance(x, Insert) and x.shape == self.shape]
        box = self.given.get("box") or self.repeated([self.nearly(box) for box in boxes])
        if box is None:
            box = Box.whole(self.shape)
            rest = self.remainder_of(boxes)
            for axis in () if rest else self.subset("cut", range(self.rank)):
                n, step = self.extents.value(self.shape[axis]), self.pick("step", [1, 1, 1, 2])
                start = min(self.pick("start", [0, 1, 0, 2, n // 2]), max(n - 1, 0))
                most = len(range(start, n, step))
                size = min(self.pick("size", [1, 2, n, n // 2, int(not self.extents.zeros)]), most)
                hidden = [self.extents.hide(self.draws, m) for m in (start, size)]
                box = box.replace(axis, Span(hidden[0], hidden[1], step))
            box = rest or box
        return Insert(self.hole(box.shape), self.hole(self.shape), box)

    def remainder_of(self, boxes: Sequence[Box]) -> Box | None:
        """Sometimes, the box that lies beside an earlier one."""
        if not boxes or not self.chance("beside", 0.3):
            return None
        return Box(
            Span(0, s.start) if s.start != 0 else Span(s.size, n - s.size) if s.size != n else s
            for s, n in zip(boxes[-1], self.shape)
        )

    def gather(self) -> Tensor:
        rank = self.given.get("indices")
        kind = self.pick("gather", ["any", "view", "lookup"])
        view = self.view() if kind == "view" else None
        if view and rank in (None, view.x.rank):
            indices = [Iota(IndexMap(self.shape, (i,))) for i in view.index_map.index]
            return Gather(view.x, tuple(indices))
        table = [self.extents.extent(self.draws) for _ in range(rank or self.pick("rank", [1, 2]))]
        if kind == "lookup" and self.rank > 1 and len(table) > 1:
            rows = Spread(self.shape, tuple(range(self.rank - 1)))
            columns = Iota(IndexMap(self.shape, sizes.positions(self.shape)[-1:]))
            picked = Broadcast(self.hole(self.shape[:-1], DType.index), rows)
            table[-1] = self.shape[-1]
            return Gather(self.hole(table), (*[picked] * (len(table) - 1), columns))
        return Gather(self.hole(table), (self.hole(self.shape, DType.index),) * len(table))

    def generic(self) -> Tensor:
        bodies, body = self.bodies, self.given.get("body")
        if isinstance(body, SingleOp):
            op = typed_op(body.op, self.dtype)
            body = body.body(bodies.operand_types(op, self.dtype), self.dtype)
        body = body or bodies.elementwise(self.dtype, self.given.get("xs"))
        return Generic(body, tuple(self.hole(self.shape, dtype) for dtype in body.inputs))

    def reduce(self) -> Tensor:
        bodies, given = self.bodies, self.given
        body = given.get("body") or bodies.reduction(
            self.dtype, given.get("xs"), given.get("inits")
        )
        axes = given.get("axes")
        if axes is None:
            count = self.pick("reduced", [1, 1, 2])
            axes = tuple(sorted(self.draws.shuffled("axes", range(self.rank + count))[-count:]))
        shape = list(self.shape)
        for axis in axes:
            shape.insert(axis, self.extents.extent(self.draws, may_be_long=bool(body.combiner)))
        inits = tuple(self.hole(self.shape, result.dtype) for result in body.results)
        xs = tuple(self.hole(shape, dtype) for dtype in body.inputs[: -len(inits)])
        result = self.attribute("result", lambda: self.pick("result", range(len(inits))))
        return Reduce(body, axes, xs, inits, result)

    def contract(self) -> Tensor:
        kind = self.pick("contraction", ["matmul", "any", "convolution"])
        out, einsum = list(range(self.rank)), self.given.get("einsum")
        if einsum is None and kind == "convolution" and self.rank >= 3:
            return self.convolution()
        if einsum is None and kind == "matmul":
            batch = out[:-2] if self.chance("batched", 0.4) else []
            last = [-1, *out[-1:]]
            rhs = [*batch, *(last[::-1] if self.chance("transposed", 0.3) else last)]
            einsum = Einsum([*out[:-1], -1], rhs, out)
        elif einsum is None:
            sides = [self.pick("side", ["l", "r", "lr"]) for _ in out]
            summed = [-1, -2][: self.pick("summed", [1, 1, 2, 0])]
            lhs, rhs = ([k for k in out if side in sides[k]] + summed for side in "lr")
            shuffled = self.draws.shuffled
            einsum = Einsum(shuffled("lhs", lhs), shuffled("rhs", rhs), out)
        if einsum.rank != self.rank:
            raise IllTyped("the rank differs")
        loops = [*self.shape]
        loops += [self.extents.extent(self.draws, may_be_long=True) for _ in einsum.summed]
        lhs_value, rhs_value = (self.hole(pick(loops, x)) for x in (einsum.lhs, einsum.rhs))
        return Contract(lhs_value, rhs_value, self.zero_or_hole(self.shape), einsum)

    def convolution(self) -> Tensor:
        """Channels first or last, with each operand's axes in the order of the loops."""
        channels_last = self.chance("channels last", 0.3)
        out = [*range(self.rank - 3), *("hwf" if channels_last else "fhw")]
        depthwise = self.chance("depthwise", 0.1)
        channel = "f" if depthwise else "c"
        summed = [k for k in ("ijc" if channels_last else "cij") if k != "c" or not depthwise]
        taps, step = self.pick("taps", [3, 3, 3, 2, 1, 5]), self.pick("stride", [1, 1, 1, 2])
        extent: dict[object, Size] = dict(zip(out, self.shape))
        extent |= {"c": self.extents.extent(self.draws), "i": taps, "j": taps}
        lhs = [k for k in out + summed if k != "f" or depthwise]
        shape = tuple(extent[k] for k in lhs)
        at: dict[object, Size] = dict(zip(lhs, sizes.positions(shape)))
        dilation = self.pick("dilation", [1] * 7 + [2])
        at |= {p: step * at[p] + dilation * at[tap] for p, tap in ("hi", "wj")}
        image = [channel if k == "f" else k for k in out]
        window = self.read_through(IndexMap(shape, tuple(at[k] for k in image)))
        spatial = [k in ("h", "w") for k in image]
        if isinstance(window, Window):
            window = Window(self.padded_upsampling(window.x.shape, spatial), window.mapping)
        rhs = [*summed, "f"] if channels_last else ["f", *summed]
        weights, init = self.hole([extent[k] for k in rhs]), self.zero_or_hole(self.shape)
        return Contract(window, weights, init, Einsum(lhs, rhs, out))

    def padded_upsampling(self, shape: Shape, spatial: Sequence[bool]) -> Tensor:
        edge = self.pick("edge", [1, 1, 1, 2])
        edges = tuple(edge * is_spatial for is_spatial in spatial)
        if any(self.extents.value(n) < 2 * e for n, e in zip(shape, edges)):
            return self.hole(shape)
        inner, value = self.padded(Padding(edges, edges), shape).operands
        index = (p // 2 if s else p for p, s in zip(sizes.positions(inner.shape), spatial))
        upsampled = self.read_through(IndexMap(inner.shape, tuple(index)))
        return Pad(upsampled, value, Padding(edges, edges))

    def fill(self) -> Tensor:
        value = self.attribute("value", lambda: self.bodies.literal(self.dtype))
        if self.below and "value" not in self.given:
            return fill(value.detail % self.below, self.dtype, self.shape)
        return Fill(value, self.shape)

    def iota(self) -> Tensor:
        index = self.index() % self.below if self.below else self.index()
        return Iota(self.given.get("mapping") or IndexMap(self.shape, (index,)))

    def constant(self) -> Tensor:
        if not self.wanted.type.is_static or self.extents.value(self.wanted.type.size) > 1 << 16:
            raise IllTyped("a constant is static and small")
        shape, kind = concrete(self.shape, {}), self.pick("elements", ["count", "any", "pattern"])
        rng = np.random.default_rng(self.pick("seed", range(64)))
        if isinstance(self.wanted, Iota) and not self.chance("irregular", 0.2):
            array = self.wanted.evaluate({})
        elif kind == "pattern":
            array = self.iota().evaluate({})
        elif kind == "count":
            array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
        else:
            array = rng.normal(size=shape) if self.dtype.is_float else rng.integers(-4, 9, shape)
        array = np.asarray(array % self.below if self.below else array).astype(self.dtype.numpy)
        return Constant(Data(array, self.dtype), self.shape)

    def empty(self) -> Tensor:
        return Empty(self.wanted.type)

    def parameter(self) -> Tensor:
        return Parameter(f"p{len(self.earlier)}", self.wanted.type)

    def global_(self) -> Tensor:
        private = self.attribute("retypable", lambda: not self.chance("public", 0.2))
        mutable = self.attribute("mutable", lambda: self.chance("mutable", 0.3))
        return Global(f"g{len(self.earlier)}", self.wanted.type, private, mutable)


DRAFTS: dict[type[Tensor], Callable[[Drafter], Tensor]] = {
    Slice: Drafter.slice,
    Reshape: Drafter.reshape,
    Transpose: Drafter.transpose,
    Broadcast: Drafter.broadcast,
    Window: Drafter.window,
    Pad: Drafter.pad,
    Concat: Drafter.concat,
    Insert: Drafter.insert,
    Gather: Drafter.gather,
    Generic: Drafter.generic,
    Reduce: Drafter.reduce,
    Contract: Drafter.contract,
    Fill: Drafter.fill,
    Iota: Drafter.iota,
    Constant: Drafter.constant,
    Empty: Drafter.empty,
    Parameter: Drafter.parameter,
    Global: Drafter.global_,
}
