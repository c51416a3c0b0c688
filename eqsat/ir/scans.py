"""Running totals, from reductions alone."""

from __future__ import annotations

import hashlib
from weakref import WeakKeyDictionary

import numpy as np

from eqsat.ir import control, routines, scalar
from eqsat.ir.attributes import Box, IndexMap, Padding, Span, omit, replaced
from eqsat.ir.compute import element, elementwise, generic, reduce
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Insert, Pad, Reshape, Slice, place
from eqsat.ir.scalar import Body, apply, const
from eqsat.ir.scalar_ops import REORDERED, neutral
from eqsat.ir.sizes import Shape, positions
from eqsat.ir.sources import Empty, Fill, Iota, iota
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, TensorType
from eqsat.ir.work import Work

_BLOCK = 8
_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["mulf", "muli"], np.multiply),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
}


class Scan(Tensor, core=True):
    """Accumulator number `result` after each step of `body` along `axis` of `xs`, from `inits`.

    The body takes an element of each of `xs` and then the accumulators. It runs in order.
    """

    body: Body
    axis: int
    xs: tuple[Tensor, ...]
    inits: tuple[Tensor, ...]
    result: int = 0

    def infer(self) -> TensorType:
        self.require(len({x.shape for x in self.xs}) == 1, "the operands must have one shape")
        shape = self.xs[0].shape
        self.require(0 <= self.axis < len(shape), "there is no such axis")
        wanted = [TensorType(omit(shape, [self.axis]), r.dtype) for r in self.body.results]
        self.require([x.type for x in self.inits] == wanted, f"the inits must be {wanted}")
        self.require(self.body.inputs == tuple(x.dtype for x in self.operands), "wrong body")
        self.require(0 <= self.result < len(wanted), "there is no such accumulator")
        return TensorType(shape, wanted[self.result].dtype)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        xs, inits = operands[: len(self.xs)], operands[len(self.xs) :]
        step = ufunc_of(self.body) or self.body.evaluate
        return np.asarray(routines.scan_in_order(step, xs, self.axis, inits, self.result))

    def expand(self) -> Tensor:
        """A loop for each axis up to its own, so that a step takes one run of memory."""
        return Empty(self.type) if 0 in self.shape else self._filled(Empty(self.type), ())

    def _filled(self, out: Tensor, at: Shape) -> Tensor:
        """`out`, with the results whose positions begin with `at`."""
        name, count = f"{name_for(self)}.axis{len(at)}", self.shape[len(at)]
        here = (*at, control.counter(name, count).expr)
        if len(at) < self.axis:
            filled = self._filled(control.carried(name, [out])[0], here)
            return control.loop(name, count, [out], [filled], parallel=True)[0]
        inits = [out, *(part_at(x, at) for x in self.inits)]
        so_far, *accumulators = control.carried(name, inits)
        terms = [*(part_at(x, here) for x in self.xs), *accumulators]
        nexts = [generic(y, inits[1].shape) for y in self.body(*map(element, terms))]
        box = _box_at(self.shape, here)
        filled = Insert(Reshape(nexts[self.result], box.shape), so_far, box)
        return control.loop(name, count, inits, [filled, *nexts])[0]

    def work(self) -> Work:
        steps = self.steps
        return Work(flops=steps * len(self.body.steps), weighted_flops=steps * self.body.work)

    def scalar_ops(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.body.steps)


def part_at(x: Tensor, at: Shape) -> Tensor:
    """`x[at]`, for positions along its first axes."""
    shape = x.shape[len(at) :]
    if isinstance(x, Fill):
        return Fill(x.value, shape)
    return Reshape(Slice(x, _box_at(x.shape, at)), shape)


def _box_at(shape: Shape, at: Shape) -> Box:
    return Box([*(Span(i, 1) for i in at), *Box.whole(shape[len(at) :])])


_digests: WeakKeyDictionary[Tensor, str] = WeakKeyDictionary()


def name_for(root: Tensor) -> str:
    """A name that no other tensor has, and that is the same in every process."""
    for x in postorder([root], lambda x: () if x in _digests else x.operands):
        if x not in _digests:
            text = " ".join([x.label, str(x.type), *(_digests[y] for y in x.operands)])
            _digests[x] = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{type(root).__name__.lower()}_{_digests[root]}"


def ufunc_of(body: Body) -> np.ufunc | None:
    """The ufunc that gives just what a body of two inputs does, if there is one."""
    op, term = scalar.accumulation(body) or ("", None)
    is_plain = len(body.inputs) == 2 and term is scalar.arg(0, body.inputs[0])
    return _UFUNCS.get(op) if is_plain else None


def scan(op: str, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it, by an associative op.

    The work is linear; n log n where the order must be kept; and n² where n is dynamic.
    """
    length = x.shape[axis]
    if not isinstance(length, int) or length <= _BLOCK:
        return _prefixes(op, x, axis, _nothing(op, x, x.shape), 1, 1)
    return (_by_blocks if op in REORDERED else _in_order)(op, x, axis, length)


def _by_blocks(op: str, x: Tensor, axis: int, length: int) -> Tensor:
    """Scan within blocks, and then across their totals."""
    count = -(-length // _BLOCK)
    padded = _padded(op, x, axis, 0, count * _BLOCK - length)
    blocks = Reshape(padded, replaced(x.shape, axis, count, _BLOCK))
    totals = reduce(op, blocks, (axis + 1,), _nothing(op, x, replaced(x.shape, axis, count)))
    before = _padded(op, scan(op, _first(totals, axis, count - 1), axis), axis, 1, 0)
    running = elementwise(op, _repeated(before, axis + 1), scan(op, blocks, axis + 1))
    return _first(Reshape(running, padded.shape), axis, length)


def _in_order(op: str, x: Tensor, axis: int, length: int) -> Tensor:
    """Find the value at the start of ever shorter runs, going on from that of the longer run."""
    run = _BLOCK
    while run * _BLOCK < length:
        run *= _BLOCK
    count = -(-length // run)
    padded = _padded(op, x, axis, 0, count * run - length)
    starts = _prefixes(op, padded, axis, _nothing(op, x, replaced(x.shape, axis, count)), run, 0)
    while run > 1:
        runs = Reshape(padded, replaced(x.shape, axis, count, run))
        count, run = count * _BLOCK, run // _BLOCK
        within = _prefixes(op, runs, axis + 1, _repeated(starts, axis + 1), run, int(run == 1))
        starts = Reshape(within, replaced(x.shape, axis, count))
    return _first(starts, axis, length)


def _prefixes(op: str, x: Tensor, axis: int, init: Tensor, step: int, extra: int) -> Tensor:
    """At position k of the axis, `init` combined with the first `k * step + extra` of `x`."""
    shape = (*init.shape, x.shape[axis])
    terms = place(x, replaced(range(x.rank), axis, x.rank), shape)
    stop = Iota(IndexMap(shape, (positions(shape)[axis] * step + extra,)))
    counts = apply("cmpi.slt", element(iota(shape, x.rank)), element(stop))
    masked = apply("select", counts, element(terms), const(neutral(op, x.dtype), x.dtype))
    return reduce(op, generic(masked, shape), (x.rank,), init)


def _nothing(op: str, like: Tensor, shape: Shape) -> Tensor:
    return Fill(const(neutral(op, like.dtype), like.dtype), shape)


def _repeated(x: Tensor, axis: int) -> Tensor:
    """`x` for each position of a block, along a new axis."""
    return place(x, omit(range(x.rank + 1), [axis]), (*x.shape[:axis], _BLOCK, *x.shape[axis:]))


def _padded(op: str, x: Tensor, axis: int, low: int, high: int) -> Tensor:
    padding = Padding(*(replaced((0,) * x.rank, axis, n) for n in (low, high)))
    return Pad(x, _nothing(op, x, ()), padding)


def _first(x: Tensor, axis: int, count: int) -> Tensor:
    return Slice(x, Box.whole(x.shape).replace(axis, Span(0, count)))
