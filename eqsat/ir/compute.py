"""Ops that compute: generics, reductions and contractions."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from eqsat.ir import primitives, scalar
from eqsat.ir.attributes import Axes, Einsum, inverse, omit, pick
from eqsat.ir.elements import Loops, Read
from eqsat.ir.scalar import Body, Scalar
from eqsat.ir.scalar_ops import OPS
from eqsat.ir.sizes import Shape, estimate
from eqsat.ir.sources import Fill, fill
from eqsat.ir.tensor import Sizes, Tensor, first_placeholder
from eqsat.ir.types import Array, DType, TensorType
from eqsat.ir.work import Work
from eqsat.support.errors import IllTyped


class Generic(Tensor, core=True):
    """`body` applied at each position of operands that all have one shape."""

    body: Body
    xs: tuple[Tensor, ...]

    def infer(self) -> TensorType:
        self.require(_have_one_shape(self.xs), "the operands must have one shape")
        self.require(self.body.inputs == tuple(x.dtype for x in self.xs), "the body takes others")
        self.require(len(self.body.results) == 1, "the body must have one result")
        return TensorType(self.xs[0].shape, self.body.results[0].dtype)

    @property
    def expression(self) -> Scalar:
        """The body over `element`s of the operands."""
        return self.body(*map(element, self.xs))[0]

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        return _at_every_position(self.body, operands)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return loops.call(self.body, *operands)[0]

    def work(self) -> Work:
        return _work(self.body, self.steps)

    def scalar_ops(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.body.steps)

    @property
    def caption(self) -> str:
        return " ".join(self.scalar_ops()) or "Generic"


class Reduce(Tensor, core=True):
    """Accumulator number `result`, after `body` has run over `axes` of `xs`, from `inits`.

    The body takes an element of each of `xs` and then the accumulators. It runs in row-major order
    unless it has a `combiner`.
    """

    body: Body
    axes: Axes
    xs: tuple[Tensor, ...]
    inits: tuple[Tensor, ...]
    result: int = 0

    def infer(self) -> TensorType:
        self.require(_have_one_shape(self.xs), "the operands must have one shape")
        ordered = [axis for axis in range(self.xs[0].rank) if axis in self.axes]
        self.require(list(self.axes) == ordered != [], "the axes must exist and be in order")
        shape = omit(self.xs[0].shape, self.axes)
        wanted = [TensorType(shape, result.dtype) for result in self.body.results]
        self.require([x.type for x in self.inits] == wanted, f"the inits must be {wanted}")
        self.require(self.body.inputs == tuple(x.dtype for x in self.operands), "wrong body")
        return wanted[self.result]

    @property
    def kept_axes(self) -> Axes:
        return omit(range(self.xs[0].rank), self.axes)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        xs, inits = operands[: len(self.xs)], operands[len(self.xs) :]
        if xs[0].size == 0:
            return inits[self.result]
        if (accumulation := scalar.accumulation(self.body)) is None:
            finals = primitives.reduce_in_order(self.body.evaluate, xs, self.axes, inits)
            return np.asarray(finals[self.result])
        op, term = accumulation
        terms = _at_every_position(Body(self.body.inputs, (term,)), xs)
        if op == "addf":
            return np.asarray(primitives.float_sum(terms, self.axes, inits[0]))
        if op == "mulf":
            return np.asarray(primitives.float_product(terms, self.axes, inits[0]))
        combine = combining_body(op, self.dtype).evaluate
        return np.asarray(
            primitives.reduce_pairwise(lambda a, b: combine(a, b)[0], terms, self.axes, inits[0])
        )

    @property
    def fold_shape(self) -> Shape:
        return pick(self.xs[0].shape, self.axes)

    def reads(self, at: Shape) -> Sequence[Read]:
        term = Read(pick(at, inverse(self.kept_axes + self.axes)), each_step=True)
        return [term] * len(self.xs) + [Read(at[: self.rank])] * len(self.inits)

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        xs, inits = operands[: len(self.xs)], operands[len(self.xs) :]
        if not self.body.combiner:
            return loops.fold_in_order(self.body, xs, inits, self.result)
        op, term = self.body.combiner
        return loops.fold(op, inits[0], loops.call(Body(self.body.inputs, (term,)), *xs)[0])

    def work(self) -> Work:
        return _work(self.body, self.steps)

    def scalar_ops(self) -> tuple[str, ...]:
        return tuple(step.op for step in self.body.steps)

    @property
    def caption(self) -> str:
        return f"Reduce {self.body.combiner[0]}" if self.body.combiner else "Reduce"


class Contract(Tensor, core=True):
    """`init` plus the sum of products of `lhs` and `rhs`."""

    lhs: Tensor
    rhs: Tensor
    init: Tensor
    einsum: Einsum

    def infer(self) -> TensorType:
        e = self.einsum
        self.require(self.lhs.dtype is self.rhs.dtype is not DType.i1, "wrong element types")
        self.require(
            (len(e.lhs), len(e.rhs)) == (len(set(e.lhs)), len(set(e.rhs)))
            and (len(e.lhs), len(e.rhs)) == (self.lhs.rank, self.rhs.rank),
            "each axis needs a label of its own",
        )
        self.require(set(e.out) <= {*e.lhs, *e.rhs}, "a result axis is in neither operand")
        self.require(set(e.lhs) ^ set(e.rhs) <= set(e.out), "a summed axis is in one operand only")
        self.require(pick(self.extents, e.lhs) == self.lhs.shape, "the extents differ")
        wanted = TensorType(self.extents[: e.rank], self.lhs.dtype)
        self.require(self.init.type == wanted, f"the init must be {wanted}")
        return wanted

    @property
    def extents(self) -> Shape:
        return self.einsum.extents(self.lhs.shape, self.rhs.shape)

    def evaluate(self, sizes: Sizes, *operands: Array) -> Array:
        if self.dtype.is_float:
            operands = tuple(map(primitives.wide, operands))
        total = primitives.contract(repr(self.einsum), *operands)
        return np.asarray(total).astype(self.dtype.numpy)

    @property
    def fold_shape(self) -> Shape:
        return self.extents[self.rank :]

    def reads(self, at: Shape) -> Sequence[Read]:
        labels = self.einsum.lhs, self.einsum.rhs
        return [*(Read(pick(at, axes), each_step=True) for axes in labels), Read(at[: self.rank])]

    def element(self, loops: Loops, *operands: Scalar) -> Scalar:
        return loops.dot(operands[2], operands[0], operands[1])

    def work(self) -> Work:
        return Work(contraction_flops=2 * self.steps, contraction_outputs=estimate(self.type.size))

    def scalar_ops(self) -> tuple[str, ...]:
        return ()

    @property
    def caption(self) -> str:
        return f"Contract {self.einsum}"


def element(x: Tensor) -> Scalar:
    """A scalar that stands for each element of `x`, to build a `generic` from."""
    return scalar.node("element", (), x.dtype, x)


def generic(value: Scalar, shape: Shape) -> Tensor:
    """The tensor that an expression over `element`s describes, in its canonical spelling."""
    if value.op == "element":
        return value.detail  # type: ignore[no-any-return]
    if value.op == "const":
        return Fill(value, shape)
    body, xs = _abstract([value], [], shape)
    return Generic(body, xs)


def reduction(
    steps: Sequence[Scalar],
    accumulators: Sequence[Scalar],
    inits: Sequence[Tensor],
    shape: Shape,
    axes: Axes,
    result: int = 0,
) -> Tensor:
    """A `Reduce` from expressions over `element`s and accumulator leaves, without dead parts."""
    live = {result}
    for _ in accumulators:
        used = scalar.walk(steps[k] for k in live)
        live |= {k for k, accumulator in enumerate(accumulators) if accumulator in used}
    kept = sorted(live)
    body, xs = _abstract(pick(steps, kept), pick(accumulators, kept), shape)
    if accumulation := scalar.accumulation(body):
        op, term = accumulation
        body = Body(body.inputs, (scalar.apply(op, scalar.arg(len(xs), term.dtype), term),))
    return Reduce(body, axes, xs, pick(inits, kept), kept.index(result))


def elementwise(op: str, *xs: Any, to: DType | None = None) -> Tensor:
    """One scalar op at every position. `add`, `sub`, `mul` and `pow` serve floats and integers.

    Beside at least one tensor, an operand may be a literal.
    """
    if placeholder := first_placeholder(xs):
        return placeholder.pattern_of_scalar_op(op, xs, to)  # type: ignore[no-any-return]
    tensors = [x for x in xs if isinstance(x, Tensor)]
    if not tensors:
        raise IllTyped(f"{op} needs a tensor among its operands")
    op = _op_for(op, xs)
    if len(tensors) == len(xs):
        return Generic(single_op_body(op, [x.dtype for x in xs], to), xs)
    return generic(_applied(op, xs, to), tensors[0].shape)


def _op_for(op: str, xs: Sequence[Any]) -> str:
    """The scalar op that a name stands for on these operands, of which one at least has a type."""
    types = [x.dtype for x in xs if isinstance(x, Tensor | Scalar)]
    if op != "pow":
        return typed_op(op, types[0])
    if types[-1].is_float:
        return "powf"
    return "fpowi" if types[0].is_float or isinstance(xs[0], float) else "ipowi"


def _applied(op: str, xs: Sequence[Any], to: DType | None) -> Scalar:
    """A number takes the type of the operands that the op wants it to be like, or else `to`."""
    if op not in OPS or len(OPS[op].operands) != len(xs):
        raise IllTyped(f"there is no scalar op called {op!r} with {len(xs)} operands")
    kinds = OPS[op].operands
    types: dict[str, DType | None] = {"b": DType.i1, "i": DType.i32, "f": to, "a": to}
    types |= {kind: x.dtype for kind, x in zip(kinds, xs) if isinstance(x, Tensor | Scalar)}
    return scalar.apply(op, *(_operand(x, types[kind]) for kind, x in zip(kinds, xs)), to=to)


def _operand(value: object, dtype: DType | None) -> Scalar:
    if isinstance(value, Tensor | Scalar):
        return element(value) if isinstance(value, Tensor) else value
    if dtype is None:
        raise IllTyped(f"no operand tells the type of {value!r}, so give it as to=")
    if not isinstance(value, Real if dtype.is_float else Integral):
        raise IllTyped(f"{value!r} is neither a tensor nor a literal of type {dtype}")
    return scalar.const(value, dtype)


def _operator(op: str, *xs: Any) -> Tensor | Scalar:
    if first_placeholder(xs) or any(isinstance(x, Tensor) for x in xs):
        return elementwise(op, *xs)
    return _applied(_op_for(op, xs), xs, None)


def _define_operators(kind: type) -> None:
    ops = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "divf", "pow": "pow"}
    for name, op in ops.items():
        setattr(kind, f"__{name}__", lambda a, b, op=op: _operator(op, a, b))
        setattr(kind, f"__r{name}__", lambda a, b, op=op: _operator(op, b, a))
    setattr(kind, "__neg__", lambda x: _operator("negf", x) if x.dtype.is_float else 0 - x)  # noqa: B010


_define_operators(Tensor)
_define_operators(Scalar)


def single_op_body(op: str, types: Sequence[DType], to: DType | None = None) -> Body:
    args = [scalar.arg(k, dtype) for k, dtype in enumerate(types)]
    return Body(tuple(types), (scalar.apply(typed_op(op, types[0]), *args, to=to),))


def typed_op(op: str, dtype: DType) -> str:
    return op if op in OPS or op + "f" not in OPS else op + "if"[dtype.is_float]


def cast(x: Tensor, to: DType) -> Tensor:
    if first_placeholder([x]):
        return elementwise("cast", x, to=to)
    return generic(scalar.convert(element(x), to), x.shape)


def combining_body(op: str, dtype: DType) -> Body:
    """The body of a plain reduction by `op`."""
    step = scalar.apply(typed_op(op, dtype), scalar.arg(1, dtype), scalar.arg(0, dtype))
    return Body((dtype, dtype), (step,))


def reduce(op: str, x: Tensor, axes: Axes, init: Tensor) -> Tensor:
    return Reduce(combining_body(op, x.dtype), axes, (x,), (init,))


def _abstract(
    results: Sequence[Scalar], last: Sequence[Scalar], shape: Shape
) -> tuple[Body, tuple[Tensor, ...]]:
    """A body whose inputs are the `element`s in order of first use, and then `last`."""
    elements = [leaf for leaf in scalar.walk(results) if leaf.op == "element"]
    elements = elements or [element(fill(0, DType.i1, shape))]  # It carries the loop extents.
    args = {leaf: scalar.arg(k, leaf.dtype) for k, leaf in enumerate([*elements, *last])}
    body = Body(
        tuple(leaf.dtype for leaf in args), tuple(scalar.replace_leaves(results, args.__getitem__))
    )
    return body, tuple(leaf.detail for leaf in elements)


def _have_one_shape(xs: Sequence[Tensor]) -> bool:
    return bool(xs) and all(x.shape == xs[0].shape for x in xs[1:])


def _work(body: Body, times: int) -> Work:
    return Work(flops=times * len(body.steps), weighted_flops=times * body.work)


def _at_every_position(body: Body, operands: Sequence[Array]) -> Array:
    shape = operands[0].shape
    if 0 in shape:
        return np.empty(shape, body.results[0].dtype.numpy)
    return np.broadcast_to(body.evaluate(*operands)[0], shape)
