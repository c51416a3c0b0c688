"""Running totals, and any other recurrence along an axis."""

from __future__ import annotations

import hashlib
from weakref import WeakKeyDictionary

import numpy as np

from eqsat.ir import control, routines, scalar
from eqsat.ir.attributes import Box, Span, omit
from eqsat.ir.compute import combining_body, element, generic
from eqsat.ir.graph import postorder
from eqsat.ir.movement import Insert, Reshape, Slice
from eqsat.ir.scalar import Body
from eqsat.ir.scalar_ops import neutral
from eqsat.ir.sizes import Shape
from eqsat.ir.sources import Empty, Fill, fill
from eqsat.ir.tensor import Sizes, Tensor
from eqsat.ir.types import Array, TensorType
from eqsat.ir.work import Work

_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(["addf", "addi"], np.add),
    **dict.fromkeys(["mulf", "muli"], np.multiply),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
}


class Unwritten(Empty, core=True):
    """Memory of which a loop writes every element, and reads none."""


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
        shape = self.xs[0].shape
        self.require(all(x.shape == shape for x in self.xs), "the operands must have one shape")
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
        return Empty(self.type) if 0 in self.shape else self._filled(Unwritten(self.type), ())

    def _filled(self, out: Tensor, at: Shape) -> Tensor:
        """`out`, with the results whose positions begin with `at`."""
        name, count = f"{name_for(self)}.axis{len(at)}", self.shape[len(at)]
        here = (*at, control.counter(name, count).expr)
        if len(at) < self.axis:
            filled = self._filled(control.carried(name, [out])[0], here)
            return control.loop(name, count, [out], [filled], None, True, self.operands)[0]
        inits = [out, *(part_at(x, at) for x in self.inits)]
        so_far, *accumulators = control.carried(name, inits)
        terms = [*(part_at(x, here) for x in self.xs), *accumulators]
        nexts = [generic(y, inits[1].shape) for y in self.body(*map(element, terms))]
        box = _box_at(self.shape, here)
        filled = Insert(Reshape(nexts[self.result], box.shape), so_far, box)
        return control.loop(name, count, inits, [filled, *nexts], given=self.xs)[0]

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


def plain_op(body: Body) -> str:
    """The associative op that is all that a body of two inputs does. Empty if none is."""
    op, term = scalar.accumulation(body) or ("", None)
    return op if len(body.inputs) == 2 and term is scalar.arg(0, body.inputs[0]) else ""


def ufunc_of(body: Body) -> np.ufunc | None:
    """The ufunc that gives just what such a body does, if there is one."""
    return _UFUNCS.get(plain_op(body))


def scan(op: str, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it, in order, by an associative op."""
    body = combining_body(op, x.dtype)
    nothing = fill(neutral(body.results[0].op, x.dtype), x.dtype, omit(x.shape, [axis]))
    return Scan(body, axis, (x,), (nothing,))
